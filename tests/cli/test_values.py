"""`lingsched values`."""

import json

import pytest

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
