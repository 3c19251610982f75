"""A schedule as a Keras learning rate."""

import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import keras

from lingsched import curves
from lingsched.adapters.keras import backend, checks, context, state
from lingsched.backends import Array, Source, untraced
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.hyperparams import checking, plain, tree
from lingsched.optim import evaluations
from lingsched.run import Run
from lingsched.schedule import BaseSchedule
from lingsched.schedule.base import require_schedule

register = keras.saving.register_keras_serializable("lingsched")
"""Registers a class for `.keras` files, which store it as `lingsched>ClassName`."""


@register
class LearningRate(keras.optimizers.schedules.LearningRateSchedule, backend.Trackable):
    """A schedule as the `learning_rate` of any Keras optimizer.

    The schedule counts updates from step 0, also under `gradient_accumulation_steps`. A record of a
    `DevBased` applies from its own step. A `.keras` file holds the schedule, its run and the state
    of any `DevBased` in it. A `tf.train.Checkpoint` of the optimizer holds that state too.

    Args:
        schedule: An instantiated schedule.
        accumulate: The number of batches for each update, in calls from your own code. When an
            optimizer calls, its `gradient_accumulation_steps` is used.

    Attributes:
        schedule: The same object that was given, so its `Observe` changes the rate.
        accumulate: As given.

    Raises:
        ConfigError: `schedule` is not instantiated, or `accumulate` is not a positive integer.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.0), limit=(4, 1.0)).Instantiate()
    >>> sgd = keras.optimizers.SGD(LearningRate(warmup), gradient_accumulation_steps=2)
    >>> weight = keras.Variable(0.0)
    >>> for _ in range(6):
    ...     sgd.apply([keras.ops.ones([])], [weight])
    >>> float(sgd.learning_rate)  # Six batches have made three updates.
    0.75
    """

    # Whether the state has come from a checkpoint. On the class, since old pickles lack it.
    _is_restored = False

    def __init__(self, schedule: BaseSchedule, accumulate: int = 1) -> None:
        self.schedule = require_schedule(schedule)
        with error_path("accumulate"):
            self.accumulate: int = checking.coerce(accumulate, int)
            if self.accumulate < 1:
                raise InvalidValueError("at least 1", accumulate)
        self._track_tensorflow_variables()

    def _track_tensorflow_variables(self) -> None:
        # An optimizer tracks its rate, so this also works with Keras's own optimizers.
        if backend.ON_TENSORFLOW and any(self.schedule.Trackers()):
            self._track_trackable(self.schedule.theta, "theta")
            # Creates the variables here, in the scope of any `tf.distribute` strategy.
            backend.export_drops(self.schedule, read=False)

    @untraced
    def __call__(self, step: Array) -> Array:
        """Returns the rate as a tensor, where `step` is the number of batches so far."""
        accumulate = self.accumulate
        optimizer = context.caller("_get_current_learning_rate", keras.optimizers.Optimizer)
        # Another schedule may wrap this one, and pass it a step of its own.
        if optimizer is not None and step is optimizer._iterations:
            accumulate = optimizer.gradient_accumulation_steps or 1
            if self.accumulate not in (1, accumulate):
                raise ConfigError(
                    f"must be the optimizer's gradient_accumulation_steps ({accumulate}), "
                    f"got {self.accumulate}. Remove it",
                    "LearningRate.accumulate",
                )
            if context.caller("apply", keras.optimizers.Optimizer) is optimizer:
                checks.check_fit(optimizer, self._followed_by(optimizer))
                self._check_start(optimizer)
        step = keras.ops.convert_to_tensor(step)
        return value_in_training(self.schedule, step // accumulate if accumulate > 1 else step)

    def _followed_by(self, optimizer: Any) -> dict[str, BaseSchedule]:
        """Returns all of an optimizer's schedules by name, and makes its weight files save them."""
        if hasattr(optimizer, "followed"):  # It is one of ours, and saves the state itself.
            return dict(optimizer.followed())
        if any(self.schedule.Trackers()):
            saver = vars(optimizer).get("_lingsched_saver")
            if saver is None or saver.rate() is not self:
                # Through `vars`, so that `tf.train.Checkpoint` does not track it.
                vars(optimizer)["_lingsched_saver"] = _StateSaver(self, optimizer)
        return {"learning_rate": self.schedule}

    def _check_start(self, optimizer: Any) -> None:
        """Checks, once for each optimizer, that the state of any `DevBased` fits its step.

        It must run after any checkpoint is loaded, which may be long after `optimizer.build`.
        """
        schedules = evaluations.stateful(self._followed_by(optimizer))

        def check(batches: int) -> None:
            if vars(optimizer).get("_lingsched_is_checked"):
                return
            updates = batches // (optimizer.gradient_accumulation_steps or 1)
            # `tf.train.Checkpoint` marks each object that it restores.
            is_restored = self._is_restored or getattr(self, "_update_uid", -1) >= 0
            if updates == 0:
                evaluations.check_unused(schedules)
            elif not (is_restored or hasattr(optimizer, "followed")):
                checks.require_state(self.schedule, updates)
            vars(optimizer)["_lingsched_is_checked"] = True

        if schedules and not vars(optimizer).get("_lingsched_is_checked"):
            backend.call_with_count(check, optimizer)

    def get_config(self) -> dict[str, Any]:
        """Returns the schedule's Params, run and state, and `accumulate`, as JSON values."""
        return {**schedule_to_config(self.schedule), "accumulate": self.accumulate}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "LearningRate":
        """Rebuilds the schedule, with its state, from the `config` that `get_config` gave."""
        rate = cls(schedule_from_config(config), config["accumulate"])
        rate._is_restored = True
        return rate

    def __getstate__(self) -> dict[str, Any]:
        # Drop TensorFlow's tracking attributes, since a copied schedule has its own variables.
        return {name: value for name, value in vars(self).items() if not name.startswith("_self_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._track_tensorflow_variables()


class _StateSaver(keras.layers.Layer):
    """Adds a rate's state to the weight files of one of Keras's own optimizers.

    Keras does not save an optimizer's rate there, but it does save any layer among its attributes.
    """

    def __init__(self, rate: LearningRate, optimizer: Any) -> None:
        super().__init__(name="lingsched_saver")
        # Weak references, which Keras does not follow back to the optimizer.
        self.rate: Any = weakref.ref(rate)
        self._optimizer = weakref.ref(optimizer)

    def save_own_variables(self, store: Any) -> None:
        if rate := self.rate():
            step = state.update_count(self._optimizer())
            state.save({"learning_rate": rate.schedule}, step, store)

    def load_own_variables(self, store: Any) -> None:
        if rate := self.rate():
            rate._is_restored |= state.load({"learning_rate": rate.schedule}, store)


@untraced
def value_in_training(schedule: BaseSchedule, step: Array) -> Array:
    """Like `evaluations.value_in_training`, for a `step` that is a tensor and may be traced."""
    factors: dict[Source, curves.Curve] = {
        tracker: backend.FactorAtStep(tracker) for _, tracker in schedule.Trackers()
    }
    # A view from `Replayed` has trackers, but no longer reads them.
    if not factors or not schedule.curve.externals:
        return schedule(step)
    backend.export_drops(schedule)
    view = object.__new__(type(schedule))
    vars(view).update(vars(schedule), curve=curves.Replay(schedule.curve, factors))
    return view(step)


def schedule_to_config(schedule: BaseSchedule) -> dict[str, Any]:
    """Returns a schedule as JSON values."""
    return {
        # Resolved, so that the values cannot depend on the cluster in which they are loaded.
        "schedule": plain.to_plain(tree.clone(schedule.params, thaw=True)),
        "run": plain.to_plain(schedule.run.params),
        # As text, since JSON has no NaN.
        "state": [list(map(repr, numbers)) for numbers in schedule.SaveState()],
    }


def schedule_from_config(config: Mapping[str, Any]) -> BaseSchedule:
    """Rebuilds a schedule from the result of `schedule_to_config`."""
    facts = checking.from_plain(config.get("run", {}), Run.Params)  # 0.1.0 stored no run.
    params = checking.from_plain(config["schedule"], BaseSchedule.Params)
    try:
        schedule: BaseSchedule = params.Instantiate(run=Run.from_params(facts))
    except ConfigError as error:
        # A child of a `Branch` may be longer than the run. It is resolved, so its values are equal.
        schedule = params.Instantiate()
        warnings.warn(f"The schedule is loaded without its run: {error}", stacklevel=2)
    schedule.RestoreState(config["state"])
    return schedule
