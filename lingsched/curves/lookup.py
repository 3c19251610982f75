"""Evaluates a flat list of pieces, with a graph whose size depends only on the kinds of pieces."""

import functools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from lingsched.backends import Array, Backend, Grid
from lingsched.backends.base import Evaluate
from lingsched.curves.base import Constant, Curve
from lingsched.curves.shapes import LINEAR, Shape

# Up to this many pieces, evaluating them all costs less than searching and gathering.
_MAX_PIECES_WITHOUT_GATHER = 6


class _SlopeNumbers(NamedTuple):
    """The constants of a slope's formula: scalars for one slope, or arrays gathered from many."""

    # The first and last steps of the slope that the step's dtype can represent.
    low: Array
    high: Array
    # `start - low` and `end - high`: 0 unless an end is a fraction, or beyond the dtype's range.
    start_offset: Array
    end_offset: Array
    fraction_per_step: Array
    first: Array
    last: Array
    rise: Array


class Slope(Curve):
    """The sloping section of a ramp. It is valid only for steps from `start` until `end`."""

    def __init__(self, start: float, end: float, first: float, last: float, shape: Shape) -> None:
        self.start = start
        self.end = end
        self.first = first
        self.last = last
        self.shape = shape
        self._is_line_from_zero = first == 0 and shape == LINEAR
        self._numbers: dict[Grid, _SlopeNumbers] = {}

    def numbers(self, grid: Grid) -> _SlopeNumbers:
        """Returns the constants of the formula, precomputed in float64 for steps on this grid."""
        if grid not in self._numbers:
            low = grid.up(self.start)
            high = grid.down(self.end)
            self._numbers[grid] = _SlopeNumbers(
                low=low,
                high=high,
                start_offset=self.start - float(low),
                end_offset=self.end - float(high),
                fraction_per_step=1 / (self.end - self.start),
                first=float(self.first),
                last=float(self.last),
                rise=self.shape.rise(self.first, self.last),
            )
        return self._numbers[grid]

    def covers(self, neighbor: Curve, edge: float, grid: Grid) -> bool:
        """Returns whether this slope, with its step clamped, equals `neighbor` beyond `edge`."""
        if not (isinstance(neighbor, Constant) and grid.whole and grid.up(edge) == edge):
            return False
        if self._is_line_from_zero and edge == self.end:
            return False  # Measured from its start, it may have a rounding error at the end.
        return (edge, neighbor.value) in ((self.start, self.first), (self.end, self.last))

    def evaluate(self, xp: Backend, step: Array) -> Array:
        numbers = self.numbers(xp.grid(step))
        # A linear warm-up from 0 has no cancellation near its end, so it can be measured from its
        # start alone. That takes a third of the operations, each of which costs time in a
        # TensorFlow graph.
        if self._is_line_from_zero and xp.precision == "float32":
            step = xp.clip(step, numbers.low, numbers.high)
            done = xp.gap(step, numbers.low) - numbers.start_offset
            return done * numbers.fraction_per_step * numbers.last
        return _evaluate_slope(xp, step, self.shape, numbers)


def _evaluate_slope(xp: Backend, step: Array, shape: Shape, numbers: _SlopeNumbers) -> Array:
    # Unpacking once is faster than eight attribute reads.
    low, high, start_offset, end_offset, fraction_per_step, first, last, rise = numbers
    step = xp.clip(step, low, high)
    done = xp.gap(step, low) - start_offset
    left = xp.gap(high, step) + end_offset
    early = done < left
    near = xp.where(early, done, left) * fraction_per_step
    return shape.blend(xp, early, near, first, last, rise)


class Lookup:
    """A sequence of curves: `curves[i]` applies once `i` of the `edges` are reached."""

    def __init__(self, edges: Sequence[float], curves: Sequence[Curve]) -> None:
        self._edges = edges
        self._curves = curves

    def evaluate(self, xp: Backend, step: Array, key: Array) -> Array:
        """Returns the value at `step` of the curve that `key` selects."""
        low, high = xp.extent(key)
        first = bisect_right(self._edges, low)
        last = first if low == high else bisect_right(self._edges, high)
        if first == last:
            return self._curves[first].evaluate(xp, step)
        grid = xp.grid(key)
        # Dropping a constant end piece that its adjacent slope covers saves a comparison and a
        # `where`. The slope clamps the step, so this works only if the key is the step.
        if key is step:
            if self._can_drop(first, first + 1, grid):
                first += 1
            if first < last and self._can_drop(last, last - 1, grid):
                last -= 1
        edges = [grid.up(edge) for edge in self._edges[first:last]]
        curves = self._curves[first : last + 1]
        if len(curves) <= _MAX_PIECES_WITHOUT_GATHER:
            return _select(xp, key, edges, [curve.evaluate for curve in curves], step)
        return _evaluate_by_kind(xp, xp.search(edges, key), curves, step)

    def _can_drop(self, outer: int, inner: int, grid: Grid) -> bool:
        """Returns whether the piece at index `inner` makes its neighbor at `outer` redundant."""
        slope = self._curves[inner]
        edge = self._edges[min(outer, inner)]
        return isinstance(slope, Slope) and slope.covers(self._curves[outer], edge, grid)


def _select(
    xp: Backend, key: Array, edges: Sequence[Any], branches: Sequence[Evaluate], step: Array
) -> Array:
    """Evaluates all branches, and selects `branches[i]`, where `i` edges are at or before `key`."""
    reached = [key >= edge for edge in edges]
    has_gradient = not xp.grid(step).whole
    value = None
    for index, branch in enumerate(branches):
        # `where` multiplies the gradient of a branch that it does not select by 0, but NaN times 0
        # is still NaN. So each branch's input is masked outside its own steps.
        masked_step = step
        if has_gradient and index > 0:
            masked_step = xp.where(reached[index - 1], masked_step, 0.0)
        if has_gradient and index < len(edges):
            masked_step = xp.where(reached[index], 0.0, masked_step)
        result = branch(xp, masked_step)
        value = result if index == 0 else xp.where(reached[index - 1], result, value)
    return value


def _evaluate_by_kind(xp: Backend, index: Array, curves: Sequence[Curve], step: Array) -> Array:
    """Returns the value of `curves[index]`, with each kind of curve evaluated only once."""
    kinds: dict[object, dict[int, Curve]] = defaultdict(dict)
    for position, curve in enumerate(curves):
        kinds[_formula_key(curve)][position] = curve

    branches: list[Evaluate] = []
    branch_indices = [0] * len(curves)
    for members in kinds.values():
        for position in members:
            branch_indices[position] = len(branches)
        example = next(iter(members.values()))
        # A table needs a row at every position. The rows of other kinds are never selected, so any
        # member can fill them.
        if isinstance(example, Constant | Slope):
            rows = [members.get(position, example) for position in range(len(curves))]
            branches.append(functools.partial(_gather, rows, index))
        else:
            branches.append(example.evaluate)
    branch = xp.take(branch_indices, index, index)
    return _select(xp, branch, range(1, len(branches)), branches, step)


def _formula_key(curve: Curve) -> object:
    """Returns a key that is equal for curves which differ only in their constants."""
    if isinstance(curve, Slope):
        return curve.shape
    if isinstance(curve, Constant):
        return Constant
    return curve


def _gather(rows: Sequence[Any], index: Array, xp: Backend, step: Array) -> Array:
    """Evaluates `rows[index]`. The rows are all constants or all slopes of one shape."""
    if isinstance(rows[0], Constant):
        return xp.take([row.value for row in rows], index)
    grid = xp.grid(step)
    lows, highs, *other_columns = zip(*(row.numbers(grid) for row in rows), strict=True)
    # The first two are steps, and keep the step's dtype. The others are values.
    columns = [xp.take(lows, index, step), xp.take(highs, index, step)]
    columns += [xp.take(column, index) for column in other_columns]
    return _evaluate_slope(xp, step, rows[0].shape, _SlopeNumbers._make(columns))
