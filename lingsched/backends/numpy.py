"""NumPy, in float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lingsched.backends.base import Array, Backend, Evaluate, not_a_step
from lingsched.backends.grid import INT64, REAL, Grid

# Temporaries of this many steps stay in the cache, and most blocks lie within one part.
_BLOCK = 2**14


class NumpyBackend(Backend):
    """Arrays of steps, and lists of them."""

    name = "numpy"

    def __init__(self, dtype: str) -> None:
        super().__init__("float64", np)

    def run(self, evaluate: Evaluate, step: Any) -> Array:
        steps = np.asarray(step)
        if steps.dtype.kind not in "iuf":
            raise not_a_step(steps.dtype)
        wide = np.float64 if steps.dtype.kind == "f" else np.int64
        flat, values = steps.reshape(-1), np.empty(steps.size)
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, _BLOCK):
                block = slice(start, start + _BLOCK)
                values[block] = evaluate(self, flat[block].astype(wide, copy=False))
        return values.reshape(steps.shape)

    def to_float(self, x: Array) -> Array:
        return np.asarray(x, np.float64)

    def grid(self, step: Array) -> Grid:
        return REAL if step.dtype.kind == "f" else INT64

    def extent(self, step: Array) -> tuple[float, float]:
        return np.fmin.reduce(step).item(), np.fmax.reduce(step).item()

    def search(self, edges: Sequence[Any], step: Array) -> Array:
        return np.searchsorted(np.asarray(edges, step.dtype), step, side="right")

    def take(self, numbers: Sequence[Any], index: Array, like: Array = None) -> Array:
        return np.asarray(numbers, np.float64 if like is None else like.dtype)[index]


BACKEND = NumpyBackend
