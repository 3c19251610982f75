"""PyTorch's schedulers, by name or as objects. PyTorch is never imported.

Each converter takes the optimizer's `lr` first. After the converters come the checks for lengths
at which PyTorch departs from its own formula, and the code that reads a scheduler object.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from lingsched import schedule
from lingsched.converters import parts
from lingsched.converters.tables import (
    ConverterTable,
    Count,
    NonNegative,
    Params,
    Positive,
    UnitInterval,
    bind_arguments,
)
from lingsched.converters.warmup import Warmup
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.schedule import checks

TORCH = ConverterTable("PyTorch")

# These multiply the group's previous rate by a factor, so a chain of them is a product.
_MULTIPLICATIVE = (
    "StepLR",
    "MultiStepLR",
    "ConstantLR",
    "LinearLR",
    "ExponentialLR",
    "PolynomialLR",
)
# These compute each rate from the group's previous rate, not from its initial rate.
_RECURSIVE = (*_MULTIPLICATIVE, "CosineAnnealingLR")
# These contain other schedulers.
_CONTAINERS = ("SequentialLR", "ChainedScheduler")
# These store each argument as an attribute of the same name.
_ATTRIBUTES = {
    "StepLR": ("step_size", "gamma"),
    "ConstantLR": ("factor", "total_iters"),
    "LinearLR": ("start_factor", "end_factor", "total_iters"),
    "ExponentialLR": ("gamma",),
    "PolynomialLR": ("total_iters", "power"),
    "CosineAnnealingLR": ("T_max", "eta_min"),
    "CosineAnnealingWarmRestarts": ("T_0", "T_mult", "eta_min"),
}
# A length such as `0.1 * 30` is whole up to rounding error, and leaves less than this fraction of
# the rate.
_NEGLIGIBLE_FRACTION = 1e-12


class _Call(NamedTuple):
    """The constructor call that builds a scheduler, for one parameter group."""

    name: str
    lr: float
    kwargs: dict[str, Any]


def from_torch(name: Any, /, lr: float | None = None, **kwargs: Any) -> Params:
    """Converts `torch.optim.lr_scheduler.<name>(optimizer, **kwargs)`, stepped once per update.

    Only the rate is converted: `CyclicLR` and `OneCycleLR` also schedule the momentum.

    Args:
        name: The name of one of PyTorch's schedulers, such as `"CosineAnnealingLR"`; or an
            instance of one, which is not changed, and is converted from its step 0.
        lr: With a name, the rate that the optimizer was given. `CyclicLR` and `OneCycleLR` ignore
            it.
        **kwargs: The scheduler's arguments after the optimizer. Each of the `schedulers` of
            `SequentialLR` and `ChainedScheduler` is a mapping `{"name": ..., "kwargs": {...}}`. An
            instance takes only `group`: which parameter group to convert, if their rates differ.

    Returns:
        The Params of a schedule that gives the same rate at every step.

    Raises:
        ConfigError: The name is unknown; an argument is missing, unknown or out of range; a
            fractional length makes PyTorch depart from its formula; or `last_epoch` is not -1.

    >>> from_torch("StepLR", lr=0.1, step_size=30, gamma=0.5).Instantiate()(30)
    0.05
    """
    if not isinstance(name, str):
        group = kwargs.pop("group", None)
        _class_name(name)  # Refuses anything but PyTorch's own classes.
        if lr is not None or kwargs:
            raise ConfigError("A scheduler object has its own arguments. Give at most group=...")
        return _convert_instance(name, group)
    if kwargs.pop("last_epoch", -1) != -1:
        raise ConfigError("is not part of a schedule. Pass it to the Scheduler", "last_epoch")
    return convert(name, lr, **kwargs)


def convert(name: str, lr: float | None, /, **kwargs: Any) -> Params:
    """Converts a standalone scheduler, which is not inside a sequence or a chain."""
    params = TORCH.convert(name, lr, **kwargs)
    call = _bind_call(name, lr, kwargs)
    _refuse_fractional_length(call)
    _refuse_if_stuck(call)
    return params


def _bind_call(name: str, lr: float | None, kwargs: dict[str, Any]) -> _Call:
    """Returns the call with its arguments validated and its defaults filled in."""
    arguments = bind_arguments(TORCH[name], name, [lr], kwargs)
    return _Call(name, arguments.pop("lr"), arguments)


@dataclass(frozen=True)
class _Times:
    """`lr * function(step)`. Unlike a closure, it compares by value and can be pickled."""

    lr: float
    function: Callable[[Any], float]

    def __call__(self, step: Any) -> float:
        return self.lr * self.function(step)


@TORCH.register
def LambdaLR(lr: float, lr_lambda: Callable[[Any], float]) -> Params:
    return parts.Function.Params().Set(function=_Times(lr, lr_lambda))


@TORCH.register
def StepLR(lr: float, step_size: Positive, gamma: NonNegative = 0.1) -> Params:
    return parts.exponential(lr, gamma, step_size, staircase=True)


@TORCH.register
def MultiStepLR(lr: float, milestones: list[Count], gamma: NonNegative = 0.1) -> Params:
    return parts.piecewise_constant(
        sorted(milestones), parts.cumulative_products(lr, [gamma] * len(milestones))
    )


@TORCH.register
def ConstantLR(lr: float, factor: UnitInterval = 1 / 3, total_iters: Count = 5) -> Params:
    return parts.piecewise_constant([total_iters], [parts.round_float(lr * factor), lr])


@TORCH.register
def LinearLR(
    lr: float,
    start_factor: UnitInterval = 1 / 3,
    end_factor: UnitInterval = 1.0,
    total_iters: Count = 5,
) -> Params:
    first = parts.round_float(lr * start_factor)
    last = parts.round_float(lr * end_factor)
    return Warmup(first, last, total_iters).params()


@TORCH.register
def ExponentialLR(lr: float, gamma: NonNegative) -> Params:
    return parts.exponential(lr, gamma)


@TORCH.register
def PolynomialLR(lr: float, total_iters: Positive = 5, power: Positive = 1.0) -> Params:
    return parts.polynomial(lr, 0.0, total_iters, power)


@TORCH.register
def CosineAnnealingLR(lr: float, T_max: Positive, eta_min: float = 0.0) -> Params:
    return parts.periodic_cosine(lr, eta_min, T_max)


@TORCH.register
def CosineAnnealingWarmRestarts(
    lr: float, T_0: Positive, T_mult: Positive = 1, eta_min: float = 0.0
) -> Params:
    return schedule.CosineRestarts.Params().Set(peak=lr, final=eta_min, period=T_0, growth=T_mult)


@TORCH.register
def CyclicLR(
    lr: float | None,
    base_lr: float,
    max_lr: float,
    step_size_up: Positive = 2000,
    step_size_down: Positive | None = None,
    mode: Literal["triangular", "triangular2", "exp_range"] = "triangular",
    gamma: NonNegative = 1.0,
    scale_fn: Callable[[float], float] | None = None,
    scale_mode: Literal["cycle", "iterations"] = "cycle",
    cycle_momentum: bool = True,
    base_momentum: float = 0.8,
    max_momentum: float = 0.9,
) -> Params:
    wave = schedule.Triangular.Params().Set(up=step_size_up, down=step_size_down)
    if scale_fn is None and mode != "exp_range":
        return wave.Set(low=base_lr, high=max_lr, decay=0.5 if mode == "triangular2" else 1.0)
    period = step_size_up + (step_size_down or step_size_up)
    if scale_fn is None:
        scale = parts.exponential(1.0, gamma)
    elif scale_mode == "cycle":
        scale = parts.Function.Params().Set(function=lambda step: scale_fn(int(1 + step / period)))
    else:
        scale = parts.Function.Params().Set(function=scale_fn)
    wave.Set(high=max_lr - base_lr)
    scaled = schedule.Product.Params().Set(schedules=[wave, scale])
    return schedule.Sum.Params().Set(schedules=[parts.constant(base_lr), scaled])


@TORCH.register
def OneCycleLR(
    lr: float | None,
    max_lr: float,
    total_steps: Positive | None = None,
    epochs: Positive | None = None,
    steps_per_epoch: Positive | None = None,
    pct_start: UnitInterval = 0.3,
    anneal_strategy: Literal["cos", "linear"] = "cos",
    cycle_momentum: bool = True,
    base_momentum: float = 0.85,
    max_momentum: float = 0.95,
    div_factor: Positive = 25.0,
    final_div_factor: Positive = 1e4,
    three_phase: bool = False,
) -> Params:
    if total_steps:
        steps = total_steps
    elif epochs and steps_per_epoch:
        steps = epochs * steps_per_epoch
    else:
        raise ConfigError("must be set, or else both epochs and steps_per_epoch", "total_steps")
    first = parts.round_float(max_lr / div_factor)
    peak_step = parts.round_float(pct_start * steps) - 1
    points: list[tuple[float, float]] = []
    if peak_step > 0:
        points.append((0, first))
    # A rise shorter than one step peaks before step 0, and a second phase ends earlier still.
    if peak_step >= 0 or not three_phase:
        points.append((peak_step, max_lr))
    if three_phase:
        points.append((2 * peak_step, first))
    # With `pct_start=1` the rise takes every step, and leaves none for the fall.
    if peak_step < steps - 1 or three_phase:
        points.append((steps - 1, parts.round_float(first / final_div_factor)))
    shape = "cosine" if anneal_strategy == "cos" else "linear"
    return schedule.Interpolated.Params().Set(points=points, shape=shape)


@TORCH.register
def SequentialLR(lr: float, schedulers: list[Any], milestones: list[Count]) -> Params:
    checks.require_sorted("milestones", milestones)
    checks.require_same_length("schedulers", schedulers, "milestones", milestones, extra=1)
    # All the parts share the group's `initial_lr`. The first to be built sets it, and only a
    # `OneCycleLR` replaces it.
    initial = None
    calls = []
    for index, spec in enumerate(schedulers):
        with error_path(f"schedulers[{index}]"):
            TORCH.convert_spec(spec, lr)
            name = spec["name"]
            if name in _CONTAINERS:
                raise ConfigError(
                    f"is a {name}, which is not converted inside a SequentialLR: PyTorch steps it "
                    "once too often at the start, and fails on a later one. Convert the parts, and "
                    "join them with schedule.Piecewise"
                )
        kwargs = _bind_call(name, lr, spec.get("kwargs", {})).kwargs
        if name == "OneCycleLR":
            initial = parts.round_float(kwargs["max_lr"] / kwargs["div_factor"])
        elif initial is None:
            initial = kwargs["base_lr"] if name == "CyclicLR" else lr
        calls.append(_Call(name, initial, kwargs))
    _require_same_one_cycle_rates(calls)
    return _convert_sequence(calls, milestones, calls[-1].lr)


def _require_same_one_cycle_rates(calls: list[_Call]) -> None:
    names = ("max_lr", "div_factor", "final_div_factor")
    cycles = [call.kwargs for call in calls if call.name == "OneCycleLR"]
    if len({tuple(cycle[name] for name in names) for cycle in cycles}) > 1:
        raise ConfigError(
            "has OneCycleLRs with different rates, and PyTorch gives the last one's to them all. "
            "Give them the same, or join them with schedule.Piecewise",
            "schedulers",
        )


def _convert_sequence(calls: list[_Call], milestones: list[int], initial_lr: float) -> Params:
    """`SequentialLR` resets the group to `initial_lr`, from which its first part continues."""
    first = bisect_right(milestones, 0)
    calls = list(calls)
    call = calls[first]
    if call.name in _RECURSIVE:
        calls[first] = call._replace(lr=initial_lr)
    ends = [*milestones, math.inf]
    climbs = call.name == "CosineAnnealingLR" and ends[first] > call.kwargs["T_max"] + 1
    if climbs and not math.isclose(call.lr, initial_lr):
        raise ConfigError(
            "begins with a cosine that falls from the first rate of a later OneCycleLR, and then "
            "climbs to its own. That is not converted: end the cosine at T_max",
            "schedulers",
        )
    children = []
    for index, (part, start, end) in enumerate(zip(calls, [0, *milestones], ends, strict=True)):
        with error_path(f"schedulers[{index}]"):
            children.append(TORCH.convert(part.name, part.lr, **part.kwargs))
            _refuse_fractional_length(part, end - start)
    # PyTorch starts any later part from its closed form, which does not get stuck.
    _refuse_if_stuck(calls[first])
    return parts.piecewise(milestones, children)


@TORCH.register
def ChainedScheduler(lr: float, schedulers: list[Any]) -> Params:
    checks.require_not_empty("schedulers", schedulers)
    factors: list[Params] = []
    for index, spec in enumerate(schedulers):
        with error_path(f"schedulers[{index}]"):
            factors.append(TORCH.convert_spec(spec, 1.0 if factors else lr))
            if spec["name"] not in _MULTIPLICATIVE:
                raise ConfigError(
                    f"{spec['name']} does not just multiply the rate, so a chain with it is not "
                    f"converted. These do: {', '.join(_MULTIPLICATIVE)}"
                )
            call = _bind_call(spec["name"], lr, spec.get("kwargs", {}))
            _refuse_fractional_length(call)
            _refuse_if_stuck(call)
    return schedule.Product.Params().Set(schedules=factors)


# A recursive scheduler misses an end that falls on no later step: a fractional length, or 0.


def _refuse_fractional_length(call: _Call, steps: float = math.inf) -> None:
    """Raises if a fractional length makes PyTorch depart from its formula within `steps`."""
    if call.name == "StepLR":
        name = "step_size"
        length = call.kwargs[name]
        differs = length % 1 != 0 and call.kwargs["gamma"] != 1
        effect = "decays only on the steps that are exact multiples of it"
    elif call.name == "PolynomialLR":
        name = "total_iters"
        length = call.kwargs[name]
        differs = (length % 1 / length) ** call.kwargs["power"] > _NEGLIGIBLE_FRACTION
        effect = "stops on the last whole step, and never reaches 0"
    else:
        return
    if differs and steps > math.ceil(length):
        raise ConfigError(
            f"must be a whole number, got {length}: PyTorch's {call.name} {effect}. Round it", name
        )


def _refuse_if_stuck(call: _Call) -> None:
    """Raises if `total_iters=0` makes PyTorch apply the start factor and never undo it."""
    if call.name not in ("ConstantLR", "LinearLR") or call.kwargs["total_iters"] != 0:
        return
    if call.name == "ConstantLR":
        first, last = call.kwargs["factor"], 1.0
    else:
        first, last = call.kwargs["start_factor"], call.kwargs["end_factor"]
    if first != last:
        raise ConfigError(
            f"is 0, so PyTorch's {call.name} never leaves its first factor: it holds a rate of "
            f"{call.lr:g} at {call.lr * first:g}. For no warm-up, leave this scheduler out. To "
            "repeat PyTorch's run, also scale the rate",
            "total_iters",
        )


# Reading the arguments back out of a scheduler object.


def _convert_instance(scheduler: Any, group: int | None) -> Params:
    indices = range(len(scheduler.optimizer.param_groups))
    if group is not None:
        if group not in indices:
            with error_path("group"):
                raise InvalidValueError(f"from 0 to {len(indices) - 1}", group)
        indices = range(group, group + 1)
    first, *others = (_convert_group(scheduler, index) for index in indices)
    if any(other != first for other in others):
        problem = "must say which parameter group to convert, since their rates differ: group=0"
        raise ConfigError(problem, "group")
    start = float(first.Instantiate()(0))
    for index in indices:
        _check_initial_lr(start, scheduler, index)
    return first


def _convert_group(scheduler: Any, group: int) -> Params:
    name = _class_name(scheduler)
    if name not in _CONTAINERS:
        call = _recover_call(scheduler, group)
        return convert(name, call.lr, **call.kwargs)
    calls = [_recover_call(part, group) for part in scheduler._schedulers]
    if name == "SequentialLR":
        # A `OneCycleLR` that was built later may have replaced the group's `initial_lr`.
        initial_lr = float(scheduler.optimizer.param_groups[group]["initial_lr"])
        return _convert_sequence(calls, scheduler._milestones, initial_lr)
    specs = [{"name": call.name, "kwargs": call.kwargs} for call in calls]
    return TORCH.convert(name, calls[0].lr, specs)


def _class_name(scheduler: Any) -> str:
    """Returns the name of a scheduler's class, which must be built into PyTorch."""
    cls = type(scheduler)
    if not hasattr(scheduler, "optimizer"):
        raise InvalidValueError("one of PyTorch's schedulers, or the name of one", scheduler)
    if cls.__module__ != "torch.optim.lr_scheduler":
        raise ConfigError(
            f"{cls.__name__} is not one of PyTorch's own schedulers, so its formula is unknown. "
            "Log its rates, and `lingsched infer LOG` makes a plan of them"
        )
    return str(cls.__name__)


def _check_initial_lr(rate: float, scheduler: Any, group: int) -> None:
    """Raises if a scheduler has not stepped yet, and its group's rate differs from `rate`."""
    # A `ChainedScheduler` has no step counter of its own.
    counter = scheduler if hasattr(scheduler, "last_epoch") else scheduler._schedulers[0]
    actual = float(scheduler.optimizer.param_groups[group]["lr"])
    # The rate may be a float32 tensor.
    if counter.last_epoch == 0 and not math.isclose(actual, rate, rel_tol=1e-6):
        raise ConfigError(
            f"This {_class_name(scheduler)} would start at {rate:g}, but its optimizer "
            f"is at {actual:g}: another scheduler or an assignment has changed the rate. Convert "
            "the SequentialLR or ChainedScheduler that holds them all, or use a fresh optimizer"
        )


def _recover_call(scheduler: Any, group: int) -> _Call:
    """Returns the call that built a scheduler, which must not contain other schedulers."""
    name = _class_name(scheduler)
    if name in _ATTRIBUTES:
        kwargs = {attribute: getattr(scheduler, attribute) for attribute in _ATTRIBUTES[name]}
    elif name == "MultiStepLR":
        kwargs = {"milestones": sorted(scheduler.milestones.elements()), "gamma": scheduler.gamma}
    elif name == "LambdaLR":
        kwargs = {"lr_lambda": scheduler.lr_lambdas[group]}
    elif name == "CyclicLR":
        kwargs = _cyclic_kwargs(scheduler, group)
    elif name == "OneCycleLR":
        kwargs = _one_cycle_kwargs(scheduler, scheduler.optimizer.param_groups[group])
    elif name == "ReduceLROnPlateau":
        raise ConfigError(f"{name} follows a metric, and is not converted. Use schedule.DevBased")
    else:
        raise ConfigError(f"{name} is not converted here. Log its rates for `lingsched infer LOG`")
    return _Call(name, float(scheduler.base_lrs[group]), kwargs)


def _cyclic_kwargs(scheduler: Any, group: int) -> dict[str, Any]:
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


def _one_cycle_kwargs(scheduler: Any, group: dict[str, Any]) -> dict[str, Any]:
    """`OneCycleLR` stores its rates in the parameter group, and `pct_start` as a step."""
    phases = scheduler._schedule_phases
    first, peak, last = (float(group[key]) for key in ("initial_lr", "max_lr", "min_lr"))
    if first <= 0 or last <= 0:
        raise ConfigError("OneCycleLR must begin and end on a rate above 0")
    return {
        "max_lr": peak,
        "total_steps": scheduler.total_steps,
        "pct_start": (phases[0]["end_step"] + 1) / scheduler.total_steps,
        "anneal_strategy": scheduler._anneal_func_type,
        "div_factor": peak / first,
        "final_div_factor": first / last,
        "three_phase": len(phases) == 3,
    }
