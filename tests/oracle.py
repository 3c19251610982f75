"""Textbook formulas for every schedule, to 50 digits. It imports nothing from the package.

A schedule's function has the name of its class, and takes the step `t` and then the fields. The
defaults of Lingvo's schedules are those recorded from Lingvo.
"""

import json
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path

from mpmath import cos, exp, floor, log, mp, mpf, pi, sqrt

mp.dps = 50

_LINGVO = json.loads((Path(__file__).parent / "data" / "lingvo_tf.json").read_text())
_DEFAULTS = {entry["cls"]: entry for entry in _LINGVO["defaults"]}


def value(spec, t):
    """The value of `{"cls": name, field: value}` at step `t`."""
    fields = {**_DEFAULTS.get(spec["cls"], {}), **spec}
    function_name = fields.pop("cls").replace(".", "_")
    formula = globals()[function_name]
    return formula(mpf(t), **{name: _exact(item) for name, item in fields.items()})


def _exact(item):
    if isinstance(item, list | tuple):
        return [_exact(inner) for inner in item]
    is_number = isinstance(item, int | float) and not isinstance(item, bool)
    return mpf(item) if is_number else item


def _ramp(t, x0, y0, x1, y1, progress=lambda r: r):
    """From the point `(x0, y0)` to `(x1, y1)`, whose values hold outside them."""
    if t >= x1:
        return y1
    if t < x0:
        return y0
    return y0 + (y1 - y0) * progress((t - x0) / (x1 - x0))


def _geometric(t, x0, y0, x1, y1):
    return y0 * (y1 / y0) ** _ramp(t, x0, 0, x1, 1)


def _half_wave(r):
    return (1 - cos(pi * r)) / 2


def Constant(t, value):
    return value


ConstantOne = Constant


def PiecewiseConstantSchedule(t, boundaries, values):
    return values[bisect_right(boundaries, t)]


def PolynomialSchedule(t, power, start, limit, origin):
    if origin == "start":
        return _ramp(t, *start, *limit, progress=lambda r: r**power)
    return _ramp(t, *start, *limit, progress=lambda r: 1 - (1 - r) ** power)


LinearSchedule = PolynomialSchedule


def ExponentialSchedule(t, start, limit):
    return _geometric(t, *start, *limit)


def ContinuousSchedule(t, initial_value, start_step, half_life_steps, min):
    return initial_value * max(min, mpf(0.5) ** (max(0, t - start_step) / half_life_steps))


def LinearRampupDecaySchedule(t, peak, end):
    return _ramp(t, 0, 0, peak, 1) if t < peak else _ramp(t, peak, 1, end, 0)


def AnnealingSchedule(t, init, lower_bound, factor):
    return max(init * factor**t, lower_bound)


def StepwiseExponentialSchedule(t, decay, num_steps_per_decay):
    return decay ** floor(t / num_steps_per_decay)


def TransformerSchedule(
    t, warmup_steps, model_dim, worker_replicas, decay_end, decay_factor, start_step, cyclical_step
):
    if cyclical_step is not None:
        t %= cyclical_step
    if decay_end is not None:
        t = min(t, decay_end)
    w = warmup_steps * worker_replicas
    warm_up = (t + 1) * w ** (decay_factor - 1) if w > 0 else mp.inf
    decay = (t + start_step + 1) ** decay_factor
    return min(warm_up, decay) / sqrt(model_dim)


def TransformerMLPerfSchedule(t, warmup_steps, warmup_init_fraction, model_dim):
    w = warmup_steps
    f = warmup_init_fraction
    return min(1, f + (1 - f) * t / w) / sqrt(max(t, w) * model_dim)


def TransformerScheduleNoWarmUp(t, decay_start, decay_end, model_dim, worker_replicas):
    if decay_end is not None:
        t = min(t, decay_end)
    return 1 / sqrt(max(t + 1, decay_start * worker_replicas) * model_dim)


def LinearRampupExponentialDecayScaledByNumSplitSchedule(
    t, warmup, warmup_init, decay_start, decay_end, num_splits, **ends
):
    # The fields `min` and `max` come in `ends`, so as not to hide the builtins.
    n = num_splits or mpf(1)
    w = warmup * n
    a = max(w + 1, decay_start / n)
    b = max(a + 1, decay_end / n)
    return min(_ramp(t, 0, warmup_init, w, n), n, _geometric(t, a, n, b, ends["min"]), ends["max"])


LinearRampupExponentialDecay = LinearRampupExponentialDecayScaledByNumSplitSchedule


def LinearRampupSqrtDecay(t, peak, warmup_steps):
    r = max(t, 1) / warmup_steps
    return peak * min(r, 1 / sqrt(r))


def LinearRampupSqrtDecayByBatchSizeAndReplicas(t, warmup_examples, batch_size, num_replicas):
    w = warmup_examples / (batch_size * (num_replicas or 1))
    return min((t + 1) * w**-1.5, (t + 1) ** -0.5)


def LinearRampupPiecewiseConstantSchedule(t, boundaries, lrs, num_splits):
    n = num_splits or 1
    warm_up = _ramp(t, 0, 0, boundaries[0] / n, lrs[0] * n)
    passed = [rate * n for boundary, rate in zip(boundaries, lrs, strict=True) if boundary / n <= t]
    return min(warm_up, passed[-1]) if passed else warm_up


def CosineSchedule(t, initial_value, final_value, total_steps, cyclical, half_cycle):
    if not cyclical:
        t = min(t, total_steps)
    elif half_cycle:
        # A cycle begins on a whole step, even if its length is a fraction.
        t = floor(t % total_steps) + t % 1
    return final_value + (initial_value - final_value) * (1 + cos(pi * t / total_steps)) / 2


def LinearRampupCosineSchedule(
    t, warmup_init, warmup_steps, initial_value, final_value, total_steps, cyclical, num_splits
):
    n = num_splits or 1
    wave = CosineSchedule(
        t, initial_value * n, final_value * n, floor(total_steps / n), cyclical, half_cycle=True
    )
    return min(_ramp(t, 0, warmup_init * n, floor(warmup_steps / n), initial_value * n), wave)


def EmaDecaySchedule(t, ema_decay):
    return min((1 + t) / (10 + t), ema_decay)


def SqrtDecay(t, warmup_steps, multiplier, offset):
    return multiplier / sqrt(max(t - offset, warmup_steps))


def SqrtDecayToZero(t, warmup_steps, starting_lr, final_steps):
    height = 1 / sqrt(max(t, warmup_steps)) - 1 / sqrt(final_steps)
    return starting_lr * max(height, 0) / (1 / sqrt(warmup_steps) - 1 / sqrt(final_steps))


def InverseSigmoid(t, k):
    return k / (k + exp(t / k))


def CombinedMinimumSchedule(t, schedules):
    return min(value(child, t) for child in schedules)


def PiecewiseSchedule(t, boundaries, schedules):
    index = bisect_right(boundaries, t)
    return value(schedules[index], max(0, t - floor([0, *boundaries][index])))


def Spliced(t, boundaries, schedules):
    return value(schedules[bisect_right(boundaries, t)], t)


def CycleSchedule(t, schedules, steps, pass_absolute_step):
    inside = t % sum(steps)
    child = schedules[bisect_right(list(accumulate(steps)), inside)]
    if pass_absolute_step:
        return value(child, t)
    # A cycle begins on a whole step, even if its length is a fraction.
    return value(child, floor(inside - t % 1) + t % 1)


def Scaled(t, schedule, factor):
    return factor * value(schedule, t)


def CombinedMaximum(t, schedules):
    return max(value(child, t) for child in schedules)


def Product(t, schedules):
    return mp.fprod(value(child, t) for child in schedules)


def Sum(t, schedules):
    return sum(value(child, t) for child in schedules)


def _shaped(t, x0, y0, x1, y1, shape="linear", power=1):
    if shape == "exponential":
        return _geometric(t, x0, y0, x1, y1)
    progress = {
        "linear": lambda r: r,
        "polynomial": lambda r: 1 - (1 - r) ** power,
        "cosine": lambda r: 1 - (1 - _half_wave(r)) ** power,
        "one_minus_sqrt": sqrt,
    }
    return _ramp(t, x0, y0, x1, y1, progress[shape])


def Interpolated(t, points, **shape_fields):
    index = bisect_right([step for step, _ in points], t)
    before = points[max(index - 1, 0)]
    after = points[min(index, len(points) - 1)]
    return _shaped(t, *before, *after, **shape_fields)


def WarmupCosineDecay(t, peak, length, warmup=0, final=0, start=0):
    decay = length - warmup
    return WarmupStableDecay(t, peak, length, decay, warmup, final, start, shape="cosine")


def WarmupStableDecay(t, peak, length, decay, warmup=0, final=0, start=0, **shape_fields):
    if t < warmup:
        return _ramp(t, 0, start, warmup, peak)
    return _shaped(t, length - decay, peak, length, final, **shape_fields)


def CosineRestarts(t, peak, period, final=0, growth=1, decay=1):
    cycle = 0
    if growth == 1:  # There are too many cycles to walk through.
        cycle = floor(t / period)
        t %= period
    while t >= period:
        cycle += 1
        t -= period
        period *= growth
    return final + (peak - final) * decay**cycle * (1 - _half_wave(t / period))


def Triangular(t, high, up, low=0, down=None, decay=1, shape="linear"):
    period = up + (up if down is None else down)
    inside = t % period
    height = inside / up if inside < up else (period - inside) / (period - up)
    if shape == "cosine":
        height = _half_wave(height)
    return low + (high - low) * decay ** floor(t / period) * height


def StretchedPolynomial(t, initial, final, period, power):
    end = period * max(1, mp.ceil(t / period))
    return final + (initial - final) * (1 - t / end) ** power


def _periods(t, every=1, begin=0, staircase=False):
    count = max(t - begin, 0) / every
    return floor(count) if staircase else count


def ExponentialDecay(t, rate, initial=1, final=None, **period_fields):
    unbounded = initial * rate ** _periods(t, **period_fields)
    if final is None:
        return unbounded
    return max(unbounded, final) if rate < 1 else min(unbounded, final)


def InverseTimeDecay(t, rate, initial=1, power=1, **period_fields):
    return initial / (1 + rate * _periods(t, **period_fields)) ** power


def Logarithmic(t, start, limit):
    length = limit[0] - start[0]
    return _ramp(t, *start, *limit, lambda r: log(1 + r * length) / log(1 + length))


def Held(t, schedule, every):
    return value(schedule, mp.ceil(floor(t / every) * every))


def Phases(t, phases, begin=0, level=None):
    for written in phases:
        phase = {name: _exact(item) for name, item in written.items()}
        end = begin + phase.pop("length", mp.inf)
        first = phase.pop("start", level)
        to = phase.pop("to", None)
        now = min(t, end)
        if phase.get("shape") != "inverse_sqrt":
            level = first if to is None else _shaped(now, begin, first, end, to, **phase)
        elif to is None:
            level = first * sqrt(begin / now)
        else:
            level = 1 / sqrt(_ramp(now, begin, first**-2, end, to**-2))
        if t < end:
            break
        begin = end
    return level


def Branch(t, schedule, at, phases):
    if t < at:
        return value(schedule, t)
    return Phases(t, phases, begin=at, level=value(schedule, at))


def jax_LinearRampupExponentialDecay(t, warmup, decay_start, decay_end, min_ratio, max):
    if t < warmup:
        return max * t / warmup
    return _geometric(t, decay_start, max, decay_end, max * min_ratio)


def jax_LinearRampupPiecewiseConstant(t, boundaries, values):
    if t < boundaries[0]:
        return values[0] * t / boundaries[0]
    return values[bisect_right(boundaries, t) - 1]


def DevBasedSchedule(t, **_):
    """With no records."""
    return 1


def dev_factors(records, window, tolerance=0, decay=0.5, min_factor=0.01, minimize=True):
    """The factor after each record, where a step that does not advance rolls the file back."""
    kept = []
    factors = []
    for new_step, new_metric in records:
        kept = [(step, metric) for step, metric in kept if step < new_step]
        kept.append((new_step, new_metric))
        factor = 1.0
        window_start = 0
        best = mp.inf
        for step, metric in kept:
            score = mpf(metric if minimize else -metric)
            if score < best - tolerance:
                best = score
                window_start = max(window_start, step)
            if step - window_start >= window:
                factor = max(min_factor, factor * decay)
                window_start = step
        factors.append(factor)
    return factors
