"""DeepSpeed's schedulers, as its engine applies them.

The engine steps its scheduler after each update, and the scheduler counts from -1. So update n has
the rate of the scheduler's step n - 1, and update 0 has the rate that the constructor set.
"""

from typing import Annotated, Any, Literal

from lingsched import limits, schedule
from lingsched.converters import parts
from lingsched.converters.tables import (
    ConverterTable,
    Count,
    NonNegative,
    Params,
    UnitInterval,
    int_range,
)
from lingsched.converters.warmup import Warmup
from lingsched.errors import ConfigError

DEEPSPEED = ConverterTable("DeepSpeed")

MIN_WARMUP_STEPS = 2
"""DeepSpeed lengthens a shorter warm-up, since it divides by the logarithm of the length."""

_MAX_STAIRS = limits.PARTS // 10
_MAX_STEPS = 10**15

_NonNegativeSteps = Annotated[int, int_range(0, _MAX_STEPS)]
PositiveSteps = Annotated[int, int_range(1, _MAX_STEPS)]
_WarmupType = Literal["log", "linear"]


@DEEPSPEED.register
def WarmupLR(
    warmup_max_lr: NonNegative,
    warmup_min_lr: NonNegative = 0.0,
    warmup_num_steps: _NonNegativeSteps = 1000,
    warmup_type: _WarmupType = "log",
) -> Params:
    steps = max(MIN_WARMUP_STEPS, warmup_num_steps)
    return Warmup(warmup_min_lr, warmup_max_lr, steps, warmup_type, delay=1).params()


@DEEPSPEED.register
def WarmupDecayLR(
    total_num_steps: PositiveSteps,
    warmup_min_lr: NonNegative = 0.0,
    warmup_max_lr: NonNegative = 0.001,
    warmup_num_steps: _NonNegativeSteps = 1000,
    warmup_type: _WarmupType = "log",
) -> Params:
    low, peak = warmup_min_lr, warmup_max_lr
    steps = max(MIN_WARMUP_STEPS, warmup_num_steps)
    decay = parts.constant(low)
    if total_num_steps > steps:
        decay = parts.polynomial(peak, low, total_num_steps - steps)
    return Warmup(low, peak, steps, warmup_type, delay=1).then(decay)


@DEEPSPEED.register
def WarmupCosineLR(
    lr: NonNegative,
    total_num_steps: PositiveSteps,
    warmup_min_ratio: NonNegative = 0.0,
    warmup_num_steps: _NonNegativeSteps = 1000,
    cos_min_ratio: NonNegative = 0.0001,
    warmup_type: _WarmupType = "log",
) -> Params:
    low, final = parts.round_float(lr * warmup_min_ratio), parts.round_float(lr * cos_min_ratio)
    steps = max(MIN_WARMUP_STEPS, warmup_num_steps)
    decay_steps = max(1, total_num_steps - steps)
    # The warm-up is a step late, but the cosine is not. A log warm-up meets it at the peak. A
    # linear one ends a step later, when the cosine has already begun.
    if warmup_type == "log":
        boundary, decay = steps, parts.cosine(lr, final, decay_steps)
    else:
        points = [(-1, lr), (decay_steps - 1, final)]
        boundary = steps + 1
        decay = schedule.Interpolated.Params().Set(points=points, shape="cosine")
    if low == 0:
        warmup = Warmup(low, lr, steps, warmup_type, delay=1)
        return parts.piecewise([boundary], [warmup.params(), decay])
    # The constructor sets a rate of 0, whatever value the warm-up starts from.
    warmup = Warmup(low, lr, steps, warmup_type)
    return parts.piecewise([1, boundary], [parts.constant(0.0), warmup.params(), decay])


@DEEPSPEED.register
def OneCycle(
    cycle_min_lr: NonNegative,
    cycle_max_lr: NonNegative,
    decay_lr_rate: NonNegative = 0.0,
    cycle_first_step_size: PositiveSteps = 2000,
    cycle_second_step_size: _NonNegativeSteps | None = None,
    cycle_first_stair_count: Count = 0,
    cycle_second_stair_count: Count | None = None,
    decay_step_size: NonNegative = 0,
    cycle_momentum: bool = True,
    cycle_min_mom: UnitInterval = 0.8,
    cycle_max_mom: UnitInterval = 0.9,
    decay_mom_rate: NonNegative = 0.0,
) -> Params:
    after = parts.constant(cycle_min_lr)
    if decay_step_size and decay_lr_rate:
        after = parts.inverse_time(cycle_min_lr, decay_lr_rate, decay_step_size)
    sizes = (cycle_first_step_size, cycle_second_step_size)
    stair_counts = (cycle_first_stair_count, cycle_second_stair_count)
    return _cycle(cycle_min_lr, cycle_max_lr, sizes, stair_counts, after)


def one_cycle_momentum(arguments: dict[str, Any]) -> Params:
    """Returns `OneCycle`'s schedule for Adam's `beta1`, capped at 1, given all its arguments."""
    low, high = arguments["cycle_min_mom"], arguments["cycle_max_mom"]
    if low > high:
        raise ConfigError(f"must be at most cycle_max_mom, got {low}", "cycle_min_mom")
    growth, every = high * arguments["decay_mom_rate"], arguments["decay_step_size"]
    after = parts.constant(high)
    if growth and every and high < 1:
        after = parts.polynomial(high, 1.0, parts.round_float((1 - high) / growth * every))
    sizes = (arguments["cycle_first_step_size"], arguments["cycle_second_step_size"])
    stair_counts = (arguments["cycle_first_stair_count"], arguments["cycle_second_stair_count"])
    cycle = _cycle(high, low, sizes, stair_counts, after)
    # The constructor sets the lowest momentum, though the cycle starts from the highest.
    ceiling = parts.piecewise_constant([1], [low, 1.0])
    return schedule.CombinedMinimumSchedule.Params().Set(schedules=[ceiling, cycle])


@DEEPSPEED.register
def LRRangeTest(
    run_length: PositiveSteps,
    lr_range_test_min_lr: NonNegative = 1e-3,
    lr_range_test_step_size: PositiveSteps = 2000,
    lr_range_test_step_rate: NonNegative = 1.0,
    lr_range_test_staircase: bool = False,
) -> Params:
    growth = lr_range_test_step_rate * run_length / lr_range_test_step_size
    last = parts.round_float(lr_range_test_min_lr * (1 + growth))
    ramp = parts.polynomial(lr_range_test_min_lr, last, run_length)
    if lr_range_test_staircase:
        return schedule.Held.Params().Set(schedule=ramp, every=lr_range_test_step_size)
    return ramp


def _cycle(
    base: float,
    extreme: float,
    sizes: tuple[int, int | None],
    stair_counts: tuple[int, int | None],
    after: Params,
) -> Params:
    """Goes from `base` to `extreme` and back, then `after`. The legs are equal by default."""
    up, down = sizes
    if down is None:
        down = up
    stairs_up, stairs_down = stair_counts
    if stairs_down is None:
        stairs_down = stairs_up
    if not (stairs_up or stairs_down) and after == parts.constant(base):
        points = [(0, base), (up, extreme), (up + down, base)]
        return schedule.Interpolated.Params().Set(points=points)

    first_leg = parts.polynomial(base, extreme, up)
    if stairs_up:
        heights = _stair_heights(base, extreme, stairs_up, "cycle_first_stair_count")
        boundaries = [-(-stair * up // stairs_up) for stair in range(1, stairs_up)]
        first_leg = parts.piecewise_constant(boundaries, heights[:-1])
    if down == 0:
        return parts.piecewise([up], [first_leg, after])
    second_leg = parts.polynomial(extreme, base, down)
    if stairs_down:
        # Heights are rounded towards `base` both ways, so the top stair lasts just one step.
        heights = _stair_heights(base, extreme, stairs_down, "cycle_second_stair_count")
        boundaries = [stair * down // stairs_down + 1 for stair in range(stairs_down)]
        second_leg = parts.piecewise_constant(boundaries, heights[::-1])
    return parts.piecewise([up, up + down], [first_leg, second_leg, after])


def _stair_heights(base: float, extreme: float, count: int, key: str) -> list[float]:
    if count > _MAX_STAIRS:
        raise ConfigError(f"must be at most {_MAX_STAIRS:,}, or 0 for a linear ramp", key)
    return [
        parts.round_float(base + (extreme - base) * stair / count) for stair in range(count + 1)
    ]
