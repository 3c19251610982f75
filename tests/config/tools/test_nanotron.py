"""nanotron's YAML."""

import pytest

from lingsched.errors import ConfigError
from tests.config.tools import support
from tests.config.tools.support import plan_of

SCHEDULER = "optimizer.learning_rate_scheduler"
ADAM = {"adam_beta1": 0.8, "adam_beta2": 0.95, "adam_eps": 1e-7}
OPTIMIZER = {
    "weight_decay": 0.01,
    "clip_grad": 2.0,
    "learning_rate_scheduler": {
        "learning_rate": 1e-3,
        "lr_warmup_steps": 10,
        "lr_warmup_style": "linear",
        "min_decay_lr": 0,
    },
}
CONFIG = {
    "optimizer": OPTIMIZER | {"optimizer_factory": ADAM | {"name": "adamW"}},
    "parallelism": {"dp": 4},
    "tokens": {
        "train_steps": 110,
        "micro_batch_size": 2,
        "batch_accumulation_per_replica": 3,
        "sequence_length": 10,
    },
}


def _squares_its_rate(case):
    scheduler = case["config"]["optimizer"]["learning_rate_scheduler"]
    return case["rates"][0] == pytest.approx(scheduler["learning_rate"] ** 2)


@pytest.mark.filterwarnings("ignore:The optimizer is left out")
@pytest.mark.parametrize("case", support.recorded_cases("nanotron"))
def test_gives_the_rates_of_nanotron(case):
    if _squares_its_rate(case):
        with pytest.raises(ConfigError, match="square of learning_rate"):
            plan_of(case["config"])
    else:
        support.assert_as_recorded(case)


@pytest.mark.parametrize("config", [CONFIG, CONFIG | {"optimizer": OPTIMIZER | ADAM}])
def test_reads_the_run_and_both_layouts_of_the_optimizer(config):
    plan = plan_of(config)
    assert plan.run.batch_size_at(0, "tokens") == 240
    assert plan.optimizer.name == "adamw"
    assert plan.optimizer.values["beta1"] == 0.8
    assert plan.optimizer.clip_norm == 2
    assert plan.optimizer.accumulate == 3


def test_a_late_decay_without_a_length_ends_one_warm_up_early():
    plan = plan_of(CONFIG, f"source.{SCHEDULER}.lr_decay_starting_step=80")
    assert plan["learning_rate"]([80, 90, 100]) == pytest.approx([1e-3, 5e-4, 0])
    assert f"{SCHEDULER}.lr_decay_steps: 20" in plan.conversion.assumed


def test_patterns_match_at_the_start_of_a_name():
    plan = plan_of(CONFIG, "source.optimizer.weight_decay_exclude_named_params=[embed|norm]")
    assert plan.optimizer.exclusion.covers("norm.weight")
    assert not plan.optimizer.exclusion.covers("block.norm.weight")


def test_warns_that_mup_scales_the_rate():
    with pytest.warns(UserWarning, match="use_mup"):
        plan_of(CONFIG, "source.model.init_method.use_mup=true")


def test_asks_for_the_style_of_the_warm_up():
    with pytest.raises(ConfigError, match=f"--set source.{SCHEDULER}.lr_warmup_style="):
        plan_of(CONFIG, f"source.{SCHEDULER}.lr_warmup_style=null")


@pytest.mark.parametrize(
    "name", ["learning_rate", "lr_warmup_steps", "lr_decay_steps", "min_decay_lr"]
)
def test_refuses_bad_numbers(name):
    support.assert_refuses_bad_numbers(CONFIG, f"{SCHEDULER}.{name}")
