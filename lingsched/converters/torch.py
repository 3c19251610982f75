"""PyTorch's schedulers. Each row's first argument is the optimizer's rate."""

from collections.abc import Callable
from typing import Any, Literal

from lingsched import schedule
from lingsched.converters import parts
from lingsched.converters.tables import Count, NonNegative, Params, Positive, Share, Table
from lingsched.errors import ConfigError, under
from lingsched.schedule import checks

TORCH = Table("PyTorch")


def from_torch(name: str, /, lr: float, **kwargs: Any) -> Params:
    """Converts `torch.optim.lr_scheduler.<name>(optimizer, **kwargs)`, stepped once per update.

    Only the rate is converted: `CyclicLR` and `OneCycleLR` also move the momentum.

    Args:
        name: The name of one of PyTorch's schedulers, such as `"CosineAnnealingLR"`.
        lr: The rate that the optimizer was given. `CyclicLR` and `OneCycleLR` ignore it.
        **kwargs: The scheduler's arguments after the optimizer. Each of the `schedulers` of
            `SequentialLR` is a mapping `{"name": ..., "kwargs": {...}}`.

    Returns:
        The Params of a schedule that gives the same rate at every step.

    Raises:
        ConfigError: The name is unknown; an argument is missing, unknown or out of range; or
            `last_epoch` is not -1.

    >>> from_torch("StepLR", lr=0.1, step_size=30, gamma=0.5).Instantiate()(30)
    0.05
    """
    if kwargs.pop("last_epoch", -1) != -1:
        raise ConfigError("is no part of a schedule. Give it to the Scheduler", "last_epoch")
    return TORCH.convert(name, lr, **kwargs)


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
    first, last = parts.tidy(lr * start_factor), parts.tidy(lr * end_factor)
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
    lr: float,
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
    scale, period = parts.exponential(1.0, gamma), step_size_up + (step_size_down or step_size_up)
    if scale_fn is not None:
        scale = parts.Function.Params().Set(
            function=lambda t: scale_fn(int(1 + t / period) if scale_mode == "cycle" else t)
        )
    scaled = schedule.Product.Params().Set(schedules=[wave.Set(high=max_lr - base_lr), scale])
    return schedule.Sum.Params().Set(schedules=[parts.constant(base_lr), scaled])


@TORCH.row
def OneCycleLR(
    lr: float,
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
    steps = total_steps or (epochs or 0) * (steps_per_epoch or 0)
    if not steps:
        raise ConfigError("must be set, or else both epochs and steps_per_epoch", "total_steps")
    first, turn = parts.tidy(max_lr / div_factor), parts.tidy(pct_start * steps) - 1
    points = [(0, first)] * (turn > 0) + [(turn, max_lr)]
    points += [(max(turn, 2 * turn), first)] * three_phase
    points.append((steps - 1, parts.tidy(first / final_div_factor)))
    shape = "cosine" if anneal_strategy == "cos" else "linear"
    return schedule.Interpolated.Params().Set(points=points, shape=shape)


@TORCH.row
def SequentialLR(lr: float, schedulers: list[Any], milestones: list[Count]) -> Params:
    checks.in_order("milestones", milestones)
    checks.paired("schedulers", schedulers, "milestones", milestones, extra=1)
    children = []
    for index, spec in enumerate(schedulers):
        with under(f"schedulers[{index}]"):
            children.append(TORCH.nested(spec, lr))
    return parts.chained(milestones, children)
