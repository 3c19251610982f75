"""A schedule as a Keras learning rate, and the callback that watches it."""

import warnings
from pathlib import Path
from typing import Any

import keras

from lingsched._io.files import PathLike
from lingsched.backends import Array
from lingsched.errors import ConfigError, InvalidValueError, suggest, under
from lingsched.hyperparams import checking, plain
from lingsched.schedule import BaseSchedule
from lingsched.schedule.base import require_schedule


@keras.saving.register_keras_serializable("lingsched")
class LearningRate(keras.optimizers.schedules.LearningRateSchedule):
    """A schedule as the `learning_rate` of any Keras optimizer.

    The optimizer's first update uses step 0. A `.keras` file holds the schedule and the state of
    any `DevBased` in it.

    Args:
        schedule: An instantiated schedule.
        accumulate: The optimizer's `gradient_accumulation_steps`. Keras counts batches, and the
            schedule counts updates.

    Attributes:
        schedule: As given.
        accumulate: As given.

    Raises:
        ConfigError: `schedule` is not instantiated, or `accumulate` is not a whole number above 0.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.0), limit=(4, 1.0)).Instantiate()
    >>> rate = LearningRate(warmup, accumulate=2)
    >>> sgd = keras.optimizers.SGD(rate, gradient_accumulation_steps=2)
    >>> float(rate(6))  # Six batches have made three updates.
    0.75
    """

    def __init__(self, schedule: BaseSchedule, accumulate: int = 1) -> None:
        self.schedule = require_schedule(schedule)
        with under("accumulate"):
            self.accumulate: int = checking.conform(accumulate, int)
            if self.accumulate < 1:
                raise InvalidValueError("at least 1", accumulate)

    def __call__(self, step: Array) -> Array:
        """The rate as a tensor, where `step` is the number of batches so far."""
        step = keras.ops.convert_to_tensor(step)
        return self.schedule(step // self.accumulate if self.accumulate > 1 else step)

    def get_config(self) -> dict[str, Any]:
        """The schedule's Params, its state and `accumulate`, as values that JSON can hold."""
        return {
            "schedule": plain.to_plain(self.schedule.params),
            "accumulate": self.accumulate,
            # As text, since JSON has no NaN.
            "state": [list(map(repr, numbers)) for numbers in self.schedule.SaveState()],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "LearningRate":
        """Rebuilds the schedule, with its state, from the `config` that `get_config` gave."""
        schedule = checking.from_plain(config["schedule"], BaseSchedule.Params).Instantiate()
        schedule.RestoreState(config["state"])
        return cls(schedule, config["accumulate"])


class ScheduleCallback(keras.callbacks.Callback):
    """Logs the rates applied, and gives each evaluation to any `DevBased` in the learning rate.

    An epoch's logs get the `learning_rate` of its last update. The model's optimizer must come from
    `optimizer(plan)`, be `LARS` or `LAMB` with a schedule, or have a `LearningRate` as its rate.
    Otherwise `fit` raises a `ConfigError`.

    Args:
        monitor: The name, in an epoch's logs, of the metric for `DevBased`.
        log: A CSV file to add each update's step and rate to, which `lingsched audit` reads.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.0), limit=(4, 1.0)).Instantiate()
    >>> model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    >>> model.compile(keras.optimizers.SGD(LearningRate(warmup)), "mae")
    >>> data = keras.ops.ones([1, 1])
    >>> fitted = model.fit(data, data, epochs=3, callbacks=[ScheduleCallback()], verbose=0)
    >>> fitted.history["learning_rate"]
    [0.0, 0.25, 0.5]
    """

    def __init__(self, monitor: str = "val_loss", log: PathLike | None = None) -> None:
        super().__init__()
        self.monitor, self._log = monitor, None if log is None else Path(log)
        self._logged = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Warns if a `DevBased` has had no evaluation although training is under way.

        That happens when a run resumes from weights that lack its state. The check is not made at
        the start of training, where another callback may have yet to restore a backup.

        Args:
            epoch: The number of epochs before this one.
            logs: Not used.
        """
        schedule, self._logged = self._now()
        fresh = [t for _, t in schedule.Trackers() if t.state.last_step < 0 and not t.reads_files]
        if fresh and epoch and self._logged:
            warnings.warn(
                f"DevBased has had no {self.monitor} by step {self._logged}. If this run resumes "
                "from weights alone, its state is lost: resume from a .keras file, or use "
                "lingsched.adapters.keras.optimizer(plan), whose weights include it.",
                stacklevel=2,
            )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """Adds any new updates to the file `log`. It uses neither `batch` nor `logs`."""
        if self._log is None:
            return
        schedule, updates = self._now()
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("a") as file:
            file.write("" if file.tell() else "step,learning_rate\n")
            file.writelines(f"{t},{schedule(t)!r}\n" for t in range(self._logged, updates))
        self._logged = updates

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Reports the last update's rate, and gives the monitored metric to any `DevBased`.

        Args:
            epoch: Not used.
            logs: The epoch's metrics, to which `learning_rate` is added.

        Raises:
            ConfigError: There is a `DevBased`, and `logs` lacks the metric. A metric of validation
                may be absent from an epoch that had no validation.
        """
        logs = {} if logs is None else logs
        schedule, updates = self._now()
        if updates:
            logs["learning_rate"] = schedule(updates - 1)
        if not any(schedule.Trackers()):
            return
        if self.monitor in logs:
            schedule.Observe(updates, float(logs[self.monitor]))
        elif any(name.startswith("val_") for name in logs) or not self.monitor.startswith("val_"):
            raise ConfigError(f"is {self.monitor}: {suggest(self.monitor, logs)}", "monitor")

    def _now(self) -> tuple[BaseSchedule, int]:
        """The optimizer's schedule, and the number of its updates so far."""
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        rate, batches = optimizer._learning_rate, optimizer.gradient_accumulation_steps or 1
        if not isinstance(rate, LearningRate):
            raise ConfigError("The optimizer's learning_rate must be a LearningRate(schedule).")
        if rate.accumulate != batches:
            raise ConfigError(
                f"must be the optimizer's gradient_accumulation_steps ({batches}), "
                f"got {rate.accumulate}",
                "LearningRate.accumulate",
            )
        return rate.schedule, int(keras.ops.convert_to_numpy(optimizer.iterations))
