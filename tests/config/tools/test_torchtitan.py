"""torchtitan's TOML."""

import pytest

import lingsched
from lingsched.errors import ConfigError
from tests.config.tools import support

JOB = """
[model]
flavor = "8B"

[optimizer]
lr = 1e-3

[lr_scheduler]
warmup_steps = 10

[training]
local_batch_size = 2
global_batch_size = 16
seq_len = 128
steps = 110

[parallelism]
pipeline_parallel_schedule = "1F1B"
"""


@pytest.fixture
def job(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text(JOB)
    return path


@pytest.mark.parametrize("case", support.recorded_cases("torchtitan"))
def test_gives_the_rates_of_torchtitan(case):
    support.assert_as_recorded(case, tool="torchtitan")


def test_reads_the_run_and_the_optimizer_and_reports_defaults(job):
    plan = support.plan(job)
    assert plan["learning_rate"]([0, 9, 10, 60]) == pytest.approx([1e-4, 1e-3, 1e-3, 5e-4])
    assert plan.run.batch_size_at(0, "tokens") == 2048
    assert plan.optimizer.values["beta2"] == 0.95
    assert plan.optimizer.clip_norm == 1
    assert "lr_scheduler.decay_type: linear" in plan.conversion.assumed


def test_a_run_length_override_replaces_training_steps(job):
    assert support.rate(job, "run.length=430080 tokens")(110) == pytest.approx(5e-4)


def test_reports_the_release_assumed_for_an_older_key(job):
    assumed = support.plan(job, "source.lr_scheduler.lr_min=0.1").conversion.assumed
    assert any("June 2025" in text for text in assumed)


def test_does_not_clip_an_update_in_the_backward_pass(job):
    plan = support.plan(job, "source.optimizer.early_step_in_backward=true")
    assert plan.optimizer.clip_norm is None


def test_an_unsupported_optimizer_is_left_out(job):
    with pytest.warns(UserWarning, match="optimizer is left out"):
        assert support.plan(job, "source.optimizer.name=Scion").optimizer is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("total_steps = 50", r"job.toml:10: lr_scheduler.total_steps .* run.length=50"),
        ("decay_type = 'exp'", r"job.toml:10: lr_scheduler.decay_type must be"),
        ("cycles = 2", r"job.toml:10: lr_scheduler.cycles may affect the learning rate"),
        ("lr_min = 0.1\nmin_lr_factor = 0.2", "min_lr_factor may affect the learning rate"),
    ],
)
def test_refuses_by_name_and_line(job, line, message):
    job.write_text(JOB.replace("warmup_steps = 10", f"warmup_steps = 10\n{line}"))
    with pytest.raises(ConfigError, match=message):
        lingsched.load(job)


def test_another_trainers_toml_is_not_recognised(job):
    job.write_text(JOB.replace("flavor", "size"))
    with pytest.raises(ConfigError, match="TOML file in no format"):
        lingsched.load(job)


@pytest.mark.parametrize("key", ["optimizer.lr", "training.steps", "lr_scheduler.decay_ratio"])
@pytest.mark.parametrize("value", ["-2", "1e400", ".nan", "many", "[1]"])
def test_refuses_bad_numbers(job, key, value):
    with pytest.raises(ConfigError, match=key):
        lingsched.load(job, [f"source.{key}={value}"])
