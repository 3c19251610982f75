"""Rules on a rate's decay."""

import math
from collections.abc import Iterator

import numpy as np

from lingsched import curves, schedule
from lingsched.curves import Breakpoint, Placement, Role
from lingsched.errors import join
from lingsched.plan.lint.base import CurveContext, Finding, ScheduleContext, part_label, ramp_start

_MAX_FRACTION_ON_FLOOR = 1 / 3
"""Report a run that spends this fraction of its steps on a floor. GPT-3's spends an eighth."""

_DESIGNED_FLOORS = {
    schedule.ContinuousSchedule: "min",
    schedule.ExponentialSchedule: "limit",
    schedule.LinearRampupExponentialDecayScaledByNumSplitSchedule: "decay_end",
}
"""Lingvo's exponential decays, and the field that ends each. They are designed to stay on a
floor until someone stops the run, whose length is only an upper bound."""


def check_decay_cut_short(context: CurveContext) -> Iterator[Finding]:
    """Reports a decay that ends after the run."""
    run_end = context.run_end
    latest_end = run_end + 1 if context.is_one_update_late else run_end
    for placement, mark in context.required_marks(Role.DECAY_END):
        if mark.step <= latest_end or not context.lasts_to_run_end(placement):
            continue
        start = ramp_start(placement, mark)
        if start is not None and start >= run_end:
            continue  # A decay that never begins is `unreached`.
        yield Finding(
            code="decay-cut-short",
            severity="warning",
            step=math.ceil(mark.step),
            field=mark.field,
            problem=f"the run ends at step {run_end:,}, in mid-decay, on {context.values[-1]:.4g}",
            fix="End the decay with the run: 100% is its last step.",
        )


def check_decay_rises(context: CurveContext) -> Iterator[Finding]:
    """Reports a decay whose final value is above its initial value."""
    for placement, timeline in context.all_placements:
        node = placement.curve
        if not isinstance(node, curves.Ramp | curves.Waves) or node.decay_fields is None:
            continue
        first_field, last_field = node.decay_fields
        if isinstance(node, curves.Ramp):
            (start, first), (_, last) = node.start, node.end
        else:
            start, first, last = node.up, node.high, node.low
        if last > first and start + placement.offset < placement.stop:
            yield Finding(
                code="decay-rises",
                severity="error",
                step=math.ceil(timeline.step_at(start + placement.offset)),
                field=join(placement.path, last_field),
                problem=f"{last_field} ({last:.4g}) is above {first_field} ({first:.4g}), "
                "so there is no decay",
                fix=f"Lower {last_field}, which is a rate and not a fraction of {first_field}.",
            )


def check_decay_ends_early(context: ScheduleContext) -> Iterator[Finding]:
    """Reports a decay that leaves much of the run on its floor, unless the plan asks for that."""
    if not context.has_run_length:
        return
    floor = context.values[-1]
    off_floor = np.flatnonzero(context.values != floor)
    if len(off_floor) == 0:
        return
    # A floor of 0 has the code `zero-rate`.
    falls_to_floor = np.finfo(np.float32).tiny <= floor < context.values[off_floor[-1]]
    if not falls_to_floor:
        return
    step = context.find_onset(lambda values: values == floor, off_floor[-1] + 1)
    fraction_on_floor = 1 - step / context.run_end
    end = _find_decay_end(context, step)
    if end is None or _floor_is_explicit(context, end, step):
        return
    # A length that includes the warm-up has been given as the run less the warm-up.
    warmups = [mark.step for mark in context.marks if mark.role is Role.WARMUP_END]
    is_short_by_warmup = any(
        steps > 1 and abs(end.step + steps - context.run_end) < 1 for steps in warmups[:1]
    )
    if fraction_on_floor < _MAX_FRACTION_ON_FLOOR and not is_short_by_warmup:
        return
    floors_by_design = {
        join(join(context.path, path), field)
        for path, part in context.plan[context.name].Parts()
        for cls, field in _DESIGNED_FLOORS.items()
        if isinstance(part, cls)
    }
    # A decay that would continue after this step has hit another part's floor, and not its own.
    if end.field in floors_by_design and end.step <= step + 1:
        return
    yield Finding(
        code="decay-ends-early",
        severity="warning",
        step=step,
        field=end.field,
        problem=f"the rate reaches its floor of {floor:.4g} "
        + (
            "exactly one warm-up before the run ends"
            if is_short_by_warmup
            else f"with {fraction_on_floor:.0%} of the run to go"
        ),
        fix="Stretch the decay over the run: 100% is its last step.",
    )


def _find_decay_end(context: CurveContext, floor_step: int) -> Breakpoint | None:
    """Returns the end of the decay that reaches its floor at `floor_step`, or None for a jump."""
    ends = [mark for mark in context.marks if mark.role is Role.DECAY_END]
    # Rounding, or a floor in another part, may stop the fall before its ramp ends.
    for mark in ends:
        if mark.step > floor_step - 1:
            return mark
    # A formula marks no end. Two falling steps in a row distinguish its decay from a jump.
    last_steps = [floor_step - 2, floor_step - 1, floor_step]
    if floor_step >= 2 and (np.diff(context.at(last_steps)) < 0).all():
        return Breakpoint(floor_step, context.field_at(floor_step), Role.DECAY_END)
    # A `Held` ramp reaches its last value only with the next period.
    return ends[-1] if ends else None


def _floor_is_explicit(context: CurveContext, end: Breakpoint, floor_step: int) -> bool:
    """Returns whether the plan explicitly says what follows the decay."""
    for mark in context.marks:
        if mark.role is Role.HOLD or (mark.role is Role.SEAM and mark.step > end.step):
            return True
    for placement, timeline in context.all_placements:
        if isinstance(placement.curve, curves.Switch) and placement.curve.listed:
            for part in placement.curve.parts():
                start = part.start + placement.offset
                is_on_floor = timeline.time_at(floor_step - 1) < start < placement.stop
                if is_on_floor and part_label(part.curve):
                    return True
    return False


def check_cosine_climbs(context: CurveContext) -> Iterator[Finding]:
    """Reports a cosine that rises again after its end."""
    for placement, timeline in context.all_placements:
        for rebound in _find_rebounds(placement):
            step = timeline.step_at(rebound.step)
            last_step = timeline.step_at(placement.stop) - 1
            if step < last_step:
                yield Finding(
                    code="cosine-climbs",
                    severity="warning",
                    step=math.ceil(step),
                    field=rebound.field,
                    problem="the cosine climbs again after its end",
                    fix="Set cyclical: false to hold its last value, or end the run there.",
                )


def _find_rebounds(placement: Placement) -> Iterator[Breakpoint]:
    """Yields the steps at which a cosine that has decayed starts to rise."""
    node = placement.curve
    if isinstance(node, curves.Ramp) and node.end[1] > node.start[1]:
        yield from (mark for mark in placement.marks() if mark.role is Role.REBOUND)
    if isinstance(node, curves.Waves) and node.shape.kind == "cosine":
        # A wave goes from `low` to `high` and back, so one with the two swapped falls first.
        falls_first = node.up > 0 and node.high < node.low
        if falls_first:
            field = join(placement.path, node.field)
            yield Breakpoint(node.up + placement.offset, field, Role.REBOUND)
