"""Keeps the plateau state in step with a history, across restarts."""

import threading
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

from lingsched.backends import PYTHON
from lingsched.dev_metric import workers
from lingsched.dev_metric.metric_history import MetricHistory
from lingsched.dev_metric.records import Records
from lingsched.dev_metric.rule import Rule, State
from lingsched.errors import import_extra

_FRESH = State()


class Tracker:
    """The state that a history leads to.

    The history file decides it. A restored state is the starting point only where the file is
    missing, or goes on from that state's last step. A checkpoint therefore holds two states: the
    current one, and the origin from which the file's records were replayed.

    Attributes:
        observed_drops: Each `(step, factor)` that records in no file have led to. A copy of the
            schedule keeps them, and a checkpoint does not.
    """

    def __init__(self, rule: Rule, history: MetricHistory, name: str, precision: str) -> None:
        self.history, self.name, self._rule, self._precision = history, name, rule, precision
        self.state = self._origin = _FRESH
        self._starts: Sequence[State] = ()
        self._replayed: tuple[Records, int, bool] | None = None
        self._count = 0
        self.observed_drops: list[tuple[int, float]] = []
        self._variables: Any = None
        self._in_variables: list[float] = []
        self._failing = self._in_group = False
        self._lock = threading.RLock()
        history.listener = weakref.WeakMethod(self.observe)

    @property
    def rule(self) -> Rule:
        """The rule, in the direction that the history's Params give now."""
        return self._rule._replace(minimize=self.history.minimize)

    @property
    def reads_files(self) -> bool:
        """Whether the state can change without a call from this process."""
        return bool(self.history.params.logdir)

    def current(self) -> float:
        """The factor, after reading what is new."""
        self.refresh()
        return float(self.state.factor)

    def refresh(self, session: Any = None) -> None:
        """Reads what is new, and updates any TensorFlow variables."""
        self._change(self._catch_up, session)

    @property
    def strategy(self) -> Any:
        """The `tf.distribute` strategy under which the variables were made or read, if any."""
        return self._variables and self._variables.strategy

    def refresh_together(self, session: Any = None) -> None:
        """`refresh`. A group of processes takes its first one's state, and reads only here."""
        self._in_group = False
        self.refresh(session)
        own = self._numbers()
        first, *others = workers.gather(own, self.strategy)
        if repr(first) != repr(own):
            self.restore(first)
        self._in_group = bool(others)

    def observe(self, step: int, metric: float, session: Any = None) -> None:
        """Takes a record that is in no file."""

        def advance() -> None:
            before, self.state = self.state, self.rule.observe(PYTHON, self.state, step, metric)
            if self.state.factor != before.factor:
                self.observed_drops = [*self._drops_to(before), (step, self.state.factor)]

        self._change(advance, session, must_reach_variables=True)

    def save(self) -> list[float]:
        """What a checkpoint holds."""
        self.refresh()
        return self._numbers()

    def restore(self, numbers: Sequence[float]) -> None:
        """Goes on from what `save` gave."""
        self._change(lambda: self._adopt(numbers), None)

    def drops(self) -> list[tuple[int, float]]:
        """Each step at which the factor took a new value, with that value."""
        self.refresh()
        with self._lock:
            records, rule = self._replayed and self._replayed[0], self.rule
            if not records:
                return self._drops_to(self.state)
            state, found = self._origin, [(0, self._origin.factor)]
            for record in zip(records.steps, records.metrics, strict=True):
                state = rule.observe(PYTHON, state, *record)
                if state.factor != found[-1][1]:
                    found.append((record[0], state.factor))
        return found

    def _drops_to(self, state: State) -> list[tuple[int, float]]:
        """Those that `observe` has made. A checkpoint holds none, so they begin at its factor."""
        return self.observed_drops or [(0, state.factor)]

    def variables(self) -> Any:
        """The state as TensorFlow variables, which are made on the first call."""
        with self._lock:
            if self._variables is None:
                self._in_variables = self._numbers()
                import_extra("tensorflow", "tf")
                from lingsched.dev_metric.tf_variables import Variables

                self._variables = Variables(self, self._precision)
        return self._variables

    def exchange(self, held: list[float] | None, change: Any = None) -> list[float]:
        """What variables that hold `held` should hold, after a change or else a read.

        TensorFlow restores a checkpoint without telling anyone, so a restore is known only by
        variables that hold something other than what they were last given.
        """
        with self._lock:
            if held is not None and repr(held) != repr(self._in_variables):
                self._adopt(held)
            (change or self._catch_up)()
            self._in_variables = self._numbers()
            return self._in_variables

    def _change(self, change: Any, session: Any, *, must_reach_variables: bool = False) -> None:
        with self._lock:
            variables = self._variables
            if not (variables and variables.update(change, session, must=must_reach_variables)):
                change()

    def _numbers(self) -> list[float]:
        return [float(number) for number in (*self.state, *self._origin)]

    def _adopt(self, numbers: Sequence[float]) -> None:
        self.state, self._origin = (
            State(factor, int(ref), int(best_step), best, int(last))
            for factor, ref, best_step, best, last in (numbers[:5], numbers[5:])
        )
        self._starts, self._replayed, self.observed_drops = (self.state, self._origin), None, []

    def _leads_to(self, state: State, records: Records) -> bool:
        """Whether the records go on from `state`. They may begin by repeating its last step."""
        if not records.steps or state.last_step < records.steps[0]:
            return True
        alone = self.rule.observe(PYTHON, _FRESH, records.steps[0], state.best_metric)
        return bool(state.last_step == records.steps[0] and repr(state) != repr(alone))

    def _catch_up(self) -> None:
        if self._in_group:
            return
        try:
            records, self._failing = self.history.Read(), False
        except OSError as error:
            if not self._failing:
                message = f"{self.history.hist_file} cannot be read, so the factor holds: {error}"
                warnings.warn(message, stacklevel=2)
            self._failing = True
            return
        if records is None:
            self._starts, self._replayed = (self.state, self._origin), None
            return
        version = (records, records.rewrites, self.history.minimize)
        if version != self._replayed or not self._count:
            self._origin = next((s for s in self._starts if self._leads_to(s, records)), _FRESH)
            self.state, self._count, self._replayed = self._origin, 0, version
        if self._count < len(records.steps):
            rule = self.rule
            for index in range(self._count, len(records.steps)):
                self.state = rule.observe(
                    PYTHON, self.state, records.steps[index], records.metrics[index]
                )
            self._count = len(records.steps)
