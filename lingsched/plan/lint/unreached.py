"""The rule on the parts of a schedule that never decide its value."""

import math
from collections.abc import Iterator

import numpy as np

from lingsched import curves
from lingsched.curves import Placement, Role
from lingsched.errors import join
from lingsched.plan import sampling
from lingsched.plan.lint.base import Survey, label_of, may_be_cut_short
from lingsched.plan.lint.finding import Finding
from lingsched.plan.lint.timelines import Timeline


def _unreached(step: float, field: str, cause: str) -> Finding:
    return Finding(
        code="unreached",
        severity="warning",
        step=math.ceil(step),
        field=field,
        problem=f"never applies: {cause}",
        fix="Remove it, or move its boundaries.",
    )


def unreached_parts(survey: Survey) -> Iterator[Finding]:
    """Each such part, at the step at which it would have begun."""
    for place, timeline in survey.timed_places:
        if may_be_cut_short(place):
            continue
        if isinstance(place.curve, curves.Switch):
            yield from _parts_with_no_steps(survey, place, timeline, place.curve)
        elif isinstance(place.curve, curves.Combination):
            yield from _parts_that_never_win(survey, place, timeline, place.curve)
    for place, mark in survey.binding_marks(Role.START):
        if mark.step >= survey.run_end and survey.lasts_to_run_end(place):
            yield _unreached(step=mark.step, field=mark.field, cause=_after_the_run(survey))


def _after_the_run(survey: Survey) -> str:
    return f"the run ends at step {survey.run_end:,}"


def _parts_with_no_steps(
    survey: Survey, place: Placement, timeline: Timeline, switch: curves.Switch
) -> Iterator[Finding]:
    if switch.role is not Role.SEAM or not switch.listed:
        return
    has_labels = any(label_of(curve) for curve in switch.curves)
    for index, part in enumerate(switch.parts()):
        start = math.ceil(max(part.start + place.offset, place.start))
        stop = min(part.stop + place.offset, place.stop)
        if start < stop or (switch.may_be_empty and part.start == part.stop):
            continue
        if label_of(part.curve):
            field = label_of(part.curve)
        elif not has_labels and start > place.stop:
            # The part has no path of its own, so the boundary that begins it stands for it.
            field = switch.field.format(index - 1)
        else:
            continue  # The schedule added this part itself, as when it holds its last value.
        step = timeline.step_at(start)
        cause = _after_the_run(survey) if step >= survey.run_end else "it has no steps"
        yield _unreached(step=step, field=join(place.path, field), cause=cause)


def _parts_that_never_win(
    survey: Survey, place: Placement, timeline: Timeline, combination: curves.Combination
) -> Iterator[Finding]:
    # In a run with no known end, a part may win after the steps that were surveyed.
    if combination.operation not in ("minimum", "maximum") or not survey.knows_run_end:
        return
    # What follows a dev metric may take any value in the real run: it may win, or let another win.
    known = [child for child in combination.curves if not child.externals]
    if not combination.listed or not known:
        return
    times = survey.steps
    if timeline.paces:
        times = np.array([timeline.time_at(step) for step in times.tolist()])
    own_steps = times[(times >= place.start) & (times < place.stop)] - place.offset
    combined = sampling.evaluate(curves.Combination(combination.operation, known), own_steps)
    for child in known:
        # A child with no label is one that the schedule added itself.
        if child.label and (sampling.evaluate(child, own_steps) != combined).all():
            yield _unreached(
                step=timeline.step_at(place.start),
                field=join(place.path, child.label),
                cause=f"it is never the {combination.operation}",
            )
