"""A tree of named values: its storage, paths and traversal. `params` builds the API on it."""

import ast
import copy
import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from lingsched import limits
from lingsched.errors import ConfigError, UnknownFieldError, brief, join
from lingsched.hyperparams.fields import Field, item_hint


class Node:
    """Holds its values in its `__dict__`, and refuses any name that has no `Field`."""

    __slots__ = ("__dict__", "_fields", "_frozen", "_note")
    _fields: dict[str, Field]
    _frozen: bool
    _note: Any
    """What a subclass remembers beside the values, such as the file that they came from."""

    def __init__(self) -> None:
        self._reset({}, {})

    def _reset(self, fields: dict[str, Field], values: dict[str, Any], note: Any = None) -> None:
        state = {"_fields": fields, "__dict__": values, "_frozen": False, "_note": note}
        for name, value in state.items():
            object.__setattr__(self, name, value)

    # Hidden from type checkers, so that they report a misspelt field.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(name) if name.startswith("__") else self._unknown(name)

        def __setattr__(self, name, value):
            if name in Node.__slots__:
                object.__setattr__(self, name, value)
            else:
                self._store(name, value)

    def _store(self, name: str, value: Any) -> None:
        self._require_mutable()
        if name not in self._fields:
            raise self._unknown(name)
        vars(self)[name] = value

    def _is_provisional(self) -> bool:
        return False

    def _require_mutable(self) -> None:
        if self._frozen:
            raise TypeError("This Params instance is immutable.")

    def _unknown(self, name: str, path: str = "") -> UnknownFieldError:
        """Lingvo's message: a key is similar if it holds most of the name's trigrams."""
        grams = [name[i : i + 3] for i in range(len(name) - 3)]
        similar = [key for key in vars(self) if 2 * sum(g in key for g in grams) > len(grams)]
        hint = f"did you mean: [{','.join(sorted(similar))}]"
        return UnknownFieldError(
            f"({hint})" if similar else f"(keys are {sorted(vars(self))})", path or name
        )


def clone(value: Any, *, thaw: bool = False, depth: int = 0) -> Any:
    """A deep copy. With `thaw`, frozen Params come back mutable."""
    if value is None or isinstance(value, int | float | str | type):
        return value
    if depth > limits.NESTING:
        raise ConfigError(
            f"Params nest more than {limits.NESTING} levels deep, or contain themselves. "
            "Flatten them, or use a Copy() as the child."
        )
    if isinstance(value, Node):
        twin = object.__new__(type(value))
        twin._reset(dict(value._fields), clone(vars(value), thaw=thaw, depth=depth), value._note)
        twin._frozen = value._frozen and not thaw
        return twin
    if type(value) in (list, tuple):
        return type(value)(clone(item, thaw=thaw, depth=depth + 1) for item in value)
    if type(value) is dict:
        return {key: clone(item, thaw=thaw, depth=depth + 1) for key, item in value.items()}
    # A tensor belongs to its graph, and a copied variable would stop following the original.
    return value if type(value).__module__.startswith("tensorflow") else copy.deepcopy(value)


def record_fields(value: Any) -> dict[str, Any] | None:
    """The fields of a dataclass instance or a named tuple; None for anything else."""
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
    """The paths and values directly inside `value`, or None for a leaf."""
    if isinstance(value, Node):
        return [(join(path, name), item) for name, item in vars(value).items()]
    if isinstance(value, dict):
        return [(f"{path}[{key!r}]", item) for key, item in value.items()]
    if (record := record_fields(value)) is not None:
        return [(f"{path}[{name}]", item) for name, item in record.items()]
    if isinstance(value, list | tuple):
        keyed = (item if is_named_params(item) else (i, item) for i, item in enumerate(value))
        return [(f"{path}[{key}]", item) for key, item in keyed]
    return None


def visit(
    path: str,
    value: Any,
    on_leaf: Callable[[str, Any], object],
    enter: Callable[[str, Any], bool],
    leave: Callable[[str, Any], object],
) -> None:
    """Walks depth first. A container that `enter` declines counts as a leaf."""
    inside = entries(path, value)
    if inside is None or not enter(path, value):
        on_leaf(path, value)
        return
    for entry in inside:
        visit(*entry, on_leaf, enter, leave)
    leave(path, value)


def nodes(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every Params in `value` with its path, parents first."""
    if isinstance(value, Node):
        yield path, value
    for inner_path, item in entries(path, value) or ():
        yield from nodes(item, inner_path)


class Key(NamedTuple):
    """One segment of a path: `.name`, or what stands in brackets."""

    name: Any
    bracketed: bool


INDEX = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\[\]'"][^\[\]]*"""
"""The pattern of what stands in brackets: a key as `repr` quotes it, a number or a bare name."""

_SEGMENT = re.compile(rf"\.([^.\[\]]+)|\[({INDEX})\]")


def split_path(path: str) -> list[Key]:
    """The segments of a path such as `schedules[1].start[0]`."""
    keys: list[Key] = []
    text, position = "." + path, 0
    while position < len(text):
        match = _SEGMENT.match(text, position)
        if len(keys) > limits.NESTING:
            raise ConfigError(
                f"{brief(path)} is more than {limits.NESTING} levels deep. Flatten it"
            )
        if match is None:
            raise UnknownFieldError(f"{brief(path)} is not a path such as schedules[0].limit")
        name, index = match.groups()
        keys.append(Key(name, False) if index is None else Key(_index(index), True))
        position = match.end()
    return keys


def _index(text: str) -> Any:
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    if text[0] in "'\"":
        try:
            return ast.literal_eval(text)
        except (SyntaxError, ValueError):
            pass
    return text


class Slot(NamedTuple):
    """A place in the tree that holds a value, with the type that is declared for it."""

    parent: "Slot | None"
    holder: Any
    key: Any
    hint: Any = None

    @classmethod
    def root(cls, node: Node) -> "Slot":
        """The slot that holds `node` itself."""
        return cls(None, [node], 0)

    @property
    def value(self) -> Any:
        """What the slot holds."""
        return (vars(self.holder) if isinstance(self.holder, Node) else self.holder)[self.key]

    def require_mutable(self) -> None:
        """Raises if the Params that own this slot are frozen."""
        if isinstance(self.holder, Node):
            self.holder._require_mutable()
        elif self.parent is not None:
            self.parent.require_mutable()

    def put(self, value: Any) -> None:
        """Stores a value, rebuilding any tuple around it."""
        self.require_mutable()
        if isinstance(self.holder, Node):
            self.holder._store(self.key, value)
        elif isinstance(self.holder, tuple) and self.parent is not None:
            items = list(self.parent.value)
            items[self.key] = value
            self.parent.put(getattr(self.holder, "_make", tuple)(items))
        else:
            self.holder[self.key] = value

    def child(self, key: Key, path: str) -> "Slot":
        """The slot one segment further down `path`."""
        holder = self.value
        if isinstance(holder, Node):
            if key.name not in holder._fields:
                raise holder._unknown(str(key.name), path)
            return Slot(self, holder, key.name, holder._fields[key.name].hint)
        hint = item_hint(self.hint, key.name)
        if isinstance(holder, dict) and (key.bracketed or self.hint is not None):
            return Slot(self, holder, key.name, hint)
        if isinstance(holder, list | tuple) and key.bracketed:
            if isinstance(key.name, int):
                return Slot(self, holder, key.name, hint)
            for index, item in enumerate(holder):
                if is_named_params(item) and item[0] == key.name:
                    return Slot(Slot(self, holder, index), item, 1)
        raise AssertionError(f"Cannot introspect {type(holder)} for {path}")


def locate(node: Node, path: str) -> Slot:
    """The slot that `path` names. Errors have Lingvo's types."""
    slot, keys = Slot.root(node), split_path(path)
    while keys:
        key = keys.pop(0)
        if isinstance(slot.value, dict):
            key = _dotted_key(slot.value, key, keys)
        slot = slot.child(key, path)
    return slot


def _dotted_key(mapping: dict[Any, Any], key: Key, rest: list[Key]) -> Key:
    """Takes segments off `rest` if they spell a key with dots in it, as a Lingvo dump gives."""
    name = str(key.name)
    for count, later in enumerate(rest if key.name not in mapping else [], start=1):
        name = join(name, f"[{later.name}]" if later.bracketed else later.name)
        if name in mapping:
            del rest[:count]
            return Key(name, key.bracketed)
    return key
