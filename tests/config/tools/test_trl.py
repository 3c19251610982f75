"""TRL's configs."""

import pytest

from tests.config.tools.support import read, refusal

CONFIG = {"model_name_or_path": "m", "per_device_train_batch_size": 2, "max_steps": 10}


@pytest.mark.parametrize(
    ("more", "peak"),
    [
        ({"dataset_text_field": "text"}, 2e-5),
        ({"f_divergence_type": "reverse_kl"}, 1e-6),
        ({"num_generations": 8}, 1e-6),
        ({"center_rewards_coefficient": 0.01}, 1e-4),
        ({"beta": 0.1, "loss_type": "hinge", "learning_rate": 5e-7}, 5e-7),
    ],
)
def test_each_class_has_its_default_rate(more, peak):
    found = read(CONFIG | more)
    assert found.conversion.tool == "TRL"
    assert found["learning_rate"](0) == peak


@pytest.mark.parametrize(
    "more", [{"use_peft": True}, {"dataset_name": "d"}, {"packing": True, "lmbda": 0.5}]
)
def test_the_rate_is_asked_for_if_the_config_class_is_ambiguous(more):
    assert "--set source.learning_rate=" in refusal(CONFIG | more)
    assert read(CONFIG | more, "source.learning_rate=0.1")["learning_rate"](0) == 0.1


def test_transformers_example_scripts_are_not_recognised_as_trl():
    config = CONFIG | {"dataset_name": "d", "do_train": True}
    assert read(config).conversion.tool == "transformers"


def test_asynchronous_grpo_has_a_constant_rate():
    assert read(CONFIG | {"num_generations": 8, "max_staleness": 4})["learning_rate"](9) == 1e-6


def test_ppo_is_refused():
    assert "total_episodes is a key of PPO" in refusal(CONFIG | {"total_episodes": 1000})


def test_grpo_prompts_are_not_counted_as_examples():
    config = CONFIG | {"num_generations": 8, "max_steps": -1}
    assert "--set run.steps_per_epoch=" in refusal(config, "run.examples_per_epoch=100")
