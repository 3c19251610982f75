"""A checkpoint of a plan resumes under a branch of that plan."""

import warnings

import numpy as np
import pytest

import lingsched
from lingsched import analysis
from tests.adapters.drivers import DRIVERS, import_keras

AT = 12
COSINE = {"cls": "WarmupCosineDecay", "peak": 0.1, "warmup": "20%", "final": 0.01}
LOWERED = {"cls": "Product", "schedules": [COSINE, {"cls": "DevBased", "window": "15%"}]}
DECAY = {"cls": "Linear", "start": [0, 0.1], "limit": ["100%", 0.5]}
WEIGHTS = {"w": np.array([1.0, -2.0, 3.0])}


def config(rate, **others):
    return lingsched.from_dict(
        {
            "run": {"length": 20},
            "schedules": {"learning_rate": rate, **others},
            "optimizer": {"name": "adamw"},
        }
    )


def train(driver, steps, evaluates):
    for step in steps:
        driver.step({"w": np.random.default_rng(step).normal(size=3)})
        if evaluates and step % 4 == 3:
            driver.observe(1.0)


@pytest.mark.parametrize("framework", DRIVERS)
@pytest.mark.parametrize(
    ("rate", "request_"),
    [(COSINE, {"cooldown": 5}), (LOWERED, {"extend_to": 26})],
    ids=["cooldown", "extension with a dev metric"],
)
def test_it_ends_on_the_weights_of_an_unbroken_run(framework, rate, request_, tmp_path):
    driver = DRIVERS[framework]
    evaluates = rate is LOWERED
    # Keras schedules only the rate.
    old = config(rate) if framework == "keras" else config(rate, weight_decay=DECAY)
    new = analysis.branch(old, at=AT, **request_)
    end = new.Instantiate().total_steps

    first = driver(old.Instantiate(), WEIGHTS)
    train(first, range(AT), evaluates)
    first.save(tmp_path / "checkpoint")
    resumed = driver(new.Instantiate(), WEIGHTS)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        resumed.load(tmp_path / "checkpoint")
        train(resumed, range(AT, end), evaluates)

    unbroken = driver(new.Instantiate(), WEIGHTS)
    train(unbroken, range(end), evaluates)
    np.testing.assert_allclose(resumed.weights()["w"], unbroken.weights()["w"], rtol=1e-6)
    train(first, range(AT, end), evaluates)
    assert not np.allclose(first.weights()["w"], unbroken.weights()["w"], rtol=1e-3)


@pytest.mark.parametrize("framework", DRIVERS)
@pytest.mark.filterwarnings("error:The plan differs")
def test_a_fixed_rate_cools_down_after_a_resume(framework, tmp_path):
    driver = DRIVERS[framework]
    old = config(COSINE).Set(
        optimizer={"name": "sgd", "groups": [{"match": "w", "learning_rate": 0.5}]}
    )
    first = driver(old.Instantiate(), WEIGHTS)
    train(first, range(AT), evaluates=False)
    first.save(tmp_path / "checkpoint")
    resumed = driver(analysis.branch(old, at=AT, cooldown=4).Instantiate(), WEIGHTS)
    if framework == "optax":
        resumed.state = first.state  # The layout to restore into is the old plan's.
    resumed.load(tmp_path / "checkpoint")
    for _ in range(4):
        resumed.step({"w": np.ones(3)})
    moved = first.weights()["w"] - resumed.weights()["w"]
    np.testing.assert_allclose(moved, 0.5 + 0.375 + 0.25 + 0.125, rtol=1e-6)


def test_keras_resumes_from_a_tensorflow_checkpoint(tf, tmp_path):
    if import_keras().backend.backend() != "tensorflow":
        pytest.skip("Keras is on another backend")
    old = config(LOWERED)
    first = DRIVERS["keras"](old.Instantiate(), WEIGHTS)
    train(first, range(AT), evaluates=True)
    path = tf.train.Checkpoint(optimizer=first.model.optimizer).save(str(tmp_path / "checkpoint"))
    new = analysis.branch(old, at=AT, cooldown=4).Instantiate()
    resumed = DRIVERS["keras"](new, WEIGHTS)
    tf.train.Checkpoint(optimizer=resumed.model.optimizer).restore(path).assert_consumed()
    # Halfway down the cosine, lowered at the second and the third evaluation.
    assert new["learning_rate"](AT) == pytest.approx(0.055 / 4)


def test_keras_resumes_from_a_keras_file_by_its_weights(tmp_path):
    keras = import_keras()
    from lingsched.adapters.keras import optimizer

    def model_for(params):
        model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
        model.compile(optimizer(params.Instantiate()), "mse", run_eagerly=True)
        model.optimizer.build(model.trainable_variables)
        return model

    old = config(COSINE)
    first = model_for(old)
    first.fit(np.ones((AT, 1)), np.ones((AT, 1)), batch_size=1, verbose=0)
    first.save(tmp_path / "model.keras")
    resumed = model_for(analysis.branch(old, at=AT, cooldown=4))
    resumed.load_weights(tmp_path / "model.keras")
    resumed.fit(np.ones((2, 1)), np.ones((2, 1)), batch_size=1, verbose=0)
    # Halfway down the cosine, and then halfway down the cooldown.
    assert float(resumed.optimizer.learning_rate) == pytest.approx(0.055 / 2)
