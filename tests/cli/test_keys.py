"""`--key`."""

import json

import pytest


def constant(value):
    return {"run": {"length": 10}, "schedules": {"lr": {"cls": "Constant", "value": value}}}


@pytest.fixture
def nested(write):
    return write(json.dumps({"train": {"plan": constant(0.5), "old": constant(2)}}), "big.yaml")


@pytest.fixture
def saved(write):
    return write(json.dumps(constant(0.5)), "saved.yaml")


@pytest.mark.parametrize("command", ["show", "values", "convert", "audit"])
def test_a_nested_plan_gives_what_its_own_file_does(cli, write, nested, saved, command):
    log = [write("step,lr\n1,0.5\n2,0.5\n", "rates.csv")] if command == "audit" else []
    code, out, err = cli(command, nested, *log, "--key", "train.plan")
    assert code == 0, err
    assert out == cli(command, saved, *log)[1]
    code, _, err = cli(command, saved, *log, "--key", "train.plan")
    assert code == 2
    assert "is itself a plan" in err


def test_a_shared_key_is_ignored_for_a_file_that_is_itself_a_plan(cli, nested, saved):
    for a, b in [(nested, saved), (saved, nested)]:
        code, _, err = cli("diff", a, b, "--key", "train.plan")
        assert code == 0
        assert f"{saved} is itself a plan, so --key train.plan does not apply" in err
    assert cli("diff", nested, saved, "--key", "train.old")[0] == 1
    assert cli("diff", saved, saved, "--key", "train.plan")[0] == 2


def test_a_file_that_only_might_be_another_tools_needs_a_key_of_its_own(cli, write, nested):
    mead = write("train: {eta: 0.5, optim: sgd}", "mead.yaml")
    code, _, err = cli("diff", nested, mead, "--key", "train.plan")
    assert code == 2
    assert "its own --key, with . for its top level" in err
    assert cli("diff", nested, mead, "--key", "train.plan", "--key", ".")[0] == 1


def test_each_config_may_have_its_own_key(cli, nested):
    keys = ["--key", "train.plan", "--key", "train.old"]
    _, out, _ = cli("diff", nested, nested, *keys)
    assert "schedules.lr.value: 0.5 -> 2" in out
    code, _, err = cli("show", nested, *keys)
    assert code == 2
    assert "--key is given 2 times" in err


def test_two_plans_of_one_file_are_both_plotted(cli, nested, tmp_path):
    pytest.importorskip("matplotlib")
    keys = ["--key", "train.plan", "--key", "train.old"]
    assert cli("plot", nested, nested, *keys, "-o", tmp_path / "a.svg")[0] == 0
    picture = (tmp_path / "a.svg").read_text()
    assert "big:train.plan" in picture
    assert "big:train.old" in picture


def test_two_plans_of_one_file_are_both_checked(cli, nested, tf, jax):
    keys = ["--key", "train.plan", "--key", "train.old"]
    _, out, _ = cli("check", nested, nested, *keys, "--format", "json")
    files = [report["file"] for report in json.loads(out)["configs"]]
    assert files == [f"{nested}:train.plan", f"{nested}:train.old"]
