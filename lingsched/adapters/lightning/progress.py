"""Reads and repairs Lightning's progress counters, which decide how a resumed run continues."""

import math
from typing import Any


def loaded_checkpoint(trainer: Any) -> dict[str, Any]:
    """Returns the checkpoint that Lightning has read but not yet restored, or an empty dict."""
    checkpoint: dict[str, Any] = trainer._checkpoint_connector._loaded_checkpoint
    return checkpoint


def step_at_max_epochs(trainer: Any, steps_per_epoch: int) -> int:
    """Returns the `global_step` at which `max_epochs` will stop the trainer.

    Lightning resumes by its counts of epochs and batches. So this is `max_epochs * steps_per_epoch`
    only if every earlier epoch had that many steps.
    """
    checkpoint = loaded_checkpoint(trainer)
    if checkpoint:
        step = checkpoint["global_step"]
        epochs = checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]
        batch_progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        keeps_batch_index = trainer.max_steps != -1
    else:
        step = trainer.global_step
        epochs = trainer.fit_loop.epoch_progress.state_dict()["current"]
        batch_progress = trainer.fit_loop.epoch_loop.batch_progress.state_dict()
        keeps_batch_index = trainer.fit_loop.restarting

    finished_epochs = epochs["processed"]
    steps_into_epoch = 0
    if _is_past_last_batch(trainer, batch_progress):
        finished_epochs = max(finished_epochs, epochs["started"])
    # With `max_steps`, Lightning keeps the batch index even of an epoch that was cut short.
    elif epochs["started"] != finished_epochs or keeps_batch_index:
        steps_into_epoch = batch_progress["current"]["processed"] // trainer.accumulate_grad_batches
    remaining = (trainer.max_epochs - finished_epochs) * steps_per_epoch - steps_into_epoch
    return int(step + max(remaining, 0))


def repair_resume(trainer: Any, *, needs_validation: bool) -> None:
    """Makes a resumed run train and validate as an unbroken one would. Call it in `on_train_start`.

    Args:
        trainer: The trainer, which may or may not be resuming.
        needs_validation: Whether to run a validation that was due right after the checkpoint.
            `every_n_train_steps` and `train_time_interval` save before it, and Lightning skips it.
    """
    loop = trainer.fit_loop
    if not loop.restarting:
        return
    epoch_loop = loop.epoch_loop
    batches = epoch_loop.batch_progress
    precedes_validation = epoch_loop.restarted_on_train_batch_end
    if precedes_validation and batches.is_last_batch and loop.restarted_mid_epoch:
        # Lightning has just counted this epoch as finished, but its validation may still be due.
        _add_finished_epochs(loop, -1)
    is_past_last_batch = _is_past_last_batch(trainer, batches.state_dict())
    if is_past_last_batch and trainer.num_training_batches < math.inf:
        # After a change of batch size, the saved index is no longer that of the last batch.
        offset = trainer.num_training_batches - batches.current.ready
        batches.current.increment_by(offset)
        batches.is_last_batch = True

    if epoch_loop._should_check_val_fx(loop._data_fetcher):
        if precedes_validation and needs_validation:
            # Lightning does finish a validation that was interrupted, so mark this one as such.
            batches.increment_completed()
            epoch_loop.update_restart_stage()
            epoch_loop.val_loop.batch_progress.reset_on_run()
            epoch_loop.val_loop._restart_stage = "restarted_mid_evaluation"
            return
        if not precedes_validation and loop.restarted_mid_epoch:
            return  # The checkpoint is from a validation, which Lightning resumes correctly.
    if is_past_last_batch:
        _start_next_epoch(loop)


def _start_next_epoch(loop: Any) -> None:
    """Moves on from an epoch that has no batches left.

    Left alone, Lightning counts that epoch twice if `max_steps` is set, or does not count the next
    one as started and then misreads later checkpoints. Either would change the run's length.
    """
    if loop.restarted_mid_epoch:
        _add_finished_epochs(loop, 1)
    elif loop.restarted_on_epoch_end:
        loop.epoch_progress.increment_completed()
    if loop.epoch_loop.restarted_on_train_batch_end:
        loop.reset_restart_stage()  # In this case the epoch loop resets its own counters.
        return
    if not loop.restarted_on_epoch_start:
        loop.on_iteration_done()
    loop.epoch_loop.on_iteration_done()


def _is_past_last_batch(trainer: Any, batch_progress: dict[str, Any]) -> bool:
    batches = batch_progress["current"]
    # `is_last_batch` is set before that batch is trained on, and a crash may come in between.
    if batch_progress["is_last_batch"] and batches["processed"] == batches["ready"]:
        return True
    # A larger batch size may have made the epoch shorter than the saved index.
    return bool(batches["processed"] >= trainer.num_training_batches)


def _add_finished_epochs(loop: Any, count: int) -> None:
    for counters in (loop.epoch_progress.total, loop.epoch_progress.current):
        counters.processed += count
        counters.completed += count
