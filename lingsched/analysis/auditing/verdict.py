"""Whether a run followed its plan, and if not, the simplest explanation that fits."""

import copy
from dataclasses import dataclass
from typing import Any

from lingsched import curves
from lingsched.analysis.auditing import faults
from lingsched.analysis.auditing.faults import Fault, lagging
from lingsched.analysis.auditing.fitting import Fit
from lingsched.logs.reading import Log
from lingsched.schedule import BaseSchedule


@dataclass(frozen=True)
class Departure:
    """The first row of a log that the plan does not explain."""

    step: int
    logged: float
    planned: float


@dataclass(frozen=True)
class Audit:
    """A log held against a schedule.

    Attributes:
        match: Whether every row is the plan's value, within the log's rounding.
        findings: Each has `kind`, `from_step`, `explanation`, and the numbers of its kind.
        departure: Where it first goes wrong.
        rows: How many were compared.
        remarks: What was allowed for.
    """

    match: bool
    findings: list[Fault]
    departure: Departure | None
    rows: int
    remarks: list[str]


def audit(schedule: BaseSchedule, log: Log) -> Audit:
    """Compares each row with the schedule. A log may number its updates from 0 or from 1.

    The kinds are `frozen`, `scale`, `restart`, `pace` and `lag`, or else `unexplained`.
    """
    plain = Fit(log, schedule.Replayed().curve)
    tries = [(base, *_with_plateau(plain, schedule, base)) for base in (0, 1)]
    base, fit, drops = max(tries, key=lambda t: t[1].reach(lagging, t[0]))
    first, remarks = fit.reach(lagging, base), []
    if drops:
        remarks.append(
            f"DevBased has no history, so its {drops} drop(s) are taken from the log. "
            "Only their sizes and their spacing are checked"
        )
    if first == fit.rows:
        remarks += ["the log trails by exactly 1 step, as when updates are numbered from 1"] * base
        return Audit(True, [], None, fit.rows, remarks)
    step = int(fit.steps[first])
    unexplained = {"kind": "unexplained", "from_step": step, "explanation": "no known fault fits."}
    explained = (found for explain in faults.SIMPLEST_FIRST if (found := explain(fit, first, base)))
    departure = Departure(step, float(fit.rates[first]), float(fit.planned(step - base)))
    return Audit(False, next(explained, [unexplained]), departure, fit.rows, remarks)


def _with_plateau(fit: Fit, schedule: BaseSchedule, base: int) -> tuple[Fit, int]:
    """For a `DevBased` with no records, the drops that the log shows and its rule allows."""
    trackers: list[Any] = [tracker for _, tracker in schedule.Trackers()]
    if len(trackers) != 1 or trackers[0].state.last_step >= 0:
        return fit, 0
    [tracker], fit = trackers, copy.copy(fit)

    def follow(past: curves.Curve) -> None:
        fit.curve = curves.Replay(schedule.curve, {tracker: past})

    steps: list[int] = []
    rule, factors, earliest = tracker.rule, [1.0], 0
    row = fit.reach(lagging, base)
    while (
        0 < row < fit.rows
        and (factor := max(factors[-1] * rule.decay, rule.min_factor)) < factors[-1]
    ):
        earliest = max(earliest + rule.window, fit.steps[row - 1] - base + 1)
        if earliest > fit.steps[row] - base or len(steps) > 1000:
            break
        steps.append(int(fit.steps[row] - base))
        factors.append(factor)
        follow(curves.Constant(factor))
        row = fit.reach(lagging, base, row)
    # Drops that explained no row are not the reason for the departure.
    kept = sum(row == fit.rows or step < fit.steps[row] - base for step in steps)
    follow(curves.table(steps[:kept], factors[: kept + 1]))
    return fit, kept
