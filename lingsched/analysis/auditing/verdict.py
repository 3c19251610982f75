"""Whether a run followed its plan, did not, or left a log that cannot tell."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from lingsched.analysis.auditing import coverage, readings, single_faults
from lingsched.analysis.auditing.coverage import Coverage
from lingsched.analysis.auditing.findings import Diagnosis, Finding
from lingsched.analysis.auditing.readings import Reading
from lingsched.analysis.auditing.segments import Behaviour
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.logs.log import select_rows
from lingsched.logs.notes import ABANDONED, PURGED
from lingsched.plan import sampling
from lingsched.schedule import BaseSchedule

Verdict = Literal["matches", "departs", "cannot tell"]

_WRONG_SCALES = (("twice", 2), ("half", 0.5))
_CUT_OFF = "on a last line that may be cut off, and does not match"


@dataclass(frozen=True)
class Departure:
    """The first row of a log that the plan does not explain, and what the plan has there."""

    step: int
    logged: float
    planned: float


@dataclass(frozen=True)
class Audit:
    """The comparison of a log with a schedule, which `audit` returns.

    Attributes:
        match: Whether every row has the schedule's value, in a log that could have shown a fault.
        findings: What went wrong, or nothing unless the log departs. Each is a dict with `kind`,
            `from_step`, `explanation`, and any number of its kind, as `audit` lists them.
        departure: The first row that does not match, with its `step` and the `logged` and
            `planned` values. None unless the log departs.
        rows: How many rows were compared.
        remarks: What was assumed or noticed, such as that the log numbers its updates from 1.
        left_out: How many rows were not compared, by the reason.
        convention: How the log's numbers were taken, such as `updates are numbered from 0`.
        coverage: How much of the run the rows cover, and whether it ended early.
        doubts: Why the log cannot tell, and what would settle it. Empty if it can.
        first_epoch: In a log by epochs, the number that the run's first epoch was taken to have.
    """

    match: bool
    findings: list[Finding]
    departure: Departure | None
    rows: int
    remarks: list[str]
    left_out: dict[str, int] = field(default_factory=dict)
    convention: str = ""
    coverage: Coverage | None = None
    doubts: list[str] = field(default_factory=list)
    first_epoch: int | None = None

    @property
    def verdict(self) -> Verdict:
        """`matches`, `departs` or `cannot tell`."""
        if self.doubts:
            return "cannot tell"
        return "matches" if self.match else "departs"

    def mostly_abandoned(self) -> list[str]:
        """Those of the doubts that say that the run went back on most of its rows."""
        return [doubt for doubt in self.doubts if ABANDONED in doubt or PURGED in doubt]

    def omissions(self) -> list[str]:
        """Those of the remarks that say which rows were left out, and that the run ended early."""
        sentences = [
            f"{count:,} {'row was' if count == 1 else 'rows were'} left out: {reason}"
            for reason, count in self.left_out.items()
        ]
        return sentences + ([] if self.coverage is None else self.coverage.describe_end())


def compare(
    schedule: BaseSchedule,
    log: Log,
    factor: float = 1,
    diagnose: Callable[[list[Reading], Log], Diagnosis] | None = None,
) -> Audit:
    """Compares a log with `factor` times a schedule.

    A departure has findings only with `diagnose`, which gets the readings and the rows that count.
    """
    counted, found, remarks = read_at_either_rounding(schedule, log, factor)
    if len(counted.steps) < len(log.steps):
        message = f"the last line is left out: it may be cut off, and its {log.rates[-1]:g} departs"
        warnings.warn(message, stacklevel=4)
    reading = found[0]
    doubts = [*log.doubts, *_doubts(schedule, reading)]
    if remarks and _has_one_digit(counted):
        doubts.append(
            "the rates have one significant digit. They depart if they are exact, and match if "
            "they are rounded. Log them with more digits, as by %.3e"
        )
    if log.is_start_unknown and not reading.matches:
        doubts += _doubt_of_start(reading)
    departs = not reading.matches and not doubts
    findings: list[Finding] = []
    if departs and diagnose is not None:
        findings, reading, _, remarks = diagnose(found, counted)
    length = schedule.run.total_steps
    result = Audit(
        match=reading.matches and not doubts,
        findings=findings,
        departure=departure_of(reading) if departs else None,
        rows=len(counted.steps),
        remarks=[*_assumptions(reading), *log.remarks, *remarks, *_on_length(counted, length)],
        left_out=dict(counted.left_out),
        convention=reading.convention,
        coverage=coverage.measure(counted, reading, length),
        doubts=doubts,
        first_epoch=reading.first_epoch,
    )
    return replace(result, remarks=result.remarks + result.omissions())


def _doubts(schedule: BaseSchedule, reading: Reading) -> list[str]:
    """Returns why a log would match a wrong run too, or may depart from a right one."""
    fit = reading.fit
    if not reading.matches:
        has_history = [tracker.state.last_step >= 0 for _, tracker in schedule.Trackers()]
        if len(has_history) == 1 or all(has_history):
            return []
        return [
            "the schedule has several DevBased, so their drops cannot be taken from the log. "
            "Give each the logdir of its metric's history"
        ]
    passing = [name for name, factor in _WRONG_SCALES if reading.of(fit.scaled(factor)).matches]
    if not passing:
        return []
    steps = sampling.sample_steps(fit.curve, sampling.horizon(fit.curve, schedule.run.total_steps))
    if not fit.planned(steps).any():
        return []  # The plan is 0 throughout, as for frozen weights, and so is twice the plan.
    if not fit.expected(slice(None), reading.numbered_from).any():
        return ["the plan is 0 at every logged step, so any peak would match. Give a longer log"]
    return [
        f"the rates are rounded by up to {fit.slack.max():.0e}, so {passing[0]} the plan would "
        "match too. Log them with more digits, as by %.3e"
    ]


def _has_one_digit(log: Log) -> bool:
    assert log.rounding is not None
    return bool((np.abs(log.rates) < 19 * log.rounding)[log.rates != 0].all())


def _doubt_of_start(reading: Reading) -> list[str]:
    """Returns a doubt if the rows are the plan's from some later step, as after a resume."""
    fit = reading.fit
    segments = single_faults.shift(fit, Behaviour(fit.curve, lag=0), row=0)
    if not segments or segments[0].stop < fit.row_count or segments[0].behaviour.lag >= 0:
        return []
    return [
        f"the rates are the plan's from step {fit.steps[0] - segments[0].behaviour.lag:,} on. That "
        "is right if the run was resumed there, which its optimizer does not show. Audit the "
        "trainer's own log to be sure"
    ]


def read_at_either_rounding(
    schedule: BaseSchedule, log: Log, factor: float
) -> tuple[Log, list[Reading], tuple[str, ...]]:
    """`read_complete_rows`, with the possible rounding and a remark if the log matches only so."""
    counted, found = read_complete_rows(schedule, log, factor)
    if found[0].matches or log.possible_rounding is None:
        return counted, found, ()
    as_rounded = replace(log, rounding=log.possible_rounding)
    rounded, found_rounded = read_complete_rows(schedule, as_rounded, factor)
    if not found_rounded[0].matches:
        return counted, found, ()
    remark = (
        "taken as exact, the rates would depart. They match as rounded, by up to "
        f"{log.possible_rounding.max():.0e}. Log more digits to be sure"
    )
    return rounded, found_rounded, (remark,)


def read_complete_rows(
    schedule: BaseSchedule, log: Log, factor: float
) -> tuple[Log, list[Reading]]:
    """The log without an unfinished last line that does not match, and its readings."""
    if len(log.steps) == 0:
        raise ConfigError("has no rows, so there is nothing to compare", "log")
    whole = readings.read(schedule, log, factor)
    if whole[0].matches or not log.ends_in_mid_line or len(log.steps) == 1:
        return log, whole
    finished = replace(select_rows(log, slice(-1)), left_out={**log.left_out, _CUT_OFF: 1})
    # It is read afresh, since `3.0018` for `3.0018e-05` has loosened the slack of every row.
    found = readings.read(schedule, finished, factor)
    if not found[0].matches and _last_row_agrees(whole, found[0]):
        return log, whole
    return finished, found


def _last_row_agrees(whole: list[Reading], like: Reading) -> bool:
    [reading] = [each for each in whole if each.convention == like.convention]
    return not reading.fit.only(slice(-1, None)).departing(reading.numbered_from).any()


def departure_of(reading: Reading) -> Departure:
    """The first row that the plan does not explain, in a reading that does not match."""
    fit = reading.fit
    row = reading.rows_explained
    [planned] = fit.expected(np.array([row]), reading.numbered_from)
    return Departure(step=int(fit.steps[row]), logged=float(fit.rates[row]), planned=float(planned))


def _assumptions(reading: Reading) -> list[str]:
    remarks = []
    if reading.drop_count > 0:
        remarks.append(
            f"DevBased has no history, so its {reading.drop_count} drop(s) are taken from the log. "
            "Only their sizes and their spacing are checked"
        )
    if reading.convention == readings.FROM_ONE:
        if reading.matches:
            remarks.append("the log trails by exactly 1 step, as when updates are numbered from 1")
    elif reading.convention != readings.FROM_ZERO:
        remarks.append(f"the log is read as one in which {reading.convention}")
    return remarks


def _on_length(log: Log, planned: int | None) -> list[str]:
    remarks = []
    if planned is not None and log.steps[-1] > planned:
        remarks.append(f"the log goes on past the run's {planned:,} steps")
    if planned is not None and log.stated_length not in (None, planned):
        remarks.append(
            f"the log gives the run {log.stated_length:,} steps, and the plan {planned:,}"
        )
    return remarks
