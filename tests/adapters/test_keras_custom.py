"""`optimizer(plan, factory=...)` in Keras, against the same optimizers driven by hand."""

import functools
import json

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.custom_plan import SHAPES, START, custom_plan, train, updates_by_hand
from tests.adapters.drivers import Keras, import_keras, plan_of
from tests.cases import constant

keras = import_keras()
adapter = pytest.importorskip("lingsched.adapters.keras")

Lion = keras.optimizers.Lion
CUSTOM = {"name": "custom"}


@pytest.mark.parametrize(
    ("factory", "fields", "arguments"),
    [
        (Lion, {"beta1": 0.5}, {"beta_1": 0.5}),
        (functools.partial(keras.optimizers.Adafactor, clip_threshold=0.5), {}, {}),
        (keras.optimizers.Nadam, {"epsilon": 0.01}, {"epsilon": 0.01}),
    ],
    ids=["lion", "adafactor", "nadam"],
)
def test_it_trains_with_groups_and_resumes_exactly(factory, fields, arguments, tmp_path):
    def new_driver():
        return Keras(custom_plan(**fields), START, compiled=True, factory=factory)

    driver = new_driver()
    train(driver, range(5))
    driver.save(tmp_path / "saved")
    driver.model.save(tmp_path / "saved.keras")
    ended = train(driver, range(5, 8))

    for path, (decay, updates) in updates_by_hand().items():
        weight = keras.Variable(START[path], dtype="float32")
        plain = factory(learning_rate=1.0, weight_decay=decay, **arguments)
        for rate, gradient in updates:
            plain.learning_rate = rate
            plain.apply([keras.ops.convert_to_tensor(gradient, "float32")], [weight])
        np.testing.assert_allclose(ended[path], weight.numpy(), rtol=1e-5, atol=1e-6, err_msg=path)

    from_weights = new_driver()
    from_weights.load(tmp_path / "saved")
    from_model = new_driver()
    from_model.model = keras.saving.load_model(tmp_path / "saved.keras")
    for resumed in (from_weights, from_model):
        np.testing.assert_equal(train(resumed, range(5, 8)), ended)


def test_a_custom_group_beside_a_named_optimizer_keeps_its_own_defaults():
    section = {"name": "sgd", "exclude": "bias", "groups": [{"match": "own", **CUSTOM}]}
    factory = functools.partial(Lion, weight_decay=2)
    ones = dict.fromkeys(["own", "own_bias", "rest"], (1.0,))
    driver = Keras(plan_of(constant(0.1), section), ones, factory=factory)
    driver.step(dict.fromkeys(ones, (5.0,)))
    assert np.ravel(list(driver.weights().values())) == pytest.approx([0.7, 0.9, 0.5])


class OwnApply(Lion):
    def apply(self, grads, trainable_variables=None):
        super().apply([2 * gradient for gradient in grads], trainable_variables)


@pytest.mark.parametrize(
    ("section", "factory", "message"),
    [
        (CUSTOM, None, "Pass its class"),
        ({"name": "sgd"}, Lion, "factory= would not be used"),
        ({**CUSTOM, "momentum": 0.5}, Lion, "momentum to Lion, which raised"),
        ({**CUSTOM, "beta1": 0.5}, lambda lr: Lion(lr), "sets beta1, which"),
        ({**CUSTOM, "exclude": "bias"}, lambda lr: Lion(lr), "needs a factory that takes weight_d"),
        (CUSTOM, lambda lr: Lion(0.1), "with the learning_rate that it is given"),
        (CUSTOM, lambda lr: None, "must return a Keras optimizer"),
        (CUSTOM, functools.partial(Lion, clipnorm=1), "sets clipnorm.*optimizer.clip_norm"),
        (CUSTOM, functools.partial(Lion, use_ema=True), "sets use_ema"),
        (CUSTOM, OwnApply, "whose own apply would not be called"),
    ],
)
def test_what_cannot_follow_the_plan_is_refused_at_once(section, factory, message):
    with pytest.raises(ConfigError, match=message):
        adapter.optimizer(plan_of(constant(1), section), factory=factory)


@pytest.mark.parametrize(
    ("factory", "name"), [(type("Lion", (Lion,), {}), "Lion"), (lambda lr: Lion(lr), "factory")]
)
def test_a_factory_that_keras_does_not_know_is_loaded_from_custom_objects(factory, name):
    """The user's class is not mistaken for Keras's of the same name."""
    optimizer = adapter.optimizer(plan_of(constant(1), CUSTOM), factory=factory)
    config = json.loads(json.dumps(keras.optimizers.serialize(optimizer)))
    with pytest.raises(ConfigError, match=f"custom_objects={{'{name}': your_factory}}"):
        type(optimizer).from_config(config["config"])
    loaded = keras.optimizers.deserialize(config, custom_objects={name: factory})
    weight = keras.Variable(np.zeros(SHAPES["head"]), dtype="float32")
    loaded.apply([keras.ops.ones(weight.shape)], [weight])
    assert np.all(weight.numpy() == -1)


def test_a_factory_is_not_imported_by_its_name():
    config = adapter.optimizer(plan_of(constant(1), CUSTOM), factory=Lion).get_config()
    for name in ("json.loads", "keras.optimizers.get"):
        config["factory"]["name"] = name
        with pytest.raises(ConfigError, match="which Keras does not know"):
            adapter.grouped.Grouped.from_config(config)


def test_fit_builds_it_and_passes_it_sparse_scaled_gradients():
    embedding = keras.layers.Embedding(3, 1, embeddings_initializer="ones")
    model = keras.Sequential([keras.Input([], dtype="int32"), embedding])
    plan = plan_of(constant(0.5), {**CUSTOM, "weight_decay": 0.5})
    optimizer = keras.optimizers.LossScaleOptimizer(adapter.optimizer(plan, factory=Lion))
    model.compile(optimizer, "mae", jit_compile=False)
    model.fit(np.array([1, 1]), np.zeros((2, 1)), verbose=0)
    assert model.get_weights()[0].ravel().tolist() == [0.75, 0.25, 0.75]
