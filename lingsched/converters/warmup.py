"""Builds the Params for a warm-up and a decay, for every converter and config reader.

A caller describes the curve in numbers. This module chooses the schedule classes, and handles the
lengths that the named schedules refuse: empty, overlapping, or shorter than one step.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, cast

from lingsched import schedule
from lingsched.converters import parts
from lingsched.converters.tables import Params

WarmupShape: TypeAlias = Literal["linear", "quadratic", "one_minus_sqrt", "cosine", "log"]
DecayShape: TypeAlias = Literal["linear", "cosine", "one_minus_sqrt", "polynomial"]


@dataclass(frozen=True)
class Warmup:
    """A ramp from `start` to `peak`.

    >>> Warmup(0.0, 1.0, steps=4).then(parts.exponential(1.0, 0.5)).Instantiate()([2, 5]).tolist()
    [0.5, 0.5]

    Attributes:
        start: The first value. It is unused if `steps` is 0.
        peak: The value at the end of the ramp.
        steps: The length of the ramp. It may be 0, or fractional.
        shape: With `r` as the elapsed fraction, `quadratic` rises as `r^2` and `one_minus_sqrt` as
            `1 - sqrt(1 - r)`. `log` rises as `log(step + 1) / log(steps)`.
        delay: The number of steps spent at `start` before the ramp begins.
        format_steps: Converts a number of steps to what the Params get, such as `"5 epochs"`.
    """

    start: float
    peak: float
    steps: float
    shape: WarmupShape = "linear"
    delay: int = 0
    format_steps: Callable[[float], Any] = lambda steps: steps

    @property
    def end(self) -> int:
        """The first whole step after the warm-up."""
        return math.ceil(self.delay + self.steps)

    def params(self) -> Params:
        """Returns the warm-up alone, which then stays at `peak`."""
        if not self.steps:
            return parts.constant(self.peak)
        if self.steps < 1:
            # Lint would report a ramp of this length, as a percentage that lacks its `%`.
            return parts.piecewise_constant([self.end], [self.start, self.peak])
        # `log` counts from 1, so it reaches the peak a step early.
        last = self.delay + (self.steps - 1 if self.shape == "log" else self.steps)
        start = (self.format_steps(self.delay), self.start)
        limit = (self.format_steps(last), self.peak)
        match self.shape:
            case "linear":
                return schedule.Linear.Params().Set(start=start, limit=limit)
            case "log":
                return schedule.Logarithmic.Params().Set(start=start, limit=limit)
            case "quadratic":
                return schedule.Polynomial.Params().Set(start=start, limit=limit, power=2)
            case "one_minus_sqrt":
                ramp = schedule.Polynomial.Params()
                return ramp.Set(start=start, limit=limit, power=0.5, origin="limit")
            case "cosine":
                return schedule.Interpolated.Params().Set(points=[start, limit], shape="cosine")

    def then(self, rest: Any) -> Params:
        """Returns the warm-up followed by `rest`, whose step 0 is `self.end`."""
        if not self.end:
            return cast(Params, rest)
        if rest == parts.constant(self.peak):
            return self.params()
        is_cosine = rest.cls is schedule.Cosine and not rest.cyclical
        if is_cosine and rest.initial_value == self.peak and self.fits_named_schedule():
            decay_end = self.end + rest.total_steps
            return WarmupDecay(self, rest.final_value, self.end, decay_end, "cosine").params()
        return parts.piecewise([self.format_steps(self.end)], [self.params(), rest])

    def splice(self, schedules: Sequence[Params], boundaries: Sequence[float] = ()) -> Params:
        """Returns the warm-up followed by `schedules`, which count from step 0 as it does.

        Args:
            schedules: The parts after the warm-up, which hides their first steps.
            boundaries: The step at which each of them but the first takes over.
        """
        if self.end:
            schedules, boundaries = [self.params(), *schedules], [self.end, *boundaries]
        if not boundaries:
            return schedules[0]
        return schedule.Spliced.Params().Set(
            boundaries=[self.format_steps(step) for step in boundaries], schedules=list(schedules)
        )

    def fits_named_schedule(self) -> bool:
        """Whether the `warmup` field of a named schedule can express this warm-up."""
        if not self.steps:
            return True
        return self.shape == "linear" and not self.delay and self.steps >= 1


@dataclass(frozen=True)
class WarmupDecay:
    """A warm-up, a plateau at its peak, and a decay to `final`.

    The steps may be fractional or negative. Where the parts overlap, the earlier part wins.

    >>> warmup = Warmup(0.0, 1.0, steps=10)
    >>> WarmupDecay(warmup, final=0.1, decay_start=10, decay_end=90, shape="cosine").params()
    WarmupCosineDecay.Params().Set(peak=1.0, warmup=10, final=0.1, length=90)

    Attributes:
        warmup: The warm-up, which also gives the peak.
        final: The value after the decay.
        decay_start: The step at which the decay leaves the peak.
        decay_end: The step at which it reaches `final`. If this is not after `decay_start`, the
            value jumps at `decay_start`.
        shape: The shape of the decay.
        power: The exponent of a `polynomial` decay.
        ends_with_run: Whether `decay_end` is the last step of the run. Only then may the result be
            a `Phases`, since a plan refuses phases that outlast its run.
    """

    warmup: Warmup
    final: float
    decay_start: float
    decay_end: float
    shape: DecayShape = "linear"
    power: float | None = None
    ends_with_run: bool = False

    def from_step(self, step: float) -> "WarmupDecay":
        """Returns the same curve with `step` as its step 0, which may be in a linear warm-up."""
        warmup = self.warmup
        start = warmup.peak
        if step < warmup.steps:
            rise = (warmup.peak - warmup.start) * step / warmup.steps
            start = parts.round_float(warmup.start + rise)
        return replace(
            self,
            warmup=replace(warmup, start=start, steps=max(warmup.steps - step, 0)),
            decay_start=self.decay_start - step,
            decay_end=self.decay_end - step,
        )

    def params(self) -> Params:
        """Returns the shortest Params for the curve."""
        warmup = self.warmup
        if self.final == warmup.peak:
            return warmup.params()
        is_in_order = warmup.steps <= self.decay_start <= self.decay_end - 1
        if is_in_order and warmup.fits_named_schedule():
            return self._single_schedule()
        return warmup.then(self.from_step(warmup.end)._decay())

    def _single_schedule(self) -> Params:
        warmup, format_steps = self.warmup, self.warmup.format_steps
        has_plateau = self.decay_start > warmup.steps
        decay = {"shape": self.shape, "power": self.power}
        decay_steps = format_steps(self.decay_end - self.decay_start)
        fields = {
            "peak": warmup.peak,
            "warmup": format_steps(warmup.steps),
            "final": self.final,
            "length": format_steps(self.decay_end),
        }
        if warmup.steps:
            fields["start"] = warmup.start
        if self.shape == "cosine" and not has_plateau:
            return schedule.WarmupCosineDecay.Params().Set(**fields)

        # With no plateau, `WarmupStableDecay` would have the end in both `decay` and `length`. The
        # next two forms have it in one field, so that `audit` can name a wrong length.
        if self.ends_with_run and not has_plateau:
            phases = [schedule.Phase.Params().Set(to=self.final, length=decay_steps, **decay)]
            if warmup.steps:
                phases.insert(
                    0, schedule.Phase.Params().Set(to=warmup.peak, length=fields["warmup"])
                )
            phases[0].start = fields.get("start", warmup.peak)
            return schedule.Phases.Params().Set(phases=phases)
        if self.shape == "linear" and not has_plateau:
            points = [(fields["warmup"], warmup.peak), (fields["length"], self.final)]
            if not warmup.steps:
                return schedule.Linear.Params().Set(start=points[0], limit=points[1])
            return schedule.Interpolated.Params().Set(points=[(0, warmup.start), *points])
        return schedule.WarmupStableDecay.Params().Set(**fields, **decay, decay=decay_steps)

    def _decay(self) -> Params:
        """Returns the plateau and the decay, without the warm-up."""
        peak = self.warmup.peak
        if max(self.decay_start, self.decay_end) <= 0:
            return parts.constant(self.final)
        if self.decay_end <= self.decay_start:
            return parts.piecewise_constant([math.ceil(self.decay_start)], [peak, self.final])
        if self.decay_end < 1:
            # Only step 0 is in the decay. Its value comes from a copy that is shifted to later
            # steps, so that the result has no ramp that ends before step 1.
            shift = 1 - math.floor(self.decay_start)
            shifted = replace(
                self, decay_start=self.decay_start + shift, decay_end=self.decay_end + shift
            )
            first = shifted._decay().Instantiate()(shift)
            return parts.piecewise_constant([1], [first, self.final])
        points = [(self.decay_start, peak), (self.decay_end, self.final)]
        return schedule.Interpolated.Params().Set(points=points, shape=self.shape, power=self.power)
