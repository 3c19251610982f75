"""Holding a log against its plan."""

import numpy as np
import pytest

from lingsched.analysis import Log, audit
from tests.analysis.auditing.simulated import simulate
from tests.cases import line, spec
from tests.support import build, params

PLAN = build("WarmupCosineDecay", peak=1e-3, warmup=500, final=1e-5, length=10_000)
T = np.arange(0, 10_000, 50)  # The steps that are logged.


def found(rates, steps=T, plan=PLAN):
    """The findings for a log, without their explanations. The rates may be text."""
    result = audit(plan, Log(steps, np.asarray(rates, float)))
    assert result.match == (result.findings == [])
    assert result.match == (result.departure is None)
    return [
        {key: value for key, value in finding.items() if key != "explanation"}
        for finding in result.findings
    ]


def kinds(findings):
    return [finding["kind"] for finding in findings]


@pytest.mark.slow
def test_200_simulated_runs():
    visible = 0
    diagnosed = 0
    for seed in range(200):
        run = simulate(seed)
        result = audit(run.schedule, run.log)
        found_kinds = set(kinds(result.findings))
        if run.fault is None:
            assert found_kinds == set(), f"seed {seed}"
        if run.is_visible:
            assert result.verdict == "departs", f"seed {seed}"
            visible += 1
            if found_kinds == {run.fault}:
                diagnosed += 1
    assert visible > 120
    assert diagnosed >= 0.95 * visible


@pytest.mark.parametrize("form", ["{:.2e}", "{:.1e}", "{:.6f}", "{:.5f}", "{!r}"])
def test_rounding_and_numbering_from_1_are_allowed_for(form):
    rates = [form.format(PLAN(step)) for step in T.tolist()]
    assert found(rates) == []
    assert found(rates, steps=T + 1) == []


def test_numbering_from_1_is_remarked_on():
    assert "trails by exactly 1 step" in audit(PLAN, Log(T + 1, PLAN(T))).remarks[0]
    assert audit(PLAN, Log(T, PLAN(T))).remarks == []


def test_round_values_are_not_taken_for_rounding():
    drops = build("PiecewiseConstant", boundaries=[5000], values=[0.32, 0.032])
    assert found(np.where(T < 5000, 0.3, 0.03), plan=drops)[0]["kind"] == "scale"


# The rate at step 0 is 0 however it is scaled or slowed, so most faults first show at step 50.
@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        (PLAN(T + 1), [{"kind": "lag", "from_step": 0, "lag": -1}]),
        (PLAN(np.maximum(T - 20, 0)), [{"kind": "lag", "from_step": 50, "lag": 20}]),
        (8 * PLAN(T), [{"kind": "scale", "from_step": 50, "factor": 8}]),
        (
            PLAN(T) / np.where(T < 4000, 1, 3),
            [{"kind": "scale", "from_step": 4000, "factor": 1 / 3}],
        ),
        (PLAN(4 * T), [{"kind": "pace", "from_step": 50, "speed": 4}]),
        (PLAN(T // 391), [{"kind": "pace", "from_step": 50, "speed": 1 / 391}]),
        (PLAN(1.5 * T), [{"kind": "pace", "from_step": 50, "speed": 1.5}]),
        (PLAN(T % 4010), [{"kind": "restart", "from_step": step} for step in (4010, 8020)]),
        (PLAN(np.minimum(T, 6020)), [{"kind": "frozen", "from_step": 6050, "rate": PLAN(6020)}]),
        (np.full(len(T), 1e-3), [{"kind": "frozen", "from_step": 0, "rate": 1e-3}]),
    ],
)
def test_each_fault_has_its_kind_and_its_numbers(rates, expected):
    assert found(rates) == expected


def test_a_log_that_begins_with_the_restart():
    assert found(PLAN(T[:60]), T[:60] + 4000) == [{"kind": "restart", "from_step": 4000}]


def test_a_dense_log_with_a_small_lag_is_no_restart():
    steps = np.arange(1000)
    assert kinds(found(PLAN(np.maximum(steps - 2, 0)), steps)) == ["lag"]


@pytest.mark.parametrize("digits", [3, 17])
@pytest.mark.parametrize(
    "rates",
    [
        build("WarmupStableDecay", peak=1e-3, warmup=500, decay=9500, length=10_000)(T),
        PLAN(T) * np.random.default_rng(0).uniform(0.9, 1.1, len(T)),
        np.where(T == 3000, 1e-4, PLAN(T)),
        np.where(T[-1] == T, 5e-4, PLAN(T)),
        np.where(T >= 3000, np.nan, PLAN(T)),
    ],
    ids=["shape", "noise", "spike", "last row", "nan"],
)
def test_it_does_not_guess(rates, digits):
    rounded = [f"{rate:.{digits}g}" for rate in rates]
    assert kinds(found(rounded)) == ["unexplained"]


@pytest.mark.parametrize(
    ("drops", "factor", "matches"),
    [
        ([2000, 5000], 0.5, True),
        ([2000, 2500], 0.5, False),  # Less than a window apart.
        ([2000], 0.4, False),  # DevBased's `decay` is 0.5.
        ([0], 0.5, False),  # Before the first window has passed.
    ],
)
def test_drops_without_a_history_must_be_ones_that_the_rule_allows(drops, factor, matches):
    warm = line((0, 0), (500, 1))
    plan = build("Product", schedules=[warm, spec("DevBased", window=1000)])
    drops_so_far = np.searchsorted(drops, T, side="right")
    rates = params(warm).Instantiate()(T) * factor**drops_so_far
    findings = found(rates, plan=plan)
    if matches:
        assert findings == []
    else:
        assert findings != []
