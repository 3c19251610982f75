"""From a plan's optimizer section and a model's weights to PyTorch's parameter groups."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from lingsched.adapters.torch import links
from lingsched.adapters.torch.links import DECAYS, PLAN_GROUP, SECTION, ParamGroup
from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim import Assignment, Optimizer
from lingsched.optim.settings import Settings
from lingsched.schedule import BaseSchedule

Named = list[tuple[str, Array]]

LAYERWISE = ("lars", "lamb")
"""Our own optimizers, which take `exclude` themselves and so need no group for those weights."""


def as_named(weights: Iterable[tuple[str, Array]] | Mapping[str, Array]) -> Named:
    """The pairs of names and weights, or a `ConfigError` if the weights have no names."""
    named = list(weights.items() if isinstance(weights, Mapping) else weights)
    if not all(isinstance(pair, tuple) for pair in named):
        raise ConfigError("The weights need their names. Pass model.named_parameters().")
    return named


def spellings(optimizer_name: str) -> dict[str, str]:
    """The key in a parameter group for each field that is spelt otherwise there."""
    spelt = {"learning_rate": "lr"}
    if optimizer_name != "lamb":
        spelt["epsilon"] = "eps"
    if optimizer_name == "rmsprop":
        spelt["rho"] = "alpha"
    return spelt


def first_values(settings: Settings) -> ParamGroup:
    """The settings as a parameter group holds them, with each schedule's value at step 0."""
    values = {}
    for key, value in settings.arguments(**spellings(settings.name)).items():
        values[key] = value(0) if isinstance(value, BaseSchedule) else value
    if settings.name in LAYERWISE:
        values["exclude"] = settings.exclusion.patterns
    elif "beta1" in values:
        values["betas"] = float(values.pop("beta1")), float(values.pop("beta2"))
    return values


def fixed_values(section: Optimizer, group: ParamGroup) -> dict[str, Any]:
    """Those of the plan's values in a parameter group that follow no schedule, by field."""
    settings = _settings_of(section, group.get(PLAN_GROUP, SECTION))
    keys = _keys(settings)
    scheduled = set(settings.schedules)
    if group.get(DECAYS) is False:
        scheduled.discard("weight_decay")
    fixed = {}
    for name, key in keys.items():
        # The checkpoint of another optimizer may lack a value altogether.
        if name not in scheduled and (key in group or links.key_of(name, group)):
            fixed[name] = group[key] if key in group else links.read(name, group)
    return fixed


def set_fixed_value(section: Optimizer, group: ParamGroup, name: str, value: Any) -> None:
    """Sets one of the `fixed_values`."""
    settings = _settings_of(section, group.get(PLAN_GROUP, SECTION))
    keys = _keys(settings)
    if keys[name] in group:
        group[keys[name]] = value
    else:
        links.write(name, group, value)  # It is one of the `betas`.


def _keys(settings: Settings) -> dict[str, str]:
    """The key in a parameter group for each field. `beta1` and `beta2` may be in `betas`."""
    return dict(zip(settings.values, settings.arguments(**spellings(settings.name)), strict=True))


def _settings_of(section: Optimizer, index: int) -> Settings:
    return section if index == SECTION else section.groups[index]


def split(
    section: Optimizer, named: Named, assigned: Sequence[Assignment], rate_dtype: Any
) -> list[ParamGroup]:
    """A parameter group for each set of weights that are trained alike. The section's come first.

    Args:
        section: The plan's.
        named: The weights.
        assigned: What the section says of each of them.
        rate_dtype: That of the tensor which holds a group's rate, or None to hold it as a float.
    """
    members: dict[tuple[int, float, bool], Named] = defaultdict(list)
    for (path, weight), assignment in zip(named, assigned, strict=True):
        assignment.settings.check_shape(path, weight.shape)
        index = SECTION if assignment.group is None else assignment.group
        is_spared = assignment.excluded and assignment.settings.name not in LAYERWISE
        members[index, assignment.lr_scale, is_spared].append((path, weight))

    groups = []
    for index, scale, is_spared in sorted(members):
        settings = _settings_of(section, index)
        group = {"params": members[index, scale, is_spared], **first_values(settings)}
        group["lr"] *= scale
        if rate_dtype is not None:
            group["lr"] = torch.tensor(group["lr"], dtype=rate_dtype)
        if is_spared:
            group |= {"weight_decay": 0.0, DECAYS: False}
        # A distributed checkpoint must have every key, and one from 0.1.0 has none of these.
        if section.groups:
            group |= {PLAN_GROUP: index, "lr_scale": scale, "optimizer": settings.name}
        groups.append(group)
    return groups
