"""Rules on a rate's warm-up."""

import math
from collections.abc import Iterator

import numpy as np

from lingsched import curves
from lingsched.analysis import sampling
from lingsched.analysis.linting.finding import NOTICEABLE, Finding
from lingsched.analysis.survey import Survey
from lingsched.curves import Breakpoint, Placement, Role


def warmups(survey: Survey) -> Iterator[Finding]:
    """A warm-up that outlasts the run, or that something else takes over from."""
    for place, mark in survey.binding_marks(Role.WARMUP_END):
        if math.ceil(mark.step) >= survey.run_end and survey.lasts_to_run_end(place):
            yield from _warmup_too_long(survey, place, mark)
        elif place.start < mark.step:
            yield from _peak_missed(place, mark)


def _warmup_too_long(survey: Survey, place: Placement, warmup_end: Breakpoint) -> Iterator[Finding]:
    run_end = survey.run_end
    before_last, last = survey.at([max(run_end - 2, 0), run_end - 1])
    # One step can show no rise at all.
    still_rises = last > before_last or run_end == 1
    # A decay may hide the rise. One that ends just with the run is then taken to shape the curve.
    is_hidden = warmup_end.step > run_end and _holds_rate_down(place, warmup_end)
    if still_rises or is_hidden:
        step = math.ceil(warmup_end.step)
        yield Finding(
            code="warmup-too-long",
            severity="error",
            step=step,
            field=warmup_end.field,
            problem=f"the warm-up ends at step {step:,}, and the run at step {run_end:,}",
            fix="Shorten it, or give it as a share of the run, such as 2%.",
        )


def _holds_rate_down(place: Placement, warmup_end: Breakpoint) -> bool:
    """Whether a rise starts from under half of its height, with no other part to make up for it."""
    for outer in place.ancestors():
        node = outer.curve
        if isinstance(node, curves.Combination) and node.operation in ("add", "maximum"):
            return False
    own_steps = [place.start - place.offset, warmup_end.step - place.offset]
    first, peak = sampling.evaluate(place.curve, own_steps)
    return bool(first <= peak / 2)


def _peak_missed(place: Placement, warmup_end: Breakpoint) -> Iterator[Finding]:
    problem = "something else takes over before the warm-up reaches its peak"
    # A curve that is held inside its warm-up never shows what the peak would have been.
    is_held_early = any(
        mark.role is Role.HOLD and mark.step < warmup_end.step for mark in place.marks()
    )
    if not is_held_early:
        [peak] = sampling.evaluate(place.curve, [warmup_end.step - place.offset])
        reached = _height_reached(place, min(warmup_end.step, place.stop))
        falls_short = reached < peak * (1 - NOTICEABLE)
        if not falls_short:
            return
        problem += f": it gets to {reached:.4g} of {peak:.4g}"
    yield Finding(
        code="peak-missed",
        severity="warning",
        step=math.ceil(warmup_end.step),
        field=warmup_end.field,
        problem=problem,
        fix="Shorten the warm-up, or start what follows it later.",
    )


def _height_reached(warmup: Placement, stop: float) -> float:
    """How high a warm-up gets by step `stop`. In a minimum, the other parts may hold it down."""
    parent = warmup.parent
    if (
        parent is not None
        and isinstance(parent.curve, curves.Combination)
        and parent.curve.operation == "minimum"
    ):
        steps = np.linspace(warmup.start, stop, num=200)
        return float(sampling.evaluate(parent.curve, steps - parent.offset).max())
    [value] = sampling.evaluate(warmup.curve, [stop - warmup.offset])
    return float(value)
