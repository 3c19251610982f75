"""Keeps the rule's state in step with a history, across restarts.

The state is the rule applied to each record in turn, beginning from an *origin*. Usually the origin
is the fresh state and the file holds the whole run, so no checkpoint can change the result. But a
run may be restored where its old file is gone, and write a new one. The restored state is then the
origin of the new file's records. A checkpoint holds both the state and its origin, so that the next
restart can replay that file from the same origin.
"""

import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from lingsched.backends import PYTHON
from lingsched.dev_metric import workers
from lingsched.dev_metric.metric_history import MetricHistory
from lingsched.dev_metric.records import Records
from lingsched.dev_metric.rule import Rule, State
from lingsched.errors import import_extra

if TYPE_CHECKING:
    from lingsched.dev_metric.tf_variables import Variables

_FRESH = State()
_trackers: "weakref.WeakSet[Tracker]" = weakref.WeakSet()


class Tracker:
    """Follows the history of one `DevBasedSchedule`, and holds the state that it leads to.

    The schedule makes its own tracker, and its `Observe`, `Refresh`, `SaveState` and
    `RestoreState` reach every tracker inside it. Get one from `Trackers()` to see the best record
    or the drops so far.

    If there is a history file, it decides the state. A restored state counts only while the file
    is missing, or if the file goes on from that state's last step.

    >>> from lingsched import schedule
    >>> s = schedule.DevBased.Params().Set(window=100).Instantiate()
    >>> for step, loss in [(100, 2.5), (200, 2.4), (300, 2.45)]:
    ...     s.Observe(step, loss)
    >>> [(path, tracker)] = s.Trackers()
    >>> tracker.state.best_step
    200
    >>> tracker.drops()
    [(0, 1.0), (300, 0.5)]

    Args:
        rule: When the factor drops, and by how much.
        history: Where the records come from.
        name: The schedule's name, which begins the names of its TensorFlow variables.
        precision: The dtype of the factor in TensorFlow: `"float32"` or `"float64"`.

    Attributes:
        history: As given.
        name: As given.
        state: The `State` as of the last read. `refresh` brings it up to date.
        observed_drops: What `drops` gives for the records that came through `observe`, or an empty
            list if they led to none. A copy of the schedule keeps it, and a checkpoint does not.
    """

    def __init__(self, rule: Rule, history: MetricHistory, name: str, precision: str) -> None:
        self.history = history
        self.name = name
        self.state = _FRESH
        self.observed_drops: list[tuple[int, float]] = []
        self._rule = rule
        self._precision = precision
        self._lock = threading.RLock()
        _trackers.add(self)

        self._origin = _FRESH
        # The states from a checkpoint, or from before there was a `logdir`, the latest first.
        self._possible_origins: Sequence[State] = ()
        # The records that lead from the origin to the state, how many of them have been applied,
        # and what must stay the same for the next ones to be applied on top.
        self._records: Records | None = None
        self._applied = 0
        self._rewrites_and_direction: tuple[int, bool] | None = None
        self._is_unreadable = False
        self._reads_only_with_group = False

        self._variables: Variables | None = None
        self._last_given_to_variables: list[float] = []

        # Weak, since `ConditionalAppend` keeps histories alive, and they must not keep trackers.
        history.listener = weakref.WeakMethod(self.observe)

    @property
    def rule(self) -> Rule:
        """The rule, in the direction that the history's Params give now."""
        return self._rule._replace(minimize=self.history.minimize)

    @property
    def reads_files(self) -> bool:
        """Whether the history has a `logdir`, so that another process can change the state."""
        return bool(self.history.params.logdir)

    @property
    def strategy(self) -> Any:
        """The `tf.distribute` strategy under which the variables were made or read, or None."""
        if self._variables is None:
            return None
        return self._variables.strategy

    def current(self) -> float:
        """The factor, after a `refresh`."""
        self.refresh()
        return float(self.state.factor)

    def refresh(self, session: Any = None) -> None:
        """Reads what is new in the history, and updates any TensorFlow variables.

        If the file cannot be read, it warns once and the state holds.

        Args:
            session: The TF1 session that holds the variables, if it is not the default one.
        """
        self._change(self._catch_up, session)

    def refresh_together(self, session: Any = None) -> None:
        """Like `refresh`, but processes that train together all take the first one's state.

        Every process must call it. From then on they read the file only in this call, since reads
        at different moments could give them different factors.

        Args:
            session: The TF1 session that holds the variables, if it is not the default one.
        """
        self._reads_only_with_group = False
        self.refresh(session)
        own = self._numbers()
        by_rank = workers.gather(own, self.strategy)
        if not _identical(by_rank[0], own):
            self.restore(by_rank[0])
        self._reads_only_with_group = len(by_rank) > 1

    def observe(self, step: int, metric: float, session: Any = None) -> None:
        """Applies a record that is in no file. One whose step does not advance is ignored.

        Args:
            step: The step that was evaluated.
            metric: Its result.
            session: The TF1 session that holds the variables, if it is not the default one.

        Raises:
            ConfigError: The variables are in a TF1 graph, and there is no session.
        """

        def apply_record() -> None:
            before = self.state
            self.state = self.rule.observe(PYTHON, before, step, metric)
            if self.state.factor != before.factor:
                drop = (step, self.state.factor)
                self.observed_drops = [*self._drops_without_file(before), drop]

        # No file holds this record, so variables that missed it could never catch up.
        self._change(apply_record, session, must_reach_variables=True)

    def save(self) -> list[float]:
        """The ten numbers that a checkpoint must hold, after a `refresh`."""
        self.refresh()
        return self._numbers()

    def restore(self, numbers: Sequence[float]) -> None:
        """Goes on from the `numbers` that `save` gave, unless the history file overrules them."""
        self._change(lambda: self._adopt(numbers), session=None)

    def drops(self) -> list[tuple[int, float]]:
        """Step 0 and each step at which the factor changed, with the factor from there on.

        With no history file, only the drops since the last restore are known.
        """
        self.refresh()
        with self._lock:
            if self._records is None:
                return self._drops_without_file(self.state)
            rule = self.rule
            state = self._origin
            found = [(0, state.factor)]
            for step, metric in zip(self._records.steps, self._records.metrics, strict=True):
                before = state
                state = rule.observe(PYTHON, before, step, metric)
                if state.factor != before.factor:
                    found.append((step, state.factor))
        return found

    def _drops_without_file(self, state: State) -> list[tuple[int, float]]:
        """The observed drops. Before the first, `state`'s factor stands for all the past."""
        return self.observed_drops or [(0, state.factor)]

    def variables(self) -> "Variables":
        """The object that keeps the state in TensorFlow variables, made on the first call.

        To checkpoint them, use the schedule's `theta`.

        Raises:
            ImportError: TensorFlow is not installed.
        """
        with self._lock:
            if self._variables is None:
                self._last_given_to_variables = self._numbers()
                import_extra("tensorflow", "tf")
                from lingsched.dev_metric.tf_variables import Variables

                self._variables = Variables(self, self._precision)
        return self._variables

    def exchange(
        self, held: list[float] | None, change: Callable[[], None] | None = None
    ) -> list[float]:
        """Takes the numbers that the TensorFlow variables hold, and gives their next ones.

        The variables call this whenever they are updated. TensorFlow restores a checkpoint into
        them without telling anyone. So if they hold anything but what this last gave them, they
        have been restored, and the tracker goes on from their numbers.

        Args:
            held: What the variables hold now, or None if they are about to be made.
            change: Changes the tracker's state. By default, the history is read.

        Returns:
            The state after that, in the form that `save` gives.
        """
        with self._lock:
            if held is not None and not _identical(held, self._last_given_to_variables):
                self._adopt(held)
            if change is None:
                self._catch_up()
            else:
                change()
            self._last_given_to_variables = self._numbers()
            return self._last_given_to_variables

    def _change(
        self, change: Callable[[], None], session: Any, *, must_reach_variables: bool = False
    ) -> None:
        """Calls `change` once: through `exchange` if there are variables in reach, else itself."""
        with self._lock:
            if self._variables is None:
                change()
                return
            was_called = self._variables.update(change, session, must_reach=must_reach_variables)
            if not was_called:
                change()

    def _numbers(self) -> list[float]:
        """The fields of the state, and then those of its origin."""
        return [float(number) for number in (*self.state, *self._origin)]

    def _adopt(self, numbers: Sequence[float]) -> None:
        """The reverse of `_numbers`."""
        count = len(State._fields)
        self._origin = _as_state(numbers[count:])
        self.state = _as_state(numbers[:count])
        self.observed_drops = []
        self._await_records()

    def _await_records(self) -> None:
        """Holds the state for now. The next records to be read decide where the replay begins."""
        self._possible_origins = (self.state, self._origin)
        self._records = None

    def _catch_up(self) -> None:
        """Applies the records that are new, or all of them again if earlier ones have changed."""
        if self._reads_only_with_group:
            return
        try:
            records = self.history.Read()
        except OSError as error:
            if not self._is_unreadable:
                message = f"{self.history.hist_file} cannot be read, so the factor holds: {error}"
                warnings.warn(message, stacklevel=2)
            self._is_unreadable = True
            return
        self._is_unreadable = False
        if not self.reads_files:
            self._await_records()
            return
        if records is None:
            # The state holds, but is no origin for the next file. If it were, the factor would
            # depend on whether anyone had looked while the file was missing.
            self._records = None
            return
        rewrites_and_direction = (records.rewrites, self.history.minimize)
        if (
            records is not self._records
            or rewrites_and_direction != self._rewrites_and_direction
            or self._applied == 0  # The origin depends on the first record, which may be new.
        ):
            self._origin = self._origin_of(records)
            self.state = self._origin
            self._records = records
            self._applied = 0
            self._rewrites_and_direction = rewrites_and_direction
        if self._applied < len(records.steps):
            rule = self.rule
            for index in range(self._applied, len(records.steps)):
                step = records.steps[index]
                self.state = rule.observe(PYTHON, self.state, step, records.metrics[index])
            self._applied = len(records.steps)

    def _origin_of(self, records: Records) -> State:
        for state in self._possible_origins:
            if self._leads_into(state, records):
                return state
        return _FRESH

    def _leads_into(self, state: State, records: Records) -> bool:
        """Whether the records come after those that led to `state`."""
        if not records.steps or state.last_step < records.steps[0]:
            return True
        if state.last_step > records.steps[0]:
            return False
        # The records begin at the state's last step. A restored run often evaluates that step
        # again, into a new file. But if one record is all that the state has seen, the file has
        # the whole run, and its version of that record is the one that counts.
        after_one_record = self.rule.observe(PYTHON, _FRESH, records.steps[0], state.best_metric)
        return not _identical(state, after_one_record)


def _unlock_after_fork() -> None:
    """A thread that held a lock does not exist in the child, and would hold it for ever."""
    for tracker in _trackers:
        tracker._lock = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_unlock_after_fork)


def _as_state(numbers: Sequence[float]) -> State:
    factor, ref_step, best_step, best_metric, last_step = numbers
    return State(factor, int(ref_step), int(best_step), best_metric, int(last_step))


def _identical(a: Sequence[float], b: Sequence[float]) -> bool:
    """Like `==`, but a NaN, which stands for no best record yet, equals a NaN."""
    return repr(a) == repr(b)
