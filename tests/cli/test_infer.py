"""`lingsched infer`."""

import json
import math
import random

import pytest

import lingsched
from tests.support import public


def write_log(path, rates, header="step,lr"):
    path.write_text(f"{header}\n" + "".join(f"{t},{rate:.7g}\n" for t, rate in enumerate(rates)))
    return path


@pytest.fixture
def line(tmp_path):
    return write_log(tmp_path / "log.csv", [1e-3 - 1e-6 * t for t in range(400)])


def test_it_writes_a_config_that_the_audit_accepts(cli, line, tmp_path):
    plan = tmp_path / "plan.yaml"
    code, out, err = cli("infer", line, "-o", plan)
    assert code == 0, err
    assert out == ""
    assert plan.read_text().startswith("# The log shows only the decay's slope")
    assert cli("audit", plan, line)[0] == 0


def test_a_given_length_determines_the_floor(cli, line):
    code, out, err = cli("infer", line, "--set", "run.length=900", "--format", "json")
    assert code == 0, err
    assert json.loads(out)["schedules"]["learning_rate"]["limit"] == [900, 1e-4]


def test_columns_may_be_named(cli, tmp_path):
    rates = [0.05 * (1 + math.cos(math.pi * t / 300)) for t in range(300)]
    log = write_log(tmp_path / "log.csv", rates, header="n,eta")
    code, out, err = cli("infer", log, "--step-column", "n", "--rate-column", "eta")
    assert code == 0, err
    assert "total_steps: 300" in out


def test_noise_exits_1_and_writes_nothing(cli, tmp_path):
    rng = random.Random(0)
    log = write_log(tmp_path / "log.csv", [rng.random() for _ in range(200)])
    code, out, _ = cli("infer", log, "-o", tmp_path / "plan.yaml")
    assert code == 1
    assert "departs at step 0" in out
    assert not (tmp_path / "plan.yaml").exists()
    code, out, _ = cli("infer", log, "--format", "json")
    assert json.loads(out)["departure"]["step"] == 0


def test_it_never_overwrites_the_log(cli, line):
    before = line.read_text()
    code, _, err = cli("infer", line, "-o", line)
    assert code == 2
    assert f"is the input {line}, which would be lost" in err
    assert line.read_text() == before


@pytest.mark.parametrize("setting", ["schedules.learning_rate.peak=1", "run.length=-1", "run.x=1"])
def test_only_valid_fields_of_the_run_can_be_set(cli, line, setting):
    code, _, err = cli("infer", line, "--set", setting)
    assert code == 2
    assert setting.partition("=")[0] in err


@pytest.mark.slow
def test_each_public_log_gets_a_short_plan_that_the_audit_accepts(cli, tmp_path):
    folder = public("logs")
    plan = tmp_path / "plan.yaml"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        if expected["rows"] == 0:
            continue
        epoch = lingsched.load(folder / expected["plan"]).run.steps_per_epoch
        settings = ["--set", f"run.steps_per_epoch={epoch}"] if epoch else []
        code, out, err = cli("infer", folder / name, "-o", plan, *settings)
        assert code == 0, (name, out, err)
        assert len(plan.read_text().splitlines()) <= 16, name
        assert cli("audit", plan, folder / name)[0] == 0, name
