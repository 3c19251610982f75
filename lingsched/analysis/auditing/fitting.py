"""Compares a log's rows with a curve, allowing for the log's rounding."""

import copy
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from lingsched.analysis.auditing import tolerance
from lingsched.curves import Curve
from lingsched.logs import Log
from lingsched.plan import sampling
from lingsched.plan.sampling import Mask, StepArray, Values

Rows = slice | StepArray
"""Some rows of a log, by their indices."""

F = TypeVar("F", bound="Fit")

_MAX_BATCH = 2**16


class Fit:
    """A log and a curve. Under a `lag`, a row is compared with the curve that many steps earlier.

    Attributes:
        steps: The step of each row.
        rates: The rate of each row.
        slack: How far each rate may be from the curve and still agree with it.
        row_count: The number of rows.
        curve: What the rows are compared with.
        factor: What the curve is multiplied by, such as a group's `lr_scale`.
    """

    first_batch = 64

    def __init__(self, log: Log, curve: Curve) -> None:
        self.steps = log.steps
        self.rates = log.rates
        self.slack = tolerance.slack(log)
        self.row_count = len(log.steps)
        self.curve = curve
        self.factor = 1.0

    def against(self: F, curve: Curve) -> F:
        """The same log with another curve. Its rounding is not computed again."""
        fit = copy.copy(self)
        fit.curve = curve
        return fit

    def scaled(self: F, factor: float) -> F:
        """The same log with a multiple of the curve."""
        fit = copy.copy(self)
        fit.factor *= factor
        return fit

    def placed(self: F, steps: StepArray) -> F:
        """The same rates at other steps."""
        fit = copy.copy(self)
        fit.steps = steps
        return fit

    def only(self: F, rows: Rows) -> F:
        """Some of the rows, each with the slack that it has in the whole log."""
        fit = self.placed(self.steps[rows])
        fit.rates = self.rates[rows]
        fit.slack = self.slack[rows]
        fit.row_count = len(fit.steps)
        return fit

    def planned(self, steps: ArrayLike) -> Values:
        """The curve, which holds its first value before step 0."""
        values = sampling.evaluate(self.curve, np.maximum(steps, 0))
        return values if self.factor == 1 else values * self.factor

    def expected(self, rows: Rows, lag: int | StepArray) -> Values:
        """The rates that these rows should have."""
        return self.planned(self.steps[rows] - lag)

    def departing(self, lag: int, rows: Rows = slice(None)) -> Mask:
        """Whether each row disagrees with the curve."""
        return ~self.agrees(rows, self.expected(rows, lag))

    def misfit(self, lag: int) -> float:
        """The sum of how far the rows are outside their slack, which is 0 only if all agree."""
        expected = self.expected(slice(None), lag)
        with np.errstate(all="ignore"):
            return float(self._excess(expected).sum())

    def _excess(self, expected: Values) -> Values:
        return np.asarray(np.maximum(np.abs(expected - self.rates) - self.slack, 0))

    def agrees(self, rows: int | Rows, values: Values | float) -> Mask:
        """Whether each of these values could have been logged as the rate of its row."""
        with np.errstate(invalid="ignore"):
            return np.asarray(np.abs(values - self.rates[rows]) <= self.slack[rows])

    def first_mismatch(self, lag: int, start: int = 0) -> int:
        """The first row from `start` on that disagrees with the curve, or else `row_count`."""
        # Most wrong candidates fail within a few rows, so the batches start small and then double.
        batch = self.first_batch
        while start < self.row_count:
            departing = self.departing(lag, slice(start, start + batch))
            if departing.any():
                return start + int(departing.argmax())
            start += batch
            batch = min(2 * batch, _MAX_BATCH)
        return self.row_count
