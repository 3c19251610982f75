"""Trains on digits with accelerate: python -m examples.train_accelerate.

The three numbered lines are all that differs from a script with an optimizer of its own.
"""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

from examples import digits
from lingsched import load  # 1
from lingsched.adapters.torch import optimizer as planned  # 2

EPOCHS = 5

accelerator = Accelerator()
torch.manual_seed(0)
model = torch.nn.Linear(digits.PIXELS, digits.CLASSES)
data = TensorDataset(torch.tensor(digits.TRAIN.images), torch.tensor(digits.TRAIN.labels))
# Once it is prepared, its length is that in each process.
loader = accelerator.prepare(DataLoader(data, batch_size=32))

optimizer, scheduler = planned(  # 3
    load("examples/any_trainer.yaml", [f"run.length={EPOCHS * len(loader)}"]).Instantiate(),
    model.named_parameters(),
)
model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)

for epoch in range(EPOCHS):
    for images, labels in loader:
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
    accelerator.print(f"epoch {epoch + 1}/{EPOCHS}  loss: {loss.item():.4f}")
accelerator.end_training()
