"""Rules on a rate's warm-up."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lingsched import curves
from lingsched.curves import Breakpoint, Placement, Role
from lingsched.curves.retimed import Pace
from lingsched.plan import sampling
from lingsched.plan.lint.base import Survey
from lingsched.plan.lint.finding import NOTICEABLE, Finding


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
    # Under a decay, the rate may fall although the warm-up goes on. That counts only if the warm-up
    # ends after the run: a rise that lasts exactly as long as the run was fitted to it on purpose.
    is_hidden = warmup_end.step > run_end and _holds_rate_down(*_source(survey, place, warmup_end))
    peak = _peak_before(survey, place, warmup_end)
    [final] = survey.at([run_end])
    if still_rises and peak is not None and final > peak:
        yield Finding(
            code="decay-rises",
            severity="error",
            step=math.ceil(warmup_end.step),
            field=warmup_end.field,
            problem=f"ends on {final:.4g}, above the warm-up's peak of {peak:.4g}, "
            "so there is no decay",
            fix="Lower its last value, which is a rate and not a share of the peak.",
        )
    elif still_rises or is_hidden:
        step = math.ceil(warmup_end.step)
        yield Finding(
            code="warmup-too-long",
            severity="error",
            step=step,
            field=warmup_end.field,
            problem=f"the warm-up ends at step {step:,}, and the run at step {run_end:,}",
            fix="Shorten it, or give it as a share of the run, such as 2%.",
        )


def _peak_before(survey: Survey, place: Placement, rise_end: Breakpoint) -> float | None:
    """For a rise from the end of a warm-up to the end of the run, the warm-up's last value."""
    if math.ceil(rise_end.step) != survey.run_end:
        return None
    starts = [m.step for m in place.marks() if m.role is Role.START and m.step < rise_end.step]
    for mark in survey.marks:
        if starts and mark.role is Role.WARMUP_END and mark.step == max(starts):
            return float(survey.at([mark.step])[0])
    return None


def _source(survey: Survey, place: Placement, mark: Breakpoint) -> tuple[Placement, Breakpoint]:
    """The node that a mark comes from, and the mark in its own time. A `Pace` only relays it."""
    if isinstance(place.curve, Pace):
        for inner, timeline in survey.timed_places:
            if timeline.paces and not isinstance(inner.curve, Pace):
                for own in inner.marks():
                    if (own.field, own.role) == (mark.field, mark.role):
                        return inner, own
    return place, mark


def _is_made_up_for(part: Placement, whole: Placement) -> bool:
    """Whether `whole` is a sum or a maximum in which another part is more than a low floor."""
    node = whole.curve
    if not isinstance(node, curves.Combination) or node.operation not in ("add", "maximum"):
        return False
    steps = np.linspace(whole.start, whole.stop, num=200) - whole.offset
    height = sampling.evaluate(part.curve, steps).max()
    others = [child for child in node.curves if child is not part.curve]
    return any(sampling.evaluate(other, steps).max() > height / 2 for other in others)


def _holds_rate_down(place: Placement, warmup_end: Breakpoint) -> bool:
    """Whether a rise starts from under half of its height, with no other part to make up for it."""
    if any(_is_made_up_for(*pair) for pair in pairwise([place, *place.ancestors()])):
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
