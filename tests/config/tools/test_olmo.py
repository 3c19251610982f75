"""OLMo's YAML."""

import pytest

from lingsched.errors import ConfigError
from tests.config.tools import support
from tests.config.tools.support import plan_of

CONFIG = {
    "model": {"max_sequence_length": 10},
    "optimizer": {"name": "adamw", "learning_rate": 1e-3, "decay_embeddings": True},
    "scheduler": {"name": "linear_with_warmup", "t_warmup": 10, "alpha_f": 0},
    "global_train_batch_size": 10,
    "max_duration": 110,
    "max_grad_norm": 1.0,
    "save_folder": "${oc.env:SCRATCH}/run",
}
CLIP_WARM_UP = {"grad_clip_warmup_steps": 5, "grad_clip_warmup_factor": 10}


@pytest.mark.filterwarnings("ignore:The optimizer is left out")
@pytest.mark.parametrize("case", support.recorded_cases("olmo"))
def test_gives_the_rates_of_olmo(case):
    support.assert_as_recorded(case, "run.examples_per_epoch=1000")


def test_reads_the_optimizer():
    optimizer = plan_of(CONFIG).optimizer
    assert optimizer.values["epsilon"] == 1e-5
    assert optimizer.clip_norm == 1
    assert optimizer.exclusion.covers("transformer.blocks.0.attn_norm.weight")
    assert not optimizer.exclusion.covers("transformer.wte.weight")


def test_ramps_in_tokens_may_be_shorter_than_a_step():
    in_tokens = {"units": "tokens", "t_warmup": 150, "t_max": 250, "warmup_min_lr": 0}
    plan = plan_of(CONFIG | {"scheduler": CONFIG["scheduler"] | in_tokens})
    assert plan["learning_rate"]([0, 1, 2]) == pytest.approx([1e-3 * 100 / 150, 5e-4, 0])


def test_needs_the_length_of_an_epoch_only_if_the_decay_ends_with_the_run():
    config = CONFIG | {"max_duration": "2ep"}
    with pytest.raises(ConfigError, match=r"max_duration.*--set run\.steps_per_epoch="):
        plan_of(config)
    assert plan_of(config, "run.steps_per_epoch=55")["learning_rate"](59) == pytest.approx(5e-4)
    assert plan_of(config, "source.scheduler.t_max=110").total_steps is None


def test_a_length_from_the_user_counts_as_max_duration():
    assert plan_of(CONFIG, "run.length=210")["learning_rate"](109) == pytest.approx(5e-4)


def test_looks_up_a_plain_reference():
    scheduler = CONFIG["scheduler"] | {"t_max": "${stop_at}"}
    plan = plan_of(CONFIG | {"scheduler": scheduler, "stop_at": 30})
    assert plan["learning_rate"](19) == pytest.approx(5e-4)


@pytest.mark.parametrize("value", ["${oc.env:STEPS}", "${max_duration}", "${absent}", "${seed}0"])
def test_other_interpolations_are_not_evaluated(value):
    with pytest.raises(ConfigError, match=r"--set source\.max_duration="):
        plan_of(CONFIG | {"max_duration": value, "seed": 5})


def test_asks_for_the_step_of_a_checkpoint_whose_optimizer_is_reset():
    config = CONFIG | {"reset_optimizer_state": True, "load_path": "runs/latest"}
    with pytest.raises(ConfigError, match=r"--set source\.load_path=\.\.\."):
        plan_of(config)
    rate = plan_of(config, "source.load_path=step50")["learning_rate"]
    assert rate([50, 59, 84]) == pytest.approx([5e-5, 5e-4, 2.5e-4])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scheduler": CONFIG["scheduler"] | CLIP_WARM_UP}, "changes the clipping"),
        ({"max_grad_norm_ratio": 1.5}, "clips by the average"),
        ({"optimizer": {"learning_rate": 1e-3}}, "lionw"),
    ],
)
def test_warns_of_what_it_leaves_out(change, message):
    with pytest.warns(UserWarning, match=message):
        plan_of(CONFIG | change)


@pytest.mark.parametrize("tool", [None, "OLMo"])
def test_composer_and_olmo_core_are_not_misread(tool):
    composer = CONFIG | {"optimizer": {"name": "decoupled_adamw", "lr": 6e-4}}
    optim = {"optim": {"lr": 6e-4}, "scheduler": {"warmup": 2000}}
    core = {"train_module": optim, "trainer": {"max_duration": {"value": 1, "unit": "epochs"}}}
    for config in (composer, core):
        with pytest.raises(ConfigError):
            plan_of(config, tool=tool)


@pytest.mark.parametrize("duration", ["100ba", "0ep", "1.5ep", "1e99T", "1..2T", "T"])
def test_refuses_a_bad_duration(duration):
    with pytest.raises(ConfigError, match="max_duration must be"):
        plan_of(CONFIG | {"max_duration": duration})


@pytest.mark.parametrize(
    "key",
    [
        *("max_duration", "stop_at", "global_train_batch_size", "optimizer.learning_rate"),
        *("scheduler.t_warmup", "scheduler.t_max", "scheduler.alpha_f", "scheduler.warmup_min_lr"),
    ],
)
def test_refuses_bad_numbers(key):
    support.assert_refuses_bad_numbers(CONFIG, key)
