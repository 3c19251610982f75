"""The rule that decays a factor when a metric stops improving, as a pure state machine."""

import math
from typing import NamedTuple

from lingsched.backends import Array, Backend
from lingsched.backends.grid import FLOAT32

# A round number below the largest float32, so that a huge tolerance does not overflow.
_MAX_FLOAT32_TOLERANCE = 1e38


class State(NamedTuple):
    """The state of a `DevBasedSchedule`. The defaults are the state before any record.

    In a `Tracker` the fields are Python numbers. A schedule's `initial_state` and `observe` return
    a `State` of JAX arrays, which is a pytree.

    Attributes:
        factor: The schedule's value.
        ref_step: The step from which the window counts: that of the best record or of the last
            drop, whichever is later.
        best_step: The step of the best record.
        best_metric: The metric of the best record, or NaN if there is none yet.
        last_step: The step of the last record, or -1 if there is none yet.
    """

    factor: Array = 1.0
    ref_step: Array = 0
    best_step: Array = 0
    best_metric: Array = math.nan
    last_step: Array = -1


class Rule(NamedTuple):
    """The decay rule. Its fields have the same meaning as those of `DevBasedSchedule`.

    With the defaults the factor never drops, and the rule only finds the best record.
    """

    minimize: bool
    tolerance: float
    window: float = math.inf
    decay: float = 1.0
    min_factor: float = 0.0

    def observe(self, xp: Backend, state: State, step: Array, metric: Array) -> State:
        """Returns the state after one more record. A step that does not advance is ignored."""
        # This runs under `jit` too, so it selects with `where` and never branches on a value.
        is_new = step > state.last_step
        is_best = is_new & self._is_improvement(xp, metric, state.best_metric)
        best_step = xp.where(is_best, step, state.best_step)
        ref_step = xp.maximum(state.ref_step, best_step)
        # Rounded up to a number that the step's dtype can represent, so the comparison is exact.
        window = xp.grid(step).up(self.window)
        drops = is_new & (step - ref_step >= window)
        decayed = xp.maximum(state.factor * self.decay, self.min_factor)
        return State(
            factor=xp.where(drops, decayed, state.factor),
            ref_step=xp.where(drops, step, ref_step),
            best_step=best_step,
            best_metric=xp.where(is_best, metric, state.best_metric),
            last_step=xp.where(is_new, step, state.last_step),
        )

    def _is_improvement(self, xp: Backend, metric: Array, best: Array) -> Array:
        """Returns whether `metric` beats `best` by more than the tolerance. A NaN never does."""
        if not self.minimize:
            metric = -metric
            best = -best
        has_best = best == best  # Only a NaN differs from itself.
        best = xp.where(has_best, best, math.inf)
        gain = best - metric
        if xp.precision == "float64":
            return gain > self.tolerance
        # In float32 the gain and the tolerance are both rounded. If that makes them equal, their
        # rounding errors break the tie, so that both precisions reach the same decision.
        tolerance = FLOAT32.down(min(self.tolerance, _MAX_FLOAT32_TOLERANCE))
        wins_the_tie = _rounding_error(best, metric, gain) > self.tolerance - tolerance
        return (gain > tolerance) | ((gain == tolerance) & wins_the_tie)


def _rounding_error(a: Array, b: Array, difference: Array) -> Array:
    """Returns the exact `a - b` minus the computed `difference`, using Knuth's two-sum."""
    from_b = difference - a
    from_a = difference - from_b
    return (a - from_a) - (b + from_b)
