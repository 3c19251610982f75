"""Applies a history file's records to the `DevBased` state in an optax optimizer's state."""

import functools
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lingsched.backends import Array
from lingsched.dev_metric import State, Tracker
from lingsched.dev_metric.records import Records
from lingsched.errors import ConfigError
from lingsched.schedule import BaseSchedule


def file_reader(schedule: BaseSchedule) -> Callable[[Any, Array], Any]:
    """Returns a function of the schedule's explicit state and a step, which gives the new state."""
    followers = [_Follower(tracker) for _, tracker in schedule.Trackers()]

    def read(explicit_state: Any, step: Array) -> Any:
        states, layout = jax.tree.flatten(explicit_state, lambda node: isinstance(node, State))
        pairs = zip(followers, states, strict=True)
        return layout.unflatten([follower.advance(state, step) for follower, state in pairs])

    return read


class _Follower:
    """Advances one `DevBased`'s state by the records up to each step, in a callback to the host.

    A state that did not come from here, such as a restored one, is the *origin*. The file's later
    records are replayed from it, so a record that a resumed run replaces stops counting.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._lock = threading.Lock()
        self._origin = State()
        # What `_result` was replayed from, or None if it is the origin itself.
        self._replay_key: tuple[Records, int, int] | None = None
        # The last call. States are compared as text, in which NaN equals NaN.
        self._step = -1
        self._given = ""
        self._result = State()

    def advance(self, state: State, step: Array) -> State:
        """Returns the state for update `step`. Without a history file, that is `state`."""
        if not self._tracker.reads_files:
            return state
        if jax.distributed.is_initialized() and jax.process_count() > 1:
            raise ConfigError(
                "must be empty under optax with several processes, which would read the file at "
                "different moments. Pass each metric to optimizers.observe",
                "metric_history.logdir",
            )
        # Reports an unreadable file before compiling, since JAX wraps a callback's errors.
        self._tracker.read()
        # Numbers travel as 32-bit words, since the callback's thread may not have x64 enabled.
        fields = [jnp.asarray(field) for field in state]
        dtypes = [field.dtype for field in fields]
        words = [jax.lax.bitcast_convert_type(field, jnp.uint32) for field in fields]
        on_host = functools.partial(self._on_host, dtypes)
        if isinstance(words[0], jax.core.Tracer) or isinstance(step, jax.core.Tracer):
            shapes = [jax.ShapeDtypeStruct(word.shape, word.dtype) for word in words]
            words = jax.pure_callback(on_host, shapes, words, step, vmap_method="sequential")
        else:
            words = on_host(words, step)
        return State(*map(jax.lax.bitcast_convert_type, words, dtypes))

    def _on_host(self, dtypes: list[Any], words: list[Array], step: Array) -> list[Array]:
        state = State(*(np.ravel(w).view(t)[0] for w, t in zip(words, dtypes, strict=True)))
        with self._lock:
            # Each device of a `pmap` makes this call, and all must get the same answer.
            if (int(step), repr(state)) != (self._step, self._given):
                self._read(state, int(step))
            pairs = zip(self._result, words, strict=True)
            return [np.ravel(new).view(np.uint32).reshape(old.shape) for new, old in pairs]

    def _read(self, state: State, step: int) -> None:
        """Sets `_result` to the state for `step`, in the dtypes of `state`."""
        # `optax.MultiSteps` discards results, so the last call's argument may come again.
        if repr(state) not in (self._given, repr(self._result)) or step < self._step:
            self._origin = self._result = state
            self._replay_key = None
        records = self._tracker.read()
        self._step, self._given = step, repr(state)
        if records is None:
            return
        replay_key = (records, records.rewrites, bisect_right(records.steps, step))
        if replay_key != self._replay_key:
            self._replay_key = replay_key
            replayed = self._tracker.replay(_to_python(self._origin, records), records, step)
            self._result = State(*(type(old)(x) for old, x in zip(state, replayed, strict=True)))


def _to_python(state: State, records: Records) -> State:
    """Converts NumPy scalars, and takes the best metric's lost digits from its record.

    Rounded up to float32, the best metric would be beaten by an equal one.
    """
    converted = State(*(field.item() for field in state))
    index = bisect_left(records.steps, converted.best_step)
    for metric in records.metrics[index : index + 1]:
        if type(state.best_metric)(metric) == state.best_metric:
            return converted._replace(best_metric=metric)
    return converted
