"""The base class of our Keras optimizers: schedules, saved state and clipping."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from lingsched.adapters.keras import backend, context, state
from lingsched.adapters.keras.paths import WeightPaths
from lingsched.adapters.keras.schedules import LearningRate
from lingsched.backends import Array, untraced
from lingsched.errors import ConfigError
from lingsched.optim import evaluations
from lingsched.schedule import BaseSchedule


class ScheduledOptimizer(keras.optimizers.Optimizer):
    """Accepts an unwrapped schedule as its rate, and saves its state with the variables.

    Args:
        learning_rate: A number, an instantiated schedule, or one of Keras's schedules.
        built_for: From `get_config`, the paths and shapes of the saved optimizer's weights.
        **more: The arguments of any Keras optimizer.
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
        self._paths = WeightPaths(built_for)

    @property
    @untraced
    def variables(self) -> list[Any]:
        """The optimizer's variables. In a state tree, they include the state of any `DevBased`."""
        variables: list[Any] = super().variables
        # As real variables, these would change the layout of every stored checkpoint.
        if any(context.caller(name, keras.Model) for name in ("get_state_tree", "set_state_tree")):
            for name, schedule in evaluations.stateful(self.followed()).items():
                variables.append(state.TreeEntry(self, name, schedule))
        return variables

    def followed(self) -> dict[str, BaseSchedule]:
        """Returns the rate's schedule as `learning_rate`, and any others by their plan names."""
        if isinstance(self._learning_rate, LearningRate):
            return {"learning_rate": self._learning_rate.schedule}
        return {}

    def exclude_from_weight_decay(self, *args: Any, **kwargs: Any) -> None:
        """Raises a `ConfigError` for any `args` and `kwargs`. Pass `exclude` to the constructor."""
        raise ConfigError("This optimizer takes exclude=[patterns], which is saved with it.")

    def apply(self, grads: Sequence[Array], trainable_variables: Any = None) -> None:
        """Applies one batch's `grads` to the `trainable_variables`, like any Keras optimizer."""
        if self.gradient_accumulation_steps and not backend.can_accumulate():
            raise ConfigError(
                "must be 1, since Keras cannot accumulate gradients in a compiled step under this "
                "tf.distribute strategy. Raise the batch size instead",
                "optimizer.accumulate",
            )
        # Not in `build`, since a checkpoint may be loaded after that.
        self._discard_unconfirmed_paths()
        super().apply(grads, trainable_variables)

    @untraced
    def _discard_unconfirmed_paths(self) -> None:
        """Drops saved paths that came without saved variables, since these are other weights."""
        if not self.built:
            self._paths.weights = []
        elif self._paths.unconfirmed:
            self._match_patterns(self._paths.current())
            self._paths.unconfirmed = []

    def _match_patterns(self, paths: Sequence[str]) -> None:
        """Applies `exclude` and any groups to the weights, which have these `paths`."""
        raise NotImplementedError

    def _clip_gradients(self, grads: Sequence[Array]) -> Sequence[Array]:
        # Keras would clip each replica's gradient by its own norm, before the all-reduce.
        if self.global_clipnorm and backend.has_replicas():
            return grads
        return self._clip(grads)

    def _all_reduce_sum_gradients(self, pairs: Sequence[Any]) -> Sequence[Any]:
        """Sums and then clips the gradients. Keras calls it only on TensorFlow."""
        pairs = list(super()._all_reduce_sum_gradients(pairs))
        if not (self.global_clipnorm and backend.has_replicas()):
            return pairs
        clipped = self._clip([gradient for gradient, _ in pairs])
        return list(zip(clipped, [variable for _, variable in pairs], strict=True))

    def _clip(self, grads: Sequence[Array]) -> Sequence[Array]:
        if not self.global_clipnorm:
            return list(super()._clip_gradients(grads))
        # In float16 the norm would overflow from 256 on.
        clipped = super()._clip_gradients([backend.to_dense_float32(grad) for grad in grads])
        return [ops.cast(new, old.dtype) for new, old in zip(clipped, grads, strict=True)]

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments, for `from_config`."""
        return {**super().get_config(), "built_for": self._paths.weights}

    def save_own_variables(self, store: Any) -> None:
        """Writes the variables to Keras's `store`, with the state of any `DevBased`."""
        super().save_own_variables(store)
        state.save(self.followed(), state.update_count(self), store)
        if self._counts_frozen():
            store[state.COUNTS_FROZEN_KEY] = np.array(1)

    def _counts_frozen(self) -> bool:
        return True

    def set_weights(self, weights: Sequence[Array]) -> None:
        """Restores the variables from `weights`, as Keras does for a legacy `.h5` file."""
        super().set_weights(weights)
        self._paths.confirm()

    def load_own_variables(self, store: Any) -> None:
        """Restores what `save_own_variables` wrote to Keras's `store`."""
        keys = [key for key in list(store.keys()) if not key.startswith(state.KEY_PREFIX)]
        # Keras skips all the variables, with a warning, if their number differs.
        super().load_own_variables({key: store[key] for key in keys})
        self._paths.confirm()
        # If it has skipped them, the run starts at step 0, and so must a `DevBased`.
        if len(keys) == len(self.variables):
            self._load_extra_state(store)

    def _load_extra_state(self, store: Any) -> None:
        state.load(self.followed(), store)
