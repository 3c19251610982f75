"""Refuses set-ups in which Keras would not apply the plan."""

from collections.abc import Mapping
from typing import Any

import keras

from lingsched.adapters.keras import backend, context
from lingsched.errors import ConfigError
from lingsched.schedule import BaseSchedule

_IF_OBSERVED_ELSEWHERE = "If your own code calls Observe, pass ScheduleCallback(monitor=None)."


def require_state(schedule: BaseSchedule, updates: int) -> None:
    """Raises if a `DevBased` in a resumed run has neither a record nor a history file."""
    for _, tracker in schedule.Trackers():
        tracker.refresh()
        if tracker.state.last_step < 0 and not tracker.reads_files:
            raise ConfigError(
                f"The optimizer resumes at step {updates:,}, but the state of its DevBased was not "
                "restored with it. Resume from a .keras file, or use optimizer(plan), which loads "
                "that state with its weights. To restart the DevBased from a factor of 1, first "
                f"call schedule.Observe({updates}, metric)."
            )


def check_fit(optimizer: Any, schedules: Mapping[str, BaseSchedule]) -> None:
    """Raises if the running `fit` would overwrite the rate, or leave a `DevBased` idle."""
    fit = context.running_fit(optimizer)
    if fit is None:
        return
    callbacks = fit.callbacks.callbacks
    if any(isinstance(each, keras.callbacks.ReduceLROnPlateau) for each in callbacks):
        raise ConfigError(
            "ReduceLROnPlateau cannot change a rate that follows a schedule. Remove it, multiply "
            "the schedule by a DevBased, and add a ScheduleCallback."
        )
    trackers = [tracker for schedule in schedules.values() for _, tracker in schedule.Trackers()]
    # Another job may write a history file. If the step cannot read it, `ScheduleCallback` must.
    if backend.can_read_files():
        trackers = [tracker for tracker in trackers if not tracker.reads_files]
    # A program that fits one epoch at a time may call `Observe` in between.
    if not trackers or fit.epochs <= 1 or any(isinstance(c, _IdleCheck) for c in callbacks):
        return
    monitors = [each.monitor for each in callbacks if getattr(each, "_feeds_dev_based", False)]
    if any(fit.has_validation or not str(name).startswith("val_") for name in monitors):
        return
    if monitors:
        problem = f"fit has no validation data, so DevBased never gets {monitors[0]}. Add some."
    else:
        problem = "DevBased gets no metric, so it never lowers the rate. Add a ScheduleCallback."
    error = ConfigError(f"{problem} {_IF_OBSERVED_ELSEWHERE}")
    if not any(map(_runs_user_code, callbacks)):
        raise error
    # That code may supply the metric. A new list, since Keras may be iterating over this one.
    fit.callbacks.callbacks = [*callbacks, _IdleCheck(trackers, error)]


def _runs_user_code(callback: Any) -> bool:
    is_built_in = type(callback).__module__.startswith(("keras.", "lingsched."))
    return not is_built_in or isinstance(callback, keras.callbacks.LambdaCallback)


class _IdleCheck(keras.callbacks.Callback):
    """Raises if two validations pass with no record, since the second could lower the rate."""

    def __init__(self, trackers: list[Any], error: ConfigError) -> None:
        super().__init__()
        self._last_steps = {tracker: tracker.state.last_step for tracker in trackers}
        self._error = error
        self._validations = 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._validations += any(name.startswith("val_") for name in logs or {})
        is_idle = all(each.state.last_step == step for each, step in self._last_steps.items())
        if self._validations == 2 and is_idle:
            raise self._error
