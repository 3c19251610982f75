"""Reads the text of one cell: a number as people and programs write it, a list, or a gap."""

import re

import numpy as np
from numpy.typing import NDArray

from lingsched.logs import digits
from lingsched.logs.digits import Digits

_TO_COMMAS = bytes.maketrans(b"\n\t;| ", b",,,,,")
BARE_NUMBER = re.compile(
    r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?|nan|inf|infinity)", re.IGNORECASE | re.ASCII
)

# NaN is not among them: it is a value, and often a fault.
_GAPS = frozenset(["", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "\u2013", "\u2014"])

# Such as `tensor(0.001, device='cuda:0')`, `np.float64(0.001)` and `tf.Tensor(0.001, shape=())`.
_WRAPPED = re.compile(
    r"(?:\w+\.)?(?:tensor|array|float\d*|int\d*)\(\s*\[?([^\s,()\[\]]+)\]?"
    r"(?:,\s*\w+=(?:\(\)|[^,()])*)*\)",
    re.IGNORECASE,
)


def is_gap(text: str) -> bool:
    """Whether the cell says that there is no value."""
    return text.strip().lower() in _GAPS


def bare_number(text: str) -> str | None:
    """The cell's number as `float` reads it, with its digits unchanged. None if it holds none."""
    if len(text) > digits.LONGEST_NUMBER:
        return None
    if BARE_NUMBER.fullmatch(text):
        return text
    if text.isalpha() and text.isascii():
        return None  # A column of words may be long, and what follows is slow.
    # A spreadsheet marks a number that it keeps as text with an apostrophe.
    text = _WRAPPED.sub(r"\1", text).strip().strip("[]' ")
    text = text.replace("\u2212", "-").replace(",", ".")
    text = re.sub(r"(\d)(?:_(?=\d))?", lambda match: str(int(match[1])), text)  # As `float` allows.
    return text if BARE_NUMBER.fullmatch(text) else None


def parse_numbers(text: bytes, separators: bytes) -> tuple[NDArray[np.float64], Digits] | None:
    """The value and the digits of each cell, or None unless each is a bare number.

    Args:
        text: The cells, each with a separator after it.
        separators: Those that it must have, in order.
    """
    if not text or text.translate(None, b"0123456789.eE+-") != separators:
        return None
    numbers = text.translate(_TO_COMMAS)
    try:
        # `loadtxt` pays for each line, so it gets all the cells as one. An empty one is an error.
        values = np.loadtxt([numbers.decode() + "0"], delimiter=",")[:-1]
    except ValueError:
        return None
    return values, digits.of_list(numbers)


def is_list(text: str) -> bool:
    """Whether the cell is in brackets."""
    return text.lstrip().startswith(("[", "(")) and text.rstrip().endswith(("]", ")"))


def items(text: str) -> list[str]:
    """The entries of a list such as `get_last_lr` gives. Any other cell is its one entry."""
    text = text.strip()
    if not is_list(text):
        return [text]
    return _WRAPPED.sub(r"\1", text[1:-1]).rstrip(", ").split(",")
