"""A warm-up, and a decay that ends with the run."""

from dataclasses import replace

from lingsched import curves
from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import field, required
from lingsched.run import Clock
from lingsched.schedule import checks, ramps
from lingsched.schedule.base import BaseSchedule
from lingsched.units import Steps

_DECAY_FIELDS = ("peak", "final")


class _Params(BaseSchedule.Params):
    peak: float = required(doc="The value at the end of the warm-up.")
    warmup: Steps = field(0, ge=0, doc="The length of the warm-up.")
    final: float = field(0.0, doc="The value from `length` on.")
    length: Steps | None = field(
        None, gt=0, doc="The whole length, warm-up included. If unset, the rest of the run."
    )
    start: float = field(0.0, doc="The value at step 0, if there is a warm-up.")

    def _End(self, clock: Clock, *lengths: Steps) -> tuple[Clock, str]:
        """Returns the schedule's end, and the field that sets it. `lengths` go to `run_end`."""
        with error_path("length"):
            if self.length is None:
                return clock.run_end(*lengths), "run.length"
            return clock.after(self.length), "length"

    def _Place(self, clock: Clock) -> None:
        # Only `WarmupStableDecay` has `decay`.
        for name in ("warmup", "length", "decay"):
            checks.reject_fraction(name, vars(self).get(name))
        end, end_field = self._End(clock)
        with error_path("warmup"):
            peak = clock.after(self.warmup)
        if peak.step >= end.step:
            raise ConfigError(
                f"ends at {peak.describe(self.warmup)} and {end_field} at "
                f"{end.describe(self.warmup, self.length)}, which leaves {end.step - peak.step:,} "
                f"steps to decay. Shorten it, or raise {end_field}, which includes the warm-up",
                "warmup",
            )
        if self.length is None:
            self.length = end.step - clock.step
        super()._Place(clock)


class WarmupCosineDecay(BaseSchedule):
    """A straight line from `start` to `peak`, and half a cosine wave to `final` at `length`.

    The line is `start + (peak - start) * t / warmup`. The wave is
    `final + (peak - final) * (1 + cos(pi * r)) / 2`, with `r = (t - warmup) / (length - warmup)`.

    >>> p = WarmupCosineDecay.Params().Set(peak=1, warmup=20, length=100)
    >>> p.Instantiate()([10, 20, 60, 100]).round(6).tolist()
    [0.5, 1.0, 0.5, 0.0]
    """

    class Params(_Params):
        pass

    def Curve(self, p: Params) -> curves.Curve:
        end = p.length or 0  # `_Place` has set it.
        decay = curves.Ramp(
            (p.warmup, p.peak),
            (end, p.final),
            curves.COSINE,
            start_field="warmup",
            end_field="length",
            decay_fields=_DECAY_FIELDS,
        )
        return ramps.prepend_warmup(
            decay, first=p.start, peak=p.peak, steps=p.warmup, field="warmup"
        )


class WarmupStableDecay(BaseSchedule):
    """A straight line from `start` to `peak`, which holds until the last `decay` steps.

    The line is `start + (peak - start) * t / warmup`. With the default `shape`, the decay is
    `final + (peak - final) * (length - t) / decay`.

    >>> p = WarmupStableDecay.Params().Set(peak=1, warmup=10, decay=20, length=100)
    >>> p.Instantiate()([5, 80, 90, 100]).tolist()
    [0.5, 1.0, 0.5, 0.0]
    """

    class Params(_Params):
        decay: Steps = required(ge=0, doc="The length of the decay to `final`.")
        shape: ramps.ShapeName = field("linear", doc="The shape of the decay.")
        power: float | None = field(None, gt=0, doc=ramps.POWER_DOC)

        def _Place(self, clock: Clock) -> None:
            end, end_field = self._End(clock, self.decay)
            with error_path("warmup"):
                peak = clock.after(self.warmup)
            with error_path("decay"):
                decay_start = end.before(self.decay)
            # A warm-up that reaches the end is a separate error, which the base class reports.
            if decay_start.step < peak.step < end.step:
                written = (self.decay, self.warmup)
                raise ConfigError(
                    f"would begin at {decay_start.describe(*written)} to finish with {end_field} "
                    f"at {end.describe(*written)}, and warmup lasts until "
                    f"{peak.describe(*written)}. Shorten one of them, or raise {end_field}",
                    "decay",
                )
            # An amount of decay counts back from the end, where the batch may have another size.
            if isinstance(self.decay, str):
                self.decay = end.step - decay_start.step
            super()._Place(clock)

    def Curve(self, p: Params) -> curves.Curve:
        end = p.length or 0  # `_Place` has set it.
        decay = ramps.ramp((end - p.decay, p.peak), (end, p.final), p.shape, p.power, "decay")
        decay = replace(decay, decay_fields=_DECAY_FIELDS)
        return ramps.prepend_warmup(
            decay, first=p.start, peak=p.peak, steps=p.warmup, field="warmup"
        )
