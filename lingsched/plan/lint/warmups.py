"""Rules on a rate's warm-up."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lingsched import curves
from lingsched.curves import Breakpoint, Placement, Role
from lingsched.curves.retimed import Pace
from lingsched.plan import sampling
from lingsched.plan.lint.base import MIN_RELATIVE_CHANGE, CurveContext, Finding, ramp_start


def check_warmups(context: CurveContext) -> Iterator[Finding]:
    """Reports a warm-up that outlasts the run, or that another part cuts off before its peak."""
    for placement, mark in context.required_marks(Role.WARMUP_END):
        if math.ceil(mark.step) >= context.run_end and context.lasts_to_run_end(placement):
            yield from _check_warmup_too_long(context, placement, mark)
        elif placement.start < mark.step:
            yield from _check_peak_missed(placement, mark)


def _check_warmup_too_long(
    context: CurveContext, placement: Placement, warmup_end: Breakpoint
) -> Iterator[Finding]:
    run_end = context.run_end
    before_last, last = context.at([max(run_end - 2, 0), run_end - 1])
    # A run of one step cannot show a rise.
    still_rises = last > before_last or run_end == 1
    # Under a decay, the rate may fall during the warm-up. That is a mistake only if the warm-up
    # ends after the run: a rise that lasts exactly as long as the run is deliberate.
    source, source_end = _resolve_pace(context, placement, warmup_end)
    is_hidden = warmup_end.step > run_end and _suppresses_rate(source, source_end)
    peak = _preceding_warmup_peak(context, placement, warmup_end)
    [final] = context.at([run_end])
    if still_rises and peak is not None and final > peak:
        yield Finding(
            code="decay-rises",
            severity="error",
            step=math.ceil(warmup_end.step),
            field=warmup_end.field,
            problem=f"ends on {final:.4g}, above the warm-up's peak of {peak:.4g}, "
            "so there is no decay",
            fix="Lower its last value, which is a rate and not a fraction of the peak.",
        )
    elif still_rises or is_hidden:
        step = math.ceil(warmup_end.step)
        yield Finding(
            code="warmup-too-long",
            severity="error",
            step=step,
            field=warmup_end.field,
            problem=f"the warm-up ends at step {step:,}, and the run at step {run_end:,}",
            fix="Shorten it, or give it as a fraction of the run, such as 2%.",
        )


def _preceding_warmup_peak(
    context: CurveContext, placement: Placement, rise_end: Breakpoint
) -> float | None:
    """For a rise from the end of a warm-up to the end of the run, returns the warm-up's peak."""
    if math.ceil(rise_end.step) != context.run_end:
        return None
    start = ramp_start(placement, rise_end)
    for mark in context.marks:
        if mark.role is Role.WARMUP_END and mark.step == start:
            return float(context.at([mark.step])[0])
    return None


def _resolve_pace(
    context: CurveContext, placement: Placement, mark: Breakpoint
) -> tuple[Placement, Breakpoint]:
    """For a mark that a `Pace` relays, returns the node inside and the mark in its local time."""
    if isinstance(placement.curve, Pace):
        for inner, timeline in context.all_placements:
            if timeline.paces and not isinstance(inner.curve, Pace):
                for inner_mark in inner.marks():
                    if (inner_mark.field, inner_mark.role) == (mark.field, mark.role):
                        return inner, inner_mark
    return placement, mark


def _is_compensated(part: Placement, parent: Placement) -> bool:
    """Returns whether `parent` is a sum or a maximum with another part above half of `part`."""
    node = parent.curve
    if not isinstance(node, curves.Combination) or node.operation not in ("add", "maximum"):
        return False
    steps = np.linspace(parent.start, parent.stop, num=200) - parent.offset
    peak = sampling.evaluate(part.curve, steps).max()
    others = [child for child in node.curves if child is not part.curve]
    return any(sampling.evaluate(other, steps).max() > peak / 2 for other in others)


def _suppresses_rate(placement: Placement, warmup_end: Breakpoint) -> bool:
    """Returns whether a rise starts at half of its peak or less, and no other part compensates."""
    if any(_is_compensated(*pair) for pair in pairwise([placement, *placement.ancestors()])):
        return False
    local_steps = [placement.start - placement.offset, warmup_end.step - placement.offset]
    first, peak = sampling.evaluate(placement.curve, local_steps)
    return bool(first <= peak / 2)


def _check_peak_missed(placement: Placement, warmup_end: Breakpoint) -> Iterator[Finding]:
    problem = "another part takes over before the warm-up reaches its peak"
    # A curve that is held inside its warm-up never shows what the peak would have been.
    is_held_early = any(
        mark.role is Role.HOLD and mark.step < warmup_end.step for mark in placement.marks()
    )
    if not is_held_early:
        [peak] = sampling.evaluate(placement.curve, [warmup_end.step - placement.offset])
        reached = _max_reached(placement, min(warmup_end.step, placement.stop))
        falls_short = reached < peak * (1 - MIN_RELATIVE_CHANGE)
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


def _max_reached(warmup: Placement, stop: float) -> float:
    """Returns a warm-up's maximum up to step `stop`. In a minimum, the other parts may cap it."""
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
