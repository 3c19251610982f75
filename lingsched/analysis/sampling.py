"""Chooses the steps at which to look at a curve, so that no bend or jump is missed.

A knot is the step of a breakpoint. It may be a fraction.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lingsched import backends, limits
from lingsched.curves import Curve

Steps = NDArray[np.int64]
Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

# The horizon of a run that has no length.
_MARGIN_AFTER_LAST_KNOT = 1.25
_SHORTEST_HORIZON = 10
_HORIZON_WITHOUT_KNOTS = 100_000

_FEWEST_BETWEEN_KNOTS = 3
_MOST_BETWEEN_KNOTS = 64
_LOG_SPACED_SAMPLES = 64
"""A curve such as `1 / sqrt(t)` does most of its changing before the second evenly spaced step."""

_ZOOM = 64
"""The number of pieces into which each round of `highest` divides its range."""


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


def around(knots: Iterable[float]) -> Steps:
    """The whole steps on and either side of each knot."""
    floors = [math.floor(knot) for knot in knots if 0 <= knot <= limits.LAST_STEP]
    # A knot that is a fraction takes effect at the step above it, so this reaches one further up.
    offsets = np.array([-1, 0, 1, 2])
    steps = np.unique(np.add.outer(np.array(floors, np.int64), offsets))
    return steps[steps >= 0]


def sample(curve: Curve, last: int, count: int = 1000) -> Steps:
    """Sorted steps from 0 to `last`.

    They are all of the steps, if `last` is at most four times `count`. Otherwise they are `count`
    evenly spaced ones, with more near the start, around each knot, and between each two knots.
    """
    if last <= 4 * count:
        return np.arange(last + 1)
    knots = np.unique([0, *(mark.step for mark in curve.breakpoints(last)), last])
    per_stretch = max(_FEWEST_BETWEEN_KNOTS, min(count // len(knots), _MOST_BETWEEN_KNOTS))
    between_knots = np.linspace(knots[:-1], knots[1:], per_stretch).ravel()
    even = np.linspace(0, last, count)
    early = np.geomspace(1, last, _LOG_SPACED_SAMPLES)
    spread = np.concatenate([between_knots, even, early]).astype(np.int64)
    # `last` is given again as an int, since the float in `knots` may have rounded it.
    steps = np.union1d(spread, around([*knots.tolist(), last]))
    return steps[steps <= last]


def just_before(knots: Values) -> Values:
    """A place slightly before each knot, where the curve has not yet made any jump."""
    # A millionth of a step would be rounded away from a very large knot.
    distance = np.maximum(1e-6, 2 * np.spacing(knots))
    return np.asarray(knots - distance)


def trace(curve: Curve, length: int) -> tuple[Values, Values]:
    """The steps and values of a line through a run. Each knot has two, so a jump is vertical."""
    marks = [mark for mark in curve.breakpoints(length) if 0 < mark.step < length]
    knots = np.unique([math.ceil(mark.step) for mark in marks]).astype(float)
    samples = sample(curve, length - 1, count=500).astype(float)
    steps = np.concatenate([knots, samples])
    values = evaluate(curve, np.concatenate([just_before(knots), samples]))
    # A stable sort keeps the value before a knot ahead of the value on it.
    order = np.argsort(steps, kind="stable")
    return steps[order], values[order]


def first(holds: Callable[[Steps], Mask], steps: Steps, index: int) -> int:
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


def highest(function: Callable[[Steps], Values], steps: Steps) -> int:
    """The first step at which `function` is highest, which may lie between two of the samples.

    Each round samples more finely between the two neighbours of the best step so far.
    """
    while True:
        best = int(np.argmax(np.nan_to_num(function(steps), nan=-np.inf)))
        low = steps[max(best - 1, 0)]
        high = steps[min(best + 1, len(steps) - 1)]
        if high - low <= 2 * _ZOOM:
            finer = np.arange(low, high + 1)
        else:
            # In integers, since `linspace` would round steps above 2**53.
            stride = (high - low) // _ZOOM
            finer = np.union1d(low + stride * np.arange(_ZOOM + 1), [steps[best], high])
        if np.isin(finer, steps).all():
            return int(steps[best])
        steps = finer
