"""Keras's schedules."""

from collections.abc import Mapping
from typing import Any

from lingsched import schedule
from lingsched.converters import parts
from lingsched.converters.tables import ConverterTable, NonNegative, Params, Positive
from lingsched.converters.warmup import Warmup, WarmupDecay
from lingsched.errors import ConfigError, InvalidValueError, brief

KERAS = ConverterTable("Keras")

# The packages in which Keras has shipped its built-in schedules.
_PACKAGES = ("keras", "keras_core", "tf_keras", "tensorflow")


def from_keras(name: Any, /, **kwargs: Any) -> Params:
    """Converts `keras.optimizers.schedules.<name>(**kwargs)`.

    Keras keeps the old value on a boundary, so each converted boundary is one step later.

    Args:
        name: The name of one of Keras's schedules, such as `"CosineDecay"`; or an instance of one;
            or what `keras.optimizers.schedules.serialize` gives for it.
        **kwargs: Its arguments. They replace those that an instance has.

    Returns:
        The Params of a schedule that gives the same rate at every step.

    Raises:
        ConfigError: The name is unknown; the class is not Keras's own; or an argument is missing,
            unknown or out of range.

    >>> from_keras("PiecewiseConstantDecay", boundaries=[10], values=[1, 0.1]).boundaries
    [11]
    """
    if hasattr(name, "get_config"):
        cls = type(name)
        require_builtin_class(cls.__name__, cls.__module__)
        name = {"class_name": cls.__name__, "config": name.get_config()}
    if isinstance(name, Mapping):
        if not isinstance(name.get("config"), Mapping):
            raise InvalidValueError("a serialised schedule, with class_name and config", name)
        require_builtin_class(
            name.get("class_name"), name.get("module"), name.get("registered_name")
        )
        name, kwargs = name.get("class_name"), {**name["config"], **kwargs}
    return KERAS.convert(name, **{k: _deserialize(v) for k, v in kwargs.items() if k != "name"})


def require_builtin_class(name: object, module: object, registered_name: object = None) -> None:
    """Raises for a user's class, which may have a built-in's name and a different formula."""
    if module is None:  # Keras 2 wrote neither a module nor a registered name.
        is_builtin = registered_name is None
    else:
        is_builtin = str(module).partition(".")[0] in _PACKAGES and registered_name in (None, name)
    if not is_builtin:
        origin = "" if module is None else f" of the module {brief(module)}"
        raise ConfigError(
            f"{brief(registered_name or name)}{origin} is not one of Keras's own schedules, so its "
            "formula is unknown. Log its rates, and `lingsched infer LOG` makes a plan of them"
        )


def _deserialize(value: Any) -> Any:
    """Unwraps a tuple, array or tensor, which Keras serialises as an object with a `value`."""
    if isinstance(value, Mapping) and isinstance(config := value.get("config"), Mapping):
        return _deserialize(config.get("value", value["config"]))
    return list(map(_deserialize, value)) if isinstance(value, list) else value


@KERAS.register
def ExponentialDecay(
    initial_learning_rate: float,
    decay_steps: Positive,
    decay_rate: NonNegative,
    staircase: bool = False,
) -> Params:
    return parts.exponential(initial_learning_rate, decay_rate, decay_steps, staircase=staircase)


@KERAS.register
def InverseTimeDecay(
    initial_learning_rate: float,
    decay_steps: Positive,
    decay_rate: NonNegative,
    staircase: bool = False,
) -> Params:
    return parts.inverse_time(initial_learning_rate, decay_rate, decay_steps, staircase=staircase)


@KERAS.register
def PiecewiseConstantDecay(boundaries: list[NonNegative], values: list[float]) -> Params:
    return parts.right_closed_piecewise_constant(boundaries, values)


@KERAS.register
def PolynomialDecay(
    initial_learning_rate: float,
    decay_steps: Positive,
    end_learning_rate: float = 0.0001,
    power: Positive = 1.0,
    cycle: bool = False,
) -> Params:
    if not cycle:
        return parts.polynomial(initial_learning_rate, end_learning_rate, decay_steps, power)
    return schedule.StretchedPolynomial.Params().Set(
        initial=initial_learning_rate, final=end_learning_rate, period=decay_steps, power=power
    )


@KERAS.register
def CosineDecay(
    initial_learning_rate: float,
    decay_steps: Positive,
    alpha: float = 0.0,
    warmup_target: float | None = None,
    warmup_steps: NonNegative = 0,
) -> Params:
    peak = initial_learning_rate if warmup_target is None else warmup_target
    final = parts.round_float(peak * alpha)
    # Without a target, Keras ignores `warmup_steps`.
    if warmup_target is None or not warmup_steps:
        return parts.cosine(peak, final, decay_steps)
    warmup = Warmup(initial_learning_rate, peak, warmup_steps)
    return WarmupDecay(warmup, final, warmup_steps, warmup_steps + decay_steps, "cosine").params()


@KERAS.register
def CosineDecayRestarts(
    initial_learning_rate: float,
    first_decay_steps: Positive,
    t_mul: Positive = 2.0,
    m_mul: NonNegative = 1.0,
    alpha: float = 0.0,
) -> Params:
    peak, final = initial_learning_rate, parts.round_float(initial_learning_rate * alpha)
    return schedule.CosineRestarts.Params().Set(
        peak=peak, final=final, period=first_decay_steps, growth=t_mul, decay=m_mul
    )
