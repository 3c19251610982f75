"""A tracker's state as TensorFlow variables, for checkpoints and for compiled code.

The tracker computes the state in Python, and the variables are a copy of it. The direction reverses
when a checkpoint has been restored into the variables. So every update reads the variables, passes
their values to the tracker's `exchange`, and assigns the result.
"""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from lingsched.backends.base import Array, Source
from lingsched.backends.tensorflow import function_being_traced, is_called_in_cond
from lingsched.errors import ConfigError

# The indices of Lingvo's two variables in the tracker's state vector.
_FACTOR = 0
_REF_STEP = 1


class _Tracker(Source, Protocol):
    """The part of `Tracker` that is used here. Importing it would be circular."""

    def refresh_together(self) -> None: ...


class _VariableSet(NamedTuple):
    """The variables of one schedule. Checkpoints store them under these names.

    Attributes:
        cur_factor: The factor in the schedule's dtype, as in Lingvo.
        ref_step: The step from which the window counts, as in Lingvo.
        state: The tracker's whole state vector in float64, including those two.
    """

    cur_factor: tf.Variable
    ref_step: tf.Variable
    state: tf.Variable


class Variables:
    """Creates and updates the variables: one set for TensorFlow 2, and one for each TF1 graph.

    Attributes:
        strategy: The last `tf.distribute` strategy under which they were created or read, or None.
    """

    def __init__(self, source: _Tracker, precision: str) -> None:
        self._source: _Tracker = weakref.proxy(source)  # The source owns this object.
        self._dtype = np.dtype(precision)
        # Eager code and `tf.function` share the set under None.
        self._sets: dict[tf.Graph | None, _VariableSet] = {}
        self.strategy: tf.distribute.Strategy | None = None
        self.get_or_create()

    def get_or_create(self) -> _VariableSet:
        """Returns the variables for the current graph or eager context, created on first use."""
        if tf.distribute.has_strategy():
            self.strategy = tf.distribute.get_strategy()
        graph = _tf1_graph()
        if graph not in self._sets:
            self._sets[graph] = self._create_set(graph)
        return self._sets[graph]

    def _create_set(self, graph: tf.Graph | None) -> _VariableSet:
        # With a no-op change, this returns the current state without reading any file.
        values = self._to_variable_values(self._source.exchange(None, lambda: None))
        with contextlib.ExitStack() as scopes:
            # Exit any `tf.function` that is being traced, since the variables outlive it.
            scopes.enter_context(tf.init_scope())
            if graph is not None:
                # Exit any name scope too, since Lingvo's checkpoints identify variables by name.
                scopes.enter_context(tf.compat.v1.name_scope(None))
            variables = [
                tf.Variable(value, name=f"{self._source.name}/{name}/var", trainable=False)
                for name, value in zip(_VariableSet._fields, values, strict=True)
            ]
        return _VariableSet(*variables)

    def factor(self) -> Array:
        """Returns the factor as a tensor. Each time that it is computed, the history is read."""
        variables = self.get_or_create()
        if not self._source.reads_files:
            return tf.convert_to_tensor(variables.cur_factor)
        in_replica = _is_in_replica()
        if tf.executing_eagerly():
            return self._read_eagerly(in_replica)
        # XLA cannot call back to Python, and replicas must not each read at a different moment.
        if not in_replica and tf.__internal__.get_enclosing_xla_context() is None:
            return self._factor_by_callback(variables)
        if _tf1_graph() is not None:
            with tf.init_scope():  # Outside the compiled part.
                return _once_for_all_replicas(lambda: self._factor_by_callback(variables))
        graph = function_being_traced()
        if is_called_in_cond(graph):
            warnings.warn(
                f"In a compiled tf.function inside tf.cond, {self._source.name} cannot read its "
                "history file. It follows Observe(). If another program writes the file, call "
                "Refresh() between steps.",
                stacklevel=2,
            )
            return tf.convert_to_tensor(variables.cur_factor)
        # A hidden argument of the function, which Python computes before each call.
        argument = graph.capture_call_time_value(
            lambda: self._read_eagerly(in_replica),
            tf.TensorSpec([], self._dtype),
            key=(id(self), in_replica),
        )
        return tf.identity(argument)  # Each replica gets a tensor on its own device.

    def _read_eagerly(self, is_collective: bool) -> Array:
        def read() -> float:
            if is_collective:  # The replicas may be in several processes.
                self._source.refresh_together()
            return self._source.current()

        return tf.constant(_once_for_all_replicas(read), self._dtype)

    def _factor_by_callback(self, variables: _VariableSet) -> Array:
        """Adds operations that, at each run, read the history in Python and assign the result."""
        inputs = [tf.convert_to_tensor(variable) for variable in variables]
        outputs = tf.numpy_function(self._exchange, inputs, [tensor.dtype for tensor in inputs])
        # A graph does not know the shapes of what Python returns.
        outputs = [
            tf.ensure_shape(new, old.shape) for new, old in zip(outputs, inputs, strict=True)
        ]
        assignments = [
            variable.assign(new) for variable, new in zip(variables, outputs, strict=True)
        ]
        # A session runs only what the fetched tensor depends on.
        with tf.control_dependencies(assignments):
            return tf.identity(outputs[_FACTOR])

    def update(self, change: Callable[[], None], session: Any, *, required: bool) -> bool:
        """Applies a change to the tracker, and assigns its new state to the variables.

        Args:
            change: Changes the tracker's state.
            session: The TF1 session that holds the variables, if it is not the default one.
            required: Whether to raise if the variables are in a TF1 graph and there is no session.

        Returns:
            False if no variables are accessible. `change` has then not been called.
        """
        in_tf1_graph = _tf1_graph() is not None
        if session is None and in_tf1_graph:
            session = tf.compat.v1.get_default_session()
        if session is not None:
            if session.graph not in self._sets:
                return False
            self._update_in_session(change, session)
            return True
        if not in_tf1_graph and None in self._sets:
            self._update_eagerly(change)
            return True
        if required:
            raise ConfigError("The variables are in a TF1 graph: pass session=.")
        return False

    def _update_eagerly(self, change: Callable[[], None]) -> None:
        variables = self._sets[None]
        # The change happens now, even if a `tf.function` is being traced.
        with tf.init_scope():
            old_values = [variable.numpy() for variable in variables]
            new_values = self._exchange(*old_values, change=change)
            for variable, old, new in zip(variables, old_values, new_values, strict=True):
                # Assigning is slow, and seldom needed. As bytes, a NaN equals itself.
                if old.tobytes() != new.tobytes():
                    variable.assign(new)

    def _update_in_session(self, change: Callable[[], None], session: Any) -> None:
        variables = self._sets[session.graph]
        new_values = self._exchange(*session.run(list(variables)), change=change)
        # The graph may be finalized, so no assignment can be added to it. Each variable has one
        # already: its initializer, whose second input is the value, and can be fed.
        feeds = {
            variable.initializer.inputs[1]: new
            for variable, new in zip(variables, new_values, strict=True)
        }
        session.run([variable.initializer for variable in variables], feeds)

    def _exchange(
        self,
        cur_factor: Array,
        ref_step: Array,
        state: Array,
        *,
        change: Callable[[], None] | None = None,
    ) -> list[Array]:
        """Calls the tracker's `exchange`, mapping the variables' NumPy values to new ones."""
        numbers = state.tolist()
        # A Lingvo checkpoint restores only these two variables, and a user may assign them. So if
        # they disagree with `state`, they are more recent.
        if cur_factor != self._dtype.type(numbers[_FACTOR]) or ref_step != numbers[_REF_STEP]:
            numbers[_FACTOR] = float(cur_factor)
            numbers[_REF_STEP] = float(ref_step)
        return self._to_variable_values(self._source.exchange(numbers, change))

    def _to_variable_values(self, numbers: list[float]) -> list[Array]:
        """Converts the tracker's state vector to a NumPy value for each of the three variables."""
        return [self._dtype.type(numbers[_FACTOR]), np.int64(numbers[_REF_STEP]), np.array(numbers)]


def _tf1_graph() -> tf.Graph | None:
    """Returns the TF1 graph that is being built, or None in eager code and its `tf.function`s."""
    if tf.compat.v1.executing_eagerly_outside_functions():
        return None
    with tf.init_scope():  # Inside a function, the default graph would be the function's own.
        return tf.compat.v1.get_default_graph()


def _is_in_replica() -> bool:
    return bool(tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context())


def _once_for_all_replicas(function: Callable[[], Any]) -> Any:
    """Calls `function`. Inside `strategy.run`, all replicas get the result of a single call."""
    if _is_in_replica():
        return tf.distribute.get_replica_context().merge_call(lambda _: function())
    return function()


class Theta(tf.Module):  # type: ignore[misc]
    """A schedule's variables and its children's, by attribute or key, for `tf.train.Checkpoint`."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)
