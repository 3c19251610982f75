"""MaxText's YAML."""

import json

import pytest

import lingsched
from lingsched.errors import ConfigError
from tests.config.tools import support
from tests.config.tools.support import plan_of

BASE = {
    "steps": 101,
    "learning_rate": 1e-3,
    "lr_schedule_type": "cosine",
    "learning_rate_final_fraction": 0.2,
    "learning_rate_schedule_steps": -1,
    "warmup_steps_fraction": 0.2,
    "opt_type": "sgd",
    "gradient_clipping_threshold": 0,
    "use_batch_split_schedule": False,
    "distill_alpha_schedule": "constant",
    "diloco_outer_lr": 0.3,
}
CHILD = {"base_config": "base.yml", "per_device_batch_size": 4}


def _write(path, config):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config, indent=1))
    return path


@pytest.mark.filterwarnings("ignore:The optimizer is left out")
@pytest.mark.parametrize("case", support.recorded_cases("maxtext"))
def test_gives_the_rates_of_maxtext(case):
    support.assert_as_recorded(case)


def test_the_nearest_ancestor_gives_each_key(tmp_path):
    _write(tmp_path / "base.yml", BASE)
    _write(tmp_path / "sft" / "sft.yml", CHILD | {"learning_rate": 2e-3, "use_sft": True})
    child = _write(tmp_path / "sft" / "run.yml", CHILD | {"base_config": "sft.yml"})
    assert support.rate(child)([10, 20, 60, 100]) == pytest.approx([1e-3, 2e-3, 1.2e-3, 4e-4])
    assert support.rate(child, "source.learning_rate=1")(20) == 1
    assert support.plan(child).optimizer.name == "sgd"


def test_an_unknown_key_in_the_parent_is_refused_there(tmp_path):
    _write(tmp_path / "base.yml", BASE | {"lr_cycles": 3})
    with pytest.raises(ConfigError, match=r"base.yml:13: base_config.lr_cycles may affect"):
        lingsched.load(_write(tmp_path / "run.yml", CHILD))


def test_reports_the_defaults_of_a_missing_base_yml():
    plan = plan_of(CHILD | {"steps": 100})
    assert plan["learning_rate"](10) == pytest.approx(3e-5)
    assumed = plan.conversion.assumed
    assert "MaxText's own base.yml, since none was found" in assumed
    assert {"learning_rate: 3e-05", "warmup_steps_fraction: 0.1"} <= set(assumed)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (CHILD | {"base_config": "ours.yml"}, "names 'ours.yml', which was not found"),
        ({"base_emb_dim": 64, "base_num_decoder_layers": 2}, "only describe a model"),
        (BASE | {"rl": {"num_generations": 2}}, "trainer for reinforcement learning"),
        (CHILD | {"student_overrides": {}}, "trainer for distillation"),
        (BASE | {"steps": -1}, "--set source.steps="),
        (BASE | {"lr_schedule_type": None}, "--set source.lr_schedule_type="),
        (BASE | {"lr_schedule_type": "wsd", "wsd_decay_steps_fraction": 0.9}, "more than 1"),
        (BASE | {"cosine_learning_rate_final_fraction": 0.1}, "may affect the learning rate"),
        ({"base_config": "base.yml", "lr": 0.1}, "in no format"),
    ],
)
def test_refuses(config, message):
    with pytest.raises(ConfigError, match=message):
        plan_of(config)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"enable_diloco": True}, "outer optimizer"),
        ({"skip_step_on_spikes": True}, "skip_step_on_spikes"),
        ({"trainable_parameters_mask": ["head"]}, "freezes some weights"),
        ({"opt_type": "muon"}, "optimizer is left out"),
        ({"adam_eps_root": 1e-8}, "optimizer is left out"),
        ({"model_name": "gpt3-6b"}, "adam_pax"),
    ],
)
def test_warns_of_what_it_leaves_out(change, message):
    with pytest.warns(UserWarning, match=message):
        plan_of(CHILD | change)


@pytest.mark.parametrize(
    "key", ["steps", "learning_rate", "learning_rate_schedule_steps", "warmup_steps_fraction"]
)
def test_refuses_bad_numbers(key):
    support.assert_refuses_bad_numbers(BASE, key)
