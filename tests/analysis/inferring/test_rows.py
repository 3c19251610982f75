"""`infer` recognizes how a log numbers its steps, and which rate of an epoch it records."""

import numpy as np
import pytest

import lingsched
from lingsched import Run, analysis
from lingsched.analysis import Log
from lingsched.logs.log import Epochs
from tests.analysis.inferring.families import (
    COSINE,
    build,
    config_of,
    cosine_decay,
    rounded_log,
    schedule_of,
)


@pytest.mark.parametrize("base", [0, 1])
def test_the_numbering_is_the_one_with_rounder_numbers(base):
    steps = np.arange(10, 7813, 10)
    plan = analysis.infer(rounded_log(steps, build(COSINE, 7813)(steps - base), ".7g"))
    assert lingsched.to_dict(plan)["run"] == {"length": 7813}
    assert config_of(plan) == COSINE


@pytest.mark.parametrize("pick", [np.mean, lambda rates: rates[-1]], ids=["mean", "last"])
def test_a_log_by_epoch(pick):
    cosine = {"cls": "WarmupCosineDecay", "peak": 2e-3, "warmup": "5 epochs"}
    rates = build(cosine | {"warmup": 5 * 37}, 90 * 37)(np.arange(90 * 37)).reshape(90, 37)
    epochs = Epochs(np.arange(90), Run(steps_per_epoch=37))
    log = Log(37 * np.arange(1, 91), np.array([pick(each) for each in rates]), epochs=epochs)
    plan = analysis.infer(log)
    assert (plan.run.length, config_of(plan)) == ("90 epochs", cosine)


def test_a_scheduler_that_is_an_epoch_late():
    late = np.maximum(np.arange(60) - 1, 0)
    rates = np.where(late < 5, 1e-6 + (2e-3 - 1e-6) * late / 5, cosine_decay(late / 60, 2e-3, 1e-5))
    epochs = Epochs(np.arange(60), Run(steps_per_epoch=37))
    plan = analysis.infer(Log(37 * np.arange(1, 61), rates, epochs=epochs))
    assert plan.run.length == "60 epochs"
    np.testing.assert_allclose(schedule_of(plan)(np.arange(60 * 37)), rates.repeat(37), rtol=1e-11)
