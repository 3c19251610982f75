"""Cyclic schedules: warm restarts and triangular waves."""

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

_DECAY_DOC = "The factor applied to the amplitude after each cycle."

_RESTART_DIGITS = 60
"""The decimal precision for summing cycle lengths: far beyond a float's 17 digits."""


class CosineRestarts(BaseSchedule):
    """Half a cosine wave from `peak` to `final`, repeatedly (SGDR, arXiv:1608.03983).

    Cycle `k` lasts `period * growth^k`, and starts at `final + (peak - final) * decay^k`.

    >>> p = CosineRestarts.Params().Set(peak=1, period=10, growth=2)
    >>> p.Instantiate()([5, 10, 20, 30]).round(6).tolist()
    [0.5, 1.0, 0.5, 1.0]
    """

    class Params(BaseSchedule.Params):
        peak: float = required(doc="The value at step 0.")
        period: Period = required(gt=0, doc="The length of the first cycle.")
        final: float = field(0.0, doc="The value at the end of each cycle.")
        growth: float = field(1.0, ge=1, doc="The factor applied to the length after each cycle.")
        decay: float = field(1.0, ge=0, doc=_DECAY_DOC)

    def Curve(self, p: Params) -> curves.Curve:
        fields = ("peak", "final")
        if p.growth == 1:
            return curves.Waves(
                low=p.final,
                high=p.peak,
                up=0,
                down=p.period,
                shape=curves.COSINE,
                decay=p.decay,
                field="period",
                decay_fields=fields,
            )
        starts = _cycle_starts(p.period, p.growth)
        waves = []
        for k, (start, end) in enumerate(pairwise(starts)):
            # At 0, the formula would give `peak` with a rounding error.
            peak = p.peak if k == 0 else p.final + (p.peak - p.final) * p.decay**k
            wave = curves.Ramp(
                (start, peak),
                (end, p.final),
                curves.COSINE,
                end_field="period",
                decay_fields=fields,
            )
            waves.append(wave)
        return curves.Switch(starts[1:-1], waves, field="period", role=curves.Role.RESTART)


def _cycle_starts(period: float, growth: float) -> list[float]:
    """Returns the start of each cycle, up to the first that no step can reach.

    They are listed because finding a step's cycle by a logarithm can be off by a whole cycle.
    """
    first = as_fraction(period)
    with decimal.localcontext(decimal.Context(prec=_RESTART_DIGITS)):
        factor = decimal.Decimal(str(growth))
        length = decimal.Decimal(first.numerator) / first.denominator
        time = decimal.Decimal(0)
        starts = [0.0]
        while time < limits.LAST_STEP:
            time += length
            length *= factor
            starts.append(float(time))
            if len(starts) > limits.PARTS:
                raise ConfigError(f"must be 1, or at least 1.001, got {growth}", "growth")
    return starts


class Triangular(BaseSchedule):
    """Straight lines from `low` up to `high` and back, repeatedly (arXiv:1506.01186).

    >>> p = Triangular.Params().Set(low=0, high=1, up=10, decay=0.5)
    >>> p.Instantiate()([5, 10, 20, 30]).tolist()
    [0.5, 1.0, 0.0, 0.5]
    """

    class Params(BaseSchedule.Params):
        low: float = field(0.0, doc="The value at which each cycle begins and ends.")
        high: float = required(doc="The value at the first peak.")
        up: Period = required(gt=0, doc="The steps from `low` to `high`.")
        down: Period | None = field(None, ge=0, doc="The steps back to `low`. If unset, `up`.")
        decay: float = field(1.0, ge=0, le=1, doc=_DECAY_DOC)
        shape: Literal["linear", "cosine"] = field("linear", doc="The shape of both halves.")

    def Curve(self, p: Params) -> curves.Curve:
        down = p.up if p.down is None else p.down
        return curves.Waves(
            low=p.low,
            high=p.high,
            up=p.up,
            down=down,
            shape=curves.Shape(p.shape),
            decay=p.decay,
            field="up",
        )


class StretchedPolynomial(BaseSchedule):
    """`final + (initial - final) * (1 - t / T)^power`, where `T` is the next multiple of `period`.

    This is Keras's `PolynomialDecay(cycle=True)`.

    >>> StretchedPolynomial.Params().Set(period=10).Instantiate()([5, 10, 15]).tolist()
    [0.5, 0.0, 0.25]
    """

    class Params(BaseSchedule.Params):
        initial: float = field(1.0, doc="The value at step 0.")
        final: float = field(0.0, doc="The value at each multiple of `period`.")
        period: Period = required(gt=0, doc="The steps between the returns to `final`.")
        power: float = field(1, gt=0, doc="The exponent.")

    def Curve(self, p: Params) -> curves.Curve:
        period = as_fraction(p.period)

        def decay(xp: Backend, step: Array) -> Array:
            # `ticks` is the remainder. One period has `period.numerator` ticks.
            passed, ticks = xp.divide(step, period)
            ticks_left = xp.gap(xp.grid(ticks).up(period.numerator), ticks)
            periods_left = ticks_left / float(period.numerator)
            remaining = xp.power(periods_left / (passed + 1), float(p.power))
            # A step on a multiple of the period is its own `T`, so nothing is left. Step 0 is not.
            is_underway = (ticks > 0) | (passed < 1)
            return p.final + (p.initial - p.final) * xp.where(is_underway, remaining, 0.0)

        # The restarts never end, but a `Formula` takes a fixed list of breakpoints.
        restarts = [
            curves.Breakpoint(p.period * n, "period", curves.Role.RESTART) for n in (1, 2, 3)
        ]
        return curves.Formula(decay, restarts)
