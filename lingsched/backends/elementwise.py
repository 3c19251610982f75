"""The functions that apply to each number of an array, declared once for all backends."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

Array: TypeAlias = Any
"""A number, array or tensor of some backend. All have Python's arithmetic and comparisons."""

Unary: TypeAlias = Callable[[Array], Array]
Binary: TypeAlias = Callable[[Array, Array], Array]


class Elementwise:
    """The constants and functions that every backend has, under NumPy's names."""

    pi = math.pi
    e = math.e
    inf = math.inf

    exp: Unary
    expm1: Unary
    log: Unary
    log1p: Unary
    log2: Unary
    log10: Unary
    sqrt: Unary
    square: Unary
    power: Binary

    sin: Unary
    cos: Unary
    tan: Unary
    arcsin: Unary
    arccos: Unary
    arctan: Unary
    asin: Unary
    acos: Unary
    atan: Unary
    sinh: Unary
    cosh: Unary
    tanh: Unary

    abs: Unary
    sign: Unary
    floor: Unary
    ceil: Unary
    round: Unary

    minimum: Binary
    maximum: Binary
    where: Callable[[Array, Array, Array], Array]

    isnan: Unary
    isfinite: Unary
    logical_and: Binary
    logical_or: Binary
    logical_not: Unary


FUNCTIONS = tuple(Elementwise.__annotations__)
CONSTANTS = ("pi", "e", "inf")

NUMPY_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}
"""The functions that the array API standard names otherwise than NumPy does."""
