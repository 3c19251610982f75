"""Schedules that come back up: restarts and triangles."""

import decimal
from itertools import pairwise
from typing import Literal

from lingsched import curves, limits
from lingsched.backends import Array, Backend
from lingsched.curves.periodic import as_fraction
from lingsched.errors import ConfigError
from lingsched.hyperparams import field, required
from lingsched.schedule.base import BaseSchedule
from lingsched.units import Period

_DECAY = "What each cycle multiplies the height of the wave by."


class CosineRestarts(BaseSchedule):
    """Half a cosine wave from `peak` to `final`, again and again (SGDR, arXiv:1608.03983).

    Cycle `k` lasts `period * growth^k`, and starts at `final + (peak - final) * decay^k`.

    >>> p = CosineRestarts.Params().Set(peak=1, period=10, growth=2)
    >>> p.Instantiate()([5, 10, 20, 30]).round(6).tolist()
    [0.5, 1.0, 0.5, 1.0]
    """

    class Params(BaseSchedule.Params):
        peak: float = required(doc="The value at step 0.")
        period: Period = required(gt=0, doc="The length of the first cycle.")
        final: float = field(0.0, doc="The value that each cycle heads for.")
        growth: float = field(1.0, ge=1, doc="What each cycle multiplies the length by.")
        decay: float = field(1.0, ge=0, doc=_DECAY)

    def Curve(self, p: Params) -> curves.Curve:
        if p.growth == 1:
            return curves.Waves(p.final, p.peak, 0, p.period, curves.COSINE, p.decay, "period")
        starts = _restarts(p.period, p.growth)
        peaks = [
            p.peak,
            *(p.final + (p.peak - p.final) * p.decay**k for k in range(1, len(starts))),
        ]
        waves = [
            curves.Ramp((start, peak), (end, p.final), curves.COSINE, "period")
            for (start, end), peak in zip(pairwise(starts), peaks, strict=False)
        ]
        return curves.Switch(starts[1:-1], waves, "period", curves.Role.RESTART)


def _restarts(period: float, growth: float) -> list[float]:
    """Where each cycle begins. Found by a logarithm, a restart can land a whole cycle off."""
    first = as_fraction(period)
    with decimal.localcontext(decimal.Context(prec=60)):
        time, length = decimal.Decimal(0), decimal.Decimal(first.numerator) / first.denominator
        starts = [0.0]
        while time < limits.LAST_STEP:
            time, length = time + length, length * decimal.Decimal(str(growth))
            starts.append(float(time))
            if len(starts) > limits.PARTS:
                raise ConfigError(f"must be 1, or at least 1.001, got {growth}", "growth")
    return starts


class Triangular(BaseSchedule):
    """Straight lines from `low` up to `high` and back, again and again (arXiv:1506.01186).

    >>> p = Triangular.Params().Set(low=0, high=1, up=10, decay=0.5)
    >>> p.Instantiate()([5, 10, 20, 30]).tolist()
    [0.5, 1.0, 0.0, 0.5]
    """

    class Params(BaseSchedule.Params):
        low: float = field(0.0, doc="The value at which each cycle begins and ends.")
        high: float = required(doc="The value at the first turn.")
        up: Period = required(gt=0, doc="The length of the way to `high`.")
        down: Period | None = field(None, ge=0, doc="The length of the way back. If unset, `up`.")
        decay: float = field(1.0, ge=0, le=1, doc=_DECAY)
        shape: Literal["linear", "cosine"] = field("linear", doc="The shape of both ways.")

    def Curve(self, p: Params) -> curves.Curve:
        down = p.up if p.down is None else p.down
        return curves.Waves(p.low, p.high, p.up, down, curves.Shape(p.shape), p.decay, "up")


class StretchedPolynomial(BaseSchedule):
    """`final + (initial - final) * (1 - t / T)^power`, where `T` is the next multiple of `period`.

    This is Keras's `PolynomialDecay(cycle=True)`.

    >>> StretchedPolynomial.Params().Set(period=10).Instantiate()([5, 10, 15]).tolist()
    [0.5, 0.0, 0.25]
    """

    class Params(BaseSchedule.Params):
        initial: float = field(1.0, doc="The value at step 0.")
        final: float = field(0.0, doc="The value at each multiple of `period`.")
        period: Period = required(gt=0, doc="The steps between those.")
        power: float = field(1, gt=0, doc="The exponent.")

    def Curve(self, p: Params) -> curves.Curve:
        period = as_fraction(p.period)

        def share_left(xp: Backend, step: Array) -> Array:
            count, ticks = xp.divide(step, period)
            left = xp.gap(xp.grid(ticks).up(period.numerator), ticks) / float(period.numerator)
            share = xp.power(left / (count + 1), float(p.power))
            return p.final + (p.initial - p.final) * xp.where((ticks > 0) | (count < 1), share, 0.0)

        ends = [curves.Breakpoint(p.period * n, "period", curves.Role.RESTART) for n in (1, 2, 3)]
        return curves.Formula(share_left, ends)
