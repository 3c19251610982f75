"""Compares each column of a log with a schedule of the plan, or with a group's rate."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lingsched.analysis.auditing import tolerance
from lingsched.analysis.auditing.findings import Finding
from lingsched.analysis.auditing.verdict import Audit, compare, read_at_either_rounding
from lingsched.config.loading import ConfigFile
from lingsched.logs import Log
from lingsched.plan import Plan
from lingsched.plan.groups import matches_every_path
from lingsched.plan.sampling import Values
from lingsched.schedule import BaseSchedule

_MAX_LAYERS = 1000
_SAME_SHARE = 0.01

Explain = Callable[[BaseSchedule, Log, Plan | None, ConfigFile | None, float], Audit]
"""`explaining.explain`. Without it, a departure has no findings, which saves the search."""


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
        against: The rate that it was compared with, in words.
        is_described: False if the column seems to be of a group that the plan lacks.
        audit: The result.
        log: Its rows.
        is_stand_in: Whether no column has the rate, and this one shows how far the log is from it.
    """

    column: str
    against: str
    is_described: bool
    audit: Audit
    log: Log
    is_stand_in: bool = False


class _Auditor:
    """Audits the columns of one log. Those that depart in the same way are diagnosed only once."""

    def __init__(self, plan: Plan, file: ConfigFile | None, explain: Explain | None) -> None:
        self._plan = plan
        self._explain = explain
        self._file = file
        self._diagnosed: list[tuple[_Rate, ColumnAudit]] = []

    def audit(self, rate: _Rate, log: Log) -> ColumnAudit:
        alike = (each for other, each in self._diagnosed if _are_alike(rate, log, other, each.log))
        like = next(alike, None)
        if like is not None or self._explain is None:
            result = compare(rate.schedule, log, rate.factor)
        elif any(schedule is rate.schedule for schedule in self._plan.values()):
            result = self._explain(rate.schedule, log, self._plan, self._file, rate.factor)
        else:  # A group's rate may be a plain number, which is no schedule of the plan.
            result = self._explain(rate.schedule, log, None, None, rate.factor)
        if like is not None and result.departure is not None:
            findings = [_in_column(each, log) for each in like.audit.findings]
            own = [*result.remarks, *like.log.remarks]
            shared = [each for each in like.audit.remarks if each not in own]
            result = replace(result, findings=findings, remarks=result.remarks + shared)
        column = ColumnAudit(log.column, rate.owner, True, result, log)
        if like is None and result.findings:
            self._diagnosed.append((rate, column))
        return column


def _are_alike(rate: _Rate, log: Log, other_rate: _Rate, other_log: Log) -> bool:
    """Whether two columns have the same rows, but for their groups' scales."""
    if rate.schedule is not other_rate.schedule or not np.array_equal(log.steps, other_log.steps):
        return False
    gaps = np.abs(log.rates * other_rate.factor - other_log.rates * rate.factor)
    slack = tolerance.slack(log) * other_rate.factor + tolerance.slack(other_log) * rate.factor
    return rate.factor * other_rate.factor != 0 and bool((gaps <= slack).all())


def _in_column(finding: Finding, log: Log) -> Finding:
    """Returns another column's finding. Only a frozen rate is not relative to the plan."""
    if "rate" not in finding:
        return finding
    rate = float(log.rates[np.searchsorted(log.steps, finding["from_step"])])
    text = finding["explanation"].replace(f"{finding['rate']:.6g}", f"{rate:.6g}", 1)
    return finding | {"rate": rate, "explanation": text}


def audit_columns(
    plan: Plan,
    name: str,
    logs: list[Log],
    file: ConfigFile | None = None,
    *,
    explain: Explain | None,
) -> list[ColumnAudit]:
    """Audits each of a log's columns, where `name` is the schedule whose rates were asked for."""
    auditor = _Auditor(plan, file, explain)
    # Our own callbacks log each schedule under its name, without any group's scale.
    # They also log the optimizer's rate as `learning_rate`, whatever the plan calls it.
    named = {"learning_rate": _schedule(plan, name)} | dict(plan)
    columns = [column for log in logs for column in (log.column, *log.equal_columns)]
    if len(columns) > 1 and all(column in named for column in columns):
        return [auditor.audit(_Rate(log.column, named[log.column]), log) for log in logs]
    of_others = []
    for other, schedule in plan.items():
        own = [log for log in logs if log.schedule == other]
        if len(own) > 1 and own[0].is_record:
            # It has a column for each group, and a group may have a value of its own, such as 0.
            ranks = [(share_explained(schedule, log), log.rates.any()) for log in own]
            own = [own[ranks.index(max(ranks))]]
        of_others += [auditor.audit(_Rate(other, schedule), log) for log in own]
    logs = [log for log in logs if log.schedule is None]
    return (_audit_rates(auditor, plan, name, logs) if logs else []) + of_others


def _audit_rates(auditor: _Auditor, plan: Plan, name: str, logs: list[Log]) -> list[ColumnAudit]:
    """Audits the columns of the groups' rates, and checks that no group's rate is missing."""
    if len(logs) == 1:
        results = [_only_column(auditor, plan, name, logs[0])]
    else:
        results = _several_columns(auditor, plan, name, logs)
    if not all(result.audit.match for result in results):
        return results
    column_count = sum(1 + len(log.equal_columns) for log in logs)
    # A rate that was lost has mostly become the same as another.
    nearest = max(logs, key=lambda log: len(log.equal_columns))
    unchecked = []
    for rate in _not_shown(plan, name, logs):
        if _must_be_shown(rate, plan, column_count, is_record=nearest.is_record):
            results.append(auditor.audit(rate, nearest)._replace(is_stand_in=True))
        else:
            unchecked.append(rate.owner)
    if unchecked:
        remark = f"not checked, since the log does not show it: the rate of {'; '.join(unchecked)}"
        results = [_with_remarks(each, [remark]) for each in results]
    return results


def _with_remarks(column: ColumnAudit, remarks: list[str]) -> ColumnAudit:
    return column._replace(audit=replace(column.audit, remarks=column.audit.remarks + remarks))


def _schedule(plan: Plan, name: str) -> BaseSchedule:
    """Returns the named schedule, or else the optimizer's rate, which is then a fixed number."""
    return plan[name] if name in plan else plan.require_optimizer().schedules["learning_rate"]


def _not_shown(plan: Plan, name: str, logs: list[Log]) -> list[_Rate]:
    """A rate for each of the plan's groups that no column matches."""
    missing = []
    for rate, decay in rates_of_groups(plan, name):
        if rate.group is None and len(logs) == 1:
            continue  # The one column was compared with it.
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


def _must_be_shown(rate: _Rate, plan: Plan, column_count: int, *, is_record: bool) -> bool:
    """Whether a log with so many columns has one for this rate, if the run followed the plan."""
    # Frozen weights are often kept from the optimizer.
    if (column_count == 1 and not is_record) or rate.factor == 0:
        return False
    assert plan.optimizer is not None
    groups = plan.optimizer.groups
    if rate.group is not None:
        return not groups[rate.group].optional
    # The groups may have left no weights over. A column more than there are groups says otherwise.
    is_by_layer = any(group.layer_decay not in (None, 1) for group in groups)
    takes_all = any(group.ndim is None and matches_every_path(group.match) for group in groups)
    return column_count == len(groups) + 1 and not is_by_layer and not takes_all


def _several_columns(
    auditor: _Auditor, plan: Plan, name: str, logs: list[Log]
) -> list[ColumnAudit]:
    """Compares each column with the rate that it follows furthest or, failing that, resembles."""
    highest = np.nanmax([np.nanmax(log.rates, initial=0) for log in logs])
    furthest, alike, misses = [], [], []
    for log in logs:
        rates, peak = list(_rates(plan, name, log)), np.nanmax(log.rates, initial=0)
        peaks = np.array(
            [rate.factor * rate.schedule.Replayed()(log.steps).max() for rate in rates]
        )
        # Relative to the highest, since a fault may have scaled all the groups.
        distances = _distance(peaks * highest, peak * peaks.max())
        explained = np.array([share_explained(rate.schedule, log, rate.factor) for rate in rates])
        best = np.lexsort([distances, -explained])[0]
        furthest.append(rates[best])
        alike.append(rates[distances.argmin()] if distances.min() < _SAME_SHARE else None)
        misses.append(_distance(peaks[best], peak))
    # Ten times the rate makes a group with a tenth of it look like the main one.
    is_scaled = _count_owners(furthest) < len(logs) == _count_owners(alike)
    chosen = list(filter(None, alike)) if is_scaled else furthest
    results = []
    # Of several columns for one rate, those that are further from its peak are of other groups.
    for rate, log, miss in zip(chosen, logs, misses, strict=True):
        column = auditor.audit(rate, log)
        rivals = [
            other for each, other in zip(chosen, misses, strict=True) if each.owner == rate.owner
        ]
        departure = column.audit.departure
        # Zeros agree with any scale.
        at_once = departure is not None and not log.rates[log.steps < departure.step].any()
        results.append(column._replace(is_described=not (at_once and miss > min(rivals))))
    return results


def _distance(a: Values | float, b: float) -> Values:
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(np.abs(np.log(np.divide(a, b))), nan=np.inf))


def _count_owners(rates: Sequence[_Rate | None]) -> int:
    return len({rate.owner for rate in rates if rate})


def _only_column(auditor: _Auditor, plan: Plan, name: str, log: Log) -> ColumnAudit:
    """One column alone cannot show that a scale is a group's, and not a fault of the whole run."""
    own, *of_groups = _rates(plan, name, log)
    column = auditor.audit(own, log)
    remarks = [
        f"the log has the rate of {rate.owner}. Is it that group's alone?"
        for rate in of_groups
        if column.audit.departure and share_explained(rate.schedule, log, rate.factor) == 1
    ]
    return _with_remarks(column, remarks)


def share_explained(schedule: BaseSchedule, log: Log, factor: float = 1) -> float:
    """Returns the share of a log's rows before the first that is not `factor` times `schedule`."""
    _, [reading, *_], _ = read_at_either_rounding(schedule, log, factor)
    return reading.rows_explained / reading.fit.row_count


def _rates(plan: Plan, name: str, log: Log) -> Iterator[_Rate]:
    """Each of the plan's rates that a column may have."""
    for rate, decay in rates_of_groups(plan, name):
        yield from _of_layers(rate, decay, log)


def rates_of_groups(plan: Plan, name: str) -> Iterator[tuple[_Rate, float]]:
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
    return sorted(depth for depth in near if 0 <= depth <= _MAX_LAYERS) or [0]
