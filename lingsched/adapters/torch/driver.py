"""Keeps an optimizer's values at those of its schedules, through its updates.

The optimizer holds its driver, which therefore works on when the `Scheduler` is gone. The driver
does not hold the optimizer, so that no circle keeps a dropped optimizer's memory.
"""

import warnings
from typing import Any

import torch

from lingsched.adapters.torch import links, saving, under_accelerate, void_steps
from lingsched.adapters.torch.guard import Guard
from lingsched.adapters.torch.links import Links
from lingsched.adapters.torch.loads import Loads
from lingsched.curves import Constant
from lingsched.errors import ConfigError
from lingsched.optim.evaluations import stateful, warn_if_used_before
from lingsched.schedule import BaseSchedule

# A loop may step the scheduler for each batch that it accumulates.
_MOST_STEPS_BEFORE_AN_UPDATE = 100


class Driver:
    """The clock of an optimizer's schedules, and what writes their values to its groups.

    Attributes:
        links: The schedules of each group.
        step: The step of the next update.
        rates: Each group's rate as last written. It is empty if another scheduler has taken over.
        is_auto: Whether the optimizer's updates move the step. If not, the scheduler does.
        looks_ahead: Whether an update is at once followed by writing the next one's values.
        own_rate: The very number or tensor that the last writing left as the first group's rate.
    """

    own_rate: object = None

    def __init__(self, schedule_links: Links) -> None:
        self.links = schedule_links
        self.step = 0
        self.rates: list[float] = []
        self.is_auto = False
        self.looks_ahead = True
        self._can_change_by_itself = any(s.curve.externals for s in schedule_links.schedules)
        self._is_constant = all(isinstance(s.curve, Constant) for s in schedule_links.schedules)
        self._values: dict[BaseSchedule, float] = {}
        self._written_step: int | None = None
        self._guard = Guard()
        self._has_updated = False
        self._has_warned_of_rival = False
        self._ignored_steps = 0
        # Whether an update needs nothing of us, as long as the values are as we wrote them.
        self._is_routine = False
        self._loads: Loads | None = Loads()  # The first update, too, must look at the state.
        # What a hook leaves for the one that follows it.
        self._is_in_step = False
        self._is_dry_run = False
        self._weights_with_state = 0

    # Writing.

    def write(self, optimizer: Any) -> None:
        """Writes the values of the current step to every group."""
        groups = optimizer.param_groups
        if len(groups) != len(self.links.each):
            self.link_new_groups(optimizer)
        step = self._written_step = self.step
        values = self._values
        for schedule in self.links.schedules:
            values[schedule] = schedule(step)
        rates = self.rates = []
        for index, link in enumerate(self.links.each):
            group = groups[index]
            rate = values[link.rate] * link.scale(group)
            rates.append(rate)
            links.write_rate(group, rate)
            for name in link.others:
                links.write(name, group, values[link.others[name]])
        self.own_rate = groups[0]["lr"]

    def link_new_groups(self, optimizer: Any) -> None:
        """Catches up with groups that were added to an optimizer which does not tell of them."""
        groups = optimizer.param_groups
        if len(groups) < len(self.links.each):
            self.links.drop_removed(groups)
        for index in range(len(self.links.each), len(groups)):
            # `add_param_group` fills in the very objects that are in `defaults`.
            defaults = optimizer.defaults
            own = {k: v for k, v in groups[index].items() if v is not defaults.get(k)}
            self.links.link_added(groups[: index + 1], own, max(self.step, 0))

    def is_in_charge(self, optimizer: Any) -> bool:
        """Whether the rates are still ours. In a `SequentialLR`, they may be another part's."""
        if self.step < 0 or not self.rates:
            return False
        if len(optimizer.param_groups) < len(self.rates):
            return True  # A group is gone, so the rates cannot be compared.
        return all(
            getattr(group["lr"], "is_meta", False) or links.same(group["lr"], rate)
            for group, rate in zip(optimizer.param_groups, self.rates, strict=False)
        )

    def follow_updates(self, optimizer: Any, *, resumes: bool) -> None:
        """Makes the updates move the step. If it `resumes`, it goes on from any loaded state."""
        under_accelerate.refuse_engines_that_take_over()
        self.is_auto = True
        record = saving.take_record(optimizer.param_groups)
        if resumes and record.updates is not None:
            self.step = record.updates
            saving.restore_plateaus(self.links.followed, record.plateaus)
        self.reserve_record(optimizer)
        self.write(optimizer)

    def reserve_record(self, optimizer: Any) -> None:
        """Puts the keys that are saved into the live groups, which a load has just replaced."""
        has_plateaus = bool(stateful(self.links.followed))
        saving.reserve_record(optimizer.param_groups, has_plateaus)

    def start_load(self) -> Loads:
        """Makes the next update look at what is loaded, which the caller notes in the result."""
        self._guard.reset()
        self._is_routine = False
        if self._loads is None:
            self._loads = Loads()
        return self._loads

    def place(self, step: int, *, by_user: bool) -> None:
        """Takes a step that has been set, `by_user` or by PyTorch as it constructs a scheduler."""
        self.step = step
        if by_user and self._loads is not None:
            self._loads.was_placed = True

    def ignore_step(self) -> None:
        """Takes a call of the scheduler's `step`, which moves nothing if the updates do."""
        self._ignored_steps += 1
        if self._ignored_steps == _MOST_STEPS_BEFORE_AN_UPDATE and not self._has_updated:
            warnings.warn(
                f"The scheduler has been stepped {self._ignored_steps} times, and the optimizer's "
                'step() never, so with stepping="auto" the schedule stands still. If the optimizer '
                "wraps another that makes the updates, give that one to the scheduler.",
                stacklevel=3,
            )

    # Around an update.

    def before_update(self, optimizer: Any) -> None:
        """Makes sure that the update applies this step's values, and warns of what is amiss."""
        # PyTorch calls the hooks twice for a `step` that calls `super().step()`.
        is_nested = self._is_in_step
        self._is_in_step = True
        self._weights_with_state = len(optimizer.state)
        if self._is_routine and self._is_as_written(optimizer):
            return
        self._is_dry_run = void_steps.is_dry_run(optimizer, self.own_rate)
        if self._is_dry_run:
            return
        is_capturable = optimizer.param_groups[0].get("capturable")
        if is_capturable:
            self._refuse_capture()
        if not self._has_updated and self.is_auto:  # The accelerator may be newer than we are.
            under_accelerate.refuse_engines_that_take_over()
        if not self._has_updated and self.step == 0:
            warn_if_used_before(self.links.followed)
        if self._loads is not None:
            self._settle_loads(optimizer, self._loads)
        self._has_updated = True

        if self.is_auto:
            self._warn_of_rival(optimizer)
            self.write(optimizer)
            self._is_routine = not is_capturable and not self._can_change_by_itself
            return
        if self.is_stale(optimizer) and self.is_in_charge(optimizer):
            self.write(optimizer)
        if is_nested or self._is_constant:
            return
        if self._guard.is_off_pace(self.step, void_steps.overflow_of(optimizer)):
            if self.is_in_charge(optimizer):
                warnings.warn(self._guard.warning(), stacklevel=2)
            else:
                self._guard.reset()

    def after_update(self, optimizer: Any) -> None:
        """Counts the update, if it was one."""
        if not self._is_in_step:
            return
        self._is_in_step = False
        if self._is_dry_run:
            self._is_dry_run = False
            void_steps.forget_dry_run(optimizer)
            return
        overflow = void_steps.overflow_of(optimizer)
        # Reading an overflow waits for the GPU, so it is read only where it matters.
        if overflow is not None:
            made_state = len(optimizer.state) > self._weights_with_state
            if (self.is_auto or made_state) and overflow:
                void_steps.forget_new_state(optimizer, self._weights_with_state)
                return
        if self.is_auto:
            self.step += 1
            if self.looks_ahead:
                self.write(optimizer)

    def _is_as_written(self, optimizer: Any) -> bool:
        """The quick check that nothing has touched the step, the groups or their rates."""
        groups = optimizer.param_groups
        if self._written_step != self.step or len(groups) != len(self.rates):
            return False
        for index, rate in enumerate(self.rates):
            held = groups[index]["lr"]
            if rate == 0:
                return False  # This may be a dry run, which sets every rate to 0.
            # A rate on a GPU is quicker written again than read.
            if held is not rate and not (links.is_on_host(held) and links.same(held, rate)):
                return False
        return True

    def is_stale(self, optimizer: Any) -> bool:
        """Whether the step, the groups or a `DevBased` has changed since the last writing."""
        if self._written_step != self.step or len(optimizer.param_groups) != len(self.links.each):
            return True
        if not self._can_change_by_itself or self.step < 0:
            return False
        return any(schedule(self.step) != value for schedule, value in self._values.items())

    def _warn_of_rival(self, optimizer: Any) -> None:
        if self._has_warned_of_rival or len(optimizer.param_groups) < len(self.rates):
            return
        for group, rate in zip(optimizer.param_groups, self.rates, strict=False):
            held = group["lr"]
            if links.is_on_host(held) and not links.same(held, rate):
                self._has_warned_of_rival = True
                warnings.warn(
                    f"Something has set the rate to {float(held):.6g}, and the schedule's "
                    f"{rate:.6g} replaces it. Remove any other scheduler of this optimizer.",
                    stacklevel=2,
                )
                return

    def _refuse_capture(self) -> None:
        """A CUDA graph replays kernels, and so runs no hook and reads no Python number again."""
        if not (torch.cuda.is_available() and torch.cuda.is_current_stream_capturing()):
            return
        if self.is_auto:
            raise ConfigError(
                'stepping="auto" cannot see the replays of a CUDA graph. Pass stepping="manual", '
                "and call scheduler.step() after each replay."
            )
        for link in self.links.each:
            if link.others:
                name = next(iter(link.others))
                raise ConfigError(
                    f"A CUDA graph would freeze the scheduled {name}. Only the rate can follow a "
                    f"schedule there: set optimizer.{name} to a number."
                )

    def _settle_loads(self, optimizer: Any, loads: Loads) -> None:
        awaits_other_rates = loads.has_scheduler and not self.rates and self.step >= 0
        if awaits_other_rates and not loads.has_optimizer:
            # The scheduler's checkpoint left the rates to the optimizer's, which was never loaded.
            # Ours are better than those of step 0, which the groups still hold.
            self.write(optimizer)
        loads.warn(optimizer, self.step, self.rates, is_auto=self.is_auto)
        self._loads = None
