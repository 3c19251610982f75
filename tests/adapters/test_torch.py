"""What is particular to PyTorch."""

import copy

import pytest

from lingsched import ConfigError
from tests.adapters.drivers import plan_of
from tests.adapters.torch_support import FALLING, adapter, moves, reloaded, scalar, sgd, torch
from tests.cases import constant, cosine
from tests.support import build


def test_groups_have_scales():
    optimizer = sgd(groups=2)
    scheduler = adapter.Scheduler(optimizer, FALLING, scales=[1, 0.1])
    assert scheduler.get_last_lr() == [1, 0.1]
    assert moves(optimizer, scheduler, updates=2) == [0.9, 0.09]


def test_groups_with_unequal_rates_are_refused_with_the_scales_that_keep_them():
    optimizer = sgd(groups=2)
    optimizer.param_groups[1]["lr"] = 0.7
    with pytest.raises(ConfigError, match=r"Pass scales=\[1.0, 0.1\]"):
        adapter.Scheduler(optimizer, FALLING)
    assert moves(optimizer, adapter.Scheduler(optimizer, FALLING, scales=[1.0, 0.1])) == [1, 0.1]


@pytest.mark.parametrize("order", [("optimizer", "scheduler"), ("scheduler", "optimizer")])
@pytest.mark.parametrize("saved_by_ours", [True, False])
def test_on_resume_the_codes_schedule_wins_in_either_order(order, saved_by_ours):
    old_optimizer = sgd()
    if saved_by_ours:
        old_scheduler = adapter.Scheduler(old_optimizer, build("Constant"))
    else:
        old_scheduler = torch.optim.lr_scheduler.StepLR(old_optimizer, step_size=9)
    moves(old_optimizer, old_scheduler, updates=4)
    saved = reloaded(
        {"optimizer": old_optimizer.state_dict(), "scheduler": old_scheduler.state_dict()}
    )

    rate = torch.tensor(1.0)
    optimizer = sgd(lr=rate)
    scheduler = adapter.Scheduler(optimizer, FALLING)
    parts = {"optimizer": optimizer, "scheduler": scheduler}
    message = "applies from step 4" if saved_by_ours else "the checkpoint's schedule gave 7, .* 0.6"
    with pytest.warns(UserWarning, match=message):
        for name in order:
            parts[name].load_state_dict(saved[name])
    assert moves(optimizer, scheduler) == [0.6]
    assert optimizer.param_groups[0]["lr"] is rate  # Compiled code would still read this tensor.


def test_an_evaluation_given_to_the_schedule_applies_to_the_next_update():
    optimizer = sgd()
    schedule = build("DevBased", window=0)  # Every evaluation halves the rate.
    scheduler = adapter.Scheduler(optimizer, schedule)
    schedule.Observe(0, 1.0)
    assert moves(optimizer, scheduler) == [0.5]
    with pytest.raises(ConfigError, match="observe"):
        scheduler.step(0.31)


@pytest.mark.parametrize("cls", ["LARS", "LAMB"])
def test_a_schedule_as_the_rate_resumes_with_its_exclusions(cls):
    def make(**more):
        model = torch.nn.ModuleDict({"layer_norm": torch.nn.LayerNorm(1, bias=False)})
        # Either moves an excluded weight by just the rate, if LARS has no momentum.
        if cls == "LARS":
            return adapter.LARS(model.named_parameters(), FALLING, beta=0, **more)
        return adapter.LAMB(model.named_parameters(), FALLING, **more)

    old = make(exclude="layer_norm/weight", weight_decay=5)
    new = make()
    assert moves(old, updates=3) == [0.8]
    new.load_state_dict(reloaded(old.state_dict()))
    assert moves(copy.deepcopy(new)) == [0.7]


def test_moments_stay_wide_through_a_checkpoint():
    weight = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
    old = adapter.LAMB([weight])
    new = adapter.LAMB([weight])
    moves(old)
    new.load_state_dict(reloaded(old.state_dict()))
    # It is 1 - beta2, of which bfloat16 would keep only three digits.
    assert new.state[weight]["variance"].item() == pytest.approx(0.001, rel=1e-6)


def test_exclusion_needs_names():
    with pytest.raises(ConfigError, match="named_parameters"):
        adapter.LARS([torch.ones(1)], 0.1, exclude=["bias"])
    with pytest.raises(ConfigError, match="named_parameters"):
        adapter.optimizer(plan_of(cosine(9), {"name": "sgd"}), [torch.ones(1)])


def test_clipping_comes_after_a_closure():
    weight = torch.zeros((), requires_grad=True)
    plan = plan_of(constant(1), {"name": "sgd", "clip_norm": 2})
    optimizer, _ = adapter.optimizer(plan, [("w", weight)])
    optimizer.step(lambda: (weight * 100).backward())
    assert weight.item() == pytest.approx(-2)


@pytest.mark.parametrize("rule", ["LARS", "LAMB"])
@pytest.mark.parametrize("rate", [torch.tensor(0.1), FALLING], ids=["in one graph", "scheduled"])
def test_a_compiled_step_moves_each_of_many_like_weights(rule, rate):
    def trained(wrap):
        weights = [torch.full([2], float(n), requires_grad=True) for n in range(12)]
        optimizer = getattr(adapter, rule)(weights, rate)
        step = wrap(lambda: optimizer.step())
        for _ in range(3):
            for n, weight in enumerate(weights):
                weight.grad = torch.tensor([1.0, -n])
            step()
        return torch.stack(weights)

    torch.compiler.reset()
    # A schedule is evaluated outside the graph, which breaks it in two.
    is_one_graph = rate is not FALLING
    compiled = trained(torch.compile(backend="aot_eager", fullgraph=is_one_graph))
    eager = trained(lambda step: step)
    torch.testing.assert_close(compiled, eager, rtol=1e-6, atol=0)


def test_settings_that_an_optimizer_of_ones_own_lacks_are_refused():
    def attach(**section):
        own = torch.optim.AdamW([scalar()], betas=(0.9, 0.95))
        adapter.Scheduler(own, plan_of(constant(0.5), {"name": "adamw", **section}))
        return own

    with pytest.raises(ConfigError, match="The plan's beta2, exclude, clip_norm cannot be applied"):
        attach(exclude="bias", clip_norm=1, beta2=0.9)
    assert moves(attach(beta2=0.95, clip_norm=0, accumulate=2)) == [0.5]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_fused_sgd_moves_every_element_of_a_16_bit_weight(dtype):
    weight = torch.nn.Parameter(torch.ones(1000, dtype=dtype))
    optimizer, _ = adapter.optimizer(
        plan_of(constant(0.5), {"name": "sgd"}), {"w": weight}, fused=True
    )
    weight.grad = torch.ones_like(weight)
    optimizer.step()
    assert weight.tolist() == [0.5] * 1000
