"""optax's schedules."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Annotated, Any, Literal

from lingsched import schedule
from lingsched.converters import parts
from lingsched.converters.tables import (
    ConverterTable,
    Count,
    NonNegative,
    Params,
    Positive,
    UnitInterval,
)
from lingsched.converters.warmup import Warmup
from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import checking
from lingsched.hyperparams.fields import FieldType
from lingsched.schedule import checks

OPTAX = ConverterTable("optax")


def from_optax(name: str, /, **kwargs: Any) -> Params:
    """Converts `optax.<name>(**kwargs)`.

    Args:
        name: The name of one of optax's schedules, such as `"warmup_cosine_decay_schedule"`.
        **kwargs: Its arguments. Each of the `schedules` of `join_schedules` is a mapping
            `{"name": ..., "kwargs": {...}}`.

    Returns:
        The Params of a schedule that gives the same rate at every step.

    Raises:
        ConfigError: The name is unknown, or an argument is missing, unknown or out of range.

    >>> p = from_optax("linear_schedule", init_value=1, end_value=0, transition_steps=4)
    >>> p.Instantiate()(1)
    0.75
    """
    return OPTAX.convert(name, **kwargs)


def _sorted_scales(value: Any) -> list[tuple[float, float]]:
    pairs = list(value.items()) if isinstance(value, Mapping) else value or []
    return sorted(checking.coerce(pairs, list[tuple[NonNegative, NonNegative]]))


_Scales = Annotated[Any, FieldType("a mapping or pairs of boundaries and scales", _sorted_scales)]


@OPTAX.register
def constant_schedule(value: float) -> Params:
    return parts.constant(value)


@OPTAX.register
def linear_schedule(
    init_value: float, end_value: float, transition_steps: Positive, transition_begin: Count = 0
) -> Params:
    return parts.polynomial(init_value, end_value, transition_steps, 1, transition_begin)


@OPTAX.register
def polynomial_schedule(
    init_value: float,
    end_value: float,
    power: Positive,
    transition_steps: Positive,
    transition_begin: Count = 0,
) -> Params:
    return parts.polynomial(init_value, end_value, transition_steps, power, transition_begin)


@OPTAX.register
def piecewise_constant_schedule(init_value: float, boundaries_and_scales: _Scales = None) -> Params:
    values = parts.cumulative_products(init_value, [scale for _, scale in boundaries_and_scales])
    return parts.piecewise_constant([step for step, _ in boundaries_and_scales], values)


@OPTAX.register
def piecewise_interpolate_schedule(
    interpolate_type: Literal["linear", "cosine"],
    init_value: float,
    boundaries_and_scales: _Scales = None,
) -> Params:
    steps, scales = zip((0, 1), *boundaries_and_scales, strict=True)
    points = list(zip(steps, parts.cumulative_products(init_value, scales[1:]), strict=True))
    return schedule.Interpolated.Params().Set(points=points, shape=interpolate_type)


@OPTAX.register
def exponential_decay(
    init_value: float,
    transition_steps: Positive,
    decay_rate: Positive,
    transition_begin: Count = 0,
    staircase: bool = False,
    end_value: float | None = None,
) -> Params:
    fields = {"begin": transition_begin, "staircase": staircase, "final": end_value}
    return parts.exponential(init_value, decay_rate, transition_steps, **fields)


@OPTAX.register
def cosine_decay_schedule(
    init_value: float, decay_steps: Positive, alpha: float = 0.0, exponent: Positive = 1.0
) -> Params:
    return parts.cosine(init_value, parts.round_float(init_value * alpha), decay_steps, exponent)


@OPTAX.register
def linear_onecycle_schedule(
    transition_steps: Positive,
    peak_value: float,
    pct_start: UnitInterval = 0.3,
    pct_final: UnitInterval = 0.85,
    div_factor: Positive = 25.0,
    final_div_factor: Positive = 1e4,
) -> Params:
    checks.require_after("pct_final", pct_final, "pct_start", pct_start)
    scales = {
        int(pct_start * transition_steps): div_factor,
        int(pct_final * transition_steps): 1 / div_factor,
        transition_steps: 1 / final_div_factor,
    }
    return piecewise_interpolate_schedule("linear", peak_value / div_factor, scales.items())


@OPTAX.register
def cosine_onecycle_schedule(
    transition_steps: Positive,
    peak_value: float,
    pct_start: UnitInterval = 0.3,
    div_factor: Positive = 25.0,
    final_div_factor: Positive = 1e4,
) -> Params:
    scales = {
        int(pct_start * transition_steps): div_factor,
        int(transition_steps): 1 / (div_factor * final_div_factor),
    }
    return piecewise_interpolate_schedule("cosine", peak_value / div_factor, scales.items())


@OPTAX.register
def warmup_constant_schedule(init_value: float, peak_value: float, warmup_steps: Count) -> Params:
    if warmup_steps == 0 and init_value != peak_value:
        raise ConfigError(
            f"is 0, so optax's warmup_constant_schedule stays at {init_value:g} for ever, and "
            f"never reaches {peak_value:g}. Use constant_schedule, with the value that you want",
            "warmup_steps",
        )
    return Warmup(init_value, peak_value, warmup_steps).params()


@OPTAX.register
def warmup_cosine_decay_schedule(
    init_value: float,
    peak_value: float,
    warmup_steps: Count,
    decay_steps: Positive,
    end_value: float = 0.0,
    exponent: Positive = 1.0,
) -> Params:
    if decay_steps <= warmup_steps:
        problem = f"includes the warm-up, so it must be above warmup_steps ({warmup_steps})"
        raise ConfigError(f"{problem}, got {decay_steps}", "decay_steps")
    # optax stores the end value as a fraction of the peak, so a peak of 0 stays at 0.
    final = end_value if peak_value else peak_value
    decay = parts.cosine(peak_value, final, decay_steps - warmup_steps, exponent)
    return Warmup(init_value, peak_value, warmup_steps).then(decay)


@OPTAX.register
def warmup_exponential_decay_schedule(
    init_value: float,
    peak_value: float,
    warmup_steps: Count,
    transition_steps: Positive,
    decay_rate: Positive,
    transition_begin: Count = 0,
    staircase: bool = False,
    end_value: float | None = None,
) -> Params:
    decay = exponential_decay(
        peak_value, transition_steps, decay_rate, transition_begin, staircase, end_value
    )
    return Warmup(init_value, peak_value, warmup_steps).then(decay)


@OPTAX.register
def sgdr_schedule(cosine_kwargs: list[dict[str, float]]) -> Params:
    checks.require_not_empty("cosine_kwargs", cosine_kwargs)
    cycles = []
    for index, kwargs in enumerate(cosine_kwargs):
        with error_path(f"cosine_kwargs[{index}]"):
            cycles.append(OPTAX.convert("warmup_cosine_decay_schedule", **kwargs))
    return parts.piecewise([*accumulate(k["decay_steps"] for k in cosine_kwargs[:-1])], cycles)


@OPTAX.register
def join_schedules(schedules: list[Any], boundaries: list[Count]) -> Params:
    checks.require_sorted("boundaries", boundaries)
    checks.require_same_length("schedules", schedules, "boundaries", boundaries, extra=1)
    # Skip a part with no steps, such as an empty warm-up: the last part at each start wins.
    index_by_start = {start: index for index, start in enumerate([0, *boundaries])}
    children = []
    for index in index_by_start.values():
        with error_path(f"schedules[{index}]"):
            children.append(OPTAX.convert_spec(schedules[index]))
    return parts.piecewise([*index_by_start][1:], children)
