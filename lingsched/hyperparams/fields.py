"""What is declared about a field: its default, type, bounds and documentation."""

import dataclasses
import math
import operator
import sys
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar

from lingsched.errors import ConfigError, InvalidValueError, brief

T = TypeVar("T")


class _Bound(NamedTuple):
    holds: Callable[[float, float], bool]
    words: str
    side: str


_BOUNDS = {
    "gt": _Bound(operator.gt, "above", "lower"),
    "ge": _Bound(operator.ge, "at least", "lower"),
    "lt": _Bound(operator.lt, "below", "upper"),
    "le": _Bound(operator.le, "at most", "upper"),
}


@dataclasses.dataclass(frozen=True)
class Field:
    """One field. `hint` is None for a field made by `Define`, which takes any value."""

    default: Any
    doc: str
    required: bool = False
    bounds: tuple[tuple[str, float], ...] = ()
    hint: Any = None

    def overriding(self, inherited: "Field") -> "Field":
        """This field, with the doc and bounds of the one it replaces wherever it has none.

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
            if not _BOUNDS[name].holds(value, limit):
                problem = f"must be {_BOUNDS[name].words} {limit}, got {brief(value)}"
                if value == self.default:
                    problem += ", which is its default. Set it"
                raise ConfigError(problem, path)
            if math.isinf(value):
                raise ConfigError(f"must be finite, got {value}", path)

    def describe_bounds(self) -> str:
        """The bounds in words: `above 0, at most 1`."""
        return ", ".join(f"{_BOUNDS[name].words} {limit}" for name, limit in self.bounds)


def field(default: T, *, doc: str, **bounds: float) -> T:
    """Declares a field of a `TypedParams` class, such as a schedule's `Params`.

    >>> from lingsched.hyperparams import TypedParams
    >>> class Dropout(TypedParams):
    ...     rate: float = field(0.1, ge=0, lt=1, doc="The share of units to drop.")
    >>> Dropout().rate
    0.1

    Args:
        default: What the field holds until it is set. Each instance gets its own copy.
        doc: What the field means. `lingsched list` shows it.
        **bounds: Any of `gt`, `ge`, `lt` and `le`: limits on a number, or on each number of a
            list, which `Instantiate` checks. A field that replaces an inherited one keeps that
            one's lower and upper bound, unless it gives its own.

    Returns:
        The declaration. To a type checker it is the default, so that the annotation fits.
    """
    return typing.cast(T, Field(default, doc, bounds=_known_bounds(bounds)))


def required(*, doc: str, **bounds: float) -> Any:
    """Declares a field that is None until the user sets it. `Instantiate` refuses it if unset.

    Args:
        doc: What the field means. The error for an unset field quotes it.
        **bounds: As for `field`.

    Returns:
        The declaration.
    """
    return Field(None, doc, required=True, bounds=_known_bounds(bounds))


def _known_bounds(bounds: dict[str, float]) -> tuple[tuple[str, float], ...]:
    for name in bounds:
        if name not in _BOUNDS:
            raise TypeError(f"Unknown bound {name}: use {', '.join(_BOUNDS)}.")
    return tuple(bounds.items())


@dataclasses.dataclass(frozen=True)
class Kind:
    """`Annotated` metadata for a type with a check of its own.

    Attributes:
        name: What the list of a schedule's fields calls the type.
        conform: Gives the plain form of a user's value, or raises a `ConfigError`.
    """

    name: str
    conform: Callable[[Any], Any]


def options(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or the hint alone."""
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return typing.get_args(hint)
    return (hint,)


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


class DTypeName(str):
    """A dtype's name, equal to that dtype in any framework. Params text leaves it unquoted."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == spelled_dtype(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getattr__(self, name: str) -> Any:
        """Code in Lingvo's way takes this for a `tf.DType`."""
        tf = sys.modules.get("tensorflow")
        if tf is None or name.startswith("_"):
            raise AttributeError(name)
        return getattr(tf.as_dtype(str(self)), name)


def dtype_name(value: object) -> str | None:
    """The name of a NumPy, TensorFlow, JAX or PyTorch dtype; None for anything else.

    It goes by the look of the value, so as to import no framework.
    """
    if isinstance(value, type):
        # `np.float32` and `jnp.float32` are classes.
        return value.__name__ if hasattr(value, "dtype") else None
    if type(value).__name__.lower().endswith("dtype"):
        # PyTorch's dtypes have no `name`.
        return getattr(value, "name", None) or str(value).removeprefix("torch.")
    return None


def spelled_dtype(value: object) -> str | None:
    """Like `dtype_name`, but any text is taken to be a name already."""
    return str(value) if isinstance(value, str) else dtype_name(value)


def _dtype_among(*names: str) -> Kind:
    def conform(value: Any) -> DTypeName:
        name = spelled_dtype(value)
        if name not in names:
            raise InvalidValueError(f"{', '.join(names[:-1])} or {names[-1]}", value)
        return DTypeName(name)

    return Kind("dtype", conform)


_FLOATS = ("float32", "float64", "float16", "bfloat16")
FloatDType = Annotated[Any, _dtype_among(*_FLOATS)]
NumberDType = Annotated[Any, _dtype_among(*_FLOATS, "int32", "int64")]
