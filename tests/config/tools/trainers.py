"""Reads a trainer's config from a dict, as the tests of several trainers do."""

import warnings

import pytest

import lingsched


def read(config, *overrides):
    """The plan. What it leaves out is in its `conversion`, so the warnings are not wanted."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return lingsched.from_dict(config, overrides).Instantiate()


def rates(config, steps, *overrides):
    return read(config, *overrides)["learning_rate"](list(steps)).tolist()


def refusal(config, *overrides):
    with pytest.raises(lingsched.ConfigError) as caught:
        read(config, *overrides)
    return str(caught.value)


def exactly(expected):
    """Equal but for rounding. A cosine's zero is off by a rounding error of its peak."""
    return pytest.approx(expected, rel=1e-9, abs=1e-14 * max(expected))
