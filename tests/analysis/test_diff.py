"""Comparing two plans."""

import json

import pytest

import lingsched
from lingsched import analysis
from tests.cases import constant, cosine, line, spec
from tests.support import CONFIGS, params


def plan(rate, length=None, **others):
    schedules = {name: params(s) for name, s in {"learning_rate": rate, **others}.items()}
    return lingsched.Plan.Params().Set(run={"length": length}, schedules=schedules).Instantiate()


def test_two_spellings_of_one_curve_are_equal():
    parts = [line((0, 0), (2000, 3)), cosine(10**9 - 2000, 3)]
    a = plan(spec("Piecewise", boundaries=[2000], schedules=parts))
    b = plan(spec("WarmupCosineDecay", peak=3, warmup="2k", length="1B"))
    found = analysis.diff(a, b)
    assert found.equal
    assert found.fields["schedules.learning_rate.warmup"] == (None, "2k")


@pytest.mark.parametrize(("factor", "equal"), [(1 + 5e-10, True), (1 + 2e-9, False)])
def test_the_tolerance_is_relative(factor, equal):
    assert analysis.diff(plan(constant(1e-20)), plan(constant(1e-20 * factor))).equal == equal


def test_a_single_step_in_a_long_run_is_found():
    blip = spec("PiecewiseConstant", boundaries=[123_456_789, 123_456_790], values=[1, 3, 1])
    found = analysis.diff(plan(constant(1), 10**10), plan(blip)).curves["learning_rate"]
    assert vars(found.first) == vars(found.largest) == {"step": 123_456_789, "a": 1, "b": 3}


def test_the_largest_gap_lies_between_breakpoints():
    found = analysis.diff(
        plan(line((0, 0), (10**9, 1))),
        plan(spec("Polynomial", start=(0, 0), limit=(10**9, 1), power=2)),
    ).curves["learning_rate"]
    assert (found.first.step, found.largest.a - found.largest.b) == (1, pytest.approx(0.25))
    assert found.largest.step == pytest.approx(5 * 10**8, abs=100)


def test_a_schedule_that_one_plan_lacks_is_a_difference():
    found = analysis.diff(plan(constant(1)), plan(constant(1), momentum=constant(0.9)))
    assert (found.equal, found.only_in_b) == (False, ["momentum"])


@pytest.mark.parametrize(("until", "code"), [("2001", 0), ("2002", 1), ("8B tokens", 0)])
def test_until_says_whether_a_checkpoint_may_go_on(cli, until, code):
    config, longer = CONFIGS / "llama2_7b.yaml", "run.length=2.1B examples"
    change = ["--set", "run.length=10k", "--set-b", longer, "--format", "json"]
    status, out, _ = cli("diff", config, config, "--until", until, *change)
    assert status == code
    assert json.loads(out)["fields"] == {"run.length": ["10k", "2.1B examples"]}


def test_the_text_names_the_field_and_both_steps(cli):
    config = CONFIGS / "t5.yaml"
    _, out, _ = cli("diff", config, config, "--set-b", "schedules.learning_rate.multiplier=2")
    assert out == (
        "schedules.learning_rate.multiplier: (unset) -> 2\n\nlearning_rate: DIFFERENT\n"
        "  first at step 0: 0.01 -> 0.02\n  largest gap 0.01 at step 0: 0.01 -> 0.02\n"
    )
