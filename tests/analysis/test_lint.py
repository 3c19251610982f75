"""Every lint has a plan that trips it, and a near miss that does not."""

import json
import typing

import pytest

import lingsched
from lingsched import analysis, converters
from lingsched.plan import LintCode
from tests.cases import constant, cosine, line, spec
from tests.support import CONFIGS, params, public


def findings(rate, length=1000, **others):
    schedules = {"learning_rate": params(rate), **{k: params(v) for k, v in others.items()}}
    plan = lingsched.Plan.Params().Set(run={"length": length}, schedules=schedules).Instantiate()
    return [(f.code, f.step, f.field.removeprefix("schedules.")) for f in analysis.lint(plan)]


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


PAIRS = [
    ("not-finite", 128, "", growth(2), growth(1.01)),
    ("negative", 501, "", line((0, 1), (1000, -1)), line((0, 1), (1000, 0))),
    ("zero-rate", 900, ".total_steps", cosine(900), cosine(999)),
    ("zero-rate", 0, "", line((10, 0), (20, 1)), warm(1)),
    ("zero-rate", 127, "", growth(0.5), growth(0.99)),
    (
        *("jump", 100, ".boundaries[0]"),
        pieces([100], warm(100), cosine(900, 1.5)),
        pieces([100], warm(100), cosine(900, 1)),
    ),
    (
        *("jump", 500, ".boundaries[0]"),
        pieces([500], cosine(500), cosine(500)),
        cosine(500, cyclical=True),
    ),
    ("jump", 7, ".boundaries[0]", table([7], [1, 2]), pieces([1], warm(1), constant(1))),
    ("warmup-too-long", 1000, ".limit", warm(1000), warm(999)),
    (
        *("warmup-too-long", 3999, ".warmup_steps"),
        *(spec("Transformer"), spec("Transformer", warmup_steps=900)),
    ),
    (
        *("peak-missed", 200, ".schedules[0].limit"),
        *(pieces([100], warm(200), cosine(900, 0.5)), pieces([100], warm(100), cosine(900, 0.5))),
    ),
    (
        *("peak-missed", 500, ".schedules[0].limit"),
        *(least(warm(500), cosine(1000)), least(warm(20), cosine(1000))),
    ),
    (
        *("peak-missed", 499, ".warmup_steps"),
        spec("Transformer", warmup_steps=500, decay_end=400),
        spec("Transformer", warmup_steps=500, decay_end=600),
    ),
    ("decay-cut-short", 1001, ".total_steps", cosine(1001), cosine(1000)),
    ("decay-cut-short", 5000, ".total_steps", cosine(5000), branch(cosine(5000))),
    ("cosine-climbs", 600, ".cyclical", swing(600), swing(1000)),
    ("cosine-climbs", 601, ".up", swing(600.25), swing(999.25)),
    ("unreached", 1000, ".values[1]", table([1000], [2, 1]), table([999], [2, 1])),
    ("unreached", 5, ".values[1]", table([5, 5], [3, 2, 1]), branch(table([700], [2, 1]))),
    (
        *("unreached", 0, ".schedules[1]"),
        *(least(cosine(1000), constant(2)), least(cosine(1000), constant(0.9))),
    ),
    (
        *("unreached", 2000, ".start_step"),
        *(spec("Continuous", start_step=2000), spec("Continuous", start_step=500)),
    ),
]


@pytest.mark.parametrize(("code", "step", "field", "trips", "near"), PAIRS)
def test_a_mistake_and_its_near_miss(code, step, field, trips, near):
    assert findings(trips) == [(code, step, f"learning_rate{field}")]
    assert findings(near) == []


def test_every_code_is_tripped():
    assert {pair[0] for pair in PAIRS} == set(typing.get_args(LintCode))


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


@pytest.mark.parametrize(
    ("fields", "flags", "code"),
    [
        ("total_steps: 200", [], 0),
        ("total_steps: 200", ["--strict"], 1),
        ("total_steps: 200", ["--strict", "--set", "accept=[decay-cut-short]"], 0),
        ("total_steps: 100, final_value: -1", [], 1),
        ("total_steps: 100", ["--set", "accept=[cut-short]"], 2),
    ],
)
def test_exit_codes(cli, write, fields, flags, code):
    path = write(f"run: {{length: 100}}\nschedules:\n  lr: {{cls: Cosine, {fields}}}\n")
    status, out, _ = cli("check", path, *flags, "--format", "json")
    assert status == code
    assert code == 2 or json.loads(out)["ok"] == (code == 0)
