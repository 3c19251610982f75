"""The methods that manage the state of any `DevBasedSchedule` inside a schedule."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from lingsched import backends, curves
from lingsched.backends import Array, Source
from lingsched.dev_metric import distributed
from lingsched.dev_metric.metric_history import as_record
from lingsched.dev_metric.rule import State
from lingsched.dev_metric.tracker import Drops, Tracker
from lingsched.errors import ConfigError, import_extra, join
from lingsched.hyperparams import tree

if TYPE_CHECKING:
    from typing_extensions import Self

S = TypeVar("S", bound="Stateful")

# A tracker saves its state, and the origin state from which it replayed the history.
_NUMBERS_PER_TRACKER = 2 * len(State._fields)


class Stateful:
    """The methods of `BaseSchedule` that delegate to the tracker of each `DevBasedSchedule`."""

    children: dict[str, Any]
    curve: curves.Curve
    _tracker: Tracker | None = None
    _replay: tuple["Stateful", list[Drops]] | None = None
    """In a view from `Replayed`, the arguments of `replayed` that made it."""

    def Parts(self, path: str = "") -> Iterator[tuple[str, Any]]:
        """Yields this schedule and every schedule inside it, parents first.

        Args:
            path: The path of this schedule.

        Yields:
            A path such as `schedules[1].schedule`, and the schedule there.
        """
        yield path, self
        for name, children in self.children.items():
            inner_path = join(path, name)
            # A field contains a list of children, a dict of them, or a single child.
            for child_path, child in tree.entries(inner_path, children) or [(inner_path, children)]:
                if isinstance(child, Stateful):
                    yield from child.Parts(child_path)

    def Trackers(self) -> Iterator[tuple[str, Tracker]]:
        """Yields the path and the `Tracker` of each `DevBasedSchedule` in this schedule."""
        for path, part in self.Parts():
            if part._tracker is not None:
                yield path, part._tracker

    def Observe(self, step: Any, metric: Any, session: Any = None) -> None:
        """Records an evaluation: in the history file if there is a `logdir`, otherwise in state.

        In distributed training, every process must call it, and the mean metric is recorded.

        Args:
            step: The step that was evaluated.
            metric: Its result.
            session: The TF1 session that holds the variables, if it is not the default one.

        Raises:
            ConfigError: The schedule has no `DevBasedSchedule`, or has several that monitor
                different metrics, or has one that reads event files.
        """
        step, metric = as_record(step, metric)
        self._RequireOneMetric()
        trackers = self._TrackerList()
        if any(tracker.history.tfevent_file for tracker in trackers):
            raise ConfigError(
                "Observe cannot write to event files. Write a summary, and Refresh()."
            )
        metric = distributed.mean(metric, trackers[0].strategy)
        # Records that other processes have written in the meantime are applied first.
        self.Refresh(session)
        files_written = set()
        for tracker in trackers:
            if not tracker.reads_files:
                tracker.observe(step, metric, session)
            elif tracker.history.hist_file not in files_written:
                files_written.add(tracker.history.hist_file)
                tracker.history.Append(step, metric)
        self.Refresh(session)

    def Refresh(self, session: Any = None) -> None:
        """Reads the new records in the histories, and updates the TensorFlow variables.

        In distributed training, every process must call it, and gets the state of rank 0.

        Args:
            session: The TF1 session that holds the variables, if it is not the default one.
        """
        for tracker in self._TrackerList():
            tracker.refresh_together(session)

    def SaveState(self, step: int | None = None) -> list[list[float]]:
        """Returns the state as plain numbers, for a checkpoint of any kind.

        Args:
            step: The checkpoint's step. Later records in a history file, such as those that a
                crashed run has left, are not saved.

        Returns:
            A list for each `DevBasedSchedule` in this schedule, to pass to `RestoreState`. Other
            schedules have no state, since the step determines their value.
        """
        return [tracker.save(step) for tracker in self._TrackerList()]

    def RestoreState(self, saved: Sequence[Sequence[float]]) -> None:
        """Restores the state from a checkpoint.

        Args:
            saved: The result of `SaveState`, from a schedule with the same `DevBasedSchedule`s.

        Raises:
            ConfigError: The state was saved by a different schedule.
        """
        trackers = self._TrackerList()
        if [len(numbers) for numbers in saved] != [_NUMBERS_PER_TRACKER] * len(trackers):
            raise ConfigError(
                f"The saved state does not match this schedule's {len(trackers)} "
                "DevBasedSchedule(s). Restore it into the schedule that saved it."
            )
        for tracker, numbers in zip(trackers, saved, strict=True):
            tracker.restore([float(number) for number in numbers])

    def Replayed(self) -> "Self":
        """Returns the schedule's history so far, for plotting it or comparing it with a log.

        A `DevBasedSchedule` gives its current factor at every step. In this view, each of its
        drops applies from the step of the record that caused it.

        >>> from lingsched import schedule
        >>> s = schedule.DevBased.Params().Set(window=100).Instantiate()
        >>> s.Observe(100, 2.5)
        >>> s.Observe(200, 2.6)
        >>> s(0), s.Replayed()(0), s.Replayed()(200)
        (0.5, 1.0, 0.5)

        Returns:
            A view that later records do not change, or the schedule itself if it has no state.
        """
        # A view has trackers, but its curve no longer reads them.
        if not self._TrackerList() or not self.curve.externals:
            return self
        return replayed(self, [tracker.drops() for tracker in self._TrackerList()])

    @property
    def theta(self) -> Any:
        """The TensorFlow variables, nested like the children, for `Checkpoint(lr=s.theta)`."""
        import_extra("tensorflow", "tf")
        from lingsched.dev_metric.tf_variables import Theta

        members = {name: _collect_theta(children) for name, children in self.children.items()}
        if self._tracker is not None:
            members.update(self._tracker.variables().get_or_create()._asdict())
        return Theta(members)

    def initial_state(self) -> Any:
        """Returns the initial explicit state for pure JAX, to pass to `observe` and `value`.

        Returns:
            A pytree: one `State`, or a tuple with one for each `DevBasedSchedule`.
        """
        xp: Any = backends.get("jax")
        arrays = [xp.to_step(x) if isinstance(x, int) else xp.to_float(x) for x in State()]
        return _pack([State(*arrays) for _ in self._TrackerList()])

    def observe(self, state: Any, step: Any, metric: Any) -> Any:
        """`Observe` for pure JAX: it works under `jit` and `scan`, and touches no file.

        Args:
            state: The result of `initial_state` or of the last `observe`.
            step: The step that was evaluated. One that does not advance is ignored.
            metric: Its result. Outside a trace, it is averaged over all processes.

        Returns:
            The state after this record.
        """
        xp: Any = backends.get("jax")
        step = xp.to_step(backends.step_for("jax", step))
        metric = xp.to_float(distributed.jax_mean(metric))
        self._RequireOneMetric()
        states = [
            tracker.rule.observe(xp, part, step, metric) for tracker, part in self._Unpack(state)
        ]
        return _pack(states)

    def _TrackerList(self) -> list[Tracker]:
        return [tracker for _, tracker in self.Trackers()]

    def _FactorsBySource(self, state: Any) -> dict[Source, Array]:
        return {tracker: part.factor for tracker, part in self._Unpack(state)}

    def _Unpack(self, state: Any) -> list[tuple[Tracker, State]]:
        """Pairs each tracker with its part of an explicit state."""
        trackers = self._TrackerList()
        states = [state] if isinstance(state, State) else state
        is_valid = isinstance(states, list | tuple) and all(isinstance(s, State) for s in states)
        if not is_valid or len(states) != len(trackers):
            raise ConfigError("must come from this schedule's initial_state()", "state")
        return list(zip(trackers, states, strict=True))

    def _RequireOneMetric(self) -> None:
        """Raises unless there are trackers, and they all monitor the same metric."""
        histories = [tracker.history for tracker in self._TrackerList()]
        metrics = {f"{history.params.jobname}/{history.metric}" for history in histories}
        if not metrics:
            raise ConfigError(
                "This schedule has no DevBasedSchedule in it to record an evaluation."
            )
        if len(metrics) > 1:
            names = " and ".join(sorted(metrics))
            raise ConfigError(f"The parts watch {names}. Give each part its own evaluation.")

    def _PickleState(self) -> dict[str, Any] | None:
        """Returns the state to pickle besides the Params, or None if there is none."""
        trackers = self._TrackerList()
        if not trackers:
            return None
        return {"saved": self.SaveState(), "drops": [list(t.observed_drops) for t in trackers]}

    def __setstate__(self, state: dict[str, Any] | list[list[float]]) -> None:
        if isinstance(state, list):  # A pickle from 0.1.0 has only the result of `SaveState`.
            self.RestoreState(state)
            return
        self.RestoreState(state["saved"])
        for tracker, drops in zip(self._TrackerList(), state["drops"], strict=True):
            if drops:  # 0.2.0 stored none unless the factor had dropped.
                tracker.observed_drops = drops


def replayed(schedule: S, drops: list[Drops]) -> S:
    """Returns a view that replays each tracker's drops. Stored pickles call this by name."""
    pasts: dict[Source, curves.Curve] = {}
    for (path, tracker), tracker_drops in zip(schedule.Trackers(), drops, strict=True):
        # The first entry is the factor at the start, not a boundary.
        boundaries = [step for step, _ in tracker_drops[1:]]
        factors = [curves.Constant(factor) for _, factor in tracker_drops]
        field = join(path, "metric_history")
        pasts[tracker] = curves.Switch(boundaries, factors, field, listed=False)
    view = object.__new__(type(schedule))
    vars(view).update(vars(schedule))
    view.curve = curves.Replay(schedule.curve, pasts)
    view._replay = (schedule, drops)
    return view


def _pack(states: list[State]) -> State | tuple[State, ...]:
    return states[0] if len(states) == 1 else tuple(states)


def _collect_theta(children: Any) -> Any:
    if isinstance(children, dict):
        return {name: child.theta for name, child in children.items()}
    if isinstance(children, list):
        return [child.theta for child in children]
    return children.theta
