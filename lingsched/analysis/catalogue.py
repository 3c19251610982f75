"""The library's schedules, described from their own docstrings and fields."""

import inspect
import typing
from dataclasses import dataclass
from typing import Any, Literal

from lingsched.errors import under
from lingsched.hyperparams import TypedParams, checking, registry
from lingsched.hyperparams.fields import item_hint, kind_of, options


@dataclass(frozen=True)
class FieldInfo:
    """One field. `default` is plain data."""

    name: str
    type: str
    required: bool
    default: Any
    bounds: str
    doc: str


@dataclass(frozen=True)
class ScheduleInfo:
    """One schedule: `summary` has its formula, and `example` is a doctest."""

    name: str
    summary: str
    details: str
    example: str
    fields: list[FieldInfo]


def describe(name: str | None = None) -> list[ScheduleInfo]:
    """Every schedule in the order of their names, or the one with this name."""
    with under("NAME"):
        classes = registry.ours().values() if name is None else [registry.lookup(name)]
    return sorted(map(_schedule, classes), key=lambda info: info.name)


def _schedule(cls: Any) -> ScheduleInfo:
    prose, prompt, example = (inspect.getdoc(cls) or "").partition(">>>")
    summary, _, details = prose.partition("\n\n")
    fields = [info for info in describe_fields(cls.Params()) if info.name not in ("name", "dtype")]
    name = registry.config_name(cls)
    return ScheduleInfo(name, summary.strip(), details.strip(), prompt + example, fields)


def describe_fields(params: Any, prefix: str = "") -> list[FieldInfo]:
    """The fields of any Params, `cls` aside, and those of the plain sections inside them."""
    found = []
    for name, field in params._fields.items():
        if name != "cls":
            default = checking.to_plain(params.Get(name))
            facts = _type_name(field.hint), field.required, default, field.describe_bounds()
            found.append(FieldInfo(prefix + name, *facts, field.doc))
            inside = [(".", hint) for hint in options(field.hint)] + [
                ("[].", item_hint(field.hint, 0))
            ]
            for joint, hint in inside:
                is_params = type(hint) is type(TypedParams) and issubclass(hint, TypedParams)
                if is_params and "_abstract" not in vars(hint):
                    found += describe_fields(hint(), prefix + name + joint)
    return found


def _type_name(hint: Any) -> str:
    members = [option for option in options(hint) if option is not type(None)]
    if len(members) > 1:
        return " or ".join(map(_type_name, members))
    hint = members[0]
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if kind := kind_of(hint):
        return kind.name
    if origin is Literal:
        return " or ".join(args)
    if origin is list:
        return f"list of {_type_name(args[0])}"
    if origin is tuple:
        return f"[{', '.join(map(_type_name, args))}]"
    owner = getattr(hint, "__qualname__", "any").partition(".")[0]
    return {"BaseSchedule": "schedule", "float": "number", "str": "text"}.get(owner, owner)
