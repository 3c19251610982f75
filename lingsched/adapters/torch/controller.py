"""The state of an optimizer's schedules: their step, and the values that were written for it.

The optimizer holds its controller, which therefore keeps working when the `Scheduler` is gone. The
controller does not hold the optimizer, so that no reference cycle keeps its memory alive.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from lingsched.adapters.torch import param_groups
from lingsched.adapters.torch.backward_passes import BackwardPasses
from lingsched.adapters.torch.bindings import Bindings
from lingsched.optim import overrun
from lingsched.optim.evaluations import value_in_training
from lingsched.plan import Plan
from lingsched.plan.history import PlanHistory
from lingsched.schedule import BaseSchedule


class Stepping(Protocol):
    """Decides what advances the step. `stepping.py` has a class for each way.

    Attributes:
        follows_updates: Whether the optimizer's updates advance it, and not `scheduler.step()`.
    """

    follows_updates: bool

    def start(self, controller: "Controller") -> None:
        """Runs before the first update, and before the first after each load."""

    def before_update(self, controller: "Controller", optimizer: Any) -> None:
        """Makes sure that the update applies the current step's values."""

    def after_update(self, controller: "Controller", optimizer: Any) -> None:
        """Runs once for each update that was not skipped."""

    def on_scheduler_step(self, controller: "Controller", optimizer: Any) -> None:
        """Handles a call of `scheduler.step()`."""

    def reset(self) -> None:
        """Forgets the updates and calls so far, after a load."""


@dataclass
class Pending:
    """What has happened since the construction or the last update, which the next must check.

    An optimizer's state and its scheduler's are loaded in either order, so only the next update can
    tell that one of them is not coming.

    Attributes:
        has_optimizer: Whether the optimizer's state has been loaded.
        has_scheduler: Whether the scheduler's has.
        is_step_set: Whether the user has set `last_epoch`.
        problem: Why the optimizer's state is not enough to resume from, if it is not. It continues
            the sentence "The optimizer's state ...".
        saved_rates: The rates in that state, if it records no plan to compare with.
    """

    has_optimizer: bool = False
    has_scheduler: bool = False
    is_step_set: bool = False
    problem: str = ""
    saved_rates: Sequence[float] = ()


class Controller:
    """Holds the step of an optimizer's schedules, and writes their values to its groups.

    Attributes:
        bindings: The schedules of each group.
        stepping: What advances the step.
        history: The plans that the run has followed.
        backward_passes: Those before the first update.
        step: The step of the next update.
        values: Each schedule's value, as last written.
        applied: Each schedule's value in the last update. It is empty before the first.
        rates: Each group's rate as last written. It is empty if another scheduler has taken over.
        first_rate: The object that the last write left as the first group's `lr`.
        groups: The optimizer's groups. While ZeRO steps one of them, it hides the others.
        pending: What the next update must check, or None.
        plan: The plan that a DeepSpeed engine must agree with, or None.
        is_under_engine: Whether a DeepSpeed engine makes the updates.
        is_mid_update: Whether that engine has stepped a group, and not yet finished the update.
    """

    def __init__(
        self, bindings: Bindings, stepping: Stepping, history: PlanHistory, accumulate: int = 1
    ) -> None:
        self.bindings = bindings
        self.stepping = stepping
        self.history = history
        self.backward_passes = BackwardPasses(accumulate)
        self.step = 0
        self.values: dict[BaseSchedule, float] = {}
        self.applied: dict[BaseSchedule, float] = {}
        self.rates: list[float] = []
        self.first_rate: object = None
        self.groups: list[param_groups.ParamGroup] = []
        self.pending: Pending | None = Pending()
        self.plan: Plan | None = None
        self.is_under_engine = False
        self.is_mid_update = False
        self._warn_from = overrun.run_length(bindings.schedules)
        self._written_step: int | None = None
        self._written_scales: list[Any] = []
        # A `DevBased` or a Python function may change its value without a step.
        self._is_live = any(schedule.curve.externals for schedule in bindings.schedules)
        self._file_readers = [
            schedule
            for schedule in bindings.followed.values()
            if any(tracker.reads_files for _, tracker in schedule.Trackers())
        ]

    def evaluate(self, step: int) -> dict[BaseSchedule, float]:
        """Returns each schedule's value at a step."""
        values = {}
        for schedule in self.bindings.schedules:
            values[schedule] = (
                value_in_training(schedule, step) if self._is_live else schedule(step)
            )
        return values

    def write(self, optimizer: Any) -> None:
        """Writes the values of the current step to every group."""
        groups = optimizer.param_groups
        if len(groups) != len(self.bindings.each):
            self.sync_groups(optimizer)
        self._written_step = self.step
        self.values = self.evaluate(self.step)
        self.rates, self._written_scales = [], []
        for index, binding in enumerate(self.bindings.each):
            self.rates.append(binding.write(groups[index], self.values))
            self._written_scales.append(groups[index].get("lr_scale"))
        self.note_groups(groups)

    def note_update(self) -> None:
        """Remembers what an update has applied, and warns once if the run is over."""
        self.applied = self.values
        if self.step >= self._warn_from and self.rates and not any(self.rates):
            length, self._warn_from = self._warn_from, math.inf
            overrun.warn(length)

    def note_groups(self, groups: list[param_groups.ParamGroup]) -> None:
        """Remembers the optimizer's groups, after a write or after PyTorch has replaced them."""
        self.groups = groups
        self.first_rate = groups[0]["lr"]

    def finish_engine_update(self, optimizer: Any) -> None:
        """Counts an engine's update, once, however many groups it has stepped."""
        if self.is_mid_update:
            self.is_mid_update = False
            self.stepping.after_update(self, optimizer)

    def refresh_histories(self) -> None:
        """Gives every process the first one's view of each history file. All must call it."""
        for schedule in self._file_readers:
            schedule.Refresh()

    def sync_groups(self, optimizer: Any) -> None:
        """Binds the groups that have been added since the last write."""
        self.bindings.sync_groups(optimizer, max(self.step, 0))

    def is_ready(self, optimizer: Any) -> bool:
        """The fast path: returns whether an update needs no checks, since nothing has changed."""
        groups = optimizer.param_groups
        if self.pending or self._is_live or self._written_step != self.step:
            return False
        if len(groups) != len(self.rates):
            return False
        for index, group in enumerate(groups):
            # By identity, so that a rate in a tensor takes the full checks.
            if group["lr"] is not self.rates[index]:
                return False
            if group.get("lr_scale") is not self._written_scales[index]:
                return False
        return True

    def is_stale(self, optimizer: Any) -> bool:
        """Returns whether the step, the groups or a `DevBased` has changed since the last write."""
        scales = [group.get("lr_scale") for group in optimizer.param_groups]
        if self._written_step != self.step or self._written_scales != scales:
            return True
        return self._is_live and self.step >= 0 and self.evaluate(self.step) != self.values

    def external_rate(self, optimizer: Any, *, reads_devices: bool = False) -> float | None:
        """Returns a rate that other code has set since the last write, or None.

        Args:
            optimizer: The optimizer.
            reads_devices: Whether to check a rate on a GPU too, which means waiting for it.
        """
        groups = optimizer.param_groups
        if len(groups) < len(self.rates):
            return None  # A group is gone, so the rates cannot be paired.
        for group, rate in zip(groups, self.rates, strict=False):
            held = group["lr"]
            if held is rate:
                continue
            is_readable = param_groups.is_on_host(held) or (reads_devices and not held.is_meta)
            if is_readable and not param_groups.is_close(held, rate):
                return float(held)
        return None

    def owns_rates(self, optimizer: Any) -> bool:
        """Returns whether the rates are ours. In a `SequentialLR`, they may be another part's."""
        if self.stepping.follows_updates:
            return True
        if self.step < 0 or not self.rates:
            return False
        return self.external_rate(optimizer, reads_devices=True) is None

    def begin_load(self) -> Pending:
        """Makes the next update check what is being loaded, which the caller adds to the result."""
        self.stepping.reset()
        if self.pending is None:
            self.pending = Pending()
        return self.pending
