"""What has been loaded since the last update, and the warnings if that was not enough.

An optimizer's state and its scheduler's may come in either order, so only the next update can tell
that one of them is not coming.
"""

import warnings
from dataclasses import dataclass, field
from typing import Any

from lingsched.adapters.torch import links, saving
from lingsched.adapters.torch.links import ParamGroup


@dataclass
class Loads:
    """What has happened to a driver since its optimizer's last update.

    Attributes:
        has_scheduler: Whether the scheduler's state has been loaded.
        has_optimizer: Whether the optimizer's has.
        was_placed: Whether the user has set the step.
        groups: The groups as the optimizer's state had them, if the driver has overwritten them.
        updates: The number of updates behind that state, if it is known.
        missing_plateaus: The schedules for whose `DevBased` that state had nothing.
    """

    has_scheduler: bool = False
    has_optimizer: bool = False
    was_placed: bool = False
    groups: list[ParamGroup] = field(default_factory=list)
    updates: int | None = None
    missing_plateaus: list[str] = field(default_factory=list)

    def warn(self, optimizer: Any, step: int, rates: list[float], *, is_auto: bool) -> None:
        """Warns if the optimizer's state has come further than the schedule's `step`."""
        if self.has_scheduler:
            return
        saving.warn_of_missing_plateaus(self.missing_plateaus)
        problem = self._problem(optimizer, step, rates, is_auto)
        if problem is None or self.was_placed:
            return
        place = "starts again at step 0" if step == 0 else f"goes on from step {step}"
        cure = "load the scheduler's state too"
        if not is_auto:
            cure += ', or pass stepping="auto"'
        warnings.warn(
            f"The optimizer's state {problem}, and the schedule {place}. To resume, {cure}. If "
            f"this is meant, as for a warm start, set scheduler.last_epoch = {step}.",
            stacklevel=2,
        )

    def _problem(self, optimizer: Any, step: int, rates: list[float], is_auto: bool) -> str | None:
        updates = self.updates
        if is_auto and step == 0:
            counted = saving.updates_in_state(optimizer) or 0
            # A dry run leaves a count of 1 in the state of an optimizer that is not ours.
            if counted > 1:
                updates = counted
        if updates is not None:
            return None if updates == step else f"is that after {updates} updates"
        if not self.groups or step > 0:
            return None
        has_our_rates = all(map(links.same, (group["lr"] for group in self.groups), rates))
        if has_our_rates and not optimizer.state:
            return None  # It is as good as fresh.
        return "does not say how many updates it has had"
