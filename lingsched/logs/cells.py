"""Reads the text of one cell: a number as people and programs write it, a list, or a gap."""

import re

import numpy as np
from numpy.typing import NDArray

from lingsched.logs.digits import LONGEST_NUMBER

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
    if len(text) > LONGEST_NUMBER:
        return None
    if BARE_NUMBER.fullmatch(text):
        return text
    # A spreadsheet marks a number that it keeps as text with an apostrophe.
    text = _WRAPPED.sub(r"\1", text).strip().strip("[]' ")
    text = text.replace("\u2212", "-").replace(",", ".")
    text = re.sub(r"(\d)(?:_(?=\d))?", lambda match: str(int(match[1])), text)  # As `float` allows.
    return text if BARE_NUMBER.fullmatch(text) else None


def parse_all(lines: bytes) -> NDArray[np.float64]:
    """The bare number in each line.

    Raises:
        ValueError: A line holds something else.
    """
    # `loadtxt` pays for each line, so it gets all the cells as one. It is faster with integers.
    dtype = np.int64 if lines.replace(b"\n", b"").isdigit() else np.float64
    as_one_line = lines.replace(b"\n", b",").decode() + "0"  # It would skip an empty line.
    return np.loadtxt([as_one_line], dtype, delimiter=",")[:-1].astype(np.float64)


def is_list(text: str) -> bool:
    """Whether the cell is in brackets."""
    return text.lstrip().startswith(("[", "(")) and text.rstrip().endswith(("]", ")"))


def items(text: str) -> list[str]:
    """The entries of a list such as `get_last_lr` gives. Any other cell is its one entry."""
    text = text.strip()
    if not is_list(text):
        return [text]
    return _WRAPPED.sub(r"\1", text[1:-1]).rstrip(", ").split(",")
