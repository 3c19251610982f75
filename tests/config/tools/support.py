"""Loads other tools' configs as a user would, and compares them with recorded rates."""

import json
import warnings

import numpy as np
import pytest

import lingsched
from lingsched.errors import ConfigError
from tests.support import DATA

BAD_NUMBERS = [-2, 10**400, float("nan"), float("inf"), "many", True, [1], {"a": 1}]


def plan(path, *overrides, tool=None):
    return lingsched.load(path, overrides, tool=tool).Instantiate()


def rate(path, *overrides, tool=None):
    return plan(path, *overrides, tool=tool)["learning_rate"]


def plan_of(config, *overrides, tool=None):
    return lingsched.from_dict(config, overrides, tool=tool).Instantiate()


def read(config, *overrides):
    """Returns the plan without warnings. Its `conversion` lists what is left out."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return plan_of(config, *overrides)


def rates(config, steps, *overrides):
    return read(config, *overrides)["learning_rate"](list(steps)).tolist()


def refusal(config, *overrides):
    with pytest.raises(ConfigError) as caught:
        read(config, *overrides)
    return str(caught.value)


def exactly(expected):
    """Equal up to rounding. A cosine's zero is off by a rounding error relative to its peak."""
    return pytest.approx(expected, rel=1e-9, abs=1e-14 * max(expected))


def recorded_cases(tool):
    """Returns configs with the rates that the tool's own scheduler gave for them."""
    path = DATA / f"{tool}.json"
    return json.loads(path.read_text())["cases"]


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
