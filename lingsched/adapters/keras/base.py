"""What all our optimizers add to Keras's, whatever they do to a weight."""

import traceback
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import keras
import numpy as np
from keras import ops

from lingsched.adapters.keras import backend
from lingsched.adapters.keras.paths import Paths
from lingsched.adapters.keras.schedules import LearningRate
from lingsched.backends import Array, untraced
from lingsched.errors import ConfigError
from lingsched.optim import evaluations
from lingsched.schedule import BaseSchedule

_STATE = "lingsched_state"


class Scheduled(keras.optimizers.Optimizer):
    """Takes a schedule as its rate with no wrapper, and saves its state with its own variables.

    Args:
        learning_rate: A number, an instantiated schedule, or one of Keras's schedules.
        built_for: From `get_config`, the weights of the optimizer that this one is a copy of.
        **more: The arguments of any Keras optimizer.

    Attributes:
        saved_at: The number of updates when it was last saved at the end of an epoch, or None.
    """

    def __init__(
        self, learning_rate: Any, built_for: Sequence[dict[str, Any]] = (), **more: Any
    ) -> None:
        if isinstance(learning_rate, BaseSchedule):
            accumulate = more.get("gradient_accumulation_steps") or 1
            learning_rate = LearningRate(learning_rate, accumulate)
        if isinstance(learning_rate, int):
            learning_rate = float(learning_rate)
        super().__init__(learning_rate=learning_rate, **more)
        self.saved_at: int | None = None
        self._paths = Paths(built_for)
        self._first_update = _FirstUpdate()

    def followed(self) -> dict[str, BaseSchedule]:
        """The schedule of the rate as `learning_rate`, then any others by their plan's names."""
        if isinstance(self._learning_rate, LearningRate):
            return {"learning_rate": self._learning_rate.schedule}
        return {}

    def exclude_from_weight_decay(self, *args: Any, **kwargs: Any) -> None:
        """Raises a `ConfigError` for any `args` and `kwargs`. Give `exclude` to the constructor."""
        raise ConfigError("This optimizer takes exclude=[patterns], which is saved with it.")

    def apply(self, grads: Sequence[Array], trainable_variables: Any = None) -> None:
        """Takes one batch's `grads` of the `trainable_variables`, as any Keras optimizer does."""
        if self.gradient_accumulation_steps and not backend.can_accumulate():
            raise ConfigError(
                "must be 1, since Keras cannot accumulate gradients in a compiled step under this "
                "tf.distribute strategy. Raise the batch size instead",
                "optimizer.accumulate",
            )
        # Not in `build`, after which a checkpoint may yet be loaded.
        self._first_update.check(self)
        super().apply(grads, trainable_variables)

    def _settle_paths(self) -> None:
        """Drops any saved paths that came without saved variables: these are other weights."""
        if not self.built:
            self._paths = Paths([])
        elif own := self._paths.corrected():
            self._choose_by(own)
            self._paths.reject()

    def _choose_by(self, paths: Sequence[str]) -> None:
        """Treats each weight as its entry in `paths` demands."""
        raise NotImplementedError

    def _clip_gradients(self, grads: Sequence[Array]) -> Sequence[Array]:
        # Keras would clip each replica's share by its own norm, before it adds the shares up.
        if self.global_clipnorm and backend.has_replicas():
            return grads
        return self._clipped(grads)

    def _all_reduce_sum_gradients(self, pairs: Sequence[Any]) -> Sequence[Any]:
        """Keras calls this on TensorFlow alone, with `pairs` of a gradient and its weight."""
        pairs = list(super()._all_reduce_sum_gradients(pairs))
        if not (self.global_clipnorm and backend.has_replicas()):
            return pairs
        clipped = self._clipped([gradient for gradient, _ in pairs])
        return list(zip(clipped, [variable for _, variable in pairs], strict=True))

    def _clipped(self, grads: Sequence[Array]) -> Sequence[Array]:
        if not self.global_clipnorm:
            return list(super()._clip_gradients(grads))
        # In float16 the norm would overflow from 256 on.
        clipped = super()._clip_gradients([backend.widened(gradient) for gradient in grads])
        return [ops.cast(new, old.dtype) for new, old in zip(clipped, grads, strict=True)]

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, from which `from_config` builds a like optimizer."""
        return {**super().get_config(), "built_for": self._paths.weights}

    def save_own_variables(self, store: Any) -> None:
        """Writes the variables to Keras's `store`, with the state of any `DevBased` it follows."""
        super().save_own_variables(store)
        if _is_epoch_ending():
            self.saved_at = int(ops.convert_to_numpy(self.iterations))
        for name, schedule in self.followed().items():
            if state := schedule.SaveState():
                store[_state_key(name)] = np.array(state)

    def set_weights(self, weights: Sequence[Array]) -> None:
        """Restores the variables from `weights`, as Keras does for a legacy `.h5` file."""
        super().set_weights(weights)
        self._paths.confirm()

    def load_own_variables(self, store: Any) -> None:
        """Restores what `save_own_variables` wrote to Keras's `store`."""
        keys = list(store.keys())
        # Keras counts the entries, and skips them all if there is one too many.
        super().load_own_variables({key: store[key] for key in keys if not key.startswith(_STATE)})
        self._paths.confirm()
        for name, schedule in self.followed().items():
            if _state_key(name) in keys and any(schedule.Trackers()):
                schedule.RestoreState(np.array(store[_state_key(name)]).tolist())


def _state_key(name: str) -> str:
    if name == "learning_rate":
        return _STATE
    return f"{_STATE}_{quote(name, safe='')}"  # In HDF5, a slash would begin a group.


def _is_epoch_ending() -> bool:
    """Whether a callback's `on_epoch_end` has led to this call.

    Only the stack tells: Keras calls no hook between an epoch's last batch and its end.
    """
    return any(frame.f_code.co_name == "on_epoch_end" for frame, _ in traceback.walk_stack(None))


class _FirstUpdate:
    """Settles the paths, and warns if this is step 0 though a `DevBased` has seen later ones."""

    def __init__(self) -> None:
        self._is_due = True
        self._schedules: dict[str, BaseSchedule] = {}

    @untraced
    def check(self, optimizer: Scheduled) -> None:
        """Does nothing after its first call."""
        if not self._is_due:
            return
        optimizer._settle_paths()
        self._is_due = False
        self._schedules = optimizer.followed()
        # On JAX the count costs a call to the host at each step, which a fresh plan is spared.
        if any(_has_been_evaluated(schedule) for schedule in self._schedules.values()):
            backend.call_with_count(self._warn_at_zero, optimizer._iterations)

    def _warn_at_zero(self, batches: int) -> None:
        if batches == 0:
            evaluations.check_unused(self._schedules)
        self._schedules = {}


def _has_been_evaluated(schedule: BaseSchedule) -> bool:
    trackers = [tracker for _, tracker in schedule.Trackers()]
    for tracker in trackers:
        tracker.refresh()
    return any(tracker.state.last_step >= 0 for tracker in trackers)
