"""DeepXDE's `decay` tuples, whose meaning depends on the backend."""

from collections.abc import Callable, Sequence
from typing import Any

from lingsched import schedule
from lingsched.converters import keras, optax, parts, torch
from lingsched.converters.tables import Converter, ConverterTable, NonNegative, Params, Positive
from lingsched.errors import ConfigError, InvalidValueError, error_path, suggest


def _lambda(lr: float, fn: Callable[[Any], float]) -> Params:
    if not callable(fn):
        with error_path("fn"):
            raise InvalidValueError("a function of the step", fn)
    function = parts.Function.Params().Set(function=fn)
    return schedule.Scaled.Params().Set(schedule=function, factor=lr)


def _inverse_time(lr: float, steps: Positive, rate: NonNegative) -> Params:
    return parts.inverse_time(lr, rate, steps)


def _cosine(lr: float, steps: Positive, alpha: float) -> Params:
    return keras.CosineDecay(lr, steps, alpha)


def _step(lr: float, step_size: Positive, gamma: NonNegative = 0.1) -> Params:
    return torch.convert("StepLR", lr, step_size=step_size, gamma=gamma)


def _paddle(lr: float, gamma: NonNegative) -> Params:
    return parts.inverse_time(lr, gamma)


_TENSORFLOW = {"inverse time": _inverse_time, "cosine": _cosine}
_BACKENDS: dict[str, dict[str, Converter]] = {
    "jax": {
        "linear": optax.linear_schedule,
        "cosine": optax.cosine_decay_schedule,
        "exponential": optax.exponential_decay,
        "warmup_cosine": optax.warmup_cosine_decay_schedule,
        "warmup_exponential": optax.warmup_exponential_decay_schedule,
    },
    "tensorflow": _TENSORFLOW,
    "tensorflow.compat.v1": _TENSORFLOW,
    "pytorch": {
        "inverse time": _inverse_time,
        "cosine": torch.CosineAnnealingLR,
        "exponential": torch.ExponentialLR,
        "step": _step,
        "lambda": _lambda,
    },
    "paddle": {"inverse time": _paddle},
}


def from_deepxde(lr: float, decay: Sequence[Any] | None, backend: str) -> Params:
    """Converts the learning rate of DeepXDE's `Model.compile(..., lr=lr, decay=decay)`.

    Args:
        lr: The initial rate.
        decay: A name and its arguments, such as `("cosine", 1000, 0.1)`. None means no decay.
        backend: `"jax"`, `"paddle"`, `"pytorch"`, `"tensorflow"` or `"tensorflow.compat.v1"`. The
            same tuple can have a different meaning on each.

    Returns:
        The Params of a schedule that gives the same rate at every step.

    Raises:
        ConfigError: The backend is unknown or has no decay of that name, or an argument is missing
            or out of range. An extra argument, which DeepXDE would drop, is also refused.

    >>> from_deepxde(0.01, ("inverse time", 100, 1), "tensorflow").Instantiate()(100)
    0.005
    """
    if backend not in _BACKENDS:
        raise ConfigError(f"is not a backend of DeepXDE: {suggest(backend, _BACKENDS)}", "backend")
    if decay is None:
        return optax.from_optax("constant_schedule", value=lr)
    table = ConverterTable(f"DeepXDE {backend}")
    table.update(_BACKENDS[backend])
    with error_path("decay"):
        if not isinstance(decay, list | tuple) or not decay:
            raise InvalidValueError('a tuple such as ("cosine", 1000, 0.1), or None', decay)
        return table.convert(decay[0], lr, *decay[1:])
