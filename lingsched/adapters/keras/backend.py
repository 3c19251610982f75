"""Operations that differ between Keras's TensorFlow, JAX and PyTorch backends."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from lingsched.adapters.keras.context import jax_batch_count
from lingsched.backends import Array, Backend, untraced
from lingsched.curves.base import External
from lingsched.dev_metric.rule import State
from lingsched.dev_metric.tracker import Tracker
from lingsched.schedule import BaseSchedule

# XLA recompiles a step for each new shape, so a table of drops is padded to a multiple of this.
_TABLE_ROWS = 64
# On TensorFlow, a variable for each tracker. Its rows are `(step, factor)` pairs: first that of the
# last record, and then each drop.
_drop_tables: "weakref.WeakKeyDictionary[Tracker, Any]" = weakref.WeakKeyDictionary()

ON_TENSORFLOW: bool = keras.backend.backend() == "tensorflow"
ON_JAX = keras.backend.backend() == "jax"

if ON_TENSORFLOW:
    import tensorflow as tf

    from lingsched.backends.tensorflow import function_being_traced

    Trackable = tf.__internal__.tracking.Trackable
    """The base class of objects that `tf.train.Checkpoint` traverses."""
else:
    Trackable = object
if ON_JAX:
    import jax


def is_16_bit(array: Array) -> bool:
    """Returns whether a tensor or a variable has a 16-bit float dtype."""
    return keras.backend.standardize_dtype(array.dtype) in ("float16", "bfloat16")


def to_dense_float32(array: Array) -> Array:
    """Returns a gradient or a weight as a dense tensor of at least float32."""
    # A sparse gradient may list a row several times, so its own values do not give its norm.
    if ON_TENSORFLOW and isinstance(array, tf.IndexedSlices):
        array = tf.convert_to_tensor(array)
    tensor = ops.convert_to_tensor(array, sparse=False)
    if is_16_bit(tensor):
        return ops.cast(tensor, "float32")
    return tensor


def overwrite(variable: Any, value: Array) -> None:
    """Assigns a NumPy `value` to a variable, and to its copies on all replicas."""
    copies = [variable]
    if ON_TENSORFLOW:
        # In a replica's context, the variable's own `assign` would change only that replica's copy.
        copies = tf.distribute.get_strategy().experimental_local_results(variable.value)
    for copy in copies:
        copy.assign(np.asarray(value, variable.dtype))


def has_replicas() -> bool:
    """Returns whether `tf.distribute` is splitting each batch over several replicas."""
    return ON_TENSORFLOW and int(tf.distribute.get_strategy().num_replicas_in_sync) > 1


def can_accumulate() -> bool:
    """Returns False if Keras would all-reduce inside a `tf.cond`, which TensorFlow forbids."""
    if not has_replicas() or tf.executing_eagerly():
        return True
    return bool(tf.__internal__.distribute.strategy_supports_no_merge_call())


def can_read_files() -> bool:
    """Returns False in a step that can neither call the host nor take an input from Python.

    That is a step under XLA or a strategy, which `steps_per_execution` runs in a `tf.while_loop`.
    """
    graph = function_being_traced() if ON_TENSORFLOW else None
    if graph is None or not getattr(graph.outer_graph, "is_control_flow_graph", False):
        return True
    return not tf.distribute.has_strategy() and tf.__internal__.get_enclosing_xla_context() is None


@untraced
def call_with_count(function: Callable[[int], None], optimizer: Any) -> None:
    """Calls `function` with the optimizer's count of batches, even inside a traced step.

    In a custom JAX loop, every run of the traced step makes the call.
    """
    counter = optimizer._iterations
    if ON_TENSORFLOW:
        # A step is traced just before its first run, so the variable holds that run's count.
        with tf.init_scope():
            function(int(counter.numpy()))
    elif ON_JAX and isinstance(counter.value, jax.core.Tracer):
        # A host callback is the last resort, since an error in one hangs the other devices.
        known = jax_batch_count(optimizer)
        if known is None or isinstance(known, jax.core.Tracer):
            jax.debug.callback(lambda count: function(int(count)), counter.value)
        else:
            function(int(known))
    else:
        function(int(counter.numpy()))


@dataclass(frozen=True, eq=False)
class FactorAtStep(External):
    """A `DevBased`'s factor from the records up to the step, read when the update runs.

    Attributes:
        tracker: The `DevBased`'s tracker.
    """

    tracker: Tracker

    def evaluate(self, xp: Backend, step: Array) -> Array:
        if not ON_TENSORFLOW:
            return xp.call_on_host(np.vectorize(self.tracker.factor_at, otypes=[float]), step)
        variables = self.tracker.variables().get_or_create()
        latest = xp.read(self.tracker) if can_read_files() else xp.to_float(variables.cur_factor)
        table = tf.convert_to_tensor(_drop_tables[self.tracker])
        has_passed = table[2:, 0] <= tf.cast(step, tf.float64)[..., None]
        at_step = tf.gather(table[1:, 1], tf.reduce_sum(tf.cast(has_passed, tf.int32), axis=-1))
        # A record that has arrived since the table was written is from this run, and so is due.
        state = State(*tf.unstack(variables.state[: len(State._fields)]))
        is_current = tf.reduce_all(table[0] == tf.stack([state.last_step, state.factor]))
        return tf.where(is_current, xp.to_float(at_step), latest)


@untraced
def export_drops(schedule: BaseSchedule, *, read: bool = True) -> None:
    """On TensorFlow, copies each `DevBased`'s drops to a variable, since XLA cannot call the host.

    Args:
        schedule: Any schedule.
        read: Whether to read any history file first.
    """
    if not ON_TENSORFLOW:
        return
    for _, tracker in schedule.Trackers():
        drops = tracker.drops() if read else tracker.observed_drops
        rows = [(tracker.state.last_step, tracker.state.factor), *drops]
        table = np.array(rows + rows[-1:] * (-len(rows) % _TABLE_ROWS), np.float64)
        with tf.init_scope():  # Now, even if a step is being traced.
            if tracker in _drop_tables:
                _drop_tables[tracker].assign(table)
            else:
                _drop_tables[tracker] = tf.Variable(table, trainable=False, shape=[None, 2])
