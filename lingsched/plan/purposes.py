"""Says what each of a plan's schedules is for."""

import re

from lingsched.errors import ConfigError
from lingsched.plan import PURPOSE_OF_FIELD, Plan
from lingsched.schedule import BaseSchedule, Branch, Held, Paced
from lingsched.schedule.purpose import Purpose as Purpose

_RATE_NAME = re.compile(r"(?<![a-z])(lr|learning_?rate)(?![a-z])", re.IGNORECASE)


def purposes(plan: Plan) -> dict[str, Purpose | None]:
    """What each schedule is for.

    Where nothing is `declared`, a schedule with `lr` or `learning_rate` in its name is a rate. If
    that leaves a plan with no optimizer and no rate, all of its undeclared schedules are rates.

    >>> flat = {"cls": "Constant", "value": 0.5}
    >>> p = Plan.Params().Set(schedules={"lr": flat, "keep": flat, "tau": flat})
    >>> found = purposes(p.Set(roles={"keep": "probability"}).Instantiate())
    >>> found["lr"].value, found["keep"].value, found["tau"]
    ('rate', 'probability', None)

    Args:
        plan: An instantiated plan.

    Returns:
        For each schedule's name, its purpose, or None if nothing says.
    """
    found = {name: declared(plan, name) for name in plan}
    unknown = [name for name, purpose in found.items() if purpose is None]
    rates = [name for name in unknown if _RATE_NAME.search(name)]
    if plan.optimizer is None and not rates and Purpose.RATE not in found.values():
        rates = unknown
    return found | dict.fromkeys(rates, Purpose.RATE)


def rate_names(plan: Plan) -> list[str]:
    """The names of the schedules that are rates, with the optimizer's own first."""
    if len(plan) == 1:
        return list(plan)  # Whatever it is for, there is nothing else that the user could mean.
    names = [name for name, purpose in purposes(plan).items() if purpose is Purpose.RATE]
    if not names:
        problem = "has no learning rate. Say which is one, as in `roles: {NAME: rate}`"
        raise ConfigError(problem, "schedules")
    main = "learning_rate"
    if plan.optimizer is not None:
        main = plan.optimizer.schedule_names.get("learning_rate", main)
    return sorted(names, key=lambda name: name != main)


def declared(plan: Plan, name: str) -> Purpose | None:
    """What the optimizer does with a schedule, or else what `roles` or its class says."""
    fields = plan.fields_driven_by(name)
    if fields:
        return PURPOSE_OF_FIELD[fields[0]]
    if name in plan.params.roles:
        return Purpose(plan.params.roles[name])
    # A schedule that has the very name of a field would drive it, once the plan had an optimizer.
    return _of_class(plan[name]) or PURPOSE_OF_FIELD.get(name)


def _of_class(schedule: BaseSchedule) -> Purpose | None:
    # These change when a value comes, and not what it is. `Scaled` may make a rate of anything.
    while schedule.purpose is None and isinstance(schedule, Branch | Held | Paced):
        schedule = schedule.children["schedule"]
    return schedule.purpose
