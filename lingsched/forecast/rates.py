"""What a forecast needs to know of a plan."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lingsched import limits
from lingsched.errors import ConfigError, suggest
from lingsched.plan import Plan, sampling
from lingsched.plan.purposes import rate_names
from lingsched.plan.sampling import Values

_RISE_THAT_COUNTS = 0.01
"""As a share of the peak. A smaller one is a seam that does not quite meet."""


@dataclass(frozen=True)
class Rates:
    """A plan's learning rate at every update.

    Attributes:
        plan: The plan.
        name: The name of its schedule.
        values: The rate at the steps from 0 to `length`, that one included.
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
        """Where the warm-up ends."""
        # The step after the run may be that of a restart.
        return int(np.argmax(self.values[:-1]))

    @property
    def peak(self) -> float:
        """The highest rate."""
        return float(self.values[self.peak_step])

    def second_warmup(self) -> int | None:
        """The step at which the rate has risen again after a fall, or None if it never does."""
        used = self.values[:-1]
        fallen = np.maximum.accumulate(used) - used
        regained = np.maximum.accumulate(fallen) - fallen
        has_risen = regained > _RISE_THAT_COUNTS * self.peak
        return int(has_risen.argmax()) if has_risen.any() else None


def schedule_name(plan: Plan, wanted: str | None) -> str:
    """The schedule that the user has named, or else the plan's main rate."""
    if wanted is None:
        return rate_names(plan)[0]
    if wanted not in plan:
        raise ConfigError(f"must name a schedule of the plan: {suggest(wanted, plan)}", "schedule")
    return wanted


def of_plan(plan: Plan, name: str, length: int) -> Rates:
    """The first `length` updates of a schedule, with any drops that a `DevBased` has made."""
    if length > limits.STEPS_ASKED:
        problem = f"is {length:,} steps, and the limit of a forecast is {limits.STEPS_ASKED:,}"
        raise ConfigError(f"{problem}. Shorten it", "run.length")
    values = sampling.evaluate(plan[name].Replayed().curve, np.arange(length + 1))
    used = values[:-1]
    if not (np.isfinite(used).all() and used.min() >= 0 and used.max() > 0):
        problem = "must be finite, never below 0 and sometimes above it. See `lingsched check`"
        raise ConfigError(problem, f"schedules.{name}")
    if not 0 <= values[-1] <= values[-2]:
        values = np.append(used, used[-1])  # No update takes that rate, so a jump there is idle.
    return Rates(plan, name, values)
