"""Every schedule under its `lingvo.jax` name. Call `value(step)`, or pass it to optax.

All are the classes of `lingsched.schedule`, except the two here, which `lingvo.jax` defined
differently from their TensorFlow namesakes.
"""

from lingsched import curves, schedule
from lingsched.hyperparams import field
from lingsched.schedule import *  # noqa: F403
from lingsched.schedule import BaseSchedule, checks, ramps
from lingsched.units import Steps


class LinearRampupExponentialDecay(BaseSchedule):  # type: ignore[no-redef]
    """Rises from 0 to `max`, holds, and decays geometrically to `max * min_ratio`.

    >>> p = LinearRampupExponentialDecay.Params()
    >>> p.Set(warmup=10, decay_start=20, decay_end=40, max=2).Instantiate()([5, 20, 40]).tolist()
    [1.0, 2.0, 0.02]
    """

    class Params(BaseSchedule.Params):
        warmup: Steps = field(0, ge=0, doc="The length of the warm-up.")
        decay_start: Steps = field(0, doc="The step at which decay begins.")
        decay_end: Steps = field(0, doc="The step at which it ends.")
        min_ratio: float = field(0.01, gt=0, doc="The last value, as a fraction of `max`.")
        max: float = field(0, gt=0, doc="The peak.")

    def Curve(self, p: Params) -> curves.Curve:
        checks.require_after("decay_start", p.decay_start, "warmup", p.warmup, or_equal=True)
        checks.require_after("decay_end", p.decay_end, "decay_start", p.decay_start, or_equal=True)
        decay = curves.Ramp(
            (p.decay_start, p.max),
            (p.decay_end, p.max * p.min_ratio),
            curves.GEOMETRIC,
            start_field="decay_start",
            end_field="decay_end",
        )
        return ramps.prepend_warmup(decay, first=0, peak=p.max, steps=p.warmup, field="warmup")


class LinearRampupPiecewiseConstant(BaseSchedule):  # type: ignore[no-redef]
    """Rises from 0 to the first value, and then takes the value of the last boundary passed.

    >>> p = LinearRampupPiecewiseConstant.Params().Set(boundaries=[10, 50], values=[1, 2])
    >>> p.Instantiate()([5, 50]).tolist()
    [0.5, 2.0]
    """

    class Params(BaseSchedule.Params):
        boundaries: list[Steps] = field([], ge=0, doc="Where each value begins.")
        values: list[float] = field([], doc="A value for each boundary.")

    def Curve(self, p: Params) -> curves.Curve:
        checks.require_same_length("values", p.values, "boundaries", p.boundaries)
        return ramps.ramp_then_table(p.boundaries, p.values)


# Type checkers follow `__all__` into another module only in this two-statement form.
__all__ = []
__all__ += schedule.__all__
