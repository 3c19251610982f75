"""timm's schedulers, as its `train.py` builds and steps them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from lingsched import schedule
from lingsched.converters import parts
from lingsched.converters.tables import Params
from lingsched.errors import ConfigError

MOST_PARTS = 10_000
"""Drops, or epochs that are listed one by one."""

DecayShape: TypeAlias = Literal["linear", "1-sqrt", "cosine", "power", "exp"]

_TANH_FROM, _TANH_TO = -7.0, 3.0
_EXP_DECAY_TO = 0.1
# `train.py` has no flag for the exponent of `power`, which stays 0.5.
_SHAPES = {
    "linear": "linear",
    "cosine": "cosine",
    "1-sqrt": "one_minus_sqrt",
    "power": "one_minus_sqrt",
}


@dataclass(frozen=True)
class Setup:
    """What every scheduler is given. It counts ticks, which are epochs or else updates.

    Attributes:
        lr: The optimizer's rate.
        warmup_lr: Where the warm-up starts.
        warmup: The ticks of the warm-up.
        has_prefix: Whether the decay's own count starts after the warm-up, or along with it.
        updates_per_epoch: The length of an epoch.
        on_updates: Whether the scheduler is stepped after each update, or only after each epoch.
    """

    lr: float
    warmup_lr: float
    warmup: int
    has_prefix: bool
    updates_per_epoch: int
    on_updates: bool

    @property
    def ticks_per_epoch(self) -> int:
        """How often the scheduler is stepped in an epoch."""
        return self.updates_per_epoch if self.on_updates else 1

    @property
    def origin(self) -> int:
        """The tick from which the decay counts."""
        return self.warmup if self.has_prefix else 0

    def amount(self, ticks: float) -> Any:
        """Ticks as whole epochs, or else as steps, which a plan does not round."""
        epochs, rest = divmod(parts.tidy(ticks), self.ticks_per_epoch)
        if rest:
            steps = parts.tidy(ticks * self.updates_per_epoch / self.ticks_per_epoch)
            return int(steps) if steps % 1 == 0 else steps
        if epochs == 0:
            return 0
        return "1 epoch" if epochs == 1 else f"{epochs:.0f} epochs"

    def stepped(self, smooth: Params) -> Params:
        """A schedule that changes only when timm's scheduler is stepped."""
        if self.on_updates:
            return smooth
        return schedule.Held.Params().Set(schedule=smooth, every="1 epoch")

    def after_warmup(self, rest: Params) -> Params:
        """The warm-up, and then `rest`, which counts from its end."""
        if not self.warmup:
            return rest
        return parts.chained([self.amount(self.warmup)], [self.warmup_line(), rest])

    def warmup_line(self) -> Params:
        """The straight line of the warm-up."""
        ends = {"start": (0, self.warmup_lr), "limit": (self.amount(self.warmup), self.lr)}
        return schedule.Linear.Params().Set(**ends)


@dataclass(frozen=True)
class Cycles:
    """The cycles of `cosine`, `poly` and `tanh`, in ticks from `Setup.origin`.

    Attributes:
        first: The length of the first.
        growth: What each multiplies the length by.
        decay: What each multiplies the peak by.
        count: How many there are.
        min_lr: Where each ends, and the rate after the last.
    """

    first: int
    growth: float
    decay: float
    count: int
    min_lr: float

    def start(self, index: int) -> float:
        """When a cycle begins, which may be between two ticks."""
        if self.growth == 1:
            return self.first * index
        return self.first * (self.growth**index - 1) / (self.growth - 1)

    def first_tick(self, index: int) -> int:
        """The first tick that timm counts to a cycle. Its logarithm may round the wrong way."""
        tick = math.ceil(self.start(index))
        if self.growth == 1 or index == 0:
            return tick
        for near in (tick - 1, tick):
            power = 1 - near / self.first * (1 - self.growth)
            if power <= 0 or math.log(power, self.growth) >= index:
                return near
        return tick + 1


def cosine(setup: Setup, cycles: Cycles) -> Params:
    """`sched: cosine`, with no k-decay."""
    if cycles.count == 1 and setup.origin == setup.warmup:
        named = schedule.WarmupCosineDecay.Params().Set(
            start=setup.warmup_lr if setup.warmup else 0.0,
            peak=setup.lr,
            warmup=setup.amount(setup.warmup),
            final=cycles.min_lr,
            length=setup.amount(setup.warmup + cycles.first),
        )
        return setup.stepped(named)
    return _ramps(
        setup, cycles, lambda *ends: schedule.Interpolated.Params().Set(points=ends, shape="cosine")
    )


def polynomial(setup: Setup, cycles: Cycles, power: float, origin: str) -> Params:
    """`sched: poly`, where either its power or its k-decay is 1."""

    def ramp(start: Any, limit: Any) -> Params:
        return schedule.Polynomial.Params().Set(
            start=start, limit=limit, power=power, origin=origin
        )

    return _ramps(setup, cycles, ramp)


def _ramps(setup: Setup, cycles: Cycles, ramp: Callable[[Any, Any], Params]) -> Params:
    """One ramp for each cycle. Without a prefix, the warm-up hides the beginning of them."""
    firsts, pieces = ([0], [setup.warmup_line()]) if setup.warmup else ([], [])
    for index in range(cycles.count):
        first = max(setup.warmup, setup.origin + cycles.first_tick(index))
        is_last = index == cycles.count - 1
        if is_last or first < setup.origin + cycles.first_tick(index + 1):
            begin, end = (setup.amount(setup.origin + cycles.start(n)) for n in (index, index + 1))
            peak = parts.tidy(setup.lr * cycles.decay**index)
            firsts.append(first)
            pieces.append(ramp((begin, peak), (end, cycles.min_lr)))
    if len(pieces) == 1:
        return setup.stepped(pieces[0])
    boundaries = [setup.amount(first) for first in firsts[1:]]
    return setup.stepped(schedule.Spliced.Params().Set(boundaries=boundaries, schedules=pieces))


def tanh_height(share: float) -> float:
    """The share of its height that `sched: tanh` has left, after a share of the cycle."""
    return (1 - math.tanh(_TANH_FROM * (1 - share) + _TANH_TO * share)) / 2


def by_epoch(
    setup: Setup, cycles: Cycles, height: Callable[[float], float], *, meets_decay: bool = False
) -> Params:
    """Lists each epoch's rate, for a shape that the catalogue lacks.

    Args:
        setup: Its ticks must be epochs.
        cycles: The cycles.
        height: The share of a cycle's height that is left after a share of its length.
        meets_decay: Whether a warm-up that is no prefix heads for the decay's value at its end.
    """
    end = cycles.first_tick(cycles.count)
    if setup.warmup + end > MOST_PARTS:
        raise ConfigError(f"gives more than {MOST_PARTS:,} epochs, each with its rate", "epochs")
    decay: list[float] = []
    for index in range(cycles.count):
        peak = setup.lr * cycles.decay**index
        begin, length = cycles.start(index), cycles.first * cycles.growth**index
        for epoch in range(len(decay), cycles.first_tick(index + 1)):
            share = min(1.0, max(0.0, (epoch - begin) / length))
            decay.append(cycles.min_lr + (peak - cycles.min_lr) * height(share))
    decay = [*decay[setup.warmup - setup.origin :], cycles.min_lr]

    peak = decay[0] if meets_decay and not setup.has_prefix else setup.lr
    rise = peak - setup.warmup_lr
    rates = [setup.warmup_lr + rise * epoch / setup.warmup for epoch in range(setup.warmup)] + decay
    if not setup.warmup:
        # Nothing steps the scheduler before the first epoch, which has the optimizer's own rate.
        rates[0] = setup.lr
    boundaries = [setup.amount(epoch) for epoch in range(1, len(rates))]
    return parts.table(boundaries, [parts.tidy(rate) for rate in rates])


def drops(setup: Setup, ticks: Sequence[int], factor: float) -> Params:
    """A rate that is multiplied by `factor` at each of the `ticks` from `Setup.origin`."""
    # Nothing steps the scheduler before the first tick, so no drop comes that early.
    ticks = [max(1, setup.origin + tick) for tick in ticks]
    later = [tick - setup.warmup for tick in ticks if tick > setup.warmup]
    rates = parts.compounded(setup.lr, [factor] * len(ticks))[len(ticks) - len(later) :]
    table = parts.table([setup.amount(tick) for tick in later], rates)
    if not setup.warmup:
        return table
    if table == parts.constant(setup.lr):
        return setup.stepped(setup.warmup_line())
    warmup = setup.stepped(setup.warmup_line())
    return parts.chained([setup.amount(setup.warmup)], [warmup, table])


def regular_ticks(every: float, end: int) -> list[int]:
    """Where `sched: step` drops before `end`: by a division of floats, in which 11 // 1.1 is 9."""
    if end / every > MOST_PARTS:
        raise ConfigError(f"gives more than {MOST_PARTS:,} drops. Raise it", "decay_epochs")
    ticks = []
    for count in range(1, int(end // every) + 1):
        near = math.ceil(count * every)
        ticks.append(next((t for t in (near - 1, near) if t // every >= count), near + 1))
    return [tick for tick in ticks if tick < end]


def stable_then_decay(
    setup: Setup, length: int, decay: int, shape: DecayShape, min_lr: float, timescale: float | None
) -> Params:
    """`sched: wsd`, or `rsqrt` if there is a `timescale`. The `length` follows the warm-up."""
    if timescale is None and shape != "exp":
        named = schedule.WarmupStableDecay.Params().Set(
            start=setup.warmup_lr if setup.warmup else 0.0,
            peak=setup.lr,
            warmup=setup.amount(setup.warmup),
            decay=setup.amount(decay),
            final=min_lr,
            length=setup.amount(setup.warmup + length),
            shape=_SHAPES[shape],
        )
        return setup.stepped(named)

    # The decay scales what the stable rate has above the floor.
    above_floor = parts.constant(setup.lr - min_lr)
    if timescale is not None:
        above_floor = parts.inverse_time(setup.lr, 1, setup.amount(timescale), power=0.5)
        if min_lr:
            either = [_plus(above_floor, -min_lr), parts.constant(0.0)]
            above_floor = schedule.CombinedMaximum.Params().Set(schedules=either)
    share_left = _share_left(setup.amount(length - decay), setup.amount(length), shape)
    product = schedule.Product.Params().Set(schedules=[above_floor, share_left])
    return setup.stepped(setup.after_warmup(_plus(product, min_lr)))


def _share_left(begin: Any, end: Any, shape: DecayShape) -> Params:
    """From 1 to 0."""
    if shape != "exp":
        points = [(begin, 1.0), (end, 0.0)]
        return schedule.Interpolated.Params().Set(points=points, shape=_SHAPES[shape])
    first = 1 / (1 - _EXP_DECAY_TO)
    last = first * _EXP_DECAY_TO
    return _plus(schedule.Exponential.Params().Set(start=(begin, first), limit=(end, last)), -last)


def _plus(params: Params, value: float) -> Params:
    if not value:
        return params
    return schedule.Sum.Params().Set(schedules=[params, parts.constant(value)])
