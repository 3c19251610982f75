"""Proposes the forms with a single decay that may fit some rows, with initial parameter values.

The decay is first fitted alone to the tail, which is the rows after the peak. It is then joined to
each kind of warm-up that the rows before the peak allow.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lingsched.analysis.inferring import fitting, forms
from lingsched.analysis.inferring.fitting import Solver, Trial, first_min
from lingsched.analysis.inferring.forms import Join, WarmupDecay
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.scoring import RunFacts
from lingsched.plan.round_numbers import round_to_digits
from lingsched.plan.sampling import Values

_GROWTH_GUESSES = np.array([1, 1.5, 2, 3, 4])
_UNSPLICED_JOINS: tuple[Join, ...] = ("follows", "plateau", "product")
_JOINS: tuple[Join, ...] = (*_UNSPLICED_JOINS, "spliced", "spliced_to_top")
_RESTART_JOINS: tuple[Join, ...] = ("follows", "product", "spliced")
_LENGTH_TO_WARMUP_RATIOS = np.array([3, 10, 30, 100])
_MAX_DROPS = 10
_ROWS_OF_A_RAMP = 4
"""More changes than this in consecutive rows are a ramp, and not as many drops."""

_MIN_RESTART_RISE = 0.1
"""The fraction of the total decay that a restart must regain in one row."""

_LENGTH_MULTIPLES = np.array([1, 1.01, 1.05, 1.15, 1.3, 1.6, 2, 2.5, 3.3, 5, 10, 30])
"""Guesses for a decay's length, as multiples of the part that the log covers."""

_POWER_GUESSES = np.array([0.5, 0.9, 1.5, 2, 3])
_MAX_TAIL_FIT_ERROR = 30
"""The max fit error on the tail for a shape to be tried on all the rows."""

_ROUND_PERIODS = np.unique(np.outer(10.0 ** np.arange(7), np.arange(1, 100)))


def single_decay_trials(solver: Solver, facts: RunFacts) -> Iterator[Trial]:
    """Yields each form with a single decay that is worth fitting, with its initial guess."""
    rows, sample = solver.rows, solver.sample
    first, last = rows.peak_range
    rises = rows.rises()
    rise_sizes = rows.rates[rises] - rows.rates[rises - 1]
    restarts = rises[rise_sizes > _MIN_RESTART_RISE * (rows.rates[last] - rows.rates[last:].min())]
    # The warm-up may continue past the max rate, until the last small rise.
    tail_start = int(rises[-1]) if len(rises) and rises[-1] < len(rows) / 2 else last
    tail = sample[sample.steps > rows.steps[tail_start]]
    warmup_kinds = _warmup_kinds(rows[:first])

    for warmup in warmup_kinds:
        yield from _step_decay_trials(rows, sample, warmup, facts)
    for period, holds_warmup in _hold_periods(rows, tail_start, facts):
        base_form = WarmupDecay("linear", hold_period=period, holds_warmup=holds_warmup)
        if first > 0 and last == len(rows) - 1:
            yield from _warmup_only_trials(base_form, rows, sample, warmup_kinds)
        if last == len(rows) - 1 or len(tail) == 0:
            continue
        if len(restarts) > 0:
            yield from _restart_trials(base_form, rows, int(restarts[0]), sample, warmup_kinds)
            continue
        if not period and rows.rates[-1] > rows.rates[last] / 2:
            yield from _early_cosine_trials(rows, sample, warmup_kinds)
        for decay, fit_error in _likely_decays(
            base_form, tail, rows.steps[tail_start], rows.rates[tail_start]
        ):
            # A shape that fits the tail badly may still be right, if the warm-up outlasts the peak.
            joins = _JOINS if fit_error <= _MAX_TAIL_FIT_ERROR else _UNSPLICED_JOINS
            if "rate" in decay.parameters:
                decay = _with_round_period(decay, tail, facts)
            for warmup in warmup_kinds:
                yield from _joined_trials(decay, warmup, joins, rows, sample, tail)


def _hold_periods(rows: Rows, tail_start: int, facts: RunFacts) -> list[tuple[float, bool]]:
    """The candidate hold periods (0 for none), each with whether the warm-up is held too."""
    if rows.convention == "first" and facts.epoch is not None and facts.epoch > 1:
        # A trainer that logs an epoch's first rate keeps it for the epoch.
        return [(float(facts.epoch), True)]
    if rows.convention != "step":
        return [(0, False), (float(facts.epoch or 0), False)]
    holds = [(0.0, False)]
    first, _ = rows.peak_range
    for part, holds_warmup in ((rows, True), (rows[tail_start:], False)):
        periods = part.periods().tolist()
        if periods and (holds_warmup or first > 0):
            holds.append((min(periods, key=facts.digits), holds_warmup))
    if facts.epoch is not None and facts.epoch > 1 and len(holds) == 1:
        holds.append((float(facts.epoch), False))
    return holds


def _joined_trials(
    decay: Trial, warmup: str | None, joins: tuple[Join, ...], rows: Rows, sample: Rows, tail: Rows
) -> Iterator[Trial]:
    """Yields a trial for each way to join a warm-up to a decay that was fitted to the tail."""
    assert isinstance(decay.form, WarmupDecay)
    shape = decay.form.shape
    first, last = rows.peak_range
    if warmup is not None and first == 0 and rows.steps[0] == 0:
        return
    for join in joins:
        if first == 0 and join not in ("follows", "plateau"):
            continue
        form = replace(decay.form, warmup=warmup, join=join)
        parameters: dict[str, Any] = dict(decay.parameters)
        counts_from_zero = join not in ("follows", "plateau") or (warmup, join) == (None, "follows")
        if counts_from_zero and shape == "inverse_sqrt":
            continue
        if join == "plateau" and first == 0 and warmup is not None:
            continue
        if join != "plateau":
            del parameters["begin"]
        if shape != "cosine" or counts_from_zero or last > first:
            parameters["peak"] = float(rows.rates[last])
        if join == "plateau" and shape != "cosine":
            parameters["begin"] = float(rows.steps[last])
        if counts_from_zero:
            # The tail fit does not give the decay's value at step 0, so fit that first.
            decay_only = Trial(
                replace(form, warmup=None), parameters, _free_names(parameters, shape)
            )
            parameters = dict(fitting.coarse_fit(decay_only, tail)[0].parameters)
        if warmup is not None:
            if join == "spliced_to_top":
                parameters["top"] = float(rows.rates[first])
            parameters |= _warmup_guesses(form, rows, parameters.get("top", parameters["peak"]))
        trial = fitting.best_guess(form, parameters, sample)
        yield replace(trial, free=_free_names(trial.parameters, shape))


def _early_cosine_trials(
    rows: Rows, sample: Rows, warmup_kinds: list[str | None]
) -> Iterator[Trial]:
    """Yields cosines that have barely decayed, guessed from the peak and the last row alone.

    The tail may be too short or too coarsely rounded to be fitted by itself.
    """
    first, _ = rows.peak_range
    peak = float(rows.rates[first])
    if first == 0:
        warmup_kinds = [None]
    for warmup in warmup_kinds:
        form = WarmupDecay("cosine", warmup)
        begin = rows.steps[first] if warmup else 0
        progress = np.arccos(2 * rows.rates[-1] / peak - 1) / np.pi
        parameters = {
            "peak": peak,
            "final": 0,
            "length": begin + (rows.steps[-1] - begin) / progress,
        }
        if warmup is not None:
            parameters |= _warmup_guesses(form, rows, peak)
        # With both floor and length free, the fit would drift among near-identical curves.
        trial = fitting.best_guess(form, parameters, sample, ["final"])
        trial, _ = fitting.coarse_fit(trial, sample)
        yield replace(trial, free=tuple(trial.parameters))


def _free_names(parameters: dict[str, Any], shape: str) -> tuple[str, ...]:
    return tuple(name for name in parameters if (name, shape) != ("every", "geometric"))


def _warmup_only_trials(
    base_form: WarmupDecay, rows: Rows, sample: Rows, warmup_kinds: list[str | None]
) -> Iterator[Trial]:
    """Yields unfinished or held warm-ups, which `_step_decay_trials` does not cover."""
    peak = float(rows.rates[-1])
    for warmup in warmup_kinds:
        form = replace(base_form, shape="constant", warmup=warmup)
        yield fitting.best_guess(form, {"peak": peak} | _warmup_guesses(form, rows, peak), sample)
    if base_form.hold_period:
        return
    # A warm-up that multiplies a decay is curved, and shows only the decay's initial slope.
    for shape in ("linear", "cosine"):
        form = WarmupDecay(shape, "linear", "product")
        rise = {"start": max(rows.rates[0] / peak, 0), "warmup": rows.steps[-1] + 1}
        remaining = forms.remaining_fraction(shape, 1 / _LENGTH_TO_WARMUP_RATIOS, power=None)
        fall = {
            "peak": peak / remaining,
            "final": 0,
            "length": rise["warmup"] * _LENGTH_TO_WARMUP_RATIOS,
        }
        yield fitting.best_guess(form, fall | rise, sample, ["final", "warmup"])


def _step_decay_trials(
    rows: Rows, sample: Rows, warmup: str | None, facts: RunFacts
) -> Iterator[Trial]:
    """Yields a constant or a step decay. Each boundary is the roundest step between two rows."""
    first, _ = rows.peak_range
    after = rows if warmup is None else rows[first:]
    changes = after.changes
    if len(changes) > _MAX_DROPS or (warmup is not None and first == 0):
        return
    if (changes[_ROWS_OF_A_RAMP:] - changes[:-_ROWS_OF_A_RAMP] == _ROWS_OF_A_RAMP).any():
        return
    parameters: dict[str, Any] = {"peak": after.rates[0]}
    fixed = []
    levels = [float(after.rates[0])]
    for index, row in enumerate(changes):
        low, high = after.steps[row - 1], after.steps[row]
        parameters[f"boundary.{index}"] = facts.roundest_step(low, high)
        fixed.append(f"boundary.{index}")
        level = float(after.rates[row])
        # If the log rounds the rate to 0, assume the same factor as in the previous drop.
        if level == 0 and index > 0 and levels[-1] ** 2 < after.tolerance[row] * levels[-2]:
            level = round_to_digits(levels[-1] ** 2 / levels[-2], 2)
            fixed.append(f"value.{index}")
        parameters[f"value.{index}"] = level
        levels.append(level)
    form = WarmupDecay("steps" if len(changes) else "constant", warmup)
    if warmup is not None:
        parameters |= _warmup_guesses(form, rows, levels[0])
    yield fitting.best_guess(form, parameters, sample, fixed)


def _restart_trials(
    base_form: WarmupDecay, rows: Rows, restart: int, sample: Rows, warmup_kinds: list[str | None]
) -> Iterator[Trial]:
    """Yields cosine restarts, guessed from the first cycle and the height of the second."""
    _, last = rows.peak_range
    if restart - last < 3:
        return
    cycle = rows[last + 1 : restart]
    cosine = replace(base_form, shape="cosine")
    first_cycle, _ = fit_decay(cosine, cycle[cycle.sample()], rows.steps[last], rows.rates[last])
    peak, final = first_cycle.parameters["peak"], first_cycle.parameters["final"]
    # The restart lies between two rows, and a coarsely logged cycle does not show where.
    low, high = rows.steps[restart - 1] + 1, rows.steps[restart]
    fitted_end = np.clip(np.round(first_cycle.parameters["length"]), low, high)
    ends = np.array([fitted_end, RunFacts().roundest_step(low - 1, high)])[:, None, None, None]
    height = (rows.rates[restart] - final) / (peak - final)
    for warmup in warmup_kinds:
        joins: tuple[Join, ...] = ("follows",) if warmup is None else _RESTART_JOINS
        for join in joins:
            form = replace(base_form, shape="restarts", warmup=warmup, join=join)
            parameters: dict[str, Any] = {"peak": peak, "final": final}
            if warmup is not None:
                parameters |= _warmup_guesses(form, rows, peak)
                parameters["warmup"] = np.round(parameters["warmup"])
            parameters["period"] = ends - form.begin(parameters)
            parameters["growth"] = _GROWTH_GUESSES[:, None, None]
            parameters["decay"] = np.array([1, height])[:, None]
            trial = fitting.best_guess(form, parameters, sample)
            yield trial.with_fixed("growth", trial.parameters["growth"])


def _likely_decays(
    base_form: WarmupDecay, tail: Rows, begin: float, peak: float
) -> list[tuple[Trial, float]]:
    """The decays that fit the tail, with their fit errors, in `DECAYS` order; or else the best."""
    ends_flat = len(tail) - 1 not in tail.changes
    # Until the rate reaches a floor, `geometric` equals `exponential` with fewer parameters.
    shapes = [shape for shape in forms.DECAYS if shape != "exponential" or ends_flat]
    fits = [fit_decay(replace(base_form, shape=shape), tail, begin, peak) for shape in shapes]
    closest = fits[first_min(np.array([fit_error for _, fit_error in fits]))]
    return [each for each in fits if each[1] <= _MAX_TAIL_FIT_ERROR] or [closest]


def fit_decay(form: WarmupDecay, rows: Rows, begin: float, peak: float) -> tuple[Trial, float]:
    """Fits a decay alone, from `peak` near the step `begin`. Returns the trial and fit error."""
    form = replace(form, warmup=None, join="plateau")
    guesses = {"peak": peak, "begin": max(begin, 0.5)}
    guesses |= _decay_guesses(form.shape, rows, guesses["begin"], peak)
    fixed = ["every"] if form.shape == "geometric" else []
    return fitting.coarse_fit(fitting.best_guess(form, guesses, rows, fixed), rows)


def _with_round_period(decay: Trial, tail: Rows, facts: RunFacts) -> Trial:
    """Picks the period and rate with the fewest digits, of all pairs that give the same curve."""
    decay, _ = fitting.fine_fit(decay, tail)
    assert isinstance(decay.form, WarmupDecay)
    log_rate = np.log(decay.parameters["rate"]) / decay.parameters["every"]
    periods = np.append(_ROUND_PERIODS, float(facts.epoch or 1))
    if decay.form.hold_period:
        periods = np.array([decay.form.hold_period])
    log_rate_tolerance = np.min(tail.tolerance / np.abs(tail.rates) / (tail.steps - tail.steps[0]))
    rates = np.exp(log_rate * periods)
    costs = np.full(len(periods), 20.0)
    for places in range(9, 0, -1):
        errors = np.abs(np.log(rates.round(places)) / periods - log_rate)
        costs[errors <= log_rate_tolerance] = places
    near_best = np.flatnonzero(costs <= costs.min() + 1)
    best = min(near_best, key=lambda index: costs[index] + facts.digits(periods[index]))
    pair = {"every": float(periods[best]), "rate": float(rates[best])}
    return replace(decay, parameters=decay.parameters | pair)


def _decay_guesses(shape: str, rows: Rows, begin: float, peak: float) -> dict[str, Any]:
    """Guesses for curves from the peak through the last row at which the rate changes."""
    changes = rows.changes
    end = int(changes[-1]) if len(changes) else len(rows) - 1
    span = max(rows.steps[end] - begin, 1)
    ratio = np.divide(rows.rates[end], peak)
    if shape == "geometric":
        # Use a row well above 0, since the last rows may have been rounded to 0.
        row = np.count_nonzero(rows.rates > peak / 10) - 1
        return {"rate": np.divide(rows.rates[row], peak), "every": max(rows.steps[row] - begin, 1)}
    if shape == "inverse_time":
        powers = np.array([0.5, 0.75, 1, 2])
        return {"every": span / (ratio ** (-1 / powers) - 1), "power": powers}
    if shape == "exponential":
        return {"final": rows.rates[end], "length": begin + span}
    if shape not in forms.RAMPS:
        return {}
    power = _POWER_GUESSES[:, None] if shape == "polynomial" else None
    decayed = 1 - forms.remaining_fraction(shape, 1 / _LENGTH_MULTIPLES, power)
    guesses = {
        "final": peak - (peak - rows.rates[end]) / decayed,
        "length": begin + span * _LENGTH_MULTIPLES,
    }
    return guesses if power is None else guesses | {"power": power}


def _warmup_kinds(rise: Rows) -> list[str | None]:
    """The kinds of warm-up that the rows before the peak may show."""
    if len(rise) == 0:
        # A warm-up may end before the first row, and still affect the decay.
        return [None, "linear"]
    if len(rise) < 4:
        return ["linear", "logarithmic"]
    rise = rise[rise.sample()]
    linear_correlation = abs(np.corrcoef(rise.steps, rise.rates)[0, 1])
    log_correlation = abs(np.corrcoef(np.log1p(rise.steps), rise.rates)[0, 1])
    return ["linear", "logarithmic"] if log_correlation > linear_correlation else ["linear"]


def _warmup_guesses(form: WarmupDecay, rows: Rows, peak: float) -> dict[str, Any]:
    """Guesses the warm-up's start rate by extrapolation, and several lengths near the peak row."""
    first, _ = rows.peak_range
    peak_step = rows.steps[first]
    if first == 0:
        return {"start": 0, "warmup": np.maximum(peak_step * np.array([0.1, 0.5, 1]), 1)}
    steps: Values = rows.steps[[0, first - 1]]
    rates: Values = rows.rates[[0, first - 1]]
    if form.holds_warmup:
        steps = steps // form.hold_period * form.hold_period
    if form.warmup == "logarithmic":
        steps = np.log1p(steps)
    start = 0.0 if steps[0] > 0 else rates[0]
    if steps[1] > steps[0]:
        start = rates[0] - steps[0] * (rates[1] - rates[0]) / (steps[1] - steps[0])
    reached = steps[1] * (peak - start) / (rates[1] - start)
    if form.warmup == "logarithmic":
        reached = np.expm1(reached)
    before, after = rows.steps[first - 1], rows.steps[min(first + 1, len(rows) - 1)]
    last_rise = rows.steps[rows.rises().max(initial=first)]
    lengths = np.array(
        [reached, peak_step, (before + peak_step + 1) / 2, (peak_step + after + 1) / 2, last_rise]
    )
    start = start / peak if form.join == "product" else start
    return {
        "start": start,
        "warmup": np.maximum(np.nan_to_num(lengths, nan=peak_step, posinf=peak_step), 1),
    }
