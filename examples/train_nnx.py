"""Trains on digits with Flax NNX: python -m examples.train_nnx.

The three numbered lines are all that differs from a script with one of optax's optimizers.
"""

import jax
import optax
from flax import nnx

from examples import digits
from lingsched import load  # 1
from lingsched_jax.optimizers import optimizer as planned  # 2

STEPS = 240

model = nnx.Linear(digits.PIXELS, digits.CLASSES, rngs=nnx.Rngs(0))
tx = planned(load("examples/any_trainer.yaml", [f"run.length={STEPS}"]).Instantiate())  # 3
optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)


def loss(model: nnx.Module, batch: digits.Batch) -> jax.Array:
    """The model's mean cross-entropy."""
    logits = model(batch.images)
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()


def train(model: nnx.Module, optimizer: nnx.Optimizer, batch: digits.Batch) -> None:
    """Learns from one batch."""
    optimizer.update(model, nnx.grad(loss)(model, batch))


compiled_train = nnx.jit(train)
for _ in range(STEPS):
    compiled_train(model, optimizer, digits.TRAIN)
print(f"val_loss: {loss(model, digits.DEV):.4f}")
