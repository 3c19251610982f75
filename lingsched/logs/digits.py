"""Measures how numbers are written, a whole column at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LONGEST_NUMBER = 400
"""Characters. It is room for any float64 without an exponent."""

Powers = NDArray[np.int16]

_LOWEST_POWER, _HIGHEST_POWER = -330, 308
_HALF_UNITS = np.array([float(f"5e{n - 1}") for n in range(_LOWEST_POWER, _HIGHEST_POWER + 1)])

_EXPONENT_DIGITS = 3
_ZERO, _POINT, _MINUS, _PLUS, _E, _NEWLINE = b"0.-+e\n"
_TO_LOWER_CASE = 0x20


class Digits(NamedTuple):
    """What the text of each number shows beyond its value.

    Attributes:
        last: The power of ten of its last digit: -6 for `0.000025` and for `2.5e-05`.
        has_exponent: Whether it is written with one.
        is_padded: Whether it ends in a zero that only a format of fixed width would write.
    """

    last: NDArray[np.int16]
    has_exponent: NDArray[np.bool_]
    is_padded: NDArray[np.bool_]

    def at(self, chosen: NDArray[Any] | slice) -> "Digits":
        """Those of some of the numbers."""
        return Digits(self.last[chosen], self.has_exponent[chosen], self.is_padded[chosen])


def half_unit(powers: Powers | np.int16) -> NDArray[np.float64]:
    """The most that rounding moves a number whose last digit has each of these powers of ten."""
    return _HALF_UNITS.take(powers - _LOWEST_POWER, mode="clip")


def of_texts(texts: Sequence[str]) -> Digits:
    """The digits of bare numbers in ASCII."""
    return of_lines("\n".join([*texts, ""]).encode())


def of_lines(lines: bytes) -> Digits:
    """The digits of bare numbers, each of which a line break ends."""
    data = np.frombuffer(lines, np.uint8)
    ends = np.flatnonzero(data == _NEWLINE)
    mantissa_ends = _positions((data | _TO_LOWER_CASE) == _E, ends)
    points = _positions(data == _POINT, ends)
    decimals = np.maximum(mantissa_ends - points - 1, 0)

    signs = data.take(mantissa_ends + 1, mode="clip")
    exponent_widths = ends - mantissa_ends - 1 - ((signs == _MINUS) | (signs == _PLUS))
    exponents = np.zeros(len(ends), np.int16)
    for place in range(min(exponent_widths.max(initial=0), _EXPONENT_DIGITS)):
        digit = data.take(ends - (place + 1), mode="clip").astype(np.int16) - _ZERO
        exponents += digit * (exponent_widths > place) * 10**place
    exponents[signs == _MINUS] *= -1

    # Python writes `1.0` and Java `1.0E-4` for want of other digits, but `1.0e-04` is C's `%.1e`.
    has_room = (decimals > 1) | ((decimals == 1) & (exponent_widths > 1))
    is_padded = has_room & (data.take(mantissa_ends - 1) == _ZERO)
    last = exponents - np.minimum(decimals, LONGEST_NUMBER).astype(np.int16)
    return Digits(last, mantissa_ends < ends, is_padded)


def _positions(is_character: NDArray[np.bool_], ends: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where each number has a character that it can have only once, or else where it ends."""
    found = np.flatnonzero(is_character)
    if len(found) == len(ends):
        return found
    positions = ends.copy()
    positions[np.searchsorted(ends, found)] = found
    return positions
