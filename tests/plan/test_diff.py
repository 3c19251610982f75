"""Comparing two plans."""

import pytest

import lingsched
from lingsched import analysis
from tests.cases import constant, cosine, line, spec
from tests.support import params


def plan(rate, length=None, **others):
    specs = {"learning_rate": rate, **others}
    schedules = {name: params(each) for name, each in specs.items()}
    return lingsched.Plan.Params().Set(run={"length": length}, schedules=schedules).Instantiate()


def test_two_configs_of_one_curve_are_equal():
    parts = [line((0, 0), (2000, 3)), cosine(10**9 - 2000, 3)]
    a = plan(spec("Piecewise", boundaries=[2000], schedules=parts))
    b = plan(spec("WarmupCosineDecay", peak=3, warmup="2k", length="1B"))
    found = analysis.diff(a, b)
    assert found.equal
    assert found.fields["schedules.learning_rate.warmup"] == (None, "2k")


@pytest.mark.parametrize(("factor", "equal"), [(1 + 5e-10, True), (1 + 2e-9, False)])
def test_the_tolerance_is_relative(factor, equal):
    found = analysis.diff(plan(constant(1e-20)), plan(constant(1e-20 * factor)))
    assert found.equal == equal


def test_a_single_step_in_a_long_run_is_found():
    blip = spec("PiecewiseConstant", boundaries=[123_456_789, 123_456_790], values=[1, 3, 1])
    found = analysis.diff(plan(constant(1), 10**10), plan(blip)).curves["learning_rate"]
    assert vars(found.first) == {"step": 123_456_789, "a": 1, "b": 3}
    assert found.largest == found.first


def test_the_largest_gap_lies_between_breakpoints():
    straight = plan(line((0, 0), (10**9, 1)))
    square = plan(spec("Polynomial", start=(0, 0), limit=(10**9, 1), power=2))
    found = analysis.diff(straight, square).curves["learning_rate"]
    assert found.first.step == 1
    # x - x**2 is highest at x = 1/2, where it is 1/4.
    assert found.largest.a - found.largest.b == pytest.approx(0.25)
    assert found.largest.step == pytest.approx(5 * 10**8, abs=100)


def test_a_schedule_that_one_plan_lacks_is_a_difference():
    found = analysis.diff(plan(constant(1)), plan(constant(1), momentum=constant(0.9)))
    assert found.equal is False
    assert found.only_in_b == ["momentum"]
