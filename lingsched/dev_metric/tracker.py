"""Keeps the rule's state in sync with a history, across restarts.

The state is the rule applied to each record in turn, beginning from an *origin*. Usually the origin
is the initial state and the file holds the whole run, so no checkpoint can change the result. But a
run may be restored where its old file is gone, and write a new one. The restored state is then the
origin of the new file's records. A checkpoint holds both the state and its origin, so that the next
restart can replay that file from the same origin.
"""

import os
import sys
import threading
import time
import warnings
import weakref
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from lingsched.backends import PYTHON
from lingsched.dev_metric import distributed
from lingsched.dev_metric.metric_history import MetricHistory
from lingsched.dev_metric.records import Records
from lingsched.dev_metric.rule import Rule, State
from lingsched.errors import ConfigError, import_extra

if TYPE_CHECKING:
    from lingsched.dev_metric.tf_variables import Variables

Drops = list[tuple[int, float]]
"""A `(step, factor)` pair for step 0, and for each change in the factor."""

# Records that arrive a little late do no more harm than a slow evaluation job. After this long,
# the cause is unlikely to go away, and the run would go on without its drops.
_MAX_OUTAGE_SECONDS = 600

_INITIAL_STATE = State()
_trackers: "weakref.WeakSet[Tracker]" = weakref.WeakSet()


class Tracker:
    """Reads the history of one `DevBasedSchedule`, and keeps the resulting state.

    The schedule creates its own tracker, and its `Observe`, `Refresh`, `SaveState` and
    `RestoreState` apply to every tracker inside it. Get a tracker from `Trackers()` to see the best
    record or the drops so far.

    If there is a history file, it determines the state. A restored state applies only while the
    file is missing, or if the file continues from that state's last step.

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
        name: The schedule's name, used as the prefix of its TensorFlow variables.
        precision: The dtype of the factor in TensorFlow: `"float32"` or `"float64"`.

    Attributes:
        history: As given.
        name: As given.
        state: The `State` as of the last read. `refresh` brings it up to date.
        observed_drops: The result of `drops` as of the last read. It is kept in a copy of the
            schedule, but not in a checkpoint.
    """

    def __init__(self, rule: Rule, history: MetricHistory, name: str, precision: str) -> None:
        self.history = history
        self.name = name
        self.state = _INITIAL_STATE
        self.observed_drops: Drops = [(0, self.state.factor)]
        self._rule = rule
        self._precision = precision
        self._lock = threading.RLock()
        _trackers.add(self)

        self._origin = _INITIAL_STATE
        # The states from a checkpoint, or from before there was a `logdir`, the latest first.
        self._candidate_origins: Sequence[State] = ()
        # The records that lead from the origin to the state, how many of them have been applied,
        # and a key that must stay the same for new records to be applied incrementally.
        self._records: Records | None = None
        self._applied_count = 0
        self._replay_key: tuple[int, bool] | None = None
        self._has_read = False
        self._unreadable_since: float | None = None
        self._reads_collectively = False

        self._variables: Variables | None = None
        self._last_exported: list[float] = []

        # Weak, since `ConditionalAppend` keeps histories alive, and they must not keep trackers.
        history.listener = weakref.WeakMethod(self.observe)
        history.window = rule.window

    @property
    def rule(self) -> Rule:
        """The rule, with the current `minimize` of the history's Params."""
        return self._rule._replace(minimize=self.history.minimize)

    @property
    def reads_files(self) -> bool:
        """Whether the history has a `logdir`, so that another process can change the state."""
        return bool(self.history.params.logdir)

    @property
    def strategy(self) -> Any:
        """The `tf.distribute` strategy under which the variables were created or read, or None."""
        if self._variables is None:
            return None
        return self._variables.strategy

    def current(self) -> float:
        """Returns the factor, after a `refresh`."""
        self.refresh()
        return float(self.state.factor)

    def factor_at(self, step: int) -> float:
        """Returns the factor that the records up to `step` give, after a `refresh`."""
        self.refresh()
        drops = self.observed_drops
        count = bisect_right(drops, step, lo=1, key=lambda drop: drop[0])
        return drops[count - 1][1]

    def refresh(self, session: Any = None) -> None:
        """Reads the new records in the history, and updates any TensorFlow variables.

        Args:
            session: The TF1 session that holds the variables, if it is not the default one.

        Raises:
            ConfigError: See `read`.
        """
        self._apply(self._catch_up, session)

    def refresh_together(self, session: Any = None) -> None:
        """Like `refresh`, but in distributed training every process gets rank 0's state and drops.

        Every process must call it. From then on they read the file only in this call, since reads
        at different moments could give them different factors.

        Args:
            session: The TF1 session that holds the variables, if it is not the default one.
        """
        self._reads_collectively = False
        self.refresh(session)
        local = self._to_vector()
        by_rank = distributed.gather(local, self.strategy)
        if len(by_rank) == 1:
            return
        self._reads_collectively = True
        drops = distributed.broadcast(list(chain(*self.observed_drops)), self.strategy)
        if not _identical(by_rank[0], local):
            self.restore(by_rank[0])
        self.observed_drops = list(zip(map(int, drops[::2]), drops[1::2], strict=True))

    def observe(self, step: int, metric: float, session: Any = None) -> None:
        """Applies an in-memory record. It is ignored if its step does not advance.

        Args:
            step: The step that was evaluated.
            metric: Its result.
            session: The TF1 session that holds the variables, if it is not the default one.

        Raises:
            ConfigError: The variables are in a TF1 graph, and there is no session.
        """
        # No file stores this record, so variables that missed it could never catch up.
        self._apply(lambda: self._add_record(step, metric), session, require_variables=True)

    def save(self, step: int | None = None) -> list[float]:
        """Returns the ten numbers that a checkpoint must store, after a `refresh`.

        Args:
            step: The checkpoint's step. Later records in the history file are left out.
        """
        self.refresh()
        with self._lock:
            if step is None or step >= self.state.last_step or self._records is None:
                return self._to_vector()
            state = self.replay(self._origin, self._records, step)
            return [float(number) for number in (*state, *self._origin)]

    def restore(self, numbers: Sequence[float]) -> None:
        """Restores the `numbers` that `save` returned, unless the history file overrides them."""
        self._apply(lambda: self._load_vector(numbers), session=None)

    def drops(self) -> Drops:
        """Returns `(step, factor)` for step 0 and for each step at which the factor changed.

        With no history file, only the drops since the last restore are known.
        """
        self.refresh()
        return list(self.observed_drops)

    def read(self) -> Records | None:
        """Returns the history's records, or None if there is no file or it is briefly unreadable.

        Raises:
            ConfigError: The file cannot be read at the first attempt, or has been unreadable for
                ten minutes; or see `MetricHistory.Read`.
        """
        with self._lock:
            try:
                records = self.history.Read()
            except OSError as error:
                self._on_read_error(error)
                return None
            self._has_read = True
            self._unreadable_since = None
            return records

    def _on_read_error(self, error: OSError) -> None:
        problem = f"{self.history.hist_file} cannot be read: {error}"
        since = self._unreadable_since
        is_lasting = since is not None and time.monotonic() - since > _MAX_OUTAGE_SECONDS
        if is_lasting or not self._has_read:
            raise ConfigError(
                f"{problem}. Make it readable, or correct metric_history.logdir"
            ) from error
        if since is None:
            self._unreadable_since = time.monotonic()
            warnings.warn(f"{problem}. Its new records apply once it can be.", stacklevel=2)

    def replay(self, state: State, records: Records, step: int) -> State:
        """Returns `state` after those `records` that follow it, up to and including `step`."""
        rule = self.rule
        for index in range(bisect_right(records.steps, step)):
            state = rule.observe(PYTHON, state, records.steps[index], records.metrics[index])
        return state

    def variables(self) -> "Variables":
        """Returns the manager of the TensorFlow variables, creating it on the first call.

        To checkpoint them, use the schedule's `theta`.

        Raises:
            ImportError: TensorFlow is not installed.
        """
        with self._lock:
            if self._variables is None:
                self._last_exported = self._to_vector()
                import_extra("tensorflow", "tf")
                from lingsched.dev_metric.tf_variables import Variables

                self._variables = Variables(self, self._precision)
        return self._variables

    def exchange(
        self, held: list[float] | None, change: Callable[[], None] | None = None
    ) -> list[float]:
        """Takes the current values of the TensorFlow variables, and returns their new values.

        The variables call this whenever they are updated. TensorFlow restores a checkpoint into
        them without any notification. So if their values differ from the last result of this
        method, they have been restored, and the tracker loads them.

        Args:
            held: The current values of the variables, or None if they are about to be created.
            change: Changes the tracker's state. By default, the history is read.

        Returns:
            The new state, in the same format as `save`.
        """
        with self._lock:
            if held is not None and not _identical(held, self._last_exported):
                self._load_vector(held)
            if change is None:
                self._catch_up()
            else:
                change()
            self._last_exported = self._to_vector()
            return self._last_exported

    def _apply(
        self, change: Callable[[], None], session: Any, *, require_variables: bool = False
    ) -> None:
        """Calls `change` once: through `exchange` if variables are accessible, else directly."""
        with self._lock:
            if self._variables is None:
                change()
                return
            was_called = self._variables.update(change, session, required=require_variables)
            if not was_called:
                change()

    def _to_vector(self) -> list[float]:
        """Returns the state vector: the fields of the state, then those of its origin."""
        return [float(number) for number in (*self.state, *self._origin)]

    def _load_vector(self, numbers: Sequence[float]) -> None:
        """Loads a state vector from `_to_vector`."""
        count = len(State._fields)
        self._origin = _state_from_vector(numbers[count:])
        self._start_from(_state_from_vector(numbers[:count]))
        self._defer_origin()

    def _start_from(self, state: State) -> None:
        self.state = state
        self.observed_drops = [(0, state.factor)]

    def _add_record(self, step: int, metric: float) -> None:
        factor = self.state.factor
        self.state = self.rule.observe(PYTHON, self.state, step, metric)
        if self.state.factor != factor:
            self.observed_drops.append((step, self.state.factor))

    def _defer_origin(self) -> None:
        """Keeps the current state. The next records that are read determine the replay's origin."""
        self._candidate_origins = (self.state, self._origin)
        self._records = None

    def _catch_up(self) -> None:
        """Applies the records that are new, or all of them again if earlier ones have changed."""
        if self._reads_collectively:
            return
        records = self.read()
        if self._unreadable_since is not None:
            return
        if not self.reads_files:
            self._defer_origin()
            return
        if records is None:
            # Keep the state, but not as an origin for the next file. Otherwise the factor would
            # depend on whether a read happened while the file was missing.
            self._records = None
            return
        replay_key = (records.rewrites, self.history.minimize)
        if (
            records is not self._records
            or replay_key != self._replay_key
            or self._applied_count == 0  # The origin depends on the first record, which may be new.
        ):
            self._origin = self._find_origin(records)
            self._start_from(self._origin)
            self._records = records
            self._applied_count = 0
            self._replay_key = replay_key
        for index in range(self._applied_count, len(records.steps)):
            self._add_record(records.steps[index], records.metrics[index])
        self._applied_count = len(records.steps)

    def _find_origin(self, records: Records) -> State:
        for state in self._candidate_origins:
            if self._precedes(state, records):
                return state
        return _INITIAL_STATE

    def _precedes(self, state: State, records: Records) -> bool:
        """Returns whether the records come after those that led to `state`."""
        if not records.steps or state.last_step < records.steps[0]:
            return True
        if state.last_step > records.steps[0]:
            return False
        # The records begin at the state's last step. A restored run often evaluates that step
        # again, into a new file. But if the state has seen only one record, the file contains the
        # whole run, and the file's version of that record takes precedence.
        after_one_record = self.rule.observe(
            PYTHON, _INITIAL_STATE, records.steps[0], state.best_metric
        )
        return not _identical(state, after_one_record)


def _reset_locks_after_fork() -> None:
    """Replaces the locks, since a thread that held one does not exist in the child process."""
    for tracker in _trackers:
        tracker._lock = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_locks_after_fork)


def _state_from_vector(numbers: Sequence[float]) -> State:
    factor, ref_step, best_step, best_metric, last_step = numbers
    return State(factor, int(ref_step), int(best_step), best_metric, int(last_step))


def _identical(a: Sequence[float], b: Sequence[float]) -> bool:
    """Like `==`, but NaN, which means that there is no best record yet, equals NaN."""
    return repr(a) == repr(b)
