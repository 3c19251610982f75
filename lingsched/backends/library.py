"""Wraps an array library's functions to accept the same arguments as the Python backend's.

Unwrapped, the libraries disagree on Python numbers and on integers. PyTorch rejects `cos(0.5)`,
TensorFlow reads the 0.5 as a float32 and rejects `sqrt(4)`, and NumPy rejects `power(2, -1)`.
"""

import math
from collections.abc import Callable, Mapping
from numbers import Integral
from types import ModuleType, SimpleNamespace
from typing import Any

from lingsched.backends.base import FUNCTIONS, NUMPY_NAMES, Array, Backend, Binary, Unary

# If `|log(x)|` is below this, both `x` and `1 / x` fit in a float32.
_MAX_SAFE_LOG = 80


class LibraryBackend(Backend):
    """A backend that wraps each function of a library to convert its arguments."""

    def __init__(
        self, dtype: str, library: ModuleType, overrides: Mapping[str, Callable[..., Array]] = {}
    ) -> None:
        """Looks up each function in `library` by its NumPy name, unless it is in `overrides`."""
        wrappers: dict[str, Callable[[Any], Callable[..., Array]]] = {
            "floor": self._wrap_rounding,
            "ceil": self._wrap_rounding,
            "round": self._wrap_rounding,
            "power": self._wrap_power,
            "minimum": self._wrap_min_max,
            "maximum": self._wrap_min_max,
            "where": self._wrap_where,
            "logical_and": self._wrap_logical,
            "logical_or": self._wrap_logical,
            "logical_not": self._wrap_logical,
        }
        namespace = SimpleNamespace()
        for name in FUNCTIONS:
            if name not in NUMPY_NAMES:
                wrap = wrappers.get(name, self._wrap_unary)
                setattr(namespace, name, wrap(overrides.get(name) or getattr(library, name)))
        super().__init__(dtype, namespace)

    # Each library's backend implements these.

    def _holds_floats(self, x: Array) -> bool:
        """Returns whether `x` is one of the library's arrays, with a floating dtype."""
        raise NotImplementedError

    def _holds_integers(self, x: Array) -> bool:
        """Returns whether `x` is one of the library's arrays, with an integer dtype."""
        raise NotImplementedError

    def _promote(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Casts two arguments to types that the library combines as Python would.

        This default suits a library that promotes types by itself.
        """
        # A Python int stays an int only if the other argument is an integer array. Otherwise it
        # might overflow the library's default integer type.
        if type(a) is int and not self._holds_integers(b):
            a = float(a)
        if type(b) is int and not self._holds_integers(a):
            b = float(b)
        return a, b

    def _to_condition(self, x: Array) -> Array:
        """Converts a bool, or an array of bools, to a type that the library accepts."""
        return x

    # The wrappers.

    def _wrap_unary(self, function: Unary) -> Unary:
        def call(x: Array) -> Array:
            return function(x if self._holds_floats(x) else self.to_float(x))

        return call

    def _wrap_rounding(self, function: Unary) -> Unary:
        def call(x: Array) -> Array:
            if self._holds_floats(x):
                return function(x)
            # Integers need no rounding, and float32 would lose precision on large ones.
            if self._holds_integers(x):
                return x
            return function(self.to_float(x))

        return call

    def _wrap_power(self, function: Binary) -> Binary:
        def call(a: Array, b: Array) -> Array:
            if self._holds_integers(a):
                a = self.to_float(a)
            if self._holds_integers(b):
                b = self.to_float(b)
            return function(*self._promote(a, b))

        return call

    def _wrap_min_max(self, function: Binary) -> Binary:
        def call(a: Array, b: Array) -> Array:
            return function(*self._promote(a, b))

        return call

    def _wrap_where(self, function: Callable[..., Array]) -> Callable[..., Array]:
        def call(condition: Array, a: Array, b: Array) -> Array:
            return function(self._to_condition(condition), *self._promote(a, b))

        return call

    def _wrap_logical(self, function: Callable[..., Array]) -> Callable[..., Array]:
        def call(*conditions: Array) -> Array:
            return function(*map(self._to_condition, conditions))

        return call

    # Helpers for libraries that lack type promotion or exact logarithms.

    def _fits_dtype(self, number: float, array: Array) -> bool:
        """Returns whether a Python number can take the dtype of `array` without truncation."""
        if self._holds_floats(array):
            return True
        return self._holds_integers(array) and isinstance(number, Integral)

    def _logarithm(self, base: int, x: Array) -> Array:
        """Returns the logarithm of the floats `x`. It is an exact integer at each power of `base`.

        `log(x) / log(base)` is not exact, so `floor(log2(step))` would be one too low at some
        steps. Here that formula is applied only to the ratio of `x` to the nearest power.
        """
        natural = self.log(x)
        nearest = self.round(natural / math.log(base))
        # The condition is also false for 0, inf and NaN, which have no nearest power.
        exponent = self.where(self.abs(natural) < _MAX_SAFE_LOG, nearest, 0.0)
        # A negative power of 10 would be rounded, whereas a small positive one is exact.
        scale = self.power(base, self.abs(exponent))
        ratio = self.where(exponent < 0, x * scale, x / scale)
        return exponent + self.log(ratio) / math.log(base)
