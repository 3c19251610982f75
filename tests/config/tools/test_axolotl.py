"""axolotl's configs."""

import json

import pytest

import lingsched
from tests.config.tools.support import exactly, rates, read, recorded_cases, refusal

RECORDED = recorded_cases("axolotl")
CONFIG = {"base_model": "m", "sequence_len": 512, "learning_rate": 1.0}


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: json.dumps(case["config"]))
def test_recorded_rates(case):
    assert rates(CONFIG | case["config"], range(24), "run.length=24") == exactly(case["rates"])


def test_an_axolotl_schedule_key_identifies_the_tool():
    config = {"learning_rate": 1e-3, "max_steps": 1000, "warmup_steps": 100}
    config |= {"lr_scheduler": "cosine", "cosine_min_lr_ratio": 0.1}
    assert read(config).conversion.tool == "axolotl"
    assert rates(config, [100, 550, 1000]) == exactly([1e-3, 5.5e-4, 1e-4])


@pytest.mark.parametrize(("length", "warmup"), [(1000, 30), (10_000, 100), (40, 2)])
def test_the_default_warm_up(length, warmup):
    assert rates(CONFIG, [1], f"run.length={length}") == exactly([1 / warmup])


@pytest.mark.parametrize(
    ("more", "fact", "steps"),
    [
        ({"num_epochs": 10, "micro_batch_size": 32}, "examples_per_epoch=1000", 313),
        ({"num_epochs": 1.5, "sample_packing": True}, "steps_per_epoch=11", 16),
        ({"num_epochs": 1.5, "rl": "grpo"}, "steps_per_epoch=11", 17),
        ({"max_steps": 0}, "steps_per_epoch=11", 11),
    ],
)
def test_epochs_are_rounded_together(more, fact, steps):
    assert read(CONFIG | more | {"world_size": 1}, f"run.{fact}").run.total_steps == steps


@pytest.mark.parametrize(
    ("more", "epoch", "warmup"), [({}, 50, 5), ({}, 500, 10), ({"rl": "dpo"}, 500, 50)]
)
def test_warmup_ratio_may_apply_to_the_epochs_despite_max_steps(more, epoch, warmup):
    config = CONFIG | {"max_steps": 100, "warmup_ratio": 0.1} | more
    assert rates(config, [1], f"run.steps_per_epoch={epoch}") == exactly([1 / warmup])


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"learning_rate": None}, "--set source.learning_rate="),
        ({"lr_scheduler": "rex"}, "lr_scheduler is rex"),
        ({"lr_scheduler_type": "linear"}, "lr_scheduler_type may affect the learning rate"),
        ({"warmup_steps": 0.1}, "For a fraction, use warmup_ratio"),
        ({"warmup_steps": 5, "warmup_ratio": 0.1}, "takes only one"),
        ({"relora_steps": 10}, "relora_steps is from an older axolotl"),
        ({"jagged_restart_steps": 5}, "jagged_restart_steps must hold"),
        ({"jagged_restart_steps": 50, "warmup_steps": 0}, "source.jagged_restart_steps=null"),
        ({"rl": "dpo", "warmup_ratio": 0.1}, "--set run.steps_per_epoch="),
        ({"plugins": ["axolotl.integrations.hatchery.HatcheryPlugin"]}, "remote trainer"),
    ],
)
def test_refusals(more, message):
    assert message in refusal(CONFIG | {"max_steps": 100} | more)


def test_steps_are_not_inferred_from_packed_examples():
    message = refusal(CONFIG | {"sample_packing": True}, "run.examples_per_epoch=100")
    assert "sample_packing" in message


def test_rates_for_some_weights_become_groups():
    more = {"lr_scheduler": "constant", "weight_decay": 0.1, "embedding_lr": 0.25}
    more["lr_groups"] = [{"name": "a", "modules": ["self_attn.o_proj"], "lr": "2e-1"}]
    paths = ["lm_head.weight", "self_attn.o_proj.weight", "self_attn.o_proj.bias", "mlp.weight"]
    weights = read(CONFIG | more).optimizer.assign(paths)
    assert [weight.rate(0) for weight in weights] == exactly([0.25, 0.2, 1, 1])
    assert weights[0].settings.values["weight_decay"] == 0


def test_saved_trainer_arguments():
    made = {"learning_rate": 1.0, "per_device_train_batch_size": 2, "lr_scheduler_type": "cosine"}
    made |= {"max_steps": 110, "warmup_steps": 10, "cosine_min_lr_ratio": 0.5, "optim": "sgd"}
    made |= {"lr_quadratic_warmup": False, "loraplus_lr_embedding": 1e-6}
    assert rates(made, [5, 60]) == exactly([0.5, 0.75])
    assert read(made).optimizer.name == "sgd"


def test_batch_size_gives_the_accumulation():
    config = CONFIG | {"max_steps": 10, "batch_size": 32, "micro_batch_size": 2}
    assert read(config).optimizer.accumulate == 16


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"optim_args": {"betas": [0.5, 0.6], "eps": 0.1}, "adam_epsilon": 0.2}, (0.5, 0.6, 0.1)),
        ({"adam_beta1": 0.7, "adam_beta2": 0.8}, (0.7, 0.8, 1e-6)),
        ({"adam_beta2": 0.8}, (0.9, 0.99, 1e-6)),
    ],
)
def test_custom_adamw_settings(more, expected):
    config = CONFIG | {"max_steps": 10, "optimizer": "optimi_adamw"} | more
    section = lingsched.from_dict(config).optimizer
    assert (section.beta1 or 0.9, section.beta2, section.epsilon) == expected


@pytest.mark.parametrize(
    ("key", "value"), [("unfrozen_parameters", ["lm_head"]), ("lisa_n_layers", 4)]
)
def test_frozen_weights_are_reported(key, value):
    found = read(CONFIG | {"max_steps": 10, key: value})
    [sentence] = found.conversion.left_out
    assert sentence.startswith(f"{key} freezes some weights")
    assert found.optimizer is None


@pytest.mark.parametrize("word", [False, "no", "Off"])
def test_yaml_1_1_spellings_of_false(word):
    config = CONFIG | {"max_steps": 1000, "warmup_ratio": 0.1, "streaming": word}
    assert rates(config, [5, 10], "run.steps_per_epoch=100") == exactly([0.5, 1])
