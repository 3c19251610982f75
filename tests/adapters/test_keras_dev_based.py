"""In Keras, a `DevBased` is never idle, early or lost."""

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.drivers import KERAS_BACKEND, Keras, import_keras, plan_of, rates
from tests.adapters.test_keras import (
    HALVING,
    ONES,
    SGD,
    fit,
    keras_optimizer,
    line_model,
    next_rate,
    our_optimizer,
    quartered,
)
from tests.cases import constant, spec
from tests.support import params

keras = import_keras()
adapter = pytest.importorskip("lingsched.adapters.keras")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
each_optimizer = pytest.mark.parametrize("new_optimizer", [our_optimizer, keras_optimizer])
# The weight moves away from this target, so each validation is worse than the last.
WORSENING = (ONES, -ONES)


def at_epoch_end(function):
    return keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: function(epoch, logs))


@each_optimizer
def test_a_fit_without_the_callback_is_refused(new_optimizer):
    with pytest.raises(ConfigError, match=r"DevBased gets no metric.*Add a ScheduleCallback"):
        fit(line_model(new_optimizer()), epochs=3, validation_data=WORSENING)


def test_a_fit_without_validation_data_is_refused():
    with pytest.raises(ConfigError, match="no validation data, so DevBased never gets val_loss"):
        fit(line_model(our_optimizer()), epochs=3, callbacks=[adapter.ScheduleCallback()])


def test_an_unrelated_callback_does_not_hide_an_idle_schedule():
    epochs = []
    unrelated = at_epoch_end(lambda epoch, logs: epochs.append(epoch))
    with pytest.raises(ConfigError, match="DevBased gets no metric"):
        fit(line_model(our_optimizer()), epochs=9, validation_data=WORSENING, callbacks=[unrelated])
    assert epochs == [0, 1]


@pytest.mark.parametrize("way", ["callback", "single epochs", "no monitor"])
def test_a_program_may_call_observe_itself(way):
    plan = plan_of(HALVING, SGD)
    model = line_model(adapter.optimizer(plan))

    def observe(epoch, logs=None):
        plan["learning_rate"].Observe(4 * (epoch + 1), 1.0)

    if way == "callback":
        fit(model, epochs=3, validation_data=WORSENING, callbacks=[at_epoch_end(observe)])
    else:
        for epoch in range(3):
            if way == "single epochs":
                fit(model)
            else:
                fit(model, epochs=2, callbacks=[adapter.ScheduleCallback(monitor=None)])
            observe(epoch if way == "single epochs" else 2 * epoch + 1)
    batches = 8 if way == "no monitor" else 4
    assert model.get_weights()[0].item() == batches * (1 + 1 + 0.5)


@each_optimizer
def test_a_backup_restores_the_state(new_optimizer, tmp_path):
    def crash(epoch, logs):
        if epoch == 2:
            raise InterruptedError

    def train(*more):
        backup = keras.callbacks.BackupAndRestore(str(tmp_path / "backup"))
        callbacks = [backup, adapter.ScheduleCallback(), *more]
        model = line_model(new_optimizer())
        return fit(model, epochs=5, validation_data=WORSENING, callbacks=callbacks)

    with pytest.raises(InterruptedError):
        train(at_epoch_end(crash))
    assert train()["learning_rate"] == [0.25, 0.125]


@pytest.mark.parametrize("value_format", ["backend_tensor", "numpy_array"])
def test_a_state_tree_has_the_exact_state(value_format):
    def build():
        section = {**SGD, "groups": [{"match": "kernel", "learning_rate": "own"}]}
        plan = plan_of(constant(1), section, own=HALVING)
        model = line_model(keras.optimizers.LossScaleOptimizer(adapter.optimizer(plan)))
        model.optimizer.build(model.trainable_variables)
        return plan["own"], model

    (saved_rate, saved), (rate, model) = build(), build()
    saved_rate.Observe(1, 0.1)
    saved_rate.Observe(2, 0.2)
    model.set_state_tree(saved.get_state_tree(value_format))
    [(_, tracker)] = rate.Trackers()
    assert (rate(2), tracker.state.best_metric, tracker.state.last_step) == (0.5, 0.1, 2)


def test_weights_that_were_loaded_without_the_state_are_refused(tmp_path):
    """Nothing links the rate to Keras's own optimizer until the first update or callback."""
    quartered(keras_optimizer()).save_weights(tmp_path / "model.weights.h5")
    model = line_model(keras_optimizer())
    model.load_weights(tmp_path / "model.weights.h5")
    with pytest.raises(ConfigError, match=r"resumes at step 3, but .* was not restored"):
        next_rate(model)
    with pytest.raises(ConfigError, match=r"schedule.Observe\(3, metric\)"):
        fit(model, callbacks=[adapter.ScheduleCallback("loss")])
    model.optimizer._learning_rate.schedule.Observe(3, 1.0)
    assert next_rate(model) == 1


@pytest.mark.parametrize("route", ["model", "checkpoint"])
def test_a_checkpoint_from_before_the_first_evaluation_resumes(route, tmp_path):
    first = line_model(keras_optimizer())
    fit(first)
    if route == "model":
        first.save(tmp_path / "model.keras")
        resumed = keras.saving.load_model(tmp_path / "model.keras")
    elif KERAS_BACKEND == "tensorflow":
        import tensorflow as tf

        path = tf.train.Checkpoint(model=first, opt=first.optimizer).write(str(tmp_path / "tf"))
        resumed = line_model(keras_optimizer())
        tf.train.Checkpoint(model=resumed, opt=resumed.optimizer).read(path)
    else:
        pytest.skip("it is TensorFlow's")
    assert next_rate(resumed) == 1


def test_weights_without_the_optimizers_variables_start_a_new_run(tmp_path):
    def new_model():
        return line_model(adapter.optimizer(plan_of(HALVING, {**SGD, "momentum": 0.5})))

    quartered(new_model().optimizer).save_weights(tmp_path / "model.weights.h5")
    model = new_model()  # Its optimizer is not built, so Keras skips the variables.
    with pytest.warns(UserWarning, match="Skipping variable loading"):
        model.load_weights(tmp_path / "model.weights.h5")
    assert next_rate(model) == pytest.approx(1)


@pytest.mark.parametrize("monitor", ["loss", "val_loss"])
def test_any_callback_that_saves_has_the_epochs_evaluation(monitor, tmp_path):
    plan = plan_of(spec("DevBased", window=1, tolerance=1e6), SGD)
    model = line_model(adapter.optimizer(plan))
    saver = at_epoch_end(lambda epoch, logs: model.save(tmp_path / "model.keras"))
    callbacks = [saver, adapter.ScheduleCallback(monitor)]
    history = fit(model, epochs=3, validation_data=WORSENING, callbacks=callbacks)
    assert history["learning_rate"] == [1, 1, 0.5]
    assert next_rate(keras.saving.load_model(tmp_path / "model.keras")) == 0.25


@pytest.mark.parametrize("has_file", [False, True])
def test_a_metric_that_a_callback_rewrites_counts_with_its_new_value(has_file, tmp_path):
    history = {"logdir": str(tmp_path)} if has_file else {}
    plan = plan_of(spec("DevBased", window=1, metric_history=history), SGD)
    rewritten = [5, 4, 6, 3, 2]  # Only the third is no new best.
    rewriter = at_epoch_end(lambda epoch, logs: logs.update(val_loss=rewritten[epoch]))
    callbacks = [rewriter, adapter.ScheduleCallback()]
    model = line_model(adapter.optimizer(plan))
    logs = fit(model, epochs=5, validation_data=WORSENING, callbacks=callbacks)
    assert logs["learning_rate"] == [1, 1, 1, 0.5, 0.5]
    assert model.get_weights()[0].item() == 4 * 4
    assert plan["learning_rate"].Replayed()([11, 12, 20]).tolist() == [1, 0.5, 0.5]


def test_a_checkpoint_before_the_callback_that_computes_the_metric_is_refused(tmp_path):
    saver = keras.callbacks.ModelCheckpoint(tmp_path / "model.keras")
    scorer = at_epoch_end(lambda epoch, logs: logs.update(score=1.0))
    with pytest.raises(ConfigError, match="saved before DevBased had the final score"):
        fit(
            line_model(our_optimizer()),
            callbacks=[saver, scorer, adapter.ScheduleCallback("score")],
        )


def plan_with_history(folder, grouped):
    rate = spec("DevBased", window=2, metric_history={"logdir": str(folder)})
    if grouped:
        groups = [{"match": "w", "learning_rate": "own"}]
        return plan_of(constant(9), {**SGD, "groups": groups}, own=rate)
    return plan_of(rate, SGD)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_a_resumed_run_applies_each_later_record_from_its_step(grouped, compiled, tmp_path):
    first = Keras(plan_with_history(tmp_path, grouped), {"w": [0.0]}, compiled)
    rates(first, range(3), {2: 1.0})
    first.save(tmp_path / "saved")
    expected = [1, 0.5, 0.5, 0.25, 0.25]
    assert rates(first, range(3, 8), {4: 1.0, 6: 1.0}) == expected

    resumed = Keras(plan_with_history(tmp_path, grouped), {"w": [0.0]}, compiled)
    for driver in (resumed, first):  # The second has already been traced.
        driver.load(tmp_path / "saved")
        assert rates(driver, range(3, 8)) == expected
    # A new best replaces the later records.
    resumed.load(tmp_path / "saved")
    assert rates(resumed, range(3, 8), {4: 0.5}) == [1] * 5


@pytest.mark.skipif(KERAS_BACKEND == "torch", reason="it runs one step at a time")
@pytest.mark.parametrize("has_file", [False, True])
def test_several_compiled_steps_in_one_execution(has_file, tmp_path):
    plan = plan_with_history(tmp_path, grouped=False) if has_file else plan_of(HALVING, SGD)
    model = line_model(adapter.optimizer(plan))
    model.compile(model.optimizer, "mae", steps_per_execution=2, jit_compile=True)
    fit(model, epochs=3, validation_data=WORSENING, callbacks=[adapter.ScheduleCallback()])
    assert model.get_weights()[0].item() == 4 * (1 + 1 + 0.5)


def test_the_log_has_the_applied_rates_when_the_history_is_ahead(tmp_path):
    rate = params(spec("DevBased", window=2, metric_history={"logdir": str(tmp_path)}))
    for step in (1, 3):
        rate.Instantiate().Observe(step, 1.0)
    model = line_model(keras.optimizers.SGD(adapter.LearningRate(rate.Instantiate())))
    with pytest.warns(UserWarning, match="already has records up to step 3"):
        fit(model, callbacks=[adapter.ScheduleCallback(None, log=tmp_path / "log.csv")])
    logged = np.loadtxt(tmp_path / "log.csv", delimiter=",", skiprows=1)
    assert logged[:, 1].tolist() == [1, 1, 1, 0.5]
    assert model.get_weights()[0].item() == 3.5
