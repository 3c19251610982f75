"""Builds a plan's optimizer for a module, and refuses a trainer that cannot follow the plan."""

import math
import sys
import warnings
from types import ModuleType
from typing import Any

from lingsched.adapters import trainer_facts, versions
from lingsched.adapters.lightning import progress
from lingsched.adapters.lightning.callback import PlanCallback
from lingsched.adapters.lightning.facts import collect_facts
from lingsched.adapters.torch import deepspeed_engine
from lingsched.adapters.torch.for_trainers import TrainerScheduler, model_optimizer
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.optim.evaluations import stateful
from lingsched.optim.factories import Factory
from lingsched.plan import Plan
from lingsched.plan.history import CheckpointRecord

# Why each of these callbacks cannot be used, and what to do instead.
_UNSUPPORTED_CALLBACKS = {
    "GradientAccumulationScheduler": (
        "it changes the number of updates in an epoch. Use Trainer(accumulate_grad_batches=)"
    ),
    "StochasticWeightAveraging": (
        "it replaces the plan's schedule with its own. Use WeightAveraging"
    ),
    "BackboneFinetuning": (
        "it sets its own rates. Give the backbone an lr_scale in optimizer.groups, and unfreeze "
        "it with requires_grad_()"
    ),
    "LearningRateFinder": (
        "the plan would override the rates that it tries. Call Tuner(trainer).lr_find before fit"
    ),
    "BatchSizeFinder": (
        "it changes the batch size after the plan has read it. "
        "Call Tuner(trainer).scale_batch_size before fit"
    ),
}


def configure_optimizers(
    module: Any,
    plan: Plan | Plan.Params,
    monitor: str | None = None,
    *,
    factory: Factory | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Builds a plan's optimizer for a `LightningModule`. Return it from the method of this name.

    The schedules follow the optimizer's real updates, are saved in Lightning's checkpoints, and are
    logged by name. The trainer accumulates. The plan's `clip_norm`, if set, replaces the trainer's
    `gradient_clip_val`.

    Args:
        module: The `LightningModule`. The optimizer gets all its weights, so a frozen weight starts
            training when it is unfrozen, except under DeepSpeed.
        plan: A plan with an `optimizer` section, or its Params. Params that lack the length, the
            steps per epoch or the batch size take them from the trainer, if it knows them.
        monitor: The name under which validation logs the metric for any `DevBased`. The metric is
            passed on after each validation in `fit`, except the sanity check. It is optional only
            for a `DevBased` with a `logdir`, whose history another program writes.
        factory: The class of a `custom` optimizer, or a function that builds one.
        **options: Further arguments for the optimizer, such as `fused`.

    Returns:
        The `optimizer` and its `lr_scheduler`, in Lightning's form.

    Raises:
        ConfigError: A `DevBased` has no `monitor` or no validation; or the strategy, a callback or
            the module's own clipping conflicts with the plan. Before its first update, `fit` raises
            one if the plan and the trainer disagree on a fact, or if a resume would move the steps
            already trained. It raises one later if a validation has not logged `monitor`.
    """
    lightning = _lightning_package(module)
    trainer = module.trainer
    params = trainer_facts.require_plan(plan)
    _refuse_unsupported(lightning, trainer)
    facts = collect_facts(module, params)
    plan = trainer_facts.complete(plan, facts)
    section = plan.require_optimizer()
    trained = list(module.parameters())
    if isinstance(trainer.strategy, lightning.strategies.DeepSpeedStrategy):
        _prepare_deepspeed(trainer, section.clip_norm)
        # ZeRO never trains a weight that was frozen at the start, and fails on a group of them.
        trained = [weight for weight in trained if weight.requires_grad]
    optimizer = model_optimizer(section, module, options, trained=trained, factory=factory)
    if any(_is_from_tuner(callback) for callback in trainer.callbacks):
        # A tuner's trials set their own rates. The real `fit` calls this function again.
        return {"optimizer": optimizer}
    _check_monitor(trainer, plan, monitor)
    _check_clipping(lightning, module, plan)
    _warn_of_plan_in_hparams(module)
    scheduler = TrainerScheduler(optimizer, plan, facts.length)
    if trainer.global_step > 0 and not progress.loaded_checkpoint(trainer):
        _continue_previous_run(trainer, plan, scheduler)
    PlanCallback(plan, scheduler, monitor).attach(lightning, trainer)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def _lightning_package(module: Any) -> ModuleType:
    for name in ("lightning.pytorch", "pytorch_lightning"):
        package = sys.modules.get(name)
        if package is None or not isinstance(module, package.LightningModule):
            continue
        versions.require(name.partition(".")[0])
        # The public `trainer` property raises if there is none, and is a shim under Fabric.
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
    for callback in trainer.callbacks:
        for name, reason in _UNSUPPORTED_CALLBACKS.items():
            is_unsupported = isinstance(callback, getattr(lightning.callbacks, name))
            if is_unsupported and not _is_from_tuner(callback):
                raise ConfigError(f"The callback {name} cannot be used with a plan: {reason}.")


def _prepare_deepspeed(trainer: Any, clip_norm: float | None) -> None:
    deepspeed_engine.prepare_config(
        trainer.strategy.config, clip_norm, trainer.gradient_clip_val or 0
    )
    batches, accumulate = trainer.num_training_batches, trainer.accumulate_grad_batches
    if batches < math.inf and batches % accumulate != 0:
        raise ConfigError(
            f"An epoch has {batches:,} batches, which accumulate_grad_batches={accumulate} does "
            "not divide. DeepSpeed would carry the rest into the next epoch, and make updates that "
            f"Lightning does not count. Set limit_train_batches={batches - batches % accumulate}."
        )


def _is_from_tuner(callback: Any) -> bool:
    """Returns whether a `Tuner` has added this finder, which then ends `fit` after its trials."""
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


def _check_clipping(lightning: ModuleType, module: Any, plan: Plan) -> None:
    default_hook = lightning.LightningModule.configure_gradient_clipping
    is_overridden = type(module).configure_gradient_clipping is not default_hook
    # Under manual optimization, Lightning never calls the hook.
    if plan.require_optimizer().clip_norm and is_overridden and module.automatic_optimization:
        raise ConfigError(
            "is set, and the module overrides configure_gradient_clipping, so the gradients may be "
            "clipped twice. Remove one of them. Code that only reads the gradients can move to "
            "on_before_optimizer_step",
            "optimizer.clip_norm",
        )


def _warn_of_plan_in_hparams(module: Any) -> None:
    for name, value in module.hparams.items():
        if isinstance(value, Plan | Plan.Params):
            warnings.warn(
                f"The module saves {name} as a hyperparameter, so its checkpoints will not load "
                f'with weights_only=True. Call save_hyperparameters(ignore="{name}"), or give the '
                "module the path of the config.",
                stacklevel=3,
            )


def _continue_previous_run(trainer: Any, plan: Plan, scheduler: TrainerScheduler) -> None:
    """A reused trainer keeps its `global_step`, so the plan resumes as if from a checkpoint."""
    record = CheckpointRecord(trainer.global_step)
    for config in trainer.lr_scheduler_configs:
        if isinstance(config.scheduler, TrainerScheduler):
            record = config.scheduler.record()
    # No optimizer state is carried over, so a switch to another optimizer is allowed here.
    name = plan.require_optimizer().name
    if record.plans and record.plans[-1].config["optimizer"]["name"] != name:
        record = record._replace(plans=())
    scheduler.resume(record)
    warnings.warn(
        f"This trainer has made {trainer.global_step:,} updates, so the plan goes on from there, "
        "with a new optimizer. To resume, pass ckpt_path. To start again, make a new Trainer.",
        stacklevel=3,
    )
