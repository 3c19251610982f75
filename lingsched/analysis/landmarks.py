"""The few numbers that describe a curve."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lingsched.analysis import sampling
from lingsched.curves import Curve, Role
from lingsched.errors import join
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
        written: What that field says, if it is an amount such as `5 epochs`.
    """

    start: int
    stop: int
    trend: str
    first: float
    last: float
    field: str
    written: str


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
    peak_step = sampling.highest(lambda t: sampling.evaluate(curve, t), steps)
    with np.errstate(all="ignore"):
        area = np.sum((values[1:] + values[:-1]) * np.diff(steps)) / 2
        mean = float((area + (values[0] + values[-1]) / 2) / length)
    written = {
        join(path, field): amount
        for path, part in schedule.Parts()
        for field, amount in part.written.items()
    }
    phases = _stretches(curve, steps, values, length, written)
    first, last = float(values[0]), float(values[-1])
    return Landmarks(length, first, schedule(peak_step), peak_step, last, mean, phases)


def _stretches(
    curve: Curve,
    steps: sampling.Steps,
    values: sampling.Values,
    length: int,
    written: dict[str, str],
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
        ends, field = (float(inside[0]), float(inside[-1])), fields[stop]
        said = (written.get(field + tail) for tail in ("", ".length", ".until", "[0]"))
        stretches.append(Stretch(start, stop, trend, *ends, field, next(filter(None, said), "")))
    return stretches
