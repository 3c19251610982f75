"""Counts a number's significant digits, and rounds to a given count."""

import math

MAX_DIGITS = 15
"""Any decimal with this many significant digits survives a round trip through float64."""


def count_digits(value: float) -> int:
    """Returns the number of significant digits, without trailing zeros."""
    mantissa, _, _ = f"{abs(value):.{MAX_DIGITS - 1}e}".partition("e")
    return len(mantissa.replace(".", "").rstrip("0"))


def round_to_digits(value: float, count: int) -> float:
    """Rounds to `count` significant digits."""
    return float(f"{value:.{count}g}")


def round_both_ways(value: float, count: int, *, whole: bool = False) -> list[float]:
    """Rounds down and up to `count` significant digits, and returns the nearer result first.

    With `whole`, both results are integers.
    """
    if not 1e-290 < abs(value) < 1e300:
        return []  # 0 has no logarithm, and the power of ten below must fit in a float.
    exponent = math.floor(math.log10(abs(value))) - count + 1
    if whole:
        exponent = max(exponent, 0)
    below = math.floor(value / 10.0**exponent)
    pair = [float(f"{multiple}e{exponent}") for multiple in (below, below + 1)]
    return sorted(pair, key=lambda rounded: abs(rounded - value))
