"""Splits Lingvo's `key : value` text into its entries."""

import re
from typing import NamedTuple

from lingsched import limits
from lingsched.errors import ConfigError, reading
from lingsched.hyperparams import literals, paths

_KEY_AND_COLON = re.compile(
    rf"[ \t]*(?P<key>\w[\w.]*(?:\[(?:{paths.INDEX})\][\w.]*)*)[ \t]*:[ \t]*"
)
_LARGE_INDEX = re.compile(r"\[([0-9]{4,18})\]\.")


class Line(NamedTuple):
    """One entry.

    Attributes:
        key: The path. For a line that has none, the line's words.
        text: The value as it is written, or None for a line that has no key.
        source: The file and line, for messages.
    """

    key: str
    text: str | None
    source: str


def split(text: str, file: str = "") -> list[Line]:
    """The entries of a text. A quoted or bracketed value may span lines."""
    with reading(file):
        _check_size(text)
    text = text.removeprefix("\ufeff")
    # Only where every line ends so. Otherwise a carriage return is part of some string.
    if text.count("\r\n") == text.count("\n"):
        text = text.replace("\r\n", "\n")
    lines = []
    start = 0
    number = 1
    while start < len(text):
        source = f"{file}:{number}" if file else f"line {number}"
        end = _line_end(text, start)
        match = _KEY_AND_COLON.match(text, start, end)
        if match:
            with reading(source):
                value, end = _value(text, match.end(), match["key"])
            lines.append(Line(match["key"], value, source))
        else:
            words = text[start:end].strip()
            if words and not words.startswith("#"):
                lines.append(Line(words, None, source))
        number += text.count("\n", start, end) + 1
        start = end + 1
    return lines


def _check_size(text: str) -> None:
    if text.count("\n") > limits.FILE_LINES:
        raise ConfigError(f"is beyond the limit of {limits.FILE_LINES:,} lines. Shorten it")
    if any(int(index) >= limits.PARTS for index in _LARGE_INDEX.findall(text)):
        raise ConfigError(f"has a list beyond the limit of {limits.PARTS:,} entries. Shorten it")


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def _value(text: str, start: int, key: str) -> tuple[str, int]:
    """The value that begins at `start`, and the end of its last line."""
    if text.startswith(("'", '"'), start):
        return _quoted_value(text, start, key)
    if text.startswith(literals.OPENING_BRACKETS, start):
        end = _bracketed_end(text, start)
    else:
        end = _line_end(text, start)
    return text[start:end].strip(), end


def _quoted_value(text: str, start: int, key: str) -> tuple[str, int]:
    quoted = literals.QUOTED.match(text, start)
    if quoted:
        end = _line_end(text, quoted.end())
        rest = text[quoted.end() : end].strip()
        # Anything else after the quote shows that it was another value's opening one.
        if not rest or rest.startswith("#"):
            return quoted[0], end
    raise ConfigError("has a quote that is not closed. Close it at the value's end", key)


def _bracketed_end(text: str, start: int) -> int:
    """The end of the line that closes the brackets, or else of the one before the next key."""
    still_open = 0
    while True:
        end = _line_end(text, start)
        still_open += sum(text.count(bracket, start, end) for bracket in "[({")
        still_open -= sum(text.count(bracket, start, end) for bracket in "])}")
        start = end + 1
        if still_open <= 0 or end == len(text):
            return end
        if _KEY_AND_COLON.match(text, start, _line_end(text, start)):
            return end
