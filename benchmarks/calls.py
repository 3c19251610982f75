"""Calls from Python, with nothing compiled."""

import functools
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import FINAL, LENGTH, PEAK, STEP, WARMUP
from benchmarks.timing import Row, interleaved, peak_bytes, race
from lingsched import py_utils
from lingsched.backends import Array

# Lingvo makes this many calls for each request, so that the pipe adds little to their time.
_CALLS_PER_REQUEST = 20


def eager_tensorflow() -> Iterator[Row]:
    """`Value()`, with the step in its context."""
    import tensorflow as tf

    ours = contenders.ours()
    in_keras = contenders.in_keras()
    variable = tf.Variable(STEP, dtype="int64")
    with py_utils.GlobalStepContext(STEP):
        yield race(
            "Eager `Value()`, int step",
            ours=ours.Value,
            against="Keras",
            theirs=lambda: in_keras(STEP),
            bar=1 / 25,
        )
    with py_utils.GlobalStepContext(variable):
        yield race(
            "Eager `Value()`, variable",
            ours=ours.Value,
            against="Keras",
            theirs=lambda: in_keras(variable),
            bar=1 / 2,
        )


def lingvo(python: str) -> Iterator[Row]:
    """Lingvo needs an older TensorFlow, so it takes its turns in the interpreter `python`."""
    ours = contenders.ours()
    with subprocess.Popen(
        [python, "-c", contenders.LINGVO],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,  # Each line is sent at once.
    ) as process:

        def request() -> float:
            assert process.stdout is not None
            print(_CALLS_PER_REQUEST, file=process.stdin)
            return float(process.stdout.readline())

        with py_utils.GlobalStepContext(STEP):
            np.testing.assert_allclose(ours.Value(), request(), rtol=1e-5)
            our_seconds, request_seconds = interleaved(ours.Value, request)
    yield Row(
        "Eager `Value()`, int step",
        ours=our_seconds,
        against="Lingvo",
        theirs=request_seconds / _CALLS_PER_REQUEST,
        bar=1 / 60,
    )


def eager_jax() -> Iterator[Row]:
    """A Python int as the step."""
    ours = contenders.ours()
    in_optax = contenders.in_optax()

    def theirs() -> Array:
        return in_optax(STEP).block_until_ready()

    yield race(
        "JAX `value(step)`",
        ours=lambda: ours.value(STEP).block_until_ready(),
        against="optax",
        theirs=theirs,
        bar=1 / 5,
    )
    yield race("`s(step)`", ours=lambda: ours(STEP), against="optax", theirs=theirs, bar=1 / 50)


def numpy_array() -> Iterator[Row]:
    """Ten million steps, spread evenly over the run."""
    schedule = contenders.ours()
    count = 10**7
    steps = np.arange(count) // (count // LENGTH)

    def ours() -> Array:
        return schedule(steps)

    def by_hand() -> Array:
        share = np.clip((steps - WARMUP) / (LENGTH - WARMUP), 0, 1)
        decay = FINAL + (PEAK - FINAL) * (1 + np.cos(np.pi * share)) / 2
        return np.where(steps < WARMUP, PEAK * steps / WARMUP, decay)

    work = "1e7 steps in NumPy"
    yield race(work, ours=ours, against="by hand", theirs=by_hand, bar=2, rounds=5)
    yield Row(
        f"{work}, memory",
        ours=peak_bytes(ours),
        against="by hand",
        theirs=peak_bytes(by_hand),
        bar=3,
        unit="B",
    )


def pytorch() -> Iterator[Row]:
    """A manual `Scheduler.step()`, inside the cosine."""
    import torch

    from lingsched.adapters.torch import Scheduler

    def stepping(scheduler_class: Callable[..., Any], schedule: object) -> Callable[[], Any]:
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        scheduler = scheduler_class(optimizer, schedule)
        optimizer.step()  # PyTorch warns of a scheduler that steps before its optimizer.

        def step() -> Any:
            scheduler.last_epoch = STEP  # However often it is timed, it stays inside the cosine.
            scheduler.step()
            return optimizer.param_groups[0]["lr"]

        return step

    yield race(
        "PyTorch `Scheduler.step()`",
        ours=stepping(functools.partial(Scheduler, stepping="manual"), contenders.ours()),
        against="`LambdaLR`",
        theirs=stepping(torch.optim.lr_scheduler.LambdaLR, contenders.by_hand),
        bar=1.5,
    )


def pytorch_update() -> Iterator[Row]:
    """A whole update of one small layer, so that the schedule has a large share in it."""
    import torch

    from lingsched.adapters.torch import Scheduler

    def updating(rate: Any, *, is_ours: bool) -> Callable[[], Any]:
        model = torch.nn.Linear(16, 16)
        for weight in model.parameters():
            weight.grad = torch.ones_like(weight)
        optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
        if is_ours:
            scheduler = Scheduler(optimizer, contenders.ours())
        else:
            scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, contenders.by_hand)
        scheduler.last_epoch = STEP  # It then has more steps in the cosine than the timing takes.

        def update() -> float:
            optimizer.step()
            scheduler.step()
            return float(optimizer.param_groups[0]["lr"])

        return update

    for kind, make_rate in {"float": float, "tensor": torch.tensor}.items():
        yield race(
            f"An AdamW update with default arguments, {kind} rate",
            ours=updating(make_rate(1.0), is_ours=True),
            against="`LambdaLR`",
            theirs=updating(make_rate(1.0), is_ours=False),
            bar=1.1,
            rounds=101,
        )


ALL = [eager_tensorflow, eager_jax, numpy_array, pytorch, pytorch_update]
