"""timm's schedulers, as its `train.py` builds and steps them.

A tick is one step of the scheduler: an epoch, or an update with `sched_on_updates`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from lingsched import schedule
from lingsched.converters import parts
from lingsched.converters.tables import Params
from lingsched.converters.warmup import DecayShape, Warmup, WarmupDecay
from lingsched.errors import ConfigError

MAX_PARTS = 10_000
"""The max number of step decays, or of epochs whose rates are listed one by one."""

DecayName: TypeAlias = Literal["linear", "1-sqrt", "cosine", "power", "exp"]

_TANH_LOWER, _TANH_UPPER = -7.0, 3.0
_EXP_FINAL_FACTOR = 0.1
# `train.py` has no flag for the exponent of `power`, which stays 0.5.
_SHAPES: dict[str, DecayShape] = {
    "linear": "linear",
    "cosine": "cosine",
    "1-sqrt": "one_minus_sqrt",
    "power": "one_minus_sqrt",
}


@dataclass(frozen=True)
class Setup:
    """The settings that all schedulers share.

    Attributes:
        lr: The optimizer's learning rate.
        warmup_lr: The rate that the warm-up starts from.
        warmup_ticks: The length of the warm-up.
        warmup_prefix: Whether the decay counts from the end of the warm-up, instead of from 0.
        updates_per_epoch: The length of an epoch.
        on_updates: Whether the scheduler is stepped after each update, or only after each epoch.
    """

    lr: float
    warmup_lr: float
    warmup_ticks: int
    warmup_prefix: bool
    updates_per_epoch: int
    on_updates: bool

    @property
    def ticks_per_epoch(self) -> int:
        """How often the scheduler is stepped in an epoch."""
        return self.updates_per_epoch if self.on_updates else 1

    @property
    def origin(self) -> int:
        """The tick from which the decay counts."""
        return self.warmup_ticks if self.warmup_prefix else 0

    def format_ticks(self, ticks: float) -> Any:
        """Returns ticks as whole epochs if possible. Otherwise as steps, which are not rounded."""
        epochs, rest = divmod(parts.round_float(ticks), self.ticks_per_epoch)
        if rest:
            steps = parts.round_float(ticks * self.updates_per_epoch / self.ticks_per_epoch)
            return int(steps) if steps % 1 == 0 else steps
        if epochs == 0:
            return 0
        return "1 epoch" if epochs == 1 else f"{epochs:.0f} epochs"

    def hold_between_ticks(self, smooth: Params) -> Params:
        """Returns `smooth`, sampled only when timm's scheduler is stepped."""
        if self.on_updates:
            return smooth
        return schedule.Held.Params().Set(schedule=smooth, every="1 epoch")

    @property
    def warmup(self) -> Warmup:
        """The linear warm-up, in ticks."""
        return Warmup(self.warmup_lr, self.lr, self.warmup_ticks, format_steps=self.format_ticks)


@dataclass(frozen=True)
class Cycles:
    """The cycles of `cosine`, `poly` and `tanh`, in ticks from `Setup.origin`.

    Attributes:
        first: The length of the first cycle.
        growth: The factor by which each cycle is longer than the one before.
        decay: The factor by which each cycle's peak differs from the one before.
        count: The number of cycles.
        min_lr: The rate at the end of each cycle, and after the last.
    """

    first: int
    growth: float
    decay: float
    count: int
    min_lr: float

    def start(self, index: int) -> float:
        """Returns when a cycle begins, which may be between two ticks."""
        if self.growth == 1:
            return self.first * index
        return self.first * (self.growth**index - 1) / (self.growth - 1)

    def first_tick(self, index: int) -> int:
        """Returns the first tick that timm assigns to a cycle. Its logarithm may round wrongly."""
        tick = math.ceil(self.start(index))
        if self.growth == 1 or index == 0:
            return tick
        for guess in (tick - 1, tick):
            power = 1 - guess / self.first * (1 - self.growth)
            if power <= 0 or math.log(power, self.growth) >= index:
                return guess
        return tick + 1


def cosine(setup: Setup, cycles: Cycles) -> Params:
    """Converts `sched: cosine`, with no k-decay."""
    if cycles.count == 1 and setup.origin == setup.warmup_ticks:
        end = setup.warmup_ticks + cycles.first
        curve = WarmupDecay(setup.warmup, cycles.min_lr, setup.warmup_ticks, end, "cosine")
        return setup.hold_between_ticks(curve.params())
    return _cycle_ramps(
        setup, cycles, lambda *ends: schedule.Interpolated.Params().Set(points=ends, shape="cosine")
    )


def polynomial(setup: Setup, cycles: Cycles, power: float, origin: str) -> Params:
    """Converts `sched: poly`, where either its power or its k-decay is 1."""

    def ramp(start: Any, limit: Any) -> Params:
        return schedule.Polynomial.Params().Set(
            start=start, limit=limit, power=power, origin=origin
        )

    return _cycle_ramps(setup, cycles, ramp)


def _cycle_ramps(setup: Setup, cycles: Cycles, ramp: Callable[[Any, Any], Params]) -> Params:
    """Returns one ramp for each cycle. Without `warmup_prefix`, the warm-up hides their start."""
    first_ticks, pieces = [], []
    for index in range(cycles.count):
        first = max(setup.warmup_ticks, setup.origin + cycles.first_tick(index))
        is_last = index == cycles.count - 1
        if is_last or first < setup.origin + cycles.first_tick(index + 1):
            begin, end = (
                setup.format_ticks(setup.origin + cycles.start(n)) for n in (index, index + 1)
            )
            peak = parts.round_float(setup.lr * cycles.decay**index)
            first_ticks.append(first)
            pieces.append(ramp((begin, peak), (end, cycles.min_lr)))
    return setup.hold_between_ticks(setup.warmup.splice(pieces, first_ticks[1:]))


def tanh_decay(elapsed: float) -> float:
    """Returns the factor of `sched: tanh`, from about 1 to 0, after a fraction of the cycle."""
    return (1 - math.tanh(_TANH_LOWER * (1 - elapsed) + _TANH_UPPER * elapsed)) / 2


def tabulate_by_epoch(
    setup: Setup,
    cycles: Cycles,
    decay_fn: Callable[[float], float],
    *,
    warms_up_to_decay: bool = False,
) -> Params:
    """Lists each epoch's rate, for a shape that no named schedule has.

    Args:
        setup: The shared settings, whose ticks must be epochs.
        cycles: The cycles.
        decay_fn: Maps the elapsed fraction of a cycle to the remaining fraction of its height.
        warms_up_to_decay: Whether a warm-up without `warmup_prefix` ends at the decay's value at
            that tick, instead of at `lr`.
    """
    end = cycles.first_tick(cycles.count)
    if setup.warmup_ticks + end > MAX_PARTS:
        raise ConfigError(f"gives more than {MAX_PARTS:,} epochs, each with its rate", "epochs")
    decay: list[float] = []
    for index in range(cycles.count):
        peak = setup.lr * cycles.decay**index
        begin, length = cycles.start(index), cycles.first * cycles.growth**index
        for epoch in range(len(decay), cycles.first_tick(index + 1)):
            elapsed = min(1.0, max(0.0, (epoch - begin) / length))
            decay.append(cycles.min_lr + (peak - cycles.min_lr) * decay_fn(elapsed))
    decay = [*decay[setup.warmup_ticks - setup.origin :], cycles.min_lr]

    peak = decay[0] if warms_up_to_decay and not setup.warmup_prefix else setup.lr
    rise = peak - setup.warmup_lr
    warmup = setup.warmup_ticks
    rates = [setup.warmup_lr + rise * epoch / warmup for epoch in range(warmup)] + decay
    if not warmup:
        # Nothing steps the scheduler before the first epoch, which has the optimizer's own rate.
        rates[0] = setup.lr
    boundaries = [setup.format_ticks(epoch) for epoch in range(1, len(rates))]
    return parts.piecewise_constant(boundaries, [parts.round_float(rate) for rate in rates])


def step_decay(setup: Setup, ticks: Sequence[int], factor: float) -> Params:
    """Returns a rate that is multiplied by `factor` at each of the `ticks` from `Setup.origin`."""
    # Nothing steps the scheduler before the first tick, so no drop comes that early.
    ticks = [max(1, setup.origin + tick) for tick in ticks]
    later = [tick - setup.warmup_ticks for tick in ticks if tick > setup.warmup_ticks]
    rates = parts.cumulative_products(setup.lr, [factor] * len(ticks))[len(ticks) - len(later) :]
    table = parts.piecewise_constant([setup.format_ticks(tick) for tick in later], rates)
    if not setup.warmup_ticks:
        return table
    # The table changes only on ticks already, so only the warm-up needs to be held.
    warmup = setup.hold_between_ticks(setup.warmup.params())
    if table == parts.constant(setup.lr):
        return warmup
    return parts.piecewise([setup.format_ticks(setup.warmup_ticks)], [warmup, table])


def step_decay_ticks(every: float, end: int) -> list[int]:
    """Returns the ticks before `end` at which `sched: step` decays.

    timm uses float floor division, in which `11 // 1.1` is 9.
    """
    if end / every > MAX_PARTS:
        raise ConfigError(f"gives more than {MAX_PARTS:,} drops. Raise it", "decay_epochs")
    ticks = []
    for count in range(1, int(end // every) + 1):
        guess = math.ceil(count * every)
        ticks.append(next((t for t in (guess - 1, guess) if t // every >= count), guess + 1))
    return [tick for tick in ticks if tick < end]


def warmup_stable_decay(
    setup: Setup, length: int, decay: int, shape: DecayName, min_lr: float, timescale: float | None
) -> Params:
    """Converts `sched: wsd`, or `rsqrt` given a `timescale`. `length` excludes the warm-up."""
    if timescale is None and shape != "exp":
        end = setup.warmup_ticks + length
        curve = WarmupDecay(setup.warmup, min_lr, end - decay, end, _SHAPES[shape])
        return setup.hold_between_ticks(curve.params())

    # The decay scales the part of the stable rate that is above `min_lr`.
    above_floor = parts.constant(setup.lr - min_lr)
    if timescale is not None:
        above_floor = parts.inverse_time(setup.lr, 1, setup.format_ticks(timescale), power=0.5)
        if min_lr:
            candidates = [_add_constant(above_floor, -min_lr), parts.constant(0.0)]
            above_floor = schedule.CombinedMaximum.Params().Set(schedules=candidates)
    factor = _decay_factor(setup.format_ticks(length - decay), setup.format_ticks(length), shape)
    product = schedule.Product.Params().Set(schedules=[above_floor, factor])
    return setup.hold_between_ticks(setup.warmup.then(_add_constant(product, min_lr)))


def _decay_factor(begin: Any, end: Any, shape: DecayName) -> Params:
    """Returns a factor that falls from 1 at `begin` to 0 at `end`."""
    if shape != "exp":
        points = [(begin, 1.0), (end, 0.0)]
        return schedule.Interpolated.Params().Set(points=points, shape=_SHAPES[shape])
    first = 1 / (1 - _EXP_FINAL_FACTOR)
    last = first * _EXP_FINAL_FACTOR
    return _add_constant(
        schedule.Exponential.Params().Set(start=(begin, first), limit=(end, last)), -last
    )


def _add_constant(params: Params, value: float) -> Params:
    if not value:
        return params
    return schedule.Sum.Params().Set(schedules=[params, parts.constant(value)])
