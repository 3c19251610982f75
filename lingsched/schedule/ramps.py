"""The shapes that a config can name for a ramp."""

from typing import Literal

from lingsched import curves
from lingsched.errors import ConfigError

ShapeName = Literal["linear", "cosine", "exponential", "polynomial", "one_minus_sqrt"]

POWER = "For `polynomial` and `cosine`: the exponent of the share of the way that is left."

_SHAPES = {
    "linear": curves.LINEAR,
    "cosine": curves.COSINE,
    "exponential": curves.GEOMETRIC,
    "polynomial": curves.LINEAR,
    "one_minus_sqrt": curves.Shape("linear", 0.5),
}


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
    """The ramp between two points, for the fields `shape` and `power`. `field` places its end."""
    check_power(shape, power)
    if shape == "exponential" and not (start[1] > 0 and end[1] > 0):
        raise ConfigError(
            f"is exponential, so both its ends must be above 0, got {start[1]:g} and {end[1]:g}",
            "shape",
        )
    form = _SHAPES[shape] if power is None else _SHAPES[shape]._replace(power=power, from_end=True)
    return curves.Ramp(start, end, form, field)
