"""Lingvo's `early_stop`: a metric's history, and stopping when it no longer improves."""

import logging
from typing import Any

from lingsched.dev_metric.metric_history import MetricHistory
from lingsched.dev_metric.rule import Rule
from lingsched.dev_metric.tracker import Tracker
from lingsched.errors import under
from lingsched.hyperparams import InstantiableParams, TypedParams, checking, field
from lingsched.run import Clock, Run
from lingsched.units import Steps

__all__ = ["EarlyStop", "MetricHistory"]


class EarlyStop:
    """Says to stop once the best record is more than `window` steps behind the last.

    >>> stop = EarlyStop.Params().Set(window=10).Instantiate()
    >>> for step, loss in [(10, 2.0), (20, 1.0), (40, 1.5)]:
    ...     _ = stop.metric_history.Append(step, loss)
    >>> stop.Stop(), stop.best_step
    (True, 20)

    Attributes:
        metric_history: The history, or None if `window` is 0.
        best_step: The step of the best record, as of the last `Stop`.
        last_step: The step of the last record, likewise.
    """

    class Params(TypedParams, InstantiableParams["EarlyStop"]):
        name: str = field("EarlyStop", doc="A name for the log.")
        metric_history: MetricHistory.Params = field(MetricHistory.Params(), doc="What to watch.")
        tolerance: float = field(0.0, ge=0, doc="How much a record must beat the best by.")
        window: Steps = field(0, ge=0, doc="The steps to wait for a new best; 0 never stops.")
        verbose: bool = field(True, doc="Whether to log the checks.")
        min_steps: Steps = field(0, ge=0, doc="The step before which it never stops.")
        logging_interval: int = field(100, ge=1, doc="Log one check in this many.")

    def __init__(self, params: Params, run: Run | None = None) -> None:
        p: EarlyStop.Params = checking.checked_copy(params)
        clock = Clock.of(run)
        with under("window"):
            p.window = clock.repeating().steps(p.window)
        with under("min_steps"):
            p.min_steps = clock.steps(p.min_steps)
        self.params = p
        self.best_step = self.last_step = self._checks = 0
        self.metric_history = MetricHistory(p.metric_history) if p.window else None
        if self.metric_history:
            rule = Rule(p.metric_history.minimize, p.tolerance)
            self._tracker = Tracker(rule, self.metric_history, p.name, "float64")

    def Stop(self, session: Any = None) -> bool:
        """Whether to stop now. `session` is Lingvo's, and is not needed."""
        if self.metric_history is None:
            return False
        p = self.params
        self._tracker.refresh()
        self.best_step = self._tracker.state.best_step
        self.last_step = max(self._tracker.state.last_step, 0)
        stop = self.last_step - self.best_step > p.window and self.last_step >= p.min_steps
        if p.verbose and (stop or self._checks % p.logging_interval == 0):
            message = "%s: best step %d, last step %d, stop %s"
            logging.getLogger(__name__).info(message, p.name, self.best_step, self.last_step, stop)
        self._checks += 1
        return stop
