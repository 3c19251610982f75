"""Exchanges a few numbers among the processes that train together, on whichever engine has them."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from lingsched.backends import Array

_ByRank = list[list[float]]


def gather(numbers: Sequence[float], strategy: Any = None) -> _ByRank:
    """Each process's `numbers`, by rank. In a group, every process must call it.

    Args:
        numbers: This process's own.
        strategy: The `tf.distribute` strategy to use if none is current.
    """
    own = list(numbers)
    # A framework that the program has not imported has no group, so none is imported here.
    tf = sys.modules.get("tensorflow")
    if tf is not None:
        if tf.distribute.has_strategy():
            strategy = tf.distribute.get_strategy()
        if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return _gather_in_tensorflow(tf, strategy, own)
    torch = sys.modules.get("torch")
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        return _gather_in_torch(torch, own)
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return _gather_in_jax(own)
    return [own]


def _gather_in_tensorflow(tf: ModuleType, strategy: Any, own: list[float]) -> _ByRank:
    on_each_device = strategy.run(lambda: tf.constant([own], tf.float64))
    by_device: _ByRank = strategy.gather(on_each_device, axis=0).numpy().tolist()
    # All the devices of one process gave the same row.
    devices_per_process = len(strategy.extended.worker_devices)
    return by_device[::devices_per_process]


def _gather_in_torch(torch: ModuleType, own: list[float]) -> _ByRank:
    by_rank: _ByRank = [[] for _ in range(torch.distributed.get_world_size())]
    torch.distributed.all_gather_object(by_rank, own)
    return by_rank


def _gather_in_jax(own: list[float]) -> _ByRank:
    import numpy as np
    from jax.experimental import multihost_utils

    # Each number travels as two 32-bit words, since JAX may be set to have no float64.
    words = multihost_utils.process_allgather(np.array(own, np.float64).view(np.uint32))
    by_rank: _ByRank = np.array(words).view(np.float64).tolist()
    return by_rank


def mean(number: float, strategy: Any = None) -> float:
    """The mean of all processes' numbers, the same to the last bit in each. See `gather`."""
    numbers = [row[0] for row in gather([number], strategy)]
    if len(set(numbers)) == 1:
        return number  # Adding and dividing could change its last bit.
    return sum(numbers) / len(numbers)


def jax_mean(number: Array) -> Array:
    """The mean over all of JAX's processes, where each has a number of its own.

    A traced number, or an array that spans the processes, comes back as it is.
    """
    import jax

    is_traced = isinstance(number, jax.core.Tracer)
    if is_traced or not jax.distributed.is_initialized():
        return number
    if isinstance(number, jax.Array) and not number.is_fully_addressable:
        return number
    # The number is known, but the caller may be inside a trace, which would capture the exchange.
    with jax.ensure_compile_time_eval():
        return mean(float(number))
