"""Reads plain data as a plan's Params, whether it came from a file or from a mapping."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lingsched.errors import (
    ConfigError,
    InvalidValueError,
    blame,
    blaming,
    brief,
    under,
)
from lingsched.hyperparams import checking, tree
from lingsched.plan import Conversion, Origin, Plan
from lingsched.plan.file_format import overrides as changes
from lingsched.plan.file_format import unresolved
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.overrides import Override, Sources

VERSION = 1


def read(document: Document, edits: list[Override], *, allows_placeholders: bool) -> Plan.Params:
    """The Params that a config of our own describes, after `edits`.

    With `allows_placeholders`, a field of text may hold `${...}` or `???`, and gets a warning.
    """
    if document.faults:
        with under(document.key):
            raise document.faults[0]
    data = unresolved.without_overridden(document.data, [edit.path for edit in edits])
    gaps = list(unresolved.gaps(data))
    with under(document.key), blaming(document.lines):
        for gap in gaps:
            if isinstance(gap.value, unresolved.Unreadable) or not allows_placeholders:
                raise gap.error()
        with _explaining(gaps):
            plan = _from_fields(data)
    for gap in gaps:
        remark = gap.error()
        blame(remark, document.lines)
        warnings.warn(f"{remark} For now it is taken as plain text.", stacklevel=2)
    with relative_to(document.key, edits):
        sources = changes.apply(plan, edits, document.lines)
    return with_origin(plan, sources, document.key)


def is_meant_as_plan(data: Any) -> bool:
    """Whether data that no other tool recognises is best judged as a plan, if a faulty one."""
    if not isinstance(data, dict) or "cls" in data:
        return True
    own_keys = {"version", *vars(Plan.Params())}
    if all(str(name).lower() in own_keys or name == "schedule" for name in data):
        return True
    sections = [value for value in data.values() if isinstance(value, dict)]
    entries = [entry for section in sections for entry in section.values()]
    return any(isinstance(each, dict) and "cls" in each for each in [*sections, *entries])


def with_origin(
    plan: Plan.Params, sources: Sources, key: str = "", conversion: Conversion | None = None
) -> Plan.Params:
    """The last step of loading: `plan` remembers its `sources` and its `key`, for later errors."""
    with under(key), blaming(sources):
        tree.require_few_parts(plan)
        plan._origin = Origin(sources, as_loaded=plan.Copy(), key=key, conversion=conversion)
    return plan


@contextmanager
def _explaining(gaps: list[unresolved.Gap]) -> Iterator[None]:
    """Replaces an error such as "must be a number" by the one for the gap that has caused it."""
    try:
        yield
    except ConfigError as error:
        for gap in gaps:
            if gap.path and gap.explains(error):
                raise gap.error() from None
        raise


@contextmanager
def relative_to(key: str, edits: list[Override]) -> Iterator[None]:
    """Adds the fix to the error for an override that begins with the plan's own key."""
    try:
        yield
    except ConfigError as error:
        for edit in edits:
            if key and edit.source == error.source and edit.path.startswith(key + "."):
                error.problem += f". Overrides start at the plan: leave out `{key}.`"
        raise


def _from_fields(data: Any) -> Plan.Params:
    if not isinstance(data, dict) or "cls" in data:
        found = "nothing" if data is None else brief(data)
        raise ConfigError(
            f"is not a config: it holds {found}. A config has `schedules:`, and under that "
            "a name such as `learning_rate:` with a `cls:` and its fields"
        )
    # A section with nothing under it is no section.
    fields = {key: value for key, value in data.items() if value is not None}
    with under("version"):
        version = checking.conform(fields.pop("version", VERSION), int, from_file=True)
        if version != VERSION:
            fix = "A newer lingsched wrote this file: upgrade" if version > VERSION else ""
            raise InvalidValueError(str(VERSION), version, fix)
    plan: Plan.Params = checking.from_plain(fields, Plan.Params)
    return plan
