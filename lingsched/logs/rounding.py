"""Works out from a column's text how far its format can have moved each number.

A format keeps some significant digits, as `%.3g` does, or some decimals, as `round(x, 5)` does. The
longest numbers in a column show the least that it can have kept, and so the widest rounding that is
*possible*. That rounding is also the *likely* one, unless the numbers may simply be round.
"""

from typing import NamedTuple

import numpy as np

from lingsched.logs.digits import Digits, Powers, half_unit
from lingsched.logs.table import Floats, Mask

_FLOAT64_DIGITS = 16
_FLOAT32_DIGITS = 7
_FLOAT32_RANGE = (1e-37, 1e38)
_DIGITS_OF_ROUND_VALUES = 6  # As `%g` writes, the shortest format that nobody has to ask for.
_MIN_USUAL_DIGITS = 3
_SAMPLE_SIZE = 200


class Rounding(NamedTuple):
    """A column's rounding.

    Attributes:
        bounds: How far the true value is likely to be from each number, at most.
        remark: What was assumed, if the text cannot tell. It follows the column's name.
        possible: The bounds under the coarsest format that could have written the column.
    """

    bounds: Floats
    remark: str
    possible: Floats


def of_column(values: Floats, digits: Digits, decimals: int | None = None) -> Rounding:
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
        return _spread(of_column(values[is_finite], digits.at(is_finite), decimals), is_finite)
    if decimals is not None and (digits.last >= -decimals).all():
        bounds = np.full(len(values), half_unit(np.array(-decimals)))
        return Rounding(bounds, "", bounds)

    first = _first_digits(values)
    last_place = half_unit(digits.last)
    last_place[(values == 0) & digits.has_exponent] = 0  # Only 0 is written as `0.000e+00`.
    widths = np.where(digits.has_exponent, first - digits.last, digits.last)
    is_fixed = np.zeros(len(values), bool)
    may_be_fixed = True
    # Keras writes `0.0010` and `9.5000e-04`, so each notation has a width of its own.
    for notation in (digits.has_exponent, ~digits.has_exponent):
        proofs = notation & digits.is_padded & ~_is_bare_zero(values, digits)
        is_fixed |= notation & np.isin(widths, np.unique(widths[proofs]))
        shown = widths[notation & (values != 0)]
        may_be_fixed &= bool((shown == shown[:1]).all())
    rest = ~is_fixed
    bounds, remark, possible = _spread(_stripped(values[rest], digits.last[rest]), rest)
    bounds[is_fixed] = last_place[is_fixed]
    if may_be_fixed:
        possible = np.maximum(possible, np.where(values == 0, 0, last_place))

    if (first - digits.last).max(initial=0) >= _FLOAT32_DIGITS:
        earlier = of_binary(values, printing=last_place)
        bounds, possible = bounds + earlier.bounds, possible + earlier.possible
        remark = earlier.remark or remark
    return Rounding(bounds, remark, np.maximum(possible, bounds))


def of_binary(values: Floats, printing: Floats | float = 0) -> Rounding:
    """The rounding of numbers that were stored in binary, and then moved by up to `printing`.

    That is none, unless they were rounded before they became float32, whose many digits hide it.
    """
    is_finite = np.isfinite(values)
    if not is_finite.all():
        return _spread(of_binary(values[is_finite]), is_finite)
    exact = Rounding(np.zeros(len(values)), "", np.zeros(len(values)))
    # A sample rules out most columns at a small part of the cost.
    shortest = _shortest(_sample(values)) and _shortest(values)
    if shortest is None or not values.any():
        return exact
    errors = np.abs(values - values.astype(np.float32))
    if (errors > printing + np.spacing(np.abs(values))).any():
        return exact
    short, last = shortest
    found = _stripped(short, last)
    if not found.remark:
        return found
    # With no text to suggest a format, short numbers are round rather than rounded to a digit.
    usual = half_unit(_first_digits(short) - _MIN_USUAL_DIGITS + 1)
    return exact._replace(possible=np.minimum(found.possible, usual))


def _stripped(values: Floats, last: Powers) -> Rounding:
    """The rounding by a format that strips trailing zeros, from the power of each last digit."""
    first, is_zero = _first_digits(values), values == 0
    max_digits = int((first - last + 1)[~is_zero].max(initial=0))
    if not 0 < max_digits < _FLOAT64_DIGITS:
        return Rounding(np.zeros(len(values)), "", np.zeros(len(values)))
    by_digits = np.where(is_zero, 0, half_unit(first - max_digits + 1))
    by_decimals = np.full(len(values), half_unit(last[~is_zero].min()))
    possible = np.maximum(by_digits, by_decimals)
    if max_digits >= _FLOAT32_DIGITS and _is_float32_repr(values):
        spacings = np.spacing(np.abs(values).astype(np.float32)).astype(np.float64)
        return Rounding(np.minimum(spacings / 2, half_unit(last)), "", possible)

    # A format is unlikely if it had room for one more digit in many numbers, and never used it.
    bounds, remark = possible, ""
    if _are_too_many_for_chance(values[by_digits > by_decimals]):
        bounds = by_digits
    elif _are_too_many_for_chance(values[(by_digits < by_decimals) & ~is_zero]):
        bounds = by_decimals
    elif (by_digits != by_decimals)[~is_zero].any():
        remark = f"may be rounded to {max_digits} significant digits, or to a number of decimals"
    if max_digits >= _DIGITS_OF_ROUND_VALUES or _shows_rounding(values, bounds, max_digits):
        return Rounding(bounds, remark, possible)

    remark = f"has at most {max_digits} significant digit{'s' if max_digits > 1 else ''}"
    remark += ", and its text cannot tell round values from rounded ones. They are taken as "
    if max_digits >= _MIN_USUAL_DIGITS:
        return Rounding(bounds, remark + "rounded", possible)
    bounds = np.where(is_zero, 0, half_unit(first - _DIGITS_OF_ROUND_VALUES + 1))
    return Rounding(bounds, remark + f"exact to {_DIGITS_OF_ROUND_VALUES} digits", possible)


def _spread(part: Rounding, is_in_part: Mask) -> Rounding:
    """The rounding of a column whose other numbers are exact."""
    bounds, possible = np.zeros((2, len(is_in_part)))
    bounds[is_in_part], remark, possible[is_in_part] = part
    return Rounding(bounds, remark, possible)


def _sample(values: Floats) -> Floats:
    return values[:: len(values) // _SAMPLE_SIZE + 1]


def _first_digits(values: Floats) -> Powers:
    """The power of ten of each number's first digit."""
    # In place, since a new array for each operation would take longer than the arithmetic.
    powers = np.abs(values)
    np.log10(np.maximum(powers, np.finfo(np.float64).tiny, out=powers), out=powers)
    powers += 1e-13  # The logarithm of a power of ten could fall just short of its integer.
    return np.floor(powers, out=powers).astype(np.int16)


def _shortest(values: Floats) -> tuple[Floats, Powers] | None:
    """The shortest number with the same float32 as each, and its last power.

    None if any of those is long, or if float32 cannot hold one of the values.
    """
    sizes = np.abs(values[values != 0])
    if ((sizes < _FLOAT32_RANGE[0]) | (sizes > _FLOAT32_RANGE[1])).any():
        return None
    stored = values.astype(np.float32)
    first = np.where(values == 0, np.int16(0), _first_digits(values))
    short, last = np.full(len(values), np.nan), first.copy()
    for count in range(_FLOAT32_DIGITS, -1, -1):
        powers = first - count + 1
        units = 2 * half_unit(powers)
        rounded = np.round(values / units) * units
        fits = rounded.astype(np.float32) == stored
        short[fits], last[fits] = rounded[fits], powers[fits]
    return None if np.isnan(short).any() else (short, last)


def _is_float32_repr(values: Floats) -> bool:
    """Whether each is the shortest text for a float32, and too many are long for a coincidence."""
    if np.abs(values).max() >= _FLOAT32_RANGE[1]:
        return False
    sample = _sample(values)
    return all(float(str(np.float32(each))) == each for each in sample) and not _shortest(sample)


def _is_bare_zero(values: Floats, digits: Digits) -> Mask:
    """Which are a `0.00` that is shorter than the number before it, and so shows no format."""
    is_bare: Mask = (values == 0) & ~digits.has_exponent
    zeros, others = np.flatnonzero(is_bare), np.flatnonzero(values != 0)
    if not len(others):
        return np.zeros(len(values), bool)
    before = others[np.maximum(np.searchsorted(others, zeros) - 1, 0)]
    is_bare[zeros] = digits.last[zeros] > digits.last[before]
    return is_bare


def _are_too_many_for_chance(values: Floats) -> bool:
    """Seven numbers that all lack their last digit, as one in ten does, are no accident."""
    return len(np.unique(_sample(values))) >= 7


def _bends(values: Floats) -> Floats:
    """By how much the slope changes at each inner row. It is 0 along an exact line."""
    with np.errstate(over="ignore", invalid="ignore"):
        bends = np.abs(np.diff(values, 2))
    return np.where(bends > 1e-9 * np.abs(values[1:-1]), bends, 0)


def _shows_rounding(values: Floats, bounds: Floats, max_digits: int) -> bool:
    """Whether the numbers are such as no plan with round settings gives."""
    # A rate that is held for each epoch has equal runs. A rounded line's first is half as long.
    run_lengths = np.diff(np.flatnonzero(values[1:] != values[:-1]), prepend=-1)
    if (
        len(run_lengths) > 1
        and run_lengths.min() > 2
        and np.ptp(run_lengths) <= 1
        and values[-1] != 0
    ):
        return False
    bends = _bends(values)
    units = 2 * np.minimum(bounds[:-2], bounds[2:])
    # A rounded line or curve wobbles by one in its last digit, more often than a plan has corners.
    wobbles = np.count_nonzero((bends > 0) & (bends < 1.5 * units))
    is_curve = max_digits > 1 and 2 * np.count_nonzero(bends) > len(bends)
    return bool(wobbles > 4 or (is_curve and len(np.unique(values)) > 6))
