"""Converts another tool's config to a plan: applies overrides, inlines includes, calls a reader."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from lingsched import limits
from lingsched._io import files
from lingsched.config import tool_names
from lingsched.config.tools.common import questions, recognition, unread_keys
from lingsched.config.tools.common.source import ReadReport, Source
from lingsched.config.tools.common.tool import Tool
from lingsched.errors import (
    ConfigError,
    attaching_sources,
    brief,
    error_path,
    is_within,
    join,
    offering_record,
)
from lingsched.hyperparams import paths
from lingsched.plan import Plan
from lingsched.plan.file_format import overrides, yaml_parser
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.loading import attach_origin, hint_on_key_prefix
from lingsched.plan.file_format.overrides import SOURCE_PREFIXES, Override
from lingsched.plan.file_format.unresolved import Unreadable

_MAX_INCLUDE_DEPTH = 8


def load(document: Document, edits: list[Override], tool_name: str | None) -> Plan.Params:
    """Converts `document` with the named tool's reader, or the detected one if none is named.

    Raises:
        ConfigError: If flags can settle it, it is a `Question` that asks for all of them.
    """

    def convert_with(answers: questions.Answers) -> Plan.Params:
        more = [f"{path}={value}" for path, value in answers.items() if path != questions.FROM]
        tool = answers.get(questions.FROM, tool_name)
        return _convert(document, edits + overrides.parse(more), tool)

    with offering_record():
        try:
            return _convert(document, edits, tool_name)
        except questions.Question as first:
            raise questions.ask_all(first, convert_with) from None


def _convert(document: Document, edits: list[Override], tool_name: str | None) -> Plan.Params:
    """Converts the config, and raises at the first thing that is missing.

    The overrides `edits` apply in three rounds: `source.*` to the document, then `run.*` so that
    the reader sees them, and the rest to the plan that it returns.
    """
    source_edits = [
        edit._replace(path=edit.path.removeprefix("source").removeprefix("."))
        for edit in edits
        if edit.path.startswith(SOURCE_PREFIXES)
    ]
    other_edits = [edit for edit in edits if not edit.path.startswith(SOURCE_PREFIXES)]
    run_edits = [edit for edit in other_edits if is_within(edit.path, "run")]
    plan_edits = [edit for edit in other_edits if not is_within(edit.path, "run")]

    if document.syntax == "script":
        # Before detection, since a variable may contain the flags that identify the tool.
        document, source_edits = _override_script_variables(document, source_edits)
    tool = _select_tool(document, tool_name or document.tool)
    edited = _edit_and_inline(document, source_edits, tool)

    # The file's keys are not the plan's fields, so a later error can name only the file and key.
    location = ": ".join(part for part in (document.sources.get(""), document.key) if part)
    plan = Plan.Params()
    sources = overrides.apply(plan, run_edits, {"": location})
    source = Source(edited.data, edited.assumptions)
    with error_path(document.key), attaching_sources(edited.sources):
        conversion = tool.read(source, plan)
    for edit in source_edits:
        _check_override_was_used(edit, document, source.report, tool)
    for edit in plan_edits:
        if edit.path in document.data and edit.path not in plan:
            problem = f"is a key of the {tool.name} config. Write source.{edit.path}"
            raise ConfigError(problem, edit.path, source=edit.source)
    with hint_on_key_prefix(document.key, plan_edits):
        sources = overrides.apply(plan, plan_edits, sources)
    return attach_origin(plan, sources, conversion=conversion)


def _select_tool(document: Document, name: str | None) -> Tool:
    with error_path(document.key), attaching_sources(document.sources):
        if name == tool_names.LINGVO:
            raise ConfigError("Is not Lingvo's Params text. Leave out --from")
        if name is None:
            return recognition.identify(document.data, document.syntax)
        return recognition.get_tool(name)


def _override_script_variables(
    document: Document, edits: list[Override]
) -> tuple[Document, list[Override]]:
    """Applies overrides of variables, such as `source.LR`. Returns the script and the others."""
    values = {edit.path: _to_text(edit.value) for edit in edits if edit.path in document.variables}
    if values and document.with_variables is not None:
        document = document.with_variables(values)
    # A script's `--min-lr` is the key `min_lr`, and the user may write either.
    return document, [
        edit._replace(path=edit.path.lstrip("-").replace("-", "_"))
        for edit in edits
        if edit.path not in values
    ]


def _to_text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(_to_text(item) for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _edit_and_inline(document: Document, edits: list[Override], tool: Tool) -> Document:
    """Applies the `source.*` overrides, and inlines the files that the config includes."""
    # An override may change which file is included, or change a key inside that file.
    include_prefixes = tuple(f"{key}." for key in tool.includes)
    inner = [edit for edit in edits if edit.path.startswith(include_prefixes)]
    outer = [edit for edit in edits if not edit.path.startswith(include_prefixes)]
    document = _apply_overrides(document, outer)
    document = _inline_includes(document, tool.includes)
    return _apply_overrides(document, inner)


def _apply_overrides(document: Document, edits: list[Override]) -> Document:
    """Returns a copy with the overrides applied in order, and recorded as their values' sources."""
    for edit in edits:
        with attaching_sources({"": edit.source}):
            data = _replace_value(document.data, _keys(edit), edit)
        sources = {
            path: line for path, line in document.sources.items() if not is_within(path, edit.path)
        }
        sources[edit.path] = edit.source
        assumptions = dict(document.assumptions)
        assumptions.pop(edit.path, None)
        document = replace(document, data=data, sources=sources, assumptions=assumptions)
    return document


def _keys(edit: Override) -> list[paths.Key]:
    """Splits an override's path, which begins with a bracket if its first key needs quotes."""
    return paths.split(f"source{'' if edit.path.startswith('[') else '.'}{edit.path}")[1:]


def _replace_value(container: Any, keys: list[paths.Key], edit: Override) -> Any:
    """Returns a copy of `container` with the override's value at `keys`."""
    if not keys:
        return edit.value
    name = keys[0].name
    if container is None or isinstance(container, Unreadable):
        container = {}
    if isinstance(container, dict):
        return container | {name: _replace_value(container.get(name), keys[1:], edit)}
    if isinstance(container, list) and name in range(len(container)):
        item = _replace_value(container[name], keys[1:], edit)
        return [*container[:name], item, *container[name + 1 :]]
    problem = f"points into {brief(container)}, which has no {name}. Override that whole value"
    raise ConfigError(problem, edit.path)


def _inline_includes(document: Document, keys: tuple[str, ...], depth: int = 0) -> Document:
    """Replaces the file name at each of `keys` with that file's data, if the file is found.

    A Trainer's arguments include DeepSpeed's config in this way.
    """
    for key in keys:
        name = document.data.get(key)
        file = _find_include(name, document.sources.get("")) if isinstance(name, str) else None
        if file is None:
            continue
        if depth == _MAX_INCLUDE_DEPTH:
            problem = (
                f"leads through more than {_MAX_INCLUDE_DEPTH} files. Does one include itself?"
            )
            raise ConfigError(problem, key, document.sources.get(key, ""))
        included = yaml_parser.parse(files.read_text(file, limits.CONFIG_BYTES), file)
        if not isinstance(included.data, dict):
            problem = f"names {file}, which is not a config: it has no keys"
            raise ConfigError(problem, key, document.sources.get(key, ""))
        included = _inline_includes(included, keys, depth + 1)
        sources = {join(key, path): line for path, line in included.sources.items()}
        document = replace(
            document,
            data=document.data | {key: included.data},
            sources={**document.sources, **sources},
            assumptions={**document.assumptions, key: f"{key} is the file {file}"},
        )
    return document


def _find_include(name: str, config: str | None) -> str | None:
    """Searches the likely working directories of the tool: the config's parents, then ours."""
    folders: list[Path] = []
    if config is not None:
        folders += Path(os.path.abspath(os.path.expanduser(config))).parents
    for folder in [*folders, Path.cwd()]:
        # Unlike `Path.is_file`, this returns False for an invalid name instead of raising.
        if os.path.isfile(folder / name):
            return os.path.relpath(folder / name)
    return None


def _check_override_was_used(
    edit: Override, document: Document, report: ReadReport, tool: Tool
) -> None:
    """Warns of an override that the reader ignored, or raises if the file lacks its key too."""
    segments = tuple(str(key.name) for key in _keys(edit) if not isinstance(key.name, int))
    removes_key = edit.value is None
    if removes_key or edit.path in tool.includes or unread_keys.was_read(segments, report):
        return
    if Source(document.data).has(edit.path):
        warnings.warn(f"{edit.source} changes nothing in the plan.", stacklevel=2)
        return
    likely = unread_keys.closest_key(segments, report.looked_up, similarity=0.6)
    guess = "" if likely is None else f" Did you mean source.{likely}?"
    problem = f"is not in the file, and is not a {tool.name} key that affects this plan.{guess}"
    raise ConfigError(problem, edit.path, edit.source)
