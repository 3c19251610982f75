"""Infers the purpose of each of a plan's schedules, such as a learning rate or a momentum."""

import re

from lingsched.errors import ConfigError
from lingsched.plan import PURPOSE_OF_FIELD, Plan
from lingsched.schedule import Branch, Held, Paced
from lingsched.schedule.purpose import Purpose

_RATE_NAME = re.compile(r"(?<![a-z])(lr|learning_?rate)(?![a-z])", re.IGNORECASE)


def infer_purposes(plan: Plan) -> dict[str, Purpose | None]:
    """Infers the purpose of each schedule.

    Without a `declared_purpose`, a schedule with `lr` or `learning_rate` in its name is a rate. If
    the plan then has no optimizer and no rate, all of its undeclared schedules are rates.

    >>> flat = {"cls": "Constant", "value": 0.5}
    >>> p = Plan.Params().Set(schedules={"lr": flat, "keep": flat, "tau": flat})
    >>> purposes = infer_purposes(p.Set(roles={"keep": "probability"}).Instantiate())
    >>> purposes["lr"].value, purposes["keep"].value, purposes["tau"]
    ('rate', 'probability', None)

    Args:
        plan: An instantiated plan.

    Returns:
        Each schedule's purpose by name, or None where it is unknown.
    """
    purposes = {name: declared_purpose(plan, name) for name in plan}
    unknown = [name for name, purpose in purposes.items() if purpose is None]
    rates = [name for name in unknown if _RATE_NAME.search(name)]
    if plan.optimizer is None and not rates and Purpose.RATE not in purposes.values():
        rates = unknown
    return purposes | dict.fromkeys(rates, Purpose.RATE)


def rate_names(plan: Plan) -> list[str]:
    """Returns the names of the learning rate schedules, with the optimizer section's first."""
    if len(plan) == 1:
        return list(plan)  # Whatever its purpose, the user can mean no other schedule.
    names = [name for name, purpose in infer_purposes(plan).items() if purpose is Purpose.RATE]
    if not names:
        problem = "has no learning rate. Say which is one, as in `roles: {NAME: rate}`"
        raise ConfigError(problem, "schedules")
    main = "learning_rate"
    if plan.optimizer is not None:
        main = plan.optimizer.schedule_names.get("learning_rate", main)
    return sorted(names, key=lambda name: name != main)


def declared_purpose(plan: Plan, name: str) -> Purpose | None:
    """Returns the purpose that the optimizer, `roles`, the class or the exact name implies."""
    fields = plan.fields_driven_by(name)
    if fields:
        return PURPOSE_OF_FIELD[fields[0]]
    if name in plan.params.roles:
        return Purpose(plan.params.roles[name])
    schedule = plan[name]
    # These wrappers change only the timing. `Scaled` is not one: it can turn anything into a rate.
    while schedule.purpose is None and isinstance(schedule, Branch | Held | Paced):
        schedule = schedule.children["schedule"]
    # A schedule that is named after a field would drive that field if the plan had an optimizer.
    return schedule.purpose or PURPOSE_OF_FIELD.get(name)
