"""Evaluates a plan's learning rate at every update."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lingsched import limits
from lingsched.errors import ConfigError, suggest
from lingsched.plan import Plan, sampling
from lingsched.plan.purposes import rate_names
from lingsched.plan.sampling import Values

_MIN_WARMUP_RISE = 0.01
"""As a fraction of the peak. A smaller rise is just two phases that do not quite meet."""


@dataclass(frozen=True)
class Rates:
    """A plan's learning rate at every update.

    Attributes:
        plan: The plan.
        name: The name of its schedule.
        values: The rate at the steps from 0 to `length`, inclusive.
    """

    plan: Plan
    name: str
    values: Values

    @property
    def length(self) -> int:
        """The number of updates."""
        return len(self.values) - 1

    @cached_property
    def peak_step(self) -> int:
        """The step at which the warm-up ends."""
        # The step after the run is excluded, since it may begin a restart.
        return int(np.argmax(self.values[:-1]))

    @property
    def peak(self) -> float:
        """The highest rate."""
        return float(self.values[self.peak_step])

    def second_warmup(self) -> int | None:
        """Returns the step at which the rate has risen again after a decay, or None."""
        used = self.values[:-1]
        fallen = np.maximum.accumulate(used) - used
        regained = np.maximum.accumulate(fallen) - fallen
        has_risen = regained > _MIN_WARMUP_RISE * self.peak
        return int(has_risen.argmax()) if has_risen.any() else None


def schedule_name(plan: Plan, name: str | None) -> str:
    """Returns the name that the user gave, or else that of the plan's main learning rate."""
    if name is None:
        return rate_names(plan)[0]
    if name not in plan:
        raise ConfigError(f"must name a schedule of the plan: {suggest(name, plan)}", "schedule")
    return name


def evaluate(plan: Plan, name: str, length: int) -> Rates:
    """Evaluates a schedule's first `length` updates, including a `DevBased`'s past drops."""
    if length > limits.STEPS_ASKED:
        problem = f"is {length:,} steps, and the limit of a forecast is {limits.STEPS_ASKED:,}"
        raise ConfigError(f"{problem}. Shorten it", "run.length")
    values = sampling.evaluate(plan[name].Replayed().curve, np.arange(length + 1))
    used = values[:-1]
    if not (np.isfinite(used).all() and used.min() >= 0 and used.max() > 0):
        problem = "must be finite, never negative and not always 0. See `lingsched check`"
        raise ConfigError(problem, f"schedules.{name}")
    if not 0 <= values[-1] <= values[-2]:
        values = np.append(used, used[-1])  # No update uses the last rate, so ignore a jump.
    return Rates(plan, name, values)
