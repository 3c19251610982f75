"""Audits a run whose plan was edited at a resume: each stretch of the log against its own plan."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from lingsched.analysis.auditing.epoch_length import audit_by_epochs
from lingsched.analysis.auditing.groups import ColumnAudit, Explain, audit_columns, share_explained
from lingsched.config.loading import ConfigFile
from lingsched.dev_metric.rule import State
from lingsched.logs import Log
from lingsched.logs.log import select_rows
from lingsched.plan import Plan

_MAX_EARLIER_DROPS = 50


class StretchPlan(NamedTuple):
    """A plan that applied from step `start`, its file, and the name of the logged schedule."""

    start: int
    plan: Plan
    file: ConfigFile
    name: str


def audit_stretches(
    plans: Sequence[StretchPlan], logs: list[Log], *, explain: Explain | None
) -> list[ColumnAudit]:
    """Returns the audit of each column in each stretch for which the log has rows."""
    if len(plans) == 1:
        [only] = plans
        is_nominal = logs[0].epochs is not None and logs[0].epochs.is_nominal
        audit = audit_by_epochs if is_nominal else audit_columns
        return audit(only.plan, only.name, logs, only.file, explain=explain)
    _carry_dev_factors(plans, logs)
    # The row at the step of a resume is the old plan's last if the log counts from 1, and
    # otherwise the new plan's first.
    results = _audit_split(plans, logs, numbered_from=1, explain=explain)
    if _mismatches(results):
        from_zero = _audit_split(plans, logs, numbered_from=0, explain=explain)
        return min(results, from_zero, key=_mismatches)
    return results


def _mismatches(results: list[ColumnAudit]) -> int:
    return sum(result.audit.departure is not None for result in results)


def _audit_split(
    plans: Sequence[StretchPlan], logs: list[Log], numbered_from: int, explain: Explain | None
) -> list[ColumnAudit]:
    results = []
    edges = [-math.inf, *(each.start + numbered_from for each in plans[1:]), math.inf]
    for each, start, stop in zip(plans, edges[:-1], edges[1:], strict=True):
        parts = _rows_between(logs, start, stop)
        if not parts:
            continue
        for result in audit_columns(each.plan, each.name, parts, each.file, explain=explain):
            against = f"{result.against} as planned from step {each.start:,}"
            results.append(result._replace(against=against))
    return results


def _rows_between(logs: list[Log], start: float, stop: float) -> list[Log]:
    parts = []
    for log in logs:
        part = select_rows(log, (start <= log.steps) & (log.steps < stop))
        if len(part.steps) > 0:
            if part.steps[-1] < log.steps[-1]:
                # The log's end, and the rows that were left out, are reported with its last part.
                part = replace(
                    part, ends_in_mid_line=False, stated_length=None, has_ended=False, left_out={}
                )
            parts.append(part)
    return parts


def _carry_dev_factors(plans: Sequence[StretchPlan], logs: list[Log]) -> None:
    """Starts each `DevBased` that has no history at a factor that the earlier plan could reach.

    The drops are taken from the log, and the earlier ones may have had another size or spacing.
    """
    for earlier, later in pairwise(plans):
        parts = _rows_between(logs, later.start + 1, math.inf)
        for name in earlier.plan.keys() & later.plan.keys():
            schedule = later.plan[name]
            old, new = ([t for _, t in each.plan[name].Trackers()] for each in (earlier, later))
            if len(old) != 1 or len(new) != 1 or new[0].state.last_step >= 0:
                continue
            rule = old[0].rule
            count = min(later.start // max(math.ceil(rule.window), 1), _MAX_EARLIER_DROPS)
            shares = {}
            for drops in range(count + 1):
                factor = max(old[0].state.factor * rule.decay**drops, rule.min_factor)
                schedule.RestoreState([State(factor) * 2])  # The state, and then its origin.
                shares[factor] = max((share_explained(schedule, log) for log in parts), default=0)
            schedule.RestoreState([State(max(shares, key=shares.__getitem__)) * 2])
