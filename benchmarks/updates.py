"""One float32 update from `optimizer(plan)`, against the framework's own optimizer."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import lingsched
from benchmarks.timing import Row, interleaved

_BAR = 1.1
_PEAK = 1e-3
_LENGTH = 100_000
_WIDTH = 256
# Six blocks of a transformer, each with four matrices, their biases and two norms: 72 tensors, and
# 4.7 million weights in all.
_MATRICES = [(_WIDTH, 3 * _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 4 * _WIDTH), (4 * _WIDTH, _WIDTH)] * 6
_VECTORS = [(fan_out,) for _, fan_out in _MATRICES] + [(_WIDTH,)] * 24
# The fields of each plan. Only two have decay, since the others' is not Keras's.
_SECTIONS: dict[str, dict[str, float]] = {
    "sgd": {"momentum": 0.9},
    "adam": {},
    "adamw": {"weight_decay": 0.01},
    "adadelta": {},
    "rmsprop": {"momentum": 0.9},
    "muon": {"weight_decay": 0.01},
}
# In Keras and PyTorch. The others only begin with a capital.
_CLASS_NAMES = {"sgd": "SGD", "adamw": "AdamW", "rmsprop": "RMSprop"}


def _plan(name: str) -> lingsched.Plan:
    rate = {"cls": "WarmupCosineDecay", "peak": _PEAK, "warmup": 0, "length": _LENGTH}
    config = {"schedules": {"learning_rate": rate}, "optimizer": {"name": name, **_SECTIONS[name]}}
    plan: lingsched.Plan = lingsched.from_dict(config).Instantiate()
    return plan


def _arrays(name: str, seed: int) -> list[Any]:
    """Random weights or gradients for the optimizer `name`."""
    numbers = np.random.default_rng(seed)
    # Muon takes only matrices, and is so much slower that one block is enough.
    shapes: list[Any] = _MATRICES[:4] if name == "muon" else [*_MATRICES, *_VECTORS]
    return [numbers.standard_normal(shape, np.float32) for shape in shapes]


def _row(framework: str, name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Row:
    # No `race`, which would compare the results: a framework's own rule may be another one.
    our_seconds, their_seconds = interleaved(ours, theirs)
    return Row(f"{name} in {framework}", our_seconds, f"{framework}'s own", their_seconds, _BAR)


def keras_updates() -> Iterator[Row]:
    """Compiled as `fit` compiles them on a CPU, on the backend in `KERAS_BACKEND`."""
    import keras

    from lingsched.adapters.keras import optimizer

    def update_of(name: str, optimizer: Any) -> Callable[[], Any]:
        weights = [keras.Variable(array) for array in _arrays(name, 0)]
        gradients = [keras.ops.convert_to_tensor(array) for array in _arrays(name, 1)]
        optimizer.build(weights)
        if keras.backend.backend() == "jax":
            state = [each.value for each in weights], [each.value for each in optimizer.variables]
            return _jitted(lambda s, g: optimizer.stateless_apply(s[1], g, s[0]), state, gradients)
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            return functools.partial(tf.function(lambda g: optimizer.apply(g, weights)), gradients)
        import torch

        return functools.partial(torch.no_grad()(optimizer.apply), gradients, weights)

    for name, fields in _SECTIONS.items():
        cls = getattr(keras.optimizers, _CLASS_NAMES.get(name, name.title()))
        own = cls(keras.optimizers.schedules.CosineDecay(_PEAK, _LENGTH), **fields)
        yield _row("Keras", name, update_of(name, optimizer(_plan(name))), update_of(name, own))


def _jitted(step: Callable[[Any, Any], Any], state: Any, gradients: Any) -> Callable[[], Any]:
    """Returns a function that advances `state` in place, as a training loop does."""
    import jax

    compiled = jax.jit(step, donate_argnums=0)

    def update() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state, gradients))

    return update


def optax_updates() -> Iterator[Row]:
    """Under `jit`."""
    import jax.numpy as jnp
    import optax

    from lingsched_jax.optimizers import optimizer

    def update_of(name: str, tx: Any) -> Callable[[], Any]:
        def step(state: Any, gradients: Any) -> Any:
            changes, moments = tx.update(gradients, state[1], state[0])
            return optax.apply_updates(state[0], changes), moments

        weights = list(map(jnp.array, _arrays(name, 0)))
        return _jitted(step, (weights, tx.init(weights)), list(map(jnp.array, _arrays(name, 1))))

    for name, fields in _SECTIONS.items():
        factory = optax.contrib.muon if name == "muon" else getattr(optax, name)
        own = factory(optax.cosine_decay_schedule(_PEAK, _LENGTH), **fields)
        yield _row("optax", name, update_of(name, optimizer(_plan(name))), update_of(name, own))


def torch_updates() -> Iterator[Row]:
    """The optimizer's step and the scheduler's."""
    import torch

    from lingsched.adapters.torch import optimizer

    def weights_of(name: str) -> list[Any]:
        weights = [torch.nn.Parameter(torch.from_numpy(array)) for array in _arrays(name, 0)]
        for weight, gradient in zip(weights, _arrays(name, 1), strict=True):
            weight.grad = torch.from_numpy(gradient)
        return weights

    def update_of(optimizer: Any, scheduler: Any) -> Callable[[], Any]:
        return lambda: (optimizer.step(), scheduler.step())

    for name, fields in _SECTIONS.items():
        named = [(f"weight{index}", weight) for index, weight in enumerate(weights_of(name))]
        cls = getattr(torch.optim, _CLASS_NAMES.get(name, name.title()))
        own = cls(weights_of(name), lr=_PEAK, **fields)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(own, _LENGTH)
        yield _row(
            "PyTorch", name, update_of(*optimizer(_plan(name), named)), update_of(own, cosine)
        )


ALL = [keras_updates, optax_updates, torch_updates]
