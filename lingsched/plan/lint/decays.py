"""Rules on a rate's decay."""

import math
from collections.abc import Iterator

import numpy as np

from lingsched import curves, schedule
from lingsched.curves import Breakpoint, Placement, Role
from lingsched.errors import join
from lingsched.plan.lint.base import Survey, label_of
from lingsched.plan.lint.finding import Finding

_LONG_REST = 1 / 3
"""The share of a run on a floor that is reported. Recipes rest for less: GPT-3 for an eighth."""

_DESIGNED_FLOORS = {
    schedule.ContinuousSchedule: "min",
    schedule.ExponentialSchedule: "limit",
    schedule.LinearRampupExponentialDecayScaledByNumSplitSchedule: "decay_end",
}
"""Lingvo's exponential decays, and the field that ends each. They are made to rest on a floor until
someone stops the run, whose length is only a cap."""


def decays_cut_short(survey: Survey) -> Iterator[Finding]:
    """A decay that ends after the run."""
    run_end = survey.run_end
    latest_end = run_end + 1 if survey.is_one_update_late else run_end
    for place, mark in survey.binding_marks(Role.DECAY_END):
        if mark.step <= latest_end or not survey.lasts_to_run_end(place):
            continue
        starts = [m.step for m in place.marks() if m.role is Role.START and m.step < mark.step]
        if starts and max(starts) >= run_end:
            continue  # A decay that never begins is `unreached`.
        yield Finding(
            code="decay-cut-short",
            severity="warning",
            step=math.ceil(mark.step),
            field=mark.field,
            problem=f"the run ends at step {run_end:,}, in mid-decay, on {survey.values[-1]:.4g}",
            fix="End the decay with the run: 100% is its last step.",
        )


def decays_that_rise(survey: Survey) -> Iterator[Finding]:
    """A ramp that is meant to be a decay, and ends above where it began."""
    for place, timeline in survey.timed_places:
        node = place.curve
        if not isinstance(node, curves.Ramp | curves.Waves) or node.decay_fields is None:
            continue
        first_field, last_field = node.decay_fields
        if isinstance(node, curves.Ramp):
            (start, first), (_, last) = node.start, node.end
        else:
            start, first, last = node.up, node.high, node.low
        if last > first and start + place.offset < place.stop:
            yield Finding(
                code="decay-rises",
                severity="error",
                step=math.ceil(timeline.step_at(start + place.offset)),
                field=join(place.path, last_field),
                problem=f"{last_field} ({last:.4g}) is above {first_field} ({first:.4g}), "
                "so there is no decay",
                fix=f"Lower {last_field}, which is a rate and not a share of {first_field}.",
            )


def designed_floors(rate: schedule.BaseSchedule, path: str) -> set[str]:
    """The fields that end a decay on a floor by design, in the schedule at `path`."""
    return {
        join(join(path, inner_path), field)
        for inner_path, part in rate.Parts()
        for cls, field in _DESIGNED_FLOORS.items()
        if isinstance(part, cls)
    }


def decay_ends_early(survey: Survey, designed: set[str]) -> Iterator[Finding]:
    """A decay that leaves much of the run on its floor, where no such rest was asked for."""
    if not survey.knows_run_end:
        return
    floor = survey.values[-1]
    off_floor = np.flatnonzero(survey.values != floor)
    if len(off_floor) == 0:
        return
    # A floor of 0 has the code `zero-rate`.
    falls_to_floor = np.finfo(np.float32).tiny <= floor < survey.values[off_floor[-1]]
    if not falls_to_floor:
        return
    step = survey.onset(lambda values: values == floor, off_floor[-1] + 1)
    resting = 1 - step / survey.run_end
    end = _end_of_decay(survey, step)
    if resting < _LONG_REST or end is None or _rest_is_meant(survey, end, step):
        return
    # A decay that would go on after this step has met another part's floor, and not its own.
    if end.field in designed and end.step <= step + 1:
        return
    yield Finding(
        code="decay-ends-early",
        severity="warning",
        step=step,
        field=end.field,
        problem=f"the rate reaches its floor of {floor:.4g} with {resting:.0%} of the run to go",
        fix="Stretch the decay over the run: 100% is its last step.",
    )


def _end_of_decay(survey: Survey, rest: int) -> Breakpoint | None:
    """The end of the decay that comes to rest at that step. The last drop of a table is none."""
    ends = [mark for mark in survey.marks if mark.role is Role.DECAY_END]
    # Rounding, or a floor in another part, may stop the fall before its ramp ends.
    for mark in ends:
        if mark.step > rest - 1:
            return mark
    if rest >= 2 and (np.diff(survey.at([rest - 2, rest - 1, rest])) < 0).all():
        return Breakpoint(rest, survey.field_behind(rest), Role.DECAY_END)
    # A `Held` ramp gets to its last value only with the next period.
    return ends[-1] if ends else None


def _rest_is_meant(survey: Survey, end: Breakpoint, rest: int) -> bool:
    """Whether the plan says what follows the decay, and does not just run out."""
    for mark in survey.marks:
        if mark.role is Role.HOLD or (mark.role is Role.SEAM and mark.step > end.step):
            return True
    for place, timeline in survey.timed_places:
        if isinstance(place.curve, curves.Switch) and place.curve.listed:
            for part in place.curve.parts():
                begins = part.start + place.offset
                if label_of(part.curve) and timeline.time_at(rest - 1) < begins < place.stop:
                    return True
    return False


def cosine_climbs(survey: Survey) -> Iterator[Finding]:
    """A cosine that rises again after its end."""
    for place, timeline in survey.timed_places:
        for climb in _climbs(place):
            step = timeline.step_at(climb.step)
            last_step = timeline.step_at(place.stop) - 1
            if step < last_step:
                yield Finding(
                    code="cosine-climbs",
                    severity="warning",
                    step=math.ceil(step),
                    field=climb.field,
                    problem="the cosine climbs again after its end",
                    fix="Set cyclical: false to hold its last value, or end the run there.",
                )


def _climbs(place: Placement) -> Iterator[Breakpoint]:
    """Where a cosine that has fallen turns to rise."""
    node = place.curve
    if isinstance(node, curves.Ramp) and node.end[1] > node.start[1]:
        yield from (mark for mark in place.marks() if mark.role is Role.REBOUND)
    if isinstance(node, curves.Waves) and node.shape.kind == "cosine":
        # A wave goes from `low` to `high` and back, so one with the two swapped falls first.
        falls_first = node.up > 0 and node.high < node.low
        if falls_first:
            yield Breakpoint(node.up + place.offset, join(place.path, node.field), Role.REBOUND)
