"""Audits a log by epochs whose plan does not say how long an epoch is.

An epoch's last and mean rate depend on its number of steps, and so does a warm-up that is rounded
to a step. Long epochs all give nearly the same rates, and get a small tolerance. Each short length
is tried by itself, since a tolerance for all of those would hide faults.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lingsched.analysis.auditing import epochs
from lingsched.analysis.auditing.fitting import Fit
from lingsched.analysis.auditing.groups import audit_columns, rates_of_groups
from lingsched.analysis.auditing.segments import ROWS_BY_CHANCE
from lingsched.config.loading import ConfigFile
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.logs.log import with_step_error
from lingsched.plan import Plan
from lingsched.plan.sampling import Values

_SHORT_LENGTHS = range(1, 250)
# No longer epoch is further from the nominal one. There are many, since each rounds differently.
_LONG_LENGTHS = range(200, 250)


def with_fitted_epochs(
    plan: Plan, file: ConfigFile, name: str, logs: list[Log]
) -> tuple[Plan, list[Log]]:
    """Returns the plan and the logs with the length of an epoch that suits the rows best."""
    long_plans = list(_with_lengths(file, _LONG_LENGTHS))
    spreads = [_spread(plan, long_plans, name, log) for log in logs]
    logs = [_widened(log, spread) for log, spread in zip(logs, spreads, strict=True)]
    fitted = None
    if any(spread.any() for spread in spreads) and not _matches(plan, name, logs):
        fitted = _best_short_plan(plan, file, name, logs)
    length = (fitted or plan).run.step_at("1 epoch")
    remark = f"an epoch's length is not known, so each is counted as {length:,} steps"
    if fitted is not None:
        plan, remark = fitted, f"{remark}, which suits the rates"
    return plan, [replace(_resized(log, plan), remarks=(*log.remarks, remark)) for log in logs]


def _with_lengths(file: ConfigFile, lengths: range) -> Iterator[Plan]:
    for length in lengths:
        with contextlib.suppress(ConfigError):  # The plan may need more steps than that gives it.
            yield file.load([f"run.steps_per_epoch={length}"]).Instantiate()


def _fits(plan: Plan, name: str, log: Log) -> list[Fit]:
    """The log under each convention, against each schedule that its column may follow."""
    rates = [rate.schedule for rate, _ in rates_of_groups(plan, name)]
    schedules = dict.fromkeys([plan[log.schedule]] if log.schedule else rates)
    log = _resized(log, plan)
    assert log.epochs is not None
    fits = [Fit(log, schedule.Replayed().curve) for schedule in schedules]
    return [placed for fit in fits for placed, _, _ in epochs.conventions(fit, log.epochs)]


def _spread(plan: Plan, others: list[Plan], name: str, log: Log) -> Values:
    """How far each row's rate may be from the plan's, if its epochs were as in one of `others`."""

    def rates(each: Plan) -> Values:
        return np.array([fit.expected(slice(None), 0) for fit in _fits(each, name, log)])

    nominal = rates(plan)
    gaps = np.max([np.abs(rates(other) - nominal) for other in others], axis=(0, 1))
    # As a share of the peak, since the column may be a multiple of the schedule.
    shares = gaps / (np.abs(nominal).max() or 1)
    peak = np.abs(log.rates[np.isfinite(log.rates)]).max(initial=0)
    return np.asarray(peak * shares.round(12))


def _widened(log: Log, spread: Values) -> Log:
    """Allows for any long epoch, also where a fault has given the rate a slope of its own."""
    if not spread.any():
        return log
    assert log.epochs is not None
    steps = log.epochs.run.step_at("1 epoch") / _LONG_LENGTHS[-1] - 1
    by_slope = with_step_error(replace(log, rounding=None), steps).rounding
    assert by_slope is not None
    error = np.maximum(spread, by_slope)
    rounding, possible = (
        e if e is None else e + error for e in (log.rounding, log.possible_rounding)
    )
    return replace(log, rounding=rounding, possible_rounding=possible)


def _best_short_plan(plan: Plan, file: ConfigFile, name: str, logs: list[Log]) -> Plan | None:
    """Returns one under which the logs match or else, for a diagnosis, keep their shape longest."""
    # The columns of other groups have the same shape, so the highest is enough.
    own = [log for log in logs if log.schedule is None]
    highest = sorted(own, key=lambda log: np.nanmax(log.rates, initial=0))[-1:]
    columns = highest + [log for log in logs if log.schedule is not None]

    def reach(each: Plan) -> int:
        return sum(max(map(_rows_in_proportion, _fits(each, name, log))) for log in columns)

    plans = list(_with_lengths(file, _SHORT_LENGTHS))
    reaches = np.array([reach(each) for each in plans])
    best = [plans[index] for index in np.flatnonzero(reaches == reaches.max())]
    middle = best[len(best) // 2]
    fallback = middle if reaches.max() > reach(plan) + ROWS_BY_CHANCE else None
    return next((each for each in [middle, *best] if _matches(each, name, logs)), fallback)


def _rows_in_proportion(fit: Fit) -> int:
    """Counts the rows from the first on that are the curve times any one factor."""
    with np.errstate(all="ignore"):
        factors = (fit.rates + fit.slack * [[-1], [1]]) / fit.expected(slice(None), 0)
    lows, highs = np.maximum.accumulate(factors.min(0)), np.minimum.accumulate(factors.max(0))
    return int(np.count_nonzero((lows <= highs) & (lows < np.inf)))


def _matches(plan: Plan, name: str, logs: list[Log]) -> bool:
    resized = [replace(_resized(log, plan), doubts=()) for log in logs]
    columns = audit_columns(plan, name, resized, explain=None)
    return all(column.audit.departure is None for column in columns)


def _resized(log: Log, plan: Plan) -> Log:
    """Returns the log with its epochs as long as the plan's."""
    assert log.epochs is not None
    old, new = (run.step_at("1 epoch") for run in (log.epochs.run, plan.run))
    steps = log.steps if old == new else -(-log.steps // old) * new
    return replace(log, steps=steps, epochs=replace(log.epochs, run=plan.run))
