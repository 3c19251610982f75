"""Checks values against their fields' types and bounds, and reads plain data as those types."""

import inspect
import numbers
import re
import typing
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeVar

from lingsched import limits
from lingsched.errors import ConfigError, InvalidValueError, UnknownFieldError, join, suggest, under
from lingsched.hyperparams import literals, registry, tree
from lingsched.hyperparams.fields import item_hint, kind_of, options
from lingsched.hyperparams.tree import Node

N = TypeVar("N", bound=Node)

_TRUE_WORDS = ("true", "yes", "on", "1")
FALSE_WORDS = ("false", "no", "off", "0")
_SCALAR_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_NUMBER_WITH_COMMA = re.compile(r"\s*[-+]?[\d.]*,[\d.,]+(?:[eE][-+]?\d+)?\s*")
# A float ends at 2^1024. This leaves room for a little arithmetic.
_MOST_BITS = 1000


def check(params: Node) -> None:
    """`check_types`, and then `check_values`."""
    check_types(params)
    check_values(params)


def checked_copy(params: N) -> N:
    """A mutable copy that has passed `check`."""
    copy = typed_copy(params)
    check_values(copy)
    return copy


def typed_copy(params: N) -> N:
    """A mutable copy that has passed `check_types`."""
    tree.require_few_parts(params)
    copy = tree.clone(params, thaw=True)
    check_types(copy)
    return copy


def check_types(params: Node) -> None:
    """Replaces the value of each typed field, at any depth, by its plain form as that type."""
    values = vars(params)
    for name, field in params._fields.items():
        is_unset = field.required and values[name] is None
        if field.hint is not None and not is_unset:
            with under(name):
                values[name] = conform(values[name], field.hint)


def check_values(params: Node, names: Iterable[str] | None = None) -> None:
    """Checks that required fields are set, and numbers within their bounds.

    It covers the Params in typed fields too, but for those that are checked when they are built.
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
        for path, inner in _params_in(name, value):
            if not inner._checked_when_built:
                with under(path):
                    check_values(inner)


def _params_in(path: str, value: Any) -> Iterator[tuple[str, Node]]:
    """The outermost Params in a field's value, with their paths."""
    if isinstance(value, Node):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _params_in(join(path, str(key)), item)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _params_in(f"{path}[{index}]", item)


def conform(value: Any, hint: Any, *, from_file: bool = False) -> Any:
    """`value` as the type `hint`, or a `ConfigError` that says what it should be.

    Args:
        value: What the user gave.
        hint: A field's annotation.
        from_file: Also take text for numbers, truth values and enums.
    """
    if type(value).__name__ == "EagerTensor":
        value = value.numpy()
    value = literals.without_arrays(value)
    choices = options(hint)
    if value is None and type(None) in choices:
        return None
    hint = _best_option(value, choices)
    kind = kind_of(hint)
    if kind is not None:
        return kind.conform(value)
    origin = typing.get_origin(hint)
    if origin is dict:
        return _mapping(value, hint, from_file)
    if origin in (list, tuple):
        return _sequence(value, hint, from_file)
    if origin is Literal:
        return _choice(value, typing.get_args(hint), from_file)
    if hint in _SCALAR_NAMES:
        return _scalar(value, hint, from_file)
    if origin is not None or hint is Any or not inspect.isclass(hint):
        return value  # A type that we do not check, such as `Callable[[int], float]`.
    if issubclass(hint, Node):
        return _params(value, hint, from_file)
    return _instance(value, hint, from_file)


def _best_option(value: Any, choices: tuple[Any, ...]) -> Any:
    """The member of a union that the value is meant as. If none fits, the first has the error."""
    given = list if isinstance(value, tuple) else type(value)
    for option in choices:
        if (typing.get_origin(option) or option) is given:
            return option
    if given is int and float in choices:
        return float
    return choices[0]


def _mapping(value: Any, hint: Any, from_file: bool) -> dict[str, Any]:
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise InvalidValueError("a mapping with names as its keys", value)
    result = {}
    for key, item in value.items():
        with under(key):
            result[key] = conform(item, item_hint(hint, key), from_file=from_file)
    return result


def _sequence(value: Any, hint: Any, from_file: bool) -> list[Any] | tuple[Any, ...]:
    is_tuple = typing.get_origin(hint) is tuple
    item_hints = typing.get_args(hint)
    if not isinstance(value, list | tuple | range):
        raise InvalidValueError("a list", value)
    has_fixed_length = is_tuple and item_hints[-1] is not ...
    if has_fixed_length and len(value) != len(item_hints):
        raise InvalidValueError(f"a list of {len(item_hints)} values", value)
    if len(value) > limits.PARTS:
        raise InvalidValueError(f"a list of at most {limits.PARTS:,} entries", len(value))
    result = []
    for index, item in enumerate(value):
        with under(f"[{index}]"):
            result.append(conform(item, item_hint(hint, index), from_file=from_file))
    return tuple(result) if is_tuple else result


def _choice(value: Any, allowed: tuple[Any, ...], from_file: bool) -> Any:
    for option in allowed:
        if value == option or (from_file and str(value).lower() == str(option).lower()):
            return option
    raise InvalidValueError(f"one of {', '.join(map(str, allowed))}", value)


def read_number(text: str) -> int | float | None:
    """The number that `text` spells, or None. A comma is refused, since it has two meanings."""
    if _NUMBER_WITH_COMMA.fullmatch(text):
        raise InvalidValueError(
            "a number with no comma",
            text,
            "Write a decimal comma as a point (0.001), and thousands as 10000 or 10_000",
        )
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return None


def _read_truth(text: str) -> bool | None:
    word = text.strip().lower()
    if word in _TRUE_WORDS:
        return True
    return False if word in FALSE_WORDS else None


def _scalar(value: Any, wanted: type, from_file: bool) -> Any:
    plain = value
    if from_file and isinstance(value, str) and wanted is not str:
        plain = _read_truth(value) if wanted is bool else read_number(value)
    is_number = isinstance(plain, numbers.Real) and not isinstance(plain, bool)
    if is_number and isinstance(plain, int) and plain.bit_length() > _MOST_BITS:
        raise InvalidValueError("a number that a float can hold", f"2^{plain.bit_length()}")
    if wanted is str and isinstance(plain, str):
        return plain
    if wanted is bool and isinstance(plain, int) and plain in (0, 1):
        return bool(plain)
    if wanted is float and is_number:
        # An int stays one, since a float would round a step above 2^53.
        return int(plain) if isinstance(plain, int) else float(plain)
    if wanted is int and is_number and plain % 1 == 0:
        return int(plain)
    raise InvalidValueError(_SCALAR_NAMES[wanted], value)


def _instance(value: Any, cls: type, from_file: bool) -> Any:
    if from_file:
        value = literals.decode(value, cls)
    if not isinstance(value, cls):
        raise InvalidValueError(f"a {cls.__name__}", value)
    return value


def _params(value: Any, cls: type[Node], from_file: bool) -> Node:
    if isinstance(value, dict):
        value = from_plain(value, cls)
    if not isinstance(value, cls):
        if tree.is_abstract(cls):
            fix = "A number is written {cls: Constant, value: ...}" if from_file else ""
            raise InvalidValueError("a schedule's Params, or a mapping with `cls`", value, fix)
        raise InvalidValueError(f"{cls.__qualname__}() or a mapping of its fields", value)
    # A file's values were checked as they were read.
    if not from_file:
        check_types(value)
    return value


def fresh(spelling: object, expected: type[Node]) -> Any:
    """Default Params of the registered class with this name, which must be of type `expected`."""
    with under("cls"):
        params = registry.lookup(spelling).Params()
        if not isinstance(params, expected):
            raise InvalidValueError(f"a class with {expected.__qualname__}", spelling)
    # A `Params` method in Lingvo's way assigns its defaults, which no user has chosen.
    params._assigned.clear()
    return params


def from_plain(data: dict[Any, Any], expected: type[Node]) -> Any:
    """Params from a mapping. Where the type leaves the class open, the key `cls` names it."""
    data = dict(data)
    if "cls" in data:
        params = fresh(data.pop("cls"), expected)
    elif tree.is_abstract(expected):
        raise ConfigError("must be set to the name of a schedule, such as Cosine", "cls")
    else:
        params = expected()
    for name, value in data.items():
        if name not in params._fields:
            known = params._fields.keys() - {"cls"}
            raise UnknownFieldError(f"is not a field here: {suggest(name, known)}", str(name))
        with under(name):
            params._store(name, read_field(params, name, value))
    return params


def read_field(params: Node, name: str, value: Any) -> Any:
    """What a file's `value` means for one field."""
    field = params._fields[name]
    if field.hint is None:
        return literals.decode(_with_schedules(value), vars(params)[name])
    if value is None and field.required:
        return None
    return conform(value, field.hint, from_file=True)


def _with_schedules(value: Any) -> Any:
    """The value of a field with no declared type, in which a mapping with `cls` is a schedule."""
    if isinstance(value, dict) and "cls" in value:
        return from_plain(value, Node)
    if isinstance(value, dict):
        return {key: _with_schedules(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_schedules(item) for item in value]
    return value
