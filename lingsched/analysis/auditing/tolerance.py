"""How closely a logged rate must agree with the plan's."""

import numpy as np

from lingsched.logs import Log
from lingsched.plan.sampling import Values

_FLOAT32_EPSILON = 2.0**-23
_FLOAT32_DIGITS = 7
_FLOAT32_ERRORS_ALLOWED = 16
"""A run may have computed its rate in float32, where each operation adds a rounding error."""

_ALMOST_ZERO = 1e-300
_RATES_EXAMINED = 2000
_RATES_THAT_SHOW_ROUNDING = 8
"""With fewer distinct rates, such as 0.1 and 0.01, they may be round because the plan's are."""


def slack(log: Log) -> Values:
    """How far each logged rate may be from the plan's value, and still agree with it."""
    sizes = np.abs(log.rates, dtype=float)
    sizes[~np.isfinite(sizes)] = 0
    written = _rounding_by_values(sizes) if log.rounding is None else log.rounding
    allowed = sizes * (_FLOAT32_ERRORS_ALLOWED * _FLOAT32_EPSILON)
    # This term is for a rate near 0 that is the difference of two large terms.
    allowed += _FLOAT32_EPSILON * sizes.max(initial=0)
    allowed += written
    return np.asarray(allowed)


def _rounding_by_values(sizes: Values) -> Values | float:
    """How far writing can have moved each value, if the text is not there to say.

    A log may be written with some significant digits, as by `%.3g`, or with some decimals, as by
    `%.6f`. It is taken to have the fewest of each that hold all its values.
    """
    distinct = np.unique(sizes[sizes > _ALMOST_ZERO])
    if len(distinct) == 0:
        return 0
    examined = distinct[:: len(distinct) // _RATES_EXAMINED + 1]
    if len(distinct) >= _RATES_THAT_SHOW_ROUNDING:
        digits = _significant_digits(examined, at_least=2)
        last_decimal = _last_decimal_place(examined, largest=distinct[-1])
    else:
        digits = _significant_digits(examined, at_least=3)
        last_decimal = 0
    last_digit = _leading_place(sizes) / 10 ** (digits - 1)
    return np.asarray(np.maximum(last_digit, last_decimal) / 2)


def _leading_place(sizes: Values | float) -> Values:
    """The worth of each number's first digit, which is 0.001 for 0.0042."""
    # The nudge keeps a power of ten that float32 has rounded down in its own decade.
    nudged = np.maximum(sizes, _ALMOST_ZERO) * (1 + _FLOAT32_EPSILON)
    return np.asarray(10 ** np.floor(np.log10(nudged)))


def _are_multiples(sizes: Values, unit: Values) -> bool:
    nearest = np.round(sizes / unit) * unit
    return bool(np.all(np.abs(nearest - sizes) <= _FLOAT32_EPSILON * sizes))


def _significant_digits(sizes: Values, at_least: int) -> int:
    for digits in range(at_least, _FLOAT32_DIGITS):
        if _are_multiples(sizes, _leading_place(sizes) / 10 ** (digits - 1)):
            return digits
    return _FLOAT32_DIGITS


def _last_decimal_place(sizes: Values, largest: float) -> float:
    """The largest power of ten of which all are multiples, or 0 if they show none."""
    for further_digits in range(_FLOAT32_DIGITS):
        place = _leading_place(largest) / 10**further_digits
        if _are_multiples(sizes, place):
            return float(place)
    return 0
