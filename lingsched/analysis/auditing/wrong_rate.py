"""Each `Explanation` in which the rate itself is wrong: frozen, or scaled by a factor."""

import numpy as np

from lingsched.analysis.auditing.faults import Fault, fault
from lingsched.analysis.auditing.fitting import Fit

_FLOAT64_DIGITS = 16

# Some factor fits any one row. A factor that may also begin at any row needs more evidence yet.
_ROWS_FOR_A_SCALE = 2
_ROWS_FOR_A_LATE_SCALE = 3


def frozen(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    """The rate stays the same from the departure on."""
    rate = float(fit.rates[departure])
    if not fit.agrees(slice(departure, None), rate).all():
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
    # A log that is scaled from its first row on gave no evidence of how it numbers its updates.
    other_numbering = 1 - numbered_from
    for lag in (numbered_from, other_numbering):
        factor = _roundest_factor(fit, start=start, lag=lag)
        if factor is not None:
            explanation = (
                f"the rate is {factor:.6g} times the plan's. Was it scaled by the number of "
                "replicas, or a multiplier taken for a rate?"
            )
            return [fault("scale", fit.steps[departure], explanation, factor=factor)]
    return []


def _roundest_factor(fit: Fit, *, start: int, lag: int) -> float | None:
    """The roundest factor that turns the plan into the rows from `start` on, if any does."""
    rows = slice(start, None)
    planned = fit.planned(fit.steps[rows] - lag)
    rates = fit.rates[rows]
    slack = fit.slack[rows]
    # Each row allows a range of factors. Its ends are sorted, since the plan may be negative.
    with np.errstate(all="ignore"):
        lows, highs = np.sort([(rates - slack) / planned, (rates + slack) / planned], axis=0)
    low = lows[planned != 0].max(initial=-np.inf)
    high = highs[planned != 0].min(initial=np.inf)
    if not np.isfinite([low, high]).all() or low > high:
        return None
    if low <= 0 <= high:
        return None  # A rate of 0 is frozen, and not scaled.
    factor = _roundest_between(low, high)
    # The rows at which the plan is 0 have had no say so far.
    if factor is None or not fit.agrees(rows, factor * planned).all():
        return None
    return factor


def _roundest_between(low: float, high: float) -> float | None:
    """The number in a range that has the fewest digits, or whose inverse has, as 1/3's does."""
    middle = (low + high) / 2
    for digits in range(1, _FLOAT64_DIGITS + 1):
        rounded = float(f"{middle:.{digits}g}")
        rounded_inverse = float(f"{1 / middle:.{digits}g}")
        for candidate in (rounded, 1 / rounded_inverse):
            if low <= candidate <= high:
                return candidate
    return None
