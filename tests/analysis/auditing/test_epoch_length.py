"""A log by epochs is audited exactly, although nobody says how long an epoch is."""

import json

import numpy as np
import pytest

EPOCHS = 30
PLAN = """
run: {length: 30 epochs}
schedules:
  learning_rate: {cls: WarmupCosineDecay, peak: 0.1, warmup: WARMUP epochs}
"""
PICKS = {"first": lambda r: r[:, 0], "last": lambda r: r[:, -1], "mean": lambda r: r.mean(axis=1)}


def rates_by_epoch(length, pick, warmup=3, final=0):
    warmup = np.ceil(warmup * length) / length
    time = np.arange(EPOCHS * length) / length
    decay = final + (0.1 - final) * (1 + np.cos(np.pi * (time - warmup) / (EPOCHS - warmup))) / 2
    return PICKS[pick](np.where(time < warmup, 0.1 * time / warmup, decay).reshape(EPOCHS, length))


@pytest.fixture
def audited(cli, write):
    def run(rates, digits=8, warmup=3):
        rows = "".join(f"{epoch},{rate:.{digits - 1}e}\n" for epoch, rate in enumerate(rates))
        plan = write(PLAN.replace("WARMUP", str(warmup)), "plan.yaml")
        log = write("epoch,lr\n" + rows, "log.csv")
        return json.loads(cli("audit", plan, log, "--format", "json")[1])

    return run


@pytest.mark.parametrize("digits", [2, 4, 8])
@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize("length", [2, 7, 19, 20, 23, 55, 391, 1251, 5005, 40_000])
def test_a_correct_run_matches_for_any_length(audited, length, pick, digits):
    assert audited(rates_by_epoch(length, pick), digits)["verdict"] == "matches"


@pytest.mark.parametrize("pick", ["last", "mean"])
def test_the_length_is_named(audited, pick):
    assert "the rates fit one of 55 step(s)" in " ".join(
        audited(rates_by_epoch(55, pick))["remarks"]
    )


@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize("length", [5, 21, 55, 391])
def test_a_warmup_that_ends_in_mid_epoch_is_never_accused(audited, length, pick):
    assert audited(rates_by_epoch(length, pick, warmup=2.5), warmup=2.5)["verdict"] != "departs"


@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize("final", [1e-3, 1e-5, 1e-6])
def test_another_floor_never_matches(audited, final, pick):
    result = audited(rates_by_epoch(391, pick, final=final))
    assert result["verdict"] != "matches"
    assert result["findings"] or "--set run.steps_per_epoch" in result["doubts"][0]


def test_a_field_is_named_exactly_from_first_rates(audited):
    [finding] = audited(rates_by_epoch(391, "first", final=1e-5))["findings"]
    assert finding["overrides"] == ["schedules.learning_rate.final=1e-05"]


@pytest.mark.parametrize("pick", PICKS)
def test_a_factor_is_found_with_no_lag_beside_it(audited, pick):
    [finding] = audited(rates_by_epoch(391, pick) / 2)["findings"]
    assert finding["factor"] == 0.5
