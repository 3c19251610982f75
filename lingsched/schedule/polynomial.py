"""Linear and polynomial ramps."""

from itertools import pairwise
from typing import Literal

from lingsched import curves
from lingsched.hyperparams import field, required
from lingsched.schedule import checks, ramps
from lingsched.schedule.base import BaseSchedule
from lingsched.units import Steps


class PolynomialSchedule(BaseSchedule):
    """From the point `start` to the point `limit`, along a power of the time.

    Once the fraction `r` of the steps between them has passed, the value has covered `r^power` of
    the way, or `1 - (1-r)^power` if `origin` is `limit`. Outside them, the nearer point's value
    holds.

    >>> p = PolynomialSchedule.Params().Set(start=(0, 0), limit=(100, 1), power=2)
    >>> round(p.Instantiate()(50), 6)
    0.25
    """

    class Params(BaseSchedule.Params):
        power: float = field(1, ge=0, doc="The exponent.")
        start: tuple[Steps, float] = field((0, 1.0), doc="The first point, as (step, value).")
        limit: tuple[Steps, float] = field((1, 1.0), doc="The last point, as (step, value).")
        origin: Literal["start", "limit"] = field("start", doc="Where the power is measured from.")

    def Curve(self, p: Params) -> curves.Curve:
        checks.require_after("limit[0]", p.limit[0], "start[0]", p.start[0])
        if p.power == 0:
            # `r^0` is 1 from the start on, and `1 - (1-r)^0` is 0 until the limit.
            jump = p.start[0] if p.origin == "start" else p.limit[0]
            return curves.Ramp((jump, p.start[1]), (jump, p.limit[1]), end_field=p.origin)
        shape = curves.Shape("linear", p.power, from_end=p.origin == "limit")
        return curves.Ramp(p.start, p.limit, shape, start_field="start", end_field="limit")


class LinearSchedule(PolynomialSchedule):
    """A straight line from `start` to `limit`, whose values hold outside them.

    Between the points `(s, a)` and `(e, b)`, it is `a + (b - a) * (t - s) / (e - s)`.

    >>> LinearSchedule.Params().Set(start=(0, 0), limit=(100, 1)).Instantiate()(25)
    0.25
    """


class LinearRampupDecaySchedule(BaseSchedule):
    """Straight lines from 0 up to 1 at `peak`, and down to 0 at `end`.

    It is `t / peak` on the way up, and `(end - t) / (end - peak)` on the way down.

    >>> LinearRampupDecaySchedule.Params().Set(peak=10, end=110).Instantiate()([5, 60]).tolist()
    [0.5, 0.5]
    """

    class Params(BaseSchedule.Params):
        peak: Steps = field(1, ge=0, doc="The step at which the value is 1.")
        end: Steps = field(2, doc="The step from which it is 0.")

    def Curve(self, p: Params) -> curves.Curve:
        checks.require_after("end", p.end, "peak", p.peak)
        decay = curves.Ramp((p.peak, 1), (p.end, 0), end_field="end")
        return ramps.prepend_warmup(decay, first=0, peak=1, steps=p.peak, field="peak")


class Interpolated(BaseSchedule):
    """Passes through `points`, and holds the nearest one's value outside them.

    Two points at one step make a jump.

    >>> p = Interpolated.Params().Set(points=[(0, 0), (10, 1), (30, 0.5)])
    >>> p.Instantiate()([5, 20, 40]).tolist()
    [0.5, 0.75, 0.5]
    """

    class Params(BaseSchedule.Params):
        points: list[tuple[Steps, float]] = required(doc="(step, value) pairs, in order.")
        shape: ramps.ShapeName = field("linear", doc="The interpolation between points.")
        power: float | None = field(None, gt=0, doc=ramps.POWER_DOC)

    def Curve(self, p: Params) -> curves.Curve:
        steps = [step for step, _ in p.points]
        checks.require_not_empty("points", steps)
        checks.require_sorted("points", steps)
        segments = [
            ramps.ramp(start, end, p.shape, p.power, f"points[{index + 1}]")
            for index, (start, end) in enumerate(pairwise(p.points))
        ]
        values = [value for _, value in p.points]
        parts = [curves.Constant(values[0]), *segments, curves.Constant(values[-1])]
        return curves.Switch(steps, parts, field="points[{}]", listed=False)
