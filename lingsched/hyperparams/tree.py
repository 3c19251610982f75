"""A tree of named values: its storage, copying and traversal. `params` builds the API on it."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from lingsched import limits
from lingsched.errors import ConfigError, UnknownFieldError, join
from lingsched.hyperparams.fields import Field

T = TypeVar("T")


class Node:
    """Holds its values in its `__dict__`, and refuses any name that has no `Field`.

    All else is kept in slots, so that `vars(node)` is the values and nothing more.
    """

    __slots__ = ("__dict__", "_assigned", "_fields", "_frozen", "_origin")
    _fields: dict[str, Field]
    _frozen: bool
    _assigned: set[str]
    """The fields that someone has set, even if to their defaults."""
    _origin: Any
    """The `plan.Origin` of Params that were loaded from a file, and else None."""

    _is_typed: ClassVar[bool] = False
    """Whether the fields are declared in the class, with their types."""
    _checked_when_built: ClassVar[bool] = False
    """Whether Params around these leave their required fields and bounds for later."""

    def __init__(self) -> None:
        self._reset({}, {})

    def _reset(self, fields: dict[str, Field], values: dict[str, Any]) -> None:
        object.__setattr__(self, "__dict__", values)
        object.__setattr__(self, "_fields", fields)
        object.__setattr__(self, "_frozen", False)
        object.__setattr__(self, "_assigned", set())
        object.__setattr__(self, "_origin", None)

    # Hidden from type checkers, so that they report a misspelt field.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # Libraries probe for special methods, and need no suggestions.
            if name.startswith("__"):
                raise AttributeError(name)
            raise self._unknown(name)

        def __setattr__(self, name, value):
            if name in Node.__slots__:
                object.__setattr__(self, name, value)
            else:
                self._store(name, value)

    def _store(self, name: str, value: Any) -> None:
        self._require_mutable()
        if name not in self._fields:
            raise self._unknown(name)
        vars(self)[name] = value
        self._assigned.add(name)

    def _require_mutable(self) -> None:
        if self._frozen:
            raise TypeError("This Params instance is immutable.")

    def _unknown(self, name: str, path: str = "") -> UnknownFieldError:
        """The error for a name that is no field, in Lingvo's words."""
        keys = sorted(vars(self))
        similar = [key for key in keys if _is_similar(name, key)]
        if similar:
            return UnknownFieldError(f"(did you mean: [{','.join(similar)}])", path or name)
        return UnknownFieldError(f"(keys are {keys})", path or name)


def _is_similar(name: str, key: str) -> bool:
    """Lingvo's rule: the key holds most of the name's three-letter runs, the last one aside."""
    runs = [name[start : start + 3] for start in range(len(name) - 3)]
    return sum(run in key for run in runs) > len(runs) / 2


def is_typed(value: object) -> bool:
    """Whether `value` is an instance of `TypedParams`."""
    return isinstance(value, Node) and value._is_typed


def is_abstract(cls: type[Node]) -> bool:
    """Whether Params of this type need a `cls` to say what they are, as any schedule's do."""
    return "_abstract" in vars(cls)


def clone(value: T, *, thaw: bool = False) -> T:
    """A deep copy. With `thaw`, frozen Params come back mutable."""
    twin: T = _clone(value, thaw, depth=0)
    return twin


def _clone(value: Any, thaw: bool, depth: int) -> Any:
    if value is None or isinstance(value, int | float | str | type):
        return value
    if depth > limits.NESTING:
        raise ConfigError(
            f"Params nest more than {limits.NESTING} levels deep, or contain themselves. "
            "Flatten them, or use a Copy() as the child."
        )
    if isinstance(value, Node):
        twin = object.__new__(type(value))
        twin._reset(dict(value._fields), _clone(vars(value), thaw, depth))
        twin._frozen = value._frozen and not thaw
        twin._assigned.update(value._assigned)
        twin._origin = value._origin
        return twin
    if type(value) in (list, tuple):
        return type(value)(_clone(item, thaw, depth + 1) for item in value)
    if type(value) is dict:
        return {key: _clone(item, thaw, depth + 1) for key, item in value.items()}
    # A tensor belongs to its graph, and a copied variable would stop following the original.
    if type(value).__module__.startswith("tensorflow"):
        return value
    return copy.deepcopy(value)


def require_few_parts(params: Node) -> None:
    """Refuses Params whose copy would pass the limit on parts, before any memory is spent on it.

    A part that is used twice is copied twice, so a few levels of sharing can make billions.
    """
    _count_parts(params, {}, depth=0)


def _count_parts(value: Any, counted: dict[int, int], depth: int) -> int:
    """The Params in a container, itself included. `counted` has the answers so far, by `id`."""
    # `clone` has the message for Params that nest too deep. Here it is enough to stop.
    if id(value) in counted or depth > 2 * limits.NESTING:
        return counted.get(id(value), 0)
    counted[id(value)] = 0  # Ends the recursion in Params that contain themselves.
    if isinstance(value, Node):
        count = 1
        items = vars(value).values()
    else:
        count = 0
        items = value.values() if isinstance(value, dict) else value
    for item in items:
        if isinstance(item, Node | list | tuple | dict):
            count += _count_parts(item, counted, depth + 1)
        if count > limits.PARTS:
            raise ConfigError(
                f"These Params have more than the limit of {limits.PARTS:,} parts. "
                "Use a CycleSchedule for parts that repeat."
            )
    counted[id(value)] = count
    return count


def record_fields(value: Any) -> dict[str, Any] | None:
    """The fields of a dataclass instance or a named tuple; None for anything else."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return None


def is_named_params(item: Any) -> bool:
    """Whether `item` is a `(name, Params)` pair, which Lingvo keys by its name."""
    return (
        isinstance(item, tuple)
        and len(item) == 2
        and isinstance(item[0], str)
        and isinstance(item[1], Node)
    )


def entries(path: str, value: Any) -> list[tuple[str, Any]] | None:
    """The paths and values directly inside `value`, or None for a leaf."""
    if isinstance(value, Node):
        return [(join(path, name), item) for name, item in vars(value).items()]
    if isinstance(value, dict):
        return [(f"{path}[{key!r}]", item) for key, item in value.items()]
    record = record_fields(value)
    if record is not None:
        return [(f"{path}[{name}]", item) for name, item in record.items()]
    if not isinstance(value, list | tuple):
        return None
    found = []
    for index, item in enumerate(value):
        if is_named_params(item):
            name, params = item
            found.append((f"{path}[{name}]", params))
        else:
            found.append((f"{path}[{index}]", item))
    return found


def visit(
    path: str,
    value: Any,
    on_leaf: Callable[[str, Any], object],
    enter: Callable[[str, Any], bool] | None,
    leave: Callable[[str, Any], object] | None,
) -> None:
    """Walks depth first. A container that `enter` declines counts as a leaf."""
    inside = entries(path, value)
    if inside is None or (enter is not None and not enter(path, value)):
        on_leaf(path, value)
        return
    for inner_path, item in inside:
        visit(inner_path, item, on_leaf, enter, leave)
    if leave is not None:
        leave(path, value)


def nodes(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every Params in `value` with its path, parents first."""
    if isinstance(value, Node):
        yield path, value
    for inner_path, item in entries(path, value) or ():
        yield from nodes(item, inner_path)
