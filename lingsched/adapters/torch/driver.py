"""Keeps an optimizer's values at those of its schedules, through its updates, saves and loads.

The optimizer holds its driver, which therefore works on when the `Scheduler` is gone. The driver
does not hold the optimizer, so that no circle keeps a dropped optimizer's memory.
"""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from lingsched.adapters.torch import links, saving, void_steps
from lingsched.adapters.torch.guard import Guard
from lingsched.adapters.torch.links import Links, ParamGroup
from lingsched.errors import ConfigError
from lingsched.optim.reuse import warn_if_used_before
from lingsched.schedule import BaseSchedule


class _Load(NamedTuple):
    """What an optimizer's checkpoint held. The scheduler's own state may yet follow it."""

    updates: int | None
    groups: list[ParamGroup]
    missing_plateaus: list[str]


class Driver:
    """The clock of an optimizer's schedules, and what writes their values to its groups.

    Attributes:
        links: The schedules of each group.
        step: The step of the next update.
        rates: Each group's rate as last written. It is empty if another scheduler has taken over.
        is_auto: Whether the optimizer's updates move the step. If not, the scheduler does.
        looks_ahead: Whether an update is at once followed by writing the next one's values.
    """

    def __init__(self, schedule_links: Links) -> None:
        self.links = schedule_links
        self.step = 0
        self.rates: list[float] = []
        self.is_auto = False
        self.looks_ahead = True
        self.can_change_by_itself = any(s.curve.externals for s in schedule_links.schedules)
        self._values: dict[BaseSchedule, float] = {}
        self._written_step: int | None = None
        self._guard = Guard()
        self._has_updated = False
        self._has_warned_of_rival = False
        # What has happened since the last update.
        self._load: _Load | None = None
        self._has_own_checkpoint = False
        # What a hook leaves for the one that follows it.
        self._is_dry_run = False
        self._had_state = True
        self._before_load: tuple[list[ParamGroup], bool, Any] | None = None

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
        self.rates = []
        for group, (rate_schedule, scale, others) in zip(groups, self.links.each):  # noqa: B905
            rate = values[rate_schedule] * scale
            self.rates.append(rate)
            links.write_rate(group, rate)
            for name in others:
                links.write(name, group, values[others[name]])

    def link_new_groups(self, optimizer: Any) -> None:
        """Catches up with groups that were added to an optimizer which does not tell of them."""
        groups = optimizer.param_groups
        del self.links.each[len(groups) :]
        for index in range(len(self.links.each), len(groups)):
            # `add_param_group` fills in the very objects that are in `defaults`.
            defaults = optimizer.defaults
            own = {k: v for k, v in groups[index].items() if v is not defaults.get(k)}
            self.links.link_added(groups[: index + 1], own, max(self.step, 0))

    def is_in_charge(self, optimizer: Any) -> bool:
        """Whether the rates are still ours. In a `SequentialLR`, they may be another part's."""
        if self.step < 0 or not self.rates:
            return False
        return all(
            getattr(group["lr"], "is_meta", False) or links.same(group["lr"], rate)
            for group, rate in zip(optimizer.param_groups, self.rates, strict=False)
        )

    def follow_updates(self, optimizer: Any, *, resumes: bool) -> None:
        """Makes the updates move the step. If it `resumes`, that starts from those already made."""
        self.is_auto = True
        record = saving.take_record(optimizer.param_groups)
        if resumes:
            updates = record.updates
            if updates is None:
                updates = saving.updates_in_state(optimizer)
            self.step = updates or 0
            saving.restore_plateaus(self.links.followed, record.plateaus)
        self._reserve_record(optimizer)
        self.write(optimizer)

    # Around an update.

    def before_update(self, optimizer: Any) -> None:
        """Makes sure that the update applies this step's values, and warns of what is amiss."""
        self._had_state = bool(optimizer.state)
        self._is_dry_run = not self._had_state and void_steps.is_dry_run(optimizer)
        if self._is_dry_run:
            return
        if optimizer.param_groups[0].get("capturable"):
            self._refuse_capture()
        if self._load is not None:
            self._warn_of_partial_load(optimizer, self._load)
        if not self._has_updated and self.step == 0:
            warn_if_used_before(self.links.followed)
        self._load = None
        self._has_own_checkpoint = False
        self._has_updated = True

        if self.is_auto:
            if self._may_be_overwritten(optimizer) or self._is_stale(optimizer):
                self.write(optimizer)
            return
        if self._is_stale(optimizer) and self.is_in_charge(optimizer):
            self.write(optimizer)
        if self._guard.is_off_pace(self.step, void_steps.overflow_of(optimizer)):
            if self.is_in_charge(optimizer):
                warnings.warn(self._guard.warning(), stacklevel=2)
            else:
                self._guard.reset()

    def after_update(self, optimizer: Any) -> None:
        """Counts the update, if it was one."""
        if self._is_dry_run:
            if getattr(optimizer, "state_starts_at_zero", False):
                void_steps.forget_dry_run(optimizer)
            return
        made_state = not self._had_state and bool(optimizer.state)
        # Reading the overflow waits for the GPU, so it is read only where it matters.
        if (self.is_auto or made_state) and void_steps.overflow_of(optimizer):
            if made_state:
                # Fused SGD allocates its momentum in the first step, and fills it unless skipped.
                optimizer.state.clear()
        elif self.is_auto:
            self.step += 1
            if self.looks_ahead:
                self.write(optimizer)

    def _is_stale(self, optimizer: Any) -> bool:
        if self._written_step != self.step or len(optimizer.param_groups) != len(self.links.each):
            return True
        if not self.can_change_by_itself or self.step < 0:
            return False
        return any(schedule(self.step) != value for schedule, value in self._values.items())

    def _may_be_overwritten(self, optimizer: Any) -> bool:
        """Whether something else may have set a rate. It warns once, if something has."""
        for group, rate in zip(optimizer.param_groups, self.rates):  # noqa: B905
            held = group["lr"]
            if held is rate:
                continue
            if not getattr(held, "is_cpu", True):
                return True  # Writing it again is quicker than reading it.
            if not links.same(held, rate):
                if not self._has_warned_of_rival:
                    warnings.warn(
                        f"Something has set the rate to {float(held):.6g}, and the schedule's "
                        f"{rate:.6g} replaces it. Remove any other scheduler of this optimizer.",
                        stacklevel=2,
                    )
                self._has_warned_of_rival = True
                return True
        return False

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
            for name in link.others:
                raise ConfigError(
                    f"A CUDA graph would freeze the scheduled {name}. Only the rate can follow a "
                    f"schedule there: set optimizer.{name} to a number."
                )

    # Checkpoints.

    def save_into(self, optimizer: Any, state_dict: dict[str, Any]) -> None:
        """Adds the step and the state of any `DevBased` to an optimizer's `state_dict`."""
        self.link_new_groups(optimizer)
        saved_groups = state_dict["param_groups"]
        for group in saved_groups:
            if isinstance(group["lr"], torch.Tensor):
                group["lr"] = group["lr"].clone()  # The live one goes on changing.
        # `torch.distributed.checkpoint` demands of a checkpoint every key that a fresh optimizer
        # saves. A manual scheduler can resume without these, so it does not ask for them.
        if self.is_auto or self.step > 0:
            record = saving.Record(self.step, saving.plateaus_of(self.links.followed))
            saving.put_record(saved_groups, record)

    def before_load(self, optimizer: Any, state_dict: Mapping[str, Any]) -> None:
        """Keeps what PyTorch is about to replace, for `after_load`."""
        self.link_new_groups(optimizer)
        is_in_charge = self.is_auto or self.is_in_charge(optimizer)
        self._before_load = optimizer.param_groups, is_in_charge, state_dict.get("plateaus")

    def after_load(self, optimizer: Any) -> None:
        """Goes on from an optimizer's checkpoint, with the schedules of the code."""
        assert self._before_load is not None
        old_groups, was_in_charge, plateaus_of_0_1 = self._before_load
        self._before_load = None
        groups = optimizer.param_groups
        record = saving.take_record(groups)
        saved_groups = [{**group, "lr": float(group["lr"])} for group in groups]
        saving.keep_from_code(old_groups, groups)
        self._guard.reset()
        if not was_in_charge:
            return
        updates = record.updates
        if updates is None and not self._has_own_checkpoint:
            updates = saving.updates_in_state(optimizer)
        missing = []
        if self.is_auto:
            self._reserve_record(optimizer)
            if updates is not None:
                self.step = updates
            # In 0.1.0, LARS and LAMB saved their schedule's state beside the groups.
            plateaus = record.plateaus or {"learning_rate": plateaus_of_0_1 or []}
            missing = saving.restore_plateaus(self.links.followed, plateaus)
        self._load = _Load(updates, saved_groups, missing)
        self.write(optimizer)

    def resume(self, optimizer: Any, step: int, *, in_charge: bool) -> None:
        """Goes on from a scheduler's checkpoint, which says whether it was `in_charge`."""
        self.step = step
        self._has_own_checkpoint = True
        self._guard.reset()
        if in_charge or self.is_auto:
            self.write(optimizer)
            return
        self.rates = []
        if self._load is not None:
            # The optimizer was loaded first, and its values were the other scheduler's after all.
            saved = zip(optimizer.param_groups, self._load.groups, self.links.each, strict=False)
            for group, saved_group, link in saved:
                links.write_rate(group, saved_group["lr"])
                for name in link.others:
                    links.write(name, group, links.read(name, saved_group))

    def _reserve_record(self, optimizer: Any) -> None:
        has_plateaus = bool(saving.stateful(self.links.followed))
        saving.reserve_record(optimizer.param_groups, has_plateaus)

    def _warn_of_partial_load(self, optimizer: Any, load: _Load) -> None:
        """Only now is it certain that the scheduler's state is not going to be loaded too."""
        if self._has_own_checkpoint:
            return
        saving.warn_of_missing_plateaus(load.missing_plateaus)
        saved_rates = [group["lr"] for group in load.groups]
        if load.updates == self.step:
            if self.looks_ahead:
                saving.warn_of_other_rates(self.step, saved_rates, self.rates)
            return
        if load.updates is not None:
            if self.is_auto:
                return  # The user has set the step since.
            problem = f"was saved after {load.updates} updates"
            cure = """load the scheduler's state too, or pass stepping="auto\""""
        else:
            has_our_rates = all(map(links.same, saved_rates, self.rates))
            if self.step > 0 or (has_our_rates and not optimizer.state):
                return
            problem = "does not say how many updates it has had"
            cure = "load the scheduler's state too"
        warnings.warn(
            f"The optimizer's loaded state {problem}, and the schedule starts again at step "
            f"{self.step}. If this is a resume and no warm start, {cure}.",
            stacklevel=2,
        )
