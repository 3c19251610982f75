"""A ramp along a logarithm."""

import math

from lingsched import curves
from lingsched.backends import Array, Backend
from lingsched.hyperparams import required
from lingsched.schedule import checks
from lingsched.schedule.base import BaseSchedule
from lingsched.units import Steps


class Logarithmic(BaseSchedule):
    """From the point `start` to the point `limit` along a logarithm, as DeepSpeed warms up.

    Once `n` of the `N` steps between them have passed, the value has covered `log(1+n) / log(1+N)`
    of the way. Outside them, the nearer point's value holds.

    >>> p = Logarithmic.Params().Set(start=(0, 0), limit=(99, 1))
    >>> round(p.Instantiate()(9), 6)
    0.5
    """

    class Params(BaseSchedule.Params):
        start: tuple[Steps, float] = required(doc="The first point, as (step, value).")
        limit: tuple[Steps, float] = required(doc="The last point, as (step, value).")

    def Curve(self, p: Params) -> curves.Curve:
        begin, first = p.start
        end, last = p.limit
        checks.require_after("limit[0]", end, "start[0]", begin)
        length = end - begin
        steps_done = curves.Ramp((begin, 0), (end, length))
        steps_left = curves.Ramp((begin, length), (end, 0))
        rise_per_log = (last - first) / math.log1p(length)

        def formula(xp: Backend, step: Array) -> Array:
            done = steps_done.evaluate(xp, step)
            log_done = xp.log1p(done)
            # This is `log(1 + length) - log_done`, in which the subtraction would cancel.
            log_left = xp.log1p(steps_left.evaluate(xp, step) / (1 + done))
            from_start = first + rise_per_log * log_done
            from_limit = last - rise_per_log * log_left
            return xp.where(log_done < log_left, from_start, from_limit)

        outline = curves.Ramp(p.start, p.limit, start_field="start", end_field="limit")
        return curves.Formula(formula, list(outline.marks(0, math.inf, repeats=1)))
