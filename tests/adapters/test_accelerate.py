"""accelerate, which wraps both the optimizer and the scheduler."""

import runpy
import sys

import pytest

from lingsched import ConfigError
from tests.adapters.drivers import plan_of
from tests.adapters.test_many_devices import in_two_processes, printed
from tests.adapters.torch_support import NO_WARNINGS, adapter, moves, scalar, sgd, torch
from tests.support import ROOT

accelerate = pytest.importorskip("accelerate")

from tests.adapters.accelerate_loop import FALLING, FALLING_AND_HALVING, Loop  # noqa: E402

pytestmark = NO_WARNINGS


def forget_accelerators():
    """All accelerators of a process share their state, such as the precision."""
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()


@pytest.fixture(autouse=True)
def _a_process_of_its_own():
    forget_accelerators()
    yield
    forget_accelerators()


def on_cpu(accumulate=1, precision="no"):
    accelerator = accelerate.Accelerator(
        cpu=True, gradient_accumulation_steps=accumulate, mixed_precision=precision
    )
    if precision == "fp16":
        # accelerate does this itself only on a GPU. A gradient of 2**16 overflows in fp16.
        accelerator.native_amp = True
        accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**16, growth_interval=2)
    return accelerator


def sgd_plan(rate=FALLING, **section):
    return plan_of(rate, {"name": "sgd", **section})


def close_to(expected):
    return pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("stepping", [None, "auto", "manual"])
def test_a_plain_run(stepping):
    loop = Loop(on_cpu(), sgd_plan(), batches=4, stepping=stepping)
    assert loop.epoch() == close_to([1, 0.99, 0.98, 0.97])
    assert loop.scheduler.get_last_lr() == close_to([0.96])


@pytest.mark.parametrize("stepping", [None, "auto", "manual"])
def test_a_short_last_group_of_batches_is_one_update(stepping):
    loop = Loop(on_cpu(accumulate=2), sgd_plan(), batches=5, stepping=stepping)
    # accelerate divides the loss of the lone last batch by 2 as well.
    assert loop.epoch() == close_to([0, 1, 0, 0.99, 0.98 / 2])
    assert loop.epoch() == close_to([0, 0.97, 0, 0.96, 0.95 / 2])


def test_the_accelerator_must_accumulate_as_the_plan_does():
    loop = Loop(on_cpu(accumulate=2), sgd_plan(accumulate=2), batches=4)
    assert loop.epoch() == close_to([0, 1, 0, 0.99])
    assert loop.scheduler.applied() == close_to({"learning_rate": 0.99})
    with pytest.raises(ConfigError, match=r"Accelerator\(gradient_accumulation_steps=2\)"):
        Loop(on_cpu(), sgd_plan(accumulate=2), batches=4).epoch()


def test_bf16():
    loop = Loop(on_cpu(accumulate=2, precision="bf16"), sgd_plan(clip_norm=0.625), batches=4)
    assert loop.epoch() == close_to([0, 1 / 2, 0, 0.99 / 2])
    loop.model.weight.data.fill_(1 + 2**-10)
    loop.model.bias.data.zero_()
    assert loop.model(torch.ones(1)).item() == 1  # So the model did compute in bf16.


# `GradScaler` unscales for an optimizer and skips its step, but leaves both to a fused one.
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(("clip_norm", "share"), [(None, 1), (2.5, 1), (0.625, 0.5)])
def test_fp16_skips_overflows_and_clips_unscaled_gradients(fused, clip_norm, share):
    loop = Loop(on_cpu(precision="fp16"), sgd_plan(clip_norm=clip_norm), batches=6, fused=fused)
    rates = [0, 1, 0.99, 0, 0.98, 0.97]
    assert loop.epoch() == close_to([rate * share for rate in rates])


@pytest.mark.parametrize(("precision", "fused"), [("no", False), ("fp16", False), ("fp16", True)])
@pytest.mark.parametrize(("by_plan", "by_loop"), [(0.625, 1), (1, 0.625)])
def test_of_two_clips_the_lower_applies(precision, fused, by_plan, by_loop):
    loop = Loop(on_cpu(precision=precision), sgd_plan(clip_norm=by_plan), batches=3, fused=fused)
    rates = [0, 1, 0.99] if precision == "fp16" else [1, 0.99, 0.98]
    assert loop.epoch(clip_norm=by_loop) == close_to([rate / 2 for rate in rates])


def test_the_prepared_scheduler_takes_evaluations():
    loop = Loop(on_cpu(), sgd_plan(FALLING_AND_HALVING), batches=1)
    applied = []
    for dev_loss in [3, 2, 2, 1]:
        applied += loop.epoch()
        loop.scheduler.observe(torch.tensor(dev_loss))
    assert applied == close_to([1, 0.99, 0.98, 0.97 / 2])


def test_an_evaluation_counts_where_accelerate_would_not_step_the_scheduler():
    loop = Loop(on_cpu(precision="fp16"), sgd_plan(FALLING_AND_HALVING), batches=2)
    loop.epoch()
    loop.scheduler.observe(1)
    loop.epoch()
    assert loop.optimizer.step_was_skipped
    loop.scheduler.observe(2)
    assert loop.epoch() == close_to([0.98 / 2, 0.97 / 2])


def test_a_metric_given_to_step_is_refused_with_the_cure():
    loop = Loop(on_cpu(), sgd_plan(FALLING_AND_HALVING), batches=1)
    loop.epoch()
    with pytest.raises(ConfigError, match=r"observe\(metric\)"):
        loop.scheduler.step(0.3)


def test_evaluations_pass_if_accelerate_is_imported_after_the_optimizer_is_built(monkeypatch):
    optimizer, scheduler = adapter.optimizer(sgd_plan(FALLING_AND_HALVING), {"w": scalar()})
    monkeypatch.delattr(accelerate.scheduler.AcceleratedScheduler, "observe")
    optimizer, scheduler = on_cpu().prepare(optimizer, scheduler)
    for dev_loss in [1, 2]:
        moves(optimizer, scheduler)
        scheduler.observe(dev_loss)
    assert moves(optimizer) == [0.98 / 2]


def test_other_prepared_schedulers_gain_no_observe():
    accelerator = on_cpu()
    Loop(accelerator, sgd_plan(), batches=1).epoch()
    optimizer = sgd()
    _, other = accelerator.prepare(optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1))
    assert not hasattr(other, "observe")


GROUPS = {
    "sgd": [{"match": "weight", "momentum": 0.9, "lr_scale": 0.1}],
    "mixed": [{"match": "weight", "name": "adamw", "weight_decay": 0.1}],
}


@pytest.mark.parametrize("precision", ["no", "fp16"])
@pytest.mark.parametrize("groups", GROUPS.values(), ids=GROUPS)
def test_a_resumed_run_ends_on_the_weights_of_an_unbroken_one(groups, precision, tmp_path):
    def start():
        plan = sgd_plan(FALLING_AND_HALVING, groups=groups)
        return Loop(on_cpu(accumulate=2, precision=precision), plan, batches=4)

    def train(loop, dev_losses):
        for dev_loss in dev_losses:
            last_epoch = loop.epoch()
            loop.scheduler.observe(dev_loss)
        return last_epoch

    unbroken = start()
    train(unbroken, [1, 2])
    unbroken.accelerator.save_state(tmp_path)
    last_moves = train(unbroken, [1.5, 1.5])

    resumed = start()
    resumed.accelerator.load_state(tmp_path)
    assert train(resumed, [1.5, 1.5]) == last_moves
    assert resumed.model.weight.item() == unbroken.model.weight.item()
    assert resumed.model.bias.item() == unbroken.model.bias.item()
    if precision == "no":
        assert last_moves == close_to([0, 0.94 / 4, 0, 0.93 / 4])


def test_megatron_is_refused():
    # Megatron-LM is not installed, so the state is set as its plugin would set it.
    on_cpu()
    accelerate.PartialState().distributed_type = accelerate.DistributedType.MEGATRON_LM
    with pytest.raises(ConfigError, match=r"Megatron-LM.*FSDP2"):
        adapter.optimizer(sgd_plan(), {"w": scalar()})


def test_two_processes(tmp_path):
    worker = [sys.executable, "-m", "tests.adapters.accelerate_loop"]
    processes, errors = printed(in_two_processes(worker, tmp_path), "outcomes ")
    assert len(processes) == 2, errors
    for outcomes in processes:
        before_the_drop = [0, 1, 0.99 / 2, 0, 0.98, 0.97 / 2]
        after_the_resume = [0, 0.96 / 2, 0.95 / 4]
        assert outcomes["default"]["moves"] == close_to(before_the_drop + after_the_resume)
        assert outcomes["default"]["warnings"] == []
        # accelerate steps a scheduler once for each process.
        assert outcomes["manual"]["moves"][:3] == close_to([1, 0.98, 0.96])
        [warning] = outcomes["manual"]["warnings"]
        assert "10 updates, and the scheduler 20 steps" in warning
        assert 'remove stepping="manual"' in warning


def test_the_example_learns_and_ends_with_its_plan(monkeypatch):
    monkeypatch.chdir(ROOT)
    script = runpy.run_module("examples.train_accelerate")
    assert script["loss"] < 0.8  # It starts at log(10), which is 2.3.
    assert script["scheduler"].state_dict()["last_epoch"] == 5 * 48
    assert script["scheduler"].get_last_lr() == [0, 0]
