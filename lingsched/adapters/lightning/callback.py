"""The callback that checks a plan against the trainer, logs its values and feeds it metrics."""

import functools
import warnings
from types import ModuleType
from typing import Any

from lingsched.adapters import summary, trainer_facts
from lingsched.adapters.lightning import progress
from lingsched.adapters.lightning.facts import collect_facts
from lingsched.adapters.torch import Scheduler
from lingsched.errors import ConfigError, suggest
from lingsched.optim.evaluations import stateful
from lingsched.plan import Plan


class PlanCallback:
    """Receives a trainer's events during one `fit`, and then removes itself."""

    def __init__(self, plan: Plan, scheduler: Scheduler, monitor: str | None) -> None:
        self._plan = plan
        self._scheduler = scheduler
        self._dev_based = stateful(plan.require_optimizer().followed)
        self._monitor = monitor if self._dev_based else None
        self._callback: Any = None
        self._trainer_clip_val: float | None = None
        self._step_at_batch_start = 0

    def attach(self, lightning: ModuleType, trainer: Any) -> None:
        """Adds this callback to the trainer, replacing that of any earlier call."""
        for callback in trainer.callbacks:
            if hasattr(callback, "plan_callback"):
                callback.plan_callback.detach(trainer)
        # A subclass of `Callback` would be tied to one of the two Lightning packages.
        self._callback = lightning.callbacks.LambdaCallback(
            on_train_start=self._on_train_start,
            on_train_batch_start=self._on_train_batch_start,
            on_train_batch_end=self._on_train_batch_end,
            on_validation_end=self._on_validation_end,
            on_train_end=self._on_train_end,
            on_exception=self.detach,
            teardown=self.detach,
        )
        self._callback.plan_callback = self
        # It runs first, so that a checkpoint saved after a validation includes that metric.
        trainer.callbacks = [self._callback, *trainer.callbacks]
        clip_norm = self._plan.require_optimizer().clip_norm
        if clip_norm is not None and trainer.gradient_clip_val:
            self._trainer_clip_val = trainer.gradient_clip_val
            trainer.gradient_clip_val = None
            warnings.warn(
                f"The plan's clip_norm of {clip_norm:g} replaces the trainer's gradient_clip_val "
                f"of {self._trainer_clip_val:g}. Remove one of them.",
                stacklevel=3,
            )

    def detach(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        """Removes this callback, and restores the trainer's `gradient_clip_val`."""
        trainer.callbacks = [other for other in trainer.callbacks if other is not self._callback]
        if self._trainer_clip_val is not None:
            trainer.gradient_clip_val = self._trainer_clip_val

    def _on_train_start(self, trainer: Any, module: Any) -> None:
        """Checks the plan against the trainer, now that any checkpoint has been restored."""
        # The facts are collected again, since FSDP reads its checkpoint only after set-up.
        facts = collect_facts(module, self._plan.params)
        trainer_facts.check(self._plan, facts, self._scheduler.last_epoch)
        if trainer.is_global_zero:
            summary.report(self._plan)
        progress.repair_resume(trainer, needs_validation=self._monitor is not None)
        engine = getattr(trainer.strategy, "deepspeed_engine", None)
        if engine is not None and module.automatic_optimization:
            # Lightning has already divided the loss by the number of accumulated batches. Dividing
            # again would shrink the gradients that `clip_norm`, `epsilon` and SGD's rate apply to.
            engine.backward = functools.partial(engine.backward, scale_wrt_gas=False)

    def _on_train_batch_start(self, trainer: Any, *args: Any) -> None:
        self._step_at_batch_start = self._scheduler.last_epoch

    def _on_train_batch_end(self, trainer: Any, *args: Any) -> None:
        """Logs each schedule's applied value, every `log_every_n_steps` updates."""
        # Not Lightning's own step, which also counts the updates skipped for an overflow.
        step = self._scheduler.last_epoch
        interval = trainer.log_every_n_steps
        if not interval or step // interval == self._step_at_batch_start // interval:
            return
        # A metric of the module's own keeps its name.
        own = trainer.callback_metrics
        values = {name: v for name, v in self._scheduler.applied().items() if name not in own}
        if values:
            for logger in trainer.loggers:
                logger.log_metrics(values, step=step - 1)

    def _on_validation_end(self, trainer: Any, module: Any) -> None:
        """Passes the monitored metric to any `DevBased`."""
        is_training = trainer.state.fn == "fit" and not trainer.sanity_checking
        if self._monitor is None or not is_training:
            return
        logged = trainer.callback_metrics
        if self._monitor not in logged:
            advice = f": {suggest(self._monitor, logged)}" if logged else ""
            raise ConfigError(
                f"is {self._monitor!r}, which validation has not logged. Log it with self.log in "
                f"validation_step, or name another metric{advice}",
                "monitor",
            )
        self._scheduler.observe(logged[self._monitor])

    def _on_train_end(self, trainer: Any, module: Any) -> None:
        """Warns of a short run. With a stream or manual optimization, only the end reveals one."""
        planned = self._plan.total_steps
        is_intended = trainer.should_stop or trainer.fast_dev_run
        # `global_step` includes any update that was skipped for an overflow.
        if planned is not None and trainer.global_step < planned and not is_intended:
            warnings.warn(
                f"The trainer has ended after {trainer.global_step:,} updates, and the plan has "
                f"{planned:,}. Change run.length, or the trainer's max_epochs or max_steps.",
                stacklevel=2,
            )
