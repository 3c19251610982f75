"""An `LRScheduler` that follows a schedule, or all of a plan's."""

import warnings
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, Literal

import torch

from lingsched.adapters.torch import checkpoints, hooks, saving, under_accelerate
from lingsched.adapters.torch.driver import Driver
from lingsched.adapters.torch.links import Links
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.optim import evaluations
from lingsched.schedule import BaseSchedule, checks

Stepping = Literal["manual", "auto"]

_Setter = SimpleNamespace  # A scheduler that 0.1.0 pickled names this, and needs nothing of it.


class Scheduler(torch.optim.lr_scheduler.LRScheduler):
    """Makes any PyTorch optimizer follow a schedule, or all of a plan's.

    The first update uses step 0. The schedule's value is the rate itself, not a multiple of the
    optimizer's. On resume, the step comes from the checkpoint and the schedule from the code.

    A parameter group's `lr_scale` multiplies its rate. A group that is added later follows the
    schedules from its first update, and keeps any `weight_decay` of its own.

    Args:
        optimizer: Its own rates are replaced. One that is a tensor is filled in place.
        schedule: An instantiated schedule for the rate, or a plan. A plan's `learning_rate`,
            `weight_decay`, `momentum`, `beta1` and `beta2` each drive that value, in the groups
            that have it.
        scales: What to multiply the rate by, with one number for each parameter group. It replaces
            their `lr_scale`.
        last_epoch: As in PyTorch's own schedulers: the next update uses step `last_epoch + 1`.
        stepping: With `"auto"`, each of the optimizer's real updates moves the schedule on, `step`
            does nothing, and the optimizer's state is enough to resume from. With `"manual"`, call
            `step()` once after each `optimizer.step()`. It warns if you do not.

    Raises:
        ConfigError: A schedule is not instantiated, or drives a value that the optimizer lacks;
            `scales` is not as long as the optimizer's groups; or the plan has `optimizer.groups`,
            and the optimizer is not the plan's.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.0), limit=(4, 1.0)).Instantiate()
    >>> sgd = torch.optim.SGD([{"params": torch.zeros(1)}, {"params": torch.zeros(1)}])
    >>> scheduler = Scheduler(sgd, warmup, scales=[1, 0.1], stepping="auto")
    >>> sgd.step()
    >>> scheduler.get_last_lr()
    [0.25, 0.025]
    """

    def __init__(
        self,
        optimizer: Any,
        schedule: BaseSchedule | Mapping[str, BaseSchedule],
        scales: Iterable[float] | None = None,
        last_epoch: int = -1,
        stepping: Stepping = "manual",
    ) -> None:
        self._is_constructed = False
        self._stepped = _unwrapped(optimizer)
        _check_stepping(stepping, self._stepped)
        under_accelerate.reveal_observe()
        groups = optimizer.param_groups
        if scales is not None:
            scales = [float(scale) for scale in scales]
            checks.require_same_length("scales", scales, "the optimizer's groups", groups)
        for group in groups:
            if "initial_lr" not in group:
                group["initial_lr"] = float(group["lr"])
        links = Links(schedule)
        links.link_all(self._stepped, scales)
        self._driver = Driver(links)

        earlier = hooks.driver_of(self._stepped)
        if earlier is not None and earlier.is_auto:
            warnings.warn("This scheduler replaces the optimizer's own schedule.", stacklevel=2)
        self._attach()
        super().__init__(optimizer, last_epoch)
        self._is_constructed = True
        if stepping == "auto":
            self._driver.follow_updates(self._stepped, resumes=last_epoch == -1)
        decay = links.each[0].others.get("weight_decay") or links.followed.get("weight_decay")
        if decay is not None and "weight_decay" in optimizer.defaults:
            # This tells an added group's own decay of 0 from a default of 0.
            optimizer.defaults["weight_decay"] = decay(self.last_epoch)

    @property
    def last_epoch(self) -> int:
        """The step of the next update."""
        return self._driver.step

    @last_epoch.setter
    def last_epoch(self, step: int) -> None:
        # A `SequentialLR` winds each of its parts back to -1.
        if step < 0 and self._driver.is_auto:
            raise ConfigError(
                'stepping="auto" follows every update, so it cannot be a part of a SequentialLR. '
                'Pass stepping="manual", or join the parts in one Piecewise schedule.'
            )
        self._driver.place(step, by_user=self._is_constructed)

    @property
    def _last_lr(self) -> list[float]:
        return self.get_last_lr()

    @_last_lr.setter
    def _last_lr(self, rates: Any) -> None:
        """PyTorch sets this after writing the rates, which the driver knows already."""

    def get_lr(self) -> list[float]:
        """Computes each group's rate at the current step."""
        self._driver.link_new_groups(self._stepped)
        pairs = zip(self._driver.links.each, self._stepped.param_groups, strict=True)
        return [link.rate(self.last_epoch) * link.scale(group) for link, group in pairs]

    def get_last_lr(self) -> list[float]:
        """The rate that the next update will apply in each group."""
        return self.get_lr()

    def step(self, epoch: int | None = None) -> None:
        """Moves on by one step, and writes that step's values. With `"auto"` it does nothing.

        Args:
            epoch: A step to jump to instead. PyTorch deprecates this argument.

        Raises:
            ConfigError: `epoch` is not an int. A metric goes to `observe`.
        """
        if epoch is not None and not isinstance(epoch, int):
            raise ConfigError("step() takes no metric. Give it to observe(metric).")
        driver = self._driver
        if driver.is_auto:
            driver.ignore_step()
            return
        if epoch is None and self._step_count > 1:
            self._step_count += 1
            driver.step += 1
            driver.write(self._stepped)
        else:  # PyTorch warns here of calls in the wrong order.
            super().step(epoch)
            self._take_over()

    def _update_lr(self, epoch: int | None = None) -> None:
        """A `SequentialLR` calls this, and not `step`, when this part's turn comes."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._take_over()

    def observe(self, metric: Any) -> None:
        """Gives an evaluation to any `DevBased` in the schedules. The next update feels any drop.

        With `torch.distributed`, every process must call it, and the mean of their metrics counts.

        Args:
            metric: The result for the weights as they are now, as a number or a tensor.
        """
        driver = self._driver
        evaluations.observe(driver.links.followed, max(self.last_epoch, 0), float(metric))
        if driver.is_auto or driver.is_in_charge(self._stepped):
            driver.write(self._stepped)

    def state_dict(self) -> dict[str, Any]:
        """The step, the rates and the state of any `DevBased`, for a checkpoint.

        They are plain numbers, which `torch.load` reads with `weights_only=True`. There are no
        rates if those of the optimizer are another scheduler's.
        """
        driver = self._driver
        is_in_charge = driver.is_auto or driver.is_in_charge(self._stepped)
        return {
            "last_epoch": self.last_epoch,
            "_last_lr": self.get_lr() if is_in_charge else [],
            "plateaus": saving.plateaus_of(driver.links.followed),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resumes at a checkpoint's step. The optimizer's state may be loaded before or after.

        It warns if this schedule gives another rate at that step than the checkpoint's did, or if
        the checkpoint has no state for a `DevBased`.

        Args:
            state_dict: What `state_dict()` gave, here or in one of PyTorch's own schedulers.
        """
        driver = self._driver
        step = int(state_dict["last_epoch"])
        saved_rates = state_dict.get("_last_lr")
        was_in_charge = step >= 0 and saved_rates != []
        missing = saving.restore_plateaus(driver.links.followed, state_dict.get("plateaus", {}))
        saving.warn_of_missing_plateaus(missing)
        self._step_count = step + 1
        checkpoints.resume(driver, self._stepped, step, in_charge=was_in_charge)
        if was_in_charge:
            self._attach()
            saving.warn_of_other_rates(step, saved_rates or (), driver.rates)

    def __getstate__(self) -> dict[str, Any]:
        # A copy could no longer tell an added group's own values from the defaults.
        self._driver.link_new_groups(self._stepped)
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_driver" in state:
            self.__dict__.update(state)
            self._attach()
        else:  # It is from 0.1.0.
            scales = None
            if state["_scales"]:
                count = len(state["optimizer"].param_groups)
                scales = [state["_scales"].get(index, 1) for index in range(count)]
            last_epoch = state["last_epoch"] - 1
            Scheduler.__init__(self, state["optimizer"], state["_schedules"], scales, last_epoch)
        # PyTorch's check of the order of the first calls does not survive a copy, and would warn.
        self._step_count = max(self._step_count, 2)

    def _take_over(self) -> None:
        self._attach()
        self._driver.write(self._stepped)

    def _attach(self) -> None:
        if _has_hooks(self._stepped):
            hooks.attach(self._driver, self._stepped)


def _has_hooks(optimizer: Any) -> bool:
    """A wrapper that never calls `Optimizer.__init__` has no tables to register hooks in."""
    return "_optimizer_state_dict_post_hooks" in vars(optimizer)


def _unwrapped(optimizer: Any) -> Any:
    """The optimizer that makes the updates, inside any wrappers of accelerate or Lightning."""
    while not _has_hooks(optimizer) and hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    return optimizer


def _check_stepping(stepping: str, optimizer: Any) -> None:
    with error_path("stepping"):
        if stepping not in ("manual", "auto"):
            raise InvalidValueError('"manual" or "auto"', stepping)
        if stepping == "auto" and not _has_hooks(optimizer):
            raise ConfigError(
                f'cannot be "auto", since {type(optimizer).__name__} does not tell of its updates. '
                'Pass the optimizer that it wraps, or stepping="manual"'
            )
