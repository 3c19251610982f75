"""Holds each column of a log against the rate of the plan, or of one of its groups."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lingsched.analysis.auditing.verdict import Audit, audit_scaled, read_at_either_rounding
from lingsched.config.loading import ConfigFile
from lingsched.logs import Log
from lingsched.plan import Plan
from lingsched.plan.groups import matches_every_path
from lingsched.schedule import BaseSchedule

_MOST_LAYERS = 1000


class _Rate(NamedTuple):
    """A rate that the plan gives to some weights.

    Attributes:
        owner: Whose it is, in words.
        schedule: What it follows.
        factor: What the schedule is multiplied by.
        group: Its index in `optimizer.groups`, or None for the weights that are in no group.
        depth: How many layers it is below its group's highest.
    """

    owner: str
    schedule: BaseSchedule
    factor: float = 1
    group: int | None = None
    depth: int = 0


class ColumnAudit(NamedTuple):
    """The audit of one column.

    Attributes:
        column: Its name in the log.
        against: The rate that it was held against, in words.
        is_described: Whether the column begins as a rate of the plan does. If not, it is of a group
            that the plan does not describe, or its rate was wrong from the start.
        audit: The result.
        is_stand_in: Whether no column has the rate, and this one shows how far the log is from it.
    """

    column: str
    against: str
    is_described: bool
    audit: Audit
    is_stand_in: bool = False


def audit_columns(
    plan: Plan, name: str, logs: list[Log], file: ConfigFile | None = None
) -> list[ColumnAudit]:
    """Audits each of a log's columns, where `name` is the schedule that was logged."""
    # Our own callbacks log each schedule under its name, without any group's scale.
    # They also log the optimizer's rate as `learning_rate`, whatever the plan calls it.
    named = {"learning_rate": _schedule(plan, name)} | dict(plan)
    columns = [column for log in logs for column in (log.column, *log.equal_columns)]
    if len(columns) > 1 and all(column in named for column in columns):
        return [_of_own_schedule(named[log.column], plan, log, file) for log in logs]
    column_audit = _only_column if len(logs) == 1 else _one_of_several
    results = [column_audit(plan, name, log, file) for log in logs]
    if not all(result.audit.match for result in results):
        return results
    column_count = sum(1 + len(log.equal_columns) for log in logs)
    # A rate that was lost has mostly become the same as another.
    nearest = max(logs, key=lambda log: len(log.equal_columns))
    unchecked = []
    for rate in _not_shown(plan, name, logs):
        if _must_be_shown(rate, plan, column_count):
            result = _audit(rate, plan, nearest, file)
            results.append(ColumnAudit(nearest.column, rate.owner, True, result, is_stand_in=True))
        else:
            unchecked.append(rate.owner)
    if unchecked:
        remark = f"the log does not show, so nothing checks, the rate of {'; '.join(unchecked)}"
        first = results[0].audit
        results[0] = results[0]._replace(audit=replace(first, remarks=[*first.remarks, remark]))
    return results


def _schedule(plan: Plan, name: str) -> BaseSchedule:
    """Returns the named schedule, or else the optimizer's rate, which is then a fixed number."""
    return plan[name] if name in plan else plan.require_optimizer().schedules["learning_rate"]


def _of_own_schedule(
    schedule: BaseSchedule, plan: Plan, log: Log, file: ConfigFile | None
) -> ColumnAudit:
    result = _audit(_Rate(log.column, schedule), plan, log, file)
    return ColumnAudit(log.column, log.column, is_described=True, audit=result)


def _not_shown(plan: Plan, name: str, logs: list[Log]) -> list[_Rate]:
    """A rate for each of the plan's groups that no column matches."""
    missing = []
    for rate, decay in _of_groups(plan, name):
        if rate.group is None and len(logs) == 1:
            continue  # The one column was held against it.
        # The highest layer has the same rate with or without a decay, so it shows none.
        shown = (
            share_explained(each.schedule, log, each.factor) == 1
            for log in logs
            for each in _of_layers(rate, decay, log)
            if decay == 1 or each.depth > 0
        )
        if not any(shown):
            missing.append(rate if decay == 1 else _below(rate, decay, depth=1))
    return missing


def _must_be_shown(rate: _Rate, plan: Plan, column_count: int) -> bool:
    """Whether a log with so many columns has one for this rate, if the run followed the plan."""
    if column_count == 1 or rate.factor == 0:  # Frozen weights are often kept from the optimizer.
        return False
    if rate.group is not None:
        return True
    # The groups may have left no weights over. A column more than there are groups says otherwise.
    assert plan.optimizer is not None
    groups = plan.optimizer.groups
    is_by_layer = any(group.layer_decay not in (None, 1) for group in groups)
    takes_all = any(group.ndim is None and matches_every_path(group.match) for group in groups)
    return column_count == len(groups) + 1 and not is_by_layer and not takes_all


def _one_of_several(plan: Plan, name: str, log: Log, file: ConfigFile | None) -> ColumnAudit:
    rates = list(_rates(plan, name, log))
    explained = [share_explained(rate.schedule, log, rate.factor) for rate in rates]
    rate = rates[int(np.argmax(explained))]
    result = _audit(rate, plan, log, file)
    is_described = result.match or not _departs_at_once(result, log)
    return ColumnAudit(log.column, rate.owner, is_described, result)


def _only_column(plan: Plan, name: str, log: Log, file: ConfigFile | None) -> ColumnAudit:
    """One column alone cannot show that a scale is a group's, and not a fault of the whole run."""
    own, *of_groups = _rates(plan, name, log)
    result = _audit(own, plan, log, file)
    if not result.match:
        remarks = [
            f"the log has the rate of {rate.owner}. Is it that group's alone?"
            for rate in of_groups
            if share_explained(rate.schedule, log, rate.factor) == 1
        ]
        result = replace(result, remarks=result.remarks + remarks)
    return ColumnAudit(log.column, own.owner, is_described=True, audit=result)


def _audit(rate: _Rate, plan: Plan, log: Log, file: ConfigFile | None) -> Audit:
    # A group's rate may be a plain number, which is no schedule of the plan.
    is_named = any(schedule is rate.schedule for schedule in plan.values())
    if is_named:
        return audit_scaled(rate.schedule, log, plan=plan, file=file, factor=rate.factor)
    return audit_scaled(rate.schedule, log, plan=None, factor=rate.factor)


def share_explained(schedule: BaseSchedule, log: Log, factor: float = 1) -> float:
    """Returns the share of a log's rows before the first that is not `factor` times `schedule`."""
    _, [reading, *_], _ = read_at_either_rounding(schedule, log, factor)
    return reading.rows_explained / reading.fit.row_count


def _departs_at_once(result: Audit, log: Log) -> bool:
    """Whether no row agrees before the departure but for zeros, which agree with any scale."""
    assert result.departure is not None
    has_wrong_clock = result.findings[0]["kind"] in ("lag", "pace", "field")
    return not has_wrong_clock and not log.rates[log.steps < result.departure.step].any()


def _rates(plan: Plan, name: str, log: Log) -> Iterator[_Rate]:
    """Each of the plan's rates that a column may have."""
    for rate, decay in _of_groups(plan, name):
        yield from _of_layers(rate, decay, log)


def _of_groups(plan: Plan, name: str) -> Iterator[tuple[_Rate, float]]:
    """The schedule and, if it is the optimizer's rate, each group's, with its decay by layer."""
    yield _Rate(name, _schedule(plan, name)), 1
    section = plan.optimizer
    if section is None or section.schedule_names.get("learning_rate", name) != name:
        return
    for index, group in enumerate(section.groups):
        owner = f"optimizer.groups[{index}] ({group.selector})"
        rate = _Rate(owner, group.schedules["learning_rate"], group.lr_scale, index)
        yield rate, 1 if group.layer_decay is None else group.layer_decay


def _of_layers(highest: _Rate, decay: float, log: Log) -> list[_Rate]:
    if decay == 1:
        return [highest]
    return [_below(highest, decay, depth) for depth in _likely_depths(highest, decay, log)]


def _below(highest: _Rate, decay: float, depth: int) -> _Rate:
    owner = f"{highest.owner}, {depth} below its highest layer"
    return highest._replace(owner=owner, factor=highest.factor * decay**depth, depth=depth)


def _likely_depths(highest: _Rate, decay: float, log: Log) -> list[int]:
    """How many layers below the highest a column may be, by the ratio of the two rates."""
    planned = highest.factor * highest.schedule.Replayed()(log.steps)
    with np.errstate(all="ignore"):
        ratios = log.rates / planned
    ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
    if len(ratios) == 0:
        return [0]
    # The first rows tell for a run that went wrong later, and the median for a coarse warm-up.
    depths = {round(math.log(ratio, decay)) for ratio in (ratios[0], np.median(ratios))}
    near = {depth + shift for depth in depths for shift in (-1, 0, 1)}
    return sorted(depth for depth in near if 0 <= depth <= _MOST_LAYERS) or [0]
