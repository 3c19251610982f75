"""mead's scheduler classes and their registry."""

import functools
from collections.abc import Callable
from typing import Any

from lingsched import backends
from lingsched.backends import Array
from lingsched.converters import tables
from lingsched.converters.mead import table
from lingsched.errors import ConfigError, suggest
from lingsched.schedule import BaseSchedule

_REGISTRY: dict[str, Callable[..., Any]] = {}


def register_lr_scheduler(cls: Any = None, name: str | None = None) -> Any:
    """Registers a scheduler class, so that `lr_scheduler_type` can name it.

    Decorate the class with `@register_lr_scheduler`, or with `@register_lr_scheduler("name")`.

    Args:
        cls: The class, whose constructor gets the whole config as keywords. A string here is taken
            as `name`.
        name: The name that configs use. It defaults to the name of the class.

    Returns:
        The class. If none was given, a decorator for one.

    Raises:
        ConfigError: The name is taken.
    """
    if not callable(cls):
        return functools.partial(register_lr_scheduler, name=cls or name)
    name = name or cls.__name__
    if name in _REGISTRY:
        raise ConfigError(f"A scheduler named {name} is registered already. Choose another name.")
    _REGISTRY[name] = cls
    return cls


def create_lr_scheduler(**config: Any) -> Any:
    """Builds the scheduler that a config's `train` section describes.

    Args:
        **config: The section's keys, which all go to the scheduler. `lr_scheduler_type` is a
            registered name, or a list of a warm-up's name and another.

    Returns:
        The scheduler; a `CompositeLRScheduler` for two names; or None if no type is named.

    Raises:
        ConfigError: A name is not registered, an argument is missing or out of range, or the first
            of two types is not a warm-up. The last error is also an `AssertionError`, as in mead.

    >>> scheduler = create_lr_scheduler(lr_scheduler_type="warmup_linear", warmup_steps=4, lr=2)
    >>> scheduler(1)
    0.5
    """
    schedulers = []
    for name in table.type_names(config):
        if name not in _REGISTRY:
            raise ConfigError(f"is {name}: {suggest(name, _REGISTRY)}", "lr_scheduler_type")
        schedulers.append(_REGISTRY[name](**config))
    if len(schedulers) < 2:
        return schedulers[0] if schedulers else None
    if not isinstance(schedulers[0], WarmupLearningRateScheduler):
        raise table.NoWarmupError(config["lr_scheduler_type"][0])
    return CompositeLRScheduler(*schedulers, **config)


class LearningRateScheduler:
    """The base of all schedulers. A subclass defines `__call__(global_step)`, to give the rate.

    Args:
        **config: The keys of a config's `train` section.

    Attributes:
        lr: The config's `lr`, or else its `eta`, or else 1.
    """

    def __init__(self, **config: Any) -> None:
        self.lr = table.base_lr(config)


class WarmupLearningRateScheduler(LearningRateScheduler):
    """The base of the schedulers that may be the first of two in `lr_scheduler_type`.

    Args:
        warmup_steps: The length of the warm-up, after which the second scheduler takes over.
        **config: The other keys of a config's `train` section.
    """

    def __init__(self, warmup_steps: int = 16000, **config: Any) -> None:
        super().__init__(**config)
        self.warmup_steps = warmup_steps


class _Converted(LearningRateScheduler):
    """A built-in scheduler type. Its arguments become attributes, and `schedule` computes it."""

    _type: str

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            cls._type = name
            register_lr_scheduler(cls, name)

    def __init__(self, *args: Any, **config: Any) -> None:
        given = table.select_arguments(self._type, config)
        self._arguments = tables.bind_arguments(
            table.MEAD[self._type], type(self).__name__, args, given
        )
        vars(self).update(self._arguments)
        self.schedule = table.MEAD.convert(self._type, **self._arguments).Instantiate()

    def __call__(self, *args: Array, global_step: Array = None) -> Array:
        """The rate at a step: `scheduler(step)`, or `scheduler(lr, step)`.

        Args:
            *args: The step; or a rate to use in place of the configured one, and the step. Each may
                be a number, a tensor or a placeholder.
            global_step: The step, if it is not in `args`.

        Returns:
            A float for Python numbers, and otherwise a tensor of their framework.
        """
        *lr, step = args if global_step is None else (*args, global_step)
        if not lr:
            return self.schedule(step)
        name = _backend_for(*lr, step)
        float64 = backends.get(name, "float64")
        at_0, at_1 = self._at_rates_0_and_1
        # `lr` may be a tensor, which cannot go into Params. Every type is affine in `lr`, so
        # interpolate between the schedules for 0 and 1.
        base = float64.to_float(at_0(step))
        value = base + float64.to_float(lr[0]) * (float64.to_float(at_1(step)) - base)
        return backends.get(name).to_float(value)

    @functools.cached_property
    def _at_rates_0_and_1(self) -> list[BaseSchedule]:
        both = (table.MEAD.convert(self._type, **self._arguments | {"lr": lr}) for lr in (0, 1))
        return [params.Set(dtype="float64").Instantiate() for params in both]


def _backend_for(*values: Array) -> str:
    return next((name for name in map(backends.name_for, values) if name != "python"), "python")


class ConstantScheduler(_Converted, name="default"):
    """The type `default`: `lr` at every step."""


class WarmupLinearScheduler(_Converted, WarmupLearningRateScheduler, name="warmup_linear"):
    """The type `warmup_linear`: a linear ramp from 0 to `lr`, which then stays constant.

    Args:
        warmup_steps: The length of the ramp. 16,000 by default.
    """


class CyclicLRScheduler(_Converted, name="clr"):
    """The type `clr`: a triangular wave between `lr` and `max_lr`.

    Args:
        max_lr: The peak. 0.01 by default.
        decay_steps: The length of each half cycle. 1,000 by default.
    """


class PiecewiseDecayScheduler(_Converted, name="piecewise"):
    """The type `piecewise`: a piecewise constant rate, which ignores `lr`.

    Args:
        boundaries: The last step of each rate but the final one, in order. `bounds` means the same.
        values: The rates. There is one more rate than there are boundaries.
    """


class ZarembaDecayScheduler(PiecewiseDecayScheduler, name="zaremba"):
    """The type `zaremba`: `lr`, divided by `decay_rate` after each boundary.

    The rate is constant unless both arguments are given.

    Args:
        boundaries: The last step before each division, in order. `bounds` means the same.
        decay_rate: The divisor.
    """


class CosineDecayScheduler(_Converted, name="cosine"):
    """The type `cosine`: a cosine decay from `lr` to `alpha * lr`, which then stays constant.

    Args:
        decay_steps: The length of the decay. 1,000 by default.
        alpha: The final rate, as a fraction of `lr`. 0 by default.
    """


class LinearDecayScheduler(_Converted, name="linear"):
    """The type `linear`: a linear decay from `lr` to `alpha * lr`, which then stays constant.

    Args:
        decay_steps: The length of the decay. 1,000 by default.
        alpha: The final rate, as a fraction of `lr`. 0 by default.
    """


class InverseTimeDecayScheduler(_Converted, name="invtime"):
    """The type `invtime`: `lr / (1 + decay_rate * step / decay_steps)`.

    Args:
        decay_steps: The steps in which the divisor grows by `decay_rate`. 16,000 by default.
        decay_rate: 0.05 by default.
        staircase: Whether `step / decay_steps` is rounded down. False by default.
    """


class ExponentialDecayScheduler(_Converted, name="exponential"):
    """The type `exponential`: `lr * decay_rate^(step / decay_steps)`.

    Args:
        decay_steps: The steps in which the rate is multiplied by `decay_rate`. 16,000 by default.
        decay_rate: 0.5 by default.
        staircase: Whether `step / decay_steps` is rounded down. False by default.
    """


class SGDRScheduler(_Converted, name="sgdr"):
    """The type `sgdr`: cosines from `lr` to 0, each twice as long as the one before.

    Args:
        first_decay_steps: The length of the first cycle. 1,000 by default.
    """


class CompositeLRScheduler(LearningRateScheduler):
    """A warm-up, and then another scheduler. Either may be a user's own code.

    Args:
        warm: The first scheduler, which has the attribute `warmup_steps`.
        rest: The second. It counts its steps from 0 when it takes over.
        plateau_steps: How many steps `warm` continues after its `warmup_steps`.
        **config: The other keys of a config's `train` section.
    """

    def __init__(self, warm: Any, rest: Any, plateau_steps: int = 0, **config: Any) -> None:
        super().__init__(**config)
        self.warm, self.rest, self.plateau_steps = warm, rest, plateau_steps

    def __call__(self, *args: Array, global_step: Array = None) -> Array:
        """The rate at a step: `scheduler(step)`, or `scheduler(lr, step)`.

        Args:
            *args: The step; or a rate to use in place of the configured one, and the step. Each may
                be a number, a tensor or a placeholder.
            global_step: The step, if it is not in `args`.

        Returns:
            The value of `warm` at that step, or of `rest` after the warm-up and the plateau.
        """
        *lr, step = args if global_step is None else (*args, global_step)
        name, end = backends.name_for(step), self.warm.warmup_steps + self.plateau_steps
        if name == "python":
            return self.warm(*lr, step) if step < end else self.rest(*lr, step - end)
        xp = backends.get(name)
        return xp.where(
            step < end, self.warm(*lr, step), self.rest(*lr, xp.maximum(step, end) - end)
        )
