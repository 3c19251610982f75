"""Overrides such as `source.scheduler.params.warmup_max_lr=2e-5`, of another tool's own keys."""

from dataclasses import replace
from typing import Any

from lingsched.errors import ConfigError, brief, is_within, reading
from lingsched.hyperparams import paths
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.overrides import Override
from lingsched.plan.file_format.unresolved import Unreadable

_PREFIX = "source."


def split(edits: list[Override]) -> tuple[list[Override], list[Override]]:
    """The edits of the source, without that word in their paths; and the other edits."""
    to_source = [
        edit._replace(path=edit.path.removeprefix(_PREFIX))
        for edit in edits
        if edit.path.startswith(_PREFIX)
    ]
    return to_source, [edit for edit in edits if not edit.path.startswith(_PREFIX)]


def refuse(edits: list[Override], what: str) -> None:
    """Raises if there is an edit of the source of a file that is `what`, and is not converted."""
    to_source, _ = split(edits)
    if to_source:
        problem = f"This is {what}, so there is no source to change. Leave out `{_PREFIX}`"
        raise ConfigError(problem, source=to_source[0].source)


def for_script(document: Document, edits: list[Override]) -> tuple[Document, list[Override]]:
    """A script with the edits that name its variables, such as `source.LR`; and the other edits."""
    names = {_PREFIX + name: name for name in document.variables}
    given = {names[edit.path]: _as_text(edit.value) for edit in edits if edit.path in names}
    if given and document.with_variables is not None:
        document = document.with_variables(given)
        edits = [edit for edit in edits if edit.path not in names]
    return document, [_with_flag_as_key(edit) for edit in edits]


def _with_flag_as_key(edit: Override) -> Override:
    """A script's `--min-lr` is the key `min_lr`, and the user may write either."""
    if not edit.path.startswith(_PREFIX):
        return edit
    flag = edit.path.removeprefix(_PREFIX)
    return edit._replace(path=_PREFIX + flag.lstrip("-").replace("-", "_"))


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(_as_text(item) for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def apply(document: Document, edits: list[Override]) -> Document:
    """A document with the changes made in order, and each as the source of its value."""
    for edit in edits:
        with reading(edit.source):
            data = _with_value(document.data, paths.split(edit.path), edit)
        lines = {
            path: line for path, line in document.lines.items() if not is_within(path, edit.path)
        }
        doubts = {path: text for path, text in document.doubts.items() if path != edit.path}
        document = replace(
            document, data=data, lines=lines | {edit.path: edit.source}, doubts=doubts
        )
    return document


def _with_value(holder: Any, keys: list[paths.Key], edit: Override) -> Any:
    """A copy of `holder` with the edit's value at `keys`. YAML's aliases may share the original."""
    if not keys:
        return edit.value
    name = keys[0].name
    if holder is None or isinstance(holder, Unreadable):
        holder = {}
    if isinstance(holder, dict):
        return holder | {name: _with_value(holder.get(name), keys[1:], edit)}
    if isinstance(holder, list) and name in range(len(holder)):
        return [*holder[:name], _with_value(holder[name], keys[1:], edit), *holder[name + 1 :]]
    problem = f"leads into {brief(holder)}, which has no {name}. Set the whole of that value"
    raise ConfigError(problem, edit.path)
