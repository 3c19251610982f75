"""The arguments of timm's `train.py`."""

import random

import numpy as np
import pytest

import lingsched
from lingsched.errors import ConfigError
from tests.config.tools import real_schedulers

SCHEDS = ["cosine", "poly", "tanh", "step", "multistep", "wsd", "rsqrt", "constant", "none"]
ARGS = {
    "sched": "cosine",
    "lr": 0.5,
    "epochs": 10,
    "warmup_epochs": 2,
    "warmup_lr": 0.1,
    "min_lr": 0.0,
    "opt": "sgd",
    "batch_size": 64,
    "recovery_interval": 0,
    "patience_epochs": 10,
    "model_ema_decay": 0.9998,
    "model_ema_warmup": False,
}


def plan(*overrides, **args):
    overrides = overrides or ["run.steps_per_epoch=10"]
    return lingsched.from_dict(ARGS | args, overrides).Instantiate()


def random_args(sched, rng):
    args = ARGS | {
        "sched": sched,
        "lr": rng.uniform(0.01, 1),
        "epochs": rng.randint(8, 24),
        "warmup_epochs": rng.choice([0, rng.randint(1, 5)]),
        "warmup_lr": rng.choice([0, rng.uniform(0, 0.01)]),
        "warmup_prefix": rng.random() < 0.5,
        "sched_on_updates": sched != "tanh" and rng.random() < 0.5,
        "min_lr": rng.choice([0, rng.uniform(0, 0.01)]),
        "cooldown_epochs": rng.choice([0, 3]),
        "decay_rate": rng.choice([1, rng.uniform(0.1, 1)]),
        "decay_epochs": rng.choice([0.3, 0.5, 1, 1.1, 2.4, 3]),
        "decay_milestones": sorted(rng.choices(range(25), k=rng.randint(1, 4))),
        "lr_cycle_limit": rng.choice([1, 1, 2, 3]),
        "lr_cycle_mul": rng.choice([1.0, 0.9, 1.5, 2.0, 3.0]),
        "lr_cycle_decay": rng.choice([1.0, rng.uniform(0.1, 1)]),
        "lr_k_decay": rng.choice([1.0, rng.uniform(0.5, 2)]),
        "lr_decay_fn": rng.choice([None, "linear", "1-sqrt", "cosine", "power", "exp"]),
        "lr_stable_timescale": rng.choice([None, 0.001, 2.5]),
    }
    if args["sched_on_updates"] and (sched, args["decay_rate"]) != ("poly", 1):
        args["lr_k_decay"] = 1.0
    if sched == "rsqrt" and not args["warmup_epochs"]:
        args["lr_stable_timescale"] = 4
    if sched in ("cosine", "poly", "tanh") and rng.random() < 0.1:
        args["warmup_epochs"] = 26
    return args


def assert_agrees(args, updates_per_epoch):
    theirs = real_schedulers.timm_rates(args, updates_per_epoch)
    read = plan(f"run.steps_per_epoch={updates_per_epoch}", **args)
    assert read.run.total_steps == len(theirs), args
    ours = read["learning_rate"](np.arange(len(theirs)))
    # Near the end of a cosine, timm's own `1 + cos` keeps only so many digits of the peak.
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-15, err_msg=str(args))


@pytest.mark.parametrize("sched", SCHEDS)
def test_random_arguments_agree_with_timm_at_every_update(sched):
    rng = random.Random(sched)
    for _ in range(50):
        assert_agrees(random_args(sched, rng), rng.randint(1, 7))


def test_a_restart_comes_late_where_the_logarithm_in_timm_rounds_down():
    cycles = {"epochs": 1, "lr_cycle_limit": 6, "lr_cycle_mul": 3.0, "lr_cycle_decay": 0.5}
    assert_agrees(ARGS | cycles | {"warmup_epochs": 0}, 1)


def test_the_warm_up_hides_the_start_of_the_cosine():
    rate = plan(warmup_epochs=5)["learning_rate"]
    assert rate([0, 9, 10, 49, 50]).tolist() == pytest.approx([0.1, 0.1, 0.18, 0.42, 0.25])


@pytest.mark.parametrize(
    ("args", "peak"),
    [({}, 0.4), ({"opt": "adamw"}, 0.2), ({"opt": "adamw", "lr_base_scale": "linear"}, 0.4)],
)
def test_lr_base_is_scaled_to_the_whole_batch(args, peak):
    args = args | {"lr": None, "lr_base": 0.1, "lr_base_size": 256, "sched": "none"}
    with pytest.raises(ConfigError, match=r"--set run\.batch_size="):
        plan(**args)
    assert plan("run.steps_per_epoch=10", "run.batch_size=1024", **args)["learning_rate"](0) == peak


def test_an_epoch_drops_its_last_partial_batch():
    facts = ("run.examples_per_epoch=1000", "run.batch_size=128")
    assert plan(*facts).run.total_steps == 70
    assert plan(*facts, grad_accum_steps=2).run.total_steps == 80
    with pytest.raises(ConfigError, match=r"--set run\.steps_per_epoch="):
        plan(*facts, aug_repeats=3)


def test_the_optimizer_is_read():
    optimizer = plan(weight_decay=1e-4, clip_grad=2.0, grad_accum_steps=4).optimizer
    assert (optimizer.name, optimizer.clip_norm, optimizer.accumulate) == ("sgd", 2, 4)
    assert (optimizer.values["momentum"], optimizer.values["nesterov"]) == (0.9, True)
    weights = optimizer.assign(["layer1.0.bn1.weight", "fc.bias", "fc.weight"], warn=False)
    assert [weight.excluded for weight in weights] == [True, True, False]


@pytest.mark.parametrize(
    "args", [{"opt": "adan"}, {"layer_decay": 0.75}, {"clip_grad": 0.01, "clip_mode": "agc"}]
)
def test_an_unsupported_setting_warns_and_the_rate_is_still_read(args):
    with pytest.warns(UserWarning, match=next(iter(args))):
        assert plan(**args)["learning_rate"](0) == 0.1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"sched": "plateau"}, "follows a metric"),
        ({"lr_noise": [0.4, 0.9]}, "--set source.lr_noise=null"),
        ({"lr_k_decay": 2, "sched_on_updates": True}, "only if it is held for each epoch"),
        ({"lr_cycle_limit": 2}, "before timm 0.5"),
        ({"sched": "multistep", "decay_milestones": [6, 3]}, "must be in order"),
        ({"sched": "step", "decay_epochs": 1e-9}, "decay_epochs gives more than"),
        ({"sched": "wsd", "decay_epochs": 9}, "fits after the warm-up"),
        ({"unscale_lr": False, "repeated_aug": True}, "DeiT's script"),
        ({"auto_scale_lr": True}, "auto_scale_lr may affect the learning rate"),
    ],
)
def test_refusals_name_the_cause(args, message):
    with pytest.raises(ConfigError, match=message):
        plan(**args)


def test_scheduler_flags_alone_do_not_identify_timm():
    shared = {"sched": "cosine", "lr": 5e-4, "warmup_lr": 1e-6, "warmup_epochs": 5, "epochs": 300}
    with pytest.raises(ConfigError, match="no format that lingsched knows"):
        lingsched.from_dict(shared, ["run.steps_per_epoch=10"])


@pytest.mark.parametrize("bad", [-1, float("nan"), "many", [1]])
@pytest.mark.parametrize(
    "key", ["lr", "epochs", "warmup_epochs", "min_lr", "lr_cycle_limit", "lr_k_decay", "sched"]
)
def test_bad_values_are_refused_by_their_key(key, bad):
    with pytest.raises(ConfigError, match=f"^{key}"):
        plan(**{key: bad})


def test_start_epoch_is_refused_unless_the_run_is_resumed():
    with pytest.raises(ConfigError, match="start_epoch is 5, which skips the first epochs"):
        plan(start_epoch=5, resume="")
    assert plan(start_epoch=5, resume="last.pth.tar").run.total_steps == 100
    assert plan(start_epoch=0).run.total_steps == 100


@pytest.mark.parametrize("more", [{"train_batch_sizes": [64, 32]}, {"naflex_loader": True}])
def test_steps_are_not_inferred_with_variable_batch_sizes(more):
    with pytest.raises(ConfigError, match=r"--set run.steps_per_epoch="):
        plan("run.examples_per_epoch=640", "run.batch_size=64", **more)


def test_saved_arguments_have_the_values_of_their_config_already():
    assert plan(config="recipe.yaml").run.total_steps == 100
