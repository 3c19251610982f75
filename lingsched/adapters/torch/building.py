"""A plan's optimizer, from PyTorch's own."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from lingsched.adapters.torch.optimizers import LAMB, LARS
from lingsched.adapters.torch.scheduler import Scheduler
from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim.section import Optimizer
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule

_OWN = {
    "sgd": "SGD",
    "adam": "Adam",
    "adamw": "AdamW",
    "adadelta": "Adadelta",
    "rmsprop": "RMSprop",
}


def optimizer(
    plan: Plan,
    named_parameters: Iterable[tuple[str, Array]] | Mapping[str, Array],
    *,
    tensor_rate: bool = True,
    **options: Any,
) -> tuple[Any, Scheduler]:
    """Builds the optimizer that a plan describes, and the scheduler that drives it.

    The optimizer clips the gradients and excludes weights from decay as the plan says. Accumulation
    is left to your loop: divide each batch's loss by `plan.optimizer.accumulate`, and after that
    many batches step the optimizer and then the scheduler.

    Args:
        plan: An instantiated plan with an `optimizer` section.
        named_parameters: What `model.named_parameters()` gives, or a mapping from names to weights.
        tensor_rate: Keep the rate in a tensor, so that a compiled step does not recompile. For a
            step that is not compiled, False allows PyTorch's faster `foreach` Adam on a GPU.
        **options: Further arguments for one of PyTorch's own optimizers, such as `fused`.

    Returns:
        The optimizer, which is `LARS`, `LAMB` or PyTorch's own of that name, and its `Scheduler`.

    Raises:
        ConfigError: The plan has no `optimizer` section, or the weights have no names.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.0), limit=(4, 1.0))
    >>> p = Plan.Params().Set(schedules={"learning_rate": warmup}, optimizer={"name": "adamw"})
    >>> model = torch.nn.Linear(4, 1)
    >>> adamw, scheduler = optimizer(p.Instantiate(), model.named_parameters())
    >>> model(torch.ones(4)).sum().backward()
    >>> adamw.step()
    >>> scheduler.step()
    >>> scheduler.get_last_lr()
    [0.25]
    """
    settings = plan.require_optimizer()
    named = list(
        named_parameters.items() if isinstance(named_parameters, Mapping) else named_parameters
    )
    if not all(isinstance(pair, tuple) for pair in named):
        raise ConfigError("The weights need their names. Pass model.named_parameters().")
    own = {"rho": "alpha"} if settings.name == "rmsprop" else {}
    spellings = {"learning_rate": "lr", "epsilon": "eps", **own} if settings.name in _OWN else {}
    # The scheduler replaces the stand-ins before the first update.
    arguments: dict[str, Any] = options | {
        name: 0.5 if isinstance(value, BaseSchedule) else value
        for name, value in settings.arguments(**spellings).items()
    }
    if settings.name in _OWN:
        if "beta1" in arguments:
            arguments["betas"] = float(arguments.pop("beta1")), float(arguments.pop("beta2"))
        built = getattr(torch.optim, _OWN[settings.name])(_groups(settings, named), **arguments)
    else:
        cls = LARS if settings.name == "lars" else LAMB
        built = cls(named, **arguments, exclude=settings.exclusion.patterns)
    for group in built.param_groups if tensor_rate else ():
        group["lr"] = torch.tensor(0.5, dtype=torch.float32 if options.get("fused") else float)
    if settings.clip_norm:
        built.register_step_pre_hook(functools.partial(_clip, settings.clip_norm))
    return built, Scheduler(built, plan)


def _groups(settings: Optimizer, named: list[tuple[str, Array]]) -> list[dict[str, Any]]:
    settings.exclusion.warn_of_unused([name for name, _ in named])
    spared = [pair for pair in named if settings.exclusion.covers(pair[0])]
    others = [pair for pair in named if not settings.exclusion.covers(pair[0])]
    groups: list[dict[str, Any]] = [
        {"params": others},
        {"params": spared, "weight_decay": 0.0, "decays": False},
    ]
    return [group for group in groups if group["params"]]


def _clip(most: float, built: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Clips before the step, or after its closure, which is what makes the gradients."""
    weights = [weight for group in built.param_groups for weight in group["params"]]
    closure = args[1] if len(args) > 1 else kwargs.get("closure")

    def clipped() -> Array:
        loss = closure() if closure else None
        torch.nn.utils.clip_grad_norm_(weights, most)
        return loss

    return (args[:1], kwargs | {"closure": clipped}) if closure else clipped()
