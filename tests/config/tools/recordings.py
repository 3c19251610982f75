"""Rates that the tools' own schedulers gave, and other helpers for the tests of their readers."""

import json

import numpy as np
import pytest

import lingsched
from lingsched.errors import ConfigError
from tests.support import DATA

BAD_NUMBERS = [-2, 10**400, float("nan"), float("inf"), "many", True, [1], {"a": 1}]


def cases(tool):
    path = DATA / f"{tool}.json"
    return json.loads(path.read_text())["cases"]


def plan_of(config, *overrides, tool=None):
    return lingsched.from_dict(config, overrides, tool=tool).Instantiate()


def assert_as_recorded(case, *overrides, tool=None):
    plan = plan_of(case["config"], *overrides, tool=tool)
    assert plan.total_steps == len(case["rates"])
    rates = plan["learning_rate"](np.arange(plan.total_steps))
    np.testing.assert_allclose(rates, case["rates"], rtol=1e-9)


def assert_refuses_bad_numbers(config, key):
    for value in BAD_NUMBERS:
        with pytest.raises(ConfigError) as caught:
            plan_of(_with_value(config, key.split("."), value))
        assert caught.value.path == key


def _with_value(config, names, value):
    name, *rest = names
    return config | {name: _with_value(config.get(name, {}), rest, value) if rest else value}
