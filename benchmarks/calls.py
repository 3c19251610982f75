"""Calls from Python, with nothing compiled."""

import subprocess
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import FINAL, LENGTH, PEAK, STEP, WARMUP
from benchmarks.timing import Row, interleaved, peak, race
from lingsched import py_utils


def eager_tensorflow() -> Iterator[Row]:
    """`Value()`, with the step in its context."""
    import tensorflow as tf

    s, theirs, variable = contenders.ours(), contenders.in_keras(), tf.Variable(STEP, dtype="int64")
    with py_utils.GlobalStepContext(STEP):
        yield race("Eager `Value()`, int step", s.Value, "Keras", lambda: theirs(STEP), 1 / 25)
    with py_utils.GlobalStepContext(variable):
        yield race("Eager `Value()`, variable", s.Value, "Keras", lambda: theirs(variable), 1 / 2)


def lingvo(python: str) -> Iterator[Row]:
    """Lingvo needs an older TensorFlow, so it takes its turns in a process of its own."""
    s, count, pipe = contenders.ours(), 20, subprocess.PIPE
    command = [python, "-c", contenders.LINGVO]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:

        def theirs(peer: Any = process) -> float:
            print(count, file=peer.stdin)
            return float(peer.stdout.readline())

        with py_utils.GlobalStepContext(STEP):
            np.testing.assert_allclose(s.Value(), theirs(), rtol=1e-5)
            own, other = interleaved(s.Value, theirs)
    yield Row("Eager `Value()`, int step", own, other / count, "Lingvo", 1 / 60)


def eager_jax() -> Iterator[Row]:
    """A Python int as the step."""
    s, optax = contenders.ours(), contenders.in_optax()

    def theirs() -> Any:
        return optax(STEP).block_until_ready()

    yield race(
        "JAX `value(step)`", lambda: s.value(STEP).block_until_ready(), "optax", theirs, 1 / 5
    )
    yield race("`s(step)`", lambda: s(STEP), "optax", theirs, 1 / 50)


def numpy_array() -> Iterator[Row]:
    """Ten million steps across the run."""
    s, steps = contenders.ours(), np.arange(10**7) // (10**7 // LENGTH)

    def theirs() -> Any:
        share = np.clip((steps - WARMUP) / (LENGTH - WARMUP), 0, 1)
        decay = FINAL + (PEAK - FINAL) * (1 + np.cos(np.pi * share)) / 2
        return np.where(steps < WARMUP, PEAK * steps / WARMUP, decay)

    work = "1e7 steps in NumPy"
    yield race(work, lambda: s(steps), "by hand", theirs, 2, rounds=5)
    yield Row(f"{work}, memory", peak(lambda: s(steps)), peak(theirs), "by hand", 3, "B")


def pytorch() -> Iterator[Row]:
    """`Scheduler.step()`, inside the cosine."""
    import torch

    from lingsched.adapters.torch import Scheduler

    def stepping(make: Callable[[Any], Any]) -> Callable[[], Any]:
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        scheduler = make(optimizer)
        optimizer.step()

        def step() -> Any:
            scheduler.last_epoch = STEP
            scheduler.step()
            return optimizer.param_groups[0]["lr"]

        return step

    ours = stepping(lambda optimizer: Scheduler(optimizer, contenders.ours()))
    theirs = stepping(lambda o: torch.optim.lr_scheduler.LambdaLR(o, contenders.by_hand))
    yield race("PyTorch `Scheduler.step()`", ours, "`LambdaLR`", theirs, 1.5)


ALL = [eager_tensorflow, eager_jax, numpy_array, pytorch]
