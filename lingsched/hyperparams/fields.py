"""What is declared about a field: its default, type, bounds and documentation."""

import dataclasses
import math
import operator
import sys
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from lingsched.errors import ConfigError, InvalidValueError, brief

T = TypeVar("T")

_BOUNDS = {
    "gt": (operator.gt, "above"),
    "ge": (operator.ge, "at least"),
    "lt": (operator.lt, "below"),
    "le": (operator.le, "at most"),
}


@dataclasses.dataclass(frozen=True)
class Field:
    """One field. `hint` is None for a field made by `Define`, which takes any value."""

    default: Any
    doc: str
    required: bool = False
    bounds: tuple[tuple[str, float], ...] = ()
    hint: Any = None

    def check_bounds(self, value: Any, path: str) -> None:
        """Checks a number, or each number of a list."""
        if isinstance(value, list) and self.bounds:
            for index, item in enumerate(value):
                self.check_bounds(item, f"{path}[{index}]")
        elif isinstance(value, int | float):
            for name, limit in self.bounds:
                holds, words = _BOUNDS[name]
                if not holds(value, limit):
                    unset = ", which is its default. Set it" if value == self.default else ""
                    raise ConfigError(f"must be {words} {limit}, got {brief(value)}{unset}", path)
                if math.isinf(value):
                    raise ConfigError(f"must be finite, got {value}", path)

    def describe_bounds(self) -> str:
        """The bounds in words: `above 0, at most 1`."""
        return ", ".join(f"{_BOUNDS[name][1]} {limit}" for name, limit in self.bounds)


def field(default: T, *, doc: str, **bounds: float) -> T:
    """Declares a field of a `TypedParams` class. The bounds are `gt`, `ge`, `lt` and `le`."""
    return typing.cast(T, Field(default, doc, bounds=_known(bounds)))


def required(*, doc: str, **bounds: float) -> Any:
    """Declares a field that is None until the user sets it, and must be set."""
    return Field(None, doc, required=True, bounds=_known(bounds))


def _known(bounds: dict[str, float]) -> tuple[tuple[str, float], ...]:
    if unknown := bounds.keys() - _BOUNDS.keys():
        raise TypeError(f"Unknown bound {min(unknown)}: use {', '.join(_BOUNDS)}.")
    return tuple(bounds.items())


@dataclasses.dataclass(frozen=True)
class Kind:
    """`Annotated` metadata for a type with a check of its own, which returns the plain value."""

    name: str
    conform: Callable[[Any], Any]


def options(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or the hint alone."""
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def kind_of(hint: Any) -> Kind | None:
    """The `Kind` that a hint, or a member of its union, carries."""
    for option in options(hint):
        for extra in getattr(option, "__metadata__", ()):
            if isinstance(extra, Kind):
                return extra
    return None


def item_hint(hint: Any, key: int | str) -> Any:
    """The hint for one entry of a list, tuple or dict, or None if nothing is declared."""
    for option in options(hint):
        origin, args = typing.get_origin(option), typing.get_args(option)
        if origin in (list, dict):
            return args[-1]
        if origin is tuple and isinstance(key, int) and -len(args) <= key < len(args):
            return args[0] if args[-1] is ... else args[key]
    return None


class DTypeName(str):
    """A dtype's name, equal to that dtype in any framework. Params text leaves it unquoted."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == (str(other) if isinstance(other, str) else dtype_name(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getattr__(self, name: str) -> Any:
        """Code in Lingvo's way takes this for a `tf.DType`."""
        tf = sys.modules.get("tensorflow")
        if tf is None or name.startswith("_"):
            raise AttributeError(name)
        return getattr(tf.as_dtype(str(self)), name)


def dtype_name(value: object) -> str | None:
    """The name of a NumPy, TensorFlow, JAX or PyTorch dtype; None for anything else."""
    if isinstance(value, type):
        return value.__name__ if hasattr(value, "dtype") else None
    if type(value).__name__.lower().endswith("dtype"):
        return getattr(value, "name", None) or str(value).removeprefix("torch.")
    return None


def _dtype_among(*names: str) -> Kind:
    def conform(value: Any) -> DTypeName:
        name = str(value) if isinstance(value, str) else dtype_name(value)
        if name not in names:
            raise InvalidValueError(f"{', '.join(names[:-1])} or {names[-1]}", value)
        return DTypeName(name)

    return Kind("dtype", conform)


_FLOATS = ("float32", "float64", "float16", "bfloat16")
FloatDType = Annotated[Any, _dtype_among(*_FLOATS)]
NumberDType = Annotated[Any, _dtype_among(*_FLOATS, "int32", "int64")]
