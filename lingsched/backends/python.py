"""Python's own numbers, in float64. Like the frameworks, they give inf and NaN and never raise."""

import math
import numbers
from collections.abc import Callable
from typing import Any

from lingsched.backends.base import Backend, Evaluate
from lingsched.backends.grid import REAL, Grid


def _ieee(function: Callable[..., float], name: str) -> Any:
    def call(*args: float) -> float:
        try:
            return function(*args)
        except (OverflowError, ValueError):
            import numpy as np

            with np.errstate(all="ignore"):
                return float(getattr(np, name)(*map(float, args)))

    return staticmethod(call)


class PythonBackend(Backend):
    """One step at a time. A switch evaluates only the part that it selects."""

    name = "python"

    exp = _ieee(math.exp, "exp")
    expm1 = _ieee(math.expm1, "expm1")
    log = _ieee(math.log, "log")
    log1p = _ieee(math.log1p, "log1p")
    sin = _ieee(math.sin, "sin")
    sqrt = _ieee(math.sqrt, "sqrt")
    floor = _ieee(math.floor, "floor")
    power = _ieee(math.pow, "power")
    # `a != a` passes a NaN on, whichever side it is on.
    minimum = staticmethod(lambda a, b: a if a <= b or a != a else b)
    maximum = staticmethod(lambda a, b: a if a >= b or a != a else b)
    where = staticmethod(lambda condition, a, b: a if condition else b)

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
        return low if step < low else high if high is not None and step > high else step

    def gap(self, later: float, earlier: float) -> float:
        return later - earlier


PYTHON = PythonBackend("float64")
