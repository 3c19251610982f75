"""Rounding accuses no correct run, and excuses no faulty one."""

import numpy as np
import pytest

from lingsched.analysis import Log, audit, read_log
from lingsched.logs import rounding
from tests.analysis.auditing.formulas import T, cosine, plan_of

RATE = plan_of()["learning_rate"]


def written(write, texts):
    rows = "".join(f"{step},{text}\n" for step, text in zip(T, texts, strict=True))
    return read_log(write(f"step,lr\n{rows}", "log.csv"))


def as_float32(write, rates, form):
    stored = np.array(rates, np.float32).tolist()
    if form != "binary":
        return written(write, map(form.format, stored))
    bounds, _, possible = rounding.of_binary(np.array(stored))
    return Log(T, np.array(stored), bounds, possible_rounding=np.maximum(bounds, possible))


@pytest.mark.parametrize("form", ["binary", "{!r}", "{:.10g}", "{:.12e}"])
@pytest.mark.parametrize("first_form", ["{:.5f}", "{:.6f}", "{:.9f}", "{:.3g}"])
def test_rates_that_were_rounded_before_they_became_float32(write, first_form, form):
    rates = np.array([float(first_form.format(rate)) for rate in cosine(T)])
    assert audit(RATE, as_float32(write, rates, form)).match
    rates = np.array([float(first_form.format(rate)) for rate in 2 * cosine(T)])
    assert audit(RATE, as_float32(write, rates, form)).findings[0]["factor"] == 2


@pytest.mark.parametrize("form", ["binary", "{!r}", "float64"])
@pytest.mark.parametrize("decay", [100, 200])
def test_round_values_depart_from_a_peak_that_is_4_percent_off(write, form, decay):
    rates = np.interp(T, [0, 100, 1000 - decay, 1000], [0, 1e-3, 1e-3, 0]).round(10).tolist()
    log = written(write, rates) if form == "float64" else as_float32(write, rates, form)
    plan = plan_of(cls="WarmupStableDecay", peak=1.04e-3, warmup=100, decay=decay)
    assert not audit(plan["learning_rate"], log).match


@pytest.mark.parametrize("peak", [1e-3, 5e-5, 0.1])
def test_a_round_constant_departs_from_one_that_is_4_percent_off(write, peak):
    rate = plan_of(cls="Constant", value=1.04 * peak)["learning_rate"]
    assert not audit(rate, written(write, [peak] * len(T))).match


@pytest.mark.parametrize("form", ["{:.4f}", "{:.5f}", "{:.6f}", "{:.3g}", "{:.2e}"])
@pytest.mark.parametrize("peak", [6.25e-5, 1.25e-4, 3.75e-4, 1.125e-3, 0.03125])
@pytest.mark.parametrize("drop", [1, 0.5, 0.1])
def test_no_correct_log_of_a_few_levels_is_accused(write, form, peak, drop):
    levels = [peak, peak * drop, peak * drop**2]
    plan = plan_of(cls="PiecewiseConstant", boundaries=[300, 600], values=levels)
    log = written(write, map(form.format, np.repeat(levels, [30, 30, 40])))
    assert audit(plan["learning_rate"], log).verdict != "departs"


def test_a_log_that_matches_only_as_rounded_gets_a_remark(write):
    log = written(write, ["0.00013"] * len(T))
    result = audit(plan_of(cls="Constant", value=1.25e-4)["learning_rate"], log)
    assert "They match as rounded, by up to 5e-06" in result.remarks[-1]
    assert not audit(plan_of(cls="Constant", value=1.2e-4)["learning_rate"], log).match


def test_a_log_that_is_rounded_to_nothing_cannot_tell(write):
    result = audit(RATE, written(write, ["0.00"] * len(T)))
    assert (result.verdict, result.match, result.departure) == ("cannot tell", False, None)
    assert "twice the plan would match too" in result.doubts[0]
    rate = plan_of(cls="Constant", value=0)["learning_rate"]
    assert audit(rate, written(write, ["0.00"] * len(T))).match


@pytest.mark.parametrize("form", ["{!r}", "{:.6e}", "{:.6f}"])
@pytest.mark.parametrize("zero", ["0.00", "0.000"])
def test_a_short_zero_after_longer_numbers_is_no_rounding(write, form, zero):
    texts = [form.format(rate) for rate in cosine(T[:60]).tolist()] + [zero] * 40
    assert audit(RATE, written(write, texts)).departure.step == 600
