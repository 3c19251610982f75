"""Ramps that several schedules build: the shapes that a config can name, and warm-ups."""

from typing import Literal

from lingsched import curves
from lingsched.errors import ConfigError
from lingsched.schedule import checks

ShapeName = Literal["linear", "cosine", "exponential", "polynomial", "one_minus_sqrt"]

POWER_DOC = "For `polynomial` and `cosine`: the exponent applied to the remaining fraction."

_SHAPES = {
    "linear": curves.LINEAR,
    "cosine": curves.COSINE,
    "exponential": curves.GEOMETRIC,
    "polynomial": curves.LINEAR,
    "one_minus_sqrt": curves.Shape("linear", 0.5),
}


def name_of(shape: curves.Shape) -> tuple[str, float | None] | None:
    """Returns the `shape` and `power` fields that produce a shape, or None if none do."""
    if shape.from_end and shape.power != 1:
        return ("cosine" if shape.kind == "cosine" else "polynomial"), shape.power
    for name, known in _SHAPES.items():
        if shape._replace(from_end=False) == known:
            return name, None
    return None


def check_power(shape: str, power: float | None) -> None:
    """Validates `power`: required for a polynomial, optional for a cosine, invalid otherwise."""
    if shape == "polynomial" and power is None:
        raise ConfigError("must be set for the shape polynomial", "power")
    if shape not in ("polynomial", "cosine") and power is not None:
        raise ConfigError(f"has no effect on the shape {shape}. Set shape: polynomial", "power")


def ramp(
    start: tuple[float, float],
    end: tuple[float, float],
    shape: str,
    power: float | None,
    field: str,
) -> curves.Ramp:
    """Builds a ramp between two `(step, value)` points from the fields `shape` and `power`.

    `field` is the field that its end breakpoint names.
    """
    check_power(shape, power)
    if shape == "exponential" and not (start[1] > 0 and end[1] > 0):
        raise ConfigError(
            f"is exponential, so both its ends must be above 0, got {start[1]:g} and {end[1]:g}",
            "shape",
        )
    curve_shape = _SHAPES[shape]
    if power is not None:
        curve_shape = curves.Shape(curve_shape.kind, power, from_end=True)
    return curves.Ramp(start, end, curve_shape, end_field=field)


def prepend_warmup(
    rest: curves.Curve, *, first: float, peak: float, steps: float, field: str
) -> curves.Curve:
    """Prepends a linear warm-up from `first` to `peak` over `steps`, which may be 0.

    `field` is the name of the field that sets `steps`.
    """
    if steps == 0:
        return rest
    line = curves.Ramp((0, first), (steps, peak), end_field=field)
    return curves.Switch([steps], [line, rest], field=field, listed=False)


def ramp_then_table(boundaries: list[float], values: list[float]) -> curves.Curve:
    """Builds a line from 0 to the first boundary's value, followed by a table of the values."""
    checks.require_not_empty("boundaries", boundaries)
    checks.require_sorted("boundaries", boundaries)
    table = [curves.Constant(value) for value in values]
    if boundaries[0] == 0:
        return curves.Switch(boundaries, [table[0], *table])
    line = curves.Ramp((0, 0), (boundaries[0], values[0]), end_field="boundaries[0]")
    return curves.Switch(boundaries, [line, *table])
