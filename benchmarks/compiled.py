"""Compiled code, and the time that it takes to compile."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import STEP
from benchmarks.timing import Row, interleaved, race
from lingsched import schedule


def one_value() -> Iterator[Row]:
    """The step is a tensor on the device."""
    import jax
    import tensorflow as tf

    s, step = contenders.ours(), jax.numpy.asarray(STEP)

    def jitted(function: Any) -> Any:
        compiled = jax.jit(function)
        return lambda: compiled(step).block_until_ready()

    yield race(
        "Under `jit`", jitted(s.value), "optax", jitted(contenders.in_optax()), 1.1, rounds=101
    )
    tensor = tf.constant(STEP, "int64")
    own, other = (
        functools.partial(tf.function(f), tensor) for f in (s.Value, contenders.in_keras())
    )
    yield race("In `tf.function`", own, "Keras", other, 1.1, rounds=101)


def _cosines(count: int) -> schedule.BaseSchedule:
    parts = [
        schedule.Cosine.Params().Set(initial_value=1 / (i + 1), total_steps=100)
        for i in range(count)
    ]
    boundaries = list(range(100, 100 * count, 100))
    return schedule.Piecewise.Params().Set(boundaries=boundaries, schedules=parts).Instantiate()


def many_parts() -> Iterator[Row]:
    """Building, tracing and compiling 1,000 cosines."""
    import jax
    import optax

    def theirs() -> Any:
        parts = [optax.cosine_decay_schedule(1 / (i + 1), 100) for i in range(1000)]
        return jax.jit(optax.join_schedules(parts, range(100, 100_000, 100)))(STEP + 50)

    work = "Compile 1,000 cosines"
    yield race(
        work, lambda: jax.jit(_cosines(1000).value)(STEP + 50), "optax", theirs, 1 / 10, rounds=3
    )
    large, small = (len(jax.make_jaxpr(_cosines(n).value)(STEP).eqns) for n in (1000, 10))
    yield Row(f"{work}, operations", large, small, "10 cosines", 1, "")


def layerwise() -> Iterator[Row]:
    """One update of ten million weights, in ten matrices."""
    import jax
    import optax

    from lingsched_jax import optimizers

    rng = np.random.default_rng(0)
    weights, gradients = (
        [jax.numpy.asarray(rng.normal(size=(1000, 1000)), "float32") for _ in range(10)]
        for _ in "wg"
    )

    def updating(tx: Any) -> Any:
        def update(weights: Any, gradients: Any, state: Any) -> Any:
            change, state = tx.update(gradients, state, weights)
            return optax.apply_updates(weights, change), state

        compiled, state = jax.jit(update), tx.init(weights)
        return lambda: jax.block_until_ready(compiled(weights, gradients, state))

    for name in ("lars", "lamb"):
        both = (updating(getattr(m, name)(0.1, weight_decay=0.01)) for m in (optimizers, optax))
        ours, theirs = interleaved(*both)
        yield Row(f"{name.upper()} on 1e7 weights", ours, theirs, "optax", 1.1)


ALL = [one_value, many_parts, layerwise]
