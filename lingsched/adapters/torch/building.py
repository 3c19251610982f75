"""A plan's optimizer, from PyTorch's own."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch

from lingsched.adapters.torch import param_groups, planned
from lingsched.adapters.torch.scheduler import Scheduler, SteppingName
from lingsched.backends import Array
from lingsched.errors import ConfigError, suggest
from lingsched.optim import Optimizer
from lingsched.plan import Plan

# The arguments that have other names than the fields that set them.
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
    tensor_rate: bool = False,
    stepping: SteppingName | None = None,
    **options: Any,
) -> tuple[Any, Scheduler]:
    """Builds the optimizer that a plan describes, and the scheduler that drives it.

    The optimizer clips the gradients, and trains each weight as the plan's `groups` and `exclude`
    say. So does a copy of it. Accumulation is left to your loop: divide each batch's loss by
    `plan.optimizer.accumulate`, and step the optimizer after that many batches.

    Args:
        plan: An instantiated plan with an `optimizer` section.
        named_parameters: What `model.named_parameters()` gives, or a mapping from names to weights.
        tensor_rate: Keep the rate in a tensor, so that a compiled step does not recompile when it
            changes. `capturable=True` implies it, and `foreach=True` turns it off.
        stepping: As for `Scheduler`. By default the schedules follow the optimizer's updates.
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
    >>> adamw, scheduler = optimizer(p.Instantiate(), model.named_parameters())
    >>> model(torch.ones(4)).sum().backward()
    >>> adamw.step()
    >>> scheduler.get_last_lr()
    [0.25]
    """
    section = plan.require_optimizer()
    built = unscheduled(section, named_parameters, options, tensor_rate=tensor_rate)
    return built, Scheduler(built, plan, stepping=stepping)


def unscheduled(
    section: Optimizer,
    weights: Iterable[tuple[str, Array]] | Mapping[str, Array],
    options: Mapping[str, Any],
    *,
    tensor_rate: bool = False,
    left_out: Collection[str] = (),
    transposed: Collection[str] = (),
) -> Any:
    """Builds a section's optimizer, with its values held at those of step 0.

    Args:
        section: The plan's optimizer section.
        weights: All of the model's weights, by name.
        options: Further arguments for PyTorch's optimizers.
        tensor_rate: Whether to keep the rate in a tensor.
        left_out: The weights not to train. They still count for the groups and `layer_decay`.
        transposed: The matrices that are stored as `(fan_in, fan_out)`.
    """
    everything = param_groups.as_named(weights)
    options_by_name = _split_options(options, section)
    named = [(path, weight) for path, weight in everything if path not in left_out]
    # On a CPU, PyTorch's fused SGD leaves most elements of a 16-bit weight unchanged.
    if "sgd" in options_by_name and any(w.is_cpu and w.dtype.itemsize == 2 for _, w in named):
        options_by_name["sgd"].pop("fused", None)
    rate_dtype = _rate_dtype(options) if tensor_rate else None
    assigned = section.assign(path for path, _ in everything)
    assigned = [each for each in assigned if each.path not in left_out]
    groups = param_groups.split(section, named, assigned, rate_dtype, transposed)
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


def _split_options(options: Mapping[str, Any], section: Optimizer) -> dict[str, dict[str, Any]]:
    """The options that each of the plan's optimizers takes, by its name."""
    all_settings = [section, *section.groups]
    if any(settings.name not in planned.CLASSES for settings in all_settings):
        raise ConfigError(
            f"uses muon, which PyTorch {torch.__version__} lacks. Upgrade it to 2.9 or later",
            "optimizer",
        )
    options = {
        key: value for key, value in options.items() if not _repeats_plan(key, value, section)
    }
    fields = {*Optimizer.Params().GetKeys()}
    fields.update(key for settings in all_settings for key in param_groups.first_values(settings))
    taken = {
        settings.name: inspect.signature(planned.plain_class(settings.name)).parameters.keys()
        for settings in all_settings
    }
    known = set().union(*taken.values()) - fields - {"params"}
    for key in options:
        if key in fields:
            field = _FIELD_FOR_OPTION.get(key, f"optimizer.{key}")
            raise ConfigError(f"{key}= is set by the plan. Remove it, and set {field}.")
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
