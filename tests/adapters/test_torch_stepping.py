"""With no `stepping` argument, a loop gets the plan's rates, or an error with the fix."""

import math

import pytest

from lingsched import ConfigError
from tests.adapters.drivers import plan_of
from tests.adapters.torch_support import (
    FALLING,
    NO_WARNINGS,
    adapter,
    moves,
    reloaded,
    scalar,
    scaled_update,
    sgd,
    torch,
    weights_of,
)
from tests.cases import constant, line

pytestmark = NO_WARNINGS

lr_scheduler = torch.optim.lr_scheduler


def falling(**arguments):
    optimizer = sgd()
    return optimizer, adapter.Scheduler(optimizer, FALLING, **arguments)


@pytest.mark.parametrize("calls", [0, 1, 8])
def test_the_schedule_follows_the_updates_however_often_it_is_stepped(calls):
    optimizer, scheduler = falling()
    for step in range(8):
        for _ in range(calls):
            scheduler.step()
        assert moves(optimizer) == [1 - step / 10]


@pytest.mark.parametrize("clamps", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_skipped_updates_do_not_count_even_at_the_start(fused, clamps):
    weight = scalar()
    plan = plan_of(line((0, 1), (10, 0)), {"name": "sgd"})
    optimizer, scheduler = adapter.optimizer(plan, {"w": weight}, fused=fused)
    with torch.no_grad():
        weight.zero_()  # As loading a model does, which is no update.
    scaler = torch.amp.GradScaler("cpu")
    for gradient in [math.inf] * 20 + [1, math.inf, 1]:
        scaled_update(scaler, optimizer, gradient)
        if clamps:
            with torch.no_grad():
                weight.clamp_(-9, 9)
        scheduler.step()
    assert weight.item() == pytest.approx(-1.9)


def test_a_call_once_per_epoch_is_refused_unless_stepping_is_manual():
    optimizer, scheduler = falling()
    moves(optimizer, updates=4)
    scheduler.step()
    moves(optimizer, updates=5)
    with pytest.raises(ConfigError, match=r'5 updates after.* remove the call.* stepping="manual"'):
        scheduler.step()
    optimizer, scheduler = falling(stepping="manual")
    moves(optimizer, updates=5)
    scheduler.step()
    assert moves(optimizer) == [0.9]


@pytest.mark.parametrize("part", [0, 1], ids=["optimizer", "scheduler"])
def test_a_load_restarts_the_count_of_updates_without_a_call(part):
    parts = optimizer, scheduler = falling()
    moves(optimizer, updates=4)
    parts[part].load_state_dict(reloaded(parts[part].state_dict()))
    moves(optimizer, updates=3)
    scheduler.step()
    assert moves(optimizer) == [0.3]


def test_a_step_with_a_number_must_name_the_current_update():
    optimizer, scheduler = falling()
    for step in range(3):
        assert moves(optimizer) == [1 - step / 10]
        scheduler.step(step + 1)
    with pytest.raises(ConfigError, match=r"step\(7\) is called at step 3"):
        scheduler.step(7)


@pytest.mark.parametrize("after_a_pass", [False, True])
def test_fast_forwarding_by_calls_is_refused_with_the_fix(after_a_pass):
    optimizer, scheduler = falling()
    if after_a_pass:
        weights_of(optimizer)[0].backward()
    for _ in range(50):
        scheduler.step()
    with pytest.raises(ConfigError, match=r"50 times .* set scheduler\.last_epoch"):
        moves(optimizer)
    scheduler.last_epoch = 5
    assert moves(optimizer) == [0.5]


@pytest.mark.parametrize("rate", [1.0, torch.tensor(1.0)])
@pytest.mark.parametrize("kind", ["beside", "chained", "ours"])
def test_a_second_scheduler_is_refused(rate, kind):
    optimizer = sgd(lr=rate)
    ours = adapter.Scheduler(optimizer, FALLING)
    if kind == "ours":
        adapter.Scheduler(optimizer, FALLING)
        stepped = ours
    else:
        stepped = lr_scheduler.ExponentialLR(optimizer, 0.5)
    if kind == "chained":
        stepped = lr_scheduler.ChainedScheduler([ours, stepped])
    with pytest.raises(ConfigError, match=r'two schedulers compete.* stepping="manual"'):
        moves(optimizer, stepped, updates=2)
    assert weights_of(optimizer)[0].item() == -1


def test_two_of_ours_in_a_sequence():
    optimizer = sgd()
    parts = [adapter.Scheduler(optimizer, FALLING, scales=[scale]) for scale in (1, 2)]
    sequence = lr_scheduler.SequentialLR(optimizer, parts, [2])
    for rate in [1, 0.9, 2, 1.8]:
        assert moves(optimizer, sequence) == [rate]


def test_a_wrapper_without_hooks_follows_the_calls():
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, inner):
            self.inner, self.param_groups, self.defaults = inner, inner.param_groups, inner.defaults

        def step(self):
            self.inner.step()

    optimizer = Wrapper(sgd())
    scheduler = adapter.Scheduler(optimizer, FALLING)
    assert moves(optimizer, scheduler, updates=3) == [0.8]
    assert scheduler.applied() == {"learning_rate": pytest.approx(0.8)}


def test_an_optimizer_that_updates_outside_step_follows_the_calls():
    class TwoPhase(torch.optim.SGD):
        @torch.no_grad()
        def second_step(self):
            weight.sub_(self.param_groups[0]["lr"] * weight.grad)
            self.zero_grad()

    weight = scalar()
    optimizer = TwoPhase([weight, scalar()])  # The second gets no gradient.
    scheduler = adapter.Scheduler(optimizer, FALLING)
    for _ in range(3):
        weight.backward()
        optimizer.second_step()
        scheduler.step()
    assert weight.item() == pytest.approx(-1 - 0.9 - 0.8)


def test_after_a_cuda_graph_is_captured_the_calls_count(monkeypatch):
    optimizer = sgd()
    optimizer.param_groups[0]["capturable"] = True
    scheduler = adapter.Scheduler(optimizer, FALLING)
    moves(optimizer, scheduler, updates=2)
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        optimizer.step()  # A capture runs the hooks, and makes no update.
    rates = []
    for _ in range(2):
        rates.append(
            optimizer.param_groups[0]["lr"].item()
        )  # A replay reads this, and runs no hook.
        scheduler.step()
    assert rates == pytest.approx([0.8, 0.7])


def test_the_rate_is_a_float_unless_a_tensor_is_asked_for():
    def rate(**options):
        plan = plan_of(constant(0.5), {"name": "adamw"})
        optimizer, _ = adapter.optimizer(plan, {"w": scalar()}, **options)
        optimizer.load_state_dict(reloaded(optimizer.state_dict()))
        return optimizer.param_groups[0]["lr"]

    assert type(rate()) is float
    assert torch.is_tensor(rate(tensor_rate=True))
    assert torch.is_tensor(rate(capturable=True))


@pytest.mark.parametrize("stepping", [None, "auto", "manual"])
def test_applied_gives_each_schedule_in_the_last_update(stepping):
    def build():
        section = {"name": "sgd", "groups": [{"match": "w", "lr_scale": 3}]}
        plan = plan_of(line((0, 1), (10, 0)), section, weight_decay=line((0, 0), (10, 1)))
        return adapter.optimizer(plan, {"w": scalar()}, stepping=stepping)

    optimizer, scheduler = build()
    assert scheduler.applied() == {"learning_rate": 1, "weight_decay": 0}
    moves(optimizer, scheduler, updates=3)
    expected = pytest.approx({"learning_rate": 0.8, "weight_decay": 0.2})
    assert scheduler.applied() == expected
    _, resumed = build()
    resumed.load_state_dict(reloaded(scheduler.state_dict()))
    assert resumed.applied() == expected


@pytest.mark.parametrize("passes", [0, 1, 3, 4, 5])
def test_a_loop_that_accumulates_less_than_the_plan_is_refused(passes):
    weights = {"always": scalar(), "expert": scalar()}
    optimizer, _ = adapter.optimizer(
        plan_of(constant(1), {"name": "sgd", "accumulate": 4}), weights
    )
    for index in range(passes):
        (weights["always"] + (weights["expert"] if index == 0 else 0)).backward()
    if 0 < passes < 4:
        with pytest.raises(ConfigError, match=f"accumulate is 4, but .* after {passes} backward"):
            optimizer.step()
        assert weights["always"].item() == 0
    else:
        optimizer.step()
        assert weights["always"].item() == -passes
        weights["always"].backward()
        optimizer.step()  # An epoch may end with fewer batches.


def test_an_optimizer_that_chooses_its_own_rate_is_refused():
    optimizer = sgd()
    optimizer.param_groups[0]["lr"] = None
    with pytest.raises(ConfigError, match="SGD has no lr"):
        adapter.Scheduler(optimizer, FALLING)


@pytest.mark.parametrize("stepping", [None, "manual"])
def test_a_new_lr_scale_applies_to_the_next_update(stepping):
    optimizer, scheduler = falling(stepping=stepping)
    moves(optimizer, scheduler)
    optimizer.param_groups[0]["lr_scale"] = 0.5
    assert moves(optimizer, scheduler) == [0.45]


def test_a_resumed_run_may_begin_with_an_epochs_last_few_batches():
    def build():
        plan = plan_of(constant(1), {"name": "sgd", "accumulate": 4})
        return adapter.optimizer(plan, {"w": scalar()})[0]

    old, new = build(), build()
    moves(old)
    new.load_state_dict(reloaded(old.state_dict()))
    weights_of(new)[0].backward()
    assert moves(new) == [1]


def test_unequal_rates_are_refused_even_while_they_are_all_0():
    optimizer = sgd(groups=2)
    optimizer.param_groups[1]["lr"] = 0.07
    lr_scheduler.LambdaLR(optimizer, lambda step: step / 3)
    with pytest.raises(ConfigError, match=r"scales=\[1.0, 0.01\]"):
        adapter.Scheduler(optimizer, FALLING)
    optimizer = sgd(groups=2)
    moves(optimizer, adapter.Scheduler(optimizer, FALLING, scales=[1, 0.01]), updates=10)
    with pytest.raises(ConfigError, match=r"scales must be given.* \[1.0, 0.01\]"):
        adapter.Scheduler(optimizer, FALLING)
