"""Trains with JAX and optax: python -m examples.train_jax."""

import jax
import numpy as np
import optax

from examples import digits
from lingsched_jax import optimizers

Layer = dict[str, jax.Array]

plan, folder, epochs = digits.start("jax")
checkpoint = folder / "state.npz"
steps_per_epoch = digits.epoch_steps(plan)
tx = optimizers.optimizer(plan)


def dense(seed: int, inputs: int, outputs: int) -> Layer:
    """A dense layer's first weights."""
    kernel = jax.random.normal(jax.random.key(seed), (inputs, outputs)) / inputs**0.5
    return {"kernel": kernel, "bias": jax.numpy.zeros(outputs)}


def loss(weights: list[Layer], batch: digits.Batch) -> jax.Array:
    """The network's mean cross-entropy."""
    first, second = weights
    hidden = jax.nn.relu(batch.images @ first["kernel"] + first["bias"])
    logits = hidden @ second["kernel"] + second["bias"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()


def train(
    weights: list[Layer], state: optax.OptState, batch: digits.Batch
) -> tuple[list[Layer], optax.OptState]:
    """The weights and the optimizer's state after one batch."""
    gradients = jax.grad(loss)(weights, batch)
    change, state = tx.update(gradients, state, weights)
    return optax.apply_updates(weights, change), state


compiled_train = jax.jit(train)
weights = [
    dense(seed=0, inputs=digits.PIXELS, outputs=digits.HIDDEN),
    dense(seed=1, inputs=digits.HIDDEN, outputs=digits.CLASSES),
]
# The optimizer's state holds the step and the state of DevBased, so saving it is enough to resume.
state = tx.init(weights)
epochs_done = 0
if checkpoint.exists():
    layout = jax.tree.structure((epochs_done, weights, state))
    epochs_done, weights, state = jax.tree.unflatten(layout, np.load(checkpoint).values())

for epoch in range(epochs_done, epochs):
    for step in range(epoch * steps_per_epoch, (epoch + 1) * steps_per_epoch):
        for batch in digits.batches(plan, step):
            weights, state = compiled_train(weights, state, batch)
        rate = float(optimizers.applied(state)["learning_rate"])
        digits.log_rate(folder, step, rate)
    dev_loss = loss(weights, digits.DEV)
    state = optimizers.observe(plan, state, dev_loss)
    np.savez(checkpoint, *jax.tree.leaves((epoch + 1, weights, state)))
    print(f"epoch {epoch + 1}/{epochs}  val_loss: {dev_loss:.4f}  learning_rate: {rate:.4g}")
