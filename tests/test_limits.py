"""Runaway input is refused with the limit's name, within 1 GB. The benchmarks measure the time."""

import sys

import pytest

import lingsched
from benchmarks.refusals import RUNAWAYS, refuse
from lingsched import ConfigError, limits, schedule


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_command_refuses_runaway_input(name, tmp_path):
    code, _, message = refuse(RUNAWAYS[name], tmp_path)
    assert code == 2, message
    assert message.count("\n") == 1, message
    assert RUNAWAYS[name].refusal in message


def test_parts_count_each_time_that_they_are_used():
    p = schedule.ConstantOne.Params()
    for _ in range(3):
        p = schedule.Sum.Params().Set(schedules=[p, p])
    assert p.Instantiate()(0) == 8  # 1, doubled three times.
    for _ in range(25):
        p = schedule.Sum.Params().Set(schedules=[p, p])
    with pytest.raises(ConfigError, match="100,000 parts"):
        p.Instantiate()
    with pytest.raises(ConfigError, match="100,000 parts"):
        lingsched.Plan.Params().Set(schedules={"lr": p}).Instantiate()


def test_params_that_contain_themselves_are_refused(tmp_path):
    p = schedule.Sum.Params()
    p.schedules = [p, p]
    for use in (p.Instantiate, p.Copy, lambda: lingsched.save(p, tmp_path / "a.yaml")):
        with pytest.raises(ConfigError, match="contain themselves"):
            use()


def test_a_plan_too_large_to_load_is_not_saved(tmp_path):
    count = limits.PARTS // 2  # Each list is within the limit, and the two together are not.
    p = schedule.PiecewiseConstant.Params().Set(boundaries=range(count), values=[1] * (count + 1))
    with pytest.raises(ConfigError, match=r"a\.json: input exceeds the limit"):
        lingsched.save(p, tmp_path / "a.json")
    assert not list(tmp_path.iterdir())
