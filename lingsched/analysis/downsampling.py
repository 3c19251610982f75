"""Downsamples a curve for drawing, without losing a spike and without aliasing."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lingsched.plan import sampling
from lingsched.plan.sampling import CurveScan, StepArray, Values

Indices = NDArray[np.intp]

_COLUMNS = 900
"""A line's horizontal resolution. A column is about one pixel wide."""

_EARLY_COLUMNS = 64
"""More columns near the start, so that a warm-up keeps its shape when a figure is zoomed."""

_BAND_COLUMNS = 100
_MIN_BAND_CROSSINGS = 4
"""A band's column spans at least two periods, so its range does not depend on their phase."""

_MIN_BAND_HEIGHT = 0.005
"""As a fraction of the largest value. A thinner band would be less visible than the line."""


class Band(NamedTuple):
    """The envelope of oscillations that are too dense to draw as a line."""

    steps: Values
    lows: Values
    highs: Values


def column_extremes(scan: CurveScan, edges: Values) -> Indices:
    """Returns the indices of the first, minimum, maximum and last value in each column."""
    if len(scan.steps) <= 4 * len(edges):
        return np.arange(len(scan.steps))
    kept = []
    for start, stop in _split_into_columns(scan.steps, edges):
        values = scan.values[start:stop]
        lowest, highest = values.argmin(), values.argmax()
        kept += [start, start + lowest, start + highest, stop - 1]
        if not (math.isfinite(values[lowest]) and math.isfinite(values[highest])):
            # A non-finite value leaves a gap, and the rest of the column is still drawn.
            finite = np.isfinite(values)
            kept.append(start + np.where(finite, values, np.inf).argmin())
            kept.append(start + np.where(finite, values, -np.inf).argmax())
    return sampling.union(np.array(kept))


def line(scan: CurveScan, *, log_x: bool = False) -> tuple[Values, Values]:
    """Returns the points of a line. Each knot has two, so that a jump is vertical."""
    marks = [mark for mark in scan.curve.breakpoints(scan.length) if 0 < mark.step < scan.length]
    knots = sampling.union(np.array([math.ceil(mark.step) for mark in marks], np.int64))
    on_knots = np.searchsorted(scan.steps, knots[knots < scan.length])
    early = _column_edges(scan.length, _EARLY_COLUMNS, log_x=True)
    edges = np.append(early, _column_edges(scan.length, _COLUMNS, log_x))
    kept = sampling.union(column_extremes(scan, edges), on_knots)
    before_knots = sampling.evaluate(scan.curve, sampling.just_before(knots.astype(float)))
    steps = np.concatenate([knots, scan.steps[kept]]).astype(float)
    values = np.concatenate([before_knots, scan.values[kept]])
    # A stable sort keeps the value before a knot ahead of the value on it.
    order = np.argsort(steps, kind="stable")
    return steps[order], values[order]


def line_and_bands(scan: CurveScan, *, log_x: bool = False) -> tuple[Values, Values, list[Band]]:
    """Returns the same line, with NaN wherever a band replaces it, and those bands."""
    steps, values = line(scan, log_x=log_x)
    min_height = _MIN_BAND_HEIGHT * sampling.max_abs(scan.values)
    band_columns: list[list[Indices]] = [[]]
    for start, stop in _split_into_columns(
        scan.steps, _column_edges(scan.length, _BAND_COLUMNS, log_x)
    ):
        count = _count_crossings(scan.values[start:stop], min_height) // _MIN_BAND_CROSSINGS
        if count == 0:
            band_columns.append([])
            continue
        # A column with more periods can be subdivided, which makes the envelope more accurate.
        count = min(count, _COLUMNS // _BAND_COLUMNS)
        inside = scan.steps[start:stop]
        edges = np.linspace(inside[0], inside[-1], count, endpoint=False)
        band_columns[-1] += [
            start + np.arange(*column) for column in _split_into_columns(inside, edges)
        ]
    bands = [_envelope(scan, columns) for columns in band_columns if columns]
    for band in bands:
        values[(band.steps[0] < steps) & (steps <= band.steps[-1])] = np.nan
    return steps, values, bands


def _count_crossings(values: Values, min_height: float) -> int:
    """Counts the crossings of the middle of the values' range. Ripples on a slope have few."""
    low, high = float(values.min()), float(values.max())
    if not min_height < high - low < math.inf:
        return 0
    is_high = values > low / 2 + high / 2
    return int(np.count_nonzero(is_high[1:] != is_high[:-1]))


def _envelope(scan: CurveScan, columns: list[Indices]) -> Band:
    """Returns the band whose edges pass through the minimum and maximum of each column."""
    lowest = np.array([column[scan.values[column].argmin()] for column in columns])
    highest = np.array([column[scan.values[column].argmax()] for column in columns])
    ends = np.array([columns[0][0], columns[-1][-1]])
    steps = scan.steps[sampling.union(lowest, highest, ends)].astype(float)
    return Band(
        steps=steps,
        lows=np.interp(steps, scan.steps[lowest], scan.values[lowest]),
        highs=np.interp(steps, scan.steps[highest], scan.values[highest]),
    )


def _column_edges(length: int, count: int, log_x: bool) -> Values:
    if log_x:
        return np.geomspace(1, length, count, endpoint=False, dtype=np.float64)
    return np.linspace(0, length, count, endpoint=False, dtype=np.float64)


def _split_into_columns(steps: StepArray, edges: Values) -> list[tuple[int, int]]:
    """Returns the non-empty index ranges into which the edges split `steps`."""
    cuts = np.searchsorted(steps, np.ceil(edges).astype(np.int64))
    return list(pairwise(sorted({0, *cuts.tolist(), len(steps)})))
