"""The callback that logs the rates, and passes evaluations to `DevBased`."""

import csv
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras

from lingsched._io.files import PathLike
from lingsched.adapters.keras import backend, checks, context
from lingsched.adapters.keras.schedules import LearningRate
from lingsched.adapters.keras.state import update_count
from lingsched.dev_metric.tracker import Drops, Tracker
from lingsched.errors import ConfigError, suggest
from lingsched.optim import evaluations, overrun
from lingsched.schedule import BaseSchedule

_VALIDATION_PREFIX = "val_"


class _Observation(NamedTuple):
    """The metric that this epoch has recorded, and each tracker's state and drops before that."""

    metric: float
    before: dict[Tracker, tuple[list[float], Drops]]


class _EarlyObserver(keras.callbacks.LambdaCallback):
    """Records the metric before an earlier callback runs, since that callback may save."""


class ScheduleCallback(keras.callbacks.Callback):
    """Logs the applied rates, and passes each evaluation to every `DevBased` that they follow.

    An epoch's logs get the `learning_rate` of its last update, and the value of each other schedule
    that a group follows, by its name in the plan. Neither includes a group's `lr_scale`. The
    model's optimizer must come from `optimizer(plan)`, be `LARS` or `LAMB` with a schedule, or have
    a `LearningRate` as its rate. Otherwise `fit` raises a `ConfigError`.

    A metric that Keras computes is recorded before any callback can save the epoch's checkpoint.
    If your own callback computes or changes the metric, list that callback before this one and
    before those that save. A subclass that overrides `on_epoch_end` records only in that method,
    so list it before those that save.

    Args:
        monitor: The name, in an epoch's logs, of the metric for `DevBased`. Pass None if your own
            code calls `Observe`, or another job writes the history.
        log: A CSV file to append each update's step and rates to, which `lingsched audit` reads.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.0), limit=(4, 1.0)).Instantiate()
    >>> model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    >>> model.compile(keras.optimizers.SGD(LearningRate(warmup)), "mae")
    >>> data = keras.ops.ones([1, 1])
    >>> fitted = model.fit(data, data, epochs=3, callbacks=[ScheduleCallback()], verbose=0)
    >>> fitted.history["learning_rate"]
    [0.0, 0.25, 0.5]
    """

    _feeds_dev_based = True  # `checks` cannot import this class, so it looks for this marker.
    # On the class, since old pickles lack them.
    _observation: _Observation | None = None
    _follows_checkpoint = False

    def __init__(self, monitor: str | None = "val_loss", log: PathLike | None = None) -> None:
        super().__init__()
        self.monitor = monitor
        self._log = None if log is None else Path(log).expanduser()
        self._logged = 0
        # Unless every callback sets this, Keras waits for each batch before it starts the next.
        # A subclass may rely on that.
        self.async_safe = log is None and type(self) is ScheduleCallback

    def set_model(self, model: Any) -> None:
        """Attaches the callback to a `model`. Keras calls it before any backup is restored."""
        super().set_model(model)
        optimizer = context.inner_optimizer(model)
        rate = getattr(optimizer, "_learning_rate", None)
        if isinstance(rate, LearningRate):
            rate._followed_by(optimizer)  # From now on, Keras's own optimizers load the state too.

    def on_train_begin(self, logs: Any = None) -> None:
        """Checks the other callbacks, and arranges to record the metric before they can save.

        Args:
            logs: Not used.

        Raises:
            ConfigError: There is a `ReduceLROnPlateau`, or a `DevBased` that can get no metric.
        """
        schedules, _ = self._schedules_and_step()
        checks.check_fit(context.inner_optimizer(self.model), schedules)
        running = context.caller("on_train_begin", keras.callbacks.CallbackList)
        if running is None or self not in running.callbacks or not evaluations.stateful(schedules):
            return
        listed = [each for each in running.callbacks if not isinstance(each, _EarlyObserver)]
        position = listed.index(self)
        arranged = []
        self._follows_checkpoint = False
        for callback in listed[:position]:
            # An override may withhold or change the metric.
            if type(self).on_epoch_end is ScheduleCallback.on_epoch_end:
                observe = functools.partial(self._observe, is_late=self._follows_checkpoint)
                arranged.append(_EarlyObserver(on_epoch_end=observe))
            arranged.append(callback)
            self._follows_checkpoint |= _saves_each_epoch(callback)
        # A new list, since Keras is iterating over the old one.
        running.callbacks = arranged + listed[position:]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Checks the log file, and that the state of any `DevBased` fits the optimizer's step.

        At the start of training it is too early, since another callback may yet restore a backup.

        Args:
            epoch: Not used.
            logs: Not used.

        Raises:
            ConfigError: The file `log` has other columns; or a `DevBased` has another run's
                records, or was not restored with the optimizer.
        """
        schedules, self._logged = self._schedules_and_step()
        self._observation = None
        if self._log is not None:
            _check_columns(self._log, ["step", *schedules])
        for schedule in schedules.values():
            backend.export_drops(schedule)
        # The first update checks too, but only while a step is being traced.
        optimizer = context.inner_optimizer(self.model)
        optimizer._learning_rate._check_start(optimizer)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """Appends any new updates to the file `log`. It uses neither `batch` nor `logs`."""
        if self._log is None:
            return
        schedules, updates = self._schedules_and_step()
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("a", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if file.tell() == 0:
                writer.writerow(["step", *schedules])
            for step in range(self._logged, updates):
                writer.writerow([step, *_rates(schedules, step).values()])
        self._logged = updates

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Reports the last update's rates, and passes the metric to any `DevBased`.

        Args:
            epoch: The number of epochs before this one.
            logs: The epoch's metrics, to which the rates are added.

        Raises:
            ConfigError: There is a `DevBased`, and `logs` lacks the metric, or the epoch's
                checkpoint was saved before the metric was final. A validation metric may be absent
                from an epoch that had no validation.
        """
        logs = {} if logs is None else logs
        schedules, updates = self._schedules_and_step()
        if updates:
            rates = _rates(schedules, updates - 1)
            logs.update(rates)
            length = overrun.run_length(schedules.values())
            if updates > length and not any(rates.values()):
                overrun.warn(length)
        if self.monitor is None or not evaluations.stateful(schedules):
            return
        self._observe(epoch, logs, is_late=self._follows_checkpoint)
        self._observation = None
        had_validation = any(name.startswith(_VALIDATION_PREFIX) for name in logs)
        is_expected = had_validation or not self.monitor.startswith(_VALIDATION_PREFIX)
        if is_expected and self.monitor not in logs:
            raise ConfigError(f"is {self.monitor}: {suggest(self.monitor, logs)}", "monitor")

    def _observe(self, epoch: int, logs: Mapping[str, Any], *, is_late: bool) -> None:
        """Records the metric if it is new, or replaces the epoch's record if it has changed."""
        if self.monitor is None or self.monitor not in logs:
            return
        metric = float(logs[self.monitor])
        previous = self._observation
        # As text, a NaN equals itself.
        if previous is not None and repr(previous.metric) == repr(metric):
            return
        if is_late:
            raise ConfigError(
                f"The epoch's checkpoint was saved before DevBased had the final {self.monitor}, "
                "so a resumed run would differ. List ModelCheckpoint and BackupAndRestore last."
            )
        schedules, updates = self._schedules_and_step()
        if previous is not None:
            for tracker, (numbers, drops) in previous.before.items():
                tracker.restore(numbers)
                tracker.observed_drops = drops
        trackers = [tracker for each in schedules.values() for _, tracker in each.Trackers()]
        before = {tracker: (tracker.save(updates), tracker.drops()) for tracker in trackers}
        self._observation = _Observation(metric, before)
        evaluations.observe(schedules, updates, metric)

    def _schedules_and_step(self) -> tuple[dict[str, BaseSchedule], int]:
        """Returns the schedules that the optimizer follows, and its number of updates."""
        optimizer = context.inner_optimizer(self.model)
        rate = optimizer._learning_rate
        if not isinstance(rate, LearningRate):
            raise ConfigError("The optimizer's learning_rate must be a LearningRate(schedule).")
        return rate._followed_by(optimizer), update_count(optimizer)


def _rates(schedules: Mapping[str, BaseSchedule], step: int) -> dict[str, float]:
    return {name: evaluations.value_in_training(each, step) for name, each in schedules.items()}


def _saves_each_epoch(callback: Any) -> bool:
    savers = (keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore)
    return isinstance(callback, savers) and callback.save_freq == "epoch"


def _check_columns(log: Path, columns: list[str]) -> None:
    if not log.is_file():
        return
    with log.open(newline="") as file:
        found = next(csv.reader(file), columns)
    if found != columns:
        raise ConfigError(
            f"must have the columns {', '.join(columns)}, but {log} has {', '.join(found)}. "
            "Name a new file",
            "log",
        )
