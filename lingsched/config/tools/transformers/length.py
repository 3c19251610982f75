"""The number of updates in a run of the Trainer."""

import math
from dataclasses import dataclass
from typing import Any

from lingsched import limits
from lingsched.config.tools.source import Source
from lingsched.converters.tables import Positive
from lingsched.errors import ConfigError, brief, under
from lingsched.hyperparams import checking
from lingsched.run import Run

# With these, the size of the training set does not tell how many updates an epoch has.
UNCOUNTABLE = (
    "auto_find_batch_size",
    "packing",
    "neat_packing",
    "streaming",
    "num_generations",
    "deepspeed.elasticity.enabled",
)
# These take examples away before training.
_SHRINKING = ("max_samples", "max_train_samples", "val_size", "val_set_size", "split_dataset_ratio")
# The processes of each of these groups share one batch.
_SHARING = tuple(f"parallelism_config.{kind}_size" for kind in ("tp", "cp", "sp"))


@dataclass(frozen=True)
class Epoch:
    """One pass over the training set.

    Attributes:
        steps: Its updates, with any partial one at its end.
        examples: Its size, if that is how the user gave it.
        batch_size: What one update consumes, if `examples` is known.
    """

    steps: int
    examples: int | None = None
    batch_size: int | None = None


def whole(source: Source, key: str, least: int = 0, default: int | None = None) -> int | None:
    """The value of a key that counts something. A `default` is reported if it is taken."""
    value: int | None = source.find(key, int) if default is None else source.get(key, int, default)
    if value is not None and not least <= value <= limits.LAST_STEP:
        raise source.error(key, f"must be from {least} to 2^62, got {brief(value)}")
    return value


def epochs(source: Source, key: str, default: float) -> float:
    """How many epochs the file asks for."""
    count: float = source.get(key, Positive, default)
    if count > limits.STEPS_ASKED:
        raise source.error(key, f"must be at most {limits.STEPS_ASKED:,}, got {brief(count)}")
    return count


def is_on(value: Any) -> bool:
    """Whether a switch, as it is written in a file, turns its feature on."""
    # The tools read YAML 1.1, in which `no` and `off` are false too.
    return bool(value) and str(value).lower() not in checking.FALSE_WORDS


def not_given(source: Source, epochs_key: str) -> ConfigError:
    """The error that asks for the length of a run."""
    key = epochs_key if source.has(epochs_key) and not source.has("max_steps") else "max_steps"
    cause = "counts epochs" if key == epochs_key else "is not set"
    return source.error(
        key,
        f"{cause}, so the file does not say how many steps the run has. Give them with "
        "--set run.length=..., or an epoch's updates with --set run.steps_per_epoch=...",
    )


def uncountable(source: Source, key: str) -> ConfigError:
    """The error for a key that keeps the examples of an epoch from being counted as updates."""
    return source.error(
        key,
        f"is {brief(source.peek(key))}, so the number of examples does not tell how many updates "
        "an epoch has. Give those with --set run.steps_per_epoch=..., in the place of "
        "run.examples_per_epoch",
    )


def replicas(source: Source) -> int:
    """The devices that each take a batch of their own. Only saved arguments say how many."""
    # This is 0 on a CPU, and -1 until the devices are set up.
    gpus = max(1, whole(source, "_n_gpu", least=-1) or 1)
    # The second is ms-swift's name.
    processes = whole(source, "world_size", least=1) or whole(source, "global_world_size", least=1)
    if processes is None and gpus == 1:
        source.assume("one device (for more, give run.batch_size)")
    is_split = any(is_on(source.peek(f"{at}split_batches")) for at in ("", "accelerator_config."))
    if processes is None or processes == 1 or is_split:
        return gpus
    sharing = math.prod(whole(source, key, least=1) or 1 for key in _SHARING)
    count = gpus * max(1, processes // sharing)
    source.assume(f"{count} devices with a batch each (for others, give run.batch_size)")
    return count


def count_epoch(source: Source, run: Run.Params, accumulated: int) -> Epoch:
    """An epoch of `run.examples_per_epoch`, at `run.batch_size`.

    Args:
        source: The Trainer's arguments.
        run: The facts of the run.
        accumulated: The batches in one update.
    """
    if run.batch_ramp is not None or isinstance(run.batch_size, list):
        raise ConfigError("must be one size: the Trainer's does not change", "run.batch_size")
    with under("run"):
        batch_size = int(Run.from_params(run.Copy().Set(length=None)).batch_size_at(0))
        # At one example to an update, the steps of an epoch are its examples.
        examples = Run(examples_per_epoch=run.examples_per_epoch, batch_size=1).step_at("1 epoch")
    shrinking = [key for key in _SHRINKING if is_on(source.peek(key))]
    if shrinking:
        source.assume(f"run.examples_per_epoch is what is left after {' and '.join(shrinking)}")

    batches = -(-examples * accumulated // batch_size)
    if source.find("dataloader_drop_last", bool):
        batches = examples * accumulated // batch_size
    return Epoch(max(1, math.ceil(batches / accumulated)), examples, batch_size)


def given_steps(source: Source) -> int | None:
    """The file's `max_steps`, or None if it leaves the length to the epochs."""
    most = source.find("max_steps", int)
    if most is None or most < 0:
        return None
    return whole(source, "max_steps", least=1)
