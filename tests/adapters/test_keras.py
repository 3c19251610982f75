"""What is particular to Keras. `test_on_another_backend` runs these on JAX and PyTorch too."""

import copy
import json
import os
import warnings

import numpy as np
import pytest

import lingsched
from lingsched import ConfigError
from tests.adapters.drivers import KERAS_BACKEND, Keras, dot_model, import_keras, plan_of
from tests.adapters.test_every_framework import PLATEAU
from tests.cases import constant, line, spec
from tests.support import CONFIGS, params, python

keras = import_keras()
adapter = pytest.importorskip("lingsched.adapters.keras")

ONES = np.ones((4, 1), "float32")
HALVING = spec("DevBased", window=1)
SGD = {"name": "sgd"}

on_tensorflow = pytest.mark.skipif(KERAS_BACKEND != "tensorflow", reason="it is TensorFlow's")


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


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        (SGD, 0.5),
        ({**SGD, "momentum": 0.5, "weight_decay": 0.1}, 0.5),
        ({"name": "adamw"}, 0.5),
        ({"name": "rmsprop", "rho": 0.75}, 1),
        ({"name": "adadelta", "rho": 0, "epsilon": 1}, 0.5 / 2**0.5),
    ],
)
def test_a_repeated_row_of_an_embedding_has_one_gradient(section, expected):
    embedding = keras.layers.Embedding(3, 1, embeddings_initializer="zeros")
    model = keras.Sequential([keras.Input([], dtype="int32"), embedding])
    model.compile(adapter.optimizer(plan_of(constant(0.5), section)), "mae", jit_compile=False)
    model.train_on_batch(np.array([1, 1]), ONES[:2])
    np.testing.assert_allclose(model.get_weights()[0].ravel(), [0, expected, 0], rtol=1e-6)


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


@pytest.mark.parametrize("wrapper", [lambda inner: inner, keras.optimizers.LossScaleOptimizer])
@pytest.mark.parametrize("callbacks", [[], [adapter.ScheduleCallback()]])
def test_a_rate_counts_the_updates_of_an_optimizer_that_accumulates(wrapper, callbacks):
    rate = adapter.LearningRate(params(line((0, 1), (10, 0))).Instantiate())
    model = line_model(wrapper(keras.optimizers.SGD(rate, gradient_accumulation_steps=2)))
    fit(model, epochs=2, callbacks=callbacks)
    assert model.get_weights()[0].item() == pytest.approx(1 + 0.9 + 0.8 + 0.7)
    assert float(model.optimizer.learning_rate) == pytest.approx(0.6)
    assert float(rate(5)) == pytest.approx(0.5)  # A direct call is not affected.


def test_an_accumulate_that_contradicts_the_optimizer_is_refused():
    rate = adapter.LearningRate(params(constant(1)).Instantiate(), accumulate=3)
    model = line_model(keras.optimizers.SGD(rate, gradient_accumulation_steps=2))
    with pytest.raises(ConfigError, match=r"gradient_accumulation_steps \(2\), got 3"):
        fit(model)


@pytest.mark.parametrize("more", [[], [adapter.ScheduleCallback()]])
def test_reduce_lr_on_plateau_is_refused_at_the_start(more):
    model = line_model(adapter.optimizer(plan_of(constant(1), SGD)))
    with pytest.raises(ConfigError, match=r"ReduceLROnPlateau cannot .* DevBased"):
        fit(model, callbacks=[*more, keras.callbacks.ReduceLROnPlateau("loss")])


def test_a_misspelt_monitor_is_refused():
    rate = adapter.LearningRate(params(PLATEAU).Instantiate())
    model = line_model(adapter.LAMB(rate))
    with pytest.raises(ConfigError, match="did you mean val_loss"):
        fit(model, validation_data=(ONES, ONES), callbacks=[adapter.ScheduleCallback("val_los")])


def quartered(optimizer):
    """A model whose `HALVING` has dropped twice, after three updates."""
    model = line_model(optimizer)
    callback = adapter.ScheduleCallback()
    callback.set_model(model)
    for _ in range(3):
        next_rate(model)
        callback.on_epoch_end(0, {"val_loss": 1.0})
    return model


def next_rate(model):
    """How far one more update moves the weight of a `line_model`."""
    before = model.get_weights()[0].item()
    model.optimizer.apply([-keras.ops.ones([1, 1])], model.trainable_variables)
    return model.get_weights()[0].item() - before


def our_optimizer():
    return adapter.optimizer(plan_of(HALVING, SGD))


def keras_optimizer():
    # Copied, since a copy must put variables of its own in the checkpoint.
    return keras.optimizers.SGD(copy.deepcopy(adapter.LearningRate(params(HALVING).Instantiate())))


@on_tensorflow
@pytest.mark.parametrize("new_optimizer", [our_optimizer, keras_optimizer])
def test_a_tensorflow_checkpoint_has_the_plateau(tf, new_optimizer, tmp_path):
    first = quartered(new_optimizer())
    path = tf.train.Checkpoint(model=first, opt=first.optimizer).write(str(tmp_path / "saved"))
    second = line_model(new_optimizer())
    tf.train.Checkpoint(model=second, opt=second.optimizer).read(path)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        fit(second, initial_epoch=1, epochs=2, callbacks=[adapter.ScheduleCallback("loss")])
    assert second.get_weights()[0].item() - first.get_weights()[0].item() == 4 * 0.25


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_checkpoint_that_is_listed_first_has_the_last_validation(tmp_path):
    path = tmp_path / "model.keras"
    callbacks = [keras.callbacks.ModelCheckpoint(path), adapter.ScheduleCallback()]
    model = line_model(our_optimizer())
    history = fit(model, epochs=3, validation_data=(ONES, -ONES), callbacks=callbacks)
    assert history["learning_rate"] == [1, 1, 0.5]
    # An evaluation outside `fit` is not given to DevBased.
    next_rate(model)
    model.evaluate(ONES, -ONES, batch_size=1, callbacks=callbacks[1:], verbose=0)
    assert next_rate(model) == 0.25
    assert next_rate(keras.saving.load_model(path)) == 0.25


def test_only_a_log_makes_keras_wait_for_each_batch(tmp_path):
    def is_asynchronous(*callbacks):
        return keras.callbacks.CallbackList(list(callbacks))._async_train

    assert is_asynchronous(adapter.ScheduleCallback()) == is_asynchronous()
    assert not is_asynchronous(adapter.ScheduleCallback(log=tmp_path / "log.csv"))


def test_a_log_with_other_columns_is_refused(write):
    callback = adapter.ScheduleCallback(log=write("step,learning_rate,muon_lr\n", "log.csv"))
    with pytest.raises(ConfigError, match="must have the columns step, learning_rate, but"):
        fit(line_model(our_optimizer()), callbacks=[callback])


def test_a_second_model_from_a_used_plan_is_refused_and_a_resumed_one_is_not(tmp_path):
    plan = plan_of(HALVING, SGD)
    first = quartered(adapter.optimizer(plan))
    foreign = keras.optimizers.SGD(adapter.LearningRate(plan["learning_rate"]))
    for optimizer in (adapter.optimizer(plan), foreign):
        with pytest.raises(ConfigError, match="its own plan"):
            next_rate(line_model(optimizer))
    for callbacks in ([], [adapter.ScheduleCallback()]):
        with pytest.raises(ConfigError, match="its own plan"):
            fit(line_model(adapter.optimizer(plan)), callbacks=callbacks)

    first.save_weights(tmp_path / "first.weights.h5")
    resumed = line_model(adapter.optimizer(plan))
    resumed.load_weights(tmp_path / "first.weights.h5")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        fit(resumed)
    assert resumed.get_weights()[0].item() == 2.5 + 4 * 0.25


def reloaded(schedule):
    config = json.loads(json.dumps(adapter.LearningRate(schedule).get_config()))
    return adapter.LearningRate.from_config(config).schedule


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_reloaded_schedule_keeps_its_run_and_its_values():
    for path in CONFIGS.glob("*.yaml"):
        plan = lingsched.load(path).Instantiate()
        steps = np.linspace(0, 1.1 * (plan.total_steps or 1e5), 50).round()
        for schedule in plan.values():
            loaded = reloaded(schedule)
            assert loaded.run == plan.run, path
            assert loaded(steps).tolist() == schedule(steps).tolist(), path


def test_a_part_that_outlasts_its_run_still_loads():
    original = spec("Phases", phases=[{"start": 1, "to": 0, "length": 100}])
    branch = params(spec("Branch", schedule=original, at=5, phases=[{"to": 0}]))
    part = branch.Instantiate(run=lingsched.Run(length=10)).children["schedule"]
    with pytest.warns(UserWarning, match="loaded without its run"):
        assert reloaded(part)(50) == 0.5


def test_the_norm_of_float16_gradients_does_not_overflow():
    """The square of 512 is beyond float16."""
    driver = Keras(plan_of(constant(1), {**SGD, "clip_norm": 2}), {"w": [0.0]}, dtype="float16")
    driver.step({"w": [512.0]})
    assert driver.weights()["w"] == -2


def test_clipping_counts_a_repeated_row_of_an_embedding_as_one():
    embedding = keras.layers.Embedding(3, 1, embeddings_initializer="zeros")
    model = keras.Sequential([keras.Input([], dtype="int32"), embedding])
    plan = plan_of(constant(1), {**SGD, "clip_norm": 0.25})
    model.compile(adapter.optimizer(plan), "mae", jit_compile=False)
    model.train_on_batch(np.array([1, 1]), ONES[:2])
    np.testing.assert_allclose(model.get_weights()[0].ravel(), [0, 0.25, 0], rtol=1e-6)


MIRRORED = """
import numpy as np
from lingsched import ConfigError
from tests.adapters.drivers import dot_model, plan_of
from tests.adapters.workers import two_cpus
from tests.cases import constant

with two_cpus().scope():
    import keras
    from lingsched.adapters.keras import optimizer

    section = {"name": "sgd", "clip_norm": 1, "groups": [{"match": "b$", "lr_scale": 10}]}
    model = dot_model({"a": [0.0], "b": [0.0]})
    model.compile(optimizer(plan_of(constant(1), section)))
    custom = dot_model({"a": [0.0], "b": [0.0]})
    plan = plan_of(constant(1), {**section, "name": "custom"})
    custom.compile(optimizer(plan, factory=keras.optimizers.SGD))
    accumulating = dot_model({"a": [0.0], "b": [0.0]})
    accumulating.compile(optimizer(plan_of(constant(1), {**section, "accumulate": 2})))
gradients = np.array([[3, 0], [0, 4]], "float32")
for each in (model, custom):
    each.fit(gradients, verbose=0)
    print(np.ravel(each.get_weights()).tolist())
try:
    accumulating.fit(gradients, verbose=0)
except ConfigError as error:
    print(error)
"""


@on_tensorflow
def test_replicas_clip_the_sum_of_their_gradients_and_cannot_accumulate():
    """One replica has the gradient (3, 0) and the other (0, 4)."""
    named, custom, refusal = python(MIRRORED).splitlines()
    assert json.loads(named) == pytest.approx([-0.6, -8], rel=1e-6)
    assert json.loads(custom) == pytest.approx([-0.6, -8], rel=1e-6)
    assert refusal.startswith("optimizer.accumulate must be 1")


MODEL_PARALLEL = """
import keras
from lingsched.adapters.keras import optimizer
from tests.adapters.drivers import plan_of
from tests.cases import constant

mesh = keras.distribution.DeviceMesh((1, 2), ["batch", "model"], keras.distribution.list_devices())
layouts = keras.distribution.LayoutMap(mesh)
layouts["sequential/dense/kernel"] = (None, "model")
keras.distribution.set_distribution(keras.distribution.ModelParallel(layout_map=layouts))
dense = keras.layers.Dense(4, use_bias=False, dtype="bfloat16", name="dense")
model = keras.Sequential([keras.Input([3]), dense])
for section in [{"name": "adamw"}, {"name": "sgd", "groups": [{"match": "dense", "name": "lamb"}]}]:
    built = optimizer(plan_of(constant(1), section))
    built.build(model.trainable_variables)
    for moment in built.variables[1:]:
        print(moment.dtype, moment.value.addressable_shards[0].data.shape)
"""


@pytest.mark.skipif(KERAS_BACKEND != "jax", reason="only JAX has ModelParallel")
def test_the_wide_moments_of_bfloat16_weights_are_sharded_like_them():
    environment = {**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    assert python(MODEL_PARALLEL, env=environment).splitlines() == ["float32 (3, 2)"] * 4
