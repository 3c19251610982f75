"""Makes the functions of an array library take what Python's take, and give what they give.

Left alone, the libraries differ on Python numbers and on integers. PyTorch refuses `cos(0.5)`,
TensorFlow reads the 0.5 as a float32 and refuses `sqrt(4)`, and NumPy refuses `power(2, -1)`.
"""

import math
from collections.abc import Callable, Mapping
from numbers import Integral
from types import ModuleType, SimpleNamespace
from typing import Any

from lingsched.backends.base import Backend
from lingsched.backends.elementwise import FUNCTIONS, NUMPY_NAMES, Array, Binary, Unary

# A number whose natural logarithm is smaller than this, and its reciprocal, fit in a float32.
_SAFE_LOG = 80


class LibraryBackend(Backend):
    """A backend that wraps each function of a library in one that prepares its arguments."""

    def __init__(
        self, dtype: str, library: ModuleType, instead: Mapping[str, Callable[..., Array]] = {}
    ) -> None:
        """Takes each function from `library` by its NumPy name, unless it is in `instead`."""
        wrappers: dict[str, Callable[[Any], Callable[..., Array]]] = {
            "floor": self._rounding,
            "ceil": self._rounding,
            "round": self._rounding,
            "power": self._of_two_floats,
            "minimum": self._of_two_alike,
            "maximum": self._of_two_alike,
            "where": self._choosing,
            "logical_and": self._of_conditions,
            "logical_or": self._of_conditions,
            "logical_not": self._of_conditions,
        }
        namespace = SimpleNamespace()
        for name in FUNCTIONS:
            if name not in NUMPY_NAMES:
                wrap = wrappers.get(name, self._of_a_float)
                setattr(namespace, name, wrap(instead.get(name) or getattr(library, name)))
        super().__init__(dtype, namespace)

    # What each library provides.

    def _holds_floats(self, x: Array) -> bool:
        """Whether `x` is one of the library's arrays, with a floating dtype."""
        raise NotImplementedError

    def _holds_integers(self, x: Array) -> bool:
        """Whether `x` is one of the library's arrays, with an integer dtype."""
        raise NotImplementedError

    def _alike(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Two arguments of one function, in types that the library combines as Python would.

        This default suits a library that promotes types by itself.
        """
        # A Python int stays whole only beside integers. Elsewhere it may not fit their type.
        if type(a) is int and not self._holds_integers(b):
            a = float(a)
        if type(b) is int and not self._holds_integers(a):
            b = float(b)
        return a, b

    def _to_condition(self, x: Array) -> Array:
        """A bool, or an array of them, in a form that the library takes."""
        return x

    # The wrappers.

    def _of_a_float(self, function: Unary) -> Unary:
        def call(x: Array) -> Array:
            return function(x if self._holds_floats(x) else self.to_float(x))

        return call

    def _rounding(self, function: Unary) -> Unary:
        def call(x: Array) -> Array:
            if self._holds_floats(x):
                return function(x)
            # Integers are whole already, and float32 would round the large ones.
            if self._holds_integers(x):
                return x
            return function(self.to_float(x))

        return call

    def _of_two_floats(self, function: Binary) -> Binary:
        def call(a: Array, b: Array) -> Array:
            if self._holds_integers(a):
                a = self.to_float(a)
            if self._holds_integers(b):
                b = self.to_float(b)
            return function(*self._alike(a, b))

        return call

    def _of_two_alike(self, function: Binary) -> Binary:
        def call(a: Array, b: Array) -> Array:
            return function(*self._alike(a, b))

        return call

    def _choosing(self, function: Callable[..., Array]) -> Callable[..., Array]:
        def call(condition: Array, a: Array, b: Array) -> Array:
            return function(self._to_condition(condition), *self._alike(a, b))

        return call

    def _of_conditions(self, function: Callable[..., Array]) -> Callable[..., Array]:
        def call(*conditions: Array) -> Array:
            return function(*map(self._to_condition, conditions))

        return call

    # For a library whose own functions fall short.

    def _can_share_dtype(self, number: float, array: Array) -> bool:
        """Whether a Python number can take the dtype of the other argument, with no truncation."""
        if self._holds_floats(array):
            return True
        return self._holds_integers(array) and isinstance(number, Integral)

    def _logarithm(self, base: int, x: Array) -> Array:
        """The logarithm of the floats `x`, which is a whole number at each power of `base`.

        `log(x) / log(base)` is not, so `floor(log2(step))` would be one too low at some steps.
        Here that quotient only has to cover the way from the nearest power to `x`.
        """
        natural = self.log(x)
        nearest = self.round(natural / math.log(base))
        # The test also fails for 0, inf and NaN, which are near no power.
        exponent = self.where(self.abs(natural) < _SAFE_LOG, nearest, 0.0)
        # A negative power of 10 would be rounded, where a small positive one is exact.
        scale = self.power(base, self.abs(exponent))
        ratio = self.where(exponent < 0, x * scale, x / scale)
        return exponent + self.log(ratio) / math.log(base)
