"""`lingsched values`."""

import bisect
import itertools
import json
import math

import pytest

from lingsched import Run
from lingsched.cli.values import parse_steps
from tests.cli.plans import TRIANGLE


@pytest.mark.parametrize(
    ("backend", "package"),
    [("numpy", "numpy"), ("tf", "tensorflow"), ("jax", "jax"), ("torch", "torch")],
)
def test_values_as_csv(cli, write, backend, package):
    pytest.importorskip(package)
    path = write(TRIANGLE)
    code, out, err = cli("values", path, "--steps", "5,10:30:10,5e9", "--backend", backend)
    assert code == 0
    assert out == "step,lr\n5,0.25\n10,0.5\n20,1.0\n5000000000,0.0\n"
    assert err == ""


def test_values_as_json_with_overrides(cli, write):
    flags = ["--steps", "0:2", "--format", "json", "--set", "schedules.lr.peak=2"]
    _, out, _ = cli("values", write(TRIANGLE), *flags)
    assert json.loads(out) == {"step": [0, 1], "lr": [0, 0.5]}


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(cli, write):
    # One name is a formula, and the other is the code that clears a terminal.
    path = write('schedules: {"=1+1": {cls: Constant}, "\\e[2J": {cls: Constant, value: .inf}}')
    _, as_csv, _ = cli("values", path, "--steps", "0")
    assert as_csv == "step,'=1+1,\\x1b[2J\n0,1.0,inf\n"
    _, shown, _ = cli("show", path)
    assert "\x1b" not in shown
    _, as_json, _ = cli("values", path, "--steps", "0", "--format", "json")
    assert json.loads(as_json)["\x1b[2J"] == ["inf"]


@pytest.mark.parametrize(
    "steps", ["", "a", "1.5", "-1", "5:1", "0:9:0", "1:2:3:4", "0:1e12", "1e99"]
)
def test_bad_steps_exit_2_with_one_message(cli, write, steps):
    code, out, err = cli("values", write(TRIANGLE), f"--steps={steps}")
    assert code == 2
    assert out == ""
    assert err.count("\n") == 1
    assert err.startswith("lingsched: error: --steps must be")


def test_a_stride_of_epochs_does_not_drift():
    run = Run(batch_size=4096, examples_per_epoch=50_000)
    steps = parse_steps("0:90 epochs:1 epoch", run).tolist()
    assert steps == [math.ceil(epoch * 50_000 / 4096) for epoch in range(90)]
    assert steps[80] == 977


@pytest.mark.parametrize("stride", [1, 7, 10, 25, 30, 64, 1000, 10_000])
@pytest.mark.parametrize("start", [0, 15, 50, 190])
def test_a_stride_of_examples_follows_a_changing_batch(start, stride):
    run = Run(batch_size=30, batch_ramp={"start": 10, "increment": 10, "over": 10})
    before_each_step = list(itertools.accumulate([0] + [10] * 5 + [20] * 5 + [30] * 100))
    reaching = {bisect.bisect_left(before_each_step, mark) for mark in range(start, 3000, stride)}
    steps = parse_steps(f"{start} examples:80:{stride} examples", run)
    assert steps.tolist() == sorted(step for step in reaching if step < 80)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0:100%:25%", [0, 3, 5, 8]),
        ("0:100%:1e-30%", list(range(10))),
        ("15%:9:3", [2, 5, 8]),
        ("1:3k:1k", [1, 1001, 2001]),
        ("4e18:4000000000000000003:2", [4 * 10**18, 4 * 10**18 + 2]),
    ],
)
def test_other_strides(text, expected):
    assert parse_steps(text, Run(length=10)).tolist() == expected
