"""Trains with Keras, on the backend in KERAS_BACKEND: python -m examples.train_keras."""

import keras
import numpy as np

from examples import digits
from lingsched.adapters.keras import ScheduleCallback, optimizer

plan, folder, epochs = digits.start("keras")
checkpoint = folder / "model.keras"
steps_per_epoch = digits.epoch_steps(plan)

if checkpoint.exists():
    # The file holds the optimizer, with its schedule, its step and the state of DevBased.
    model = keras.models.load_model(checkpoint)
else:
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input([digits.PIXELS]),
            keras.layers.Dense(digits.HIDDEN, activation="relu"),
            keras.layers.Dense(digits.CLASSES),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer(plan), loss, metrics=["accuracy"])

one_epoch: list[digits.Batch] = []
for step in range(steps_per_epoch):
    one_epoch.extend(digits.batches(plan, step))

model.fit(
    x=np.concatenate([batch.images for batch in one_epoch]),
    y=np.concatenate([batch.labels for batch in one_epoch]),
    batch_size=len(one_epoch[0].labels),
    shuffle=False,
    validation_data=(digits.DEV.images, digits.DEV.labels),
    initial_epoch=int(model.optimizer.iterations) // steps_per_epoch,
    epochs=epochs,
    callbacks=[
        # It logs the rates, and gives DevBased each validation before the checkpoint is written.
        ScheduleCallback("val_loss", log=folder / "rates.csv"),
        keras.callbacks.ModelCheckpoint(checkpoint),
    ],
    verbose=2,
)
