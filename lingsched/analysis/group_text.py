"""The words in which the terminal and a notebook describe an optimizer and its groups."""

from collections.abc import Mapping
from typing import NamedTuple

from lingsched.plan.groups import GroupOutline, OptimizerOutline, Setting


class Description(NamedTuple):
    """The section or one group: a title, and facts that each have a label."""

    title: str
    facts: dict[str, str]


def describe_optimizer(outline: OptimizerOutline) -> list[Description]:
    """The section, and then each group."""
    facts = {"match": "the weights that no group takes", "rate": _rate(outline.schedule)}
    facts["peak"] = f"{outline.peak:.6g}"
    in_use = {key: value for key, value in outline.settings.items() if value not in (None, [])}
    facts["settings"] = _settings(in_use)
    descriptions = [Description(f"optimizer: {outline.name}", facts)]
    for index, group in enumerate(outline.groups):
        descriptions.append(Description(f"optimizer.groups[{index}]: {group.name}", _facts(group)))
    return descriptions


def _facts(group: GroupOutline) -> dict[str, str]:
    facts = {"match": group.match, "rate": _rate(group.schedule)}
    if group.lr_scale != 1:
        facts["rate"] += f", times {group.lr_scale:.6g}"
    facts["peak"] = f"{group.peak:.6g}"
    if group.layer_decay is not None:
        facts["peak"] += f" in the highest layer, times {group.layer_decay:.6g} for each below"
    if group.settings:
        facts["differs in"] = _settings(group.settings)
    return facts


def _rate(schedule: str | None) -> str:
    return "fixed" if schedule is None else schedule


def _settings(settings: Mapping[str, Setting]) -> str:
    # With no space inside a setting, a line is wrapped between two of them.
    return ", ".join(f"{key}={_value(value)}" for key, value in settings.items())


def _value(value: Setting) -> str:
    if isinstance(value, bool):
        return str(value).lower()  # As in a config.
    if isinstance(value, list):
        return f"[{', '.join(value)}]"
    if isinstance(value, float):
        return f"{value:.10g}"  # Enough that a beta near 1 is not shown as 1.
    return str(value)
