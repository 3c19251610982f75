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
    """Decorates a class, bare or with a name, for `create_lr_scheduler` to find."""
    if not callable(cls):
        return functools.partial(register_lr_scheduler, name=cls or name)
    name = name or cls.__name__
    if name in _REGISTRY:
        raise ConfigError(f"A scheduler named {name} is registered already. Choose another name.")
    _REGISTRY[name] = cls
    return cls


def create_lr_scheduler(**config: Any) -> Any:
    """The scheduler that `lr_scheduler_type` names, or None if there is no such key."""
    made = []
    for name in table.type_names(config):
        if name not in _REGISTRY:
            raise ConfigError(f"is {name}: {suggest(name, _REGISTRY)}", "lr_scheduler_type")
        made.append(_REGISTRY[name](**config))
    if len(made) < 2:
        return made[0] if made else None
    if not isinstance(made[0], WarmupLearningRateScheduler):
        raise table.NoWarmupError(config["lr_scheduler_type"][0])
    return CompositeLRScheduler(*made, **config)


class LearningRateScheduler:
    """The base of all schedulers, a user's included."""

    def __init__(self, **config: Any) -> None:
        self.lr = table.rate(config)


class WarmupLearningRateScheduler(LearningRateScheduler):
    """A scheduler that may come first in a pair."""

    def __init__(self, warmup_steps: int = 16000, **config: Any) -> None:
        super().__init__(**config)
        self.warmup_steps = warmup_steps


class _Converted(LearningRateScheduler):
    """A row of the table. Its arguments become attributes, and `schedule` computes it."""

    _type: str

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            cls._type = name
            register_lr_scheduler(cls, name)

    def __init__(self, *args: Any, **config: Any) -> None:
        given = table.arguments(self._type, config)
        self._arguments = tables.bind(table.MEAD[self._type], type(self).__name__, args, given)
        vars(self).update(self._arguments)
        self.schedule = table.MEAD.convert(self._type, **self._arguments).Instantiate()

    def __call__(self, *args: Array, global_step: Array = None) -> Array:
        """`sched(step)`; or `sched(lr, step)`, where `lr` replaces the configured rate."""
        *lr, step = args if global_step is None else (*args, global_step)
        if not lr:
            return self.schedule(step)
        name = _backend_for(*lr, step)
        wide, (at_0, at_1) = backends.get(name, "float64"), self._at_rates_0_and_1
        # Every type is affine in its rate, and a tensor cannot go into Params.
        base = wide.to_float(at_0(step))
        value = base + wide.to_float(lr[0]) * (wide.to_float(at_1(step)) - base)
        return backends.get(name).to_float(value)

    @functools.cached_property
    def _at_rates_0_and_1(self) -> list[BaseSchedule]:
        both = (table.MEAD.convert(self._type, **self._arguments | {"lr": lr}) for lr in (0, 1))
        return [params.Set(dtype="float64").Instantiate() for params in both]


def _backend_for(*values: Array) -> str:
    return next((name for name in map(backends.name_for, values) if name != "python"), "python")


class ConstantScheduler(_Converted, name="default"):
    """`lr`."""


class WarmupLinearScheduler(_Converted, WarmupLearningRateScheduler, name="warmup_linear"):
    """A line from 0 to `lr` over `warmup_steps`."""


class CyclicLRScheduler(_Converted, name="clr"):
    """Triangles from `lr` to `max_lr`, with `decay_steps` each way."""


class PiecewiseDecayScheduler(_Converted, name="piecewise"):
    """`values`, each until its boundary, that step included."""


class ZarembaDecayScheduler(PiecewiseDecayScheduler, name="zaremba"):
    """`lr`, divided by `decay_rate` after each boundary."""


class CosineDecayScheduler(_Converted, name="cosine"):
    """A cosine from `lr` to `alpha * lr` over `decay_steps`."""


class LinearDecayScheduler(_Converted, name="linear"):
    """A line from `lr` to `alpha * lr` over `decay_steps`."""


class InverseTimeDecayScheduler(_Converted, name="invtime"):
    """`lr / (1 + decay_rate * step / decay_steps)`."""


class ExponentialDecayScheduler(_Converted, name="exponential"):
    """`lr * decay_rate^(step / decay_steps)`."""


class SGDRScheduler(_Converted, name="sgdr"):
    """Cosines from `lr` to 0, whose lengths double from `first_decay_steps`."""


class CompositeLRScheduler(LearningRateScheduler):
    """`warm`, and then `rest` counted from its end. Either may be a user's own code."""

    def __init__(self, warm: Any, rest: Any, plateau_steps: int = 0, **config: Any) -> None:
        super().__init__(**config)
        self.warm, self.rest, self.plateau_steps = warm, rest, plateau_steps

    def __call__(self, *args: Array, global_step: Array = None) -> Array:
        *lr, step = args if global_step is None else (*args, global_step)
        name, end = backends.name_for(step), self.warm.warmup_steps + self.plateau_steps
        if name == "python":
            return self.warm(*lr, step) if step < end else self.rest(*lr, step - end)
        xp = backends.get(name)
        return xp.where(
            step < end, self.warm(*lr, step), self.rest(*lr, xp.maximum(step, end) - end)
        )
