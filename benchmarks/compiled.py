"""Compiled code, and the time that it takes to compile."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import STEP
from benchmarks.timing import Row, interleaved, race
from lingsched import schedule
from lingsched.backends import Array

# Compiled code should be as fast as another library's. The tenth is for noise.
_AS_FAST = 1.1
# A compiled call is nearly all dispatch, so a difference of a tenth takes many rounds to show.
_MANY_ROUNDS = 101
_COSINE_STEPS = 100


def one_value() -> Iterator[Row]:
    """The step is a tensor on the device."""
    import jax
    import tensorflow as tf

    ours = contenders.ours()
    jax_step = jax.numpy.asarray(STEP)

    def jitted(function: Callable[[Array], Array]) -> Callable[[], Array]:
        compiled = jax.jit(function)
        return lambda: compiled(jax_step).block_until_ready()

    yield race(
        "Under `jit`",
        ours=jitted(ours.value),
        against="optax",
        theirs=jitted(contenders.in_optax()),
        bar=_AS_FAST,
        rounds=_MANY_ROUNDS,
    )
    tf_step = tf.constant(STEP, "int64")
    yield race(
        "In `tf.function`",
        ours=functools.partial(tf.function(ours.Value), tf_step),
        against="Keras",
        theirs=functools.partial(tf.function(contenders.in_keras()), tf_step),
        bar=_AS_FAST,
        rounds=_MANY_ROUNDS,
    )


def _boundaries(count: int) -> list[int]:
    """The steps at which `count` cosines meet."""
    return [_COSINE_STEPS * i for i in range(1, count)]


def _cosines(count: int) -> schedule.BaseSchedule:
    parts = [
        schedule.Cosine.Params().Set(initial_value=1 / (i + 1), total_steps=_COSINE_STEPS)
        for i in range(count)
    ]
    p = schedule.Piecewise.Params().Set(boundaries=_boundaries(count), schedules=parts)
    return p.Instantiate()


def many_parts() -> Iterator[Row]:
    """Building, tracing and compiling 1,000 cosines."""
    import jax
    import optax

    mid_cosine = STEP + _COSINE_STEPS // 2

    def ours() -> Array:
        return jax.jit(_cosines(1000).value)(mid_cosine)

    def theirs() -> Array:
        parts = [optax.cosine_decay_schedule(1 / (i + 1), _COSINE_STEPS) for i in range(1000)]
        return jax.jit(optax.join_schedules(parts, _boundaries(1000)))(mid_cosine)

    def operations(count: int) -> int:
        return len(jax.make_jaxpr(_cosines(count).value)(STEP).eqns)

    work = "Compile 1,000 cosines"
    yield race(work, ours=ours, against="optax", theirs=theirs, bar=1 / 10, rounds=3)
    yield Row(
        f"{work}, operations",
        ours=operations(1000),
        against="10 cosines",
        theirs=operations(10),
        bar=1,
        unit="",
    )


def layerwise() -> Iterator[Row]:
    """One update of ten million weights, in ten matrices."""
    import jax
    import optax

    from lingsched_jax import optimizers

    rng = np.random.default_rng(0)

    def ten_matrices() -> list[Array]:
        return [jax.numpy.asarray(rng.normal(size=(1000, 1000)), "float32") for _ in range(10)]

    weights = ten_matrices()
    gradients = ten_matrices()

    def updating(make_optimizer: Callable[..., Any]) -> Callable[[], object]:
        tx = make_optimizer(learning_rate=0.1, weight_decay=0.01)

        def update(weights: list[Array], gradients: list[Array], state: object) -> object:
            change, state = tx.update(gradients, state, weights)
            return optax.apply_updates(weights, change), state

        compiled = jax.jit(update)
        state = tx.init(weights)
        return lambda: jax.block_until_ready(compiled(weights, gradients, state))

    def compare(work: str, our_rule: Callable[..., Any], their_rule: Callable[..., Any]) -> Row:
        # No `race`, which would compare the results: optax's rules differ in their details.
        ours, theirs = interleaved(updating(our_rule), updating(their_rule))
        return Row(work, ours=ours, against="optax", theirs=theirs, bar=_AS_FAST)

    yield compare("LARS on 1e7 weights", optimizers.lars, optax.lars)
    yield compare("LAMB on 1e7 weights", optimizers.lamb, optax.lamb)


ALL = [one_value, many_parts, layerwise]
