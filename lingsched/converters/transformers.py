"""The schedules of transformers' `get_scheduler`. Each row's first argument is the rate."""

import inspect
import math
from fractions import Fraction
from typing import Any, Literal

from lingsched import limits, schedule
from lingsched.converters import parts
from lingsched.converters.tables import Count, NonNegative, Params, Positive, Table
from lingsched.errors import ConfigError, under
from lingsched.hyperparams import checking

TRANSFORMERS = Table("transformers")

_Leg = Literal["linear", "cosine", "1-sqrt"]
FOLLOW_A_METRIC = ("reduce_lr_on_plateau", "greedy")
_MOST_WAVES = 1000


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
    if name in FOLLOW_A_METRIC:
        raise ConfigError(
            f"{name} follows the evaluations of the run, so its rates are not known in advance. "
            "For a rate that drops when a metric stalls, write a plan with DevBased"
        )
    with under("scheduler_specific_kwargs"):
        own = checking.conform(kwargs.pop("scheduler_specific_kwargs", None) or {}, dict[str, Any])
    # `get_scheduler` takes both lengths for every schedule.
    takes = inspect.signature(TRANSFORMERS.find(name)).parameters
    for length in {"num_warmup_steps", "num_training_steps"} - takes.keys():
        kwargs.pop(length, None)
    return TRANSFORMERS.convert(name, lr, **kwargs | own)


def _after_warmup(warmup: int, total: int) -> int:
    if total < warmup:
        problem = f"includes the warm-up, so it must be at least num_warmup_steps ({warmup})"
        raise ConfigError(f"{problem}, got {total}", "num_training_steps")
    return total - warmup


def _floor(lr: float, min_lr: float | None, min_lr_rate: float | None) -> float:
    if min_lr is not None and min_lr_rate is None:
        return min_lr
    if min_lr_rate is not None and min_lr is None:
        return parts.tidy(lr * min_lr_rate)
    raise ConfigError("or min_lr_rate must be set, and not both", "min_lr")


def _phases(first: float, *phases: dict[str, Any]) -> Params:
    """The phases that have steps, and the last, without the fields that change nothing."""
    kept: list[dict[str, Any]] = []
    for index, phase in enumerate(phases, start=1):
        if phase["length"] or index == len(phases):
            kept.append(phase)
        elif not kept:
            first = phase.get("to", first)
    kept[0] = {"start": first, **kept[0]}
    return schedule.Phases.Params().Set(phases=[schedule.Phase.Params().Set(**p) for p in kept])


@TRANSFORMERS.row
def constant(lr: float) -> Params:
    return parts.constant(lr)


@TRANSFORMERS.row
def constant_with_warmup(lr: float, num_warmup_steps: Count) -> Params:
    return parts.warmed(0.0, lr, num_warmup_steps, parts.constant(lr))


@TRANSFORMERS.row
def linear(lr: float, num_warmup_steps: Count, num_training_steps: Count) -> Params:
    decay = {"to": 0.0, "length": _after_warmup(num_warmup_steps, num_training_steps)}
    return _phases(0.0, {"to": lr, "length": num_warmup_steps}, decay)


@TRANSFORMERS.row
def polynomial(
    lr: float,
    num_warmup_steps: Count,
    num_training_steps: Count,
    lr_end: float = 1e-7,
    power: Positive = 1.0,
) -> Params:
    steps = _after_warmup(num_warmup_steps, num_training_steps)
    decay = {"to": lr_end, "length": steps, "shape": "polynomial", "power": power}
    return _phases(0.0, {"to": lr, "length": num_warmup_steps}, decay)


@TRANSFORMERS.row
def cosine(
    lr: float, num_warmup_steps: Count, num_training_steps: Count, num_cycles: Positive = 0.5
) -> Params:
    return cosine_with_min_lr(lr, num_warmup_steps, num_training_steps, num_cycles, 0.0)


@TRANSFORMERS.row
def cosine_with_min_lr(
    lr: float,
    num_warmup_steps: Count,
    num_training_steps: Count,
    num_cycles: Positive = 0.5,
    min_lr: NonNegative | None = None,
    min_lr_rate: NonNegative | None = None,
) -> Params:
    floor = _floor(lr, min_lr, min_lr_rate)
    steps = _after_warmup(num_warmup_steps, num_training_steps) or 1
    waves = parts.swinging(lr, floor, steps / num_cycles / 2)
    return parts.warmed(0.0, lr, num_warmup_steps, waves)


@TRANSFORMERS.row
def cosine_warmup_with_min_lr(
    lr: float,
    num_warmup_steps: Count,
    num_training_steps: Count,
    num_cycles: Positive = 0.5,
    min_lr: NonNegative | None = None,
    min_lr_rate: NonNegative | None = None,
    warmup_lr_rate: NonNegative | None = None,
) -> Params:
    floor = _floor(lr, min_lr, min_lr_rate)
    steps = _after_warmup(num_warmup_steps, num_training_steps) or 1
    # This one counts from 1: the peak is at the last step of the warm-up, or else before step 0.
    if not num_warmup_steps:
        return _wave_from_step_1(lr, floor, steps, num_cycles)
    if warmup_lr_rate is None:
        first = parts.tidy(lr / num_warmup_steps)
    else:
        first = parts.tidy(lr * warmup_lr_rate)
    if num_warmup_steps == 1 and first != lr:
        rest = _wave_from_step_1(lr, floor, steps, num_cycles)
        return parts.chained([1], [constant(first), rest])
    waves = parts.swinging(lr, floor, steps / num_cycles / 2)
    return parts.warmed(first, lr, num_warmup_steps - 1, waves)


def _wave_from_step_1(first: float, last: float, steps: int, cycles: float) -> Params:
    """A swinging cosine without its step 0: the rest of its first wave, and then whole waves."""
    half = min(steps / cycles / 2, limits.LAST_STEP)
    # Whole waves can take over only at a whole step, and `half` may have a fraction.
    halves = 2 * Fraction(2 * half).limit_denominator(_MOST_WAVES).denominator
    end = round(halves * half)
    if end < 1 or not math.isclose(end, halves * half, rel_tol=1e-12):
        raise ConfigError(
            f"is {cycles}, which is converted only with a warm-up of 2 steps or more", "num_cycles"
        )
    turns = [(turn * half - 1, last if turn % 2 else first) for turn in range(halves + 1)]
    opening = schedule.Interpolated.Params().Set(points=turns, shape="cosine")
    return parts.chained([end - 1], [opening, parts.swinging(first, last, half)])


@TRANSFORMERS.row
def cosine_with_restarts(
    lr: float, num_warmup_steps: Count, num_training_steps: Count, num_cycles: Positive = 1
) -> Params:
    steps = _after_warmup(num_warmup_steps, num_training_steps) or 1
    waves = schedule.CosineRestarts.Params().Set(peak=lr, period=steps / num_cycles)
    return parts.warmed(0.0, lr, num_warmup_steps, parts.chained([steps], [waves, constant(0.0)]))


@TRANSFORMERS.row
def inverse_sqrt(lr: float, num_warmup_steps: Count, timescale: Positive | None = None) -> Params:
    decay = parts.inverse_time(lr, 1, timescale or num_warmup_steps or 10_000, power=0.5)
    return parts.warmed(0.0, lr, num_warmup_steps, decay)


@TRANSFORMERS.row
def warmup_stable_decay(
    lr: float,
    num_warmup_steps: Count,
    num_decay_steps: Count,
    num_training_steps: Count | None = None,
    num_stable_steps: Count | None = None,
    warmup_type: _Leg = "linear",
    decay_type: _Leg = "cosine",
    min_lr_ratio: NonNegative = 0,
    num_cycles: Positive = 0.5,
) -> Params:
    if num_stable_steps is None:
        least = num_warmup_steps + num_decay_steps
        if num_training_steps is None or num_training_steps < least:
            problem = f"must be at least the warm-up and the decay ({least})"
            raise ConfigError(f"{problem}, got {num_training_steps}", "num_training_steps")
        num_stable_steps = num_training_steps - least
    floor = parts.tidy(lr * min_lr_ratio)
    rise: dict[str, Any] = {"to": lr, "length": num_warmup_steps, "shape": warmup_type}
    if warmup_type == "1-sqrt":
        rise |= {"shape": "polynomial", "power": 0.5}
    plateau = {"length": num_stable_steps}
    if decay_type != "cosine" or num_cycles == 0.5 or not num_decay_steps:
        shape = decay_type.replace("1-", "one_minus_")
        fall = {"to": floor, "length": num_decay_steps, "shape": shape}
        return _phases(floor, rise, plateau, fall)
    begin = num_warmup_steps + num_stable_steps
    opening = _phases(floor, rise, plateau)
    waves = parts.swinging(lr, floor, num_decay_steps / num_cycles / 2)
    return parts.chained([begin, begin + num_decay_steps], [opening, waves, constant(floor)])
