"""Measures how numbers are written, a whole column at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LONGEST_NUMBER = 400
"""Characters. It is room for any float64 without an exponent, and it bounds the search below."""

Powers = NDArray[np.int16]

_LOWEST_POWER, _HIGHEST_POWER = -330, 308
_HALF_UNITS = np.array([float(f"5e{n - 1}") for n in range(_LOWEST_POWER, _HIGHEST_POWER + 1)])

_LONGEST_EXPONENT = len("e-308")
_ZERO, _POINT, _MINUS, _PLUS, _E = b"0.-+e"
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
    data = np.frombuffer("\n".join([*texts, ""]).encode(), np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    return of_spans(data, np.append(0, ends + 1)[:-1], ends)


def of_spans(data: NDArray[np.uint8], starts: NDArray[np.intp], ends: NDArray[np.intp]) -> Digits:
    """The digits of the bare numbers at `data[start:end]`."""
    mantissa_ends = _mantissa_ends(data, starts, ends)
    has_exponent = mantissa_ends < ends
    decimals = _decimals(data, starts, mantissa_ends)
    exponents, exponent_widths = _exponents(data, mantissa_ends, ends)
    # Python writes `1.0` and Java `1.0E-4` for want of other digits, but `1.0e-04` is C's `%.1e`.
    has_room = (decimals > 1) | ((decimals == 1) & (exponent_widths > 1))
    is_padded = has_room & (data.take(mantissa_ends - 1) == _ZERO)
    return Digits(exponents - decimals, has_exponent, is_padded)


def _mantissa_ends(
    data: NDArray[np.uint8], starts: NDArray[np.intp], ends: NDArray[np.intp]
) -> NDArray[np.intp]:
    lengths = (ends - starts).astype(np.int16)
    tails = np.zeros(len(ends), np.int16)
    for tail in range(2, _LONGEST_EXPONENT + 1):
        is_e = (data.take(ends - tail, mode="clip") | _TO_LOWER_CASE) == _E
        tails[is_e & (lengths > tail)] = tail
    return ends - tails


def _decimals(
    data: NDArray[np.uint8], starts: NDArray[np.intp], ends: NDArray[np.intp]
) -> NDArray[np.int16]:
    lengths = (ends - starts).astype(np.int16)
    # Nearly every rate has its point after one digit, so only the others are searched.
    is_found = (data.take(starts + 1, mode="clip") == _POINT) & (lengths > 1)
    decimals: NDArray[np.int16] = (lengths - 2) * is_found
    unsure = np.flatnonzero(~is_found)
    offset = 0
    while len(unsure):
        is_point = data[starts[unsure] + offset] == _POINT
        offset += 1
        decimals[unsure[is_point]] = lengths[unsure[is_point]] - offset
        unsure = unsure[~is_point & (lengths[unsure] > offset)]
    return decimals


def _exponents(
    data: NDArray[np.uint8], starts: NDArray[np.intp], ends: NDArray[np.intp]
) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    """The value of each text such as `e-05`, and how many digits it has. Both are 0 if empty."""
    signs = data.take(starts + 1, mode="clip")
    is_signed = (signs == _MINUS) | (signs == _PLUS)
    widths = np.maximum((ends - starts).astype(np.int16) - 1 - is_signed, 0)
    exponents = np.zeros(len(ends), np.int16)
    for place in range(widths.max(initial=0)):
        digit = data.take(ends - (place + 1), mode="clip").astype(np.int16) - _ZERO
        exponents += digit * (widths > place) * 10**place
    return np.where(signs == _MINUS, -exponents, exponents), widths
