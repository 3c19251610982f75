"""Collective operations on a few numbers, in TensorFlow, PyTorch or JAX distributed training."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from lingsched.backends import Array

_ByRank = list[list[float]]


def gather(numbers: Sequence[float], strategy: Any = None) -> _ByRank:
    """All-gathers `numbers`, and returns them by rank. Every process must call it.

    Args:
        numbers: The values of this process.
        strategy: The `tf.distribute` strategy to use if none is current.
    """
    local = list(numbers)
    # A framework that the program has not imported has no process group, so none is imported here.
    tf = sys.modules.get("tensorflow")
    if tf is not None:
        if tf.distribute.has_strategy():
            strategy = tf.distribute.get_strategy()
        if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return _gather_in_tensorflow(tf, strategy, local)
    torch = sys.modules.get("torch")
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        return _gather_in_torch(torch, local)
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return _gather_in_jax(local)
    return [local]


def _gather_in_tensorflow(tf: ModuleType, strategy: Any, local: list[float]) -> _ByRank:
    on_each_device = strategy.run(lambda: tf.constant([local], tf.float64))
    by_device: _ByRank = strategy.gather(on_each_device, axis=0).numpy().tolist()
    # All the devices of one process gave the same row.
    devices_per_process = len(strategy.extended.worker_devices)
    return by_device[::devices_per_process]


def _gather_in_torch(torch: ModuleType, local: list[float]) -> _ByRank:
    by_rank: _ByRank = [[] for _ in range(torch.distributed.get_world_size())]
    torch.distributed.all_gather_object(by_rank, local)
    return by_rank


def _gather_in_jax(local: list[float]) -> _ByRank:
    import numpy as np
    from jax.experimental import multihost_utils

    # Each number is sent as two 32-bit words, since x64 may be disabled in JAX.
    words = multihost_utils.process_allgather(np.array(local, np.float64).view(np.uint32))
    by_rank: _ByRank = np.array(words).view(np.float64).tolist()
    return by_rank


def broadcast(numbers: Sequence[float], strategy: Any = None) -> list[float]:
    """Returns the `numbers` of rank 0. The others may have more or fewer. See `gather`."""
    count = int(gather([len(numbers)], strategy)[0][0])
    # TensorFlow and JAX gather only rows of one length.
    row = [*map(float, numbers), *[0.0] * count][:count]
    return gather(row, strategy)[0]


def mean(number: float, strategy: Any = None) -> float:
    """Returns the mean over all processes, bit-identical in each. See `gather`."""
    numbers = [row[0] for row in gather([number], strategy)]
    if len(set(numbers)) == 1:
        return number  # Adding and dividing could change its last bit.
    return sum(numbers) / len(numbers)


def jax_mean(number: Array) -> Array:
    """Returns the mean of a per-process number over all JAX processes.

    A traced number, or an array that spans the processes, is returned unchanged.
    """
    import jax

    is_traced = isinstance(number, jax.core.Tracer)
    if is_traced or not jax.distributed.is_initialized():
        return number
    if isinstance(number, jax.Array) and not number.is_fully_addressable:
        return number
    # The number is concrete, but the caller may be inside a trace, which would capture the
    # all-gather.
    with jax.ensure_compile_time_eval():
        return mean(float(number))
