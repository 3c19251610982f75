"""A `Source`'s state as TensorFlow variables, for checkpoints and for compiled code."""

import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from lingsched.backends.base import Array, Source
from lingsched.errors import ConfigError


class _Held(NamedTuple):
    """Lingvo's two variables, and the whole state in float64, which begins with the same two."""

    cur_factor: Any
    ref_step: Any
    state: Any


class Variables:
    """One set for eager code and `tf.function`, and one for each TF1 graph."""

    def __init__(self, source: Source, precision: str) -> None:
        self._source, self._dtype = weakref.proxy(source), np.dtype(precision)
        self._sets: dict[Any, _Held] = {}
        self._told = False
        self.strategy: Any = None
        self.held()

    def held(self) -> _Held:
        """The variables for the code that is running or being traced."""
        if tf.distribute.has_strategy():
            self.strategy = tf.distribute.get_strategy()
        graph = _outer_graph()
        if graph not in self._sets:
            values = self._arrays(self._source.exchange(None, lambda: None))
            # Outside any name scope, since Lingvo's checkpoints know the variables by name.
            with tf.init_scope(), tf.compat.v1.name_scope(None) if graph else tf.init_scope():
                self._sets[graph] = _Held(
                    *(
                        tf.Variable(value, name=f"{self._source.name}/{name}/var", trainable=False)
                        for name, value in zip(_Held._fields, values, strict=True)
                    )
                )
        return self._sets[graph]

    def factor(self) -> Array:
        """The factor as a tensor, which reads the history first wherever that is possible."""
        held = self.held()
        if not self._source.reads_files:
            return tf.convert_to_tensor(held.cur_factor)
        if place := _where_files_are_out_of_reach():
            if not self._told:
                self._told = True
                warnings.warn(
                    f"{place}, {self._source.name} cannot read its history file, and Value() reads "
                    "its variables instead. Call Refresh() or Observe() between steps.",
                    stacklevel=2,
                )
            return tf.convert_to_tensor(held.cur_factor)
        if tf.executing_eagerly():
            return tf.constant(self._source.current(), self._dtype)
        inputs = [tf.convert_to_tensor(variable) for variable in held]
        values = tf.numpy_function(self._exchange, inputs, [x.dtype for x in inputs])
        values = [tf.ensure_shape(v, x.shape) for v, x in zip(values, inputs, strict=True)]
        with tf.control_dependencies([v.assign(x) for v, x in zip(held, values, strict=True)]):
            return tf.identity(values[0])

    def update(self, change: Callable[[], None], session: Any, *, must: bool) -> bool:
        """Applies a change to the state in the variables. False if they are out of reach."""
        if session is None and _outer_graph() is not None:
            session = tf.compat.v1.get_default_session()
        if session is not None:
            return self._update_in(session, change)
        if None in self._sets and _outer_graph() is None:
            with tf.init_scope():
                held = self._sets[None]
                old = [variable.numpy() for variable in held]
                for variable, was, value in zip(
                    held, old, self._exchange(*old, change=change), strict=True
                ):
                    if was.tobytes() != value.tobytes():
                        variable.assign(value)
            return True
        if must:
            raise ConfigError("The variables are in a TF1 graph: pass session=.")
        return False

    def _update_in(self, session: Any, change: Callable[[], None]) -> bool:
        if session.graph not in self._sets:
            return False
        held = self._sets[session.graph]
        values = self._exchange(*session.run(list(held)), change=change)
        # Feeding the initializers adds no operation, so the graph may be finalized.
        feeds = {v.initializer.inputs[1]: value for v, value in zip(held, values, strict=True)}
        session.run([variable.initializer for variable in held], feeds)
        return True

    def _exchange(self, factor: Any, ref_step: Any, state: Any, *, change: Any = None) -> list[Any]:
        numbers = state.tolist()
        # Lingvo's two win if they alone were restored or assigned.
        if factor != self._dtype.type(numbers[0]) or ref_step != numbers[1]:
            numbers[:2] = float(factor), float(ref_step)
        return self._arrays(self._source.exchange(numbers, change))

    def _arrays(self, numbers: list[float]) -> list[Any]:
        return [self._dtype.type(numbers[0]), np.int64(numbers[1]), np.array(numbers)]


def _outer_graph() -> Any:
    """The TF1 graph that is being built, or None."""
    if tf.compat.v1.executing_eagerly_outside_functions():
        return None
    with tf.init_scope():
        return tf.compat.v1.get_default_graph()


def _where_files_are_out_of_reach() -> str:
    if not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None:
        return "Under XLA"
    if tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context():
        return "Inside strategy.run, where replicas must agree"
    return ""


class Theta(tf.Module):  # type: ignore[misc]
    """A schedule's variables and its children's, by attribute or key, for `tf.train.Checkpoint`."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)
