"""Overrides the methods of a `Trainer` that a plan takes over, and receives its events."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers

from lingsched import limits
from lingsched._io import files
from lingsched.adapters import summary, trainer_facts
from lingsched.adapters.torch import deepspeed_engine
from lingsched.adapters.torch.for_trainers import TrainerScheduler
from lingsched.adapters.transformers import arguments
from lingsched.errors import ConfigError, error_source, join, suggest
from lingsched.optim import evaluations
from lingsched.plan import Plan
from lingsched.plan.file_format import saving, yaml_parser
from lingsched.plan.file_format.saving import PLAN_FILE
from lingsched.plan.history import RECORD_FILE, CheckpointRecord, Stretch

_SETTINGS = {
    "length": "max_steps or num_train_epochs",
    "steps_per_epoch": "dataset or batch size",
    "batch_size": "per_device_train_batch_size or gradient_accumulation_steps",
    "accumulate": "gradient_accumulation_steps",
}


class _Scheduler(TrainerScheduler):
    """Holds the warnings from loading a checkpoint, which the Trainer would discard."""

    held_warnings: Sequence[warnings.WarningMessage] = ()

    def load_state_dict(self, state_dict: Any) -> None:
        with warnings.catch_warnings(record=True) as self.held_warnings:
            warnings.simplefilter("always")
            super().load_state_dict(state_dict)


class PlanCallback(transformers.TrainerCallback):
    """Stands in for some of a trainer's methods, and receives its events.

    Attributes:
        users_optimizer: The optimizer that the trainer was given, if the plan drives only its rate.
    """

    def __init__(self, trainer: Any, plan: Plan | Plan.Params) -> None:
        self._trainer = trainer
        self._given = plan
        params = plan.params if isinstance(plan, Plan) else plan
        self._attached_arguments = arguments.replaced(trainer.args, params)
        self.users_optimizer = trainer.optimizer if params.optimizer is None else None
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
        settings = _SETTINGS
        if trainer._train_batch_size != args.train_batch_size and not args.auto_find_batch_size:
            # On a resume, version 4 ignores the argument.
            settings = settings | {"batch_size": "train_batch_size in trainer_state.json"}
        self._facts = trainer_facts.TrainerFacts(
            length=length,
            steps_per_epoch=steps_per_epoch if has_epochs else None,
            batch_size=batch_size,
            accumulate=args.gradient_accumulation_steps,
            settings=settings,
        )
        plan = self._plan = trainer_facts.complete(self._given, self._facts)
        _check_evaluations(plan, args)
        self._can_save_plan = _can_be_saved(plan)
        arguments.refuse_changed(args, plan.params, self._attached_arguments)
        if plan.optimizer is not None and plan.optimizer.clip_norm is not None:
            args.max_grad_norm = plan.optimizer.clip_norm
        if trainer.is_deepspeed_enabled:
            config = arguments.deepspeed_config(trainer)
            config["gradient_clipping"] = args.max_grad_norm
            deepspeed_engine.prepare_config(config, clip_norm=None)
        trainer.optimizer = self.users_optimizer
        trainer.lr_scheduler = None
        return values

    def create_optimizer(self, model: Any = None) -> Any:
        """Builds the plan's optimizer for the weights of `model`, or else of the trainer's."""
        trainer = self._trainer
        section = self._completed_plan().optimizer
        if section is None:
            arguments.refuse_updates_in_backward(trainer.args)
            return type(trainer).create_optimizer(trainer, *([] if model is None else [model]))
        if trainer.optimizer is None:
            model = trainer.model if model is None else model
            trainer.optimizer = arguments.planned_optimizer(trainer, section, model)
        return trainer.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        """Builds the plan's scheduler, and resumes it. The plan already has its length."""
        trainer = self._trainer
        if trainer.lr_scheduler is None:
            optimizer = trainer.optimizer if optimizer is None else optimizer
            plan = self._completed_plan()
            scales = None
            if plan.optimizer is None:
                scales = _relative_rates(optimizer, trainer.args.learning_rate)
            # The trainer asks for the rate to log after the update.
            scheduler = _Scheduler(
                optimizer, plan, num_training_steps, scales=scales, looks_ahead=False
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
            # The trainer gives the first group's rate, which may have a scale or another schedule.
            logs.update(applied | logs | {"learning_rate": self._sections_rate(applied)})
            # The trainer counts an update that a GradScaler skips, and the schedules do not.
            skipped = trainer.state.global_step - trainer.lr_scheduler.last_epoch
            if skipped > 0 or trainer.accelerator.scaler is not None:
                logs["skipped_updates"] = skipped
        type(trainer).log(trainer, logs, *args, **kwargs)

    def _sections_rate(self, applied: dict[str, float]) -> float:
        section = self._completed_plan().optimizer
        if section is None:
            return applied["learning_rate"]
        name = section.schedule_names.get("learning_rate")
        return float(section.values["learning_rate"](0)) if name is None else applied[name]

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
        if not scheduler.has_loaded_state:  # The trainer saves it together with the optimizer's.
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
        followed = trainer_facts.followed(self._completed_plan()).values()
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
        if not evaluations.stateful(trainer_facts.followed(self._completed_plan())):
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


def _relative_rates(optimizer: Any, learning_rate: float) -> list[float] | None:
    """Returns the groups' multiples of the trainer's `learning_rate`, as LoRA+ has, or None."""
    rates = [float(group.get("initial_lr", group["lr"]) or 0) for group in optimizer.param_groups]
    if len(set(rates)) == 1 or learning_rate not in rates:
        return None
    return [rate / learning_rate for rate in rates]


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
    for name, schedule in trainer_facts.followed(plan).items():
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
