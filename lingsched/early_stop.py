"""Lingvo's `early_stop`: a metric's history, and stopping when it no longer improves."""

import logging
from typing import Any

from lingsched.dev_metric.metric_history import MetricHistory
from lingsched.dev_metric.rule import Rule
from lingsched.dev_metric.tracker import Tracker
from lingsched.errors import error_path
from lingsched.hyperparams import InstantiableParams, TypedParams, checking, field
from lingsched.run import Clock, Run
from lingsched.units import Steps

__all__ = ["EarlyStop", "MetricHistory"]


class EarlyStop:
    """Signals a stop once the best record is more than `window` steps behind the last.

    Set `metric_history.logdir` to watch the file that an evaluation job appends to. Without one,
    append the records in this process, as here.

    >>> stop = EarlyStop.Params().Set(window=10).Instantiate()
    >>> for step, loss in [(10, 2.0), (20, 1.0), (40, 1.5)]:
    ...     _ = stop.metric_history.Append(step, loss)
    >>> stop.Stop(), stop.best_step
    (True, 20)

    Args:
        params: An `EarlyStop.Params`, which is validated and copied.
        run: Needed if `window` or `min_steps` is in epochs, tokens, examples or percent.

    Attributes:
        params: The copy, with `window` and `min_steps` in steps.
        metric_history: The history, or None if `window` is 0.
        best_step: The step of the best record, as of the last `Stop`.
        last_step: The step of the last record, likewise.
    """

    class Params(TypedParams, InstantiableParams["EarlyStop"]):
        name: str = field("EarlyStop", doc="A name for the log.")
        metric_history: MetricHistory.Params = field(
            MetricHistory.Params(), doc="The metric to monitor."
        )
        tolerance: float = field(0.0, ge=0, doc="The minimum improvement for a new best.")
        window: Steps = field(0, ge=0, doc="The steps to wait for a new best; 0 never stops.")
        verbose: bool = field(True, doc="Whether to log the checks.")
        min_steps: Steps = field(0, ge=0, doc="The step before which it never stops.")
        logging_interval: int = field(100, ge=1, doc="The number of checks between logs.")

    def __init__(self, params: Params, run: Run | None = None) -> None:
        p: EarlyStop.Params = checking.checked_copy(params)
        clock = Clock.of(run)
        with error_path("window"):
            # The window begins again at each new best, so it is measured as a length that repeats.
            p.window = clock.repeating().steps(p.window)
        with error_path("min_steps"):
            p.min_steps = clock.steps(p.min_steps)
        self.params = p
        self.best_step = 0
        self.last_step = 0
        self._checks = 0
        self.metric_history: MetricHistory | None = None
        if p.window:
            self.metric_history = MetricHistory(p.metric_history)
            rule = Rule(minimize=p.metric_history.minimize, tolerance=p.tolerance, window=p.window)
            self._tracker = Tracker(rule, self.metric_history, p.name, precision="float64")

    def Stop(self, session: Any = None) -> bool:
        """Reads the new records in the history, and updates `best_step` and `last_step`.

        Args:
            session: Not used. Lingvo's programs pass one.

        Returns:
            Whether the best record is more than `window` steps behind the last, and the last is at
            `min_steps` or later. Always False if `window` is 0.
        """
        if self.metric_history is None:
            return False
        p = self.params
        self._tracker.refresh()
        self.best_step = self._tracker.state.best_step
        # Before any record the state has -1, and Lingvo has 0.
        self.last_step = max(self._tracker.state.last_step, 0)
        has_stalled = self.last_step - self.best_step > p.window
        stop = has_stalled and self.last_step >= p.min_steps
        if p.verbose and (stop or self._checks % p.logging_interval == 0):
            message = "%s: best step %d, last step %d, stop %s"
            logging.getLogger(__name__).info(message, p.name, self.best_step, self.last_step, stop)
        self._checks += 1
        return stop
