"""Reads the arguments back out of one of PyTorch's scheduler objects, without importing PyTorch."""

import math
import warnings
from typing import Any, NamedTuple

from lingsched.errors import ConfigError, InvalidValueError, under

_MODULE = "torch.optim.lr_scheduler"

# The schedulers that keep each of their arguments as an attribute of the same name.
_ATTRIBUTES = {
    "StepLR": ("step_size", "gamma"),
    "ConstantLR": ("factor", "total_iters"),
    "LinearLR": ("start_factor", "end_factor", "total_iters"),
    "ExponentialLR": ("gamma",),
    "PolynomialLR": ("total_iters", "power"),
    "CosineAnnealingLR": ("T_max", "eta_min"),
    "CosineAnnealingWarmRestarts": ("T_0", "T_mult", "eta_min"),
}


class Call(NamedTuple):
    """What would build a scheduler like a given one, for one parameter group."""

    name: str
    lr: float
    kwargs: dict[str, Any]


def class_name(scheduler: Any) -> str:
    """The name of a scheduler's class, which must be PyTorch's own."""
    cls = type(scheduler)
    if not hasattr(scheduler, "optimizer"):
        raise InvalidValueError("one of PyTorch's schedulers, or the name of one", scheduler)
    if cls.__module__ != _MODULE:
        raise ConfigError(
            f"{cls.__name__} is not one of PyTorch's own schedulers, so its formula is unknown. "
            "Log its rates, and `lingsched infer LOG` makes a plan of them"
        )
    return str(cls.__name__)


def group_indices(scheduler: Any, group: Any) -> range:
    """The index of the parameter group that the user chose, or else of all of them."""
    every = range(len(scheduler.optimizer.param_groups))
    if group is None:
        return every
    if group not in every:
        with under("group"):
            raise InvalidValueError(f"from 0 to {len(every) - 1}", group)
    return range(group, group + 1)


def initial_rate(scheduler: Any, group: int) -> float:
    """The group's `initial_lr`. A `OneCycleLR` that was built later may have replaced it."""
    return float(scheduler.optimizer.param_groups[group]["initial_lr"])


def warn_unless_it_starts_at(rate: float, scheduler: Any, group: int) -> None:
    """Warns if a scheduler has made no step, and its group's rate is not this one."""
    # A `ChainedScheduler` leaves the counting to its parts.
    counter = scheduler if hasattr(scheduler, "last_epoch") else scheduler._schedulers[0]
    actual = float(scheduler.optimizer.param_groups[group]["lr"])
    # The rate may be a tensor of single precision.
    if counter.last_epoch == 0 and not math.isclose(actual, rate, rel_tol=1e-6):
        warnings.warn(
            f"This {class_name(scheduler)} is converted to start at {rate:g}, but its optimizer is "
            f"at {actual:g}: another scheduler or an assignment has changed the rate. Convert the "
            "SequentialLR or ChainedScheduler that holds them all, or use a fresh optimizer.",
            stacklevel=4,
        )


def call_for(scheduler: Any, group: int) -> Call:
    """The call for a scheduler that has no others inside it."""
    name = class_name(scheduler)
    if name in _ATTRIBUTES:
        kwargs = {attribute: getattr(scheduler, attribute) for attribute in _ATTRIBUTES[name]}
    elif name == "MultiStepLR":
        kwargs = {"milestones": sorted(scheduler.milestones.elements()), "gamma": scheduler.gamma}
    elif name == "LambdaLR":
        kwargs = {"lr_lambda": scheduler.lr_lambdas[group]}
    elif name == "CyclicLR":
        kwargs = _cyclic(scheduler, group)
    elif name == "OneCycleLR":
        kwargs = _one_cycle(scheduler, scheduler.optimizer.param_groups[group])
    elif name == "ReduceLROnPlateau":
        raise ConfigError(f"{name} follows a metric, and is not converted. Use schedule.DevBased")
    else:
        raise ConfigError(f"{name} is not converted here. Log its rates for `lingsched infer LOG`")
    return Call(name, float(scheduler.base_lrs[group]), kwargs)


def _cyclic(scheduler: Any, group: int) -> dict[str, Any]:
    # Rounded, since the scheduler keeps only the sum of the two lengths and their ratio.
    up = round(scheduler.total_size * scheduler.step_ratio, 6)
    return {
        "base_lr": float(scheduler.base_lrs[group]),
        "max_lr": float(scheduler.max_lrs[group]),
        "step_size_up": up,
        "step_size_down": scheduler.total_size - up,
        "mode": scheduler.mode,
        "gamma": scheduler.gamma,
        "scale_fn": scheduler._scale_fn_custom,
        "scale_mode": scheduler.scale_mode,
    }


def _one_cycle(scheduler: Any, group: dict[str, Any]) -> dict[str, Any]:
    """This scheduler keeps its rates in the optimizer's groups, and its turn as a step."""
    phases = scheduler._schedule_phases
    first, top, last = (float(group[key]) for key in ("initial_lr", "max_lr", "min_lr"))
    if first <= 0 or last <= 0:
        raise ConfigError("OneCycleLR must begin and end on a rate above 0")
    return {
        "max_lr": top,
        "total_steps": scheduler.total_steps,
        "pct_start": (phases[0]["end_step"] + 1) / scheduler.total_steps,
        "anneal_strategy": scheduler._anneal_func_type,
        "div_factor": top / first,
        "final_div_factor": first / last,
        "three_phase": len(phases) == 3,
    }
