"""mead-baseline's scheduler types, and its keys for an optimizer."""

import inspect
from collections.abc import Mapping
from typing import Any

from lingsched import schedule
from lingsched.converters import keras, parts
from lingsched.converters.tables import Count, NonNegative, Params, Positive, Table
from lingsched.errors import ConfigError, InvalidValueError, suggest, under
from lingsched.hyperparams import checking
from lingsched.optim.settings import DEFAULTS

MEAD = Table("mead")
_OPTIMIZERS = ("sgd", "adam", "adamw", "adadelta", "rmsprop")


class NoWarmupError(ConfigError, AssertionError):
    """The first of two types is no warm-up. mead's callers catch an `AssertionError`."""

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
    rest = MEAD.convert(name, **arguments(name, config))
    if not warmup:
        return rest
    if warmup != ["warmup_linear"]:
        raise NoWarmupError(warmup[0])
    line: Any = MEAD.convert("warmup_linear", **arguments("warmup_linear", config))
    steps, peak = line.limit if line.cls is schedule.Linear else (0, line.value)
    with under("plateau_steps"):
        plateau = checking.conform(config.get("plateau_steps", 0), Count)
    if plateau:
        return parts.chained([steps + plateau], [line, rest])
    return parts.warmed(0.0, peak, steps, rest)


def type_names(config: Mapping[str, Any]) -> list[str]:
    """The one or two names in `lr_scheduler_type`, or none."""
    written = config.get("lr_scheduler_type")
    if written is None:
        return []
    if isinstance(written, str):
        return [written]
    is_short_list = isinstance(written, list | tuple) and len(written) <= 2
    if not is_short_list or not all(isinstance(name, str) for name in written):
        with under("lr_scheduler_type"):
            raise InvalidValueError("a name, or a warm-up's name and another", written)
    return list(written)


def rate(config: Mapping[str, Any], default: float = 1.0) -> Any:
    """`lr`, or else `eta`."""
    return config.get("lr", config.get("eta", default))


def arguments(name: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """What the type `name` takes from a whole section."""
    given = {"boundaries": config["bounds"]} if "bounds" in config else {}
    with under("lr_scheduler_type"):
        takes = inspect.signature(MEAD.find(name)).parameters
    return {k: v for k, v in {**given, **config, "lr": rate(config)}.items() if k in takes}


def optimizer_section(config: Mapping[str, Any]) -> dict[str, Any]:
    """A plan's `optimizer` section, for mead's keys."""
    name = str(config.get("optim", "sgd")).lower()
    if name not in _OPTIMIZERS:
        known = suggest(name, _OPTIMIZERS)
        raise ConfigError(f"is {name}, which is not converted: {known}", "optim")
    given = {**config, "momentum": config.get("mom", 0.9 if name == "sgd" else None)}
    fields = {key: given.get(key) for key in (*DEFAULTS[name], "weight_decay")}
    fields |= {"name": name, "clip_norm": config.get("clip")}
    return {key: value for key, value in fields.items() if value is not None}


@MEAD.row
def default(*, lr: float) -> Params:
    return parts.constant(lr)


@MEAD.row
def warmup_linear(warmup_steps: Count = 16000, *, lr: float) -> Params:
    return parts.warmed(0.0, lr, warmup_steps, parts.constant(lr))


@MEAD.row
def clr(max_lr: float = 0.01, decay_steps: Positive = 1000, *, lr: float) -> Params:
    return schedule.Triangular.Params().Set(low=lr, high=max_lr, up=decay_steps)


@MEAD.row
def piecewise(boundaries: list[NonNegative], values: list[float], *, lr: float) -> Params:
    return parts.late_table(boundaries, values)


@MEAD.row
def zaremba(
    boundaries: list[NonNegative] | None = None, decay_rate: Positive | None = None, *, lr: float
) -> Params:
    if boundaries is None or decay_rate is None:
        return parts.constant(lr)
    return parts.late_table(boundaries, parts.compounded(lr, [1 / decay_rate] * len(boundaries)))


@MEAD.row
def cosine(decay_steps: Positive = 1000, alpha: float = 0.0, *, lr: float) -> Params:
    return keras.CosineDecay(lr, decay_steps, alpha)


@MEAD.row
def linear(decay_steps: Positive = 1000, alpha: float = 0.0, *, lr: float) -> Params:
    return parts.polynomial(lr, parts.tidy(lr * alpha), decay_steps)


@MEAD.row
def invtime(
    decay_steps: Positive = 16000,
    decay_rate: NonNegative = 0.05,
    staircase: bool = False,
    *,
    lr: float,
) -> Params:
    return keras.InverseTimeDecay(lr, decay_steps, decay_rate, staircase)


@MEAD.row
def exponential(
    decay_steps: Positive = 16000,
    decay_rate: NonNegative = 0.5,
    staircase: bool = False,
    *,
    lr: float,
) -> Params:
    return keras.ExponentialDecay(lr, decay_steps, decay_rate, staircase)


@MEAD.row
def sgdr(first_decay_steps: Positive = 1000, *, lr: float) -> Params:
    return keras.CosineDecayRestarts(lr, first_decay_steps)
