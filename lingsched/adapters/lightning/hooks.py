"""The callback that gives a plan its evaluations, and keeps the trainer from clipping too."""

import warnings
from types import ModuleType
from typing import Any

from lingsched.adapters.torch import Scheduler
from lingsched.errors import ConfigError, suggest
from lingsched.optim.evaluations import stateful
from lingsched.plan import Plan

# Several processes read a history file together, and each time they must wait for one another.
_BATCHES_BETWEEN_READS = 50


class Hooks:
    """What a plan needs of a trainer while it fits. Afterwards the trainer is as it was."""

    def __init__(self, plan: Plan, scheduler: Scheduler, monitor: str | None) -> None:
        self._plan = plan
        self._scheduler = scheduler
        self._monitor = monitor
        self._dev_based = stateful(plan.require_optimizer().followed)
        self._callback: Any = None
        self._replaced_clip: float | None = None
        self._batches = 0
        self._has_saved_in_batch = False
        self._has_warned_of_save = False

    def attach(self, lightning: ModuleType, module: Any) -> None:
        """Joins the module's trainer, in place of the hooks of any earlier call."""
        trainer = module.trainer
        for callback in trainer.callbacks:
            if hasattr(callback, "plan_hooks"):
                callback.plan_hooks.detach(trainer)
        # A class of our own would have to choose one of the two packages as its base.
        self._callback = lightning.callbacks.LambdaCallback(
            on_train_batch_start=self._start_batch,
            on_save_checkpoint=self._note_save,
            on_validation_end=self._observe,
            on_train_end=self._warn_of_early_end,
            on_exception=self.detach,
            teardown=self.detach,
        )
        self._callback.plan_hooks = self
        # It comes first, so that whatever saves after a validation saves the effect of it too.
        trainer.callbacks = [self._callback, *trainer.callbacks]
        if self._plan.require_optimizer().clip_norm is not None:
            self._take_over_clipping(lightning, module)

    def detach(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        """Leaves the trainer, and gives it back its own clipping."""
        trainer.callbacks = [other for other in trainer.callbacks if other is not self._callback]
        if self._replaced_clip is not None:
            trainer.gradient_clip_val = self._replaced_clip

    def _take_over_clipping(self, lightning: ModuleType, module: Any) -> None:
        trainer = module.trainer
        clip_norm = self._plan.require_optimizer().clip_norm
        ours = f"The plan's clip_norm of {clip_norm:g}"
        if trainer.gradient_clip_val:
            self._replaced_clip = trainer.gradient_clip_val
            trainer.gradient_clip_val = None
            warnings.warn(
                f"{ours} replaces the trainer's gradient_clip_val of {self._replaced_clip:g}. "
                "Remove one of them.",
                stacklevel=4,
            )
        usual_hook = lightning.LightningModule.configure_gradient_clipping
        if clip_norm and type(module).configure_gradient_clipping is not usual_hook:
            warnings.warn(
                f"{ours} applies after the module's own configure_gradient_clipping. If that "
                "clips too, remove one of them.",
                stacklevel=4,
            )

    def _start_batch(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if self._monitor is None and self._batches % _BATCHES_BETWEEN_READS == 0:
            # Another program writes the history, and all processes must agree on what it holds.
            for schedule in self._dev_based.values():
                schedule.Refresh()
        self._batches += 1
        self._has_saved_in_batch = False

    def _note_save(self, trainer: Any, module: Any, checkpoint: Any) -> None:
        self._has_saved_in_batch = True

    def _observe(self, trainer: Any, module: Any) -> None:
        is_real = trainer.state.fn == "fit" and not trainer.sanity_checking
        if self._monitor is None or not self._dev_based or not is_real:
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
        if self._has_saved_in_batch and not self._has_warned_of_save:
            self._has_warned_of_save = True
            warnings.warn(
                f"The checkpoint of step {trainer.global_step:,} was saved before that step's "
                "validation. Lightning skips that validation on resume, so the DevBased would miss "
                "it. Save after each validation instead: give ModelCheckpoint neither "
                "every_n_train_steps nor train_time_interval, and set val_check_interval.",
                stacklevel=2,
            )

    def _warn_of_early_end(self, trainer: Any, module: Any) -> None:
        """Only the end shows that a stream has run dry, or that a manual loop steps too seldom."""
        planned = self._plan.total_steps
        is_meant = trainer.should_stop or trainer.fast_dev_run
        # This count includes any update that was skipped for an overflow.
        if planned is not None and trainer.global_step < planned and not is_meant:
            warnings.warn(
                f"The trainer has ended after {trainer.global_step:,} updates, and the plan has "
                f"{planned:,}. Change run.length, or the trainer's max_epochs or max_steps.",
                stacklevel=2,
            )
