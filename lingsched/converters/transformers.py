"""The schedules of transformers' `get_scheduler`. Each converter takes `lr` first."""

import inspect
import math
from fractions import Fraction
from typing import Any, Literal

from lingsched import limits, schedule
from lingsched.converters import parts
from lingsched.converters.tables import ConverterTable, Count, NonNegative, Params, Positive
from lingsched.converters.warmup import Warmup, WarmupDecay
from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import checking

TRANSFORMERS = ConverterTable("transformers")

_ShapeName = Literal["linear", "cosine", "1-sqrt"]
METRIC_BASED = ("reduce_lr_on_plateau", "greedy")
_SHAPES: dict[str, Any] = {"linear": "linear", "cosine": "cosine", "1-sqrt": "one_minus_sqrt"}
_MAX_DENOMINATOR = 1000


def from_transformers(name: str, /, lr: float, **kwargs: Any) -> Params:
    """Converts `transformers.get_scheduler(name, optimizer, **kwargs)`.

    Args:
        name: A `SchedulerType` or its value, such as `"cosine"` or `"warmup_stable_decay"`.
        lr: The rate that the optimizer was given.
        **kwargs: `num_warmup_steps`, `num_training_steps`, and the schedule's own arguments. Those
            may be given directly, or in `scheduler_specific_kwargs`.

    Returns:
        The Params of a schedule that gives the same rate at every step.

    Raises:
        ConfigError: The name is unknown, or an argument is missing, unknown or out of range.

    >>> p = from_transformers("linear", lr=1, num_warmup_steps=10, num_training_steps=110)
    >>> p.Instantiate()([5, 60]).tolist()
    [0.5, 0.5]
    """
    name = getattr(name, "value", name)
    if name in METRIC_BASED:
        raise ConfigError(
            f"{name} depends on evaluation metrics, so its rates are not known in advance. "
            "For a rate that drops when a metric stalls, write a plan with DevBased"
        )
    with error_path("scheduler_specific_kwargs"):
        specific = checking.coerce(
            kwargs.pop("scheduler_specific_kwargs", None) or {}, dict[str, Any]
        )
    # `get_scheduler` accepts both lengths, even for a schedule that does not use them.
    parameters = inspect.signature(TRANSFORMERS.lookup(name)).parameters
    for length in {"num_warmup_steps", "num_training_steps"} - parameters.keys():
        kwargs.pop(length, None)
    return TRANSFORMERS.convert(name, lr, **kwargs | specific)


def _decay_steps(warmup: int, total: int) -> int:
    if total < warmup:
        problem = f"includes the warm-up, so it must be at least num_warmup_steps ({warmup})"
        raise ConfigError(f"{problem}, got {total}", "num_training_steps")
    return total - warmup


def _resolve_min_lr(lr: float, min_lr: float | None, min_lr_rate: float | None) -> float:
    if min_lr is not None and min_lr_rate is None:
        return min_lr
    if min_lr_rate is not None and min_lr is None:
        return parts.round_float(lr * min_lr_rate)
    raise ConfigError("or min_lr_rate must be set, and not both", "min_lr")


@TRANSFORMERS.register
def constant(lr: float) -> Params:
    return parts.constant(lr)


@TRANSFORMERS.register
def constant_with_warmup(lr: float, num_warmup_steps: Count) -> Params:
    return Warmup(0.0, lr, num_warmup_steps).params()


@TRANSFORMERS.register
def linear(lr: float, num_warmup_steps: Count, num_training_steps: Count) -> Params:
    _decay_steps(num_warmup_steps, num_training_steps)  # Validates the lengths.
    warmup = Warmup(0.0, lr, num_warmup_steps)
    return WarmupDecay(warmup, 0.0, warmup.end, num_training_steps, ends_with_run=True).params()


@TRANSFORMERS.register
def polynomial(
    lr: float,
    num_warmup_steps: Count,
    num_training_steps: Count,
    lr_end: float = 1e-7,
    power: Positive = 1.0,
) -> Params:
    _decay_steps(num_warmup_steps, num_training_steps)  # Validates the lengths.
    warmup = Warmup(0.0, lr, num_warmup_steps)
    return WarmupDecay(
        warmup, lr_end, warmup.end, num_training_steps, "polynomial", power, ends_with_run=True
    ).params()


@TRANSFORMERS.register
def cosine(
    lr: float, num_warmup_steps: Count, num_training_steps: Count, num_cycles: Positive = 0.5
) -> Params:
    return cosine_with_min_lr(lr, num_warmup_steps, num_training_steps, num_cycles, 0.0)


@TRANSFORMERS.register
def cosine_with_min_lr(
    lr: float,
    num_warmup_steps: Count,
    num_training_steps: Count,
    num_cycles: Positive = 0.5,
    min_lr: NonNegative | None = None,
    min_lr_rate: NonNegative | None = None,
) -> Params:
    floor = _resolve_min_lr(lr, min_lr, min_lr_rate)
    steps = _decay_steps(num_warmup_steps, num_training_steps) or 1
    decay = parts.periodic_cosine(lr, floor, steps / num_cycles / 2)
    return Warmup(0.0, lr, num_warmup_steps).then(decay)


@TRANSFORMERS.register
def cosine_warmup_with_min_lr(
    lr: float,
    num_warmup_steps: Count,
    num_training_steps: Count,
    num_cycles: Positive = 0.5,
    min_lr: NonNegative | None = None,
    min_lr_rate: NonNegative | None = None,
    warmup_lr_rate: NonNegative | None = None,
) -> Params:
    floor = _resolve_min_lr(lr, min_lr, min_lr_rate)
    steps = _decay_steps(num_warmup_steps, num_training_steps) or 1
    # This schedule counts from 1, so it peaks on the last warm-up step, or else before step 0.
    if not num_warmup_steps:
        return _cosine_from_step_1(lr, floor, steps, num_cycles)
    if warmup_lr_rate is None:
        first = parts.round_float(lr / num_warmup_steps)
    else:
        first = parts.round_float(lr * warmup_lr_rate)
    if num_warmup_steps == 1 and first != lr:
        rest = _cosine_from_step_1(lr, floor, steps, num_cycles)
        return parts.piecewise([1], [constant(first), rest])
    decay = parts.periodic_cosine(lr, floor, steps / num_cycles / 2)
    return Warmup(first, lr, num_warmup_steps - 1).then(decay)


def _cosine_from_step_1(initial: float, final: float, steps: int, cycles: float) -> Params:
    """Returns a periodic cosine that is shifted one step earlier, so its step 0 is skipped."""
    half_period = min(steps / cycles / 2, limits.LAST_STEP)
    # The first periods are listed point by point, until one ends on a whole step. Only there can an
    # unshifted periodic cosine take over.
    halves = 2 * Fraction(2 * half_period).limit_denominator(_MAX_DENOMINATOR).denominator
    end = round(halves * half_period)
    if end < 1 or not math.isclose(end, halves * half_period, rel_tol=1e-12):
        raise ConfigError(
            f"is {cycles}, which is converted only with a warm-up of 2 steps or more", "num_cycles"
        )
    extrema = [(n * half_period - 1, final if n % 2 else initial) for n in range(halves + 1)]
    first_periods = schedule.Interpolated.Params().Set(points=extrema, shape="cosine")
    rest = parts.periodic_cosine(initial, final, half_period)
    return parts.piecewise([end - 1], [first_periods, rest])


@TRANSFORMERS.register
def cosine_with_restarts(
    lr: float, num_warmup_steps: Count, num_training_steps: Count, num_cycles: Positive = 1
) -> Params:
    steps = _decay_steps(num_warmup_steps, num_training_steps) or 1
    cycles = schedule.CosineRestarts.Params().Set(peak=lr, period=steps / num_cycles)
    return Warmup(0.0, lr, num_warmup_steps).then(parts.piecewise([steps], [cycles, constant(0.0)]))


@TRANSFORMERS.register
def inverse_sqrt(lr: float, num_warmup_steps: Count, timescale: Positive | None = None) -> Params:
    decay = parts.inverse_time(lr, 1, timescale or num_warmup_steps or 10_000, power=0.5)
    return Warmup(0.0, lr, num_warmup_steps).then(decay)


@TRANSFORMERS.register
def warmup_stable_decay(
    lr: float,
    num_warmup_steps: Count,
    num_decay_steps: Count,
    num_training_steps: Count | None = None,
    num_stable_steps: Count | None = None,
    warmup_type: _ShapeName = "linear",
    decay_type: _ShapeName = "cosine",
    min_lr_ratio: NonNegative = 0,
    num_cycles: Positive = 0.5,
) -> Params:
    if num_stable_steps is None:
        min_steps = num_warmup_steps + num_decay_steps
        if num_training_steps is None or num_training_steps < min_steps:
            problem = f"must be at least the warm-up and the decay ({min_steps})"
            raise ConfigError(f"{problem}, got {num_training_steps}", "num_training_steps")
        num_stable_steps = num_training_steps - min_steps
    floor = parts.round_float(lr * min_lr_ratio)
    warmup = Warmup(floor, lr, num_warmup_steps, _SHAPES[warmup_type])
    decay_start = num_warmup_steps + num_stable_steps
    decay_end = decay_start + num_decay_steps
    if decay_type != "cosine" or num_cycles == 0.5 or not num_decay_steps:
        return WarmupDecay(warmup, floor, decay_start, decay_end, _SHAPES[decay_type]).params()
    decay = parts.periodic_cosine(lr, floor, num_decay_steps / num_cycles / 2)
    return parts.piecewise([decay_start, decay_end], [warmup.params(), decay, constant(floor)])
