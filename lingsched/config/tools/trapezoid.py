"""A warm-up, a plateau and a decay: what the schedules of pretraining tools come down to."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from lingsched import schedule
from lingsched.converters import parts
from lingsched.converters.tables import Params

Shape = Literal["linear", "cosine", "one_minus_sqrt"]


def line(first: float, last: float, steps: float) -> Params:
    """A straight line, whose last value holds. It may be shorter than a step, or have no length."""
    if not steps:
        return parts.constant(last)
    if steps < 1:
        # A schedule would refuse that number, as a share that lacks its `%`.
        return parts.table([1], [first, last])
    return parts.polynomial(first, last, steps)


@dataclass(frozen=True)
class Trapezoid:
    """A straight warm-up to `peak`, which holds until a decay to `final`.

    Its steps may be fractions, or negative. If the parts overlap, the earlier one wins.

    Attributes:
        start: The value at step 0, if there is a warm-up.
        peak: The value that the warm-up heads for, and the decay leaves.
        final: The value after the decay.
        warmup: The step at which the warm-up ends.
        decay_start: The step at which the decay leaves `peak`.
        decay_end: The step at which it reaches `final`. If that is no later, it drops at once.
        shape: That of the decay.
    """

    start: float
    peak: float
    final: float
    warmup: float
    decay_start: float
    decay_end: float
    shape: Shape = "linear"

    def from_step(self, step: float) -> "Trapezoid":
        """The same curve, with `step` as its step 0."""
        start = self.peak
        if step < self.warmup:
            start = parts.tidy(self.start + (self.peak - self.start) * step / self.warmup)
        return replace(
            self,
            start=start,
            warmup=max(self.warmup - step, 0),
            decay_start=self.decay_start - step,
            decay_end=self.decay_end - step,
        )

    def params(self) -> Params:
        """The shortest schedule that gives it."""
        if self.final == self.peak:
            return line(self.start, self.peak, self.warmup)
        if not 0 < self.warmup < 1 and self.warmup <= self.decay_start <= self.decay_end - 1:
            return self._as_one_class()
        return self.warm_up_before(self.from_step(math.ceil(self.warmup))._decay())

    def warm_up_before(self, rest: Params) -> Params:
        """The warm-up, and then `rest`, which counts from the first whole step after it."""
        if not self.warmup:
            return rest
        return parts.chained(
            [math.ceil(self.warmup)], [line(self.start, self.peak, self.warmup), rest]
        )

    def _as_one_class(self) -> Params:
        fields = {
            "peak": self.peak,
            "warmup": self.warmup,
            "final": self.final,
            "length": self.decay_end,
        }
        if self.warmup:
            fields["start"] = self.start
        if self.shape == "cosine" and self.decay_start == self.warmup:
            return schedule.WarmupCosineDecay.Params().Set(**fields)
        decay = self.decay_end - self.decay_start
        return schedule.WarmupStableDecay.Params().Set(**fields, decay=decay, shape=self.shape)

    def _decay(self) -> Params:
        if max(self.decay_start, self.decay_end) <= 0:
            return parts.constant(self.final)
        if self.decay_end <= self.decay_start:
            return parts.table([math.ceil(self.decay_start)], [self.peak, self.final])
        if self.decay_end < 1:
            # Only step 0 is in the decay. Its value is read from a copy that begins later.
            delay = 1 - math.floor(self.decay_start)
            later = replace(
                self, decay_start=self.decay_start + delay, decay_end=self.decay_end + delay
            )
            return parts.table([1], [later._decay().Instantiate()(delay), self.final])
        points = [(self.decay_start, self.peak), (self.decay_end, self.final)]
        return schedule.Interpolated.Params().Set(points=points, shape=self.shape)
