"""The ways in which a log's numbers may stand for the plan's steps, and how far each one holds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lingsched.analysis.auditing import epochs
from lingsched.analysis.auditing.drops import with_logged_drops
from lingsched.analysis.auditing.fitting import Fit
from lingsched.logs import Log
from lingsched.schedule import BaseSchedule

FROM_ZERO = "updates are numbered from 0"
FROM_ONE = "updates are numbered from 1"

_ROWS_FOR_A_NUMBERING = 2
"""Across a resume, each numbering must be needed by this many rows, so that no spike passes."""

_MAX_RESUMES = 100


class Reading(NamedTuple):
    """A log as one convention reads it.

    Attributes:
        fit: The rows at the steps that the convention gives them, and the plan's curve.
        numbered_from: What to take from those steps to get the plan's.
        convention: The convention in words.
        drop_count: How many drops of a `DevBased` were taken from the log.
        rows_explained: How many rows agree with the plan before the first that does not.
        first_epoch: In a log by epochs, the number that the run's first one has.
    """

    fit: Fit
    numbered_from: int
    convention: str
    drop_count: int
    rows_explained: int
    first_epoch: int | None = None

    @property
    def matches(self) -> bool:
        """Whether every row agrees with the plan."""
        return self.rows_explained == self.fit.row_count

    def of(self, fit: Fit) -> "Reading":
        """The same convention, with other rows or another curve."""
        explained = fit.first_mismatch(self.numbered_from)
        return self._replace(fit=fit, rows_explained=explained)


def read(schedule: BaseSchedule, log: Log, factor: float = 1) -> list[Reading]:
    """A reading under which the log is `factor` times the schedule, or else all, the best first."""
    fit = Fit(log, schedule.Replayed().curve).scaled(factor)
    readings = []
    for placed, numbered_from, convention, first_epoch in _conventions(fit, log):
        with_drops, drop_count = with_logged_drops(placed, schedule, numbered_from)
        explained = with_drops.first_mismatch(numbered_from)
        reading = Reading(with_drops, numbered_from, convention, drop_count, explained, first_epoch)
        if reading.matches:
            return [reading]
        readings.append(reading)
    readings = best_first(readings)
    if log.epochs is None:
        joined = _across_resumes(readings[0], log)
        if joined is not None:
            return [joined]
    return readings


def best_first(readings: list[Reading]) -> list[Reading]:
    """By how far they follow the plan. Those that tie keep their order."""
    return sorted(readings, key=lambda reading: -reading.rows_explained)


def _conventions(fit: Fit, log: Log) -> Iterator[tuple[Fit, int, str, int | None]]:
    if log.epochs is not None:
        for placed, convention, first_epoch in epochs.conventions(fit, log.epochs):
            yield placed, 0, convention, first_epoch
    else:
        yield fit, 0, FROM_ZERO, None
        yield fit, 1, FROM_ONE, None


def _across_resumes(reading: Reading, log: Log) -> Reading | None:
    """A reading that matches, in which the numbering changes between 0 and 1 at each resume."""
    fit = reading.fit
    numbering = reading.numbered_from
    start = 0
    stop = reading.rows_explained
    stretches: list[tuple[int, int, int]] = []
    while len(stretches) <= _MAX_RESUMES:
        following = fit.first_mismatch(1 - numbering, stop)
        if following == stop < fit.row_count:
            return None
        needing = start + np.flatnonzero(fit.only(slice(start, stop)).departing(1 - numbering))
        if len(needing) < _ROWS_FOR_A_NUMBERING:
            return None
        stretches.append((start, stop, numbering))
        if stop == fit.row_count:
            return _joined(reading, stretches)
        # Falling behind by a step is also what a skipped update does, so that needs evidence.
        if numbering == 0 and not _shows_resume(log, int(needing[-1]), stop):
            return None
        start, stop, numbering = stop, following, 1 - numbering
    return None


def _shows_resume(log: Log, before: int, after: int) -> bool:
    """Whether the log itself shows that the run was resumed between these two rows."""
    gaps = np.diff(log.steps)
    skips_a_number = (gaps[before:after] == np.median(gaps) + 1).any()
    went_back = any(log.steps[before] < step <= log.steps[after] for step in log.rollbacks)
    return bool(skips_a_number or went_back)


def _joined(reading: Reading, stretches: list[tuple[int, int, int]]) -> Reading:
    """The reading in which each stretch of rows, from a start to a stop, has its own numbering."""
    logged = reading.fit.steps
    steps = np.concatenate([logged[start:stop] - first for start, stop, first in stretches])
    changes = [f"from {first} by step {logged[start]:,}" for start, _, first in stretches[1:]]
    convention = f"{reading.convention}, and {', then '.join(changes)}, as across a resume"
    return Reading(reading.fit.placed(steps), 0, convention, reading.drop_count, len(steps))
