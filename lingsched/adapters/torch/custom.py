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

_CONVENTIONAL_NAMES = {"learning_rate": "lr", "epsilon": "eps", "beta1": "betas", "beta2": "betas"}


def build(
    section: Optimizer, factory: Factory, groups: Sequence[ParamGroup], options: Mapping[str, Any]
) -> Any:
    """Calls the factory with the `groups`, the section's settings and the user's `options`."""
    # Under another optimizer's section, each group's own settings are all there is.
    values = param_groups.first_values(section) if section.name == "custom" else {}
    arguments = {_argument_name(factory, "learning_rate"): values.pop("lr", float(groups[0]["lr"]))}
    for field, value in values.items():
        name = _argument_name(factory, field)
        if name != "betas":
            arguments[name] = value
        elif (betas := arguments.get(name, _default_betas(factory, values))) is not None:
            arguments[name] = param_groups.with_beta(betas, field, value)
    for name in options.keys() & arguments.keys():
        raise ConfigError(f"{name}= is set by the plan. Remove it, and set it in the plan.")
    with factories.calling(factory, arguments):
        built = factory(list(groups), **arguments, **options)
    if not isinstance(built, torch.optim.Optimizer) or "lr" not in built.defaults:
        raise ConfigError(
            f"must return a torch.optim.Optimizer whose groups have an lr, got {brief(built)}",
            "factory",
        )
    for group in built.param_groups:
        rename_settings(section, factory, group, built.defaults)
    return built


def rename_settings(
    section: Optimizer, factory: Factory, group: ParamGroup, defaults: Mapping[str, Any]
) -> None:
    """Moves the plan's settings in a new group to the keys under which the optimizer reads them."""
    for field in param_groups.settings_of(section, group).values.keys() - {"learning_rate"}:
        if param_groups.key_of(field, defaults) is None:
            raise factories.not_taken(factory, field)
        if field not in defaults:
            param_groups.write(field, group, group.pop(field))
    if group.get(DECAYS) is False and "weight_decay" not in defaults:
        raise factories.not_taken(factory, "exclude, and so a weight_decay of 0")


def _argument_name(factory: Factory, field: str) -> str:
    return factories.argument_name(factory, field, _CONVENTIONAL_NAMES)


def _default_betas(factory: Factory, values: Mapping[str, Any]) -> Sequence[float] | None:
    """Returns the pair to complete, or None if only the built optimizer knows the other beta."""
    default = getattr(inspect.signature(factory).parameters.get("betas"), "default", None)
    if isinstance(default, Sequence):
        return default
    return (values["beta1"], values["beta2"]) if {"beta1", "beta2"} <= values.keys() else None
