"""Decays with no end step, either smooth or as a staircase."""

import math
from collections.abc import Callable

from lingsched import curves
from lingsched.backends import Array, Backend
from lingsched.curves.nodes import Operation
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
        # The period is converted at the batch size in effect at `begin`, not at step 0.
        amounts.convert_to_steps(self, clock, every="begin")


def _periodic_decay(p: _Params, formula: Callable[[Backend, Array], Array]) -> curves.Curve:
    """Returns a curve that evaluates `formula` at the number of periods since `begin`."""

    def smooth(xp: Backend, step: Array) -> Array:
        return formula(xp, xp.to_float(step) / p.every)

    curve: curves.Curve
    if p.staircase:
        curve = curves.Stairs(curves.Formula(formula), p.every, field="every")
    else:
        curve = curves.Formula(smooth, [curves.Breakpoint(0, "begin", curves.Role.START)])
    if p.begin == 0:
        return curve
    return curves.Shift(curve, math.ceil(p.begin))


class ExponentialDecay(BaseSchedule):
    """`initial * rate^n`, after `n` periods of `every` steps, until it reaches `final`.

    >>> p = ExponentialDecay.Params().Set(rate=0.5, every=10, staircase=True)
    >>> p.Instantiate()([9, 10, 25]).tolist()
    [1.0, 0.5, 0.25]
    """

    class Params(_Params):
        rate: float = required(ge=0, doc="The decay factor per period.")
        final: float | None = field(None, doc="A floor, or a ceiling if `rate` is at least 1.")

    def Curve(self, p: Params) -> curves.Curve:
        last_period = math.inf
        if p.rate > 1 and p.final is not None and 0 < p.initial < p.final:
            # Counting stops just past the ceiling, or the power would overflow and make the
            # gradient NaN.
            last_period = math.log(p.final / p.initial, p.rate) + 1

        def decay(xp: Backend, periods: Array) -> Array:
            return p.initial * xp.repeated(p.rate, xp.minimum(periods, last_period))

        curve = _periodic_decay(p, decay)
        if p.final is None:
            return curve
        bound = curves.Constant(p.final).within("final")
        # The bound need not be reached.
        operation: Operation = "maximum" if p.rate < 1 else "minimum"
        return curves.Combination(operation, [curve, bound], listed=False)


class InverseTimeDecay(BaseSchedule):
    """`initial / (1 + rate * n)^power`, after `n` periods of `every` steps.

    >>> InverseTimeDecay.Params().Set(rate=0.5, every=10).Instantiate()([0, 20, 60]).tolist()
    [1.0, 0.5, 0.25]
    """

    class Params(_Params):
        rate: float = required(ge=0, doc="The increase of the divisor per period.")
        power: float = field(1, gt=0, doc="The exponent of the divisor.")

    def Curve(self, p: Params) -> curves.Curve:
        def decay(xp: Backend, periods: Array) -> Array:
            return p.initial / xp.power(1 + p.rate * periods, float(p.power))

        return _periodic_decay(p, decay)
