"""Conventions, rounding, coverage, and the rows that do not count."""

import numpy as np
import pytest

from lingsched.analysis import Log, audit
from lingsched.errors import ConfigError
from lingsched.logs import Epochs
from tests.analysis.auditing.formulas import T, cosine, plan_of
from tests.cases import spec
from tests.support import build

RATE = plan_of()["learning_rate"]


def test_the_rounding_of_the_text_counts_and_not_that_of_the_values():
    rate = plan_of(cls="WarmupStableDecay", peak=1.04e-3, warmup=100, decay=100)["learning_rate"]
    rates = np.interp(T, [0, 100, 900, 1000], [0, 1e-3, 1e-3, 0]).round(10)
    assert not audit(rate, Log(T, rates, rounding=np.zeros(len(T)))).match
    assert audit(rate, Log(T, rates, rounding=np.full(len(T), 5e-5))).match


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_rate_that_is_no_number_departs(bad):
    result = audit(RATE, Log(T, np.where(T < 300, cosine(T), bad), rounding=np.zeros(len(T))))
    assert result.departure.step == 300
    assert [finding["kind"] for finding in result.findings] == ["unexplained"]


def test_a_log_with_no_rows_is_refused():
    with pytest.raises(ConfigError, match="no rows"):
        audit(RATE, Log(T[:0], cosine(T[:0])))


@pytest.mark.parametrize("first_epoch", [0, 1])
@pytest.mark.parametrize("every", [1, 2])
@pytest.mark.parametrize("held", ["first", "last", "mean"])
@pytest.mark.parametrize("factor", [1, 3])
def test_conventions_by_epoch(first_epoch, every, held, factor):
    plan = plan_of(run={"length": "20 epochs", "steps_per_epoch": 50})
    by_epoch = factor * cosine(np.arange(1000)).reshape(20, 50)
    rates = {"first": by_epoch[:, 0], "last": by_epoch[:, -1], "mean": by_epoch.mean(axis=1)}[held]
    epochs = np.arange(every - 1, 20, every)
    log = Log((epochs + 1) * 50, rates[epochs], epochs=Epochs(epochs + first_epoch, plan.run))
    result = audit(plan["learning_rate"], log)
    assert [finding["factor"] for finding in result.findings] == ([] if factor == 1 else [3])
    assert f"from {first_epoch}, and each row has its epoch's {held} rate" in result.convention
    assert result.convention in result.remarks[0]


@pytest.mark.parametrize(("error", "matches"), [(9e-6, True), (2e-5, False)])
def test_a_mean_gets_1e_5(error, matches):
    plan = plan_of(run={"length": "20 epochs", "steps_per_epoch": 50})
    means = cosine(np.arange(1000)).reshape(20, 50).mean(axis=1)
    means[5] *= 1 + error
    epochs = Epochs(np.arange(20), plan.run)
    log = Log(np.arange(1, 21) * 50, means, rounding=np.zeros(20), epochs=epochs)
    assert audit(plan["learning_rate"], log).match is matches


def test_a_run_that_is_a_whole_epoch_ahead_is_not_taken_to_count_from_0():
    plan = plan_of(run={"length": "20 epochs", "steps_per_epoch": 50})
    numbers = np.arange(1, 21)
    log = Log(numbers * 50, cosine(numbers * 50 + 49), epochs=Epochs(numbers, plan.run))
    assert not audit(plan["learning_rate"], log).match


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0)])
def test_the_numbering_may_shift_across_a_resume(before, after):
    steps = T + np.where(T < 400, before, after)
    result = audit(RATE, Log(steps, cosine(T)))
    assert result.match
    assert "across a resume" in result.convention


@pytest.mark.parametrize("steps", [T, np.arange(24)], ids=["sparse", "short"])
def test_a_skipped_update_is_no_convention(steps):
    skipped_at = steps[len(steps) // 2 + 1]
    log = Log(steps, cosine(steps - (steps >= skipped_at)), rounding=np.zeros(len(steps)))
    [finding] = audit(RATE, log).findings
    assert (finding["kind"], finding["from_step"], finding["lag"]) == ("lag", skipped_at, 1)


def test_an_unfinished_last_line_counts_only_if_it_matches():
    assert audit(RATE, Log(T, cosine(T), ends_in_mid_line=True)).rows == 100
    cut = np.append(cosine(T[:-1]), 3.0018)
    with pytest.warns(UserWarning, match="last line is left out"):
        result = audit(RATE, Log(T, cut, ends_in_mid_line=True))
    assert result.match
    assert result.rows == 99
    assert list(result.left_out.values()) == [1]
    assert not audit(RATE, Log(T, cut)).match


def test_an_unfinished_last_line_hides_no_fault():
    rates = np.append(cosine(T[:-1]), 3.0018)
    rates[50] *= 1.0001
    with pytest.warns(UserWarning, match="last line is left out"):
        result = audit(RATE, Log(T, rates, rounding=np.zeros(100), ends_in_mid_line=True))
    assert result.departure.step == 500


@pytest.mark.parametrize(("drops", "matches"), [(1, True), (3, True), (4, False)])
def test_a_dev_based_log_may_begin_after_as_many_drops_as_had_time(drops, matches):
    steps = np.arange(3500, 6000, 100)
    rates = 0.5**drops * np.where(steps < 5000, 1, 0.5)
    assert audit(build("DevBased", window=1000), Log(steps, rates)).match is matches


def test_coverage():
    assert audit(RATE, Log(T, cosine(T))).coverage.share == 1
    coverage = audit(RATE, Log(T[21:61], cosine(T[21:61]))).coverage
    assert coverage.share == 0.4
    assert coverage.ended_at is None


def test_a_run_that_ended_early():
    rate = plan_of(run={"length": 24}, cls="WarmupCosineDecay", peak=1, warmup=4)["learning_rate"]
    steps = np.arange(1, 9)
    rates = cosine(steps - 1, peak=1, warmup=4, length=24)
    result = audit(rate, Log(steps, rates, stated_length=8, has_ended=True))
    assert result.match
    assert "ended early, at step 8 of 24, with its rate at 95% of the peak" in result.remarks[-1]
    assert audit(RATE, Log(T, cosine(T), has_ended=True)).coverage.ended_at is None


@pytest.mark.parametrize("every", [1, 2])
def test_two_conventions_by_epoch_do_not_add_up_to_excuse_a_lead(every):
    plan = plan_of(run={"length": "20 epochs", "steps_per_epoch": 50})
    numbers = np.arange(every, 13, every)
    log = Log(numbers * 50, cosine((numbers + 1) * 50), epochs=Epochs(numbers, plan.run))
    [finding] = audit(plan["learning_rate"], log).findings
    assert finding["kind"] == "lag"
    assert finding["lag"] < 0


@pytest.mark.parametrize("first", [0, 5])
def test_epochs_from_0_may_have_the_rate_that_follows(first):
    plan = plan_of(run={"length": "20 epochs", "steps_per_epoch": 50})
    numbers = np.arange(first, 13)
    ends = (numbers + 1) * 50
    log = Log(ends, cosine(ends), epochs=Epochs(numbers, plan.run))
    assert audit(plan["learning_rate"], log).match


def test_a_log_with_doubts_neither_matches_nor_departs():
    for factor in (1, 3):
        result = audit(RATE, Log(T, factor * cosine(T), doubts=("the rates are smoothed",)))
        assert (result.verdict, result.match, result.findings) == ("cannot tell", False, [])


def test_a_log_of_only_the_first_step_of_a_warm_up_cannot_tell():
    assert "any peak would match" in audit(RATE, Log(T[:1], cosine(T[:1]))).doubts[0]


def test_two_dev_based_with_no_history_cannot_be_refuted():
    both = build("Product", schedules=[spec("DevBased", window=100), spec("DevBased", window=200)])
    assert audit(both, Log(T, np.ones(len(T)))).match
    assert audit(both, Log(T, np.where(T < 500, 1, 0.5))).verdict == "cannot tell"
