"""Parses Params text, Lingvo's `key : value` format, and applies its lines to Params."""

import inspect
import re
import sys
import typing
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lingsched import limits
from lingsched.errors import ConfigError, InvalidValueError, brief, error_path, error_source
from lingsched.hyperparams import checking, literals, paths, plain, registry, tree
from lingsched.hyperparams.fields import DTypeName, dtype_name, item_hint, union_members
from lingsched.hyperparams.paths import Key, Slot
from lingsched.hyperparams.tree import Node
from lingsched.limits import check_limit

_KEY_AND_COLON = re.compile(
    rf"[ \t]*(?P<key>\w[\w.]*(?:\[(?:{paths.INDEX})\][\w.]*)*)[ \t]*:[ \t]*"
)
_LARGE_INDEX = re.compile(r"\[([0-9]{4,18})\]\.")

# Lingvo's base layer has these too. They do not affect a schedule.
_LAYER_FIELDS = {
    "activation_split_dims_mapping",
    "add_name_to_theta",
    "allow_implicit_capture",
    "child_variable_scope_override",
    "device_mesh",
    "fprop_dtype",
    "inference_driver_name",
    "is_inference",
    "params_init",
    "random_seed",
    "skip_lp_regularization",
    "vn",
    "weight_split_dims_mapping",
}
_SCALAR_TYPES = {"bool": bool, "int": int, "float": float}
_TUPLE_WITHOUT_BRACKETS = re.compile(r"[^\[(]+,")


class Line(NamedTuple):
    """One `key : value` entry. A quoted or bracketed value may span several lines.

    Attributes:
        key: The path. For a malformed line, the whole line.
        text: The unparsed value, or None for a malformed line.
        source: The file and line, for messages.
    """

    key: str
    text: str | None
    source: str


def split_lines(text: str, file: str = "") -> list[Line]:
    """Splits Params text into its entries, skipping blank lines and comments."""
    check_limit(text.count("\n"), limits.FILE_LINES, "lines", "Shorten it", file)
    max_index = max(map(int, _LARGE_INDEX.findall(text)), default=0)
    check_limit(max_index + 1, limits.PARTS, "entries in a list", "Shorten it", file)
    text = text.removeprefix("\ufeff")
    # Only if every line ends in CRLF. Otherwise a carriage return is part of some string.
    if text.count("\r\n") == text.count("\n"):
        text = text.replace("\r\n", "\n")
    lines = []
    start = 0
    number = 1
    while start < len(text):
        source = f"{file}:{number}" if file else f"line {number}"
        end = _find_line_end(text, start)
        match = _KEY_AND_COLON.match(text, start, end)
        if match:
            with error_source(source):
                value, end = _scan_value(text, match.end(), match["key"])
            lines.append(Line(match["key"], value, source))
        else:
            words = text[start:end].strip()
            if words and not words.startswith("#"):
                lines.append(Line(words, None, source))
        number += text.count("\n", start, end) + 1
        start = end + 1
    return lines


def _find_line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def _scan_value(text: str, start: int, key: str) -> tuple[str, int]:
    """Returns the text of the value that begins at `start`, and the end of its last line."""
    if text.startswith(("'", '"'), start):
        return _scan_quoted_value(text, start, key)
    if text.startswith(literals.OPENING_BRACKETS, start):
        end = _find_bracketed_end(text, start)
    else:
        end = _find_line_end(text, start)
    return text[start:end].strip(), end


def _scan_quoted_value(text: str, start: int, key: str) -> tuple[str, int]:
    quoted = literals.QUOTED.match(text, start)
    if quoted:
        end = _find_line_end(text, quoted.end())
        rest = text[quoted.end() : end].strip()
        # Any other trailing text means that the match ended at a later value's opening quote.
        if not rest or rest.startswith("#"):
            return quoted[0], end
    raise ConfigError("has a quote that is not closed. Close it at the value's end", key)


def _find_bracketed_end(text: str, start: int) -> int:
    """Returns the end of the line that closes the brackets, or else of the last before a key."""
    open_brackets = 0
    while True:
        end = _find_line_end(text, start)
        open_brackets += sum(text.count(bracket, start, end) for bracket in "[({")
        open_brackets -= sum(text.count(bracket, start, end) for bracket in "])}")
        start = end + 1
        if open_brackets <= 0 or end == len(text):
            return end
        if _KEY_AND_COLON.match(text, start, _find_line_end(text, start)):
            return end


class _Entry(NamedTuple):
    """A line, with the remaining segments of its path."""

    keys: list[Key]
    line: Line


_Groups = dict[Key, list[_Entry]]
"""The entries below one slot, grouped by the next segment of their paths."""


def assign(params: Node, lines: Iterable[Line], types: Mapping[str, str] | None) -> None:
    """Applies the lines to `params`.

    Args:
        params: The Params to modify. A `cls` line changes their class.
        lines: The entries.
        types: For `FromText`, the user's type names for untyped fields. When loading a whole file
            it is None: an untyped field then accepts any literal, and two different values for one
            key are an error.
    """
    entries = []
    first_lines: dict[str, Line] = {}
    for line in lines:
        with error_source(line.source):
            if line.text is None:
                raise ConfigError(f"{brief(line.key)} is not in <key>:<value> format")
            first = first_lines.setdefault(line.key, line)
            if types is None and first.text != line.text:
                raise ConfigError(f"is given twice, first at {first.source}. Keep one", line.key)
            entries.append(_Entry(paths.split(line.key), line))
    root = Slot.root(params)
    _assign(root, entries, types, complete=False)
    if root.value is not params:
        _replace_in_place(params, root.value)


def _replace_in_place(params: Node, other: Node) -> None:
    """Gives `params` the class and values of `other`, since the caller keeps a reference to it."""
    params._require_mutable()
    object.__setattr__(params, "__class__", type(other))
    params._reset(other._fields, vars(other))
    params._assigned.update(other._assigned)


def _assign(
    slot: Slot, entries: list[_Entry], types: Mapping[str, str] | None, *, complete: bool
) -> None:
    """Fills one slot. Below a `cls` line the text is `complete`, so its lists replace old ones."""
    groups: _Groups = defaultdict(list)
    for keys, line in entries:
        if keys:
            groups[keys[0]].append(_Entry(keys[1:], line))
        else:
            with error_source(line.source), error_path(line.key):
                slot.put(_parse_line_value(slot, line, types))
    if not groups:
        return
    if _has_class_line(slot, groups):
        _apply_class_line(slot, groups.pop(Key("cls"))[-1].line)
        _clear_omitted_lists(slot.value, groups)
        complete = True
    else:
        first = next(line for keys, line in entries if keys)
        with error_source(first.source):
            _create_container(slot, groups, first.key, complete=complete)
    for key, group in groups.items():
        if not _is_layer_field(slot.value, key):
            _assign(_child_slot(slot, key, group[0].line), group, types, complete=complete)


def _child_slot(slot: Slot, key: Key, line: Line) -> Slot:
    with error_source(line.source):
        try:
            child = slot.child(key, line.key)
        except AssertionError:  # The path leads into a number or some other leaf.
            child = None
        if child is None or not child.exists:
            raise ConfigError("does not exist in these Params", line.key)
    return child


def _is_layer_field(holder: Any, key: Key) -> bool:
    return tree.is_typed(holder) and key.name in _LAYER_FIELDS and key.name not in holder._fields


def _params_type(hint: Any) -> type[Node] | None:
    """Returns the Params class that a hint allows, if any."""
    for option in union_members(hint):
        is_plain_class = typing.get_origin(option) is None and isinstance(option, type)
        if is_plain_class and issubclass(option, Node):
            return typing.cast(type[Node], option)
    return None


def _has_class_line(slot: Slot, groups: _Groups) -> bool:
    """Whether a `cls` line selects the class. In untyped Params, `cls` is an ordinary field."""
    is_untyped = isinstance(slot.value, Node) and not tree.is_typed(slot.value)
    return Key("cls") in groups and not is_untyped


def _apply_class_line(slot: Slot, line: Line) -> None:
    """Switches to the named class, keeping the explicitly set fields that it also has."""
    old = slot.value
    old_class = getattr(old, "cls", None)
    class_name = literals.parse_value(line.text or "")
    # The current class needs no lookup, and may not be registered.
    if isinstance(old_class, type):
        own_name = registry.text_name(old_class)
        if class_name in (own_name, own_name.replace("lingsched", "lingvo.core")):
            return
    with error_source(line.source), error_path(line.key.removesuffix("cls").rstrip(".")):
        new = checking.default_params(class_name, _params_type(slot.hint) or Node)
    if new.cls is old_class:
        return
    if isinstance(old, Node):
        chosen = plain.explicit_fields(old)
        new.Set(**{name: value for name, value in chosen.items() if name in new})
    slot.put(new)


def _clear_omitted_lists(params: Node, groups: _Groups) -> None:
    """Empties the lists that the text omits, since Lingvo writes no line for an empty list."""
    changed = plain.changed_fields(params)
    for name, field in params._fields.items():
        is_list = typing.get_origin(field.hint) is list
        if is_list and Key(name) not in groups and name not in changed:
            params._store(name, [])


def _create_container(slot: Slot, groups: _Groups, path: str, *, complete: bool) -> None:
    """Creates the Params, list or dict that the keys point into, if the type hint determines it."""
    names = [key.name for key in groups]
    # Partial items edit the existing container. It is replaced only if every item is complete.
    hint = item_hint(slot.hint, 0)
    replaces = complete and all(_is_complete(group, hint) for group in groups.values())
    if not all(key.bracketed for key in groups):
        _create_params(slot, path)
    elif all(isinstance(name, int) for name in names):
        _resize_list(slot, names, replaces=replaces)
    elif isinstance(slot.value, dict) and item_hint(slot.hint, "") is not None:
        mapping = {} if replaces else dict(slot.value)
        for name in names:
            mapping.setdefault(name, None)
        slot.put(mapping)


def _create_params(slot: Slot, path: str) -> None:
    cls = _params_type(slot.hint)
    if slot.value is not None or cls is None:
        return
    if tree.is_abstract(cls):
        raise ConfigError("belongs to a schedule that has no cls line. Add one", path)
    slot.put(cls())


def _resize_list(slot: Slot, indices: list[int], *, replaces: bool) -> None:
    """Gives a list of Params a slot for each index, if the indices are consecutive from 0."""
    old = slot.value or []
    holds_params = isinstance(old, list) and (not old or isinstance(old[0], Node | dict))
    if not holds_params or sorted(indices) != list(range(len(indices))):
        return
    if replaces:
        slot.put([None] * len(indices))
    elif len(indices) > len(old):
        slot.put(old + [None] * (len(indices) - len(old)))


def _is_complete(group: list[_Entry], hint: Any) -> bool:
    """Whether the entries describe Params in full: by their class, or by every field."""
    named = {keys[0].name for keys, _ in group if keys}
    if "cls" in named:
        return True
    cls = _params_type(hint)
    return cls is not None and named >= vars(cls()).keys()


def _parse_line_value(slot: Slot, line: Line, types: Mapping[str, str] | None) -> Any:
    """Parses a line's value as the type of its slot."""
    text = line.text or ""
    if slot.hint is None:
        override = None if types is None else types.get(line.key)
        return _parse_untyped(text, slot.value, override, strict=types is not None)
    if slot.hint is str:
        return literals.parse_string(text)
    value = literals.parse_value(text)
    if isinstance(slot.holder, Node):
        return checking.convert_field(slot.holder, slot.key, value)
    return checking.coerce(value, slot.hint, from_file=True)


def _parse_untyped(text: str, old: Any, override: str | None, *, strict: bool) -> Any:
    """Parses a value for an untyped field.

    Args:
        text: The unparsed value.
        old: The field's current value, whose type is the one to parse.
        override: The name of a type to parse instead.
        strict: Whether to reject a value of another type.
    """
    type_name = override or type(old).__name__
    if type_name == "str" and text != "NoneType":
        return literals.parse_string(text) if override else _parse_string_or_list(text)
    # Text cannot rebuild a function or a tensor, but it can leave one as it is.
    if type_name == type(old).__name__ and text == literals.format_value(old):
        return old
    # Newer Lingvo writes a function by its name, as it does a class.
    if inspect.isfunction(old) and text == f"type/{old.__module__}/{old.__name__}":
        return old
    if type_name == "tuple" and _TUPLE_WITHOUT_BRACKETS.match(text):
        text = f"({text})"
    value = literals.parse_value(text)
    if value is None:
        return None
    if type_name in _SCALAR_TYPES and (strict or isinstance(value, str)):
        scalar_type = _SCALAR_TYPES[type_name]
        return scalar_type(checking.coerce(value, scalar_type, from_file=True))
    if type_name == "DType" and sys.modules.get("tensorflow"):
        return _tensorflow_dtype(value)
    if isinstance(value, str) and value.startswith("type/"):
        return literals.decode(value, type)
    if isinstance(value, str) and dtype_name(old):
        return DTypeName(value)
    result = literals.decode(value, old)
    if strict and override is None and not _can_replace(old, result):
        if old is None:
            raise ConfigError(
                f"has no type to read {brief(value)} as. Name one in type_overrides, "
                "or use FromTextWithTypes"
            )
        raise InvalidValueError(f"a {type(old).__name__}", value)
    return result


def _parse_string_or_list(text: str) -> Any:
    """Parses a field such as Lingvo's `activation`, which is a string or a list of strings.

    `ToText` quotes every string, so a list without quotes around it is meant as a list.
    """
    if text.startswith("["):
        try:
            value = literals.parse_value(text)
        except ConfigError:
            value = None  # It only begins like a list, as the pattern `[a-z]+` does.
        if isinstance(value, list):
            return value
    return literals.parse_string(text)


def _tensorflow_dtype(name: Any) -> Any:
    try:
        return sys.modules["tensorflow"].as_dtype(name)
    except TypeError:
        raise InvalidValueError("a TensorFlow dtype", name) from None


def _can_replace(old: Any, new: Any) -> bool:
    """Whether Lingvo's `FromText` allows `new` to replace `old` in an untyped field."""
    if isinstance(new, list | tuple) and (isinstance(old, list | tuple) or hasattr(old, "shape")):
        return True
    return isinstance(new, type(old)) or (old is None and isinstance(new, bool))
