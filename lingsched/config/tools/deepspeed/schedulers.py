"""DeepSpeed's schedulers, as its engine applies them.

The engine steps its scheduler after each update, and the scheduler counts from -1. So update n has
the rate of the scheduler's step n - 1, and update 0 has the one that its constructor has set.
"""

from typing import Annotated, Any, Literal

from lingsched import limits, schedule
from lingsched.config.tools import counts
from lingsched.converters import parts
from lingsched.converters.tables import Count, NonNegative, Params, Share, Table
from lingsched.errors import ConfigError

DEEPSPEED = Table("DeepSpeed")

SHORTEST_WARMUP = 2
"""DeepSpeed lengthens a shorter one, since it divides by the logarithm of the length."""

_MOST_STAIRS = limits.PARTS // 10
_MOST_STEPS = 10**15

Steps = Annotated[int, counts.whole(0, _MOST_STEPS)]
Length = Annotated[int, counts.whole(1, _MOST_STEPS)]
WarmupType = Literal["log", "linear"]


@DEEPSPEED.row
def WarmupLR(
    warmup_max_lr: NonNegative,
    warmup_min_lr: NonNegative = 0.0,
    warmup_num_steps: Steps = 1000,
    warmup_type: WarmupType = "log",
) -> Params:
    steps = max(SHORTEST_WARMUP, warmup_num_steps)
    return _warmup(warmup_min_lr, warmup_max_lr, steps, warmup_type, begin=1)


@DEEPSPEED.row
def WarmupDecayLR(
    total_num_steps: Length,
    warmup_min_lr: NonNegative = 0.0,
    warmup_max_lr: NonNegative = 0.001,
    warmup_num_steps: Steps = 1000,
    warmup_type: WarmupType = "log",
) -> Params:
    low, peak = warmup_min_lr, warmup_max_lr
    steps = max(SHORTEST_WARMUP, warmup_num_steps)
    decay = parts.constant(low)
    if total_num_steps > steps:
        decay = parts.polynomial(peak, low, total_num_steps - steps)
    return parts.chained([steps + 1], [_warmup(low, peak, steps, warmup_type, begin=1), decay])


@DEEPSPEED.row
def WarmupCosineLR(
    lr: NonNegative,
    total_num_steps: Length,
    warmup_min_ratio: NonNegative = 0.0,
    warmup_num_steps: Steps = 1000,
    cos_min_ratio: NonNegative = 0.0001,
    warmup_type: WarmupType = "log",
) -> Params:
    low, final = parts.tidy(lr * warmup_min_ratio), parts.tidy(lr * cos_min_ratio)
    steps = max(SHORTEST_WARMUP, warmup_num_steps)
    decay_steps = max(1, total_num_steps - steps)
    # Unlike the warm-up, the cosine is not a step late. A logarithm meets it at the peak, but a
    # line ends a step later, when the cosine is already under way.
    if warmup_type == "log":
        turn, decay = steps, parts.cosine(lr, final, decay_steps)
    else:
        points = [(-1, lr), (decay_steps - 1, final)]
        turn, decay = steps + 1, schedule.Interpolated.Params().Set(points=points, shape="cosine")
    if low == 0:
        return parts.chained([turn], [_warmup(low, lr, steps, warmup_type, begin=1), decay])
    # The constructor sets a rate of 0, wherever the warm-up starts.
    warmup = _warmup(low, lr, steps, warmup_type, begin=0)
    return parts.chained([1, turn], [parts.constant(0.0), warmup, decay])


@DEEPSPEED.row
def OneCycle(
    cycle_min_lr: NonNegative,
    cycle_max_lr: NonNegative,
    decay_lr_rate: NonNegative = 0.0,
    cycle_first_step_size: Length = 2000,
    cycle_second_step_size: Steps | None = None,
    cycle_first_stair_count: Count = 0,
    cycle_second_stair_count: Count | None = None,
    decay_step_size: NonNegative = 0,
    cycle_momentum: bool = True,
    cycle_min_mom: Share = 0.8,
    cycle_max_mom: Share = 0.9,
    decay_mom_rate: NonNegative = 0.0,
) -> Params:
    after = parts.constant(cycle_min_lr)
    if decay_step_size and decay_lr_rate:
        after = parts.inverse_time(cycle_min_lr, decay_lr_rate, decay_step_size)
    sizes = (cycle_first_step_size, cycle_second_step_size)
    stair_counts = (cycle_first_stair_count, cycle_second_stair_count)
    return _cycle(cycle_min_lr, cycle_max_lr, sizes, stair_counts, after)


def one_cycle_momentum(arguments: dict[str, Any]) -> Params:
    """What `OneCycle` makes of Adam's `beta1`, given all its arguments. It stops growing at 1."""
    low, high = arguments["cycle_min_mom"], arguments["cycle_max_mom"]
    if low > high:
        raise ConfigError(f"must be at most cycle_max_mom, got {low}", "cycle_min_mom")
    growth, every = high * arguments["decay_mom_rate"], arguments["decay_step_size"]
    after = parts.constant(high)
    if growth and every and high < 1:
        after = parts.polynomial(high, 1.0, parts.tidy((1 - high) / growth * every))
    sizes = (arguments["cycle_first_step_size"], arguments["cycle_second_step_size"])
    stair_counts = (arguments["cycle_first_stair_count"], arguments["cycle_second_stair_count"])
    cycle = _cycle(high, low, sizes, stair_counts, after)
    # The constructor sets the lowest momentum, though the cycle starts from the highest.
    ceiling = parts.table([1], [low, 1.0])
    return schedule.CombinedMinimumSchedule.Params().Set(schedules=[ceiling, cycle])


@DEEPSPEED.row
def LRRangeTest(
    run_length: Length,
    lr_range_test_min_lr: NonNegative = 1e-3,
    lr_range_test_step_size: Length = 2000,
    lr_range_test_step_rate: NonNegative = 1.0,
    lr_range_test_staircase: bool = False,
) -> Params:
    growth = lr_range_test_step_rate * run_length / lr_range_test_step_size
    last = parts.tidy(lr_range_test_min_lr * (1 + growth))
    line = parts.polynomial(lr_range_test_min_lr, last, run_length)
    if lr_range_test_staircase:
        return schedule.Held.Params().Set(schedule=line, every=lr_range_test_step_size)
    return line


def _warmup(low: float, peak: float, steps: int, shape: WarmupType, begin: int) -> Params:
    if shape == "linear":
        return parts.polynomial(low, peak, steps, begin=begin)
    return schedule.Logarithmic.Params().Set(start=(begin, low), limit=(begin + steps - 1, peak))


def _cycle(
    base: float,
    turn: float,
    sizes: tuple[int, int | None],
    stair_counts: tuple[int, int | None],
    after: Params,
) -> Params:
    """From `base` to `turn` and back, and then `after`. The way back defaults to the way there."""
    up, down = sizes
    if down is None:
        down = up
    stairs_up, stairs_down = stair_counts
    if stairs_down is None:
        stairs_down = stairs_up
    if not (stairs_up or stairs_down) and after == parts.constant(base):
        points = [(0, base), (up, turn), (up + down, base)]
        return schedule.Interpolated.Params().Set(points=points)

    there = parts.polynomial(base, turn, up)
    if stairs_up:
        heights = _stair_heights(base, turn, stairs_up, "cycle_first_stair_count")
        firsts = [-(-stair * up // stairs_up) for stair in range(1, stairs_up)]
        there = parts.table(firsts, heights[:-1])
    if down == 0:
        return parts.chained([up], [there, after])
    back = parts.polynomial(turn, base, down)
    if stairs_down:
        # Heights are rounded towards `base` both ways, so the top stair lasts just one step.
        heights = _stair_heights(base, turn, stairs_down, "cycle_second_stair_count")
        firsts = [stair * down // stairs_down + 1 for stair in range(stairs_down)]
        back = parts.table(firsts, heights[::-1])
    return parts.chained([up, up + down], [there, back, after])


def _stair_heights(base: float, turn: float, count: int, key: str) -> list[float]:
    if count > _MOST_STAIRS:
        raise ConfigError(f"must be at most {_MOST_STAIRS:,}, or 0 for a straight line", key)
    return [parts.tidy(base + (turn - base) * stair / count) for stair in range(count + 1)]
