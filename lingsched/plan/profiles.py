"""A curve's values over a run, as `show`, `plot` and lint see them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from lingsched.curves import Curve
from lingsched.plan import Plan, sampling
from lingsched.plan.sampling import Mask, Sample, StepArray, Values

_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True)
class Profile:
    """A curve at every step of a run, or at a sample and the steps that searches from it found.

    The searches add the highest and the lowest value, and the first that is negative or not finite
    in float32. A sampled 0 comes with the step after it, so the first two neighbours in `values`
    that are both 0 are two steps in a row. Where that stretch of zeros ends is added too.

    Attributes:
        curve: The curve.
        sample: What chose the steps.
        steps: The steps, in order.
        values: The curve at `steps`.
        peak_step: The first step with the highest value.
        mean: The mean over all steps of the run.
    """

    curve: Curve
    sample: Sample
    steps: StepArray
    values: Values
    peak_step: int
    mean: float

    @property
    def length(self) -> int:
        """The number of steps in the run."""
        return self.sample.length


def profile(curve: Curve, length: int) -> Profile:
    """Looks at the first `length` steps of a curve."""
    at = partial(sampling.evaluate, curve)
    sample = Sample([curve], length)
    steps = sample.steps
    values = at(steps)
    mean = sample.mean(values)
    peak_step = sample.highest(at, values)
    if not sample.is_complete:
        lowest_step = sample.highest(lambda some: -at(some), -values)
        extremes = np.array([peak_step, lowest_step])
        steps, values = _with(extremes, curve, steps, values)
        found = [
            *_onset(_is_negative, curve, sample, steps[_is_negative(values)]),
            *_onset(is_not_finite, curve, sample, steps[is_not_finite(values)]),
        ]
        steps, values = _with(np.array(found, np.int64), curve, steps, values)
        steps, values = _with_zeros_in_full(curve, sample, steps, values)
    return Profile(curve, sample, steps, values, peak_step, mean)


def sampled_schedules(plan: Plan) -> list[str]:
    """The names of the schedules of which `show` and lint see a sample, and not every step."""
    return [
        name
        for name, schedule in plan.items()
        if sampling.horizon(schedule.Replayed().curve, plan.total_steps) > sampling.BUDGET
    ]


def _is_negative(values: Values) -> Mask:
    return values < 0


def is_not_finite(values: Values) -> Mask:
    """Where a value is NaN, or beyond float32."""
    return np.asarray(~(np.abs(values) <= _FLOAT32.max))


def is_zero(values: Values) -> Mask:
    """Where a value is 0, or so small a float32 that accelerators flush it to 0."""
    return np.asarray(np.abs(values) < _FLOAT32.tiny)


def _onset(
    holds: Callable[[Values], Mask], curve: Curve, sample: Sample, seen: StepArray
) -> list[int]:
    """The first step at which a condition holds, and the one before. Empty if it was not `seen`."""
    if len(seen) == 0:
        return []
    step = sample.first(lambda steps: holds(sampling.evaluate(curve, steps)), seen)
    return [max(step - 1, 0), step]


def _with_zeros_in_full(
    curve: Curve, sample: Sample, steps: StepArray, values: Values
) -> tuple[StepArray, Values]:
    def is_zero_at(some: StepArray) -> Mask:
        return is_zero(sampling.evaluate(curve, some))

    def begins_two_zeros(some: StepArray) -> Mask:
        # The first steps are always in a sample, and zeros there must not hide later ones.
        return is_zero_at(some) & is_zero_at(some + 1) & (some > 0) & (some < sample.length - 1)

    zeros = steps[is_zero(values)]
    steps, values = _with(zeros[zeros < sample.length - 1] + 1, curve, steps, values)
    seen = zeros[begins_two_zeros(zeros)]
    if len(seen) == 0:
        return steps, values
    start = sample.first(begins_two_zeros, seen)
    found = [start - 1, start, start + 1]
    later = steps[(steps > start) & ~is_zero(values)]
    if len(later) > 0:
        found.append(sample.first(lambda some: (some > start) & ~is_zero_at(some), later))
    return _with(np.array(found), curve, steps, values)


def _with(
    more: StepArray, curve: Curve, steps: StepArray, values: Values
) -> tuple[StepArray, Values]:
    """The steps and values, with those of `more` in their places. None is after the last step."""
    more = sampling.distinct(more)
    places = np.searchsorted(steps, more)
    is_new = steps[places] != more
    more, places = more[is_new], places[is_new]
    return np.insert(steps, places, more), np.insert(values, places, sampling.evaluate(curve, more))
