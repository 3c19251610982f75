"""The forms of plan that are searched, as formulas of their numbers.

These repeat formulas of the catalogue. The search tries tens of thousands of sets of numbers, with
fractions of steps among them, and building a schedule takes as long as evaluating hundreds of sets
here. The audit checks each result against the real schedules.

The formulas must accept complex numbers, which `solving` uses to differentiate them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lingsched.analysis.inferring.rows import Rows
from lingsched.plan.sampling import Values

Numbers = dict[str, float]
"""A form's numbers by name. Those of a list have their index in the name, as in `until.2`."""

Batch = Mapping[str, Any]
"""`Numbers`, of which any may be a column of alternatives. Each gives one row of results."""

Join = Literal["follows", "plateau", "product", "spliced", "spliced_to_top"]
"""How a warm-up meets the decay.

The decay follows it at once, or after a plateau that lasts until `begin`. Or else the decay counts
from step 0, and the warm-up multiplies it, or overrides it on the way to `peak` or to `top`.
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
_LEVELS = ("peak", "final", "start", "top", "value", "to")


def counts_steps(name: str) -> bool:
    """Whether a number of this name is a whole number of steps."""
    return name.partition(".")[0] in _STEP_COUNTS


def is_level(name: str) -> bool:
    """Whether a number of this name is a rate."""
    return name.partition(".")[0] in _LEVELS


def listed(numbers: Batch, name: str) -> list[Any]:
    """The numbers `name.0`, `name.1` and so on."""
    return [value for key, value in numbers.items() if key.startswith(f"{name}.")]


@dataclass(frozen=True)
class WarmedDecay:
    """A decay, with or without a warm-up.

    Attributes:
        shape: One of `DECAYS`, or `constant`, `steps` or `restarts`.
        warmup: `linear`, `logarithmic` or None.
        join: How the two meet.
        held: The period for which each value holds, or 0.
        holds_warmup: Whether the warm-up is held too.
    """

    shape: str
    warmup: str | None = None
    join: Join = "follows"
    held: float = 0
    holds_warmup: bool = False

    def begin(self, numbers: Batch) -> Any:
        """The step from which the decay counts."""
        if self.join == "plateau":
            return numbers["begin"]
        return numbers.get("warmup", 0) if self.join == "follows" else 0

    def at(self, steps: Values, numbers: Batch) -> Values:
        """The rate at each step."""
        held_steps = steps
        if self.held:
            held_steps = np.floor((steps.real + 0.5) / self.held) * self.held
        decay = _decay(self.shape, held_steps, self.begin(numbers), numbers)
        if self.warmup is None:
            return decay
        if self.holds_warmup:
            steps = held_steps
        start, length = numbers["start"], numbers["warmup"]
        done = steps / length
        if self.warmup == "logarithmic":
            done = np.log1p(steps) / np.log1p(length)
        if self.join == "product":
            return np.asarray(decay * (start + (1 - start) * np.minimum(done, 1)))
        rise = start + (numbers.get("top", numbers["peak"]) - start) * done
        if self.join in ("follows", "plateau"):
            return np.where(steps < length, rise, decay)
        return np.where(_has_reached(steps, length), decay, rise)


@dataclass(frozen=True)
class Phased:
    """`Phases`. Phase `i` has `until.i`, `to.i` unless it holds, and `start.i` after a jump."""

    shapes: tuple[str, ...]

    def at(self, steps: Values, numbers: Batch) -> Values:
        """The rate at each step."""
        begin = 0
        level = numbers["start.0"]
        rates = level + 0 * steps
        for index, shape in enumerate(self.shapes):
            jumps = f"start.{index}" in numbers
            piece = {
                "peak": numbers.get(f"start.{index}", level),
                "final": numbers.get(f"to.{index}"),
                "length": numbers.get(f"until.{index}"),
                "power": numbers.get(f"power.{index}"),
            }
            has_begun = _has_reached(steps, begin) if jumps else steps >= begin
            rates = np.where(has_begun, _decay(shape, steps, begin, piece), rates)
            if piece["length"] is not None:
                level = _decay(shape, piece["length"], begin, piece)
                begin = piece["length"]
        return np.asarray(rates)


Form = WarmedDecay | Phased


def predict(form: Form, numbers: Batch, rows: Rows) -> Values:
    """What each row would hold."""
    if rows.widths is None:
        return form.at(rows.steps, numbers)
    # Two well-placed steps give the exact mean of a cubic. The warm-up's end is a corner, so the
    # steps on each side of it get their own two.
    first = rows.steps - (rows.widths - 1) / 2
    early = np.clip(numbers.get("warmup", 0) - first, 0, rows.widths)
    total = 0
    for begin, count in ((first, early), (first + early, rows.widths - early)):
        middle = begin + (count - 1) / 2
        spread = np.sqrt(np.maximum(count**2 - 1, 0) / 12)
        for steps in (middle - spread, middle + spread):
            total = total + count / 2 * form.at(np.maximum(steps, 0), numbers)
    return np.asarray(total / rows.widths)


def share_left(shape: str, done: Any, power: Any) -> Any:
    """How much of a ramp's height is left, once the share `done` of its steps has passed."""
    if shape == "cosine":
        return (1 + np.cos(np.pi * done)) / 2
    if shape == "polynomial":
        return (1 - done) ** power
    if shape == "one_minus_sqrt":
        return 1 - np.sqrt(done)
    return 1 - done


def _has_reached(steps: Values, boundary: Any) -> Any:
    """For a jump. With the half step, no row changes sides as a boundary nears its whole step."""
    return steps >= boundary - 0.5


def _decay(shape: str, steps: Values, begin: Any, numbers: Batch) -> Values:
    peak = numbers["peak"]
    since = np.maximum(steps - begin, 0)
    if shape in RAMPS:
        final = numbers["final"]
        done = np.minimum(since / np.maximum(numbers["length"] - begin, 1e-9), 1)
        if shape == "exponential":
            return np.asarray(peak * np.divide(final, peak) ** done)
        return np.asarray(final + (peak - final) * share_left(shape, done, numbers.get("power")))
    if shape == "inverse_sqrt":
        return np.asarray(peak * np.sqrt(begin / (begin + since)))
    if shape == "geometric":
        return np.asarray(peak * numbers["rate"] ** (since / numbers["every"]))
    if shape == "inverse_time":
        return np.asarray(peak / (1 + since / numbers["every"]) ** numbers["power"])
    if shape == "restarts":
        return _restarts(since, numbers)
    rates = peak + 0 * since
    for boundary, value in zip(listed(numbers, "boundary"), listed(numbers, "value"), strict=True):
        rates = np.where(steps >= boundary, value, rates)
    return np.asarray(rates)


def _restarts(since: Values, numbers: Batch) -> Values:
    period = numbers["period"]
    # The sum of a geometric series has no formula at a growth of exactly 1.
    excess = np.where(np.abs(numbers["growth"] - 1) < 1e-14, 1e-14, numbers["growth"] - 1)
    log_growth = np.log1p(excess)
    # The nudge has the purpose of the half step in `_has_reached`, but cycles may end in mid-step.
    cycle = np.floor(np.log1p(np.real((since + 0.05) / period * excess)) / log_growth.real)
    cycle_begin = period * np.expm1(cycle * log_growth) / excess
    done = (since - cycle_begin) / (period * np.exp(cycle * log_growth))
    height = (numbers["peak"] - numbers["final"]) * numbers["decay"] ** cycle
    return np.asarray(numbers["final"] + height * share_left("cosine", done, None))
