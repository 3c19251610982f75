"""Rules on the parts of a schedule that never affect its value."""

import math
from collections.abc import Iterator

import numpy as np

from lingsched import curves
from lingsched.curves import Placement, Role
from lingsched.errors import join
from lingsched.plan import sampling
from lingsched.plan.lint.base import CurveContext, Finding, Timeline, may_be_cut_short, part_label


def _make_finding(step: float, field: str, cause: str) -> Finding:
    return Finding(
        code="unreached",
        severity="warning",
        step=math.ceil(step),
        field=field,
        problem=f"never applies: {cause}",
        fix="Remove it, or move its boundaries.",
    )


def check_unreached_parts(context: CurveContext) -> Iterator[Finding]:
    """Reports each part that never applies, at the step at which it would have begun."""
    for placement, timeline in context.all_placements:
        if may_be_cut_short(placement):
            continue
        if isinstance(placement.curve, curves.Switch):
            yield from _check_empty_parts(context, placement, timeline, placement.curve)
        elif isinstance(placement.curve, curves.Combination):
            yield from _check_dominated_parts(context, placement, timeline, placement.curve)
    for placement, mark in context.required_marks(Role.START):
        if mark.step >= context.run_end and context.lasts_to_run_end(placement):
            yield _make_finding(step=mark.step, field=mark.field, cause=_format_run_end(context))


def _format_run_end(context: CurveContext) -> str:
    return f"the run ends at step {context.run_end:,}"


def _check_empty_parts(
    context: CurveContext, placement: Placement, timeline: Timeline, switch: curves.Switch
) -> Iterator[Finding]:
    if switch.role is not Role.SEAM or not switch.listed:
        return
    has_labels = any(part_label(curve) for curve in switch.curves)
    for index, part in enumerate(switch.parts()):
        start = math.ceil(max(part.start + placement.offset, placement.start))
        stop = min(part.stop + placement.offset, placement.stop)
        if start < stop or (switch.may_be_empty and part.start == part.stop):
            continue
        if part_label(part.curve):
            field = part_label(part.curve)
        elif not has_labels and start > placement.stop:
            # The part has no path of its own, so report the boundary at which it begins.
            field = switch.field.format(index - 1)
        else:
            continue  # The schedule generated this part, for example to hold its last value.
        step = timeline.step_at(start)
        cause = _format_run_end(context) if step >= context.run_end else "it has no steps"
        yield _make_finding(step=step, field=join(placement.path, field), cause=cause)


def _check_dominated_parts(
    context: CurveContext, placement: Placement, timeline: Timeline, combination: curves.Combination
) -> Iterator[Finding]:
    # In a run with no known end, a part may be selected after the steps that were scanned.
    if combination.operation not in ("minimum", "maximum") or not context.has_run_length:
        return
    # A part that follows a dev metric may have any value in the real run, so it is left out.
    known = [child for child in combination.curves if not child.externals]
    if not combination.listed or not known:
        return
    times = context.steps
    if timeline.paces:
        times = np.array([timeline.time_at(step) for step in times.tolist()])
    local_steps = times[(times >= placement.start) & (times < placement.stop)] - placement.offset
    combined = sampling.evaluate(curves.Combination(combination.operation, known), local_steps)
    for child in known:
        # A child with no label is one that the schedule generated.
        if child.label and (sampling.evaluate(child, local_steps) != combined).all():
            yield _make_finding(
                step=timeline.step_at(placement.start),
                field=join(placement.path, child.label),
                cause=f"it is never the {combination.operation}",
            )
