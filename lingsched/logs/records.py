"""The text of a log as it is streamed."""

import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

Progress = Callable[[float], None]
"""Is told now and then the share of a log that has been read, from 0 to 1."""


class Block(NamedTuple):
    """Whole lines of a log. Only the last line of the last block may lack its line break.

    Attributes:
        first_line: The number of the first in the file, from 1.
        text: The lines.
    """

    first_line: int
    text: str


def lines(blocks: Iterable[Block]) -> Iterator[tuple[int, str]]:
    """The number and the text of each line, with its line break if it has one."""
    for first_line, text in blocks:
        # `str.splitlines` would also split at characters that may stand in a cell.
        yield from enumerate(io.StringIO(text), first_line)


def leave_out_last_line(place: str, problem: str) -> None:
    """Warns of a line that its writer has not finished. `problem` follows the word `it`."""
    warnings.warn(f"{place}: the last line is left out: it {problem}", stacklevel=3)
