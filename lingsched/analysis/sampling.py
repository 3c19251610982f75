"""Chooses the steps at which to look at a curve, so that no bend or jump is missed."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lingsched import backends, limits
from lingsched.curves import Curve

Steps = NDArray[np.int64]
Values = NDArray[np.float64]


def evaluate(curve: Curve, steps: NDArray[Any]) -> Values:
    """The curve's values in float64."""
    return np.asarray(backends.get("numpy").run(curve.evaluate, steps))


def horizon(curve: Curve, total_steps: int | None) -> int:
    """The run's length or, if it has none, a little more than it takes to see the whole curve."""
    if total_steps is not None:
        return total_steps
    last = max((mark.step for mark in curve.breakpoints()), default=0)
    return min(max(math.ceil(1.25 * last), 10), limits.LAST_STEP) if last > 0 else 100_000


def around(knots: Iterable[float]) -> Steps:
    """The whole steps on and either side of each knot."""
    whole = np.array([math.floor(k) for k in knots if 0 <= k <= limits.LAST_STEP], np.int64)
    steps = np.unique(whole[:, None] + np.arange(-1, 3))
    return steps[steps >= 0]


def sample(curve: Curve, last: int, count: int = 1000) -> Steps:
    """Steps from 0 to `last`: all of them if they are few, else a spread over every stretch."""
    if last <= 4 * count:
        return np.arange(last + 1)
    knots = np.unique([0, *(mark.step for mark in curve.breakpoints(last)), last])
    inside = np.linspace(knots[:-1], knots[1:], max(3, min(count // len(knots), 64)))
    spread = np.concatenate(
        [inside.ravel(), np.linspace(0, last, count), np.geomspace(1, last, 64)]
    )
    steps = np.union1d(spread.astype(np.int64), around([*knots.tolist(), last]))
    return steps[steps <= last]


def just_before(knots: Values) -> Values:
    """Where a curve has the value that it arrives at each knot with."""
    return np.asarray(knots - np.maximum(1e-6, 2 * np.spacing(knots)))


def trace(curve: Curve, length: int) -> tuple[Values, Values]:
    """The points of a line through a run, with two at each knot so that a jump is vertical."""
    knots = np.unique([math.ceil(m.step) for m in curve.breakpoints(length) if 0 < m.step < length])
    steps = np.concatenate([knots, sample(curve, length - 1, count=500)]).astype(float)
    values = evaluate(
        curve, np.concatenate([just_before(steps[: len(knots)]), steps[len(knots) :]])
    )
    order = np.argsort(steps, kind="stable")
    return steps[order], values[order]


def first(holds: Callable[[int], object], low: int, high: int) -> int:
    """The first step above `low` at which something holds, as it does at `high`."""
    low, high = int(low), int(high)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def highest(function: Callable[[Steps], Values], steps: Steps) -> int:
    """Closes in on the first highest step, which may lie between two samples."""
    while True:
        best = int(np.argmax(np.nan_to_num(function(steps), nan=-np.inf)))
        low, high = steps[max(best - 1, 0)], steps[min(best + 1, len(steps) - 1)]
        finer = np.union1d(low + (high - low) // 64 * np.arange(65), [steps[best], high])
        if high - low <= 128:
            finer = np.arange(low, high + 1)
        if np.isin(finer, steps).all():
            return int(steps[best])
        steps = finer
