import importlib.metadata
import json
import subprocess
import sys

import pytest

from lingsched import curves, schedule
from tests.support import CONFIGS, python

LINE = "run: {length: 100}\nschedules: {lr: {cls: LinearRampupDecay, peak: 20, end: 100}}"


class Disagreeing(schedule.BaseSchedule):
    """Differs in JAX by 1e-4, at the one step after its breakpoint."""

    def Curve(self, p):
        def formula(xp, step):
            off = xp.where(step >= 654_322, xp.where(step < 654_323, 1e-4, 0.0), 0.0)
            return 1 + off * (xp.name == "jax")

        return curves.Formula(formula, [curves.Breakpoint(654_321, "here", curves.Role.BEND)])


@pytest.mark.parametrize("backend", ["numpy", "tf", "jax", "torch"])
def test_values_as_csv(cli, write, backend):
    pytest.importorskip({"tf": "tensorflow"}.get(backend, backend))
    code, out, err = cli("values", write(LINE), "--steps", "5,10:30:10,5e9", "--backend", backend)
    assert (code, out, err) == (0, "step,lr\n5,0.25\n10,0.5\n20,1.0\n5000000000,0.0\n", "")


def test_values_as_json_with_overrides(cli, write):
    args = "--steps", "0:2", "--format", "json", "--set", "schedules.lr.peak=2"
    assert json.loads(cli("values", write(LINE), *args)[1]) == {"step": [0, 1], "lr": [0, 0.5]}


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(cli, write):
    path = write('schedules: {"=1+1": {cls: Constant}, "\\e[2J": {cls: Constant, value: .inf}}')
    assert cli("values", path, "--steps", "0")[1] == "step,'=1+1,\\x1b[2J\n0,1.0,inf\n"
    assert "\x1b" not in cli("show", path)[1]
    assert json.loads(cli("values", path, "--steps", "0", "--format", "json")[1])["\x1b[2J"] == [
        "inf"
    ]


@pytest.mark.parametrize(
    "steps", ["", "a", "1.5", "-1", "5:1", "0:9:0", "1:2:3:4", "0:1e12", "1e99"]
)
def test_bad_steps_exit_2_with_one_message(cli, write, steps):
    code, out, err = cli("values", write(LINE), f"--steps={steps}")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("lingsched: error: --steps must be")


def test_show_gives_the_landmarks(cli, write):
    found = json.loads(cli("show", write(LINE), "--format", "json")[1])["schedules"]["lr"]
    assert (found["first"], found["peak"], found["peak_step"]) == (0, 1, 20)
    assert (found["last"], found["mean"]) == pytest.approx((1 / 80, 0.5))
    phases = [(p["start"], p["stop"], p["trend"], p["field"]) for p in found["phases"]]
    assert phases == [(0, 20, "rises", "peak"), (20, 100, "falls", "end")]


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_show_in_80_columns_and_check(cli, path):
    code, out, _ = cli("show", path)
    assert (code, max(map(len, out.splitlines())) <= 80, "\x1b" in out) == (0, True, False)
    assert cli("check", path)[0] == 0


def test_check_finds_a_difference_beside_a_breakpoint(cli, write, tf, jax):
    path = write(f"schedules: {{lr: {{cls: {__name__}.Disagreeing}}}}")
    code, out, _ = cli("check", path)
    assert (code, "DIFFERENT" in out, "654,322" in out) == (1, True, True)
    report = json.loads(cli("check", path, "--format", "json")[1])
    assert report["configs"][0]["equality"]["lr"]["difference"] == pytest.approx(1e-4, rel=0.01)


@pytest.mark.parametrize(
    "fields",
    [
        "Linear, start: [0, -0.3], limit: [1000, 0.7]",
        "Cosine, total_steps: 5e9",
        "Transformer, dtype: bfloat16",
    ],
)
def test_check_raises_no_false_alarm(cli, write, fields, tf, jax):
    report = json.loads(
        cli("check", write(f"schedules: {{a: {{cls: {fields}}}}}"), "--format=json")[1]
    )
    assert report["configs"][0]["equality"]["a"]["equal"] is True


def test_without_frameworks_commands_run_and_say_what_is_missing(write):
    code = """
import sys
sys.modules.update(tensorflow=None, jax=None, torch=None)
sys.stderr = sys.stdout
from lingsched.cli import main
path = sys.argv[1]
print([main(args) for args in (["show", path], ["check", path], ["values", path, "--backend=tf"])])
"""
    out = python(code, write(LINE))
    assert out.endswith("[0, 0, 2]\n")
    assert "could not compare tf" in out and "could not compare jax" in out and "'.[tf]'" in out


def test_check_is_free_of_start_up_noise(write, tf, jax):
    command = [sys.executable, "-m", "lingsched", "check", write(LINE)]
    done = subprocess.run(command, capture_output=True, text=True, env={}, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


def test_list_shows_schedules_and_their_fields(cli):
    assert "InverseSigmoid\n    `k / (k + exp(t / k))`" in cli("list")[1]
    assert "total_steps (period; above 0; default 0)" in cli("list", "Cosine")[1]
    assert json.loads(cli("list", "jax.Linear", "--format", "json")[1])["name"] == "LinearSchedule"
    assert "Did you mean CosineSchedule" in cli("list", "CosinSchedule")[2]


def test_with_no_command_it_lists_them(cli):
    code, out, err = cli()
    assert (code, out) == (2, "")
    assert "audit" in err


def test_the_version_is_the_installed_one():
    printed = subprocess.check_output([sys.executable, "-m", "lingsched", "--version"], text=True)
    assert printed == f"lingsched {importlib.metadata.version('lingsched')}\n"
