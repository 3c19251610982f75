"""Changes to a plan, written as `PATH=VALUE`."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lingsched.errors import (
    ConfigError,
    UnknownFieldError,
    brief,
    is_within,
    reading,
    suggest,
    under,
)
from lingsched.hyperparams import Params, checking, paths, plain
from lingsched.hyperparams.paths import Slot
from lingsched.plan.file_format import documents

Sources = Mapping[str, str]
"""Where each field came from, by path: `file:line` or an override. The empty path has the file."""

_NO_SUCH_PLACE = "goes beyond the lists and fields that the plan has"


class Override(NamedTuple):
    """One change. The value is read as YAML, so it may be a list or a mapping."""

    path: str
    value: Any
    source: str


def parse(overrides: str | Iterable[str]) -> list[Override]:
    """Splits and reads each `PATH=VALUE`."""
    if isinstance(overrides, str):
        overrides = [overrides]
    parsed = []
    for text in overrides:
        source = f"override {brief(text)}"
        path, _, written = str(text).partition("=")
        if not path.strip() or not written.strip():
            raise ConfigError("must be PATH=VALUE, such as run.length=1000", source=source)
        value, _ = documents.parse(written.strip(), source)
        parsed.append(Override(path.strip(), value, source))
    return parsed


def apply(params: Params, overrides: Iterable[Override], sources: Sources) -> Sources:
    """Makes the changes in order, and returns `sources` with each as the source of its field."""
    for override in overrides:
        with reading(override.source):
            changed = _apply_one(params, override.path, override.value)
        kept = {path: source for path, source in sources.items() if not is_within(path, changed)}
        sources = kept | {changed: override.source}
    return sources


def _apply_one(params: Params, path: str, value: Any) -> str:
    """Makes one change, and returns the path of what it has replaced."""
    _open_sections(params, path)
    slot = _locate(params, path)
    names_class = slot.key == "cls" and isinstance(slot.holder, Params)
    if names_class and slot.parent is not None and slot.parent.hint is not None:
        schedule_path = path.removesuffix(".cls")
        with under(schedule_path):
            slot.parent.put(_recast(slot.parent, value))
        return schedule_path
    with under(path):
        slot.put(_read(slot, value))
    return path


def _open_sections(params: Params, path: str) -> None:
    """Creates an unset section, such as `optimizer`, that the path leads into."""
    for dot in re.finditer(r"\.", path):
        # If the path is bad, `_locate` has the message for it.
        with contextlib.suppress(ConfigError, AssertionError, LookupError):
            slot = paths.locate(params, path[: dot.start()])
            if slot.value is None and slot.hint is not None:
                slot.put(checking.conform({}, slot.hint, from_file=True))


def _locate(params: Params, path: str) -> Slot:
    """`paths.locate`, with errors in the words of a plan."""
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
        raise ConfigError(_NO_SUCH_PLACE, path) from None
    # An override may add a schedule by a new name, but no entry to a list.
    if not slot.is_filled and not isinstance(slot.holder, dict):
        raise ConfigError(_NO_SUCH_PLACE, path)
    return slot


def _read(slot: Slot, value: Any) -> Any:
    if slot.key == "cls":
        raise ConfigError("cannot be changed here. Name a schedule, as in schedules.NAME.cls")
    if isinstance(slot.holder, Params):
        return checking.read_field(slot.holder, slot.key, value)
    return checking.conform(value, slot.hint, from_file=True)


def _recast(slot: Slot, class_name: Any) -> Any:
    """The schedule as another class, with the fields that were set.

    A field that the class lacks is an error, unless it was only set to its default.
    """
    new = checking.conform({"cls": class_name}, slot.hint, from_file=True)
    shared = {name: value for name, value in plain.chosen_fields(slot.value).items() if name in new}
    fields = plain.changed_fields(slot.value) | shared
    return checking.conform({"cls": class_name, **fields}, slot.hint, from_file=True)
