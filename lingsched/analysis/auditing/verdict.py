"""Whether a run followed its plan, and if not, the simplest explanation that fits."""

from dataclasses import dataclass
from typing import NamedTuple

from lingsched.analysis.auditing import wrong_rate, wrong_step
from lingsched.analysis.auditing.drops import with_logged_drops
from lingsched.analysis.auditing.faults import Explanation, Fault, fault
from lingsched.analysis.auditing.fitting import Fit, lagging
from lingsched.logs import Log
from lingsched.schedule import BaseSchedule

_SIMPLEST_FIRST: list[Explanation] = [
    wrong_rate.frozen,
    wrong_rate.scale,
    wrong_step.restarts,
    wrong_step.whole_pace,
    wrong_step.constant_lag,
    wrong_step.fractional_pace,
    wrong_rate.late_scale,
    wrong_step.growing_lag,
]


@dataclass(frozen=True)
class Departure:
    """The first row of a log that the plan does not explain, and what the plan has there."""

    step: int
    logged: float
    planned: float


@dataclass(frozen=True)
class Audit:
    """A log held against a schedule, which `audit` returns.

    Attributes:
        match: Whether every row has the schedule's value, within the log's rounding.
        findings: What went wrong, or nothing if the log matches. Each is a dict with `kind`,
            `from_step`, `explanation`, and any number of its kind, as `audit` lists them.
        departure: The first row that does not match, with its `step` and the `logged` and
            `planned` values. None if the log matches.
        rows: How many rows were compared.
        remarks: What was assumed, such as that the log numbers its updates from 1.
    """

    match: bool
    findings: list[Fault]
    departure: Departure | None
    rows: int
    remarks: list[str]


class _Reading(NamedTuple):
    """How far a log follows the plan, if it is taken to number its updates from 0, or from 1."""

    numbered_from: int
    fit: Fit
    drop_count: int
    rows_explained: int


def audit(schedule: BaseSchedule, log: Log) -> Audit:
    """Checks that a run logged a schedule's values, as `lingsched audit` does.

    The log may be rounded, and may number its updates from 0 or from 1. If it departs from the
    schedule, the findings are of the simplest kind that explains every row:

    - `frozen`: the value stopped changing, at `rate`.
    - `scale`: it is `factor` times the schedule's.
    - `restart`: the schedule began again.
    - `pace`: the schedule ran at `speed` times its proper pace.
    - `lag`: the run trails by `lag` steps, or leads if that is negative.
    - `unexplained`: none of these fits.

    >>> import numpy as np
    >>> from lingsched import schedule
    >>> s = schedule.Cosine.Params().Set(total_steps=1000).Instantiate()
    >>> steps = np.arange(0, 1000, 50)
    >>> audit(s, Log(steps, s(steps))).match
    True
    >>> [finding] = audit(s, Log(steps, 8 * s(steps))).findings
    >>> finding["kind"], finding["factor"]
    ('scale', 8.0)

    Args:
        schedule: What the run should have followed, such as `plan["learning_rate"]`. If it has one
            `DevBasedSchedule`, and that has no history, the drops are taken from the log.
        log: What the run logged, as `read_log` gives it.

    Returns:
        Whether the log matches and, if not, where it departs and why.
    """
    fit = Fit(log, schedule.Replayed().curve)
    from_zero = _read(fit, schedule, numbered_from=0)
    from_one = _read(fit, schedule, numbered_from=1)
    reading = from_one if from_one.rows_explained > from_zero.rows_explained else from_zero

    remarks = []
    if reading.drop_count > 0:
        remarks.append(
            f"DevBased has no history, so its {reading.drop_count} drop(s) are taken from the log. "
            "Only their sizes and their spacing are checked"
        )
    if reading.rows_explained == fit.row_count:
        if reading.numbered_from == 1:
            remarks.append("the log trails by exactly 1 step, as when updates are numbered from 1")
        return Audit(match=True, findings=[], departure=None, rows=fit.row_count, remarks=remarks)

    row = reading.rows_explained
    step = int(log.steps[row])
    planned = float(reading.fit.planned(step - reading.numbered_from))
    return Audit(
        match=False,
        findings=_explain(reading.fit, row, reading.numbered_from),
        departure=Departure(step=step, logged=float(log.rates[row]), planned=planned),
        rows=fit.row_count,
        remarks=remarks,
    )


def _read(fit: Fit, schedule: BaseSchedule, numbered_from: int) -> _Reading:
    fit, drop_count = with_logged_drops(fit, schedule, numbered_from)
    return _Reading(
        numbered_from=numbered_from,
        fit=fit,
        drop_count=drop_count,
        rows_explained=fit.first_unexplained(lagging, numbered_from),
    )


def _explain(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    for explanation in _SIMPLEST_FIRST:
        faults = explanation(fit, departure, numbered_from)
        if faults:
            return faults
    return [fault("unexplained", fit.steps[departure], "no known fault fits.")]
