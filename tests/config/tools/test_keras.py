"""Serialised Keras schedules."""

import json

import pytest

from lingsched import ConfigError
from tests.config.tools.support import rate


def test_a_serialised_keras_schedule(write):
    config = {"initial_learning_rate": 1, "decay_steps": 9, "decay_rate": 0.5, "name": "Decay"}
    serialised = {"class_name": "ExponentialDecay", "config": config}
    for origin in ({}, {"module": "keras.optimizers.schedules", "registered_name": None}):
        assert rate(write(json.dumps(serialised | origin)))(18) == 0.25
    for origin in ({"module": "os"}, {"registered_name": "Mine>ExponentialDecay"}):
        with pytest.raises(ConfigError, match="not one of Keras's own"):
            rate(write(json.dumps(serialised | origin)))
