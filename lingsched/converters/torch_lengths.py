"""Lengths that PyTorch's schedulers do not follow: fractions of a step, and no steps at all.

These schedulers work out each rate from the last, so they miss an end that is on no later step.
"""

import math
import warnings

from lingsched.converters.torch_live import Call
from lingsched.errors import ConfigError

# A length such as `0.1 * 30` is whole but for its rounding, and leaves less than this of a rate.
_DUST = 1e-12


def refuse_fraction(call: Call, steps: float = math.inf) -> None:
    """Raises if a fractional length takes PyTorch off the formula within so many `steps`."""
    if call.name == "StepLR":
        name = "step_size"
        length = call.kwargs[name]
        differs = length % 1 != 0 and call.kwargs["gamma"] != 1
        effect = "decays only on the steps that are exact multiples of it"
    elif call.name == "PolynomialLR":
        name = "total_iters"
        length = call.kwargs[name]
        differs = (length % 1 / length) ** call.kwargs["power"] > _DUST
        effect = "stops on the last whole step, and never reaches 0"
    else:
        return
    if differs and steps > math.ceil(length):
        raise ConfigError(
            f"must be a whole number, got {length}: PyTorch's {call.name} {effect}. Round it", name
        )


def is_stuck(call: Call) -> bool:
    """Whether PyTorch applies a first factor that lasts no steps, and so never takes it back."""
    if call.name not in ("ConstantLR", "LinearLR") or call.kwargs["total_iters"] != 0:
        return False
    first, last = _factors(call)
    return first != last


def warn_if_stuck(call: Call) -> None:
    """Warns if a scheduler that begins a run keeps its first factor in PyTorch, and not here."""
    if is_stuck(call):
        first, last = _factors(call)
        warnings.warn(
            f"With total_iters=0, PyTorch's {call.name} never leaves its first factor: it holds a "
            f"rate of {call.lr:g} at {call.lr * first:g}. It is converted as having no warm-up, "
            f"which gives {call.lr * last:g}. To repeat PyTorch's run, scale the rate yourself.",
            stacklevel=2,
        )


def _factors(call: Call) -> tuple[float, float]:
    """The first and the last factor of a `ConstantLR` or a `LinearLR`."""
    if call.name == "ConstantLR":
        return call.kwargs["factor"], 1.0
    return call.kwargs["start_factor"], call.kwargs["end_factor"]
