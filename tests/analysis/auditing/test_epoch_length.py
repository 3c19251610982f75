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


@pytest.mark.parametrize("digits", [2, 8])
@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize("length", [2, 23, 249, 250, 391, 40_000])
def test_a_correct_run_matches_for_any_length(audited, length, pick, digits):
    assert audited(rates_by_epoch(length, pick), digits)["verdict"] == "matches"


@pytest.mark.parametrize("pick", ["last", "mean"])
def test_the_length_is_named(audited, pick):
    assert "counted as 8 steps" in " ".join(audited(rates_by_epoch(8, pick))["remarks"])


@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize(("length", "warmup"), [(11, 2.5), (50, 0.25), (391, 0.9), (257, 0.03)])
def test_a_warmup_that_ends_in_mid_epoch_matches(audited, length, warmup, pick):
    assert audited(rates_by_epoch(length, pick, warmup), warmup=warmup)["verdict"] == "matches"


@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize("final", [1e-3, 1e-5])
def test_another_floor_departs(audited, final, pick):
    assert audited(rates_by_epoch(391, pick, final=final))["verdict"] == "departs"


def test_a_field_is_named_exactly_from_first_rates(audited):
    [finding] = audited(rates_by_epoch(391, "first", final=1e-5))["findings"]
    assert finding["overrides"] == ["schedules.learning_rate.final=1e-05"]


@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize("length", [8, 391])
def test_a_factor_is_found_with_no_lag_beside_it(audited, length, pick):
    [finding] = audited(rates_by_epoch(length, pick) / 2)["findings"]
    assert finding["factor"] == 0.5


@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize("length", [8, 391])
def test_a_restart_is_found_at_its_epoch(audited, length, pick):
    rates = rates_by_epoch(length, pick)
    [finding] = audited(np.append(rates[:20], rates[:10]))["findings"]
    assert finding["kind"] == "restart"


@pytest.mark.parametrize("pick", PICKS)
def test_an_infinite_rate_departs_at_its_epoch(audited, pick):
    rates = rates_by_epoch(391, pick)
    rates[5] = np.inf
    assert audited(rates)["departure"]["step"] // 1000 == 5


@pytest.mark.parametrize("pick", PICKS)
def test_a_warmup_that_only_a_very_short_epoch_would_round_to_is_no_match(audited, pick):
    result = audited(rates_by_epoch(500, pick, warmup=1), warmup=0.6)
    assert result["verdict"] != "matches"
    assert "--set run.steps_per_epoch" in " ".join(result["doubts"] + result["remarks"])


@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize("length", [20, 49, 98])
def test_another_warmup_is_named_although_it_hides_the_length(audited, length, pick):
    [finding] = audited(rates_by_epoch(length, pick, warmup=6))["findings"]
    assert finding["overrides"] == ["schedules.learning_rate.warmup=6 epochs"]


@pytest.mark.parametrize(
    ("rates", "cut", "code", "warning_count"),
    [
        (rates_by_epoch(8, "last"), "", 0, 0),
        (rates_by_epoch(150, "mean"), "", 0, 0),
        (rates_by_epoch(391, "first"), "e-04", 0, 1),
        (rates_by_epoch(391, "first", final=1e-4), "e-04", 1, 1),
    ],
)
def test_an_unfinished_last_line_widens_no_tolerance(cli, write, rates, cut, code, warning_count):
    rows = "\n".join(f"{epoch},{rate:.7e}" for epoch, rate in enumerate(rates))
    log = write("epoch,lr\n" + rows.removesuffix(cut), "log.csv")
    result, _, err = cli("audit", write(PLAN.replace("WARMUP", "3"), "plan.yaml"), log)
    assert (result, err.count("the last line is left out")) == (code, warning_count)
