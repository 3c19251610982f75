"""Finds how long an epoch was, for a log by epochs whose plan does not say.

An epoch's first rate is the same for any length, but its last and its mean rate are not. One length
must suit every row: a tolerance for each row by itself would hide small faults.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lingsched.analysis.auditing import epochs
from lingsched.analysis.auditing.epochs import MIN_USUAL_EPOCH, MeanFit
from lingsched.analysis.auditing.fitting import Fit
from lingsched.analysis.auditing.groups import audit_columns, rates_of_groups
from lingsched.config.loading import ConfigFile
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.logs.log import with_step_error
from lingsched.plan import Plan
from lingsched.plan.sampling import StepArray, Values

_MAX_LENGTH = 10**6
_PRIME_LENGTH = 997
_NEWTON_STEPS = 8
_DOUBT = (
    "the rates are near the plan's, but no length of an epoch was found with which they match. "
    "Give the updates in an epoch with --set run.steps_per_epoch=..."
)


def with_fitted_epochs(
    plan: Plan, file: ConfigFile, name: str, logs: list[Log]
) -> tuple[Plan, list[Log]]:
    """Returns the plan and the logs with a length of an epoch under which they match, if any.

    Otherwise they keep their nominal length, with a tolerance that lets faults be fitted.
    """
    nominal = plan.run.step_at("1 epoch")
    remark = f"an epoch's length is not known, so each is counted as {nominal:,} steps"
    counted = [replace(log, remarks=(*log.remarks, remark)) for log in logs]
    starts = np.arange(0, logs[0].steps[-1], nominal)[:10_000]
    schedules = [schedule.Replayed() for schedule in plan.values()]
    is_held = all(np.array_equal(each(starts), each(starts + nominal - 1)) for each in schedules)
    if is_held or _matches(plan, name, logs):
        return plan, counted

    for length in dict.fromkeys([*_estimates(plan, name, logs), *range(1, MIN_USUAL_EPOCH)]):
        with contextlib.suppress(ConfigError):  # The plan may need more steps than that gives it.
            other = file.load([f"run.steps_per_epoch={length}"]).Instantiate()
            resized = [_resized(log, other, nominal) for log in logs]
            if _matches(other, name, resized):
                return other, resized

    error = nominal / MIN_USUAL_EPOCH
    if _has_part_epochs(plan, file, starts):
        widened = [with_step_error(log, 2 * error) for log in counted]
    else:
        widened = [
            replace(e, epochs=e.epochs and replace(e.epochs, step_error=error)) for e in counted
        ]
    if _matches(plan, name, widened):
        widened = [replace(log, doubts=(*log.doubts, _DOUBT)) for log in widened]
    return plan, widened


def _matches(plan: Plan, name: str, logs: list[Log]) -> bool:
    columns = audit_columns(plan, name, [replace(log, doubts=()) for log in logs], explain=None)
    return all(column.audit.departure is None for column in columns)


def _estimates(plan: Plan, name: str, logs: list[Log]) -> Iterator[int]:
    """Lengths near those that the rows suggest, by how far they are from the nominal epoch's."""
    nominal = plan.run.step_at("1 epoch")
    # The columns of a run have the same length of an epoch, so the highest is enough.
    log = max(logs, key=lambda log: (log.schedule is None, np.nanmax(log.rates, initial=0)))
    rates = [rate for rate, _ in rates_of_groups(plan, name)]
    for schedule, factor in dict.fromkeys((rate.schedule, rate.factor) for rate in rates):
        fit = Fit(log, schedule.Replayed().curve).scaled(factor)
        for placed, _, _ in epochs.conventions(fit, log):
            # The last of N steps is 1/N of an epoch before its end. Their mean moves half as far.
            shares = 1 + _lags(placed) * (2 if isinstance(placed, MeanFit) else 1)
            share = shares.clip(min=nominal / _MAX_LENGTH).mean()
            if nominal / _MAX_LENGTH <= share <= 2 * nominal / MIN_USUAL_EPOCH:
                yield from (round(nominal / share) + offset for offset in (0, -1, 1))


def _lags(fit: Fit) -> Values:
    """The least and the greatest lag that suit all rows, by Newton's method."""
    lags = np.zeros(2)
    # A mean is linear in the length of a step, but not in a lag, which moves it out of its epoch.
    for _ in range(1 if isinstance(fit, MeanFit) else _NEWTON_STEPS):
        guess = int(np.nan_to_num(lags.mean()).clip(0, fit.steps[-1]))
        now, before = (fit.expected(slice(None), lag) for lag in (guess, guess + 1))
        rows = now != before
        bounds = (now - fit.rates + fit.slack * [[-1], [1]])[:, rows] / (now - before)[rows]
        lows, highs = np.sort(guess + bounds, axis=0)
        lags = np.array([lows.max(initial=-_MAX_LENGTH), highs.min(initial=_MAX_LENGTH)])
    return lags


def _has_part_epochs(plan: Plan, file: ConfigFile, starts: StepArray) -> bool:
    """Whether an amount such as 2.5 epochs is rounded, so that first rates depend on the length."""
    other = file.load([f"run.steps_per_epoch={_PRIME_LENGTH}"]).Instantiate()
    other_starts = np.arange(len(starts)) * _PRIME_LENGTH
    return not all(
        np.allclose(plan[name].Replayed()(starts), other[name].Replayed()(other_starts), 1e-9, 0)
        for name in plan
    )


def _resized(log: Log, plan: Plan, nominal: int) -> Log:
    assert log.epochs is not None
    length = plan.run.step_at("1 epoch")
    remark = f"an epoch's length is not known, and the rates fit one of {length:,} step(s)"
    return replace(
        log,
        steps=-(-log.steps // nominal) * length,
        epochs=replace(log.epochs, run=plan.run),
        remarks=(*log.remarks, remark),
    )
