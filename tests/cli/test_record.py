"""`lingsched record --plan`, and `--stop`."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

PLAN = """
run: {length: 400}
schedules:
  learning_rate: {cls: WarmupCosineDecay, peak: 0.01, warmup: 40}
"""
# It writes the record's rows itself, since a test of the monitor need not wait for PyTorch to load.
# It makes 50 updates a second, and takes a moment to save when it is told to stop.
TRAINER = """
import json, math, os, signal, sys, time

def plan(step, warmup=40):
    if step < warmup:
        return 0.01 * step / warmup
    return 0.005 * (1 + math.cos(math.pi * (step - warmup) / (400 - warmup)))

def save(*_):
    signalled.append(step)

signalled = []
signal.signal(signal.SIGTERM, save)
formula, steps, more = sys.argv[1], eval(sys.argv[2]), json.loads(sys.argv[3])
with open(os.environ["LINGSCHED_RECORD"], "a", buffering=1) as file:
    for step in steps:
        row = {"lingsched_record": 1, "step": step, "learning_rate": eval(formula), **more}
        file.write(json.dumps(row) + "\\n")
        time.sleep(0.02)
        if signalled:
            time.sleep(0.5)
            break
print(json.dumps(signalled))
"""


@pytest.fixture
def record(tmp_path, write):
    """Returns the exit code, the steps at which the trainer got SIGTERM, and stderr."""
    write(PLAN)
    write(TRAINER, "train.py")

    def record(formula, steps, *options, more=None):
        # The shell dies at once on SIGTERM, as a launch script does.
        script = ["sh", "-c", '"$@" > result; :', "sh", sys.executable, "train.py"]
        command = [sys.executable, "-m", "lingsched", "record", "-o", "run.jsonl"]
        command += ["--plan", "plan.yaml", *options, "--", *script, formula, steps]
        with open(tmp_path / "stderr", "w") as stderr:  # A pipe would itself wait for the trainer.
            code = subprocess.call(
                [*command, json.dumps(more or {})],
                cwd=tmp_path,
                env=os.environ | {"PYTHONPATH": str(ROOT)},
                stderr=stderr,
                timeout=120,
            )
        messages = " ".join((tmp_path / "stderr").read_text().split())
        return code, json.loads((tmp_path / "result").read_text()), messages

    return record


def test_a_correct_run_passes(record):
    code, signalled, err = record("plan(step)", "range(50)", "--stop")
    assert (code, signalled) == (0, [])
    assert "the log matches the plan (50 rows" in err
    assert "lingsched:" not in err


@pytest.mark.parametrize(
    ("formula", "steps", "cause"),
    [
        ("plan(step) * 8", "range(41, 2000)", "the rate is 8 times the plan's"),
        ("plan(step % 150)", "range(140, 2000)", "the schedule began again"),
    ],
)
def test_a_wrong_run_gets_one_sigterm_and_time_to_save(record, formula, steps, cause):
    code, signalled, err = record(formula, steps, "--stop")
    assert (code, len(signalled)) == (1, 1)
    assert (
        err.index("DEPARTS from the plan at step") < err.index("sent SIGTERM") < err.rindex(cause)
    )


def test_without_stop_the_cause_is_reported_while_the_run_goes_on(record):
    code, signalled, err = record("plan(step) * 8", "range(41, 191)")
    assert (code, signalled) == (1, [])
    assert err.count("likely cause: the rate is 8 times the plan's") == 1


def test_a_shift_that_skipped_updates_explain_is_only_reported(record):
    code, signalled, err = record("plan(step + 3 * (step > 10))", "range(150)", "--stop")
    assert (code, signalled) == (1, [])
    assert "not stopping the run" in err
    assert "leads the plan by 3 steps. Is the scheduler stepped for skipped updates too?" in err


def test_a_run_from_an_unknown_step_is_not_accused(record):
    more = {"steps_from": "process"}
    code, signalled, err = record("plan(step + 200)", "range(60)", "--stop", more=more)
    assert (code, signalled) == (0, [])
    assert "CANNOT TELL" in err
    assert "the rates are the plan's from step 200 on" in err


def test_only_this_invocations_rows_are_judged(record, cli, tmp_path):
    assert record("plan(step) * 8", "range(20)")[0] == 1
    code, signalled, err = record("plan(step)", "range(20, 50)", "--stop")
    assert (code, signalled) == (0, [])
    assert "(30 rows, from step 20 to 49)" in err
    assert cli("audit", tmp_path / "plan.yaml", tmp_path / "run.jsonl")[0] == 1


def run_real_loop(tmp_path, write, loop):
    command = [sys.executable, "-m", "lingsched", "record", "-o", tmp_path / "run.jsonl"]
    command += ["--plan", write(PLAN), "--stop", "--", sys.executable, "-c", loop]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)


def test_a_real_loop_with_data_workers_is_stopped_and_saves(torch, tmp_path, write):
    loop = """
import signal, time, torch
signalled = []
signal.signal(signal.SIGTERM, lambda *_: signalled.append(True))
optimizer = torch.optim.AdamW(torch.nn.Linear(1, 1).parameters(), lr=0.08)
for batch in torch.utils.data.DataLoader(range(3000), num_workers=1):
    optimizer.step()
    time.sleep(0.02)
    if signalled:
        time.sleep(0.5)
        print("saved")
        break
"""
    done = run_real_loop(tmp_path, write, loop)
    assert (done.returncode, done.stdout) == (1, "saved\n")
    assert "at step 0: applied 0.08, planned 0" in done.stderr


def test_a_resume_with_a_new_optimizer_is_not_stopped(torch, tmp_path, write):
    write('{"lingsched_record": 1, "step": 0, "learning_rate": 0}\n', "run.jsonl")
    loop = """
import math, time, torch
weight = torch.ones(1, requires_grad=True)
weight.grad = torch.ones(1)
optimizer = torch.optim.AdamW([weight])
for step in range(250, 300):
    optimizer.param_groups[0]["lr"] = 0.005 * (1 + math.cos(math.pi * (step - 40) / 360))
    optimizer.step()
    time.sleep(0.02)
"""
    done = run_real_loop(tmp_path, write, loop)
    assert done.returncode == 0
    assert "the rates are the plan's from step 250 on" in done.stderr


def test_a_run_that_could_not_be_checked_does_not_pass(record):
    code, _, err = record("plan(step)", "range(5)", "--rate-column", "lr")
    assert code == 2
    assert "the run was not checked" in err
    assert "lingsched record" not in err
