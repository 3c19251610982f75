"""`lingsched diff`."""

import json

import pytest

from tests.support import CONFIGS


# Both runs warm up until step 2,000 and differ after it. 8B tokens is inside the warm-up.
@pytest.mark.parametrize(("until", "expected_code"), [("2001", 0), ("2002", 1), ("8B tokens", 0)])
def test_until_says_whether_a_checkpoint_can_resume(cli, until, expected_code):
    config = CONFIGS / "llama2_7b.yaml"
    lengths = ["--set", "run.length=10k", "--set-b", "run.length=2.1B examples"]
    code, out, _ = cli("diff", config, config, "--until", until, *lengths, "--format", "json")
    assert code == expected_code
    assert json.loads(out)["fields"] == {"run.length": ["10k", "2.1B examples"]}


def test_the_text_names_the_field_and_both_steps(cli):
    config = CONFIGS / "t5.yaml"
    _, out, _ = cli("diff", config, config, "--set-b", "schedules.learning_rate.multiplier=2")
    assert out == (
        "schedules.learning_rate.multiplier: (unset) -> 2\n"
        "\n"
        "learning_rate: DIFFERENT\n"
        "  first at step 0: 0.01 -> 0.02\n"
        "  largest gap 0.01 at step 0: 0.01 -> 0.02\n"
    )


def test_text_is_printed_as_it_is_written(cli, write):
    plan = write("schedules: {lr: {cls: Constant, name: größe}}")
    assert "größe -> höhe" in cli("diff", plan, plan, "--set-b", "schedules.lr.name=höhe")[1]


def test_it_says_why_training_would_differ(cli):
    config = CONFIGS / "digits.yaml"
    changes = ["--set-b", "optimizer.beta2=0.9", "--set-b", "run.batch_size=32"]
    code, out, _ = cli("diff", config, config, "--until", "10", *changes)
    assert code == 1
    assert "optimizer.beta2: DIFFERENT in training, 0.999 -> 0.9" in out
    assert "examples consumed: DIFFERENT\n  first in the batch of step 0: 64 -> 32" in out


def test_a_group_that_differs_only_through_its_schedule_takes_one_line(cli, write):
    starter = write(cli("init")[1])
    _, out, _ = cli("diff", starter, starter, "--set-b", "schedules.learning_rate.peak=1")
    assert out.count("first at") == 1
    assert "optimizer.groups[1].learning_rate: DIFFERENT, as learning_rate is" in out
