"""Nodes that repeat for ever."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, pairwise

from lingsched.backends import Array, Backend
from lingsched.curves.base import Breakpoint, Curve, Part, Role
from lingsched.curves.lookup import Lookup
from lingsched.curves.piecewise import Ramp, Switch
from lingsched.curves.shapes import Shape


def as_fraction(period: float) -> Fraction:
    """The fraction that a period stands for, such as an epoch of 1281167 / 8192 steps.

    Its size is bounded so that 32-bit steps can be divided by it exactly.
    """
    largest_denominator = int(max(1, min(2**20, 2**30 / period)))
    return max(Fraction(period).limit_denominator(largest_denominator), Fraction(1, 2**20))


def _periods(period: Fraction, start: float, stop: float, repeats: int) -> list[int]:
    """The numbers of the periods to describe: the first ones in the range, and its last."""
    first = max(0, math.floor(start / period))
    if stop == math.inf:
        return list(range(first, first + min(repeats, 3)))
    last = math.floor(stop / period)
    return sorted({*range(first, min(first + repeats, last + 1)), last})


@dataclass(frozen=True, eq=False)
class Cycle(Curve):
    """Takes `curves` in turn for `lengths` steps each, and then starts again.

    A curve sees the steps since its cycle began, or with `absolute` the step itself. Lengths may
    be fractions: each turn then begins at the first whole step after its time, and none drifts.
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
        """Where each turn ends, in the units of `Backend.divide`."""
        ends = (end * self.period.denominator for end in accumulate(self.lengths[:-1]))
        return [*(math.ceil(round(end, 4)) for end in ends), self.period.numerator]

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self._ticks[:-1], self.curves)

    def evaluate(self, xp: Backend, step: Array) -> Array:
        _, ticks = xp.divide(step, self.period)
        own = step if self.absolute else ticks
        if not self.absolute and self.period.denominator > 1:
            own = ticks // self.period.denominator
            own = own if xp.grid(step).whole else own + (step - xp.floor(step))
        return self._lookup.evaluate(xp, own, ticks)

    def parts(self, start: float, stop: float, repeats: int) -> list[Part]:
        parts = []
        for number in _periods(self.period, start, stop, repeats):
            ticks = (number * self.period.numerator + tick for tick in [0, *self._ticks])
            steps = [-(-tick // self.period.denominator) for tick in ticks]
            offset = 0 if self.absolute else steps[0]
            spans = zip(self.curves, pairwise(steps), strict=True)
            parts += [Part(curve, *span, offset) for curve, span in spans]
        return parts

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        for index, part in enumerate(self.parts(start, stop, repeats)):
            yield Breakpoint(part.stop, self.field.format(index % len(self.curves)), Role.RESTART)


@dataclass(frozen=True, eq=False)
class Stairs(Curve):
    """`curve` at the number of whole periods that have passed."""

    curve: Curve
    length: float
    field: str

    @cached_property
    def _period(self) -> Fraction:
        return as_fraction(self.length)

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return self.curve.evaluate(xp, xp.divide(step, self._period)[0])

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        for number in _periods(self._period, start, stop, repeats):
            yield Breakpoint(math.ceil((number + 1) * self._period), self.field, Role.SEAM)


@dataclass(frozen=True, eq=False)
class Waves(Curve):
    """Goes from `low` to `high` in `up` steps and back in `down`, for ever.

    Each wave is `decay` times as high as the last. Unlike a `Cycle`, it may begin between steps.
    """

    low: float
    high: float
    up: float
    down: float
    shape: Shape
    decay: float
    field: str

    @cached_property
    def _period(self) -> Fraction:
        return as_fraction(self.up + self.down)

    @cached_property
    def _wave(self) -> Curve:
        """One wave over the ticks of `Backend.divide`: of height 1, if it has to be scaled."""
        low, high = (self.low, self.high) if self.decay == 1 else (0, 1)
        turn = (round(self.up * self._period.denominator, 4), high)
        legs = (
            Ramp((0, low), turn, self.shape),
            Ramp(turn, (self._period.numerator, low), self.shape),
        )
        return Switch([turn[0]], legs)

    def evaluate(self, xp: Backend, step: Array) -> Array:
        count, ticks = xp.divide(step, self._period)
        if self._period.denominator > 1 and not xp.grid(step).whole:
            ticks = ticks + (step - xp.floor(step)) * self._period.denominator
        wave = self._wave.evaluate(xp, ticks)
        if self.decay == 1:
            return wave
        return self.low + (self.high - self.low) * xp.repeated(self.decay, count) * wave

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        for number in _periods(self._period, start, stop, repeats):
            if self.up and self.down:
                yield Breakpoint(float(number * self._period) + self.up, self.field, Role.BEND)
            yield Breakpoint(math.ceil((number + 1) * self._period), self.field, Role.RESTART)
