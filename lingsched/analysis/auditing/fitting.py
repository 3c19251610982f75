"""Holds a log against a curve, allowing for the log's rounding."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lingsched.analysis.auditing import tolerance
from lingsched.curves import Curve
from lingsched.logs import Log
from lingsched.plan import sampling
from lingsched.plan.sampling import Mask, StepArray, Values

Numbers = NDArray[Any]
"""Candidates for a clock's number: whole lags, or ratios that may be fractions."""

Rows = slice | StepArray
"""Some rows of a log, by their indices."""

F = TypeVar("F", bound="Fit")

Clock = Callable[[Any, Any], ArrayLike]
"""Turns logged steps into the plan's steps, given a number such as a lag or a ratio.

It is called with many steps and one number, and also with one step and many numbers.
"""

_FIRST_BATCH_OF_ROWS = 64
_LARGEST_BATCH_OF_ROWS = 2**16
_MOST_NUMBERS_FOLLOWED = 200
_SCREENING_ROWS = 48


def lagging(steps: Any, lag: Any) -> ArrayLike:
    """The `Clock` of a run that trails its plan by `lag` steps."""
    return np.asarray(steps - lag)


class Fit:
    """A log and a curve, and the search for a clock under which they agree.

    A clock explains a row if the curve, at the step that the clock gives, agrees with its rate.

    Attributes:
        steps: The step of each row.
        rates: The rate of each row.
        slack: How far each rate may be from the curve and still agree with it.
        row_count: The number of rows.
        curve: What the rows are held against.
        factor: What the curve is multiplied by, such as a group's `lr_scale`.
    """

    first_batch = _FIRST_BATCH_OF_ROWS

    def __init__(self, log: Log, curve: Curve) -> None:
        self.steps = log.steps
        self.rates = log.rates
        self.slack = tolerance.slack(log)
        self.row_count = len(log.steps)
        self.curve = curve
        self.factor = 1.0

    def against(self: F, curve: Curve) -> F:
        """The same log held against another curve, without working out its rounding again."""
        fit = copy.copy(self)
        fit.curve = curve
        return fit

    def scaled(self: F, factor: float) -> F:
        """The same log held against a multiple of the curve."""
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

    def expected(self, rows: Rows, number: float, clock: Clock = lagging) -> Values:
        """What these rows should hold under a clock, which by default lags by `number`."""
        return self.planned(clock(self.steps[rows], number))

    def departing(self, lag: float) -> Mask:
        """Whether each row is one that this lag does not explain."""
        return ~self.agrees(slice(None), self.expected(slice(None), lag))

    def misfit(self, lag: float) -> float:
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

    def first_unexplained(self, clock: Clock, number: float, start: int = 0) -> int:
        """The first row from `start` on that the clock does not explain, or else `row_count`."""
        # Most wrong numbers fail within a few rows, so the batches start small and then double.
        batch = self.first_batch
        while start < self.row_count:
            rows = slice(start, start + batch)
            agreed = self.agrees(rows, self.expected(rows, number, clock))
            if not agreed.all():
                return start + int(np.flatnonzero(~agreed)[0])
            start += batch
            batch = min(2 * batch, _LARGEST_BATCH_OF_ROWS)
        return self.row_count

    def explain_most(self, clock: Clock, numbers: Numbers, start: int) -> tuple[float | None, int]:
        """Finds the first of the numbers that explains the most rows in a row from `start`.

        Returns:
            That number, or None if none explains a row; and the first row that it does not explain.
        """
        best = None
        best_stop = start
        stop = start
        for _ in range(_MOST_NUMBERS_FOLLOWED):
            # A better number must explain the row at which the last one failed.
            numbers = self._those_explaining(clock, numbers, stop)
            if len(numbers) == 0:
                break
            stop = self.first_unexplained(clock, numbers[0], start)
            if stop > best_stop:
                best = numbers[0].item()
                best_stop = stop
            if stop == self.row_count:
                break
        return best, best_stop

    def explain_all(
        self, clock: Clock, numbers: Numbers, *, start: int, screen_from: int
    ) -> float | None:
        """The first of the numbers that explains every row from `start` on, or None.

        A few rows from `screen_from` on are tried first, which cheaply rules out most numbers.
        """
        for row in self.screening_rows(screen_from):
            numbers = self._those_explaining(clock, numbers, row)
            if len(numbers) == 0:
                return None
        best, stop = self.explain_most(clock, numbers, start)
        return best if stop == self.row_count else None

    def screening_rows(self, start: int) -> StepArray:
        """A few rows from `start` on. Some crowd near it, since a long log may end flat."""
        count = self.row_count - start
        even = np.linspace(0, count - 1, _SCREENING_ROWS)
        early = np.geomspace(1, count, _SCREENING_ROWS // 4) - 1
        return np.asarray(start + np.unique(np.concatenate([even, early]).astype(np.int64)))

    def _those_explaining(self, clock: Clock, numbers: Numbers, row: int) -> Numbers:
        return numbers[self.agrees(row, self.planned(clock(self.steps[row], numbers)))]
