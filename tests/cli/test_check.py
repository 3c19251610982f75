"""`lingsched check`."""

import itertools
import json
import subprocess
import sys

import pytest

from lingsched import analysis, curves, schedule
from lingsched.backends import FRAMEWORKS
from tests.cli.plans import TRIANGLE
from tests.support import CONFIGS, python


class Disagreeing(schedule.BaseSchedule):
    """Differs in JAX by 1e-4, at the one step after its breakpoint."""

    def Curve(self, p):
        def formula(xp, step):
            error = 1e-4 if xp.name == "jax" else 0.0
            return 1 + xp.where(step >= 654_322, xp.where(step < 654_323, error, 0.0), 0.0)

        return curves.Formula(formula, [curves.Breakpoint(654_321, "here", curves.Role.BEND)])


class WrongInTorch(schedule.BaseSchedule):
    def Curve(self, p):
        return curves.Formula(lambda xp, step: xp.to_float(step) + (xp.name == "torch"))


class ScalarOnly(schedule.BaseSchedule):
    def Value(self, step=None):
        if self.GetStep(step) < 7:
            return 1.0
        return 0.25


MODES = {"tf": ["tf", "tf.function", "tf XLA"], "jax": ["jax", "jax.jit"], "torch": ["torch"]}
SUBSETS = [subset for size in range(4) for subset in itertools.combinations(MODES, size)]


def keep_frameworks(installed, monkeypatch):
    """Makes importing any other framework fail."""
    for name in installed:
        pytest.importorskip(FRAMEWORKS[name])
    for name in FRAMEWORKS.keys() - set(installed):
        monkeypatch.setitem(sys.modules, FRAMEWORKS[name], None)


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


@pytest.mark.parametrize("installed", SUBSETS, ids=lambda names: "+".join(names) or "none")
def test_each_installed_framework_is_compared_with_numpy(cli, write, monkeypatch, installed):
    keep_frameworks(installed, monkeypatch)
    code, out, _ = cli("check", write(TRIANGLE), "--format", "json")
    assert code == 0
    result = json.loads(out)["configs"][0]["equality"]["lr"]
    assert result["compared"] == ["numpy", *(mode for name in installed for mode in MODES[name])]
    assert list(result["skipped"]) == [name for name in MODES if name not in installed]
    assert result["equal"] is (True if installed else None)


@pytest.mark.parametrize("installed", [["torch"], ["tf", "jax", "torch"]], ids="+".join)
def test_a_schedule_that_is_wrong_only_in_pytorch_fails(cli, write, monkeypatch, installed):
    keep_frameworks(installed, monkeypatch)
    path = write(f"run: {{length: 10}}\nschedules: {{lr: {{cls: {__name__}.WrongInTorch}}}}")
    assert cli("check", path, "--lint-only")[0] == 0
    code, out, _ = cli("check", path)
    assert code == 1
    assert "lr: DIFFERENT" in out
    assert "numpy 0, torch 1" in " ".join(out.split())


def test_raw_code_is_compared_one_step_at_a_time(tf):
    result = analysis.equality(ScalarOnly.Params().Instantiate(), total_steps=12)
    assert result.equal
    assert result.compared == MODES["tf"]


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


def test_check_is_free_of_start_up_noise(write, tf, jax, torch):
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
from lingsched.cli import main, streams
streams.import_quietly = lambda package: os._exit(0)  # Which flushes nothing.
main(["check", *sys.argv[1:]])
"""
    out = python(code, write(TRIANGLE, "good.yaml"), write(NEGATIVE, "bad.yaml"), env={})
    assert "no mistakes found" in out
    assert "error [negative]" in out


def test_a_terminal_shows_progress_while_the_frameworks_are_compared(cli, write, monkeypatch):
    keep_frameworks([], monkeypatch)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, _, err = cli("check", *(write(TRIANGLE, f"{name}.yaml") for name in "abc"))
    assert "comparing the frameworks" in err
    assert "67%" in err  # After three frameworks and one of three schedules.


def test_it_says_when_it_has_checked_only_a_sample(cli, write):
    plan = write("schedules: {lr: {cls: Constant}}")
    assert "sample" not in cli("check", "--lint-only", plan, "--set", "run.length=1M")[1]
    assert "sample" in cli("check", "--lint-only", plan, "--set", "run.length=2M")[1]
