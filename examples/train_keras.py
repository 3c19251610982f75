"""Trains with Keras, on the backend in KERAS_BACKEND: python -m examples.train_keras."""

import keras
import numpy as np

from examples import digits
from lingsched.adapters.keras import ScheduleCallback, optimizer

plan, folder, epochs = digits.start("keras")
checkpoint, steps = folder / "model.keras", digits.epoch_steps(plan)

if checkpoint.exists():
    model = keras.models.load_model(checkpoint)
else:
    keras.utils.set_random_seed(0)
    layers = [keras.Input([64]), keras.layers.Dense(32, "relu"), keras.layers.Dense(10)]
    model = keras.Sequential(layers)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer(plan), loss, metrics=["accuracy"])

pairs = [pair for step in range(steps) for pair in digits.batches(plan, step)]
model.fit(
    *map(np.concatenate, zip(*pairs, strict=True)),
    batch_size=len(pairs[0][0]),
    shuffle=False,
    validation_data=tuple(digits.DEV),
    initial_epoch=int(model.optimizer.iterations) // steps,
    epochs=epochs,
    callbacks=[
        ScheduleCallback("val_loss", log=folder / "rates.csv"),
        keras.callbacks.ModelCheckpoint(checkpoint),
    ],
    verbose=2,
)
