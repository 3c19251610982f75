"""However a Keras model is stepped, copied or saved, it ends on the weights of a plain loop."""

import copy
import pickle
import random

import numpy as np
import pytest

from tests.adapters.drivers import KERAS_BACKEND, import_keras, plan_of
from tests.cases import line, spec

keras = import_keras()
adapter = pytest.importorskip("lingsched.adapters.keras")

SHAPES = {
    "block0/kernel": (2, 2),
    "block0/bias": (2,),
    "block1/kernel": (2, 2),
    "block1/bias": (2,),
    "head/kernel": (2, 1),
    "head/bias": (1,),
}
RATE = spec("Product", schedules=[line((0, 0.1), (100, 0.3)), spec("DevBased", window=1)])
HEAD_RATE = spec(
    "Product", schedules=[line((0, 0.05), (100, 0)), spec("DevBased", window=1, decay=0.8)]
)
OTHER = {"sgd": "lamb", "lars": "sgd", "lamb": "lars"}
DECAY = 0.1
CLIP_NORM = 3


def new_plan(name, grouped, accumulate):
    section = {
        "name": name,
        "weight_decay": DECAY,
        "exclude": "bias",
        "clip_norm": CLIP_NORM,
        "accumulate": accumulate,
    }
    if not grouped:
        return plan_of(RATE, section)
    section["groups"] = [
        {"match": "head", "name": OTHER[name], "learning_rate": "head_rate", "exclude": "kernel"},
        {"match": r"block(\d)/kernel", "layer_decay": 0.5, "lr_scale": 3, "weight_decay": 0.2},
    ]
    return plan_of(RATE, section, head_rate=HEAD_RATE)


class Reference:
    """That plan in NumPy, with nothing of the library."""

    def __init__(self, name, grouped, accumulate, weights):
        self.name = name
        self.grouped = grouped
        self.accumulate = accumulate
        self.weights = dict(weights)
        self.first = dict.fromkeys(weights, 0.0)
        self.second = dict.fromkeys(weights, 0.0)
        self.waiting = []
        self.updates = 0
        self.drops = 0
        self.best = np.inf
        self.evaluated_at = -1

    def evaluate(self, metric):
        if self.updates == self.evaluated_at:
            return
        self.evaluated_at = self.updates
        if metric < self.best:
            self.best = metric
        else:
            self.drops += 1

    def settings(self, path):
        """A weight's optimizer, rate and decay, and whether it is excluded."""
        if self.grouped and path.startswith("head"):
            rate = 0.05 * (1 - self.updates / 100) * 0.8**self.drops
            return OTHER[self.name], rate, DECAY, path == "head/kernel"
        rate = (0.1 + 0.002 * self.updates) * 0.5**self.drops
        if self.grouped and path.endswith("kernel"):
            scale = {"block0/kernel": 1.5, "block1/kernel": 3}[path]
            return self.name, rate * scale, 0.2, False
        return self.name, rate, DECAY, path.endswith("bias")

    def step(self, gradients):
        self.waiting.append(gradients)
        if len(self.waiting) < self.accumulate:
            return
        mean = {path: np.mean([batch[path] for batch in self.waiting], axis=0) for path in SHAPES}
        norm = np.sqrt(sum(np.sum(g**2) for g in mean.values()))
        for path, g in mean.items():
            self.weights[path] = self.weights[path] - self.change(
                path, g * min(1, CLIP_NORM / norm)
            )
        self.waiting = []
        self.updates += 1

    def change(self, path, g):
        name, rate, decay, excluded = self.settings(path)
        w = self.weights[path]
        norm = np.linalg.norm
        if excluded:
            decay = 0
        if name == "sgd":
            return rate * (g + decay * w)
        if name == "lars":
            ratio = 1 if excluded else 0.001 * norm(w) / (norm(g) + decay * norm(w))
            self.first[path] = 0.9 * self.first[path] + rate * ratio * (g + decay * w)
            return self.first[path]
        self.first[path] = 0.9 * self.first[path] + 0.1 * g
        self.second[path] = 0.999 * self.second[path] + 0.001 * g**2
        mean = self.first[path] / (1 - 0.9 ** (self.updates + 1))
        variance = self.second[path] / (1 - 0.999 ** (self.updates + 1))
        direction = mean / (np.sqrt(variance) + 1e-6) + decay * w
        ratio = 1 if excluded else norm(w) / norm(direction)
        return rate * ratio * direction


def new_model(plan):
    layers = [
        keras.layers.Dense(2, name="block0"),
        keras.layers.Dense(2, name="block1"),
        keras.layers.Dense(1, name="head"),
    ]
    model = keras.Sequential([keras.Input([2]), *layers])
    model.compile(keras.optimizers.LossScaleOptimizer(adapter.optimizer(plan)), "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def apply(model, gradients):
    # The gradient of a scaled loss is scaled alike.
    scaled = [model.optimizer.scale_loss(g.astype("float32")) for g in gradients.values()]
    if KERAS_BACKEND == "jax":
        import jax

        # Outside `fit`, Keras's `LossScaleOptimizer` assigns inside a traced `cond`, and fails.
        with jax.disable_jit():
            model.optimizer.apply(scaled, model.trainable_variables)
    else:
        model.optimizer.apply(scaled, model.trainable_variables)


def attached(callback, model):
    callback.set_model(model)
    return callback


def by_deepcopy(model, plan, folder):
    return copy.deepcopy(model)


def by_pickle(model, plan, folder):
    return pickle.loads(pickle.dumps(model))


def by_model_file(model, plan, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def by_weights_file(model, plan, folder):
    model.save_weights(folder / "model.weights.h5")
    resumed = new_model(plan)
    resumed.load_weights(folder / "model.weights.h5")
    return resumed


def by_backup(model, plan, folder):
    attached(keras.callbacks.BackupAndRestore(str(folder)), model).on_epoch_end(0)
    resumed = new_model(plan)
    attached(keras.callbacks.BackupAndRestore(str(folder)), resumed).on_train_begin()
    return resumed


def by_tf_checkpoint(model, plan, folder):
    import tensorflow as tf

    path = tf.train.Checkpoint(model=model, opt=model.optimizer).write(str(folder / "tf"))
    resumed = new_model(plan)
    tf.train.Checkpoint(model=resumed, opt=resumed.optimizer).read(path).assert_consumed()
    return resumed


ROUTES = [by_deepcopy, by_pickle, by_model_file, by_weights_file, by_backup]
if KERAS_BACKEND == "tensorflow":
    ROUTES.append(by_tf_checkpoint)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "grouped", "accumulate"),
    [
        ("sgd", False, 1),
        ("lars", False, 2),
        ("lamb", False, 1),
        ("sgd", True, 2),
        ("lars", True, 1),
        ("lamb", True, 2),
    ],
)
def test_a_random_sequence(name, grouped, accumulate, tmp_path):
    chance = random.Random(f"{name} {grouped}")
    numbers = np.random.default_rng(chance.randrange(2**32))

    def draw():
        return {path: numbers.normal(size=shape) for path, shape in SHAPES.items()}

    reference = Reference(name, grouped, accumulate, draw())
    model = new_model(new_plan(name, grouped, accumulate))
    model.set_weights(list(reference.weights.values()))
    events = ["batch"] * 8 + ["overflow"] * 2 + ["evaluation"] * 3 + ROUTES
    chance.shuffle(events)
    # The start cuts the rate, so that every route has state to carry. The end shows what is left.
    start = ["evaluation", "batch", "batch", "evaluation"]
    for position, event in enumerate([*start, *events, "batch", "batch"]):
        if event == "batch":
            gradients = draw()
            reference.step(gradients)
            apply(model, gradients)
        elif event == "overflow":
            apply(model, {**draw(), "head/bias": np.array([np.inf])})
        elif event == "evaluation":
            metric = 0.5 if position == 0 else chance.random() + 0.5 * (position < len(start))
            reference.evaluate(metric)
            attached(adapter.ScheduleCallback(), model).on_epoch_end(0, {"val_loss": metric})
        else:
            model = event(model, new_plan(name, grouped, accumulate), tmp_path)
    assert reference.drops > 0
    for got, expected in zip(model.get_weights(), reference.weights.values(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6, err_msg=str(events))
