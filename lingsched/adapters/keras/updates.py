"""The base classes that make up an optimizer's update of one weight.

Each `update_step` does the whole update of its weight, including the decay, at the rate that it is
given. So an optimizer can be used alone, or for one group of `Grouped`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from keras import ops

from lingsched.adapters.keras import backend
from lingsched.adapters.keras.base import ScheduledOptimizer
from lingsched.backends import Array
from lingsched.optim.patterns import Exclusion

# The per-weight variables that Keras's base class creates.
_NOT_MOMENTS = ("gradient_accumulator", "average")


class SingleGroupOptimizer(ScheduledOptimizer):
    """Applies the same settings to all its weights, except those that `exclude` matches.

    It keeps its moments, and computes each update, in at least float32.
    """

    def __init__(self, learning_rate: Any, exclude: str | Iterable[str] = (), **more: Any) -> None:
        super().__init__(learning_rate, **more)
        self._exclusion = Exclusion(exclude)
        self._excluded: Sequence[bool] | None = None
        self._moments = _Moments()

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        if self._excluded is None:
            self._match_patterns(self._paths.bind(variables))
        super().build(variables)
        self._finish_restore()

    def _match_patterns(self, paths: Sequence[str]) -> None:
        self._exclusion.warn_of_unused(paths)
        self._excluded = [self._exclusion.covers(path) for path in paths]

    def build_for_group(
        self, owner: ScheduledOptimizer, weights: Sequence[Any], excluded: list[bool]
    ) -> None:
        """Builds for the `weights` of one of `owner`'s groups, of which some are `excluded`.

        Afterwards it shares the owner's step counter, and only the owner may update with it.
        """
        self._excluded = excluded
        self.build(weights)
        owner.adopt(self)

    def add_variable_from_reference(
        self, reference_variable: Any, name: str | None = None, initializer: Any = "zeros"
    ) -> Any:
        """Adds a variable to the optimizer.

        Args:
            reference_variable: The weight whose shape and device layout to copy.
            name: The variable's role, such as `momentum`.
            initializer: A Keras initializer, or the name of one.

        Returns:
            The new variable.
        """
        if name in _NOT_MOMENTS:
            return super().add_variable_from_reference(reference_variable, name, initializer)
        moment = self._add_moment(reference_variable, name, initializer)
        self.moments_of(reference_variable).append(moment)
        return moment

    def _add_moment(self, weight: Any, name: str | None, initializer: Any) -> Any:
        if not backend.is_16_bit(weight):
            return super().add_variable_from_reference(weight, name, initializer)
        # Named as Keras would name it, since a state tree finds it by its name.
        name = re.sub("[/:]", "_", f"{getattr(weight, 'path', weight.name)}_{name}")
        # Without the weight's layout, every device would hold the whole moment.
        layout = getattr(weight, "_layout", None)
        return self.add_variable(weight.shape, initializer, "float32", layout=layout, name=name)

    def update_step(self, gradient: Array, variable: Any, learning_rate: Array) -> None:
        """Updates the weight `variable` from its `gradient`, at this update's `learning_rate`."""
        dtype = "float32" if backend.is_16_bit(variable) else variable.dtype
        gradient = ops.cast(backend.to_dense_float32(gradient), dtype)
        step = self._step(gradient, variable, ops.cast(learning_rate, dtype))
        if backend.is_16_bit(variable):
            # `assign_sub` would round the step, and then the difference.
            self.assign(variable, backend.to_dense_float32(variable) - step)
        else:
            self.assign_sub(variable, step)

    def _step(self, gradient: Array, variable: Any, rate: Array) -> Array:
        """Updates the moments of the weight `variable`, and returns what to subtract from it."""
        raise NotImplementedError

    def _accumulate(self, moment: Any, array: Array, beta: float) -> Array:
        """Decays the running sum `moment` by `beta`, adds `array`, and returns the new value."""
        value = beta * ops.convert_to_tensor(moment) + array
        self.assign(moment, value)
        return value

    def _average(self, moment: Any, array: Array, beta: float) -> Array:
        """Updates the moving average `moment` with `array`, and returns the new value."""
        self.assign_add(moment, (1 - beta) * (array - ops.convert_to_tensor(moment)))
        return ops.convert_to_tensor(moment)

    def moments_of(self, weight: Any) -> list[Any]:
        """Returns the optimizer's variables for one `weight`."""
        return self._moments.by_weight[self._get_variable_index(weight)]

    def _is_excluded(self, weight: Any) -> bool:
        assert self._excluded is not None  # Keras builds before it updates.
        position: int = self._get_variable_index(weight)
        return self._excluded[position]

    def _use_weight_decay(self, variable: Any) -> bool:
        return not self._is_excluded(variable)

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments, for `from_config`."""
        return {**super().get_config(), "exclude": self._exclusion.patterns}


class _Moments:
    """Each weight's moments. Keras would track a bare dict of them, and save them twice."""

    def __init__(self) -> None:
        self.by_weight: dict[int, list[Any]] = defaultdict(list)


class L2Penalty(SingleGroupOptimizer):
    """Adds `l2` times the weight to the gradient. Keras's own `weight_decay` is decoupled."""

    def __init__(self, learning_rate: Any, l2: float = 0.0, **more: Any) -> None:
        super().__init__(learning_rate, **more)
        self.l2 = l2

    def _step(self, gradient: Array, variable: Any, rate: Array) -> Array:
        if self.l2 and not self._is_excluded(variable):
            gradient = gradient + self.l2 * backend.to_dense_float32(variable)
        return super()._step(gradient, variable, rate)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"l2": self.l2}


class DecoupledDecay(SingleGroupOptimizer):
    """Applies Keras's `weight_decay` at the weight's own rate, which a group may have scaled."""

    def _apply_weight_decay(self, variables: Sequence[Any]) -> None:
        """Does nothing. Keras decays all the `variables` here, at one rate."""

    def _step(self, gradient: Array, variable: Any, rate: Array) -> Array:
        step = super()._step(gradient, variable, rate)
        if self.weight_decay and not self._is_excluded(variable):
            return step + rate * self.weight_decay * backend.to_dense_float32(variable)
        return step
