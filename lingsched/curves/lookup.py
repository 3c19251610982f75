"""Evaluates a flat list of pieces, in a graph that does not grow with the number of like ones."""

import functools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from lingsched.backends import Array, Backend, Grid
from lingsched.curves.base import Constant, Curve
from lingsched.curves.shapes import Shape

Branch = Callable[[Backend, Array], Array]

# Up to this many pieces, evaluating them all costs less than searching and gathering.
_FEW = 6


class Slope(Curve):
    """The inside of a ramp. It is exact only for steps from `start` until `end`."""

    def __init__(self, start: float, end: float, first: float, last: float, shape: Shape) -> None:
        self.start, self.end, self.first, self.last, self.shape = start, end, first, last, shape
        self._numbers: dict[Grid, tuple[Any, ...]] = {}

    def numbers(self, grid: Grid) -> tuple[Any, ...]:
        """The arguments of `_slope`: two steps, and then values."""
        if grid not in self._numbers:
            low, high = grid.up(self.start), grid.down(self.end)
            # A knot lies off the grid if it is a fraction, or beyond the range of the dtype.
            off_grid = self.start - float(low), self.end - float(high)
            values = float(self.first), float(self.last), self.shape.rise(self.first, self.last)
            self._numbers[grid] = (low, high, *off_grid, 1 / (self.end - self.start), *values)
        return self._numbers[grid]

    def holds(self, curve: Curve, edge: float, grid: Grid) -> bool:
        """Whether its clamped step gives the value of `curve`, which adjoins it at `edge`."""
        ends = (self.start, self.first), (self.end, self.last)
        is_exact = grid.whole and grid.up(edge) == edge
        return is_exact and isinstance(curve, Constant) and (edge, curve.value) in ends

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return _slope(xp, step, self.shape, *self.numbers(xp.grid(step)))


def _slope(
    xp: Backend,
    step: Array,
    shape: Shape,
    low: Array,
    high: Array,
    before_low: Array,
    after_high: Array,
    per_step: Array,
    first: Array,
    last: Array,
    rise: Array,
) -> Array:
    step = xp.clip(step, low, high)
    done, left = xp.gap(step, low) - before_low, xp.gap(high, step) + after_high
    early = done < left
    return shape.blend(xp, early, xp.where(early, done, left) * per_step, first, last, rise)


def choose(
    xp: Backend, key: Array, edges: Sequence[Any], branches: Sequence[Branch], step: Array
) -> Array:
    """`branches[i](xp, step)`, where `i` edges are at or before `key`."""
    reached = [key >= edge for edge in edges]
    value = None
    for index, branch in enumerate(branches):
        own = step
        if not xp.grid(step).whole:
            # Keeps the gradient of a branch that is not selected, even a NaN, from the step.
            own = xp.where(reached[index - 1], own, 0.0) if index else own
            own = xp.where(reached[index], 0.0, own) if index < len(edges) else own
        result = branch(xp, own)
        value = xp.where(reached[index - 1], result, value) if index else result
    return value


class Lookup:
    """Curves that follow each other: `curves[i]` applies once `i` of the `edges` are reached."""

    def __init__(self, edges: Sequence[float], curves: Sequence[Curve]) -> None:
        self._edges, self._curves = edges, curves

    def evaluate(self, xp: Backend, step: Array, key: Array) -> Array:
        """The value at `step` of the curve that `key` selects."""
        low, high = xp.extent(key)
        first = bisect_right(self._edges, low)
        last = first if low == high else bisect_right(self._edges, high)
        if first == last:
            return self._curves[first].evaluate(xp, step)
        grid = xp.grid(key)
        # Two operations fewer for each end that a slope holds by itself.
        if key is step and self._is_held(first, first + 1, grid):
            first += 1
        if key is step and first < last and self._is_held(last, last - 1, grid):
            last -= 1
        edges = list(map(grid.up, self._edges[first:last]))
        curves = self._curves[first : last + 1]
        if len(curves) <= _FEW:
            return choose(xp, key, edges, [curve.evaluate for curve in curves], step)
        return _stacked(xp, xp.search(edges, key), curves, step)

    def _is_held(self, outer: int, inner: int, grid: Grid) -> bool:
        slope, edge = self._curves[inner], self._edges[min(outer, inner)]
        return isinstance(slope, Slope) and slope.holds(self._curves[outer], edge, grid)


def _stacked(xp: Backend, index: Array, curves: Sequence[Curve], step: Array) -> Array:
    """Evaluates each kind of curve once, on numbers gathered by `index`."""
    kinds: dict[object, dict[int, Any]] = defaultdict(dict)
    for position, curve in enumerate(curves):
        is_constant = isinstance(curve, Constant)
        kind = curve.shape if isinstance(curve, Slope) else Constant if is_constant else curve
        kinds[kind][position] = curve

    branches: list[Branch] = []
    branch_of = [0] * len(curves)
    for number, members in enumerate(kinds.values()):
        filler = next(iter(members.values()))
        if isinstance(filler, Constant | Slope):
            rows = [members.get(position, filler) for position in range(len(curves))]
            branches.append(functools.partial(_gather, rows, index))
        else:
            branches.append(filler.evaluate)
        for position in members:
            branch_of[position] = number
    return choose(xp, xp.take(branch_of, index, index), range(1, len(branches)), branches, step)


def _gather(rows: Sequence[Any], index: Array, xp: Backend, step: Array) -> Array:
    if isinstance(rows[0], Constant):
        return xp.take([row.value for row in rows], index)
    grid = xp.grid(step)
    low, high, *values = zip(*(row.numbers(grid) for row in rows), strict=True)
    ends = xp.take(low, index, step), xp.take(high, index, step)
    return _slope(xp, step, rows[0].shape, *ends, *(xp.take(column, index) for column in values))
