"""Matches the parameter groups of a plan's optimizer with those of a checkpoint.

PyTorch pairs a checkpoint's state with the weights by position, so the two must be grouped alike.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from lingsched.adapters.torch import param_groups
from lingsched.adapters.torch.param_groups import Kind, ParamGroup
from lingsched.errors import ConfigError, brief
from lingsched.optim import Optimizer
from lingsched.optim.patterns import unwrapped
from lingsched.plan.history import CheckpointRecord

_GROUPING_FIELDS = ("match", "ndim", "exclude", "lr_scale", "layer_decay")


def is_edited(record: CheckpointRecord, config: Mapping[str, Any]) -> bool:
    """Returns whether a checkpoint is known to have had other grouping rules than `config`."""
    return bool(record.plans) and _rules(record.plans[-1].config) != _rules(config)


def as_saved(
    section: Optimizer, live: Sequence[ParamGroup], saved: Sequence[ParamGroup], rate_dtype: Any
) -> list[ParamGroup] | None:
    """Returns the live weights grouped as a checkpoint has them, and warns; or None if they are.

    In 0.2.0 a weight's group depended on wrappers and freezing, and its state fits no other group.
    The result is also None if the checkpoint is not of these weights and this plan.
    """
    now, before = _kinds_by_weight(section, live), _kinds_by_weight(section, saved)
    moved = [name for name in before if before[name] != now.get(name)]
    # `torch.distributed.checkpoint` has put names in `params`, in the order of the live groups.
    is_rearranged = any(isinstance(key, str) for group in saved for key in group["params"])
    fits_plan = all(Kind.of(group).plan_group < len(section.groups) for group in saved)
    if not moved or now.keys() != before.keys() or is_rearranged or not fits_plan:
        return None
    named = {
        unwrapped(name): (name, weight)
        for group in live
        for name, weight in zip(group["param_names"], group["params"], strict=True)
    }
    groups = [
        param_groups.new_group(section, Kind.of(g), [named[n] for n in _names(g)], rate_dtype)
        for g in saved
    ]
    if _optimizers(section, groups) != _optimizers(section, saved):
        return None
    warnings.warn(
        "The checkpoint's parameter groups are kept, though the plan would now give other settings "
        f"to {brief(moved)}. To regroup, load the weights alone.",
        stacklevel=4,
    )
    return groups


def require_same(
    section: Optimizer, live: Sequence[ParamGroup], saved: Sequence[ParamGroup]
) -> None:
    """Raises if loading would give a weight the state of another weight or optimizer."""
    sizes, saved_sizes = ([len(group["params"]) for group in each] for each in (live, saved))
    members, saved_members = ([set(_names(group)) for group in each] for each in (live, saved))
    # If the weights have been renamed, only their positions identify them.
    has_same_names = set().union(*members) == set().union(*saved_members)
    if sizes != saved_sizes or (has_same_names and members != saved_members):
        moved = sorted(set().union(*map(set.difference, members, saved_members)))
        example = f", and move {moved[0]}" if moved and has_same_names else ""
        raise ConfigError(
            f"The checkpoint has parameter groups of {brief(saved_sizes)} weights, and the plan's "
            f"`groups` and `exclude` make others, of {brief(sizes)}{example}. Use a plan that "
            "splits the weights as that run did, or load the weights alone."
        )
    names, saved_names = _optimizers(section, live), _optimizers(section, saved)
    if saved_names != names:
        raise ConfigError(
            f"The checkpoint's parameter groups were trained by {saved_names}, and this plan's "
            f"are by {names}. Load it with the plan that saved it, or load the weights alone."
        )


def _rules(config: Mapping[str, Any]) -> list[list[Any]]:
    section = config.get("optimizer", {})
    parts = [section, *section.get("groups", ())]
    return [[part.get(field) for field in _GROUPING_FIELDS] for part in parts]


def _kinds_by_weight(section: Optimizer, groups: Sequence[ParamGroup]) -> dict[str, Kind]:
    by_layer = [index for index, group in enumerate(section.groups) if group.layer_decay]
    kinds = {}
    for group in groups:
        kind = Kind.of(group)
        # Only a layer's scale depends on the model. Any other comes from the plan, as a setting.
        if kind.plan_group not in by_layer:
            kind = kind._replace(lr_scale=1)
        kinds.update(dict.fromkeys(_names(group), kind))
    return kinds


def _names(group: ParamGroup) -> list[str]:
    return [unwrapped(name) for name in group.get("param_names", ())]


def _optimizers(section: Optimizer, groups: Sequence[ParamGroup]) -> list[str]:
    return [group.get("optimizer", section.name) for group in groups]
