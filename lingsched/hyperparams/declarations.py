"""Turns the attributes of a `TypedParams` class into fields, and ties the class to its owner."""

import dataclasses
import functools
import inspect
import typing
import warnings
from typing import TYPE_CHECKING, Any

from lingsched.errors import brief, closest
from lingsched.hyperparams.fields import Field


def collect(cls: type) -> dict[str, Field]:
    """The fields that a new class declares or changes. Their attributes leave the class.

    A field is declared by an annotation, by `field(...)` or `required(...)`, or by both. A plain
    value with neither is a new default for the inherited field of that name.
    """
    inherited = _merged(cls.__mro__[1:])
    annotations = inspect.get_annotations(cls)

    def may_be_field(name: str) -> bool:
        return not name.startswith("_") and not _is_class_variable(annotations.get(name))

    attributes = {name: value for name, value in vars(cls).items() if may_be_field(name)}
    declared = {}
    for name in filter(may_be_field, annotations):
        if name in attributes:
            declared[name] = _as_field(attributes[name])
        else:
            declared[name] = Field(None, doc="", required=True)
    for name, value in attributes.items():
        if name in declared:
            continue
        if isinstance(value, Field):
            declared[name] = value
        elif name in inherited:
            declared[name] = dataclasses.replace(inherited[name], default=value)
        else:
            _warn_if_misspelt(cls, name, value, inherited)
    for name in declared.keys() & attributes.keys():
        delattr(cls, name)
    return declared


def _is_class_variable(annotation: Any) -> bool:
    # By its text, which is all that a postponed annotation is.
    return str(annotation).removeprefix("typing.").startswith("ClassVar")


def documented(cls: type) -> str:
    """A new class's docstring, followed by its fields, so that `help` shows them."""
    lines = [inspect.cleandoc(cls.__doc__ or "The fields."), "", "Attributes:"]
    for name, field in _merged(cls.__mro__).items():
        notes = "required" if field.required else f"default {brief(field.default)}"
        if field.bounds:
            notes += f"; {field.describe_bounds()}"
        lines.append(f"    {name}: {field.doc} ({notes})")
    return "\n".join(lines)


def _as_field(value: Any) -> Field:
    return value if isinstance(value, Field) else Field(value, doc="")


def _warn_if_misspelt(cls: type, name: str, value: Any, inherited: dict[str, Field]) -> None:
    """A misspelt default would be a mere class attribute, and the field would keep its old one."""
    is_method_or_property = callable(value) or hasattr(value, "__get__")
    if is_method_or_property or not name.islower():
        return
    likely = closest(name, inherited, similarity=0.8)
    if likely is not None:
        warnings.warn(
            f"{cls.__qualname__}.{name} is not a field, so it sets no default: "
            f"did you mean {likely}? For a new field, give it a type annotation.",
            stacklevel=4,  # The class statement.
        )


def _merged(classes: tuple[type, ...]) -> dict[str, Field]:
    """The fields of the classes in a method resolution order, in which the earlier ones win."""
    fields: dict[str, Field] = {}
    for cls in reversed(classes):
        if "_declared" in vars(cls):
            for name, field in vars(cls)["_declared"].items():
                fields[name] = field.overriding(fields[name]) if name in fields else field
        else:
            # A mixin that is no `TypedParams` cannot declare fields, but it may hold defaults.
            for name in fields.keys() & vars(cls).keys():
                fields[name] = _from_mixin(vars(cls)[name], fields[name])
    return fields


def _from_mixin(value: Any, inherited: Field) -> Field:
    if isinstance(value, Field):
        return value.overriding(inherited)
    return dataclasses.replace(inherited, default=value)


@functools.cache
def fields_of(cls: type) -> dict[str, Field]:
    """All fields of a class, with their types.

    The types are looked up on first use, when the names in postponed annotations exist.
    """
    hints = typing.get_type_hints(cls, include_extras=True)
    return {
        name: dataclasses.replace(field, hint=hints.get(name, Any))
        for name, field in _merged(cls.__mro__).items()
    }


class Nested(type):
    """Lets a class that is nested as `Owner.Params` know through which class it was reached.

    `Child.Params()` must build a `Child`, even where `Child` only inherits its parent's `Params`.
    """

    _owner: type | None = None

    def __set_name__(cls, owner: type, name: str) -> None:
        if name == "Params":
            cls._owner = owner

    # Hidden from type checkers, to which `Owner.Params` is simply a class.
    if not TYPE_CHECKING:

        def __get__(cls, instance, owner):
            if cls._owner in (None, owner):
                return cls
            return bind(cls, owner)


@functools.cache
def bind(cls: type, owner: type) -> Any:
    """The Params class of `owner`, which inherits `cls` without declaring one of its own."""
    namespace = {
        "_owner": owner,
        "_bound_from": (cls, owner),
        "__module__": owner.__module__,
        "__qualname__": f"{owner.__qualname__}.Params",
    }
    return Nested("Params", (cls,), namespace)
