"""A tree of named values: storage, copying, traversal and equality. `params` adds the API."""

import copy
import dataclasses
import math
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from lingsched import limits
from lingsched.errors import UnknownFieldError, join
from lingsched.hyperparams.fields import Field, dtype_name
from lingsched.limits import check_depth, check_limit

T = TypeVar("T")

_READ_ONLY = "The Params of a built schedule are immutable. Edit a Copy(), and instantiate that."


class Built:
    """An object built from Params, which a typed field takes in their place."""

    def _AsParams(self) -> Any:
        raise NotImplementedError


class _ReadOnlyList(list[Any]):
    """A list in the Params of a built schedule. A copy or a pickle of it is an ordinary list."""

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(_READ_ONLY)

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class Node:
    """Stores its values in `__dict__`, and rejects any name that has no `Field`.

    All other state is in slots, so that `vars(node)` contains only the values.
    """

    __slots__ = (
        "__dict__",
        "_assigned",
        "_built",
        "_constructor_edits",
        "_fields",
        "_frozen",
        "_origin",
        "_read_only",
    )
    _fields: dict[str, Field]
    _frozen: bool
    _assigned: set[str]
    """The fields that were set explicitly, even if to their defaults."""
    _origin: Any
    """The `plan.Origin` of Params that were loaded from a file, otherwise None."""
    _read_only: bool
    """Whether these belong to a built schedule. Unlike `_frozen`, a copy does not inherit it."""
    _built: Any
    """The built schedule that these Params stand for as a part of another, or None."""
    _constructor_edits: "dict[str, tuple[Any, Any]] | None"
    """For each field that a schedule's constructor has edited, its values before and after."""

    _is_typed: ClassVar[bool] = False
    """Whether the fields are declared in the class, with their types."""
    _validated_when_built: ClassVar[bool] = False
    """Whether the parent's validation skips these Params, because building them validates them."""
    _stays_editable: ClassVar[bool] = False
    """Whether a built schedule follows later edits of these Params."""

    def __init__(self) -> None:
        self._reset({}, {})

    def _reset(self, fields: dict[str, Field], values: dict[str, Any]) -> None:
        object.__setattr__(self, "__dict__", values)
        object.__setattr__(self, "_fields", fields)
        object.__setattr__(self, "_frozen", False)
        object.__setattr__(self, "_assigned", set())
        object.__setattr__(self, "_origin", None)
        object.__setattr__(self, "_read_only", False)
        object.__setattr__(self, "_built", None)
        object.__setattr__(self, "_constructor_edits", None)

    @classmethod
    def _FromValue(cls, value: Any) -> Any:
        """Returns Params for a value that a field of this type takes in their place, or it."""
        return value

    # Hidden from type checkers, so that they report a misspelled field.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # Libraries probe for special methods, and need no suggestions.
            if name.startswith("__"):
                raise AttributeError(name)
            raise self._unknown_field_error(name)

        def __setattr__(self, name, value):
            if name in Node.__slots__:
                object.__setattr__(self, name, value)
            else:
                self._store(name, value)

    def _store(self, name: str, value: Any) -> None:
        self._require_mutable()
        if name not in self._fields:
            raise self._unknown_field_error(name)
        if isinstance(value, _ReadOnlyList) or (isinstance(value, Node) and value._read_only):
            value = clone(value, thaw=True)  # It is a built schedule's, and these stay editable.
        vars(self)[name] = value
        self._assigned.add(name)
        if edits := self._constructor_edits:
            # It is the user's value, even if it equals the constructor's. Copies share `edits`.
            self._constructor_edits = {key: edit for key, edit in edits.items() if key != name}

    def _require_mutable(self) -> None:
        if self._frozen:
            raise TypeError("This Params instance is immutable.")
        if self._read_only:
            raise TypeError(_READ_ONLY)

    def _unknown_field_error(self, name: str, path: str = "") -> UnknownFieldError:
        """Returns the error for an unknown field name, with Lingvo's message."""
        keys = sorted(vars(self))
        similar = [key for key in keys if _is_similar(name, key)]
        if similar:
            return UnknownFieldError(f"(did you mean: [{','.join(similar)}])", path or name)
        return UnknownFieldError(f"(keys are {keys})", path or name)


def make_read_only(params: Node) -> None:
    """Makes a built schedule's Params, and the Params and lists in them, refuse any edit."""
    if params._read_only or params._stays_editable:
        return
    params._read_only = True
    values = vars(params)
    for name, value in values.items():
        values[name] = _read_only(value)


def _read_only(value: Any) -> Any:
    if isinstance(value, Node):
        make_read_only(value)
    return _ReadOnlyList(map(_read_only, value)) if type(value) is list else value


def _is_similar(name: str, key: str) -> bool:
    """Lingvo's rule: `key` contains over half of the name's trigrams, excluding the last."""
    trigrams = [name[start : start + 3] for start in range(len(name) - 3)]
    return sum(trigram in key for trigram in trigrams) > len(trigrams) / 2


def is_typed(value: object) -> bool:
    """Whether `value` is an instance of `TypedParams`."""
    return isinstance(value, Node) and value._is_typed


def is_abstract(cls: type[Node]) -> bool:
    """Whether Params of this type need a `cls` to pick a concrete class, as a schedule's do."""
    return "_abstract" in vars(cls)


def clone(value: T, *, thaw: bool = False) -> T:
    """Returns a deep copy. With `thaw`, it is a mutable one to build or save.

    In a typed field, a built schedule becomes the Params that stand for it.
    """
    copied: T = _clone(value, thaw, depth=0)
    return copied


def _clone(value: Any, thaw: bool, depth: int, is_typed_field: bool = False) -> Any:
    if value is None or isinstance(value, int | float | str | type):
        return value
    check_depth(depth, "Flatten the Params or, if they contain themselves, nest a Copy() instead")
    if is_typed_field and isinstance(value, Built):
        return value._AsParams()
    if isinstance(value, Node):
        fields, edits, source = value._fields, value._constructor_edits, vars(value)
        if edits and (thaw or depth > 0):
            # The constructor will make these edits again.
            kept = [name for name, (_, after) in edits.items() if equal(source.get(name), after)]
            source = source | {name: edits[name][0] for name in kept}
            edits = None
        values = {
            name: _clone(item, thaw, depth + 1, fields[name].hint is not None)
            for name, item in source.items()
        }
        copied = object.__new__(type(value))
        copied._reset(dict(fields), values)
        copied._frozen = value._frozen and not thaw
        copied._assigned.update(value._assigned)
        copied._origin = value._origin
        copied._built = value._built
        copied._constructor_edits = edits
        return copied
    if type(value) in (list, tuple, _ReadOnlyList):
        items = [_clone(item, thaw, depth + 1, is_typed_field) for item in value]
        return tuple(items) if type(value) is tuple else items
    if type(value) is dict:
        return {key: _clone(item, thaw, depth + 1, is_typed_field) for key, item in value.items()}
    # A tensor belongs to its graph, and a copied variable would stop following the original.
    if type(value).__module__.startswith("tensorflow"):
        return value
    return copy.deepcopy(value)


def check_part_count(params: Node) -> None:
    """Raises if a copy of `params` would exceed the limit on parts, without making that copy.

    A part that is used twice is copied twice, so a few levels of sharing can make billions.
    """
    _count_parts(params, {}, depth=0)


def _count_parts(value: Any, counts: dict[int, int], depth: int) -> int:
    """Counts the Params in a container, itself included. `counts` memoizes the results by `id`."""
    # `clone` reports Params that are nested too deeply. Here it is enough to stop.
    if id(value) in counts or depth > 2 * limits.NESTING:
        return counts.get(id(value), 0)
    counts[id(value)] = 0  # Ends the recursion in Params that contain themselves.
    if isinstance(value, Node):
        count = 1
        items = vars(value).values()
    else:
        count = 0
        items = value.values() if isinstance(value, dict) else value
    for item in items:
        if isinstance(item, Node | list | tuple | dict):
            count += _count_parts(item, counts, depth + 1)
    check_limit(count, limits.PARTS, "parts", "Use a CycleSchedule for parts that repeat")
    counts[id(value)] = count
    return count


def record_fields(value: Any) -> dict[str, Any] | None:
    """Returns the fields of a dataclass instance or a named tuple, or None for anything else."""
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
    """Returns the path and value of each direct child of `value`, or None for a leaf."""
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
    visit_fn: Callable[[str, Any], object],
    enter: Callable[[str, Any], bool] | None,
    leave: Callable[[str, Any], object] | None,
) -> None:
    """Walks depth first. A container for which `enter` returns False counts as a leaf."""
    children = entries(path, value)
    if children is None or (enter is not None and not enter(path, value)):
        visit_fn(path, value)
        return
    for child_path, item in children:
        visit(child_path, item, visit_fn, enter, leave)
    if leave is not None:
        leave(path, value)


def nodes(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields every Params in `value` with its path, parents first."""
    if isinstance(value, Node):
        yield path, value
    for child_path, item in entries(path, value) or ():
        yield from nodes(item, child_path)


def unwrap_array(value: Any) -> Any:
    """Converts an array to a list and a NumPy scalar to a Python one. Other values pass through."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    return value


def equal(a: Any, b: Any, *, lenient: bool = False) -> bool:
    """Compares two values, with support for arrays, paths, dtypes and NaN.

    Args:
        a: One value.
        b: The other.
        lenient: Compare as values of a typed field: a tuple equals a list, and a dict of fields
            equals the Params that it describes.
    """
    a = unwrap_array(a)
    b = unwrap_array(b)
    if isinstance(a, Node) and isinstance(b, Node):
        return _params_equal(a, b)
    if isinstance(a, Node):
        return lenient and _matches_dict(b, a)
    if isinstance(b, Node):
        return lenient and _matches_dict(a, b)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(equal(a[key], b[key], lenient=lenient) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        if len(a) != len(b) or (not lenient and isinstance(a, list) != isinstance(b, list)):
            return False
        return all(equal(x, y, lenient=lenient) for x, y in zip(a, b, strict=True))
    if isinstance(a, os.PathLike) or isinstance(b, os.PathLike):
        return str(a) == str(b)
    if dtype_name(a) or dtype_name(b):
        return (dtype_name(a) or str(a)) == (dtype_name(b) or str(b))
    return a is b or bool(a == b) or (_is_nan(a) and _is_nan(b))


def _params_equal(a: Node, b: Node) -> bool:
    if vars(a).keys() != vars(b).keys():
        return False
    return all(
        equal(value, vars(b)[name], lenient=a._fields[name].hint is not None)
        for name, value in vars(a).items()
    )


def _matches_dict(mapping: Any, params: Node) -> bool:
    """Whether `mapping` is a dict that equals `params` once the defaults are filled in."""
    if not isinstance(mapping, dict):
        return False
    defaults = {name: field.default for name, field in params._fields.items()}
    return equal(vars(params), defaults | mapping, lenient=True)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)
