"""Checks values against the declared types, and converts between Params and plain data."""

import enum
import inspect
import numbers
import os
import re
import typing
from typing import Any, Literal

from lingsched import limits
from lingsched.errors import ConfigError, InvalidValueError, UnknownFieldError, suggest, under
from lingsched.hyperparams import registry
from lingsched.hyperparams.fields import DTypeName, dtype_name, item_hint, kind_of, options
from lingsched.hyperparams.literals import decode, same
from lingsched.hyperparams.tree import Node, clone, record_fields

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_SCALARS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def check(params: Node, *, now: bool = False) -> None:
    """Checks every typed field of `params`, at any depth, and stores its plain form.

    Params whose class may still fill in fields have only their types checked, until `now`.
    """
    values, strict = vars(params), now or not params._is_provisional()
    for name, field in params._fields.items():
        if field.hint is None:
            continue
        if field.required and values[name] is None:
            if not strict:
                continue
            raise ConfigError(f"must be set. {field.doc}", name)
        with under(name):
            values[name] = conform(values[name], field.hint)
        if strict:
            field.check_bounds(values[name], name)


def checked_copy(params: Node) -> Any:
    """A mutable copy that has passed `check`."""
    _count_parts(params, {}, 0)
    copy = clone(params, thaw=True)
    check(copy)
    return copy


def _count_parts(value: Any, counted: dict[int, int], depth: int) -> int:
    """The Params that a copy would hold, refused if too many before any memory is spent."""
    if id(value) not in counted and depth <= 2 * limits.NESTING:
        counted[id(value)] = 0  # For Params that contain themselves, which `clone` refuses.
        inside = vars(value) if isinstance(value, Node) else value
        count = int(isinstance(value, Node))
        for item in inside.values() if isinstance(inside, dict) else inside:
            if isinstance(item, Node | list | tuple | dict):
                count += _count_parts(item, counted, depth + 1)
            if count > limits.PARTS:
                raise ConfigError(
                    f"These Params have more than the limit of {limits.PARTS:,} parts. "
                    "Use a CycleSchedule for parts that repeat."
                )
        counted[id(value)] = count
    return counted.get(id(value), 0)


def conform(value: Any, hint: Any, *, from_file: bool = False) -> Any:
    """`value` as the type `hint`.

    Args:
        value: What the user gave.
        hint: A field's annotation.
        from_file: Take text for numbers and truth values, and leave the completeness and bounds of
            nested Params for `check`.
    """
    if type(value).__name__ == "EagerTensor":
        value = value.numpy()
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    choices = options(hint)
    if value is None and type(None) in choices:
        return None
    hint = _best_option(value, choices)
    origin = typing.get_origin(hint)
    if kind := kind_of(hint):
        return kind.conform(value)
    if origin in (list, tuple, dict):
        return _container(value, hint, from_file)
    if origin is Literal:
        return _choice(value, typing.get_args(hint), from_file)
    if hint in _SCALARS:
        return _scalar(value, hint, from_file)
    if origin is None and inspect.isclass(hint) and hint is not Any:
        return _instance(value, hint, from_file)
    return value


def _best_option(value: Any, choices: tuple[Any, ...]) -> Any:
    wanted = list if isinstance(value, tuple) else type(value)
    fitting = (option for option in choices if (typing.get_origin(option) or option) is wanted)
    return next(fitting, float if wanted is int and float in choices else choices[0])


def _container(value: Any, hint: Any, from_file: bool) -> Any:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is dict:
        if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
            raise InvalidValueError("a mapping with names as its keys", value)
        items = [(key, key, item) for key, item in value.items()]
    elif not isinstance(value, list | tuple | range):
        raise InvalidValueError("a list", value)
    elif origin is tuple and args[-1] is not ... and len(value) != len(args):
        raise InvalidValueError(f"a list of {len(args)} values", value)
    elif len(value) > limits.PARTS:
        raise InvalidValueError(f"a list of at most {limits.PARTS:,} entries", len(value))
    else:
        items = [(index, f"[{index}]", item) for index, item in enumerate(value)]
    result = {}
    for key, path, item in items:
        with under(path):
            result[key] = conform(item, item_hint(hint, key), from_file=from_file)
    return result if origin is dict else origin(result.values())


def _choice(value: Any, allowed: tuple[Any, ...], from_file: bool) -> Any:
    for option in allowed:
        if value == option or (from_file and str(value).lower() == str(option).lower()):
            return option
    raise InvalidValueError(f"one of {', '.join(map(str, allowed))}", value)


def read_number(text: str) -> int | float | None:
    """The number that `text` spells, or None. A comma is refused, since it has two meanings."""
    if re.fullmatch(r"\s*[-+]?[\d.]*,[\d.,]+(?:[eE][-+]?\d+)?\s*", text):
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


def _scalar(value: Any, kind: type, from_file: bool) -> Any:
    plain = value
    if from_file and isinstance(value, str) and kind is not str:
        plain = _TRUTH.get(value.strip().lower()) if kind is bool else read_number(value)
    is_number = isinstance(plain, numbers.Real) and not isinstance(plain, bool)
    if is_number and isinstance(plain, int) and plain.bit_length() > 1000:
        raise InvalidValueError("a number that a float can hold", f"2^{plain.bit_length()}")
    if kind is str and isinstance(plain, str):
        return plain
    if kind is bool and isinstance(plain, int) and plain in (0, 1):
        return bool(plain)
    if kind is float and is_number:
        return int(plain) if isinstance(plain, int) else float(plain)
    if kind is int and is_number and plain % 1 == 0:
        return int(plain)
    raise InvalidValueError(_SCALARS[kind], value)


def _instance(value: Any, cls: type, from_file: bool) -> Any:
    if not issubclass(cls, Node):
        value = decode(value, cls) if from_file else value
        if not isinstance(value, cls):
            raise InvalidValueError(f"a {cls.__name__}", value)
        return value
    if isinstance(value, dict):
        value = from_plain(value, cls)
    if not isinstance(value, cls):
        if "_abstract" in vars(cls):
            fix = "A number is written {cls: Constant, value: ...}" if from_file else ""
            raise InvalidValueError("a schedule's Params, or a mapping with `cls`", value, fix)
        raise InvalidValueError(f"{cls.__qualname__}() or a mapping of its fields", value)
    if not from_file:
        check(value)
    return value


def fresh(spelling: object, expected: type[Node]) -> Any:
    """Default Params of the registered class with this name, which must be of type `expected`."""
    with under("cls"):
        params = registry.lookup(spelling).Params()
        if not isinstance(params, expected):
            raise InvalidValueError(f"a class with {expected.__qualname__}", spelling)
    return params


def from_plain(data: dict[Any, Any], expected: type[Node]) -> Any:
    """Params from a mapping. Where the type leaves the class open, the key `cls` names it."""
    data = dict(data)
    if "cls" in data:
        params = fresh(data.pop("cls"), expected)
    elif "_abstract" in vars(expected):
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
        return decode(_revive(value), vars(params)[name])
    if value is None and field.required:
        return None
    return conform(value, field.hint, from_file=True)


def _revive(value: Any) -> Any:
    """Finds the schedules in the value of a field that has no declared type."""
    if isinstance(value, dict) and "cls" in value:
        return from_plain(value, Node)
    if isinstance(value, dict):
        return {key: _revive(item) for key, item in value.items()}
    return [_revive(item) for item in value] if isinstance(value, list) else value


def changed_fields(params: Node) -> dict[str, Any]:
    """The fields that differ from those of fresh Params, `cls` aside."""
    values = vars(params)
    maker = getattr(values.get("cls"), "Params", None)
    defaults = vars(maker()) if maker else {k: f.default for k, f in params._fields.items()}
    return {
        name: value
        for name, value in values.items()
        if name != "cls" and not (name in defaults and same(value, defaults[name], loosely=True))
    }


def to_plain(value: Any) -> Any:
    """`value` as mappings, lists and scalars, without the fields that are at their defaults."""
    if isinstance(value, Node):
        cls = vars(value).get("cls")
        is_named = cls is not None and registry.find(registry.text_name(cls)) is not None
        head = {"cls": registry.config_name(cls)} if cls and is_named else {}
        return head | to_plain(changed_fields(value))
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if name := dtype_name(value) or (isinstance(value, DTypeName) and str(value)):
        return name
    if (mapping := value if isinstance(value, dict) else record_fields(value)) is not None:
        result = {}
        for key, item in mapping.items():
            with under(str(key)):
                result[key] = to_plain(item)
        return result
    if isinstance(value, list | tuple | range):
        return list(to_plain({f"[{i}]": item for i, item in enumerate(value)}).values())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        raise InvalidValueError(
            "plain data to be saved", value, "A Python callable cannot be saved"
        )
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or isinstance(value, int | float | str):
        return value
    raise InvalidValueError("plain data to be saved", value)
