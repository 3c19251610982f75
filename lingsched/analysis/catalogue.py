"""Describes the library's schedules from their docstrings and fields."""

import inspect
import typing
from dataclasses import dataclass
from typing import Any, Literal

from lingsched.errors import error_path
from lingsched.hyperparams import Params, TypedParams, plain, registry, tree
from lingsched.hyperparams.fields import find_field_type, item_hint, union_members
from lingsched.run import Run
from lingsched.schedule import BaseSchedule

_COMMON_FIELDS = ("name", "dtype")
_DISPLAY_TYPE_NAMES = {"BaseSchedule": "schedule", "float": "number", "str": "text"}


@dataclass(frozen=True)
class FieldInfo:
    """One field of a schedule.

    Attributes:
        name: Its path, such as `peak`, or `phases[].to` for a field of each entry of a list.
        type: Its type in words, such as `list of steps`.
        required: Whether it must be set.
        default: Its default, as mappings, lists and scalars.
        bounds: Its bounds in words, such as `above 0`. Empty if it has none.
        doc: Its description.
    """

    name: str
    type: str
    required: bool
    default: Any
    bounds: str
    doc: str


@dataclass(frozen=True)
class ScheduleInfo:
    """One schedule.

    Attributes:
        name: The schedule's name in a config.
        summary: The first paragraph of its docstring.
        details: The other paragraphs before the example.
        example: The docstring's doctest.
        fields: Its fields, without `name` and `dtype`, which every schedule has.
    """

    name: str
    summary: str
    details: str
    example: str
    fields: list[FieldInfo]


def describe(name: str | None = None) -> list[ScheduleInfo]:
    """Describes the library's schedules and their fields, as `lingsched list` does.

    >>> [info] = describe("Cosine")
    >>> info.name, info.fields[0].name, info.fields[0].default
    ('CosineSchedule', 'initial_value', 1.0)

    Args:
        name: One schedule's name in a config, such as `Cosine` or `jax.Transformer`. By
            default, all of them.

    Returns:
        An entry for each schedule, sorted by name. It has `name`, `summary`, `details`, `example`
        and `fields`. Each field has `name`, `type`, `required`, `default`, `bounds` and `doc`.

    Raises:
        ConfigError: If no schedule has that name.
    """
    if name is None:
        classes = list(registry.builtin_schedules().values())
    else:
        with error_path("NAME"):
            classes = [registry.lookup(name)]
    return sorted(map(_describe_schedule, classes), key=lambda info: info.name)


def _describe_schedule(cls: type[BaseSchedule]) -> ScheduleInfo:
    prose, prompt, example = (inspect.getdoc(cls) or "").partition(">>>")
    summary, _, details = prose.partition("\n\n")
    fields = describe_fields(cls.Params())
    return ScheduleInfo(
        name=registry.config_name(cls),
        summary=summary.strip(),
        details=details.strip(),
        example=prompt + example,
        fields=[field for field in fields if field.name not in _COMMON_FIELDS],
    )


def describe_fields(params: Params, prefix: str = "") -> list[FieldInfo]:
    """Describes the fields of any Params except `cls`, each followed by its nested fields."""
    infos = []
    for name, field in params._fields.items():
        if name == "cls":
            continue
        path = prefix + name
        infos.append(
            FieldInfo(
                name=path,
                type=_type_name(field.hint),
                required=field.required,
                default=plain.to_plain(params.Get(name)),
                bounds=field.describe_bounds(),
                doc=field.doc,
            )
        )
        for hint in union_members(field.hint):
            # A run's many fields are described with the run, and would bury a schedule's own.
            if _is_section(hint) and hint is not Run.Params:
                infos += describe_fields(hint(), f"{path}.")
        entry_hint = item_hint(field.hint, 0)
        if _is_section(entry_hint):
            infos += describe_fields(entry_hint(), f"{path}[].")
    return infos


def _is_section(hint: Any) -> bool:
    """Returns whether a type is a concrete Params class, such as a phase, and not any schedule."""
    # Python 3.10 treats `list[int]` as a class, which `issubclass` then refuses.
    is_class = isinstance(hint, type) and typing.get_origin(hint) is None
    return is_class and issubclass(hint, TypedParams) and not tree.is_abstract(hint)


def _type_name(hint: Any) -> str:
    members = [option for option in union_members(hint) if option is not type(None)]
    if len(members) > 1:
        return " or ".join(map(_type_name, members))
    [hint] = members
    if kind := find_field_type(hint):
        return kind.name
    origin = typing.get_origin(hint)
    args = typing.get_args(hint)
    if origin is Literal:
        return " or ".join(args)
    if origin is list:
        return f"list of {_type_name(args[0])}"
    if origin is tuple:
        return f"[{', '.join(map(_type_name, args))}]"
    # Nested Params, such as `Phase.Params`, are named after the enclosing class.
    class_name, _, _ = getattr(hint, "__qualname__", "any").partition(".")
    return _DISPLAY_TYPE_NAMES.get(class_name, class_name)
