"""Each of PyTorch's parameter groups gets its real values, and the plan's clipping."""

import copy
import pickle
import re

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.drivers import plan_of
from tests.adapters.torch_support import (
    FALLING,
    NO_WARNINGS,
    adapter,
    moves,
    scalar,
    scaled_update,
    sgd,
    torch,
)
from tests.cases import constant, line
from tests.support import build

pytestmark = NO_WARNINGS

ONE = constant(1)
each_stepping = pytest.mark.parametrize("stepping", [None, "manual", "auto"])


@each_stepping
@pytest.mark.parametrize("is_named", [False, True])
def test_an_added_group_gets_the_real_rate_and_decay(stepping, is_named):
    plan = plan_of(constant(1e-3), {"name": "sgd"}, weight_decay=constant(0.01))
    optimizer, _ = adapter.optimizer(plan, {"a": scalar(1)}, stepping=stepping)
    added = scalar(1)
    optimizer.add_param_group({"params": [("b", added)] if is_named else added})
    moves(optimizer)
    assert added.item() == pytest.approx(0.99899, rel=1e-7)


@each_stepping
@pytest.mark.parametrize("builder", ["plan", "own", "own with a tensor"])
def test_an_added_groups_own_scale_and_decay_are_honoured(stepping, builder):
    plan = plan_of(line((0, 1), (10, 0)), {"name": "sgd"}, weight_decay=line((0, 0), (1, 0.5)))
    if builder == "plan":
        optimizer, scheduler = adapter.optimizer(plan, {"a": scalar()}, stepping=stepping)
    else:
        rate = 7.0 if builder == "own" else torch.tensor(7.0)
        optimizer = torch.optim.SGD([("a", scalar())], rate)
        scheduler = adapter.Scheduler(optimizer, plan, stepping=stepping)
    moves(optimizer, scheduler)
    for name, own in {"b": {}, "c": {"weight_decay": 0}, "d": {"lr_scale": 0.1}}.items():
        optimizer.add_param_group({"params": [(name, scalar(2))], **own})
    # The rate is 0.9 and the decay 0.5. The first weight is at -1.
    assert moves(optimizer, scheduler) == [0.9 * 0.5, 0.9 * 2, 0.9, 0.09 * 2]


@pytest.mark.parametrize("builder", ["plan", "own", "LAMB"])
def test_an_added_groups_own_rate_is_refused(builder):
    if builder == "plan":
        optimizer, _ = adapter.optimizer(plan_of(ONE, {"name": "sgd"}), {"a": scalar()})
    elif builder == "own":
        optimizer = sgd()
        adapter.Scheduler(optimizer, FALLING)
    else:
        optimizer = adapter.LAMB([scalar()], FALLING)

    def add_and_update():
        optimizer.add_param_group({"params": [scalar()], "lr": 0.3})
        return moves(optimizer)

    with pytest.raises(ConfigError, match=r"has lr=0.3, and the schedule gives it 1.* lr_scale"):
        add_and_update()


def test_lamb_with_a_schedule_honours_a_scale_and_refuses_a_rate():
    with pytest.raises(ConfigError, match=r"has lr=0\.3"):
        adapter.LAMB([{"params": [scalar()], "lr": 0.3}], FALLING)
    groups = [{"params": [scalar()]}, {"params": [scalar()], "lr_scale": 0.1}]
    optimizer = adapter.LAMB(groups, FALLING)
    assert moves(optimizer) == [1, 0.1]
    assert optimizer.param_groups[0]["lr"] == 1  # As it was last applied.


def test_added_weights_get_their_part_of_the_plan():
    layers = {"match": r"block/(\d+)", "layer_decay": 0.5}
    section = {"name": "sgd", "weight_decay": 1, "exclude": "bias", "groups": [layers]}
    first = {"block.2.w": scalar(1), "bias": scalar(1)}
    optimizer, _ = adapter.optimizer(plan_of(ONE, section), first)
    optimizer.add_param_group({"params": [("block.0.w", scalar(1)), ("block.0.bias", scalar(1))]})
    assert moves(optimizer) == [1, 2, 0.25 * 2, 0.25]
    with pytest.raises(ConfigError, match="adding a higher one would change the rate of block"):
        optimizer.add_param_group({"params": [("block.3.w", scalar())]})
    with pytest.raises(ConfigError, match="need their names"):
        optimizer.add_param_group({"params": [scalar()]})


@pytest.mark.parametrize("scales", [[1, 0.1], np.array([1, 0.1])], ids=["list", "ndarray"])
def test_groups_that_share_a_tensor_get_their_own_rates(scales):
    groups = [{"params": [scalar()]}, {"params": [scalar()]}]
    optimizer = torch.optim.AdamW(groups, lr=torch.tensor(1e-3), weight_decay=0)
    adapter.Scheduler(optimizer, FALLING, scales=scales)
    assert moves(optimizer) == [1, 0.1]


@pytest.mark.parametrize("rates", [(7, 7), (7, 0.7)], ids=["alike", "scaled already"])
def test_timms_lr_scale_is_honoured(rates):
    groups = [
        {"params": [scalar()], "lr": rate, "lr_scale": scale}
        for rate, scale in zip(rates, [1, 0.1], strict=True)
    ]
    optimizer = torch.optim.SGD(groups)
    adapter.Scheduler(optimizer, FALLING)
    assert moves(optimizer) == [1, 0.1]


def test_unequal_decays_are_refused_and_those_of_0_are_spared():
    optimizer = torch.optim.SGD([{"params": [scalar(1)], "weight_decay": d} for d in (0.1, 0.2, 0)])
    schedules = {"learning_rate": FALLING, "weight_decay": build("Constant", value=0.5)}
    with pytest.raises(ConfigError, match=r"weight_decay would replace .* \[0.1, 0.2\]"):
        adapter.Scheduler(optimizer, schedules)
    optimizer.param_groups[1]["weight_decay"] = 0.1
    adapter.Scheduler(optimizer, schedules)
    assert moves(optimizer) == [1.5, 1.5, 1]


def test_a_scheduled_momentum_drives_the_groups_that_have_it():
    section = {"name": "adam", "epsilon": 0, "groups": [{"match": "b", "name": "sgd"}]}
    plan = plan_of(ONE, section, momentum=line((0, 0), (1, 0.5)))
    optimizer, scheduler = adapter.optimizer(plan, {"a": scalar(), "b": scalar()})
    assert moves(optimizer, scheduler, updates=2) == [1, 1.5]

    class TwoRules(torch.optim.Optimizer):
        def step(self):
            for group in self.param_groups:
                group["params"][0].data -= group.get("momentum", 9)

    groups = [{"params": [scalar()], "betas": (0.9, 0.95)}, {"params": [scalar()], "momentum": 0.9}]
    own = TwoRules(groups, {"lr": 1})
    assert moves(own, adapter.Scheduler(own, dict(plan)), updates=2) == [9, 0.5]


def test_a_plans_groups_are_refused_for_an_optimizer_of_ones_own():
    plan = plan_of(ONE, {"name": "sgd", "groups": [{"match": "w", "lr_scale": 2}]})
    with pytest.raises(ConfigError, match=r"optimizer\.groups cannot be applied"):
        adapter.Scheduler(sgd(), plan)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("unscales_first", [False, True])
@pytest.mark.parametrize(("gradient", "expected"), [(0.5, -0.5), (100, -1)])
def test_clipping_sees_unscaled_gradients(fused, unscales_first, gradient, expected):
    weight = scalar()
    plan = plan_of(ONE, {"name": "sgd", "clip_norm": 1})
    optimizer, _ = adapter.optimizer(plan, {"w": weight}, fused=fused)
    scaler = torch.amp.GradScaler("cpu")
    if unscales_first:
        scaler.scale(weight * gradient).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
    else:
        scaled_update(scaler, optimizer, gradient)
    assert weight.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_the_optimizer_alone_clips_and_follows_the_plan(duplicate):
    plan = plan_of(line((0, 1), (10, 0)), {"name": "sgd", "clip_norm": 1})
    twin = duplicate(adapter.optimizer(plan, {"w": scalar()}, fused=True, stepping="auto")[0])
    scaler = torch.amp.GradScaler("cpu")
    for _ in range(2):
        scaled_update(scaler, twin, 100)
    assert twin.param_groups[0]["params"][0].item() == pytest.approx(-1.9, rel=1e-5)


def test_sparse_gradients_are_clipped_by_their_true_norm():
    table = torch.nn.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False, sparse=True)
    dense = scalar()
    plan = plan_of(ONE, {"name": "sgd", "clip_norm": 1})
    optimizer, _ = adapter.optimizer(plan, {"table": table.weight, "dense": dense})
    (table(torch.tensor([1, 1, 1])).sum() + 4 * dense).backward()  # The norm is that of (3, 4).
    optimizer.step()
    assert [*table.weight.flatten().tolist(), dense.item()] == pytest.approx([0, -0.6, 0, -0.8])


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw", "rmsprop", "adadelta"])
def test_foreach_gives_the_same_weights(name):
    def trained(**options):
        plan = plan_of(line((0, 1), (10, 0)), {"name": name})
        weight = scalar()
        moves(*adapter.optimizer(plan, {"w": weight}, **options), updates=3)
        return weight.item()

    assert trained(foreach=True) == pytest.approx(trained(), rel=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("adamw", {"eps": 1e-3}, "set optimizer.epsilon"),
        ("adamw", {"betas": (0.8, 0.9)}, "set optimizer.beta1 and optimizer.beta2"),
        ("sgd", {"lr": 1}, "set schedules.learning_rate"),
        ("sgd", {"clip_norm": 1}, "set optimizer.clip_norm"),
        ("lamb", {"fused": True}, "fused= is not an argument of lamb"),
        ("adam", {"fuzed": True}, "did you mean fused?"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(name, options, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        adapter.optimizer(plan_of(ONE, {"name": name}), {"w": scalar()}, **options)


def test_an_option_may_repeat_the_plan():
    optimizer, _ = adapter.optimizer(plan_of(ONE, {"name": "adam"}), {"w": scalar()}, eps=1e-8)
    assert moves(optimizer) == [1]


@pytest.mark.parametrize("tensor_rate", [False, True])
def test_a_capturable_rate_is_on_the_weights_device(tensor_rate):
    def on_meta():
        return torch.nn.Parameter(torch.zeros(2, device="meta"))

    plan = plan_of(ONE, {"name": "adamw"})
    optimizer, _ = adapter.optimizer(
        plan, {"a": on_meta()}, capturable=True, tensor_rate=tensor_rate
    )
    optimizer.add_param_group({"params": [on_meta()]})
    for group in optimizer.param_groups:
        assert (group["lr"].device.type, group["lr"].dtype) == ("meta", torch.float32)


def test_a_table_of_rates_needs_no_take(monkeypatch):
    """Apple's GPUs have no `torch.take`."""
    monkeypatch.delattr(torch, "take")
    table = build("PiecewiseConstant", boundaries=list(range(1, 10)), values=list(range(10)))
    assert table(torch.tensor([[2, 7]])).tolist() == [[2, 7]]
    assert table(torch.tensor(3, device="meta")).device.type == "meta"


def test_a_pytorch_without_muon_is_refused(monkeypatch):
    from lingsched.adapters.torch import planned

    monkeypatch.delitem(planned.CLASSES, "muon", raising=False)
    with pytest.raises(ConfigError, match=r"uses muon, which PyTorch .* lacks"):
        adapter.optimizer(plan_of(ONE, {"name": "muon"}), {"w": torch.ones(2, 2)})


@pytest.mark.parametrize("name", ["sgd", "lamb"])
def test_an_added_groups_own_decay_spares_what_is_excluded(name):
    plan = plan_of(ONE, {"name": name, "exclude": "bias"})
    optimizer, _ = adapter.optimizer(plan, {"bias": scalar()})
    spared = scalar(1)
    optimizer.add_param_group({"params": [spared], "param_names": ["a.bias"], "weight_decay": 0.5})
    decayed = scalar(1)
    optimizer.add_param_group({"params": [("b.bias", decayed)], "weight_decay": 1, "exclude": []})
    spared.grad, decayed.grad = torch.zeros(2)
    optimizer.step()
    assert [spared.item(), decayed.item()] == [1, 0]


@each_stepping
def test_groups_may_be_rescaled_and_removed(stepping):
    groups = [{"match": "b", "learning_rate": 10}, {"match": "c", "lr_scale": 0}]
    plan = plan_of(ONE, {"name": "sgd", "groups": groups})
    weights = {name: scalar() for name in "abc"}
    optimizer, scheduler = adapter.optimizer(plan, weights, stepping=stepping)
    assert moves(optimizer, scheduler) == [1, 10, 0]
    del optimizer.param_groups[0]
    optimizer.param_groups[1]["lr_scale"] = 0.5
    assert moves(optimizer, scheduler) == [10, 0.5]


@pytest.mark.parametrize("name", ["adamw", "lamb"])
def test_on_resume_the_plans_settings_replace_the_checkpoints(name):
    def built(**section):
        plan = plan_of(constant(0.1), {"name": name, **section})
        return adapter.optimizer(plan, {"w": torch.nn.Parameter(torch.tensor([3.0, 4.0]))})[0]

    def moved(optimizer):
        [weight] = optimizer.param_groups[0]["params"]
        for gradient in ([1.0, -2.0], [5.0, 1.0]):
            weight.grad = torch.tensor(gradient)
            optimizer.step()
        return weight.tolist()

    resumed = built(weight_decay=0.5, beta2=0.5)
    with pytest.warns(UserWarning, match="weight_decay 0.1 becomes 0.5, beta2 0.999 becomes 0.5"):
        resumed.load_state_dict(built(weight_decay=0.1).state_dict())
    assert moved(resumed) == moved(built(weight_decay=0.5, beta2=0.5))
    assert moved(built(weight_decay=0.1)) != moved(built(weight_decay=0.5, beta2=0.5))


def test_a_checkpoint_with_other_groups_is_refused_with_the_cure():
    weights = {"w": scalar(), "bias": scalar()}
    old, _ = adapter.optimizer(plan_of(ONE, {"name": "sgd", "exclude": "bias"}), weights)
    new, _ = adapter.optimizer(plan_of(ONE, {"name": "sgd"}), weights)
    with pytest.raises(ConfigError, match=r"groups of \[1, 1\] weights.* others, of \[2\]"):
        new.load_state_dict(old.state_dict())


def test_groups_of_the_same_sizes_with_other_weights_are_refused():
    weights = {"a": scalar(), "b": scalar()}
    old, _ = adapter.optimizer(plan_of(ONE, {"name": "adam", "exclude": "a"}), weights)
    new, _ = adapter.optimizer(plan_of(ONE, {"name": "adam", "exclude": "b"}), weights)
    with pytest.raises(ConfigError, match="splits the weights as that run did"):
        new.load_state_dict(old.state_dict())


@pytest.mark.parametrize("wrapper", ["checkpointing", "compile", "data parallel"])
def test_a_wrapper_moves_no_weight_to_another_group(wrapper):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    model = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1))
    if wrapper == "data parallel":
        model = torch.nn.DataParallel(model)  # It names the weights as DDP does.
    else:
        model[1] = {"checkpointing": checkpoint_wrapper, "compile": torch.compile}[wrapper](
            model[1]
        )
    section = {"name": "sgd", "groups": [{"match": r"^\d\.weight$", "lr_scale": 0.5}]}
    optimizer, _ = adapter.optimizer(plan_of(ONE, section), model.named_parameters())
    assert moves(optimizer) == [1, 1, 0.5, 0.5]
