"""Chooses the steps at which to look at a curve: all of them, or a sample that cannot alias.

A knot is the step of a breakpoint. It may be a fraction.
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
from lingsched.plan import knots

StepArray = NDArray[np.int64]
Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

BUDGET = 1_000_000
"""Up to this many steps, the analyses look at every one. A sample's size is a share of it."""

# A sample has `budget / 16` even strata, and up to `budget / 32` knots of parts that repeat.
_BUDGET_PER_STRATUM = 16
_BUDGET_PER_KNOT = 32

# The horizon of a run that has no length.
_MARGIN_AFTER_LAST_KNOT = 1.25
_SHORTEST_HORIZON = 10
_HORIZON_WITHOUT_KNOTS = 100_000

_MOST_BETWEEN_KNOTS = 64
_LOG_SPACED_STRATA = 512
"""A curve such as `1 / sqrt(t)` does most of its changing within the first even stratum."""

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
"""The fractions of its multiples fill the range from 0 to 1 as evenly as any."""

# A search for the highest value starts from the best step in each of so many parts of the run.
_STARTS = 16
_MOST_ROUNDS = 100
_MOST_PERIODS_FOLLOWED = 6
_SHORT_MOVES = 16
_PERIODS_TO_MEET = 256
"""Two periods may meet at their best only now and then, so each is tried this many times over."""


def evaluate(curve: Curve, steps: ArrayLike) -> Values:
    """The curve's values in float64."""
    return np.asarray(backends.get("numpy").run(curve.evaluate, np.asarray(steps)))


def horizon(curve: Curve, total_steps: int | None) -> int:
    """The run's length or, if it has none, a little more than it takes to see the whole curve."""
    if total_steps is not None:
        return total_steps
    last_knot = max((mark.step for mark in curve.breakpoints()), default=0)
    if last_knot <= 0:
        return _HORIZON_WITHOUT_KNOTS
    length = math.ceil(_MARGIN_AFTER_LAST_KNOT * last_knot)
    return min(max(length, _SHORTEST_HORIZON), limits.LAST_STEP)


def distinct(*several: StepArray) -> StepArray:
    """All of these steps in order, each once. `np.unique` takes many times as long."""
    steps = np.sort(np.concatenate(several))
    return np.asarray(steps[np.diff(steps, prepend=steps[:1] - 1) > 0])


def around(places: Iterable[float]) -> StepArray:
    """The whole steps on and either side of each knot."""
    floors = [math.floor(knot) for knot in places if 0 <= knot <= limits.LAST_STEP]
    return _around(np.array(floors, np.int64))


def _around(floors: StepArray) -> StepArray:
    # A knot that is a fraction takes effect at the step above it, so this reaches one further up.
    steps = distinct(floors - 1, floors, floors + 1, floors + 2)
    return steps[steps >= 0]


class Sample:
    """Steps at which to look at some curves, and searches that go on from there.

    Within the budget, they are all of the steps. Otherwise the run is cut into strata: evenly, more
    finely near its start, and at the knots. Each stratum gives a step at a scattered place, with
    which no period can keep time, and its mirror image. The steps around each knot are added.

    Attributes:
        length: The steps are from 0 until this one.
        steps: The steps, in order.
        is_complete: Whether they are all of the steps.
    """

    def __init__(self, curves: Sequence[Curve], length: int, budget: int | None = None) -> None:
        budget = BUDGET if budget is None else budget
        self.length = length
        self.is_complete = length <= budget
        self.steps: StepArray
        if self.is_complete:
            self.steps = np.arange(length)
            return
        found = knots.find(curves, length, room=budget // _BUDGET_PER_KNOT)
        self._periods = found.periods
        # Unlike the floats in `found`, these are exact above 2**53.
        named = [mark.step for curve in curves for mark in curve.breakpoints(length)]
        at_named = around([0, *named, length - 1])
        at_knots = distinct(at_named, _around(np.floor(found.steps).astype(np.int64)))
        # Cuts in just a few of the periods would make the strata uneven, and the mean less exact.
        lists_few = any(length / period > len(found.steps) for period in found.periods)
        cuts = at_named if lists_few else at_knots
        edges = _strata(cuts[cuts < length], length, budget // _BUDGET_PER_STRATUM)
        self._widths = np.diff(edges)
        offsets = (knots.scatter(len(self._widths)) * self._widths).astype(np.int64)
        offsets = np.minimum(offsets, self._widths - 1)  # A huge width may have been rounded up.
        self._pairs = np.stack([edges[:-1] + offsets, edges[1:] - 1 - offsets])
        repeats_after = [period.numerator for period in found.periods if period.numerator > 1]
        if repeats_after and min(repeats_after) < length:
            self._pairs = _over_all_phases(self._pairs, edges, min(repeats_after))
        self.steps = distinct(*self._pairs, at_knots[at_knots < length])

    def mean(self, values: Values) -> float:
        """The mean over all steps of what has these `values` at `steps`."""
        with np.errstate(all="ignore"):
            if self.is_complete:
                return float(values.mean())
            # A step and its mirror image give the exact mean of a straight stratum.
            means = values[np.searchsorted(self.steps, self._pairs)].mean(axis=0)
            return float(np.sum(means * (self._widths / self.length)))

    def highest(self, function: Callable[[StepArray], Values], values: Values) -> int:
        """The first step at which `function`, which has these `values` at `steps`, is highest."""
        heights = _heights(values)
        if self.is_complete:
            return int(np.argmax(heights))
        starts = []
        for part in np.array_split(np.arange(len(heights)), min(_STARTS, len(heights))):
            starts.append(self.steps[part[np.argmax(heights[part])]])
        return self._climb(lambda steps: _heights(function(steps)), np.array(starts))

    def first(self, holds: Callable[[StepArray], Mask], seen: StepArray) -> int:
        """The first step at which a condition holds. It does at the steps `seen`, in order."""
        if self.is_complete:
            return int(seen[0])
        return self._climb(lambda steps: holds(steps).astype(float), seen[:_STARTS])

    def _climb(self, height: Callable[[StepArray], Values], places: StepArray) -> int:
        """Moves each place to a higher step, or an earlier one as high, until none can move."""
        settled = []
        for _ in range(_MOST_ROUNDS):
            # Moves are cut short before they are added, so that the sum cannot overflow.
            column = places[:, np.newaxis]
            options = column + np.clip(self._moves, -column, self.length - 1 - column)
            best = options[np.arange(len(places)), np.argmax(height(options), axis=1)]
            settled.append(best[best == places])
            places = distinct(best[best != places])
            if len(places) == 0:
                break
        ends = distinct(places, *settled)
        return int(ends[np.argmax(height(ends))])

    @cached_property
    def _moves(self) -> StepArray:
        """Distances of all sizes, in steps and in whole periods, which keep a place's phase."""
        periods = self._periods[:_MOST_PERIODS_FOLLOWED]
        strides = {Fraction(1), *periods}
        # After these many steps, a period that is a fraction, or two periods, are as they began.
        for one, other in itertools.combinations_with_replacement(periods, 2):
            strides.add(Fraction(math.lcm(one.numerator, other.numerator)))
        counts = [*range(_SHORT_MOVES), *(2**power for power in range(self.length.bit_length()))]
        distances = [round(count * stride) for stride in strides for count in counts]
        if len(periods) > 1:
            for period in periods:
                distances += [round(count * period) for count in range(_PERIODS_TO_MEET)]
        moves = np.array([distance for distance in distances if distance < self.length])
        # One step either way makes up for the rounding.
        forward = distinct(moves - 1, moves, moves + 1)
        return distinct(-forward, forward)


def _strata(at_knots: StepArray, length: int, count: int) -> StepArray:
    """The edges of the strata, from 0 to `length`. Each of `at_knots` is a stratum by itself."""
    even = np.linspace(0, length, count + 1)
    early = np.geomspace(1, length, min(count, _LOG_SPACED_STRATA))
    per_stretch = min(count // len(at_knots), _MOST_BETWEEN_KNOTS)
    between_knots = np.linspace(at_knots[:-1], at_knots[1:], per_stretch).ravel()
    spread = np.concatenate([even, early, between_knots]).astype(np.int64)
    return distinct(spread[spread < length], at_knots, at_knots + 1)


def _over_all_phases(pairs: StepArray, edges: StepArray, period: int) -> StepArray:
    """Moves the steps within their strata, so that they cover the phases of a period evenly.

    Scattered steps do so only roughly, which leaves an error in the third digit of a mean.
    """
    is_wide = np.diff(edges) // 2 >= period
    steps = pairs[:, is_wide]
    shares = np.arange(steps.size).reshape(steps.shape) * _GOLDEN_RATIO % 1
    phases = (shares * period).astype(np.int64)
    steps = steps + (phases - steps) % period
    moved = pairs.copy()
    moved[:, is_wide] = np.where(steps < edges[1:][is_wide], steps, steps - period)
    return moved


def _heights(values: Values) -> Values:
    """The values, with a NaN as the lowest of all."""
    return np.asarray(np.fmax(values, -np.inf))


def sample(curve: Curve, last: int, count: int = 1000) -> StepArray:
    """A small `Sample` from 0 to `last`, for work that costs much at each step.

    It has every step if `last` is at most four times `count`.
    """
    if last <= 4 * count:
        return np.arange(last + 1)
    return Sample([curve], last + 1, budget=4 * count).steps


def just_before(places: Values) -> Values:
    """A place slightly before each knot, where the curve has not yet made any jump."""
    # A millionth of a step would be rounded away from a very large knot.
    distance = np.maximum(1e-6, 2 * np.spacing(places))
    return np.asarray(places - distance)


def first(holds: Callable[[StepArray], Mask], steps: StepArray, index: int) -> int:
    """The step at which a condition begins to hold, found by bisection.

    The condition must hold at the sample `steps[index]`, and not at the sample before it.
    """
    low = int(steps[index - 1]) if index > 0 else -1
    high = int(steps[index])
    while high - low > 1:
        middle = (low + high) // 2
        if holds(np.array([middle]))[0]:
            high = middle
        else:
            low = middle
    return high
