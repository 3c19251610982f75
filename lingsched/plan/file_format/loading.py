"""Builds a plan's Params from its own format: a YAML or JSON file, or a mapping.

`lingsched.load` and `lingsched.from_dict` build on this, and also accept other tools' configs.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lingsched.errors import (
    ConfigError,
    InvalidValueError,
    attach_source,
    attaching_sources,
    brief,
    error_path,
)
from lingsched.hyperparams import checking, tree
from lingsched.plan import Conversion, Origin, Plan
from lingsched.plan.file_format import mappings, overrides, unresolved
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.overrides import Override, Sources

VERSION = 1


def from_dict(mapping: Any) -> Plan.Params:
    """The inverse of `saving.to_dict`."""
    return from_document(Document(mappings.to_data(mapping), sources={}), [])


def from_document(
    document: Document, edits: list[Override], *, allow_placeholders: bool = True
) -> Plan.Params:
    """Builds the Params of a parsed plan, and applies the overrides `edits`.

    With `allow_placeholders`, `${...}` or `???` in a text field is a warning, not an error.
    """
    if document.deferred_errors:
        with error_path(document.key):
            raise document.deferred_errors[0]
    data = unresolved.drop_overridden(document.data, [edit.path for edit in edits])
    unresolved_values = list(unresolved.find_all(data))
    with error_path(document.key), attaching_sources(document.sources):
        for item in unresolved_values:
            if isinstance(item.value, unresolved.Unreadable) or not allow_placeholders:
                raise item.error()
        try:
            plan = _from_data(data)
        except ConfigError as error:
            # "is an interpolation" is more helpful than the "must be a number" that it causes.
            for item in unresolved_values:
                if item.path and item.caused(error):
                    raise item.error() from None
            raise
    for item in unresolved_values:
        warning = item.error()
        attach_source(warning, document.sources)
        warnings.warn(f"{warning} For now it is taken as plain text.", stacklevel=2)
    with hint_on_key_prefix(document.key, edits):
        sources = overrides.apply(plan, edits, document.sources)
    return attach_origin(plan, sources, document.key)


def _from_data(data: Any) -> Plan.Params:
    if not isinstance(data, dict) or "cls" in data:
        found = "nothing" if data is None else brief(data)
        raise ConfigError(
            f"is not a config: it contains {found}. A config has `schedules:`, and under that "
            "a name such as `learning_rate:` with a `cls:` and its fields"
        )
    # An empty section counts as absent.
    fields = {key: value for key, value in data.items() if value is not None}
    with error_path("version"):
        version = checking.coerce(fields.pop("version", VERSION), int, from_file=True)
        if version != VERSION:
            fix = "A newer lingsched wrote this file: upgrade" if version > VERSION else ""
            raise InvalidValueError(str(VERSION), version, fix)
    plan: Plan.Params = checking.from_plain(fields, Plan.Params)
    return plan


def is_plan(data: Any) -> bool:
    """Whether plain data is clearly a plan: its `schedules` has a named entry with a `cls`."""
    schedules = data.get("schedules") if isinstance(data, dict) else None
    if not isinstance(schedules, dict):
        return False
    return any(_has_class(schedule) for schedule in schedules.values())


def resembles_plan(data: Any) -> bool:
    """Whether data that matches no other tool is best reported as an invalid plan."""
    if not isinstance(data, dict) or "cls" in data:
        return True
    plan_keys = {"version", *vars(Plan.Params())}
    if all(str(name).lower() in plan_keys or name == "schedule" for name in data):
        return True
    sections = [value for value in data.values() if isinstance(value, dict)]
    entries = [entry for section in sections for entry in section.values()]
    return any(_has_class(value) for value in [*sections, *entries])


def _has_class(value: Any) -> bool:
    return isinstance(value, dict) and "cls" in value


def attach_origin(
    plan: Plan.Params, sources: Sources, key: str = "", conversion: Conversion | None = None
) -> Plan.Params:
    """The last step of loading: stores `sources` and `key` on `plan`, for later errors."""
    with error_path(key), attaching_sources(sources):
        tree.check_part_count(plan)
        plan._origin = Origin(sources, as_loaded=plan.Copy(), key=key, conversion=conversion)
    return plan


@contextmanager
def hint_on_key_prefix(key: str, edits: list[Override]) -> Iterator[None]:
    """Adds the fix to the error for an override whose path begins with the plan's own key."""
    try:
        yield
    except ConfigError as error:
        for edit in edits:
            if key and edit.source == error.source and edit.path.startswith(key + "."):
                error.problem += f". Overrides start at the plan: leave out `{key}.`"
        raise
