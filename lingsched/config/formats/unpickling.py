"""A restricted unpickler, which imports nothing and calls nothing that the pickle names."""

import pickle
import pickletools
from dataclasses import dataclass, field
from typing import Any, BinaryIO, ClassVar, NamedTuple

from lingsched import limits
from lingsched.errors import ConfigError
from lingsched.limits import Budget

_MAX_INT_BITS = 128
_MAX_MEMO_INDEX = 2 * limits.VALUES
_MEMO_OPCODES = ("PUT", "BINPUT", "LONG_BINPUT")
# The `EXT` opcodes would bypass `find_class`, through a cache that the whole process shares.
_UNSUPPORTED_OPCODES = ("EXT1", "EXT2", "EXT4", "INST", "OBJ", "NEXT_BUFFER", "READONLY_BUFFER")


class Global(NamedTuple):
    """Stands in for a class or function that the pickle would import."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


class StringKeyDict(dict[str, Any]):
    """A dict that converts scalar keys to strings, and drops other keys without hashing them."""

    __slots__ = ()  # So that a pickle cannot set attributes.

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_scalar(key):
            super().__setitem__(str(key), value)


@dataclass(eq=False, repr=False)
class Instance:
    """Stands in for an object that the pickle would create.

    Attributes:
        factory: The class or function that would be called.
        args: The arguments of that call.
        state: What the object's attributes would be set from.
        items: The keys and values that would be stored in the object, if it is a kind of dict.
    """

    factory: object
    args: tuple[Any, ...] = ()
    state: object = None
    items: StringKeyDict = field(default_factory=StringKeyDict)

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, item: Any) -> None:
        """Ignores the items of a list subclass or a deque."""


class _UnhashedSet(list[Any]):
    __slots__ = ()
    add = list.append


def is_scalar(value: Any) -> bool:
    """Whether `value` is None, a string, a float, or an int that is small enough to print."""
    if isinstance(value, int):
        return value.bit_length() <= _MAX_INT_BITS
    return value is None or isinstance(value, str | float)


def load(stream: BinaryIO) -> Any:
    """Reads the next pickle in a stream, with stand-ins for classes and objects, and sets as lists.

    The result may have shared parts or cycles, so whatever traverses it needs a `Budget`.

    Raises:
        ConfigError: The pickle is damaged, or has too many values.
    """
    start = stream.tell()
    try:
        _validate_opcodes(stream)
        stream.seek(start)
        return _RestrictedUnpickler(stream, encoding="latin-1").load()
    except ConfigError:
        raise
    except Exception:  # As the documentation of `pickle` says, bad data can raise any type.
        raise ConfigError("is a pickle that is damaged or truncated. Copy it again") from None


def _validate_opcodes(stream: BinaryIO) -> None:
    """Scans a pickle before it is loaded, since an unpickler allocates any length it is told to."""
    budget = Budget(fix="Is it the right file?")
    # `genops` raises if a declared length goes past the end of the stream.
    for index, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        budget.spend(values=index % 2)  # A value takes about two opcodes: create, and memoize.
        if opcode.name in _UNSUPPORTED_OPCODES:
            problem = f"is a pickle with the opcode {opcode.name}, which torch.save never writes"
            raise ConfigError(problem)
        if opcode.name in _MEMO_OPCODES and argument not in range(_MAX_MEMO_INDEX):
            raise pickle.UnpicklingError("memo index out of range")


class _RestrictedUnpickler(pickle._Unpickler):
    """Replaces imports and calls with stand-ins, and never hashes an object from the pickle.

    Hashing takes exponential time on tuples that share their parts, and overflows the C stack on
    deeply nested ones. Only the pure-Python unpickler lets us replace the opcodes that hash.
    """

    stack: list[Any]
    pop_mark: Any

    def find_class(self, module: str, name: str) -> Global:
        return Global(module, name)

    def persistent_load(self, pid: Any) -> Instance:
        return Instance(Global("torch", "Storage"))  # How `torch.save` refers to a tensor's data.

    def _load_call(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = Instance(self.stack[-1], args)

    def _load_call_with_keywords(self) -> None:
        self.stack.pop()
        self._load_call()

    def _load_empty_dict(self) -> None:
        self.stack.append(StringKeyDict())

    def _load_dict(self) -> None:
        items = self.pop_mark()
        self._load_empty_dict()
        for key, value in zip(items[::2], items[1::2], strict=True):
            self.stack[-1][key] = value

    def _load_empty_set(self) -> None:
        self.stack.append(_UnhashedSet())

    def _load_frozenset(self) -> None:
        items = self.pop_mark()  # This replaces `self.stack`.
        self.stack.append(items)

    dispatch: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch | {
        pickle.REDUCE[0]: _load_call,
        pickle.NEWOBJ[0]: _load_call,
        pickle.NEWOBJ_EX[0]: _load_call_with_keywords,
        pickle.EMPTY_DICT[0]: _load_empty_dict,
        pickle.DICT[0]: _load_dict,
        pickle.EMPTY_SET[0]: _load_empty_set,
        pickle.FROZENSET[0]: _load_frozenset,
    }
