"""The rule that decays a factor when a metric stops improving, as a pure state machine."""

import math
from typing import NamedTuple

from lingsched.backends import Array, Backend
from lingsched.backends.grid import FLOAT32


class State(NamedTuple):
    """All that the rule remembers. With JAX arrays in it, it is a pytree.

    `ref_step` is the step from which the window counts: that of the best record, or of the last
    drop. `best_metric` is NaN until there is a best, and `last_step` is -1 before any record.
    """

    factor: Array = 1.0
    ref_step: Array = 0
    best_step: Array = 0
    best_metric: Array = math.nan
    last_step: Array = -1


class Rule(NamedTuple):
    """The settings, which mean what the fields of `DevBasedSchedule` do."""

    minimize: bool
    tolerance: float
    window: float = math.inf
    decay: float = 1.0
    min_factor: float = 0.0

    def observe(self, xp: Backend, state: State, step: Array, metric: Array) -> State:
        """The state after one more record. A step that does not advance is ignored."""
        is_new = step > state.last_step
        is_best = is_new & self._beats(xp, metric, state.best_metric)
        best_step = xp.where(is_best, step, state.best_step)
        ref_step = xp.maximum(state.ref_step, best_step)
        drops = is_new & (step - ref_step >= xp.grid(step).up(self.window))
        decayed = xp.maximum(state.factor * self.decay, self.min_factor)
        return State(
            xp.where(drops, decayed, state.factor),
            xp.where(drops, step, ref_step),
            best_step,
            xp.where(is_best, metric, state.best_metric),
            xp.where(is_new, step, state.last_step),
        )

    def _beats(self, xp: Backend, metric: Array, best: Array) -> Array:
        """Whether `metric` is better by more than the tolerance, which a NaN never is."""
        old, new = (best, metric) if self.minimize else (-best, -metric)
        old = xp.where(old == old, old, math.inf)
        gain = old - new
        if xp.precision == "float64":
            return gain > self.tolerance
        # What float32 rounded away settles a tie, so that both precisions decide alike.
        kept = gain - old
        lost = (old - (gain - kept)) - (new + kept)
        bar = FLOAT32.down(min(self.tolerance, 1e38))
        return (gain > bar) | ((gain == bar) & (lost > self.tolerance - bar))
