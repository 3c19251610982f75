"""Checks what a user passes to `assert_equivalent`. A mistake there is a `ConfigError`."""

import math
import numbers
from collections.abc import Iterable, Mapping

import numpy as np

from lingsched import limits
from lingsched.backends import FRAMEWORKS
from lingsched.errors import ConfigError, InvalidValueError, suggest, under
from lingsched.plan import Plan
from lingsched.plan.sampling import StepArray
from lingsched.schedule import BaseSchedule
from lingsched.testing.references import Function, as_function


def schedules(subject: object) -> Mapping[str, BaseSchedule]:
    """A plan's schedules by name, or a lone schedule by the name of its class."""
    if isinstance(subject, Plan.Params | BaseSchedule.Params):
        subject = subject.Instantiate()
    if isinstance(subject, Plan):
        return subject
    if isinstance(subject, BaseSchedule):
        return {type(subject).__name__: subject}
    with under("schedule_or_plan"):
        raise InvalidValueError(
            "a schedule, a plan, or the Params of either", subject, "Read a config with load"
        )


def references(reference: object, names: list[str]) -> dict[str, Function]:
    """The user's function for each of the schedules that has one."""
    if reference is None:
        return {}
    if not isinstance(reference, Mapping):
        if len(names) > 1:
            raise ConfigError(
                f"must say which of {', '.join(names)} it is for, as in {{{names[0]!r}: function}}",
                "reference",
            )
        return {names[0]: as_function(reference)}
    if not reference:
        raise ConfigError(
            "is empty. Give it a function for a schedule, or leave it out", "reference"
        )
    for name in reference:
        if name not in names:
            raise ConfigError(f"is not a schedule: {suggest(name, names)}", f"reference.{name}")
    return {name: as_function(function) for name, function in reference.items()}


def steps(given: Iterable[int]) -> StepArray:
    """The steps in order, each once."""
    with under("steps"):
        if not isinstance(given, Iterable):
            raise InvalidValueError("a list or a range, such as range(1000)", given)
        listed = list(given)
        if not listed:
            raise InvalidValueError("at least one step", given)
        for step in listed:
            if not isinstance(step, int | np.integer) or not 0 <= step <= limits.LAST_STEP:
                raise InvalidValueError("whole numbers from 0 to 2**62", step)
    return np.unique(np.array(listed, np.int64))


def check_bound(name: str, bound: float) -> None:
    """Refuses a tolerance under which everything would pass, or nothing."""
    if not isinstance(bound, numbers.Real) or not 0 <= bound < math.inf:
        with under(name):
            raise InvalidValueError("a finite number, 0 or more", bound)


def frameworks(require: str | Iterable[str]) -> list[str]:
    """The names of the backends that must take part."""
    names = [require] if isinstance(require, str) else list(require)
    for name in names:
        if name not in FRAMEWORKS:
            with under("require"):
                raise InvalidValueError(f"among {', '.join(FRAMEWORKS)}", name)
    return names
