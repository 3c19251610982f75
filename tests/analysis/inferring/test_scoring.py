"""`infer` rejects plans that are within tolerance but implausible."""

import dataclasses
import random

import numpy as np
import pytest

from lingsched import analysis
from lingsched.analysis import Log
from tests.analysis.inferring.families import (
    config_of,
    cosine_decay,
    rounded_log,
    schedule_of,
)


def test_a_decay_does_not_end_a_step_after_the_run():
    done = np.arange(1956)
    rates = np.minimum(6e-4 * (done + 1) / 70, cosine_decay((done - 70) / 1886, 6e-4, 0))
    log = dataclasses.replace(rounded_log(done + 1, rates, ".3g"), stated_length=1956)
    found = config_of(analysis.infer(log))
    assert "length" not in found
    assert found["decay"] == 1886


def test_rows_that_are_rounded_differently_get_different_rates():
    steps = np.arange(50, 12_000, 50)
    rates = 1e-4 * np.minimum(steps / 500, 0.1 ** np.digitize(steps, [8000, 11_000]))
    log = Log(steps, rates.round(5), np.full(len(steps), 5e-6))
    assert schedule_of(analysis.infer(log))(np.array([9000, 11_500])).tolist() == [1e-5, 1e-6]


@pytest.mark.parametrize("seed", range(3))
def test_noise_between_two_roundings_has_no_plan(seed):
    rates = [1e-4, 2e-4] * 15
    random.Random(seed).shuffle(rates)
    log = Log(np.arange(30), np.array(rates), np.full(30, 5e-5))
    assert analysis.inference(log).departure is not None


def test_no_rate_is_negative_if_the_log_has_none():
    steps = np.arange(100, 400, 10)
    plan = analysis.inference(Log(steps, 1e-6 * (steps - 50))).params
    assert plan.Instantiate()["learning_rate"](np.arange(1000)).min() >= 0


def test_evenly_spaced_drops_are_no_decay_that_is_held():
    steps = np.arange(10, 1001, 10)
    rates = np.select([steps < 300, steps < 600], [0.1, 0.02], 0.005)
    assert config_of(analysis.infer(Log(steps, rates)))["values"] == [0.1, 0.02, 0.005]
