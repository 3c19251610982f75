"""A plan's optimizer and scheduler, as the adapters of trainers need them."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from lingsched.adapters.torch import building, checkpoint, stepping
from lingsched.adapters.torch.scheduler import Scheduler
from lingsched.backends import Array
from lingsched.optim import Optimizer
from lingsched.optim.factories import Factory
from lingsched.plan import Plan
from lingsched.plan.history import CheckpointRecord


def model_optimizer(
    section: Optimizer,
    model: Any,
    options: Mapping[str, Any],
    *,
    trained: Iterable[Array],
    factory: Factory | None = None,
    process_group: Any = None,
) -> Any:
    """Builds a section's optimizer for the `trained` ones of a model's weights."""
    named = list(model.named_parameters())
    trained_ids = {id(weight) for weight in trained}
    # GPT-2's linear layers, which store their matrix the other way round.
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", ())
    stored_transposed = {id(part.weight) for part in model.modules() if isinstance(part, conv1d)}
    return building.unscheduled(
        section,
        named,
        options,
        factory=factory,
        process_group=process_group,
        left_out={name for name, weight in named if id(weight) not in trained_ids},
        transposed={name for name, weight in named if id(weight) in stored_transposed},
    )


class TrainerScheduler(Scheduler):
    """A scheduler that follows the updates of a trainer.

    Args:
        optimizer: The result of `model_optimizer`, perhaps in the trainer's wrapper.
        plan: The plan, with the trainer's facts.
        length: The number of updates after which the trainer will stop, if it knows.
        scales: As for `Scheduler`.
        looks_ahead: Whether the groups hold the next update's values, or else the last one's.
    """

    def __init__(
        self,
        optimizer: Any,
        plan: Plan,
        length: int | None,
        *,
        scales: Iterable[float] | None = None,
        looks_ahead: bool = True,
    ) -> None:
        super().__init__(optimizer, plan, scales, stepping="auto")
        self._controller.plan = None  # It is checked against the trainer, and not its engine.
        self._controller.history.trainer_length = length
        self._controller.stepping = stepping.Auto(looks_ahead=looks_ahead)
        # The trainer has stated how it accumulates, and its first update may end a short epoch.
        self._controller.backward_passes.stop()
        self._controller.backward_passes.accumulate = 1

    @property
    def has_loaded_state(self) -> bool:
        """Whether this scheduler's state has been loaded since the last update."""
        pending = self._controller.pending
        return pending is not None and pending.has_scheduler

    def get_last_lr(self) -> list[float]:
        """Returns the rates that the groups hold."""
        return list(self._controller.rates)

    def record(self) -> CheckpointRecord:
        """Returns what a checkpoint of this step must record."""
        return checkpoint.record_of(self._controller)

    def resume(self, record: CheckpointRecord, config_file: str | None = None) -> None:
        """Resumes from a record that has a step. `config_file` holds its last plan."""
        checkpoint.resume(self._controller, record, config_file)
        self._controller.begin_load().is_step_set = True
        self._controller.write(self._stepped)
