"""Converts the optimizer state that 0.2.0 and earlier stored, as it is loaded.

There, SGD's momentum held minus the rate times the gradient, as in Keras's own SGD, and some
moments had their weight's 16-bit dtype. Every later checkpoint has a marker, so none is converted
twice.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lingsched.adapters.keras import backend, context, state
from lingsched.dev_metric.tracker import Tracker
from lingsched.errors import brief
from lingsched.optim import evaluations
from lingsched.schedule import BaseSchedule

MARKER = f"{state.KEY_PREFIX}.momentum_holds_gradient"
"""A key in a weight file or a state tree, and a child in a `tf.train.Checkpoint`."""


class Momentum(NamedTuple):
    """The momentum of a weight that SGD trains.

    Attributes:
        path: The weight's path.
        variable: The momentum.
        schedule: The weight's rate, or None if the optimizer's rate is no longer a plan's.
        scale: The multiplier that 0.2.0 gave that rate.
    """

    path: str
    variable: Any
    schedule: BaseSchedule | None
    scale: float


def convert(optimizer: Any, momenta: Sequence[Momentum]) -> None:
    """Divides the last update's rate out of `momenta`. All other state must have been loaded."""
    step = state.update_count(optimizer) - 1
    reset = []
    for path, variable, schedule, scale in momenta:
        if step < 0:
            rate = 0.0
        elif schedule is None:
            rate = float(optimizer.learning_rate)
        else:
            for _, tracker in schedule.Trackers():
                _recover_drop_after(step, tracker)
            rate = scale * evaluations.value_in_training(schedule, step)
        if rate == 0:
            reset.append(path)
        backend.overwrite(variable, variable.numpy() / -rate if rate else np.zeros(variable.shape))
    if reset and step >= 0:
        warnings.warn(
            f"The momentum of {brief(reset)} is reset to 0. The checkpoint is from lingsched 0.2.0 "
            "or earlier, which stored it times the learning rate, and the last rate was 0.",
            stacklevel=2,
        )


def _recover_drop_after(step: int, tracker: Tracker) -> None:
    """Tells a restored `tracker` of a drop after the update `step`, which used the earlier factor.

    A checkpoint has only the latest factor, and is usually saved just after an evaluation.
    """
    is_known = len(tracker.drops()) > 1  # From a history file.
    latest, rule = tracker.state, tracker.rule
    # The window restarts at a best record or at a drop. With no window, every record is a drop.
    has_dropped = latest.ref_step > latest.best_step or rule.window == 0
    # At the floor, the state does not say whether the drop changed the factor. Usually it did not.
    if not is_known and has_dropped and latest.ref_step > step and latest.factor > rule.min_factor:
        tracker.observed_drops = [(0, latest.factor / rule.decay), (latest.ref_step, latest.factor)]


class TensorFlowRestore:
    """Completes the reading of a `tf.train.Checkpoint` that has no marker.

    TensorFlow has no public hook for either job: it refuses to read a 16-bit tensor into a float32
    variable, and does not say when it has restored the last variable.

    Args:
        optimizer: The optimizer that is being restored.
        position: TensorFlow's `CheckpointPosition` for it.
    """

    def __init__(self, optimizer: Any, position: Any) -> None:
        import tensorflow as tf

        self._optimizer = optimizer
        coordinator = position.checkpoint  # TensorFlow creates one for each read.
        reader = tf.train.load_checkpoint(coordinator.save_path_string)
        nodes = coordinator.object_graph_proto.nodes
        [variables] = [c for c in position.object_proto.children if c.local_name == "_variables"]
        self._16_bit_values = {}
        withheld = []
        for child in nodes[variables.node_id].children:
            key = nodes[child.node_id].attributes[0].checkpoint_key
            if coordinator.dtype_map[key] in (tf.float16, tf.bfloat16):
                self._16_bit_values[int(child.local_name)] = reader.get_tensor(key)
                withheld.append(key)

        restore_saveables = coordinator.restore_saveables
        # TensorFlow restores an optimizer that is not built as its variables are created.
        awaits_build = not optimizer.built

        def restore_the_rest(saveables: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
            rest = {
                name: saveable
                for name, saveable in saveables.items()
                if not any(key.startswith(name) for key in withheld)
            }
            operations = restore_saveables(rest, *args, **kwargs)
            if not awaits_build:
                optimizer._finish_restore()
            return operations

        coordinator.restore_saveables = restore_the_rest

    @classmethod
    def running(cls, optimizer: Any) -> "TensorFlowRestore | None":
        """Returns one if TensorFlow is reading a checkpoint with no marker into `optimizer`."""
        position = context.local("_queue_children_for_restoration", "checkpoint_position")
        if position is None or position.trackable is not optimizer:
            return None
        if any(child.local_name == MARKER for child in position.object_proto.children):
            return None
        return cls(optimizer, position)

    def finish(self) -> None:
        """Restores the 16-bit values and converts the momenta, even if a step is being traced."""
        import tensorflow as tf

        with tf.init_scope():
            for index, variable in enumerate(self._optimizer._variables):
                if index in self._16_bit_values:
                    backend.overwrite(variable, self._16_bit_values[index])
            convert(self._optimizer, self._optimizer._sgd_momenta())
