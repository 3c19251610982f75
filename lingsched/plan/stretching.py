"""Whether a plan keeps its shape when its run is made longer, as one in shares or epochs does."""

import numpy as np

from lingsched.plan import Plan, sampling

STRETCH = 1000
"""How many times longer the second run is. Any length in steps is then far out of place."""


def has_same_shape(plan: Plan, stretched: Plan, last_step: int) -> bool:
    """Whether each schedule, up to a step, is `stretched`'s at `STRETCH` times the step."""
    if plan.total_steps is not None and plan.total_steps == stretched.total_steps:
        return False
    for name in plan:
        trackers = zip(plan[name].Trackers(), stretched[name].Trackers(), strict=True)
        if any(0 < own.rule.window == other.rule.window for (_, own), (_, other) in trackers):
            return False
        schedule = plan[name].Replayed()
        steps = sampling.sample_steps(schedule.curve, last_step, count=5000)
        values = stretched[name].Replayed()(STRETCH * steps)
        # Rounding an amount to whole steps moves a curve by up to one.
        around = np.array([schedule(np.maximum(steps + shift, 0)) for shift in (-1, 0, 1)])
        margin = 1e-3 * np.abs(around).max()
        if ((values < around.min(axis=0) - margin) | (values > around.max(axis=0) + margin)).any():
            return False
    return True
