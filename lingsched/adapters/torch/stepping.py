"""The ways to advance a schedule's step: by the optimizer's updates, or by `scheduler.step()`."""

import warnings
from typing import Any

import torch

from lingsched.adapters.torch import param_groups, skipped_steps
from lingsched.adapters.torch.controller import Controller
from lingsched.backends import Array
from lingsched.curves import Constant
from lingsched.errors import ConfigError

# A loop that calls `scheduler.step()` this rarely probably calls it once for each epoch.
_MIN_UPDATES_IN_AN_EPOCH = 5
# A loop may call `scheduler.step()` for each batch that it accumulates, and after skipped updates.
_MAX_CALLS_WITHOUT_AN_UPDATE = 100
# Before its first update, a loop may also make a few calls that follow no backward pass. More than
# this are meant to fast-forward the schedule.
_MAX_CALLS_WITHOUT_A_BATCH = 16

# The two limits below are for each window of this many updates.
_PACE_WINDOW = 30
# A correct loop never misses a call of the scheduler's `step()`. But a few updates may come before
# the loop, as they do to warm up a CUDA graph.
_MAX_MISSED_CALLS = 4
# A correct loop also calls `step()` after an update that `GradScaler` skipped. Consecutive skips
# count once.
_MAX_SURPLUS_CALLS = 9


class Auto:
    """`stepping="auto"`: each real update advances the step, and `scheduler.step()` does nothing.

    Args:
        looks_ahead: Whether to write the next update's values right after an update. If not, the
            groups keep the values that were applied.
    """

    follows_updates = True

    def __init__(self, *, looks_ahead: bool = True) -> None:
        self.looks_ahead = looks_ahead
        self._has_warned = False
        self.reset()

    def reset(self) -> None:
        self._calls_since_update = 0
        self._updates_since_call = 0

    def start(self, controller: Controller) -> None:
        pass

    def before_update(self, controller: Controller, optimizer: Any) -> None:
        if _is_capturing(optimizer):
            self._on_capture(controller, optimizer)
            return
        external_rate = controller.external_rate(optimizer)
        if external_rate is not None:
            self._on_external_rate(external_rate)
        # A rate on a GPU is faster to write again than to check.
        is_checked = param_groups.is_on_host(controller.first_rate)
        if external_rate is not None or not is_checked or controller.is_stale(optimizer):
            controller.write(optimizer)

    def after_update(self, controller: Controller, optimizer: Any) -> None:
        self._calls_since_update = 0
        self._updates_since_call += 1
        controller.note_update()
        controller.step += 1
        if self.looks_ahead:
            controller.write(optimizer)

    def on_scheduler_step(self, controller: Controller, optimizer: Any) -> None:
        self._calls_since_update += 1
        limit = _MAX_CALLS_WITHOUT_AN_UPDATE * controller.backward_passes.accumulate
        if self._calls_since_update >= limit:
            raise self._calls_without_updates_error()

    def _calls_without_updates_error(self) -> ConfigError:
        return ConfigError(
            f"scheduler.step() has been called {self._calls_since_update:,} times without an "
            "optimizer.step(), but only that advances the schedule. To fast-forward, set "
            "scheduler.last_epoch instead. If the weights are updated in another way, pass "
            'stepping="manual". Otherwise remove the calls.'
        )

    def _on_capture(self, controller: Controller, optimizer: Any) -> None:
        raise ConfigError(
            'stepping="auto" cannot see the replays of a CUDA graph. Remove the argument, '
            "and call scheduler.step() after each replay."
        )

    def _on_external_rate(self, rate: float) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"Something has set the rate to {rate:.6g}, and the schedule's replaces it. "
                "Remove any other scheduler of this optimizer.",
                stacklevel=2,
            )


class Default(Auto):
    """No `stepping` argument: like `Auto`, but it raises where the loop's intent is unclear.

    Where the updates cannot be followed, it hands over to `Manual`.
    """

    def reset(self) -> None:
        super().reset()
        self._unseen_updates = 0

    def start(self, controller: Controller) -> None:
        # So few were not updates, but skipped ones after which the loop has clamped the weights.
        if self._unseen_updates < _MAX_CALLS_WITHOUT_AN_UPDATE:
            controller.step -= self._unseen_updates
        self._unseen_updates = 0
        surplus = self._calls_since_update - controller.backward_passes.count
        if controller.step == 0 and surplus > _MAX_CALLS_WITHOUT_A_BATCH:
            raise self._calls_without_updates_error()

    def on_scheduler_step(self, controller: Controller, optimizer: Any) -> None:
        if self._updates_since_call >= _MIN_UPDATES_IN_AN_EPOCH:
            raise ConfigError(
                f"scheduler.step() comes {self._updates_since_call:,} updates after the last call, "
                "but the schedule advances with every update. If its steps are updates, remove the "
                "call. To advance it only by these calls, as once per epoch, pass "
                'stepping="manual".'
            )
        if self._updates_since_call > 0:  # The usual call, right after an update.
            self._updates_since_call = 0
            return
        # Such an optimizer as SAM updates the weights in other methods than `step`.
        passes = controller.backward_passes
        if controller.pending and passes.take_unseen_update(param_groups.weights_of(optimizer)):
            self._calls_since_update = 0
            self._unseen_updates += 1
            controller.note_update()
            _advance(controller, optimizer)
            return
        super().on_scheduler_step(controller, optimizer)

    def _on_capture(self, controller: Controller, optimizer: Any) -> None:
        controller.stepping = Manual()
        controller.stepping.before_update(controller, optimizer)

    def _on_external_rate(self, rate: float) -> None:
        raise competing_scheduler_error(f"Something has set the rate to {rate:.6g}")


class Manual:
    """`stepping="manual"`: `scheduler.step()` advances the step. It warns of a wrong pace."""

    follows_updates = False

    def __init__(self) -> None:
        self._has_warned = False
        self.reset()

    def reset(self) -> None:
        self._updates = 0
        self._first_step = 0
        self._last_step = 0
        self._last_overflow: Array = None
        self._missed = 0
        self._surplus = 0

    def start(self, controller: Controller) -> None:
        pass

    def before_update(self, controller: Controller, optimizer: Any) -> None:
        if _is_capturing(optimizer):
            _refuse_frozen_values(controller)
        elif controller.is_stale(optimizer) and controller.owns_rates(optimizer):
            controller.write(optimizer)

    def after_update(self, controller: Controller, optimizer: Any) -> None:
        controller.note_update()
        if self._has_warned or _is_capturing(optimizer):
            return
        if not self._is_off_pace(controller.step, skipped_steps.overflow_of(optimizer)):
            return
        is_constant = all(isinstance(s.curve, Constant) for s in controller.bindings.schedules)
        if is_constant or not controller.owns_rates(optimizer):
            self.reset()
            return
        self._has_warned = True
        warnings.warn(
            f"The optimizer has made {self._updates - 1} updates, and the scheduler "
            f"{self._last_step - self._first_step} steps, so the schedule does not count updates. "
            'If it should, call scheduler.step() once after each, or remove stepping="manual".',
            stacklevel=2,
        )

    def on_scheduler_step(self, controller: Controller, optimizer: Any) -> None:
        # No hook sees the replay of a CUDA graph, or the update of a wrapper that has no hooks.
        if self._updates == 0 or optimizer.param_groups[0].get("capturable"):
            controller.note_update()
        _advance(controller, optimizer)

    def _is_off_pace(self, step: int, overflow: Array) -> bool:
        """Counts an update at `step`, where `overflow` is a fused optimizer's `found_inf`."""
        if self._updates == 0:
            self._first_step = step
        elif step > self._last_step + 1:
            self._surplus += 1
        # The overflow is read last, since reading it waits for the GPU.
        elif step == self._last_step and not self._last_overflow:
            self._missed += 1
        self._updates += 1
        self._last_step = step
        self._last_overflow = overflow
        if self._missed > _MAX_MISSED_CALLS or self._surplus > _MAX_SURPLUS_CALLS:
            return True
        if self._updates % _PACE_WINDOW == 0:
            self._missed = 0
            self._surplus = 0
        return False


def competing_scheduler_error(cause: str) -> ConfigError:
    """Returns the error for a second scheduler on an optimizer whose updates we follow."""
    return ConfigError(
        f"{cause}, so two schedulers compete for this optimizer. Remove one, join them in a "
        'SequentialLR, or pass stepping="manual" to let the last one that sets the rate win.'
    )


def _advance(controller: Controller, optimizer: Any) -> None:
    controller.step += 1
    controller.write(optimizer)


def _is_capturing(optimizer: Any) -> bool:
    """Returns whether a CUDA graph is being captured. Its replays run no hook."""
    if not optimizer.param_groups[0].get("capturable"):
        return False
    return bool(torch.cuda.is_available() and torch.cuda.is_current_stream_capturing())


def _refuse_frozen_values(controller: Controller) -> None:
    for binding in controller.bindings.each:
        for name in binding.others:
            raise ConfigError(
                f"A CUDA graph would freeze the scheduled {name}. Only the rate can follow a "
                f"schedule there: set optimizer.{name} to a number."
            )
