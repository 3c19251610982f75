"""Counts the updates in a run of the Trainer."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from lingsched import limits
from lingsched.config.tools.common import run_facts
from lingsched.config.tools.common.questions import Question
from lingsched.config.tools.common.source import Source
from lingsched.converters.tables import Positive
from lingsched.errors import UNKNOWN, ConfigError, brief, error_path
from lingsched.hyperparams import checking
from lingsched.run import Run

# With any of these enabled, the steps per epoch cannot be inferred from the size of the dataset.
NO_EPOCH_INFERENCE_KEYS = (
    "auto_find_batch_size",
    "packing",
    "neat_packing",
    "streaming",
    "num_generations",
    "deepspeed.elasticity.enabled",
)
# These remove examples before training.
_SUBSAMPLING_KEYS = (
    "max_samples",
    "max_train_samples",
    "val_size",
    "val_set_size",
    "split_dataset_ratio",
)
SHARED_BATCH_KEYS = (
    "parallelism_config.tp_size",
    "parallelism_config.cp_size",
    "parallelism_config_tp_size",
    "parallelism_config_cp_size",
    "deepspeed.tensor_parallel.autotp_size",
)
"""Each is the size of a group of processes that share one batch."""

# Above 1, these change the batches in an epoch by more than the number of replicas.
_SEQUENCE_PARALLEL_KEYS = (
    "parallelism_config.sp_size",
    "parallelism_config_sp_size",
    "deepspeed.sequence_parallel_size",
)
# The keys that give the number of processes, each with the key for the nodes that multiply it.
# They are those of saved arguments, ms-swift, torchrun, accelerate, DeepSpeed's launcher and Ray.
_PROCESS_KEYS = {
    "world_size": None,
    "global_world_size": None,
    "nproc_per_node": "nnodes",
    "ENV.NPROC_PER_NODE": "ENV.NNODES",
    "num_processes": None,
    "num_gpus": "num_nodes",
    "ray_num_workers": None,
}


@dataclass(frozen=True)
class Epoch:
    """One pass over the training set.

    Attributes:
        steps: The number of updates, including a partial one at the end.
        examples: The number of examples, if the user gave the epoch in examples.
        batch_size: The examples per update, if `examples` is known.
    """

    steps: int
    examples: int | None = None
    batch_size: int | None = None


def read_count(
    source: Source, key: str, minimum: int = 0, default: int | None = None
) -> int | None:
    """Returns an integer key, checked against `minimum`. A `default` is reported if it is used."""
    value: int | None = source.find(key, int) if default is None else source.get(key, int, default)
    if value is not None and not minimum <= value <= limits.LAST_STEP:
        raise source.error(key, f"must be from {minimum} to 2^62, got {brief(value)}")
    return value


def read_epochs(source: Source, key: str, default: float) -> float:
    """Returns the number of epochs, which may be fractional."""
    count: float = source.get(key, Positive, default)
    if count > limits.STEPS_ASKED:
        raise source.error(key, f"must be at most {limits.STEPS_ASKED:,}, got {brief(count)}")
    return count


def is_enabled(value: Any) -> bool:
    """Whether the raw value of an option enables its feature."""
    # The tools read YAML 1.1, in which `no` and `off` are false too.
    return bool(value) and str(value).lower() not in checking.FALSE_WORDS


def missing_length_error(source: Source, epochs_key: str) -> Question:
    """Returns the error that asks for the length of the run."""
    key = epochs_key if source.has(epochs_key) and not source.has("max_steps") else "max_steps"
    cause = "counts epochs" if key == epochs_key else "is not set"
    return Question(
        f"{cause}, so the file does not say how many updates the run has. Instead of its length, "
        "run.steps_per_epoch or run.examples_per_epoch would do",
        source.path(key),
        {"run.length": UNKNOWN},
    )


def require_countable_epoch(source: Source, keys: Iterable[str]) -> None:
    """Asks for an epoch's updates, if one of `keys` is on, or sequence parallelism is."""
    enabled = [key for key in keys if is_enabled(source.peek(key))]
    enabled += [key for key in _SEQUENCE_PARALLEL_KEYS if source.peek(key) not in (None, 1)]
    if enabled:
        key = enabled[0]
        raise run_facts.uncountable_epoch(f"is {brief(source.peek(key))}", source.path(key))


def named_processes(source: Source) -> int | None:
    """Returns the number of processes over all nodes, if the file names it."""
    for key, nodes_key in _PROCESS_KEYS.items():
        # Ray's key is written also where Ray is off, and torchrun's may be `gpu` or `auto`.
        is_unused = key == "ray_num_workers" and source.peek("use_ray") is False
        if source.has(key) and not is_unused and not str(source.peek(key)).isalpha():
            if nodes_key and _has_unknown_nodes(source, nodes_key):
                return None
            nodes = nodes_key and read_count(source, nodes_key, minimum=1)
            return (read_count(source, key, minimum=1) or 1) * (nodes or 1)
    return None


def _has_unknown_nodes(source: Source, key: str) -> bool:
    """Whether the nodes are those of DeepSpeed's host file, or torchrun's elastic `MIN:MAX`."""
    return ":" in str(source.peek(key)) or (source.has("hostfile") and not source.has(key))


def replica_count(source: Source, processes: int, shared_batch_keys: Iterable[str]) -> int:
    """Returns the number of batches that so many processes work on at once."""
    if source.has("config_file"):
        problem = "is accelerate's, and is not read. It may make processes share a batch"
        raise Question(problem, source.path("config_file"), {"run.batch_size": UNKNOWN})
    # One process runs on all its GPUs. This is 0 on a CPU, and -1 until the devices are set up.
    gpus = max(1, read_count(source, "_n_gpu", minimum=-1) or 1)
    split_keys = ("split_batches", "accelerator_config.split_batches")
    if any(is_enabled(source.peek(key)) for key in split_keys):
        return gpus
    # `deepspeed` may be the name of a preset, which has no keys to read.
    sizes = (
        read_count(source, key, minimum=1) or 1 for key in shared_batch_keys if source.has(key)
    )
    return gpus * max(1, processes // math.prod(sizes))


def count_epoch(source: Source, run: Run.Params, accumulation_steps: int, shards: int = 1) -> Epoch:
    """Returns the epoch that `run.examples_per_epoch` and `run.batch_size` give.

    Args:
        source: The Trainer's arguments.
        run: The plan's `run` section.
        accumulation_steps: The number of batches in one update.
        shards: The examples are cut to a multiple of this.
    """
    if run.batch_ramp is not None or isinstance(run.batch_size, list):
        raise ConfigError("must be one size: the Trainer's does not change", "run.batch_size")
    facts = run_facts.build(run.Copy().Set(length=None))
    with error_path("run"):
        batch_size = int(facts.batch_size_at(0))
        # This parses an amount such as `1M`: at batch size 1, an epoch has one step per example.
        examples = Run(examples_per_epoch=run.examples_per_epoch, batch_size=1).step_at("1 epoch")
    subsampling = [key for key in _SUBSAMPLING_KEYS if is_enabled(source.peek(key))]
    if subsampling:
        source.assume(f"run.examples_per_epoch is what is left after {' and '.join(subsampling)}")

    examples -= examples % shards
    batches = -(-examples * accumulation_steps // batch_size)
    if source.find("dataloader_drop_last", bool):
        batches = examples * accumulation_steps // batch_size
    return Epoch(max(1, math.ceil(batches / accumulation_steps)), examples, batch_size)


def read_max_steps(source: Source) -> int | None:
    """Returns `max_steps`, or None if the run's length is given in epochs."""
    max_steps = source.find("max_steps", int)
    if max_steps is None or max_steps < 0:
        return None
    return read_count(source, "max_steps", minimum=1)
