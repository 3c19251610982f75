"""Sums over all the updates behind a step, in a few terms however many updates there are.

The updates are merged into segments that widen with their age. A segment counts as one update at
its centre of weight, which is right to first order, since what the laws sum is smooth in age.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lingsched.plan.sampling import StepArray, Values

# The most cuts that are made in each of three ways. See `History._cuts`.
_CUTS_BY_AGE = 64
_CUTS_BY_DISTANCE = 64
_CUTS_BY_RATE = 64

_NEGLIGIBLE = 1e-3
"""As a share of the peak. No rate or distance below this gets a segment of its own."""

# In units of the peak. It stands in for a rate of 0, whose logarithm is needed.
_LOWEST_RATE = 1e-6


class Terms(NamedTuple):
    """The terms of one sum for each of some steps t. A term stands for updates k up to t.

    Attributes:
        point: The index of the step that the term belongs to.
        weight: The sum of its updates' weights.
        log_rate: `log(lr[k])`.
        distance: `S(t) - S(k - 1)`: the sum of the rates from k to t.
        age: `t - k + 1`.
    """

    point: StepArray
    weight: Values
    log_rate: Values
    distance: Values
    age: Values


@dataclass(frozen=True)
class History:
    """What the laws need to know of the rates behind some steps of a run.

    Attributes:
        rates: The rate of every update, in units of the peak.
        steps: The steps.
    """

    rates: Values
    steps: StepArray

    @cached_property
    def totals(self) -> Values:
        """`S(t)` at each of the steps."""
        return self._totals[self.steps]

    @cached_property
    def falls(self) -> Terms:
        """The updates at which the rate fell, weighted by how far."""
        return self._merged(np.maximum(-self._changes, 0))

    @cached_property
    def rises(self) -> Terms:
        """The updates at which it rose. They are kept apart, so that no weights cancel."""
        return self._merged(np.maximum(self._changes, 0))

    @cached_property
    def squares(self) -> Terms:
        """All updates, weighted by the square of the rate."""
        return self._merged(self.rates**2)

    def sum(self, terms: Terms, factors: Values) -> Values:
        """For each of the steps, the sum of its terms' weights times these factors."""
        return np.bincount(terms.point, terms.weight * factors, len(self.steps)).astype(float)

    @cached_property
    def _totals(self) -> Values:
        return np.cumsum(self.rates)

    @cached_property
    def _changes(self) -> Values:
        # A run with no warm-up rises to its first rate at once.
        return np.diff(self.rates, prepend=0)

    @cached_property
    def _cuts(self) -> StepArray:
        """For each of the steps, the updates at which its segments begin, and the last one ends."""
        counts = self.steps[:, np.newaxis] + 1
        by_age = counts - np.rint(counts ** np.linspace(0, 1, _CUTS_BY_AGE))
        # After a long time at a very low rate, old updates are still near in the sum of rates.
        distances = np.geomspace(_NEGLIGIBLE, np.maximum(self.totals, 1), _CUTS_BY_DISTANCE).T
        by_distance = np.searchsorted(self._totals, self.totals[:, np.newaxis] - distances)
        # Within a segment the rate should change little, also in a warm-up that is long ago.
        levels = np.floor(2 * np.log2(np.maximum(self.rates, _NEGLIGIBLE)))
        crossings = np.flatnonzero(np.diff(levels)) + 1
        crossings = crossings[:: len(crossings) // _CUTS_BY_RATE + 1]
        by_rate = np.minimum(crossings, counts)
        return np.sort(np.hstack([counts, by_age, by_distance, by_rate])).astype(np.int64)

    def _merged(self, weights: Values) -> Terms:
        starts, stops = self._cuts[:, :-1], self._cuts[:, 1:]
        weighted = np.concatenate([[0], np.cumsum(weights > 0)])
        point, segment = np.nonzero(weighted[stops] > weighted[starts])
        starts, stops = starts[point, segment], stops[point, segment]

        def sum_in_segments(values: Values) -> Values:
            running = np.concatenate([[0], np.cumsum(values)])
            return np.asarray(running[stops] - running[starts])

        weight = sum_in_segments(weights)

        def centre(values: Values) -> Values:
            mean = sum_in_segments(weights * values) / np.maximum(weight, np.finfo(float).tiny)
            # A tiny weight is lost in the rounding of the running sums, and leaves any mean at all.
            ends = values[starts], values[stops - 1]
            return np.asarray(np.clip(mean, np.minimum(*ends), np.maximum(*ends)))

        return Terms(
            point=point,
            weight=weight,
            log_rate=centre(np.log(np.maximum(self.rates, _LOWEST_RATE))),
            distance=self.totals[point] - centre(self._totals - self.rates),
            age=self.steps[point] + 1 - centre(np.arange(len(self.rates), dtype=float)),
        )
