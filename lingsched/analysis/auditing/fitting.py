"""Holds a log against a curve, allowing for the log's rounding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lingsched.analysis import sampling
from lingsched.analysis.sampling import Values
from lingsched.curves import Curve
from lingsched.logs.reading import Log

Clock = Callable[[Any, Any], Any]
"""From logged steps and a number, such as a lag, to the plan's steps."""

_FLOAT32 = 2.0**-23


def rounding(rates: Values) -> Values:
    """How far each rate may be from what was applied.

    The log is taken to have the fewest significant digits, and the fewest decimals, that hold all
    its values. A few round values are no evidence of rounding, and count as having three digits.
    """
    size = np.nan_to_num(np.abs(rates), posinf=0)
    distinct = np.unique(size[size > 1e-300])
    slack = 16 * _FLOAT32 * size + _FLOAT32 * size.max()
    if not len(distinct):
        return np.asarray(slack)
    sample, is_varied = distinct[:: len(distinct) // 2000 + 1], len(distinct) >= 8

    def holds_all(unit: Any) -> bool:
        return bool(np.all(np.abs(np.round(sample / unit) * unit - sample) <= _FLOAT32 * sample))

    def leading(values: Any) -> Any:
        return 10 ** np.floor(np.log10(np.maximum(values, 1e-300) * (1 + _FLOAT32)))

    digits = next(
        (d for d in range(3 - is_varied, 7) if holds_all(leading(sample) / 10 ** (d - 1))), 7
    )
    places = (leading(distinct[-1]) / 10**d for d in range(7))
    decimal = next((unit for unit in places if is_varied and holds_all(unit)), 0)
    return np.asarray(slack + np.maximum(leading(size) / 10 ** (digits - 1), decimal) / 2)


class Fit:
    """A log and a curve, and the search for a clock under which they agree."""

    def __init__(self, log: Log, curve: Curve) -> None:
        self.steps, self.rates, self.curve = log.steps, log.rates, curve
        self.slack, self.rows = rounding(log.rates), len(log.steps)

    def planned(self, steps: Any) -> Values:
        """The curve, which holds its first value before step 0."""
        return sampling.evaluate(self.curve, np.maximum(steps, 0))

    def agrees(self, rows: Any, values: Any) -> Any:
        """Whether those rows could have been logged for these values."""
        with np.errstate(invalid="ignore"):
            return np.abs(values - self.rates[rows]) <= self.slack[rows]

    def reach(self, clock: Clock, number: Any, start: int = 0) -> int:
        """The first row from `start` on that the clock does not explain."""
        count = 64
        while start < self.rows:
            rows = slice(start, start + count)
            agreed = self.agrees(rows, self.planned(clock(self.steps[rows], number)))
            if not agreed.all():
                return start + int(np.argmin(agreed))
            start, count = start + count, 2 * count
        return self.rows

    def longest(self, clock: Clock, numbers: Any, start: int) -> tuple[Any, int]:
        """The first of the numbers that explains the most rows from `start`, and where it stops."""
        best, reach, row = None, start, start
        for _ in range(200):
            # A better number must explain the row at which the last one failed.
            numbers = self._explaining(clock, numbers, row)
            if not len(numbers):
                break
            row = self.reach(clock, numbers[0], start)
            if row > reach:
                best, reach = numbers[0].item(), row
            if row == self.rows:
                break
        return best, reach

    def whole(self, clock: Clock, numbers: Any, start: int, telling: int) -> Any:
        """The first number to explain all rows from `start`. Rows from `telling` rule out most."""
        for row in np.unique(np.linspace(telling, self.rows - 1, 48).astype(int)):
            numbers = self._explaining(clock, numbers, row)
        best, reach = self.longest(clock, numbers, start)
        return best if reach == self.rows else None

    def _explaining(self, clock: Clock, numbers: Any, row: int) -> Any:
        return numbers[self.agrees(row, self.planned(clock(self.steps[row], numbers)))]
