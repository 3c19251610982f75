"""ms-swift's configs."""

import pytest

from tests.config.tools.support import exactly, rates, read, refusal

CONFIG = {"model": "m", "dataset": ["d"], "tuner_type": "lora", "max_steps": 90}


@pytest.mark.parametrize(
    ("more", "peak"),
    [({}, 1e-4), ({"tuner_type": "full"}, 1e-5), ({"train_type": "full"}, 1e-5)],
)
def test_the_default_is_a_cosine_from_the_tuners_rate(more, peak):
    assert rates(CONFIG | more, [0, 30]) == exactly([peak, 0.75 * peak])


def test_optimizer_defaults():
    found = read(CONFIG | {"deepspeed": "zero2", "dataset_num_proc": 4, "global_world_size": 2})
    assert found.conversion.tool == "ms-swift"
    assert not found.conversion.left_out
    assert found.optimizer.values["beta2"] == 0.95
    assert found.optimizer.values["weight_decay"] == 0.1
    assert found.optimizer.accumulate == 8


def test_reward_and_loss_schedules_are_ignored():
    more = {"cosine_max_len": 9, "chord_mu_warmup_steps": 5, "multi_turn_scheduler": "gym"}
    assert rates(CONFIG | more, [0]) == [1e-4]


@pytest.mark.parametrize("key", ["vit_lr", "aligner_lr"])
def test_unsupported_keys_are_reported(key):
    [sentence] = read(CONFIG | {key: 1}).conversion.left_out
    assert sentence.startswith(key)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"lr": 1e-4, "global_batch_size": 4}, "Megatron-SWIFT"),
        ({"rlhf_type": "ppo"}, "rlhf_type is ppo"),
        ({"optimizer": "mine"}, "may bring a scheduler"),
        ({"sft_type": "lora"}, "ms-swift 2 had other defaults"),
        ({"rlhf_type": "grpo", "max_steps": -1}, "--set run.steps_per_epoch="),
    ],
)
def test_refusals(more, message):
    assert message in refusal(CONFIG | more, "run.examples_per_epoch=100")
