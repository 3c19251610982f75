"""Searches for the roundest value of one number under which a log matches.

It holds a few rows only, finds a value that suits them, and tries that on the whole log. The first
row that objects joins the few, and the search goes round again. So a long log costs little more
than a short one, and a period is found from the first repeats before the later ones can mislead.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from lingsched.analysis.auditing.fitting import lagging
from lingsched.analysis.auditing.readings import Reading
from lingsched.curves import Curve
from lingsched.plan import round_numbers

Trial = Callable[[float], Curve | None]
"""The plan's curve with this value in the field, or None if the field may not have it."""

_MOST_ROUNDS = 24
_MOST_ZOOMS = 30
_ZOOMS_ON_TRUST = 2
_POINTS_PER_ZOOM = 3
"""On each side of the best value so far."""

_FLAT_BOTTOM = 0.8
"""Near a value that fits, the misfit is a V that reaches 0, so its lowest sample is at most half
of a neighbour. One that is above this share lies in a valley that never gets to 0."""

_EARLIER_ROWS_HELD = 8


def solve(reading: Reading, trial: Trial, guesses: list[float], *, whole: bool) -> float | None:
    """The value with the fewest digits that explains every row, or None if none was found.

    Args:
        reading: The log, which departs from the plan.
        trial: Gives the curve for a value.
        guesses: Values to start from. The search stays between the least and the greatest.
        whole: Whether the value must be a whole number.
    """
    fit = reading.fit
    row = reading.rows_explained
    held = set(np.linspace(0, row, _EARLIER_ROWS_HELD).astype(int).tolist())
    values = set(guesses)
    for _ in range(_MOST_ROUNDS):
        held.update(_rows_near(row, fit.row_count))
        misfit = _misfit(reading, trial, sorted(held))
        found = _zoom(misfit, values, whole=whole)
        if found is None:
            return None
        value = next(each for each in _roundest_first(found, whole=whole) if misfit(each) == 0)
        curve = trial(value)
        assert curve is not None
        row = fit.against(curve).first_unexplained(lagging, reading.numbered_from)
        if row == fit.row_count:
            return value
        values.add(value)
        values.update(_tidy(value * (1 + shift), whole) for shift in (-0.03, -1e-3, 1e-3, 0.03))
    return None


def _rows_near(row: int, row_count: int) -> list[int]:
    """A row, the one before, and ever sparser ones until the log is about twice as far on."""
    ahead = [row + 2**power for power in range((row + 4).bit_length())]
    return [each for each in (row - 1, row, *ahead) if 0 <= each < row_count]


def _misfit(reading: Reading, trial: Trial, rows: list[int]) -> Callable[[float], float]:
    """A function that gives the sum of how far these rows are outside their slack."""
    few = reading.fit.only(np.array(rows))
    known: dict[float, float] = {}

    def misfit(value: float) -> float:
        if value not in known:
            curve = trial(value)
            known[value] = math.inf
            if curve is not None:
                excess = few.against(curve).misfit(reading.numbered_from)
                if not math.isnan(excess):
                    known[value] = excess
        return known[value]

    return misfit


def _zoom(misfit: Callable[[float], float], guesses: set[float], *, whole: bool) -> float | None:
    """A value with no misfit, from ever finer samples around the best one."""
    values = sorted(guesses)
    for zoom in range(_MOST_ZOOMS):
        misfits = [misfit(value) for value in values]
        least = min(misfits)
        best = [index for index, each in enumerate(misfits) if each == least]
        if least == 0:
            return values[best[len(best) // 2]]
        if len(best) == len(values):
            return None
        # Where several samples tie, the way down may be at either end of them.
        edges = [(best[0] - 1, best[0]), (best[-1], best[-1] + 1)]
        edges += [(best[0], best[0] + 1)] if len(best) > 1 else []
        edges = [(low, high) for low, high in edges if low >= 0 and high < len(values)]
        rim = max(misfits[index] for edge in edges for index in edge)
        if zoom >= _ZOOMS_ON_TRUST and least > _FLAT_BOTTOM * rim:
            return None
        if zoom >= _MOST_ZOOMS // 4 and rim == math.inf:
            return None  # It is only creeping up to a bound of the field.
        finer = {
            _tidy(value, whole)
            for low, high in edges
            for value in np.linspace(values[low], values[high], _POINTS_PER_ZOOM + 2).tolist()
        }
        if finer.issubset(values):
            return None
        values = sorted(finer)
    return None


def _tidy(value: float, whole: bool) -> float:
    return round(value) if whole else value


def _roundest_first(value: float, *, whole: bool) -> Iterator[float]:
    """The round numbers on either side of `value`, with ever more digits, and then itself."""
    yield 0
    for count in range(1, round_numbers.MAX_DIGITS + 1):
        for each in round_numbers.round_both_ways(value, count, whole=whole):
            yield _tidy(each, whole)
    yield value
