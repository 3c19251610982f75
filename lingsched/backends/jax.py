"""JAX, eager or traced, with or without x64."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lingsched.backends.base import Array, Evaluate, Source, Unary, step_dtype_error
from lingsched.backends.grid import FLOAT32, INT64, REAL, Grid, Integers
from lingsched.backends.library import LibraryBackend
from lingsched.errors import BackendError

_INT32 = Integers(-(2**31), 2**31 - 1)
# JAX reads a Python int as an int32, so constants from 2**31 on need an explicit dtype.
_UINT32 = Integers(0, 2**32 - 1, np.uint32)
_GRIDS = {"int32": _INT32, "uint32": _UINT32, "int64": INT64, "float32": FLOAT32, "float64": REAL}

# A compiled call transfers a scalar several times faster than `asarray` or `device_put`.
_to_device = jax.jit(lambda number: number, inline=True)


class JaxBackend(LibraryBackend):
    """Without x64 the step stays 32 bits wide, and knots beyond its range resolve in Python."""

    name = "jax"

    def __init__(self, dtype: str) -> None:
        overrides = {"log2": partial(self._logarithm, 2), "log10": partial(self._logarithm, 10)}
        super().__init__(dtype, jnp, overrides)

    def _holds_floats(self, x: Array) -> bool:
        return isinstance(x, jax.Array) and x.dtype.kind == "f"

    def _holds_integers(self, x: Array) -> bool:
        return isinstance(x, jax.Array) and x.dtype.kind in "iu"

    def run(self, evaluate: Evaluate, step: Any) -> Array:
        has_x64 = jax.config.jax_enable_x64
        if _overflows_int32(step):
            step = _cast_to_32_bits(np.asarray(step))
        step = jnp.asarray(step)
        # To JAX, `float` and `int` mean its widest types. A uint32 would not fit in an int32.
        if jnp.issubdtype(step.dtype, jnp.floating):
            step = step.astype(float)
        elif not jnp.issubdtype(step.dtype, jnp.integer):
            raise step_dtype_error(step.dtype)
        elif step.dtype != jnp.uint32 or has_x64:
            step = step.astype(int)
        return jnp.broadcast_to(jnp.asarray(evaluate(self, step), self.dtype), step.shape)

    def from_host(self, values: Array) -> Array:
        if isinstance(values, float) and self.dtype == "float32":
            return _to_device(np.float32(values))
        return jnp.asarray(values, self.dtype)

    def to_host(self, step: Any) -> Array | None:
        if isinstance(step, jax.core.Tracer):
            return None
        # NumPy does not treat bfloat16 as a float.
        return np.asarray(step, np.float64 if jnp.issubdtype(step.dtype, jnp.floating) else None)

    def to_float(self, x: Array) -> Array:
        return jnp.asarray(x, self.precision)

    def to_step(self, x: Array) -> Array:
        """Converts the step `x` to JAX's default integer type."""
        if _overflows_int32(x):
            raise BackendError(
                f"The step {x} does not fit in JAX's 32-bit integers. "
                "Call jax.config.update('jax_enable_x64', True) before making the state."
            )
        return jnp.asarray(x).astype(int)

    def call_on_host(self, function: Unary, step: Array) -> Array:
        # The callback's thread may not have x64 enabled.
        def in_float32(steps: Array) -> Array:
            return function(steps).astype(np.float32)

        result = jax.ShapeDtypeStruct(step.shape, np.float32)
        return self.to_float(jax.pure_callback(in_float32, result, step, vmap_method="expand_dims"))

    def read(self, source: Source) -> Array:
        # Under `jit` even arithmetic on constants is traced, so this detects a trace.
        if not isinstance(jnp.add(0, 0), jax.core.Tracer):
            return super().read(source)

        # Two float32 halves, since the callback's thread may not have x64 enabled.
        def halves() -> Array:
            number = source.current()
            return np.array([number, number - float(np.float32(number))], np.float32)

        result = jax.ShapeDtypeStruct((2,), np.float32)
        return self.to_float(jax.pure_callback(halves, result)).sum()

    def grid(self, step: Array) -> Grid:
        return _GRIDS[step.dtype.name]

    def search(self, edges: Sequence[Any], step: Array) -> Array:
        return jnp.searchsorted(np.asarray(edges, step.dtype), step, side="right")

    def take(self, numbers: Sequence[Any], index: Array, like: Array = None) -> Array:
        dtype = self.precision if like is None else like.dtype
        return jnp.asarray(np.asarray(numbers, dtype))[index]

    def gap(self, later: Array, earlier: Array) -> Array:
        difference = later - earlier
        if difference.dtype == jnp.int32:  # It may have wrapped, but is known not to be negative.
            difference = difference.astype(jnp.uint32)
        return self.to_float(difference)

    def divide(self, step: Array, period: Fraction) -> tuple[Array, Array]:
        if period.denominator == 1 or self.grid(step) in (INT64, REAL):
            return super().divide(step, period)
        # `step * denominator` overflows 32 bits. Float division estimates the quotient closely. The
        # residual is small, so wrapping integer arithmetic computes it exactly.
        whole = step if self.grid(step).whole else jnp.floor(step).astype(jnp.uint32)
        estimate = jnp.floor(whole.astype(jnp.float32) / float(period)).astype(whole.dtype)
        residual = (whole * period.denominator - estimate * period.numerator).astype(jnp.int32)
        count = estimate + (residual // period.numerator).astype(whole.dtype)
        return self.to_float(count), (residual % period.numerator).astype(step.dtype)


def _overflows_int32(step: Any) -> bool:
    """Returns whether `step` has host integers that JAX would silently truncate to int32."""
    if jax.config.jax_enable_x64:
        return False
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(step)):
        return False
    steps = np.asarray(step)
    # NumPy stores Python integers beyond 64 bits with dtype object.
    is_integer = steps.dtype.kind in "iu" or isinstance(step, int)
    return is_integer and bool(np.any((steps > _INT32.highest) | (steps < _INT32.lowest)))


def _cast_to_32_bits(steps: Array) -> Array:
    """Casts integers that overflow int32 to uint32 if they all fit, otherwise to float32."""
    if steps.min() >= 0 and steps.max() <= _UINT32.highest:
        return steps.astype(np.uint32)
    return steps.astype(np.float32)


BACKEND = JaxBackend
