"""The rounding of a format that strips trailing zeros, such as `%.4g` or `round(x, 5)`.

It shows only in the column as a whole, where the longest numbers reach its limit.
"""

from typing import NamedTuple

import numpy as np

from lingsched.logs.digits import Powers, half_unit
from lingsched.logs.table import Floats

_FULL_DIGITS = 16
_FLOAT32_DIGITS = range(7, 10)
_SAMPLE = 200
_DIGITS_OF_ROUND_VALUES = 6  # As `%g` writes, the shortest format that nobody has to ask for.
_FEWEST_USUAL_DIGITS = 3
_MOST_LOST_OF_A_PEAK = 0.04
"""Nobody logs with a format that can move the highest rate by this share, unless by oversight."""


class Rounding(NamedTuple):
    """A column's rounding.

    Attributes:
        bounds: How far the true value can be from each number.
        doubt: What was assumed, if the text cannot tell. It follows the column's name.
        possible: If the numbers may be round or may be rounded, the bounds in the second case.
    """

    bounds: Floats
    doubt: str = ""
    possible: Floats | float = 0


def of_column(values: Floats, last: Powers, first: Powers) -> Rounding:
    """The rounding of finite numbers, by the powers of ten of their last and first digits."""
    is_zero = values == 0
    if is_zero.all():
        return Rounding(np.zeros(len(values)))
    counts = np.where(is_zero, 0, first - last + 1)
    most_digits = int(counts.max())
    if most_digits >= _FULL_DIGITS:
        return Rounding(np.zeros(len(values)))

    bounds, doubt, _ = _by_either_limit(values, last, first, counts)
    if most_digits >= _DIGITS_OF_ROUND_VALUES or _shows_rounding(values, bounds, most_digits):
        return Rounding(bounds, doubt)

    doubt = f"has at most {most_digits} significant digit{'s' if most_digits > 1 else ''}"
    doubt += ", and its text cannot tell round values from rounded ones"
    if most_digits >= _FEWEST_USUAL_DIGITS and not _is_on_long_lines(values):
        return Rounding(bounds, f"{doubt}. They are taken as rounded", bounds)
    bounds = np.where(is_zero, 0, half_unit(first - _DIGITS_OF_ROUND_VALUES + 1))
    doubt += f". They are taken as exact to {_DIGITS_OF_ROUND_VALUES} digits"
    return Rounding(bounds, doubt, _at_usual_limits(values, last, first, most_digits))


def _at_usual_limits(values: Floats, last: Powers, first: Powers, most_digits: int) -> Floats:
    """The widest rounding that writes these numbers, and that someone would choose for them."""
    is_zero = values == 0
    bounds = np.where(is_zero, 0, half_unit(first - max(most_digits, _FEWEST_USUAL_DIGITS) + 1))
    by_digits = np.where(is_zero, 0, half_unit(first - most_digits + 1))
    by_decimals = half_unit(last[~is_zero].min())
    for wider in (by_digits, by_decimals):
        if wider.max() < _MOST_LOST_OF_A_PEAK * np.abs(values).max():
            bounds = np.maximum(bounds, wider)
    return bounds


def _by_either_limit(values: Floats, last: Powers, first: Powers, counts: Powers) -> Rounding:
    """The rounding to as many digits, or else decimals, as the longest numbers have."""
    is_zero = values == 0
    most_digits, finest = int(counts.max()), last[~is_zero].min()
    last_by_digits = first - most_digits + 1
    bounds, doubt = np.where(is_zero, 0, half_unit(last_by_digits)), ""
    is_float32 = most_digits in _FLOAT32_DIGITS and _is_short_float32(values)
    # Under the other limit, each of these would have had room for one more digit than it has.
    unlike_decimals = (last_by_digits > finest) & ~is_zero
    unlike_digits = (last_by_digits < finest) & ~is_zero
    if is_float32:
        unlike_decimals |= counts > _FLOAT32_DIGITS[0]  # Few so long are a float32's by chance.
    if not _are_too_many_for_chance(values[unlike_decimals]):
        bounds = np.maximum(bounds, half_unit(finest))
        if _are_too_many_for_chance(values[unlike_digits]):
            bounds[:] = half_unit(finest)
        elif unlike_decimals.any() or unlike_digits.any():
            doubt = (
                f"may be rounded to {most_digits} significant digits or to {-finest} decimals. "
                "The wider is taken"
            )
    if is_float32:
        spacings = np.spacing(np.abs(values).astype(np.float32)).astype(np.float64)
        bounds = np.maximum(bounds, np.minimum(spacings / 2, half_unit(last)))
    return Rounding(bounds, doubt)


def _are_too_many_for_chance(values: Floats) -> bool:
    """Seven numbers that all lack their last digit, as one in ten does, are no accident."""
    return len(np.unique(values[:: len(values) // _SAMPLE + 1])) >= 7


def _is_short_float32(values: Floats) -> bool:
    """Whether each number is the shortest text for some float32, as NumPy and Keras print one."""
    if np.abs(values).max() >= 1e38:
        return False
    sample = values[:: len(values) // _SAMPLE + 1]
    return all(float(str(np.float32(value))) == value for value in sample)


def _bends(values: Floats) -> Floats:
    """By how much the slope changes at each inner row. It is 0 along an exact line."""
    with np.errstate(over="ignore", invalid="ignore"):
        bends = np.abs(np.diff(values, 2))
    return np.where(bends > 1e-9 * np.abs(values[1:-1]), bends, 0)


def _shows_rounding(values: Floats, bounds: Floats, most_digits: int) -> bool:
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


def _is_on_long_lines(values: Floats) -> bool:
    """Whether so many rows lie on exact slopes that rounding would have shown among them."""
    is_sloped = values[2:] != values[1:-1]
    bends = _bends(values)
    on_slopes, corners = np.count_nonzero(is_sloped & (bends == 0)), np.count_nonzero(bends)
    return bool(on_slopes >= 50 and corners <= 8)
