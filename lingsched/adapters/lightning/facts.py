"""Collects a Lightning trainer's run length, epoch length and batch size, where they are known."""

import math
import warnings
from typing import Any

import torch

from lingsched.adapters.lightning import progress
from lingsched.adapters.trainer_facts import TrainerFacts
from lingsched.plan import Plan

_NO_LIMIT = -1  # As the trainer's `max_steps` or `max_epochs`.
_FAST_DEV_RUN_LENGTH = 1_000_000  # Long enough to hold any warm-up.

# The trainer's arguments that decide each fact.
_SETTINGS = {
    "length": "max_epochs or max_steps",
    "steps_per_epoch": "data, limit_train_batches or accumulate_grad_batches",
    "batch_size": "DataLoader's batch_size, devices or accumulate_grad_batches",
    "accumulate": "accumulate_grad_batches, which needs automatic optimization",
}


def collect_facts(module: Any, params: Plan.Params) -> TrainerFacts:
    """Returns the facts of the module's trainer, for the plan with these Params."""
    trainer = module.trainer
    accumulate = trainer.accumulate_grad_batches
    if not module.automatic_optimization:
        # Only the module's own code knows how often it steps.
        return TrainerFacts(None, None, None, accumulate, _SETTINGS)
    steps_per_epoch = None
    batch_size = None
    # A reloaded loader may have a different length or batch size in each epoch.
    if not trainer.reload_dataloaders_every_n_epochs:
        batches, examples = _measure_loader(trainer)
        if 0 < batches < math.inf:
            # Lightning also steps after an epoch's last, incomplete accumulation.
            steps_per_epoch = math.ceil(batches / accumulate)
        if examples is not None:
            batch_size = examples * accumulate * _replica_count(trainer)
    length = _length(trainer, steps_per_epoch)
    if trainer.fast_dev_run:
        # The run is cut short on purpose, so its length is no mismatch with the plan.
        length = None
        if params.run.length is None:
            length = _FAST_DEV_RUN_LENGTH
            warnings.warn(
                f"A fast_dev_run hides the run's length, so the plan is given {length:,} updates. "
                "For its real rates, set run.length.",
                stacklevel=3,
            )
        if params.run.steps_per_epoch is not None or params.run.examples_per_epoch is not None:
            steps_per_epoch = None
    return TrainerFacts(length, steps_per_epoch, batch_size, accumulate, _SETTINGS)


def _length(trainer: Any, steps_per_epoch: int | None) -> int | None:
    """Returns the final step. Unlike `estimated_stepping_batches`, it is None if unknown."""
    limits: list[int] = []
    if trainer.max_steps != _NO_LIMIT:
        limits.append(trainer.max_steps)
    if trainer.max_epochs != _NO_LIMIT:
        if steps_per_epoch is None:
            return None
        limits.append(progress.step_at_max_epochs(trainer, steps_per_epoch))
    return min(limits, default=None)


def _measure_loader(trainer: Any) -> tuple[float, int | None]:
    """Returns this process's batches per epoch, or infinity, and their size, or None."""
    loop = trainer.fit_loop
    is_before_setup = trainer.train_dataloader is None
    loop.setup_data()
    loader = trainer.train_dataloader
    if loader is None:
        return 0, None
    has_state = any(hasattr(part, "load_state_dict") for part in loop._combined_loader.flattened)
    may_resume = trainer.ckpt_path is not None or trainer.strategy.restore_checkpoint_after_setup
    if is_before_setup and has_state and may_resume:
        # Lightning restores a loader's position only while setting it up, and has not yet read
        # that position from the checkpoint. This forces a second set-up.
        loop._combined_loader = None
    sampler: Any = getattr(loader, "batch_sampler", None)
    # A subclass may make batches of any size, whatever its `batch_size` says.
    if type(sampler) is torch.utils.data.BatchSampler:
        return trainer.num_training_batches, sampler.batch_size
    return trainer.num_training_batches, None


def _replica_count(trainer: Any) -> int:
    """Returns the data-parallel size, which tensor parallelism makes less than the world size."""
    sampler_kwargs = trainer.distributed_sampler_kwargs
    return 1 if sampler_kwargs is None else int(sampler_kwargs["num_replicas"])
