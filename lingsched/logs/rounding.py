"""Works out from a column's text how far its format can have moved each number.

A format of fixed width shows itself by trailing zeros. One that strips them, such as `%.4g` or
`round(x, 5)`, shows only in the column as a whole, where the longest numbers reach its limit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lingsched.logs.digits import Digits

_Floats = NDArray[np.float64]
_Powers = NDArray[np.int16]
_Mask = NDArray[np.bool_]

_LOWEST_POWER, _HIGHEST_POWER = -330, 308
_HALF_UNITS = np.array([float(f"5e{n - 1}") for n in range(_LOWEST_POWER, _HIGHEST_POWER + 1)])

_FULL_DIGITS = 16
_FLOAT32_DIGITS = range(7, 10)
_SAMPLE = 200
_DIGITS_OF_ROUND_VALUES = 6  # As `%g` writes, the shortest format that nobody has to ask for.
_FEWEST_USUAL_DIGITS = 3
_EXPONENT_BELOW = 1e-4  # Where `repr` and `%g` change their notation.


class Rounding(NamedTuple):
    """A column's rounding.

    Attributes:
        bounds: How far the true value can be from each number.
        doubt: What was assumed, if the text cannot tell. It follows the column's name.
    """

    bounds: _Floats
    doubt: str = ""


def of_column(values: _Floats, digits: Digits, decimals: int | None = None) -> Rounding:
    """The rounding of numbers that are in the order of their steps.

    >>> from lingsched.logs.digits import of_texts
    >>> of_column(np.array([5e-5, 1.3e-5]), of_texts(["0.000050", "0.000013"])).bounds.tolist()
    [5e-07, 5e-07]

    Args:
        values: The numbers.
        digits: How each is written.
        decimals: How many the tool is known to round to. The text can prove that wrong.
    """
    is_finite = np.isfinite(values)
    if not is_finite.all():
        bounds = np.zeros(len(values))
        bounds[is_finite], doubt = of_column(values[is_finite], digits.at(is_finite), decimals)
        return Rounding(bounds, doubt)
    if decimals is not None and (digits.last >= -decimals).all():
        return Rounding(np.full(len(values), _half_unit(np.array(-decimals))))

    first = _first_digits(values)
    is_fixed = _has_fixed_width(values, digits, first)
    doubt = ""
    if not is_fixed.any():
        if not _has_one_unusual_width(values, digits, first):
            return _of_stripped(values, digits.last, first)
        is_fixed[:] = True
        doubt = "has no trailing zero to prove a fixed width. It is taken as rounded as it stands"
    bounds = _half_unit(digits.last)
    bounds[(values == 0) & digits.has_exponent] = 0  # Nothing but 0 is written as `0.000e+00`.
    rest = ~is_fixed
    if rest.any():
        bounds[rest], doubt = _of_stripped(values[rest], digits.last[rest], first[rest])
    return Rounding(bounds, doubt)


def _half_unit(powers: _Powers | np.int16) -> _Floats:
    return _HALF_UNITS.take(powers - _LOWEST_POWER, mode="clip")


def _first_digits(values: _Floats) -> _Powers:
    """The power of ten of each number's first digit."""
    sizes = np.maximum(np.abs(values), np.finfo(np.float64).tiny)
    # Without the nudge, the logarithm of a power of ten could fall just short of its integer.
    return np.floor(np.log10(sizes) + 1e-13).astype(np.int16)


def _has_fixed_width(values: _Floats, digits: Digits, first: _Powers) -> _Mask:
    """Which numbers are as wide as one with a trailing zero, in the same notation."""
    is_fixed = np.zeros(len(values), bool)
    if not digits.is_padded.any():
        return is_fixed
    for has_exponent, widths in [(False, digits.last), (True, first - digits.last)]:
        is_such = digits.has_exponent == has_exponent
        proofs = is_such & digits.is_padded
        if proofs.any():
            is_fixed |= is_such & np.isin(widths, np.unique(widths[proofs]))
    return is_fixed


def _has_one_unusual_width(values: _Floats, digits: Digits, first: _Powers) -> bool:
    """Whether all are as wide as `0.000025` or `2.5e-03`, which `repr` would write otherwise."""
    has_exponent = digits.has_exponent.any()
    if has_exponent != digits.has_exponent.all() or not values.any():
        return False
    counts = (first - digits.last + 1)[values != 0]
    widths = counts if has_exponent else digits.last[values != 0]
    is_unusual = (np.abs(values[values != 0]) >= _EXPONENT_BELOW) == has_exponent
    return bool(np.ptp(widths) == 0 and counts.max() > 1 and is_unusual.any())


def _of_stripped(values: _Floats, last: _Powers, first: _Powers) -> Rounding:
    is_zero = values == 0
    if is_zero.all():
        return Rounding(np.zeros(len(values)))
    counts = np.where(is_zero, 0, first - last + 1)
    most_digits = int(counts.max())
    if most_digits >= _FULL_DIGITS:
        return Rounding(np.zeros(len(values)))

    bounds, doubt = _by_either_limit(values, last, first, counts)
    if most_digits >= _DIGITS_OF_ROUND_VALUES or _shows_rounding(values, bounds, most_digits):
        return Rounding(bounds, doubt)

    doubt = f"has at most {most_digits} significant digit{'s' if most_digits > 1 else ''}"
    doubt += ", and its text cannot tell round values from rounded ones"
    if most_digits >= _FEWEST_USUAL_DIGITS and not _is_on_long_lines(values):
        return Rounding(bounds, f"{doubt}. They are taken as rounded")
    bounds = np.where(is_zero, 0, _half_unit(first - _DIGITS_OF_ROUND_VALUES + 1))
    return Rounding(bounds, f"{doubt}. They are taken as exact to {_DIGITS_OF_ROUND_VALUES} digits")


def _by_either_limit(values: _Floats, last: _Powers, first: _Powers, counts: _Powers) -> Rounding:
    """The rounding to as many digits, or else decimals, as the longest numbers have."""
    is_zero = values == 0
    most_digits, finest = int(counts.max()), last[~is_zero].min()
    last_by_digits = first - most_digits + 1
    bounds, doubt = np.where(is_zero, 0, _half_unit(last_by_digits)), ""
    is_float32 = most_digits in _FLOAT32_DIGITS and _is_short_float32(values)
    # Under the other limit, each of these would have had room for one more digit than it has.
    unlike_decimals = (last_by_digits > finest) & ~is_zero
    unlike_digits = (last_by_digits < finest) & ~is_zero
    if is_float32:
        unlike_decimals |= counts > _FLOAT32_DIGITS[0]  # Few so long are a float32's by chance.
    if not _are_too_many_for_chance(values[unlike_decimals]):
        bounds = np.maximum(bounds, _half_unit(finest))
        if _are_too_many_for_chance(values[unlike_digits]):
            bounds[:] = _half_unit(finest)
        elif unlike_decimals.any() or unlike_digits.any():
            doubt = (
                f"may be rounded to {most_digits} significant digits or to {-finest} decimals. "
                "The wider is taken"
            )
    if is_float32:
        spacings = np.spacing(np.abs(values).astype(np.float32)).astype(np.float64)
        bounds = np.maximum(bounds, np.minimum(spacings / 2, _half_unit(last)))
    return Rounding(bounds, doubt)


def _are_too_many_for_chance(values: _Floats) -> bool:
    """Seven numbers that all lack their last digit, as one in ten does, are no accident."""
    return len(np.unique(values[:: len(values) // _SAMPLE + 1])) >= 7


def _is_short_float32(values: _Floats) -> bool:
    """Whether each number is the shortest text for some float32, as NumPy and Keras print one."""
    if np.abs(values).max() >= 1e38:
        return False
    sample = values[:: len(values) // _SAMPLE + 1]
    return all(float(str(np.float32(value))) == value for value in sample)


def _bends(values: _Floats) -> _Floats:
    """By how much the slope changes at each inner row. It is 0 along an exact line."""
    with np.errstate(over="ignore", invalid="ignore"):
        bends = np.abs(np.diff(values, 2))
    return np.where(bends > 1e-9 * np.abs(values[1:-1]), bends, 0)


def _shows_rounding(values: _Floats, bounds: _Floats, most_digits: int) -> bool:
    """Whether the numbers are such as no plan with round settings gives."""
    # A rate that is held for each epoch has equal treads. A rounded line's first is half as long.
    treads = np.diff(np.flatnonzero(values[1:] != values[:-1]), prepend=-1)
    if len(treads) > 1 and treads.min() > 2 and np.ptp(treads) <= 1 and values[-1] != 0:
        return False
    bends = _bends(values)
    units = 2 * np.minimum(bounds[:-2], bounds[2:])
    # A rounded line or curve wobbles by one in its last digit, more often than a plan has corners.
    wobbles = np.count_nonzero((bends > 0) & (bends < 1.5 * units))
    is_curve = most_digits > 1 and 2 * np.count_nonzero(bends) > len(bends)
    if wobbles > 4 or (is_curve and len(np.unique(values)) > 6):
        return True
    # A rate that drops from one level to 0 and stays there has only become too small to show.
    is_level = values[:-1] == values[1:]
    drops_to_zero = is_level[:-2] & (values[1:-2] != 0) & (values[2:-1] == 0) & is_level[2:]
    return bool(drops_to_zero.any() and bounds[values == 0].min() <= 5e-5)


def _is_on_long_lines(values: _Floats) -> bool:
    """Whether so many rows lie on exact slopes that rounding would have shown among them."""
    is_sloped = values[2:] != values[1:-1]
    bends = _bends(values)
    on_slopes, corners = np.count_nonzero(is_sloped & (bends == 0)), np.count_nonzero(bends)
    return bool(on_slopes >= 50 and corners <= 8)
