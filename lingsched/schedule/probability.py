"""Schedules for fractions and probabilities rather than rates."""

import math

from lingsched import curves
from lingsched.backends import Array, Backend
from lingsched.hyperparams import field, required
from lingsched.schedule.base import BaseSchedule
from lingsched.schedule.purpose import Purpose


class InverseSigmoid(BaseSchedule):
    """`k / (k + exp(t / k))`, for scheduled sampling (arXiv:1506.03099).

    >>> round(InverseSigmoid.Params().Set(k=3).Instantiate()(0), 6)
    0.75
    """

    purpose = Purpose.PROBABILITY

    class Params(BaseSchedule.Params):
        k: float = required(ge=1, doc="Larger values decay more slowly.")

    def Curve(self, p: Params) -> curves.Curve:
        log_k = math.log(p.k)

        def probability(xp: Backend, step: Array) -> Array:
            # The same number as the formula above, whose `exp` would overflow.
            return xp.sigmoid(log_k - xp.to_float(step) / p.k)

        halfway = curves.Breakpoint(p.k * log_k, "k", curves.Role.BEND)
        return curves.Formula(probability, [halfway])


class EmaDecaySchedule(BaseSchedule):
    """`min((1 + t) / (10 + t), ema_decay)`, the decay of a moving average that starts fast.

    >>> EmaDecaySchedule.Params().Set(ema_decay=0.99).Instantiate()([0, 10000]).tolist()
    [0.1, 0.99]
    """

    purpose = Purpose.MOMENTUM

    class Params(BaseSchedule.Params):
        ema_decay: float = field(0.9999, doc="The decay in the long run.")

    def Curve(self, p: Params) -> curves.Curve:
        def decay(xp: Backend, step: Array) -> Array:
            t = xp.elapsed(step, 0)  # Never negative, so the divisor is never 0.
            return xp.minimum((1 + t) / (10 + t), float(p.ema_decay))

        return curves.Formula(decay)
