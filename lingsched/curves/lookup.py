"""Evaluates a flat list of pieces, in a graph that does not grow with the number of like ones."""

import functools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lingsched.backends import Array, Backend, Grid
from lingsched.curves.base import Constant, Curve
from lingsched.curves.shapes import LINEAR, Shape

Branch = Callable[[Backend, Array], Array]

# Up to this many pieces, evaluating them all costs less than searching and gathering.
_FEW = 6


class _SlopeNumbers(NamedTuple):
    """What the formula of a slope needs: numbers for one slope, or arrays gathered from many."""

    # The first and last steps of the slope that the step's dtype can hold.
    low: Array
    high: Array
    # `start - low` and `end - high`: 0 unless an end is a fraction, or beyond the dtype's range.
    start_offset: Array
    end_offset: Array
    share_per_step: Array
    first: Array
    last: Array
    rise: Array


class Slope(Curve):
    """The inside of a ramp. It is exact only for steps from `start` until `end`."""

    def __init__(self, start: float, end: float, first: float, last: float, shape: Shape) -> None:
        self.start = start
        self.end = end
        self.first = first
        self.last = last
        self.shape = shape
        self._is_line_from_zero = first == 0 and shape == LINEAR
        self._numbers: dict[Grid, _SlopeNumbers] = {}

    def numbers(self, grid: Grid) -> _SlopeNumbers:
        """All that can be worked out ahead, in float64, for steps on this grid."""
        if grid not in self._numbers:
            low = grid.up(self.start)
            high = grid.down(self.end)
            self._numbers[grid] = _SlopeNumbers(
                low=low,
                high=high,
                start_offset=self.start - float(low),
                end_offset=self.end - float(high),
                share_per_step=1 / (self.end - self.start),
                first=float(self.first),
                last=float(self.last),
                rise=self.shape.rise(self.first, self.last),
            )
        return self._numbers[grid]

    def stands_in_for(self, neighbour: Curve, edge: float, grid: Grid) -> bool:
        """Whether clipping the step makes this slope give the value of the piece beyond `edge`."""
        if not (isinstance(neighbour, Constant) and grid.whole and grid.up(edge) == edge):
            return False
        if self._is_line_from_zero and edge == self.end:
            return False  # Measured from its start, it may miss its last value by a rounding.
        return (edge, neighbour.value) in ((self.start, self.first), (self.end, self.last))

    def evaluate(self, xp: Backend, step: Array) -> Array:
        numbers = self.numbers(xp.grid(step))
        # The usual warm-up has no digits to lose near its end, and measuring it from its start
        # alone takes a third of the operations. Each one costs time in a TensorFlow graph.
        if self._is_line_from_zero and xp.precision == "float32":
            step = xp.clip(step, numbers.low, numbers.high)
            done = xp.gap(step, numbers.low) - numbers.start_offset
            return done * numbers.share_per_step * numbers.last
        return _slope(xp, step, self.shape, numbers)


def _slope(xp: Backend, step: Array, shape: Shape, numbers: _SlopeNumbers) -> Array:
    # Unpacking once is quicker than eight reads of attributes.
    low, high, start_offset, end_offset, share_per_step, first, last, rise = numbers
    step = xp.clip(step, low, high)
    done = xp.gap(step, low) - start_offset
    left = xp.gap(high, step) + end_offset
    early = done < left
    near = xp.where(early, done, left) * share_per_step
    return shape.blend(xp, early, near, first, last, rise)


class Lookup:
    """Curves that follow each other: `curves[i]` applies once `i` of the `edges` are reached."""

    def __init__(self, edges: Sequence[float], curves: Sequence[Curve]) -> None:
        self._edges = edges
        self._curves = curves

    def evaluate(self, xp: Backend, step: Array, key: Array) -> Array:
        """The value at `step` of the curve that `key` selects."""
        low, high = xp.extent(key)
        first = bisect_right(self._edges, low)
        last = first if low == high else bisect_right(self._edges, high)
        if first == last:
            return self._curves[first].evaluate(xp, step)
        grid = xp.grid(key)
        # Each constant end that its slope can stand in for saves a comparison and a `where`. The
        # slope clips the step, so this works only if the step is what selects.
        if key is step:
            if self._can_drop(first, first + 1, grid):
                first += 1
            if first < last and self._can_drop(last, last - 1, grid):
                last -= 1
        edges = [grid.up(edge) for edge in self._edges[first:last]]
        curves = self._curves[first : last + 1]
        if len(curves) <= _FEW:
            return _choose(xp, key, edges, [curve.evaluate for curve in curves], step)
        return _by_kind(xp, xp.search(edges, key), curves, step)

    def _can_drop(self, outer: int, inner: int, grid: Grid) -> bool:
        """Whether the piece at the index `inner` makes its neighbour at `outer` needless."""
        slope = self._curves[inner]
        edge = self._edges[min(outer, inner)]
        return isinstance(slope, Slope) and slope.stands_in_for(self._curves[outer], edge, grid)


def _choose(
    xp: Backend, key: Array, edges: Sequence[Any], branches: Sequence[Branch], step: Array
) -> Array:
    """`branches[i](xp, step)`, where `i` edges are at or before `key`. It evaluates them all."""
    reached = [key >= edge for edge in edges]
    has_gradient = not xp.grid(step).whole
    value = None
    for index, branch in enumerate(branches):
        # `where` multiplies the gradient of a branch that it does not select by 0, which leaves a
        # NaN as it is. So each branch is cut off from the steps that are not its own.
        own_step = step
        if has_gradient and index > 0:
            own_step = xp.where(reached[index - 1], own_step, 0.0)
        if has_gradient and index < len(edges):
            own_step = xp.where(reached[index], 0.0, own_step)
        result = branch(xp, own_step)
        value = result if index == 0 else xp.where(reached[index - 1], result, value)
    return value


def _by_kind(xp: Backend, index: Array, curves: Sequence[Curve], step: Array) -> Array:
    """The value of `curves[index]`, with each kind of curve evaluated only once."""
    kinds: dict[object, dict[int, Curve]] = defaultdict(dict)
    for position, curve in enumerate(curves):
        kinds[_kind(curve)][position] = curve

    branches: list[Branch] = []
    branch_of = [0] * len(curves)
    for members in kinds.values():
        for position in members:
            branch_of[position] = len(branches)
        example = next(iter(members.values()))
        # A table needs a row at every position. Those of other kinds are never selected, so any
        # member can fill them.
        if isinstance(example, Constant | Slope):
            rows = [members.get(position, example) for position in range(len(curves))]
            branches.append(functools.partial(_gather, rows, index))
        else:
            branches.append(example.evaluate)
    branch = xp.take(branch_of, index, index)
    return _choose(xp, branch, range(1, len(branches)), branches, step)


def _kind(curve: Curve) -> object:
    """A key that is equal for curves which share a formula, and differ only in their numbers."""
    if isinstance(curve, Slope):
        return curve.shape
    if isinstance(curve, Constant):
        return Constant
    return curve


def _gather(rows: Sequence[Any], index: Array, xp: Backend, step: Array) -> Array:
    """The value of `rows[index]`, where the rows are all constants or all slopes of one shape."""
    if isinstance(rows[0], Constant):
        return xp.take([row.value for row in rows], index)
    grid = xp.grid(step)
    lows, highs, *other_columns = zip(*(row.numbers(grid) for row in rows), strict=True)
    # The first two are steps, and keep the step's dtype. The others are values.
    columns = [xp.take(lows, index, step), xp.take(highs, index, step)]
    columns += [xp.take(column, index) for column in other_columns]
    return _slope(xp, step, rows[0].shape, _SlopeNumbers._make(columns))
