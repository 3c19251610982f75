"""The fast path for delimited text that holds nothing but numbers, as the longest logs do."""

import numpy as np
from numpy.typing import NDArray

from lingsched.logs import digits
from lingsched.logs.digits import Digits
from lingsched.logs.records import Progress
from lingsched.logs.table import Column, Rows

_IN_NUMBERS = b"0123456789.eE+-nNaAif"
_NEWLINE = ord("\n")
_PIECE_CHARACTERS = 2**18  # Small enough that a piece and its offsets stay in the CPU's cache.


class _PlainColumn(Column):
    """One column of pieces of text that have been checked and parsed already."""

    def __init__(self, rows: Rows, pieces: list["_Piece"], index: int) -> None:
        self.rows = rows
        self._pieces = pieces
        self._index = index
        self._values = np.concatenate([piece.values[:, index] for piece in pieces])

    def values(self) -> NDArray[np.float64]:
        return self._values

    def digits(self) -> Digits:
        of_pieces = [piece.digits(self._index) for piece in self._pieces]
        return Digits(*(np.concatenate(parts) for parts in zip(*of_pieces, strict=True)))


class _Piece:
    """Whole lines of bare numbers.

    Raises:
        ValueError: They hold anything else, or a line has another number of cells than `width`.
    """

    def __init__(self, text: str, delimiter: str, width: int) -> None:
        encoded = (text + "\n").encode("ascii")
        separators = encoded.translate(None, _IN_NUMBERS)
        line = (delimiter * (width - 1) + "\n").encode()
        if separators != line * (len(separators) // width):
            raise ValueError("not a rectangle of numbers")
        self._data = np.frombuffer(encoded, np.uint8)
        ends = np.flatnonzero((self._data == _NEWLINE) | (self._data == ord(delimiter)))
        self._lengths = np.diff(ends, prepend=-1) - 1
        if self._lengths.min() == 0 or self._lengths.max() > digits.LONGEST_NUMBER:
            raise ValueError("a gap, or a cell that is too long")
        self._ends = ends.astype(np.int32)
        self._lengths = self._lengths.astype(np.int16)
        self._width = width
        # Given text, `loadtxt` pays for each line, so it gets all the cells as one.
        as_one_line = [text.replace("\n", delimiter)]
        self.values = np.loadtxt(as_one_line, delimiter=delimiter, ndmin=1).reshape(-1, width)

    def digits(self, index: int) -> Digits:
        ends = self._ends[index :: self._width].astype(np.intp)
        return digits.of_spans(self._data, ends - self._lengths[index :: self._width], ends)


def read(
    text: str, start: int, delimiter: str, width: int, progress: Progress
) -> list[Column] | None:
    """The columns of the rows from the offset `start`, or None if they are not all plain."""
    end = len(text)
    while end > start and text[end - 1] == "\n":
        end -= 1
    pieces = []
    while start < end:
        progress(start / end)
        stop = text.find("\n", start + _PIECE_CHARACTERS, end)
        if stop < 0:
            stop = end
        try:
            pieces.append(_Piece(text[start:stop], delimiter, width))
        except ValueError:
            return None
        start = stop + 1
    if not pieces:
        return None
    rows = np.arange(sum(len(piece.values) for piece in pieces))
    return [_PlainColumn(rows, pieces, index) for index in range(width)]
