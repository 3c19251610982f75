"""Behaviour that is specific to optax."""

import inspect
import pickle

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.optax_reference import plan
from tests.cases import line
from tests.support import build, params

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")
optimizers = pytest.importorskip("lingsched_jax.optimizers")

FALLING = params(line((0, 1), (10, 0))).Instantiate()


def test_applied_is_the_rate_that_the_last_update_used():
    tx = optax.chain(optax.clip(9), optimizers.scheduled(optax.sgd, learning_rate=FALLING))
    state = tx.init(0.0)
    for expected in (1, 0.9):
        change, state = tx.update(1.0, state)
        applied = optimizers.applied(state)["learning_rate"]
        assert -change == applied
        assert applied == pytest.approx(expected)


def test_observe_is_pure_and_compiles():
    schedule = build("DevBased", window=0)
    tx = optimizers.scheduled(optax.sgd, learning_rate=schedule)
    before = tx.init(0.0)
    after = jax.jit(lambda state, metric: optimizers.observe(schedule, state, metric))(before, 1.0)
    change_before, _ = tx.update(1.0, before)
    change_after, _ = tx.update(1.0, after)
    assert change_before == -1
    assert change_after == -0.5  # With a window of 0, every evaluation halves the rate.
    assert schedule(0) == 1


def test_exclusion_is_by_path_in_any_tree():
    weights = {"layer_norm": {"gamma": 2.0}, "layers": [(2.0, 2.0)]}
    tx = optimizers.lars(FALLING, exclude=["layer_norm/gamma", "layers/0/1"])
    change, _ = tx.update(jax.tree.map(np.ones_like, weights), tx.init(weights), weights)
    # Only the second weight has a trust ratio, of 0.001 * 2 / 1.
    assert jax.tree.leaves(change) == pytest.approx([-1, -0.002, -1])


def test_invalid_use_raises_a_specific_error():
    with pytest.raises(ConfigError, match="need the weights"):
        optimizers.lamb().update(1.0, optimizers.lamb().init(1.0))
    with pytest.raises(ConfigError, match="must come from scheduled"):
        optimizers.applied(optax.sgd(FALLING).init(1.0))
    with pytest.raises(ConfigError, match="beta2 must be at least 0 and below 1, got 1"):
        optimizers.lamb(beta2=1)


def test_a_fixed_rate_is_applied_too():
    tx = optimizers.optimizer(
        plan({"name": "sgd", "learning_rate": 0.5}, other=line((0, 1), (1, 0)))
    )
    change, state = tx.update(1.0, tx.init(0.0))
    assert change == -0.5
    assert optimizers.applied(state) == {"learning_rate": 0.5}


@pytest.mark.parametrize(
    ("section", "moments"),
    [
        ({"name": "sgd"}, []),
        ({"name": "sgd", "momentum": 0.5, "clip_norm": 1}, ["1/1/0/trace/w"]),
        ({"name": "adamw"}, ["0/0/count", "0/0/mu/w", "0/0/nu/w"]),
        ({"name": "lamb"}, ["0/updates", "0/moments/0/w", "0/moments/1/w"]),
    ],
)
def test_the_state_layout_matches_checkpoints_of_the_first_release(section, moments):
    state = optimizers.optimizer(plan(section)).init({"w": 1.0})
    inner = [f"inner/{path}" for path in moments]
    assert optimizers.paths(state) == ["updates", "values/learning_rate", *inner]


def test_a_pickle_names_the_states_by_the_public_module():
    stored = pickle.dumps(optimizers.optimizer(plan({"name": "lamb"})).init(1.0), protocol=2)
    assert b"lingsched_jax.optimizers\nScheduledState" in stored
    assert b"lingsched_jax.optimizers\nLayerwiseState" in stored


@pytest.mark.parametrize("name", ["lars", "lamb"])
def test_keywords_that_other_transformations_need_are_ignored(name):
    tx = getattr(optimizers, name)(0.5, exclude=".*")
    change, _ = tx.update(1.0, tx.init(1.0), 1.0, value=1.0)
    assert change == pytest.approx(-0.5, rel=1e-5)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [({"upper_bound": 10.0}, -1), ({"lower_bound": 50.0}, -5), ({"clip_gradient": 0.5}, -2)],
)
def test_lambs_limits_can_be_injected_under_jit(limits, expected):
    tx = optax.inject_hyperparams(optimizers.lamb)(learning_rate=0.1, **limits)
    weight = jax.numpy.array([20.0])
    change, _ = jax.jit(tx.update)(jax.numpy.ones(1), tx.init(weight), weight)
    assert change[0] == pytest.approx(expected)  # A tenth of the norm, within its bounds.


@pytest.mark.parametrize("name", ["lars", "lamb"])
def test_complex_weight_updates_match_optax(name):
    weight = jax.numpy.array([3j, 4 + 1j])

    def changes(tx):
        first, state = tx.update(jax.numpy.array([1 + 2j, -1j]), tx.init(weight), weight)
        second, _ = tx.update(jax.numpy.array([2 - 1j, 3]), state, weight)
        return np.array([first, second])

    ours = changes(getattr(optimizers, name)(0.1))
    np.testing.assert_allclose(ours, changes(getattr(optax, name)(0.1)), rtol=1e-5)


def test_complex_gradients_are_not_accumulated_as_real_ones():
    if "accumulator_dtype" not in inspect.signature(optax.MultiSteps).parameters:
        pytest.skip("This optax accumulates in the weights' own dtype")
    tx = optimizers.optimizer(plan({"name": "sgd", "accumulate": 2}))
    with pytest.raises(ConfigError, match="accumulate must be 1 with the complex weight phase"):
        tx.init({"gain": 1.0, "phase": jax.numpy.array(1j)})
