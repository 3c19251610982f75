"""Lists where curves bend in all of their periods, or else in periods all over the run.

`Curve.breakpoints` names the field behind each knot, and so stops after the first periods. Here a
knot is only a number in an array, which leaves room for very many.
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

Places = NDArray[np.float64]

_NOWHERE: Places = np.empty(0)
_FIRST_PASS_SHARE = 16
"""The first of the two passes has room for one knot in so many."""


class Knots(NamedTuple):
    """Where some curves bend, in no order, and the periods in steps with which they repeat."""

    steps: Places
    periods: list[Fraction]


class _Range(NamedTuple):
    """The part of a node's own time in which to list knots.

    Attributes:
        start: Where it begins.
        stop: Where it ends.
        room: About how many knots of repeats may be listed.
        near: Places whose periods are listed in any case, since another node bends there.
            None in the first pass, which finds those places and leaves out crowded repeats.
    """

    start: float
    stop: float
    room: int
    near: Places | None = None


def find(all_curves: Sequence[Curve], length: int, room: int) -> Knots:
    """The knots in the first `length` steps. Those of repeats are thinned to about `room`."""
    rough = _Range(0, length, room // _FIRST_PASS_SHARE)
    near = _distinct(_joined([_knots(curve, rough) for curve in all_curves]).steps)
    return _joined([_knots(curve, _Range(0, length, room, near)) for curve in all_curves])


def scatter(count: int) -> Places:
    """Shares from 0 until 1 that follow no pattern, and are the same at every call."""
    # SplitMix64's hash of 1, 2, 3 and so on. `numpy.random` is slow to import.
    bits = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray((bits >> np.uint64(11)) / 2**53)


def _knots(curve: Curve, within: _Range) -> Knots:
    if isinstance(curve, curves.Cycle):
        found = _of_cycle(curve, within)
    elif isinstance(curve, curves.Waves):
        found = _repeated(as_fraction(curve.up + curve.down), np.array([0, curve.up]), within)
    elif isinstance(curve, curves.Stairs):
        found = _repeated(as_fraction(curve.length), np.zeros(1), within)
    elif isinstance(curve, curves.Hold):
        found = _of_hold(curve, within)
    elif isinstance(curve, Pace):
        found = _of_pace(curve, within)
    else:
        found = _of_plain_node(curve, within)
    inside = (within.start <= found.steps) & (found.steps <= within.stop)
    return Knots(found.steps[inside], found.periods)


def _repeats(curve: Curve) -> bool:
    if isinstance(curve, curves.Cycle | curves.Waves | curves.Stairs | curves.Hold):
        return True
    return any(_repeats(child) for child in curve.children)


def _of_plain_node(curve: Curve, within: _Range) -> Knots:
    start, stop, room, near = within
    if not _repeats(curve):
        places = curves.Placement(curve, start, stop, offset=0, path="").walk()
        marks = [mark for place in places if place.start < place.stop for mark in place.marks()]
        return Knots(np.array([mark.step for mark in marks], float), [])
    found = [Knots(np.array([mark.step for mark in curve.marks(start, stop, 1)], float), [])]
    parts = [
        part._replace(start=max(start, part.start), stop=min(stop, part.stop))
        for part in curve.parts(start, stop, 1)
    ]
    parts = [part for part in parts if part.start < part.stop]
    # The parts that repeat share the room, by their lengths.
    all_repeating = sum(part.stop - part.start for part in parts if _repeats(part.curve))
    for child, begin, end, offset in parts:
        share = int(room * (end - begin) / max(all_repeating, 1))
        own_near = None if near is None else near - offset
        inner = _knots(child, _Range(begin - offset, end - offset, share, own_near))
        found.append(Knots(inner.steps + offset, inner.periods))
    return _joined(found)


def _of_cycle(cycle: curves.Cycle, within: _Range) -> Knots:
    edges = list(accumulate(cycle.lengths, initial=0.0))
    turns = [Knots(np.array(edges[:-1]), [])]
    others = []
    room = within.room // len(cycle.curves)
    for child, (begin, end) in zip(cycle.curves, pairwise(edges), strict=True):
        if cycle.absolute:
            others.append(_knots(child, within._replace(room=room)))
        else:
            # A child's repeats come again in each of the cycle's, so the two multiply.
            turns.append(_knots(child, _Range(begin, end, math.isqrt(room), _NOWHERE)))
    in_one = _joined(turns)
    in_all = _repeated(cycle.period, in_one.steps, within)
    return _joined([in_all, Knots(_NOWHERE, in_one.periods), *others])


def _of_hold(hold: curves.Hold, within: _Range) -> Knots:
    period = as_fraction(hold.length)
    every = float(period)
    inner = _knots(hold.curve, within._replace(start=max(within.start - every, 0)))
    # A bend of the child shows only when the next period begins.
    before = np.floor(inner.steps / every) * every
    delayed = Knots(np.concatenate([before, before + every]), inner.periods)
    return _joined([_repeated(period, np.zeros(1), within), delayed])


def _of_pace(pace: Pace, within: _Range) -> Knots:
    last = pace.stretches[-1]
    beyond = 2 * max(within.stop, last.step + 1)
    steps = [*(stretch.step for stretch in pace.stretches), beyond]
    amounts = [*(float(stretch.consumed) for stretch in pace.stretches), last.amount_at(beyond)]
    start, stop = np.interp([within.start, within.stop], steps, amounts).tolist()
    near = None if within.near is None else np.interp(within.near, steps, amounts)
    inner = _knots(pace.curve, _Range(start, stop, within.room, near))
    sizes = dict.fromkeys(stretch.size for stretch in reversed(pace.stretches))
    return Knots(
        steps=np.concatenate([np.interp(inner.steps, amounts, steps), steps[:-1]]),
        periods=[period / size for size in sizes for period in inner.periods],
    )


def _repeated(period: Fraction, offsets: Places, within: _Range) -> Knots:
    """The knots at these offsets into each period, or into as many periods as there is room for."""
    offsets = _distinct(offsets)
    first = math.floor(within.start / period)
    count = math.floor(within.stop / period) - first + 1
    room = max(within.room // len(offsets), 1)
    if count <= room:
        numbers = float(first) + np.arange(count)
    elif within.near is None:
        numbers = _NOWHERE
    else:
        spread = np.floor((np.arange(room) + scatter(room)) * (count / room))
        near = within.near[(within.start <= within.near) & (within.near <= within.stop)]
        near = near[:: max(math.ceil(len(near) / room), 1)]
        marked = np.floor(np.append(near, [within.start, within.stop]) / float(period))
        numbers = np.concatenate([float(first) + spread, marked - 1, marked, marked + 1])
    return Knots(np.add.outer(numbers * float(period), offsets).ravel(), [period])


def _distinct(places: Places) -> Places:
    return np.array(sorted(set(places.tolist())), float)


def _joined(several: Sequence[Knots]) -> Knots:
    periods = dict.fromkeys(period for knots in several for period in knots.periods)
    return Knots(np.concatenate([knots.steps for knots in several]), list(periods))
