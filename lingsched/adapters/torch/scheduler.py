"""An `LRScheduler` that follows a schedule, or all of a plan's."""

import math
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from lingsched.errors import ConfigError
from lingsched.optim.settings import SCHEDULED
from lingsched.schedule import BaseSchedule, checks
from lingsched.schedule.base import require_schedule


class Scheduler(torch.optim.lr_scheduler.LRScheduler):
    """Makes any PyTorch optimizer follow a schedule, or all of a plan's.

    Call `step()` after each `optimizer.step()`. The first update uses step 0. The schedule's value
    is the rate itself, not a multiple of the optimizer's. On resume, the step comes from the
    checkpoint and the schedule from the code.

    Args:
        optimizer: Its own rates are replaced. One that is a tensor is filled in place.
        schedule: An instantiated schedule for the rate, or a plan. A plan's `learning_rate`,
            `weight_decay`, `momentum`, `beta1` and `beta2` each drive that value.
        scales: What to multiply the rate by, with one number for each parameter group.
        last_epoch: As in PyTorch's own schedulers: the next update uses step `last_epoch + 1`.

    Raises:
        ConfigError: A schedule is not instantiated, or drives a value that the optimizer lacks; or
            `scales` is not as long as the optimizer's groups.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.0), limit=(4, 1.0)).Instantiate()
    >>> sgd = torch.optim.SGD([{"params": torch.zeros(1)}, {"params": torch.zeros(1)}])
    >>> scheduler = Scheduler(sgd, warmup, scales=[1, 0.1])
    >>> sgd.step()
    >>> scheduler.step()
    >>> scheduler.get_last_lr()
    [0.25, 0.025]
    """

    def __init__(
        self,
        optimizer: Any,
        schedule: BaseSchedule | Mapping[str, BaseSchedule],
        scales: Sequence[float] | None = None,
        last_epoch: int = -1,
    ) -> None:
        named = schedule if isinstance(schedule, Mapping) else {"learning_rate": schedule}
        self._rate = require_schedule(named["learning_rate"])
        self._schedules = {
            name: require_schedule(named[name]) for name in SCHEDULED if name in named
        }
        groups = optimizer.param_groups
        if scales is not None:
            checks.paired("scales", scales, "the optimizer's groups", groups)
        elif len({float(group["lr"]) for group in groups}) > 1:
            message = "The groups' own rates differ, and will all be the schedule's. Pass scales=."
            warnings.warn(message, stacklevel=2)
        self._scales = dict(enumerate(map(float, scales or ())))
        self._setters = {n: _Setter(n, groups) for n in self._schedules if n != "learning_rate"}
        self._holders = [group["lr"] for group in groups]
        for group in groups:
            group.setdefault("initial_lr", float(group["lr"]))
        super().__init__(optimizer, last_epoch)

        # The optimizer's state brings the checkpoint's rate, and may be loaded after ours.
        optimizer.register_load_state_dict_post_hook(_weakly(self._restore))
        if any(s.curve.externals for s in self._schedules.values()):
            optimizer.register_step_pre_hook(torch.compiler.disable(_weakly(self._apply)))

    def get_lr(self) -> list[float]:
        """Computes each group's rate at the current step."""
        rate, scale = self._rate(self.last_epoch), self._scales.get
        return [rate * scale(index, 1) for index in range(len(self.optimizer.param_groups))]

    def get_last_lr(self) -> list[float]:
        """The rate that the next update will apply in each group."""
        return [float(rate) for rate in self._last_lr]

    def step(self, epoch: int | None = None) -> None:
        """Moves on by one step, and writes that step's values to the optimizer.

        Args:
            epoch: A step to jump to instead. PyTorch deprecates this argument.

        Raises:
            ConfigError: `epoch` is not an int. A metric goes to `observe`.
        """
        if epoch is not None and not isinstance(epoch, int):
            raise ConfigError("step() takes no metric. Give it to observe(metric).")
        if epoch is None and self._step_count > 1:
            self._step_count += 1
            self.last_epoch += 1
        else:  # PyTorch warns here of calls in the wrong order.
            super().step(epoch)
        self._apply()

    def observe(self, metric: Any) -> None:
        """Gives an evaluation to any `DevBased` in the schedules. The next update feels any drop.

        With `torch.distributed`, every process must call it, and the mean of their metrics counts.

        Args:
            metric: The result for the weights as they are now, as a number or a tensor.
        """
        for schedule in self._stateful().values():
            schedule.Observe(self.last_epoch, float(metric))
        self._apply()

    def state_dict(self) -> dict[str, Any]:
        """The step, the rates and the state of any `DevBased`, for a checkpoint.

        They are plain numbers, which `torch.load` reads with `weights_only=True`.
        """
        plateaus = {name: s.SaveState() for name, s in self._stateful().items()}
        return {"last_epoch": self.last_epoch, "_last_lr": self.get_lr(), "plateaus": plateaus}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resumes at a checkpoint's step. The optimizer's state may be loaded before or after.

        It warns if this schedule gives another rate at that step than the checkpoint's did, or if
        the checkpoint has no state for a `DevBased`.

        Args:
            state_dict: What `state_dict()` gave, here or in one of PyTorch's own schedulers.
        """
        self.last_epoch = int(state_dict["last_epoch"])
        self._step_count = self.last_epoch + 1
        for name, schedule in self._stateful().items():
            try:
                schedule.RestoreState(state_dict.get("plateaus", {}).get(name, []))
            except ConfigError:
                message = f"The checkpoint has no state for {name}'s DevBased, which starts afresh."
                warnings.warn(message, stacklevel=2)
        self._apply()
        for old, new in zip(state_dict.get("_last_lr", ()), self._last_lr, strict=False):
            if not math.isclose(old, new, rel_tol=1e-6):
                warnings.warn(
                    f"At step {self.last_epoch} the checkpoint's schedule gave {float(old):.6g}, "
                    f"and this one gives {new:.6g}. This one applies.",
                    stacklevel=2,
                )
                break

    def _stateful(self) -> dict[str, BaseSchedule]:
        return {name: s for name, s in self._schedules.items() if any(s.Trackers())}

    def _restore(self) -> None:
        """Puts back the tensors that compiled code knows."""
        for group, holder in zip(self.optimizer.param_groups, self._holders, strict=False):
            group["lr"] = holder
        self._apply()

    def _apply(self) -> None:
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], torch.Tensor) else rate
        for name, put in self._setters.items():
            put(self.optimizer.param_groups, self._schedules[name](self.last_epoch))


def _weakly(method: Callable[[], None]) -> Callable[..., None]:
    """A hook that lapses with its scheduler."""
    reference = weakref.WeakMethod(method)

    def hook(*_: Any) -> None:
        if alive := reference():
            alive()

    return hook


class _Setter:
    """Writes one named value to wherever the optimizer's groups keep it."""

    def __init__(self, name: str, groups: Sequence[dict[str, Any]]) -> None:
        spellings = {"momentum": "beta", "beta1": "betas", "beta2": "betas"}
        self._key = name if name in groups[0] else spellings.get(name, name)
        self._item = int(name == "beta2")
        if self._key not in groups[0]:
            raise ConfigError("is not used by this optimizer. Remove it", f"schedules.{name}")
        self._skipped = set()
        if name == "weight_decay":
            # Where some groups decay, those that do not are the excluded weights.
            is_split = any(group[name] or "decays" in group for group in groups)
            self._skipped = {i for i, group in enumerate(groups) if is_split and not group[name]}

    def __call__(self, groups: Sequence[dict[str, Any]], value: float) -> None:
        for index, group in enumerate(groups):
            if self._key == "betas":
                group["betas"] = tuple(
                    value if item == self._item else old for item, old in enumerate(group["betas"])
                )
            elif index not in self._skipped:
                group[self._key] = value
