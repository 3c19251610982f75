"""Groups of weights, and Muon, in Keras."""

import copy
import math

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.drivers import Keras, dot_model, import_keras, plan_of
from tests.cases import constant, line, spec
from tests.support import DATA

keras = import_keras()
adapter = pytest.importorskip("lingsched.adapters.keras")

needs_muon = pytest.mark.skipif(
    not hasattr(keras.optimizers.Muon, "lr_adjust"), reason="this Keras has no usable Muon"
)
reads_newer_layers = pytest.mark.skipif(
    "quantization_config" not in keras.layers.Dense(1).get_config(),
    reason="this Keras cannot read the layers of the newer one that saved the file",
)


def test_each_optimizer_as_a_group_at_a_scaled_rate():
    """The weight is 2, its gradient 3 and the rate 0.1. A decay of 0.5 makes the gradient 4."""
    expected = {
        "sgd": 2 - 0.1 * 4,
        "adam": 2 - 0.1,
        "adamw": 2 - 0.1 - 0.1 * 0.5 * 2,
        "rmsprop": 2 - 0.1 / math.sqrt(0.1),
        "adadelta": 2 - 0.1 * 4 * math.sqrt(1e-6 / (0.05 * 16 + 1e-6)),
        "lars": 2 - 0.1 * 0.001 * 2,
        "lamb": 2 - 0.1 * 2,
    }
    groups = [{"match": f"{name}$", "name": name, "lr_scale": 10} for name in expected]
    plan = plan_of(constant(0.01), {"name": "sgd", "weight_decay": 0.5, "groups": groups})
    expected["rest"] = 2 - 0.01 * 4
    driver = Keras(plan, dict.fromkeys(expected, (2.0,)), compiled=True)
    driver.step(dict.fromkeys(expected, (3.0,)))
    got = {name: weight.item() for name, weight in driver.weights().items()}
    assert got == pytest.approx(expected, rel=2e-6)
    assert float(driver.model.optimizer.learning_rate) == pytest.approx(0.01)


def test_one_norm_one_clock_and_a_log_of_each_schedule(tmp_path):
    own_rate = spec("Product", schedules=[line((0, 1), (10, 11)), spec("DevBased", window=1)])
    groups = [{"match": "own", "learning_rate": "own_rate"}, {"match": "adam", "name": "adam"}]
    section = {"name": "sgd", "clip_norm": 1, "accumulate": 2, "groups": groups}
    plan = plan_of(line((0, 1), (10, 0)), section, own_rate=own_rate)
    model = dot_model({"rest": [0.0], "own": [0.0], "adam": [0.0]})
    model.compile(keras.optimizers.LossScaleOptimizer(adapter.optimizer(plan)))
    # The second batch overflows. The mean of the others is (2, 4, 4), whose norm is 6.
    gradients = np.array([[4, 0, 4], [3e38, 0, 0], [0, 8, 4]], "float32")
    history = model.fit(
        gradients,
        batch_size=1,
        epochs=3,
        shuffle=False,
        validation_data=(np.zeros((1, 3), "float32"), np.zeros(1, "float32")),
        callbacks=[adapter.ScheduleCallback(log=tmp_path / "log.csv")],
        verbose=0,
    ).history
    # The second evaluation is no better than the first, and halves the third of `own_rate`.
    expected = [-(1 + 0.9 + 0.8) / 3, -(1 + 2 + 1.5) * 2 / 3, -(1 + 0.9 + 0.8)]
    np.testing.assert_allclose(np.ravel(model.get_weights()), expected, rtol=2e-5)
    assert history["learning_rate"] == pytest.approx([1, 0.9, 0.8])
    assert history["own_rate"] == pytest.approx([1, 2, 1.5])
    lines = (tmp_path / "log.csv").read_text().split()
    assert lines[0] == "step,learning_rate,own_rate"
    logged = np.loadtxt(lines[1:], delimiter=",")
    np.testing.assert_allclose(logged, [[0, 1, 1], [1, 0.9, 2], [2, 0.8, 1.5]])


def test_a_history_that_two_schedules_read_gets_each_record_once(tmp_path):
    watching = spec("DevBased", window=1, metric_history={"logdir": str(tmp_path)})
    section = {"name": "sgd", "groups": [{"match": "own", "learning_rate": "own_rate"}]}
    driver = Keras(plan_of(watching, section, own_rate=watching), {"rest": [0.0], "own": [0.0]})
    for _ in range(2):
        driver.observe(1.0)
        driver.step({"rest": [1.0], "own": [1.0]})
    assert driver.weights() == {"rest": -1.5, "own": -1.5}
    [history] = tmp_path.rglob("*.history.txt")
    assert len(history.read_text().splitlines()) == 2


@keras.saving.register_keras_serializable("tests")
class Unnamed(keras.Model):
    """Its layers get new numbers in each copy."""

    def __init__(self, **more):
        super().__init__(**more)
        self.first = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        self.second = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")

    def build(self, input_shape):
        self.first.build(input_shape)
        self.second.build(input_shape)

    def call(self, x):
        return self.second(self.first(x))


@pytest.mark.parametrize("by", ["group", "exclusion"])
def test_a_copy_with_other_paths_treats_its_weights_alike(by):
    model = Unnamed()
    model(np.ones((1, 1), "float32"))
    pattern = f"{model.first.name}/"
    sparing = {"exclude": pattern}
    if by == "group":
        sparing = {"groups": [{"match": pattern, "weight_decay": 0}]}
    plan = plan_of(constant(1), {"name": "sgd", "weight_decay": 0.5, **sparing})
    model.compile(adapter.optimizer(plan), "mse")
    model.optimizer.build(model.trainable_variables)
    copied = copy.deepcopy(model)
    assert pattern not in copied.first.kernel.path
    copied.optimizer.apply([keras.ops.zeros([1, 1])] * 2, copied.trainable_variables)
    assert np.ravel(copied.get_weights()).tolist() == [1, 0.5]


FINE_TUNING = {
    "name": "sgd",
    "groups": [
        {"match": r"block(\d)", "layer_decay": 0.5},
        {"match": "head", "lr_scale": 3},
    ],
}


def partly_frozen(compiled=True):
    """The top block is frozen, and so is the only weight of the second group."""
    names = ["block0", "block1", "block2", "head"]
    layers = [keras.layers.Dense(1, use_bias=False, name=name) for name in names]
    model = keras.Sequential([keras.Input([1]), *layers])
    for layer in layers[2:]:
        layer.trainable = False
    model.set_weights([np.ones((1, 1))] * 4)
    if compiled:
        model.compile(adapter.optimizer(plan_of(constant(1), FINE_TUNING)), "mae")
    return model


def applied_rates(model, optimizer=None):
    before = np.ravel(model.get_weights())
    (optimizer or model.optimizer).apply([keras.ops.ones([1, 1])] * 2, model.trainable_variables)
    return (before - np.ravel(model.get_weights())).tolist()[:2]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("way", ["fit", "build", "custom loop", "copy", "weights"])
def test_frozen_layers_count_for_groups_and_layer_decay(way, tmp_path):
    model = partly_frozen(compiled=way != "custom loop")
    optimizer = None
    if way == "fit":
        model.fit(np.zeros((1, 1)), np.zeros((1, 1)), verbose=0)
    elif way == "custom loop":
        optimizer = adapter.optimizer(plan_of(constant(1), FINE_TUNING))
    else:
        model.optimizer.build(model.trainable_variables)
    if way == "copy":
        model = copy.deepcopy(model)
    if way == "weights":
        model.save_weights(tmp_path / "model.weights.h5")
        model.load_weights(tmp_path / "model.weights.h5")
    assert applied_rates(model, optimizer) == [0.25, 0.5]


@pytest.mark.filterwarnings("error::UserWarning")
def test_groups_by_ndim_count_frozen_weights_and_survive_saving(tmp_path):
    """The only vector is in the frozen top block, and `layer_decay` counts from that block too."""
    layers = [keras.layers.Dense(1, use_bias=i == 2, name=f"block{i}") for i in range(3)]
    model = keras.Sequential([keras.Input([1]), *layers])
    layers[2].trainable = False
    groups = [{"ndim": 1, "lr_scale": 9}, {"match": r"block(\d)", "ndim": 2, "layer_decay": 0.5}]
    model.compile(adapter.optimizer(plan_of(constant(1), {"name": "sgd", "groups": groups})), "mae")
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        weights = each.trainable_variables
        before = np.ravel([weight.numpy() for weight in weights])
        each.optimizer.apply([keras.ops.ones([1, 1])] * 2, weights)
        assert before - np.ravel([w.numpy() for w in weights]) == pytest.approx([0.25, 0.5])


@pytest.mark.parametrize(
    "file", [pytest.param("frozen.keras", marks=reads_newer_layers), "frozen.weights.h5"]
)
def test_a_checkpoint_from_0_2_keeps_its_grouping(file, tmp_path):
    """0.2.0 saved a built `partly_frozen()`. It counted from block 1, and had an empty group."""

    def load(path):
        if path.suffix == ".keras":
            return keras.saving.load_model(path)
        model = partly_frozen()
        model.optimizer.build(model.trainable_variables)
        model.load_weights(path)
        return model

    path = DATA / "release_0_2" / file
    for _ in range(2):  # It also survives being saved again.
        with pytest.warns(UserWarning, match=r"grouping is kept.*block0/kernel"):
            model = load(path)
        assert applied_rates(model) == [0.5, 1]
        path = tmp_path / file
        (model.save if path.suffix == ".keras" else model.save_weights)(path)


@reads_newer_layers
def test_a_model_from_0_2_with_a_group_that_matches_nothing_opens():
    """0.2.0 saved a built `partly_frozen()`, with only the group `{match: typo, lr_scale: 3}`."""
    with pytest.warns(UserWarning, match=r"grouping is kept.*'typo', which matches no weight"):
        model = keras.saving.load_model(DATA / "release_0_2" / "empty_group.keras")
    assert applied_rates(model) == [1, 1]


@pytest.mark.parametrize("field", ["weight_decay", "momentum"])
def test_a_group_cannot_schedule_anything_but_its_rate(field):
    section = {"name": "sgd", "groups": [{"match": "w", field: "ramp"}]}
    plan = plan_of(constant(1), section, ramp=line((0, 0), (1, 0.5)))
    with pytest.raises(ConfigError, match=rf"optimizer.groups\[0\].{field} cannot follow ramp"):
        adapter.optimizer(plan)


@pytest.mark.parametrize("name", ["learning_rate", "weight_decay"])
def test_a_value_of_groups_cannot_be_assigned(name):
    optimizer = adapter.optimizer(plan_of(constant(1), {"name": "sgd", "groups": [{"match": "w"}]}))
    with pytest.raises(ConfigError, match=f"{name} cannot be assigned"):
        setattr(optimizer, name, 0.5)


def rebuilt_for(path, first_path, section):
    """An optimizer from the config of one that was built for another weight, and its weight."""

    def weight_at(path):
        weight = keras.Variable([1.0], name="w")
        weight._path = path
        return weight

    first = adapter.optimizer(plan_of(constant(0.1), {"name": "sgd", "weight_decay": 1, **section}))
    first.build([weight_at(first_path)])
    second = keras.optimizers.deserialize(keras.optimizers.serialize(first))
    weight = weight_at(path)
    second.build([weight])
    return second, weight


@pytest.mark.filterwarnings("ignore:.*matches no weight")
@pytest.mark.parametrize(
    ("first_path", "path", "section"),
    [
        ("top/w", "low/w", {"exclude": "top"}),
        ("actor/dense/w", "critic/dense/w", {"exclude": "actor"}),
        ("dense_1/w", "dense/w", {"exclude": "dense_1"}),
        ("top/w", "low/w", {"groups": [{"match": "top", "lr_scale": 5, "optional": True}]}),
        ("dense_1/w", "dense/w", {"groups": [{"match": "dense"}]}),
    ],
)
def test_a_config_alone_does_not_bring_the_old_paths(first_path, path, section):
    optimizer, weight = rebuilt_for(path, first_path, section)
    optimizer.apply([keras.ops.zeros([1])], [weight])
    assert weight.numpy() == pytest.approx([0.9])


def test_groups_that_were_built_by_the_paths_of_other_weights_are_refused():
    section = {"groups": [{"match": "actor", "lr_scale": 5}]}
    optimizer, weight = rebuilt_for("critic/dense/w", "actor/dense/w", section)
    with pytest.raises(ConfigError, match="critic/dense/w was actor/dense/w"):
        optimizer.apply([keras.ops.zeros([1])], [weight])


def fit_on_a_plateau(callbacks):
    """The rate after two epochs, of which the second is a reason to halve it."""
    halving = spec("DevBased", window=0, tolerance=1e6)
    rate = spec("Product", schedules=[constant(0.01), halving])
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile(adapter.optimizer(plan_of(rate, {"name": "sgd"})), "mae")
    x = np.ones((1, 1))
    model.fit(x, x, epochs=2, validation_data=(x, x), callbacks=callbacks, verbose=0)
    return float(model.optimizer.learning_rate)


def test_a_subclass_can_withhold_the_metric():
    class Withholding(adapter.ScheduleCallback):
        def on_epoch_end(self, epoch, logs=None):
            pass

    assert fit_on_a_plateau([Withholding()]) == pytest.approx(0.01)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_save_after_a_batch_is_not_blamed_on_the_order(tmp_path):
    saver = keras.callbacks.ModelCheckpoint(tmp_path / "model.keras", save_freq=1)
    assert fit_on_a_plateau([adapter.ScheduleCallback("loss"), saver]) < 0.006


def orthogonalised(matrix):
    """Five Newton-Schulz steps, which act on each singular value alone."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values = values / np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values @ right


@needs_muon
@pytest.mark.parametrize("nesterov", [True, False])
def test_muon(nesterov):
    numbers = np.random.default_rng(0)
    shapes = {"wide": (2, 8), "tall_embedding": (8, 2)}
    weights = {name: numbers.normal(size=shape) for name, shape in shapes.items()}
    section = {"name": "muon", "nesterov": nesterov, "weight_decay": 0.5, "exclude": "tall"}
    driver = Keras(plan_of(constant(0.1), section), weights, compiled=True)
    scales = {"wide": 2, "tall_embedding": 1}  # The root of fan_out / fan_in, and at least 1.
    decays = {"wide": 0.5, "tall_embedding": 0}
    buffers = dict.fromkeys(shapes, 0.0)
    for _ in range(3):
        gradients = {name: numbers.normal(size=shape) for name, shape in shapes.items()}
        driver.step(gradients)
        for name, g in gradients.items():
            buffers[name] = 0.95 * buffers[name] + 0.05 * g
            direction = 0.05 * g + 0.95 * buffers[name] if nesterov else buffers[name]
            step = scales[name] * orthogonalised(direction) + decays[name] * weights[name]
            weights[name] = weights[name] - 0.1 * step
    for name, got in driver.weights().items():
        np.testing.assert_allclose(got, weights[name], rtol=1e-5, atol=1e-5)


@needs_muon
def test_muon_refuses_what_is_no_matrix():
    plan = plan_of(constant(1), {"name": "muon"})
    with pytest.raises(ConfigError, match=r"the weight \S*bias has the shape \(1,\)"):
        Keras(plan, {"kernel": [[1.0]], "bias": [0.0]})


def test_muon_refuses_an_old_keras(monkeypatch):
    monkeypatch.delattr(keras.optimizers.Muon, "lr_adjust", raising=False)
    plan = plan_of(constant(1), {"name": "adamw", "groups": [{"match": "w", "name": "muon"}]})
    with pytest.raises(ConfigError, match=r"groups\[0\].name is muon, which needs Keras 3.13"):
        adapter.optimizer(plan)
