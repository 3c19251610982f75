"""Naming the wrong field, and two faults in one run."""

import numpy as np
import pytest

from lingsched.analysis import Log, audit
from lingsched.logs import Epochs
from tests.analysis.auditing.formulas import T, cosine, plan_of

RATE = "schedules.learning_rate"
STEPS = {"cls": "PiecewiseConstant", "boundaries": [300, 600], "values": [0.1, 0.01, 0.001]}
DECAY = {"cls": "ExponentialDecay", "initial": 0.1, "rate": 0.9, "every": 50, "final": 0.005}
SHARE = {"cls": "WarmupCosineDecay", "peak": 1e-3, "warmup": "10%"}
TRAPEZOID = {"cls": "WarmupStableDecay", "peak": 1e-3, "warmup": 100, "decay": 400}


def logged(rates, digits=17, steps=T):
    return Log(steps, np.array([float(f"{rate:.{digits}g}") for rate in rates]))


def findings(log, **fields):
    plan = plan_of(**fields)
    return audit(plan["learning_rate"], log, plan=plan).findings


@pytest.mark.parametrize(("digits", "numbered_from"), [(4, 0), (17, 1)])
@pytest.mark.parametrize(
    ("fields", "rates", "override"),
    [
        ({}, cosine(T, warmup=200), f"{RATE}.warmup=200"),
        ({}, cosine(T, warmup=37), f"{RATE}.warmup=37"),
        ({}, cosine(T, length=1200), "run.length=1200"),
        ({}, cosine(T, final=1e-4), f"{RATE}.final=0.0001"),
        (SHARE, cosine(T, warmup=250), f"{RATE}.warmup=25%"),
        (SHARE | {"final": 1e-4}, cosine(T, peak=3e-3, final=1e-4), f"{RATE}.peak=0.003"),
        (STEPS, np.select([T < 200, T < 600], [0.1, 0.01], 1e-3), f"{RATE}.boundaries[0]=200"),
        (STEPS, np.select([T < 300, T < 600], [0.1, 0.03], 1e-3), f"{RATE}.values[1]=0.03"),
        (DECAY, 0.1 * 0.9 ** (T // 50), f"{RATE}.staircase=true"),
        (TRAPEZOID, np.interp(T, [0, 100, 800, 1000], [0, 1e-3, 1e-3, 0]), f"{RATE}.decay=200"),
    ],
)
def test_it_names_the_field_and_the_override_mends_it(
    fields, rates, override, digits, numbered_from
):
    log = logged(rates, digits, T + numbered_from)
    [finding] = findings(log, **fields)
    assert finding["kind"] == "field"
    assert finding["overrides"] == [override]
    for overrides in [finding["overrides"], *finding["alternatives"]]:
        assert audit(plan_of(overrides, **fields)["learning_rate"], log).match


@pytest.mark.parametrize(
    ("fields", "rates", "kind", "override"),
    [
        (SHARE, cosine(T, warmup=150, length=1500), "pace", "run.length=1500"),
        (DECAY, np.maximum(0.1 * 0.9 ** (T / 50), 0.03), "frozen", f"{RATE}.final=0.03"),
    ],
)
def test_a_field_that_fits_as_well_as_a_released_kind_gets_a_remark(fields, rates, kind, override):
    plan = plan_of(**fields)
    result = audit(plan["learning_rate"], logged(rates), plan=plan)
    assert [finding["kind"] for finding in result.findings] == [kind]
    assert result.remarks == [f"the log would also match with --set {override}"]


def test_a_rate_of_decay():
    fields = DECAY | {"staircase": True}
    [finding] = findings(logged(0.1 * 0.93 ** (T // 50)), **fields)
    assert finding["overrides"] == [f"{RATE}.rate=0.93"]


def test_it_says_that_several_fields_fit():
    [finding] = findings(logged(cosine(T, length=1200)))
    assert finding["alternatives"] == [[f"{RATE}.length=1200"]]
    assert f"{RATE}.length=1200" in finding["explanation"]


def test_a_schedule_with_no_plan():
    [finding] = audit(plan_of()["learning_rate"], logged(cosine(T, length=1200))).findings
    assert finding["overrides"] == [f"{RATE}.length=1200"]


def test_a_period_and_an_entry_far_down_a_list():
    waves = {"cls": "Cosine", "total_steps": 100, "cyclical": True, "final_value": 0.1}
    steps = np.arange(0, 5000, 7)
    rates = cosine(steps % 1130, peak=1, warmup=1e-9, length=1130, final=0.1)
    [finding] = findings(logged(np.where(steps % 1130, rates, 1), steps=steps), **waves)
    assert finding["overrides"] == [f"{RATE}.total_steps=1130"]

    values = np.linspace(1, 0.1, 25).round(4)
    table = {**STEPS, "boundaries": list(range(40, 1000, 40)), "values": values.tolist()}
    [finding] = findings(logged(np.where(T // 40 == 17, 2, values[T // 40])), **table)
    assert finding["overrides"] == [f"{RATE}.values[17]=2"]


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        (2 * cosine(T), {"kind": "scale", "factor": 2}),
        (cosine(4 * T, climbs=True), {"kind": "pace", "speed": 4}),
        (cosine(np.where(T <= 400, T, T - 400)), {"kind": "restart", "from_step": 400}),
    ],
)
def test_the_released_kinds_come_first(rates, expected):
    [finding] = findings(logged(rates))
    assert expected.items() <= finding.items()


@pytest.mark.parametrize("digits", [4, 17])
@pytest.mark.parametrize(
    ("rates", "kinds"),
    [
        (8 * cosine(T % 600), ["scale", "restart"]),
        (8 * cosine(2 * T), ["scale", "pace"]),
        (cosine(T - 3) / 4, ["scale", "lag"]),
        (cosine(np.minimum(T, 800) % 500), ["restart", "frozen"]),
        (cosine(T % 600, warmup=200), ["field", "restart"]),
        (cosine(T, warmup=200, final=1e-4), ["field", "field"]),
    ],
)
def test_two_faults(rates, kinds, digits):
    log = logged(rates, digits)
    found = findings(log)
    assert [finding["kind"] for finding in found] == kinds
    if kinds == ["field", "field"]:
        assert audit(plan_of(found[0]["overrides"])["learning_rate"], log).match


@pytest.mark.parametrize("seed", range(6))
def test_noise_and_spikes_are_never_explained(seed):
    rng = np.random.default_rng(seed)
    rates = cosine(T, warmup=rng.choice([100, 200])) * rng.choice([1, 8])
    if seed % 2:
        rates *= rng.uniform(0.97, 1.03, len(T))
    else:
        rates[rng.integers(1, 95)] *= 1.5
    assert [finding["kind"] for finding in findings(logged(rates, 4))] == ["unexplained"]


def test_one_field_beats_many_lags():
    line = {"cls": "WarmupStableDecay", "peak": 1e-3, "warmup": 100, "decay": 900}
    [finding] = findings(logged(np.interp(T, [0, 100, 1000], [0, 1e-3, 1e-4])), **line)
    assert finding["overrides"] == [f"{RATE}.final=0.0001"]


def test_a_field_is_found_from_the_means_of_long_epochs():
    plan = plan_of(
        run={"length": 10_000, "steps_per_epoch": 500}, cls="WarmupCosineDecay", peak=1, warmup=700
    )
    rates = cosine(np.arange(10_000), peak=1, warmup=1234, length=10_000)
    epochs = Epochs(np.arange(20), plan.run)
    log = Log(np.arange(1, 21) * 500, rates.reshape(20, 500).mean(axis=1), epochs=epochs)
    [finding] = audit(plan["learning_rate"], log).findings
    assert finding["overrides"] == [f"{RATE}.warmup=1234"]
