"""Looks for the plans inside a larger config, so that an error can say where they are."""

import shlex
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from lingsched import limits
from lingsched.config.tools import recognition
from lingsched.config.tools.tool import Keys
from lingsched.plan.file_format import keys
from lingsched.plan.file_format.outline import Part

PLACES_SHOWN = 5

Steps = tuple[str | int, ...]
Children = Callable[[Any], Mapping[Any, Any]]
"""Gives the values directly inside a value, by name or index. A scalar has none."""


def plans_inside(data: Any) -> list[Steps]:
    """Where plain data holds plans, if it is not itself one."""
    return _candidates(data, _children_of_data)


def is_plan(part: Part) -> bool:
    """Whether a part of a file is evidently a plan."""
    return _is_plan(part, _ChildrenOfParts())


def is_meant_as_plan(part: Part) -> bool:
    """Whether it is a plan, good or bad, or another tool's config that holds no plan."""
    children = _ChildrenOfParts()
    if _candidates(part, children):
        return False
    # Overrides may add the schedules to a bare `run`.
    has_known_key = not {"schedules", "run"}.isdisjoint(part.children())
    return has_known_key or bool(recognition.candidates(_keys(part, children)))


def where_plans_are(roots: list[Part]) -> str:
    """A sentence with the keys of the plans inside a file that is not itself one, or nothing."""
    children = _ChildrenOfParts()
    found = [steps for root in roots for steps in _candidates(root, children)]
    spelt = [keys.spell(steps) for steps in found[:PLACES_SHOWN]]
    if not spelt:
        return ""
    option = f"--key {shlex.quote(spelt[0])}, or key={spelt[0]!r} in Python"
    if len(found) == 1:
        return f"The file has one at {spelt[0]}: give {option}"
    return f"The file has {len(found):,}, as at {', '.join(spelt)}. Choose one, as with {option}"


class _ChildrenOfParts:
    """`Children` for a file's parts, which finds none once it has done its share of work.

    Aliases and merges can make a short file very wide, and a hint is not worth a long wait.
    """

    def __init__(self) -> None:
        self._work_left = limits.VALUES
        self._known: dict[Part, Mapping[Any, Part]] = {}

    def __call__(self, part: Part) -> Mapping[Any, Part]:
        if self._work_left < 0:
            return {}
        if part not in self._known:
            self._work_left -= part.width()
            self._known[part] = part.children()
        self._work_left -= len(self._known[part])
        return self._known[part]


def _children_of_data(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _candidates(root: Any, children: Children) -> list[Steps]:
    """The plans below `root`, or if there are none, the evident configs of other tools."""
    if "schedules" in children(root):
        return []
    found = _search(root, children, _is_plan)
    if found:
        return found
    # The sections of another tool's config are no configs of their own.
    if recognition.is_known(_keys(root, children)):
        return []
    return _search(root, children, _is_foreign)


def _is_plan(value: Any, children: Children) -> bool:
    """Whether `value` has `schedules`, and a named one of them has a `cls`."""
    inside = children(value)
    if "schedules" not in inside:
        return False
    schedules = children(inside["schedules"])
    return any(isinstance(name, str) and "cls" in children(schedules[name]) for name in schedules)


def _is_foreign(value: Any, children: Children) -> bool:
    """Whether its keys show `value` to be another tool's config."""
    names = _keys(value, children)
    # Keras serialises layers and initializers in the same form as its schedules.
    if "class_name" in names and "config.initial_learning_rate" not in names:
        return False
    return bool(recognition.candidates(names))


def _keys(value: Any, children: Children) -> Keys:
    """As `tool.keys_of`, for data or for a part of a file."""
    inside = children(value)
    names = {str(name) for name in inside}
    for name, child in inside.items():
        names.update(f"{name}.{inner}" for inner in children(child) if isinstance(inner, str))
    return frozenset(names)


def _search(
    root: Any, children: Children, is_wanted: Callable[[Any, Children], bool]
) -> list[Steps]:
    """The steps to each outermost value below `root` that is wanted, the shallowest first."""
    found = []
    seen = {id(root)}
    waiting: deque[tuple[Steps, Any]] = deque([((), root)])
    while waiting:
        steps, value = waiting.popleft()
        if steps and is_wanted(value, children):
            found.append(steps)
            continue
        for name, child in children(value).items():
            if id(child) not in seen:
                seen.add(id(child))
                waiting.append(((*steps, name), child))
    return found
