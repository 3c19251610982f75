"""Makes the `Trainer` of transformers follow a plan."""

import copy
import dataclasses
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers

from lingsched import limits
from lingsched._io import files
from lingsched.adapters import summary, trainer_facts
from lingsched.adapters.torch.for_trainers import TrainerScheduler, model_optimizer
from lingsched.errors import ConfigError, InvalidValueError, error_path, error_source, join, suggest
from lingsched.optim import evaluations
from lingsched.plan import Plan
from lingsched.plan.file_format import saving, yaml_parser
from lingsched.plan.history import RECORD_FILE, CheckpointRecord, Stretch

__all__ = ["PLAN_FILE", "attach"]

PLAN_FILE = saving.PLAN_FILE
"""The name of the config that is saved beside each checkpoint's `training_args.bin`."""

_SETTINGS = {
    "length": "max_steps or num_train_epochs",
    "steps_per_epoch": "dataset or batch size",
    "batch_size": "per_device_train_batch_size or gradient_accumulation_steps",
    "accumulate": "gradient_accumulation_steps",
}
# The training arguments whose work a plan takes over.
_REPLACED = (
    "learning_rate",
    "lr_scheduler_type",
    "lr_scheduler_kwargs",
    "warmup_steps",
    "warmup_ratio",
    "optim",
    "optim_args",
    "weight_decay",
    "adam_beta1",
    "adam_beta2",
    "adam_epsilon",
)
# These choose only between PyTorch's ways of computing, which the plan's Adam follows.
_PLAIN_ADAMW = ("adamw_torch", "adamw_torch_fused")


def attach(trainer: Any, plan: Plan | Plan.Params) -> None:
    """Makes `trainer.train()` follow a plan: its optimizer, its groups and its schedules.

    Each evaluation during training reaches any `DevBased`, with `metric_for_best_model` or else the
    loss. The logs get each schedule's applied value, and each checkpoint gets the plan, as
    `lingsched.yaml`. The plan's `clip_norm`, if it is set, becomes the `max_grad_norm`.

    Args:
        trainer: A `transformers.Trainer`, or one of a subclass.
        plan: A plan with an `optimizer` section, or its Params. Params take the length, the steps
            per epoch and the batch size from the trainer, as far as they do not state them.

    Raises:
        ConfigError: The plan has no `optimizer` section, or the trainer uses DeepSpeed. Before its
            first update, `train` raises one if the plan and the trainer disagree on a fact; if a
            resume would move the steps already trained; or if an argument that the plan replaces
            has changed since this call, as `learning_rate` does in a `hyperparameter_search`.
    """
    if not isinstance(trainer, transformers.Trainer):
        with error_path("trainer"):
            raise InvalidValueError("a transformers.Trainer", trainer)
    params = trainer_facts.require_plan(plan)
    if trainer.is_deepspeed_enabled or trainer.args.deepspeed:
        raise ConfigError(
            "This trainer hands its optimizer to DeepSpeed, which a plan cannot drive. Remove "
            "`deepspeed` from its arguments, and shard with FSDP instead."
        )
    callback = PlanCallback(trainer, plan if isinstance(plan, Plan) else params)
    if trainer.pop_callback(PlanCallback) is not None:
        trainer.optimizer = trainer.lr_scheduler = None  # They are the earlier plan's.
    _warn_of_replaced(trainer, params)
    trainer.add_callback(callback)
    # These are the methods that a subclass would override.
    trainer.train = callback.train
    trainer.set_initial_training_values = callback.set_initial_training_values
    trainer.create_optimizer = callback.create_optimizer
    trainer.create_scheduler = callback.create_scheduler
    trainer.save_model = callback.save_model
    trainer.log = callback.log


def _replaced_names(args: Any, clip_norm: float | None) -> list[str]:
    """The training arguments that have no effect under a plan with this `clip_norm`."""
    names = list(_REPLACED)
    if clip_norm not in (None, args.max_grad_norm):
        names.append("max_grad_norm")
    return names


def _setting(name: str, value: Any) -> str:
    """An argument as a user writes it, and so an enum by its value."""
    return f"{name}={getattr(value, 'value', value)}"


def _refuse_changed(args: Any, attached: dict[str, Any], clip_norm: float | None) -> None:
    """Raises if a replaced argument is no longer as it was when the plan was `attached`."""
    changed = []
    for name in _replaced_names(args, clip_norm):
        value = getattr(args, name, None)
        if value != attached[name] and value not in _PLAIN_ADAMW:
            changed.append(_setting(name, value))
    if changed:
        raise ConfigError(
            f"The trainer has been given {', '.join(changed)} since attach(), but the plan "
            "replaces that. Change the plan instead, and attach it again."
        )


def _warn_of_replaced(trainer: Any, params: Any) -> None:
    """Warns of what the user has set on the trainer, and the plan now decides."""
    args = trainer.args
    defaults = {field.name: field.default for field in dataclasses.fields(args)}
    replaced = []
    for name in _replaced_names(args, params.optimizer.clip_norm):
        value = getattr(args, name, None)
        is_set = value not in (None, {}) and value != defaults[name]
        if is_set and value not in _PLAIN_ADAMW:
            replaced.append(_setting(name, value))
    given = trainer.optimizer, trainer.lr_scheduler, trainer.optimizer_cls_and_kwargs
    is_overridden = any(
        getattr(type(trainer), method) is not getattr(transformers.Trainer, method)
        for method in ("create_optimizer", "create_scheduler")
    )
    if is_overridden or any(part is not None for part in given):
        replaced.append("own optimizer or scheduler")
    if replaced:
        warnings.warn(
            f"The plan replaces the trainer's {', '.join(replaced)}. What you still want of "
            "that belongs in the plan.",
            stacklevel=3,
        )


class _Scheduler(TrainerScheduler):
    """Holds the warnings from loading a checkpoint, which the Trainer would discard."""

    held_warnings: Sequence[warnings.WarningMessage] = ()

    def load_state_dict(self, state_dict: Any) -> None:
        with warnings.catch_warnings(record=True) as self.held_warnings:
            warnings.simplefilter("always")
            super().load_state_dict(state_dict)


class PlanCallback(transformers.TrainerCallback):
    """Overrides some of a trainer's methods, and receives its events."""

    def __init__(self, trainer: Any, plan: Plan | Plan.Params) -> None:
        self._trainer = trainer
        self._given = plan
        self._attached_arguments = {
            name: copy.deepcopy(getattr(trainer.args, name, None))
            for name in (*_REPLACED, "max_grad_norm")
        }
        # Each call of `train` sets the rest again.
        self._checkpoint: str | None = None
        self._plan: Plan | None = None
        self._facts: trainer_facts.TrainerFacts | None = None
        self._can_save_plan = False
        self._is_training = False
        self._due_at: int | None = None
        self._observed_at: int | None = None
        self._unmatched_metrics: list[str] = []

    # The trainer's methods.

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Trains, and then restores the limit for clipping, since trainers may share arguments."""
        trainer = self._trainer
        self._checkpoint = resume_from_checkpoint or None
        if resume_from_checkpoint is True:
            self._checkpoint = transformers.trainer_utils.get_last_checkpoint(
                trainer.args.output_dir
            )
        own_limit = trainer.args.max_grad_norm
        try:
            return type(trainer).train(trainer, resume_from_checkpoint, *args, **kwargs)
        finally:
            trainer.args.max_grad_norm = own_limit
            self._is_training = False

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any) -> Any:
        """Completes the plan with the run, which the trainer computes here at the start."""
        trainer = self._trainer
        values = type(trainer).set_initial_training_values(trainer, args, dataloader, *more)
        steps_per_epoch = values[1]
        length = values[-1]
        has_epochs = transformers.trainer_utils.has_length(dataloader)
        # Before version 5, the trainer passes the size of a whole batch as a further argument.
        batch_size = more[0] if more else trainer.get_total_train_batch_size(args)
        self._facts = trainer_facts.TrainerFacts(
            length=length,
            steps_per_epoch=steps_per_epoch if has_epochs else None,
            batch_size=batch_size,
            accumulate=args.gradient_accumulation_steps,
            settings=_SETTINGS,
        )
        plan = self._plan = trainer_facts.complete(self._given, self._facts)
        _check_evaluations(plan, args)
        self._can_save_plan = _can_be_saved(plan)
        clip_norm = plan.require_optimizer().clip_norm
        _refuse_changed(args, self._attached_arguments, clip_norm)
        if clip_norm is not None:
            args.max_grad_norm = clip_norm
        trainer.optimizer = None
        trainer.lr_scheduler = None
        return values

    def create_optimizer(self, model: Any = None) -> Any:
        """Builds the plan's optimizer for the weights of `model`, or else of the trainer's."""
        trainer = self._trainer
        if trainer.optimizer is None:
            model = trainer.model if model is None else model
            section = copy.copy(self._completed_plan().require_optimizer())
            section.clip_norm = None  # The trainer clips, which it does correctly under FSDP too.
            has_adam = any(each.name in ("adam", "adamw") for each in [section, *section.groups])
            is_fused = has_adam and trainer.args.optim == "adamw_torch_fused"
            options = {"fused": True} if is_fused else {}
            trainer.optimizer = model_optimizer(section, model, options, skips_frozen=True)
        return trainer.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        """Builds the plan's scheduler, and resumes it. The plan already has its length."""
        trainer = self._trainer
        if trainer.lr_scheduler is None:
            optimizer = trainer.optimizer if optimizer is None else optimizer
            # The trainer asks for the rate to log after the update.
            scheduler = _Scheduler(
                optimizer, self._completed_plan(), num_training_steps, looks_ahead=False
            )
            if self._checkpoint is not None:
                scheduler.resume(*_read_record(Path(self._checkpoint)))
            trainer.lr_scheduler = scheduler
        return trainer.lr_scheduler

    def save_model(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        """Saves as the trainer does, and adds the plan and the schedules' state to `output_dir`."""
        trainer = self._trainer
        # First, since the trainer may go on to upload the folder.
        if isinstance(trainer.lr_scheduler, TrainerScheduler) and trainer.args.should_save:
            folder = Path(output_dir or trainer.args.output_dir)
            with files.replacing(folder / RECORD_FILE) as scratch:
                scratch.write_text(trainer.lr_scheduler.record().to_text())
            if self._can_save_plan:
                saving.save(self._completed_plan().params, folder / PLAN_FILE)
        type(trainer).save_model(trainer, output_dir, *args, **kwargs)

    def log(self, logs: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        """Logs as the trainer does, with each schedule's applied value beside the rate."""
        trainer = self._trainer
        if self._is_training and "learning_rate" in logs:
            applied = trainer.lr_scheduler.applied()
            section = self._completed_plan().require_optimizer()
            # The trainer gives the first group's rate, which may have a scale or another schedule.
            name = section.schedule_names.get("learning_rate")
            rate = section.values["learning_rate"](0) if name is None else applied[name]
            logs.update(applied | logs | {"learning_rate": rate})
            # The trainer counts an update that a GradScaler skips, and the schedules do not.
            skipped = trainer.state.global_step - trainer.lr_scheduler.last_epoch
            if skipped > 0 or trainer.accelerator.scaler is not None:
                logs["skipped_updates"] = skipped
        type(trainer).log(trainer, logs, *args, **kwargs)

    def _completed_plan(self) -> Plan:
        if self._plan is None:
            raise ConfigError("A plan's optimizer is made when training begins. Call train().")
        return self._plan

    # The trainer's events.

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Checks the plan against the trainer, now that any checkpoint has given the step."""
        assert self._facts is not None
        scheduler = self._trainer.lr_scheduler
        trainer_facts.check(self._completed_plan(), self._facts, scheduler.last_epoch)
        if state.is_world_process_zero:
            summary.report(self._completed_plan())
        self._is_training = True
        self._due_at = None
        self._observed_at = None
        self._unmatched_metrics = []
        if state.global_step == 0:
            return
        for held in scheduler.held_warnings:
            warnings.warn(held.message, stacklevel=2)
        if not scheduler.has_loaded_optimizer:
            warnings.warn(
                "The checkpoint has no optimizer, as with save_only_model. The schedules go on "
                f"from step {scheduler.last_epoch}, but the moments start afresh, "
                f"as does any DevBased if it has no {RECORD_FILE}.",
                stacklevel=2,
            )
        if self._lacks_epochs_evaluation(args, state):
            self._trainer.evaluate()
        # An unbroken run would not have had the further one of `eval_on_start`.
        self._observed_at = state.global_step

    def _lacks_epochs_evaluation(self, args: Any, state: Any) -> bool:
        """Whether the checkpoint is of an epoch's last step, from before its evaluation."""
        epoch = self._facts and self._facts.steps_per_epoch
        if args.eval_strategy != "epoch" or not epoch or state.global_step % epoch != 0:
            return False
        if state.global_step / epoch < (args.eval_delay or 0):
            return False
        step = self._trainer.lr_scheduler.last_epoch
        followed = self._completed_plan().require_optimizer().followed.values()
        trackers = [tracker for schedule in followed for _, tracker in schedule.Trackers()]
        return any(tracker.state.last_step < step for tracker in trackers)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Takes note of an evaluation that is the trainer's own, and not some callback's."""
        if control.should_evaluate:
            self._due_at = state.global_step

    on_epoch_end = on_step_end

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Gives the watched metric to any `DevBased`, once for a step."""
        if not self._is_training or state.global_step == self._observed_at:
            return
        if not evaluations.stateful(self._completed_plan().require_optimizer().followed):
            return
        metrics = kwargs["metrics"]
        name = _watched_metric(args)
        if name in metrics:
            self._trainer.lr_scheduler.observe(metrics[name])
            self._observed_at = state.global_step
            self._unmatched_metrics = []
        elif state.global_step == self._due_at:
            # Each of several datasets is an event of its own, and a later one may have it.
            self._unmatched_metrics += [key for key in metrics if key.startswith("eval_")]

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Raises a `ConfigError` if the last evaluation lacked the watched metric."""
        if self._unmatched_metrics:
            name = _watched_metric(args)
            raise ConfigError(
                f"must name the metric for the plan's DevBased, since the evaluation has no "
                f"{name}: {suggest(name, self._unmatched_metrics)}",
                "metric_for_best_model",
            )

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """From now on an evaluation is the user's own, and none of the schedule's business."""
        self._is_training = False


def _read_record(folder: Path) -> tuple[CheckpointRecord, str | None]:
    """Returns a checkpoint's record, and the path of its config if it has one."""
    config_file = os.fspath(folder / PLAN_FILE) if (folder / PLAN_FILE).exists() else None
    if (folder / RECORD_FILE).exists():
        text = files.read_text(folder / RECORD_FILE, limits.FILE_BYTES)
        with error_source(os.fspath(folder / RECORD_FILE)):
            return CheckpointRecord.from_text(text), config_file
    # It is from 0.2.0, which saved only the config, or from a trainer without a plan.
    step = transformers.TrainerState.load_from_json(folder / "trainer_state.json").global_step
    if config_file is None:
        return CheckpointRecord(step), None
    document = yaml_parser.parse(files.read_text(config_file, limits.CONFIG_BYTES), config_file)
    return CheckpointRecord(step, plans=[Stretch(0, document.data)]), config_file


def _watched_metric(args: Any) -> str:
    return "eval_" + (args.metric_for_best_model or "loss").removeprefix("eval_")


def _check_evaluations(plan: Plan, args: Any) -> None:
    """Raises if a `DevBased` would get no metric, or would take it the wrong way up."""
    lower_is_better = not (args.metric_for_best_model and args.greater_is_better)
    for name, schedule in plan.require_optimizer().followed.items():
        for path, tracker in schedule.Trackers():
            place = join(f"schedules.{name}", path)
            if args.eval_strategy == "no":
                if not tracker.reads_files:
                    raise ConfigError(
                        "follows a dev metric, but the trainer never evaluates, so it would never "
                        "decay. Set the trainer's eval_strategy",
                        place,
                    )
            elif tracker.history.minimize != lower_is_better:
                better = "lower" if lower_is_better else "higher"
                raise ConfigError(
                    f"must be {str(lower_is_better).lower()}, since to the trainer a "
                    f"{better} {_watched_metric(args)} is better. "
                    "Set it, or change metric_for_best_model or greater_is_better",
                    f"{place}.metric_history.minimize",
                )


def _can_be_saved(plan: Plan) -> bool:
    """Whether a config can hold the plan. If not, it warns now, and not at the first checkpoint."""
    try:
        saving.to_text(plan.params)
    except ConfigError as error:
        warnings.warn(f"The checkpoints will have no {PLAN_FILE}: {error}", stacklevel=2)
        return False
    return True
