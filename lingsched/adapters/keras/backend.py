"""What `keras.ops` does not make alike on TensorFlow, JAX and PyTorch."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from lingsched.backends import Array, untraced

ON_TENSORFLOW: bool = keras.backend.backend() == "tensorflow"
ON_JAX = keras.backend.backend() == "jax"

if ON_TENSORFLOW:
    import tensorflow as tf

    Trackable = tf.__internal__.tracking.Trackable
    """The base of an object that `tf.train.Checkpoint` looks into."""
else:
    Trackable = object
if ON_JAX:
    import jax


def is_narrow(array: Array) -> bool:
    """Whether a tensor or a variable has only 16 bits."""
    return keras.backend.standardize_dtype(array.dtype) in ("float16", "bfloat16")


def widened(array: Array) -> Array:
    """A gradient or a weight as a dense tensor of at least float32."""
    # A sparse gradient may list a row several times, so its own values do not give its norm.
    if ON_TENSORFLOW and isinstance(array, tf.IndexedSlices):
        array = tf.convert_to_tensor(array)
    tensor = ops.convert_to_tensor(array, sparse=False)
    if is_narrow(tensor):
        return ops.cast(tensor, "float32")
    return tensor


def has_replicas() -> bool:
    """Whether the running code sees only its own share of a gradient, under `tf.distribute`."""
    return ON_TENSORFLOW and int(tf.distribute.get_strategy().num_replicas_in_sync) > 1


def can_accumulate() -> bool:
    """False where Keras would join the replicas inside a `tf.cond`, which TensorFlow forbids."""
    if not has_replicas() or tf.executing_eagerly():
        return True
    return bool(tf.__internal__.distribute.strategy_supports_no_merge_call())


@untraced
def call_with_count(function: Callable[[int], None], counter: Any) -> None:
    """From inside an update, calls `function` with the number that a variable holds before it.

    On JAX, every run of the step that is being traced makes the call.
    """
    if ON_TENSORFLOW:
        # A step is traced just before its first run, so the variable holds that run's number.
        with tf.init_scope():
            function(int(counter.numpy()))
    elif ON_JAX:
        # While `fit` traces a step, the variables are empty. Only the run has the number.
        jax.debug.callback(lambda count: function(int(count)), counter.value)
    else:
        function(int(counter.numpy()))
