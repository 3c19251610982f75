"""PyTorch's schedulers. Each row's first argument is the optimizer's rate."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from lingsched import schedule
from lingsched.converters import parts, torch_lengths, torch_live
from lingsched.converters.tables import Count, NonNegative, Params, Positive, Share, Table, bind
from lingsched.converters.torch_live import Call
from lingsched.errors import ConfigError, under
from lingsched.schedule import checks

TORCH = Table("PyTorch")

# These multiply the group's last rate by a factor. Only they have a plain meaning in a chain.
_MULTIPLYING = ("StepLR", "MultiStepLR", "ConstantLR", "LinearLR", "ExponentialLR", "PolynomialLR")
# These work from the group's last rate, and not from the one that they were built with.
_RECURSIVE = (*_MULTIPLYING, "CosineAnnealingLR")
# These hold other schedulers.
_HOLDING = ("SequentialLR", "ChainedScheduler")


def from_torch(name: Any, /, lr: float | None = None, **kwargs: Any) -> Params:
    """Converts `torch.optim.lr_scheduler.<name>(optimizer, **kwargs)`, stepped once per update.

    Only the rate is converted: `CyclicLR` and `OneCycleLR` also move the momentum.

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
            fractional length takes PyTorch off its formula; or `last_epoch` is not -1.

    >>> from_torch("StepLR", lr=0.1, step_size=30, gamma=0.5).Instantiate()(30)
    0.05
    """
    if not isinstance(name, str):
        group = kwargs.pop("group", None)
        torch_live.class_name(name)
        if lr is not None or kwargs:
            raise ConfigError("A scheduler object has its own arguments. Give at most group=...")
        return _from_instance(name, group)
    if kwargs.pop("last_epoch", -1) != -1:
        raise ConfigError("is no part of a schedule. Give it to the Scheduler", "last_epoch")
    return convert(name, lr, **kwargs)


def convert(name: str, lr: float | None, /, **kwargs: Any) -> Params:
    """The Params of a scheduler that runs by itself, from the first step on."""
    params = TORCH.convert(name, lr, **kwargs)
    call = _call(name, lr, kwargs)
    torch_lengths.refuse_fraction(call)
    torch_lengths.warn_if_stuck(call)
    return params


def _call(name: str, lr: float | None, kwargs: dict[str, Any]) -> Call:
    """A call with all of its defaults, and each argument in its own type."""
    arguments = bind(TORCH[name], name, [lr], kwargs)
    return Call(name, arguments.pop("lr"), arguments)


def _from_instance(scheduler: Any, group: int | None) -> Params:
    indices = torch_live.group_indices(scheduler, group)
    first, *others = (_of_group(scheduler, index) for index in indices)
    if any(other != first for other in others):
        problem = "must say which parameter group to convert, since their rates differ: group=0"
        raise ConfigError(problem, "group")
    start = float(first.Instantiate()(0))
    for index in indices:
        # A stuck scheduler starts at another rate by itself, and has had its own warning.
        if not any(map(torch_lengths.is_stuck, _opening_calls(scheduler, index))):
            torch_live.warn_unless_it_starts_at(start, scheduler, index)
    return first


def _opening_calls(scheduler: Any, group: int) -> list[Call]:
    """The calls for the schedulers that have a say in step 0."""
    name = torch_live.class_name(scheduler)
    if name == "SequentialLR":
        opening = [scheduler._schedulers[bisect_right(scheduler._milestones, 0)]]
    elif name == "ChainedScheduler":
        opening = scheduler._schedulers
    else:
        opening = [scheduler]
    return [torch_live.call_for(part, group) for part in opening]


def _of_group(scheduler: Any, group: int) -> Params:
    name = torch_live.class_name(scheduler)
    if name not in _HOLDING:
        call = torch_live.call_for(scheduler, group)
        return convert(name, call.lr, **call.kwargs)
    calls = [torch_live.call_for(part, group) for part in scheduler._schedulers]
    if name == "SequentialLR":
        return _in_sequence(calls, scheduler._milestones, torch_live.initial_rate(scheduler, group))
    specs = [{"name": call.name, "kwargs": call.kwargs} for call in calls]
    return TORCH.convert(name, calls[0].lr, specs)


@dataclass(frozen=True)
class _Times:
    """`lr * function(step)`. Unlike a closure, it equals another with the same two."""

    lr: float
    function: Callable[[Any], float]

    def __call__(self, step: Any) -> float:
        return self.lr * self.function(step)


@TORCH.row
def LambdaLR(lr: float, lr_lambda: Callable[[Any], float]) -> Params:
    return parts.Function.Params().Set(function=_Times(lr, lr_lambda))


@TORCH.row
def StepLR(lr: float, step_size: Positive, gamma: NonNegative = 0.1) -> Params:
    return parts.exponential(lr, gamma, step_size, staircase=True)


@TORCH.row
def MultiStepLR(lr: float, milestones: list[Count], gamma: NonNegative = 0.1) -> Params:
    return parts.table(sorted(milestones), parts.compounded(lr, [gamma] * len(milestones)))


@TORCH.row
def ConstantLR(lr: float, factor: Share = 1 / 3, total_iters: Count = 5) -> Params:
    return parts.table([total_iters], [parts.tidy(lr * factor), lr])


@TORCH.row
def LinearLR(
    lr: float, start_factor: Share = 1 / 3, end_factor: Share = 1.0, total_iters: Count = 5
) -> Params:
    first = parts.tidy(lr * start_factor)
    last = parts.tidy(lr * end_factor)
    return parts.warmed(first, last, total_iters, parts.constant(last))


@TORCH.row
def ExponentialLR(lr: float, gamma: NonNegative) -> Params:
    return parts.exponential(lr, gamma)


@TORCH.row
def PolynomialLR(lr: float, total_iters: Positive = 5, power: Positive = 1.0) -> Params:
    return parts.polynomial(lr, 0.0, total_iters, power)


@TORCH.row
def CosineAnnealingLR(lr: float, T_max: Positive, eta_min: float = 0.0) -> Params:
    return parts.swinging(lr, eta_min, T_max)


@TORCH.row
def CosineAnnealingWarmRestarts(
    lr: float, T_0: Positive, T_mult: Positive = 1, eta_min: float = 0.0
) -> Params:
    return schedule.CosineRestarts.Params().Set(peak=lr, final=eta_min, period=T_0, growth=T_mult)


@TORCH.row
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


@TORCH.row
def OneCycleLR(
    lr: float | None,
    max_lr: float,
    total_steps: Positive | None = None,
    epochs: Positive | None = None,
    steps_per_epoch: Positive | None = None,
    pct_start: Share = 0.3,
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
    first = parts.tidy(max_lr / div_factor)
    turn = parts.tidy(pct_start * steps) - 1
    points: list[tuple[float, float]] = []
    if turn > 0:
        points.append((0, first))
    # A rise of less than a step ends before step 0, and the second phase ends earlier still.
    if turn >= 0 or not three_phase:
        points.append((turn, max_lr))
    if three_phase:
        points.append((2 * turn, first))
    # With `pct_start=1` the rise takes every step, and leaves none for the fall.
    if turn < steps - 1 or three_phase:
        points.append((steps - 1, parts.tidy(first / final_div_factor)))
    shape = "cosine" if anneal_strategy == "cos" else "linear"
    return schedule.Interpolated.Params().Set(points=points, shape=shape)


@TORCH.row
def SequentialLR(lr: float, schedulers: list[Any], milestones: list[Count]) -> Params:
    checks.in_order("milestones", milestones)
    checks.paired("schedulers", schedulers, "milestones", milestones, extra=1)
    # All the parts share the group's `initial_lr`. The first to be built sets it, and only a
    # `OneCycleLR` replaces it.
    initial = None
    calls = []
    for index, spec in enumerate(schedulers):
        with under(f"schedulers[{index}]"):
            TORCH.nested(spec, lr)
            name = spec["name"]
            if name in _HOLDING:
                raise ConfigError(
                    f"is a {name}, which is not converted inside a SequentialLR: PyTorch steps it "
                    "once too often at the start, and fails on a later one. Convert the parts, and "
                    "join them with schedule.Piecewise"
                )
        kwargs = _call(name, lr, spec.get("kwargs", {})).kwargs
        if name == "OneCycleLR":
            initial = parts.tidy(kwargs["max_lr"] / kwargs["div_factor"])
        elif initial is None:
            initial = kwargs["base_lr"] if name == "CyclicLR" else lr
        calls.append(Call(name, initial, kwargs))
    _require_one_kind_of_cycle(calls)
    return _in_sequence(calls, milestones, calls[-1].lr)


def _require_one_kind_of_cycle(calls: list[Call]) -> None:
    names = ("max_lr", "div_factor", "final_div_factor")
    cycles = [call.kwargs for call in calls if call.name == "OneCycleLR"]
    if len({tuple(cycle[name] for name in names) for cycle in cycles}) > 1:
        raise ConfigError(
            "has OneCycleLRs with different rates, and PyTorch gives the last one's to them all. "
            "Give them the same, or join them with schedule.Piecewise",
            "schedulers",
        )


def _in_sequence(calls: list[Call], milestones: list[int], initial_lr: float) -> Params:
    """`SequentialLR` puts the group back on `initial_lr`, and the first part goes on from it."""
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
        with under(f"schedulers[{index}]"):
            children.append(TORCH.convert(part.name, part.lr, **part.kwargs))
            torch_lengths.refuse_fraction(part, end - start)
    # PyTorch starts any later part from its closed form, which does not get stuck.
    torch_lengths.warn_if_stuck(calls[first])
    return parts.chained(milestones, children)


@TORCH.row
def ChainedScheduler(lr: float, schedulers: list[Any]) -> Params:
    checks.not_empty("schedulers", schedulers)
    factors: list[Params] = []
    for index, spec in enumerate(schedulers):
        with under(f"schedulers[{index}]"):
            factors.append(TORCH.nested(spec, 1.0 if factors else lr))
            if spec["name"] not in _MULTIPLYING:
                raise ConfigError(
                    f"{spec['name']} does not just multiply the rate, so a chain with it is not "
                    f"converted. These are: {', '.join(_MULTIPLYING)}"
                )
            call = _call(spec["name"], lr, spec.get("kwargs", {}))
            torch_lengths.refuse_fraction(call)
            torch_lengths.warn_if_stuck(call)
    return schedule.Product.Params().Set(schedules=factors)
