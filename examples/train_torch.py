"""Trains with PyTorch: python -m examples.train_torch."""

import torch

from examples import digits
from lingsched.adapters.torch import optimizer as build_optimizer

plan, folder, epochs = digits.start("torch")
checkpoint = folder / "state.pt"
steps_per_epoch = digits.epoch_steps(plan)
batches_per_step = plan.require_optimizer().accumulate

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Linear(digits.PIXELS, digits.HIDDEN),
    torch.nn.ReLU(),
    torch.nn.Linear(digits.HIDDEN, digits.CLASSES),
)
optimizer, scheduler = build_optimizer(plan, model.named_parameters())
saved = {"model": model, "optimizer": optimizer}  # The optimizer's state has the schedule's.
if checkpoint.exists():
    state = torch.load(checkpoint, weights_only=True)
    for name, part in saved.items():
        part.load_state_dict(state[name])


def loss(batch: digits.Batch) -> torch.Tensor:
    """The network's mean cross-entropy."""
    logits = model(torch.tensor(batch.images))
    return torch.nn.functional.cross_entropy(logits, torch.tensor(batch.labels))


# Despite its name, PyTorch's `last_epoch` counts the updates.
epochs_done = scheduler.last_epoch // steps_per_epoch
for epoch in range(epochs_done, epochs):
    for step in range(epoch * steps_per_epoch, (epoch + 1) * steps_per_epoch):
        for batch in digits.batches(plan, step):
            (loss(batch) / batches_per_step).backward()
        rate = scheduler.get_last_lr()[0]  # Read now, since an update moves the schedule on.
        optimizer.step()
        digits.log_rate(folder, step, rate)
        optimizer.zero_grad()
    dev_loss = loss(digits.DEV).item()
    scheduler.observe(dev_loss)
    torch.save({name: part.state_dict() for name, part in saved.items()}, checkpoint)
    print(f"epoch {epoch + 1}/{epochs}  val_loss: {dev_loss:.4f}  learning_rate: {rate:.4g}")
