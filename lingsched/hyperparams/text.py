"""Sets Params from the entries of Lingvo's `key : value` text."""

import inspect
import re
import sys
import typing
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lingsched.errors import ConfigError, InvalidValueError, brief, reading, under
from lingsched.hyperparams import checking, literals, paths, plain, registry, tree
from lingsched.hyperparams.fields import DTypeName, dtype_name, item_hint, options
from lingsched.hyperparams.lines import Line
from lingsched.hyperparams.paths import Key, Slot
from lingsched.hyperparams.tree import Node

# Lingvo's base layer has these too. They mean nothing to a schedule.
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


class _Entry(NamedTuple):
    """A line, with the part of its path that is still to be followed."""

    keys: list[Key]
    line: Line


_Groups = dict[Key, list[_Entry]]
"""The entries that go on below some slot, by the next segment of their paths."""


def assign(params: Node, lines: Iterable[Line], types: Mapping[str, str] | None) -> None:
    """Applies the lines to `params`.

    Args:
        params: What to change. It takes the class that a `cls` line names.
        lines: The entries.
        types: For `FromText`, the user's type names for fields that declare none. For a whole
            file it is None: such a field then takes whatever its text spells, and two values
            for one key are refused.
    """
    entries = []
    first_lines: dict[str, Line] = {}
    for line in lines:
        with reading(line.source):
            if line.text is None:
                raise ConfigError(f"{brief(line.key)} is not in <key>:<value> format")
            first = first_lines.setdefault(line.key, line)
            if types is None and first.text != line.text:
                raise ConfigError(f"is given twice, first at {first.source}. Keep one", line.key)
            entries.append(_Entry(paths.split(line.key), line))
    root = Slot.root(params)
    _assign(root, entries, types, complete=False)
    if root.value is not params:
        _become(params, root.value)


def _become(params: Node, other: Node) -> None:
    """Changes `params` into `other` in place, since the caller holds on to that very object."""
    params._require_mutable()
    object.__setattr__(params, "__class__", type(other))
    params._reset(other._fields, vars(other))
    params._assigned.update(other._assigned)


def _assign(
    slot: Slot, entries: list[_Entry], types: Mapping[str, str] | None, *, complete: bool
) -> None:
    """Fills one slot. Under a `cls` line the text is `complete`, so its lists replace ours."""
    groups: _Groups = defaultdict(list)
    for keys, line in entries:
        if keys:
            groups[keys[0]].append(_Entry(keys[1:], line))
        else:
            with reading(line.source), under(line.key):
                slot.put(_read(slot, line, types))
    if not groups:
        return
    if _has_class_line(slot, groups):
        _take_class(slot, groups.pop(Key("cls"))[-1].line)
        _empty_unmentioned_lists(slot.value, groups)
        complete = True
    else:
        first = next(line for keys, line in entries if keys)
        with reading(first.source):
            _make_room(slot, groups, first.key, complete=complete)
    for key, group in groups.items():
        if not _is_layer_field(slot.value, key):
            _assign(_child(slot, key, group[0].line), group, types, complete=complete)


def _child(slot: Slot, key: Key, line: Line) -> Slot:
    with reading(line.source):
        try:
            child = slot.child(key, line.key)
        except AssertionError:  # The path leads into a number or some other leaf.
            child = None
        if child is None or not child.is_filled:
            raise ConfigError("names nothing that these Params hold", line.key)
    return child


def _is_layer_field(holder: Any, key: Key) -> bool:
    return tree.is_typed(holder) and key.name in _LAYER_FIELDS and key.name not in holder._fields


def _params_type(hint: Any) -> type[Node] | None:
    """The class of Params that a hint allows, if any."""
    for option in options(hint):
        is_plain_class = typing.get_origin(option) is None and isinstance(option, type)
        if is_plain_class and issubclass(option, Node):
            return typing.cast(type[Node], option)
    return None


def _has_class_line(slot: Slot, groups: _Groups) -> bool:
    """In untyped Params, `cls` is a field like any other, and decides nothing about the rest."""
    is_untyped = isinstance(slot.value, Node) and not tree.is_typed(slot.value)
    return Key("cls") in groups and not is_untyped


def _take_class(slot: Slot, line: Line) -> None:
    """Obeys a `cls` line. Params of another class keep the chosen fields that it has too."""
    old = slot.value
    old_class = getattr(old, "cls", None)
    spelling = literals.read(line.text or "")
    # The class that they have needs no lookup, and may be one that is not registered.
    if isinstance(old_class, type):
        own_name = registry.text_name(old_class)
        if spelling in (own_name, own_name.replace("lingsched", "lingvo.core")):
            return
    with reading(line.source), under(line.key.removesuffix("cls").rstrip(".")):
        new = checking.fresh(spelling, _params_type(slot.hint) or Node)
    if new.cls is old_class:
        return
    if isinstance(old, Node):
        chosen = plain.chosen_fields(old)
        new.Set(**{name: value for name, value in chosen.items() if name in new})
    slot.put(new)


def _empty_unmentioned_lists(params: Node, groups: _Groups) -> None:
    """Lingvo writes no line for an empty list, so a default must not stand in for one."""
    changed = plain.changed_fields(params)
    for name, field in params._fields.items():
        is_list = typing.get_origin(field.hint) is list
        if is_list and Key(name) not in groups and name not in changed:
            params._store(name, [])


def _make_room(slot: Slot, groups: _Groups, path: str, *, complete: bool) -> None:
    """Creates the Params, list or dict that the keys point into, where the type says which."""
    names = [key.name for key in groups]
    # A line or two about an entry edit it. Only entries that are all given whole replace the rest.
    hint = item_hint(slot.hint, 0)
    replaces = complete and all(_is_whole(group, hint) for group in groups.values())
    if not all(key.bracketed for key in groups):
        _make_params(slot, path)
    elif all(isinstance(name, int) for name in names):
        _make_list(slot, names, replaces=replaces)
    elif isinstance(slot.value, dict) and item_hint(slot.hint, "") is not None:
        mapping = {} if replaces else dict(slot.value)
        for name in names:
            mapping.setdefault(name, None)
        slot.put(mapping)


def _make_params(slot: Slot, path: str) -> None:
    cls = _params_type(slot.hint)
    if slot.value is not None or cls is None:
        return
    if tree.is_abstract(cls):
        raise ConfigError("belongs to a schedule that no cls line names. Add one", path)
    slot.put(cls())


def _make_list(slot: Slot, indices: list[int], *, replaces: bool) -> None:
    """Gives a list of Params a place for each index, if they count from 0 with no gap."""
    old = slot.value or []
    holds_params = isinstance(old, list) and (not old or isinstance(old[0], Node | dict))
    if not holds_params or sorted(indices) != list(range(len(indices))):
        return
    if replaces:
        slot.put([None] * len(indices))
    elif len(indices) > len(old):
        slot.put(old + [None] * (len(indices) - len(old)))


def _is_whole(group: list[_Entry], hint: Any) -> bool:
    """Whether the entries describe Params in full: by their class, or by every field."""
    named = {keys[0].name for keys, _ in group if keys}
    if "cls" in named:
        return True
    cls = _params_type(hint)
    return cls is not None and named >= vars(cls()).keys()


def _read(slot: Slot, line: Line, types: Mapping[str, str] | None) -> Any:
    """The value of one line."""
    text = line.text or ""
    if slot.hint is None:
        override = None if types is None else types.get(line.key)
        return _read_untyped(text, slot.value, override, keeps_type=types is not None)
    if slot.hint is str:
        return literals.read_string(text)
    value = literals.read(text)
    if isinstance(slot.holder, Node):
        return checking.read_field(slot.holder, slot.key, value)
    return checking.conform(value, slot.hint, from_file=True)


def _read_untyped(text: str, old: Any, override: str | None, *, keeps_type: bool) -> Any:
    """The value for a field that declares no type.

    Args:
        text: The value as it is written.
        old: What the field holds, whose type is the one to read.
        override: The name of a type to read instead.
        keeps_type: Whether to refuse a value of another type.
    """
    type_name = override or type(old).__name__
    if type_name == "str" and text != "NoneType":
        return literals.read_string(text) if override else _read_string_or_list(text)
    # Text cannot rebuild a function or a tensor, but it can leave one as it is.
    if type_name == type(old).__name__ and text == literals.write(old):
        return old
    # Newer Lingvo writes a function by its name, as it does a class.
    if inspect.isfunction(old) and text == f"type/{old.__module__}/{old.__name__}":
        return old
    if type_name == "tuple" and _TUPLE_WITHOUT_BRACKETS.match(text):
        text = f"({text})"
    value = literals.read(text)
    if value is None:
        return None
    if type_name in _SCALAR_TYPES and (keeps_type or isinstance(value, str)):
        scalar_type = _SCALAR_TYPES[type_name]
        return scalar_type(checking.conform(value, scalar_type, from_file=True))
    if type_name == "DType" and sys.modules.get("tensorflow"):
        return _tensorflow_dtype(value)
    if isinstance(value, str) and value.startswith("type/"):
        return literals.decode(value, type)
    if isinstance(value, str) and dtype_name(old):
        return DTypeName(value)
    result = literals.decode(value, old)
    if keeps_type and override is None and not _can_replace(old, result):
        if old is None:
            raise ConfigError(
                f"has no type to read {brief(value)} as. Name one in type_overrides, "
                "or use FromTextWithTypes"
            )
        raise InvalidValueError(f"a {type(old).__name__}", value)
    return result


def _read_string_or_list(text: str) -> Any:
    """Lingvo has fields, such as `activation`, that hold one string or a list of them.

    `ToText` quotes every string, so a list without quotes around it is meant as a list.
    """
    if text.startswith("["):
        try:
            value = literals.read(text)
        except ConfigError:
            value = None  # It only begins like a list, as the pattern `[a-z]+` does.
        if isinstance(value, list):
            return value
    return literals.read_string(text)


def _tensorflow_dtype(name: Any) -> Any:
    try:
        return sys.modules["tensorflow"].as_dtype(name)
    except TypeError:
        raise InvalidValueError("a TensorFlow dtype", name) from None


def _can_replace(old: Any, new: Any) -> bool:
    """Lingvo's rule for what `FromText` may put in a field that declares no type."""
    if isinstance(new, list | tuple) and (isinstance(old, list | tuple) or hasattr(old, "shape")):
        return True
    return isinstance(new, type(old)) or (old is None and isinstance(new, bool))
