"""`infer` and `inference`, end to end."""

import random

import numpy as np
import pytest

from lingsched import Run, analysis
from lingsched.analysis import Log
from lingsched.errors import ConfigError
from tests.analysis.inferring.families import (
    NAMES,
    build,
    families,
    random_log,
    rounded_log,
    schedule_of,
)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_the_audit_accepts_the_plan_for_a_rounded_log(name, seed):
    _, _, log = random_log(name, seed)
    assert analysis.audit(schedule_of(analysis.infer(log)), log).match


@pytest.mark.parametrize("name", NAMES)
def test_every_step_at_full_precision_gives_the_original_numbers(name):
    length, schedules = families(random.Random(name))
    original = build(schedules[name], length)
    steps = np.arange(length)
    found = schedule_of(analysis.infer(Log(steps, original(steps)), Run(length=length)))
    np.testing.assert_allclose(found(steps), original(steps), rtol=1e-11)


@pytest.mark.parametrize("length", [10_000, 78_125, 143_051])
@pytest.mark.parametrize("name", ["cosine", "line", "inverse root"])
def test_the_first_45_percent_predict_the_rest(name, length):
    rise = {"start": 0, "to": 6e-4, "length": 715}
    fall = {
        "cosine": {"to": 6e-5, "shape": "cosine"},
        "line": {"to": 0},
        "inverse root": {"shape": "inverse_sqrt"},
    }[name]
    original = build({"cls": "Phases", "phases": [rise, fall]}, length)
    steps = np.arange(10, int(0.45 * length), 10)
    found = schedule_of(analysis.infer(rounded_log(steps, original(steps), ".7g")))
    rest = np.arange(steps[-1], length)
    np.testing.assert_allclose(found(rest), original(rest), rtol=1e-3)


@pytest.mark.parametrize("value", [1e-300, -0.5, 1e30])
def test_a_constant(value):
    plan = analysis.infer(Log(np.arange(9), np.full(9, float(value))))
    assert schedule_of(plan)(4) == value


def test_rates_that_are_all_zero_have_probably_been_rounded_away():
    with pytest.raises(ConfigError, match="every rate in the log is 0"):
        analysis.infer(Log(np.arange(9), np.zeros(9)))


@pytest.mark.parametrize("rates", [[], [0.1, 0.1], [np.nan] * 9])
def test_too_few_rows_are_refused(rates):
    with pytest.raises(ConfigError, match="even a constant needs 3"):
        analysis.infer(Log(np.arange(len(rates)), np.array(rates)))


def test_a_log_that_is_only_too_short_reports_the_rows_needed():
    rates = np.repeat([1e-3, 5e-4, 1e-4], [7, 3, 2])
    with pytest.raises(analysis.NoPlanError, match="every 3 rows: it needs 15, and the log has 12"):
        analysis.infer(Log(np.arange(12), rates))


def test_a_straight_decay_whose_last_row_is_its_floor():
    steps = np.arange(50, 9001, 50)
    plan = analysis.infer(Log(steps, np.interp(steps, [0, 500, 8200, 9000], [0, 3, 3, 0.3])))
    assert (plan.run.length, plan.schedules["learning_rate"].final) == (9000, 0.3)


def test_a_short_cooldown_after_a_drop_is_no_staircase():
    steps, corners = np.arange(0, 7000, 50), [0, 2999, 3000, 6500, 7000]
    levels = [3e-4, 3e-4, 1.5e-4, 1.5e-4, 0]
    plan = analysis.infer(Log(steps, np.interp(steps, corners, levels))).Instantiate()
    assert plan["learning_rate"](6775) == pytest.approx(np.interp(6775, corners, levels))
