"""LLaMA-Factory's configs."""

import pytest

from tests.config.tools.support import exactly, rates, read, refusal

CONFIG = {"stage": "sft", "finetuning_type": "lora", "learning_rate": 1.0, "max_steps": 100}
WSD = CONFIG | {"lr_scheduler_type": "warmup_stable_decay", "warmup_ratio": 0.1}


def test_trl_keys_do_not_make_it_a_trl_config():
    assert read(CONFIG | {"packing": True}).conversion.tool == "LLaMA-Factory"


def test_the_stable_phase_defaults_to_a_third_of_the_steps_after_warm_up():
    assert rates(WSD, [5, 40, 70, 100]) == exactly([0.5, 1, 0.5, 0])


@pytest.mark.parametrize(("decay", "middle"), [(20, 50), (100, 90)])
def test_num_decay_steps_does_not_move_the_decay_start(decay, middle):
    config = WSD | {"lr_scheduler_kwargs": {"num_decay_steps": decay}}
    assert rates(config, [40, middle]) == exactly([1, 0.5])


def test_lora_plus_becomes_a_group():
    optimizer = read(CONFIG | {"loraplus_lr_ratio": 16.0}).optimizer
    weights = optimizer.assign(["q.lora_A.default.weight", "q.lora_B.default.weight"])
    assert [weight.rate(0) for weight in weights] == [1, 16]


def test_a_custom_optimizer_is_left_out():
    found = read(CONFIG | {"use_galore": True})
    assert found.optimizer is None
    assert "use_galore" in found.conversion.left_out[0]


def test_v1_has_a_constant_rate():
    config = {"model": "m", "train_dataset": "d", "cutoff_len": 512, "max_steps": 10}
    assert rates(config, [0, 9]) == [1e-4, 1e-4]
    assert "lr_scheduler_config" in refusal(config | {"lr_scheduler_config": {"name": "mine"}})


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"stage": "ppo"}, "stage is ppo"),
        ({"tensor_model_parallel_size": 2}, "Megatron backend"),
        ({"learning_rate": None, "do_predict": True}, "nothing is trained"),
    ],
)
def test_refusals(more, message):
    assert message in refusal(CONFIG | more)
