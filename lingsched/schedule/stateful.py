"""What any schedule offers for the state of the `DevBasedSchedule`s in it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from lingsched import backends, curves
from lingsched.backends import Array
from lingsched.dev_metric import workers
from lingsched.dev_metric.metric_history import as_record
from lingsched.dev_metric.rule import State
from lingsched.dev_metric.tracker import Tracker
from lingsched.errors import ConfigError, import_extra, join
from lingsched.hyperparams import tree

if TYPE_CHECKING:
    from typing_extensions import Self


class Stateful:
    """The part of `BaseSchedule` that reaches down to its trackers, of which most have none."""

    children: dict[str, Any]
    curve: curves.Curve
    _tracker: Tracker | None = None

    def Parts(self, path: str = "") -> Iterator[tuple[str, Any]]:
        """This schedule and every schedule inside it, each with its path."""
        yield path, self
        for name, held in self.children.items():
            inner = join(path, name)
            for child_path, child in tree.entries(inner, held) or [(inner, held)]:
                if isinstance(child, Stateful):
                    yield from child.Parts(child_path)

    def Trackers(self) -> Iterator[tuple[str, Tracker]]:
        """The state of each `DevBasedSchedule` in this schedule, with its path."""
        return ((path, part._tracker) for path, part in self.Parts() if part._tracker)

    def Observe(self, step: Any, metric: Any, session: Any = None) -> None:
        """Records an evaluation: in the history file if there is a `logdir`, and else in memory.

        Where several processes train together, all must call it, and their mean is recorded.

        Args:
            step: The step that was evaluated.
            metric: Its result.
            session: The TF1 session that holds the variables, if it is not the default one.
        """
        record, written = as_record(step, metric), set()
        trackers = self._Watchers()
        if any(tracker.history.tfevent_file for tracker in trackers):
            raise ConfigError(
                "Observe cannot write to event files. Write a summary, and Refresh()."
            )
        record = record[0], workers.mean(record[1], trackers[0].strategy)
        self.Refresh(session)
        for tracker in trackers:
            if not tracker.reads_files:
                tracker.observe(*record, session)
            elif tracker.history.hist_file not in written:
                written.add(tracker.history.hist_file)
                tracker.history.Append(*record)
        self.Refresh(session)

    def Refresh(self, session: Any = None) -> None:
        """Reads what is new in the histories, and updates the TensorFlow variables.

        Where several processes train together, all must call it, and take the first one's state.
        """
        for _, tracker in self.Trackers():
            tracker.refresh_together(session)

    def SaveState(self) -> list[list[float]]:
        """The state as plain numbers, for a checkpoint of any kind."""
        return [tracker.save() for _, tracker in self.Trackers()]

    def RestoreState(self, saved: Sequence[Sequence[float]]) -> None:
        """Goes on from what `SaveState` gave."""
        trackers = [tracker for _, tracker in self.Trackers()]
        if len(saved) != len(trackers) or any(len(n) != 2 * len(State()) for n in saved):
            raise ConfigError(
                f"The saved state is not that of {len(trackers)} DevBasedSchedule(s), which this "
                "schedule has. Restore it into the schedule that saved it."
            )
        for tracker, numbers in zip(trackers, saved, strict=True):
            tracker.restore([float(number) for number in numbers])

    def Replayed(self) -> "Self":
        """A view in which each drop of the history so far applies from its record's step."""
        pasts: dict[Any, curves.Curve] = {}
        for path, tracker in self.Trackers() if self.curve.externals else ():
            steps, factors = zip(*tracker.drops(), strict=True)
            values = [curves.Constant(factor) for factor in factors]
            pasts[tracker] = curves.Switch(steps[1:], values, join(path, "metric_history"))
        if not pasts:
            return self
        view = object.__new__(type(self))
        vars(view).update(vars(self), curve=curves.Replay(self.curve, pasts))
        return view

    @property
    def theta(self) -> Any:
        """The TensorFlow variables, nested like the children, for `Checkpoint(lr=s.theta)`."""
        members = {name: _thetas(held) for name, held in self.children.items()}
        own = self._tracker.variables().held()._asdict() if self._tracker else {}
        import_extra("tensorflow", "tf")
        from lingsched.dev_metric.tf_variables import Theta

        return Theta(members | own)

    def initial_state(self) -> Any:
        """The explicit state for JAX before any record: one `State`, or a tuple of them."""
        xp: Any = backends.get("jax")
        fresh = State(*(xp.to_step(x) if isinstance(x, int) else xp.to_float(x) for x in State()))
        return _pack([fresh for _ in self.Trackers()])

    def observe(self, state: Any, step: Any, metric: Any) -> Any:
        """The explicit state after one more record. It is pure, and touches no file.

        Outside a trace, a metric that only this process has is averaged over all processes.
        """
        xp: Any = backends.get("jax")
        metric = workers.jax_mean(metric)
        step, metric = xp.to_step(step), xp.to_float(metric)
        self._Watchers()
        return _pack([t.rule.observe(xp, s, step, metric) for t, s in self._Unpack(state)])

    def _Factors(self, state: Any) -> dict[Any, Array]:
        return {tracker: own.factor for tracker, own in self._Unpack(state)}

    def _Unpack(self, state: Any) -> list[tuple[Tracker, State]]:
        trackers = [tracker for _, tracker in self.Trackers()]
        states = [state] if isinstance(state, State) else state
        fits = isinstance(states, list | tuple) and all(isinstance(s, State) for s in states)
        if not fits or len(states) != len(trackers):
            raise ConfigError("must come from this schedule's initial_state()", "state")
        return list(zip(trackers, states, strict=True))

    def _Watchers(self) -> list[Tracker]:
        """The trackers, if one evaluation can serve them all."""
        trackers = [tracker for _, tracker in self.Trackers()]
        watched = {f"{t.history.params.jobname}/{t.history.metric}" for t in trackers}
        if not watched:
            raise ConfigError("This schedule has no DevBasedSchedule in it to take an evaluation.")
        if len(watched) > 1:
            names = " and ".join(sorted(watched))
            raise ConfigError(f"The parts watch {names}. Give each part its own evaluation.")
        return trackers


def _pack(states: list[State]) -> Any:
    return states[0] if len(states) == 1 else tuple(states)


def _thetas(held: Any) -> Any:
    if isinstance(held, dict):
        return {name: child.theta for name, child in held.items()}
    return [child.theta for child in held] if isinstance(held, list) else held.theta
