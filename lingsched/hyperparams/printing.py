"""Params as text: Lingvo's `key : value` lines, its outline and its diff, and Python code."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

from lingsched.errors import join
from lingsched.hyperparams import literals
from lingsched.hyperparams.fields import DTypeName, kind_of, spelled_dtype
from lingsched.hyperparams.plain import changed_fields
from lingsched.hyperparams.tree import Node, entries, is_named_params, is_typed

_INDENT = "  "
_ABSENT = object()


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The paths and values that get a line of text each."""
    if isinstance(value, Node):
        for name, item in vars(value).items():
            # Lingvo writes no line for an empty list, which then cannot replace a default.
            if is_typed(value) and isinstance(item, list | tuple) and not item:
                yield join(path, name), item
            else:
                yield from leaves(_as_written(item, value._fields[name].hint), join(path, name))
    elif _holds_only_params(value):
        for inner_path, item in entries(path, value) or ():
            yield from leaves(item, inner_path)
    else:
        yield path, value


def _as_written(value: Any, hint: Any) -> Any:
    """One spelling for values that have several: a path as text, and a dtype as its bare name."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    kind = kind_of(hint)
    if kind is not None and kind.name == "dtype" and spelled_dtype(value):
        return DTypeName(spelled_dtype(value))
    return value


def _holds_only_params(value: Any) -> bool:
    """As in Lingvo, that is true of an empty list, and false of an empty dict."""
    if isinstance(value, dict) and value:
        return all(isinstance(key, str) and isinstance(item, Node) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(isinstance(item, Node) or is_named_params(item) for item in value)
    return False


def outline(params: Node, depth: int = 0) -> str:
    """What `str` gives: one field a line, indented by depth."""
    lines = ["{"]
    for name, value in literals.by_key(vars(params)):
        if isinstance(value, Node):
            text = outline(value, depth + 1)
        elif type(value) is str:
            text = f'"{value}"'
        else:
            text = str(_as_dicts(value))
        lines.append(f"{_INDENT * (depth + 1)}{name}: {text}")
    lines.append(_INDENT * depth + "}")
    return "\n".join(lines)


def _as_dicts(value: Any) -> Any:
    if isinstance(value, Node | dict):
        return {key: _as_dicts(item) for key, item in literals.by_key(_contents(value))}
    if type(value) in (list, tuple):
        return type(value)(_as_dicts(item) for item in value)
    return value


def _contents(value: Node | dict[Any, Any]) -> dict[Any, Any]:
    return vars(value) if isinstance(value, Node) else value


def code(value: Any) -> str:
    """What `repr` gives: the expression that builds typed Params."""
    if isinstance(value, list):
        return f"[{', '.join(code(item) for item in value)}]"
    if not is_typed(value):
        return repr(value)
    cls = vars(value).get("cls")
    maker = f"{cls.__name__}.Params" if isinstance(cls, type) else type(value).__qualname__
    fields = ", ".join(f"{name}={code(item)}" for name, item in changed_fields(value).items())
    return f"{maker}().Set({fields})" if fields else f"{maker}()"


def diff(
    mine: Node | dict[Any, Any], theirs: Node | dict[Any, Any], indent: str = ""
) -> Iterator[str]:
    """The lines of `TextDiff` for two Params or dicts: `>` is mine, `<` theirs, `?` nests."""
    mine = _contents(mine)
    theirs = _contents(theirs)
    for key in sorted(mine.keys() | theirs.keys(), key=str):
        yield from _diff_entry(str(key), mine.get(key, _ABSENT), theirs.get(key, _ABSENT), indent)


def _diff_entry(key: str, mine: Any, theirs: Any, indent: str) -> Iterator[str]:
    if literals.same(mine, theirs):
        return
    if isinstance(mine, Node | dict) and isinstance(theirs, Node | dict):
        yield f"? {indent}{key}:\n"
        yield from diff(mine, theirs, indent + _INDENT)
    elif type(mine) is type(theirs) and type(mine) in (list, tuple):
        pairs = itertools.zip_longest(mine, theirs, fillvalue=_ABSENT)
        for index, (my_item, their_item) in enumerate(pairs):
            yield from _diff_entry(f"{key}[{index}]", my_item, their_item, indent)
    else:
        if mine is not _ABSENT:
            yield f"> {indent}{key}: {mine}\n"
        if theirs is not _ABSENT:
            yield f"< {indent}{key}: {theirs}\n"
