"""The user's own Keras optimizer, for the weights that a plan gives to `custom`."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import keras

from lingsched.adapters.keras.base import ScheduledOptimizer
from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim import factories
from lingsched.optim.factories import Factory
from lingsched.optim.settings import Settings

_CONVENTIONAL_NAMES = {"beta1": "beta_1", "beta2": "beta_2"}
# These take effect in an optimizer's `apply`, and only that of `Grouped` is called.
_UNSUPPORTED_OPTIONS = {
    "clipnorm": "Set optimizer.clip_norm instead",
    "clipvalue": "Set optimizer.clip_norm instead",
    "global_clipnorm": "Set optimizer.clip_norm instead",
    "gradient_accumulation_steps": "Set optimizer.accumulate instead",
    "loss_scale_factor": "Wrap optimizer(plan) in a LossScaleOptimizer instead",
    "use_ema": "Remove it, or build the optimizer yourself with a LearningRate",
}
_UNCALLED_METHODS = (
    "apply",
    "apply_gradients",
    "stateless_apply",
    "_backend_apply_gradients",
    "finalize_variable_values",
)
_BUILT_IN_PREFIX = "keras.optimizers."


class _CurrentRate(keras.optimizers.schedules.LearningRateSchedule):
    """The rate of the update in progress, for an optimizer that reads its `learning_rate`."""

    value: Array = 0.0

    def __call__(self, step: Array) -> Array:
        return self.value


class Custom:
    """One instance of the user's optimizer, for weights that share their rate and their decay.

    It gets all of those weights in one call, since it may keep state outside `update_step`, as
    Nadam does.

    Args:
        factory: The user's class or function.
        settings: The section or the group.
        excluded: Whether the weights get no decay.

    Raises:
        ConfigError: The factory does not take a setting, or its optimizer cannot follow the plan.
    """

    def __init__(self, factory: Factory, settings: Settings, *, excluded: bool) -> None:
        self._rate = _CurrentRate()
        self._excluded = excluded
        values = {**settings.values, "learning_rate": self._rate}
        if excluded:
            try:
                factories.argument_name(factory, "weight_decay", _CONVENTIONAL_NAMES)
            except ConfigError:
                raise ConfigError(
                    "needs a factory that takes weight_decay, to turn the decay off. Add that "
                    "argument, or set `exclude: []`",
                    "optimizer.exclude",
                ) from None
            values["weight_decay"] = 0.0
        arguments = {
            factories.argument_name(factory, field, _CONVENTIONAL_NAMES): value
            for field, value in values.items()
        }
        with factories.calling(factory, arguments):
            self._optimizer = factory(**arguments)
        self._check()

    def _check(self) -> None:
        optimizer = self._optimizer
        if not isinstance(optimizer, keras.optimizers.Optimizer):
            raise ConfigError(f"must return a Keras optimizer, got {optimizer!r}", "factory")
        for method in _UNCALLED_METHODS:
            if getattr(type(optimizer), method) is not getattr(keras.optimizers.Optimizer, method):
                raise ConfigError(
                    f"gives a {type(optimizer).__name__}, whose own {method} would not be called. "
                    "Wrap optimizer(plan) in it, or build it yourself with a LearningRate",
                    "factory",
                )
        for option, fix in _UNSUPPORTED_OPTIONS.items():
            if getattr(optimizer, option):
                raise ConfigError(f"sets {option}, which would be ignored. {fix}", "factory")
        if optimizer._learning_rate is not self._rate:
            raise ConfigError(
                "must return a new optimizer with the learning_rate that it is given. To scale the "
                "rate, change the plan",
                "factory",
            )

    def build(self, owner: ScheduledOptimizer, weights: Sequence[Any]) -> list[Any]:
        """Builds the optimizer for some of `owner`'s `weights`, and returns its variables."""
        optimizer = self._optimizer
        counter = optimizer._iterations
        optimizer.build(weights)
        owner.adopt(optimizer)
        return [variable for variable in optimizer.variables if variable is not counter]

    def _backend_update_step(
        self, grads: Sequence[Array], weights: Sequence[Any], rate: Array
    ) -> None:
        """Decays and updates the `weights`, as Keras does once it has clipped the `grads`."""
        self._rate.value = rate
        if not self._excluded:
            self._optimizer._apply_weight_decay(weights)
        self._optimizer._backend_update_step(grads, weights, rate)


def factory_to_config(factory: Factory) -> dict[str, str]:
    """Returns the name of `factory`, and the keywords of a `functools.partial` as JSON text."""
    keywords = "{}"
    if isinstance(factory, functools.partial) and not factory.args:
        try:
            keywords = json.dumps(factory.keywords)
            factory = factory.func
        except TypeError:
            pass  # Saving must not fail. To load, the user will have to supply the whole partial.
    name = getattr(factory, "__name__", "")
    if getattr(keras.optimizers, name, None) is factory:
        name = _BUILT_IN_PREFIX + name
    elif name.isidentifier():
        name = keras.saving.get_registered_name(factory)
    else:
        name = "factory"
    return {"name": name, "keywords": keywords}


def factory_from_config(config: dict[str, str], custom_objects: Any) -> Factory:
    """Finds a factory among Keras's optimizers and registered objects. It imports nothing."""
    built_in = {
        _BUILT_IN_PREFIX + name: cls
        for name, cls in vars(keras.optimizers).items()
        if isinstance(cls, type)
    }
    name = config["name"]
    factory: Factory | None = keras.saving.get_registered_object(name, custom_objects, built_in)
    if factory is None:
        raise ConfigError(
            f"was saved as {name!r}, which Keras does not know. Pass "
            f"custom_objects={{{name!r}: your_factory}} to load_model",
            "factory",
        )
    keywords = json.loads(config["keywords"])
    return functools.partial(factory, **keywords) if keywords else factory
