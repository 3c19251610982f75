"""TensorFlow: eager, in `tf.function`, under XLA, and in TF1 graphs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from lingsched.backends.base import Array, Evaluate, Source, Unary, step_dtype_error
from lingsched.backends.grid import INT64, REAL, Grid
from lingsched.backends.library import LibraryBackend


class TensorFlowBackend(LibraryBackend):
    """Steps are widened to int64 or float64."""

    name = "tf"

    def __init__(self, dtype: str) -> None:
        overrides = {
            "log2": partial(self._logarithm, 2),
            "log10": partial(self._logarithm, 10),
            "power": tf.pow,
            "arcsin": tf.asin,
            "arccos": tf.acos,
            "arctan": tf.atan,
            "where": tf.where,
            "isnan": tf.math.is_nan,
            "isfinite": tf.math.is_finite,
            "logical_not": _logical_not,
        }
        super().__init__(dtype, tf.math, overrides)
        self._result_dtype = tf.as_dtype(dtype)
        self._host_dtype = np.dtype(self._result_dtype.as_numpy_dtype)
        self._compute_dtype = tf.as_dtype(self.precision)

    def _holds_floats(self, x: Array) -> bool:
        return bool(tf.is_tensor(x) and x.dtype.is_floating)

    def _holds_integers(self, x: Array) -> bool:
        return bool(tf.is_tensor(x) and x.dtype.is_integer)

    def _promote(self, a: Array, b: Array) -> tuple[Array, Array]:
        if not tf.is_tensor(a):
            a = self._constant(a, other=b)
        if not tf.is_tensor(b):
            b = self._constant(b, other=a)
        # TensorFlow has no type promotion.
        if a.dtype != b.dtype:
            return self.to_float(a), self.to_float(b)
        return a, b

    def _constant(self, number: float, other: Array) -> Array:
        dtype = other.dtype if self._fits_dtype(number, other) else self._compute_dtype
        return tf.constant(number, dtype)

    def _to_condition(self, x: Array) -> Array:
        return x if tf.is_tensor(x) else tf.constant(np.asarray(x, bool))

    def run(self, evaluate: Evaluate, step: Any) -> Array:
        if isinstance(step, int | float | list | tuple | range):
            step = np.asarray(step)  # TensorFlow would round Python's floats to float32.
        step = _cast_to_64_bits(tf.convert_to_tensor(step))
        value = tf.cast(self.to_float(evaluate(self, step)), self._result_dtype)
        if step.shape.is_fully_defined() and value.shape == step.shape:
            return value
        return tf.broadcast_to(value, tf.shape(step))

    def on_host(self, step: Array) -> int | None:
        readable = tf.executing_eagerly() and isinstance(step, tf.Tensor | tf.Variable)
        if readable and step.shape.rank == 0 and step.dtype.is_integer:
            return int(step.numpy())
        return None

    def to_host(self, step: Any) -> Array | None:
        # A variable that is read inside a trace gives a symbolic tensor. So would an eager tensor
        # if it were converted there, though its value is known and cannot change.
        tensor = step if isinstance(step, tf.Tensor) else tf.convert_to_tensor(step)
        if tf.is_symbolic_tensor(tensor):
            return None
        # NumPy does not treat bfloat16 as a float.
        return np.asarray(tensor.numpy(), np.float64 if tensor.dtype.is_floating else None)

    def from_host(self, values: Array) -> Array:
        # Older TensorFlow never frees a tensor that it has made from a Python float.
        return tf.constant(np.asarray(values, self._host_dtype))

    def to_float(self, x: Array) -> Array:
        return (
            tf.cast(x, self._compute_dtype)
            if tf.is_tensor(x)
            else tf.constant(x, self._compute_dtype)
        )

    def grid(self, step: Array) -> Grid:
        return INT64 if step.dtype.is_integer else REAL

    def search(self, edges: Sequence[Any], step: Array) -> Array:
        flat = tf.searchsorted(tf.constant(edges, step.dtype), tf.reshape(step, [-1]), "right")
        return tf.reshape(flat, tf.shape(step))

    def take(self, numbers: Sequence[Any], index: Array, like: Array = None) -> Array:
        dtype = self._compute_dtype if like is None else like.dtype
        return tf.gather(tf.constant(np.asarray(numbers, dtype.as_numpy_dtype)), index)

    def call_on_host(self, function: Unary, step: Array) -> Array:
        values = tf.numpy_function(function, [step], tf.float64)
        # A graph does not know the shape of what Python returns.
        return self.to_float(tf.reshape(values, tf.shape(step)))

    def read(self, source: Source) -> Array:
        return self.to_float(source.variables().factor())

    def call(self, function: Unary, step: Array) -> Array:
        # AutoGraph skips our code, but the user's may branch on the step.
        autograph = tf.__internal__.autograph
        converted = autograph.tf_convert(function, autograph.control_status_ctx())
        return self.to_float(converted(step))


def function_being_traced() -> Any:
    """Returns the graph of the innermost `tf.function` that is being traced, or None."""
    graph = tf.compat.v1.get_default_graph()
    # The bodies of `tf.cond` and `tf.while_loop` are functions too, but Python never calls them.
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return graph if graph.building_function and not tf.executing_eagerly() else None


def is_called_in_cond(graph: Any) -> bool:
    """Returns whether a function is traced inside `tf.cond`, which passes on no call-time value."""
    while graph.building_function:
        graph = graph.outer_graph
        if type(graph).__name__ == "CondBranchFuncGraph":
            return True
    return False


def _logical_not(x: Array) -> Array:
    """Avoids `tf.logical_not`: a graph rewrites `not a > b` as `a <= b`, which differs for NaN."""
    return tf.equal(x, False)


def _cast_to_64_bits(step: Array) -> Array:
    if not (step.dtype.is_integer or step.dtype.is_floating):
        raise step_dtype_error(step.dtype.name)
    return tf.cast(step, tf.int64 if step.dtype.is_integer else tf.float64)


BACKEND = TensorFlowBackend
