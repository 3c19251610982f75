"""Approximates a sum over all the updates before a step with a bounded number of terms.

The updates are merged into segments that widen with their age. A segment counts as one update at
its centroid. That is accurate to first order, since the law's summands are smooth in age.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lingsched.plan.sampling import StepArray, Values

_PROGRESS_EXPONENT = 0.7
_DROP_EXPONENT = 0.85

# The max number of segment boundaries from each of three criteria. See `History._cuts`.
_CUTS_BY_AGE = 64
_CUTS_BY_DISTANCE = 64
_CUTS_BY_RATE = 64

_NEGLIGIBLE = 1e-3
"""As a fraction of the peak. No rate or distance below this gets a segment of its own."""

# In units of the peak. Replaces a rate of 0, which has no logarithm.
_MIN_RATE = 1e-6


class Terms(NamedTuple):
    """The terms of one sum for each of several steps t. A term is a segment of updates k <= t.

    Attributes:
        point: The index of the step that the term belongs to.
        weight: The sum of its updates' weights.
        log_rate: `log(lr[k])`.
        distance: `S(t) - S(k - 1)`: the sum of the rates from k to t.
    """

    point: StepArray
    weight: Values
    log_rate: Values
    distance: Values


@dataclass(frozen=True)
class History:
    """The rates that led up to some steps of a run, in the form that the law sums over.

    Attributes:
        rates: The rate of every update, in units of the peak.
        steps: The steps at which the loss is wanted.
    """

    rates: Values
    steps: StepArray

    @cached_property
    def totals(self) -> Values:
        """`S(t)` at each of the steps."""
        return self._totals[self.steps]

    @cached_property
    def progress(self) -> Values:
        """`P(t)` at each of the steps. A low rate counts for more in it than in `S`."""
        return np.cumsum(self.rates**_PROGRESS_EXPONENT)[self.steps]

    @cached_property
    def decreases(self) -> Terms:
        """The updates at which the rate decreased, weighted by the drop `d[k]`."""
        return self._merge(np.maximum(-self._changes, 0))

    @cached_property
    def increases(self) -> Terms:
        """The same for increases. They are kept separate, so that no weights cancel."""
        return self._merge(np.maximum(self._changes, 0))

    def sum(self, terms: Terms, factors: Values) -> Values:
        """Returns, for each step, the weighted sum of `factors` over that step's terms."""
        return np.bincount(terms.point, terms.weight * factors, len(self.steps)).astype(float)

    @cached_property
    def _totals(self) -> Values:
        return np.cumsum(self.rates)

    @cached_property
    def _changes(self) -> Values:
        # A run with no warm-up rises to its first rate at once.
        return np.diff(self.rates**_DROP_EXPONENT, prepend=0)

    @cached_property
    def _cuts(self) -> StepArray:
        """For each step, a row of the boundaries of its segments."""
        counts = self.steps[:, np.newaxis] + 1
        by_age = counts - np.rint(counts ** np.linspace(0, 1, _CUTS_BY_AGE))
        # After a long time at a very low rate, old updates are still close in terms of `S`.
        distances = np.geomspace(_NEGLIGIBLE, np.maximum(self.totals, 1), _CUTS_BY_DISTANCE).T
        by_distance = np.searchsorted(self._totals, self.totals[:, np.newaxis] - distances)
        # Within a segment the rate should change little, even in a warm-up long ago.
        levels = np.floor(2 * np.log2(np.maximum(self.rates, _NEGLIGIBLE)))
        crossings = np.flatnonzero(np.diff(levels)) + 1
        crossings = crossings[:: len(crossings) // _CUTS_BY_RATE + 1]
        by_rate = np.minimum(crossings, counts)
        return np.sort(np.hstack([counts, by_age, by_distance, by_rate])).astype(np.int64)

    def _merge(self, weights: Values) -> Terms:
        starts, stops = self._cuts[:, :-1], self._cuts[:, 1:]
        nonzero = np.concatenate([[0], np.cumsum(weights > 0)])
        point, segment = np.nonzero(nonzero[stops] > nonzero[starts])
        starts, stops = starts[point, segment], stops[point, segment]

        def sum_in_segments(values: Values) -> Values:
            cumulative = np.concatenate([[0], np.cumsum(values)])
            return np.asarray(cumulative[stops] - cumulative[starts])

        weight = sum_in_segments(weights)

        def centroid(values: Values) -> Values:
            mean = sum_in_segments(weights * values) / np.maximum(weight, np.finfo(float).tiny)
            # A tiny weight is lost in the rounding of the cumulative sums, so its mean is garbage.
            ends = values[starts], values[stops - 1]
            return np.asarray(np.clip(mean, np.minimum(*ends), np.maximum(*ends)))

        return Terms(
            point=point,
            weight=weight,
            log_rate=centroid(np.log(np.maximum(self.rates, _MIN_RATE))),
            distance=self.totals[point] - centroid(self._totals - self.rates),
        )
