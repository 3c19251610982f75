"""Trains with Lightning: python -m examples.train_lightning.

It is Lightning's ordinary script, except for the three marked lines.
"""

from typing import Any

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

from examples import digits
from lingsched import load  # 1
from lingsched.adapters.lightning import configure_optimizers  # 2


class Classifier(lightning.LightningModule):
    """Tells which digit an image shows."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(digits.PIXELS, digits.HIDDEN),
            torch.nn.ReLU(),
            torch.nn.Linear(digits.HIDDEN, digits.CLASSES),
        )

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        return torch.nn.functional.cross_entropy(self.layers(images), labels)

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", self.training_step(batch), prog_bar=True)

    def configure_optimizers(self) -> Any:
        return configure_optimizers(self, load("configs/digits.yaml"), monitor="val_loss")  # 3


def loader(data: digits.Batch, *, shuffle: bool) -> DataLoader:
    """The images and their labels, in batches."""
    dataset = TensorDataset(torch.tensor(data.images), torch.tensor(data.labels))
    return DataLoader(dataset, batch_size=64, shuffle=shuffle)


torch.manual_seed(0)
trainer = lightning.Trainer(
    max_epochs=20,
    devices=1,
    logger=CSVLogger("runs", name="lightning"),
    log_every_n_steps=1,
)
trainer.fit(Classifier(), loader(digits.TRAIN, shuffle=True), loader(digits.DEV, shuffle=False))
