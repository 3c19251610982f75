"""Shell values that may be only partly known, with the source line of each piece."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from lingsched.limits import Budget

UNKNOWN = "\ufffc"
"""A placeholder character for text that only running the script would reveal."""

_MAX_ASSUMPTIONS = 8
_RUNS = re.compile(r"(?P<blank>[ \t\n]+)|[^ \t\n]+")


class Piece(NamedTuple):
    """A substring of a value, with its origin and how certain it is.

    Attributes:
        text: The characters, or `UNKNOWN`.
        line: The line that they are written on.
        cause: Why they are unknown, or may be absent. Empty if they are certain.
        assumption: What was assumed for them, such as a variable's default.
        name: For `UNKNOWN`, the variable or command that it stands for, as written.
        is_input: Whether it is unknown because it comes from the script's caller.
        derived_from: For `UNKNOWN`, the text that it is computed from, as far as that is known.
        may_split: For `UNKNOWN`, whether it may expand to several words, as it can outside quotes.
    """

    text: str
    line: int
    cause: str = ""
    assumption: str = ""
    name: str = ""
    is_input: bool = False
    derived_from: str = ""
    may_split: bool = False


Value: TypeAlias = tuple[Piece, ...]

WORD_BREAK = Piece(" ", 0)
"""Ends a word even in quotes, as between the items of an array. Compare it with `is`."""


def unknown(name: str, reason: str, line: int, *, is_input: bool = False) -> Value:
    """Returns an unknown value for `name`. `reason` continues a sentence that begins with it."""
    return (Piece(UNKNOWN, line, f"{name} {reason}", name=name, is_input=is_input),)


def to_text(value: Value) -> str:
    """Returns the characters of a value, whether or not they are certain."""
    return "".join(piece.text for piece in value)


def first_cause(value: Iterable[Piece]) -> str:
    """Returns why a value is uncertain, or "" if it is certain."""
    return next((piece.cause for piece in value if piece.cause), "")


def join_assumptions(value: Iterable[Piece]) -> str:
    """Returns the distinct assumptions behind a value as one string, which may be empty."""
    assumptions = (
        text for piece in value if piece.assumption for text in piece.assumption.split("; ")
    )
    return "; ".join(list(dict.fromkeys(assumptions))[:_MAX_ASSUMPTIONS])


def mark_uncertain(value: Iterable[Piece], cause: str) -> Value:
    """Returns the same value, marked as possibly absent because of `cause`."""
    return tuple(
        piece if piece is WORD_BREAK or piece.cause else piece._replace(cause=cause)
        for piece in value
    )


def merge_alternatives(options: Sequence[Value], cause: str) -> Value:
    """Returns a value that may be any of `options`. Their common prefix and suffix stay certain."""
    # Most branches of a `case` leave a variable as it was, and each copy would multiply its size.
    options = list(dict.fromkeys(options))
    head = _common_prefix(options)
    tail = _common_prefix([option[len(head) :][::-1] for option in options])[::-1]
    middles = [option[len(head) : len(option) - len(tail)] for option in options]
    return (*head, *mark_uncertain(join_words(filter(None, middles)), cause), *tail)


def _common_prefix(options: Sequence[Value]) -> Value:
    count = 0
    for first, *others in zip(*options, strict=False):
        if any(other != first for other in others):
            break
        count += 1
    return options[0][:count]


def join_words(items: Iterable[Value]) -> Value:
    """Joins words into one value, which is how an array is stored."""
    return tuple(piece for item in items for piece in (WORD_BREAK, *item))[1:]


def split_words(value: Iterable[Piece]) -> list[Value]:
    """The inverse of `join_words`."""
    words: list[list[Piece]] = [[]]
    for piece in value:
        if piece is WORD_BREAK:
            words.append([])
        else:
            words[-1].append(piece)
    return [tuple(word) for word in words if word]


def after_equals(word: Value) -> Value:
    """Returns what follows the first `=` in a word such as `LR=1e-4` or `--lr=1e-4`."""
    for index, piece in enumerate(word):
        _, equals, rest = piece.text.partition("=")
        if equals:
            first = (piece._replace(text=rest),) if rest else ()
            return first + word[index + 1 :]
    return ()


def split_at_whitespace(value: Value) -> Iterator[Piece]:
    """Applies the shell's word splitting, as for a value outside quotes."""
    for piece in value:
        if piece.assumption and not piece.text:
            yield piece
        for run in _RUNS.finditer(piece.text):
            if run["blank"]:
                yield WORD_BREAK
            else:
                yield piece._replace(text=run[0], may_split=UNKNOWN in run[0])


def collect(budget: Budget, pieces: Iterable[Piece], line: int) -> Value:
    """Builds a value from lazily expanded pieces, charging each to `budget` as it arrives."""
    collected = []
    for piece in pieces:
        budget.spend(line, characters=len(piece.text))
        collected.append(piece)
    return tuple(collected)


class Code:
    """Text to parse as commands: a file, or the argument of `eval` or `bash -c`."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self._pieces = tuple(piece for piece in pieces if piece.text)
        self._ends = list(accumulate(len(piece.text) for piece in self._pieces))
        self.text = to_text(self._pieces)

    def slice(self, start: int, end: int) -> Iterator[Piece]:
        """Yields the pieces of `text[start:end]`, each with its own line and cause."""
        index = bisect_right(self._ends, start)
        while start < end:
            stop = min(end, self._ends[index])
            yield self._pieces[index]._replace(text=self.text[start:stop])
            start = stop
            index += 1

    def line(self, offset: int) -> int:
        """Returns the line of the file that a character of `text` came from."""
        index = min(bisect_right(self._ends, offset), len(self._pieces) - 1)
        return self._pieces[index].line
