"""Flax NNX, whose optimizer wraps the arrays at `init` and unwraps them at `update`."""

import runpy

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.optax_reference import FALLING, plan
from tests.support import ROOT

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")
pytest.importorskip("flax", minversion="0.11")
nnx = pytest.importorskip("flax.nnx")
orbax = pytest.importorskip("orbax.checkpoint")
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
        (".*bias.*", [1, 0.9, 1, 0.9]),
    ],
)
def test_exclusion_from_decay(update, pattern, expected):
    model = Model("query", "value")
    tx = optimizers.optimizer(plan({"name": "sgd", "weight_decay": 1, "exclude": pattern}))
    update(tx, model, filled(model, 0))
    assert values(model) == pytest.approx(expected)


@pytest.mark.parametrize("update", [update_by_nnx, update_by_hand])
@pytest.mark.parametrize(("name", "factory"), [("adamw", None), ("custom", optax.lion)])
def test_a_group_by_ndim(update, name, factory):
    model = Model("dense")
    model.dense.kernel = nnx.Param(jax.numpy.ones((1, 1)))
    section = {"name": name, "weight_decay": 1, "groups": [{"ndim": 0, "weight_decay": 0}]}
    update(optimizers.optimizer(plan(section), factory=factory), model, filled(model, 0))
    assert [w.item() for w in jax.tree.leaves(nnx.state(model))] == pytest.approx([1, 0.9])


@pytest.mark.parametrize("update", [update_by_nnx, update_by_hand])
def test_exclusion_from_the_trust_ratio(update):
    model = Model("dense")
    update(optimizers.lars(0.5, trust_coefficient=0.1, exclude="bias$"), model, filled(model, 1))
    assert values(model) == pytest.approx([0.5, 0.95])


@pytest.mark.parametrize("name", ["sgd", "lars"])
@pytest.mark.parametrize("update", [update_by_nnx, update_by_hand])
@pytest.mark.parametrize("pattern", ["bias/value$", "bias/", "query|kernel/value"])
def test_a_pattern_that_expects_the_value_suffix_is_rejected(name, update, pattern):
    model = Model("query", "value")
    tx = optimizers.optimizer(plan({"name": name, "weight_decay": 1, "exclude": pattern}))
    with pytest.raises(ConfigError, match=r"exclude .* expects /value .* Remove it"):
        update(tx, model, filled(model, 0))


def test_standalone_lamb_rejects_the_value_suffix():
    with pytest.raises(ConfigError, match="expects /value after the path dense/bias"):
        optimizers.lamb(exclude="bias/value").init(nnx.state(Model("dense")))


def test_the_pattern_value_does_not_match_the_nnx_wrapper():
    model = Model("dense")
    tx = optimizers.optimizer(plan({"name": "sgd", "weight_decay": 1, "exclude": "value"}))
    with pytest.warns(UserWarning, match=r"The weights are \['dense/bias', 'dense/kernel'\]"):
        update_by_hand(tx, model, filled(model, 0))
    assert values(model) == pytest.approx([0.9, 0.9])


@pytest.mark.parametrize("compiled", [False, True])
def test_an_optimizer_continues_after_an_evaluation(compiled):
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


@nnx.jit
def compiled_update(model, opt, gradient):
    opt.update(model, filled(model, gradient))


def test_compiled_updates_exclude_accumulate_and_follow_the_rate():
    section = {"name": "sgd", "weight_decay": 2, "exclude": "bias", "accumulate": 2}
    model = Model("dense")
    opt = nnx.Optimizer(model, optimizers.optimizer(plan(section)), wrt=nnx.Param)
    history = []
    for gradient in [1.0, 3.0, 0.0, 2.0]:
        compiled_update(model, opt, gradient)
        history.append(values(model))
    # The mean gradients are 2 and 1, and the rates 0.1 and 0.099.
    first = [1 - 0.1 * 2, 1 - 0.1 * (2 + 2 * 1)]
    second = [0.8 - 0.099 * 1, 0.6 - 0.099 * (1 + 2 * 0.6)]
    np.testing.assert_allclose(history, [[1, 1], first, first, second], rtol=1e-6)


def restore_as_a_state(checkpointer, path, parts):
    nnx.update(parts, checkpointer.restore(path, nnx.state(parts)))


def restore_as_a_pure_dict(checkpointer, path, parts):
    state = nnx.state(parts)
    nnx.replace_by_pure_dict(state, checkpointer.restore(path, nnx.to_pure_dict(state)))
    nnx.update(parts, state)


@pytest.mark.parametrize(
    ("saved_form", "restore"),
    [(lambda state: state, restore_as_a_state), (nnx.to_pure_dict, restore_as_a_pure_dict)],
    ids=["state", "pure-dict"],
)
def test_resuming_from_orbax_matches_an_uninterrupted_run(saved_form, restore, tmp_path):
    def start():
        groups = [{"match": "kernel", "name": "adamw", "weight_decay": 0.1, "lr_scale": 0.1}]
        on_a_plateau = {"cls": "DevBased", "window": 1}
        p = plan({"name": "sgd", "groups": groups, "accumulate": 2}, learning_rate=on_a_plateau)
        model = Model("dense")
        return p, model, nnx.Optimizer(model, optimizers.optimizer(p), wrt=nnx.Param)

    def train(p, model, opt, dev_losses):
        for dev_loss in dev_losses:
            compiled_update(model, opt, 0.5)
            compiled_update(model, opt, 1.5)
            opt.opt_state = optimizers.observe(p, opt.opt_state, dev_loss)

    p, model, opt = start()
    new_p, new_model, new_opt = start()
    train(p, model, opt, [1.0, 2.0])
    compiled_update(model, opt, 3.0)  # Half of an update is in the checkpoint.
    with orbax.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "saved", saved_form(nnx.state((model, opt))))
        checkpointer.wait_until_finished()
        restore(checkpointer, tmp_path / "saved", (new_model, new_opt))
    # 1.5 would be a new best if the DevBased had lost its record of 1.
    train(p, model, opt, [1.5, 1.5])
    train(new_p, new_model, new_opt, [1.5, 1.5])
    assert values(new_model) == values(model)
    bias, _ = values(new_model)
    assert bias == 1 - 1 - 1 - 0.5 * (3 + 0.5) / 2 - 0.25 * (1.5 + 0.5) / 2


def test_the_example_learns_and_ends_with_its_plan(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    script = runpy.run_module("examples.train_nnx")
    assert float(capsys.readouterr().out.split()[-1]) < 0.8  # It starts at log(10), which is 2.3.
    # The last of the cosine's 216 steps.
    last_rate = 0.01 * np.sin(np.pi / 2 / 216) ** 2
    applied = optimizers.applied(script["optimizer"].opt_state)
    assert float(applied["learning_rate"]) == pytest.approx(last_rate, rel=1e-5)
