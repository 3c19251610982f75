"""A schedule as a Keras learning rate."""

import warnings
from collections.abc import Mapping
from typing import Any

import keras

from lingsched.adapters.keras import backend
from lingsched.backends import Array
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.hyperparams import checking, plain
from lingsched.run import Run
from lingsched.schedule import BaseSchedule
from lingsched.schedule.base import require_schedule

register = keras.saving.register_keras_serializable("lingsched")
"""Lets a class load from a `.keras` file, which knows it as `lingsched>` and the class's name."""


@register
class LearningRate(keras.optimizers.schedules.LearningRateSchedule, backend.Trackable):
    """A schedule as the `learning_rate` of any Keras optimizer.

    The optimizer's first update uses step 0. A `.keras` file holds the schedule, its run and the
    state of any `DevBased` in it. A `tf.train.Checkpoint` of the optimizer holds that state too.

    Args:
        schedule: An instantiated schedule.
        accumulate: The optimizer's `gradient_accumulation_steps`. Keras counts batches, and the
            schedule counts updates.

    Attributes:
        schedule: The very one that was given, so that its `Observe` changes the rate.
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
        with error_path("accumulate"):
            self.accumulate: int = checking.coerce(accumulate, int)
            if self.accumulate < 1:
                raise InvalidValueError("at least 1", accumulate)
        self._join_tensorflow_checkpoints()

    def _join_tensorflow_checkpoints(self) -> None:
        # An optimizer tracks its rate, so this serves Keras's own optimizers as well as ours.
        if backend.ON_TENSORFLOW and any(self.schedule.Trackers()):
            self._track_trackable(self.schedule.theta, "theta")

    def __call__(self, step: Array) -> Array:
        """The rate as a tensor, where `step` is the number of batches so far."""
        step = keras.ops.convert_to_tensor(step)
        return self.schedule(step // self.accumulate if self.accumulate > 1 else step)

    def get_config(self) -> dict[str, Any]:
        """The schedule's Params, run and state, and `accumulate`, as values that JSON can hold."""
        return {**schedule_to_config(self.schedule), "accumulate": self.accumulate}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "LearningRate":
        """Rebuilds the schedule, with its state, from the `config` that `get_config` gave."""
        return cls(schedule_from_config(config), config["accumulate"])

    def __getstate__(self) -> dict[str, Any]:
        # Those attributes are TensorFlow's tracking. A copied schedule has variables of its own.
        return {name: value for name, value in vars(self).items() if not name.startswith("_self_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._join_tensorflow_checkpoints()


def schedule_to_config(schedule: BaseSchedule) -> dict[str, Any]:
    """A schedule as values that JSON can hold."""
    return {
        # Resolved, so that the values cannot depend on the cluster in which they are loaded.
        "schedule": plain.to_plain(schedule.params),
        "run": plain.to_plain(schedule.run.params),
        # As text, since JSON has no NaN.
        "state": [list(map(repr, numbers)) for numbers in schedule.SaveState()],
    }


def schedule_from_config(config: Mapping[str, Any]) -> BaseSchedule:
    """The reverse of `schedule_to_config`."""
    facts = checking.from_plain(config.get("run", {}), Run.Params)  # 0.1.0 stored no run.
    params = checking.from_plain(config["schedule"], BaseSchedule.Params)
    try:
        schedule: BaseSchedule = params.Instantiate(run=Run.from_params(facts))
    except ConfigError as error:
        # A part that was taken out of a `Branch` may outlast the run. Its values need no run.
        schedule = params.Instantiate()
        warnings.warn(f"The schedule is loaded without its run: {error}", stacklevel=2)
    schedule.RestoreState(config["state"])
    return schedule
