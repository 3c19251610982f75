"""`~` is the home folder in every path, also where no shell has expanded it."""

import json
import os

import pytest

from lingsched import ConfigError, analysis, load, save, schedule, to_dict
from tests.dev_metric.support import FLAT, dev, evaluator

CONSTANT = schedule.Constant.Params().Set(value=0.5)


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.chdir(tmp_path)
    return home


def test_save_and_load(home):
    save(CONSTANT, "~/x.yaml")
    assert (home / "x.yaml").exists()
    assert to_dict(load("~/x.yaml")) == to_dict(CONSTANT)


def test_a_history_is_read_and_written_there_and_the_config_stays_portable(home):
    evaluator(home / "runs")(*FLAT[0])
    s = dev("~/runs", window=10).Instantiate()
    s.Observe(*FLAT[1])
    assert s(0) == 0.5
    assert list(home.parent.iterdir()) == [home]
    assert s.params.metric_history.logdir == "~/runs"


def test_records_in_a_folder_named_tilde_are_not_passed_over_in_silence(home):
    evaluator("./~/runs")(*FLAT[0])
    with pytest.raises(ConfigError, match=r"\./~/runs/eval_dev is not read"):
        dev("~/runs").Instantiate()(0)
    os.rename("./~/runs", home / "runs")
    evaluator("~/runs")(*FLAT[1])
    assert dev("~/runs", window=10).Instantiate()(0) == 0.5


def test_logs_and_checkpoints(home, cli):
    rows = [{"step": step, "learning_rate": 0.5} for step in (1, 2, 3)]
    save(CONSTANT, home / "run" / "lingsched.yaml")
    (home / "run" / "trainer_state.json").write_text(json.dumps({"log_history": rows}))
    assert analysis.read_log("~/run/trainer_state.json").rates.tolist() == [0.5] * 3
    code, _, err = cli("audit", "~/run")
    assert code == 0, err
    with pytest.raises(ValueError, match="a folder with no TensorBoard event files"):
        analysis.read_log("~/run")


def test_plots(home, cli):
    pytest.importorskip("matplotlib")
    save(CONSTANT, home / "x.yaml")
    cli("plot", "~/x.yaml", "--output=~/x.svg")
    assert (home / "x.svg").read_text().startswith("<?xml")
