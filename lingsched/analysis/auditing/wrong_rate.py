"""Each `Explanation` in which the rate itself is wrong: frozen, or scaled by a factor."""

from typing import SupportsInt

import numpy as np

from lingsched.analysis.auditing.faults import Fault, fault
from lingsched.analysis.auditing.fitting import Fit, Rows
from lingsched.plan import round_numbers

# Some factor fits any one row. A factor that may also begin at any row needs more evidence yet.
_ROWS_FOR_A_SCALE = 2
_ROWS_FOR_A_LATE_SCALE = 3


def frozen(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    """The rate stays the same from the departure on."""
    rate = float(fit.rates[departure])
    if not fit.agrees(-1, rate) or not fit.agrees(slice(departure, None), rate).all():
        return []
    if departure == 0:
        plan_changes = np.ptp(fit.planned(fit.steps)) > 0
        # If the plan changes by less than the log's rounding, a constant rate is a scaled one.
        is_frozen = plan_changes and _roundest_factor(fit, start=0, lag=numbered_from) is None
    else:
        # A last row that is wrong on its own may be anything, unless it repeats the row before.
        is_seen_twice = departure < fit.row_count - 1 or bool(fit.agrees(departure - 1, rate))
        is_frozen = is_seen_twice and _was_just_planned(fit, departure, numbered_from)
    if not is_frozen:
        return []
    explanation = f"the rate stopped changing, at {rate:.6g}. Is the schedule still being stepped?"
    return [fault("frozen", fit.steps[departure], explanation, rate=rate)]


def _was_just_planned(fit: Fit, row: int, numbered_from: int) -> bool:
    """Whether the plan passed through this row's rate at some step since the row before."""
    steps = np.linspace(fit.steps[row - 1] - numbered_from, fit.steps[row], num=1000).round()
    planned = fit.planned(steps)
    slack = fit.slack[row]
    return bool(planned.min() - slack <= fit.rates[row] <= planned.max() + slack)


def scale(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    """The whole log is the plan times one factor."""
    if fit.row_count - departure < _ROWS_FOR_A_SCALE:
        return []
    return _scale_from(fit, departure, numbered_from, start=0)


def late_scale(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    """From the departure on, the log is the plan times one factor."""
    if fit.row_count - departure < _ROWS_FOR_A_LATE_SCALE:
        return []
    return _scale_from(fit, departure, numbered_from, start=departure)


def _scale_from(fit: Fit, departure: int, numbered_from: int, *, start: int) -> list[Fault]:
    factor = _roundest_factor(fit, start=start, lag=numbered_from)
    return [] if factor is None else [scale_fault(fit.steps[departure], factor)]


def scale_fault(from_step: SupportsInt, factor: float) -> Fault:
    """The finding that the rate is `factor` times the plan's."""
    explanation = (
        f"the rate is {factor:.6g} times the plan's. Was it scaled by the number of "
        "replicas, or a multiplier taken for a rate?"
    )
    return fault("scale", from_step, explanation, factor=factor)


def _roundest_factor(fit: Fit, *, start: int, lag: int) -> float | None:
    """The roundest factor that turns the plan into the rows from `start` on, if any does."""
    # A few rows are enough to rule out most logs, at a small part of the cost.
    low, high = _factors_allowed(fit, fit.screening_rows(start), lag)
    if not low <= high:
        return None
    rows = slice(start, None)
    low, high = _factors_allowed(fit, rows, lag)
    if not np.isfinite([low, high]).all() or low > high:
        return None
    if low <= 0 <= high:
        return None  # A rate of 0 is frozen, and not scaled.
    factor = _roundest_between(low, high)
    # The rows at which the plan is 0 have had no say so far.
    if factor is None or not fit.agrees(rows, factor * fit.expected(rows, lag)).all():
        return None
    return factor


def _factors_allowed(fit: Fit, rows: Rows, lag: int) -> tuple[float, float]:
    """The least and the greatest factor that suit all of these rows."""
    planned = fit.expected(rows, lag)
    rates = fit.rates[rows]
    slack = fit.slack[rows]
    with np.errstate(all="ignore"):
        middles = (rates / planned)[planned != 0]
        margins = np.abs(slack / planned)[planned != 0]
        return (middles - margins).max(initial=-np.inf), (middles + margins).min(initial=np.inf)


def _roundest_between(low: float, high: float) -> float | None:
    """The number in a range that has the fewest digits, or whose inverse has, as 1/3's does."""
    middle = (low + high) / 2
    for digits in range(1, round_numbers.MAX_DIGITS + 1):
        rounded = round_numbers.round_to_digits(middle, digits)
        rounded_inverse = round_numbers.round_to_digits(1 / middle, digits)
        for candidate in (rounded, 1 / rounded_inverse):
            if low <= candidate <= high:
                return candidate
    return None
