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


def sgd(rate=None, run=None, schedules=None, **section):
    config = {
        "run": {"length": 100, **(run or {})},
        "schedules": {"learning_rate": rate or {"cls": "Constant"}, **(schedules or {})},
        "optimizer": {"name": "sgd", **section},
    }
    return lingsched.from_dict(config).Instantiate()


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        ({"name": "adam"}, {"name": ("sgd", "adam")}),
        ({"momentum": 0.5}, {"momentum": (0, 0.5)}),
        ({"clip_norm": 1}, {"clip_norm": (None, 1)}),
        ({"accumulate": 4}, {"accumulate": (1, 4)}),
        ({"exclude": "bias"}, {"exclude": ([], ["bias"])}),
        ({"groups": [{"match": "w", "weight_decay": 1}]}, {"groups[0].weight_decay": (0, 1)}),
        (
            {"groups": [{"match": "w", "name": "lars", "momentum": 0}]},
            {"groups[0].name": ("sgd", "lars")},
        ),
        ({"momentum": 0, "nesterov": False, "clip_norm": 0, "accumulate": 1}, {}),
        ({"schedules": {"momentum": {"cls": "Constant", "value": 0}}}, {}),
    ],
)
def test_fixed_settings_are_judged_by_their_effective_values(change, settings):
    section = {"groups": [{"match": "w"}]}
    found = analysis.diff(sgd(**section), sgd(**section | change), until=50)
    assert found.settings == {f"optimizer.{key}": values for key, values in settings.items()}
    assert found.equal == (not settings)


def test_a_schedule_that_replaces_a_number_counts_from_where_it_departs():
    momentum = {"cls": "PiecewiseConstant", "boundaries": [50], "values": [0.9, 0.5]}
    a, b = sgd(momentum=0.9), sgd(schedules={"momentum": momentum})
    assert [analysis.diff(a, b, until).equal for until in (50, 51)] == [True, False]


def test_a_dev_baseds_fields_and_floor():
    def floored(floor=0.1, **fields):
        parts = [{"cls": "DevBased", **fields}, {"cls": "Constant", "value": floor}]
        return sgd({"cls": "CombinedMaximum", "schedules": parts})

    found = analysis.diff(floored(window=10), floored(window="10%", decay=0.1))
    assert found.settings == {"schedules.learning_rate.schedules[0].decay": (0.5, 0.1)}
    assert not found.equal
    assert not analysis.diff(floored(), floored(metric_history={"minimize": False})).equal
    assert not analysis.diff(floored(), floored(floor=0.2)).equal
    assert not analysis.diff(floored(), sgd()).equal


def test_the_data_consumed():
    run = {"batch_size": 8, "tokens_per_example": 10}
    a = sgd(run=run)
    b = sgd(run=run | {"batch_size": [{"size": 8, "until": 50}, {"size": 4}]})
    assert analysis.diff(a, b, until=50).equal
    found = analysis.diff(a, b, until=51)
    assert not found.equal
    assert vars(found.data["tokens"]) == {"step": 50, "a": 80, "b": 40}
    assert list(analysis.diff(a, sgd(run=run | {"tokens_per_example": 20})).data) == ["tokens"]
    assert analysis.diff(a, sgd(run=run | {"batch_size": "80 tokens"})).equal


def test_a_longer_run_differs_only_beyond_the_shorter():
    a, b = sgd(), sgd(run={"length": 200})
    assert analysis.diff(a, b).settings == {"run.length": (100, 200)}
    assert analysis.diff(a, b, until=100).equal
