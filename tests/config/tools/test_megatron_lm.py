"""Megatron-LM's launch scripts, against values recorded from its own scheduler."""

import pytest

import lingsched
from lingsched import ConfigError, analysis
from tests.config.tools.support import plan, rate, recorded_cases
from tests.support import DATA

RECORDED = recorded_cases("megatron")
BASE = "--micro-batch-size 1 --seq-length 8 --global-batch-size 4 --lr 1e-3"
ITERS = f"{BASE} --train-iters 100"
SAMPLES = f"{BASE} --train-samples 400"
TOKENS = f"{SAMPLES} --lr-warmup-tokens 320 --lr-decay-tokens 3200"
STAGED = "--micro-batch-size 1 --seq-length 8 --lr 1 --train-iters 9 --step-batch-size-schedule"


@pytest.fixture
def script(tmp_path):
    def write(flags, program="torchrun pretrain_gpt.py"):
        path = tmp_path / "train.sh"
        path.write_text(f"#!/bin/bash\n{program} {flags}\n")
        return path

    return write


@pytest.mark.parametrize("case", RECORDED, ids=range(len(RECORDED)))
def test_recorded_runs(script, case):
    built = plan(script(case["flags"]))
    assert built.run.total_steps == case["length"]
    assert [built.run.batch_size_at(step) for step in case["steps"]] == case["batches"]
    assert set(built) == set(case) & {"learning_rate", "weight_decay", "decoupled_lr"}
    for name, schedule in built.items():
        assert schedule(case["steps"]).tolist() == pytest.approx(case[name], rel=1e-9, abs=0)


def test_a_script_with_arrays():
    params = lingsched.load(DATA / "scripts" / "arrays.sh")
    built = params.Instantiate()
    rates = built["learning_rate"]([0, 50, 550, 1000]).tolist()
    assert rates == pytest.approx([0, 1.5e-4, 1.65e-4, 3e-5])
    assert built.optimizer.name == "adamw"
    assert built.optimizer.clip_norm == 1
    assert "$LR is not set, so it has its default '3e-4'" in built.conversion.assumed
    assert not analysis.lint(built)


def test_a_slurm_script_warms_up_by_samples():
    params = lingsched.load(DATA / "scripts" / "slurm.sh")
    built = params.Instantiate()
    # 100 batches of 16 are half of the warm-up, and 50 of 32 are the rest.
    assert built["learning_rate"]([100, 150]).tolist() == pytest.approx([5e-4, 1e-3])
    assert "no flag is added or changed by `source ~/environment.sh`" in built.conversion.assumed


def test_a_flag_or_a_variable_can_be_supplied(script):
    path = script(f"{ITERS} --lr $PEAK")
    with pytest.raises(ConfigError, match=r"sh:2: lr cannot be read \(\$PEAK .*--set source.lr="):
        plan(path)
    assert rate(path, "source.lr=0.5")(0) == 0.5
    assert rate(path, "source.PEAK=0.25")(0) == 0.25
    assert rate(script("$FLAGS"), f"source.FLAGS={ITERS}")(50) == pytest.approx(5e-4)


def test_flags_that_do_not_affect_the_rate_may_be_unresolved(script):
    path = script(f"{ITERS} --global-batch-size $(nproc) --seq-length $1 --save $2")
    assert rate(path)(50) == pytest.approx(5e-4)


def test_run_overrides_count_as_flags(script):
    assert rate(script(ITERS), "run.length=200")(100) == pytest.approx(5e-4)
    assert rate(script(SAMPLES), "run.batch_size=8")(25) == pytest.approx(5e-4)
    assert rate(script(SAMPLES), "run.length=800 examples")(100) == pytest.approx(5e-4)


def test_the_embeddings_follow_the_decoupled_rate(script):
    optimizer = plan(script(f"{ITERS} --decoupled-lr 5e-3")).optimizer
    paths = ["embedding.word_embeddings.weight", "decoder.final_layernorm.weight"]
    embedding, norm = optimizer.assign(paths, warn=False)
    assert embedding.rate(0) == 5e-3
    assert norm.rate(0) == 1e-3
    assert norm.excluded


def test_an_unsupported_optimizer_is_left_out(script):
    with pytest.warns(UserWarning, match="optimizer is lion"):
        assert plan(script(f"{ITERS} --optimizer lion")).optimizer is None


def test_token_flags_require_curriculum_learning_to_be_set(script):
    path = script(f"{TOKENS} --deepspeed_config ds.json")
    with pytest.raises(ConfigError, match=r"--set source\.curriculum_learning=false"):
        plan(path)
    assert rate(path, "source.curriculum_learning=false")(6) == pytest.approx(5e-4)


@pytest.mark.parametrize(
    ("flags", "key"),
    [
        (f"{ITERS} --train-samples 5", "train_samples"),
        (f"{ITERS} --train-iters 0", "train_iters"),
        (f"{ITERS} --train-iters {10**30}", "train_iters"),
        (f"{ITERS} --lr nan", "lr"),
        (f"{ITERS} --lr", "lr"),
        (f"{ITERS} --min-lr 1", "min_lr"),
        (f"{ITERS} --lr-warmup-init 1", "lr_warmup_init"),
        (f"{ITERS} --lr-warmup-iters 100", "lr_warmup_iters"),
        (f"{ITERS} --lr-warmup-iters 1 --lr-warmup-fraction 0.1", "lr_warmup_iters"),
        (f"{ITERS} --lr-warmup-samples 8", "lr_warmup_samples"),
        (f"{ITERS} --lr-decay-style exponential", "lr_decay_style"),
        (f"{ITERS} --lr-decay-style WSD", "lr_wsd_decay_iters"),
        (f"{ITERS} --lr-decay-style WSD --lr-wsd-decay-iters 101", "lr_wsd_decay_iters"),
        (f"{ITERS} --lr-decay-multi-step 0.5", "lr_decay_multi_step"),
        (f"{ITERS} --rampup-batch-size 1 1 9", "rampup_batch_size"),
        (f"{ITERS} --warmup .01", "warmup"),
        (f"{ITERS} --yaml-cfg other.yaml", "yaml_cfg"),
        (f"{ITERS} --start-weight-decay 0", "start_weight_decay"),
        (f"{ITERS} --step-batch-size-schedule 0:4", "step_batch_size_schedule"),
        (f"{SAMPLES} --train-samples 3", "train_samples"),
        (f"{SAMPLES} --rampup-batch-size 1 2 9", "rampup_batch_size"),
        (f"{SAMPLES} --rampup-batch-size 1 1", "rampup_batch_size"),
        (f"{SAMPLES} --global-batch-size {10**9} --rampup-batch-size 1 1 9", "rampup_batch_size"),
        (f"{SAMPLES} --lr-decay-tokens 99", "lr_warmup_tokens"),
        (f"{TOKENS} --rampup-batch-size 1 1 9", "lr_decay_tokens"),
        (f"{TOKENS} --random-ltd", "random_ltd"),
        (f"{STAGED} '0:4 1K:8'", "data_parallel_size"),
        (f"{STAGED} '1K:8'", "step_batch_size_schedule"),
        (f"{STAGED} '0:4 soon:8'", "step_batch_size_schedule"),
    ],
)
def test_refusals_name_the_flag(script, flags, key):
    with pytest.raises(ConfigError) as caught:
        plan(script(flags))
    assert caught.value.path == key


@pytest.mark.parametrize(
    "command",
    [
        "fairseq-train data --lr 5e-4 --lr-scheduler inverse_sqrt --max-update 100",
        "megatron sft --micro_batch_size 1 --train_iters 100 --lr 1e-5 --max_length 2048",
        "python pretrain_gpt2.py --batch-size 8 --seq-length 8 --train-iters 9 --lr 1 --warmup .1",
    ],
)
def test_other_trainers_scripts_are_refused(script, command):
    with pytest.raises(ConfigError, match="launch script in no format that lingsched knows"):
        plan(script("", command))


def test_another_tool_reads_a_script_when_it_is_named(script):
    path = script("--learning_rate 2e-5 --max_steps 100 --bf16 True", "python run_clm.py")
    assert rate(path, tool="transformers")(50) == pytest.approx(1e-5)


@pytest.mark.parametrize("key", ["exit_interval", "phase_transition_iterations"])
def test_an_early_exit_is_reported(script, key):
    built = plan(script(f"{ITERS} --{key.replace('_', '-')} 50"))
    assert f"the run is resumed wherever {key} makes it exit early" in built.conversion.assumed


def test_a_warm_up_that_depends_on_a_variable(script):
    flags = ITERS + " --bf16 ${W:+--lr-warmup-iters 10}"
    assert rate(script(flags, "W=1; python pretrain_gpt.py"))(5) == pytest.approx(5e-4)
    with pytest.raises(ConfigError, match=r"lr_warmup_iters cannot be read \(\$W is not set"):
        rate(script(flags))
    assert rate(script(flags), "source.W=1")(5) == pytest.approx(5e-4)
