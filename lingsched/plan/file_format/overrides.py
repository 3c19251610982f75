"""Parses and applies overrides: changes to a plan, written as `PATH=VALUE`."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lingsched.errors import (
    ConfigError,
    UnknownFieldError,
    brief,
    error_path,
    error_source,
    is_within,
    suggest,
)
from lingsched.hyperparams import Params, checking, paths, plain
from lingsched.hyperparams.paths import Slot
from lingsched.plan.file_format import yaml_parser

Sources = Mapping[str, str]
"""Where each field came from, by path: `file:line` or an override. The empty path has the file."""

SOURCE_PREFIXES = ("source.", "source[")
"""Start the path of an override that changes another tool's config before it is converted."""

_NO_SUCH_PATH = "does not exist in this plan. An override cannot add a field or a list entry"


class Override(NamedTuple):
    """One change. The value is parsed as YAML, so it may be a list or a mapping."""

    path: str
    value: Any
    source: str


def parse(overrides: str | Iterable[str]) -> list[Override]:
    """Parses each `PATH=VALUE`."""
    if isinstance(overrides, str):
        overrides = [overrides]
    parsed = []
    for text in overrides:
        source = f"override {brief(text)}"
        path, _, value_text = str(text).partition("=")
        if not path.strip() or not value_text.strip():
            raise ConfigError("must be PATH=VALUE, such as run.length=1000", source=source)
        if value_text.strip() == "...":
            raise ConfigError("has no value yet. Put one in place of the dots", source=source)
        document = yaml_parser.parse(value_text.strip(), source)
        if document.deferred_errors:
            raise document.deferred_errors[0]
        parsed.append(Override(path.strip(), document.data, source))
    return parsed


def apply(params: Params, overrides: Iterable[Override], sources: Sources) -> Sources:
    """Applies the overrides in order, and returns `sources` updated to point at them."""
    for override in overrides:
        with error_source(override.source):
            changed = _apply_one(params, override.path, override.value)
        kept = {path: source for path, source in sources.items() if not is_within(path, changed)}
        sources = kept | {changed: override.source}
    return sources


def _apply_one(params: Params, path: str, value: Any) -> str:
    """Applies one override, and returns the path of the value that it replaced."""
    _create_unset_sections(params, path)
    slot = _locate(params, path)
    names_class = slot.key == "cls" and isinstance(slot.holder, Params)
    if names_class and slot.parent is not None and slot.parent.hint is not None:
        schedule_path = path.removesuffix(".cls")
        with error_path(schedule_path):
            slot.parent.put(_change_class(slot.parent, value))
        return schedule_path
    with error_path(path):
        slot.put(_convert(slot, value))
    return path


def _create_unset_sections(params: Params, path: str) -> None:
    """Creates an unset section, such as `optimizer`, that the path leads into."""
    for dot in re.finditer(r"\.", path):
        # If the path is bad, `_locate` reports it later.
        with contextlib.suppress(ConfigError, AssertionError, LookupError):
            slot = paths.locate(params, path[: dot.start()])
            if slot.value is None and slot.hint is not None:
                slot.put(checking.coerce({}, slot.hint, from_file=True))


def _locate(params: Params, path: str) -> Slot:
    """Calls `paths.locate`, and rewords its errors in terms of a plan."""
    try:
        slot = paths.locate(params, path)
    except KeyError as error:
        known = suggest(error.args[0], params.Get("schedules"))
        raise ConfigError(f"names no schedule of this plan: {known}", path) from None
    except UnknownFieldError as error:
        problem = f"is not a field: {error.problem.strip('()')}"
        if path.partition(".")[0] in params.Get("schedules"):
            problem += f". Fields of schedules begin with schedules., as in schedules.{path}"
        raise UnknownFieldError(problem, error.path) from None
    except (AssertionError, IndexError):
        raise ConfigError(_NO_SUCH_PATH, path) from None
    # An override may add a schedule by a new name, but no entry to a list.
    if not slot.exists and not isinstance(slot.holder, dict):
        raise ConfigError(_NO_SUCH_PATH, path)
    return slot


def _convert(slot: Slot, value: Any) -> Any:
    if slot.key == "cls":
        raise ConfigError("cannot be changed here. Name a schedule, as in schedules.NAME.cls")
    if isinstance(slot.holder, Params):
        return checking.convert_field(slot.holder, slot.key, value)
    return checking.coerce(value, slot.hint, from_file=True)


def _change_class(slot: Slot, class_name: Any) -> Any:
    """Returns Params of another class, with the fields that were explicitly set.

    A field that the class lacks is an error, unless it was only set to its default.
    """
    new = checking.coerce({"cls": class_name}, slot.hint, from_file=True)
    shared = {
        name: value for name, value in plain.explicit_fields(slot.value).items() if name in new
    }
    fields = plain.changed_fields(slot.value) | shared
    return checking.coerce({"cls": class_name, **fields}, slot.hint, from_file=True)
