"""Trains with JAX and optax: python -m examples.train_jax."""

from typing import Any

import jax
import numpy as np
import optax

from examples import digits
from lingsched_jax import optimizers

plan, folder, epochs = digits.start("jax")
checkpoint, steps = folder / "state.npz", digits.epoch_steps(plan)
tx = optimizers.optimizer(plan)


def layer(seed: int, inputs: int, outputs: int) -> dict[str, Any]:
    """A dense layer's weights."""
    kernel = jax.random.normal(jax.random.key(seed), (inputs, outputs)) / inputs**0.5
    return {"kernel": kernel, "bias": jax.numpy.zeros(outputs)}


def loss(weights: Any, images: Any, labels: Any) -> Any:
    """The network's mean cross-entropy."""
    hidden = jax.nn.relu(images @ weights[0]["kernel"] + weights[0]["bias"])
    logits = hidden @ weights[1]["kernel"] + weights[1]["bias"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def train(weights: Any, state: Any, batch: Any) -> tuple[Any, Any]:
    """The weights and the optimizer's state after one batch."""
    change, state = tx.update(jax.grad(loss)(weights, *batch), state, weights)
    return optax.apply_updates(weights, change), state


weights = [layer(0, 64, 32), layer(1, 32, 10)]
done, state, compiled = 0, tx.init(weights), jax.jit(train)
if checkpoint.exists():
    layout = jax.tree.structure((done, weights, state))
    done, weights, state = jax.tree.unflatten(layout, np.load(checkpoint).values())

for epoch in range(done, epochs):
    for step in range(epoch * steps, (epoch + 1) * steps):
        for batch in digits.batches(plan, step):
            weights, state = compiled(weights, state, batch)
        rate = float(optimizers.applied(state)["learning_rate"])
        digits.log_rate(folder, step, rate)
    dev_loss = loss(weights, *digits.DEV)
    state = optimizers.observe(plan, state, dev_loss)
    np.savez(checkpoint, *jax.tree.leaves((epoch + 1, weights, state)))
    print(f"epoch {epoch + 1}/{epochs}  val_loss: {dev_loss:.4f}  learning_rate: {rate:.4g}")
