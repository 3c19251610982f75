"""The few numbers that describe a curve."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lingsched.analysis import sampling
from lingsched.curves import Curve, Role
from lingsched.schedule import BaseSchedule


@dataclass(frozen=True)
class Stretch:
    """The steps from `start` until `stop`, between two breakpoints.

    Attributes:
        start: Its first step.
        stop: The first step after it.
        trend: `rises`, `falls`, `holds` or `varies`.
        first: The value at `start`.
        last: The value at its last step.
        field: The field that ends it, or nothing if the run does.
    """

    start: int
    stop: int
    trend: str
    first: float
    last: float
    field: str


@dataclass(frozen=True)
class Landmarks:
    """A schedule over a run of `steps` updates, the last of which is step `steps - 1`."""

    steps: int
    first: float
    peak: float
    peak_step: int
    last: float
    mean: float
    phases: list[Stretch]


def landmarks(schedule: BaseSchedule, total_steps: int | None = None) -> Landmarks:
    """The first, peak, last and mean values, and the stretches between breakpoints.

    The mean is exact for up to 80,000 steps. Beyond that it comes from a sample of them.
    """
    schedule = schedule.Replayed()
    curve = schedule.curve
    length = sampling.horizon(curve, total_steps)
    steps = sampling.sample(curve, length - 1, count=20_000)
    values = sampling.evaluate(curve, steps)
    peak_step = _peak_step(curve, steps, values)
    with np.errstate(all="ignore"):
        area = np.sum((values[1:] + values[:-1]) * np.diff(steps)) / 2
        mean = float((area + (values[0] + values[-1]) / 2) / length)
    phases = _stretches(curve, steps, values, length)
    first, last = float(values[0]), float(values[-1])
    return Landmarks(length, first, schedule(peak_step), peak_step, last, mean, phases)


def _peak_step(curve: Curve, steps: sampling.Steps, values: sampling.Values) -> int:
    """Closes in on the first highest step, which may lie between samples where two curves cross."""
    while True:
        best = int(np.argmax(np.nan_to_num(values, nan=-np.inf)))
        low, high = steps[max(best - 1, 0)], steps[min(best + 1, len(steps) - 1)]
        finer = np.union1d(low + (high - low) // 64 * np.arange(65), [steps[best], high])
        if high - low <= 128:
            finer = np.arange(low, high + 1)
        if np.isin(finer, steps).all():
            return int(steps[best])
        steps, values = finer, sampling.evaluate(curve, finer)


def _stretches(
    curve: Curve, steps: sampling.Steps, values: sampling.Values, length: int
) -> list[Stretch]:
    fields = {0: "", length: ""}
    # Where several fields meet at a step, the one that ends something names it.
    for mark in sorted(curve.breakpoints(length), key=lambda mark: mark.role is Role.START):
        step = math.ceil(mark.step)
        fields[step] = fields.get(step) or mark.field
    stretches = []
    for start, stop in pairwise(sorted(fields)):
        inside = values[np.searchsorted(steps, start) : np.searchsorted(steps, stop)]
        with np.errstate(all="ignore"):
            change = np.diff(inside)
        rises, falls = bool((change > 0).any()), bool((change < 0).any())
        trend = ("holds", "falls", "rises", "varies")[2 * rises + falls]
        stretches.append(
            Stretch(start, stop, trend, float(inside[0]), float(inside[-1]), fields[stop])
        )
    return stretches
