"""Whatever the plan and the step, a branch keeps the past and continues without a jump."""

from pathlib import Path
from random import Random

import numpy as np
import pytest

import lingsched
from lingsched import analysis
from tests.plan.branch import random_plans

pytestmark = pytest.mark.filterwarnings("ignore:the old run ends before", "ignore:the new peak")

RECIPES = sorted((Path(__file__).parents[3] / "configs").glob("*.yaml"))


def with_stalled_metric(params, until):
    """Returns the replayed schedules, after a dev metric that never improves."""
    plan = params.Instantiate()
    for schedule in plan.values():
        if any(schedule.Trackers()):
            for step in range(0, until, 25):
                schedule.Observe(step, 1.0)
    return {name: schedule.Replayed() for name, schedule in plan.items()}


def random_request(random, plan, at):
    request = {"cooldown": random.randint(20, 20 + plan.total_steps // 4)}
    if random.random() < 0.5:
        request = {"extend_to": f"{random.randint(130, 300)}%"}
    if "extend_to" in request and random.random() < 0.3:
        request |= {"warmup": 5, "shape": "cosine"}
    if any(schedule(at) == 0 for schedule in plan.values()):
        request["warmup"] = 5
    if plan.run.params.batch_size is not None and random.random() < 0.3:
        request["batch_size"] = random.choice([12, 64])
        if isinstance(plan.run.params.batch_size, str):
            request["batch_size"] = "4M tokens"
    return request


def branch_and_compare(old, random, tmp_path):
    plan = old.Instantiate()
    # The steps at which the batch size changes are the most likely to go wrong.
    at = random.randint(1, plan.total_steps)
    changes = [step for step in plan.run.batch_changes() if step < plan.total_steps]
    if changes and random.random() < 0.3:
        at = random.choice(changes)
    request = random_request(random, plan, at)
    try:
        branched = analysis.branch(old, at, **request)
    except lingsched.ConfigError as error:
        assert "more than one decay to come" in str(error)
        branched = analysis.branch(old, at, extend_to=request["extend_to"])
    lingsched.save(branched, tmp_path / "new.yaml")
    new = lingsched.load(tmp_path / "new.yaml")
    built = new.Instantiate()

    past = np.arange(at + 1)
    before, after = with_stalled_metric(old, until=at), with_stalled_metric(new, until=at)
    for name in plan:
        np.testing.assert_allclose(after[name](past), before[name](past), rtol=1e-9, atol=0)
    assert analysis.diff(plan, built, until=at).equal
    if plan.run.params.batch_size is not None:
        unit = "tokens" if isinstance(plan.run.params.batch_size, str) else "examples"
        for step in [0, at // 3, at // 2, at - 1]:
            assert built.run.batch_size_at(step, unit) == plan.run.batch_size_at(step, unit)

    rate = after[next(iter(plan))]
    if "cooldown" in request:
        assert built.total_steps == at + request["cooldown"]
        assert rate(built.total_steps) == 0
        if "warmup" not in request:
            assert rate(at + 1) == pytest.approx(rate(at) * (1 - 1 / request["cooldown"]))
    return new


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_every_recipe_branched_twice(path, tmp_path):
    random = Random(path.stem)
    once = branch_and_compare(lingsched.load(path), random, tmp_path)
    twice = branch_and_compare(once, random, tmp_path)
    # A run that is extended on its floor is rightly told that it has stopped decaying.
    for params in (once, twice):
        findings = analysis.lint(params.Instantiate())
        assert [found for found in findings if found.code != "decay-ends-early"] == []


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.slow
def test_random_plans_branched_twice(seed, tmp_path):
    random = Random(seed)
    once = branch_and_compare(random_plans.plan(random), random, tmp_path)
    branch_and_compare(once, random, tmp_path)
