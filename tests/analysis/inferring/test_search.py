"""The plan that `inference` reports when none matches: a lagged plan or the closest one."""

import pickle

import numpy as np
import pytest

from lingsched import Run, analysis
from lingsched.analysis import Log
from lingsched.logs.log import Epochs
from tests.analysis.inferring.families import COSINE, build, cosine_decay, rounded_log, schedule_of


@pytest.mark.parametrize("count", [5, 12, 2000])
def test_noise_has_no_plan(count):
    log = Log(np.arange(count), np.random.default_rng(count).uniform(0, 1e-3, count))
    with pytest.raises(analysis.NoPlanError, match="departs at step") as caught:
        analysis.infer(log)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.departure.step == 0
    assert schedule_of(error.best)(0) == pytest.approx(error.departure.planned)
    assert error.departure.logged == log.rates[0] != error.departure.planned


@pytest.mark.parametrize("fault", [np.nan, np.inf, 2.2e-4])
def test_one_wrong_row_is_where_the_best_plan_departs(fault):
    steps = np.arange(5000)
    rates = build(COSINE, 5000)(steps)
    rates[3001] = fault
    assert analysis.inference(Log(steps, rates)).departure.step == 3001


def lags_behind_the_best_plan(log):
    result = analysis.inference(log)
    assert result.departure is not None
    assert "lags behind" in " ".join(result.left_open)
    return [fault["lag"] for fault in analysis.audit(schedule_of(result.params), log).findings]


@pytest.mark.parametrize("shape", ["line", "cosine"])
def test_the_audit_shows_skipped_updates_against_the_best_plan(shape):
    steps = np.arange(100, 20_000, 100)
    updates = steps - steps // 1700
    rates = {
        "line": 3e-4 * (1 - updates / 20_000),
        "cosine": np.minimum(3e-4 * updates / 500, cosine_decay((updates - 500) / 19_500, 3e-4, 0)),
    }[shape]
    assert lags_behind_the_best_plan(rounded_log(steps, rates, ".9g")) == list(range(1, 12))


def test_the_audit_shows_updates_that_were_skipped_at_the_start():
    steps = np.arange(10, 201, 10)
    updates = np.maximum(steps - 18, 0)
    rates = np.minimum(1.5e-4 * updates / 8, cosine_decay((updates - 8) / 792, 1.5e-4, 1e-5))
    log = Log(steps, rounded_log(steps, rates, ".4g").rates, np.full(20, 5e-8))
    assert lags_behind_the_best_plan(log) == [18]


def test_the_audit_shows_that_a_rate_was_logged_before_its_epoch_ended():
    ends = 2000 * np.arange(1, 51)
    at = ends - 68
    rates = np.where(at < 20_000, 5e-5 * at / 20_000, cosine_decay(at / 100_000, 5e-5, 2.5e-6))
    log = Log(ends, rates, epochs=Epochs(np.arange(50), Run(steps_per_epoch=2000)))
    assert lags_behind_the_best_plan(log) == [67]  # An epoch's last update is at `ends - 1`.
