"""`Held` and `Paced`, against a plain count of what each update consumes."""

import pickle
from itertools import accumulate

import pytest

import lingsched
from lingsched import ConfigError, Run, analysis
from tests import oracle
from tests.cases import NOAM, constant, cosine, line, spec
from tests.support import FLOAT64_MODES, MODES, assert_close, evaluate, params

# Twelve sizes, so that a framework gathers the constants of the stretches.
RAMP = {"start": 16, "increment": 16, "over": 110}
RUN = Run(length=3000, batch_size=192, batch_ramp=RAMP, tokens_per_example=2048)
SIZES = [min(192, 16 * (1 + step // 10)) for step in range(3000)]
EXAMPLES = [0, *accumulate(SIZES)]
STEPS = [*range(125), *range(125, 2990, 37), *range(2990, 3001)]

IN_TOKENS = [
    spec("WarmupCosineDecay", peak=6e-4, warmup=9_000_001, length=EXAMPLES[-1] * 2048),
    spec("Product", schedules=[line((0, 0), (10**7, 1)), cosine(EXAMPLES[-1] * 2048 + 5)]),
    spec("PiecewiseConstantSchedule", boundaries=[32768, 32769, 10**8], values=[1, 2, 3, 4]),
    spec("PiecewiseSchedule", boundaries=[10**6], schedules=[constant(1), NOAM]),
    spec("InverseTimeDecay", rate=1, every=10**6, power=0.5),
]


def paced(child, unit="tokens", run=RUN):
    return params(spec("Paced", schedule=child, unit=unit)).Instantiate(run=run)


def findings(schedule, **run):
    plan = lingsched.from_dict({"run": run, "schedules": {"learning_rate": schedule}})
    return [(each.code, each.field) for each in analysis.lint(plan.Instantiate())]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("child", IN_TOKENS, ids=lambda child: child["cls"])
def test_the_child_sees_the_tokens_before_each_update(child, mode):
    expected = [float(oracle.value(child, EXAMPLES[step] * 2048)) for step in STEPS]
    actual = evaluate(paced(child), STEPS, mode)
    assert_close(actual, expected, STEPS, rtol=1e-9 if mode in FLOAT64_MODES else 1e-5)


def test_amounts_and_percentages_are_not_rounded_to_steps():
    child = spec("WarmupStableDecay", peak=1, warmup="1001 examples", decay="10%")
    total = EXAMPLES[-1]
    expected = [min(done / 1001, 1, (total - done) / (total / 10)) for done in EXAMPLES]
    for unit in ("tokens", "examples"):
        assert paced(child, unit)(range(3001)) == pytest.approx(expected, rel=1e-9)


def test_paced_as_a_later_part_counts_from_its_own_start():
    later = spec("Paced", schedule=line((0, 0), (1000, 1000)), unit="examples")
    s = params(spec("PiecewiseSchedule", boundaries=[15], schedules=[constant(7), later]))
    s = pickle.loads(pickle.dumps(s.Instantiate(run=RUN)))
    assert s([14, 15, 20, 21]) == pytest.approx([7, 0, 5 * 32, 5 * 32 + 48])


def test_paced_rejects_amounts_that_it_cannot_convert():
    with pytest.raises(ConfigError, match=r"^unit: counting tokens needs run.batch_size"):
        paced(NOAM, run=None)
    with pytest.raises(ConfigError, match=r"^schedule.limit\[0\] is in steps, and is inside Paced"):
        paced(line((0, 0), ("100 steps", 1)))
    cycle = spec("CycleSchedule", steps=[50], pass_absolute_step=False)
    with pytest.raises(ConfigError, match="Put the cycle inside Paced"):
        params(cycle | {"schedules": [spec("Paced", schedule=NOAM)]}).Instantiate(run=RUN)


def test_lint_sees_through_paced():
    def found(length):
        child = spec(
            "PiecewiseSchedule",
            boundaries=[100],
            schedules=[line((0, 0), (100, 1)), cosine(length)],
        )
        outer = spec("Paced", schedule=child, unit="examples")
        return findings(outer, length=3000, batch_size=192, batch_ramp=RAMP)

    assert found(EXAMPLES[-1] - 100) == []
    [(code, field)] = found(2 * EXAMPLES[-1])
    assert code == "decay-cut-short"
    assert field == "schedules.learning_rate.schedule.schedules[1].total_steps"


def test_a_fractional_epoch_does_not_drift():
    held = spec("Held", schedule=line((0, 0), (1000, 1000)), every="1 epoch")
    s = params(held).Instantiate(run=Run(batch_size=4, examples_per_epoch=10))
    assert s(range(11)) == pytest.approx([0, 0, 0, 3, 3, 5, 5, 5, 8, 8, 10])


def test_lint_reports_no_jump_for_the_stairs_of_a_held_warm_up():
    def found(peak):
        parts = [line((0, 0.1), (50, 1)), cosine(50, first=peak)]
        child = spec("PiecewiseSchedule", boundaries=[50], schedules=parts)
        return [code for code, _ in findings(spec("Held", schedule=child, every=10), length=100)]

    assert found(peak=1) == []
    assert found(peak=2) == ["jump"]


def test_paced_counts_an_epoch_that_is_given_in_steps():
    inner = {"cls": "Linear", "start": [0, 0], "limit": ["1 epoch", 1]}
    p = params({"cls": "Paced", "schedule": inner, "unit": "examples"})
    assert p.Instantiate(run=Run(batch_size=10, steps_per_epoch=100))(25) == 0.25
