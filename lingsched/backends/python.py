"""Python's own numbers, in float64."""

import math
import numbers
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from lingsched.backends.base import Backend, Evaluate
from lingsched.backends.grid import REAL, Grid

# Under their NumPy names.
_MAY_RAISE: dict[str, Callable[..., float]] = {
    "exp": math.exp,
    "expm1": math.expm1,
    "log": math.log,
    "log1p": math.log1p,
    "log2": math.log2,
    "log10": math.log10,
    "sqrt": math.sqrt,
    "power": math.pow,
    "sin": math.sin,
    "cos": math.cos,
    "tan": math.tan,
    "arcsin": math.asin,
    "arccos": math.acos,
    "arctan": math.atan,
    "sinh": math.sinh,
    "cosh": math.cosh,
    "tanh": math.tanh,
    "floor": math.floor,
    "ceil": math.ceil,
    "round": round,
}


def _never_raising(name: str, function: Callable[..., float]) -> Callable[..., float]:
    """`function`, with the inf or NaN of NumPy's function `name` wherever Python would raise."""

    def call(*args: float) -> float:
        try:
            return function(*args)
        except (OverflowError, ValueError):
            # Imported here because it would double the time to a program's first value.
            import numpy as np

            with np.errstate(all="ignore"):
                return float(getattr(np, name)(*map(float, args)))

    return call


class PythonBackend(Backend):
    """One step at a time. A switch evaluates only the part that it selects."""

    name = "python"

    def __init__(self, dtype: str) -> None:
        guarded = {name: _never_raising(name, function) for name, function in _MAY_RAISE.items()}
        namespace = SimpleNamespace(
            **guarded, abs=math.fabs, isnan=math.isnan, isfinite=math.isfinite
        )
        super().__init__(dtype, namespace)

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
