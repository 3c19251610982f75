"""The base class of our Keras optimizers: schedules, saved state and clipping."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from lingsched.adapters.keras import backend, context, migration, state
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
        self._restore: migration.TensorFlowRestore | None = None
        if backend.ON_TENSORFLOW:
            self._track_trackable(backend.Trackable(), migration.MARKER)

    @property
    @untraced
    def variables(self) -> list[Any]:
        """The optimizer's variables. In a state tree, they include the state of any `DevBased`."""
        variables: list[Any] = super().variables
        # As real variables, these would change the layout of every stored checkpoint.
        if any(context.caller(name, keras.Model) for name in ("get_state_tree", "set_state_tree")):
            for name, schedule in evaluations.stateful(self.followed()).items():
                variables.append(state.TreeEntry(self, name, schedule))
            if self._sgd_momenta():
                variables.append(state.TreeHook(migration.MARKER))
            # Keras assigns in the order of the tree, and then of this list, so this hook runs last.
            if tree := context.local("set_state_tree", "path_value_dict"):
                variables.append(state.TreeHook(list(tree)[-1], lambda _: self._finish_tree(tree)))
        return variables

    def _finish_tree(self, tree: Mapping[str, Array]) -> None:
        """Completes `set_state_tree`, once Keras has assigned the values in `tree` by path."""
        by_name = {path.rpartition("/")[2]: value for path, value in tree.items()}
        assigned = set(tree)
        if self._iterations.path in tree:
            # A group's moments are under its optimizer's name, which Keras numbers anew each time.
            for variable in self._variables:
                if variable.path not in tree and variable.name in by_name:
                    variable.assign(by_name[variable.name])
                    assigned.add(variable.path)
        if migration.MARKER not in tree:
            restored = [each for each in self._sgd_momenta() if each.variable.path in assigned]
            migration.convert(self, restored)

    def _lookup_dependency(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Returns a child by its `name`. TensorFlow calls it as it matches a checkpoint's."""
        if name == "_variables" and hasattr(self, "_restore"):
            self._restore = migration.TensorFlowRestore.running(self)
        return super()._lookup_dependency(name, *args, **kwargs)

    @untraced
    def _finish_restore(self) -> None:
        """Completes the reading of an old `tf.train.Checkpoint`, once all the variables exist."""
        restore, self._restore = self._restore, None
        if restore is not None:
            restore.finish()

    def _sgd_momenta(self) -> list[migration.Momentum]:
        """Returns the momentum of each weight that SGD trains."""
        return []

    def adopt(self, inner: Any) -> None:
        """Makes a built optimizer a part of this one, which counts and all-reduces for it."""
        inner._iterations = self._iterations
        # `iterations` divides by this. Had it been set before `build`, there would be accumulators.
        inner.gradient_accumulation_steps = self.gradient_accumulation_steps
        if backend.ON_TENSORFLOW:
            inner._distribution_strategy = self._distribution_strategy
            inner._all_reduce_sum_gradients = list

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
        store[migration.MARKER] = np.array(1)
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
            if migration.MARKER not in list(store.keys()):
                migration.convert(self, self._sgd_momenta())

    def _load_extra_state(self, store: Any) -> None:
        state.load(self.followed(), store)
