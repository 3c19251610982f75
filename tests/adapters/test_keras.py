"""What is particular to Keras. `test_on_another_backend` runs these on JAX and PyTorch too."""

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.drivers import dot_model, import_keras
from tests.adapters.test_every_framework import PLATEAU
from tests.cases import constant, line
from tests.support import params, python

keras = import_keras()
adapter = pytest.importorskip("lingsched.adapters.keras")

ONES = np.ones((4, 1), "float32")


def line_model(optimizer):
    """One weight, whose gradient is -1 on the data that `fit` gives it."""
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input([1]), dense])
    model.compile(optimizer, "mae")
    return model


def fit(model, **more):
    """An epoch has 4 batches, whose target is further than the weight ever gets."""
    return model.fit(ONES, 99 * ONES, batch_size=1, verbose=0, **more).history


def test_the_log_has_the_rate_that_each_update_used(tmp_path):
    rate = adapter.LearningRate(params(line((0, 1), (10, 0))).Instantiate(), accumulate=2)
    model = line_model(keras.optimizers.SGD(rate, gradient_accumulation_steps=2))
    history = fit(model, epochs=2, callbacks=[adapter.ScheduleCallback(log=tmp_path / "log.csv")])
    logged = np.loadtxt(tmp_path / "log.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(logged, [[0, 1], [1, 0.9], [2, 0.8], [3, 0.7]])
    assert history["learning_rate"] == pytest.approx([0.9, 0.7])
    assert model.get_weights()[0].item() == pytest.approx(3.4)  # The sum of the four rates.


def test_a_composite_and_its_plateau_load_in_a_new_process(tmp_path):
    schedule = params(PLATEAU).Instantiate()
    model = line_model(keras.optimizers.SGD(adapter.LearningRate(schedule)))
    # The weight grows away from the dev target, so every evaluation is worse.
    watching = {"validation_data": (ONES, -ONES), "callbacks": [adapter.ScheduleCallback()]}
    fit(model, epochs=2, **watching)
    model.save(tmp_path / "model.keras")
    code = f"""
from {__name__} import *
model = keras.models.load_model({str(tmp_path / "model.keras")!r})
fit(model, epochs=2, validation_data=(ONES, -ONES), callbacks=[adapter.ScheduleCallback()])
print(model.get_weights()[0].item())
"""
    # The sum of each epoch's rates: the warm-up, the peak, and then two drops.
    assert float(python(code)) == 1.5 + 4 + 4 * 0.5 + 4 * 0.25


def test_resuming_from_weights_that_lack_the_plateau_warns():
    model = line_model(keras.optimizers.SGD(adapter.LearningRate(params(PLATEAU).Instantiate())))
    fit(model)
    with pytest.warns(UserWarning, match="its state is lost"):
        fit(model, initial_epoch=1, epochs=2, callbacks=[adapter.ScheduleCallback()])


@pytest.mark.parametrize("cls", ["LARS", "LAMB"])
def test_exclusion_is_by_path_and_survives_saving(cls, tmp_path):
    layers = [keras.layers.Dense(3), keras.layers.LayerNormalization(name="layer_norm")]
    model = keras.Sequential([keras.Input([1]), *layers])
    rate = params(line((0, 0.1), (20, 0))).Instantiate()
    model.compile(getattr(adapter, cls)(rate, weight_decay=9, exclude=["layer_norm/gamma"]), "mse")
    fit(model, shuffle=False)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.optimizer.get_config()["exclude"] == ["layer_norm/gamma"]
    fit(model)
    fit(loaded)
    for ours, theirs in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-5, atol=1e-7)


def test_sparse_gradients():
    embedding = keras.layers.Embedding(3, 1, embeddings_initializer="zeros")
    model = keras.Sequential([keras.Input([], dtype="int32"), embedding])
    model.compile(adapter.LAMB(0.5), "mae", jit_compile=False)
    model.train_on_batch(np.array([1, 1]), ONES[:2])
    # Only row 1 has a gradient, and LAMB's first step from zero is the rate.
    np.testing.assert_allclose(model.get_weights()[0].ravel(), [0, 0.5, 0], rtol=1e-5)


def test_a_skipped_update_does_not_advance_the_log(tmp_path):
    rate = adapter.LearningRate(params(line((0, 1), (10, 0))).Instantiate())
    model = dot_model({"w": [0.0]})
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(rate)))
    gradients = np.array([[1], [3e38], [1]], "float32")  # The second overflows once it is scaled.
    callback = adapter.ScheduleCallback(log=tmp_path / "log.csv")
    model.fit(gradients, batch_size=1, shuffle=False, callbacks=[callback], verbose=0)
    assert (tmp_path / "log.csv").read_text().split() == ["step,learning_rate", "0,1.0", "1,0.9"]
    assert model.get_weights()[0].item() == pytest.approx(-1.9)


def test_params_in_place_of_a_schedule_are_refused():
    with pytest.raises(ConfigError, match=r"Call its Instantiate\(\)"):
        adapter.LearningRate(params(constant(1)))


def test_a_rate_that_does_not_know_of_the_accumulation_is_refused():
    rate = adapter.LearningRate(params(PLATEAU).Instantiate())
    model = line_model(keras.optimizers.SGD(rate, gradient_accumulation_steps=2))
    with pytest.raises(ConfigError, match=r"gradient_accumulation_steps \(2\), got 1"):
        fit(model, callbacks=[adapter.ScheduleCallback()])


def test_a_misspelt_monitor_is_refused():
    rate = adapter.LearningRate(params(PLATEAU).Instantiate())
    model = line_model(adapter.LAMB(rate))
    with pytest.raises(ConfigError, match="did you mean val_loss"):
        fit(model, validation_data=(ONES, ONES), callbacks=[adapter.ScheduleCallback("val_los")])
