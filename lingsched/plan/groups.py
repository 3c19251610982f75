"""What can be told of an optimizer's groups from the plan alone, with no model at hand."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lingsched import curves
from lingsched.optim.groups import Group
from lingsched.optim.settings import Settings
from lingsched.plan import Plan
from lingsched.plan.landmarks import landmarks

Setting = float | bool | str | list[str] | None
"""A fixed value, the name of a schedule, or the patterns of `exclude`."""

_CATCH_ALLS = {".", ".+", "(.+)", ".+$", "^", "^.", "^.*", "^.+", "^.*$", "^.+$", "^(.*)$"}
_LOOKS_BACK = re.compile(r"\^|\\[AbB]|\(\?<")


@dataclass(frozen=True)
class GroupOutline:
    """One of an optimizer's groups.

    Attributes:
        match: Its pattern.
        name: Its optimizer.
        schedule: The name of the schedule that its rate follows, or None if that rate is fixed.
        lr_scale: What that rate is multiplied by.
        layer_decay: The further factor for each layer below its highest, or None.
        peak: Its highest rate, with `lr_scale`. With `layer_decay`, that of its highest layer.
        settings: The other settings in which it differs from the section, by field.
    """

    match: str
    name: str
    schedule: str | None
    lr_scale: float
    layer_decay: float | None
    peak: float
    settings: dict[str, Setting]


@dataclass(frozen=True)
class OptimizerOutline:
    """A plan's optimizer section and its groups, which `outline_optimizer` returns.

    Attributes:
        name: The section's optimizer.
        schedule: The name of the schedule that its rate follows, or None if that rate is fixed.
        peak: Its highest rate.
        settings: Its other settings, by field. One that is scheduled is its schedule's name.
        groups: The groups, in order. Each has a `name`, `schedule` and `peak` too, and its `match`,
            `lr_scale` and `layer_decay`. Its `peak` includes the scale, and is that of its highest
            layer. Its `settings` are only those that differ from the section's.
    """

    name: str
    schedule: str | None
    peak: float
    settings: dict[str, Setting]
    groups: list[GroupOutline]


def outline_optimizer(plan: Plan) -> OptimizerOutline:
    """Outlines a plan's optimizer and each of its groups, as `lingsched show` does.

    Which weights a group takes depends on the model: `plan.optimizer.assign` says that.

    >>> p = Plan.Params().Set(schedules={"learning_rate": {"cls": "Constant", "value": 0.5}})
    >>> embeddings = {"match": "embed", "lr_scale": 10, "weight_decay": 0}
    >>> p = p.Set(optimizer={"name": "adamw", "weight_decay": 0.1, "groups": [embeddings]})
    >>> [group] = outline_optimizer(p.Instantiate()).groups
    >>> group.peak, list(group.settings)
    (5.0, ['weight_decay'])

    Args:
        plan: An instantiated plan.

    Returns:
        The rate and the settings of the section, and how each group departs from them.

    Raises:
        ConfigError: If the plan has no optimizer section.
    """
    section = plan.require_optimizer()
    shared = _settings(section)
    groups = [
        GroupOutline(
            match=group.match,
            name=group.name,
            schedule=group.schedule_names.get("learning_rate"),
            lr_scale=group.lr_scale,
            layer_decay=group.layer_decay,
            peak=_peak(group, plan) * group.lr_scale,
            settings={
                key: value for key, value in _settings(group).items() if value != shared.get(key)
            },
        )
        for group in section.groups
    ]
    return OptimizerOutline(
        name=section.name,
        schedule=section.schedule_names.get("learning_rate"),
        peak=_peak(section, plan),
        settings=shared | {"clip_norm": section.clip_norm, "accumulate": section.accumulate},
        groups=groups,
    )


def _settings(settings: Settings) -> dict[str, Setting]:
    """All but the rate."""
    written = settings.values | settings.schedule_names | {"exclude": settings.exclusion.patterns}
    del written["learning_rate"]
    return written


def _peak(settings: Settings, plan: Plan) -> float:
    return landmarks(settings.schedules["learning_rate"], plan.total_steps).peak


def groups_of(plan: Plan) -> list[Group]:
    """The plan's groups. A plan with no optimizer section has none."""
    return [] if plan.optimizer is None else plan.optimizer.groups


def curve_of(settings: Settings, key: str, scale: float = 1.0) -> curves.Curve:
    """One of the values of a section or a group over the run, scheduled or not, times `scale`."""
    if key not in settings.schedules:
        return curves.Constant(settings.values[key] * scale)
    curve = settings.schedules[key].Replayed().curve
    return curves.Combination("mul", [curve, curves.Constant(scale)])


class Shadowed(NamedTuple):
    """A group that can take no weight of any model, and the `earlier` one that takes them first."""

    group: int
    earlier: int
    cause: str


def shadowed(groups: Sequence[Group]) -> Iterator[Shadowed]:
    """Each group of which that is certain."""
    for index, group in enumerate(groups):
        for earlier, other in enumerate(groups[:index]):
            if other.match == group.match:
                yield Shadowed(index, earlier, "has the same pattern")
                break
            if matches_every_path(other.match):
                yield Shadowed(index, earlier, "matches every weight")
                break


def matches_every_path(pattern: str) -> bool:
    """Whether a group with this pattern takes every weight of any model."""
    if pattern in _CATCH_ALLS:
        return True
    # A search ends by trying the empty text after the path. So a pattern that matches empty text,
    # as `.*` and `embed|` do, is found in every path, unless it asks what comes before.
    return not _LOOKS_BACK.search(pattern) and re.search(pattern, "") is not None


def one_layer_down(group: Group) -> curves.Curve:
    """The rate of the layer below a group's highest."""
    return curve_of(group, "learning_rate", group.lr_scale * (group.layer_decay or 1))
