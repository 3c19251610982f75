"""Praxis's schedules."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

from lingsched import schedule
from lingsched.converters import parts
from lingsched.converters.tables import ConverterTable, Count, NonNegative, Params, Positive
from lingsched.converters.warmup import Warmup, WarmupDecay
from lingsched.errors import ConfigError, error_path
from lingsched.schedule import checks

PRAXIS = ConverterTable("Praxis")


def from_praxis(name: str, /, **fields: Any) -> Params:
    """Converts `praxis.schedules.<name>(**fields)`.

    Args:
        name: The name of one of Praxis's schedules, such as `"LinearRampupCosineDecay"`.
        **fields: Its fields. Each of the `schedules` of `PiecewiseSchedule` and `CycleSchedule` is
            a schedule's Params, or a mapping `{"name": ..., "kwargs": {...}}`.

    Returns:
        The Params of a schedule that gives the same value at every step.

    Raises:
        ConfigError: The name is unknown, or a field is missing, unknown or out of range.

    >>> p = from_praxis("Linear", start=(0, 1), limit=(4, 0))
    >>> p.Instantiate()(1)
    0.75
    """
    return PRAXIS.convert(name, **fields)


@PRAXIS.register
def Constant(value: float = 1.0) -> Params:
    return parts.constant(value)


@PRAXIS.register
def Polynomial(
    power: NonNegative = 1,
    start: tuple[float, float] = (0, 1.0),
    limit: tuple[float, float] = (1, 1.0),
    origin: Literal["start", "limit"] = "start",
) -> Params:
    if power == 1:
        return schedule.Linear.Params().Set(start=start, limit=limit)
    return schedule.Polynomial.Params().Set(power=power, start=start, limit=limit, origin=origin)


# Praxis's `Linear` is a subclass with the same fields and defaults, so it takes a power too.
PRAXIS["Linear"] = Polynomial


@PRAXIS.register
def Exponential(
    start: tuple[float, Positive] = (0, 1.0), limit: tuple[float, Positive] = (1, 0.5)
) -> Params:
    return schedule.Exponential.Params().Set(start=start, limit=limit)


@PRAXIS.register
def Cosine(
    initial_value: float = 1.0, final_value: float = 0.0, total_steps: Positive = 0
) -> Params:
    return parts.cosine(initial_value, final_value, total_steps)


@PRAXIS.register
def DelayedCosine(
    start: tuple[float, Positive] = (0, 1.0), limit: tuple[float, NonNegative] = (1, 0.5)
) -> Params:
    checks.require_after("limit[0]", limit[0], "start[0]", start[0])
    return schedule.Interpolated.Params().Set(points=[start, limit], shape="cosine")


def _checked_warmup(steps: float, decay_start: float, decay_end: float, peak: float) -> Warmup:
    """Returns the warm-up from 0 to `peak`, once the decay is known to come after it."""
    checks.require_after("decay_start", decay_start, "warmup_steps", steps, or_equal=True)
    checks.require_after("decay_end", decay_end, "decay_start", decay_start)
    return Warmup(0.0, peak, steps)


@PRAXIS.register
def LinearRampupPolynomialDecay(
    warmup_steps: NonNegative = 0,
    decay_start: float = 0,
    decay_end: float = 0,
    power: NonNegative = 1,
    min_ratio: float = 0.01,
    max: Positive = 0.0,
) -> Params:
    warmup = _checked_warmup(warmup_steps, decay_start, decay_end, max)
    final = parts.round_float(max * min_ratio)
    # Praxis raises the elapsed fraction to the power. `WarmupStableDecay`, like optax and Keras,
    # raises the remaining fraction, which is another curve.
    return warmup.splice([Polynomial(power, (decay_start, max), (decay_end, final))])


@PRAXIS.register
def LinearRampupCosineDecay(
    start_step: Count = 0,
    warmup_steps: NonNegative = 0,
    decay_start: float = 0,
    decay_end: float = 0,
    min_ratio: NonNegative = 0.01,
    max: Positive = 0.0,
) -> Params:
    warmup = _checked_warmup(warmup_steps, decay_start, decay_end, max)
    final = parts.round_float(max * min_ratio)
    curve = WarmupDecay(warmup, final, decay_start, decay_end, "cosine").params()
    if not start_step:
        return curve
    # Until `start_step` Praxis gives 1, whatever `max` is. The other steps count from there.
    return parts.piecewise([start_step], [parts.constant(1.0), curve])


@PRAXIS.register
def LinearRampupExponentialDecay(
    warmup_steps: NonNegative = 0,
    decay_start: float = 0,
    decay_end: float = 0,
    min_ratio: Positive = 0.01,
    max: Positive = 0.0,
) -> Params:
    warmup = _checked_warmup(warmup_steps, decay_start, decay_end, max)
    final = parts.round_float(max * min_ratio)
    return warmup.splice([Exponential((decay_start, max), (decay_end, final))])


@PRAXIS.register
def PiecewiseConstant(boundaries: list[Count], values: list[float]) -> Params:
    checks.require_sorted("boundaries", boundaries)
    checks.require_same_length("values", values, "boundaries", boundaries, extra=1)
    # Before the last boundary, Praxis skips to the next positive value that is not the last one.
    for index, (start, end) in enumerate(pairwise([0, *boundaries])):
        applied = next((value for value in values[index:-1] if value > 0), 0)
        if start < end and applied != values[index]:
            raise ConfigError(
                f"is {values[index]:g}, but Praxis skips a value that is not above 0, and applies "
                f"{applied:g} there. Write {applied:g} to match Praxis, or use "
                "lingsched.schedule.PiecewiseConstant, which applies every value",
                f"values[{index}]",
            )
    return parts.piecewise_constant(boundaries, values)


@PRAXIS.register
def LinearRampupPiecewiseConstant(boundaries: list[Count], values: list[float]) -> Params:
    checks.require_not_empty("boundaries", boundaries)
    checks.require_sorted("boundaries", boundaries)
    checks.require_same_length("values", values, "boundaries", boundaries)
    return Warmup(0.0, values[0], boundaries[0]).splice([PiecewiseConstant(boundaries[1:], values)])


@PRAXIS.register
def Transformer(
    warmup_steps: NonNegative = 4000,
    model_dim: Positive = 512,
    worker_replicas: Positive = 1,
    decay_end: NonNegative | None = None,
) -> Params:
    return schedule.Transformer.Params().Set(
        warmup_steps=warmup_steps,
        model_dim=model_dim,
        worker_replicas=worker_replicas,
        decay_end=decay_end,
    )


@PRAXIS.register
def SqrtDecay(
    decay_start: Positive = 10000, multiplier: float = 1.0, offset: float = 0.0
) -> Params:
    return schedule.SqrtDecay.Params().Set(
        warmup_steps=decay_start, multiplier=multiplier, offset=offset
    )


@PRAXIS.register
def LinearRampupSqrtDecay(peak: float = 1.0, warmup_steps: Positive = 4000) -> Params:
    return schedule.LinearRampupSqrtDecay.Params().Set(peak=peak, warmup_steps=warmup_steps)


@PRAXIS.register
def ContinuousSchedule(
    initial_value: float = 1.0,
    start_step: float = 400_000,
    half_life_steps: Positive = 100_000,
    min: Positive = 0.01,
) -> Params:
    return schedule.Continuous.Params().Set(
        initial_value=initial_value, start_step=start_step, half_life_steps=half_life_steps, min=min
    )


def _children(schedules: Sequence[Any]) -> list[Params]:
    children = []
    for index, child in enumerate(schedules):
        with error_path(f"schedules[{index}]"):
            children.append(child if isinstance(child, Params) else PRAXIS.convert_spec(child))
    return children


@PRAXIS.register
def PiecewiseSchedule(boundaries: list[Count], schedules: list[Any]) -> Params:
    return schedule.Piecewise.Params().Set(boundaries=boundaries, schedules=_children(schedules))


@PRAXIS.register
def CycleSchedule(schedules: list[Any], steps: list[Count]) -> Params:
    return schedule.Cycle.Params().Set(schedules=_children(schedules), steps=steps)
