"""Decay by a constant factor."""

import math

from lingsched import curves
from lingsched.backends import Array, Backend
from lingsched.curves import Breakpoint, Role
from lingsched.errors import ConfigError
from lingsched.hyperparams import field, required
from lingsched.run import Clock
from lingsched.schedule import amounts, checks
from lingsched.schedule.base import BaseSchedule
from lingsched.units import Period, Steps


class ExponentialSchedule(BaseSchedule):
    """From `start` to `limit` by the same factor each step; their values hold outside them.

    Between the points `(s, a)` and `(e, b)`, it is `a * (b / a)^((t - s) / (e - s))`.

    >>> p = ExponentialSchedule.Params().Set(start=(0, 1), limit=(100, 0.01))
    >>> round(p.Instantiate()(50), 6)
    0.1
    """

    class Params(BaseSchedule.Params):
        start: tuple[Steps, float] = field((0, 1.0), doc="The first point, as (step, value).")
        limit: tuple[Steps, float] = field((1, 0.5), doc="The last point, as (step, value).")

    def Curve(self, p: Params) -> curves.Curve:
        checks.require_after("limit[0]", p.limit[0], "start[0]", p.start[0])
        for path, value in {"start[1]": p.start[1], "limit[1]": p.limit[1]}.items():
            if not value > 0:  # Unlike `value <= 0`, this rejects NaN.
                raise ConfigError(f"must be above 0 in a geometric ramp, got {value}", path)
        return curves.Ramp(
            p.start, p.limit, curves.GEOMETRIC, start_field="start", end_field="limit"
        )


class ContinuousSchedule(BaseSchedule):
    """`initial_value * max(min, 0.5^(max(0, t - start_step) / half_life_steps))`.

    >>> p = ContinuousSchedule.Params().Set(start_step=100, half_life_steps=50)
    >>> round(p.Instantiate()(200), 6)
    0.25
    """

    class Params(BaseSchedule.Params):
        initial_value: float = field(1.0, doc="The value until `start_step`.")
        start_step: Steps = field(400000, doc="The step at which decay begins.")
        half_life_steps: Period = field(100000, gt=0, doc="The half-life, in steps.")
        min: float = field(0.01, ge=0, le=1, doc="The floor, as a fraction of `initial_value`.")

        def _Place(self, clock: Clock) -> None:
            amounts.convert_to_steps(self, clock, half_life_steps="start_step")

    def Curve(self, p: Params) -> curves.Curve:
        def decay(xp: Backend, step: Array) -> Array:
            halvings = xp.elapsed(step, p.start_step) / p.half_life_steps
            return p.initial_value * xp.repeated(0.5, halvings)

        curve = curves.Formula(decay, [Breakpoint(p.start_step, "start_step", Role.START)])
        if p.min == 0:
            return curve
        floor_at = p.start_step - math.log2(p.min) * p.half_life_steps
        floor = curves.Constant(p.initial_value * p.min)
        return curves.Switch([floor_at], [curve, floor], field="min", role=Role.BEND)


class AnnealingSchedule(BaseSchedule):
    """`max(init * factor^t, lower_bound)`.

    >>> p = AnnealingSchedule.Params().Set(init=5, factor=0.5, lower_bound=1)
    >>> p.Instantiate()([0, 2, 3]).tolist()
    [5.0, 1.25, 1.0]
    """

    class Params(BaseSchedule.Params):
        init: float = required(doc="The value at step 0.")
        lower_bound: float = required(doc="The floor.")
        factor: float = required(gt=0, le=1, doc="The decay factor per step.")

    def Curve(self, p: Params) -> curves.Curve:
        def anneal(xp: Backend, step: Array) -> Array:
            return xp.maximum(p.init * xp.repeated(p.factor, xp.to_float(step)), p.lower_bound)

        falls_to_floor = 0 < p.lower_bound < p.init < math.inf and p.factor < 1
        if not falls_to_floor:
            return curves.Formula(anneal)
        floor_at = (math.log(p.lower_bound) - math.log(p.init)) / math.log(p.factor)
        return curves.Formula(anneal, [Breakpoint(floor_at, "lower_bound", Role.BEND)])


class StepwiseExponentialSchedule(BaseSchedule):
    """`decay^floor(t / num_steps_per_decay)`.

    >>> p = StepwiseExponentialSchedule.Params().Set(decay=0.5, num_steps_per_decay=10)
    >>> p.Instantiate()([9, 10, 20]).tolist()
    [1.0, 0.5, 0.25]
    """

    class Params(BaseSchedule.Params):
        decay: float = field(0.99, ge=0, doc="Multiplies the value at each drop.")
        num_steps_per_decay: Period = field(1000, gt=0, doc="The steps between drops.")

    def Curve(self, p: Params) -> curves.Curve:
        power = curves.Formula(lambda xp, drops: xp.repeated(p.decay, drops))
        return curves.Stairs(power, p.num_steps_per_decay, field="num_steps_per_decay")
