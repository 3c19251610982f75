"""Whether a run followed its plan, and if not, the simplest explanation that fits."""

import warnings
from dataclasses import dataclass, field, replace

import numpy as np

from lingsched.analysis.auditing import coverage, readings
from lingsched.analysis.auditing.coverage import Coverage
from lingsched.analysis.auditing.diagnosis import diagnose
from lingsched.analysis.auditing.faults import Fault
from lingsched.analysis.auditing.readings import Reading
from lingsched.analysis.auditing.variants import Variants
from lingsched.config.loading import ConfigFile
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.logs.log import select_rows
from lingsched.logs.notes import ABANDONED, PURGED
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule
from lingsched.schedule.base import require_schedule

_CUT_OFF = "on a last line that may be cut off, and does not match"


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
        match: Whether every row that counts has the schedule's value, within the log's rounding.
        findings: What went wrong, or nothing if the log matches. Each is a dict with `kind`,
            `from_step`, `explanation`, and any number of its kind, as `audit` lists them.
        departure: The first row that does not match, with its `step` and the `logged` and
            `planned` values. None if the log matches.
        rows: How many rows were compared.
        remarks: What was assumed or noticed, such as that the log numbers its updates from 1.
        left_out: How many rows were not compared, by the reason.
        convention: How the log's numbers were taken, such as `updates are numbered from 0`.
        coverage: How much of the run the rows cover, and whether it ended early.
    """

    match: bool
    findings: list[Fault]
    departure: Departure | None
    rows: int
    remarks: list[str]
    left_out: dict[str, int] = field(default_factory=dict)
    convention: str = ""
    coverage: Coverage | None = None

    def mostly_abandoned(self) -> list[str]:
        """A sentence if the run abandoned more rows than were compared, and otherwise none."""
        count = sum(
            rows for reason, rows in self.left_out.items() if reason.startswith((ABANDONED, PURGED))
        )
        if count <= self.rows:
            return []
        return [
            f"MOST OF THE LOG IS NOT CHECKED: the run abandoned {count:,} rows, and kept only "
            f"{self.rows:,}. To check those, cut the log where it goes back"
        ]

    def omissions(self) -> list[str]:
        """Those of the remarks that say which rows were left out, and that the run ended early."""
        sentences = [
            f"{count:,} {'row was' if count == 1 else 'rows were'} left out: {reason}"
            for reason, count in self.left_out.items()
        ]
        return sentences + ([] if self.coverage is None else self.coverage.describe_end())


def audit(schedule: BaseSchedule, log: Log, *, plan: Plan | None = None) -> Audit:
    """Checks that a run logged a schedule's values, as `lingsched audit` does.

    A row agrees within the rounding of its text, and some errors of float32. The log may number its
    updates or its epochs from 0 or from 1, and a row for an epoch may have its first, last or mean
    rate. If the log departs, the findings are of the simplest kind that explains every row:

    - `frozen`: the value stopped changing, at `rate`.
    - `scale`: it is `factor` times the schedule's.
    - `restart`: the schedule began again.
    - `pace`: the schedule ran at `speed` times its proper pace.
    - `lag`: the run trails by `lag` steps, or leads if that is negative.
    - `field`: the run had another `value` in one `field`. The log matches with the `overrides`,
      and also with each list in `alternatives`.
    - `unexplained`: none of these fits, nor do two that are both certain.

    >>> import numpy as np
    >>> from lingsched import schedule
    >>> p = schedule.Cosine.Params().Set(total_steps=1000)
    >>> s = p.Instantiate()
    >>> steps = np.arange(0, 1000, 50)
    >>> audit(s, Log(steps, s(steps))).match
    True
    >>> [finding] = audit(s, Log(steps, 8 * s(steps))).findings
    >>> finding["kind"], finding["factor"]
    ('scale', 8.0)
    >>> with_floor = p.Set(final_value=0.1).Instantiate()
    >>> audit(s, Log(steps, with_floor(steps))).findings[0]["overrides"]
    ['schedules.learning_rate.final_value=0.1']

    Args:
        schedule: What the run should have followed, such as `plan["learning_rate"]`. If it has one
            `DevBasedSchedule`, and that has no history, the drops are taken from the log.
        log: What the run logged, as `read_log` gives it.
        plan: The plan that has the schedule. With it, the facts of the run are among the fields
            that are tried. Without it, overrides take the schedule to be named `learning_rate`.

    Returns:
        Whether the log matches and, if not, where it departs and why.

    Raises:
        ConfigError: The log has no rows, its rounding has left nothing but zeros, or the schedule
            is not one of the plan's.
    """
    return audit_scaled(require_schedule(schedule), log, plan=plan)


def audit_scaled(
    schedule: BaseSchedule,
    log: Log,
    *,
    plan: Plan | None,
    file: ConfigFile | None = None,
    factor: float = 1,
) -> Audit:
    """`audit`, against `factor` times the schedule of a plan that was loaded from `file`."""
    variants = replace(Variants.of(schedule, plan, file), keeps_epochs=log.epochs is not None)
    counted, found, remarks = read_at_either_rounding(schedule, log, factor)
    if len(counted.steps) < len(log.steps):
        message = f"the last line is left out: it may be cut off, and its {log.rates[-1]:g} departs"
        warnings.warn(message, stacklevel=3)
    reading = found[0]
    faults: list[Fault] = []
    departure = None
    if reading.matches:
        _require_more_than_zeros(schedule, counted, factor)
    else:
        faults, reading, remarks = diagnose(found, variants, by_epoch=log.epochs is not None)
        departure = departure_of(reading)
    length = schedule.run.total_steps
    result = Audit(
        match=departure is None,
        findings=faults,
        departure=departure,
        rows=len(counted.steps),
        remarks=[*_assumptions(reading), *log.remarks, *remarks, *_on_length(counted, length)],
        left_out=dict(counted.left_out),
        convention=reading.convention,
        coverage=coverage.measure(counted, reading, length),
    )
    return replace(result, remarks=result.remarks + result.mostly_abandoned() + result.omissions())


def read_at_either_rounding(
    schedule: BaseSchedule, log: Log, factor: float
) -> tuple[Log, list[Reading], tuple[str, ...]]:
    """`read_what_counts`, with the possible rounding and a remark if the log matches only so."""
    counted, found = read_what_counts(schedule, log, factor)
    if found[0].matches or log.possible_rounding is None:
        return counted, found, ()
    as_rounded = replace(log, rounding=log.possible_rounding)
    rounded, found_rounded = read_what_counts(schedule, as_rounded, factor)
    if not found_rounded[0].matches:
        return counted, found, ()
    remark = (
        "taken as exact, the rates would depart. They match as rounded, by up to "
        f"{log.possible_rounding.max():.0e}. Log more digits to be sure"
    )
    return rounded, found_rounded, (remark,)


def _require_more_than_zeros(schedule: BaseSchedule, log: Log, factor: float) -> None:
    """Refuses a log that matches only since its format writes every planned rate as 0."""
    if log.rates.any() or log.rounding is None:
        return
    if not readings.read(schedule, replace(log, rounding=None), factor)[0].matches:
        raise ConfigError(
            f"is 0 in every row, and its rounding, by up to {log.rounding.max():.0e}, cannot tell "
            "the plan's rates from 0. Log the rate with more digits, as by %.3e",
            log.column or "log",
        )


def read_what_counts(schedule: BaseSchedule, log: Log, factor: float) -> tuple[Log, list[Reading]]:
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
