"""Every lint has a plan that trips it, and a near miss that does not."""

import typing

import pytest

import lingsched
from lingsched import analysis, converters, curves, schedule
from lingsched.plan import LintCode
from tests.cases import constant, cosine, line, spec
from tests.support import CONFIGS, params, public


def findings(rate, length=1000, **others):
    specs = {"learning_rate": rate, **others}
    schedules = {name: params(each) for name, each in specs.items()}
    plan = lingsched.Plan.Params().Set(run={"length": length}, schedules=schedules).Instantiate()
    return [
        (found.code, found.step, found.field.removeprefix("schedules."))
        for found in analysis.lint(plan)
    ]


def pieces(boundaries, *schedules):
    return spec("Piecewise", boundaries=boundaries, schedules=list(schedules))


def table(boundaries, values):
    return spec("PiecewiseConstant", boundaries=boundaries, values=values)


def least(*schedules):
    return spec("CombinedMinimum", schedules=list(schedules))


def swing(steps):
    return converters.from_torch("CosineAnnealingLR", 1, T_max=steps)


def warm(steps):
    return line((0, 0), (steps, 1))


def growth(rate):
    return spec("ExponentialDecay", rate=rate)


def branch(original):
    return spec("Branch", schedule=original, at=500, phases=[{"to": 0}])


class Case(typing.NamedTuple):
    """In a run of 1,000 steps, the rate `trips` has just this finding, and `near_miss` has none."""

    code: str
    step: int
    field: str
    trips: dict
    near_miss: dict


CASES = [
    # float32 ends just below 2**128.
    Case(code="not-finite", step=128, field="", trips=growth(2), near_miss=growth(1.01)),
    Case(
        code="negative",
        step=501,
        field="",
        trips=line((0, 1), (1000, -1)),
        near_miss=line((0, 1), (1000, 0)),
    ),
    Case(
        code="zero-rate", step=900, field=".total_steps", trips=cosine(900), near_miss=cosine(999)
    ),
    Case(code="zero-rate", step=0, field="", trips=line((10, 0), (20, 1)), near_miss=warm(1)),
    # The smallest normal float32 is 2**-126.
    Case(code="zero-rate", step=127, field="", trips=growth(0.5), near_miss=growth(0.99)),
    Case(
        code="jump",
        step=100,
        field=".boundaries[0]",
        trips=pieces([100], warm(100), cosine(900, 1.5)),
        near_miss=pieces([100], warm(100), cosine(900, 1)),
    ),
    Case(
        code="jump",
        step=500,
        field=".boundaries[0]",
        trips=pieces([500], cosine(500), cosine(500)),
        near_miss=cosine(500, cyclical=True),
    ),
    Case(
        code="jump",
        step=7,
        field=".boundaries[0]",
        trips=table([7], [1, 2]),
        near_miss=pieces([1], warm(1), constant(1)),
    ),
    Case(
        code="jump",
        step=500,
        field=".at",
        trips=spec("Branch", schedule=constant(1), at=500, phases=[{"start": 2}]),
        near_miss=spec("Branch", schedule=constant(1), at=500, phases=[{"start": 1}]),
    ),
    Case(code="warmup-too-long", step=1000, field=".limit", trips=warm(1000), near_miss=warm(999)),
    # A Transformer peaks at step `warmup_steps - 1`, and its default is 4,000.
    Case(
        code="warmup-too-long",
        step=3999,
        field=".warmup_steps",
        trips=spec("Transformer"),
        near_miss=spec("Transformer", warmup_steps=900),
    ),
    Case(
        code="peak-missed",
        step=200,
        field=".schedules[0].limit",
        trips=pieces([100], warm(200), cosine(900, 0.5)),
        near_miss=pieces([100], warm(100), cosine(900, 0.5)),
    ),
    Case(
        code="peak-missed",
        step=500,
        field=".schedules[0].limit",
        trips=least(warm(500), cosine(1000)),
        near_miss=least(warm(20), cosine(1000)),
    ),
    Case(
        code="peak-missed",
        step=499,
        field=".warmup_steps",
        trips=spec("Transformer", warmup_steps=500, decay_end=400),
        near_miss=spec("Transformer", warmup_steps=500, decay_end=600),
    ),
    Case(
        code="decay-cut-short",
        step=1001,
        field=".total_steps",
        trips=cosine(1001),
        near_miss=cosine(1000),
    ),
    Case(
        code="decay-cut-short",
        step=5000,
        field=".total_steps",
        trips=cosine(5000),
        near_miss=branch(cosine(5000)),
    ),
    Case(
        code="cosine-climbs", step=600, field=".cyclical", trips=swing(600), near_miss=swing(1000)
    ),
    Case(code="cosine-climbs", step=601, field=".up", trips=swing(600.25), near_miss=swing(999.25)),
    Case(
        code="unreached",
        step=1000,
        field=".values[1]",
        trips=table([1000], [2, 1]),
        near_miss=table([999], [2, 1]),
    ),
    Case(
        code="unreached",
        step=5,
        field=".values[1]",
        trips=table([5, 5], [3, 2, 1]),
        near_miss=branch(table([700], [2, 1])),
    ),
    Case(
        code="unreached",
        step=0,
        field=".schedules[1]",
        trips=least(cosine(1000), constant(2)),
        near_miss=least(cosine(1000), constant(0.9)),
    ),
    Case(
        code="unreached",
        step=2000,
        field=".start_step",
        trips=spec("Continuous", start_step=2000),
        near_miss=spec("Continuous", start_step=500),
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.code} at {case.step}")
def test_a_mistake_and_its_near_miss(case):
    assert findings(case.trips) == [(case.code, case.step, f"learning_rate{case.field}")]
    assert findings(case.near_miss) == []


def test_every_code_is_tripped():
    assert {case.code for case in CASES} == set(typing.get_args(LintCode))


def test_a_value_that_is_no_rate_may_jump_and_rest_on_0():
    assert findings(constant(1), weight_decay=table([500], [0, 0.1])) == []


def test_without_a_length_the_end_of_the_run_is_not_guessed():
    assert findings(cosine(900), length=None) == []


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_shipped_configs_are_clean(path):
    assert analysis.lint(lingsched.load(path).Instantiate()) == []


def test_real_dumps_raise_no_error():
    for dump in public("lingvo_dumps").glob("*.txt*"):
        found = analysis.lint(lingsched.load(dump).Instantiate())
        assert "error" not in {finding.severity for finding in found}


class LateDecay(schedule.BaseSchedule):
    def Curve(self, p):
        end = curves.Breakpoint(2000, "end", curves.Role.DECAY_END)
        return curves.Formula(lambda xp, step: xp.maximum(1 - xp.to_float(step) / 2000, 0), [end])


def test_a_formula_may_mark_the_end_of_its_decay():
    assert findings(LateDecay.Params()) == [("decay-cut-short", 2000, "learning_rate.end")]


def test_a_schedule_that_is_one_update_late_is_clean_and_two_are_not():
    def codes(late):
        points = [(late, 0), (100, 1), (1000 + late, 0)]
        rate = {"cls": "Interpolated", "points": points}
        plan = lingsched.from_dict({"run": {"length": 1000}, "schedules": {"lr": rate}})
        return [finding.code for finding in analysis.lint(plan.Instantiate())]

    assert codes(late=1) == []
    assert codes(late=2) == ["zero-rate", "decay-cut-short"]
