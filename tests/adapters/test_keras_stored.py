"""What 0.1.0 stored of each Keras optimizer resumes to the weights that 0.1.0 resumed to.

SGD and Adam have had another rule since, so they are held against that rule in NumPy.
`write` made the files, with 0.1.0 and Keras 3.10 on TensorFlow. They are never written again.
"""

import json
import pickle

import numpy as np
import pytest

import lingsched
from tests.adapters.drivers import KERAS_BACKEND, import_keras
from tests.support import DATA

keras = import_keras()
adapter = pytest.importorskip("lingsched.adapters.keras")
h5py = pytest.importorskip("h5py")

STORED = DATA / "version_1" / "keras_optimizers"
SECTIONS = {
    "sgd": {"momentum": 0.5},
    "adam": {},
    "adamw": {},
    "adadelta": {"epsilon": 0.01},
    "rmsprop": {"momentum": 0.5},
    "lars": {"trust_coefficient": 0.1},
    "lamb": {},
}
ROUTES = ["model", "weights", "checkpoint"]
BATCHES_BEFORE = 7  # So half of an update has been accumulated.


def new_model(name):
    parts = [
        {"cls": "Linear", "start": [0, 0.2], "limit": [10, 0.1]},
        {"cls": "DevBased", "window": 1},
    ]
    shared = {"weight_decay": 0.1, "exclude": ["bias"], "clip_norm": 1, "accumulate": 2}
    params = lingsched.Plan.Params().Set(
        schedules={"learning_rate": {"cls": "Product", "schedules": parts}},
        optimizer={"name": name, **shared, **SECTIONS[name]},
    )
    dense = keras.layers.Dense(2, kernel_initializer="ones")
    model = keras.Sequential([keras.Input([1]), dense])
    model.compile(adapter.optimizer(params.Instantiate()), "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def train(model, batches):
    """No evaluation is better than the first, so from the second on each halves the rate."""
    callback = adapter.ScheduleCallback()
    callback.set_model(model)
    for batch in batches:
        gradients = [np.array([[1, np.sin(batch)]], "float32"), np.array([0.5, -1], "float32")]
        model.optimizer.apply(
            [keras.ops.convert_to_tensor(g) for g in gradients], model.trainable_variables
        )
        if batch % 4 == 1:
            callback.on_epoch_end(0, {"val_loss": 1.0})
    return np.concatenate([weight.ravel() for weight in model.get_weights()]).tolist()


def checkpoint(model):
    import tensorflow as tf

    return tf.train.Checkpoint(model=model, opt=model.optimizer)


def resume(name, route):
    if route == "model":
        model = keras.saving.load_model(STORED / f"{name}.keras")
    else:
        model = new_model(name)
    if route == "weights":
        model.load_weights(STORED / f"{name}.weights.h5")
    if route == "checkpoint":
        checkpoint(model).read(str(STORED / name))
    return train(model, range(BATCHES_BEFORE, 12))


def resume_in_numpy(name, route):
    """Goes on from the stored weights and moments, as h5py reads them."""
    with h5py.File(STORED / f"{name}.weights.h5") as file:
        weights = np.append(file["layers/dense/vars/0"], file["layers/dense/vars/1"]).astype(float)
        stored = [
            np.ravel(file[f"optimizer/vars/{i}"]) for i in range(3, 5 if name == "sgd" else 7)
        ]
    if name == "sgd":
        mean = np.concatenate(stored) / -0.18  # The last update's rate.
    else:
        mean, variance = np.concatenate(stored[::2]), np.concatenate(stored[1::2])
    # 0.1.0 kept no DevBased in a `tf.train.Checkpoint`, so there the next evaluation is the best.
    factors = {3: 1, 4: 1, 5: 1} if route == "checkpoint" else {3: 0.5, 4: 0.5, 5: 0.25}
    for step, factor in factors.items():
        rate = factor * (0.2 - 0.01 * step)
        gradient = np.array([1, (np.sin(2 * step) + np.sin(2 * step + 1)) / 2, 0.5, -1])
        gradient /= np.linalg.norm(gradient)
        decay = 0.1 * weights * [1, 1, 0, 0]
        if name == "sgd":
            mean = 0.5 * mean + gradient + decay
            weights -= rate * mean
            continue
        if name == "adam":
            gradient, decay = gradient + decay, 0
        mean = 0.9 * mean + 0.1 * gradient
        variance = 0.999 * variance + 0.001 * gradient**2
        root = np.sqrt(variance / (1 - 0.999 ** (step + 1)))
        weights -= rate * (mean / (1 - 0.9 ** (step + 1)) / (root + 1e-8) + decay)
    return weights


def write():
    resumed = {}
    for name in SECTIONS:
        model = new_model(name)
        train(model, range(BATCHES_BEFORE))
        model.save(STORED / f"{name}.keras")
        model.save_weights(STORED / f"{name}.weights.h5")
        checkpoint(model).write(str(STORED / name))
        resumed[name] = {route: resume(name, route) for route in ROUTES}
    (STORED / "resumed.json").write_text(json.dumps(resumed, indent=1) + "\n")
    parts = [model.optimizer._learning_rate, adapter.ScheduleCallback("val_mae")]
    (STORED / "parts.pickle").write_bytes(pickle.dumps(parts))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", SECTIONS)
def test_a_stored_optimizer(name, route):
    if route != "model" and KERAS_BACKEND != "tensorflow":
        pytest.skip("the model's file holds that of weights, and the checkpoint is TensorFlow's")
    expected = json.loads((STORED / "resumed.json").read_text())[name][route]
    if name in ("sgd", "adam", "adamw"):
        expected = resume_in_numpy(name, route)
    np.testing.assert_allclose(resume(name, route), expected, rtol=2e-6)


def test_a_pickled_rate_and_callback():
    rate, callback = pickle.loads((STORED / "parts.pickle").read_bytes())
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(rate, gradient_accumulation_steps=2))
    model.optimizer._iterations.assign(10)
    callback.set_model(model)
    assert float(model.optimizer.learning_rate) == pytest.approx(0.15 / 2)
    callback.on_epoch_end(0, {"val_mae": 1.0})
    assert float(model.optimizer.learning_rate) == pytest.approx(0.15 / 4)
