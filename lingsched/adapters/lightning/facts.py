"""What a Lightning trainer is about to do, as far as that can be known."""

import math
import warnings
from typing import Any

import torch

from lingsched.adapters.trainer_facts import TrainerFacts
from lingsched.plan import Plan

_NO_LIMIT = -1  # As the trainer's `max_steps` or `max_epochs`.
_LENGTH_FOR_A_TRIAL = 1_000_000  # Long enough to hold any warm-up.

# The trainer's arguments that decide each fact.
_SETTINGS = {
    "length": "max_epochs or max_steps",
    "steps_per_epoch": "data, limit_train_batches or accumulate_grad_batches",
    "batch_size": "DataLoader's batch_size, devices or accumulate_grad_batches",
    "accumulate": "accumulate_grad_batches, which needs automatic optimization",
}


def facts_of(module: Any, params: Plan.Params) -> TrainerFacts:
    """The facts of the run in which a module is about to follow the plan with these Params."""
    trainer = module.trainer
    accumulate = trainer.accumulate_grad_batches
    if not module.automatic_optimization:
        # Only the module's own code knows how often it steps.
        return TrainerFacts(None, None, None, accumulate, _SETTINGS)
    steps_per_epoch = None
    batch_size = None
    # A loader that is made again for later epochs may be another one each time.
    if not trainer.reload_dataloaders_every_n_epochs:
        batches, examples = _measure_loader(trainer)
        if 0 < batches < math.inf:
            # The batches that are left at the end of an epoch make an update of their own.
            steps_per_epoch = math.ceil(batches / accumulate)
        if examples is not None:
            batch_size = examples * accumulate * _replicas(trainer)
    length = _length(trainer, steps_per_epoch)
    if trainer.fast_dev_run:
        # It cuts the run short on purpose, which does not make the plan wrong.
        length = None
        if params.run.length is None:
            length = _LENGTH_FOR_A_TRIAL
            warnings.warn(
                f"A fast_dev_run hides the run's length, so the plan is given {length:,} updates. "
                "For its real rates, set run.length.",
                stacklevel=3,
            )
        if params.run.steps_per_epoch is not None or params.run.examples_per_epoch is not None:
            steps_per_epoch = None
    return TrainerFacts(length, steps_per_epoch, batch_size, accumulate, _SETTINGS)


def _length(trainer: Any, steps_per_epoch: int | None) -> int | None:
    """Unlike `estimated_stepping_batches`, it is None unless the first limit to be met is known."""
    limits: list[int] = []
    if trainer.max_steps != _NO_LIMIT:
        limits.append(trainer.max_steps)
    if trainer.max_epochs != _NO_LIMIT:
        if steps_per_epoch is None:
            return None
        limits.append(trainer.max_epochs * steps_per_epoch)
    return min(limits, default=None)


def _measure_loader(trainer: Any) -> tuple[float, int | None]:
    """This process's batches in an epoch, or infinity, and the examples in each, or None."""
    loop = trainer.fit_loop
    is_early = trainer.train_dataloader is None
    loop.setup_data()
    loader = trainer.train_dataloader
    if loader is None:
        return 0, None
    has_state = any(hasattr(part, "load_state_dict") for part in loop._combined_loader.flattened)
    may_resume = trainer.ckpt_path is not None or trainer.strategy.restore_checkpoint_after_setup
    if is_early and has_state and may_resume:
        # Lightning restores a loader's place only as it sets the loader up, and it has yet to read
        # that place from the checkpoint. This makes it set the loader up again.
        loop._combined_loader = None
    sampler: Any = getattr(loader, "batch_sampler", None)
    # A subclass may make batches of any size, whatever its `batch_size` says.
    if type(sampler) is torch.utils.data.BatchSampler:
        return trainer.num_training_batches, sampler.batch_size
    return trainer.num_training_batches, None


def _replicas(trainer: Any) -> int:
    """The processes that get different batches. With tensor parallelism, that is not all."""
    sharing = trainer.distributed_sampler_kwargs
    return 1 if sharing is None else int(sharing["num_replicas"])
