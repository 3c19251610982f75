"""Trains with accelerate: python -m examples.train_accelerate.

The three numbered lines are all that differs from a script with an optimizer of its own.
"""

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, TensorDataset

from examples import digits
from lingsched.adapters.torch import optimizer as build_optimizer  # 1

BATCH_SIZE = 64  # As in the plan, whose epoch is 24 such batches.

plan, folder, epochs = digits.start("accelerate")
# With `split_batches`, an epoch has as many updates in several processes as in one.
accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(split_batches=True))

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Linear(digits.PIXELS, digits.HIDDEN),
    torch.nn.ReLU(),
    torch.nn.Linear(digits.HIDDEN, digits.CLASSES),
)
train = TensorDataset(torch.tensor(digits.TRAIN.images), torch.tensor(digits.TRAIN.labels))
loader = DataLoader(train, BATCH_SIZE)
dev_images = torch.tensor(digits.DEV.images, device=accelerator.device)
dev_labels = torch.tensor(digits.DEV.labels, device=accelerator.device)

optimizer, scheduler = build_optimizer(plan, model.named_parameters(), stepping="auto")  # 2
model, optimizer, scheduler, loader = accelerator.prepare(model, optimizer, scheduler, loader)
epochs_done = len(list(folder.glob("epoch_*")))
if epochs_done:
    accelerator.load_state(folder / f"epoch_{epochs_done}")

for epoch in range(epochs_done + 1, epochs + 1):
    for images, labels in loader:
        with accelerator.accumulate(model):
            accelerator.backward(torch.nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
            optimizer.zero_grad()
    with torch.no_grad():
        dev_loss = torch.nn.functional.cross_entropy(model(dev_images), dev_labels).item()
    scheduler.observe(dev_loss)  # 3
    accelerator.save_state(folder / f"epoch_{epoch}")
    accelerator.print(f"epoch {epoch}/{epochs}  val_loss: {dev_loss:.4f}")
accelerator.end_training()
