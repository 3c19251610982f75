"""`infer` and `inference`."""

import dataclasses
import pickle
import random

import numpy as np
import pytest

import lingsched
from lingsched import Run, analysis
from lingsched.analysis import Log
from lingsched.errors import ConfigError
from lingsched.logs.log import Epochs
from tests.analysis.inferring.families import NAMES, build, families, random_log, written

COSINE = {"cls": "WarmupCosineDecay", "peak": 3e-4, "warmup": 173, "final": 2.5e-5}


def rate(params):
    return params.Instantiate()["learning_rate"]


def config(params):
    return lingsched.to_dict(params)["schedules"]["learning_rate"]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_the_audit_accepts_the_plan_for_a_rounded_log(name, seed):
    _, _, log = random_log(name, seed)
    assert analysis.audit(rate(analysis.infer(log)), log).match


@pytest.mark.parametrize("name", NAMES)
def test_every_step_at_full_precision_gives_the_original_numbers(name):
    length, schedules = families(random.Random(name))
    original = build(schedules[name], length)
    steps = np.arange(length)
    found = rate(analysis.infer(Log(steps, original(steps)), Run(length=length)))
    np.testing.assert_allclose(found(steps), original(steps), rtol=1e-11)


@pytest.mark.parametrize("base", [0, 1])
def test_the_numbering_is_the_one_with_rounder_numbers(base):
    steps = np.arange(10, 7813, 10)
    plan = analysis.infer(written(steps, build(COSINE, 7813)(steps - base), ".7g"))
    assert lingsched.to_dict(plan)["run"] == {"length": 7813}
    assert config(plan) == COSINE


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
    found = rate(analysis.infer(written(steps, original(steps), ".7g")))
    rest = np.arange(steps[-1], length)
    np.testing.assert_allclose(found(rest), original(rest), rtol=1e-3)


def test_a_line_leaves_its_end_open_unless_the_log_states_the_length():
    line = build({"cls": "Linear", "start": [0, 1e-3], "limit": [9000, 1e-4]}, 9000)
    steps = np.arange(0, 4000, 10)
    exact = np.zeros(len(steps))
    [sentence] = analysis.inference(Log(steps, line(steps), exact)).left_open
    assert "slope" in sentence
    result = analysis.inference(Log(steps, line(steps), exact, stated_length=9000))
    assert result.left_open == ()
    assert config(result.params)["limit"] == [9000, 1e-4]


@pytest.mark.parametrize(("stop", "words"), [(600, "cooldown"), (80, "ends in the warm-up")])
def test_a_plateau_or_a_warmup_says_nothing_of_the_rest(stop, words):
    steps = np.arange(0, stop, 2)
    log = Log(steps, 1e-3 * np.minimum(steps / 100, 1))
    assert words in " ".join(analysis.inference(log).left_open)


@pytest.mark.parametrize("pick", [np.mean, lambda rates: rates[-1]], ids=["mean", "last"])
def test_a_log_by_epoch(pick):
    cosine = {"cls": "WarmupCosineDecay", "peak": 2e-3, "warmup": "5 epochs"}
    rates = build(cosine | {"warmup": 5 * 37}, 90 * 37)(np.arange(90 * 37)).reshape(90, 37)
    epochs = Epochs(np.arange(90), Run(steps_per_epoch=37))
    log = Log(37 * np.arange(1, 91), np.array([pick(each) for each in rates]), epochs=epochs)
    plan = analysis.infer(log)
    assert (plan.run.length, config(plan)) == ("90 epochs", cosine)


@pytest.mark.parametrize("count", [5, 12, 2000])
def test_noise_has_no_plan(count):
    log = Log(np.arange(count), np.random.default_rng(count).uniform(0, 1e-3, count))
    with pytest.raises(analysis.NoPlanError, match="departs at step") as caught:
        analysis.infer(log)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.departure.step == 0
    assert rate(error.best)(0) == pytest.approx(error.departure.planned)
    assert error.departure.logged == log.rates[0] != error.departure.planned


@pytest.mark.parametrize("fault", [np.nan, np.inf, 2.2e-4])
def test_one_wrong_row_is_where_the_best_plan_departs(fault):
    steps = np.arange(5000)
    rates = build(COSINE, 5000)(steps)
    rates[3001] = fault
    assert analysis.inference(Log(steps, rates)).departure.step == 3001


@pytest.mark.parametrize("value", [0, 1e-300, -0.5, 1e30])
def test_a_constant(value):
    plan = analysis.infer(Log(np.arange(9), np.full(9, float(value))))
    assert rate(plan)(4) == value


@pytest.mark.parametrize("rates", [[], [0.1, 0.1], [np.nan] * 9])
def test_too_few_rows_are_refused(rates):
    with pytest.raises(ConfigError, match="even a constant needs 3"):
        analysis.infer(Log(np.arange(len(rates)), np.array(rates)))


def cosine(done, peak, final):
    return final + (peak - final) * (1 + np.cos(np.pi * np.clip(done, 0, 1))) / 2


def test_the_first_5_percent_of_a_cosine_at_4_digits():
    steps = np.arange(1, 50)
    rates = np.minimum(1.5e-4 * steps / 8, cosine((steps - 8) / 792, 1.5e-4, 1e-5))
    result = analysis.inference(written(steps, rates, ".4g"))
    assert result.departure is None
    assert (config(result.params)["cls"], config(result.params)["warmup"]) == (COSINE["cls"], 8)
    assert "the length" in " ".join(result.left_open)


def test_the_first_third_of_a_cosine_after_a_plateau():
    steps = np.arange(4200)
    rates = np.minimum(4e-3 * steps / 1000, cosine((steps - 3150) / 3150, 4e-3, 2e-4))
    plan = analysis.infer(written(steps, rates, ".5g"))
    assert (plan.run.length, config(plan)["decay"], config(plan)["final"]) == (6300, 3150, 2e-4)


def test_a_scheduler_that_is_an_epoch_late():
    late = np.maximum(np.arange(60) - 1, 0)
    rates = np.where(late < 5, 1e-6 + (2e-3 - 1e-6) * late / 5, cosine(late / 60, 2e-3, 1e-5))
    epochs = Epochs(np.arange(60), Run(steps_per_epoch=37))
    plan = analysis.infer(Log(37 * np.arange(1, 61), rates, epochs=epochs))
    assert plan.run.length == "60 epochs"
    np.testing.assert_allclose(rate(plan)(np.arange(60 * 37)), rates.repeat(37), rtol=1e-11)


def test_coarse_rows_get_the_decay_that_ends_with_the_log():
    steps = np.arange(50, 40_001, 50)
    rates = 1e-6 + (2e-4 - 1e-6) * (1 - (steps - 1) / 40_000) ** 0.9
    found = config(analysis.infer(written(steps, rates, ".5f")))
    assert (found["power"], found["limit"]) == (0.9, [40_000, 1e-6])


def test_a_decay_does_not_end_a_step_after_the_run():
    done = np.arange(1956)
    rates = np.minimum(6e-4 * (done + 1) / 70, cosine((done - 70) / 1886, 6e-4, 0))
    log = dataclasses.replace(written(done + 1, rates, ".3g"), stated_length=1956)
    found = config(analysis.infer(log))
    assert "length" not in found
    assert found["decay"] == 1886


def test_rows_that_are_written_differently_get_different_rates():
    steps = np.arange(50, 12_000, 50)
    rates = 1e-4 * np.minimum(steps / 500, 0.1 ** np.digitize(steps, [8000, 11_000]))
    log = Log(steps, rates.round(5), np.full(len(steps), 5e-6))
    assert rate(analysis.infer(log))(np.array([9000, 11_500])).tolist() == [1e-5, 1e-6]


def lags_behind_the_best_plan(log):
    result = analysis.inference(log)
    assert result.departure is not None
    assert "trails" in " ".join(result.left_open)
    return [fault["lag"] for fault in analysis.audit(rate(result.params), log).findings]


@pytest.mark.parametrize("shape", ["line", "cosine"])
def test_the_audit_shows_skipped_updates_against_the_best_plan(shape):
    steps = np.arange(100, 20_000, 100)
    updates = steps - steps // 1700
    rates = {
        "line": 3e-4 * (1 - updates / 20_000),
        "cosine": np.minimum(3e-4 * updates / 500, cosine((updates - 500) / 19_500, 3e-4, 0)),
    }[shape]
    assert lags_behind_the_best_plan(written(steps, rates, ".9g")) == list(range(1, 12))


def test_the_audit_shows_updates_that_were_skipped_at_the_start():
    steps = np.arange(10, 201, 10)
    updates = np.maximum(steps - 18, 0)
    rates = np.minimum(1.5e-4 * updates / 8, cosine((updates - 8) / 792, 1.5e-4, 1e-5))
    log = Log(steps, written(steps, rates, ".4g").rates, np.full(20, 5e-8))
    assert lags_behind_the_best_plan(log) == [18]


def test_the_audit_shows_that_a_rate_was_logged_before_its_epoch_ended():
    ends = 2000 * np.arange(1, 51)
    at = ends - 68
    rates = np.where(at < 20_000, 5e-5 * at / 20_000, cosine(at / 100_000, 5e-5, 2.5e-6))
    log = Log(ends, rates, epochs=Epochs(np.arange(50), Run(steps_per_epoch=2000)))
    assert lags_behind_the_best_plan(log) == [68]
