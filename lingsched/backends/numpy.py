"""NumPy, in float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lingsched.backends.base import Array, Evaluate, step_dtype_error
from lingsched.backends.grid import INT64, REAL, Grid
from lingsched.backends.library import LibraryBackend

# Temporaries of this size stay in the CPU cache, and most blocks fall within a single piece.
_BLOCK_SIZE = 2**14

_ARRAY_TYPES = (np.ndarray, np.generic)


class NumpyBackend(LibraryBackend):
    """Arrays of steps, and lists of them."""

    name = "numpy"

    def __init__(self, dtype: str) -> None:
        super().__init__("float64", np)  # The host computes in float64, whatever `dtype` is.

    def _holds_floats(self, x: Array) -> bool:
        return isinstance(x, _ARRAY_TYPES) and x.dtype.kind == "f"

    def _holds_integers(self, x: Array) -> bool:
        return isinstance(x, _ARRAY_TYPES) and x.dtype.kind in "iu"

    def run(self, evaluate: Evaluate, step: Any) -> Array:
        steps = np.asarray(step)
        if steps.dtype.kind not in "iuf":
            raise step_dtype_error(steps.dtype)
        wide = np.float64 if steps.dtype.kind == "f" else np.int64
        flat = steps.reshape(-1)
        values = np.empty(steps.size)
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, _BLOCK_SIZE):
                block = slice(start, start + _BLOCK_SIZE)
                values[block] = evaluate(self, flat[block].astype(wide, copy=False))
        return values.reshape(steps.shape)

    def to_float(self, x: Array) -> Array:
        return np.asarray(x, np.float64)

    def grid(self, step: Array) -> Grid:
        return REAL if step.dtype.kind == "f" else INT64

    def extent(self, step: Array) -> tuple[float, float]:
        # Unlike `min` and `max`, these ignore NaN steps.
        return np.fmin.reduce(step).item(), np.fmax.reduce(step).item()

    def search(self, edges: Sequence[Any], step: Array) -> Array:
        return np.searchsorted(np.asarray(edges, step.dtype), step, side="right")

    def take(self, numbers: Sequence[Any], index: Array, like: Array = None) -> Array:
        return np.asarray(numbers, np.float64 if like is None else like.dtype)[index]


BACKEND = NumpyBackend
