"""The few numbers that describe a curve."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from lingsched.curves import Curve, Role
from lingsched.errors import join
from lingsched.plan import sampling
from lingsched.plan.profiles import Profile, profile
from lingsched.plan.sampling import StepArray, Values
from lingsched.schedule import BaseSchedule

_Trend = Literal["rises", "falls", "holds", "varies"]

_PLACES_OF_AN_AMOUNT = ("", ".length", ".until", "[0]")
"""A breakpoint names a field, a phase, or a `(step, value)` point. Its step is written here."""


@dataclass(frozen=True)
class Stretch:
    """The steps from `start` until `stop`, between two breakpoints.

    Attributes:
        start: Its first step.
        stop: The first step after it.
        trend: `rises`, `falls`, `holds` or `varies`.
        first: The value at `start`.
        last: The value at its last step.
        field: The field that ends it. Empty if only the end of the run does.
        written: What that field says, if it is an amount such as `5 epochs`. Otherwise empty.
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
    """The outline of a schedule over a run, which `landmarks` returns.

    Attributes:
        steps: The number of updates that it covers. The last of them is step `steps - 1`.
        first: The value at step 0.
        peak: The highest value.
        peak_step: The first step with that value.
        last: The value at the last step.
        mean: The mean value over all steps.
        phases: The stretches between breakpoints, in order. Each runs from its `start` until
            before its `stop`, and from the value `first` to `last`. Its `trend` is `rises`,
            `falls`, `holds` or `varies`. `field` names the field that ends it, and `written` is
            that field's amount, such as `5 epochs`; either may be empty.
        sampled: Whether the run is too long to look at every step. Then `mean` is an estimate, and
            `peak` and each `trend` are what a sample and a search from it found.
    """

    steps: int
    first: float
    peak: float
    peak_step: int
    last: float
    mean: float
    phases: list[Stretch]
    sampled: bool = False


def landmarks(schedule: BaseSchedule, total_steps: int | None = None) -> Landmarks:
    """Outlines a schedule by its main values and its phases, as `lingsched show` does.

    Up to a million steps, every one is looked at. Beyond that, the result is marked as `sampled`.

    >>> from lingsched import schedule
    >>> s = schedule.LinearRampupDecay.Params().Set(peak=20, end=100).Instantiate()
    >>> outline = landmarks(s, total_steps=100)
    >>> outline.peak, outline.peak_step
    (1.0, 20)
    >>> [(phase.stop, phase.trend) for phase in outline.phases]
    [(20, 'rises'), (100, 'falls')]

    Args:
        schedule: An instantiated schedule, with no part in raw TensorFlow or JAX.
        total_steps: The run's length, such as `plan.total_steps`. By default, a little past the
            last breakpoint, or 100,000 if there is none.

    Returns:
        The first, peak, last and mean values, and the stretches between breakpoints.
    """
    schedule = schedule.Replayed()
    length = sampling.horizon(schedule.curve, total_steps)
    return landmarks_of(schedule, profile(schedule.curve, length))


def landmarks_of(schedule: BaseSchedule, seen: Profile) -> Landmarks:
    """The same for a replayed schedule, whose profile is at hand."""
    return Landmarks(
        steps=seen.length,
        first=float(seen.values[0]),
        peak=schedule(seen.peak_step),
        peak_step=seen.peak_step,
        last=float(seen.values[-1]),
        mean=seen.mean,
        phases=_stretches(schedule, seen.steps, seen.values, seen.length),
        sampled=not seen.sample.is_complete,
    )


def _stretches(
    schedule: BaseSchedule, steps: StepArray, values: Values, length: int
) -> list[Stretch]:
    fields = _fields_by_step(schedule.curve, length)
    amounts = {
        join(path, field): amount
        for path, part in schedule.Parts()
        for field, amount in part.written.items()
    }
    stretches = []
    for start, stop in pairwise(sorted(fields)):
        inside = values[np.searchsorted(steps, start) : np.searchsorted(steps, stop)]
        stretches.append(
            Stretch(
                start=start,
                stop=stop,
                trend=_trend(inside),
                first=float(inside[0]),
                last=float(inside[-1]),
                field=fields[stop],
                written=_amount_in(fields[stop], amounts),
            )
        )
    return stretches


def _fields_by_step(curve: Curve, length: int) -> dict[int, str]:
    """Each step at which a stretch begins or ends, with the field that put it there, if any."""
    fields = {0: "", length: ""}
    # Where several fields meet at a step, one that ends something is preferred, so starts go last.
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


def _amount_in(field: str, amounts: dict[str, str]) -> str:
    for place in _PLACES_OF_AN_AMOUNT:
        if field + place in amounts:
            return amounts[field + place]
    return ""
