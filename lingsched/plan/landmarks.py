"""Summarises a schedule: its first, peak, last and mean values, and its phases."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from lingsched.curves import Curve, Role
from lingsched.errors import join
from lingsched.plan.sampling import CurveScan, Values
from lingsched.schedule import BaseSchedule

_Trend = Literal["rises", "falls", "holds", "varies"]

_AMOUNT_SUFFIXES = ("", ".length", ".until", "[0]")
"""A breakpoint's path names a field, a phase or a point. Adding one of these gives its amount."""


@dataclass(frozen=True)
class PhaseSummary:
    """A summary of the steps between two breakpoints.

    Attributes:
        start: The phase's first step.
        stop: The first step after the phase.
        trend: `rises`, `falls`, `holds` or `varies`.
        first: The value at `start`.
        last: The value at step `stop - 1`.
        field: The field that ends the phase. Empty if only the end of the run does.
        written: That field's text, if it is an amount such as `5 epochs`. Otherwise empty.
    """

    start: int
    stop: int
    trend: _Trend
    first: float
    last: float
    field: str
    written: str


@dataclass(frozen=True)
class Landmarks:
    """A summary of a schedule over a run, which `landmarks` returns.

    Attributes:
        steps: The number of updates that it covers. The last of them is step `steps - 1`.
        first: The value at step 0.
        peak: The maximum value.
        peak_step: The first step with that value.
        last: The value at the last step.
        mean: The mean value over all steps.
        phases: The intervals between breakpoints, in order. Each runs from its `start` until
            before its `stop`, and from the value `first` to `last`. Its `trend` is `rises`,
            `falls`, `holds` or `varies`. `field` names the field that ends it, and `written` is
            that field's amount, such as `5 epochs`; either may be empty.
        sampled: Whether the run is too long to evaluate every step. Then `mean` is an estimate, and
            `peak` and each `trend` come from a sample and a local search.
    """

    steps: int
    first: float
    peak: float
    peak_step: int
    last: float
    mean: float
    phases: list[PhaseSummary]
    sampled: bool = False


def landmarks(schedule: BaseSchedule, total_steps: int | None = None) -> Landmarks:
    """Summarises a schedule by its main values and its phases, as `lingsched show` does.

    Up to a million steps, every step is evaluated. Beyond that, the result is marked as `sampled`.

    >>> from lingsched import schedule
    >>> s = schedule.LinearRampupDecay.Params().Set(peak=20, end=100).Instantiate()
    >>> summary = landmarks(s, total_steps=100)
    >>> summary.peak, summary.peak_step
    (1.0, 20)
    >>> [(phase.stop, phase.trend) for phase in summary.phases]
    [(20, 'rises'), (100, 'falls')]

    Args:
        schedule: An instantiated schedule, with no part in raw TensorFlow or JAX.
        total_steps: The run's length, such as `plan.total_steps`. By default, a little past the
            last breakpoint, or 100,000 if there is none.

    Returns:
        The first, peak, last and mean values, and the phases between breakpoints.
    """
    schedule = schedule.Replayed()
    return landmarks_from_scan(schedule, CurveScan(schedule.curve, total_steps))


def landmarks_from_scan(schedule: BaseSchedule, scan: CurveScan) -> Landmarks:
    """Returns the landmarks of a replayed schedule whose curve has already been scanned."""
    return Landmarks(
        steps=scan.length,
        first=float(scan.values[0]),
        peak=schedule(scan.peak_step),
        peak_step=scan.peak_step,
        last=float(scan.values[-1]),
        mean=scan.mean,
        phases=_summarise_phases(schedule, scan),
        sampled=not scan.sample.is_complete,
    )


def _summarise_phases(schedule: BaseSchedule, scan: CurveScan) -> list[PhaseSummary]:
    fields = _boundary_fields(schedule.curve, scan.length)
    amounts = {
        join(path, field): amount
        for path, part in schedule.Parts()
        for field, amount in part.written.items()
    }
    phases = []
    for start, stop in pairwise(sorted(fields)):
        values = scan.values[np.searchsorted(scan.steps, start) : np.searchsorted(scan.steps, stop)]
        paths = [fields[stop] + suffix for suffix in _AMOUNT_SUFFIXES]
        phases.append(
            PhaseSummary(
                start=start,
                stop=stop,
                trend=_trend(values),
                first=float(values[0]),
                last=float(values[-1]),
                field=fields[stop],
                written=next((amounts[path] for path in paths if path in amounts), ""),
            )
        )
    return phases


def _boundary_fields(curve: Curve, length: int) -> dict[int, str]:
    """Maps each step at which a phase begins or ends to the field that sets it, if any."""
    fields = {0: "", length: ""}
    # Where several fields meet at a step, prefer one that ends a ramp: sort the starts last.
    for mark in sorted(curve.breakpoints(length), key=lambda mark: mark.role is Role.START):
        step = math.ceil(mark.step)
        if not fields.get(step):
            fields[step] = mark.field
    return fields


def _trend(values: Values) -> _Trend:
    with np.errstate(all="ignore"):
        changes = np.diff(values)
    rises = (changes > 0).any()
    falls = (changes < 0).any()
    if rises and falls:
        return "varies"
    if rises:
        return "rises"
    if falls:
        return "falls"
    return "holds"
