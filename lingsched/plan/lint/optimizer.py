"""Rules on the optimizer section: its groups, and the schedules that it uses."""

import re
from collections.abc import Iterator

from lingsched.errors import closest
from lingsched.optim.settings import DEFAULTS, SCHEDULED
from lingsched.plan import Plan
from lingsched.plan.groups import matches_every_path, optimizer_groups, setting_curves
from lingsched.plan.lint.base import Finding
from lingsched.plan.purposes import declared_purpose

_ABBREVIATIONS = {
    "lr": "learning_rate",
    "wd": "weight_decay",
    "decay": "weight_decay",
    "mom": "momentum",
    "b1": "beta1",
    "b2": "beta2",
}
# These words do not change the meaning of a name such as `adam_beta2` or `wd_schedule`.
_FILLER_WORDS = {*DEFAULTS, "optimizer", "optim", "opt", "schedule", "scheduler", "sched"}
# A long name may have one typo. A short one must be exact, since `beta` often weights a loss.
_MIN_SIMILARITY = 0.85
_MIN_FUZZY_LENGTH = 7


def check_shadowed_groups(plan: Plan) -> Iterator[Finding]:
    """Reports a group that gets no weight of any model, since an earlier group matches first."""
    groups = optimizer_groups(plan)
    for index, group in enumerate(groups):
        for earlier_index, earlier in enumerate(groups[:index]):
            if earlier.ndim not in (None, group.ndim):
                continue
            if earlier.match == group.match:
                cause = "has the same pattern"
            elif matches_every_path(earlier.match):
                cause = "matches every weight"
            else:
                continue
            yield Finding(
                code="unreached",
                # Building the optimizer fails if a required group is empty.
                severity="warning" if group.optional else "error",
                step=0,
                field=f"optimizer.groups[{index}].match",
                problem=f"never gets a weight: groups[{earlier_index}] comes first, and {cause}",
                fix="Remove one of the two, or narrow the earlier pattern.",
            )
            break


def check_unused_schedules(plan: Plan) -> Iterator[Finding]:
    """Reports a schedule with no role, whose name resembles a fixed setting of the optimizer."""
    fixed = {setting.key for setting in setting_curves(plan) if setting.schedule_name is None}
    if not fixed:
        return
    for name in plan:
        field = _guess_field(name)
        if field in fixed and field not in plan and declared_purpose(plan, name) is None:
            yield Finding(
                code="drives-nothing",
                severity="warning",
                step=0,
                field=f"schedules.{name}",
                problem=f"the optimizer does not use it, and keeps {field} fixed",
                fix=f"Did you mean {field}? Rename it, or give its purpose under roles.",
            )


def _guess_field(name: str) -> str | None:
    """Returns the optimizer field that a schedule's name resembles, if any."""
    aliases = _ABBREVIATIONS | {field.replace("_", ""): field for field in SCHEDULED}
    # Split at punctuation, and between the words of camelCase.
    words = [word.lower() for word in re.split(r"[\W_]|(?<=[a-z\d])(?=[A-Z][a-z])", name)]
    stem = "".join(word for word in words if word not in _FILLER_WORDS)
    if len(stem) >= _MIN_FUZZY_LENGTH:
        stem = closest(stem, aliases, similarity=_MIN_SIMILARITY) or stem
    return aliases.get(stem)
