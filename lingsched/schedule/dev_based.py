"""Decay when a metric on held-out data stops improving."""

import sys

from lingsched import curves
from lingsched.dev_metric.metric_history import MetricHistory
from lingsched.dev_metric.rule import Rule
from lingsched.dev_metric.tracker import Tracker
from lingsched.hyperparams import field
from lingsched.run import Clock
from lingsched.schedule.base import BaseSchedule
from lingsched.units import Steps


class DevBasedSchedule(BaseSchedule):
    """A factor from 1, multiplied by `decay` whenever `window` steps pass with no new best.

    A record is a step and the metric there. It is the new best if it beats the old one by more than
    `tolerance`. The window counts from the best record or the last drop, whichever is later. The
    value is the current factor, regardless of the step.

    >>> s = DevBasedSchedule.Params().Set(window=100).Instantiate()
    >>> s.Observe(100, 2.5)
    >>> s.Observe(200, 2.6)
    >>> s(200)
    0.5
    """

    class Params(BaseSchedule.Params):
        metric_history: MetricHistory.Params = field(
            MetricHistory.Params(), doc="The metric to monitor."
        )
        tolerance: float = field(0.0, ge=0, doc="The minimum improvement for a new best.")
        window: Steps = field(10000, ge=0, doc="The patience: steps to wait for a new best.")
        decay: float = field(0.5, ge=0, le=1, doc="Multiplies the factor at each drop.")
        min_factor: float = field(0.01, ge=0, le=1, doc="The floor.")

        def _Place(self, clock: Clock) -> None:
            # A window may start at any step, so its length in steps must be the same everywhere.
            super()._Place(clock.repeating())

    def Curve(self, p: Params) -> curves.Curve:
        self._metric_history = MetricHistory(p.metric_history)
        # One object, so that an edit reaches both the values and any pickle.
        vars(p)["metric_history"] = self._metric_history.params
        rule = Rule(
            minimize=p.metric_history.minimize,
            tolerance=p.tolerance,
            window=p.window,
            decay=p.decay,
            min_factor=p.min_factor,
        )
        precision = "float64" if p.dtype == "float64" else "float32"
        self._tracker = Tracker(rule, self._metric_history, p.name, precision)
        if sys.modules.get("tensorflow") is not None:
            # Create the variables now: an initializer or a Saver covers only the variables that
            # exist when it is created.
            self._tracker.variables()
        return curves.Live(self._tracker)
