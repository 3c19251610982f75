"""Reads Lingvo's `key : value` text into Params."""

import re
import sys
import typing
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lingsched import limits
from lingsched.errors import ConfigError, InvalidValueError, brief, reading, under
from lingsched.hyperparams import checking, literals, registry
from lingsched.hyperparams.fields import DTypeName, dtype_name, item_hint, options
from lingsched.hyperparams.tree import INDEX, Key, Node, Slot, split_path

# Lingvo's base layer has these too. They mean nothing to a schedule.
_LAYER_FIELDS = frozenset(
    "activation_split_dims_mapping add_name_to_theta allow_implicit_capture "  # noqa: SIM905
    "child_variable_scope_override device_mesh fprop_dtype inference_driver_name is_inference "
    "params_init random_seed skip_lp_regularization vn weight_split_dims_mapping".split()
)
_KEY = re.compile(rf"[ \t]*(\w[\w.]*(?:\[(?:{INDEX})\][\w.]*)*)[ \t]*:[ \t]*")
_SCALAR_TYPES = {"bool": bool, "int": int, "float": float}


class Line(NamedTuple):
    """One entry. `text` is None for a line that has no key, whose words are then in `key`."""

    key: str
    text: str | None
    source: str


def split(text: str, file: str = "") -> list[Line]:
    """The entries of a text. A quoted or bracketed value may span lines."""
    with reading(file):
        _check_size(text)
    text = text.removeprefix("\ufeff")
    if text.count("\r\n") == text.count("\n"):
        text = text.replace("\r\n", "\n")
    lines: list[Line] = []
    start, number = 0, 1
    while start < len(text):
        source = f"{file}:{number}" if file else f"line {number}"
        end = _line_end(text, start)
        if match := _KEY.match(text, start, end):
            with reading(source):
                value, end = _value(text, match.end(), match[1])
            lines.append(Line(match[1], value, source))
        elif (words := text[start:end].strip()) and not words.startswith("#"):
            lines.append(Line(words, None, source))
        number += text.count("\n", start, end) + 1
        start = end + 1
    return lines


def _check_size(text: str) -> None:
    if text.count("\n") > limits.FILE_LINES:
        raise ConfigError(f"is beyond the limit of {limits.FILE_LINES:,} lines. Shorten it")
    if any(int(index) >= limits.PARTS for index in re.findall(r"\[([0-9]{4,18})\]\.", text)):
        raise ConfigError(f"has a list beyond the limit of {limits.PARTS:,} entries. Shorten it")


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def _value(text: str, start: int, key: str) -> tuple[str, int]:
    """The value that begins at `start`, and the end of its last line."""
    if text.startswith(("'", '"'), start):
        quoted = literals.QUOTED.match(text, start)
        end = _line_end(text, quoted.end()) if quoted else start
        if not quoted or text[quoted.end() : end].strip()[:1] not in ("", "#"):
            raise ConfigError("has a quote that is not closed. Close it at the value's end", key)
        return quoted[0], end
    end, position, depth = _line_end(text, start), start, 0
    while text.startswith(("[", "(", "{"), start) and end < len(text):
        depth += sum(text.count(c, position, end) for c in "[({")
        depth -= sum(text.count(c, position, end) for c in "])}")
        if depth <= 0 or _KEY.match(text, end + 1, _line_end(text, end + 1)):
            break
        position, end = end, _line_end(text, end + 1)
    return text[start:end].strip(), end


class _Entry(NamedTuple):
    """A line, with the part of its path that is still to be followed."""

    keys: list[Key]
    line: Line


def assign(params: Node, lines: Iterable[Line], types: Mapping[str, str] | None) -> None:
    """Applies the lines to `params`.

    Args:
        params: What to change. It takes the class that a `cls` line names.
        lines: The entries.
        types: Type names for fields that declare none. With None, the text itself decides.
    """
    pending = []
    seen: dict[str, Line] = {}
    for line in lines:
        with reading(line.source):
            if line.text is None:
                raise ConfigError(f"{brief(line.key)} is not in <key>:<value> format")
            if (earlier := seen.setdefault(line.key, line)).text != line.text and types is None:
                raise ConfigError(f"is given twice, first at {earlier.source}. Keep one", line.key)
            pending.append(_Entry(split_path(line.key), line))
    root = Slot.root(params)
    _assign(root, pending, types, complete=False)
    if root.value is not params:
        params._require_mutable()
        object.__setattr__(params, "__class__", type(root.value))
        params._reset(root.value._fields, vars(root.value))


def _assign(
    slot: Slot, pending: list[_Entry], types: Mapping[str, str] | None, *, complete: bool
) -> None:
    """Fills one slot. Under a `cls` line the text is `complete`, so its lists replace ours."""
    groups: dict[Key, list[_Entry]] = defaultdict(list)
    for keys, line in pending:
        if keys:
            groups[keys[0]].append(_Entry(keys[1:], line))
        else:
            with reading(line.source), under(line.key):
                slot.put(_read(slot, line, types))
    if not groups:
        return
    first = next(iter(groups.values()))[0].line
    if _take_class(slot, groups):
        complete = True
    else:
        with reading(first.source):
            _make_room(slot, groups, first.key, complete=complete)
    for key, group in groups.items():
        line = group[0].line
        with reading(line.source):
            if _is_layer_field(slot.value, key):
                continue
            try:
                child = slot.child(key, line.key)
                child.value  # noqa: B018
            except (AssertionError, LookupError):
                raise ConfigError("names nothing that these Params hold", line.key) from None
        _assign(child, group, types, complete=complete)


def _is_layer_field(holder: Any, key: Key) -> bool:
    is_typed = hasattr(holder, "_declared")
    return is_typed and key.name in _LAYER_FIELDS and key.name not in holder._fields


def _params_type(hint: Any) -> Any:
    classes = (o for o in options(hint) if typing.get_origin(o) is None and isinstance(o, type))
    return next((cls for cls in classes if issubclass(cls, Node)), None)


def _take_class(slot: Slot, groups: dict[Key, list[_Entry]]) -> bool:
    """Obeys a `cls` line, if there is one for typed Params. Returns whether there was."""
    old, key = slot.value, Key("cls", False)
    if key not in groups or (isinstance(old, Node) and not hasattr(old, "_declared")):
        return False
    line = groups.pop(key)[-1].line
    spelling = literals.read(line.text or "")
    old_class = getattr(old, "cls", None)
    own_names = (registry.text_name(old_class),) if isinstance(old_class, type) else ()
    if not any(
        spelling == n or spelling == n.replace("lingsched", "lingvo.core") for n in own_names
    ):
        with reading(line.source), under(line.key.removesuffix("cls").rstrip(".")):
            new = checking.fresh(spelling, _params_type(slot.hint) or Node)
        if new.cls is not old_class:
            kept = checking.changed_fields(old) if isinstance(old, Node) else {}
            slot.put(new.Set(**{name: value for name, value in kept.items() if name in new}))
    # Lingvo writes no line for an empty list.
    params = slot.value
    changed = checking.changed_fields(params)
    for name, field in params._fields.items():
        absent = Key(name, False) not in groups and name not in changed
        if absent and typing.get_origin(field.hint) is list:
            params._store(name, [])
    return True


def _make_room(slot: Slot, groups: dict[Key, list[_Entry]], path: str, *, complete: bool) -> None:
    """Creates the Params, list or dict that the keys point into, where the type says which."""
    old, names = slot.value, [key.name for key in groups]
    # A line or two about an entry edit it. Only entries that are all given whole replace the rest.
    complete = complete and all(
        _is_whole(group, item_hint(slot.hint, 0)) for group in groups.values()
    )
    if not all(key.bracketed for key in groups):
        if old is None and (cls := _params_type(slot.hint)):
            if "_abstract" in vars(cls):
                raise ConfigError("belongs to a schedule that no cls line names. Add one", path)
            slot.put(cls())
    elif all(isinstance(name, int) for name in names):
        whole = sorted(names) == list(range(len(names)))
        holds_params = not old or (isinstance(old, list) and isinstance(old[0], Node | dict))
        if whole and holds_params and (complete or len(names) > len(old or ())):
            kept = [] if complete else list(old or ())
            slot.put(kept + [None] * (len(names) - len(kept)))
    elif isinstance(old, dict) and item_hint(slot.hint, ""):
        slot.put(dict.fromkeys(names) if complete else dict.fromkeys([*old, *names]) | old)


def _is_whole(group: list[_Entry], hint: Any) -> bool:
    named = {keys[0].name for keys, _ in group if keys}
    cls = _params_type(hint)
    return "cls" in named or (cls is not None and named >= vars(cls()).keys())


def _read(slot: Slot, line: Line, types: Mapping[str, str] | None) -> Any:
    """The value of one line, as the type that is declared, overridden or there already."""
    text, old = line.text or "", slot.value
    override = (types or {}).get(line.key)
    name = override or type(old).__name__
    if slot.hint is str or (slot.hint is None and name == "str" and text != "NoneType"):
        return literals.read_string(text)
    if slot.hint is None and name == type(old).__name__ and text == literals.write(old):
        return old
    is_bare_tuple = name == "tuple" and slot.hint is None and re.match(r"[^\[(]+,", text)
    value = literals.read(f"({text})" if is_bare_tuple else text)
    if slot.hint is not None:
        if isinstance(slot.holder, Node):
            return checking.read_field(slot.holder, slot.key, value)
        return checking.conform(value, slot.hint, from_file=True)
    if value is None:
        return None
    if name in _SCALAR_TYPES and (types is not None or isinstance(value, str)):
        return _SCALAR_TYPES[name](checking.conform(value, _SCALAR_TYPES[name], from_file=True))
    if name == "DType" and (tf := sys.modules.get("tensorflow")):
        try:
            return tf.as_dtype(value)
        except TypeError:
            raise InvalidValueError("a TensorFlow dtype", value) from None
    return _read_object(value, old, must_match=override is None and types is not None)


def _read_object(value: Any, old: Any, *, must_match: bool) -> Any:
    if isinstance(value, str) and value.startswith("type/"):
        return literals.decode(value, type)
    if dtype_name(old) and isinstance(value, str):
        return DTypeName(value)
    result = literals.decode(value, old)
    if (
        not must_match
        or isinstance(result, type(old))
        or (old is None and isinstance(result, bool))
    ):
        return result
    if isinstance(result, list | tuple) and (
        isinstance(old, list | tuple) or hasattr(old, "shape")
    ):
        return result
    if old is None:
        raise ConfigError(
            f"has no type to read {brief(value)} as. Name one in type_overrides, "
            "or use FromTextWithTypes"
        )
    raise InvalidValueError(f"a {type(old).__name__}", value)
