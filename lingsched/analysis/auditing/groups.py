"""Holds each column of a log against the rate of the plan, or of one of its groups."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lingsched.analysis.auditing.variants import ConfigFile
from lingsched.analysis.auditing.verdict import Audit, audit_scaled, read_what_counts
from lingsched.logs import Log
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule

_MOST_LAYERS = 1000


class _Rate(NamedTuple):
    """A rate that the plan gives to some weights, and whose it is in words."""

    owner: str
    schedule: BaseSchedule
    factor: float = 1


class ColumnAudit(NamedTuple):
    """The audit of one column.

    Attributes:
        column: Its name in the log.
        against: The rate that it was held against, in words.
        is_described: Whether the column begins as a rate of the plan does. If not, it is of a group
            that the plan does not describe, or its rate was wrong from the start.
        audit: The result.
    """

    column: str
    against: str
    is_described: bool
    audit: Audit


def audit_columns(
    plan: Plan, name: str, logs: list[Log], file: ConfigFile | None = None
) -> list[ColumnAudit]:
    """Audits each of a log's columns, where `name` is the schedule that was logged."""
    if len(logs) == 1:
        return [_only_column(plan, name, logs[0], file)]
    results = []
    for log in logs:
        rates = list(_rates(plan, name, log))
        explained = [_share_explained(rate, log) for rate in rates]
        rate = rates[int(np.argmax(explained))]
        result = _audit(rate, plan, log, file)
        is_described = result.match or not _departs_at_once(result, log)
        results.append(ColumnAudit(log.column, rate.owner, is_described, result))
    return results


def _only_column(plan: Plan, name: str, log: Log, file: ConfigFile | None) -> ColumnAudit:
    """One column alone cannot show that a scale is a group's, and not a fault of the whole run."""
    own, *of_groups = _rates(plan, name, log)
    result = _audit(own, plan, log, file)
    if not result.match:
        remarks = [
            f"the log has the rate of {rate.owner}. Is it that group's alone?"
            for rate in of_groups
            if _share_explained(rate, log) == 1
        ]
        result = replace(result, remarks=result.remarks + remarks)
    return ColumnAudit(log.column, own.owner, is_described=True, audit=result)


def _audit(rate: _Rate, plan: Plan, log: Log, file: ConfigFile | None) -> Audit:
    # A group's rate may be a plain number, which is no schedule of the plan.
    is_named = any(schedule is rate.schedule for schedule in plan.values())
    if is_named:
        return audit_scaled(rate.schedule, log, plan=plan, file=file, factor=rate.factor)
    return audit_scaled(rate.schedule, log, plan=None, factor=rate.factor)


def _share_explained(rate: _Rate, log: Log) -> float:
    _, [reading, *_] = read_what_counts(rate.schedule, log, rate.factor)
    return reading.rows_explained / reading.fit.row_count


def _departs_at_once(result: Audit, log: Log) -> bool:
    """Whether no row agrees before the departure but for zeros, which agree with any scale."""
    assert result.departure is not None
    has_wrong_clock = result.findings[0]["kind"] in ("lag", "pace", "field")
    return not has_wrong_clock and not log.rates[log.steps < result.departure.step].any()


def _rates(plan: Plan, name: str, log: Log) -> Iterator[_Rate]:
    """The schedule itself and, if it is the optimizer's rate, what each group makes of that."""
    yield _Rate(name, plan[name])
    section = plan.optimizer
    if section is None or section.schedule_names.get("learning_rate", name) != name:
        return
    for index, group in enumerate(section.groups):
        owner = f"optimizer.groups[{index}] ({group.match})"
        rate = _Rate(owner, group.schedules["learning_rate"], group.lr_scale)
        if group.layer_decay is None or group.layer_decay == 1:
            yield rate
            continue
        for depth in _likely_depths(rate, group.layer_decay, log):
            factor = rate.factor * group.layer_decay**depth
            yield _Rate(f"{owner}, {depth} below its highest layer", rate.schedule, factor)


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
