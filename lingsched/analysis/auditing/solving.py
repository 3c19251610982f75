"""Searches for the roundest value of one field that reproduces the most rows of a log.

It fits the value to a sample of the rows, and tries that on the log. It then adds the first
mismatching row to the sample, and refits. So a long log costs little more than a short one, and a
period is found from the first repeats before the later ones can mislead.
"""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from lingsched.analysis.auditing.fitting import Fit
from lingsched.analysis.auditing.segments import ROWS_BY_CHANCE, Behaviour, Segment
from lingsched.plan import round_numbers

Trial = Callable[[float], Behaviour | None]
"""Gives the behaviour with a value in the field, or None if the plan refuses the value."""

_MAX_REFITS = 24
_MIN_REFINEMENTS = 2
_MAX_REFINEMENTS = 30
_POINTS_PER_SIDE = 3
_EARLIER_ROWS_SAMPLED = 8

_FLAT_BOTTOM = 0.8
"""Near a value that fits, the misfit is a V that reaches 0, so its lowest sample is at most half
of a neighbour. One that is above this share lies in a valley that never gets to 0."""


def solve(
    fit: Fit, start: int, row: int, trial: Trial, guesses: list[float], *, whole: bool
) -> list[Segment]:
    """Returns the segment from `row` that some value makes longest, or nothing.

    Args:
        fit: The log.
        start: The first row that the value must reproduce.
        row: The first row that needs explaining.
        trial: Gives the behaviour for a value.
        guesses: Values to start from. The search stays between the least and the greatest.
        whole: Whether the value must be a whole number.
    """
    sample = set(np.linspace(start, row, _EARLIER_ROWS_SAMPLED).astype(int).tolist())
    values = set(guesses)
    best: list[Segment] = []
    mismatch = stop = row
    for _ in range(_MAX_REFITS):
        sample.update((max(mismatch - 1, start), mismatch))
        sampled = fit.only(np.array(sorted(sample)))
        misfit = functools.cache(functools.partial(_misfit, sampled, trial))
        found = _refine(misfit, values, whole=whole)
        if found is None:
            break
        value = next(each for each in _roundest_first(found, whole=whole) if misfit(each) == 0)
        behaviour = trial(value)
        assert behaviour is not None
        mismatch = behaviour.first_mismatch(fit, start)
        # A value with more digits must be more than a little better.
        margin = ROWS_BY_CHANCE if best and mismatch < fit.row_count else 0
        if mismatch > stop + margin:
            stop = mismatch
            best = [Segment(row, stop, behaviour)]
        if mismatch == fit.row_count:
            break
        values.add(value)
        values.update(
            _round_if_whole(value * (1 + shift), whole) for shift in (-0.03, -1e-3, 1e-3, 0.03)
        )
    return best


def _misfit(fit: Fit, trial: Trial, value: float) -> float:
    behaviour = trial(value)
    excess = math.inf if behaviour is None else behaviour.applied_to(fit).misfit(behaviour.lag)
    return math.inf if math.isnan(excess) else excess


def _refine(misfit: Callable[[float], float], guesses: set[float], *, whole: bool) -> float | None:
    """A value with no misfit, from ever finer samples around the best one."""
    values = sorted(guesses)
    for count in range(_MAX_REFINEMENTS):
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
        if count >= _MIN_REFINEMENTS and least > _FLAT_BOTTOM * rim:
            return None
        if count >= _MAX_REFINEMENTS // 4 and rim == math.inf:
            return None  # It is only creeping up to a bound of the field.
        finer = {
            _round_if_whole(value, whole)
            for low, high in edges
            for value in np.linspace(values[low], values[high], _POINTS_PER_SIDE + 2).tolist()
        }
        if finer.issubset(values):
            return None
        values = sorted(finer)
    return None


def _round_if_whole(value: float, whole: bool) -> float:
    return round(value) if whole else value


def _roundest_first(value: float, *, whole: bool) -> Iterator[float]:
    """The round numbers on either side of `value`, with ever more digits, and then itself."""
    yield 0
    for count in range(1, round_numbers.MAX_DIGITS + 1):
        for each in round_numbers.round_both_ways(value, count, whole=whole):
            yield _round_if_whole(each, whole)
    yield value
