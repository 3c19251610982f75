"""Decays that never end, smooth or as a staircase."""

import math
from collections.abc import Callable

from lingsched import curves
from lingsched.backends import Array, Backend
from lingsched.hyperparams import field, required
from lingsched.run import Clock
from lingsched.schedule import amounts
from lingsched.schedule.base import BaseSchedule
from lingsched.units import Period, Steps


class _Params(BaseSchedule.Params):
    initial: float = field(1.0, doc="The value until `begin`.")
    every: Period = field(1, gt=0, doc="The length of a period.")
    begin: Steps = field(0, ge=0, doc="The step from which periods are counted.")
    staircase: bool = field(False, doc="Whether only whole periods count.")

    def _Place(self, clock: Clock) -> None:
        amounts.place(self, clock, every="begin")


def _by_periods(p: _Params, formula: Callable[[Backend, Array], Array]) -> curves.Curve:
    """`formula` at the number of periods since `begin`."""
    if p.staircase:
        curve: curves.Curve = curves.Stairs(curves.Formula(formula), p.every, "every")
    else:
        start = [curves.Breakpoint(0, "begin", curves.Role.START)]
        curve = curves.Formula(lambda xp, t: formula(xp, xp.to_float(t) / p.every), start)
    return curves.Shift(curve, math.ceil(p.begin)) if p.begin else curve


class ExponentialDecay(BaseSchedule):
    """`initial * rate^n`, after `n` periods of `every` steps, until it reaches `final`.

    >>> p = ExponentialDecay.Params().Set(rate=0.5, every=10, staircase=True)
    >>> p.Instantiate()([9, 10, 25]).tolist()
    [1.0, 0.5, 0.25]
    """

    class Params(_Params):
        rate: float = required(ge=0, doc="What each period multiplies the value by.")
        final: float | None = field(None, doc="A floor, or a ceiling if `rate` is at least 1.")

    def Curve(self, p: Params) -> curves.Curve:
        most = math.inf
        if p.rate > 1 and 0 < p.initial < (p.final or 0):
            # Past the ceiling, the power would overflow and take the gradient with it.
            most = math.log((p.final or 0) / p.initial, p.rate) + 1
        curve = _by_periods(p, lambda xp, n: p.initial * xp.repeated(p.rate, xp.minimum(n, most)))
        if p.final is None:
            return curve
        bound = curves.Constant(p.final).within("final")
        return curves.Combination("maximum" if p.rate < 1 else "minimum", [curve, bound])


class InverseTimeDecay(BaseSchedule):
    """`initial / (1 + rate * n)^power`, after `n` periods of `every` steps.

    >>> InverseTimeDecay.Params().Set(rate=0.5, every=10).Instantiate()([0, 20, 60]).tolist()
    [1.0, 0.5, 0.25]
    """

    class Params(_Params):
        rate: float = required(ge=0, doc="What each period adds to the divisor.")
        power: float = field(1, gt=0, doc="The exponent of the divisor.")

    def Curve(self, p: Params) -> curves.Curve:
        return _by_periods(p, lambda xp, n: p.initial / xp.power(1 + p.rate * n, float(p.power)))
