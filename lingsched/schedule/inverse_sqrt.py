"""Decay with the inverse square root of the step, as for the Transformer."""

import math

from lingsched import backends, curves
from lingsched.backends import Array, Backend
from lingsched.curves import Breakpoint, Role
from lingsched.hyperparams import field, required
from lingsched.run import Clock
from lingsched.schedule import amounts, checks
from lingsched.schedule.base import BaseSchedule
from lingsched.units import Period, Steps


def _inverse_sqrt(xp: Backend, t: Array, flat_until: float) -> Array:
    """Returns `1 / sqrt(max(t, flat_until))`."""
    # A float, since JAX rejects a Python int that is beyond 32 bits.
    return 1 / xp.sqrt(xp.maximum(t, float(flat_until)))


def _rise_and_fall(xp: Backend, r: Array) -> Array:
    """Returns `min(r, 1 / sqrt(r))`, which peaks at 1 where `r` is 1."""
    return xp.minimum(r, _inverse_sqrt(xp, r, flat_until=1))


def _capped_step(xp: Backend, step: Array, decay_end: float | None) -> Array:
    """Returns the step as a float, capped at `decay_end` if that is set."""
    t = xp.to_float(step)
    return t if decay_end is None else xp.minimum(t, float(decay_end))


def _cap_breakpoints(decay_end: float | None) -> list[Breakpoint]:
    return [] if decay_end is None else [Breakpoint(decay_end, "decay_end", Role.HOLD)]


class TransformerSchedule(BaseSchedule):
    """`min((t+1) * w^(d-1), (t+start_step+1)^d) / sqrt(model_dim)` (arXiv:1706.03762).

    `w` is `warmup_steps * worker_replicas`, and `d` is `decay_factor`. First `t` is taken modulo
    `cyclical_step`, and then capped at `decay_end`.

    >>> p = TransformerSchedule.Params().Set(warmup_steps=4000, model_dim=512)
    >>> round(p.Instantiate()(3999), 6)
    0.000699
    """

    class Params(BaseSchedule.Params):
        warmup_steps: Steps = field(4000, ge=0, doc="The length of the warm-up, per replica.")
        model_dim: float = field(512, gt=0, doc="The width of the model.")
        worker_replicas: float = field(1, gt=0, doc="Multiplies the length of the warm-up.")
        decay_end: Steps | None = field(None, ge=0, doc="The step from which the value holds.")
        decay_factor: float = field(-0.5, doc="The exponent of the decay.")
        start_step: Steps = field(0, ge=0, doc="How far along its decay the schedule begins.")
        cyclical_step: Period | None = field(None, gt=0, doc="The period, if it repeats.")

        def _Place(self, clock: Clock) -> None:
            # In a cycle, the warm-up repeats, and must be as many steps long each time.
            super()._Place(clock.repeating() if self.cyclical_step else clock)

    def Curve(self, p: Params) -> curves.Curve:
        warmup = p.warmup_steps * p.worker_replicas
        scale = p.model_dim**-0.5

        def noam(xp: Backend, step: Array) -> Array:
            n = _capped_step(xp, step, p.decay_end) + 1
            # Only a negative step needs the maximum, without which its power would be NaN.
            decay = xp.power(xp.maximum(n + p.start_step, 1.0), float(p.decay_factor))
            if warmup == 0:
                return decay * scale
            # Unlike `**`, this gives infinity if it overflows.
            slope = backends.PYTHON.power(warmup, p.decay_factor - 1)
            return xp.minimum(n * slope, decay) * scale

        peak = [Breakpoint(warmup - 1, "warmup_steps", Role.WARMUP_END)] if warmup > 1 else []
        curve = curves.Formula(noam, peak + _cap_breakpoints(p.decay_end))
        if p.cyclical_step is None:
            return curve
        return curves.Cycle([curve], [p.cyclical_step], field="cyclical_step")


class TransformerMLPerfSchedule(BaseSchedule):
    """`min(1, f + (1-f) * t/w) / sqrt(max(t, w) * model_dim)`, as in MLPerf's Transformer.

    `w` is `warmup_steps`, and `f` is `warmup_init_fraction`.

    >>> p = TransformerMLPerfSchedule.Params().Set(warmup_steps=100, model_dim=1)
    >>> p.Instantiate()([50, 400]).tolist()
    [0.05, 0.05]
    """

    class Params(BaseSchedule.Params):
        warmup_steps: Steps = field(4000, gt=0, doc="The length of the warm-up.")
        warmup_init_fraction: float = field(0.0, doc="The first value, as a fraction of the peak.")
        model_dim: float = field(512, gt=0, doc="The width of the model.")

    def Curve(self, p: Params) -> curves.Curve:
        steps = p.warmup_steps
        first = p.warmup_init_fraction
        scale = p.model_dim**-0.5

        def warm_up(xp: Backend, step: Array) -> Array:
            return xp.minimum(first + (1 - first) / steps * xp.to_float(step), 1.0)

        def decay(xp: Backend, step: Array) -> Array:
            return scale * _inverse_sqrt(xp, xp.to_float(step), flat_until=steps)

        peak = Breakpoint(steps, "warmup_steps", Role.WARMUP_END)
        return curves.Combination("mul", [curves.Formula(warm_up, [peak]), curves.Formula(decay)])


class TransformerScheduleNoWarmUp(BaseSchedule):
    """`1 / sqrt(max(t+1, decay_start * worker_replicas) * model_dim)`, held from `decay_end`.

    >>> p = TransformerScheduleNoWarmUp.Params().Set(decay_start=100, model_dim=1)
    >>> p.Instantiate()([0, 399]).tolist()
    [0.1, 0.05]
    """

    class Params(BaseSchedule.Params):
        decay_start: Steps = field(4000, ge=0, doc="The length of the flat part, per replica.")
        decay_end: Steps | None = field(None, ge=0, doc="The step from which the value holds.")
        model_dim: float = field(512, gt=0, doc="The width of the model.")
        worker_replicas: float = field(1, gt=0, doc="Multiplies the length of the flat part.")

    def Curve(self, p: Params) -> curves.Curve:
        flat = max(p.decay_start * p.worker_replicas, 1)
        scale = p.model_dim**-0.5

        def decay(xp: Backend, step: Array) -> Array:
            n = _capped_step(xp, step, p.decay_end) + 1
            return scale * _inverse_sqrt(xp, n, flat_until=flat)

        start = Breakpoint(flat - 1, "decay_start", Role.START)
        return curves.Formula(decay, [start, *_cap_breakpoints(p.decay_end)])


class LinearRampupSqrtDecay(BaseSchedule):
    """`peak * min(r, 1/sqrt(r))`, with `r = max(t, 1) / warmup_steps`.

    >>> p = LinearRampupSqrtDecay.Params().Set(peak=2, warmup_steps=100)
    >>> p.Instantiate()([50, 100, 400]).tolist()
    [1.0, 2.0, 1.0]
    """

    class Params(BaseSchedule.Params):
        peak: float = field(1.0, doc="The value at the end of the warm-up.")
        warmup_steps: Steps = field(4000, gt=0, doc="The length of the warm-up.")

    def Curve(self, p: Params) -> curves.Curve:
        def rate(xp: Backend, step: Array) -> Array:
            return p.peak * _rise_and_fall(xp, xp.maximum(xp.to_float(step), 1.0) / p.warmup_steps)

        return curves.Formula(rate, [Breakpoint(p.warmup_steps, "warmup_steps", Role.WARMUP_END)])


class LinearRampupSqrtDecayByBatchSizeAndReplicas(BaseSchedule):
    """`min((t+1) * w^-1.5, (t+1)^-0.5)`, with `w = warmup_examples / (batch_size * num_replicas)`.

    >>> p = LinearRampupSqrtDecayByBatchSizeAndReplicas.Params()
    >>> p.Set(warmup_examples=6400, batch_size=8, num_replicas=8).Instantiate()(99)
    0.1
    """

    class Params(BaseSchedule.Params):
        warmup_examples: float = field(256 * 2**20, gt=0, doc="The examples in the warm-up.")
        batch_size: float = required(gt=0, doc="The examples in one replica's batch.")
        num_replicas: int | None = field(
            None, gt=0, doc="The replicas. If unset, the cluster's splits."
        )

        def _FromCluster(self) -> None:
            if not self.num_replicas:
                self.num_replicas = checks.cluster_splits("num_replicas")

    def Curve(self, p: Params) -> curves.Curve:
        assert p.num_replicas is not None  # `_FromCluster` has set it.
        warmup = p.warmup_examples / (p.batch_size * p.num_replicas)
        peak = warmup**-0.5

        def rate(xp: Backend, step: Array) -> Array:
            return peak * _rise_and_fall(xp, (xp.to_float(step) + 1) / warmup)

        return curves.Formula(rate, [Breakpoint(warmup - 1, "warmup_examples", Role.WARMUP_END)])


class SqrtDecay(BaseSchedule):
    """`multiplier / sqrt(max(t - offset, warmup_steps))`.

    >>> SqrtDecay.Params().Set(warmup_steps=100).Instantiate()([0, 400]).tolist()
    [0.1, 0.05]
    """

    class Params(BaseSchedule.Params):
        warmup_steps: Steps = field(10000, gt=0, doc="The length of the flat part.")
        multiplier: float = field(1.0, doc="Scales the whole curve.")
        offset: Steps = field(0.0, doc="Delays the decay.")

        def _Place(self, clock: Clock) -> None:
            amounts.convert_to_steps(self, clock, warmup_steps="offset")

    def Curve(self, p: Params) -> curves.Curve:
        def decay(xp: Backend, step: Array) -> Array:
            t = xp.elapsed(step, p.offset)
            return p.multiplier * _inverse_sqrt(xp, t, flat_until=p.warmup_steps)

        start = Breakpoint(p.offset + p.warmup_steps, "warmup_steps", Role.START)
        return curves.Formula(decay, [start])


class SqrtDecayToZero(BaseSchedule):
    """`1 / sqrt(max(t, warmup_steps))`, scaled and shifted to fall from `starting_lr` to 0.

    >>> p = SqrtDecayToZero.Params().Set(warmup_steps=100, starting_lr=1, final_steps=10000)
    >>> p.Instantiate()([0, 400, 20000]).round(6).tolist()
    [1.0, 0.444444, 0.0]
    """

    class Params(BaseSchedule.Params):
        warmup_steps: Steps = field(10000.0, gt=0, doc="The length of the flat part.")
        starting_lr: float = field(0.01, doc="The value in the flat part.")
        final_steps: Steps = field(100000.0, doc="The step from which the value is 0.")

    def Curve(self, p: Params) -> curves.Curve:
        flat = p.warmup_steps
        end = p.final_steps
        checks.require_after("final_steps", end, "warmup_steps", flat)

        # `1/sqrt(t) - 1/sqrt(end)` would lose precision near the end. So the curve is computed as a
        # straight line to 0, which is accurate there, times the curve's ratio to that line.
        def ratio_to_line(xp: Backend, step: Array) -> Array:
            root = xp.sqrt(1 + xp.elapsed(step, flat) / flat)
            return 1 / (root * (1 + (root - 1) / (math.sqrt(end / flat) + 1)))

        line = curves.Ramp(
            (flat, p.starting_lr), (end, 0), start_field="warmup_steps", end_field="final_steps"
        )
        return curves.Combination("mul", [line, curves.Formula(ratio_to_line)])
