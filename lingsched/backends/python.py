"""Python's own numbers, in float64."""

import math
import numbers
from collections.abc import Callable
from typing import Any

from lingsched.backends.base import Backend, Evaluate
from lingsched.backends.grid import REAL, Grid


def _call_numpy(name: str, *args: float) -> float:
    """Calls NumPy's function `name`, which returns inf or NaN where `math` raises."""
    # Imported here because it would double the time to a program's first value.
    import numpy as np

    with np.errstate(all="ignore"):
        return float(getattr(np, name)(*map(float, args)))


def _with_numpy_fallback(function: Callable[[float], float], numpy_name: str) -> Any:
    """Returns a method that calls `function`, and falls back to NumPy if it raises."""

    def method(self: Backend, x: float) -> float:
        try:
            return function(x)
        except (OverflowError, ValueError):
            return _call_numpy(numpy_name, x)

    return method


class PythonBackend(Backend):
    """One step at a time. A switch evaluates only the part that it selects."""

    name = "python"

    # These are methods, since Python calls those faster than functions in instance attributes.
    exp = _with_numpy_fallback(math.exp, "exp")
    expm1 = _with_numpy_fallback(math.expm1, "expm1")
    log = _with_numpy_fallback(math.log, "log")
    log1p = _with_numpy_fallback(math.log1p, "log1p")
    log2 = _with_numpy_fallback(math.log2, "log2")
    log10 = _with_numpy_fallback(math.log10, "log10")
    sqrt = _with_numpy_fallback(math.sqrt, "sqrt")
    sin = _with_numpy_fallback(math.sin, "sin")
    cos = _with_numpy_fallback(math.cos, "cos")
    tan = _with_numpy_fallback(math.tan, "tan")
    arcsin = _with_numpy_fallback(math.asin, "arcsin")
    arccos = _with_numpy_fallback(math.acos, "arccos")
    arctan = _with_numpy_fallback(math.atan, "arctan")
    sinh = _with_numpy_fallback(math.sinh, "sinh")
    cosh = _with_numpy_fallback(math.cosh, "cosh")
    tanh = _with_numpy_fallback(math.tanh, "tanh")
    abs = _with_numpy_fallback(math.fabs, "abs")
    floor = _with_numpy_fallback(math.floor, "floor")
    ceil = _with_numpy_fallback(math.ceil, "ceil")
    round = _with_numpy_fallback(round, "round")
    isnan = staticmethod(math.isnan)
    isfinite = staticmethod(math.isfinite)

    def power(self, a: float, b: float) -> float:
        try:
            return math.pow(a, b)
        except (OverflowError, ValueError):
            return _call_numpy("power", a, b)

    def square(self, x: float) -> float:
        x = float(x)
        return x * x  # `x ** 2` raises where it overflows.

    def sign(self, x: float) -> float:
        if x == 0 or math.isnan(x):
            return float(x)
        return math.copysign(1.0, x)

    # `min` and `max` drop a NaN that comes second. `a != a` is the quickest test for one.

    def minimum(self, a: float, b: float) -> float:
        return a if a <= b or a != a else b

    def maximum(self, a: float, b: float) -> float:
        return a if a >= b or a != a else b

    def where(self, condition: bool, a: float, b: float) -> float:
        return a if condition else b

    def logical_and(self, a: bool, b: bool) -> bool:
        return bool(a and b)

    def logical_or(self, a: bool, b: bool) -> bool:
        return bool(a or b)

    def logical_not(self, x: bool) -> bool:
        return not x

    def run(self, evaluate: Evaluate, step: Any) -> float:
        # `int` comes first because checking against an abstract class is slow.
        plain = int(step) if isinstance(step, (int, numbers.Integral)) else float(step)
        return float(evaluate(self, plain))

    def to_float(self, x: float) -> float:
        return float(x)

    def grid(self, step: float) -> Grid:
        return REAL

    def extent(self, step: float) -> tuple[float, float]:
        return step, step

    def clip(self, step: float, low: float, high: float | None) -> float:
        if step < low:
            return low
        if high is not None and step > high:
            return high
        return step

    def gap(self, later: float, earlier: float) -> float:
        return later - earlier


PYTHON = PythonBackend("float64")
