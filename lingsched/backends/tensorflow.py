"""TensorFlow: eager, in `tf.function`, under XLA, and in TF1 graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingsched.backends.base import Array, Backend, Evaluate, Source, not_a_step
from lingsched.backends.grid import INT64, REAL, Grid


class TensorFlowBackend(Backend):
    """Steps are widened to int64 or float64."""

    name = "tf"

    def __init__(self, dtype: str) -> None:
        super().__init__(dtype, tf.math)
        self._result = tf.as_dtype(dtype)
        self._host_result = np.dtype(self._result.as_numpy_dtype)
        self._value = tf.as_dtype(self.precision)

    def _alike(self, a: Array, b: Array) -> list[Array]:
        """Left to itself, TensorFlow would read a Python number as a float32 or an int32."""
        dtype = next((x.dtype for x in (a, b) if tf.is_tensor(x)), self._value)
        return [x if tf.is_tensor(x) else tf.constant(x, dtype) for x in (a, b)]

    def power(self, a: Array, b: Array) -> Array:
        return tf.pow(*self._alike(a, b))

    def minimum(self, a: Array, b: Array) -> Array:
        return tf.minimum(*self._alike(a, b))

    def maximum(self, a: Array, b: Array) -> Array:
        return tf.maximum(*self._alike(a, b))

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        return tf.where(condition, *self._alike(a, b))

    def run(self, evaluate: Evaluate, step: Any) -> Array:
        is_number = isinstance(step, int | float | list | tuple | range)
        step = tf.convert_to_tensor(np.asarray(step) if is_number else step)
        step = _widened(step)
        value = tf.cast(self.to_float(evaluate(self, step)), self._result)
        if step.shape.is_fully_defined() and value.shape == step.shape:
            return value
        return tf.broadcast_to(value, tf.shape(step))

    def on_host(self, step: Array) -> int | None:
        readable = tf.executing_eagerly() and isinstance(step, tf.Tensor | tf.Variable)
        if readable and step.shape.rank == 0 and step.dtype.is_integer:
            return int(step.numpy())
        return None

    def to_host(self, step: Any) -> Array | None:
        # A variable that is read inside a trace gives a symbolic tensor.
        tensor = tf.convert_to_tensor(step)
        if tf.is_symbolic_tensor(tensor):
            return None
        with tf.init_scope():
            return np.asarray(_widened(tensor))

    def from_host(self, values: Array) -> Array:
        # Older TensorFlow never frees a tensor that it has made from a Python float.
        return tf.constant(np.asarray(values, self._host_result))

    def to_float(self, x: Array) -> Array:
        return tf.cast(x, self._value) if tf.is_tensor(x) else tf.constant(x, self._value)

    def grid(self, step: Array) -> Grid:
        return INT64 if step.dtype.is_integer else REAL

    def search(self, edges: Sequence[Any], step: Array) -> Array:
        flat = tf.searchsorted(tf.constant(edges, step.dtype), tf.reshape(step, [-1]), "right")
        return tf.reshape(flat, tf.shape(step))

    def take(self, numbers: Sequence[Any], index: Array, like: Array = None) -> Array:
        dtype = self._value if like is None else like.dtype
        return tf.gather(tf.constant(np.asarray(numbers, dtype.as_numpy_dtype)), index)

    def call_on_host(self, function: Callable[[Array], Array], step: Array) -> Array:
        return self.to_float(
            tf.reshape(tf.numpy_function(function, [step], tf.float64), tf.shape(step))
        )

    def read(self, source: Source) -> Array:
        return self.to_float(source.variables().factor())

    def call(self, function: Callable[[Array], Array], step: Array) -> Array:
        # AutoGraph skips our code, but the user's may branch on the step.
        autograph = tf.__internal__.autograph
        return self.to_float(autograph.tf_convert(function, autograph.control_status_ctx())(step))


def _widened(step: Array) -> Array:
    if not (step.dtype.is_integer or step.dtype.is_floating):
        raise not_a_step(step.dtype.name)
    return tf.cast(step, tf.int64 if step.dtype.is_integer else tf.float64)


BACKEND = TensorFlowBackend
