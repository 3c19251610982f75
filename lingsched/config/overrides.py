"""Changes to a plan, written as `PATH=VALUE`."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from lingsched.config import documents
from lingsched.errors import ConfigError, UnknownFieldError, brief, reading, suggest, under
from lingsched.hyperparams import Params, checking, tree


class Override(NamedTuple):
    """One change. The value is read as YAML, so it may be a list or a mapping."""

    path: str
    value: Any
    source: str


def parse(overrides: str | Iterable[str]) -> list[Override]:
    """Splits and reads each `PATH=VALUE`."""
    parsed = []
    for text in [overrides] if isinstance(overrides, str) else overrides:
        source = f"override {brief(text)}"
        path, equals, value = (part.strip() for part in str(text).partition("="))
        if not (path and equals and value):
            raise ConfigError("must be PATH=VALUE, such as run.length=1000", source=source)
        parsed.append(Override(path, documents.parse(value, source)[0], source))
    return parsed


def apply(params: Params, overrides: Iterable[Override]) -> None:
    """Makes the changes in order, and notes each as the source of its field."""
    for path, value, source in overrides:
        with reading(source):
            _open_sections(params, path)
            slot = _locate(params, path)
            names_class = slot.key == "cls" and isinstance(slot.holder, Params)
            if names_class and slot.parent is not None and slot.parent.hint is not None:
                path = path.removesuffix(".cls")
                with under(path):
                    slot.parent.put(_recast(slot.parent, value))
            else:
                with under(path):
                    slot.put(_read(slot, value))
        replaced = (path + ".", path + "[")
        kept = {key: line for key, line in params._note.items() if not key.startswith(replaced)}
        params._note = kept | {path: source}


def _open_sections(params: Params, path: str) -> None:
    """Creates an unset section, such as `optimizer`, that the path leads into."""
    for dot in re.finditer(r"\.", path):
        with contextlib.suppress(ConfigError, AssertionError, LookupError):
            slot = tree.locate(params, path[: dot.start()])
            if slot.value is None and slot.hint is not None:
                slot.put(checking.conform({}, slot.hint, from_file=True))


def _locate(params: Params, path: str) -> tree.Slot:
    try:
        slot = tree.locate(params, path)
        if not isinstance(slot.holder, dict):
            slot.value  # noqa: B018
    except KeyError as error:
        known = suggest(error.args[0], params.Get("schedules"))
        raise ConfigError(f"names no schedule of this plan: {known}", path) from None
    except UnknownFieldError as error:
        known = error.problem.strip("()")
        inside = f". Fields of schedules begin with schedules., as in schedules.{path}"
        hint = inside if path.partition(".")[0] in params.Get("schedules") else ""
        raise UnknownFieldError(f"is not a field: {known}{hint}", error.path) from None
    except (AssertionError, IndexError):
        raise ConfigError("goes beyond the lists and fields that the plan has", path) from None
    return slot


def _read(slot: tree.Slot, value: Any) -> Any:
    if slot.key == "cls":
        raise ConfigError("cannot be changed here. Name a schedule, as in schedules.NAME.cls")
    if isinstance(slot.holder, Params):
        return checking.read_field(slot.holder, slot.key, value)
    return checking.conform(value, slot.hint, from_file=True)


def _recast(slot: tree.Slot, name: Any) -> Any:
    """The schedule as another class. Fields that were set must exist there too."""
    fields = checking.changed_fields(slot.value)
    return checking.conform({"cls": name, **fields}, slot.hint, from_file=True)
