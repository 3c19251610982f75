"""With a small budget, `show`, `diff` and lint must agree with a pass over every step."""

import json
import random

import numpy as np
import pytest

import lingsched
from lingsched import analysis
from lingsched.plan import sampling
from lingsched.plan.lint import sampled_schedules

SMALL_BUDGET = 8000
SEEDS = range(42)


def line(start, first, stop, last):
    return {"cls": "LinearSchedule", "start": [start, first], "limit": [stop, last]}


def table(boundaries, values):
    return {"cls": "PiecewiseConstant", "boundaries": boundaries, "values": values}


def constant(value):
    return {"cls": "Constant", "value": value}


def cycle(parts, steps, absolute=False):
    return {
        "cls": "CycleSchedule",
        "schedules": parts,
        "steps": steps,
        "pass_absolute_step": absolute,
    }


def combine(kind, *parts):
    return {"cls": kind, "schedules": list(parts)}


def repeating(rng, kind):
    period = rng.choice([rng.randint(5, 60), rng.randint(60, 900), 100, 250, 1000])
    cut = rng.randint(1, period - 3)
    restarts = {"cls": "CosineRestarts", "peak": 1.0, "final": 0.1, "period": period}
    if kind == "restarts":
        return restarts | {"period": period + rng.choice([0, 0.5, 0.25])}
    if kind == "waves":
        return {"cls": "Triangular", "low": 0.1, "high": 1.0, "up": cut, "down": period - cut}
    if kind == "cycle":
        return cycle([line(0, 0.2, cut, 1.0), constant(0.3)], [cut, period - cut])
    if kind == "spikes":
        return cycle([constant(0.5), constant(1.0), constant(0.5)], [cut, 1, period - cut - 1])
    if kind == "stairs":
        decay = 1 - cut / 200_000
        return {"cls": "StepwiseExponentialSchedule", "num_steps_per_decay": cut, "decay": decay}
    if kind == "held":
        return {"cls": "Held", "schedule": restarts, "every": rng.choice([2, 3, 7])}
    assert kind == "paced"
    return {"cls": "Paced", "unit": "examples", "schedule": restarts | {"period": 8 * period}}


def slow(rng, length):
    middle = rng.randint(length // 10, length - length // 10)
    hump = combine("Product", line(0, 0.2, length, 1.0), line(middle // 2, 1.0, length, 0.3))
    spike = table([middle, middle + rng.randint(1, 4)], [0.5, 9.0, 0.5])
    return rng.choice([line(0, 0.1, length, 1.0), line(0, 0.1, middle, 1.0), hump, spike])


KINDS = ["restarts", "waves", "cycle", "spikes", "stairs", "held", "paced"]


def random_rate(seed):
    rng = random.Random(seed)
    length = rng.randint(60_000, 200_000)
    rate = combine("Product", repeating(rng, KINDS[seed % len(KINDS)]), slow(rng, length))
    return rng, length, rate


@pytest.fixture
def make_plan(tmp_path):
    def make(rate, length):
        run = {"length": length, "batch_size": [{"size": 4, "until": 9000}, {"size": 8}]}
        path = tmp_path / "plan.json"
        path.write_text(json.dumps({"run": run, "schedules": {"lr": rate}}))
        return lingsched.load(path).Instantiate()

    return make


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(sampling, "BUDGET", SMALL_BUDGET)


def at_one_phase(rng, usual, odd):
    """A cycle that is `odd` for two steps of each period."""
    before = rng.randint(1, 400)
    parts = [constant(usual), odd, constant(usual)]
    return cycle(parts, [before, 2, rng.randint(1, 400)], absolute=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_landmarks_agree_with_every_step(seed, make_plan, small_budget):
    _, length, rate = random_rate(seed)
    schedule = make_plan(rate, length)["lr"]
    values = schedule(np.arange(length))
    found = analysis.landmarks(schedule, length)
    assert found.sampled
    assert found.peak == pytest.approx(values.max(), rel=1e-12)
    assert found.peak_step == values.argmax()
    assert (found.first, found.last) == (values[0], values[-1])
    # The mean is an estimate. This is four standard errors of one step from each even stratum.
    assert abs(found.mean - values.mean()) <= 4 * values.std() / np.sqrt(SMALL_BUDGET / 16)
    for phase in found.phases:
        assert (phase.first, phase.last) == (values[phase.start], values[phase.stop - 1])


@pytest.mark.parametrize("seed", SEEDS)
def test_diff_agrees_with_every_step(seed, make_plan, small_budget):
    rng, length, rate = random_rate(seed)
    late = rng.randint(length // 2, length - 2000)
    change = rng.choice(
        [
            constant(1.0),
            table([late, late + 1], [1.0, 1.01, 1.0]),
            at_one_phase(rng, 1.0, table([late], [1.0, 1.01])),
            at_one_phase(rng, 1.0, table([late, late + 900], [1.0, 1.01, 1.0])),
        ]
    )
    a = make_plan(rate, length)
    b = make_plan(combine("Product", rate, change), length)
    gaps = np.abs(a["lr"](np.arange(length)) - b["lr"](np.arange(length)))
    found = analysis.diff(a, b).curves["lr"]
    assert found.sampled
    if not gaps.any():
        assert found.first is None
        return
    assert found.first.step == np.flatnonzero(gaps)[0]
    assert gaps[found.largest.step] == pytest.approx(gaps.max(), rel=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_lint_agrees_with_every_step(seed, make_plan, monkeypatch):
    rng, length, rate = random_rate(seed)
    late = rng.randint(length // 2, length - 2000)
    lone_zeros = {"cls": "Triangular", "low": 0.0, "high": 1.0, "up": rng.randint(2, 200)}
    fault = rng.choice([0.0, -1.0, 1e60])
    faulty = rng.choice(
        [
            combine("Product", rate, lone_zeros),
            combine("Product", rate, at_one_phase(rng, 1.0, table([late], [1.0, fault]))),
            combine("Product", rate, table([late, late + 2], [1.0, fault, 1.0])),
            combine("Product", rate, at_one_phase(rng, 1.0, line(0, 1.0, length, -0.2))),
        ]
    )
    plan = make_plan(faulty, length)
    assert sampled_schedules(plan) == []
    from_every_step = analysis.lint(plan)
    monkeypatch.setattr(sampling, "BUDGET", SMALL_BUDGET)
    assert sampled_schedules(plan) == ["lr"]
    assert analysis.lint(plan) == from_every_step


def test_the_samples_above_are_a_small_part_of_the_run(make_plan, small_budget):
    for seed in range(len(KINDS)):
        _, length, rate = random_rate(seed)
        sample = sampling.Sample([make_plan(rate, length)["lr"].curve], length)
        assert len(sample.steps) < SMALL_BUDGET


@pytest.mark.parametrize("period", [1000, 320, 7])
def test_restarts_on_a_long_ramp(period, make_plan):
    length = 20_000_000
    restarts = {"cls": "CosineRestarts", "peak": 1.0, "period": period}
    plan = make_plan(combine("Product", restarts, line(0, 0.0, length, 1.0)), length)
    found = analysis.landmarks(plan["lr"], length)
    last_restart = (length - 1) // period * period
    assert found.peak_step == last_restart
    assert found.peak == pytest.approx(last_restart / length, rel=1e-12)
    # Half a cosine has the mean 1/2 + 1/(2 * period) over whole steps, and the ramp 1/2.
    assert found.mean == pytest.approx((1 + 1 / period) / 4, rel=2e-3)


def test_a_plot_of_very_many_restarts_is_their_envelope(make_plan):
    pytest.importorskip("matplotlib")
    length = 20_000_000
    restarts = {"cls": "CosineRestarts", "peak": 1.0, "period": 1000}
    plan = make_plan(combine("Product", restarts, line(0, 0.0, length, 1.0)), length)
    [axes] = analysis.plot({"": plan}).axes
    [band] = axes.collections
    steps, values = band.get_paths()[0].vertices.T
    on_top = np.abs(values - steps / length) <= 0.002
    assert (on_top | (values < 1e-5)).all()
    assert values.max() == pytest.approx(0.99995)
    assert "sample" in axes.get_title(loc="right")


def test_a_short_run_is_not_sampled(make_plan):
    plan = make_plan(line(0, 0.0, 10_000, 1.0), 10_000)
    assert not analysis.landmarks(plan["lr"], 10_000).sampled
    assert not analysis.diff(plan, plan).curves["lr"].sampled
