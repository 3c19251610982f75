"""Reduces a curve to what a picture has room for, losing no spike and making no false wave."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lingsched.plan import sampling
from lingsched.plan.profiles import Profile
from lingsched.plan.sampling import StepArray, Values

Indices = NDArray[np.intp]

_COLUMNS = 900
"""A line is exact to one of so many columns, which is about a pixel."""

_EARLY_COLUMNS = 64
"""More columns near the start, so that a warm-up keeps its shape when a figure is zoomed."""

_BAND_COLUMNS = 100
_CROWDED_CROSSINGS = 4
"""A band's column holds at least two whole waves, so its range does not depend on their phase."""

_THINNEST_BAND = 0.005
"""As a share of the largest value. A thinner one would show less well than the line."""


class Band(NamedTuple):
    """The lowest and the highest values of waves that are too close to tell apart."""

    steps: Values
    lows: Values
    highs: Values


def outline(seen: Profile, edges: Values) -> Indices:
    """The indices of the first, lowest, highest and last value in the column from each edge on."""
    if len(seen.steps) <= 4 * len(edges):
        return np.arange(len(seen.steps))
    kept = []
    for start, stop in _columns(seen.steps, edges):
        values = seen.values[start:stop]
        lowest, highest = values.argmin(), values.argmax()
        kept += [start, start + lowest, start + highest, stop - 1]
        if not (math.isfinite(values[lowest]) and math.isfinite(values[highest])):
            # What is not finite leaves a gap, and the rest of the column is still drawn.
            finite = np.isfinite(values)
            kept.append(start + np.where(finite, values, np.inf).argmin())
            kept.append(start + np.where(finite, values, -np.inf).argmax())
    return sampling.distinct(np.array(kept))


def line(seen: Profile, *, log_x: bool = False) -> tuple[Values, Values]:
    """The steps and values of a line through a run. Each knot has two, so a jump is vertical."""
    marks = [mark for mark in seen.curve.breakpoints(seen.length) if 0 < mark.step < seen.length]
    knots = sampling.distinct(np.array([math.ceil(mark.step) for mark in marks], np.int64))
    on_knots = np.searchsorted(seen.steps, knots[knots < seen.length])
    early = _edges(seen.length, _EARLY_COLUMNS, log_x=True)
    edges = np.append(early, _edges(seen.length, _COLUMNS, log_x))
    kept = sampling.distinct(outline(seen, edges), on_knots)
    before_knots = sampling.evaluate(seen.curve, sampling.just_before(knots.astype(float)))
    steps = np.concatenate([knots, seen.steps[kept]]).astype(float)
    values = np.concatenate([before_knots, seen.values[kept]])
    # A stable sort keeps the value before a knot ahead of the value on it.
    order = np.argsort(steps, kind="stable")
    return steps[order], values[order]


def line_and_bands(seen: Profile, *, log_x: bool = False) -> tuple[Values, Values, list[Band]]:
    """The same line, with NaN wherever a band takes its place, and those bands."""
    steps, values = line(seen, log_x=log_x)
    finite = seen.values[np.isfinite(seen.values)]
    thinnest = _THINNEST_BAND * float(np.abs(finite).max(initial=0))
    runs: list[list[Indices]] = [[]]
    for start, stop in _columns(seen.steps, _edges(seen.length, _BAND_COLUMNS, log_x)):
        count = _crossings(seen.values[start:stop], thinnest) // _CROWDED_CROSSINGS
        if count == 0:
            runs.append([])
            continue
        # With more waves in it, a column can be cut finer, and the band's edge is more exact.
        count = min(count, _COLUMNS // _BAND_COLUMNS)
        inside = seen.steps[start:stop]
        edges = np.linspace(inside[0], inside[-1], count, endpoint=False)
        runs[-1] += [start + np.arange(*column) for column in _columns(inside, edges)]
    bands = [_band(seen, columns) for columns in runs if columns]
    for band in bands:
        values[(band.steps[0] < steps) & (steps <= band.steps[-1])] = np.nan
    return steps, values, bands


def _crossings(values: Values, thinnest: float) -> int:
    """How often the values cross the middle of their range. Ripples on a slope seldom do."""
    low, high = float(values.min()), float(values.max())
    if not thinnest < high - low < math.inf:
        return 0
    is_high = values > low / 2 + high / 2
    return int(np.count_nonzero(is_high[1:] != is_high[:-1]))


def _band(seen: Profile, columns: list[Indices]) -> Band:
    """Its edges go through the lowest and the highest value of each column."""
    lowest = np.array([column[seen.values[column].argmin()] for column in columns])
    highest = np.array([column[seen.values[column].argmax()] for column in columns])
    ends = np.array([columns[0][0], columns[-1][-1]])
    steps = seen.steps[sampling.distinct(lowest, highest, ends)].astype(float)
    return Band(
        steps=steps,
        lows=np.interp(steps, seen.steps[lowest], seen.values[lowest]),
        highs=np.interp(steps, seen.steps[highest], seen.values[highest]),
    )


def _edges(length: int, count: int, log_x: bool) -> Values:
    if log_x:
        return np.geomspace(1, length, count, endpoint=False, dtype=np.float64)
    return np.linspace(0, length, count, endpoint=False, dtype=np.float64)


def _columns(steps: StepArray, edges: Values) -> list[tuple[int, int]]:
    """The ranges of indices into which the edges cut `steps`. None is empty."""
    cuts = np.searchsorted(steps, np.ceil(edges).astype(np.int64))
    return list(pairwise(sorted({0, *cuts.tolist(), len(steps)})))
