"""mead-baseline's scheduler types, and its optimizer keys."""

import inspect
from collections.abc import Mapping
from typing import Any

from lingsched import schedule
from lingsched.converters import keras, parts
from lingsched.converters.tables import ConverterTable, Count, NonNegative, Params, Positive
from lingsched.converters.warmup import Warmup
from lingsched.errors import ConfigError, InvalidValueError, error_path, suggest
from lingsched.hyperparams import checking
from lingsched.optim.settings import DEFAULTS

MEAD = ConverterTable("mead")
_OPTIMIZERS = ("sgd", "adam", "adamw", "adadelta", "rmsprop")


class NoWarmupError(ConfigError, AssertionError):
    """The first of two types is not a warm-up. mead's callers catch an `AssertionError`."""

    def __init__(self, name: object) -> None:
        super().__init__(
            f"must begin with a warm-up, such as warmup_linear, got {name}", "lr_scheduler_type"
        )


def from_mead(**config: Any) -> Params:
    """Converts the schedule in the `train` section of a mead-baseline config.

    Args:
        **config: The section's keys. `lr_scheduler_type` is one name, or `"warmup_linear"` and
            another in a list; without it the rate is constant. The rate is `lr`, or else `eta`, or
            else 1. Keys that the type does not take are ignored.

    Returns:
        The Params of a schedule that gives the same rate at every step.

    Raises:
        ConfigError: A type is unknown, the first of two is not `warmup_linear`, or an argument is
            missing or out of range.

    >>> from_mead(lr_scheduler_type=["warmup_linear", "cosine"], warmup_steps=4).Instantiate()(1)
    0.25
    """
    *warmup, name = type_names(config) or ["default"]
    rest = MEAD.convert(name, **select_arguments(name, config))
    if not warmup:
        return rest
    if warmup != ["warmup_linear"]:
        raise NoWarmupError(warmup[0])
    ramp: Any = MEAD.convert("warmup_linear", **select_arguments("warmup_linear", config))
    steps, peak = ramp.limit if ramp.cls is schedule.Linear else (0, ramp.value)
    with error_path("plateau_steps"):
        plateau = checking.coerce(config.get("plateau_steps", 0), Count)
    if plateau:
        return parts.piecewise([steps + plateau], [ramp, rest])
    return Warmup(0.0, peak, steps).then(rest)


def type_names(config: Mapping[str, Any]) -> list[str]:
    """Returns the names in `lr_scheduler_type`: none, one or two."""
    value = config.get("lr_scheduler_type")
    if value is None:
        return []
    if isinstance(value, str):
        return [value]
    is_short_list = isinstance(value, list | tuple) and len(value) <= 2
    if not is_short_list or not all(isinstance(name, str) for name in value):
        with error_path("lr_scheduler_type"):
            raise InvalidValueError("a name, or a warm-up's name and another", value)
    return list(value)


def base_lr(config: Mapping[str, Any], default: float = 1.0) -> Any:
    """Returns `lr`, or else `eta`, or else `default`."""
    return config.get("lr", config.get("eta", default))


def select_arguments(name: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keys of a `train` section that the scheduler type `name` takes."""
    given = {"boundaries": config["bounds"]} if "bounds" in config else {}
    with error_path("lr_scheduler_type"):
        parameters = inspect.signature(MEAD.lookup(name)).parameters
    given |= {**config, "lr": base_lr(config)}
    return {key: value for key, value in given.items() if key in parameters}


def optimizer_section(config: Mapping[str, Any]) -> dict[str, Any]:
    """Converts mead's optimizer keys to a plan's `optimizer` section."""
    name = str(config.get("optim", "sgd")).lower()
    if name not in _OPTIMIZERS:
        known = suggest(name, _OPTIMIZERS)
        raise ConfigError(f"is {name}, which is not converted: {known}", "optim")
    given = {**config, "momentum": config.get("mom", 0.9 if name == "sgd" else None)}
    fields = {key: given.get(key) for key in (*DEFAULTS[name], "weight_decay")}
    fields |= {"name": name, "clip_norm": config.get("clip")}
    return {key: value for key, value in fields.items() if value is not None}


@MEAD.register
def default(*, lr: float) -> Params:
    return parts.constant(lr)


@MEAD.register
def warmup_linear(warmup_steps: Count = 16000, *, lr: float) -> Params:
    return Warmup(0.0, lr, warmup_steps).params()


@MEAD.register
def clr(max_lr: float = 0.01, decay_steps: Positive = 1000, *, lr: float) -> Params:
    return schedule.Triangular.Params().Set(low=lr, high=max_lr, up=decay_steps)


@MEAD.register
def piecewise(boundaries: list[NonNegative], values: list[float], *, lr: float) -> Params:
    return parts.right_closed_piecewise_constant(boundaries, values)


@MEAD.register
def zaremba(
    boundaries: list[NonNegative] | None = None, decay_rate: Positive | None = None, *, lr: float
) -> Params:
    if boundaries is None or decay_rate is None:
        return parts.constant(lr)
    return parts.right_closed_piecewise_constant(
        boundaries, parts.cumulative_products(lr, [1 / decay_rate] * len(boundaries))
    )


@MEAD.register
def cosine(decay_steps: Positive = 1000, alpha: float = 0.0, *, lr: float) -> Params:
    return keras.CosineDecay(lr, decay_steps, alpha)


@MEAD.register
def linear(decay_steps: Positive = 1000, alpha: float = 0.0, *, lr: float) -> Params:
    return parts.polynomial(lr, parts.round_float(lr * alpha), decay_steps)


@MEAD.register
def invtime(
    decay_steps: Positive = 16000,
    decay_rate: NonNegative = 0.05,
    staircase: bool = False,
    *,
    lr: float,
) -> Params:
    return keras.InverseTimeDecay(lr, decay_steps, decay_rate, staircase)


@MEAD.register
def exponential(
    decay_steps: Positive = 16000,
    decay_rate: NonNegative = 0.5,
    staircase: bool = False,
    *,
    lr: float,
) -> Params:
    return keras.ExponentialDecay(lr, decay_steps, decay_rate, staircase)


@MEAD.register
def sgdr(first_decay_steps: Positive = 1000, *, lr: float) -> Params:
    return keras.CosineDecayRestarts(lr, first_decay_steps)
