"""How round a number is, and the round numbers near it."""

import math

MOST_DIGITS = 15
"""Any number with this many digits comes back from float64 as it was written."""


def digits(value: float) -> int:
    """How many significant digits it takes to write a number."""
    mantissa, _, _ = f"{abs(value):.{MOST_DIGITS - 1}e}".partition("e")
    return len(mantissa.replace(".", "").rstrip("0"))


def nearest(value: float, count: int) -> float:
    """The nearest number of `count` digits."""
    return float(f"{value:.{count}g}")


def neighbours(value: float, count: int, *, whole: bool = False) -> list[float]:
    """The numbers of `count` digits on either side of a value, the nearer first."""
    if not 1e-290 < abs(value) < 1e300:
        return []
    exponent = math.floor(math.log10(abs(value))) - count + 1
    if whole:
        exponent = max(exponent, 0)
    below = math.floor(value / 10.0**exponent)
    pair = [float(f"{multiple}e{exponent}") for multiple in (below, below + 1)]
    return sorted(pair, key=lambda each: abs(each - value))
