"""Audits a log by epochs whose plan does not say how long an epoch is.

An epoch's last and mean rate depend on its number of steps, and so does a warm-up that is rounded
to a step. Long epochs all give nearly the same rates, and get a small tolerance. Each short length
is tried by itself, since a tolerance for all of those would hide faults.
"""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lingsched.analysis.auditing import epochs
from lingsched.analysis.auditing.fitting import Fit
from lingsched.analysis.auditing.groups import ColumnAudit, Explain, audit_columns, rates_of_groups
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

_MIN_LIKELY_LENGTH = 10
"""A shorter epoch rounds a warm-up so much that it would pass for another warm-up."""

_LOOSE_LENGTH = 16
"""The shortest epoch that a diagnosis allows for, if a fault hides the length."""

_ADVICE = "give the updates in an epoch with --set run.steps_per_epoch=..."


def audit_by_epochs(
    plan: Plan, name: str, logs: list[Log], file: ConfigFile, *, explain: Explain | None
) -> list[ColumnAudit]:
    """As `audit_columns`, for a plan whose length of an epoch is only a stand-in."""

    def audit(chosen: Plan, logs: list[Log], advice: str = "") -> list[ColumnAudit]:
        length = chosen.run.step_at("1 epoch")
        steps = f"{length:,} step{'s' * (length > 1)}"
        remark = f"an epoch's length is not known, so each is counted as {steps}"
        logs = [replace(_resized(e, chosen), remarks=(*e.remarks, remark + advice)) for e in logs]
        return audit_columns(chosen, name, logs, file, explain=explain)

    long_plans = list(_with_lengths(file, _LONG_LENGTHS))
    spreads = [_spread(plan, long_plans, name, log) for log in logs]
    if not any(spread.any() for spread in spreads):
        return audit(plan, logs)  # The rates are the same for any length.
    tight = [_widened(log, e, _LONG_LENGTHS[-1]) for log, e in zip(logs, spreads, strict=True)]
    if _matches(plan, name, tight):
        return audit(plan, tight)
    fitted = _best_plan(plan, file, name, tight)
    if _matches(fitted, name, tight):
        if _is_rounded_coarsely(fitted, plan, logs[0]):
            doubt = f"the rates match only if an epoch has very few steps, so {_ADVICE}"
            tight = [replace(log, doubts=(*log.doubts, doubt)) for log in tight]
        return audit(fitted, tight)

    advice = f". For an exact explanation, {_ADVICE}"
    columns = audit(fitted, tight, advice)
    if explain is None or all(map(_is_simple, columns)):
        return columns
    # A fault from the first row on hides the length, whose effect then looks like a second fault.
    loose = [_widened(log, e, _LOOSE_LENGTH) for log, e in zip(logs, spreads, strict=True)]
    with _without_warnings():
        again = audit(plan, loose, advice)
    if [each.audit.verdict for each in again] != [each.audit.verdict for each in columns]:
        return columns
    is_better = all(_is_simple(e) and epochs.is_within_epoch(e.audit.convention) for e in again)
    return again if is_better else columns


def _is_rounded_coarsely(short: Plan, nominal: Plan, log: Log) -> bool:
    """Whether an epoch of very few steps changes the plan, as it does a warm-up of 0.6 epochs."""
    assert log.epochs is not None
    lengths = [each.run.step_at("1 epoch") for each in (short, nominal)]
    starts = np.outer(lengths, log.epochs.numbers)
    return lengths[0] < _MIN_LIKELY_LENGTH and not all(
        np.allclose(short[name].Replayed()(starts[0]), nominal[name].Replayed()(starts[1]), atol=0)
        for name in nominal
    )


def _is_simple(column: ColumnAudit) -> bool:
    kinds = [finding["kind"] for finding in column.audit.findings]
    return len(kinds) <= 1 and "unexplained" not in kinds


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
    peak = np.abs(np.nan_to_num(_whole_rates(log), posinf=0, neginf=0)).max()
    return np.asarray(peak * shares.round(12))


def _whole_rates(log: Log) -> Values:
    """The rates, with NaN for one that may be cut off: the `3.0` of `3.0e-05` sets no tolerance."""
    return np.append(log.rates[:-1], np.nan) if log.ends_in_mid_line else log.rates


def _widened(log: Log, spread: Values, length: int) -> Log:
    """Allows for epochs of `length` or more, also where a fault has changed the rate's slope."""
    if not spread.any():
        return log
    assert log.epochs is not None
    steps = log.epochs.run.step_at("1 epoch") / length - 1
    by_slope = with_step_error(replace(log, rates=_whole_rates(log), rounding=None), steps).rounding
    assert by_slope is not None
    if log.ends_in_mid_line:
        by_slope[-1] = by_slope[-2:][0]  # The line may well be whole, and then needs some too.
    error = np.maximum(spread, by_slope)
    rounding, possible = (
        e if e is None else e + error for e in (log.rounding, log.possible_rounding)
    )
    return replace(log, rounding=rounding, possible_rounding=possible)


def _best_plan(plan: Plan, file: ConfigFile, name: str, logs: list[Log]) -> Plan:
    """Returns the plan with the length under which the logs match, or keep their shape longest."""
    # The columns of other groups have the same shape, so the highest is enough.
    own = [log for log in logs if log.schedule is None]
    highest = sorted(own, key=lambda log: np.nanmax(log.rates, initial=0))[-1:]
    columns = highest + [log for log in logs if log.schedule is not None]

    def reach(each: Plan) -> int:
        return sum(max(map(_rows_in_proportion, _fits(each, name, log))) for log in columns)

    plans = list(_with_lengths(file, _SHORT_LENGTHS))
    reaches = np.array([reach(each) for each in plans])
    best = [plans[index] for index in np.flatnonzero(reaches == reaches.max())]
    fallback = best[len(best) // 2] if reaches.max() > reach(plan) + ROWS_BY_CHANCE else plan
    return next((each for each in reversed(best) if _matches(each, name, logs)), fallback)


def _rows_in_proportion(fit: Fit) -> int:
    """Counts the rows from the first on that are the curve times any one factor."""
    with np.errstate(all="ignore"):
        factors = (fit.rates + fit.slack * [[-1], [1]]) / fit.expected(slice(None), 0)
    lows, highs = np.maximum.accumulate(factors.min(0)), np.minimum.accumulate(factors.max(0))
    return int(np.count_nonzero((lows <= highs) & (lows < np.inf)))


def _matches(plan: Plan, name: str, logs: list[Log]) -> bool:
    resized = [replace(_resized(log, plan), doubts=()) for log in logs]
    with _without_warnings():
        columns = audit_columns(plan, name, resized, explain=None)
    return all(column.audit.departure is None for column in columns)


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """A trial may leave out a last line that the audit keeps, or has already warned of."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _resized(log: Log, plan: Plan) -> Log:
    """Returns the log with its epochs as long as the plan's."""
    assert log.epochs is not None
    old, new = (run.step_at("1 epoch") for run in (log.epochs.run, plan.run))
    steps = log.steps if old == new else -(-log.steps // old) * new
    return replace(log, steps=steps, epochs=replace(log.epochs, run=plan.run))
