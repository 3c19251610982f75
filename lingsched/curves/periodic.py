"""Periodic nodes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, pairwise

from lingsched.backends import Array, Backend
from lingsched.curves.base import Breakpoint, Curve, External, Part, Role
from lingsched.curves.lookup import Lookup
from lingsched.curves.piecewise import Ramp, Switch
from lingsched.curves.shapes import Shape

_MAX_DENOMINATOR = 2**20
# `Backend.divide` must fit a period's ticks in a 32-bit integer, with a margin.
_MAX_NUMERATOR = 2**30
# Tick counts are rounded to this many decimals, so that float error cannot add a tick.
_TICK_DECIMALS = 4
# If the run has no end, this many periods are enough to show the pattern.
_REPEATS_IF_ENDLESS = 3


def as_fraction(period: float) -> Fraction:
    """Converts a period to a ratio of integers, such as an epoch of 1281167 / 8192 steps.

    Both integers are bounded, so that 32-bit steps can be divided exactly. The result is never 0.
    """
    max_denominator = int(max(1, min(_MAX_DENOMINATOR, _MAX_NUMERATOR / period)))
    nearest = Fraction(period).limit_denominator(max_denominator)
    return max(nearest, Fraction(1, _MAX_DENOMINATOR))


def listed_periods(period: Fraction, start: float, stop: float, repeats: int) -> list[int]:
    """Returns the indices of the periods to list: the first ones in the range, and its last."""
    first = max(0, math.floor(start / period))
    if stop == math.inf:
        return list(range(first, first + min(repeats, _REPEATS_IF_ENDLESS)))
    last = math.floor(stop / period)
    return [*range(first, min(first + repeats, last)), last]


@dataclass(frozen=True, eq=False)
class Cycle(Curve):
    """Runs several curves in sequence, and then repeats.

    >>> from lingsched import backends, curves
    >>> cycle = Cycle([curves.Constant(1), curves.Constant(0)], lengths=[2, 1], field="steps[{}]")
    >>> backends.get("numpy").run(cycle.evaluate, range(6)).tolist()
    [1.0, 1.0, 0.0, 1.0, 1.0, 0.0]

    Attributes:
        curves: The curves. Each sees the steps since the whole cycle last began.
        lengths: The number of steps for each curve. If a length is fractional, the next curve
            begins at the first integer step at or after the exact time, so there is no drift.
        field: The Params field that sets each length. The length's index replaces any `{}`.
        absolute: Whether the curves receive the absolute step instead.
    """

    curves: Sequence[Curve]
    lengths: Sequence[float]
    field: str
    absolute: bool = False

    @property
    def children(self) -> Sequence[Curve]:
        return self.curves

    @cached_property
    def period(self) -> Fraction:
        """The length of a whole cycle."""
        return as_fraction(math.fsum(self.lengths))

    @cached_property
    def _ticks(self) -> list[int]:
        """Where each curve ends, in the ticks of `Backend.divide`."""
        ends = [end * self.period.denominator for end in accumulate(self.lengths[:-1])]
        inner_ends = [math.ceil(round(end, _TICK_DECIMALS)) for end in ends]
        return [*inner_ends, self.period.numerator]

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self._ticks[:-1], self.curves)

    def evaluate(self, xp: Backend, step: Array) -> Array:
        _, ticks = xp.divide(step, self.period)
        if self.absolute:
            child_step = step
        elif self.period.denominator == 1:
            child_step = ticks
        else:
            child_step = ticks // self.period.denominator
            if not xp.grid(step).whole:
                child_step = child_step + (step - xp.floor(step))  # `divide` dropped the fraction.
        return self._lookup.evaluate(xp, child_step, ticks)

    def parts(self, start: float, stop: float, repeats: int) -> list[Part]:
        parts = []
        for index in listed_periods(self.period, start, stop, repeats):
            ticks = [index * self.period.numerator + tick for tick in [0, *self._ticks]]
            steps = [math.ceil(Fraction(tick, self.period.denominator)) for tick in ticks]
            offset = 0 if self.absolute else steps[0]
            for curve, (begin, end) in zip(self.curves, pairwise(steps), strict=True):
                parts.append(Part(curve, begin, end, offset))
        return parts

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        for index, part in enumerate(self.parts(start, stop, repeats)):
            yield Breakpoint(part.stop, self.field.format(index % len(self.curves)), Role.RESTART)


@dataclass(frozen=True, eq=False)
class Stairs(Curve):
    """A staircase: a curve that advances once per period, such as a per-epoch decay.

    >>> from lingsched import backends, curves
    >>> halving = Stairs(curves.Formula(lambda xp, count: 0.5**count), length=10, field="every")
    >>> backends.get("numpy").run(halving.evaluate, [9, 10, 25]).tolist()
    [1.0, 0.5, 0.25]

    Attributes:
        curve: The curve. Instead of the step it receives the number of whole periods, as a value.
        length: The steps in a period, which may be a fraction.
        field: The Params field that sets the length.
    """

    curve: Curve
    length: float
    field: str

    @cached_property
    def _period(self) -> Fraction:
        return as_fraction(self.length)

    @cached_property
    def externals(self) -> tuple[External, ...]:
        # The curve counts periods and not steps, so it is not among the `children` that are walked.
        return self.curve.externals

    def evaluate(self, xp: Backend, step: Array) -> Array:
        count, _ = xp.divide(step, self._period)
        return self.curve.evaluate(xp, count)

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        for index in listed_periods(self._period, start, stop, repeats):
            yield Breakpoint(math.ceil((index + 1) * self._period), self.field, Role.SEAM)


@dataclass(frozen=True, eq=False)
class Waves(Curve):
    """Rises and falls forever. Unlike a period of a `Cycle`, a wave may begin between steps.

    >>> from lingsched import backends, curves
    >>> waves = Waves(low=0, high=1, up=2, down=2, shape=curves.LINEAR, decay=0.5, field="up")
    >>> backends.get("numpy").run(waves.evaluate, range(7)).tolist()
    [0.0, 0.5, 1.0, 0.5, 0.0, 0.25, 0.5]

    Attributes:
        low: The value at which each wave begins and ends.
        high: The value at the top of the first wave.
        up: The steps from the beginning of a wave to its top.
        down: The steps from there to its end.
        shape: The shape of both the rise and the fall.
        decay: The height of each wave above `low`, as a fraction of the previous wave's height.
        field: The Params field that sets the lengths.
        decay_fields: If each wave is meant to be a decay, the fields that set `high` and `low`.
    """

    low: float
    high: float
    up: float
    down: float
    shape: Shape
    decay: float
    field: str
    decay_fields: tuple[str, str] | None = None

    @cached_property
    def _period(self) -> Fraction:
        return as_fraction(self.up + self.down)

    @cached_property
    def _wave(self) -> Curve:
        """One wave over the ticks of `Backend.divide`. Its height is 1 if it will be scaled."""
        low = self.low if self.decay == 1 else 0
        high = self.high if self.decay == 1 else 1
        top = round(self.up * self._period.denominator, _TICK_DECIMALS)
        rise = Ramp((0, low), (top, high), self.shape)
        fall = Ramp((top, high), (self._period.numerator, low), self.shape)
        return Switch([top], [rise, fall])

    def evaluate(self, xp: Backend, step: Array) -> Array:
        count, ticks = xp.divide(step, self._period)
        if self._period.denominator > 1 and not xp.grid(step).whole:
            # `divide` dropped the fraction of the step.
            ticks = ticks + (step - xp.floor(step)) * self._period.denominator
        wave = self._wave.evaluate(xp, ticks)
        if self.decay == 1:
            return wave
        return self.low + (self.high - self.low) * xp.repeated(self.decay, count) * wave

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        for index in listed_periods(self._period, start, stop, repeats):
            if self.up and self.down:
                yield Breakpoint(float(index * self._period) + self.up, self.field, Role.BEND)
            yield Breakpoint(math.ceil((index + 1) * self._period), self.field, Role.RESTART)
