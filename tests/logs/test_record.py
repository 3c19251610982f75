"""The record that `lingsched record` writes is read with no flags, by every command."""

import json

import pytest

from lingsched import ConfigError
from lingsched.logs import read_log

PLAN = """
run: {length: 100}
schedules:
  learning_rate: {cls: WarmupStableDecay, peak: 0.001, warmup: 10, decay: 50}
"""
WITH_HEAD = "optimizer: {name: adamw, groups: [{match: head, lr_scale: 3%s}]}\n"


def rate(step):
    return 0.001 * min(step / 10, 1, (100 - step) / 50)


def record(write, row, steps=range(100)):
    rows = [{"lingsched_record": 1, "step": step} | row(step) for step in steps]
    return write("".join(json.dumps(each) + "\n" for each in rows), "run.jsonl")


def with_groups(step):
    first = {"learning_rate": rate(step), "weight_decay": 0.0}
    return first | {
        "learning_rate/group2": 3 * rate(step),
        "weight_decay/group2": 0.1 + step / 1000,
    }


def test_infer_and_plot_take_the_first_group(cli, write, tmp_path):
    path = record(write, with_groups)
    code, out, _ = cli("infer", path, "--format", "json")
    assert code == 0
    expected = {"cls": "WarmupStableDecay", "peak": 0.001, "warmup": 10, "decay": 50}
    assert json.loads(out)["schedules"]["learning_rate"] == expected
    pytest.importorskip("matplotlib")
    assert cli("plot", write(PLAN), "--overlay", path, "-o", tmp_path / "plot.png")[0] == 0


@pytest.mark.parametrize(("end", "code"), [(0.2, 0), (0.3, 1)])
def test_audit_checks_each_group_and_the_scheduled_decay(cli, write, end, code):
    decay = f"  weight_decay: {{cls: Linear, start: [0, 0.1], limit: [100, {end}]}}\n"
    assert cli("audit", write(PLAN + decay + WITH_HEAD % ""), record(write, with_groups))[0] == code


@pytest.mark.parametrize(("optional", "code"), [("", 1), (", optional: true", 0)])
def test_a_record_with_one_rate_shows_that_a_group_was_lost(cli, write, optional, code):
    path = record(write, lambda step: {"learning_rate": rate(step)})
    assert cli("audit", write(PLAN + WITH_HEAD % optional), path)[0] == code


def test_a_float32_rate_that_pytorch_updates_in_place_matches(torch, cli, write):
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=torch.tensor(0.1))
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5000)

    def row(step):
        applied = float(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
        return {"learning_rate": applied}

    plan = "schedules: {learning_rate: {cls: Cosine, initial_value: 0.1, total_steps: 5000}}"
    assert cli("audit", write(plan), record(write, row, range(5000)))[0] == 0


def test_short_numbers_are_exact(cli, write):
    path = record(write, lambda _: {"learning_rate": 0.001}, range(10, 50))
    assert cli("audit", write(PLAN), path)[::2] == (0, "")
    assert cli("audit", write(PLAN.replace("0.001", "0.00104")), path)[0] == 1


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("show", "optimizer: {_component_: torch.optim.AdamW, lr: 0.1}"),
        ("show", "{learning_rate: 0.1, lr_scheduler_type: mine, max_steps: 9, logging_steps: 1}"),
        ("infer", "iter 1: loss 4.2\niter 2: loss 4.1\niter 3: loss 4.0\n"),
        ("infer", "step,loss\n1,4.2\n"),
    ],
)
def test_a_refused_config_or_log_is_offered_a_record(cli, write, command, text):
    code, _, err = cli(command, write(text))
    assert code == 2
    assert err.index("`lingsched record -o run.jsonl --") < err.index("`lingsched infer run.jsonl`")


def test_a_newer_format_is_refused(write):
    with pytest.raises(ConfigError, match=r"run\.jsonl:4: is a record in a newer format"):
        read_log(record(write, lambda step: {"lingsched_record": 1 + (step > 2), "lr": 1}))
