"""Describes an optimizer and its groups from the plan alone, without a model.

`setting_curves` is the one listing of what each group follows. `diff`, `plot`, `show`, lint and the
notebook display all build on it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lingsched import curves
from lingsched.optim.groups import Group, format_selector
from lingsched.optim.settings import SCHEDULED, Settings
from lingsched.plan import Plan
from lingsched.plan.landmarks import landmarks
from lingsched.schedule import BaseSchedule

SettingValue = float | bool | str | list[str] | None
"""A fixed value, the name of a schedule, or the patterns of `exclude`."""

LAYER_LABELS = ("highest layer", "one layer down")
"""By depth, the layers that represent a group with `layer_decay`. They determine all the others."""

UNGROUPED_LABEL = "the weights in no group"

_CATCH_ALL_PATTERNS = {".", ".+", "(.+)", ".+$", "^", "^.", "^.*", "^.+", "^.*$", "^.+$", "^(.*)$"}
_LOOKS_BEHIND = re.compile(r"\^|\\[AbB]|\(\?<")


@dataclass(frozen=True)
class SettingCurve:
    """One schedulable setting, such as the learning rate, of the optimizer section or of a group.

    Attributes:
        owner: The section or the group.
        group: The owner's index in `optimizer.groups`, or None for the section.
        key: The setting's field, such as `learning_rate`.
        scale: The group's `lr_scale` for a learning rate, and otherwise 1.
        layer_decay: The group's `layer_decay` for a learning rate, and otherwise None.
    """

    owner: Settings
    group: int | None
    key: str
    scale: float = 1.0
    layer_decay: float | None = None

    @property
    def path(self) -> str:
        """The setting's path in the config."""
        if self.group is None:
            return f"optimizer.{self.key}"
        return f"optimizer.groups[{self.group}].{self.key}"

    @property
    def schedule_name(self) -> str | None:
        """The name of the plan's schedule that the setting follows, or None if it is fixed."""
        return self.owner.schedule_names.get(self.key)

    @property
    def schedule(self) -> BaseSchedule | None:
        """The unscaled schedule. A fixed learning rate has a `Constant`, and other numbers None."""
        return self.owner.schedules.get(self.key)

    def factor(self, depth: int = 0) -> float:
        """Returns the multiplier of the schedule, `depth` layers below the group's highest."""
        return self.scale * (self.layer_decay or 1) ** depth

    def curve(self, depth: int = 0) -> curves.Curve:
        """Returns the applied value over the run, `depth` layers below the group's highest."""
        if self.schedule is None:
            return curves.Constant(self.owner.values[self.key])
        unscaled = self.schedule.Replayed().curve
        return curves.Combination("mul", [unscaled, curves.Constant(self.factor(depth))])


def optimizer_groups(plan: Plan) -> list[Group]:
    """Returns the plan's groups. A plan with no optimizer section has none."""
    return [] if plan.optimizer is None else plan.optimizer.groups


def setting_curves(plan: Plan) -> list[SettingCurve]:
    """Lists each setting that can follow a schedule: the section's, and then each group's."""
    if plan.optimizer is None:
        return []
    section = plan.optimizer
    settings = [SettingCurve(section, None, key) for key in SCHEDULED if key in section.values]
    for index, group in enumerate(section.groups):
        for key in SCHEDULED:
            if key == "learning_rate":
                settings.append(SettingCurve(group, index, key, group.lr_scale, group.layer_decay))
            elif key in group.values:
                settings.append(SettingCurve(group, index, key))
    return settings


def rate_curves(plan: Plan) -> list[SettingCurve]:
    """Lists the learning rate of the section, and then of each group."""
    return [setting for setting in setting_curves(plan) if setting.key == "learning_rate"]


def matches_every_path(pattern: str) -> bool:
    """Returns whether a pattern matches the path of every weight of any model."""
    if pattern in _CATCH_ALL_PATTERNS:
        return True
    # `re.search` finally tries the empty string at the end of the path. So a pattern that matches
    # the empty string, such as `.*` or `embed|`, matches every path unless it looks behind.
    return not _LOOKS_BEHIND.search(pattern) and re.search(pattern, "") is not None


@dataclass(frozen=True)
class GroupOutline:
    """A summary of one of an optimizer's groups.

    Attributes:
        match: The group's pattern. It is empty if the group selects only by `ndim`.
        name: The group's optimizer.
        schedule: The name of the schedule that its rate follows, or None if the rate is fixed.
        lr_scale: The multiplier of that rate.
        layer_decay: The further multiplier for each layer below the highest, or None.
        peak: The maximum rate, including `lr_scale`. With `layer_decay`, in the highest layer.
        settings: The other settings that differ from the section's, by field.
        ndim: The number of dimensions that the group's weights must have, or None.
    """

    match: str
    name: str
    schedule: str | None
    lr_scale: float
    layer_decay: float | None
    peak: float
    settings: dict[str, SettingValue]
    ndim: int | None = None


@dataclass(frozen=True)
class OptimizerOutline:
    """A summary of a plan's optimizer section and its groups, which `outline_optimizer` returns.

    Attributes:
        name: The section's optimizer.
        schedule: The name of the schedule that its rate follows, or None if the rate is fixed.
        peak: The section's maximum rate.
        settings: The section's other settings, by field. A scheduled one is its schedule's name.
        groups: The groups, in order. Each has a `name`, `schedule` and `peak` too, and its `match`,
            `lr_scale` and `layer_decay`. Its `peak` includes the scale, and is that of its highest
            layer. Its `settings` are only those that differ from the section's.
    """

    name: str
    schedule: str | None
    peak: float
    settings: dict[str, SettingValue]
    groups: list[GroupOutline]


def outline_optimizer(plan: Plan) -> OptimizerOutline:
    """Summarises a plan's optimizer and each of its groups, as `lingsched show` does.

    Which weights belong to a group depends on the model: see `plan.optimizer.assign`.

    >>> p = Plan.Params().Set(schedules={"learning_rate": {"cls": "Constant", "value": 0.5}})
    >>> embeddings = {"match": "embed", "lr_scale": 10, "weight_decay": 0}
    >>> p = p.Set(optimizer={"name": "adamw", "weight_decay": 0.1, "groups": [embeddings]})
    >>> [group] = outline_optimizer(p.Instantiate()).groups
    >>> group.peak, list(group.settings)
    (5.0, ['weight_decay'])

    Args:
        plan: An instantiated plan.

    Returns:
        The section's rate and settings, and how each group differs from them.

    Raises:
        ConfigError: If the plan has no optimizer section.
    """

    def peak(rate: SettingCurve) -> float:
        assert rate.schedule is not None
        return landmarks(rate.schedule, plan.total_steps).peak * rate.scale

    section = plan.require_optimizer()
    section_rate, *group_rates = rate_curves(plan)
    inherited = _settings_except_rate(section)
    groups = []
    for group, rate in zip(section.groups, group_rates, strict=True):
        settings = _settings_except_rate(group)
        differing = {key: value for key, value in settings.items() if value != inherited.get(key)}
        groups.append(
            GroupOutline(
                match=group.match,
                name=group.name,
                schedule=rate.schedule_name,
                lr_scale=rate.scale,
                layer_decay=rate.layer_decay,
                peak=peak(rate),
                settings=differing,
                ndim=group.ndim,
            )
        )
    return OptimizerOutline(
        name=section.name,
        schedule=section_rate.schedule_name,
        peak=peak(section_rate),
        settings=inherited | {"clip_norm": section.clip_norm, "accumulate": section.accumulate},
        groups=groups,
    )


def _settings_except_rate(owner: Settings) -> dict[str, SettingValue]:
    settings = owner.values | owner.schedule_names | {"exclude": owner.exclusion.patterns}
    del settings["learning_rate"]
    return settings


class OutlineTable(NamedTuple):
    """The text that describes the section or one group: a title, and rows by their labels."""

    title: str
    rows: dict[str, str]


def format_outline(outline: OptimizerOutline) -> list[OutlineTable]:
    """Formats the section and then each group, for the terminal or a notebook."""
    in_use = {key: value for key, value in outline.settings.items() if value not in (None, [])}
    rows = {
        "match": UNGROUPED_LABEL,
        "rate": outline.schedule or "fixed",
        "peak": f"{outline.peak:.6g}",
        "settings": _format_settings(in_use),
    }
    tables = [OutlineTable(f"optimizer: {outline.name}", rows)]
    for index, group in enumerate(outline.groups):
        rows = {
            "match": format_selector(group.match, group.ndim),
            "rate": group.schedule or "fixed",
            "peak": f"{group.peak:.6g}",
        }
        if group.lr_scale != 1:
            rows["rate"] += f", times {group.lr_scale:.6g}"
        if group.layer_decay is not None:
            rows["peak"] += f" in the highest layer, times {group.layer_decay:.6g} for each below"
        if group.settings:
            rows["differs in"] = _format_settings(group.settings)
        tables.append(OutlineTable(f"optimizer.groups[{index}]: {group.name}", rows))
    return tables


def _format_settings(settings: Mapping[str, SettingValue]) -> str:
    # There is no space around `=`, so that a line wraps between two settings.
    return ", ".join(f"{key}={_format_value(value)}" for key, value in settings.items())


def _format_value(value: SettingValue) -> str:
    if isinstance(value, bool):
        return str(value).lower()  # As in a config.
    if isinstance(value, list):
        return f"[{', '.join(value)}]"
    if isinstance(value, float):
        return f"{value:.10g}"  # Enough digits that a beta near 1 is not shown as 1.
    return str(value)
