"""Rules on what the optimizer follows."""

import re
from collections.abc import Iterator

from lingsched.errors import closest
from lingsched.optim.settings import DEFAULTS, SCHEDULED
from lingsched.plan import Plan, groups
from lingsched.plan.lint.finding import Finding
from lingsched.plan.purposes import declared

_SHORT_NAMES = {
    "lr": "learning_rate",
    "wd": "weight_decay",
    "decay": "weight_decay",
    "mom": "momentum",
    "b1": "beta1",
    "b2": "beta2",
}
# These leave the meaning of a name as it is: `adam_beta2`, `wd_schedule`.
_FILLER_WORDS = {*DEFAULTS, "optimizer", "optim", "opt", "schedule", "scheduler", "sched"}
# One slip in a long name. A short one must be exact, since `beta` is the weight of many a loss.
_LIKENESS = 0.85
_LONG_NAME = 7


def shadowed_groups(plan: Plan) -> Iterator[Finding]:
    """A group that an earlier one is certain to leave no weight."""
    for found in groups.shadowed(groups.groups_of(plan)):
        yield Finding(
            code="unreached",
            severity="warning",
            step=0,
            field=f"optimizer.groups[{found.group}].match",
            problem=f"never takes a weight: groups[{found.earlier}] comes first, and {found.cause}",
            fix="Remove one of the two, or narrow the earlier pattern.",
        )


def idle_schedules(plan: Plan) -> Iterator[Finding]:
    """A schedule with no role, and nearly the name of a value that the optimizer keeps fixed."""
    if plan.optimizer is None:
        return
    everyone = [plan.optimizer, *plan.optimizer.groups]
    fixed = {
        field
        for settings in everyone
        for field in SCHEDULED
        if field in settings.values and field not in settings.schedule_names
    }
    for name in plan:
        field = _field_meant_by(name)
        if field in fixed and field not in plan and declared(plan, name) is None:
            yield Finding(
                code="drives-nothing",
                severity="warning",
                step=0,
                field=f"schedules.{name}",
                problem=f"the optimizer does not follow it, and keeps {field} fixed",
                fix=f"Did you mean {field}? Rename it, or say what it is for under roles.",
            )


def _field_meant_by(name: str) -> str | None:
    spellings = _SHORT_NAMES | {field.replace("_", ""): field for field in SCHEDULED}
    words = [word.lower() for word in re.split(r"[\W_]|(?<=[a-z\d])(?=[A-Z][a-z])", name)]
    bare = "".join(word for word in words if word not in _FILLER_WORDS)
    if len(bare) >= _LONG_NAME:
        bare = closest(bare, spellings, similarity=_LIKENESS) or bare
    return spellings.get(bare)
