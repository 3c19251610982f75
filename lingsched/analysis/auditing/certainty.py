"""Decides whether a recorded run is so certainly wrong that it may be stopped.

A run is not, as long as it may be following its plan from a shifted step. A record counts real
updates, while many loops step their scheduler for skipped ones too, and so get ahead of the plan.
"""

from itertools import pairwise

import numpy as np

from lingsched.analysis.auditing.fitting import Fit
from lingsched.analysis.auditing.groups import rates_of_groups
from lingsched.analysis.auditing.single_faults import MAX_UPDATES_SKIPPED_AT_ONCE
from lingsched.logs import Log
from lingsched.plan import Plan, sampling
from lingsched.plan.sampling import StepArray
from lingsched.schedule import BaseSchedule

# Loss scaling skips a few dozen updates at first, and later far fewer than one in ten.
_MAX_SKIPPED_SHARE = 0.1
# Skips explain no lag. This is for a loop that sets the rate a few updates late.
_MAX_LAG = 8
# A shift that changes between every two of so many rows is a wrong pace, or a frozen rate.
_LATEST_ROWS = 8
_MAX_START_SEARCHED = 2_000_000
_LATER = np.array([1, 2, 3, 7])
"""Multiples of the last bend's step, which show whether a plan with no length has settled."""
# Of the peak. Near 0, a rate that is computed in float32 is the difference of two large terms.
_FLOAT32_ERROR = 1e-6


def is_certainly_wrong(plan: Plan, name: str, logs: list[Log]) -> bool:
    """Whether a column of rates follows no group, or no column follows one of the other schedules.

    Args:
        plan: What the run should follow.
        name: The schedule of its rates.
        logs: The columns of a record. Only the first departure and the latest rows are examined.
    """
    rates = [(rate.schedule, rate.factor, decay) for rate, decay in rates_of_groups(plan, name)]
    for log in logs:
        if log.schedule is None and not any(_may_follow(log, *rate) for rate in rates):
            return True
    for other, schedule in plan.items():
        columns = [log for log in logs if log.schedule == other]
        if columns and not any(_may_follow(log, schedule) for log in columns):
            return True
    return False


def _may_follow(log: Log, schedule: BaseSchedule, factor: float = 1, decay: float = 1) -> bool:
    """Whether the rows may be `factor` times the schedule, times some power of a layer `decay`."""
    fit = Fit(log, schedule.Replayed().curve).scaled(factor)
    # From when a `DevBased` may drop, the rate depends on when the metric arrived.
    first_drop = min((tracker.rule.window for _, tracker in schedule.Trackers()), default=np.inf)
    fit = fit.only(np.flatnonzero(fit.steps * (1 + _MAX_SKIPPED_SHARE) < first_drop))
    length = sampling.horizon(fit.curve, schedule.run.total_steps)
    first_mismatch = fit.first_mismatch(0)
    if first_mismatch == fit.row_count:
        return True
    is_endless = schedule.run.total_steps is None and np.ptp(fit.planned(length * _LATER)) > 0
    if log.is_start_unknown and (is_endless or length > _MAX_START_SEARCHED):
        return True
    peak = fit.planned(sampling.sample_steps(fit.curve, length)).max()

    def shifts_that_fit(row: int) -> StepArray:
        step, rate = fit.steps[row], fit.rates[row]
        max_lead = MAX_UPDATES_SKIPPED_AT_ONCE + int(_MAX_SKIPPED_SHARE * step)
        if log.is_start_unknown:
            max_lead += length
        shifts = np.arange(-_MAX_LAG, max_lead + 1)
        planned = fit.planned(step + shifts)
        if decay != 1:
            with np.errstate(all="ignore"):
                depths = np.round(np.log(rate / planned) / np.log(decay))
            planned = planned * decay ** np.nan_to_num(depths, posinf=0).clip(0)
        tolerance = fit.slack[row] + _FLOAT32_ERROR * peak
        return np.asarray(shifts[np.abs(planned - rate) <= tolerance])

    latest = [shifts_that_fit(row) for row in range(fit.row_count)[-_LATEST_ROWS:]]
    if not all(map(len, [shifts_that_fit(first_mismatch), *latest])):
        return False
    return len(latest) < _LATEST_ROWS or any(np.isin(a, b).any() for a, b in pairwise(latest))
