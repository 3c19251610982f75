"""Step n is the optimizer's update n, however PyTorch's scheduler is stepped or loaded."""

import copy
import gc
import math
import pickle
import weakref

import pytest

from lingsched import ConfigError
from tests.adapters.drivers import plan_of, skip_without_muon
from tests.adapters.torch_support import (
    FALLING,
    NO_WARNINGS,
    adapter,
    load_distributed,
    moves,
    reloaded,
    save_distributed,
    scalar,
    scaled_update,
    sgd,
    torch,
    weights_of,
)
from tests.cases import constant, line, spec
from tests.support import build, params

pytestmark = NO_WARNINGS

lr_scheduler = torch.optim.lr_scheduler
# The rate at step t is 1 - t / 100.
SLOW = line((0, 1), (100, 0))
HALVING = spec("DevBased", window=0)  # Every evaluation halves it.


def planned(rate=SLOW, section=None, **options):
    plan = plan_of(rate, section or {"name": "sgd"})
    return adapter.optimizer(plan, {"w": scalar()}, **options)


@pytest.mark.parametrize("calls", [0, 1, 3])
def test_auto_gives_the_same_rates_however_often_it_is_stepped(calls):
    optimizer, scheduler = planned(stepping="auto")
    for step in range(40):
        assert scheduler.get_last_lr() == pytest.approx([1 - step / 100])
        assert moves(optimizer) == [1 - step / 100]
        for _ in range(calls):
            scheduler.step()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("momentum", [0, 0.5])
def test_auto_does_not_count_an_update_that_the_scaler_skips(fused, momentum):
    section = {"name": "sgd", "momentum": momentum}
    optimizer, _ = planned(section=section, stepping="auto", fused=fused)
    scaler = torch.amp.GradScaler("cpu")
    for gradient in [math.inf, 1, math.inf, math.inf, 1]:
        scaled_update(scaler, optimizer, gradient)
    [weight] = optimizer.param_groups[0]["params"]
    assert weight.item() == pytest.approx(-1 - 0.99 * (1 + momentum))


def test_auto_goes_on_when_its_scheduler_is_dropped_and_holds_no_circle():
    optimizer = sgd()
    adapter.Scheduler(optimizer, FALLING, stepping="auto")
    assert moves(optimizer, updates=3) == [0.8]
    reference = weakref.ref(optimizer)
    gc.disable()
    try:
        del optimizer
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("stepping", [None, "auto"])
@pytest.mark.parametrize("step", [None, 4])
def test_a_new_schedule_for_a_used_optimizer_starts_at_0_unless_told(stepping, step):
    adam = torch.optim.Adam([scalar()], eps=0)  # With a steady gradient, it moves by the rate.
    moves(adam, lr_scheduler.StepLR(adam, 2), updates=4)
    scheduler = adapter.Scheduler(adam, FALLING, stepping=stepping)
    if step is not None:
        scheduler.last_epoch = step
    assert moves(adam) == [1 - (step or 0) / 10]


@pytest.mark.parametrize("stepping", [None, "manual", "auto"])
def test_a_step_that_calls_its_parents_counts_once(stepping):
    class Logging(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    sgd()  # From now on the parent's `step` calls the hooks too.
    optimizer = Logging([scalar()])
    scheduler = adapter.Scheduler(optimizer, params(SLOW).Instantiate(), stepping=stepping)
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    assert moves(optimizer, scheduler, updates=12) == [0.89]


@pytest.mark.parametrize("stepping", [None, "auto"])
def test_a_schedule_that_never_sees_an_update_is_refused(stepping):
    scheduler = adapter.Scheduler(sgd(), FALLING, stepping=stepping)
    for _ in range(99):
        scheduler.step()
    with pytest.raises(ConfigError, match=r"100 times without .* scheduler\.last_epoch"):
        scheduler.step()


def test_a_constant_rate_needs_no_steps():
    optimizer, _ = planned(constant(0.5), stepping="manual")
    assert moves(optimizer, updates=30) == [0.5]


@pytest.mark.parametrize("stepping", [None, "manual"])
def test_a_distributed_rollback_to_step_0(tmp_path, stepping):
    optimizer, scheduler = planned(section={"name": "adam", "epsilon": 1e-12}, stepping=stepping)
    save_distributed(optimizer, tmp_path, scheduler=scheduler)
    moves(optimizer, scheduler, updates=3)
    load_distributed(optimizer, tmp_path, scheduler=scheduler)
    assert moves(optimizer) == [1]


@pytest.mark.parametrize("stepping", [None, "manual"])
def test_the_schedulers_state_alone_resumes_after_a_rate_was_set_by_hand(stepping):
    optimizer, scheduler = planned(stepping=stepping)
    moves(optimizer, scheduler, updates=5)
    optimizer.param_groups[0]["lr"] = 0
    saved = scheduler.state_dict()
    optimizer, scheduler = planned(stepping=stepping)
    scheduler.load_state_dict(saved)
    assert moves(optimizer) == [0.95]


@pytest.mark.parametrize("rate", [1.0, torch.tensor(1.0)])
def test_auto_overrules_another_scheduler_and_says_so(rate):
    optimizer = sgd(lr=rate)
    adapter.Scheduler(optimizer, FALLING, stepping="auto")
    rival = lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.1)
    with pytest.warns(UserWarning, match="Remove any other scheduler") as caught:
        assert moves(optimizer, rival, updates=4) == [0.7]
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("steps_after", "counts"),
    [
        (lambda update: 0, "5 updates, and the scheduler 0 steps"),
        (lambda update: 2, "10 updates, and the scheduler 20 steps"),
        (lambda update: update % 2, "9 updates, and the scheduler 4 steps"),
        (lambda update: int(update % 4 != 3), "20 updates, and the scheduler 15 steps"),
    ],
    ids=["never", "twice", "every other", "three of four"],
)
def test_manual_warns_once_of_a_wrong_pace(steps_after, counts):
    optimizer, scheduler = planned(stepping="manual")

    def train(updates):
        for update in range(updates):
            moves(optimizer)
            for _ in range(steps_after(update)):
                scheduler.step()

    with pytest.warns(UserWarning, match=f'{counts}.* remove stepping="manual"') as caught:
        train(30)
    assert len(caught) == 1
    train(60)


def test_manual_warns_though_its_scheduler_was_dropped():
    optimizer = planned(stepping="manual")[0]
    with pytest.warns(UserWarning, match="the scheduler 0 steps"):
        moves(optimizer, updates=30)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("steps_after_overflow", [False, True])
def test_skipped_overflows_do_not_set_off_the_guard(fused, steps_after_overflow):
    optimizer, scheduler = planned(fused=fused, stepping="manual")
    scaler = torch.amp.GradScaler("cpu")
    for batch in range(90):
        overflows = 1 <= batch <= 12 or batch % 10 == 9
        scaled_update(scaler, optimizer, math.inf if overflows else 1)
        if steps_after_overflow or not overflows:
            scheduler.step()
    weights_of(optimizer)[0].data.zero_()  # Keeps float32's digits.
    assert moves(optimizer) == [0.1 if steps_after_overflow else 0.3]


@pytest.mark.parametrize("saved_with", ["manual", "auto"])
def test_the_optimizers_state_alone_resumes_auto_and_restarts_manual(saved_with):
    rate = spec("Product", schedules=[line((0, 1), (40, 0)), HALVING])
    optimizer, scheduler = planned(rate, stepping=saved_with)
    moves(optimizer, scheduler, updates=36)
    scheduler.observe(1.0)
    saved = reloaded(optimizer.state_dict())

    optimizer, _ = planned(rate, stepping="auto")
    optimizer.load_state_dict(saved)
    assert moves(optimizer) == [0.05]

    optimizer, _ = planned(rate, stepping="manual")
    optimizer.load_state_dict(saved)
    with pytest.warns(
        UserWarning, match="has had 36 updates, and the schedule starts again at step 0"
    ):
        assert moves(optimizer) == [1]


def test_auto_may_be_attached_after_the_state_is_loaded():
    optimizer, _ = planned(stepping="auto")
    moves(optimizer, updates=36)
    plain = sgd()
    plain.load_state_dict(reloaded(optimizer.state_dict()))
    adapter.Scheduler(plain, params(SLOW).Instantiate(), stepping="auto")
    assert moves(plain) == [0.64]


def test_auto_refuses_a_state_that_does_not_count_its_updates():
    old = sgd()
    moves(old, updates=3)
    optimizer = sgd()
    adapter.Scheduler(optimizer, FALLING, stepping="auto")
    optimizer.load_state_dict(old.state_dict())
    with pytest.raises(ConfigError, match="does not say how many updates"):
        moves(optimizer)


@pytest.mark.parametrize("rate", [constant(1), HALVING], ids=["constant", "DevBased"])
@pytest.mark.parametrize("stepping", [None, "manual", "auto"])
def test_a_distributed_save_of_a_fresh_optimizer_is_no_update(tmp_path, rate, stepping):
    weight = scalar(1)
    rate = spec("Product", schedules=[rate, line((0, 0.1), (1, 0.5))])
    if stepping is None:
        optimizer = adapter.LAMB([weight], params(rate).Instantiate(), weight_decay=0.1)
    else:
        plan = plan_of(rate, {"name": "lamb", "weight_decay": 0.1})
        optimizer, _ = adapter.optimizer(plan, {"w": weight}, stepping=stepping)
    save_distributed(optimizer, tmp_path)
    assert weight.item() == 1
    assert moves(optimizer) == [0.1]  # LAMB moves a weight by the rate times its norm.


@pytest.mark.parametrize("flatten", [False, True])
def test_a_distributed_checkpoint_of_lamb_keeps_the_plateau(tmp_path, flatten):
    rate = params(HALVING).Instantiate()
    old = adapter.LAMB([scalar(1)], rate)
    for step in (1, 2):
        moves(old)
        rate.Observe(step, 1.0)
    old.param_groups[0]["params"][0].data.fill_(1)
    save_distributed(old, tmp_path, flatten)
    new = adapter.LAMB([scalar(1)], params(HALVING).Instantiate())
    load_distributed(new, tmp_path, flatten)
    assert moves(new) == [0.25]


@pytest.mark.parametrize("order", [("optimizer", "scheduler"), ("scheduler", "optimizer")])
@pytest.mark.parametrize("stop", [0, 3, 7, 8, 9, 15, 16, 20])
@pytest.mark.parametrize("with_dev_metric", [False, True])
def test_resuming_in_any_part_of_a_sequence(order, stop, with_dev_metric):
    def make():
        optimizer = sgd(lr=2.0)
        ours = spec("Product", schedules=[SLOW, HALVING]) if with_dev_metric else SLOW
        parts = [
            lr_scheduler.ExponentialLR(optimizer, 0.9),
            adapter.Scheduler(optimizer, params(ours).Instantiate()),
            lr_scheduler.ExponentialLR(optimizer, 0.8),
        ]
        sequence = lr_scheduler.SequentialLR(optimizer, parts, milestones=[8, 16])
        return {"optimizer": optimizer, "scheduler": sequence}

    expected = [2 * 0.9**t for t in range(8)] + [1 - t / 100 for t in range(8)]
    expected += [2 * 0.8**t for t in range(14)]
    old = make()
    for step in range(stop):
        assert moves(**old) == [expected[step]]
    saved = reloaded({name: part.state_dict() for name, part in old.items()})
    new = make()
    for name in order:
        new[name].load_state_dict(saved[name])
    for step in range(stop, 30):
        weights_of(new["optimizer"])[0].data.zero_()  # Keeps float32's digits.
        assert moves(**new) == [expected[step]]


def test_auto_is_refused_in_a_sequence():
    optimizer = sgd()
    parts = [
        lr_scheduler.LinearLR(optimizer),
        adapter.Scheduler(optimizer, FALLING, stepping="auto"),
    ]
    with pytest.raises(ConfigError, match="cannot be a part of a SequentialLR"):
        lr_scheduler.SequentialLR(optimizer, parts, [5])


@pytest.mark.parametrize("stepping", [None, "manual", "auto"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_any_optimizer_with_its_scheduler_goes_its_own_way(stepping, duplicate):
    optimizer = sgd()
    scheduler = adapter.Scheduler(optimizer, FALLING, stepping=stepping)
    twins = duplicate((optimizer, scheduler))
    assert moves(*twins, updates=3) == [0.8]
    assert moves(optimizer, scheduler) == [1]


@pytest.mark.parametrize("stepping", [None, "manual", "auto"])
def test_an_optimizer_that_accelerate_has_prepared(stepping):
    accelerate = pytest.importorskip("accelerate")
    optimizer = accelerate.Accelerator(cpu=True).prepare(sgd())
    scheduler = adapter.Scheduler(optimizer, FALLING, stepping=stepping)
    assert moves(optimizer, scheduler, updates=8) == [0.3]


def test_a_second_model_from_one_plan_is_refused_with_the_fix():
    plan = plan_of(HALVING, {"name": "sgd"})
    optimizer, scheduler = adapter.optimizer(plan, {"w": scalar()}, stepping="auto")
    moves(optimizer)
    scheduler.observe(1.0)
    second, _ = adapter.optimizer(plan, {"w": scalar()})
    with pytest.raises(ConfigError, match=r"up to step 1.* plan.params.Instantiate\(\)"):
        moves(second)
    cured, _ = adapter.optimizer(plan.params.Instantiate(), {"w": scalar()})
    assert moves(cured) == [1]


def test_an_unknown_stepping_is_refused():
    with pytest.raises(ConfigError, match='stepping must be "manual" or "auto"'):
        adapter.Scheduler(sgd(), build("Constant"), stepping="epoch")


@pytest.mark.parametrize(
    ("options", "schedules", "message"),
    [
        ({"stepping": "auto"}, {}, "cannot see the replays"),
        ({}, {"weight_decay": constant(0.1)}, "would freeze the scheduled weight_decay"),
    ],
)
def test_what_a_cuda_graph_would_freeze_is_refused(monkeypatch, options, schedules, message):
    plan = plan_of(SLOW, {"name": "adamw"}, **schedules)
    optimizer, _ = adapter.optimizer(plan, {"w": scalar()}, capturable=True, **options)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(ConfigError, match=message):
        moves(optimizer)


@pytest.mark.parametrize(
    "section",
    [
        {"name": "adamw", "clip_norm": 1},
        {"name": "lamb", "clip_norm": 1},
        {"name": "adamw", "groups": [{"match": "b", "name": "muon"}]},
    ],
    ids=["adamw", "lamb", "muon"],
)
@pytest.mark.filterwarnings("default")
def test_a_compiled_step_gives_the_eager_weights_and_does_not_recompile(section):
    if "groups" in section:
        skip_without_muon("pytorch")
    graphs = []

    def counting_backend(graph, example_inputs):
        graphs.append(graph)
        return graph

    def trained(wrap):
        weights = {name: torch.nn.Parameter(torch.ones(2, 2)) for name in "ab"}
        optimizer, _ = adapter.optimizer(plan_of(SLOW, section), weights, tensor_rate=True)
        step = wrap(lambda: optimizer.step())
        counts = []
        for weight in weights.values():
            weight.grad = torch.zeros(2, 2)
        for _ in range(8):
            for weight in weights.values():
                weight.grad.copy_(torch.tensor([[1.0, 2.0], [-3.0, 1.0]]))
            step()
            optimizer.state_dict()
            counts.append(len(graphs))
        return torch.stack(list(weights.values())), counts

    torch.compiler.reset()
    compiled, counts = trained(torch.compile(backend=counting_backend))
    assert counts[-1] == counts[1] > 0
    # Muon works in bfloat16, which PyTorch rounds otherwise when compiled. One step's lag is 1e-2.
    torch.testing.assert_close(compiled, trained(lambda step: step)[0], rtol=1e-3, atol=0)
