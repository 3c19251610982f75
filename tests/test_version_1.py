"""What users stored with format version 1 opens in every release. See `data/README.md`."""

import json
import pickle

import pytest

import lingsched
from lingsched import early_stop
from tests.adapters import drivers
from tests.support import DATA, assert_close, recorded

STORED = DATA / "version_1"

# The plan is min(t / 8, 1) times a factor. That halved at step 4, and halves again at a step 6
# that brings no better loss, which it can know only from a state that was restored whole.
RATES = [5 / 8 / 2, 6 / 8 / 4, 7 / 8 / 4]


def plan(name="plan.yaml"):
    return lingsched.load(STORED / name).Instantiate()


def going_on(s, read=None, **session):
    read = read or s
    first = read(5)
    s.Observe(6, 1.0, **session)
    return [first, read(6), read(7)]


@pytest.mark.parametrize("name", ["plan.yaml", "plan.txt"])
def test_a_plan(name):
    stored = plan(name)
    assert stored["learning_rate"]([2, 8]).tolist() == [0.25, 1]
    assert stored.total_steps == 16
    assert stored.optimizer.name == "sgd"
    assert stored.params.run.length == "2 epochs"
    assert stored.params.accept == ["jump"]


def test_every_schedule():
    expected, stored = recorded("version_1/every_schedule.json"), plan("every_schedule.yaml")
    steps = expected.pop("step")
    assert list(stored) == list(expected)
    for name, values in expected.items():
        assert_close(stored[name](steps), values, steps, 1e-9)


def test_a_history():
    records = early_stop.MetricHistory(early_stop.MetricHistory.Params().Set(logdir=STORED)).Read()
    assert list(records.steps) == [0, 2, 4]
    assert list(records.metrics) == [2.5, 1.25e-7, 1]


def test_plain_state():
    s = plan()["learning_rate"]
    s.RestoreState(json.loads((STORED / "state.json").read_text()))
    assert going_on(s) == RATES


def test_a_pickle():
    assert going_on(pickle.loads((STORED / "schedule.pickle").read_bytes())) == RATES


def test_a_pickled_plan():
    stored = pickle.loads((STORED / "plan.pickle").read_bytes())
    assert stored.run.step_at("1 epoch") == 8
    assert stored.optimizer.assign(["w"])[0].settings.name == "sgd"
    assert going_on(stored["learning_rate"]) == RATES


def test_pickled_params():
    stored = pickle.loads((STORED / "params.pickle").read_bytes())
    assert stored == plan().params
    assert stored.Set(**{"run.length": 5}).Instantiate().total_steps == 5


def test_a_pickled_state_for_jax(jax):
    s = plan()["learning_rate"]
    state = pickle.loads((STORED / "jax_state.pickle").read_bytes())
    assert s.value(5, state) == RATES[0]
    assert s.value(6, s.observe(state, 6, 1.0)) == RATES[1]


def test_a_tensorflow_checkpoint(tf):
    s = plan()["learning_rate"]
    tf.train.Checkpoint(lr=s.theta).read(str(STORED / "tf2")).assert_consumed()
    assert going_on(s, lambda step: s.Value(step).numpy()) == RATES


def test_a_tensorflow_1_checkpoint(tf):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        s = plan()["learning_rate"]
        tf.compat.v1.train.Saver().restore(session, str(STORED / "tf1"))
        assert going_on(s, lambda step: session.run(s.Value(step)), session=session) == RATES


@pytest.mark.parametrize(
    ("framework", "name"),
    [("keras", "keras"), ("optax", "optax.pickle"), ("pytorch", "pytorch.pt")],
)
def test_an_optimizers_checkpoint(framework, name):
    driver = drivers.DRIVERS[framework](plan(), {"w": [0.0]})
    driver.load(STORED / name)
    assert drivers.rates(driver, range(5, 8), {6: 1.0}) == RATES


def test_a_keras_model():
    keras = drivers.import_keras()
    from lingsched.adapters.keras import ScheduleCallback

    model, callback = keras.saving.load_model(STORED / "model.keras"), ScheduleCallback()
    callback.set_model(model)
    assert float(model.optimizer.learning_rate) == RATES[0]
    model.train_on_batch(keras.ops.ones([1, 1]), keras.ops.ones([1, 1]))
    callback.on_epoch_end(0, {"val_loss": 1.0})
    assert float(model.optimizer.learning_rate) == RATES[1]
