"""Opens the optimizers and schedulers that 0.1.0 and 0.2.0 pickled whole.

0.2.0's pickles name the classes here, in modules that `_moved.py` redirects to this one.
"""

from types import SimpleNamespace
from typing import Any

from lingsched.adapters.torch import stepping
from lingsched.adapters.torch.bindings import Bindings
from lingsched.adapters.torch.controller import Controller
from lingsched.adapters.torch.param_groups import Binding
from lingsched.plan.history import PlanHistory

Link = Binding
Links = Guard = Loads = SimpleNamespace


class Driver:
    """Becomes a `Controller` in place, since an optimizer and its scheduler share the object."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        links = state["links"]
        bindings = Bindings.__new__(Bindings)
        bindings.followed = links.followed
        bindings.by_plan_group = links._by_plan_group
        bindings.each = links.each
        bindings.schedules = links.schedules
        is_auto = state["is_auto"]
        mode = stepping.Auto(looks_ahead=state["looks_ahead"]) if is_auto else stepping.Manual()
        controller = Controller(bindings, mode, PlanHistory(links.followed))
        controller.step = state["step"]
        controller.rates = state["rates"]
        controller.pending = None
        upgraded: Any = self
        upgraded.__class__ = Controller
        upgraded.__dict__ = vars(controller)


def upgrade_state(state: dict[str, Any]) -> dict[str, Any]:
    """Returns a copy of an optimizer's or a scheduler's pickled state, with today's keys."""
    return {"_controller" if key == "_driver" else key: value for key, value in state.items()}


def scheduler_arguments(state: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments that rebuild a `Scheduler` of 0.1.0 from its pickled state."""
    optimizer = state["optimizer"]
    scales = None
    if state["_scales"]:
        scales = [state["_scales"].get(index, 1) for index in range(len(optimizer.param_groups))]
    return {
        "optimizer": optimizer,
        "schedule": state["_schedules"],
        "scales": scales,
        "last_epoch": state["last_epoch"] - 1,
        "stepping": "manual",
    }


def take_layerwise_schedule(optimizer: Any) -> Any:
    """Removes and returns the rate's schedule from a LARS or LAMB of 0.1.0, or returns None."""
    schedule = vars(optimizer).pop("_schedule", None)
    if schedule is not None:
        # The groups' rates were all the schedule's, and none was a group's own.
        optimizer.defaults["lr"] = optimizer.param_groups[0]["lr"]
        for group in optimizer.param_groups:
            group["lr"] = optimizer.defaults["lr"]
    return schedule
