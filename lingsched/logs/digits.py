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
_ZERO, _POINT, _MINUS, _PLUS, _E, _COMMA = b"0.-+e,"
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
    return of_list(",".join([*texts, ""]).encode())


def of_list(numbers: bytes) -> Digits:
    """The digits of bare numbers, each of which a comma ends."""
    data = np.frombuffer(numbers, np.uint8)
    # Backwards from its comma, a number's marks are the exponent's sign, the `e` and the point.
    marks = np.flatnonzero(data - np.uint8(_ZERO) > 9)
    characters = data.take(marks)
    commas = np.flatnonzero(characters == _COMMA)
    signs = characters.take(commas - 1)
    is_signed = (signs == _MINUS) | (signs == _PLUS)
    has_exponent = (characters.take(commas - 1 - is_signed) | _TO_LOWER_CASE) == _E
    after_mantissas = commas - has_exponent - (has_exponent & is_signed)
    ends = marks.take(after_mantissas)
    has_point = characters.take(after_mantissas - 1) == _POINT
    decimals = (ends - marks.take(after_mantissas - 1) - 1).astype(np.int16) * has_point

    such = np.flatnonzero(has_exponent)
    number_ends = marks.take(commas[such])
    widths = number_ends - ends[such] - 1 - is_signed[such]
    last = -decimals
    for place in range(min(widths.max(initial=0), _EXPONENT_DIGITS)):
        value = (data.take(number_ends - 1 - place).astype(np.int16) - _ZERO) * (widths > place)
        last[such] += np.where(signs[such] == _MINUS, -value, value) * 10**place

    # Python writes `1.0` and Java `1.0E-4` for want of other digits, but `1.0e-04` is C's `%.1e`.
    has_room = decimals > 1
    has_room[such] |= (decimals[such] == 1) & (widths > 1)
    return Digits(last, has_exponent, has_room & (data.take(ends - 1) == _ZERO))
