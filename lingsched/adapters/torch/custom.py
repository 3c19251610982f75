"""Builds a plan's `custom` optimizer from the user's class or function."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from lingsched.adapters.torch import param_groups
from lingsched.adapters.torch.param_groups import DECAYS, ParamGroup
from lingsched.errors import ConfigError, brief
from lingsched.optim import Optimizer, factories
from lingsched.optim.factories import Factory
from lingsched.plan.landmarks import landmarks

_CONVENTIONAL_NAMES = {"learning_rate": "lr", "epsilon": "eps", "beta1": "betas", "beta2": "betas"}


def build(
    section: Optimizer, factory: Factory, groups: Sequence[ParamGroup], options: Mapping[str, Any]
) -> Any:
    """Calls the factory with the `groups`, the section's settings and the user's `options`."""
    # The groups hold the rates. This one is the peak, since some classes refuse a warm-up's 0.
    schedule = param_groups.settings_of(section, groups[0]).schedules["learning_rate"]
    peak = landmarks(schedule, schedule.run.total_steps).peak
    arguments: dict[str, Any] = {_argument_name(factory, "learning_rate"): peak}
    # Under another optimizer's section, each group's own settings are all there is.
    values = param_groups.first_values(section) if section.name == "custom" else {}
    for field in [field for field in values if field != "lr"]:
        name = _argument_name(factory, field)
        if name != "betas":
            arguments[name] = values[field]
        elif (betas := arguments.get(name, _default_betas(factory, values))) is not None:
            arguments[name] = param_groups.with_beta(betas, field, values[field])
    for name in options.keys() & arguments.keys():
        raise ConfigError(f"{name}= is set by the plan. Remove it, and set it in the plan.")
    inherited = set().union(*(drop_inherited(section, group) for group in groups))
    members = [[id(weight) for _, weight in group["params"]] for group in groups]
    with factories.calling(factory, arguments):
        built = factory(list(groups), **arguments, **options)
    _check_result(built, members, peak)
    parameters = inspect.signature(factory).parameters
    for field in inherited:
        # A factory may swallow what it takes as `**kwargs`.
        is_named = _argument_name(factory, field) in parameters
        if not is_named and param_groups.key_of(field, built.defaults) is None:
            raise factories.not_taken(factory, field)
    for group in built.param_groups:
        rename_settings(section, group, built)
    return built


def _check_result(built: Any, members: list[list[int]], rate: float) -> None:
    if not isinstance(built, torch.optim.Optimizer) or built.defaults.get("lr") is None:
        problem = f"must return a torch.optim.Optimizer whose groups have an lr, got {brief(built)}"
    elif members != [[id(weight) for weight in group["params"]] for group in built.param_groups]:
        problem = "must pass its first argument, the plan's parameter groups, to the optimizer"
    elif not param_groups.is_close(built.defaults["lr"], rate):
        problem = "must not change the rate that it is given. Set lr_scale in the plan instead"
    else:
        return
    raise ConfigError(problem, "factory")


def drop_inherited(section: Optimizer, group: ParamGroup) -> set[str]:
    """Removes from a new group the section's fixed settings, and returns their names.

    The factory has been given those, and may have renamed or converted them.
    """
    if section.name != "custom":
        return set()
    fixed = section.values.keys() - section.schedules.keys() - {"beta1", "beta2"}
    inherited = {field for field in fixed if group.get(field) == section.values[field]}
    for field in inherited:
        del group[field]
    return inherited


def rename_settings(section: Optimizer, group: ParamGroup, optimizer: Any) -> None:
    """Moves a new group's own and scheduled settings to the keys that the `optimizer` reads."""
    defaults = optimizer.defaults
    fields = param_groups.settings_of(section, group).values.keys() & group.keys()
    for field in fields | ({"weight_decay"} if group.get(DECAYS) is False else set()):
        key = param_groups.key_of(field, defaults)
        if key is None or (key != "betas" and isinstance(defaults[key], tuple)):
            name = f"{field} (or exclude)" if field == "weight_decay" else field
            raise ConfigError(
                f"schedules {name} or sets it for some weights, but {type(optimizer).__name__} "
                "keeps no such number in its parameter groups. Remove it from the plan",
                "optimizer",
            )
        if key != field:
            param_groups.write(field, group, group.pop(field))


def _argument_name(factory: Factory, field: str) -> str:
    return factories.argument_name(factory, field, _CONVENTIONAL_NAMES)


def _default_betas(factory: Factory, values: Mapping[str, Any]) -> Sequence[float] | None:
    """Returns the pair to complete, or None if only the built optimizer knows the other beta."""
    default = getattr(inspect.signature(factory).parameters.get("betas"), "default", None)
    if isinstance(default, Sequence):
        return default
    return (values["beta1"], values["beta2"]) if {"beta1", "beta2"} <= values.keys() else None
