"""Field declarations (default, type, bounds, doc), and how a `TypedParams` class collects them.

Stored pickles name `DTypeName`, so it must stay in this module.
"""

import copy
import dataclasses
import functools
import inspect
import keyword
import math
import operator
import sys
import types
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

from lingsched.errors import ConfigError, InvalidValueError, brief, closest

T = TypeVar("T")


class _Bound(NamedTuple):
    compare: Callable[[float, float], bool]
    description: str
    side: str


_BOUNDS = {
    "gt": _Bound(operator.gt, "above", "lower"),
    "ge": _Bound(operator.ge, "at least", "lower"),
    "lt": _Bound(operator.lt, "below", "upper"),
    "le": _Bound(operator.le, "at most", "upper"),
}


@dataclasses.dataclass(frozen=True)
class Field:
    """One field. `hint` is its type annotation, or None if it was made by `Define`."""

    default: Any
    doc: str
    required: bool = False
    bounds: tuple[tuple[str, float], ...] = ()
    hint: Any = None

    def inherit_from(self, inherited: "Field") -> "Field":
        """Returns this field with any missing doc or bound taken from the field that it overrides.

        The inherited formula still relies on those bounds.
        """
        own_sides = {_BOUNDS[name].side for name, _ in self.bounds}
        kept = [bound for bound in inherited.bounds if _BOUNDS[bound[0]].side not in own_sides]
        return dataclasses.replace(
            self, doc=self.doc or inherited.doc, bounds=(*kept, *self.bounds)
        )

    def check_bounds(self, value: Any, path: str) -> None:
        """Checks a number, or each number of a list. A bounded number must also be finite."""
        if not self.bounds:
            return
        if isinstance(value, list):
            for index, item in enumerate(value):
                self.check_bounds(item, f"{path}[{index}]")
        if not isinstance(value, int | float):
            return
        for name, limit in self.bounds:
            if not _BOUNDS[name].compare(value, limit):
                problem = f"must be {_BOUNDS[name].description} {limit}, got {brief(value)}"
                if value == self.default:
                    problem += ", which is its default. Set it"
                raise ConfigError(problem, path)
            if math.isinf(value):
                raise ConfigError(f"must be finite, got {value}", path)

    def describe_bounds(self) -> str:
        """Formats the bounds, as in `above 0, at most 1`."""
        return ", ".join(f"{_BOUNDS[name].description} {limit}" for name, limit in self.bounds)


def field(default: T, *, doc: str, **bounds: float) -> T:
    """Declares a field of a `TypedParams` class, such as a schedule's `Params`.

    >>> from lingsched.hyperparams import TypedParams
    >>> class Dropout(TypedParams):
    ...     rate: float = field(0.1, ge=0, lt=1, doc="The fraction of units to drop.")
    >>> Dropout().rate
    0.1

    Args:
        default: The value until the field is set. Each instance gets its own copy.
        doc: What the field means. `lingsched list` shows it.
        **bounds: Any of `gt`, `ge`, `lt` and `le`: limits on a number, or on each number of a
            list, which `Instantiate` checks. A field that overrides an inherited one keeps the
            inherited lower and upper bound, unless it gives its own.

    Returns:
        The declaration. Its static type is the default's, so that it matches the annotation.
    """
    return typing.cast(T, Field(default, doc, bounds=_parse_bounds(bounds)))


def required(*, doc: str, **bounds: float) -> Any:
    """Declares a field that is None until the user sets it. `Instantiate` raises if it is unset.

    Args:
        doc: What the field means. The error for an unset field quotes it.
        **bounds: As for `field`.

    Returns:
        The declaration.
    """
    return Field(None, doc, required=True, bounds=_parse_bounds(bounds))


def _parse_bounds(bounds: dict[str, float]) -> tuple[tuple[str, float], ...]:
    for name in bounds:
        if name not in _BOUNDS:
            raise TypeError(f"Unknown bound {name}: use {', '.join(_BOUNDS)}.")
    return tuple(bounds.items())


@dataclasses.dataclass(frozen=True)
class FieldType:
    """`Annotated` metadata for a type that has its own validation.

    Attributes:
        name: The type's name in `lingsched list`.
        coerce: Converts a user's value to its canonical form, or raises a `ConfigError`.
    """

    name: str
    coerce: Callable[[Any], Any]


def union_members(hint: Any) -> tuple[Any, ...]:
    """Returns the members of a union, or the hint alone."""
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return typing.get_args(hint)
    return (hint,)


def find_field_type(hint: Any) -> FieldType | None:
    """Returns the `FieldType` that annotates a hint or a member of its union, if any."""
    for option in union_members(hint):
        for extra in getattr(option, "__metadata__", ()):
            if isinstance(extra, FieldType):
                return extra
    return None


def item_hint(hint: Any, key: int | str) -> Any:
    """Returns the hint for one item of a list, tuple or dict, or None if none is declared."""
    for option in union_members(hint):
        container = typing.get_origin(option)
        arguments = typing.get_args(option)
        if container in (list, dict):
            return arguments[-1]
        if container is tuple and isinstance(key, int):
            if arguments[-1] is ...:
                return arguments[0]
            if -len(arguments) <= key < len(arguments):
                return arguments[key]
    return None


def collect_fields(cls: type) -> dict[str, Field]:
    """Returns the fields that a new class declares or overrides, and deletes their attributes.

    A field is declared by an annotation, by `field(...)` or `required(...)`, or by both. A plain
    value with neither is a new default for the inherited field of that name.
    """
    inherited = _merge_fields(cls.__mro__[1:])
    annotations = inspect.get_annotations(cls)

    def may_be_field(name: str) -> bool:
        return not name.startswith("_") and not _is_class_variable(annotations.get(name))

    attributes = {name: value for name, value in vars(cls).items() if may_be_field(name)}
    declared = {}
    for name in filter(may_be_field, annotations):
        if name in attributes:
            value = attributes[name]
            declared[name] = value if isinstance(value, Field) else Field(value, doc="")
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
            _reject_misspelled(cls, name, value, inherited)
    for name in declared.keys() & attributes.keys():
        delattr(cls, name)
    return declared


def _is_class_variable(annotation: Any) -> bool:
    # Compares text, because a postponed annotation is only a string.
    return str(annotation).removeprefix("typing.").startswith("ClassVar")


def docstring_with_fields(cls: type) -> str:
    """Returns a class's docstring followed by its fields, so that `help` shows them."""
    lines = [inspect.cleandoc(cls.__doc__ or "The fields."), "", "Attributes:"]
    for name, field in _merge_fields(cls.__mro__).items():
        notes = "required" if field.required else f"default {brief(field.default)}"
        if field.bounds:
            notes += f"; {field.describe_bounds()}"
        lines.append(f"    {name}: {field.doc} ({notes})")
    return "\n".join(lines)


def _reject_misspelled(cls: type, name: str, value: Any, inherited: dict[str, Field]) -> None:
    """Raises on a misspelled default, which would silently leave the inherited one in effect."""
    is_method_or_property = callable(value) or hasattr(value, "__get__")
    if is_method_or_property or not name.islower():
        return
    likely = closest(name, inherited, similarity=0.8)
    if likely is not None:
        raise ConfigError(
            f"{cls.__qualname__}.{name} is not a field, so it sets no default: did you mean "
            f"{likely}? Annotate a new field with its type, and a constant with ClassVar"
        )


def _merge_fields(classes: tuple[type, ...]) -> dict[str, Field]:
    """Merges the fields along a method resolution order. Earlier classes take precedence."""
    fields: dict[str, Field] = {}
    for cls in reversed(classes):
        if "_declared" in vars(cls):
            for name, field in vars(cls)["_declared"].items():
                fields[name] = field.inherit_from(fields[name]) if name in fields else field
        else:
            # A mixin that is not a `TypedParams` cannot declare fields, but it can set defaults.
            for name in fields.keys() & vars(cls).keys():
                fields[name] = _field_from_mixin(vars(cls)[name], fields[name])
    return fields


def _field_from_mixin(value: Any, inherited: Field) -> Field:
    if isinstance(value, Field):
        return value.inherit_from(inherited)
    return dataclasses.replace(inherited, default=value)


@functools.cache
def fields_of(cls: type) -> dict[str, Field]:
    """Returns all fields of a class, with their type hints.

    The hints are resolved on first use, when the names in postponed annotations exist.
    """
    hints = typing.get_type_hints(cls, include_extras=True)
    return {
        name: dataclasses.replace(field, hint=hints.get(name, Any))
        for name, field in _merge_fields(cls.__mro__).items()
    }


def signature_of(cls: type) -> inspect.Signature:
    """Returns the signature of a Params class: a keyword for each field."""
    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            # A copy, since Fiddle hands it to the user to edit.
            default=inspect.Parameter.empty if field.required else copy.deepcopy(field.default),
        )
        for name, field in _merge_fields(cls.__mro__).items()
        if not keyword.iskeyword(name)
    ]
    return inspect.Signature(parameters)


class ParamsMeta(type):
    """A metaclass and descriptor that binds `Owner.Params` to the class it is accessed through.

    `Child.Params()` must build a `Child`, even where `Child` only inherits its parent's `Params`.
    """

    _owner: type | None = None

    def __set_name__(cls, owner: type, name: str) -> None:
        if name == "Params":
            cls._owner = owner

    @property
    def __signature__(cls) -> inspect.Signature:
        return signature_of(cls)

    # Hidden from type checkers, to which `Owner.Params` is simply a class.
    if not TYPE_CHECKING:

        def __get__(cls, instance, owner):
            if cls._owner in (None, owner):
                return cls
            return bind_to_owner(cls, owner)


@functools.cache
def bind_to_owner(cls: type, owner: type) -> Any:
    """Creates the Params class of an `owner` that inherits `cls` and declares none of its own."""
    namespace = {
        "_owner": owner,
        "_bound_from": (cls, owner),
        "__module__": owner.__module__,
        "__qualname__": f"{owner.__qualname__}.Params",
    }
    return ParamsMeta("Params", (cls,), namespace)


class DTypeName(str):
    """A dtype's name, equal to that dtype in any framework. Params text leaves it unquoted."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == as_dtype_name(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getattr__(self, name: str) -> Any:
        """Forwards to the `tf.DType`, which Lingvo-style code expects this to be."""
        tf = sys.modules.get("tensorflow")
        if tf is None or name.startswith("_"):
            raise AttributeError(name)
        return getattr(tf.as_dtype(str(self)), name)


def dtype_name(value: object) -> str | None:
    """Returns the name of a NumPy, TensorFlow, JAX or PyTorch dtype, or None for anything else.

    Uses duck typing, to avoid importing any framework.
    """
    if isinstance(value, type):
        # `np.float32` and `jnp.float32` are classes.
        return value.__name__ if hasattr(value, "dtype") else None
    if type(value).__name__.lower().endswith("dtype"):
        # PyTorch's dtypes have no `name`.
        return getattr(value, "name", None) or str(value).removeprefix("torch.")
    return None


def as_dtype_name(value: object) -> str | None:
    """Like `dtype_name`, but returns a string unchanged."""
    return str(value) if isinstance(value, str) else dtype_name(value)


def _one_of_dtypes(*names: str) -> FieldType:
    def coerce(value: Any) -> DTypeName:
        name = as_dtype_name(value)
        if name not in names:
            raise InvalidValueError(f"{', '.join(names[:-1])} or {names[-1]}", value)
        return DTypeName(name)

    return FieldType("dtype", coerce)


_FLOATS = ("float32", "float64", "float16", "bfloat16")
FloatDType = Annotated[Any, _one_of_dtypes(*_FLOATS)]
NumberDType = Annotated[Any, _one_of_dtypes(*_FLOATS, "int32", "int64")]
