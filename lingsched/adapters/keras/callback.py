"""The callback that logs the rates, and gives evaluations to `DevBased`."""

import csv
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras

from lingsched._io.files import PathLike
from lingsched.adapters.keras.base import Scheduled
from lingsched.adapters.keras.schedules import LearningRate
from lingsched.errors import ConfigError, suggest
from lingsched.optim import evaluations
from lingsched.schedule import BaseSchedule

_VALIDATION = "val_"


class _Evaluation(NamedTuple):
    """A metric that `DevBased` has had, and the last update's rates from before it could cut."""

    metric: float
    rates: dict[str, float]


class ScheduleCallback(keras.callbacks.Callback):
    """Logs the rates applied, and gives each evaluation to every `DevBased` that the rates follow.

    An epoch's logs get the `learning_rate` of its last update, and the value of each other schedule
    that a group follows, by its name in the plan. A group's `lr_scale` is in neither. The model's
    optimizer must come from `optimizer(plan)`, be `LARS` or `LAMB` with a schedule, or have a
    `LearningRate` as its rate. Otherwise `fit` raises a `ConfigError`.

    A metric of validation is given as soon as it is known, so the epoch's checkpoint has it in any
    order of callbacks. For any other metric, list this callback before those that save. Do the same
    with a subclass that overrides `on_epoch_end`, since only that method then gives the metric.

    Args:
        monitor: The name, in an epoch's logs, of the metric for `DevBased`.
        log: A CSV file to add each update's step and rates to, which `lingsched audit` reads.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.0), limit=(4, 1.0)).Instantiate()
    >>> model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    >>> model.compile(keras.optimizers.SGD(LearningRate(warmup)), "mae")
    >>> data = keras.ops.ones([1, 1])
    >>> fitted = model.fit(data, data, epochs=3, callbacks=[ScheduleCallback()], verbose=0)
    >>> fitted.history["learning_rate"]
    [0.0, 0.25, 0.5]
    """

    # On the class, since a pickle from 0.1.0 lacks them.
    _is_in_epoch = False
    _validation: _Evaluation | None = None

    def __init__(self, monitor: str = "val_loss", log: PathLike | None = None) -> None:
        super().__init__()
        self.monitor = monitor
        self._log = None if log is None else Path(log).expanduser()
        self._logged = 0
        # Unless every callback says this, Keras waits for each batch before it begins the next.
        # What a subclass does after a batch is not known.
        self.async_safe = log is None and type(self) is ScheduleCallback

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Warns if the state of a `DevBased` does not suit the optimizer's step.

        It has none if a run resumes from weights that lack it. The check is not made at the start
        of training, where another callback may have yet to restore a backup.

        Args:
            epoch: The number of epochs before this one.
            logs: Not used.

        Raises:
            ConfigError: The file `log` was begun with other columns.
        """
        schedules, updates = self._now()
        self._logged = updates
        self._is_in_epoch = True
        self._validation = None
        if self._log is not None:
            _check_columns(self._log, ["step", *schedules])
        # Our own optimizers make this check themselves.
        if updates == 0 and not isinstance(self._optimizer(), Scheduled):
            evaluations.check_unused(schedules)
        if epoch and updates and any(_lacks_state(schedule) for schedule in schedules.values()):
            warnings.warn(
                f"DevBased has had no {self.monitor} by step {updates}. If this run resumes "
                "from weights alone, its state is lost: resume from a .keras file, or use "
                "lingsched.adapters.keras.optimizer(plan), whose weights include it.",
                stacklevel=2,
            )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """Adds any new updates to the file `log`. It uses neither `batch` nor `logs`."""
        if self._log is None:
            return
        schedules, updates = self._now()
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("a", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if file.tell() == 0:
                writer.writerow(["step", *schedules])
            for step in range(self._logged, updates):
                writer.writerow([step, *_rates(schedules, step).values()])
        self._logged = updates

    def on_test_end(self, logs: Any = None) -> None:
        """Gives the monitored metric to any `DevBased`, if the `logs` of a validation have it."""
        # An override may withhold or change the metric.
        if type(self).on_epoch_end is not ScheduleCallback.on_epoch_end:
            return
        name = self.monitor.removeprefix(_VALIDATION)
        has_metric = self.monitor.startswith(_VALIDATION) and name in (logs or {})
        if not (self._is_in_epoch and has_metric):
            return
        schedules, updates = self._now()
        if evaluations.stateful(schedules):
            self._validation = _Evaluation(float(logs[name]), _last_rates(schedules, updates))
            evaluations.observe(schedules, updates, self._validation.metric)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Reports the last update's rates, and gives `DevBased` a metric that it has not yet had.

        Args:
            epoch: Not used.
            logs: The epoch's metrics, to which the rates are added.

        Raises:
            ConfigError: There is a `DevBased`, and `logs` lacks the metric. A metric of validation
                may be absent from an epoch that had no validation.
        """
        logs = {} if logs is None else logs
        validation = self._validation
        was_in_fit = self._is_in_epoch
        self._validation = None
        self._is_in_epoch = False
        if validation is not None:
            logs.update(validation.rates)
            self._warn_if_changed(validation.metric, logs)
            return
        schedules, updates = self._now()
        logs.update(_last_rates(schedules, updates))
        if not evaluations.stateful(schedules):
            return
        had_validation = any(name.startswith(_VALIDATION) for name in logs)
        if self.monitor in logs:
            if was_in_fit:
                self._warn_if_saved(updates)
            evaluations.observe(schedules, updates, float(logs[self.monitor]))
        elif had_validation or not self.monitor.startswith(_VALIDATION):
            raise ConfigError(f"is {self.monitor}: {suggest(self.monitor, logs)}", "monitor")

    def _warn_if_changed(self, given: float, logs: Mapping[str, Any]) -> None:
        # As text, a NaN equals itself.
        if repr(float(logs.get(self.monitor, given))) != repr(given):
            warnings.warn(
                f"A callback changed {self.monitor} after DevBased had it from the validation. "
                "Log the new value under a name of its own, and monitor that.",
                stacklevel=3,
            )

    def _warn_if_saved(self, updates: int) -> None:
        optimizer = self._optimizer()
        if isinstance(optimizer, Scheduled) and optimizer.saved_at == updates:
            warnings.warn(
                "The model was saved at the end of an epoch before DevBased had its "
                f"{self.monitor}, so the checkpoint lacks that evaluation. List ScheduleCallback "
                "before ModelCheckpoint and BackupAndRestore.",
                stacklevel=3,
            )

    def _optimizer(self) -> Any:
        """The model's optimizer, from inside any `LossScaleOptimizer`."""
        return getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)

    def _now(self) -> tuple[dict[str, BaseSchedule], int]:
        """The schedules that the optimizer follows, and the number of its updates so far."""
        optimizer = self._optimizer()
        rate = optimizer._learning_rate
        batches = optimizer.gradient_accumulation_steps or 1
        if not isinstance(rate, LearningRate):
            raise ConfigError("The optimizer's learning_rate must be a LearningRate(schedule).")
        if rate.accumulate != batches:
            raise ConfigError(
                f"must be the optimizer's gradient_accumulation_steps ({batches}), "
                f"got {rate.accumulate}",
                "LearningRate.accumulate",
            )
        updates = int(keras.ops.convert_to_numpy(optimizer.iterations))
        if isinstance(optimizer, Scheduled):
            return optimizer.followed(), updates
        return {"learning_rate": rate.schedule}, updates


def _rates(schedules: Mapping[str, BaseSchedule], step: int) -> dict[str, float]:
    return {name: schedule(step) for name, schedule in schedules.items()}


def _last_rates(schedules: Mapping[str, BaseSchedule], updates: int) -> dict[str, float]:
    return _rates(schedules, updates - 1) if updates else {}


def _lacks_state(schedule: BaseSchedule) -> bool:
    """Whether a `DevBased` in it has had no evaluation, and has no history file to learn from."""
    for _, tracker in schedule.Trackers():
        tracker.refresh()  # Only then does it see what `tf.train.Checkpoint` has restored.
        if tracker.state.last_step < 0 and not tracker.reads_files:
            return True
    return False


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
