"""`factory=` applies a plan to a user's own optimizer."""

import copy
import functools
import pickle

import pytest

import lingsched
from lingsched import ConfigError
from tests.adapters.torch_support import NO_WARNINGS, adapter, reloaded, torch

pytestmark = NO_WARNINGS

GROUPS = [{"ndim": 1, "weight_decay": 0}, {"match": "^0", "lr_scale": 3}]


class Lion(torch.optim.Optimizer):
    """From the paper, arXiv:2302.06675."""

    def __init__(self, params, lr=1e-4, betas=(0.9, 0.99), weight_decay=0.0):
        assert lr > 0  # As in lion-pytorch.
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                direction = (beta1 * momentum + (1 - beta1) * weight.grad).sign()
                weight -= group["lr"] * (direction + group["weight_decay"] * weight)
                momentum.lerp_(weight.grad, 1 - beta2)


class LionWithoutHooks(Lion):
    """Loads as bitsandbytes' optimizers do."""

    def load_state_dict(self, state_dict):
        pairs = list(zip(state_dict["param_groups"], self.param_groups, strict=True))
        for saved, live in pairs:
            for key, weight in zip(saved["params"], live["params"], strict=True):
                self.state[weight] = state_dict["state"][key]
        self.param_groups = [saved | {"params": live["params"]} for saved, live in pairs]


def plan_of(schedules=None, **section):
    rate = {"learning_rate": {"cls": "Linear", "start": [0, 0.1], "limit": [10, 0]}}
    config = {"schedules": rate | (schedules or {}), "optimizer": {"name": "custom", **section}}
    return lingsched.from_dict(config).Instantiate()


def new_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2))


def set_gradients(model, step):
    for weight in model.parameters():
        weight.grad = torch.cos(7 * weight.detach() + step)


def train(model, optimizer, steps):
    for step in steps:
        set_gradients(model, step)
        optimizer.step()
    return [weight.detach().clone() for weight in model.parameters()]


def by_hand(for_biases, for_matrices):
    """The plan with `GROUPS`, a clip_norm of 1 and a decay of `step / 10`, without lingsched."""
    model = new_model()
    members = [[model[0].bias, model[1].bias], [model[0].weight], [model[1].weight]]
    optimizers = list(map(lambda f, w: f(w), [for_biases, for_matrices, for_matrices], members))
    for step in range(8):
        set_gradients(model, step)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for optimizer, scale, decays in zip(optimizers, (1, 3, 1), (0, 1, 1), strict=True):
            rate = (0.1 - step / 100) * scale
            optimizer.param_groups[0].update(lr=rate, weight_decay=decays * step / 10)
            optimizer.step()
    return list(model.parameters())


DECAY = {"weight_decay": {"cls": "Linear", "start": [0, 0], "limit": [10, 1]}}
LION = functools.partial(Lion, betas=(0.9, 0.5))
ADAMW_FOR_BIASES = [{"ndim": 1, "weight_decay": 0, "name": "adamw", "beta2": 0.9}, GROUPS[1]]
CUSTOM_FOR_MATRICES = [
    {"match": "^0.weight", "name": "custom", "lr_scale": 3, "beta2": 0.5},
    {"ndim": 2, "name": "custom", "beta2": 0.5},
    {"ndim": 1, "weight_decay": 0},
]
ADAMW = functools.partial(torch.optim.AdamW, betas=(0.9, 0.9))


@pytest.mark.parametrize(
    ("factory", "section", "references"),
    [
        (torch.optim.Adafactor, {}, [torch.optim.Adafactor] * 2),
        (Lion, {"beta2": 0.5}, [LION, LION]),
        (LionWithoutHooks, {"beta2": 0.5}, [LION, LION]),
        (lambda groups, **settings: Lion(groups, **settings), {"beta2": 0.5}, [LION, LION]),
        (Lion, {"beta2": 0.5, "groups": ADAMW_FOR_BIASES}, [ADAMW, LION]),
        (Lion, {"name": "adamw", "beta2": 0.9, "groups": CUSTOM_FOR_MATRICES}, [ADAMW, LION]),
    ],
    ids=["adafactor", "lion", "no-hooks", "function", "adamw-in-a-group", "lion-in-a-group"],
)
def test_it_trains_with_groups_and_resumes_exactly(factory, section, references):
    def build():
        model = new_model()
        plan = plan_of(DECAY, **{"clip_norm": 1, "groups": GROUPS} | section)
        return model, adapter.optimizer(plan, model.named_parameters(), factory=factory)[0]

    model, optimizer = build()
    train(model, optimizer, range(5))
    saved = reloaded([model.state_dict(), optimizer.state_dict()])
    copies = [copy.deepcopy((model, optimizer))]
    if isinstance(factory, type):
        copies.append(pickle.loads(pickle.dumps((model, optimizer))))
    unbroken = train(model, optimizer, range(5, 8))
    torch.testing.assert_close(unbroken, by_hand(*references), rtol=1e-5, atol=1e-7)

    resumed = build()
    for part, state in zip(resumed, saved, strict=True):
        part.load_state_dict(state)
    for parts in [resumed, *copies]:
        torch.testing.assert_close(train(*parts, range(5, 8)), unbroken, rtol=0, atol=0)


def test_a_scheduler_resumes_with_a_users_optimizer_that_runs_no_load_hooks():
    def build():
        model = new_model()
        own = LionWithoutHooks(model.parameters())
        return model, own, adapter.Scheduler(own, plan_of()["learning_rate"])

    model, own, _ = build()
    train(model, own, range(3))
    _, resumed, scheduler = build()
    resumed.load_state_dict(reloaded(own.state_dict()))
    assert (scheduler.last_epoch, resumed.param_groups[0]["lr"]) == (3, pytest.approx(0.07))


def test_only_the_settings_that_the_plan_writes_are_passed():
    calls = []

    def factory(groups, lr, eps=None, weight_decay=None, **more):
        calls.append((lr, eps, weight_decay, more))
        return torch.optim.AdamW(groups, lr, eps=eps, **more)

    weights = new_model().named_parameters()
    built, _ = adapter.optimizer(plan_of(epsilon=0.5), weights, factory=factory, amsgrad=True)
    assert calls == [(0.1, 0.5, None, {"amsgrad": True})]
    assert isinstance(built, torch.optim.AdamW)
    assert built.param_groups[0]["weight_decay"] == 0.01  # AdamW's own default.


def test_a_warm_up_from_0_and_a_wrapper_that_converts_a_setting():
    warm_up = {"learning_rate": {"cls": "Linear", "start": [0, 0], "limit": [10, 0.1]}}
    built, _ = adapter.optimizer(plan_of(warm_up), new_model().named_parameters(), factory=Lion)
    assert built.param_groups[0]["lr"] == 0

    def adafactor(groups, lr, epsilon):
        return torch.optim.Adafactor(groups, lr, eps=(epsilon, 1e-3))

    plan = plan_of(epsilon=0.5, groups=[GROUPS[1]])
    built, _ = adapter.optimizer(plan, new_model().named_parameters(), factory=adafactor)
    built.load_state_dict(built.state_dict())
    assert [group["eps"] for group in built.param_groups] == [(0.5, 1e-3)] * 2


def test_a_custom_group_resumes_in_its_own_precision():
    def build():
        model = new_model().bfloat16()
        plan = plan_of(name="adamw", groups=[{"ndim": 2, "name": "custom"}])
        return model, adapter.optimizer(plan, model.named_parameters(), factory=Lion)[0]

    unbroken, resumed = build(), build()
    train(*unbroken, range(4))
    for part, source in zip(resumed, unbroken, strict=True):
        part.load_state_dict(reloaded(source.state_dict()))
    wanted = train(*unbroken, range(4, 8))
    torch.testing.assert_close(train(*resumed, range(4, 8)), wanted, rtol=0, atol=0)


def test_added_weights_get_their_groups_settings():
    plan = plan_of(groups=[{"match": "head", "beta1": 0.5, "optional": True}], exclude="bias")
    built, _ = adapter.optimizer(plan, new_model().named_parameters(), factory=torch.optim.AdamW)
    built.add_param_group({"params": torch.nn.Linear(1, 1).named_parameters(prefix="head")})
    settings = [(group["betas"][0], group["weight_decay"]) for group in built.param_groups]
    assert settings == [(0.9, 0.01), (0.9, 0), (0.5, 0.01), (0.5, 0)]


@pytest.mark.parametrize(
    ("section", "arguments", "message"),
    [
        ({}, {}, "names custom, which needs your optimizer"),
        ({"name": "sgd"}, {"factory": Lion}, "optimizer.name is sgd, so factory= would not"),
        ({}, {"factory": "Lion"}, "factory must be an optimizer's class"),
        ({}, {"factory": lambda groups, lr: None}, "factory must return a torch.optim.Optimizer"),
        ({"epsilon": 1}, {"factory": Lion}, r"sets epsilon, which Lion\(params, lr, betas"),
        (
            {"groups": [{"ndim": 1, "momentum": 0.5}]},
            {"factory": Lion},
            "schedules momentum or sets it",
        ),
        ({"rho": 0.5}, {"factory": lambda g, **more: Lion(g, **more)}, "gives lr, rho to"),
        ({"epsilon": 1}, {"factory": torch.optim.Adafactor}, "gives lr, eps to Adafactor"),
        ({"exclude": "bias"}, {"factory": torch.optim.Rprop}, r"weight_decay \(or exclude\)"),
        ({"rho": 0.5}, {"factory": lambda g, lr, **more: Lion(g, lr)}, "sets rho"),
        ({"groups": [{"ndim": 1, "epsilon": 1}]}, {"factory": torch.optim.Adafactor}, "no such"),
        ({}, {"factory": lambda g, lr: Lion(g, lr / 10)}, "must not change the rate"),
        ({}, {"factory": lambda g, lr: Lion(new_model().parameters(), lr)}, "first argument"),
        ({"beta1": 0.5}, {"factory": Lion, "betas": (0, 0)}, "betas= is set by the plan"),
    ],
)
def test_what_cannot_be_applied_is_refused(section, arguments, message):
    with pytest.raises(ConfigError, match=message):
        adapter.optimizer(plan_of(**section), new_model().named_parameters(), **arguments)
