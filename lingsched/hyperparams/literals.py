"""Single values in Lingvo's notation: writing, reading and comparing them."""

import ast
import enum
import math
import os
import re
import sys
import warnings
from typing import Any

from lingsched import limits
from lingsched.errors import InvalidValueError
from lingsched.hyperparams import registry
from lingsched.hyperparams.fields import DTypeName, dtype_name
from lingsched.hyperparams.tree import Node, record_fields

QUOTED = re.compile(r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*\"""", re.DOTALL)
_NAMES = {"nonetype": None, "none": None, "true": True, "false": False}
_NAMES_OF_FLOATS = {"inf": math.inf, "nan": math.nan}


def write(value: Any) -> str:
    """The text of a value. A string keeps its line breaks."""
    if isinstance(value, str) and not isinstance(value, DTypeName | enum.Enum):
        quote = '"' if value.count("'") > value.count('"') else "'"
        return quote + re.sub(rf"([\\{quote}])", r"\\\1", value) + quote
    return str(_literal(value))


def _literal(value: Any) -> Any:
    """The value with everything that has no Python literal replaced by a name."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, type):
        return registry.text_name(value)
    mapping = vars(value) if isinstance(value, Node) else record_fields(value)
    if mapping is not None or isinstance(value, dict):
        items = (value if mapping is None else mapping).items()
        return {key: _literal(item) for key, item in sorted(items, key=lambda kv: str(kv[0]))}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_literal, value))
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, int | float | str):
        return value
    return dtype_name(value) or type(value).__name__


def read_string(text: str) -> str:
    """What stands between quotes, or else the words before any comment."""
    if QUOTED.fullmatch(text):
        return re.sub(r"\\(.)", r"\1", text[1:-1], flags=re.DOTALL)
    return re.sub(r"(?<!\S)#.*", "", text).strip()


def read(text: str) -> Any:
    """The value that `text` spells. What is not a literal, such as `float32`, stays text."""
    if QUOTED.fullmatch(text):
        return read_string(text)
    bracketed = text.startswith(("[", "(", "{"))
    text = text if bracketed else read_string(text)
    if len(text) > limits.CONFIG_BYTES:
        raise InvalidValueError(f"at most {limits.CONFIG_BYTES} characters long", len(text))
    if not bracketed and "," in text:
        return text
    if text.count(",") >= limits.PARTS:
        raise InvalidValueError(f"at most {limits.PARTS:,} entries", text.count(",") + 1)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _from_syntax(ast.parse(text, mode="eval").body, depth=0)
    except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError):
        if bracketed:
            raise InvalidValueError("a complete list, tuple or dict of literals", text) from None
        return text


def _from_syntax(node: ast.AST | None, depth: int) -> Any:
    if depth > limits.NESTING:
        raise RecursionError
    match node:
        case ast.Constant(value="NoneType"):
            return None
        case ast.Constant(value=int() | float() | str() | None as value):
            return value
        case ast.Name(id=name):
            return (_NAMES | _NAMES_OF_FLOATS)[name.lower()]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_from_syntax(operand, depth + 1)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return +_from_syntax(operand, depth + 1)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            values = [_from_syntax(item, depth + 1) for item in items]
            return values if isinstance(node, ast.List) else tuple(values)
        case ast.Dict(keys=keys, values=items):
            pairs = zip(keys, items, strict=True)
            return {_from_syntax(k, depth + 1): _from_syntax(v, depth + 1) for k, v in pairs}
    raise ValueError


def decode(value: Any, model: Any) -> Any:
    """Rebuilds the enums, records and classes in a literal, after a model value or its class."""
    cls = model if isinstance(model, type) else type(model)
    if value is None or (isinstance(value, cls) and not isinstance(value, list | tuple | dict)):
        return value
    if isinstance(value, str) and value.startswith("type/") and isinstance(model, type):
        return _imported_class(value)
    if issubclass(cls, enum.Enum):
        members = {f"{cls.__name__}.{name}": member for name, member in cls.__members__.items()}
        if not isinstance(value, str) or value not in members:
            raise InvalidValueError(f"one of {', '.join(members)}", value)
        return members[value]
    if isinstance(value, dict):
        inner = record_fields(model) or (model if isinstance(model, dict) else {})
        values = {key: decode(item, inner.get(key)) for key, item in value.items()}
        if not (hasattr(cls, "__dataclass_fields__") or hasattr(cls, "_make")):
            return values
        try:
            return cls(**values)
        except TypeError as error:
            raise InvalidValueError(f"the fields of {cls.__name__}", value, str(error)) from None
    if isinstance(value, list | tuple) and isinstance(model, list | tuple) and model:
        models = model if len(model) == len(value) else [model[0]] * len(value)
        return type(value)(map(decode, value, models))
    return value


def _imported_class(spelling: str) -> type:
    module, _, name = spelling.removeprefix("type/").rpartition("/")
    cls = registry.find(spelling) or getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if not isinstance(cls, type):
        raise InvalidValueError("a class that is already imported", spelling)
    return cls


def same(a: Any, b: Any, *, loosely: bool = False) -> bool:
    """Equality that knows arrays and NaN. `loosely`, as for typed fields, a list equals a tuple."""
    a, b = (v.tolist() if hasattr(v, "tolist") and not isinstance(v, type) else v for v in (a, b))
    if isinstance(a, Node) and isinstance(b, Node):
        return vars(a).keys() == vars(b).keys() and all(
            same(value, vars(b)[name], loosely=a._fields[name].hint is not None)
            for name, value in vars(a).items()
        )
    if loosely and {isinstance(a, Node), isinstance(b, Node)} == {True, False}:
        node, other = (a, b) if isinstance(a, Node) else (b, a)
        defaults = {name: field.default for name, field in node._fields.items()}
        return isinstance(other, dict) and same(vars(node), defaults | other, loosely=True)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[k], b[k], loosely=loosely) for k in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        alike = len(a) == len(b) and (loosely or isinstance(a, list) == isinstance(b, list))
        return alike and all(same(x, y, loosely=loosely) for x, y in zip(a, b, strict=True))
    if isinstance(a, os.PathLike) or isinstance(b, os.PathLike):
        return str(a) == str(b)
    if dtype_name(a) or dtype_name(b):
        return (dtype_name(a) or str(a)) == (dtype_name(b) or str(b))
    return a is b or bool(a == b) or all(isinstance(v, float) and math.isnan(v) for v in (a, b))
