"""Detects training that goes on after the run has ended, at a rate of 0."""

import math
import warnings
from collections.abc import Iterable

from lingsched.schedule import BaseSchedule


def run_length(schedules: Iterable[BaseSchedule]) -> float:
    """Returns the number of updates in the schedules' run, or infinity if it has no length."""
    return max((schedule.run.total_steps or math.inf for schedule in schedules), default=math.inf)


def warn(length: float) -> None:
    """Warns that updates change nothing. An error would lose the model of a run that overshoots."""
    warnings.warn(
        f"The plan's run has ended after {length:,} updates, and its rate is now 0, so further "
        "updates change nothing. To train for longer, set run.length before the run, or resume "
        "from a checkpoint with the plan from `lingsched branch --extend-to`.",
        stacklevel=2,
    )
