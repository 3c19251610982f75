"""Validates values against their fields' types and bounds, and converts data to those types."""

import inspect
import numbers
import re
import typing
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeVar

from lingsched import limits
from lingsched.errors import (
    ConfigError,
    InvalidValueError,
    UnknownFieldError,
    error_path,
    join,
    suggest,
)
from lingsched.hyperparams import literals, registry, tree
from lingsched.hyperparams.fields import find_field_type, item_hint, union_members
from lingsched.hyperparams.tree import Node
from lingsched.limits import check_limit

N = TypeVar("N", bound=Node)

_TRUE_WORDS = ("true", "yes", "on", "1")
FALSE_WORDS = ("false", "no", "off", "0")
_SCALAR_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_NUMBER_WITH_COMMA = re.compile(r"\s*[-+]?[\d.]*,[\d.,]+(?:[eE][-+]?\d+)?\s*")
_NON_FINITE = re.compile(r"[-+]?(inf|infinity|nan)", re.IGNORECASE | re.ASCII)
# A float overflows at 2^1024. This leaves room for a little arithmetic.
_MAX_INT_BITS = 1000


def check(params: Node) -> None:
    """Runs `check_types` and then `check_values`."""
    check_types(params)
    check_values(params)


def checked_copy(params: N) -> N:
    """Returns a mutable copy that has passed `check`."""
    copy = typed_copy(params)
    check_values(copy)
    return copy


def typed_copy(params: N) -> N:
    """Returns a mutable copy that has passed `check_types`."""
    tree.check_part_count(params)
    copy = tree.clone(params, thaw=True)
    check_types(copy)
    return copy


def check_types(params: Node) -> None:
    """Converts the value of each typed field to its declared type, in place and recursively."""
    values = vars(params)
    for name, field in params._fields.items():
        is_unset = field.required and values[name] is None
        if field.hint is not None and not is_unset:
            with error_path(name):
                values[name] = coerce(values[name], field.hint)


def check_values(params: Node, names: Iterable[str] | None = None) -> None:
    """Checks that required fields are set, and numbers within their bounds.

    It recurses into the Params in typed fields, except those that are validated when built.
    With `names`, it checks only those fields.
    """
    for name in params._fields if names is None else names:
        field = params._fields[name]
        if field.hint is None:
            continue
        value = vars(params)[name]
        if field.required and value is None:
            raise ConfigError(f"must be set. {field.doc}", name)
        field.check_bounds(value, name)
        for path, inner in _child_params(name, value):
            if not inner._validated_when_built:
                with error_path(path):
                    check_values(inner)


def _child_params(path: str, value: Any) -> Iterator[tuple[str, Node]]:
    """Yields the outermost Params in a field's value, with their paths."""
    if isinstance(value, Node):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _child_params(join(path, str(key)), item)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _child_params(f"{path}[{index}]", item)


def coerce(value: Any, hint: Any, *, from_file: bool = False) -> Any:
    """Converts `value` to the type `hint`, or raises a `ConfigError` that says what was expected.

    Args:
        value: The user's value.
        hint: A field's annotation.
        from_file: Also parse strings as numbers, booleans and enums.
    """
    if type(value).__name__ == "EagerTensor":
        value = value.numpy()
    value = tree.unwrap_array(value)
    choices = union_members(hint)
    if value is None and type(None) in choices:
        return None
    hint = _select_union_member(value, choices)
    field_type = find_field_type(hint)
    if field_type is not None:
        return field_type.coerce(value)
    origin = typing.get_origin(hint)
    if origin is dict:
        return _convert_mapping(value, hint, from_file)
    if origin in (list, tuple):
        return _convert_sequence(value, hint, from_file)
    if origin is Literal:
        return _convert_choice(value, typing.get_args(hint), from_file)
    if hint in _SCALAR_NAMES:
        return _convert_scalar(value, hint, from_file)
    if origin is not None or hint is Any or not inspect.isclass(hint):
        return value  # A type that we do not check, such as `Callable[[int], float]`.
    if issubclass(hint, Node):
        return _convert_params(value, hint, from_file)
    return _convert_instance(value, hint, from_file)


def _select_union_member(value: Any, choices: tuple[Any, ...]) -> Any:
    """Returns the union member that matches the value's type, or else the first member."""
    given = list if isinstance(value, tuple) else type(value)
    for option in choices:
        if (typing.get_origin(option) or option) is given:
            return option
    if given is int and float in choices:
        return float
    return choices[0]


def _convert_mapping(value: Any, hint: Any, from_file: bool) -> dict[str, Any]:
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise InvalidValueError("a mapping with names as its keys", value)
    result = {}
    for key, item in value.items():
        with error_path(key):
            result[key] = coerce(item, item_hint(hint, key), from_file=from_file)
    return result


def _convert_sequence(value: Any, hint: Any, from_file: bool) -> list[Any] | tuple[Any, ...]:
    is_tuple = typing.get_origin(hint) is tuple
    item_hints = typing.get_args(hint)
    if not isinstance(value, list | tuple | range):
        raise InvalidValueError("a list", value)
    has_fixed_length = is_tuple and item_hints[-1] is not ...
    if has_fixed_length and len(value) != len(item_hints):
        raise InvalidValueError(f"a list of {len(item_hints)} values", value)
    check_limit(len(value), limits.PARTS, "entries", "Shorten this list")
    result = []
    for index, item in enumerate(value):
        with error_path(f"[{index}]"):
            result.append(coerce(item, item_hint(hint, index), from_file=from_file))
    return tuple(result) if is_tuple else result


def _convert_choice(value: Any, allowed: tuple[Any, ...], from_file: bool) -> Any:
    for option in allowed:
        if value == option or (from_file and str(value).lower() == str(option).lower()):
            return option
    raise InvalidValueError(f"one of {', '.join(map(str, allowed))}", value)


def parse_number(text: str) -> int | float | None:
    """Parses a number, or returns None. A comma raises: it may mark decimals or thousands."""
    if _NUMBER_WITH_COMMA.fullmatch(text):
        raise InvalidValueError(
            "a number with no comma",
            text,
            "Write a decimal comma as a point (0.001), and thousands as 10000 or 10_000",
        )
    text = text.strip()
    if _NON_FINITE.fullmatch(text):
        return float(text)
    value = literals.parse_scalar(text)
    return None if isinstance(value, str | bool) else value


def _parse_bool(text: str) -> bool | None:
    word = text.strip().lower()
    if word in _TRUE_WORDS:
        return True
    return False if word in FALSE_WORDS else None


def _convert_scalar(value: Any, expected: type, from_file: bool) -> Any:
    plain = value
    if from_file and isinstance(value, str) and expected is not str:
        plain = _parse_bool(value) if expected is bool else parse_number(value)
    is_number = isinstance(plain, numbers.Real) and not isinstance(plain, bool)
    if is_number and isinstance(plain, int) and plain.bit_length() > _MAX_INT_BITS:
        raise InvalidValueError("a number that a float can hold", f"2^{plain.bit_length()}")
    if expected is str and isinstance(plain, str):
        return plain
    if expected is bool and isinstance(plain, int) and plain in (0, 1):
        return bool(plain)
    if expected is float and is_number:
        # An int stays an int, since a float would round a step above 2^53.
        return int(plain) if isinstance(plain, int) else float(plain)
    if expected is int and is_number and plain % 1 == 0:
        return int(plain)
    raise InvalidValueError(_SCALAR_NAMES[expected], value)


def _convert_instance(value: Any, cls: type, from_file: bool) -> Any:
    if from_file:
        value = literals.decode(value, cls)
    if not isinstance(value, cls):
        raise InvalidValueError(f"a {cls.__name__}", value)
    return value


def _convert_params(value: Any, cls: type[Node], from_file: bool) -> Node:
    if isinstance(value, dict):
        value = from_plain(value, cls)
    elif from_file and isinstance(value, str):
        number = parse_number(value)
        value = value if number is None else number
    value = cls._FromValue(value)
    if not isinstance(value, cls):
        if tree.is_abstract(cls):
            expected = "a schedule, its Params, a number, or a mapping with `cls`"
            raise InvalidValueError(expected, value)
        raise InvalidValueError(f"{cls.__qualname__}() or a mapping of its fields", value)
    # A file's values were checked as they were read.
    if not from_file:
        check_types(value)
    return value


def default_params(class_name: object, expected: type[Node]) -> Any:
    """Returns the default Params of a registered class. They must be of type `expected`."""
    with error_path("cls"):
        params = registry.lookup(class_name).Params()
        if not isinstance(params, expected):
            raise InvalidValueError(f"a class with {expected.__qualname__}", class_name)
    # A Lingvo-style `Params` classmethod assigns its defaults. They are not explicit settings.
    params._assigned.clear()
    return params


def from_plain(data: dict[Any, Any], expected: type[Node]) -> Any:
    """Builds Params from a dict. If `expected` is abstract, the key `cls` names the class."""
    data = dict(data)
    if "cls" in data:
        params = default_params(data.pop("cls"), expected)
    elif tree.is_abstract(expected):
        raise ConfigError("must be set to the name of a schedule, such as Cosine", "cls")
    else:
        params = expected()
    for name, value in data.items():
        if name not in params._fields:
            known = params._fields.keys() - {"cls"}
            raise UnknownFieldError(f"is not a field here: {suggest(name, known)}", str(name))
        with error_path(name):
            params._store(name, convert_field(params, name, value))
    return params


def convert_field(params: Node, name: str, value: Any) -> Any:
    """Converts a `value` from a file to the type of the field `name`."""
    field = params._fields[name]
    if field.hint is None:
        return literals.decode(_build_nested_schedules(value), vars(params)[name])
    if value is None and field.required:
        return None
    return coerce(value, field.hint, from_file=True)


def _build_nested_schedules(value: Any) -> Any:
    """Converts each dict that has a `cls` key to a schedule's Params, for an untyped field."""
    if isinstance(value, dict) and "cls" in value:
        return from_plain(value, Node)
    if isinstance(value, dict):
        return {key: _build_nested_schedules(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_build_nested_schedules(item) for item in value]
    return value
