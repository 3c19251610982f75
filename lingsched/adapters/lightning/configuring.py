"""Builds a plan's optimizer for a module, and refuses a trainer that cannot follow the plan."""

import sys
import warnings
from types import ModuleType
from typing import Any

from lingsched.adapters.lightning.facts import facts_of
from lingsched.adapters.lightning.hooks import Hooks
from lingsched.adapters.torch import Scheduler, building
from lingsched.adapters.trainer_facts import check, complete, require_plan
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.optim.evaluations import stateful
from lingsched.plan import Plan

# Why each of these callbacks cannot be used, and what to do instead.
_REFUSED_CALLBACKS = {
    "GradientAccumulationScheduler": (
        "it changes the number of updates in an epoch. Use Trainer(accumulate_grad_batches=)"
    ),
    "StochasticWeightAveraging": (
        "it puts a schedule of its own in the plan's place. Use WeightAveraging"
    ),
    "BackboneFinetuning": (
        "it sets rates of its own. Give the backbone an lr_scale in optimizer.groups, and unfreeze "
        "it with requires_grad_()"
    ),
    "LearningRateFinder": (
        "the plan would overrule the rates that it tries. Call Tuner(trainer).lr_find before fit"
    ),
    "BatchSizeFinder": (
        "it changes the batch size after the plan has taken it. "
        "Call Tuner(trainer).scale_batch_size before fit"
    ),
}


def configure_optimizers(
    module: Any, plan: Plan | Plan.Params, monitor: str | None = None
) -> dict[str, Any]:
    """Builds a plan's optimizer for a `LightningModule`. Return it from the method of this name.

    The schedules follow the optimizer's real updates, and are saved in Lightning's checkpoints.
    The trainer accumulates. The plan's `clip_norm`, if set, replaces its `gradient_clip_val`.

    Args:
        module: The `LightningModule`. The optimizer gets all its weights, and leaves alone those
            that are frozen, for as long as they are.
        plan: A plan with an `optimizer` section, or its Params. Params take from the trainer the
            length, the steps per epoch and the batch size that they lack, if the trainer knows.
        monitor: The name under which validation logs the metric for any `DevBased`. It gets it
            after each validation of `fit`, but for the sanity check. Only a `DevBased` with a
            `logdir`, whose history another program writes, can do without.

    Returns:
        The `optimizer` and its `lr_scheduler`, in Lightning's form.

    Raises:
        ConfigError: The plan and the trainer disagree on a fact; a `DevBased` has no `monitor` or
            no validation; or the strategy or a callback cannot follow a plan. `fit` raises it
            later if a validation has not logged `monitor`.
    """
    lightning = _package_of(module)
    trainer = module.trainer
    params = require_plan(plan)
    _refuse_unsupported(lightning, trainer)
    facts = facts_of(module, params)
    plan = complete(plan, facts)
    check(plan, facts, step=0)
    weights = module.named_parameters()
    if any(_is_from_tuner(callback) for callback in trainer.callbacks):
        # These are trials, which set their own rates. The real `fit` calls this function anew.
        section = plan.require_optimizer()
        return {"optimizer": building.unscheduled(section, weights, options={})}
    _check_monitor(trainer, plan, monitor)
    _warn_of_plan_in_checkpoints(module)
    # `LearningRateMonitor` keeps the rates that it reads, and a tensor would go on changing there.
    optimizer, scheduler = building.optimizer(plan, weights, tensor_rate=False, stepping="auto")
    _join_run_under_way(trainer, scheduler)
    Hooks(plan, scheduler, monitor).attach(lightning, module)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def _package_of(module: Any) -> ModuleType:
    for name in ("lightning.pytorch", "pytorch_lightning"):
        package = sys.modules.get(name)
        if package is None or not isinstance(module, package.LightningModule):
            continue
        # The public `trainer` raises where there is none, and is a stand-in under Fabric.
        if module._trainer is None:
            raise ConfigError(
                "has no Trainer. Leave this call to Trainer.fit, or use "
                "lingsched.adapters.torch.optimizer in a loop of your own",
                "module",
            )
        return package
    with error_path("module"):
        raise InvalidValueError("a LightningModule", type(module).__name__)


def _refuse_unsupported(lightning: ModuleType, trainer: Any) -> None:
    if isinstance(trainer.strategy, lightning.strategies.DeepSpeedStrategy):
        raise ConfigError(
            "DeepSpeedStrategy cannot be used with a plan: it takes over the optimizer, its "
            "clipping and its checkpoints. Use another strategy, such as ddp."
        )
    for callback in trainer.callbacks:
        for name, reason in _REFUSED_CALLBACKS.items():
            is_refused = isinstance(callback, getattr(lightning.callbacks, name))
            if is_refused and not _is_from_tuner(callback):
                raise ConfigError(f"The callback {name} cannot be used with a plan: {reason}.")


def _is_from_tuner(callback: Any) -> bool:
    """Whether this is a finder that a `Tuner` has added, and that ends `fit` after its trials."""
    return bool(getattr(callback, "_early_exit", False))


def _check_monitor(trainer: Any, plan: Plan, monitor: str | None) -> None:
    for name, schedule in stateful(plan.require_optimizer().followed).items():
        if monitor is None and not all(tracker.reads_files for _, tracker in schedule.Trackers()):
            raise ConfigError(
                "has a DevBased, which needs a metric. Pass the name under which validation logs "
                'it, as in monitor="val_loss"',
                f"schedules.{name}",
            )
        if monitor is not None and not trainer.enable_validation:
            raise ConfigError(
                f"has a DevBased, but the trainer does not validate, so {monitor} would never "
                "reach it. It needs a validation_step, a loader, and limit_val_batches above 0",
                f"schedules.{name}",
            )


def _warn_of_plan_in_checkpoints(module: Any) -> None:
    for name, value in module.hparams.items():
        if isinstance(value, Plan | Plan.Params):
            warnings.warn(
                f"The module saves {name} as a hyperparameter, so its checkpoints will not load "
                f'with weights_only=True. Call save_hyperparameters(ignore="{name}"), or give the '
                "module the path of the config.",
                stacklevel=3,
            )


def _join_run_under_way(trainer: Any, scheduler: Scheduler) -> None:
    """A trainer that is used again counts on towards its limits, so the plan must count on too."""
    step = trainer.global_step
    if step == 0:
        return
    scheduler.load_state_dict({"last_epoch": step, "plateaus": scheduler.state_dict()["plateaus"]})
    if trainer.ckpt_path is None:
        warnings.warn(
            f"This trainer has made {step:,} updates, so the plan goes on from there, with a new "
            "optimizer. To resume, pass ckpt_path. To start again, make a new Trainer.",
            stacklevel=3,
        )
