"""Against values that the real Praxis gave, and values worked out from its formulas."""

import re

import numpy as np
import pytest

import lingsched
from lingsched import ConfigError, analysis
from lingsched.converters import from_praxis
from lingsched.converters.praxis import PRAXIS
from tests.support import ONE_MODE_EACH, evaluate, recorded

RECORDING = recorded("praxis.json")
STEPS = RECORDING["steps"]
every_case = pytest.mark.parametrize("case", RECORDING["cases"], ids=lambda case: case["name"])


def assert_matches(actual, case):
    """The recorded values carry Praxis's own float32 rounding."""
    expected = np.array(case["values"])
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6 * np.abs(expected).max())


def spec(name, **kwargs):
    return {"name": name, "kwargs": kwargs}


@every_case
@pytest.mark.parametrize("mode", [*ONE_MODE_EACH, "tf-function", "tf-xla", "jax-jit"])
def test_recorded_values_match(case, mode):
    s = from_praxis(case["name"], **case["fields"]).Instantiate()
    assert_matches(evaluate(s, STEPS, mode), case)


@every_case
def test_the_result_saves_loads_and_lints(case, tmp_path):
    lingsched.save(from_praxis(case["name"], **case["fields"]), tmp_path / "plan.yaml")
    plan = lingsched.load(tmp_path / "plan.yaml").Instantiate()
    assert_matches(plan["learning_rate"](STEPS), case)
    assert [found for found in analysis.lint(plan) if found.severity == "error"] == []


def test_all_17_schedules_are_covered():
    in_recording = {case["name"] for case in RECORDING["cases"]}
    assert set(PRAXIS) == in_recording | {"PiecewiseSchedule", "CycleSchedule"}
    assert len(PRAXIS) == 17


RAMP = spec("Linear", start=(0, 0), limit=(20, 1))
DECAY = {"warmup_steps": 10, "decay_start": 20, "decay_end": 120, "max": 2}


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        # The defaults.
        (spec("Constant"), {0: 1}),
        (spec("Polynomial"), {0: 1, 1: 1}),
        (spec("Exponential"), {0: 1, 1: 0.5}),
        (spec("DelayedCosine"), {0: 1, 1: 0.5}),
        (spec("Cosine", total_steps=4), {0: 1, 2: 0.5, 9: 0}),
        (spec("Transformer"), {3999: (512 * 4000) ** -0.5}),
        (spec("SqrtDecay"), {0: 0.01, 40_000: 0.005}),
        (spec("LinearRampupSqrtDecay"), {0: 1 / 4000, 16_000: 0.5}),
        (spec("ContinuousSchedule"), {400_000: 1, 500_000: 0.5, 10**7: 0.01}),
        # Halfway through, a square has fallen by a quarter. In optax it falls by three quarters.
        (spec("LinearRampupPolynomialDecay", **DECAY, power=2, min_ratio=0), {15: 2, 70: 1.5}),
        (spec("Linear", start=(0, 0), limit=(10, 1), power=2), {5: 0.25}),
        (spec("LinearRampupCosineDecay", **DECAY, start_step=5), {4: 1, 5: 0, 15: 2, 75: 1.01}),
        (spec("LinearRampupExponentialDecay", decay_end=10, max=2), {0: 2, 5: 0.2, 11: 0.02}),
        (spec("LinearRampupExponentialDecay", **{**DECAY, "warmup_steps": 2.5}), {2: 1.6, 3: 2}),
        (spec("Transformer", warmup_steps=2, worker_replicas=2, model_dim=1), {0: 0.125, 3: 0.5}),
        (spec("LinearRampupPiecewiseConstant", boundaries=[4], values=[2]), {1: 0.5, 9: 2}),
        (spec("PiecewiseConstant", boundaries=[], values=[3]), {0: 3}),
        # Praxis applies these zeros as they are written, or never reaches them.
        (spec("PiecewiseConstant", boundaries=[5, 9], values=[1, 0, 2]), {4: 1, 5: 0, 9: 2}),
        (spec("PiecewiseConstant", boundaries=[0, 9], values=[0, 1, 0]), {0: 1, 9: 0}),
        # A piece counts from its boundary, and a part of a cycle gets the absolute step.
        (spec("PiecewiseSchedule", boundaries=[10], schedules=[RAMP, RAMP]), {9: 0.45, 12: 0.1}),
        (
            spec("CycleSchedule", schedules=[RAMP, spec("Constant", value=7)], steps=[4, 6]),
            {3: 0.15, 4: 7, 9: 7, 10: 0.5, 14: 7},
        ),
        (
            spec(
                "PiecewiseSchedule",
                boundaries=[100],
                schedules=[
                    from_praxis("Constant", value=3),
                    spec("CycleSchedule", schedules=[RAMP, spec("Constant")], steps=[4, 3]),
                ],
            ),
            {99: 3, 100: 0, 104: 1, 108: 0.4},
        ),
    ],
    ids=lambda value: value.get("name", ""),
)
@pytest.mark.parametrize("mode", ["python", "tf-eager", "jax-jit"])
def test_what_the_recording_lacks(call, expected, mode, tmp_path):
    lingsched.save(from_praxis(call["name"], **call["kwargs"]), tmp_path / "plan.yaml")
    s = lingsched.load(tmp_path / "plan.yaml").Instantiate()["learning_rate"]
    np.testing.assert_allclose(evaluate(s, [*expected], mode), [*expected.values()], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (spec("LinearRampupCosine"), "did you mean LinearRampupCosineDecay?"),
        (
            spec("SqrtDecay", warmup_steps=5),
            "takes (decay_start=10000, multiplier=1.0, offset=0.0)",
        ),
        (spec("Cosine"), "total_steps must be above 0, got 0"),
        (spec("Linear", start=(5, 0), limit=(5, 1)), "limit[0] must be above start[0] (5)"),
        (spec("DelayedCosine", start=(1, 1)), "limit[0] must be above start[0] (1)"),
        (spec("LinearRampupCosineDecay", decay_end=9), "max must be above 0"),
        (
            spec("LinearRampupCosineDecay", warmup_steps=5, decay_end=9, max=1),
            "decay_start must be at least warmup_steps (5), got 0",
        ),
        (spec("LinearRampupPolynomialDecay", max=1), "decay_end must be above decay_start (0)"),
        (spec("LinearRampupExponentialDecay", **DECAY, min_ratio=0), "min_ratio must be above 0"),
        (
            spec("PiecewiseConstant", boundaries=[10, 20], values=[0, 1, 2]),
            "values[0] is 0, but Praxis skips a value that is not above 0, and applies 1 there",
        ),
        (spec("PiecewiseConstant", boundaries=[10], values=[-1, 2]), "and applies 0 there"),
        (spec("PiecewiseConstant", boundaries=[9.5], values=[0, 2]), "must be a whole number"),
        (
            spec("LinearRampupPiecewiseConstant", boundaries=[1, 2, 3, 4], values=[4, 0, 2, 1]),
            "values[1] is 0, but Praxis skips",
        ),
        (spec("LinearRampupPiecewiseConstant", boundaries=[], values=[]), "at least one entry"),
        (spec("LinearRampupPiecewiseConstant", boundaries=[9, 5], values=[1, 2]), "increasing"),
        (spec("PiecewiseSchedule", boundaries=[5], schedules=[RAMP]), "one more entry than"),
        (spec("CycleSchedule", schedules=["Cosine"], steps=[5]), "schedules[0] must be a mapping"),
        (
            spec("CycleSchedule", schedules=[RAMP, spec("Cosine")], steps=[5, 5]),
            "schedules[1].total_steps must be above 0",
        ),
    ],
)
def test_errors_say_what_is_expected(call, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        from_praxis(call["name"], **call["kwargs"])
