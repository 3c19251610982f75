"""Params as text: Lingvo's `key : value` lines, its outline and its diff, and Python code."""

import os
from collections.abc import Iterator
from typing import Any

from lingsched.hyperparams import literals
from lingsched.hyperparams.checking import changed_fields
from lingsched.hyperparams.fields import DTypeName, dtype_name, kind_of
from lingsched.hyperparams.tree import Node, entries, is_named_params


def leaves(value: Any, path: str = "", *, typed: bool = False) -> Iterator[tuple[str, Any]]:
    """The paths and values that get a line of text each."""
    if isinstance(value, Node):
        typed = hasattr(value, "_declared")
        for (inner, item), field in zip(
            entries(path, value) or (), (value._fields[name] for name in vars(value)), strict=True
        ):
            yield from leaves(_canonical(item, field.hint), inner, typed=typed)
    elif _holds_only_params(value) and (value or not typed):
        for inner, item in entries(path, value) or ():
            yield from leaves(item, inner)
    else:
        yield path, value


def _canonical(value: Any, hint: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    kind, name = kind_of(hint), value if isinstance(value, str) else dtype_name(value)
    return DTypeName(name) if name and kind and kind.name == "dtype" else value


def _holds_only_params(value: Any) -> bool:
    """True for an empty list too, which Lingvo therefore leaves out."""
    if isinstance(value, dict):
        return bool(value) and all(
            isinstance(k, str) and isinstance(v, Node) for k, v in value.items()
        )
    return isinstance(value, list | tuple) and all(
        isinstance(item, Node) or is_named_params(item) for item in value
    )


def outline(params: Node, depth: int = 0) -> str:
    """What `str` gives: one field a line, indented by depth."""
    lines = ["{"]
    for name, value in sorted(vars(params).items()):
        if isinstance(value, Node):
            text = outline(value, depth + 1)
        else:
            text = f'"{value}"' if type(value) is str else str(_as_dicts(value))
        lines.append(f"{'  ' * (depth + 1)}{name}: {text}")
    return "\n".join([*lines, "  " * depth + "}"])


def _as_dicts(value: Any) -> Any:
    if isinstance(value, Node | dict):
        items = (vars(value) if isinstance(value, Node) else value).items()
        return {key: _as_dicts(item) for key, item in sorted(items, key=lambda kv: str(kv[0]))}
    return type(value)(map(_as_dicts, value)) if type(value) in (list, tuple) else value


def code(value: Any) -> str:
    """What `repr` gives: the expression that builds typed Params."""
    if isinstance(value, Node) and hasattr(value, "_declared"):
        cls = vars(value).get("cls")
        maker = f"{cls.__name__}.Params" if isinstance(cls, type) else type(value).__qualname__
        fields = ", ".join(f"{name}={code(item)}" for name, item in changed_fields(value).items())
        return f"{maker}().Set({fields})" if fields else f"{maker}()"
    if isinstance(value, list):
        return f"[{', '.join(map(code, value))}]"
    return repr(value)


def diff(mine: Any, theirs: Any, indent: str = "") -> Iterator[str]:
    """The lines of `TextDiff` for two Params or dicts: `>` is mine, `<` theirs, `?` nests."""
    mine, theirs = (vars(side) if isinstance(side, Node) else side for side in (mine, theirs))
    for key in sorted(mine.keys() | theirs.keys(), key=str):
        yield from _diff_entry(str(key), mine.get(key, _ABSENT), theirs.get(key, _ABSENT), indent)


_ABSENT = object()


def _diff_entry(key: str, mine: Any, theirs: Any, indent: str) -> Iterator[str]:
    if literals.same(mine, theirs):
        return
    if isinstance(mine, Node | dict) and isinstance(theirs, Node | dict):
        yield f"? {indent}{key}:\n"
        yield from diff(mine, theirs, indent + "  ")
    elif type(mine) is type(theirs) and type(mine) in (list, tuple):
        for index in range(max(len(mine), len(theirs))):
            a, b = (side[index] if index < len(side) else _ABSENT for side in (mine, theirs))
            yield from _diff_entry(f"{key}[{index}]", a, b, indent)
    else:
        for sign, value in ((">", mine), ("<", theirs)):
            if value is not _ABSENT:
                yield f"{sign} {indent}{key}: {value}\n"
