"""A plan's optimizer, from PyTorch's own."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from lingsched.adapters.torch import param_groups, planned
from lingsched.adapters.torch.scheduler import Scheduler, Stepping
from lingsched.backends import Array
from lingsched.errors import ConfigError, suggest
from lingsched.optim import Optimizer
from lingsched.plan import Plan

# The arguments that are not spelt as the fields which set them are.
_FIELD_FOR_OPTION = {
    "lr": "schedules.learning_rate",
    "eps": "optimizer.epsilon",
    "betas": "optimizer.beta1 and optimizer.beta2",
    "alpha": "optimizer.rho",
    "beta": "optimizer.momentum",
}


def optimizer(
    plan: Plan,
    named_parameters: Iterable[tuple[str, Array]] | Mapping[str, Array],
    *,
    tensor_rate: bool = True,
    stepping: Stepping = "manual",
    **options: Any,
) -> tuple[Any, Scheduler]:
    """Builds the optimizer that a plan describes, and the scheduler that drives it.

    The optimizer clips the gradients, and trains each weight as the plan's `groups` and `exclude`
    say. So does a copy of it. Accumulation is left to your loop: divide each batch's loss by
    `plan.optimizer.accumulate`, and step the optimizer after that many batches.

    Args:
        plan: An instantiated plan with an `optimizer` section.
        named_parameters: What `model.named_parameters()` gives, or a mapping from names to weights.
        tensor_rate: Keep the rate in a tensor, so that a compiled step does not recompile. For a
            step that is not compiled, False allows PyTorch's faster `foreach` Adam on a GPU.
            `foreach=True` turns it off.
        stepping: With `"auto"`, the schedules follow the optimizer's updates by themselves. With
            `"manual"`, call `scheduler.step()` once after each.
        **options: Further arguments for PyTorch's own optimizers, such as `fused`. Where groups
            have different optimizers, each gets those that it takes.

    Returns:
        The optimizer and its `Scheduler`. It is an instance of `LARS`, `LAMB` or PyTorch's own of
        that name, unless a group names another optimizer than the section.

    Raises:
        ConfigError: The plan has no `optimizer` section; the weights have no names; an option is
            one of the plan's fields; or `muon` gets what is no matrix, or is not in this PyTorch.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.0), limit=(4, 1.0))
    >>> p = Plan.Params().Set(schedules={"learning_rate": warmup}, optimizer={"name": "adamw"})
    >>> model = torch.nn.Linear(4, 1)
    >>> adamw, scheduler = optimizer(p.Instantiate(), model.named_parameters(), stepping="auto")
    >>> model(torch.ones(4)).sum().backward()
    >>> adamw.step()
    >>> scheduler.get_last_lr()
    [0.25]
    """
    built = unscheduled(plan.require_optimizer(), named_parameters, tensor_rate, options)
    return built, Scheduler(built, plan, stepping=stepping)


def unscheduled(
    section: Optimizer,
    weights: Iterable[tuple[str, Array]] | Mapping[str, Array],
    tensor_rate: bool,
    options: Mapping[str, Any],
) -> Any:
    """What `optimizer` builds, with its values held at those of step 0."""
    named = param_groups.as_named(weights)
    options_by_name = _share_out(options, section)
    rate_dtype = _rate_dtype(options) if tensor_rate else None
    assigned = section.assign(path for path, _ in named)
    groups = param_groups.split(section, named, assigned, rate_dtype)
    if len(options_by_name) > 1:
        built = planned.Mixed(groups, options_by_name)
    else:
        values = param_groups.first_values(section)
        built = planned.CLASSES[section.name](groups, values["lr"], **options_by_name[section.name])
        built.defaults.update(values)
    built.follow(section, rate_dtype)
    return built


def _rate_dtype(options: Mapping[str, Any]) -> Any:
    """The dtype of a tensor that these options allow as the rate, or None if they need a float."""
    if options.get("foreach") and not options.get("capturable"):
        return None
    return torch.float32 if options.get("fused") else torch.float64


def _share_out(options: Mapping[str, Any], section: Optimizer) -> dict[str, dict[str, Any]]:
    """The options that each of the plan's optimizers takes, by its name."""
    everyone = [section, *section.groups]
    if any(settings.name not in planned.CLASSES for settings in everyone):
        raise ConfigError(
            f"uses muon, which PyTorch {torch.__version__} lacks. Upgrade it to 2.9 or later",
            "optimizer",
        )
    options = {
        key: value for key, value in options.items() if not _repeats_plan(key, value, section)
    }
    fields = {*Optimizer.Params().GetKeys()}
    fields.update(key for settings in everyone for key in param_groups.first_values(settings))
    taken = {
        settings.name: inspect.signature(planned.plain_class(settings.name)).parameters.keys()
        for settings in everyone
    }
    known = set().union(*taken.values()) - fields - {"params"}
    for key in options:
        if key in fields:
            field = _FIELD_FOR_OPTION.get(key, f"optimizer.{key}")
            raise ConfigError(f"{key}= is the plan's to say. Remove it, and set {field}.")
        if key not in known:
            advice = f": {suggest(key, known)}" if known else ". Remove it."
            raise ConfigError(f"{key}= is not an argument of {' or '.join(taken)}{advice}")
    return {
        name: {key: value for key, value in options.items() if key in keys}
        for name, keys in taken.items()
    }


def _repeats_plan(key: str, value: Any, section: Optimizer) -> bool:
    """Whether an option only says again what a plan without groups says for every step."""
    if section.groups or key == "lr" or len(section.schedules) > 1:
        return False
    values = param_groups.first_values(section)
    return key in values and bool(values[key] == value)
