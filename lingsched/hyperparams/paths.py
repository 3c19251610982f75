"""Paths such as `schedules[1].start[0]`, and the slots in a Params tree that they address."""

import ast
import re
from typing import Any, NamedTuple

from lingsched.errors import UnknownFieldError, brief, join
from lingsched.hyperparams.fields import item_hint
from lingsched.hyperparams.literals import QUOTED
from lingsched.hyperparams.tree import Node, is_named_params
from lingsched.limits import check_depth

_UNQUOTED = r"""[^\[\]'"][^\[\]]*"""
INDEX = f"{QUOTED.pattern}|{_UNQUOTED}"
"""The regex for a bracketed index: a key quoted as by `repr`, a number or an unquoted name."""

_SEGMENT = re.compile(rf"\.(?P<name>[^.\[\]]+)|\[(?P<index>{INDEX})\]")


class Key(NamedTuple):
    """One segment of a path: `.name` or `[index]`."""

    name: Any
    bracketed: bool = False


def split(path: str) -> list[Key]:
    """Splits a path into its segments."""
    keys: list[Key] = []
    text = "." + path  # So that the first name has the same form as the later ones.
    position = 0
    while position < len(text):
        check_depth(len(keys), "Shorten this path")
        match = _SEGMENT.match(text, position)
        if match is None:
            raise UnknownFieldError(f"{brief(path)} is not a path such as schedules[0].limit")
        if match["index"] is None:
            keys.append(Key(match["name"]))
        else:
            keys.append(Key(_parse_index(match["index"]), bracketed=True))
        position = match.end()
    return keys


def _parse_index(text: str) -> Any:
    """Parses an integer or a quoted key. An unquoted name is returned unchanged."""
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    if text.startswith(("'", '"')):
        try:
            return ast.literal_eval(text)
        except (SyntaxError, ValueError):
            return text
    return text


class Slot(NamedTuple):
    """A reference to one value in the tree, through which it can be read or replaced.

    Attributes:
        parent: The slot that holds `holder`.
        holder: The Params, list, tuple or dict that contains the value.
        key: The value's field name, index or key in `holder`.
        hint: The type that is declared for the value, or None.
    """

    parent: "Slot | None"
    holder: Any
    key: Any
    hint: Any = None

    @classmethod
    def root(cls, node: Node) -> "Slot":
        """Returns a slot that holds `node` itself."""
        return cls(parent=None, holder=[node], key=0)

    @property
    def value(self) -> Any:
        """The current value."""
        if isinstance(self.holder, Node):
            return vars(self.holder)[self.key]
        return self.holder[self.key]

    @property
    def exists(self) -> bool:
        """False for an index past the end of its list, or a key that its dict lacks."""
        if isinstance(self.holder, list | tuple):
            return bool(-len(self.holder) <= self.key < len(self.holder))
        return isinstance(self.holder, Node) or self.key in self.holder

    def require_mutable(self) -> None:
        """Raises if the Params that own this slot are frozen."""
        if isinstance(self.holder, Node):
            self.holder._require_mutable()
        elif self.parent is not None:
            self.parent.require_mutable()

    def put(self, value: Any) -> None:
        """Stores a value, and marks the enclosing field as explicitly set."""
        self.require_mutable()
        if isinstance(self.holder, Node):
            self.holder._store(self.key, value)
        elif self.parent is None:
            self.holder[self.key] = value
        elif isinstance(self.holder, tuple):
            # A tuple is immutable, so its parent gets a new one. `_make` builds a named tuple.
            items = list(self.parent.value)
            items[self.key] = value
            rebuild = getattr(self.holder, "_make", tuple)
            self.parent.put(rebuild(items))
        else:
            self.holder[self.key] = value
            self.parent._mark_assigned()

    def _mark_assigned(self) -> None:
        if isinstance(self.holder, Node):
            self.holder._assigned.add(self.key)
        elif self.parent is not None:
            self.parent._mark_assigned()

    def child(self, key: Key, path: str) -> "Slot":
        """Returns the slot one segment further down. `path` is the full path, for errors."""
        holder = self.value
        if isinstance(holder, Node):
            if key.name not in holder._fields:
                raise holder._unknown_field_error(str(key.name), path)
            return Slot(self, holder, key.name, holder._fields[key.name].hint)
        hint = item_hint(self.hint, key.name)
        # As in Lingvo, a dot does not reach into a dict, unless the field is declared to hold one.
        if isinstance(holder, dict) and (key.bracketed or self.hint is not None):
            return Slot(self, holder, key.name, hint)
        if isinstance(holder, list | tuple) and key.bracketed:
            if isinstance(key.name, int):
                return Slot(self, holder, key.name, hint)
            for index, item in enumerate(holder):
                if is_named_params(item) and item[0] == key.name:
                    pair = Slot(self, holder, index)
                    return Slot(pair, item, 1)
        raise AssertionError(f"Cannot introspect {type(holder)} for {path}")


def locate(node: Node, path: str) -> Slot:
    """Returns the slot at `path`. Raises the same exception types as Lingvo."""
    slot = Slot.root(node)
    keys = split(path)
    while keys:
        if isinstance(slot.value, dict):
            keys = _join_dotted_key(slot.value, keys)
        slot = slot.child(keys.pop(0), path)
    return slot


def _join_dotted_key(mapping: dict[Any, Any], keys: list[Key]) -> list[Key]:
    """Joins the leading `keys` into one, if together they form a key of `mapping`.

    A plan from a Lingvo dump has schedules with names such as `task.train.lr_schedule`.
    """
    first, *rest = keys
    if first.name in mapping:
        return keys
    name = str(first.name)
    for used, key in enumerate(rest, start=1):
        name = join(name, f"[{key.name}]" if key.bracketed else key.name)
        if name in mapping:
            return [Key(name, first.bracketed), *rest[used:]]
    return keys
