"""Unmodified programs are recorded exactly, and train to the same weights, bit for bit."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from lingsched._recording.hook import sitecustomize
from lingsched.logs import read_log, read_logs
from tests.support import ROOT

torch = pytest.importorskip("torch")

from tests._recording import programs  # noqa: E402
from tests._recording.programs import OVERFLOWS, RESUMED_AT, UPDATES, rate  # noqa: E402

ALL = list(range(UPDATES))
RESUMED = ALL[RESUMED_AT:]
RECORD = [sys.executable, "-m", "lingsched", "record", "-o"]


def run_both_ways(folder, *names):
    """Runs the programs with and without recording, and returns the first run's stderr."""
    errors = []
    for way, prefix in {
        "recorded": [*RECORD, folder / "recorded/run.jsonl", "--"],
        "plain": [],
    }.items():
        (folder / way).mkdir()
        command = [*prefix, sys.executable, "-m", "tests._recording.programs", folder / way, *names]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr[-3000:]
        errors.append(done.stderr)
    for name in names:
        recorded, plain = (torch.load(folder / way / f"{name}.pt") for way in ("recorded", "plain"))
        torch.testing.assert_close(recorded, plain, rtol=0, atol=0, msg=name)
    return errors[0]


def rows(folder, name):
    return list(map(json.loads, (folder / "recorded" / f"{name}.jsonl").read_text().splitlines()))


def rates(folder, name, column="learning_rate"):
    return [(row["step"], row[column]) for row in rows(folder, name) if column in row]


def expected(steps, formula=rate, scale=1):
    return [(step, scale * formula(step)) for step in steps]


# Each test runs many programs, since starting Python with PyTorch takes longer than they do.
def test_plain_loops(tmp_path):
    names = "by_hand sgd sgd_resumed rolled_back scaled scaled_and_fused compiled"
    names += " compiled_without_breaks full_graph wrapped gan state_allocated_first with_a_plan"
    stderr = run_both_ways(tmp_path, *names.split(), "copied_with_its_class", "hook_fails")

    assert rows(tmp_path, "by_hand")[3] == {
        "lingsched_record": 1,
        "step": 3,
        **{"learning_rate": rate(3), "weight_decay": 0.01, "beta1": 0.8, "beta2": 0.95},
        **{"learning_rate/group1": 3 * rate(3), "weight_decay/group1": 0},
        **{"beta1/group1": 0.8, "beta2/group1": 0.95},
    }
    logs = read_logs(tmp_path / "recorded/by_hand.jsonl")
    assert [log.rates.tolist() for log in logs] == [[k * rate(n) for n in ALL] for k in (1, 3)]
    assert read_log(tmp_path / "recorded/by_hand.jsonl").steps.tolist() == ALL

    assert rates(tmp_path, "sgd_resumed") == list(enumerate(map(rate, RESUMED)))
    assert {(row["steps_from"], row["momentum"]) for row in rows(tmp_path, "sgd_resumed")} == {
        ("process", 0.9)
    }
    assert rates(tmp_path, "rolled_back") == expected(ALL[: RESUMED_AT + 3] + RESUMED)
    for name in ("scaled", "scaled_and_fused"):
        applied = [rate(step) for step in ALL if step not in OVERFLOWS]
        assert rates(tmp_path, name) == list(enumerate(applied))
    for name in ("compiled", "compiled_without_breaks"):
        assert rates(tmp_path, name) == expected(ALL, lambda step: float(np.float32(rate(step))))
    assert not (tmp_path / "recorded/full_graph.jsonl").exists()

    assert rates(tmp_path, "wrapped") == expected(ALL)
    assert len(rows(tmp_path, "wrapped")[0]) == 6
    assert rates(tmp_path, "gan") == expected(ALL)
    assert rates(tmp_path, "gan", "learning_rate/optimizer1") == expected(range(4), scale=2)
    assert [len(log.steps) for log in read_logs(tmp_path / "recorded/gan.jsonl")] == [UPDATES, 4]
    assert rates(tmp_path, "state_allocated_first") == expected(RESUMED)
    planned = sorted(
        log.rates.tolist() for log in read_logs(tmp_path / "recorded/with_a_plan.jsonl")
    )
    np.testing.assert_allclose(planned, [[k * (0.02 - 0.001 * n) for n in ALL] for k in (1, 3)])
    assert stderr.count("recording stopped, and the run goes on: ValueError") == 1


def test_trainers(tmp_path):
    for package in ("accelerate", "lightning", "transformers"):
        pytest.importorskip(package)
    run_both_ways(tmp_path, "trainer", "trainer_accumulating", "trainer_resumed", "lightning")

    def warmup_and_line(step):
        return 0.01 * (step / 4 if step < 4 else (UPDATES - step) / (UPDATES - 4))

    assert rates(tmp_path, "trainer") == expected(ALL, warmup_and_line)
    assert rates(tmp_path, "trainer_accumulating") == expected(ALL, warmup_and_line)
    assert rates(tmp_path, "trainer_resumed") == expected(RESUMED, warmup_and_line)
    assert rates(tmp_path, "trainer", "weight_decay/group1") == [(step, 0) for step in ALL]
    [log] = read_logs(tmp_path / "recorded/trainer.jsonl")
    assert log.equal_columns == ("learning_rate/group1",)
    assert rates(tmp_path, "lightning") == expected(ALL)


def test_deepspeed_on_two_processes(tmp_path):
    if not Path(sys.prefix, "tools", "deepspeed").exists():
        pytest.skip("DeepSpeed is not where `make test` installs it")
    run_both_ways(tmp_path, *programs.DEEPSPEED)
    for name, (_, resumes) in programs.DEEPSPEED.items():
        steps = RESUMED if resumes else ALL
        assert len(rows(tmp_path, name)) == len(steps)
        assert rates(tmp_path, name) == expected(steps)
        assert rates(tmp_path, name, "learning_rate/group1") == expected(steps, scale=3)
        assert (
            "steps_from" not in rows(tmp_path, name)[0]
        )  # The engine counts, though SGD does not.


def test_a_value_on_a_gpu_is_not_waited_for(tmp_path, monkeypatch):
    """The GPU is a stand-in, whose copies arrive when the test says so."""
    events = []

    class OnGpu(torch.Tensor):
        is_cuda = True

        def to(self, device, non_blocking):
            assert non_blocking
            return self.as_subclass(torch.Tensor).clone()

    def record_event():
        events.append(mock.Mock(**{"query.return_value": False}))
        return events[-1]

    monkeypatch.setattr(sitecustomize, "torch", torch)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda _: mock.Mock(record_event=record_event)
    )
    monkeypatch.delenv("RANK", raising=False)
    path = tmp_path / "run.jsonl"
    step = sitecustomize.Recorder(os.fspath(path)).observe(lambda optimizer: None)
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    learning_rate = optimizer.param_groups[0]["lr"] = torch.tensor(0.0).as_subclass(OnGpu)
    for value in (1, 2, 3, 4):
        learning_rate.fill_(value)
        optimizer.found_inf = torch.tensor(float(value == 3)).as_subclass(OnGpu)
        step(optimizer)
    assert read_log(path).rates.tolist() == [1]
    assert not any(event.synchronize.called for event in events[2:])

    for event in events:
        event.query.return_value = True
    optimizer.param_groups[0]["lr"], optimizer.found_inf = 5.0, None
    step(optimizer)
    assert read_log(path).rates.tolist() == [1, 2, 4, 5]
