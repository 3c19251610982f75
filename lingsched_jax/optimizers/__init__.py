"""optax transformations: LARS, LAMB, values that follow schedules, and a plan's optimizer."""

from lingsched_jax.optimizers.following import ScheduledState, applied, observe, scheduled
from lingsched_jax.optimizers.from_plan import optimizer
from lingsched_jax.optimizers.layerwise import LayerwiseState, lamb, lars
from lingsched_jax.optimizers.trees import paths

__all__ = ["applied", "lamb", "lars", "observe", "optimizer", "paths", "scheduled"]

# A pickle names a class by its module, and this path is stable across releases.
LayerwiseState.__module__ = __name__
ScheduledState.__module__ = __name__
