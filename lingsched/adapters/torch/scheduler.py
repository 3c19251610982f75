"""An `LRScheduler` that follows a schedule, or all of a plan's."""

import warnings
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, Literal

import torch

from lingsched.adapters.torch import bindings, checkpoint, deepspeed_engine, hooks, migration
from lingsched.adapters.torch import stepping as modes
from lingsched.adapters.torch.controller import Controller, Stepping
from lingsched.adapters.torch.param_groups import PLAN_GROUP
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.optim import evaluations
from lingsched.plan import Plan, refuse_unconverted
from lingsched.plan.history import CheckpointRecord, PlanHistory
from lingsched.schedule import BaseSchedule, checks

SteppingName = Literal["manual", "auto"]

_Setter = SimpleNamespace  # A scheduler that 0.1.0 pickled names this, and needs nothing of it.


class Scheduler(torch.optim.lr_scheduler.LRScheduler):
    """Makes any PyTorch optimizer follow a schedule, or all of a plan's.

    The first update uses step 0. The schedule's value is the rate itself, not a multiple of the
    optimizer's. It advances with each real update, however often you call `step()`.

    A parameter group's `lr_scale` multiplies its rate. A group that is added later follows the
    schedules from its first update, and keeps any `weight_decay` of its own.

    Args:
        optimizer: Its own rates are replaced. One that is a tensor is filled in place.
        schedule: An instantiated schedule for the rate, or a plan. A plan's `learning_rate`,
            `weight_decay`, `momentum`, `beta1` and `beta2` each drive that value, in the groups
            that have it.
        scales: What to multiply the rate by, with one number for each parameter group. It replaces
            their `lr_scale`. It is required if the groups have different rates of their own.
        last_epoch: As in PyTorch's own schedulers: the next update uses step `last_epoch + 1`.
        stepping: By default the schedule follows the optimizer's updates, and it is an error to
            call `step()` once per epoch or to add another scheduler. Where updates cannot be
            followed, as in a `SequentialLR`, it follows `step()`. `"auto"` always follows the
            updates, and `"manual"` always follows `step()`.

    Raises:
        ConfigError: A schedule is not instantiated, or drives a value that the optimizer lacks;
            `scales` is missing or has the wrong length; or the optimizer is not the plan's, and the
            plan has groups, clipping or a setting that the optimizer lacks.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.0), limit=(4, 1.0)).Instantiate()
    >>> sgd = torch.optim.SGD([{"params": torch.zeros(1)}, {"params": torch.zeros(1)}])
    >>> scheduler = Scheduler(sgd, warmup, scales=[1, 0.1])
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
        stepping: SteppingName | None = None,
    ) -> None:
        self._is_constructed = False
        self._stepped = inner = _unwrapped(optimizer)
        groups = inner.param_groups
        if any(group.get("lr") is None for group in groups):
            raise ConfigError(
                f"{type(inner).__name__} has no lr, so it chooses its own rate. Build it with any "
                "lr, and for Adafactor also with relative_step=False."
            )
        if scales is not None:
            scales = [float(scale) for scale in scales]
            checks.require_same_length("scales", scales, "the optimizer's groups", groups)
        # A scheduler leaves both marks, and a checkpoint keeps only the first.
        was_loaded = "initial_lr" in groups[0] and not hasattr(inner.step, "_wrapped_by_lr_sched")
        initial_rates = [group.get("initial_lr") or float(group["lr"]) for group in groups]
        earlier = hooks.controller_of(inner)
        if scales is None and earlier is not None and len(set(earlier.bindings.scales)) > 1:
            raise ConfigError(
                f"must be given, since the last scheduler had {earlier.bindings.scales}",
                "scales",
            )
        self._controller = controller = _new_controller(inner, schedule, scales, stepping)

        if earlier is not None and type(earlier.stepping) is modes.Auto:
            warnings.warn("This scheduler replaces the optimizer's own schedule.", stacklevel=2)
        record = checkpoint.take_record(groups, {})
        for group, rate in zip(groups, initial_rates, strict=True):
            group.setdefault("initial_lr", rate)
        hooks.reveal_methods_to_accelerate()
        super().__init__(optimizer, last_epoch)
        self._is_constructed = True
        checkpoint.reserve_group_keys(controller, groups)
        if controller.stepping.follows_updates and earlier is None:
            self._resume_loaded_state(record, last_epoch, was_loaded=was_loaded)

        followed = controller.bindings.followed
        decay = controller.bindings.each[0].others.get("weight_decay", followed.get("weight_decay"))
        if decay is not None and "weight_decay" in inner.defaults:
            # This tells an added group's own decay of 0 from a default of 0.
            inner.defaults["weight_decay"] = decay(self.last_epoch)

    def _resume_loaded_state(
        self, record: CheckpointRecord, last_epoch: int, *, was_loaded: bool
    ) -> None:
        """Continues from a state that the optimizer has loaded before this scheduler was made."""
        controller, inner = self._controller, self._stepped
        if record.updates is not None:
            checkpoint.load_record(controller, record, inner.state, inner.param_groups)
            if last_epoch != -1:
                self.last_epoch = last_epoch + 1
            controller.write(inner)
            return
        # `last_epoch` gives the step, but not the state of a `DevBased`.
        lacks_step = last_epoch == -1 and bool(inner.state)
        lacks_state = last_epoch >= 0 and bool(evaluations.stateful(controller.bindings.followed))
        if was_loaded and (lacks_step or lacks_state):
            controller.begin_load().problem = "was loaded before the scheduler was made"

    @property
    def last_epoch(self) -> int:
        """The step of the next update."""
        return self._controller.step

    @last_epoch.setter
    def last_epoch(self, step: int) -> None:
        controller = self._controller
        if self._is_constructed:
            # A `SequentialLR` winds each of its parts back to -1.
            if step < 0 and type(controller.stepping) is modes.Auto:
                raise ConfigError(
                    'stepping="auto" follows every update, so it cannot be a part of a '
                    "SequentialLR. Remove the argument."
                )
            if step < 0 and controller.stepping.follows_updates:
                controller.stepping = modes.Manual()
            if controller.stepping.follows_updates:
                controller.stepping.reset()
            if controller.pending is not None:
                controller.pending.is_step_set = True
            controller.history.rewind(step)
        controller.step = step

    @property
    def _last_lr(self) -> list[float]:
        return self.get_last_lr()

    @_last_lr.setter
    def _last_lr(self, rates: Any) -> None:
        """PyTorch sets this after writing the rates, which the controller knows already."""

    def get_lr(self) -> list[float]:
        """Computes each group's rate at the current step."""
        controller = self._controller
        controller.sync_groups(self._stepped)
        values = controller.evaluate(self.last_epoch)
        pairs = zip(controller.bindings.each, self._stepped.param_groups, strict=True)
        return [values[binding.rate] * binding.scale(group) for binding, group in pairs]

    def get_last_lr(self) -> list[float]:
        """Returns the rate that the next update will apply in each group."""
        return self.get_lr()

    def applied(self) -> dict[str, float]:
        """Returns each schedule's value in the last update, by name, before any group's scale.

        Before the first update, these are the values that it will apply.
        """
        controller = self._controller
        values = controller.evaluate(max(self.last_epoch - 1, 0)) | controller.applied
        return {name: values[schedule] for name, schedule in controller.bindings.followed.items()}

    def step(self, epoch: int | None = None) -> None:
        """Advances the schedule by one step, unless it follows the optimizer's updates.

        Args:
            epoch: A step to jump to instead. PyTorch deprecates this argument.

        Raises:
            ConfigError: `epoch` is not an int, since a metric goes to `observe`. With the default
                `stepping`: five or more updates have passed since the last call, `epoch` is not
                the current step, or another scheduler has taken over.
        """
        controller = self._controller
        if epoch is not None and not isinstance(epoch, int):
            raise ConfigError("step() takes no metric. Give it to observe(metric).")
        if controller.is_mid_update:
            controller.finish_engine_update(self._stepped)
        if self._is_constructed and controller.stepping.follows_updates:
            if controller.pending is not None:
                deepspeed_engine.refuse_replaced_optimizer()
            is_usual = epoch is None and self._stepped._controller is controller
            if not is_usual and type(controller.stepping) is modes.Default:
                self._check_intent(epoch)
            controller.stepping.on_scheduler_step(controller, self._stepped)
        elif epoch is None and self._step_count > 1:
            self._step_count += 1
            controller.stepping.on_scheduler_step(controller, self._stepped)
        else:  # PyTorch warns here of calls in the wrong order.
            super().step(epoch)
            self._take_over()

    def _check_intent(self, epoch: int | None) -> None:
        if self._stepped._controller is not self._controller:
            raise modes.competing_scheduler_error("A newer scheduler has been attached")
        # A loop may pass the number of the update that it has just made, or of the next.
        if epoch is not None and epoch not in (self.last_epoch - 1, self.last_epoch):
            raise ConfigError(
                f"step({epoch}) is called at step {self.last_epoch:,}, but the schedule follows "
                'the optimizer\'s updates. Set scheduler.last_epoch, or pass stepping="manual".'
            )

    def _update_lr(self, epoch: int | None = None) -> None:
        """A `SequentialLR` calls this, and not `step`, when this part's turn comes."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._take_over()

    def observe(self, metric: Any) -> None:
        """Passes an evaluation to any `DevBased` in the schedules. A drop affects the next update.

        With `torch.distributed`, every process must call it, and the mean of their metrics counts.

        Args:
            metric: The result for the weights as they are now, as a number or a tensor.
        """
        controller = self._controller
        evaluations.observe(controller.bindings.followed, max(self.last_epoch, 0), float(metric))
        if controller.owns_rates(self._stepped):
            controller.write(self._stepped)

    def state_dict(self) -> dict[str, Any]:
        """Returns the step, the plan and the state of any `DevBased`, for a checkpoint.

        It holds only numbers and text, which `torch.load` reads with `weights_only=True`.
        """
        owns_rates = self._controller.owns_rates(self._stepped)
        return checkpoint.save_scheduler(self._controller, self.get_lr() if owns_rates else [])

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resumes at a checkpoint's step. The optimizer's state may be loaded before or after.

        If you have edited a schedule or a setting, the edit applies from that step, with a warning.

        Args:
            state_dict: What `state_dict()` returned, here or in one of PyTorch's own schedulers.

        Raises:
            ConfigError: The run's length or batch size has changed, and that would move the steps
                already trained. The message has the `lingsched branch` command to use instead.
        """
        owned_rates = checkpoint.load_scheduler(self._controller, self._stepped, state_dict)
        self._step_count = self.last_epoch + 1
        if owned_rates:
            hooks.attach(self._controller, self._stepped)

    def __getstate__(self) -> dict[str, Any]:
        # A copy could no longer tell an added group's own values from the defaults.
        self._controller.sync_groups(self._stepped)
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migration.upgrade_state(state)
        if "_controller" in state:
            self.__dict__.update(state)
            hooks.attach(self._controller, self._stepped)
        else:
            Scheduler.__init__(self, **migration.scheduler_arguments(state))
        # PyTorch's check of the order of the first calls does not survive a copy, and would warn.
        self._step_count = max(self._step_count, 2)

    def _take_over(self) -> None:
        hooks.attach(self._controller, self._stepped)
        self._controller.write(self._stepped)


def _new_controller(
    optimizer: Any,
    source: BaseSchedule | Mapping[str, BaseSchedule],
    scales: list[float] | None,
    stepping: str | None,
) -> Controller:
    groups = optimizer.param_groups
    bound = bindings.Bindings(source)
    bound.bind_all(groups, scales)
    is_planned = getattr(optimizer, "is_built_from_plan", False)
    if PLAN_GROUP not in groups[0] and not is_planned:
        bound.check_own_optimizer(groups, has_record=checkpoint.has_record(groups))
    plan = source if isinstance(source, Plan) else None
    if plan is not None:
        refuse_unconverted(plan.params)
    accumulate = 1
    if plan is not None and plan.optimizer is not None:
        accumulate = plan.optimizer.accumulate
        if not is_planned:
            bindings.require_fixed_settings(plan, groups)
            bound.own_section = plan.optimizer
    mode = _choose_stepping(stepping, optimizer)
    controller = Controller(bound, mode, PlanHistory(bound.followed, plan), accumulate)
    if is_planned and plan is not None and plan.optimizer is not None:
        controller.plan = plan
    return controller


def _unwrapped(optimizer: Any) -> Any:
    """Returns the optimizer that makes the updates, inside accelerate's or Lightning's wrapper."""
    while not hooks.has_hooks(optimizer) and hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    return optimizer


def _choose_stepping(name: str | None, optimizer: Any) -> Stepping:
    with error_path("stepping"):
        if name not in (None, "manual", "auto"):
            raise InvalidValueError('"manual" or "auto"', name)
        if name == "auto" and not hooks.has_hooks(optimizer):
            raise ConfigError(
                f'cannot be "auto", since {type(optimizer).__name__} does not report its updates. '
                "Pass the optimizer that it wraps, or remove the argument"
            )
    if name == "manual" or not hooks.has_hooks(optimizer):
        return modes.Manual()
    return modes.Auto() if name == "auto" else modes.Default()
