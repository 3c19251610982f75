"""Evaluates a curve over a run: at every step, or in a long run at a sample that cannot alias.

A knot is the step of a breakpoint. It may be fractional.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lingsched import backends, limits
from lingsched.curves import Curve
from lingsched.plan.knots import find_knots, pseudorandom_uniform

StepArray = NDArray[np.int64]
Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

BUDGET = 1_000_000
"""A run of up to this many steps is evaluated at every step. A sample has a fraction of it."""

# A sample has `budget / 16` evenly spaced strata, and up to `budget / 32` periodic knots.
_BUDGET_PER_STRATUM = 16
_BUDGET_PER_KNOT = 32

# The horizon of a run that has no length.
_MARGIN_AFTER_LAST_KNOT = 1.25
_MIN_HORIZON = 10
_HORIZON_WITHOUT_KNOTS = 100_000

_MAX_STRATA_BETWEEN_KNOTS = 64
_LOG_SPACED_STRATA = 512
"""A curve such as `1 / sqrt(t)` changes mostly within the first evenly spaced stratum."""

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
"""The fractional parts of its multiples are a low-discrepancy sequence in [0, 1)."""

# Hill climbing starts from this many steps. For a maximum, each is the best in one part of the run.
_SEARCH_STARTS = 16
_MAX_SEARCH_ITERATIONS = 100
_MAX_SEARCH_PERIODS = 6
_SHORT_MOVES = 16
_PERIOD_MULTIPLES = 256
"""The peaks of two periods may coincide only rarely, so this many multiples of each are tried."""

_FLOAT32 = np.finfo(np.float32)


def evaluate(curve: Curve, steps: ArrayLike) -> Values:
    """Returns the curve's values in float64."""
    return np.asarray(backends.get("numpy").run(curve.evaluate, np.asarray(steps)))


def horizon(curve: Curve, total_steps: int | None) -> int:
    """Returns the run's length or, if it has none, a step a little past the last breakpoint."""
    if total_steps is not None:
        return total_steps
    last_knot = max((mark.step for mark in curve.breakpoints()), default=0)
    if last_knot <= 0:
        return _HORIZON_WITHOUT_KNOTS
    length = math.ceil(_MARGIN_AFTER_LAST_KNOT * last_knot)
    return min(max(length, _MIN_HORIZON), limits.LAST_STEP)


def union(*arrays: StepArray) -> StepArray:
    """Returns the sorted union of the arrays. `np.unique` takes many times as long."""
    steps = np.sort(np.concatenate(arrays))
    return np.asarray(steps[np.diff(steps, prepend=steps[:1] - 1) > 0])


def steps_around(knots: Iterable[float]) -> StepArray:
    """Returns the integer steps at and on either side of each knot."""
    floors = [math.floor(knot) for knot in knots if 0 <= knot <= limits.LAST_STEP]
    return _steps_around_floors(np.array(floors, np.int64))


def _steps_around_floors(floors: StepArray) -> StepArray:
    # A fractional knot takes effect at the next integer step, so this reaches one further up.
    steps = union(floors - 1, floors, floors + 1, floors + 2)
    return steps[steps >= 0]


def just_before(knots: Values) -> Values:
    """Returns a position slightly before each knot, at which to take the curve's left limit."""
    # A millionth of a step would be rounded away from a very large knot.
    distance = np.maximum(1e-6, 2 * np.spacing(knots))
    return np.asarray(knots - distance)


def bisect_first(predicate: Callable[[StepArray], Mask], steps: StepArray, index: int) -> int:
    """Returns the step at which `predicate` becomes true, found by bisection.

    It must be true at the sampled step `steps[index]`, and false at the sampled step before.
    """
    low = int(steps[index - 1]) if index > 0 else -1
    high = int(steps[index])
    while high - low > 1:
        middle = (low + high) // 2
        if predicate(np.array([middle]))[0]:
            high = middle
        else:
            low = middle
    return high


class Sample:
    """The steps at which to evaluate some curves, and local searches that start from those steps.

    Within the budget, the sample has every step. Otherwise it is stratified: the run is cut evenly,
    more finely near its start, and at the knots. Each stratum gives a pseudorandom step, which
    cannot alias with any period, and that step's mirror image. The steps around each knot are
    added.

    Attributes:
        length: The steps are in `range(length)`.
        steps: The steps, sorted.
        is_complete: Whether the sample has every step.
    """

    def __init__(self, curves: Sequence[Curve], length: int, budget: int | None = None) -> None:
        budget = BUDGET if budget is None else budget
        self.length = length
        self.is_complete = length <= budget
        self.steps: StepArray
        if self.is_complete:
            self.steps = np.arange(length)
            return
        knots = find_knots(curves, length, budget // _BUDGET_PER_KNOT)
        self._periods = knots.periods
        # Unlike the floats in `knots`, these are exact above 2**53.
        breakpoints = [mark.step for curve in curves for mark in curve.breakpoints(length)]
        at_breakpoints = steps_around([0, *breakpoints, length - 1])
        floors = np.floor(knots.steps).astype(np.int64)
        at_knots = union(at_breakpoints, _steps_around_floors(floors))
        # Cuts in only some of the periods would make the strata uneven, and the mean less accurate.
        skips_periods = any(length / period > len(knots.steps) for period in knots.periods)
        cuts = at_breakpoints if skips_periods else at_knots
        edges = _stratum_edges(cuts[cuts < length], length, budget // _BUDGET_PER_STRATUM)
        self._widths = np.diff(edges)
        offsets = (pseudorandom_uniform(len(self._widths)) * self._widths).astype(np.int64)
        offsets = np.minimum(offsets, self._widths - 1)  # A huge width may have been rounded up.
        self._pairs = np.stack([edges[:-1] + offsets, edges[1:] - 1 - offsets])
        # A period of p / q steps returns to the same phase after p steps.
        integer_periods = [period.numerator for period in knots.periods if period.numerator > 1]
        if integer_periods and min(integer_periods) < length:
            self._pairs = _spread_over_phases(self._pairs, edges, min(integer_periods))
        self.steps = union(*self._pairs, at_knots[at_knots < length])

    def mean(self, values: Values) -> float:
        """Estimates the mean over all steps of a function that has these `values` at `steps`."""
        with np.errstate(all="ignore"):
            if self.is_complete:
                return float(values.mean())
            # A step and its mirror image give the exact mean of a linear stratum.
            means = values[np.searchsorted(self.steps, self._pairs)].mean(axis=0)
            return float(np.sum(means * (self._widths / self.length)))

    def argmax(self, function: Callable[[StepArray], Values], values: Values) -> int:
        """Returns the first step that maximises `function`, which has these `values` at `steps`."""
        scores = _nan_to_lowest(values)
        if self.is_complete:
            return int(np.argmax(scores))
        starts = []
        for part in np.array_split(np.arange(len(scores)), min(_SEARCH_STARTS, len(scores))):
            starts.append(self.steps[part[np.argmax(scores[part])]])
        return self._hill_climb(lambda steps: _nan_to_lowest(function(steps)), np.array(starts))

    def find_first(self, predicate: Callable[[StepArray], Mask], hits: StepArray) -> int:
        """Returns the first step at which `predicate` is true. `hits` has such steps, sorted."""
        if self.is_complete:
            return int(hits[0])
        return self._hill_climb(lambda steps: predicate(steps).astype(float), hits[:_SEARCH_STARTS])

    def _hill_climb(self, score: Callable[[StepArray], Values], points: StepArray) -> int:
        """Moves each point to a better step, or an earlier one as good, and returns the best."""
        converged = []
        for _ in range(_MAX_SEARCH_ITERATIONS):
            # Moves are clipped before they are added, so that the sum cannot overflow.
            column = points[:, np.newaxis]
            candidates = column + np.clip(self._moves, -column, self.length - 1 - column)
            best = candidates[np.arange(len(points)), np.argmax(score(candidates), axis=1)]
            converged.append(best[best == points])
            points = union(best[best != points])
            if len(points) == 0:
                break
        ends = union(points, *converged)
        return int(ends[np.argmax(score(ends))])

    @cached_property
    def _moves(self) -> StepArray:
        """Distances at every scale, in steps and in whole periods, which keep a point's phase."""
        periods = self._periods[:_MAX_SEARCH_PERIODS]
        strides = {Fraction(1), *periods}
        # After this many steps, a fractional period, or two periods, return to the same phase.
        for one, other in itertools.combinations_with_replacement(periods, 2):
            strides.add(Fraction(math.lcm(one.numerator, other.numerator)))
        counts = [*range(_SHORT_MOVES), *(2**power for power in range(self.length.bit_length()))]
        distances = [round(count * stride) for stride in strides for count in counts]
        if len(periods) > 1:
            for period in periods:
                distances += [round(count * period) for count in range(_PERIOD_MULTIPLES)]
        moves = np.array([distance for distance in distances if distance < self.length])
        # One step either way compensates for the rounding.
        forward = union(moves - 1, moves, moves + 1)
        return union(-forward, forward)


def _stratum_edges(at_knots: StepArray, length: int, count: int) -> StepArray:
    """Returns the edges of the strata, from 0 to `length`. Each of `at_knots` is a stratum."""
    even = np.linspace(0, length, count + 1)
    early = np.geomspace(1, length, min(count, _LOG_SPACED_STRATA))
    per_interval = min(count // len(at_knots), _MAX_STRATA_BETWEEN_KNOTS)
    between_knots = np.linspace(at_knots[:-1], at_knots[1:], per_interval).ravel()
    edges = np.concatenate([even, early, between_knots]).astype(np.int64)
    return union(edges[edges < length], at_knots, at_knots + 1)


def _spread_over_phases(pairs: StepArray, edges: StepArray, period: int) -> StepArray:
    """Moves the steps within their strata, so that they cover the phases of a period evenly.

    Pseudorandom steps do so only roughly, which leaves an error in the third digit of a mean.
    """
    is_wide = np.diff(edges) // 2 >= period
    steps = pairs[:, is_wide]
    fractions = np.arange(steps.size).reshape(steps.shape) * _GOLDEN_RATIO % 1
    phases = (fractions * period).astype(np.int64)
    steps = steps + (phases - steps) % period
    moved = pairs.copy()
    moved[:, is_wide] = np.where(steps < edges[1:][is_wide], steps, steps - period)
    return moved


def _nan_to_lowest(values: Values) -> Values:
    return np.asarray(np.fmax(values, -np.inf))


def sample_steps(curve: Curve, last: int, count: int = 1000) -> StepArray:
    """Returns the steps of a small `Sample` from 0 to `last`, for work that is slow per step.

    It has every step if `last` is at most four times `count`.
    """
    if last <= 4 * count:
        return np.arange(last + 1)
    return Sample([curve], last + 1, budget=4 * count).steps


def max_abs(values: Values) -> float:
    """Returns the largest magnitude of any finite value, or 0 if there is none."""
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def is_negative(values: Values) -> Mask:
    """Returns where a value is below 0."""
    return values < 0


def is_not_finite(values: Values) -> Mask:
    """Returns where a value is NaN, or overflows float32."""
    return np.asarray(~(np.abs(values) <= _FLOAT32.max))


def is_zero(values: Values) -> Mask:
    """Returns where a value is 0, or a subnormal float32, which accelerators flush to 0."""
    return np.asarray(np.abs(values) < _FLOAT32.tiny)


class CurveScan:
    """A curve's values over a run, for `show`, `plot` and lint.

    A long run is sampled, and searches add the steps that matter: the maximum, the minimum, and the
    first value that is negative or not finite in float32. A sampled 0 comes with the next step, so
    the first two adjacent zeros in `values` are consecutive steps. The step at which those zeros
    end is added too.

    Attributes:
        curve: The curve.
        length: The number of steps scanned, from `horizon`.
        sample: The sample that chose the steps.
        steps: The steps, sorted.
        values: The curve's values at `steps`.
        peak_step: The first step with the maximum value.
        mean: The mean over all steps of the run.
    """

    def __init__(self, curve: Curve, total_steps: int | None) -> None:
        self.curve = curve
        self.length = horizon(curve, total_steps)
        self.sample = Sample([curve], self.length)
        self.steps = self.sample.steps
        self.values = self.at(self.steps)
        self.mean = self.sample.mean(self.values)
        self.peak_step = self.sample.argmax(self.at, self.values)
        if self.sample.is_complete:
            return
        min_step = self.sample.argmax(lambda steps: -self.at(steps), -self.values)
        self._add_steps([self.peak_step, min_step])
        onsets = [self.find_first(is_negative), self.find_first(is_not_finite)]
        for step in onsets:
            if step is not None:
                self._add_steps([max(step - 1, 0), step])
        self._add_consecutive_zeros()

    def at(self, steps: ArrayLike) -> Values:
        """Returns the curve's values at any steps."""
        return evaluate(self.curve, steps)

    def find_first(self, predicate: Callable[[Values], Mask]) -> int | None:
        """Returns the first step whose value meets `predicate`, or None if no scanned one does."""
        hits = self.steps[predicate(self.values)]
        if len(hits) == 0:
            return None
        return self.sample.find_first(lambda steps: predicate(self.at(steps)), hits)

    def _add_consecutive_zeros(self) -> None:
        """Adds the step after each 0, and both ends of the first run of two zeros or more."""
        last_step = self.length - 1

        def is_zero_at(steps: StepArray) -> Mask:
            return is_zero(self.at(steps))

        def starts_two_zeros(steps: StepArray) -> Mask:
            # The first steps are always in a sample, and zeros there must not hide later ones.
            return is_zero_at(steps) & is_zero_at(steps + 1) & (steps > 0) & (steps < last_step)

        zeros = self.steps[is_zero(self.values)]
        self._add_steps(zeros[zeros < last_step] + 1)
        hits = zeros[starts_two_zeros(zeros)]
        if len(hits) == 0:
            return
        start = self.sample.find_first(starts_two_zeros, hits)
        nonzero_later = self.steps[(self.steps > start) & ~is_zero(self.values)]
        self._add_steps([start - 1, start, start + 1])
        if len(nonzero_later) > 0:
            stop = self.sample.find_first(
                lambda steps: (steps > start) & ~is_zero_at(steps), nonzero_later
            )
            self._add_steps([stop])

    def _add_steps(self, steps: ArrayLike) -> None:
        """Inserts steps and their values in order. None of them may be after the last step."""
        added = union(np.asarray(steps, np.int64))
        indices = np.searchsorted(self.steps, added)
        is_new = self.steps[indices] != added
        added, indices = added[is_new], indices[is_new]
        self.steps = np.insert(self.steps, indices, added)
        self.values = np.insert(self.values, indices, self.at(added))
