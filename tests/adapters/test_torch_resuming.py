"""A checkpoint records its plan, and a resume goes on, applies an edit, or is refused."""

import re
import subprocess
import sys
from typing import Any

import pytest

import lingsched
from lingsched import ConfigError, curves, schedule
from lingsched.hyperparams import field
from lingsched.plan.history import CheckpointRecord
from tests.adapters.torch_support import (
    FALLING,
    NO_WARNINGS,
    adapter,
    load_distributed,
    moves,
    reloaded,
    save_distributed,
    scalar,
    sgd,
    torch,
    weights_of,
)

pytestmark = NO_WARNINGS

# From 1 to 0 over the whole run.
LINE = {"cls": "Linear", "start": [0, 1], "limit": ["100%", 0]}
ROUTES = ["optimizer", "scheduler", "both", "distributed", "flattened"]


class FromFunction(schedule.BaseSchedule):
    """A schedule that no config can hold."""

    class Params(schedule.BaseSchedule.Params):
        function: Any = field(None, doc="From a step to a value.")

    def Curve(self, p):
        return curves.Formula(lambda xp, step: p.function(xp.to_float(step)))


def params_of(rate=LINE, section=(), accept=(), **run):
    config = {"run": run or {"length": 20}, "schedules": {"learning_rate": rate}}
    optimizer = {"name": "sgd", **dict(section)}
    return lingsched.from_dict(config | {"optimizer": optimizer, "accept": list(accept)})


def start(params):
    return adapter.optimizer(params.Instantiate(), {"w": scalar()})


def trained(params, updates):
    parts = start(params)
    moves(*parts, updates=updates)
    return parts


@pytest.fixture(params=ROUTES)
def resume(request, tmp_path_factory):
    """Returns a function that resumes an optimizer and a scheduler under some Params."""
    route = request.param

    def resumed(old, params):
        new = start(params)
        if route in ("distributed", "flattened"):
            folder = tmp_path_factory.mktemp("checkpoint")
            save_distributed(old[0], folder, flatten=route == "flattened")
            load_distributed(new[0], folder, flatten=route == "flattened")
        for index, name in enumerate(["optimizer", "scheduler"]):
            if route in (name, "both"):
                new[index].load_state_dict(reloaded(old[index].state_dict()))
        weights_of(new[0])[0].data.zero_()
        return new

    return resumed


def branched(error, folder):
    """Runs the command in an error as a shell would, and loads the plan that it writes."""
    [command] = re.findall(r"^  (.*lingsched branch .*)$", str(error.value), re.MULTILINE)
    command = command.replace("lingsched branch", f"{sys.executable} -m lingsched branch")
    subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)
    return lingsched.load(folder / "branched.yaml")


@pytest.mark.parametrize(
    "new",
    [
        params_of(),
        params_of(LINE | {"limit": [20, 0]}, length=40),
        params_of(length=20, batch_size=64),
        params_of(section={"momentum": 0}),
    ],
    ids=["same", "longer, with the same values", "a batch size", "a default written out"],
)
def test_the_same_past_goes_on_silently(resume, new):
    assert moves(*resume(trained(params_of(), 5), new)) == [0.75]


def test_an_edit_of_the_future_goes_on_silently(resume):
    def drop_at(step):
        return params_of({"cls": "PiecewiseConstant", "boundaries": [step], "values": [1, 0.5]})

    assert moves(*resume(trained(drop_at(9), 5), drop_at(5))) == [0.5]


def test_a_longer_run_that_moves_the_past_is_refused_unless_accepted(resume):
    old = trained(params_of(), 5)
    with pytest.raises(ConfigError, match=r"(?s)length 20 becomes 40.*--at 5 --extend-to 40"):
        resume(old, params_of(length=40))
    with pytest.warns(UserWarning, match="applies from step 5"):
        new = resume(old, params_of(accept=["past-may-move"], length=40))
    assert moves(*new) == [1 - 5 / 40]


@pytest.mark.parametrize("length", [40, 10])
def test_the_command_in_the_refusal_gives_a_plan_that_resumes(tmp_path, length):
    saved = trained(params_of(), 5)[0].state_dict()
    with pytest.raises(ConfigError) as error:
        start(params_of(length=length))[0].load_state_dict(saved)
    optimizer, _ = start(branched(error, tmp_path))
    optimizer.load_state_dict(saved)
    assert moves(optimizer) == [0.75]
    assert moves(optimizer) == [0.75 * (1 - 1 / (length - 5))]


def test_the_command_warms_up_again_after_a_finished_run(tmp_path):
    saved = trained(params_of(), 20)[0].state_dict()
    with pytest.raises(ConfigError, match="--warmup 4 --extend-to 60") as error:
        start(params_of(length=60))[0].load_state_dict(saved)
    optimizer, _ = start(branched(error, tmp_path))
    optimizer.load_state_dict(saved)
    assert moves(optimizer, updates=3) == [0.5]


def test_a_plan_in_tokens_resumes_at_another_batch_size_only_through_a_branch(tmp_path):
    def with_batch(size):
        rate = {"cls": "WarmupStableDecay", "peak": 1, "warmup": 4, "decay": "512 tokens"}
        return params_of(rate, length="4096 tokens", batch_size=f"{size} tokens")

    saved = trained(with_batch(64), 32)[0].state_dict()
    with pytest.raises(ConfigError, match=r"consumed 2,048 tokens.* now counts 1,024") as error:
        start(with_batch(32))[0].load_state_dict(saved)
    params = branched(error, tmp_path)
    # The other 2,048 tokens take 64 updates, of which the last 16 decay.
    assert params.Instantiate().total_steps == 32 + 64
    optimizer, _ = start(params)
    optimizer.load_state_dict(saved)
    assert moves(optimizer, updates=48 + 9) == [0.5]


@pytest.mark.parametrize("length", ["2000 tokens", "1500 tokens"])
def test_no_command_trains_past_a_length_in_tokens_that_is_used_up(length):
    saved = trained(params_of(length="2000 tokens", batch_size="100 tokens"), 20)[0].state_dict()
    with pytest.raises(ConfigError, match="Resume with the checkpoint's run"):
        start(params_of(length=length, batch_size="50 tokens"))[0].load_state_dict(saved)


def test_an_edit_applies_from_its_step_and_later_checkpoints_keep_both_plans(resume):
    edited = params_of(LINE | {"start": [0, 2]}, {"weight_decay": 0.5})
    message = r"from step 5: .*start .* becomes \[0, 2\].*weight_decay .*becomes 0.5"
    with pytest.warns(UserWarning, match=message) as caught:
        second = resume(trained(params_of(), 5), edited)
    assert len(caught) == 1
    assert moves(*second) == [1.5]
    assert second[0].param_groups[0]["weight_decay"] == 0.5
    third = resume(second, edited)
    assert moves(*third) == [1.4]
    record = CheckpointRecord.from_text(third[1].state_dict()["_last_lr"][-1])
    starts = [(each.start, each.values["learning_rate"][0]) for each in record.plans]
    assert starts == [(0, 1), (5, 1.5)]


@pytest.mark.parametrize("part", [0, 1], ids=["optimizer", "scheduler"])
def test_another_optimizer_is_refused(part):
    saved = trained(params_of(), 5)[part].state_dict()
    with pytest.raises(ConfigError, match="is rmsprop, and the checkpoint has the state of sgd"):
        start(params_of(section={"name": "rmsprop"}))[part].load_state_dict(saved)


def test_a_refused_load_changes_nothing():
    optimizer, scheduler = start(params_of(length=40))
    old = trained(params_of(), 5)
    for ours, theirs in zip((optimizer, scheduler), old, strict=True):
        with pytest.raises(ConfigError):
            ours.load_state_dict(theirs.state_dict())
    assert moves(optimizer, updates=2) == [1 - 1 / 40]


def test_a_python_function_is_compared_by_its_values(resume):
    def with_function(slope, length=20):
        params = params_of(length=length)
        function = FromFunction.Params().Set(function=lambda step: 1 - step * slope / length)
        return params.Set(schedules={"learning_rate": function})

    old = trained(with_function(1), 5)
    assert moves(*resume(old, with_function(1))) == [0.75]
    with pytest.warns(UserWarning, match="at step 1, learning_rate was 0.95 and is now 0.9"):
        assert moves(*resume(old, with_function(2))) == [0.5]
    with pytest.raises(ConfigError, match="put the schedule in a Branch"):
        resume(old, with_function(1, length=40))


def test_a_lone_schedule_records_its_run():
    def attached(length):
        optimizer = sgd()
        adapter.Scheduler(optimizer, params_of(length=length).Instantiate()["learning_rate"])
        return optimizer

    old = attached(20)
    moves(old, updates=5)
    with pytest.raises(ConfigError, match="--at 5 --extend-to 40"):
        attached(40).load_state_dict(reloaded(old.state_dict()))


def test_a_warm_start_loads_only_the_moments():
    saved = trained(params_of(section={"name": "adam"}), 5)[0].state_dict()
    optimizer, scheduler = start(params_of(section={"name": "adam"}, length=40))
    optimizer.load_state_dict({**optimizer.state_dict(), "state": saved["state"]})
    with pytest.raises(ConfigError, match=r"has had 5 updates.* scheduler\.last_epoch = 0"):
        moves(optimizer)
    scheduler.last_epoch = 0
    assert moves(optimizer) == [1]


@pytest.mark.parametrize("last_epoch", [-1, 3])
@pytest.mark.parametrize("is_named", [False, True])
def test_a_state_that_was_loaded_before_the_scheduler_was_made(is_named, last_epoch):
    def rate(length):
        product = {"cls": "Product", "schedules": [LINE, {"cls": "DevBased", "window": 0}]}
        return params_of(product, length=length).Instantiate()["learning_rate"]

    def new_optimizer():
        return torch.optim.SGD([("w", scalar())] if is_named else [scalar()])

    def resumed(length):
        optimizer = new_optimizer()
        optimizer.load_state_dict(reloaded(old.state_dict()))
        return optimizer, adapter.Scheduler(optimizer, rate(length), last_epoch=last_epoch)

    old = new_optimizer()
    scheduler = adapter.Scheduler(old, rate(20))
    moves(old, updates=4)
    scheduler.observe(1.0)
    assert moves(*resumed(20)) == [0.8 / 2]
    with pytest.raises(ConfigError, match="--at 4 --extend-to 40"):
        resumed(40)


def test_another_schedulers_state_that_was_loaded_first_needs_the_step():
    old, new = torch.optim.Adam([scalar()]), torch.optim.Adam([scalar()])
    moves(old, torch.optim.lr_scheduler.StepLR(old, 9), updates=4)
    new.load_state_dict(reloaded(old.state_dict()))
    scheduler = adapter.Scheduler(new, FALLING)
    with pytest.raises(ConfigError, match="loaded before the scheduler was made"):
        moves(new)
    scheduler.last_epoch = 4
    assert moves(new) == [0.6]


def test_an_edited_setting_applies_to_an_optimizer_of_ones_own():
    def build(decay):
        optimizer = torch.optim.SGD([scalar(1)], weight_decay=decay)
        adapter.Scheduler(optimizer, params_of(section={"weight_decay": decay}).Instantiate())
        return optimizer

    old, new = build(0.1), build(0.5)
    moves(old, updates=5)
    with pytest.warns(UserWarning, match=r"weight_decay 0\.1 becomes 0\.5"):
        new.load_state_dict(reloaded(old.state_dict()))
    assert moves(new) == [0.75 * 1.5]


def test_a_scale_that_was_set_in_mid_run_survives():
    params = params_of(section={"groups": [{"match": "w", "lr_scale": 2}]})
    optimizer, _ = old = trained(params, 5)
    optimizer.param_groups[0]["lr_scale"] = 0.2
    new = start(params)[0]
    new.load_state_dict(reloaded(old[0].state_dict()))
    assert moves(new) == [0.15]


def test_other_scales_are_an_edit():
    old, new = sgd(groups=2), sgd(groups=2)
    moves(old, adapter.Scheduler(old, FALLING, scales=[0.01, 1]), updates=2)
    adapter.Scheduler(new, FALLING)
    with pytest.warns(UserWarning, match=r"scales=None applies in place of .* \[0.01, 1.0\]"):
        new.load_state_dict(reloaded(old.state_dict()))


def test_a_renamed_schedule_keeps_its_dev_based(resume):
    def named(name):
        config = {"schedules": {name: {"cls": "DevBased", "window": 0}}}
        return lingsched.from_dict(config | {"optimizer": {"name": "sgd", "learning_rate": name}})

    old = trained(named("a"), 2)
    old[1].observe(1.0)
    assert moves(*resume(old, named("b"))) == [0.5]


def test_a_distributed_checkpoint_of_an_unnamed_optimizer_counts_adams_updates(tmp_path):
    def build(length):
        optimizer = torch.optim.Adam([scalar()], eps=1e-12)
        adapter.Scheduler(optimizer, params_of(length=length).Instantiate()["learning_rate"])
        return optimizer

    old, same, longer = build(20), build(20), build(40)
    save_distributed(old, tmp_path / "start")  # Its dry run is no update.
    moves(old, updates=5)
    save_distributed(old, tmp_path / "later")
    load_distributed(same, tmp_path / "later")
    assert moves(same) == [0.75]
    load_distributed(longer, tmp_path / "later")
    with pytest.warns(UserWarning, match=r"gave 0\.75, and this one gives 0\.875"):
        moves(longer)


def test_a_history_acts_only_from_the_step_of_each_record(tmp_path):
    history = {"logdir": str(tmp_path), "jobname": "dev", "metric": "loss"}
    params = params_of({"cls": "DevBased", "window": 2, "metric_history": history})
    optimizer, scheduler = trained(params, 2)
    scheduler.observe(1.0)
    saved = reloaded(optimizer.state_dict())
    moves(optimizer, updates=2)
    scheduler.observe(1.0)  # The run crashes after this drop at step 4.
    optimizer, _ = start(params)
    optimizer.load_state_dict(saved)
    for rate in [1, 1, 0.5]:
        assert moves(optimizer) == [rate]


def test_pytorchs_own_classes_take_our_checkpoint():
    plain = torch.optim.SGD([("w", scalar())])
    plain.load_state_dict(reloaded(trained(params_of(), 5)[0].state_dict()))
    scheduler = torch.optim.lr_scheduler.LambdaLR(plain, lambda step: 0.25, last_epoch=4)
    assert moves(plain, scheduler) == [0.25]


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda text: text[:-9], "is damaged"), (lambda text: text.replace("1", "2", 1), "Upgrade")],
)
def test_an_unreadable_record_is_refused(damage, message):
    _, scheduler = start(params_of())
    state = scheduler.state_dict()
    state["_last_lr"][-1] = damage(state["_last_lr"][-1])
    with pytest.raises(ConfigError, match=message):
        scheduler.load_state_dict(state)


def test_a_setting_that_was_changed_in_mid_run_survives_under_the_same_plan():
    def build():
        optimizer = torch.optim.SGD([scalar(1)], weight_decay=0.1)
        adapter.Scheduler(optimizer, params_of(section={"weight_decay": 0.1}).Instantiate())
        return optimizer

    old, new = build(), build()
    moves(old, updates=5)
    old.param_groups[0]["weight_decay"] = 0.5
    new.load_state_dict(reloaded(old.state_dict()))
    assert moves(new) == [0.75 * 1.5]


def test_a_state_with_an_added_group_can_be_loaded_first():
    old, new = sgd(), sgd(groups=2)
    adapter.Scheduler(old, FALLING)
    moves(old, updates=2)
    old.add_param_group({"params": [scalar()]})
    moves(old, updates=2)
    new.load_state_dict(reloaded(old.state_dict()))
    assert adapter.Scheduler(new, FALLING).get_last_lr() == pytest.approx([0.6, 0.6])


def test_a_state_with_a_changed_scale_can_be_loaded_first():
    def build():
        return torch.optim.SGD([{"params": [scalar()], "lr": x, "lr_scale": x} for x in (1, 0.5)])

    old, new = build(), build()
    adapter.Scheduler(old, FALLING)
    old.param_groups[1]["lr_scale"] = 0.25
    moves(old, updates=4)
    new.load_state_dict(reloaded(old.state_dict()))
    assert adapter.Scheduler(new, FALLING).get_last_lr() == pytest.approx([0.6, 0.15])


def test_a_state_that_hides_which_groups_decay_must_be_loaded_after_the_scheduler_is_made():
    def build():
        return torch.optim.SGD([{"params": [scalar()], "weight_decay": x} for x in (0.1, 0)])

    decay = schedule.Linear(start=(4, 0.0), limit=(5, 0.1))
    schedules = {"learning_rate": FALLING, "weight_decay": decay}
    old, first, after = build(), build(), build()
    adapter.Scheduler(old, schedules)
    moves(old, updates=4)
    first.load_state_dict(reloaded(old.state_dict()))
    with pytest.raises(ConfigError, match="Make the scheduler before loading"):
        adapter.Scheduler(first, schedules)
    adapter.Scheduler(after, schedules)
    after.load_state_dict(reloaded(old.state_dict()))
    moves(after, updates=2)
    assert [group["weight_decay"] for group in after.param_groups] == [0.1, 0]
