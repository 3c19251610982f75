"""Reads plain data as a plan's Params, whether it came from a file or from a mapping."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from lingsched.config import overrides as changes
from lingsched.config import unresolved
from lingsched.config.overrides import Override, Sources
from lingsched.converters import config_files
from lingsched.errors import (
    ConfigError,
    InvalidValueError,
    blame,
    blaming,
    brief,
    is_within,
    under,
)
from lingsched.hyperparams import checking, tree
from lingsched.plan import Origin, Plan

VERSION = 1

# The converters take any text for these, so a gap there would be misread and not refused.
_FOREIGN_NAMES = ("lr_scheduler_type", "optim")


class Section(NamedTuple):
    """The data of a plan, or of another tool's config, and where it came from.

    Attributes:
        data: Dicts, lists and scalars.
        lines: The `file:line` of each value, by its path in `data`. A mapping has none.
        key: Its path in a larger config, or nothing.
        allows_placeholders: Whether a field of text may hold `${...}` or `???`, with a warning.
    """

    data: Any
    lines: Sources
    key: str = ""
    allows_placeholders: bool = True


def read(section: Section, edits: list[Override]) -> Plan.Params:
    """The Params that `section` describes, after `edits`."""
    read_foreign = config_files.reader_for(section.data)
    if read_foreign is not None:
        return _read_foreign(section, read_foreign, edits)
    data = unresolved.without_overridden(section.data, [edit.path for edit in edits])
    gaps = list(unresolved.gaps(data))
    with under(section.key), blaming(section.lines):
        for gap in gaps:
            if isinstance(gap.value, unresolved.Unreadable) or not section.allows_placeholders:
                raise gap.error(can_override=bool(gap.path))
        with _explaining(gaps, can_override=True):
            plan = _from_fields(data)
    for gap in gaps:
        remark = gap.error(can_override=True)
        blame(remark, section.lines)
        warnings.warn(f"{remark} For now it is taken as plain text.", stacklevel=2)
    with _relative_to(section.key, edits):
        sources = changes.apply(plan, edits, section.lines)
    return with_origin(plan, sources, section.key)


def with_origin(plan: Plan.Params, sources: Sources, key: str = "") -> Plan.Params:
    """The last step of loading: `plan` remembers its `sources` and its `key`, for later errors."""
    with under(key), blaming(sources):
        tree.require_few_parts(plan)
        plan._origin = Origin(sources, as_loaded=plan.Copy(), key=key)
    return plan


def _read_foreign(
    section: Section, reader: config_files.Reader, edits: list[Override]
) -> Plan.Params:
    # Another tool's file may need facts of the run before it can be read. Its keys are not the
    # plan's fields, so a later error can name no more than the file and the section.
    source = ": ".join(part for part in (section.lines.get(""), section.key) if part)
    plan = Plan.Params()
    facts = [edit for edit in edits if is_within(edit.path, "run")]
    others = [edit for edit in edits if not is_within(edit.path, "run")]
    sources = changes.apply(plan, facts, {"": source})
    # Most of its keys, such as `output_dir`, are never read, and a gap there does no harm.
    gaps = list(unresolved.gaps(section.data))
    with under(section.key), blaming(section.lines), _explaining(gaps, can_override=False):
        for gap in gaps:
            if gap.path in _FOREIGN_NAMES:
                raise gap.error(can_override=False)
        reader(section.data, plan)
    with _relative_to(section.key, others):
        sources = changes.apply(plan, others, sources)
    return with_origin(plan, sources)


@contextmanager
def _explaining(gaps: list[unresolved.Gap], *, can_override: bool) -> Iterator[None]:
    """Replaces an error such as "must be a number" by the one for the gap that has caused it."""
    try:
        yield
    except ConfigError as error:
        for gap in gaps:
            if gap.path and gap.explains(error):
                raise gap.error(can_override=can_override) from None
        raise


@contextmanager
def _relative_to(key: str, edits: list[Override]) -> Iterator[None]:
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
