"""Finds the parts of a schedule that never decide its value.

Nodes do not say whether the user wrote them, so these rules go by the names of fields and labels.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from lingsched import curves
from lingsched.analysis import sampling
from lingsched.analysis.survey import Survey
from lingsched.curves import Placement, Role
from lingsched.errors import join


class Unreached(NamedTuple):
    """A part that never applies, with the step at which it would have begun."""

    step: float
    field: str
    cause: str


def find(survey: Survey) -> Iterator[Unreached]:
    """Each such part."""
    for place in survey.binding_places:
        if isinstance(place.curve, curves.Switch):
            yield from _parts_with_no_steps(survey, place, place.curve)
        elif isinstance(place.curve, curves.Combination):
            yield from _parts_that_never_win(survey, place, place.curve)
    for place, mark in survey.binding_marks(Role.START):
        if mark.step >= survey.run_end and survey.lasts_to_run_end(place):
            yield Unreached(step=mark.step, field=mark.field, cause=_after_the_run(survey))


def _after_the_run(survey: Survey) -> str:
    return f"the run ends at step {survey.run_end:,}"


def _parts_with_no_steps(
    survey: Survey, place: Placement, switch: curves.Switch
) -> Iterator[Unreached]:
    # A switch on a single field, such as `warmup`, has no list from which to remove a part.
    comes_from_list = "[" in switch.field
    if switch.role is not Role.SEAM or not comes_from_list:
        return
    for index, part in enumerate(switch.parts()):
        start = math.ceil(max(part.start + place.offset, place.start))
        stop = min(part.stop + place.offset, place.stop)
        if start < stop:
            continue
        label = _label(part.curve)
        if label.startswith("phases") and part.start == part.stop:
            continue  # A phase may have a length of 0, as when a warm-up is turned off.
        if label:
            field = label
        elif switch.field.startswith("boundaries") and start > place.stop:
            # The part has no path of its own, so the boundary that begins it stands for it.
            field = switch.field.format(index - 1)
        else:
            continue  # The schedule added this part itself, as when it holds its last value.
        cause = _after_the_run(survey) if start >= survey.run_end else "it has no steps"
        yield Unreached(step=start, field=join(place.path, field), cause=cause)


def _label(curve: curves.Curve) -> str:
    """A part's path within its parent. `PiecewiseSchedule` puts a `Shift` around each part."""
    if isinstance(curve, curves.Shift):
        return curve.curve.label
    return curve.label


def _parts_that_never_win(
    survey: Survey, place: Placement, combination: curves.Combination
) -> Iterator[Unreached]:
    # In a run with no known end, a part may win after the steps that were surveyed.
    if combination.operation not in ("minimum", "maximum") or not survey.knows_run_end:
        return
    applies = (survey.steps >= place.start) & (survey.steps < place.stop)
    own_steps = survey.steps[applies] - place.offset
    combined = sampling.evaluate(combination, own_steps)
    for child in combination.curves:
        # Any other child is a schedule's own bound, such as `final`, which need not be reached.
        is_listed = child.label.startswith("schedules")
        # What follows a dev metric or raw framework code may win in the real run.
        if not is_listed or child.externals:
            continue
        if (sampling.evaluate(child, own_steps) != combined).all():
            yield Unreached(
                step=place.start,
                field=join(place.path, child.label),
                cause=f"it is never the {combination.operation}",
            )
