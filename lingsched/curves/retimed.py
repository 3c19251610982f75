"""Nodes that transform the step before passing it to their child."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from lingsched.backends import Array, Backend
from lingsched.curves.base import Breakpoint, Constant, Curve, Part, Role
from lingsched.curves.lookup import Slope
from lingsched.curves.nodes import Combination
from lingsched.curves.periodic import as_fraction, listed_periods
from lingsched.curves.piecewise import PiecewiseCurve, flatten


@dataclass(frozen=True, eq=False)
class Hold(Curve):
    """A curve that keeps the value of a period's first step until the next period.

    >>> from lingsched import backends, curves
    >>> held = Hold(curves.Ramp((0, 0), (100, 100)), length=10, field="every")
    >>> backends.get("numpy").run(held.evaluate, [9, 10, 25]).tolist()
    [0.0, 10.0, 20.0]

    Attributes:
        curve: The curve.
        length: The steps in a period. If it is a fraction, a period begins at the first whole step
            at or after its time.
        field: The Params field that sets the length.
    """

    curve: Curve
    length: float
    field: str

    @property
    def children(self) -> Sequence[Curve]:
        return (self.curve,)

    @cached_property
    def _period(self) -> Fraction:
        return as_fraction(self.length)

    def evaluate(self, xp: Backend, step: Array) -> Array:
        if not xp.grid(step).whole:
            step = xp.floor(step)
        _, ticks = xp.divide(step, self._period)
        return self.curve.evaluate(xp, step - ticks // self._period.denominator)

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        for index in listed_periods(self._period, start, stop, repeats):
            yield Breakpoint(math.ceil((index + 1) * self._period), self.field, Role.BEND)


@dataclass(frozen=True, eq=False)
class Frozen(Curve):
    """A curve that is frozen at one step. Its `Live` nodes still change.

    Attributes:
        curve: The curve.
        at: The step at which it is evaluated, at every step of the run.
    """

    curve: Curve
    at: int

    @property
    def children(self) -> Sequence[Curve]:
        return (self.curve,)

    def parts(self, start: float, stop: float, repeats: int) -> list[Part]:
        return []  # The child's breakpoints have no effect.

    def evaluate(self, xp: Backend, step: Array) -> Array:
        at = xp.grid(step).up(self.at)
        return self.curve.evaluate(xp, xp.clip(step, at, at))


class Stretch(NamedTuple):
    """Steps of one batch `size`, from `step` on. `consumed` is the total before `step`."""

    step: int
    consumed: Fraction
    size: Fraction

    def step_at(self, amount: float) -> float:
        """Returns the step at which `amount` would be reached, if the batch size never changed."""
        if math.isinf(amount):
            return amount
        return float(self.step + (Fraction(amount) - self.consumed) / self.size)

    def amount_at(self, step: float) -> float:
        """Returns the inverse of `step_at`."""
        return float(self.consumed) + float(self.size) * (step - self.step)


def _stretch_at(stretches: Sequence[Stretch], step: float) -> Stretch:
    return stretches[bisect_right(stretches, step, lo=1, key=lambda item: item.step) - 1]


@dataclass(frozen=True, eq=False)
class Pace(PiecewiseCurve):
    """A curve that receives the amount consumed, such as tokens, instead of the step.

    Each of its ramps becomes a ramp in steps for each stretch, and so stays exact. Any other node
    receives the amount as a float, which has seven digits in float32.

    >>> from lingsched import backends, curves
    >>> stretches = [Stretch(0, Fraction(0), Fraction(10)), Stretch(2, Fraction(20), Fraction(40))]
    >>> paced = Pace(curves.Ramp((0, 0), (100, 1)), stretches)
    >>> backends.get("numpy").run(paced.evaluate, [0, 1, 2, 3, 4]).round(6).tolist()
    [0.0, 0.1, 0.2, 0.6, 1.0]

    Attributes:
        curve: The curve.
        stretches: In order, with the first at step 0.
    """

    curve: Curve
    stretches: Sequence[Stretch]

    @property
    def children(self) -> Sequence[Curve]:
        return (self.curve,)

    def parts(self, start: float, stop: float, repeats: int) -> Sequence[Part]:
        # A part can be shifted but not rescaled, so `marks` reports the child's breakpoints.
        return ()

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        last = self.amount_at(stop)
        # The first list has a cycle's periods up to `stop`, and the second the breakpoints beyond
        # it.
        for mark in dict.fromkeys([*self.curve.breakpoints(last), *self.curve.breakpoints()]):
            yield mark._replace(step=self.step_at(mark.step))

    def pieces(self) -> Iterator[Part]:
        for piece in flatten(self.curve, -math.inf, math.inf):
            start = self.step_at(piece.start)
            stop = self.step_at(piece.stop)
            if isinstance(piece.curve, Slope):
                yield from self._slopes(piece.curve, piece.start, piece.stop)
            elif isinstance(piece.curve, Constant):
                yield Part(piece.curve, start, stop)
            elif isinstance(piece.curve, Combination):
                paced = [Pace(inner, self.stretches) for inner in piece.curve.curves]
                yield Part(Combination(piece.curve.operation, paced), start, stop)
            else:
                yield Part(_AtAmount(piece.curve, self.stretches), start, stop)

    @cached_property
    def _amounts(self) -> list[float]:
        return [float(stretch.consumed) for stretch in self.stretches]

    def _index_at(self, amount: float) -> int:
        # With `lo=1`, a negative amount falls in the first stretch.
        return bisect_right(self._amounts, amount, lo=1) - 1

    def step_at(self, amount: float) -> float:
        """Returns the step at which the child sees this amount."""
        return self.stretches[self._index_at(amount)].step_at(amount)

    def amount_at(self, step: float) -> float:
        """Returns the inverse of `step_at`."""
        return _stretch_at(self.stretches, step).amount_at(step)

    def _slopes(self, slope: Slope, start: float, stop: float) -> Iterator[Part]:
        """Yields a slope in steps for each stretch between the amounts `start` and `stop`."""
        stretches = self.stretches[self._index_at(start) : self._index_at(stop) + 1]
        edges = [self.step_at(start), *(item.step for item in stretches[1:]), self.step_at(stop)]
        for index, stretch in enumerate(stretches):
            first_step = stretch.step_at(slope.start)
            last_step = stretch.step_at(slope.end)
            in_steps = Slope(first_step, last_step, slope.first, slope.last, slope.shape)
            yield Part(in_steps, edges[index], edges[index + 1])


@dataclass(frozen=True, eq=False)
class _AtAmount(Curve):
    """A paced piece, for curves whose constants cannot be converted to steps."""

    curve: Curve
    stretches: Sequence[Stretch]

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return self.curve.evaluate(xp, self._amount(xp, step))

    def _amount(self, xp: Backend, step: Array) -> Array:
        low, high = xp.extent(step)
        stretch = _stretch_at(self.stretches, low)
        if stretch is _stretch_at(self.stretches, high):
            return float(stretch.consumed) + float(stretch.size) * xp.elapsed(step, stretch.step)
        grid = xp.grid(step)
        first_steps = [grid.up(stretch.step) for stretch in self.stretches]
        index = xp.search(first_steps[1:], step)
        consumed = xp.take([float(stretch.consumed) for stretch in self.stretches], index)
        size = xp.take([float(stretch.size) for stretch in self.stretches], index)
        return consumed + size * xp.gap(step, xp.take(first_steps, index, step))
