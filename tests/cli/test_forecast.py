import json
import sys

import pytest

import lingsched
from tests.forecast import synthetic


@pytest.fixture
def command(tmp_path, monkeypatch):
    """The arguments that compare three configs, from one run of a fourth."""
    pytest.importorskip("scipy")
    monkeypatch.chdir(tmp_path)
    rates = {
        "run": synthetic.trapezoid(),
        "cut": synthetic.trapezoid("1%"),
        "forty": synthetic.trapezoid("40%"),
        "fifty": synthetic.trapezoid("50%"),
    }
    for name, rate in rates.items():
        lingsched.save(synthetic.plan(rate).params, f"{name}.yaml")
    synthetic.run(synthetic.plan(rates["run"]), tmp_path)
    return ["forecast", "cut.yaml", "forty.yaml", "fifty.yaml", "--run", "run.yaml", "run.csv"]


def test_the_best_comes_first_and_a_small_gap_is_a_tie(cli, command):
    code, out, _ = cli(*command)
    assert code == 0
    rows = [line.split() for line in out.splitlines() if line.endswith(".yaml")]
    assert [row[:2] for row in rows[:2]] == [["1", "(tie)"], ["1", "(tie)"]]
    [worst] = synthetic.losses(synthetic.plan(synthetic.trapezoid("1%")), [24_000])
    assert rows[2][0] == "3"
    assert rows[2][-1] == "cut.yaml"
    assert float(rows[2][1]) == pytest.approx(worst, abs=2e-3)


def test_set_changes_the_candidates_and_not_the_runs(cli, command):
    code, out, _ = cli(*command, "--set", "run.length=48k", "--format", "json")
    assert code == 0
    result = json.loads(out)
    assert [each["steps"] for each in result["forecasts"]] == [48_000] * 3
    assert result["runs"][0]["last_step"] == 24_000
    assert result["numbers"]["a"] == pytest.approx(synthetic.TRUE["a"], rel=0.02)
    assert not result["forced"]


def test_a_refusal_may_be_overruled_and_is_then_marked(cli, command):
    command += ["--set", "run.length=100k"]
    code, out, err = cli(*command)
    assert code == 2
    assert not out
    assert "cut.yaml" in err
    assert "Add a run of 25,000 steps or more" in err
    code, out, _ = cli(*command, "--force")
    assert code == 0
    assert "cut.yaml (FORCED)" in out
    assert json.loads(cli(*command, "--force", "--format", "json")[1])["forced"]


def test_it_draws_the_measured_fitted_and_predicted_curves(cli, command, tmp_path):
    pytest.importorskip("matplotlib")
    assert cli(*command, "-o", "losses.svg")[0] == 0
    picture = (tmp_path / "losses.svg").read_text()
    for label in ["run.csv: measured", "run.csv: fitted", "forty.yaml: predicted"]:
        assert label in picture


def test_without_scipy_it_names_the_extra(cli, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.optimize", None)
    code, _, err = cli(*command)
    assert code == 2
    assert "pip install '.[forecast]'" in err
