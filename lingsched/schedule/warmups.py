"""A warm-up, and a decay that ends with the run."""

from lingsched import curves
from lingsched.errors import ConfigError, under
from lingsched.hyperparams import field, required
from lingsched.run import Clock
from lingsched.schedule import checks, ramps
from lingsched.schedule.base import BaseSchedule
from lingsched.schedule.polynomial import warmed_up
from lingsched.units import Steps


class _Params(BaseSchedule.Params):
    peak: float = required(doc="The value at the end of the warm-up.")
    warmup: Steps = field(0, ge=0, doc="The length of the warm-up.")
    final: float = field(0.0, doc="The value from `length` on.")
    length: Steps | None = field(None, gt=0, doc="With the warm-up. If unset, the rest of the run.")
    start: float = field(0.0, doc="The value at step 0, if there is a warm-up.")

    def _End(self, clock: Clock, *lengths: Steps) -> tuple[Clock, str]:
        """Where the schedule ends, and the field that says so."""
        with under("length"):
            if self.length is None:
                return clock.run_end(*lengths), "run.length"
            return clock.after(self.length), "length"

    def _Place(self, clock: Clock) -> None:
        for name in ("warmup", "length", "decay"):
            checks.not_a_share(name, vars(self).get(name))
        end, name = self._End(clock)
        with under("warmup"):
            peak = clock.after(self.warmup)
        if peak.step >= end.step:
            raise ConfigError(
                f"ends at {peak.describe(self.warmup)} and {name} at "
                f"{end.describe(self.warmup, self.length)}, which leaves {end.step - peak.step:,} "
                f"steps to decay. Shorten it, or raise {name}, which includes the warm-up",
                "warmup",
            )
        if self.length is None:
            self.length = end.step - clock.step
        super()._Place(clock)


class WarmupCosineDecay(BaseSchedule):
    """A straight line from `start` to `peak`, and half a cosine wave to `final` at `length`.

    >>> p = WarmupCosineDecay.Params().Set(peak=1, warmup=20, length=100)
    >>> p.Instantiate()([10, 20, 60, 100]).round(6).tolist()
    [0.5, 1.0, 0.5, 0.0]
    """

    class Params(_Params):
        pass

    def Curve(self, p: Params) -> curves.Curve:
        end = (p.length or 0, p.final)
        decay = curves.Ramp((p.warmup, p.peak), end, curves.COSINE, "length", "warmup")
        return warmed_up(p.start, p.peak, p.warmup, decay, "warmup")


class WarmupStableDecay(BaseSchedule):
    """A straight line from `start` to `peak`, which holds until the last `decay` steps.

    >>> p = WarmupStableDecay.Params().Set(peak=1, warmup=10, decay=20, length=100)
    >>> p.Instantiate()([5, 80, 90, 100]).tolist()
    [0.5, 1.0, 0.5, 0.0]
    """

    class Params(_Params):
        decay: Steps = required(ge=0, doc="The length of the decay to `final`.")
        shape: ramps.ShapeName = field("linear", doc="The shape of the decay.")
        power: float | None = field(None, gt=0, doc=ramps.POWER)

        def _Place(self, clock: Clock) -> None:
            end, name = self._End(clock, self.decay)
            with under("warmup"):
                peak = clock.after(self.warmup)
            with under("decay"):
                fall = end.before(self.decay)
            if peak.step < end.step and fall.step < peak.step:
                written = self.decay, self.warmup
                raise ConfigError(
                    f"would begin at {fall.describe(*written)} to finish with {name} at "
                    f"{end.describe(*written)}, and warmup lasts until {peak.describe(*written)}. "
                    f"Shorten one of them, or raise {name}",
                    "decay",
                )
            if isinstance(self.decay, str):
                self.decay = end.step - fall.step
            super()._Place(clock)

    def Curve(self, p: Params) -> curves.Curve:
        end = p.length or 0
        decay = ramps.ramp((end - p.decay, p.peak), (end, p.final), p.shape, p.power, "decay")
        return warmed_up(p.start, p.peak, p.warmup, decay, "warmup")
