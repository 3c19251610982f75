"""Lingvo's warm-ups that scale with `n`, the number of splits.

A split is one copy of the model. Splits train in parallel, each on its own shard of a batch.
"""

from lingsched import curves
from lingsched.errors import error_path
from lingsched.hyperparams import field
from lingsched.run import Clock
from lingsched.schedule import checks, ramps
from lingsched.schedule.base import BaseSchedule
from lingsched.schedule.cosine import cosine
from lingsched.units import Steps

_SPLITS_DOC = "`n`, the copies of the model that train in parallel. If 0, taken from the cluster."


class _SplitParams(BaseSchedule.Params):
    num_splits: int = field(0, ge=0, doc=_SPLITS_DOC)

    def _FromCluster(self) -> None:
        if self.num_splits == 0:
            self.num_splits = checks.cluster_splits("num_splits")


class LinearRampupExponentialDecayScaledByNumSplitSchedule(BaseSchedule):
    """Rises from `warmup_init` to `n`, holds, and decays geometrically to `min`.

    The warm-up ends at `w = warmup * n`. Decay runs from `a = max(w + 1, decay_start / n)` to
    `max(a + 1, decay_end / n)`. The value is the minimum of these ramps, `n` and `max`.

    >>> p = LinearRampupExponentialDecayScaledByNumSplitSchedule.Params()
    >>> p.Set(warmup=100, num_splits=4).Instantiate()([0, 400, 25000]).tolist()
    [1.0, 4.0, 0.01]
    """

    class Params(_SplitParams):
        warmup: Steps = field(300, ge=0, doc="The length of the warm-up, per split.")
        warmup_init: float = field(1.0, doc="The value at step 0.")
        decay_start: Steps = field(70000, doc="Where decay begins, with one split.")
        decay_end: Steps = field(100000, doc="Where decay ends, with one split.")
        min: float = field(0.01, gt=0, doc="The value after the decay.")
        max: float = field(1e8, doc="A cap on the value.")

    def Curve(self, p: Params) -> curves.Curve:
        n = p.num_splits
        warmup = p.warmup * n
        start = max(warmup + 1, p.decay_start / n)
        end = max(start + 1, p.decay_end / n)
        decay = curves.Ramp(
            (start, n),
            (end, p.min),
            curves.GEOMETRIC,
            start_field="decay_start",
            end_field="decay_end",
        )
        parts = [decay, curves.Constant(min(n, p.max))]
        if warmup > 0:
            parts.append(curves.Ramp((0, p.warmup_init), (warmup, n), end_field="warmup"))
        return curves.Combination("minimum", parts)


class LinearRampupExponentialDecay(LinearRampupExponentialDecayScaledByNumSplitSchedule):
    """Rises from `warmup_init` to 1, holds, and decays geometrically to `min`.

    Decay begins no earlier than `warmup + 1`, and `max` caps the value.

    >>> p = LinearRampupExponentialDecay.Params().Set(warmup=100, decay_start=200, decay_end=400)
    >>> p.Instantiate()([50, 150, 300]).round(6).tolist()
    [0.5, 1.0, 0.1]
    """

    class Params(LinearRampupExponentialDecayScaledByNumSplitSchedule.Params):
        warmup_init: float = field(0.0, doc="The value at step 0.")
        num_splits: int = field(1, ge=1, le=1, doc="Always 1: this schedule does not scale.")


class LinearRampupPiecewiseConstantSchedule(BaseSchedule):
    """Rises from 0 to the first rate, and then takes the rate of the last boundary passed.

    Boundaries are divided by `n` and rates multiplied by it. No value exceeds the first rate.

    >>> p = LinearRampupPiecewiseConstantSchedule.Params()
    >>> p.Set(boundaries=[10, 50], lrs=[1, 0.1], num_splits=1).Instantiate()([5, 50]).tolist()
    [0.5, 0.1]
    """

    class Params(_SplitParams):
        boundaries: list[Steps] = field([], ge=0, doc="Where each rate begins, with one split.")
        lrs: list[float] = field([], doc="A rate for each boundary, with one split.")

    def Curve(self, p: Params) -> curves.Curve:
        checks.require_same_length("lrs", p.lrs, "boundaries", p.boundaries)
        boundaries = [step / p.num_splits for step in p.boundaries]
        # Lingvo takes the minimum of the table and the warm-up, which stays at the first rate.
        rates = [min(rate, p.lrs[0]) * p.num_splits for rate in p.lrs]
        return ramps.ramp_then_table(boundaries, rates)


class LinearRampupCosineSchedule(BaseSchedule):
    """The minimum of a linear warm-up and a cosine that starts at step 0.

    Values are multiplied by `n`, and step counts floor-divided by it.

    >>> p = LinearRampupCosineSchedule.Params().Set(warmup_steps=10, total_steps=100)
    >>> p.Instantiate()([5, 50]).round(6).tolist()
    [0.5, 0.5]
    """

    class Params(_SplitParams):
        warmup_init: float = field(0, doc="The value at step 0.")
        warmup_steps: Steps = field(0, ge=0, doc="The length of the warm-up.")
        initial_value: float = field(1.0, doc="The warm-up's target, and the cosine's start.")
        final_value: float = field(0.0, doc="The cosine's final value.")
        total_steps: Steps = field(0, gt=0, doc="The length of the cosine.")
        cyclical: bool = field(False, doc="Whether the cosine restarts instead of holding.")
        num_splits: int = field(1, ge=0, doc=_SPLITS_DOC)

        def _Place(self, clock: Clock) -> None:
            if self.cyclical:
                # A length that repeats keeps its fraction, which the type `Steps` would round up.
                with error_path("total_steps"):
                    self.total_steps = clock.period(self.total_steps)
            super()._Place(clock)

    def Curve(self, p: Params) -> curves.Curve:
        n = p.num_splits
        checks.require_after("total_steps", p.total_steps, "num_splits", n, or_equal=True)
        peak = p.initial_value * n
        warmup = p.warmup_steps // n
        decay = cosine(
            peak,
            p.final_value * n,
            p.total_steps // n,
            cyclical=p.cyclical,
            decay_fields=("initial_value", "final_value"),
        )
        if warmup == 0:
            return decay
        line = curves.Ramp((0, p.warmup_init * n), (warmup, peak), end_field="warmup_steps")
        return curves.Combination("minimum", [line, decay])
