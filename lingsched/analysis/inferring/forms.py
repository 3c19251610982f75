"""The families of schedules that are searched, as vectorized formulas of their parameters.

These repeat formulas of the catalogue, for speed. The search evaluates tens of thousands of
parameter sets, some with fractional steps, and building one schedule takes as long as evaluating
hundreds of sets here. The audit checks each result against the real schedules.

The formulas must accept complex numbers, which `fitting` uses to differentiate them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lingsched.analysis.inferring.rows import Rows
from lingsched.plan.sampling import Values

Parameters = dict[str, float]
"""A form's parameters by name. List items have their index in the name, as in `until.2`."""

Batch = Mapping[str, Any]
"""`Parameters` in which any value may be a column of alternatives, each with a row of results."""

Join = Literal["follows", "plateau", "product", "spliced", "spliced_to_top"]
"""How a warm-up joins the decay.

- `follows`: the decay starts when the warm-up ends.
- `plateau`: the peak holds until `begin`, and the decay starts there.
- `product`: the decay starts at step 0, and the warm-up multiplies it.
- `spliced`: the decay starts at step 0, and a warm-up to `peak` replaces its first steps.
- `spliced_to_top`: like `spliced`, but the warm-up rises to its own value, `top`.
"""

RAMPS = ("linear", "cosine", "polynomial", "one_minus_sqrt", "exponential")
"""The shapes that go from `peak` to `final` at `length`."""

DECAYS = (
    "linear",
    "cosine",
    "inverse_sqrt",
    "geometric",
    "one_minus_sqrt",
    "exponential",
    "polynomial",
    "inverse_time",
)

_STEP_COUNTS = ("warmup", "begin", "length", "period", "boundary", "until")
_LEARNING_RATES = ("peak", "final", "start", "top", "value", "to")


def is_step_count(name: str) -> bool:
    """Whether the named parameter is a whole number of steps."""
    return name.partition(".")[0] in _STEP_COUNTS


def is_learning_rate(name: str) -> bool:
    """Whether the named parameter is a value of the learning rate."""
    return name.partition(".")[0] in _LEARNING_RATES


def list_values(parameters: Batch, name: str) -> list[Any]:
    """The values of the parameters `name.0`, `name.1` and so on."""
    return [value for key, value in parameters.items() if key.startswith(f"{name}.")]


@dataclass(frozen=True)
class WarmupDecay:
    """A decay, with or without a warm-up.

    Attributes:
        shape: One of `DECAYS`, or `constant`, `steps` or `restarts`.
        warmup: `linear`, `logarithmic` or None.
        join: How the warm-up joins the decay.
        hold_period: The number of steps for which each value is held, or 0.
        holds_warmup: Whether the warm-up's values are held too.
    """

    shape: str
    warmup: str | None = None
    join: Join = "follows"
    hold_period: float = 0
    holds_warmup: bool = False

    def begin(self, parameters: Batch) -> Any:
        """The step at which the decay starts."""
        if self.join == "plateau":
            return parameters["begin"]
        return parameters.get("warmup", 0) if self.join == "follows" else 0

    def at(self, steps: Values, parameters: Batch) -> Values:
        """The rate at each step."""
        held_steps = steps
        if self.hold_period:
            held_steps = np.floor((steps.real + 0.5) / self.hold_period) * self.hold_period
        decay = _decay(self.shape, held_steps, self.begin(parameters), parameters)
        if self.warmup is None:
            return decay
        if self.holds_warmup:
            steps = held_steps
        start, length = parameters["start"], parameters["warmup"]
        progress = steps / length
        if self.warmup == "logarithmic":
            progress = np.log1p(steps) / np.log1p(length)
        if self.join == "product":
            return np.asarray(decay * (start + (1 - start) * np.minimum(progress, 1)))
        rise = start + (parameters.get("top", parameters["peak"]) - start) * progress
        if self.join in ("follows", "plateau"):
            return np.where(steps < length, rise, decay)
        return np.where(_has_reached(steps, length), decay, rise)


@dataclass(frozen=True)
class Phased:
    """`Phases`. Phase `i` has `until.i`, `to.i` unless it holds, and `start.i` after a jump."""

    shapes: tuple[str, ...]

    def at(self, steps: Values, parameters: Batch) -> Values:
        """The rate at each step."""
        begin = 0
        level = parameters["start.0"]
        rates = level + 0 * steps
        for index, shape in enumerate(self.shapes):
            jumps = f"start.{index}" in parameters
            piece = {
                "peak": parameters.get(f"start.{index}", level),
                "final": parameters.get(f"to.{index}"),
                "length": parameters.get(f"until.{index}"),
                "power": parameters.get(f"power.{index}"),
            }
            has_begun = _has_reached(steps, begin) if jumps else steps >= begin
            rates = np.where(has_begun, _decay(shape, steps, begin, piece), rates)
            if piece["length"] is not None:
                level = _decay(shape, piece["length"], begin, piece)
                begin = piece["length"]
        return np.asarray(rates)


Form = WarmupDecay | Phased


def predict(form: Form, parameters: Batch, rows: Rows) -> Values:
    """The rate that the form predicts for each row."""
    if rows.widths is None:
        return form.at(rows.steps, parameters)
    # Two-point Gaussian quadrature gives the exact mean of a cubic. The warm-up's end is a corner,
    # so the steps on each side of it are averaged separately.
    first = rows.steps - (rows.widths - 1) / 2
    early = np.clip(parameters.get("warmup", 0) - first, 0, rows.widths)
    total = 0
    for begin, count in ((first, early), (first + early, rows.widths - early)):
        middle = begin + (count - 1) / 2
        spread = np.sqrt(np.maximum(count**2 - 1, 0) / 12)
        for steps in (middle - spread, middle + spread):
            total = total + count / 2 * form.at(np.maximum(steps, 0), parameters)
    return np.asarray(total / rows.widths)


def remaining_fraction(shape: str, progress: Any, power: Any) -> Any:
    """The fraction of a ramp's height that remains after the fraction `progress` of its steps."""
    if shape == "cosine":
        return (1 + np.cos(np.pi * progress)) / 2
    if shape == "polynomial":
        return (1 - progress) ** power
    if shape == "one_minus_sqrt":
        return 1 - np.sqrt(progress)
    return 1 - progress


def _has_reached(steps: Values, boundary: Any) -> Any:
    """Whether each step is past a jump.

    The half step keeps a row from changing sides as a fitted boundary converges to a whole step.
    """
    return steps >= boundary - 0.5


def _decay(shape: str, steps: Values, begin: Any, parameters: Batch) -> Values:
    peak = parameters["peak"]
    since = np.maximum(steps - begin, 0)
    if shape in RAMPS:
        final = parameters["final"]
        progress = np.minimum(since / np.maximum(parameters["length"] - begin, 1e-9), 1)
        if shape == "exponential":
            return np.asarray(peak * np.divide(final, peak) ** progress)
        return np.asarray(
            final + (peak - final) * remaining_fraction(shape, progress, parameters.get("power"))
        )
    if shape == "inverse_sqrt":
        return np.asarray(peak * np.sqrt(begin / (begin + since)))
    if shape == "geometric":
        return np.asarray(peak * parameters["rate"] ** (since / parameters["every"]))
    if shape == "inverse_time":
        return np.asarray(peak / (1 + since / parameters["every"]) ** parameters["power"])
    if shape == "restarts":
        return _restarts(since, parameters)
    rates = peak + 0 * since
    for boundary, value in zip(
        list_values(parameters, "boundary"), list_values(parameters, "value"), strict=True
    ):
        rates = np.where(steps >= boundary, value, rates)
    return np.asarray(rates)


def _restarts(since: Values, parameters: Batch) -> Values:
    period = parameters["period"]
    # The sum of a geometric series has no formula at a growth of exactly 1.
    excess = np.where(np.abs(parameters["growth"] - 1) < 1e-14, 1e-14, parameters["growth"] - 1)
    log_growth = np.log1p(excess)
    # The offset acts like the half step in `_has_reached`. It is smaller, since a cycle may end at
    # a fractional step.
    cycle = np.floor(np.log1p(np.real((since + 0.05) / period * excess)) / log_growth.real)
    cycle_begin = period * np.expm1(cycle * log_growth) / excess
    progress = (since - cycle_begin) / (period * np.exp(cycle * log_growth))
    height = (parameters["peak"] - parameters["final"]) * parameters["decay"] ** cycle
    return np.asarray(parameters["final"] + height * remaining_fraction("cosine", progress, None))
