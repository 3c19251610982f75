"""A branch to another batch size keeps the run's total, and each value at its token."""

import json
import pickle
import shlex
import subprocess
import sys
from random import Random

import numpy as np
import pytest

import lingsched
from lingsched import ConfigError, analysis
from lingsched.plan.history import PlanHistory
from tests.plan.branch import random_plans
from tests.support import MODES, assert_close, evaluate

LINE = {"cls": "WarmupStableDecay", "peak": 1, "warmup": "20%", "decay": "80%"}
WSD = {"cls": "WarmupStableDecay", "peak": 1, "warmup": 4, "decay": "512 tokens"}
TOKENS = {"length": "6400 tokens", "batch_size": "64 tokens"}
STEPS = {"length": 100, "batch_size": "64 tokens"}


def plan(rate, run, **others):
    return lingsched.from_dict({"run": run, "schedules": {"learning_rate": rate, **others}})


def branch(old, at, **request):
    return analysis.branch(old, at, **request).Instantiate()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("at", "size"), [(10, 32), (50, 32), (50, 128), (0, 16), (30, 48)])
def test_each_value_stays_at_its_token(at, size, mode):
    new = branch(plan(LINE, TOKENS), at, batch_size=f"{size} tokens")
    assert new.run.params.length == "6400 tokens"
    tokens = [*range(0, 64 * at, 64), *range(64 * at, 6400, size)]
    assert new.total_steps == len(tokens)
    steps = list(range(len(tokens)))
    expected = np.interp(tokens, [0, 1280, 6400], [0, 1, 0])
    assert_close(evaluate(new["learning_rate"], steps, mode), expected, steps, 1e-6)
    assert analysis.lint(new) == []


def test_a_schedule_that_needs_no_branch_gets_none():
    old = plan(WSD, TOKENS)
    assert analysis.branch(old, 32, batch_size="32 tokens").schedules == old.schedules


def test_a_run_in_steps_keeps_its_steps():
    old = plan(LINE, STEPS)
    new = analysis.branch(old, 10, batch_size="32 tokens")
    assert (new.run.length, new.schedules) == (100, old.schedules)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        # The warm-up has 640 tokens to go, which now take 20 steps. The decay takes 16, not 8.
        ({**WSD, "warmup": "1280 tokens"}, {10: 0.5, 20: 0.75, 30: 1, 84: 1, 92: 0.5, 100: 0}),
        (
            {"cls": "PiecewiseConstant", "boundaries": ["1280 tokens", 60], "values": [4, 2, 1]},
            {29: 4, 30: 2, 59: 2, 60: 1},
        ),
        (
            {"cls": "CosineRestarts", "peak": 1, "period": "1280 tokens"},
            {10: 0.5, 30: 1, 50: 0.5, 70: 1},
        ),
    ],
)
def test_in_a_run_of_steps_each_amount_keeps_its_unit(rate, expected):
    new = branch(plan(rate, STEPS), 10, batch_size="32 tokens")
    assert new["learning_rate"](list(expected)).tolist() == pytest.approx(list(expected.values()))


def test_a_run_without_a_length():
    old = plan({"cls": "Cosine", "total_steps": "400 examples"}, {"batch_size": 4})
    new = branch(old, 25, batch_size=10)
    assert new["learning_rate"]([35, 55]).tolist() == pytest.approx([0.5, 0])


def test_epochs_stay_epochs():
    run = {"length": "10 epochs", "steps_per_epoch": 10, "batch_size": 8}
    new = branch(plan(LINE, run), "4 epochs", batch_size=16)
    assert new.total_steps == 70
    assert new["learning_rate"]([50, 60]).tolist() == pytest.approx([0.5, 0.25])


def test_a_trainers_epoch_does_not_stop_a_batch_in_tokens():
    new = branch(plan(LINE, {**TOKENS, "steps_per_epoch": 10}), 50, batch_size="32 tokens")
    assert new.total_steps == 150


def test_with_a_new_end_every_schedule_is_at_its_token():
    keep = {"cls": "Linear", "start": [0, 0], "limit": ["3200 tokens", 1]}
    old = plan(LINE, TOKENS, keep=keep)
    cooled = branch(old, 30, cooldown="640 tokens", batch_size="32 tokens")
    assert cooled.total_steps == 50
    assert cooled["learning_rate"](40) == pytest.approx(0.875 / 2)
    assert cooled["keep"](40) == pytest.approx(2240 / 3200)
    longer = branch(old, 10, extend_to="7680 tokens", batch_size="32 tokens")
    assert longer["learning_rate"]([20, 30, 130, 230]).tolist() == pytest.approx([0.75, 1, 0.5, 0])
    assert longer["keep"](50) == pytest.approx(1920 / 3200)


@pytest.mark.parametrize("at", [20, 25])
def test_an_extension_keeps_the_shape_of_a_retimed_decay(at):
    cosine = {"cls": "WarmupCosineDecay", "peak": 1, "warmup": "50%"}
    momentum = {"cls": "Linear", "start": [0, 0], "limit": ["100%", 1]}
    once = branch(plan(cosine, TOKENS, momentum=momentum), 20, batch_size="32 tokens")
    twice = branch(once, at, extend_to="12160 tokens")
    assert twice["learning_rate"]([80, 80 + 280 // 4]).tolist() == pytest.approx([1, 0.853553])
    assert twice["momentum"](359) < twice["momentum"](360) == 1


@pytest.mark.parametrize("seed", range(20))
def test_random_plans_keep_each_value_at_its_example(seed):
    random = Random(seed)
    new = random_plans.plan(random).Instantiate()
    for _ in range(2):
        old = new
        at = random.randrange(1, old.total_steps)
        params = analysis.branch(old, at, batch_size=random.choice([6, 8, 24, 32]))
        new = lingsched.from_dict(lingsched.to_dict(params)).Instantiate()
        assert analysis.diff(old, new, until=at).equal
        assert new.run.params.length == old.run.params.length
        if "steps" in old.run.params.length:
            continue
        old_examples, new_examples = (
            np.cumsum([0] + [each.run.batch_size_at(step) for step in range(each.total_steps)])
            for each in (old, new)
        )
        times = np.interp(new_examples[:-1], old_examples, np.arange(len(old_examples)))
        for name, schedule in pickle.loads(pickle.dumps(new)).items():
            actual = schedule(np.arange(new.total_steps))
            # A step whose time is exactly that of a jump may be rounded to just before the jump.
            sides = old[name](times), old[name](times * (1 - 1e-15))
            assert np.isclose(actual, sides, rtol=1e-9, atol=1e-15).any(axis=0).all()


def test_a_last_batch_that_overshoots_does_not_raise_the_final_value():
    old = plan(LINE, {**TOKENS, "length": "6350 tokens"})
    new = branch(old, 50, extend_to="9600 tokens", batch_size="16 tokens")
    assert new["learning_rate"]([250, 450]).tolist() == pytest.approx([0.3125, 0])


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"at": 50, "final": 0.1}, "final needs a cooldown or an extension"),
        ({"at": 100}, "at is the end of the run"),
    ],
)
def test_refusals(request_, message):
    with pytest.raises(ConfigError, match=message):
        analysis.branch(plan(LINE, TOKENS), batch_size="32 tokens", **request_)


@pytest.mark.parametrize(
    ("run", "change", "total_steps"),
    [
        (TOKENS, {"batch_size": "32 tokens"}, 150),
        (TOKENS, {"batch_size": "32 tokens", "length": "9600 tokens"}, 250),
        (TOKENS, {"batch_size": "128 tokens", "length": "4480 tokens"}, 60),
        (STEPS, {"length": 200}, 200),
        (STEPS, {"batch_size": "32 tokens", "length": 200}, 200),
        (STEPS, {"batch_size": "128 tokens", "length": 70}, 70),
    ],
)
def test_the_command_of_a_refused_resume_gives_a_plan_that_resumes(
    run, change, total_steps, tmp_path
):
    def history(plan):
        return PlanHistory(plan, plan)

    old = plan(LINE, run).Instantiate()
    saved = history(old).stretches(50)
    with pytest.raises(ConfigError, match="lingsched branch") as caught:
        history(plan(LINE, run | change).Instantiate()).resume(saved, 50)
    [line] = [line for line in str(caught.value).splitlines() if "lingsched branch" in line]
    _, _, config, _, *command = shlex.split(line)
    assert json.loads(config)["run"] == run
    command = [sys.executable, "-m", *command]
    subprocess.run(command, input=config, text=True, cwd=tmp_path, check=True)
    new = lingsched.load(tmp_path / "branched.yaml").Instantiate()
    assert new.total_steps == total_steps
    assert analysis.diff(old, new, until=50).equal
    history(new).resume(saved, 50)
