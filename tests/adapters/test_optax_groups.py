"""Groups of weights, and Muon, in optax."""

import warnings

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.optax_reference import (
    FALLING,
    Loop,
    Recipe,
    assert_moved_alike,
    falling,
    plan,
    random_arrays,
)
from tests.cases import line

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")
optimizers = pytest.importorskip("lingsched_jax.optimizers")

needs_muon = pytest.mark.skipif(not hasattr(optax.contrib, "muon"), reason="optax has no Muon")
LAYERS = {"match": r"blocks/(\d+)/", "layer_decay": 0.5}
HALVING = {"cls": "DevBased", "window": 0}


def assert_trains_like(recipes, shapes, plan, **loop_options):
    rng = np.random.default_rng(0)
    start = random_arrays(rng, shapes)
    loop = Loop(start, recipes, **loop_options)
    tx = optimizers.optimizer(plan)
    update = jax.jit(tx.update)
    weights = start
    state = tx.init(weights)
    for _ in range(6):
        gradients = random_arrays(rng, shapes)
        change, state = update(gradients, state, weights)
        weights = optax.apply_updates(weights, change)
        loop.batch(gradients)
    assert_moved_alike(start, weights, loop.weights)


def test_each_weight_moves_at_its_groups_rate():
    groups = [
        {"match": "embed", "lr_scale": 10},
        {"match": "head", "learning_rate": "other", "lr_scale": 2},
        {"match": "gate", "learning_rate": 0.25},
        {"match": "frozen", "lr_scale": 0},
        LAYERS,
    ]
    p = plan({"name": "sgd", "groups": groups}, learning_rate=FALLING, other=line((0, 3), (3, 0)))
    weights = {
        "blocks": [{"w": 1.0}, {"w": 1.0}, {"w": 1.0}, {"embed": 1.0}],
        "frozen": 1.0,
        "gate": 1.0,
        "head": 1.0,
        "rest": 1.0,
    }
    tx = optimizers.optimizer(p)
    _, state = tx.update(weights, tx.init(weights), weights)
    change, state = tx.update(weights, state, weights)
    moved = dict(zip(optimizers.paths(weights), jax.tree.leaves(change), strict=True))
    expected = {
        "blocks/0/w": -0.099 / 4,
        "blocks/1/w": -0.099 / 2,
        "blocks/2/w": -0.099,  # The highest layer that its group takes.
        "blocks/3/embed": -0.99,
        "frozen": 0,
        "gate": -0.25,
        "head": -4,
        "rest": -0.099,
    }
    assert moved == pytest.approx(expected)
    assert optimizers.applied(state) == pytest.approx({"learning_rate": 0.099, "other": 2})
    assert "0.02475" in p.optimizer.table(optimizers.paths(weights), step=1)


def test_groups_have_their_own_optimizers_under_one_clip():
    groups = [
        {"match": "embed", "lr_scale": 3, "weight_decay": 0.5},
        {"match": "conv", "name": "lars", "lr_scale": 50, "exclude": "gain"},
        {"match": "head", "name": "sgd", "momentum": "momentum_of_head"},
        {**LAYERS, "name": "lamb"},
    ]
    section = {"name": "adamw", "weight_decay": 0.1, "exclude": "bias", "groups": groups}
    section |= {"clip_norm": 1, "accumulate": 2}
    p = plan(section, learning_rate=FALLING, momentum_of_head=line((0, 0.9), (9, 0)))

    def rate(scale):
        return lambda loop: scale * falling(loop.step)

    recipes = {
        "embed": Recipe("adamw", rate(3), decay=0.5),
        "conv/bias": Recipe("lars", rate(50), decay=0.1, momentum=0.9),
        "conv/gain": Recipe("lars", rate(50), momentum=0.9, trusts=False),
        "head": Recipe("sgd", rate(1), decay=0.1, momentum=lambda loop: 0.9 - loop.step / 10),
        "blocks/0/kernel": Recipe("lamb", rate(0.25), decay=0.1),
        "blocks/2/bias": Recipe("lamb", rate(1), trusts=False),
        "rest/kernel": Recipe("adamw", rate(1), decay=0.1),
        "rest/bias": Recipe("adamw", rate(1)),
    }
    assert_trains_like(recipes, dict.fromkeys(recipes, 3), p, clip_norm=1, accumulate=2)


def test_an_evaluation_reaches_the_schedule_of_every_group():
    groups = [{"match": "b", "learning_rate": "factory"}]
    p = plan(
        {"name": "sgd", "groups": groups}, learning_rate=HALVING, factory=HALVING | {"decay": 0.25}
    )
    tx = optimizers.optimizer(p)
    weights = {"a": 1.0, "b": 1.0}
    change, _ = tx.update(weights, optimizers.observe(p, tx.init(weights), 1.0), weights)
    assert change == {"a": -0.5, "b": -0.25}


def test_an_exclude_that_matches_nothing_warns_only_at_init():
    section = {"name": "lamb", "exclude": "bais", "groups": [{"match": "embed", "name": "adam"}]}
    tx = optimizers.optimizer(plan(section))
    weights = {"embed": 1.0}
    with pytest.warns(UserWarning) as caught:
        state = tx.init(weights)
    assert [str(warning.message) for warning in caught] == [
        "exclude: 'bais' matches no weight. The weights are ['embed'].",
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tx.update(weights, state, weights)


def test_a_hundred_decayed_layers_take_no_more_operations_than_one_scale():
    weights = {"blocks": [{"w": 1.0} for _ in range(100)]}

    def operations(groups):
        tx = optimizers.optimizer(plan({"name": "sgd", "groups": groups}))
        return len(jax.make_jaxpr(tx.update)(weights, tx.init(weights), weights).eqns)

    assert operations([LAYERS]) == operations([{"match": "blocks", "lr_scale": 0.5}])


@pytest.mark.filterwarnings("error::UserWarning")
def test_tree_map_params_finds_the_moments_of_groups():
    tx = optimizers.optimizer(plan({"name": "adam", "groups": [{"match": "a", "name": "lars"}]}))
    state = tx.init({"a": 1.0, "b": 1.0})
    marked = optax.tree_map_params(tx, lambda _: "moment", state, transform_non_params=lambda _: 0)
    assert jax.tree.leaves(marked).count("moment") == 3


@needs_muon
@pytest.mark.parametrize("nesterov", [True, False])
def test_muon_beside_adamw(nesterov):
    muon = {"match": "mlp", "name": "muon", "learning_rate": 0.02, "nesterov": nesterov}
    groups = [{**muon, "match": "out", "momentum": "rising", "lr_scale": 2}, muon]
    section = {"name": "adamw", "weight_decay": 0.5, "exclude": "tall", "groups": groups}
    p = plan(section, learning_rate=FALLING, rising=line((0, 0.4), (5, 0.9)))
    recipes = {
        "mlp/wide": Recipe("muon", 0.02, 0.5, momentum=0.95, nesterov=nesterov),
        "mlp/tall": Recipe("muon", 0.02, 0.0, momentum=0.95, nesterov=nesterov),
        "out": Recipe("muon", 0.04, 0.5, lambda loop: 0.4 + loop.step / 10, nesterov),
        "bias": Recipe("adamw", lambda loop: falling(loop.step), 0.5),
    }
    shapes = {"mlp/wide": (2, 8), "mlp/tall": (8, 2), "out": (2, 8), "bias": 3}
    assert_trains_like(recipes, shapes, p)


@needs_muon
@pytest.mark.parametrize("shape", [(3,), (2, 3, 4)])
def test_muon_rejects_a_weight_that_is_not_a_matrix(shape):
    tx = optimizers.optimizer(plan({"name": "muon"}))
    with pytest.raises(ConfigError, match="only matrices, but the weight mlp/odd has the shape"):
        tx.init({"mlp": {"kernel": np.ones((2, 2)), "odd": np.ones(shape)}})


def test_an_optax_without_muon_is_rejected(monkeypatch):
    monkeypatch.delattr(optax.contrib, "muon", raising=False)
    p = plan({"name": "adam", "groups": [{"match": "mlp", "name": "muon"}]})
    with pytest.raises(ConfigError, match=r"optimizer.groups\[0\].name is muon, .* 0.2.5 or later"):
        optimizers.optimizer(p)


def test_one_schedule_cannot_observe_for_several():
    quick = {"cls": "DevBased", "window": 0}
    slow = {"cls": "DevBased", "window": 100}
    section = {"name": "sgd", "groups": [{"match": "embed", "learning_rate": "slow"}]}
    p = plan(section, learning_rate=quick, slow=slow)
    state = optimizers.optimizer(p).init({"embed": np.ones(1), "head": np.ones(1)})
    with pytest.raises(ConfigError, match="each of learning_rate, slow has a DevBased"):
        optimizers.observe(p["learning_rate"], state, 1.0)
