"""What any schedule offers for the state of the `DevBasedSchedule`s in it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from lingsched import backends, curves
from lingsched.backends import Array, Source
from lingsched.dev_metric import workers
from lingsched.dev_metric.metric_history import as_record
from lingsched.dev_metric.rule import State
from lingsched.dev_metric.tracker import Tracker
from lingsched.errors import ConfigError, import_extra, join
from lingsched.hyperparams import tree

if TYPE_CHECKING:
    from typing_extensions import Self

S = TypeVar("S", bound="Stateful")

Drops = list[tuple[int, float]]
"""Each step at which one `DevBasedSchedule`'s factor took a new value, with that value."""

# A tracker saves its state, and the one from which it replayed the history.
_NUMBERS_PER_TRACKER = 2 * len(State._fields)


class Stateful:
    """The methods of `BaseSchedule` that reach the tracker of each `DevBasedSchedule` in it."""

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
        for name, held in self.children.items():
            inner_path = join(path, name)
            # A field holds a list or a dict of children, or else just one.
            for child_path, child in tree.entries(inner_path, held) or [(inner_path, held)]:
                if isinstance(child, Stateful):
                    yield from child.Parts(child_path)

    def Trackers(self) -> Iterator[tuple[str, Tracker]]:
        """Yields the path and the `Tracker` of each `DevBasedSchedule` in this schedule."""
        for path, part in self.Parts():
            if part._tracker is not None:
                yield path, part._tracker

    def Observe(self, step: Any, metric: Any, session: Any = None) -> None:
        """Records an evaluation: in the history file if there is a `logdir`, and else in memory.

        Where several processes train together, all must call it, and their mean is recorded.

        Args:
            step: The step that was evaluated.
            metric: Its result.
            session: The TF1 session that holds the variables, if it is not the default one.

        Raises:
            ConfigError: The schedule has no `DevBasedSchedule`, or some that watch different
                metrics, or one that reads event files.
        """
        step, metric = as_record(step, metric)
        self._RequireOneMetric()
        trackers = self._TrackerList()
        if any(tracker.history.tfevent_file for tracker in trackers):
            raise ConfigError(
                "Observe cannot write to event files. Write a summary, and Refresh()."
            )
        metric = workers.mean(metric, trackers[0].strategy)
        # What other processes have recorded meanwhile comes before this record.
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
        """Reads what is new in the histories, and updates the TensorFlow variables.

        Only code that cannot read files needs it: TensorFlow under XLA, and replicas. Where
        several processes train together, all must call it, and take the first one's state.

        Args:
            session: The TF1 session that holds the variables, if it is not the default one.
        """
        for tracker in self._TrackerList():
            tracker.refresh_together(session)

    def SaveState(self) -> list[list[float]]:
        """The state as plain numbers, for a checkpoint of any kind.

        Returns:
            A list for each `DevBasedSchedule` in this schedule, to be given to `RestoreState`.
            Other schedules have no state, since the step decides their value.
        """
        return [tracker.save() for tracker in self._TrackerList()]

    def RestoreState(self, saved: Sequence[Sequence[float]]) -> None:
        """Goes on from a checkpoint.

        Args:
            saved: What `SaveState` gave, of a schedule with the same `DevBasedSchedule`s.

        Raises:
            ConfigError: It is the state of some other schedule.
        """
        trackers = self._TrackerList()
        if [len(numbers) for numbers in saved] != [_NUMBERS_PER_TRACKER] * len(trackers):
            raise ConfigError(
                f"The saved state is not that of {len(trackers)} DevBasedSchedule(s), which this "
                "schedule has. Restore it into the schedule that saved it."
            )
        for tracker, numbers in zip(trackers, saved, strict=True):
            tracker.restore([float(number) for number in numbers])

    def Replayed(self) -> "Self":
        """The schedule as it has been so far, for drawing it or comparing it with a log.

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

        members = {name: _thetas(held) for name, held in self.children.items()}
        if self._tracker is not None:
            members.update(self._tracker.variables().held()._asdict())
        return Theta(members)

    def initial_state(self) -> Any:
        """The explicit state for pure JAX, before any record. `observe` and `value` take it.

        Returns:
            A pytree: one `State`, or a tuple with one for each `DevBasedSchedule`.
        """
        xp: Any = backends.get("jax")
        arrays = [xp.to_step(x) if isinstance(x, int) else xp.to_float(x) for x in State()]
        return _pack([State(*arrays) for _ in self._TrackerList()])

    def observe(self, state: Any, step: Any, metric: Any) -> Any:
        """`Observe` for pure JAX: it works under `jit` and `scan`, and touches no file.

        Args:
            state: What `initial_state` or the last `observe` gave.
            step: The step that was evaluated. One that does not advance is ignored.
            metric: Its result. Outside a trace, it is averaged over all processes.

        Returns:
            The state after this record.
        """
        xp: Any = backends.get("jax")
        step = xp.to_step(backends.step_for("jax", step))
        metric = xp.to_float(workers.jax_mean(metric))
        self._RequireOneMetric()
        states = [
            tracker.rule.observe(xp, own, step, metric) for tracker, own in self._Unpack(state)
        ]
        return _pack(states)

    def _TrackerList(self) -> list[Tracker]:
        return [tracker for _, tracker in self.Trackers()]

    def _Factors(self, state: Any) -> dict[Source, Array]:
        return {tracker: own.factor for tracker, own in self._Unpack(state)}

    def _Unpack(self, state: Any) -> list[tuple[Tracker, State]]:
        """Each tracker with its share of an explicit state."""
        trackers = self._TrackerList()
        states = [state] if isinstance(state, State) else state
        is_ours = isinstance(states, list | tuple) and all(isinstance(s, State) for s in states)
        if not is_ours or len(states) != len(trackers):
            raise ConfigError("must come from this schedule's initial_state()", "state")
        return list(zip(trackers, states, strict=True))

    def _RequireOneMetric(self) -> None:
        """Raises unless there are trackers, and one evaluation can serve them all."""
        histories = [tracker.history for tracker in self._TrackerList()]
        watched = {f"{history.params.jobname}/{history.metric}" for history in histories}
        if not watched:
            raise ConfigError("This schedule has no DevBasedSchedule in it to take an evaluation.")
        if len(watched) > 1:
            names = " and ".join(sorted(watched))
            raise ConfigError(f"The parts watch {names}. Give each part its own evaluation.")

    def _Memory(self) -> dict[str, Any] | None:
        """What a pickle or a copy needs beside the Params, or None if there is nothing."""
        trackers = self._TrackerList()
        if not trackers:
            return None
        return {"saved": self.SaveState(), "drops": [list(t.observed_drops) for t in trackers]}

    def __setstate__(self, memory: dict[str, Any] | list[list[float]]) -> None:
        if isinstance(memory, list):  # A pickle from 0.1.0 has only what `SaveState` gave.
            self.RestoreState(memory)
            return
        self.RestoreState(memory["saved"])
        for tracker, drops in zip(self._TrackerList(), memory["drops"], strict=True):
            tracker.observed_drops = drops


def replayed(schedule: S, drops: list[Drops]) -> S:
    """A view in which each tracker follows its drops. Stored pickles call this by its name."""
    pasts: dict[Source, curves.Curve] = {}
    for (path, tracker), own_drops in zip(schedule.Trackers(), drops, strict=True):
        # The first entry is the factor at the start, and no boundary.
        boundaries = [step for step, _ in own_drops[1:]]
        factors = [curves.Constant(factor) for _, factor in own_drops]
        field = join(path, "metric_history")
        pasts[tracker] = curves.Switch(boundaries, factors, field, listed=False)
    view = object.__new__(type(schedule))
    vars(view).update(vars(schedule))
    view.curve = curves.Replay(schedule.curve, pasts)
    view._replay = (schedule, drops)
    return view


def _pack(states: list[State]) -> State | tuple[State, ...]:
    return states[0] if len(states) == 1 else tuple(states)


def _thetas(held: Any) -> Any:
    if isinstance(held, dict):
        return {name: child.theta for name, child in held.items()}
    if isinstance(held, list):
        return [child.theta for child in held]
    return held.theta
