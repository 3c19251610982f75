"""Trains with Flax NNX: python -m examples.train_nnx.

The three numbered lines are all that differs from a script with one of optax's optimizers.
"""

import jax
import optax
import orbax.checkpoint as ocp
from flax import nnx

from examples import digits
from lingsched_jax import optimizers  # 1

BATCH_SIZE = 64  # As in the plan, whose epoch is 24 such batches.

plan, folder, epochs = digits.start("nnx")
rngs = nnx.Rngs(0)
model = nnx.Sequential(
    nnx.Linear(digits.PIXELS, digits.HIDDEN, rngs=rngs),
    nnx.relu,
    nnx.Linear(digits.HIDDEN, digits.CLASSES, rngs=rngs),
)
optimizer = nnx.Optimizer(model, optimizers.optimizer(plan), wrt=nnx.Param)  # 2


def loss(model: nnx.Module, batch: digits.Batch) -> jax.Array:
    """The network's mean cross-entropy."""
    logits = model(batch.images)
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()


def train(model: nnx.Module, optimizer: nnx.Optimizer, batch: digits.Batch) -> None:
    """Learns from one batch."""
    optimizer.update(model, nnx.grad(loss)(model, batch))


compiled_train = nnx.jit(train)
saved = (model, optimizer)  # The optimizer's state has the step and the state of DevBased.
with ocp.CheckpointManager(folder.absolute()) as checkpoints:
    epochs_done = checkpoints.latest_step() or 0
    if epochs_done:
        layout = ocp.args.StandardRestore(nnx.state(saved))
        nnx.update(saved, checkpoints.restore(epochs_done, args=layout))

    for epoch in range(epochs_done + 1, epochs + 1):
        for first in range(0, len(digits.TRAIN.labels), BATCH_SIZE):
            rows = slice(first, first + BATCH_SIZE)
            batch = digits.Batch(digits.TRAIN.images[rows], digits.TRAIN.labels[rows])
            compiled_train(model, optimizer, batch)
        dev_loss = loss(model, digits.DEV)
        optimizer.opt_state = optimizers.observe(plan, optimizer.opt_state, dev_loss)  # 3
        checkpoints.save(epoch, args=ocp.args.StandardSave(nnx.state(saved)))
        print(f"epoch {epoch}/{epochs}  val_loss: {dev_loss:.4f}")
