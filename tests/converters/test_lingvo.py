"""What needs no Lingvo. The conversions themselves are in `tests/adapters/test_lingvo.py`."""

import pytest

import lingsched
from lingsched import converters, schedule


def test_only_lingvos_params_are_converted():
    with pytest.raises(lingsched.ConfigError, match="params must be the Params of a schedule from"):
        converters.from_lingvo(schedule.Constant.Params())


def test_the_adapters_params_txt_is_read_without_lingvo(write):
    text = """\
task.train.learning_rate : 0.5
task.train.lr_schedule.cls : type/lingsched.adapters.lingvo/Schedule
task.train.lr_schedule.factor : 3
task.train.lr_schedule.random_seed : NoneType
task.train.lr_schedule.schedule.cls : type/lingsched.schedule.constant/Constant
task.train.lr_schedule.schedule.value : 4
task.train.lr_schedule.schedule_cls : type/lingsched.schedule.composite/Scaled
task.train.max_steps : 10
"""
    assert lingsched.load(write(text, "params.txt")).Instantiate()["learning_rate"](0) == 6
