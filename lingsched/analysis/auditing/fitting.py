"""Holds a log against a curve, allowing for the log's rounding."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lingsched.analysis import sampling
from lingsched.analysis.sampling import Mask, Values
from lingsched.curves import Curve
from lingsched.logs import Log

Numbers = NDArray[Any]
"""Candidates for a clock's number: whole lags, or ratios that may be fractions."""

Clock = Callable[[Any, Any], ArrayLike]
"""Turns logged steps into the plan's steps, given a number such as a lag or a ratio.

It is called with many steps and one number, and also with one step and many numbers.
"""

_FLOAT32_EPSILON = 2.0**-23
_FLOAT32_DIGITS = 7
_FLOAT32_ERRORS_ALLOWED = 16
"""A run may have computed its rate in float32, where each operation adds a rounding error."""

_ALMOST_ZERO = 1e-300
_RATES_EXAMINED = 2000
_RATES_THAT_SHOW_ROUNDING = 8
"""With fewer distinct rates, such as 0.1 and 0.01, they may be round because the plan's are."""

_FIRST_BATCH_OF_ROWS = 64
_MOST_NUMBERS_FOLLOWED = 200
_SCREENING_ROWS = 48


def lagging(steps: Any, lag: Any) -> ArrayLike:
    """The `Clock` of a run that trails its plan by `lag` steps."""
    return np.asarray(steps - lag)


def rounding(rates: Values) -> Values:
    """How far each logged rate may be from the plan's value, through rounding alone.

    A log may be written with some significant digits, as by `%.3g`, or with some decimals, as by
    `%.6f`. It is taken to have the fewest of each that hold all its values.
    """
    sizes = np.nan_to_num(np.abs(rates), posinf=0)
    # The second term is for a rate near 0 that is the difference of two large terms.
    from_float32 = (
        _FLOAT32_ERRORS_ALLOWED * _FLOAT32_EPSILON * sizes + _FLOAT32_EPSILON * sizes.max()
    )
    distinct = np.unique(sizes[sizes > _ALMOST_ZERO])
    if len(distinct) == 0:
        return np.asarray(from_float32)
    examined = distinct[:: len(distinct) // _RATES_EXAMINED + 1]
    if len(distinct) >= _RATES_THAT_SHOW_ROUNDING:
        digits = _significant_digits(examined, at_least=2)
        last_decimal = _last_decimal_place(examined, largest=distinct[-1])
    else:
        digits = _significant_digits(examined, at_least=3)
        last_decimal = 0
    last_digit = _leading_place(sizes) / 10 ** (digits - 1)
    return np.asarray(from_float32 + np.maximum(last_digit, last_decimal) / 2)


def _leading_place(sizes: Values | float) -> Values:
    """The worth of each number's first digit, which is 0.001 for 0.0042."""
    # The nudge keeps a power of ten that float32 has rounded down in its own decade.
    nudged = np.maximum(sizes, _ALMOST_ZERO) * (1 + _FLOAT32_EPSILON)
    return np.asarray(10 ** np.floor(np.log10(nudged)))


def _are_multiples(sizes: Values, unit: Values) -> bool:
    nearest = np.round(sizes / unit) * unit
    return bool(np.all(np.abs(nearest - sizes) <= _FLOAT32_EPSILON * sizes))


def _significant_digits(sizes: Values, at_least: int) -> int:
    for digits in range(at_least, _FLOAT32_DIGITS):
        if _are_multiples(sizes, _leading_place(sizes) / 10 ** (digits - 1)):
            return digits
    return _FLOAT32_DIGITS


def _last_decimal_place(sizes: Values, largest: float) -> float:
    """The largest power of ten of which all are multiples, or 0 if they show none."""
    for further_digits in range(_FLOAT32_DIGITS):
        place = _leading_place(largest) / 10**further_digits
        if _are_multiples(sizes, place):
            return float(place)
    return 0


class Fit:
    """A log and a curve, and the search for a clock under which they agree.

    A clock explains a row if the curve, at the step that the clock gives, agrees with its rate.

    Attributes:
        steps: The step of each row.
        rates: The rate of each row.
        slack: How far each rate may be from the curve and still agree with it.
        row_count: The number of rows.
    """

    def __init__(self, log: Log, curve: Curve) -> None:
        self.steps = log.steps
        self.rates = log.rates
        self.slack = rounding(log.rates)
        self.row_count = len(log.steps)
        self._curve = curve

    def against(self, curve: Curve) -> "Fit":
        """The same log held against another curve, without working out its rounding again."""
        fit = copy.copy(self)
        fit._curve = curve
        return fit

    def planned(self, steps: ArrayLike) -> Values:
        """The curve, which holds its first value before step 0."""
        return sampling.evaluate(self._curve, np.maximum(steps, 0))

    def agrees(self, rows: int | slice, values: Values | float) -> Mask:
        """Whether each of these values could have been logged as the rate of its row."""
        with np.errstate(invalid="ignore"):
            return np.asarray(np.abs(values - self.rates[rows]) <= self.slack[rows])

    def first_unexplained(self, clock: Clock, number: float, start: int = 0) -> int:
        """The first row from `start` on that the clock does not explain, or else `row_count`."""
        # Most wrong numbers fail within a few rows, so the batches start small and then double.
        batch = _FIRST_BATCH_OF_ROWS
        while start < self.row_count:
            rows = slice(start, start + batch)
            agreed = self.agrees(rows, self.planned(clock(self.steps[rows], number)))
            if not agreed.all():
                return start + int(np.flatnonzero(~agreed)[0])
            start += batch
            batch *= 2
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
        screening = np.linspace(screen_from, self.row_count - 1, _SCREENING_ROWS).astype(int)
        for row in np.unique(screening):
            numbers = self._those_explaining(clock, numbers, row)
        best, stop = self.explain_most(clock, numbers, start)
        return best if stop == self.row_count else None

    def _those_explaining(self, clock: Clock, numbers: Numbers, row: int) -> Numbers:
        return numbers[self.agrees(row, self.planned(clock(self.steps[row], numbers)))]
