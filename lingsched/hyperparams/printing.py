"""Formats Params for `ToText`, `str`, `repr` and `TextDiff`."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

from lingsched.errors import join
from lingsched.hyperparams import literals, tree
from lingsched.hyperparams.fields import DTypeName, as_dtype_name, find_field_type
from lingsched.hyperparams.plain import changed_fields
from lingsched.hyperparams.tree import Node, entries, is_named_params, is_typed

_INDENT = "  "
_ABSENT = object()


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the path and value for each line of `ToText`."""
    if isinstance(value, Node):
        for name, item in vars(value).items():
            # Lingvo writes no line for an empty list. We do, so that it overrides a default.
            if is_typed(value) and isinstance(item, list | tuple) and not item:
                yield join(path, name), item
            else:
                yield from leaves(_normalize(item, value._fields[name].hint), join(path, name))
    elif _contains_only_params(value):
        for child_path, item in entries(path, value) or ():
            yield from leaves(item, child_path)
    else:
        yield path, value


def _normalize(value: Any, hint: Any) -> Any:
    """Converts a file path to a string, and a dtype to its unquoted name."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    field_type = find_field_type(hint)
    if field_type is not None and field_type.name == "dtype" and as_dtype_name(value):
        return DTypeName(as_dtype_name(value))
    return value


def _contains_only_params(value: Any) -> bool:
    """As in Lingvo, this is True for an empty list and False for an empty dict."""
    if isinstance(value, dict) and value:
        return all(isinstance(key, str) and isinstance(item, Node) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(isinstance(item, Node) or is_named_params(item) for item in value)
    return False


def format_outline(params: Node, depth: int = 0) -> str:
    """Implements `str`: one field per line, indented by depth."""
    lines = ["{"]
    for name, value in literals.sorted_items(vars(params)):
        if isinstance(value, Node):
            text = format_outline(value, depth + 1)
        elif type(value) is str:
            text = f'"{value}"'
        else:
            text = str(_as_dicts(value))
        lines.append(f"{_INDENT * (depth + 1)}{name}: {text}")
    lines.append(_INDENT * depth + "}")
    return "\n".join(lines)


def _as_dicts(value: Any) -> Any:
    if isinstance(value, Node | dict):
        return {key: _as_dicts(item) for key, item in literals.sorted_items(_contents(value))}
    if isinstance(value, list):
        return [_as_dicts(item) for item in value]
    if type(value) is tuple:
        return tuple(map(_as_dicts, value))
    return value


def _contents(value: Node | dict[Any, Any]) -> dict[Any, Any]:
    return vars(value) if isinstance(value, Node) else value


def format_code(value: Any) -> str:
    """Implements `repr`: the expression that builds typed Params."""
    if isinstance(value, list):
        return f"[{', '.join(format_code(item) for item in value)}]"
    if not is_typed(value):
        return repr(value)
    cls = vars(value).get("cls")
    constructor = f"{cls.__name__}.Params" if isinstance(cls, type) else type(value).__qualname__
    fields = ", ".join(
        f"{name}={format_code(item)}" for name, item in changed_fields(value).items()
    )
    return f"{constructor}().Set({fields})" if fields else f"{constructor}()"


def diff(
    left: Node | dict[Any, Any], right: Node | dict[Any, Any], indent: str = ""
) -> Iterator[str]:
    """Yields the lines of `TextDiff`: `>` marks `left`, `<` marks `right`, and `?` a subtree."""
    left = _contents(left)
    right = _contents(right)
    for key in sorted(left.keys() | right.keys(), key=str):
        yield from _diff_entry(str(key), left.get(key, _ABSENT), right.get(key, _ABSENT), indent)


def _diff_entry(key: str, left: Any, right: Any, indent: str) -> Iterator[str]:
    if tree.equal(left, right):
        return
    if isinstance(left, Node | dict) and isinstance(right, Node | dict):
        yield f"? {indent}{key}:\n"
        yield from diff(left, right, indent + _INDENT)
    elif any(isinstance(left, kind) and isinstance(right, kind) for kind in (list, tuple)):
        pairs = itertools.zip_longest(left, right, fillvalue=_ABSENT)
        for index, (left_item, right_item) in enumerate(pairs):
            yield from _diff_entry(f"{key}[{index}]", left_item, right_item, indent)
    else:
        if left is not _ABSENT:
            yield f"> {indent}{key}: {left}\n"
        if right is not _ABSENT:
            yield f"< {indent}{key}: {right}\n"
