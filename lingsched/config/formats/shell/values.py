"""What is known of a shell's values without running it, and the limits on working that out."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from lingsched import limits
from lingsched.errors import ConfigError

UNKNOWN = "\ufffc"
"""Stands in the text for what only running the script would give."""

_DOUBTS_KEPT = 8
_RUNS = re.compile(r"(?P<blank>[ \t\n]+)|[^ \t\n]+")


class Piece(NamedTuple):
    """A stretch of a value, and how far it can be trusted.

    Attributes:
        text: The characters, or `UNKNOWN`.
        line: Where they are written.
        cause: Why they are unknown, or may not be there at all. Empty if they are certain.
        doubt: What was assumed for them, such as a variable's default.
        name: For `UNKNOWN`, the variable or command that it stands for, as it is written.
        is_input: Whether it is unknown because it comes from whoever runs the script.
        made_of: For `UNKNOWN`, the text that it is worked out from, as far as that is known.
        may_split: For `UNKNOWN`, whether it may be several words, as it may outside quotes.
    """

    text: str
    line: int
    cause: str = ""
    doubt: str = ""
    name: str = ""
    is_input: bool = False
    made_of: str = ""
    may_split: bool = False


Value: TypeAlias = tuple[Piece, ...]

BREAK = Piece(" ", 0)
"""Ends a word even in quotes, as between the items of an array. It is told by its identity."""


def unknown(name: str, why: str, line: int, *, is_input: bool = False) -> Value:
    """The value of `name`, of which `why` says why it cannot be known."""
    return (Piece(UNKNOWN, line, f"{name} {why}", name=name, is_input=is_input),)


def text_of(value: Value) -> str:
    """The characters of a value, be they certain or not."""
    return "".join(piece.text for piece in value)


def cause_of(value: Iterable[Piece]) -> str:
    """Why a value is not certain, or nothing if it is."""
    return next((piece.cause for piece in value if piece.cause), "")


def doubts_of(value: Iterable[Piece]) -> str:
    """What was assumed for a value, or nothing."""
    doubts = (doubt for piece in value if piece.doubt for doubt in piece.doubt.split("; "))
    return "; ".join(list(dict.fromkeys(doubts))[:_DOUBTS_KEPT])


def uncertain(value: Iterable[Piece], cause: str) -> Value:
    """The same value, which for this cause may not be there."""
    return tuple(
        piece if piece is BREAK or piece.cause else piece._replace(cause=cause) for piece in value
    )


def one_of(options: Sequence[Value], cause: str) -> Value:
    """A value that is one of several. What they all begin and end with stays certain."""
    # Most branches of a `case` leave a variable as it was, and each copy would multiply its size.
    options = list(dict.fromkeys(options))
    head = _shared(options)
    tail = _shared([option[len(head) :][::-1] for option in options])[::-1]
    middles = [option[len(head) : len(option) - len(tail)] for option in options]
    return (*head, *uncertain(joined(filter(None, middles)), cause), *tail)


def _shared(options: Sequence[Value]) -> Value:
    count = 0
    for first, *others in zip(*options, strict=False):
        if any(other != first for other in others):
            break
        count += 1
    return options[0][:count]


def joined(items: Iterable[Value]) -> Value:
    """Words as one value, which is how an array is held."""
    return tuple(piece for item in items for piece in (BREAK, *item))[1:]


def words_of(value: Iterable[Piece]) -> list[Value]:
    """The opposite of `joined`."""
    words: list[list[Piece]] = [[]]
    for piece in value:
        if piece is BREAK:
            words.append([])
        else:
            words[-1].append(piece)
    return [tuple(word) for word in words if word]


def after_equals(word: Value) -> Value:
    """What follows the first `=` in a word such as `LR=1e-4` or `--lr=1e-4`."""
    for index, piece in enumerate(word):
        _, equals, rest = piece.text.partition("=")
        if equals:
            first = (piece._replace(text=rest),) if rest else ()
            return first + word[index + 1 :]
    return ()


def split_at_blanks(value: Value) -> Iterator[Piece]:
    """What a value becomes outside quotes."""
    for piece in value:
        if piece.doubt and not piece.text:
            yield piece
        for run in _RUNS.finditer(piece.text):
            if run["blank"]:
                yield BREAK
            else:
                yield piece._replace(text=run[0], may_split=UNKNOWN in run[0])


class Code:
    """Text to be read as commands: a file, or the value that `eval` or `bash -c` is given."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self._pieces = tuple(piece for piece in pieces if piece.text)
        self._ends = list(accumulate(len(piece.text) for piece in self._pieces))
        self.text = text_of(self._pieces)

    def cut(self, start: int, end: int) -> Iterator[Piece]:
        """The pieces of `text[start:end]`, each with its own line and cause."""
        index = bisect_right(self._ends, start)
        while start < end:
            stop = min(end, self._ends[index])
            yield self._pieces[index]._replace(text=self.text[start:stop])
            start = stop
            index += 1

    def line(self, offset: int) -> int:
        """The line of the file that a character of `text` came from."""
        index = min(bisect_right(self._ends, offset), len(self._pieces) - 1)
        return self._pieces[index].line


class Budget:
    """Stops a script whose variables, functions or brackets multiply beyond any real use."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._values = 0
        self._characters = 0
        self._depth = 0

    def error(self, problem: str, line: int) -> ConfigError:
        """The refusal of the whole script."""
        return ConfigError(problem, source=f"{self._file}:{line}" if line else self._file)

    def spend(self, line: int, values: int = 1, characters: int = 0) -> None:
        """Counts work that is done for a line."""
        self._values += values
        self._characters += characters
        if self._values > limits.VALUES or self._characters > 2 * limits.CONFIG_BYTES:
            raise self.error(
                f"Expands to more than {limits.VALUES:,} values or "
                f"{2 * limits.CONFIG_BYTES:,} characters. Keep only the command that trains",
                line,
            )

    def take(self, pieces: Iterable[Piece], line: int) -> Value:
        """The pieces as a value, counted as they come."""
        taken = []
        for piece in pieces:
            self.spend(line, characters=len(piece.text))
            taken.append(piece)
        return tuple(taken)

    @contextmanager
    def deeper(self, line: int) -> Iterator[None]:
        """For one more level of brackets, blocks or calls."""
        if self._depth >= limits.NESTING:
            problem = f"Nests more than {limits.NESTING} levels. Keep only the command that trains"
            raise self.error(problem, line)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
