"""Flax NNX, whose optimizer wraps the arrays at `init` and unwraps them at `update`."""

import numpy as np
import pytest

from tests.adapters.optax_reference import FALLING, plan

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")
pytest.importorskip("flax", minversion="0.11")
nnx = pytest.importorskip("flax.nnx")
optimizers = pytest.importorskip("lingsched_jax.optimizers")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HALVING = {"cls": "DevBased", "window": 0}


class Layer(nnx.Module):
    def __init__(self):
        self.bias = nnx.Param(jax.numpy.ones(()))
        self.kernel = nnx.Param(jax.numpy.ones(()))


class Model(nnx.Module):
    def __init__(self, *names):
        for name in names:
            setattr(self, name, Layer())


def filled(model, value):
    return jax.tree.map(lambda weight: jax.numpy.full_like(weight, value), nnx.state(model))


def values(model):
    return [float(weight) for weight in jax.tree.leaves(nnx.state(model))]


def update_by_nnx(tx, model, gradients):
    nnx.Optimizer(model, tx, wrt=nnx.Param).update(model, gradients)


def update_by_hand(tx, model, gradients):
    weights = nnx.state(model)
    change, _ = tx.update(gradients, tx.init(weights), weights)
    nnx.update(model, optax.apply_updates(weights, change))


def test_only_a_layer_puts_value_in_a_path():
    weights = nnx.state(Model("query", "value"))
    assert optimizers.paths(weights) == ["query/bias", "query/kernel", "value/bias", "value/kernel"]


@pytest.mark.parametrize("update", [update_by_nnx, update_by_hand])
@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("bias$", [1, 0.9, 1, 0.9]),
        ("value", [0.9, 0.9, 1, 1]),
        (".*value", [0.9, 0.9, 1, 1]),
        # As they had to be written for 0.1.0.
        ("bias/value$", [1, 0.9, 1, 0.9]),
        ("bias/", [1, 0.9, 1, 0.9]),
        ("query|kernel/value", [1, 1, 0.9, 1]),
    ],
)
def test_exclusion_from_decay(update, pattern, expected):
    model = Model("query", "value")
    tx = optimizers.optimizer(plan({"name": "sgd", "weight_decay": 1, "exclude": pattern}))
    update(tx, model, filled(model, 0))
    assert values(model) == pytest.approx(expected)


@pytest.mark.parametrize("update", [update_by_nnx, update_by_hand])
@pytest.mark.parametrize("pattern", ["bias$", "bias/value"])
def test_exclusion_from_the_trust_ratio(update, pattern):
    model = Model("dense")
    update(optimizers.lars(0.5, trust_coefficient=0.1, exclude=pattern), model, filled(model, 1))
    assert values(model) == pytest.approx([0.5, 0.95])


def test_the_wrappers_own_name_matches_no_weight():
    model = Model("dense")
    tx = optimizers.optimizer(plan({"name": "sgd", "weight_decay": 1, "exclude": "value"}))
    with pytest.warns(UserWarning, match=r"They are \['dense/bias', 'dense/kernel'\]"):
        update_by_hand(tx, model, filled(model, 0))
    assert values(model) == pytest.approx([0.9, 0.9])


@pytest.mark.parametrize("compiled", [False, True])
def test_an_optimizer_goes_on_after_an_evaluation(compiled):
    p = plan({"name": "sgd"}, learning_rate=HALVING)
    model = Model("dense")
    opt = nnx.Optimizer(model, optimizers.optimizer(p), wrt=nnx.Param)

    def step(model, opt):
        opt.update(model, filled(model, 1))
        opt.opt_state = optimizers.observe(p, opt.opt_state, 1.0)

    step = nnx.jit(step) if compiled else step
    log = []
    for _ in range(3):
        step(model, opt)
        log.append(optimizers.applied(opt.opt_state)["learning_rate"])
    assert values(model) == [1 - 1.75, 1 - 1.75]
    assert [float(rate) for rate in log] == [1, 0.5, 0.25]


def test_groups_with_accumulation_resume_from_the_optimizers_state():
    groups = [
        {"match": "bias$", "learning_rate": "of_biases", "momentum": 0.5},
        {"match": r"layer(\d+)/kernel$", "name": "adam", "layer_decay": 0.5},
    ]
    section = {"name": "sgd", "groups": groups, "accumulate": 2}
    p = plan(section, learning_rate=FALLING, of_biases=HALVING)
    model = Model("layer0", "layer1")
    tx = optimizers.optimizer(p)

    @nnx.jit
    def step(model, opt):
        opt.update(model, filled(model, 1))

    first = nnx.Optimizer(model, tx, wrt=nnx.Param)
    for _ in range(3):
        step(model, first)
    first.opt_state = optimizers.observe(p, first.opt_state, 1.0)
    second = nnx.Optimizer(model, tx, wrt=nnx.Param)
    nnx.update(second, jax.tree.map(np.array, nnx.state(first)))
    step(model, second)
    bias = 1 - 1 - 0.5 * 1.5
    # With a constant gradient, Adam moves by its rate: 0.1 and then 0.099.
    assert values(model) == pytest.approx([bias, 1 - 0.199 / 2, bias, 1 - 0.199], rel=1e-5)
