"""Single values in Lingvo's notation: writing, reading and comparing them."""

import ast
import enum
import math
import os
import re
import sys
import warnings
from typing import Any

from lingsched import _moved, limits
from lingsched.errors import InvalidValueError
from lingsched.hyperparams import registry
from lingsched.hyperparams.fields import DTypeName, dtype_name
from lingsched.hyperparams.tree import Node, record_fields

_SINGLE_QUOTED = r"'[^'\\]*(?:\\.[^'\\]*)*'"
_DOUBLE_QUOTED = r'"[^"\\]*(?:\\.[^"\\]*)*"'
QUOTED = re.compile(f"{_SINGLE_QUOTED}|{_DOUBLE_QUOTED}", re.DOTALL)
OPENING_BRACKETS = ("[", "(", "{")

_COMMENT = re.compile(r"(?<!\S)#.*")
_NAMED_VALUES = {
    "nonetype": None,
    "none": None,
    "true": True,
    "false": False,
    "inf": math.inf,
    "nan": math.nan,
}


def write(value: Any) -> str:
    """The text of a value. A string keeps its line breaks."""
    if isinstance(value, str) and not isinstance(value, DTypeName | enum.Enum):
        # Lingvo's rule: the kind of quote that needs fewer escapes.
        quote = '"' if value.count("'") > value.count('"') else "'"
        escaped = value.replace("\\", "\\\\").replace(quote, "\\" + quote)
        return quote + escaped + quote
    return str(_literal(value))


def enum_name(member: enum.Enum) -> str:
    """How text spells an enum's member: `Colour.RED`."""
    return f"{type(member).__name__}.{member.name}"


def by_key(mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """The items, sorted by the text of their keys, which may be of mixed types."""
    return sorted(mapping.items(), key=lambda item: str(item[0]))


def _literal(value: Any) -> Any:
    """The value with everything that has no Python literal replaced by a name."""
    if isinstance(value, enum.Enum):
        return enum_name(value)
    if isinstance(value, type):
        return registry.text_name(value)
    if isinstance(value, Node):
        return _literal(vars(value))
    record = record_fields(value)
    if record is not None:
        return _literal(record)
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in by_key(value)}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    if isinstance(value, tuple):
        return tuple(_literal(item) for item in value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, int | float | str):
        return value
    # This is why Lingvo's text says `NoneType` for None.
    return dtype_name(value) or type(value).__name__


def read_string(text: str) -> str:
    """What stands between quotes, or else the words before any comment."""
    if QUOTED.fullmatch(text):
        return re.sub(r"\\(.)", r"\1", text[1:-1], flags=re.DOTALL)
    return _COMMENT.sub("", text).strip()


def read(text: str) -> Any:
    """The value that `text` spells. What is not a literal, such as `float32`, stays text."""
    if QUOTED.fullmatch(text):
        return read_string(text)
    is_bracketed = text.startswith(OPENING_BRACKETS)
    # Between brackets a `#` may be part of a string, so Python's parser finds the comment.
    if not is_bracketed:
        text = read_string(text)
    if len(text) > limits.CONFIG_BYTES:
        raise InvalidValueError(f"at most {limits.CONFIG_BYTES} characters long", len(text))
    # Python would take `1,000` for a tuple. As text, it gets the message about commas.
    if not is_bracketed and "," in text:
        return text
    if text.count(",") >= limits.PARTS:
        raise InvalidValueError(f"at most {limits.PARTS:,} entries", text.count(",") + 1)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The parser's advice is for programmers.
            syntax = ast.parse(text, mode="eval")
        return _from_syntax(syntax.body, depth=0)
    except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError):
        if is_bracketed:
            raise InvalidValueError("a complete list, tuple or dict of literals", text) from None
        return text


def _from_syntax(node: ast.AST | None, depth: int) -> Any:
    """Like `ast.literal_eval`, which does not know `NoneType`, `inf`, `nan` or `true`."""
    if depth > limits.NESTING:
        raise RecursionError
    match node:
        case ast.Constant(value="NoneType"):
            return None
        case ast.Constant(value=int() | float() | str() | None as value):
            return value
        case ast.Name(id=name):
            return _NAMED_VALUES[name.lower()]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_from_syntax(operand, depth + 1)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return +_from_syntax(operand, depth + 1)
        case ast.List(elts=items):
            return [_from_syntax(item, depth + 1) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_from_syntax(item, depth + 1) for item in items)
        case ast.Dict(keys=keys, values=items):
            return {
                _from_syntax(key, depth + 1): _from_syntax(item, depth + 1)
                for key, item in zip(keys, items, strict=True)
            }
    raise ValueError("not a literal")


def decode(value: Any, model: Any) -> Any:
    """Rebuilds the enums, records and classes that `write` has turned into names and dicts.

    Args:
        value: What `read` gave.
        model: A value of the kind that is wanted, or its class.
    """
    cls = model if isinstance(model, type) else type(model)
    is_container = isinstance(value, list | tuple | dict)
    if value is None or (isinstance(value, cls) and not is_container):
        return value
    if isinstance(value, str) and value.startswith("type/") and isinstance(model, type):
        return _imported_class(value)
    if issubclass(cls, enum.Enum):
        return _enum_member(value, cls)
    if isinstance(value, dict):
        return _decode_mapping(value, model, cls)
    if isinstance(value, list | tuple) and isinstance(model, list | tuple) and model:
        # Entry by entry if the lengths agree. Otherwise the first entry is the model for all.
        models = model if len(model) == len(value) else [model[0]] * len(value)
        return type(value)(map(decode, value, models))
    return value


def _enum_member(value: Any, cls: type[enum.Enum]) -> enum.Enum:
    members = {f"{cls.__name__}.{name}": member for name, member in cls.__members__.items()}
    if not isinstance(value, str) or value not in members:
        raise InvalidValueError(f"one of {', '.join(members)}", value)
    return members[value]


def _decode_mapping(value: dict[Any, Any], model: Any, cls: type) -> Any:
    models = model if isinstance(model, dict) else record_fields(model) or {}
    values = {key: decode(item, models.get(key)) for key, item in value.items()}
    is_record = hasattr(cls, "__dataclass_fields__") or hasattr(cls, "_make")
    if not is_record:
        return values
    try:
        return cls(**values)
    except TypeError as error:
        raise InvalidValueError(f"the fields of {cls.__name__}", value, str(error)) from None


def _imported_class(spelling: str) -> type:
    """The class that `type/module/Name` names. A file never causes an import."""
    module_name, _, name = spelling.removeprefix("type/").rpartition("/")
    module = sys.modules.get(_moved.MOVED.get(module_name, module_name))
    # Through `__dict__`, since a module's `__getattr__` may import.
    cls = registry.find(spelling) or getattr(module, "__dict__", {}).get(name)
    if not isinstance(cls, type):
        raise InvalidValueError("a class that is already imported", spelling)
    return cls


def without_arrays(value: Any) -> Any:
    """An array as a list, a NumPy scalar as Python's own, and anything else as it is."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    return value


def same(a: Any, b: Any, *, loosely: bool = False) -> bool:
    """Equality that knows arrays, paths, dtypes and NaN.

    Args:
        a: One value.
        b: The other.
        loosely: Compare as a typed field does, to which a tuple is a list, and a mapping of
            fields is the Params that it describes.
    """
    a = without_arrays(a)
    b = without_arrays(b)
    if isinstance(a, Node) and isinstance(b, Node):
        return _same_params(a, b)
    if isinstance(a, Node):
        return loosely and _describes(b, a)
    if isinstance(b, Node):
        return loosely and _describes(a, b)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key], loosely=loosely) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        if len(a) != len(b) or (not loosely and isinstance(a, list) != isinstance(b, list)):
            return False
        return all(same(x, y, loosely=loosely) for x, y in zip(a, b, strict=True))
    if isinstance(a, os.PathLike) or isinstance(b, os.PathLike):
        return str(a) == str(b)
    if dtype_name(a) or dtype_name(b):
        return (dtype_name(a) or str(a)) == (dtype_name(b) or str(b))
    return a is b or bool(a == b) or (_is_nan(a) and _is_nan(b))


def _same_params(a: Node, b: Node) -> bool:
    if vars(a).keys() != vars(b).keys():
        return False
    return all(
        same(value, vars(b)[name], loosely=a._fields[name].hint is not None)
        for name, value in vars(a).items()
    )


def _describes(mapping: Any, params: Node) -> bool:
    """Whether `mapping` is a dict of fields which, with the defaults, give `params`."""
    if not isinstance(mapping, dict):
        return False
    defaults = {name: field.default for name, field in params._fields.items()}
    return same(vars(params), defaults | mapping, loosely=True)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)
