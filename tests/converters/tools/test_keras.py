"""Serialised Keras schedules."""

import json

from tests.converters.tools.support import rate


def test_a_serialised_keras_schedule(write):
    config = {"initial_learning_rate": 1, "decay_steps": 9, "decay_rate": 0.5, "name": "Decay"}
    path = write(json.dumps({"module": "os", "class_name": "ExponentialDecay", "config": config}))
    assert rate(path)(18) == 0.25
