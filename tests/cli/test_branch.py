"""`lingsched branch`."""

import json

import pytest

import lingsched
from lingsched.plan import sampling

PLAN = """\
run: {length: 1000}
schedules:
  learning_rate: {cls: WarmupCosineDecay, peak: 1, warmup: 10%, final: 0.1}
"""


def test_it_writes_the_plan_and_shows_what_changed(cli, write, tmp_path):
    old, new = write(PLAN), tmp_path / "new.yaml"
    code, out, err = cli("branch", old, "--at", "55%", "--cooldown", "100", "-o", new)
    assert code == 0
    assert "run.length: 1000 -> 650" in out
    assert "the same values at every step up to 550" in out
    assert "falls 0.55 to 0.0055" in out
    assert err == f"lingsched: wrote {new}\n"
    assert new.read_text().startswith("# Branched from plan.yaml: --at 55% --cooldown 100\n")
    assert cli("diff", old, new, "--until", "550")[0] == 0
    assert cli("check", "--lint-only", "--strict", new)[0] == 0


@pytest.mark.parametrize(("at", "coverage"), [(499, "every step"), (500, "a sample of the steps")])
def test_it_says_whether_the_past_was_sampled(cli, write, tmp_path, monkeypatch, at, coverage):
    monkeypatch.setattr(sampling, "BUDGET", 500)  # Steps 0 to 499.
    _, out, _ = cli("branch", write(PLAN), "--at", at, "--cooldown", 100, "-o", tmp_path / "b.yaml")
    assert f"the same values at {coverage} up to {at}" in out


def test_every_flag_reaches_the_plan(cli, write, tmp_path):
    flags = "--at 1k --extend-to 2100 --warmup 100 --peak 0.5 --final 1e-1 --shape polynomial"
    more = "--power 2 --batch-size 8 --set run.batch_size=4 --format json"
    new = tmp_path / "new.yaml"
    code, out, _ = cli("branch", write(PLAN), *flags.split(), *more.split(), "-o", new)
    assert code == 0
    assert [phase["stop"] for phase in json.loads(out)["schedules"]["learning_rate"]] == [
        1100,
        2100,
    ]
    plan = lingsched.load(new).Instantiate()
    assert plan["learning_rate"]([1100, 1600]).tolist() == pytest.approx([0.5, 0.2])
    assert plan.run.batch_size_at(1000) == 8


def test_without_a_file_only_the_config_is_printed(cli, write):
    code, out, _ = cli("branch", write(PLAN), "--at", "500", "--extend-to", "2k")
    assert code == 0
    assert lingsched.load(write(out, "new.yaml")).run.length == "2k"


def test_an_error_names_the_flag_and_writes_nothing(cli, write, tmp_path):
    new = tmp_path / "new.yaml"
    code, _, err = cli("branch", write(PLAN), "--at", "500", "--extend-to", "900", "-o", new)
    assert code == 2
    assert "--extend-to is less than the run's length" in err
    assert not new.exists()


def test_the_old_plan_is_never_overwritten(cli, write):
    old = write(PLAN)
    code, _, err = cli("branch", old, "--at", "500", "--cooldown", "10", "-o", old)
    assert code == 2
    assert "would be lost" in err
    assert old.read_text() == PLAN


@pytest.mark.parametrize("length", ["null", "4k examples"])
def test_a_batch_size_alone(cli, write, tmp_path, length):
    old = write(
        f"{{run: {{length: {length}, batch_size: 4}}, schedules: {{lr: {{cls: Constant}}}}}}"
    )
    code, out, _ = cli("branch", old, "--at", "500", "--batch-size", "2", "-o", tmp_path / "b.yaml")
    assert code == 0
    assert ("still 4k examples, which is 1,500 updates" in out) == (length != "null")


def test_check_fails_a_branch_whose_past_is_not_known(cli, write):
    rate = "{cls: Branch, schedule: {cls: WarmupCosineDecay, peak: 1}, at: 90, phases: [{to: 0}]}"
    config = write(f"{{run: {{length: 200}}, schedules: {{lr: {rate}}}}}")
    assert cli("check", "--lint-only", config)[0] == 1
    assert cli("check", "--lint-only", config, "--set", "accept=[past-may-move]")[0] == 0
