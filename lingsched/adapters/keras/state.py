"""Adds the state of each `DevBased` to Keras's weight files and state trees."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

import keras
import numpy as np

from lingsched.adapters.keras import backend
from lingsched.backends import Array
from lingsched.optim import evaluations
from lingsched.schedule import BaseSchedule

KEY_PREFIX = "lingsched_state"
"""The start of every key that we add to an optimizer's saved variables."""
COUNTS_FROZEN_KEY = f"{KEY_PREFIX}.counts_frozen"
"""Absent if 0.2.0 began the run, since it grouped only the trainable weights."""


def update_count(optimizer: Any) -> int:
    """Returns the number of updates that a Keras optimizer has made."""
    return int(keras.ops.convert_to_numpy(optimizer.iterations))


def save(schedules: Mapping[str, BaseSchedule], step: int, store: Any) -> None:
    """Writes the schedules' state at `step` to a Keras `store`."""
    for name, schedule in evaluations.stateful(schedules).items():
        store[_key(name)] = np.array(schedule.SaveState(step))


def load(schedules: Mapping[str, BaseSchedule], store: Any) -> bool:
    """Restores what `save` wrote. Returns whether `store` had any state."""
    keys = list(store.keys())
    names = [name for name in evaluations.stateful(schedules) if _key(name) in keys]
    for name in names:
        schedules[name].RestoreState(np.array(store[_key(name)]).tolist())
        backend.export_drops(schedules[name])
    return bool(names)


def _key(name: str) -> str:
    if name == "learning_rate":
        return KEY_PREFIX
    return f"{KEY_PREFIX}_{quote(name, safe='')}"  # In HDF5, a slash would start a group.


class TreeEntry:
    """A schedule's state, with the part of a variable's interface that state trees use."""

    def __init__(self, optimizer: Any, name: str, schedule: BaseSchedule) -> None:
        # Not under the optimizer's name, which Keras numbers differently in each copy.
        self.path = _key(name)
        self._optimizer = optimizer
        self._schedule = schedule

    def numpy(self) -> Array:
        """Returns each number as two 32-bit words, since JAX would round a float64."""
        return np.array(self._schedule.SaveState(update_count(self._optimizer))).view(np.int32)

    @property
    def value(self) -> Array:
        """The same as a tensor."""
        return keras.ops.convert_to_tensor(self.numpy())

    def assign(self, value: Array) -> None:
        """Restores the state from an earlier `value`."""
        words = np.ascontiguousarray(keras.ops.convert_to_numpy(value), np.int32)
        self._schedule.RestoreState(words.view(np.float64).tolist())


class TreeHook:
    """Like a `TreeEntry` with no state. Keras calls `assign` if a tree that it sets has `path`."""

    def __init__(self, path: str, assign: Callable[[Array], None] = lambda value: None) -> None:
        self.path = path
        self.assign = assign

    def numpy(self) -> Array:
        """Returns a placeholder."""
        return np.ones([], np.int32)

    @property
    def value(self) -> Array:
        """The same as a tensor."""
        return keras.ops.convert_to_tensor(self.numpy())
