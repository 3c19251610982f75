"""Reads a pickle into inert records: what it would import or call is only noted.

An `Unpickler` would not do even with its classes replaced. It allocates whatever size a file
declares, and hashes keys, which for tuples that share their parts can take for ever.
"""

import pickletools
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from lingsched import limits
from lingsched.errors import ConfigError

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_EMPTY_SEQUENCES = {"EMPTY_LIST", "EMPTY_TUPLE", "EMPTY_SET"}
_SHORT_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(frozen=True)
class Name:
    """A class or function that the pickle would import."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, repr=False)
class Record:
    """A dict, or an object that the pickle would make.

    Attributes:
        maker: What would be called to make it. A dict has none.
        arguments: Those of that call.
        state: What its attributes would be set from.
        entries: The keys and values that would be put into it, in turn.
        items: What would be appended to it.
    """

    maker: object = None
    arguments: list[Any] = field(default_factory=list)
    state: object = None
    entries: list[Any] = field(default_factory=list)
    items: list[Any] = field(default_factory=list)


def read(stream: BinaryIO) -> Any:
    """The next pickle in a stream: scalars, `Name`s, `Record`s, and a list for any sequence.

    Parts may be shared or hold themselves, so whoever walks the result must count what it visits.

    Raises:
        ConfigError: It is damaged, or has too many values.
    """
    machine = _Machine()
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            # A value takes about two instructions: one makes it, and one remembers it.
            if count > 2 * limits.VALUES:
                raise ConfigError(f"has more than {limits.VALUES:,} values. Is it the right file?")
            machine.run(opcode.name, argument)
        return machine.stack.pop()
    except ConfigError:
        raise
    # The warning is for a bad escape in a string, where warnings are errors.
    except (ValueError, LookupError, TypeError, OverflowError, DeprecationWarning):
        raise ConfigError("is a pickle that is damaged or cut short. Copy it again") from None


class _Machine:
    """The stack machine that the instructions of a pickle are for."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def run(self, name: str, argument: Any) -> None:
        if name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            index = len(self._memo) if name == "MEMOIZE" else argument
            if not 0 <= index <= 2 * limits.VALUES:
                raise IndexError(name)
            self._memo[index] = self.stack[-1]
        elif name == "MARK":
            self._below_marks.append(self.stack)
            self.stack = []
        elif name in ("APPEND", "APPENDS", "ADDITEMS"):
            items = self._pop(1) if name == "APPEND" else self._pop_to_mark()
            target = self.stack[-1]
            (target if isinstance(target, list) else self._top_record().items).extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            entries = self._pop(2) if name == "SETITEM" else self._pop_pairs()
            self._top_record().entries.extend(entries)
        elif name == "BUILD":
            state = self.stack.pop()
            self._top_record().state = state
        elif name == "POP" and self.stack:
            self.stack.pop()
        elif name in ("POP", "POP_MARK"):
            self._pop_to_mark()
        elif name not in ("PROTO", "FRAME", "STOP"):
            value = self._value(name, argument)
            self.stack.append(value)

    def _value(self, name: str, argument: Any) -> Any:
        """What an instruction puts on the stack."""
        if name in _LITERALS:
            return argument
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in ("GET", "BINGET", "LONG_BINGET"):
            return self._memo[argument]
        if name in _EMPTY_SEQUENCES:
            return []
        if name in _SHORT_TUPLES:
            return self._pop(_SHORT_TUPLES[name])
        if name in ("LIST", "TUPLE", "FROZENSET"):
            return self._pop_to_mark()
        if name in ("EMPTY_DICT", "DICT"):
            return Record(entries=self._pop_pairs() if name == "DICT" else [])
        if name in ("GLOBAL", "STACK_GLOBAL"):
            module, inner = argument.split(" ", 1) if name == "GLOBAL" else self._pop(2)
            if not (isinstance(module, str) and isinstance(inner, str)):
                raise TypeError(name)
            return Name(module, inner)
        if name in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
            maker, arguments, *_ = self._pop(3 if name == "NEWOBJ_EX" else 2)
            if maker is None or not isinstance(arguments, list):
                raise TypeError(name)
            return Record(maker, arguments)
        if name in ("PERSID", "BINPERSID"):
            # This is how `torch.save` points to the numbers of a tensor.
            return Record(Name("torch", "Storage"), self._pop(1) if name == "BINPERSID" else [])
        raise ConfigError(f"is a pickle with the instruction {name}, which torch.save never writes")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        above, self.stack = self.stack, self._below_marks.pop()
        return above

    def _pop_pairs(self) -> list[Any]:
        entries = self._pop_to_mark()
        if len(entries) % 2:
            raise ValueError("a key without a value")
        return entries

    def _top_record(self) -> Record:
        record = self.stack[-1]
        if not isinstance(record, Record):
            raise TypeError("no dict or object")
        return record
