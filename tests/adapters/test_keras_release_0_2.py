"""What 0.2.0 stored of Keras's SGD, RMSprop and Adadelta resumes with the moments that it had.

In 0.2.0 SGD's momentum held minus the rate times the gradient, and moments had their weight's
dtype. `write` made the files, with 0.2.0 and Keras 3.10 on TensorFlow, and is never run again.
"""

import contextlib
import pickle
import shutil
import warnings

import numpy as np
import pytest

import lingsched
from tests.adapters.drivers import KERAS_BACKEND, import_keras
from tests.support import DATA, python

keras = import_keras()
adapter = pytest.importorskip("lingsched.adapters.keras")

STORED = DATA / "release_0_2" / "keras_momentum"
LAYERS = ["block0", "block1", "block2", "own", "stopped"]
FROZEN = "block2"
FALLING = {"cls": "Linear", "start": [0, 0.2], "limit": [10, 0.1]}
RATE = {"cls": "Product", "schedules": [FALLING, {"cls": "DevBased", "window": 1}]}
PAUSING = {"cls": "PiecewiseConstant", "boundaries": [2, 3], "values": [0.1, 0, 0.1]}
CASES = {
    "plain": {},
    "groups": {
        "groups": [
            {"match": r"block(\d)", "layer_decay": 0.5, "lr_scale": 3},
            {"match": "own", "learning_rate": 0.05, "nesterov": True},
            {"match": "stopped", "learning_rate": "pausing"},
        ]
    },
    "half": {
        "groups": [
            {"match": "own", "name": "rmsprop", "epsilon": 1e-4},
            {"match": "stopped", "name": "adadelta", "epsilon": 0.01},
        ]
    },
}
HALF_DTYPES = {"block0": "bfloat16"}  # The other layers of that case are in float16.
# Three updates and half of a fourth. The DevBased has halved its factor at step 2, and again at
# step 3, which is after the last update.
BATCHES_BEFORE = 7


def new_model(case):
    schedules = {"learning_rate": RATE, **({"pausing": PAUSING} if case == "groups" else {})}
    section = {"name": "sgd", "momentum": 0.5, "accumulate": 2, **CASES[case]}
    plan = lingsched.from_dict({"schedules": schedules, "optimizer": section}).Instantiate()
    layers = []
    for name in LAYERS:
        dtype = HALF_DTYPES.get(name, "float16") if case == "half" else "float32"
        options = {"use_bias": False, "kernel_initializer": "zeros", "trainable": name != FROZEN}
        layers.append(keras.layers.Dense(1, name=name, dtype=dtype, **options))
    model = keras.Sequential([keras.Input([1]), *layers], name="sequential")
    model.compile(adapter.optimizer(plan), "mse")
    return model


def built(model):
    model.optimizer.build(model.trainable_variables)
    return model


def apply(model):
    """One batch, in which each gradient is 1."""
    weights = model.trainable_variables
    model.optimizer.apply([keras.ops.ones([1, 1], weight.dtype) for weight in weights], weights)


def checkpoint(model):
    import tensorflow as tf

    # The counter comes first, so TensorFlow finds it by another path than the optimizer's.
    return tf.train.Checkpoint(count=model.optimizer._iterations, model=model, opt=model.optimizer)


def save(model, stem):
    model.save(f"{stem}.keras")
    model.save_weights(f"{stem}.weights.h5")
    tree = model.get_state_tree("numpy_array")
    stem.with_suffix(".pickle").write_bytes(pickle.dumps(tree))
    if KERAS_BACKEND == "tensorflow":
        checkpoint(model).write(str(stem))


def write():
    for case in CASES:
        model = built(new_model(case))
        callback = adapter.ScheduleCallback()
        callback.set_model(model)
        for batch in range(BATCHES_BEFORE):
            apply(model)
            if batch % 2:
                callback.on_epoch_end(0, {"val_loss": 1.0})
        save(model, STORED / case)
        if case == "plain":
            backup = keras.callbacks.BackupAndRestore(str(STORED / "backup"))
            backup.set_model(model)
            backup.on_epoch_end(0)


def load(case, route, stem):
    if route == "model":
        return keras.saving.load_model(f"{stem}.keras")
    model = new_model(case)
    if route == "deferred checkpoint":
        checkpoint(model).read(str(stem))
        return model
    built(model)
    if route == "weights":
        model.load_weights(f"{stem}.weights.h5")
    if route == "tree":
        tree = pickle.loads(stem.with_suffix(".pickle").read_bytes())
        # As if the optimizer had the name that it was saved with. Its groups' names still differ.
        parts = tree["optimizer_variables"]
        parts[model.optimizer.name] = parts.pop(next(iter(parts)))
        model.set_state_tree(tree)
    if route == "checkpoint":
        checkpoint(model).read(str(stem)).assert_consumed()
    return model


def next_moves(model):
    """How far the rest of the fourth update lowers each trained weight."""

    def values():
        return np.array([weight.numpy().item() for weight in model.trainable_variables], float)

    before = values()
    apply(model)
    return (before - values()).tolist()


def expected_moves(case, route):
    # The rates of the three updates were 0.2, 0.19 and 0.09, and the fourth has 0.17 / 4.
    velocity = 0.25 * 0.2 + 0.5 * 0.19 + 0.09
    last_rate, rate = 0.09, 0.17 / 4
    if route == "tree":  # In 0.2.0 a tree had no DevBased, so its factor is 1 again.
        last_rate, rate = 0.18, 0.17
    sgd = rate * (0.5 * velocity / last_rate + 1)
    if case == "plain":
        return [sgd] * 4
    if case == "groups":
        # 0.2.0 did not count the frozen layer. Only a file can keep the scales that it gave.
        top_scale = 3 if route in ("model", "weights") else 1.5
        return [sgd * top_scale / 2, sgd * top_scale, 0.05 * (1 + 0.5 * 1.875), 0.1]
    # With a gradient of 1, the mean square after n updates is 1 - rho^n.
    directions = [1 / np.sqrt(1 - 0.9**n) for n in range(1, 5)]
    rmsprop = np.dot([0.2 / 8, 0.19 / 4, 0.09 / 2, rate], directions)
    mean_square = 0
    for n in range(1, 5):
        adadelta = np.sqrt((mean_square + 0.01) / (1 - 0.95**n + 0.01))
        mean_square = 0.95 * mean_square + 0.05 * adadelta**2
    return [sgd, sgd, rmsprop, rate * adadelta]


def assert_resumes(model, case, route):
    tolerance = 0.03 if case == "half" else 1e-5  # A bfloat16 weight has 8 bits.
    assert next_moves(model) == pytest.approx(expected_moves(case, route), rel=tolerance)


ROUTES = ["model", "weights", "tree"]
if KERAS_BACKEND == "tensorflow":
    ROUTES += ["checkpoint", "deferred checkpoint"]


@pytest.mark.filterwarnings("ignore:The checkpoint's grouping is kept")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", CASES)
def test_the_momentum_is_converted_once(case, route, tmp_path):
    if route == "tree":
        pytest.importorskip("numpy._core", reason="NumPy 2 pickled the stored arrays")
    reset = pytest.warns(UserWarning, match=r"momentum of \S*stopped/kernel\S* is reset")
    with reset if case == "groups" else contextlib.nullcontext():
        model = built(load(case, route, STORED / case))
    save(model, tmp_path / case)
    assert_resumes(model, case, route)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*is reset")
        assert_resumes(load(case, route, tmp_path / case), case, route)


def test_a_backup(tmp_path):
    model = built(new_model("plain"))
    backup = keras.callbacks.BackupAndRestore(shutil.copytree(STORED / "backup", tmp_path / "copy"))
    backup.set_model(model)
    backup.on_train_begin()
    assert_resumes(model, "plain", "weights")


def test_a_state_tree_that_restores_no_momentum_converts_none():
    model = load("plain", "weights", STORED / "plain")
    model.set_state_tree({"optimizer_variables": {"another_name": {"iteration": 7}}})
    assert_resumes(model, "plain", "weights")


@pytest.mark.skipif(KERAS_BACKEND != "tensorflow", reason="it is TensorFlow's")
def test_a_checkpoint_that_is_read_around_the_tracing_of_a_step(tf):
    model = new_model("plain")
    step = tf.function(lambda: apply(model))
    for _ in range(2):  # First the traced step builds the optimizer, and then it is reused.
        checkpoint(model).read(str(STORED / "plain"))
        before = model.get_weights()[0].item()
        step()
        moved = before - model.get_weights()[0].item()
        assert moved == pytest.approx(expected_moves("plain", "checkpoint")[0], rel=1e-5)


MIRRORED = """
from tests.adapters.workers import two_cpus

strategy = two_cpus()
with strategy.scope():
    from tests.adapters.test_keras_release_0_2 import STORED, load

    model = load("plain", "deferred checkpoint", STORED / "plain")
strategy.run(lambda: model.optimizer.build(model.trainable_variables))
print(*[copy.numpy().item() for copy in model.optimizer.momentums[0].value.values])
"""


@pytest.mark.skipif(KERAS_BACKEND != "tensorflow", reason="it is TensorFlow's")
def test_each_replica_gets_the_converted_momentum():
    copies = list(map(float, python(MIRRORED).split()))
    assert copies == pytest.approx([0.235 / 0.09] * 2, rel=1e-5)
