"""Single values in Lingvo's notation: formatting and parsing. Also scalars in any syntax."""

import ast
import enum
import math
import re
import sys
import warnings
from typing import Any

from lingsched import _moved, limits
from lingsched.errors import InvalidValueError
from lingsched.hyperparams import registry
from lingsched.hyperparams.fields import DTypeName, dtype_name
from lingsched.hyperparams.tree import Node, record_fields
from lingsched.limits import check_depth, check_limit

_SINGLE_QUOTED = r"'[^'\\]*(?:\\.[^'\\]*)*'"
_DOUBLE_QUOTED = r'"[^"\\]*(?:\\.[^"\\]*)*"'
QUOTED = re.compile(f"{_SINGLE_QUOTED}|{_DOUBLE_QUOTED}", re.DOTALL)
OPENING_BRACKETS = ("[", "(", "{")

_COMMENT = re.compile(r"(?<!\S)#.*")
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?")
# Longer text stays text. No float needs so many digits, and `int` rejects a few thousand.
_MAX_NUMBER_LENGTH = 399
_BOOLEANS = {"true": True, "false": False}
_NAMED_VALUES = {"nonetype": None, "none": None, "inf": math.inf, "nan": math.nan, **_BOOLEANS}


def parse_scalar(text: str) -> bool | int | float | str:
    """Converts unquoted text to a boolean or a decimal number, or else returns it unchanged.

    YAML values, command-line flags and numeric fields all share this grammar.

    >>> [parse_scalar(text) for text in ("True", "10_000", "3e-4", "0x10", "cosine")]
    [True, 10000, 0.0003, '0x10', 'cosine']
    """
    if len(text) > _MAX_NUMBER_LENGTH:
        return text
    if not _NUMBER.fullmatch(text):
        return _BOOLEANS.get(text.lower(), text)
    digits = text.replace("_", "")
    return int(digits) if digits.lstrip("+-").isdigit() else float(digits)


def format_value(value: Any) -> str:
    """Formats a value as Params text. A string keeps its line breaks."""
    if isinstance(value, str) and not isinstance(value, DTypeName | enum.Enum):
        # Lingvo's rule: the kind of quote that needs fewer escapes.
        quote = '"' if value.count("'") > value.count('"') else "'"
        escaped = value.replace("\\", "\\\\").replace(quote, "\\" + quote)
        return quote + escaped + quote
    return str(_to_literal(value))


def enum_name(member: enum.Enum) -> str:
    """Formats an enum member, as in `Color.RED`."""
    return f"{type(member).__name__}.{member.name}"


def sorted_items(mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """Returns the items sorted by `str(key)`, since the keys may be of mixed types."""
    return sorted(mapping.items(), key=lambda item: str(item[0]))


def _to_literal(value: Any) -> Any:
    """Replaces everything in `value` that has no Python literal with its name."""
    if isinstance(value, enum.Enum):
        return enum_name(value)
    if isinstance(value, type):
        return registry.text_name(value)
    if isinstance(value, Node):
        return _to_literal(vars(value))
    record = record_fields(value)
    if record is not None:
        return _to_literal(record)
    if isinstance(value, dict):
        return {key: _to_literal(item) for key, item in sorted_items(value)}
    if isinstance(value, list):
        return [_to_literal(item) for item in value]
    if isinstance(value, tuple):
        return tuple(_to_literal(item) for item in value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, int | float | str):
        return value
    # This is why Lingvo's text says `NoneType` for None.
    return dtype_name(value) or type(value).__name__


def parse_string(text: str) -> str:
    """Returns the unescaped content of a quoted string, or else the text before any comment."""
    if QUOTED.fullmatch(text):
        return re.sub(r"\\(.)", r"\1", text[1:-1], flags=re.DOTALL)
    return _COMMENT.sub("", text).strip()


def parse_value(text: str) -> Any:
    """Parses a literal. Anything else, such as `float32`, is returned as a string."""
    if QUOTED.fullmatch(text):
        return parse_string(text)
    is_bracketed = text.startswith(OPENING_BRACKETS)
    # Between brackets a `#` may be part of a string, so Python's parser finds the comment.
    if not is_bracketed:
        text = parse_string(text)
    check_limit(len(text), limits.CONFIG_BYTES, "bytes", "Shorten this value")
    # Python would parse `1,000` as a tuple. As a string, it later gets the error about commas.
    if not is_bracketed and "," in text:
        return text
    check_limit(text.count(",") + 1, limits.PARTS, "entries", "Shorten this list")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # SyntaxWarnings make no sense for a config.
            syntax = ast.parse(text, mode="eval")
        return _evaluate_literal(syntax.body, depth=0)
    except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError):
        if is_bracketed:
            raise InvalidValueError("a complete list, tuple or dict of literals", text) from None
        return text


def _evaluate_literal(node: ast.AST | None, depth: int) -> Any:
    """Like `ast.literal_eval`, but also accepts `NoneType`, `inf`, `nan` and `true`."""
    check_depth(depth)
    match node:
        case ast.Constant(value="NoneType"):
            return None
        case ast.Constant(value=int() | float() | str() | None as value):
            return value
        case ast.Name(id=name):
            return _NAMED_VALUES[name.lower()]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate_literal(operand, depth + 1)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return +_evaluate_literal(operand, depth + 1)
        case ast.List(elts=items):
            return [_evaluate_literal(item, depth + 1) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_evaluate_literal(item, depth + 1) for item in items)
        case ast.Dict(keys=keys, values=items):
            return {
                _evaluate_literal(key, depth + 1): _evaluate_literal(item, depth + 1)
                for key, item in zip(keys, items, strict=True)
            }
    raise ValueError("not a literal")


def decode(value: Any, template: Any) -> Any:
    """Rebuilds the enums, records and classes that `format_value` wrote as names and dicts.

    Args:
        value: The result of `parse_value`.
        template: A value of the expected type, or that type itself.
    """
    cls = template if isinstance(template, type) else type(template)
    is_container = isinstance(value, list | tuple | dict)
    if value is None or (isinstance(value, cls) and not is_container):
        return value
    if isinstance(value, str) and value.startswith("type/") and isinstance(template, type):
        return _find_imported_class(value)
    if issubclass(cls, enum.Enum):
        return _parse_enum(value, cls)
    if isinstance(value, dict):
        return _decode_mapping(value, template, cls)
    if isinstance(value, list | tuple) and isinstance(template, list | tuple) and template:
        # Pair the items if the lengths match. Otherwise the first item is the template for all.
        templates = template if len(template) == len(value) else [template[0]] * len(value)
        return type(value)(map(decode, value, templates))
    return value


def _parse_enum(value: Any, cls: type[enum.Enum]) -> enum.Enum:
    members = {f"{cls.__name__}.{name}": member for name, member in cls.__members__.items()}
    if not isinstance(value, str) or value not in members:
        raise InvalidValueError(f"one of {', '.join(members)}", value)
    return members[value]


def _decode_mapping(value: dict[Any, Any], template: Any, cls: type) -> Any:
    templates = template if isinstance(template, dict) else record_fields(template) or {}
    values = {key: decode(item, templates.get(key)) for key, item in value.items()}
    is_record = hasattr(cls, "__dataclass_fields__") or hasattr(cls, "_make")
    if not is_record:
        return values
    try:
        return cls(**values)
    except TypeError as error:
        raise InvalidValueError(f"the fields of {cls.__name__}", value, str(error)) from None


def _find_imported_class(type_name: str) -> type:
    """Returns the class for `type/module/Name`. A file never causes an import."""
    module_name, _, name = type_name.removeprefix("type/").rpartition("/")
    module = sys.modules.get(_moved.MOVED.get(module_name, module_name))
    # Reads `__dict__` directly, since a module's `__getattr__` may trigger an import.
    cls = registry.find(type_name) or getattr(module, "__dict__", {}).get(name)
    if not isinstance(cls, type):
        raise InvalidValueError("a class that is already imported", type_name)
    return cls
