"""Every lint rule has a plan that triggers it, and a near miss that does not."""

import typing

import pytest

import lingsched
from lingsched import analysis, converters, curves, schedule
from lingsched.plan import LintCode
from lingsched.plan.lint import amounts, decays
from lingsched.plan.lint.base import CurveContext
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


def piecewise(boundaries, *schedules):
    return spec("Piecewise", boundaries=boundaries, schedules=list(schedules))


def table(boundaries, values):
    return spec("PiecewiseConstant", boundaries=boundaries, values=values)


def minimum(*schedules):
    return spec("CombinedMinimum", schedules=list(schedules))


def torch_cosine(steps):
    return converters.from_torch("CosineAnnealingLR", 1, T_max=steps)


def warmup(steps):
    return line((0, 0), (steps, 1))


def growth(rate):
    return spec("ExponentialDecay", rate=rate)


def branch(original, **fields):
    return spec("Branch", **({"schedule": original, "at": 500, "phases": [{"to": 0}]} | fields))


def product(*schedules):
    return spec("Product", schedules=list(schedules))


def maximum(*schedules):
    return spec("CombinedMaximum", schedules=list(schedules))


def phases(*entries):
    return spec("Phases", phases=list(entries))


def warm_cosine(**fields):
    return spec("WarmupCosineDecay", **({"peak": 1e-3, "warmup": 100} | fields))


def make_plan(schedules, length=1000, **sections):
    return lingsched.from_dict(
        {"run": {"length": length}, "schedules": schedules, **sections}
    ).Instantiate()


def summary(plan):
    return [(each.code, each.severity, each.step, each.field) for each in analysis.lint(plan)]


HALF_A_DECAY = {"start": 1, "to": 0.1, "length": 500}


class Case(typing.NamedTuple):
    """In a run of 1,000 steps, `triggers` has only this finding, and `near_miss` has none."""

    code: str
    step: int
    field: str
    triggers: dict
    near_miss: dict


CASES = [
    # float32 ends just below 2**128.
    Case(code="not-finite", step=128, field="", triggers=growth(2), near_miss=growth(1.01)),
    Case(
        code="negative",
        step=501,
        field="",
        triggers=line((0, 1), (1000, -1)),
        near_miss=line((0, 1), (1000, 0)),
    ),
    Case(
        code="zero-rate",
        step=900,
        field=".total_steps",
        triggers=cosine(900),
        near_miss=cosine(999),
    ),
    Case(code="zero-rate", step=0, field="", triggers=line((10, 0), (20, 1)), near_miss=warmup(1)),
    # The smallest normal float32 is 2**-126.
    Case(code="zero-rate", step=127, field="", triggers=growth(0.5), near_miss=growth(0.99)),
    Case(
        code="jump",
        step=100,
        field=".boundaries[0]",
        triggers=piecewise([100], warmup(100), cosine(900, 1.5)),
        near_miss=piecewise([100], warmup(100), cosine(900, 1)),
    ),
    Case(
        code="jump",
        step=500,
        field=".boundaries[0]",
        triggers=piecewise([500], cosine(500), cosine(500)),
        near_miss=cosine(500, cyclical=True),
    ),
    Case(
        code="jump",
        step=7,
        field=".boundaries[0]",
        triggers=table([7], [1, 2]),
        near_miss=piecewise([1], warmup(1), constant(1)),
    ),
    Case(
        code="jump",
        step=500,
        field=".at",
        triggers=spec("Branch", schedule=constant(1), at=500, phases=[{"start": 2}]),
        near_miss=spec("Branch", schedule=constant(1), at=500, phases=[{"start": 1}]),
    ),
    Case(
        code="warmup-too-long",
        step=1000,
        field=".limit",
        triggers=warmup(1000),
        near_miss=warmup(999),
    ),
    # A Transformer peaks at step `warmup_steps - 1`, and its default is 4,000.
    Case(
        code="warmup-too-long",
        step=3999,
        field=".warmup_steps",
        triggers=spec("Transformer"),
        near_miss=spec("Transformer", warmup_steps=900),
    ),
    Case(
        code="peak-missed",
        step=200,
        field=".schedules[0].limit",
        triggers=piecewise([100], warmup(200), cosine(900, 0.5)),
        near_miss=piecewise([100], warmup(100), cosine(900, 0.5)),
    ),
    Case(
        code="peak-missed",
        step=500,
        field=".schedules[0].limit",
        triggers=minimum(warmup(500), cosine(1000)),
        near_miss=minimum(warmup(20), cosine(1000)),
    ),
    Case(
        code="peak-missed",
        step=499,
        field=".warmup_steps",
        triggers=spec("Transformer", warmup_steps=500, decay_end=400),
        near_miss=spec("Transformer", warmup_steps=500, decay_end=600),
    ),
    Case(
        code="decay-cut-short",
        step=1001,
        field=".total_steps",
        triggers=cosine(1001),
        near_miss=cosine(1000),
    ),
    Case(
        code="decay-cut-short",
        step=5000,
        field=".total_steps",
        triggers=cosine(5000),
        near_miss=branch(cosine(5000)),
    ),
    Case(
        code="cosine-climbs",
        step=600,
        field=".cyclical",
        triggers=torch_cosine(600),
        near_miss=torch_cosine(1000),
    ),
    Case(
        code="cosine-climbs",
        step=601,
        field=".up",
        triggers=torch_cosine(600.25),
        near_miss=torch_cosine(999.25),
    ),
    Case(
        code="unreached",
        step=1000,
        field=".values[1]",
        triggers=table([1000], [2, 1]),
        near_miss=table([999], [2, 1]),
    ),
    Case(
        code="unreached",
        step=5,
        field=".values[1]",
        triggers=table([5, 5], [3, 2, 1]),
        near_miss=branch(table([700], [2, 1])),
    ),
    Case(
        code="unreached",
        step=0,
        field=".schedules[1]",
        triggers=minimum(cosine(1000), constant(2)),
        near_miss=minimum(cosine(1000), constant(0.9)),
    ),
    Case(
        code="unreached",
        step=2000,
        field=".start_step",
        triggers=spec("Continuous", start_step=2000),
        near_miss=spec("Continuous", start_step=500),
    ),
    Case(
        code="warmup-too-long",
        step=2000,
        field=".schedules[0].limit",
        triggers=product(warmup(2000), cosine(1000)),
        near_miss=product(warmup(100), cosine(1000)),
    ),
    Case(
        code="warmup-too-long",
        step=2000,
        field=".schedules[0].limit",
        triggers=minimum(warmup(2000), cosine(1000)),
        near_miss=product(line((0, 0.9), (2000, 1)), cosine(1000)),
    ),
    Case(
        code="decay-rises",
        step=100,
        field=".final",
        triggers=warm_cosine(peak=3e-5, final=1e-4),
        near_miss=warm_cosine(peak=1e-4, final=1e-4),
    ),
    Case(
        code="decay-rises",
        step=800,
        field=".final",
        triggers=spec("WarmupStableDecay", peak=1e-3, final=0.1, decay=200),
        near_miss=spec("WarmupStableDecay", peak=1e-3, final=1e-4, decay=200),
    ),
    Case(
        code="decay-ends-early",
        step=500,
        field=".total_steps",
        triggers=cosine(500, 1e-3, 1e-5),
        near_miss=cosine(850, 1e-3, 1e-5),
    ),
    Case(
        code="decay-ends-early",
        step=500,
        field=".length",
        triggers=warm_cosine(final=1e-5, length=500),
        near_miss=piecewise([500], warm_cosine(final=1e-5, length=500), constant(1e-5)),
    ),
    Case(
        code="decay-ends-early",
        step=500,
        field=".phases[0]",
        triggers=phases(HALF_A_DECAY),
        near_miss=phases(HALF_A_DECAY, {}),
    ),
    Case(
        code="decay-ends-early",
        step=500,
        field=".points[1]",
        triggers=spec("Interpolated", points=[(0, 1), (500, 0.1)]),
        near_miss=spec("Interpolated", points=[(0, 1), (500, 0.1), (1000, 0.1)]),
    ),
    Case(
        code="decay-ends-early",
        step=500,
        field=".schedules[0].limit",
        triggers=maximum(line((0, 1), (1000, 0)), constant(0.5)),
        near_miss=maximum(line((0, 1), (1000, 0)), constant(0.1)),
    ),
    Case(
        code="decay-ends-early",
        step=500,
        field=".schedule.total_steps",
        triggers=spec("Held", schedule=cosine(450, 1, 0.1), every=100),
        near_miss=table([100, 200], [1, 0.1, 0.01]),
    ),
    Case(
        code="decay-ends-early",
        step=200,
        field=".schedules[0]",
        triggers=maximum(spec("Continuous", start_step=0, half_life_steps=100), constant(0.25)),
        near_miss=spec("Transformer", warmup_steps=100, decay_end=200),
    ),
    Case(
        code="under-one-step",
        step=0,
        field=".at",
        triggers=branch(constant(1), at=0.9),
        near_miss=branch(constant(1), at="90%"),
    ),
    Case(
        code="under-one-step",
        step=0,
        field=".warmup_steps",
        triggers=spec("Transformer", warmup_steps=0.1),
        near_miss=spec("Transformer", warmup_steps=1.0),
    ),
    Case(
        code="under-one-step",
        step=0,
        field=".schedules[1].boundaries[0]",
        triggers=product(constant(1), table([0.5], [2, 1])),
        near_miss=product(constant(1), table([1.5], [0.5, 0.25])),
    ),
    Case(
        code="past-may-move",
        step=500,
        field=".original_length",
        triggers=branch(warm_cosine()),
        near_miss=branch(warm_cosine(), original_length=800),
    ),
    Case(
        code="past-may-move",
        step=500,
        field=".original_length",
        triggers=branch(cosine("100%")),
        near_miss=branch(cosine(800)),
    ),
    Case(
        code="past-may-move",
        step=500,
        field=".original_length",
        triggers=branch(spec("WarmupStableDecay", peak=1, decay=100)),
        near_miss=branch(phases({"start": 1, "length": 600}, {"to": 0})),
    ),
    Case(
        code="past-may-move",
        step=500,
        field=".schedules[1].original_length",
        triggers=product(spec("DevBased"), branch(warm_cosine())),
        near_miss=branch(branch(warm_cosine(), at=300), original_length=800),
    ),
    Case(
        code="unreached",
        step=0,
        field=".schedules[1]",
        triggers=maximum(spec("DevBased"), constant(0.01), constant(0.1)),
        near_miss=maximum(spec("DevBased"), constant(0.1)),
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.code} at {case.step}")
def test_a_mistake_and_its_near_miss(case):
    assert findings(case.triggers) == [(case.code, case.step, f"learning_rate{case.field}")]
    assert findings(case.near_miss) == []


def test_every_code_has_a_case():
    of_whole_plans = {"out-of-range", "drives-nothing"}  # Their tests follow.
    assert {case.code for case in CASES} | of_whole_plans == set(typing.get_args(LintCode))


@pytest.mark.parametrize(
    ("name", "optimizer", "step", "triggers", "near_miss"),
    [
        # The first line passes 1 at 1,000 * 0.1 / 0.6 steps, and the second 0 at half of the run.
        ("beta2", "adamw", 167, line((0, 0.9), (1000, 1.5)), line((0, 0.9), (1000, 0.999))),
        ("weight_decay", "adamw", 501, line((0, 0.1), (1000, -0.1)), line((0, 0.1), (500, 0))),
        ("weight_decay", "sgd", 0, constant(-0.1), constant(2)),
        ("momentum", "sgd", 0, constant(1), constant(0)),
    ],
)
def test_a_scheduled_value_keeps_the_bounds_of_its_field(
    name, optimizer, step, triggers, near_miss
):
    def found(value):
        schedules = {"learning_rate": constant(1), name: value}
        return summary(make_plan(schedules, optimizer={"name": optimizer}))

    assert found(triggers) == [("out-of-range", "error", step, f"schedules.{name}")]
    assert found(near_miss) == []


def test_the_bounds_follow_a_group_and_not_the_name():
    section = {"name": "adamw", "groups": [{"match": "head", "beta2": "head_lr"}]}
    plan = make_plan({"learning_rate": constant(1), "head_lr": constant(1.5)}, optimizer=section)
    [found] = analysis.lint(plan)
    assert found.problem == "the value reaches 1.5, and beta2 must be at least 0, below 1"


@pytest.mark.parametrize(
    ("role", "outside", "inside"), [("probability", 1.1, 1), ("momentum", 1.1, 1), ("decay", -1, 2)]
)
def test_a_role_has_bounds(role, outside, inside):
    def found(value):
        return summary(make_plan({"x": constant(value)}, roles={"x": role}))

    assert found(outside) == [("out-of-range", "error", 0, "schedules.x")]
    assert found(inside) == []


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("beta_2", "beta2"),
        ("wd", "weight_decay"),
        ("adam_beta2", "beta2"),
        ("weight_decay_schedule", "weight_decay"),
        ("wd_schedule", "weight_decay"),
        ("weight-decay", "weight_decay"),
        ("wieght_decay", "weight_decay"),
    ],
)
def test_a_misnamed_optimizer_schedule_is_reported(name, field):
    schedules = {"learning_rate": constant(1), name: constant(0.5)}
    [found] = analysis.lint(make_plan(schedules, optimizer={"name": "adamw"}))
    assert (found.code, found.field) == ("drives-nothing", f"schedules.{name}")
    assert found.fix.startswith(f"Did you mean {field}?")
    assert summary(make_plan(schedules, optimizer={"name": "adamw", field: name})) == []
    assert summary(make_plan(schedules, optimizer={"name": "adamw"}, roles={name: "other"})) == []


@pytest.mark.parametrize(
    "name",
    [
        "beta",
        "kl_beta",
        "beta_schedule",
        "ema_decay_schedule",
        "ema_decay",
        "disc_lr",
        "ema_momentum",
    ],
)
def test_a_schedule_for_the_training_loop_may_drive_nothing(name):
    schedules = {"learning_rate": constant(1), name: constant(0.5)}
    for optimizer in ("adamw", "sgd"):
        assert summary(make_plan(schedules, optimizer={"name": optimizer})) == []


def test_the_messages_give_the_fix():
    [fraction] = analysis.lint(make_plan({"lr": branch(constant(1), at=0.9)}))
    assert fraction.fix == "For a fraction of the run, write 90%."
    [rises] = analysis.lint(make_plan({"lr": warm_cosine(peak=3e-5, final=1e-4, warmup=4)}, 24))
    assert rises.problem.startswith("final (0.0001) is above peak (3e-05)")


def test_a_rule_on_a_curve_or_on_params_needs_no_plan():
    context = CurveContext(params(cosine(2000)).Instantiate().curve, total_steps=1000)
    [finding] = decays.check_decay_cut_short(context)
    assert (finding.code, finding.step, finding.field) == ("decay-cut-short", 2000, "total_steps")
    [finding] = amounts.check_fractional_steps(params(table([0.5], [2, 1])), path="lr")
    assert (finding.code, finding.field) == ("under-one-step", "lr.boundaries[0]")


def codes_and_fields(rate, **run):
    plan = lingsched.from_dict({"run": run, "schedules": {"lr": rate}}).Instantiate()
    return [(each.code, each.field.removeprefix("schedules.lr.")) for each in analysis.lint(plan)]


@pytest.mark.parametrize("length", [3_000_000, 4_000_000])
def test_only_lingvos_exponential_floors_are_exempt_at_any_length(length):
    def codes(rate):
        return [code for code, _ in codes_and_fields(rate, length=length)]

    assert codes(warm_cosine(final=1e-5, length=100_000)) == ["decay-ends-early"]
    assert codes(maximum(growth(0.9999), constant(0.1))) == ["decay-ends-early"]
    assert codes(spec("Continuous")) == []
    assert codes(spec("LinearRampupExponentialDecay")) == []


TOKENS = {"length": "100B tokens", "batch_size": "4M tokens"}


@pytest.mark.parametrize(
    ("code", "step", "field", "triggers", "near_miss"),
    [
        (
            "decay-rises",
            250,
            "final",
            warm_cosine(final=0.1, warmup="1B tokens"),
            warm_cosine(final=1e-4, warmup="1B tokens"),
        ),
        (
            "past-may-move",
            12_500,
            "original_length",
            branch(cosine("100%"), at="50%"),
            branch(cosine("80B tokens"), at="50%"),
        ),
        (
            "unreached",
            0,
            "schedules[1]",
            minimum(cosine("100%"), constant(2)),
            minimum(cosine("100%"), constant(0.9)),
        ),
        ("unreached", 50_000, "values[1]", table(["200%"], [2, 1]), table(["50%"], [2, 1])),
        (
            "warmup-too-long",
            50_000,
            "schedules[0].schedules[0].limit",
            maximum(product(warmup("200%"), cosine("100%")), constant(1e-6)),
            maximum(product(warmup("2%"), cosine("100%")), constant(1e-6)),
        ),
    ],
)
def test_the_rules_apply_inside_paced_and_report_steps(code, step, field, triggers, near_miss):
    def found(rate):
        plan = {"run": TOKENS, "schedules": {"lr": spec("Paced", schedule=rate)}}
        return summary(lingsched.from_dict(plan).Instantiate())

    [(found_code, _, found_step, path)] = found(triggers)
    assert (found_code, found_step, path) == (code, step, f"schedules.lr.schedule.{field}")
    assert found(near_miss) == []


@pytest.mark.parametrize(
    ("field", "ending_on"),
    [
        ("final", lambda last: spec("CosineRestarts", peak=3e-5, final=last, period=12)),
        ("final", lambda last: spec("CosineRestarts", peak=3e-5, final=last, period=8, growth=2)),
        (
            "final_value",
            lambda last: spec(
                "LinearRampupCosine",
                initial_value=3e-5,
                final_value=last,
                warmup_steps=1,
                total_steps=24,
            ),
        ),
        (
            "phases[1]",
            lambda last: phases(
                {"start": 0, "to": 3e-5, "length": 4}, {"to": last, "shape": "cosine"}
            ),
        ),
    ],
)
def test_an_end_above_the_peak(field, ending_on):
    assert codes_and_fields(ending_on(1e-4), length=24) == [("decay-rises", field)]
    assert codes_and_fields(ending_on(1e-5), length=24) == []


@pytest.mark.parametrize("cls", ["CombinedMaximum", "Sum"])
def test_a_low_floor_does_not_hide_a_long_warmup(cls):
    def found(other):
        rate = spec(cls, schedules=[product(warmup("200%"), cosine("100%", 1e-3)), other])
        return codes_and_fields(rate, length=1000)

    assert found(constant(1e-6)) == [("warmup-too-long", "schedules[0].schedules[0].limit")]
    assert found(cosine(1000, 2e-4)) == []


def test_a_fraction_written_as_steps_in_the_run():
    def found(until, over):
        stages = [{"size": 4, "until": until}, {"size": 8}]
        ramp = {"start": 2, "increment": 1, "over": over}
        return codes_and_fields(constant(1), length=100, batch_size=stages, batch_ramp=ramp)

    assert found(0.5, 0.1) == [
        ("under-one-step", "run.batch_size[0].until"),
        ("under-one-step", "run.batch_ramp.over"),
    ]
    assert found("50%", "10%") == []


@pytest.mark.parametrize(
    ("length", "fields"), [(None, {}), (70, {}), (70, {"original_length": 90})]
)
def test_a_batch_size_that_begins_at_the_branch(length, fields):
    stages = [{"size": 4, "until": 50}, {"size": 8}]

    def found(total, at=50, **more):
        rate = branch(
            cosine(total),
            at=at,
            phases=[{"to": 0, "length": 30 if length is None else 70 - at}],
            **more,
        )
        return codes_and_fields(rate, length=length, batch_size=stages)

    # 400 examples are 100 steps without the second stage, and 75 with it.
    assert found("400 examples", **fields) == [("past-may-move", "original_run")]
    assert found("400 examples", original_run={"batch_size": stages}) == []
    assert found("400 examples", at=49, **fields) == []
    assert found(100, **fields) == []


class Renamed(schedule.BaseSchedule):
    """What `Transformer`, `Piecewise` and `CombinedMinimum` declare, under other names."""

    def Curve(self, p):
        bends = [
            curves.Breakpoint(200, "climb", curves.Role.WARMUP_END),
            curves.Breakpoint(100, "freeze", curves.Role.HOLD),
        ]
        held = curves.Formula(lambda xp, step: xp.minimum(xp.to_float(step) + 1, 101.0), bends)
        capped = curves.Combination("minimum", [held, curves.Constant(500).within("cap")])
        return curves.Switch([2000], [capped, curves.Constant(1).within("tail")], field="turn")


def test_no_rule_depends_on_the_name_of_a_field():
    assert findings(Renamed.Params()) == [
        ("unreached", 0, "learning_rate.cap"),
        ("peak-missed", 200, "learning_rate.climb"),
        ("unreached", 2000, "learning_rate.tail"),
    ]


def test_a_value_that_is_not_a_rate_may_jump_and_stay_at_0():
    assert findings(constant(1), weight_decay=table([500], [0, 0.1])) == []


def test_without_a_length_the_end_of_the_run_is_not_guessed():
    assert findings(cosine(900), length=None) == []


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_shipped_configs_are_clean(path):
    assert analysis.lint(lingsched.load(path).Instantiate()) == []


def test_real_dumps_are_clean():
    for dump in public("lingvo_dumps").glob("*.txt*"):
        found = analysis.lint(lingsched.load(dump).Instantiate())
        assert found == []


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
