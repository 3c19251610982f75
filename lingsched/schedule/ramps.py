"""Ramps that several schedules build: the shapes that a config can name, and warm-ups."""

from typing import Literal

from lingsched import curves
from lingsched.errors import ConfigError
from lingsched.schedule import checks

ShapeName = Literal["linear", "cosine", "exponential", "polynomial", "one_minus_sqrt"]

POWER_DOC = "For `polynomial` and `cosine`: the exponent of the share of the way that is left."

_SHAPES = {
    "linear": curves.LINEAR,
    "cosine": curves.COSINE,
    "exponential": curves.GEOMETRIC,
    "polynomial": curves.LINEAR,
    "one_minus_sqrt": curves.Shape("linear", 0.5),
}


def name_of(shape: curves.Shape) -> tuple[str, float | None] | None:
    """The fields `shape` and `power` that ask for a shape, or None if none do."""
    if shape.from_end and shape.power != 1:
        return ("cosine" if shape.kind == "cosine" else "polynomial"), shape.power
    for name, known in _SHAPES.items():
        if shape._replace(from_end=False) == known:
            return name, None
    return None


def check_power(shape: str, power: float | None) -> None:
    """A polynomial needs `power`, a cosine may have one, and no other shape does."""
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
    """The ramp between two `(step, value)` points that the fields `shape` and `power` ask for.

    `field` is the name that breakpoints give for its end.
    """
    check_power(shape, power)
    if shape == "exponential" and not (start[1] > 0 and end[1] > 0):
        raise ConfigError(
            f"is exponential, so both its ends must be above 0, got {start[1]:g} and {end[1]:g}",
            "shape",
        )
    form = _SHAPES[shape]
    if power is not None:
        form = curves.Shape(form.kind, power, from_end=True)
    return curves.Ramp(start, end, form, end_field=field)


def warmed_up(
    rest: curves.Curve, *, first: float, peak: float, steps: float, field: str
) -> curves.Curve:
    """`rest`, after a straight line from `first` to `peak` over `steps`, which may be 0.

    `field` is the name of the field that gave `steps`.
    """
    if steps == 0:
        return rest
    line = curves.Ramp((0, first), (steps, peak), end_field=field)
    return curves.Switch([steps], [line, rest], field=field, listed=False)


def ramp_then_table(boundaries: list[float], values: list[float]) -> curves.Curve:
    """A line from 0 to the first value at the first boundary, and then each boundary's value."""
    checks.not_empty("boundaries", boundaries)
    checks.in_order("boundaries", boundaries)
    table = [curves.Constant(value) for value in values]
    if boundaries[0] == 0:
        return curves.Switch(boundaries, [table[0], *table])
    line = curves.Ramp((0, 0), (boundaries[0], values[0]), end_field="boundaries[0]")
    return curves.Switch(boundaries, [line, *table])
