"""The rates of a plan's groups that a picture of its schedules would not show."""

from typing import NamedTuple

from lingsched.curves import Curve
from lingsched.optim.groups import Group
from lingsched.plan import Plan, sampling
from lingsched.plan.groups import curve_of, groups_of, one_layer_down
from lingsched.schedule import BaseSchedule

_LONGEST_PATTERN = 32
"""In characters. A label with a longer one would cover the curves."""


class GroupLine(NamedTuple):
    """A rate to draw for the first `length` steps."""

    label: str
    curve: Curve
    length: int


def group_lines(subject: Plan | BaseSchedule) -> dict[str, list[GroupLine]]:
    """By panel, which is that of the schedule that is scaled. Fixed rates join the section's."""
    if not isinstance(subject, Plan) or not groups_of(subject):
        return {}
    section = subject.require_optimizer()
    section_panel = section.schedule_names.get("learning_rate", "learning_rate")
    lines: dict[str, list[GroupLine]] = {}

    def add(panel: str, label: str, curve: Curve) -> None:
        # Where the run has no length, a line goes as far as the schedule beside it.
        beside = subject[panel].Replayed().curve if panel in subject else curve
        length = sampling.horizon(beside, subject.total_steps)
        lines.setdefault(panel, []).append(GroupLine(label, curve, length))

    if "learning_rate" not in section.schedule_names:
        add(section_panel, "the weights that no group takes", curve_of(section, "learning_rate"))
    for index, group in enumerate(section.groups):
        followed = group.schedule_names.get("learning_rate")
        panel = followed or section_panel
        label = _label(index, group)
        if followed is None or group.lr_scale != 1:
            rate = curve_of(group, "learning_rate", group.lr_scale)
            add(panel, label if group.layer_decay is None else f"{label}, highest layer", rate)
        if group.layer_decay is not None:
            add(panel, f"{label}, one layer down", one_layer_down(group))
    return lines


def _label(index: int, group: Group) -> str:
    pattern = group.match
    if len(pattern) > _LONGEST_PATTERN:
        pattern = pattern[:_LONGEST_PATTERN] + "..."
    return f"groups[{index}]: {pattern}"
