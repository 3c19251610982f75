"""The rule on where one part of a rate hands over to the next."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from lingsched import curves
from lingsched.curves import Breakpoint, Role
from lingsched.plan import sampling
from lingsched.plan.lint.base import Survey
from lingsched.plan.lint.finding import NOTICEABLE, Finding


def jumps(survey: Survey) -> Iterator[Finding]:
    """A rise at a seam that is not a restart."""
    restarts = {math.ceil(mark.step) for mark in survey.marks if mark.role is Role.RESTART}
    only_stairs = set(_smooth_seams_under_holds(survey))
    seams = [
        mark
        for mark in survey.marks
        if mark.role in (Role.SEAM, Role.BRANCH)
        and 0 < mark.step <= survey.length - 1
        and mark not in only_stairs
    ]
    knots = np.array([mark.step for mark in seams], float)
    before_knots = survey.at(sampling.just_before(knots))
    on_knots = survey.at(knots)
    old_rates = survey.at(np.ceil(knots) - 1)
    new_rates = survey.at(np.ceil(knots))
    for index, mark in enumerate(seams):
        step = math.ceil(mark.step)
        old, new = old_rates[index], new_rates[index]
        # The curve must break at the knot, as a steep warm-up does not, and the break must show
        # between two whole steps.
        rise = min(on_knots[index] - before_knots[index], new - old)
        if step not in restarts and rise > NOTICEABLE * abs(new):
            yield Finding(
                code="jump",
                severity="warning",
                step=step,
                field=mark.field,
                problem=f"the rate jumps up from {old:.4g} to {new:.4g}",
                fix="Start the later part where the earlier one ends, as Phases and Branch do.",
            )


def _smooth_seams_under_holds(survey: Survey) -> Iterator[Breakpoint]:
    """A held warm-up climbs in stairs. One that falls on a seam is no jump of the user's making."""
    for place in survey.places:
        if isinstance(place.curve, curves.Hold):
            marks = [mark for inner in place.walk() for mark in inner.marks()]
            knots = np.array([mark.step - place.offset for mark in marks], float)
            before = sampling.evaluate(place.curve.curve, sampling.just_before(knots))
            after = sampling.evaluate(place.curve.curve, knots)
            is_smooth = after - before <= NOTICEABLE * np.abs(after)
            yield from itertools.compress(marks, is_smooth)
