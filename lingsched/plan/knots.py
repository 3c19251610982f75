"""Lists the knots of curves: the steps at which their formulas change.

`Curve.breakpoints` names the field behind each knot, and so stops after the first periods of a
periodic node. Here a knot is only a number in an array, so the list can cover every period, or
periods spread over the whole run.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lingsched import curves
from lingsched.curves import Curve
from lingsched.curves.periodic import as_fraction
from lingsched.curves.retimed import Pace

Positions = NDArray[np.float64]
"""Steps that may be fractional."""

_EMPTY: Positions = np.empty(0)

_FIRST_PASS_DIVISOR = 16
"""The first of the two passes gets the budget divided by this."""


class Knots(NamedTuple):
    """The knots of some curves, unsorted, and the curves' periods in steps."""

    steps: Positions
    periods: list[Fraction]


class _Window(NamedTuple):
    """The range of a node's local time in which to list knots.

    Attributes:
        start: The start of the range.
        stop: The end of the range.
        budget: The approximate maximum number of periodic knots to list.
        anchors: Knots of other nodes. The periods around them are always listed. None in the first
            pass, which finds the anchors and skips any periodic node that exceeds its budget.
    """

    start: float
    stop: float
    budget: int
    anchors: Positions | None = None


def find_knots(all_curves: Sequence[Curve], length: int, budget: int) -> Knots:
    """Returns the knots in the first `length` steps, with about `budget` periodic ones at most."""
    first_pass = _Window(0, length, budget // _FIRST_PASS_DIVISOR)
    anchors = _unique(_concatenate([_node_knots(curve, first_pass) for curve in all_curves]).steps)
    second_pass = _Window(0, length, budget, anchors)
    return _concatenate([_node_knots(curve, second_pass) for curve in all_curves])


def pseudorandom_uniform(count: int) -> NDArray[np.float64]:
    """Returns `count` pseudorandom numbers in [0, 1), which are the same at every call."""
    # SplitMix64's hash of 1, 2, 3 and so on. `numpy.random` is slow to import.
    bits = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray((bits >> np.uint64(11)) / 2**53)


def _node_knots(curve: Curve, window: _Window) -> Knots:
    if isinstance(curve, curves.Cycle):
        knots = _cycle_knots(curve, window)
    elif isinstance(curve, curves.Waves):
        knots = _periodic_knots(as_fraction(curve.up + curve.down), np.array([0, curve.up]), window)
    elif isinstance(curve, curves.Stairs):
        knots = _periodic_knots(as_fraction(curve.length), np.zeros(1), window)
    elif isinstance(curve, curves.Hold):
        knots = _hold_knots(curve, window)
    elif isinstance(curve, Pace):
        knots = _pace_knots(curve, window)
    else:
        knots = _aperiodic_node_knots(curve, window)
    inside = (window.start <= knots.steps) & (knots.steps <= window.stop)
    return Knots(knots.steps[inside], knots.periods)


def _has_periodic_node(curve: Curve) -> bool:
    if isinstance(curve, curves.Cycle | curves.Waves | curves.Stairs | curves.Hold):
        return True
    return any(_has_periodic_node(child) for child in curve.children)


def _aperiodic_node_knots(curve: Curve, window: _Window) -> Knots:
    """Returns the knots of a node that does not repeat itself, though its children may."""
    start, stop, budget, anchors = window
    if not _has_periodic_node(curve):
        placements = curves.Placement(curve, start, stop, offset=0, path="").walk()
        reached = [placement for placement in placements if placement.start < placement.stop]
        steps = [mark.step for placement in reached for mark in placement.marks()]
        return Knots(np.array(steps, float), [])
    knots = [Knots(np.array([mark.step for mark in curve.marks(start, stop, 1)], float), [])]
    parts = [
        part._replace(start=max(start, part.start), stop=min(stop, part.stop))
        for part in curve.parts(start, stop, 1)
    ]
    parts = [part for part in parts if part.start < part.stop]
    # The periodic parts split the budget in proportion to their lengths.
    periodic_length = sum(
        part.stop - part.start for part in parts if _has_periodic_node(part.curve)
    )
    for child, begin, end, offset in parts:
        child_budget = int(budget * (end - begin) / max(periodic_length, 1))
        local_anchors = None if anchors is None else anchors - offset
        local_window = _Window(begin - offset, end - offset, child_budget, local_anchors)
        inner = _node_knots(child, local_window)
        knots.append(Knots(inner.steps + offset, inner.periods))
    return _concatenate(knots)


def _cycle_knots(cycle: curves.Cycle, window: _Window) -> Knots:
    edges = list(accumulate(cycle.lengths, initial=0.0))
    relative = [Knots(np.array(edges[:-1]), [])]  # Counted from the start of a period.
    absolute = []
    budget = window.budget // len(cycle.curves)
    for child, (begin, end) in zip(cycle.curves, pairwise(edges), strict=True):
        if cycle.absolute:
            absolute.append(_node_knots(child, window._replace(budget=budget)))
        else:
            # A child's periods recur in each of the cycle's, so the two counts multiply.
            relative.append(_node_knots(child, _Window(begin, end, math.isqrt(budget), _EMPTY)))
    one_period = _concatenate(relative)
    all_periods = _periodic_knots(cycle.period, one_period.steps, window)
    return _concatenate([all_periods, Knots(_EMPTY, one_period.periods), *absolute])


def _hold_knots(hold: curves.Hold, window: _Window) -> Knots:
    period = as_fraction(hold.length)
    every = float(period)
    inner = _node_knots(hold.curve, window._replace(start=max(window.start - every, 0)))
    # A knot of the child takes effect only when the next period begins.
    before = np.floor(inner.steps / every) * every
    delayed = Knots(np.concatenate([before, before + every]), inner.periods)
    return _concatenate([_periodic_knots(period, np.zeros(1), window), delayed])


def _pace_knots(pace: Pace, window: _Window) -> Knots:
    # The amount consumed is piecewise linear in the step. `np.interp` does not extrapolate, so the
    # last piece gets an end point beyond the window.
    last = pace.stretches[-1]
    beyond = 2 * max(window.stop, last.step + 1)
    steps = [*(stretch.step for stretch in pace.stretches), beyond]
    amounts = [*(float(stretch.consumed) for stretch in pace.stretches), last.amount_at(beyond)]
    start, stop = np.interp([window.start, window.stop], steps, amounts).tolist()
    anchors = None if window.anchors is None else np.interp(window.anchors, steps, amounts)
    inner = _node_knots(pace.curve, _Window(start, stop, window.budget, anchors))
    batch_sizes = dict.fromkeys(stretch.size for stretch in reversed(pace.stretches))
    return Knots(
        steps=np.concatenate([np.interp(inner.steps, amounts, steps), steps[:-1]]),
        periods=[period / size for size in batch_sizes for period in inner.periods],
    )


def _periodic_knots(period: Fraction, offsets: Positions, window: _Window) -> Knots:
    """Returns the knots at `offsets` into every period, or into as many as the budget allows."""
    offsets = _unique(offsets)
    first = math.floor(window.start / period)
    count = math.floor(window.stop / period) - first + 1
    max_count = max(window.budget // len(offsets), 1)
    if count <= max_count:
        indices = float(first) + np.arange(count)
    elif window.anchors is None:
        indices = _EMPTY
    else:
        # Take a stratified sample of the periods, and those around the anchors and the two ends.
        jittered = np.arange(max_count) + pseudorandom_uniform(max_count)
        sampled = np.floor(jittered * (count / max_count))
        anchors = window.anchors[(window.start <= window.anchors) & (window.anchors <= window.stop)]
        anchors = anchors[:: max(math.ceil(len(anchors) / max_count), 1)]
        anchored = np.floor(np.append(anchors, [window.start, window.stop]) / float(period))
        indices = np.concatenate([float(first) + sampled, anchored - 1, anchored, anchored + 1])
    return Knots(np.add.outer(indices * float(period), offsets).ravel(), [period])


def _unique(positions: Positions) -> Positions:
    return np.array(sorted(set(positions.tolist())), float)


def _concatenate(lists: Sequence[Knots]) -> Knots:
    periods = dict.fromkeys(period for knots in lists for period in knots.periods)
    return Knots(np.concatenate([knots.steps for knots in lists]), list(periods))
