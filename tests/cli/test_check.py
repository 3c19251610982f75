"""`lingsched check`."""

import json
import subprocess
import sys

import pytest

from lingsched import curves, schedule
from tests.cli.plans import TRIANGLE
from tests.support import CONFIGS, python


class Disagreeing(schedule.BaseSchedule):
    """Differs in JAX by 1e-4, at the one step after its breakpoint."""

    def Curve(self, p):
        def formula(xp, step):
            error = 1e-4 if xp.name == "jax" else 0.0
            return 1 + xp.where(step >= 654_322, xp.where(step < 654_323, error, 0.0), 0.0)

        return curves.Formula(formula, [curves.Breakpoint(654_321, "here", curves.Role.BEND)])


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_pass(cli, path):
    code, _, _ = cli("check", path)
    assert code == 0


@pytest.mark.parametrize(
    ("fields", "flags", "expected_code"),
    [
        ("total_steps: 200", [], 0),
        ("total_steps: 200", ["--strict"], 1),
        ("total_steps: 200", ["--strict", "--set", "accept=[decay-cut-short]"], 0),
        ("total_steps: 100, final_value: -1", [], 1),
        ("total_steps: 100", ["--set", "accept=[cut-short]"], 2),
    ],
)
def test_exit_codes(cli, write, fields, flags, expected_code):
    path = write(f"run: {{length: 100}}\nschedules:\n  lr: {{cls: Cosine, {fields}}}\n")
    code, out, _ = cli("check", path, *flags, "--format", "json")
    assert code == expected_code
    if expected_code != 2:  # Bad input has no report.
        assert json.loads(out)["ok"] == (expected_code == 0)


def test_check_finds_a_difference_beside_a_breakpoint(cli, write, tf, jax):
    path = write(f"schedules: {{lr: {{cls: {__name__}.Disagreeing}}}}")
    code, out, _ = cli("check", path)
    assert code == 1
    assert "DIFFERENT" in out
    assert "654,322" in out
    _, out, _ = cli("check", path, "--format", "json")
    [report] = json.loads(out)["configs"]
    assert report["equality"]["lr"]["difference"] == pytest.approx(1e-4, rel=0.01)


@pytest.mark.parametrize(
    "fields",
    [
        "Linear, start: [0, -0.3], limit: [1000, 0.7]",
        "Cosine, total_steps: 5e9",
        "Transformer, dtype: bfloat16",
    ],
    ids=["through zero", "beyond int32", "16 bits"],
)
def test_check_raises_no_false_alarm(cli, write, fields, tf, jax):
    path = write(f"schedules: {{a: {{cls: {fields}}}}}")
    _, out, _ = cli("check", path, "--format=json")
    [report] = json.loads(out)["configs"]
    assert report["equality"]["a"]["equal"] is True


def test_check_is_free_of_start_up_noise(write, tf, jax):
    command = [sys.executable, "-m", "lingsched", "check", write(TRIANGLE)]
    # The environment is empty, since that of the tests already quietens TensorFlow.
    done = subprocess.run(command, capture_output=True, text=True, env={}, timeout=300)
    assert done.stderr == ""
    assert done.returncode == 0


NEGATIVE = "run: {length: 100}\nschedules: {lr: {cls: Cosine, total_steps: 100, final_value: -1}}"


def test_lint_only_has_the_same_findings_and_keys(cli, write):
    code, out, _ = cli("check", "--lint-only", write(NEGATIVE), "--format=json")
    assert code == 1
    [report] = json.loads(out)["configs"]
    assert list(report) == ["file", "findings", "equality", "sampled"]
    assert "negative" in [finding["code"] for finding in report["findings"]]
    assert report["equality"] == {}


def test_all_findings_are_in_the_pipe_before_a_framework_starts(write):
    code = """
import os, sys
from lingsched.cli import frameworks, main
frameworks.start = lambda *packages: os._exit(0)  # Which flushes nothing.
main(["check", *sys.argv[1:]])
"""
    out = python(code, write(TRIANGLE, "good.yaml"), write(NEGATIVE, "bad.yaml"), env={})
    assert "no mistakes found" in out
    assert "error [negative]" in out


def test_a_terminal_shows_progress_while_the_frameworks_are_compared(cli, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    monkeypatch.setitem(sys.modules, "jax", None)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, _, err = cli("check", write(TRIANGLE))
    assert "comparing TensorFlow and JAX" in err
    assert "67%" in err


def test_it_says_when_it_has_seen_only_a_sample(cli, write):
    plan = write("schedules: {lr: {cls: Constant}}")
    assert "sample" not in cli("check", "--lint-only", plan, "--set", "run.length=1M")[1]
    assert "sample" in cli("check", "--lint-only", plan, "--set", "run.length=2M")[1]
