"""Rules on a schedule's values: their range, zeros and jumps."""

import itertools
import math
import operator
from collections.abc import Iterator

import numpy as np

from lingsched import curves
from lingsched.curves import Breakpoint, Role
from lingsched.hyperparams.fields import Field
from lingsched.optim.settings import Fields
from lingsched.plan import sampling
from lingsched.plan.lint.base import MIN_RELATIVE_CHANGE, CurveContext, Finding, ScheduleContext
from lingsched.plan.sampling import Mask, Values
from lingsched.schedule.purpose import Purpose

_OPTIMIZER_FIELDS = Fields()._fields
_UNIT_INTERVAL = Field(None, doc="", bounds=(("ge", 0), ("le", 1)))
_BOUNDS_BY_PURPOSE = {
    Purpose.DECAY: ("a weight decay", _OPTIMIZER_FIELDS["weight_decay"]),
    # A moving average outside the optimizer may end frozen, at 1, as BYOL's teacher does.
    Purpose.MOMENTUM: ("a momentum", _UNIT_INTERVAL),
    Purpose.PROBABILITY: ("a probability", _UNIT_INTERVAL),
}


def check_not_finite(context: CurveContext) -> Iterator[Finding]:
    """Reports a NaN, or a value that overflows float32."""
    step = context.find_first(sampling.is_not_finite)
    if step is None:
        return
    [value] = context.at([step])
    yield Finding(
        code="not-finite",
        severity="error",
        step=step,
        field=context.field_at(step),
        problem=f"the value is {value:.4g}, which is not finite in float32",
        fix="Bound it, or slow its growth.",
    )


def check_negative(context: CurveContext) -> Iterator[Finding]:
    """Reports a rate below 0."""
    step = context.find_first(sampling.is_negative)
    if step is None:
        return
    yield Finding(
        code="negative",
        severity="error",
        step=step,
        field=context.field_at(step),
        problem=f"the rate is negative, down to {np.nanmin(context.values):.4g}",
        fix="End on 0 or above.",
    )


def check_out_of_range(context: ScheduleContext) -> Iterator[Finding]:
    """Reports a value outside the bounds of the fields that it drives, or else of its purpose."""
    driven = context.plan.fields_driven_by(context.name)
    for name in driven:
        if name != "learning_rate":  # A rate has the code `negative`.
            yield from _check_bounds(context, name, _OPTIMIZER_FIELDS[name])
    if not driven and context.purpose in _BOUNDS_BY_PURPOSE:
        yield from _check_bounds(context, *_BOUNDS_BY_PURPOSE[context.purpose])


def _check_bounds(context: CurveContext, label: str, field: Field) -> Iterator[Finding]:
    def is_outside(values: Values) -> Mask:
        # A bound is named after its operator, such as `ge`. A NaN is left to `check_not_finite`.
        within = [getattr(operator, name)(values, limit) for name, limit in field.bounds]
        return np.asarray(~np.all(within, axis=0) & ~np.isnan(values))

    step = context.find_first(is_outside)
    if step is None:
        return
    outside = context.values[is_outside(context.values)]
    worst = outside[np.argmax(np.abs(outside))]
    yield Finding(
        code="out-of-range",
        severity="error",
        step=step,
        field=context.field_at(step),
        problem=f"the value reaches {worst:.6g}, and {label} must be {field.describe_bounds()}",
        fix="Keep it within those bounds.",
    )


def check_zero_rate(context: CurveContext) -> Iterator[Finding]:
    """Reports a rate of 0 for two consecutive steps or more."""
    zero = sampling.is_zero(context.values)
    # A single 0 is normal, since a warm-up may begin at 0 and a decay may end there.
    consecutive = zero[:-1] & zero[1:]
    if context.is_one_update_late:
        consecutive[:1] = False
    indices = np.flatnonzero(consecutive)
    if len(indices) == 0:
        return
    index = indices[0]
    nonzero_later = context.steps[index:][~zero[index:]]
    if len(nonzero_later) > 0:
        until = f"step {nonzero_later[0]:,}"
    elif context.has_run_length or index == 0:
        until = "the end of the run"
    else:
        return  # The run's length is unknown, so it may well end where its decay reaches 0.
    step = context.find_onset(sampling.is_zero, index)
    yield Finding(
        code="zero-rate",
        severity="error" if zero.all() else "warning",
        step=step,
        field=context.field_at(step),
        problem=f"the rate is 0 until {until}, so those updates change nothing",
        fix="Stretch the schedule over the run, or keep it above 0.",
    )


def check_jumps(context: CurveContext) -> Iterator[Finding]:
    """Reports an upward jump at a boundary between two parts, unless it is a restart."""
    restarts = {math.ceil(mark.step) for mark in context.marks if mark.role is Role.RESTART}
    exempt = set(_continuous_marks_inside_holds(context))
    boundaries = [
        mark
        for mark in context.marks
        if mark.role in (Role.SEAM, Role.BRANCH)
        and 0 < mark.step <= context.length - 1
        and mark not in exempt
    ]
    knots = np.array([mark.step for mark in boundaries], float)
    before_knots = context.at(sampling.just_before(knots))
    on_knots = context.at(knots)
    old_rates = context.at(np.ceil(knots) - 1)
    new_rates = context.at(np.ceil(knots))
    for index, mark in enumerate(boundaries):
        step = math.ceil(mark.step)
        old, new = old_rates[index], new_rates[index]
        # The curve must be discontinuous at the knot, which a steep warm-up is not, and the jump
        # must also show between two integer steps.
        rise = min(on_knots[index] - before_knots[index], new - old)
        if step not in restarts and rise > MIN_RELATIVE_CHANGE * abs(new):
            yield Finding(
                code="jump",
                severity="warning",
                step=step,
                field=mark.field,
                problem=f"the rate jumps up from {old:.4g} to {new:.4g}",
                fix="Start the later part where the earlier one ends, as Phases and Branch do.",
            )


def _continuous_marks_inside_holds(context: CurveContext) -> Iterator[Breakpoint]:
    """Yields the breakpoints inside a `Hold` at which its child does not jump.

    A `Hold` turns a warm-up into a staircase. A stair that falls on a boundary is not a mistake.
    """
    for placement in context.placements:
        if isinstance(placement.curve, curves.Hold):
            marks = [mark for inner in placement.walk() for mark in inner.marks()]
            knots = np.array([mark.step - placement.offset for mark in marks], float)
            before = sampling.evaluate(placement.curve.curve, sampling.just_before(knots))
            after = sampling.evaluate(placement.curve.curve, knots)
            is_continuous = after - before <= MIN_RELATIVE_CHANGE * np.abs(after)
            yield from itertools.compress(marks, is_continuous)
