"""Works out from a column's text how far its format can have moved each number.

A format of fixed width shows itself by trailing zeros, and `precision` deals with the others. A
number may also have been rounded before it became a float32, whose many digits then hide that.
"""

import numpy as np
from numpy.typing import NDArray

from lingsched.logs import precision
from lingsched.logs.digits import Digits, Powers, half_unit
from lingsched.logs.precision import Rounding
from lingsched.logs.table import Floats, Mask

_EXPONENT_BELOW = 1e-4  # Where `repr` and `%g` change their notation.
_FEWEST_USUAL_DECIMALS = 4
_DIGITS_THAT_FLOAT32_KEEPS = 7
_FLOAT32_SIZES = (1e-37, 1e38)
_SAMPLE = 200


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
        return Rounding(np.full(len(values), half_unit(np.array(-decimals))))

    first = _first_digits(values)
    if (first - digits.last).max(initial=0) >= _DIGITS_THAT_FLOAT32_KEEPS:
        earlier = _before_float32(values, printing=half_unit(digits.last))
        if earlier is not None and earlier.bounds.any():
            return earlier._replace(bounds=earlier.bounds + _printed(values, digits, first).bounds)
        if earlier is not None:
            return _printed(values, digits, first)._replace(possible=earlier.possible)
    return _printed(values, digits, first)


def _printed(values: Floats, digits: Digits, first: Powers) -> Rounding:
    is_fixed = _has_fixed_width(values, digits, first)
    doubt = ""
    if not is_fixed.any():
        if not _has_one_unusual_width(values, digits, first):
            found = precision.of_column(values, digits.last, first)
            if _may_have_fixed_decimals(values, digits, first):
                return found._replace(possible=np.maximum(found.possible, half_unit(digits.last)))
            return found
        is_fixed[:] = True
        doubt = "has no trailing zero to prove a fixed width. It is taken as rounded as it stands"
    bounds = half_unit(digits.last)
    bounds[(values == 0) & digits.has_exponent] = 0  # Nothing but 0 is written as `0.000e+00`.
    rest = ~is_fixed
    if not rest.any():
        return Rounding(bounds, doubt)
    found = _spread(precision.of_column(values[rest], digits.last[rest], first[rest]), rest)
    return found._replace(bounds=np.where(rest, found.bounds, bounds))


def of_binary(values: Floats) -> Rounding:
    """The rounding of numbers that were stored in binary, which is mostly none."""
    is_finite = np.isfinite(values)
    found = _before_float32(values[is_finite], printing=0)
    return Rounding(np.zeros(len(values))) if found is None else _spread(found, is_finite)


def _spread(part: Rounding, is_in_part: Mask) -> Rounding:
    """The rounding of a column whose other numbers are exact."""
    bounds, possible = np.zeros((2, len(is_in_part)))
    bounds[is_in_part], doubt, possible[is_in_part] = part
    return Rounding(bounds, doubt, possible)


def _before_float32(values: Floats, printing: Floats | float) -> Rounding | None:
    """The rounding of short numbers that became float32, and were then moved by `printing`."""
    sizes = np.abs(values[values != 0])
    if len(sizes) == 0 or sizes.min() < _FLOAT32_SIZES[0] or sizes.max() > _FLOAT32_SIZES[1]:
        return None
    stored = values.astype(np.float32)
    # A sample rules out most columns at a small part of the cost.
    if _shortest(stored[:: len(stored) // _SAMPLE + 1]) is None:
        return None
    shortest = _shortest(stored)
    if shortest is None or (np.abs(values - stored) > printing + np.spacing(np.abs(values))).any():
        return None
    short, last = shortest
    found = precision.of_column(short, last, _first_digits(short))
    if np.any(found.possible):
        # With no text to suggest a format, numbers that may merely be round need no remark.
        return Rounding(np.zeros(len(values)), possible=found.possible)
    return found


def _shortest(stored: NDArray[np.float32]) -> tuple[Floats, Powers] | None:
    """The shortest number that gives each float32, and its last power. None if any is long."""
    values = stored.astype(np.float64)
    first = np.where(values == 0, np.int16(0), _first_digits(values))
    short, last = np.full(len(values), np.nan), first.copy()
    for count in range(_DIGITS_THAT_FLOAT32_KEEPS, -1, -1):
        powers = first - count + 1
        units = 2 * half_unit(powers)
        rounded = np.round(values / units) * units
        fits = rounded.astype(np.float32) == stored
        short[fits], last[fits] = rounded[fits], powers[fits]
    return None if np.isnan(short).any() else (short, last)


def _first_digits(values: Floats) -> Powers:
    """The power of ten of each number's first digit."""
    sizes = np.maximum(np.abs(values), np.finfo(np.float64).tiny)
    # Without the nudge, the logarithm of a power of ten could fall just short of its integer.
    return np.asarray(np.floor(np.log10(sizes) + 1e-13), np.int16)


def _has_fixed_width(values: Floats, digits: Digits, first: Powers) -> Mask:
    """Which numbers are as wide as one with a trailing zero, in the same notation."""
    is_fixed = np.zeros(len(values), bool)
    if not digits.is_padded.any():
        return is_fixed
    is_proof = digits.is_padded & ~_is_bare_zero(values, digits)
    for has_exponent, widths in [(False, digits.last), (True, first - digits.last)]:
        is_such = digits.has_exponent == has_exponent
        proofs = is_such & is_proof
        if proofs.any():
            is_fixed |= is_such & np.isin(widths, np.unique(widths[proofs]))
    return is_fixed


def _is_bare_zero(values: Floats, digits: Digits) -> Mask:
    """Which are a `0.00` that is shorter than the number before it, and so shows no format."""
    others = np.flatnonzero(values)
    if len(others) in (0, len(values)):
        return np.zeros(len(values), bool)
    before = others[np.maximum(np.searchsorted(others, np.arange(len(values))) - 1, 0)]
    return np.asarray((values == 0) & ~digits.has_exponent & (digits.last > digits.last[before]))


def _may_have_fixed_decimals(values: Floats, digits: Digits, first: Powers) -> bool:
    """Whether a usual format such as `%.5f` writes them all, though none has a trailing zero."""
    if not values.any() or digits.has_exponent.any() or np.ptp(digits.last) > 0:
        return False
    return bool(-digits.last[0] >= _FEWEST_USUAL_DECIMALS or first.max() > digits.last[0])


def _has_one_unusual_width(values: Floats, digits: Digits, first: Powers) -> bool:
    """Whether all are as wide as `0.000025` or `2.5e-03`, which `repr` would write otherwise."""
    has_exponent = digits.has_exponent.any()
    if has_exponent != digits.has_exponent.all() or not values.any():
        return False
    counts = (first - digits.last + 1)[values != 0]
    widths = counts if has_exponent else digits.last[values != 0]
    is_unusual = (np.abs(values[values != 0]) >= _EXPONENT_BELOW) == has_exponent
    return bool(np.ptp(widths) == 0 and counts.max() > 1 and is_unusual.any())
