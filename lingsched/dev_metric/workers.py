"""Exchanges a few numbers among the processes that train together, on whichever engine has them."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any


def gather(numbers: Sequence[float], strategy: Any = None) -> list[list[float]]:
    """Each process's `numbers`, by rank. In a group, every process must call it.

    Args:
        numbers: This process's own.
        strategy: A `tf.distribute` strategy, if it may not be the current one.
    """
    tf, jax, torch = map(sys.modules.get, ("tensorflow", "jax", "torch"))
    rows: Any = [list(numbers)]
    if tf and tf.distribute.has_strategy():
        strategy = tf.distribute.get_strategy()
    if tf and isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        own = strategy.run(lambda: tf.constant([list(numbers)], tf.float64))
        per_worker = len(strategy.extended.worker_devices)
        rows = strategy.gather(own, axis=0).numpy()[::per_worker].tolist()
    elif torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        rows = rows * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(rows, list(numbers))
    elif jax and jax.distributed.is_initialized():
        import numpy as np

        multihost_utils = importlib.import_module("jax.experimental.multihost_utils")
        # As pairs of words, since JAX may have no float64.
        words = multihost_utils.process_allgather(np.array(numbers, float).view(np.uint32))
        rows = np.array(words).view(float).tolist()
    return list(rows)


def mean(number: float, strategy: Any = None) -> float:
    """The mean of all processes' numbers, which each of them computes alike."""
    numbers = [own for [own] in gather([number], strategy)]
    return number if len(set(numbers)) == 1 else sum(numbers) / len(numbers)


def jax_mean(number: Any) -> Any:
    """The mean over all of JAX's processes, unless the number is traced or is theirs already."""
    import jax

    is_shared = isinstance(number, jax.Array) and (
        isinstance(number, jax.core.Tracer) or not number.is_fully_addressable
    )
    if is_shared or not jax.distributed.is_initialized():
        return number
    with jax.ensure_compile_time_eval():
        return mean(float(number))
