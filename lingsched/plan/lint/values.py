"""Rules on the values that a schedule takes."""

import operator
from collections.abc import Iterator

import numpy as np

from lingsched.hyperparams.fields import Field
from lingsched.optim.settings import Fields
from lingsched.plan.lint.base import Survey
from lingsched.plan.lint.finding import Finding
from lingsched.plan.profiles import is_not_finite, is_zero
from lingsched.plan.purposes import Purpose
from lingsched.plan.sampling import Mask, Values

_OPTIMIZER_FIELDS = Fields()._fields
_SHARE = Field(None, doc="", bounds=(("ge", 0), ("le", 1)))
# A moving average outside the optimizer may end frozen, at 1, as the teacher of BYOL does.
_BOUNDED_PURPOSES = {
    Purpose.DECAY: ("a weight decay", _OPTIMIZER_FIELDS["weight_decay"]),
    Purpose.MOMENTUM: ("a momentum", _SHARE),
    Purpose.PROBABILITY: ("a probability", _SHARE),
}


def not_finite(survey: Survey) -> Iterator[Finding]:
    """A NaN, or a value beyond float32."""
    step = survey.first(is_not_finite)
    if step is None:
        return
    [value] = survey.at([step])
    yield Finding(
        code="not-finite",
        severity="error",
        step=step,
        field=survey.field_behind(step),
        problem=f"the value is {value:.4g}, which is not finite in float32",
        fix="Bound it, or slow its growth.",
    )


def negative(survey: Survey) -> Iterator[Finding]:
    """A rate below 0."""
    step = survey.first(lambda values: values < 0)
    if step is None:
        return
    yield Finding(
        code="negative",
        severity="error",
        step=step,
        field=survey.field_behind(step),
        problem=f"the rate is negative, down to {np.nanmin(survey.values):.4g}",
        fix="End on 0 or above.",
    )


def out_of_range(survey: Survey, purpose: Purpose | None, driven: list[str]) -> Iterator[Finding]:
    """A value that the optimizer's `driven` fields, or else its purpose, do not allow."""
    for name in driven:
        if name != "learning_rate":  # A rate has the code `negative`.
            yield from _outside_bounds(survey, name, _OPTIMIZER_FIELDS[name])
    if not driven and purpose in _BOUNDED_PURPOSES:
        yield from _outside_bounds(survey, *_BOUNDED_PURPOSES[purpose])


def _outside_bounds(survey: Survey, what: str, field: Field) -> Iterator[Finding]:
    def is_outside(values: Values) -> Mask:
        # A bound has the name of its comparison. A NaN is left to `not_finite`.
        within = [getattr(operator, name)(values, limit) for name, limit in field.bounds]
        return np.asarray(~np.all(within, axis=0) & ~np.isnan(values))

    step = survey.first(is_outside)
    if step is None:
        return
    outside = survey.values[is_outside(survey.values)]
    furthest = outside[np.argmax(np.abs(outside))]
    yield Finding(
        code="out-of-range",
        severity="error",
        step=step,
        field=survey.field_behind(step),
        problem=f"the value reaches {furthest:.6g}, and {what} must be {field.describe_bounds()}",
        fix="Keep it within those bounds.",
    )


def zero_rate(survey: Survey) -> Iterator[Finding]:
    """A rate of 0 for two steps or more."""
    zero = is_zero(survey.values)
    # It takes two in a row, since a warm-up may begin on 0 and a decay may end on it.
    twice = zero[:-1] & zero[1:]
    if survey.is_one_update_late:
        twice[:1] = False
    indices = np.flatnonzero(twice)
    if len(indices) == 0:
        return
    index = indices[0]
    nonzero_later = survey.steps[index:][~zero[index:]]
    if len(nonzero_later) > 0:
        until = f"step {nonzero_later[0]:,}"
    elif survey.knows_run_end or index == 0:
        until = "the end of the run"
    else:
        return  # The run's length is unknown, so it may well end where its decay reaches 0.
    step = survey.onset(is_zero, index)
    yield Finding(
        code="zero-rate",
        severity="error" if zero.all() else "warning",
        step=step,
        field=survey.field_behind(step),
        problem=f"the rate is 0 until {until}, so those updates change nothing",
        fix="Stretch the schedule over the run, or keep it above 0.",
    )
