"""Searches a larger config for plans, so that an error can suggest the right key."""

import contextlib
import shlex
from collections import deque
from collections.abc import Callable
from typing import Any

from lingsched.errors import ConfigError
from lingsched.plan.file_format import nested_keys, yaml_parser
from lingsched.plan.file_format.loading import is_plan
from lingsched.plan.file_format.yaml_parser import YamlNode

MAX_KEYS_SHOWN = 5

KeyPath = tuple[str | int, ...]


def find_plans(data: Any) -> list[KeyPath]:
    """Returns the paths of the plans inside `data` or, if it has none, of other tools' configs.

    The result is empty if `data` is itself a plan, or a tool's config that contains no plan.
    """
    if isinstance(data, dict) and "schedules" in data:
        return []
    found = _search(data, is_plan)
    # The sections of another tool's config are not configs themselves.
    if found or is_from_known_tool(data):
        return found
    return _search(data, _is_supported_config)


def is_loadable(data: Any) -> bool:
    """Whether `data` is a plan, valid or not, or another tool's config that contains no plan."""
    if not isinstance(data, dict) or find_plans(data):
        return False
    # Overrides may add the schedules to a plan that has only `run`.
    return "schedules" in data or "run" in data or _is_supported_config(data)


def is_from_known_tool(data: Any) -> bool:
    """Whether its keys show `data` to be some other tool's config, supported or not."""
    # Imported here so that loading a plan does not import the other tools' readers.
    from lingsched.config.tools.common import recognition, tool

    return isinstance(data, dict) and recognition.is_known(tool.collect_keys(data))


def _is_supported_config(data: dict[Any, Any]) -> bool:
    """Whether its keys show `data` to be the config of a tool that has a reader."""
    from lingsched.config.tools.common import recognition, tool

    names = tool.collect_keys(data)
    # Keras serializes layers and initializers in the same form as its schedules.
    if "class_name" in names and "config.initial_learning_rate" not in names:
        return False
    return bool(recognition.matching_tools(names))


def _search(root: Any, matches: Callable[[dict[Any, Any]], bool]) -> list[KeyPath]:
    """Returns the path of each outermost dict below `root` that matches, shallowest first."""
    found = []
    visited = {id(root)}
    queue: deque[tuple[KeyPath, Any]] = deque([((), root)])
    # Aliases can make a short file very wide, and a hint is not worth a long wait.
    budget = yaml_parser.outer_file_budget("")
    with contextlib.suppress(ConfigError):
        while queue:
            path, value = queue.popleft()
            children = _nested_containers(value)
            budget.spend(values=sum(map(len, children.values())))  # What `matches` looks at.
            if path and isinstance(value, dict) and matches(value):
                found.append(path)
                continue
            for name, child in children.items():
                if id(child) not in visited:
                    visited.add(id(child))
                    queue.append(((*path, name), child))
    return found


def _nested_containers(value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict | list):
        return {}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: item for name, item in items if isinstance(item, dict | list)}


def outline(root: YamlNode) -> Any:
    """Returns the structure of any YAML as dicts and lists, with None for each scalar.

    Aliases are shared, not copied, so the result may have cycles. If merge keys make it too large,
    the deepest parts are left empty.
    """
    containers: dict[YamlNode, Any] = {}
    queue: deque[YamlNode] = deque()

    def container_for(node: YamlNode) -> Any:
        if node.id != "scalar" and node not in containers:
            containers[node] = {} if node.id == "mapping" else [None] * len(node.value)
            queue.append(node)
        return containers.get(node)

    result = container_for(root)
    budget = yaml_parser.outer_file_budget("")
    with contextlib.suppress(ConfigError):
        while queue:
            node = queue.popleft()
            for name, _, value in yaml_parser.entries(node, budget):
                budget.spend()
                if name is not None:
                    containers[node][name] = container_for(value)
    return result


def key_hint(roots: list[YamlNode]) -> str:
    """Returns a sentence with the keys of the plans inside a file, or "" if there are none."""
    found = [path for root in roots for path in find_plans(outline(root))]
    shown = [nested_keys.format_key(path) for path in found[:MAX_KEYS_SHOWN]]
    if not shown:
        return ""
    option = f"--key {shlex.quote(shown[0])}, or key={shown[0]!r} in Python"
    if len(found) == 1:
        return f"The file has one at {shown[0]}: give {option}"
    return f"The file has {len(found):,}, such as {', '.join(shown)}. Choose one, as with {option}"
