"""LARS and LAMB for Keras, and a plan's optimizer."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from lingsched.adapters.keras.schedules import LearningRate
from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim import rules
from lingsched.optim.patterns import Exclusion
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule

_register = keras.saving.register_keras_serializable("lingsched")
_STATE = "lingsched_state"


class _Extended(keras.optimizers.Optimizer):
    """What our optimizers add to Keras's.

    They take a schedule as the rate with no wrapper, save its state with their own variables, and
    exclude weights by patterns in their paths.
    """

    def __init__(self, learning_rate: Any, exclude: str | Iterable[str] = (), **more: Any) -> None:
        if isinstance(learning_rate, BaseSchedule):
            learning_rate = LearningRate(
                learning_rate, more.get("gradient_accumulation_steps") or 1
            )
        rate = float(learning_rate) if isinstance(learning_rate, int) else learning_rate
        super().__init__(learning_rate=rate, **more)
        self._exclusion = Exclusion(exclude)

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        paths = [getattr(variable, "path", variable.name) for variable in variables]
        self._exclusion.warn_of_unused(paths)
        self._excluded = [self._exclusion.covers(path) for path in paths]
        if covered := [v for v, is_out in zip(variables, self._excluded, strict=True) if is_out]:
            super().exclude_from_weight_decay(covered)
        super().build(variables)

    def exclude_from_weight_decay(self, *args: Any, **kwargs: Any) -> None:
        """Raises a `ConfigError` for any `args` and `kwargs`. Give `exclude` to the constructor."""
        raise ConfigError("This optimizer takes exclude=[patterns], which is saved with it.")

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, from which `from_config` builds a like optimizer."""
        return {**super().get_config(), "exclude": self._exclusion.patterns}

    def save_own_variables(self, store: Any) -> None:
        """Writes the variables to Keras's `store`, with the state of any `DevBased` in the rate."""
        super().save_own_variables(store)
        rate = self._learning_rate
        if isinstance(rate, LearningRate) and (state := rate.schedule.SaveState()):
            store[_STATE] = np.array(state)

    def load_own_variables(self, store: Any) -> None:
        """Restores what `save_own_variables` wrote to Keras's `store`."""
        held = {key: store[key] for key in list(store.keys())}
        state, rate = held.pop(_STATE, None), self._learning_rate
        super().load_own_variables(held)
        if state is not None and isinstance(rate, LearningRate) and any(rate.schedule.Trackers()):
            rate.schedule.RestoreState(np.array(state).tolist())


class _WideMoments(_Extended):
    """Keeps its moments in at least float32, and can update a weight by one of our rules."""

    def build(self, variables: Sequence[Any]) -> None:
        if not self.built:
            self._moments_of = _Moments()
            super().build(variables)

    def add_variable_from_reference(
        self, reference_variable: Any, name: str | None = None, initializer: Any = "zeros"
    ) -> Any:
        """Adds a variable to the optimizer. A moment of a 16-bit weight is float32.

        Args:
            reference_variable: The weight whose shape it has.
            name: What it holds, such as `momentum`.
            initializer: A Keras initializer, or the name of one.

        Returns:
            The new variable.
        """
        is_moment = name not in ("gradient_accumulator", "average")
        if is_moment and _is_narrow(reference_variable):
            added = self.add_variable(reference_variable.shape, initializer, "float32", name=name)
        else:
            added = super().add_variable_from_reference(reference_variable, name, initializer)
        if is_moment:
            self._moments_of.index[self._get_variable_index(reference_variable)].append(added)
        return added

    def _follow(
        self, rule: rules.Rule, gradient: Array, variable: Any, rate: Array, *, excluded: bool
    ) -> None:
        moments = self._moments_of.index[self._get_variable_index(variable)]
        dtype = moments[0].dtype
        weight = ops.cast(variable, dtype)
        dense = ops.add(ops.zeros_like(weight), ops.cast(gradient, dtype))
        step, new = rule.update(
            *(ops, weight, dense, [ops.convert_to_tensor(moment) for moment in moments]),
            rate=ops.cast(rate, dtype),
            number=ops.cast(self.iterations + 1, dtype),
            excluded=excluded,
        )
        for held, value in zip([variable, *moments], [weight - step, *new], strict=True):
            self.assign(held, value)


class _Moments:
    """Each weight's moments. Keras would track a bare dict of them, and save them twice."""

    def __init__(self) -> None:
        self.index: dict[int, list[Any]] = defaultdict(list)


def _is_narrow(variable: Any) -> bool:
    return keras.backend.standardize_dtype(variable.dtype) in ("float16", "bfloat16")


class _Layerwise(_WideMoments):
    def __init__(self, rule: Any, learning_rate: Any, **more: Any) -> None:
        super().__init__(learning_rate, **more)
        self._rule = rule

    def build(self, variables: Sequence[Any]) -> None:
        """Creates the moments of the weights in `variables`. Keras calls it before any update."""
        if not self.built:
            super().build(variables)
            self.add_optimizer_variables(variables, list(self._rule.moments))

    def update_step(self, gradient: Array, variable: Any, learning_rate: Array) -> None:
        """Updates the weight `variable` from its `gradient`, at this update's `learning_rate`."""
        excluded = self._excluded[self._get_variable_index(variable)]
        self._follow(self._rule, gradient, variable, learning_rate, excluded=excluded)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | dataclasses.asdict(self._rule)


@_register
class LARS(_Layerwise):
    """Layer-wise adaptive rate scaling (arXiv:1708.03888), as in `flax.optim.LARS`.

    For a weight `w` with the gradient `g` and the momentum `m`:

        ratio = trust_coefficient * |w| / (|g| + weight_decay * |w| + eps)
        step = learning_rate * ratio * (g + weight_decay * w)
        m = beta * m + step
        w -= m

    The ratio is 1 if either norm is 0. The momentum and the norms are at least float32.

    Args:
        learning_rate: A number, an instantiated schedule, or one of Keras's schedules.
        beta: The decay of the momentum.
        weight_decay: The multiple of the weight that is added to its gradient.
        trust_coefficient: Scales the ratio.
        eps: Added to the ratio's divisor.
        nesterov: Whether to subtract `step + beta * m` in place of `m`.
        exclude: One regular expression or several, searched in paths such as `dense/kernel`.
            A weight that matches gets neither decay nor the ratio.
        **more: The arguments of any Keras optimizer, such as `gradient_accumulation_steps`.

    Raises:
        ConfigError: A setting is negative, a beta is 1 or more, or a pattern is malformed.

    >>> weight = keras.Variable([3.0, 4.0])
    >>> _ = LARS(1.0, trust_coefficient=0.1).apply([ops.array([0.0, 2.0])], [weight])
    >>> weight.numpy().tolist()  # It has moved by a tenth of its norm.
    [3.0, 3.5]
    """

    def __init__(
        self,
        learning_rate: Any,
        beta: float = 0.9,
        weight_decay: float = 0.0,
        trust_coefficient: float = 0.001,
        eps: float = 0.0,
        nesterov: bool = False,
        exclude: str | Iterable[str] = (),
        **more: Any,
    ) -> None:
        rule = rules.Lars(beta, weight_decay, trust_coefficient, eps, nesterov)
        super().__init__(rule, learning_rate, exclude=exclude, **more)


@_register
class LAMB(_Layerwise):
    """Layer-wise adaptive moments (arXiv:1904.00962), as in MXNet.

    For a weight `w`, with Adam's `mean` and `variance` of its gradient:

        u = mean / (sqrt(variance) + epsilon) + weight_decay * w
        ratio = clip(|w|, lower_bound, upper_bound) / |u|
        w -= learning_rate * ratio * u

    The ratio is 1 if either of its terms is 0. The moments and the norms are at least float32.

    Args:
        learning_rate: A number, an instantiated schedule, or one of Keras's schedules.
        beta1: The decay of the mean.
        beta2: The decay of the variance.
        epsilon: Added to the root of the variance.
        lower_bound: The least that `|w|` is taken to be. None or 0 means no bound.
        upper_bound: The most that `|w|` is taken to be. None or 0 means no bound.
        bias_correction: Whether to correct the moments for having started at 0.
        weight_decay: The multiple of the weight that is added to `u`.
        rescale_grad: Multiplies the gradient first.
        clip_gradient: Then limits the size of each of its elements. None or 0 means no limit.
        exclude: One regular expression or several, searched in paths such as `dense/kernel`.
            A weight that matches gets neither decay nor the ratio.
        **more: The arguments of any Keras optimizer, such as `gradient_accumulation_steps`.

    Raises:
        ConfigError: A setting is negative, a beta is 1 or more, or a pattern is malformed.

    >>> weight = keras.Variable([3.0, 4.0])
    >>> _ = LAMB(0.1).apply([ops.array([0.0, 2.0])], [weight])
    >>> weight.numpy().round(5).tolist()  # It has moved by a tenth of its norm.
    [3.0, 3.5]
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        weight_decay: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float | None = None,
        exclude: str | Iterable[str] = (),
        **more: Any,
    ) -> None:
        rule = rules.Lamb(
            *(beta1, beta2, epsilon, lower_bound, upper_bound),
            *(bias_correction, weight_decay, rescale_grad, clip_gradient),
        )
        super().__init__(rule, learning_rate, exclude=exclude, **more)


class _Penalised(_Extended):
    """Adds `l2` times the weight to the gradient. Keras's own `weight_decay` is decoupled."""

    def __init__(self, learning_rate: Any, l2: float = 0.0, **more: Any) -> None:
        super().__init__(learning_rate, **more)
        self.l2 = l2

    def update_step(self, gradient: Array, variable: Any, learning_rate: Array) -> None:
        if self.l2 and not self._excluded[self._get_variable_index(variable)]:
            gradient = ops.add(gradient, ops.convert_to_tensor(variable) * self.l2)
        super().update_step(gradient, variable, learning_rate)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"l2": self.l2}


class _WideAdam(_WideMoments):
    """Keras rounds `beta_2` to the weight's dtype: in bfloat16 that is 1, and nothing moves."""

    def update_step(self, gradient: Array, variable: Any, learning_rate: Array) -> None:
        if _is_narrow(variable):
            adam = rules.Lamb(self.beta_1, self.beta_2, self.epsilon)
            self._follow(adam, gradient, variable, learning_rate, excluded=True)
        else:
            super().update_step(gradient, variable, learning_rate)


_BASES = {
    "SGD": (_Penalised, keras.optimizers.SGD),
    "Adam": (_Penalised, _WideAdam, keras.optimizers.Adam),
    "AdamW": (_WideAdam, keras.optimizers.AdamW),
    "Adadelta": (_Penalised, keras.optimizers.Adadelta),
    "RMSprop": (_Penalised, keras.optimizers.RMSprop),
}
_CLASSES = {"lars": LARS, "lamb": LAMB} | {
    name.lower(): _register(type(name, bases, {"__module__": __name__}))
    for name, bases in _BASES.items()
}
globals().update({cls.__name__: cls for cls in _CLASSES.values()})  # For pickle.


def optimizer(plan: Plan) -> Any:
    """Builds the optimizer that a plan describes, for `model.compile`.

    It follows the plan's `learning_rate`, and clips, accumulates and excludes weights from decay as
    the plan says. The state of any `DevBased` is saved with its variables. Add a `ScheduleCallback`
    to `fit`, to give evaluations to that `DevBased` or to log the rates.

    Args:
        plan: An instantiated plan with an `optimizer` section.

    Returns:
        `LARS`, `LAMB`, or an instance of a subclass of Keras's own optimizer of that name.

    Raises:
        ConfigError: The plan has no `optimizer` section, or it schedules `weight_decay`,
            `momentum`, `beta1` or `beta2`. Keras can schedule only the rate.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.25), limit=(100, 1.0))
    >>> p = Plan.Params().Set(schedules={"learning_rate": warmup}, optimizer={"name": "adamw"})
    >>> float(optimizer(p.Instantiate()).learning_rate)
    0.25
    """
    settings = plan.require_optimizer()
    for name in sorted(settings.schedules.keys() - {"learning_rate"}):
        raise ConfigError(
            f"cannot be followed: Keras schedules only the rate. Set optimizer.{name} instead",
            f"schedules.{name}",
        )
    spellings = {"beta1": "beta_1", "beta2": "beta_2"} if settings.name != "lamb" else {}
    cls = _CLASSES[settings.name]
    decay = "l2" if issubclass(cls, _Penalised) else "weight_decay"
    return cls(
        **settings.arguments(**spellings, weight_decay=decay),
        exclude=settings.exclusion.patterns,
        global_clipnorm=settings.clip_norm or None,
        gradient_accumulation_steps=settings.accumulate if settings.accumulate > 1 else None,
    )
