"""Trains with PyTorch: python -m examples.train_torch."""

from typing import Any

import torch

from examples import digits
from lingsched.adapters.torch import optimizer as build_optimizer

plan, folder, epochs = digits.start("torch")
checkpoint, steps = folder / "state.pt", digits.epoch_steps(plan)

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
optimizer, scheduler = build_optimizer(plan, model.named_parameters())
saved = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
if checkpoint.exists():
    for name, state in torch.load(checkpoint, weights_only=True).items():
        saved[name].load_state_dict(state)


def loss(images: Any, labels: Any) -> Any:
    """The network's mean cross-entropy."""
    return torch.nn.functional.cross_entropy(model(torch.tensor(images)), torch.tensor(labels))


for epoch in range(scheduler.last_epoch // steps, epochs):
    for step in range(epoch * steps, (epoch + 1) * steps):
        for batch in digits.batches(plan, step):
            (loss(*batch) / plan.require_optimizer().accumulate).backward()
        optimizer.step()
        rate = scheduler.get_last_lr()[0]
        digits.log_rate(folder, step, rate)
        scheduler.step()
        optimizer.zero_grad()
    dev_loss = loss(*digits.DEV).item()
    scheduler.observe(dev_loss)
    torch.save({name: part.state_dict() for name, part in saved.items()}, checkpoint)
    print(f"epoch {epoch + 1}/{epochs}  val_loss: {dev_loss:.4f}  learning_rate: {rate:.4g}")
