"""DeepSpeed's JSON."""

import json
import random

import numpy as np
import pytest

import lingsched
from lingsched.config.tools import deepspeed
from lingsched.config.tools.common.source import Source
from lingsched.errors import ConfigError
from tests.config.tools import real_schedulers, support

KINDS = ["WarmupLR", "WarmupDecayLR", "WarmupCosineLR", "OneCycle", "LRRangeTest"]
UPDATES = 150


def config(kind="WarmupLR", /, **params):
    return {
        "train_batch_size": 32,
        "zero_optimization": {"stage": 2},
        "optimizer": {"type": "AdamW", "params": {"lr": 0.003}},
        "scheduler": {"type": kind, "params": params},
    }


def plan(data, *overrides):
    return lingsched.from_dict(data, overrides).Instantiate()


def random_config(kind, rng):
    """Each optional argument is sometimes left at its default."""
    warmup = {"warmup_num_steps": rng.randint(1, 40), "warmup_type": rng.choice(["log", "linear"])}
    ends = {"warmup_min_lr": rng.uniform(0, 1e-4), "warmup_max_lr": rng.uniform(1e-4, 1e-2)}
    total = {"total_num_steps": rng.randint(1, 120)}
    needed, optional = {}, warmup | ends
    if kind == "WarmupDecayLR":
        needed = total
    if kind == "WarmupCosineLR":
        needed = total
        optional = warmup | {"warmup_min_ratio": rng.random(), "cos_min_ratio": rng.random()}
    if kind == "OneCycle":
        needed = {"cycle_min_lr": rng.uniform(1e-5, 1e-3), "cycle_max_lr": rng.uniform(1e-3, 1)}
        optional = {
            "cycle_first_step_size": rng.randint(1, 50),
            "cycle_second_step_size": rng.choice([0, rng.randint(1, 50), rng.randint(1, 50)]),
            "cycle_first_stair_count": rng.choice([0, rng.randint(1, 60)]),
            "cycle_second_stair_count": rng.choice([0, rng.randint(1, 60)]),
            "decay_step_size": rng.randint(0, 20),
            "decay_lr_rate": rng.random(),
            "cycle_momentum": rng.random() < 0.8,
            "cycle_min_mom": rng.uniform(0.5, 0.8),
            "cycle_max_mom": rng.uniform(0.8, 0.85),
            "decay_mom_rate": rng.uniform(0, 5e-4),
        }
    if kind == "LRRangeTest":
        optional = {
            "lr_range_test_min_lr": rng.uniform(1e-6, 1e-3),
            "lr_range_test_step_size": rng.randint(1, 40),
            "lr_range_test_step_rate": rng.uniform(0, 5),
            "lr_range_test_staircase": rng.random() < 0.5,
        }
    return config(kind, **needed, **{k: v for k, v in optional.items() if rng.random() < 0.8})


def assert_agrees(data):
    groups = real_schedulers.deepspeed_groups(data, UPDATES)
    values = plan(data, f"run.length={UPDATES}").optimizer.values
    expected = {
        "learning_rate": [group["lr"] for group in groups],
        "beta1": [group["betas"][0] for group in groups],
        "beta2": [group["betas"][1] for group in groups],
    }
    for name, theirs in expected.items():
        ours = values[name](np.arange(UPDATES)) if callable(values[name]) else values[name]
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, err_msg=f"{name} of {data}")


@pytest.mark.parametrize("kind", KINDS)
def test_random_configs_agree_with_deepspeed_at_every_update(kind):
    rng = random.Random(kind)
    for _ in range(60):
        assert_agrees(random_config(kind, rng))


def test_the_first_two_updates_have_the_lowest_rate():
    data = config(warmup_min_lr=1, warmup_max_lr=5, warmup_num_steps=4, warmup_type="linear")
    assert plan(data)["learning_rate"](range(7)).tolist() == [1, 1, 2, 3, 4, 5, 5]


def test_the_run_and_the_optimizer_are_filled_in(tmp_path):
    data = config("WarmupDecayLR", total_num_steps=5000) | {"gradient_accumulation_steps": 4}
    data["optimizer"] = {"type": "Adam", "params": {"betas": [0.8, 0.9], "weight_decay": 0.1}}
    data["compression_training"] = {"weight_quantization": {"schedule_offset": 10}}
    path = tmp_path / "ds.json"
    path.write_text(json.dumps(data, indent=2), encoding="utf-8-sig", newline="\r\n")
    read = support.plan(path)
    assert (read.run.total_steps, read.run.batch_size_at(0)) == (5000, 32)
    assert read.optimizer.name == "adamw"
    assert (read.optimizer.values["beta2"], read.optimizer.values["weight_decay"]) == (0.9, 0.1)
    assert (read.optimizer.accumulate, read.optimizer.clip_norm) == (4, 1.0)


def test_a_scheduler_of_pytorch_is_read():
    assert plan(config("StepLR", step_size=2, gamma=0.5))["learning_rate"](2) == 0.0015


def test_each_auto_is_asked_for_with_its_flag():
    data = config("WarmupDecayLR", total_num_steps="auto", warmup_max_lr="auto")
    flags = ["source.scheduler.params.total_num_steps=", "source.scheduler.params.warmup_max_lr="]
    with pytest.raises(ConfigError, match=f"--set {flags[0]}... --set {flags[1]}"):
        plan(data)
    with pytest.raises(ConfigError, match=f"add --set {flags[1]}"):
        plan(data, "run.length=2000")
    assert plan(data, "run.length=2000", f"{flags[1]}2")["learning_rate"](1501) == 1


def test_a_trainer_fills_in_auto():
    data = config("WarmupCosineLR", total_num_steps="auto", warmup_num_steps="auto")
    data["optimizer"]["params"] = {"lr": "auto", "betas": "auto"}
    section = Source({"deepspeed": data}).section("deepspeed")
    auto = {
        "scheduler.params.total_num_steps": 100,
        "scheduler.params.warmup_num_steps": 0,
        "optimizer.params.lr": 0.5,
        "optimizer.params.betas": [0.7, 0.8],
    }
    assert deepspeed.read_schedule(section, auto).Instantiate()([1, 2]).tolist() == [0, 0.5]
    assert deepspeed.read_optimizer(section, auto, {})["beta1"] == 0.7


def test_a_file_without_a_scheduler_gets_no_curve():
    data = config()
    del data["scheduler"]
    assert deepspeed.read_schedule(Source(data), {}) is None
    with pytest.raises(ConfigError, match="no scheduler, so the rate is up to the training script"):
        plan(data)


def test_gpt_neox_is_not_recognised_as_deepspeed():
    with pytest.raises(ConfigError, match="no format that lingsched knows"):
        plan(config() | {"train_iters": 1000, "lr_decay_style": "cosine"})


@pytest.mark.parametrize(
    ("override", "warning"),
    [
        ("optimizer.type=OneBitAdam", "optimizer is left out"),
        ("optimizer.params.betas=auto", "--set source.optimizer.params.betas="),
        ("optimizer.params.amsgrad=true", "amsgrad"),
        ("scheduler.params.warmup_max_lr=[0.003, 1]", "differs between groups"),
    ],
)
def test_an_unsupported_setting_warns_and_the_rate_is_still_read(override, warning):
    with pytest.warns(UserWarning, match=warning):
        assert plan(config(), f"source.{override}")["learning_rate"](2000) == 0.003


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (config("WarmupDecay"), "did you mean WarmupDecayLR"),
        (config(warmup_steps=10), "warmup_steps is not an argument of WarmupLR"),
        (config(warmup_type="cosine"), "scheduler.params.warmup_type"),
        (config(last_batch_iteration=7), "resumes in mid-schedule"),
        (config("WarmupDecayLR"), "--set source.scheduler.params.total_num_steps="),
        (config("LRRangeTest"), "--set run.length="),
        (config() | {"scheduler": "WarmupLR"}, "scheduler must be a section"),
        (config() | {"lr_scale": 2}, "lr_scale may affect the learning rate"),
    ],
)
def test_refusals_name_the_key(data, message):
    with pytest.raises(ConfigError, match=message):
        plan(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_bad_values_are_refused_by_their_key(kind):
    data = random_config(kind, random.Random(1))
    for key in data["scheduler"]["params"]:
        for bad in ("-1", ".nan", "many", "{a: 1}", "[]"):
            with pytest.raises(ConfigError, match=key):
                plan(data, "run.length=100", f"source.scheduler.params.{key}={bad}")


def test_the_two_batch_sizes_do_not_give_the_accumulation_without_the_devices():
    read = plan(config() | {"train_batch_size": 64, "train_micro_batch_size_per_gpu": 4})
    assert (read.run.batch_size_at(0), read.params.optimizer.accumulate) == (64, 1)
