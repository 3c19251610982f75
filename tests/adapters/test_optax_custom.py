"""`optimizer(plan, factory=...)` in optax, against the same optimizers driven by hand."""

import functools

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.custom_plan import START, custom_plan, train, updates_by_hand
from tests.adapters.drivers import Jax, plan_of
from tests.cases import constant, line

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")
optimizers = pytest.importorskip("lingsched_jax.optimizers")

CUSTOM = {"name": "custom"}


def adafactor(learning_rate, weight_decay):
    """Its decay ignores the rate, so its change is not proportional to the rate."""
    return optax.adafactor(learning_rate, min_dim_size_to_factor=2, weight_decay_rate=weight_decay)


@pytest.mark.parametrize(
    ("factory", "fields", "arguments"),
    [(optax.lion, {"beta1": 0.5}, {"b1": 0.5}), (adafactor, {}, {})],
    ids=["lion", "adafactor"],
)
def test_it_trains_with_groups_and_resumes_exactly(factory, fields, arguments, tmp_path):
    driver, resumed = (Jax(custom_plan(**fields), START, True, factory=factory) for _ in range(2))
    train(driver, range(5))
    driver.save(tmp_path / "saved")
    ended = train(driver, range(5, 8))

    for path, (decay, updates) in updates_by_hand().items():
        weight = jax.numpy.asarray(START[path], "float32")
        state = factory(1.0, weight_decay=decay, **arguments).init(weight)
        for rate, gradient in updates:
            plain = factory(rate, weight_decay=decay, **arguments)
            change, state = plain.update(jax.numpy.asarray(gradient, "float32"), state, weight)
            weight = weight + change
        np.testing.assert_allclose(ended[path], weight, rtol=1e-5, atol=1e-6, err_msg=path)

    resumed.load(tmp_path / "saved")
    np.testing.assert_equal(train(resumed, range(5, 8)), ended)


@pytest.mark.parametrize(
    "sparing", [{"exclude": "bias"}, {"groups": [{"match": "bias", "weight_decay": 0}]}]
)
@pytest.mark.parametrize(
    ("factory", "expected"),
    [(optax.lion, 1 - 0.5e-3), (functools.partial(optax.adafactor, weight_decay_rate=0.25), 0.75)],
)
def test_the_factorys_own_decay_applies_except_where_the_plan_turns_it_off(
    sparing, factory, expected
):
    plan = plan_of(constant(0.5), CUSTOM | sparing)
    driver = Jax(plan, {"bias": [1.0], "w": [1.0]}, factory=factory)
    driver.step({"bias": [0.0], "w": [0.0]})
    assert driver.weights() == {"bias": 1, "w": pytest.approx(expected)}


def test_a_custom_group_follows_other_schedules_beside_a_named_optimizer():
    groups = [{"match": "own", **CUSTOM, "lr_scale": 2}, {"match": "rest", "lr_scale": 3}]
    section = {"name": "sgd", "groups": groups}
    plan = plan_of(constant(0.1), section, weight_decay=line((0, 0), (1, 1)))
    driver = Jax(plan, {"own": [1.0], "rest": [1.0]}, compiled=True, factory=optax.lion)
    for _ in range(2):
        driver.step({"own": [0.0], "rest": [0.0]})
    assert driver.weights() == {"own": pytest.approx(0.8), "rest": pytest.approx(0.7)}


def test_extra_arguments_reach_the_factorys_transformation():
    def polyak(learning_rate):
        return optax.polyak_sgd(max_learning_rate=learning_rate)

    tx = optimizers.optimizer(plan_of(constant(1), CUSTOM), factory=polyak)
    weights = {"w": jax.numpy.ones(())}
    change, _ = tx.update({"w": 2.0}, tx.init(weights), weights, value=1.0)
    assert float(change["w"]) == pytest.approx(-0.5)  # The loss over the squared norm, times 2.


def test_tree_map_params_finds_the_moments():
    section = {**CUSTOM, "exclude": "bias", "groups": [{"match": "w", "lr_scale": 2}]}
    tx = optimizers.optimizer(plan_of(constant(1), section), factory=optax.lion)
    state = tx.init({"bias": jax.numpy.ones(2), "w": jax.numpy.ones(2)})

    def is_masked(node):
        return isinstance(node, optax.MaskedNode)

    marked = optax.tree_map_params(
        tx, lambda x: x if is_masked(x) else "moment", state, is_leaf=is_masked
    )
    assert sum(isinstance(leaf, str) for leaf in jax.tree.leaves(marked)) == 2


@pytest.mark.parametrize(
    ("section", "factory", "message"),
    [
        (CUSTOM, None, "Pass its class"),
        ({"name": "sgd"}, optax.lion, "factory= would not be used"),
        ({**CUSTOM, "momentum": 0.5}, optax.lion, r"sets momentum, which lion\(.*does not take"),
        # Its `weight_decay_rate` is not multiplied by the rate, so it is another setting.
        ({**CUSTOM, "weight_decay": 0.1}, optax.adafactor, "sets weight_decay, which adafactor"),
        ({**CUSTOM, "exclude": "bias"}, optax.sgd, "the factory takes no weight_decay"),
        (CUSTOM, lambda lr: None, "must return an optax transformation"),
    ],
)
def test_what_cannot_follow_the_plan_is_refused_at_once(section, factory, message):
    with pytest.raises(ConfigError, match=message):
        optimizers.optimizer(plan_of(constant(1), section), factory=factory)
