"""What all readers share: recognition, unread keys, `--from`, and `--set source.`."""

import json

import pytest

import lingsched
from lingsched import ConfigError
from lingsched.config.tools.common import unread_keys
from tests.config.tools.support import plan, rate
from tests.support import public

# A line from 1 at step 10 to 0 at step 110.
TRAINER = "learning_rate: 1\nwarmup_steps: 10\nmax_steps: 110\nnum_train_epochs: 1\n"


def test_public_configs_give_their_rates_or_are_refused():
    for name, known in json.loads(public("configs/expected.json").read_text()).items():
        path = public(f"configs/{name}")
        if not known["supported"]:
            with pytest.raises(
                ConfigError, match=f"a config of {known['tool'][:7]}.*lingsched infer"
            ):
                lingsched.load(path, known["set"])
            continue
        loaded = plan(path, *known["set"])
        assert loaded.conversion.tool == known["tool"]
        actual = loaded["learning_rate"]([int(step) for step in known["rates"]])
        assert actual == pytest.approx(list(known["rates"].values()), rel=1e-6, abs=0), name


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("train: {learning_rate: 2e-4, lr_decay: 0.9999, epochs: 100}", "train.lr_decay"),
        ("{learning_rate: 2, warmup_steps: 8000, decay_method: noam}", "decay_method"),
        ("train: {optim: adamw, lr: 3e-4, scheduler: cosine}", "train.scheduler"),
        ("{batchsz: 64, learning_rate: 1e-3, lr_decay: 0.5}", "lr_decay"),
        ("{wandb_version: 1, num_train_epochs: {value: 3}}", "Weights & Biases"),
        ("{bf16: true, seed: 1}", "None of its keys"),
        ("{lr0: 0.01, lrf: 0.01, cls: 0.5}", "Ultralytics"),
    ],
)
def test_an_unrecognised_file_is_refused_and_infer_is_suggested(write, text, named):
    with pytest.raises(
        ConfigError, match=r"plan.yaml.*lingsched record.*lingsched infer"
    ) as refusal:
        lingsched.load(write(text), ["run.length=100"])
    assert named in str(refusal.value)


def test_a_plan_with_a_typo_is_still_parsed_as_a_plan(write):
    with pytest.raises(ConfigError, match="did you mean schedules"):
        lingsched.load(write("schedulse: {lr: {cls: Constant}}"))


@pytest.mark.parametrize(
    "name", ["lr_decay", "minLR", "use_scheduler", "n_warmup", "LEARNING-RATE", "anneal_at", "blr"]
)
def test_key_names_that_may_affect_the_learning_rate(name):
    assert unread_keys.may_affect_lr(name)


@pytest.mark.parametrize("name", ["weight_decay", "ema_decay", "lora_r", "lrelu", "recycle"])
def test_key_names_that_do_not_affect_the_learning_rate(name):
    assert not unread_keys.may_affect_lr(name)


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("lr_floor: 0.1", "lr_floor"),
        ("use_my_scheduler: false", "use_my_scheduler"),
        ("extras: {warmup_style: exp}", "extras.warmup_style"),
        ("lr_floor: !include floor.yaml", "lr_floor"),
        ("num_epochs: 1", "num_epochs"),
        ("defaults: [base, {optim: cosine}]", "defaults"),
        ("deepspeed_config: zero.json", "deepspeed_config"),
        ("step_size: 30", "step_size"),
        ("max_step: 5", "max_step"),
    ],
)
def test_an_unknown_schedule_key_is_refused_until_it_is_removed(write, line, key):
    path = write(TRAINER + line)
    with pytest.raises(ConfigError, match=rf"plan.yaml:5: {key} .*--set source.{key}=null"):
        lingsched.load(path)
    assert rate(path, f"source.{key}=null")(60) == pytest.approx(0.5)


def test_a_tag_or_a_repeated_key_matters_only_where_it_is_read(write):
    path = write(TRAINER + "data: !include data.yaml\nseed: 1\nseed: 2\nmax_steps: 110\n")
    assert rate(path)(60) == pytest.approx(0.5)
    path = write(TRAINER + "max_steps: 210\n")
    with pytest.raises(ConfigError, match=r":5: max_steps .*given twice.*--set source.max_steps="):
        lingsched.load(path)
    assert rate(path, "source.max_steps=210")(110) == pytest.approx(0.5)


def test_a_source_override_sets_a_key_and_is_named_in_errors(write):
    path = write(TRAINER)
    assert rate(path, "source.lr_scheduler_type=constant", "source.learning_rate=3")(60) == 3
    with pytest.raises(ConfigError, match=r"^override 'source.learning_rate=fast': learning_rate"):
        lingsched.load(path, ["source.learning_rate=fast"])


def test_a_source_override_with_no_effect_is_reported(write):
    path = write(TRAINER + "seed: 1")
    with pytest.raises(ConfigError, match=r"Did you mean source.max_steps\?"):
        lingsched.load(path, ["source.last_steps=5"])
    with pytest.warns(UserWarning, match="changes nothing in the plan"):
        lingsched.load(path, ["source.seed=5"])
    with pytest.raises(ConfigError, match="This is a plan, so there is no source"):
        lingsched.load(write("schedules: {lr: {cls: Constant}}"), ["source.lr=5"])


def test_a_source_override_does_not_change_other_uses_of_a_yaml_alias(write):
    path = write("train: &train {eta: 2, batchsz: 7}\ncopy: *train\n")
    with pytest.warns(UserWarning, match="changes nothing"):
        assert rate(path, "source.copy.eta=5")(0) == 2


def test_two_merges_in_one_mapping_both_apply(write):
    path = write("a: &a {eta: 2, mom: 0}\nb: &b {eta: 3}\ntrain:\n  <<: *a\n  <<: *b\n")
    assert rate(path)(0) == 3
    assert plan(path).optimizer.values["momentum"] == 0


def test_a_script_with_trainer_flags_gets_a_hint_to_use_from(write):
    flags = "--learning_rate 1 --per_device_train_batch_size 2 --max_steps 10"
    path = write(f"#!/bin/bash\ntorchrun train.py {flags}\n")
    with pytest.raises(ConfigError, match="add --from transformers"):
        lingsched.load(path)
    assert rate(path, tool="transformers")(5) == pytest.approx(0.5)


def test_from_resolves_an_ambiguous_config(cli, write):
    path = write(TRAINER + "batchsz: 4\ntrain: {eta: 1}\n")
    code, _, err = cli("values", path, "--steps", "60")
    assert code == 2
    assert "Has keys of transformers and of mead" in err
    code, out, _ = cli("values", path, "--steps", "60", "--from", "Transformers")
    assert code == 0
    assert "0.5" in out
    code, _, err = cli("show", path, "--from", "transformer")
    assert code == 2
    assert "did you mean transformers?" in err


def test_a_config_is_compared_with_the_plan_that_it_was_converted_to(cli, write, tmp_path):
    path = write(TRAINER, "args.yaml")
    converted = tmp_path / "converted.yaml"
    cli("convert", path, "-o", converted)
    code, _, _ = cli("diff", path, converted, "--from", "transformers")
    assert code == 0
    code, _, _ = cli("diff", path, converted, "--set-a", "source.warmup_steps=20")
    assert code == 1


@pytest.mark.parametrize("command", ["show", "convert", "values"])
def test_a_command_prints_the_tool_and_its_assumptions(cli, write, command):
    code, _, err = cli(command, write(TRAINER))
    assert code == 0
    assert "read as a config of transformers" in err
    assert "lr_scheduler_type: linear" in err


def test_convert_escapes_newlines_in_its_header_comments(cli, write, tmp_path):
    path = write('train: {eta: 2, optim: "odd\\nrun: {length: 5}"}', "a\nb: 1.yaml")
    converted = tmp_path / "converted.yaml"
    cli("convert", path, "-o", converted)
    comments, _, _ = converted.read_text().partition("version: 1")
    assert all(line.startswith("# ") for line in comments.splitlines())
    assert "read as a config of mead" in comments
    assert "Assumed train.lr_scheduler_type: default" in comments
    assert "optim" in plan(converted).params.unconverted[0]
    assert plan(converted).total_steps is None


def test_a_native_plan_has_no_conversion(write):
    assert plan(write("schedules: {lr: {cls: Constant}}")).conversion is None


def test_an_override_of_the_tools_key_is_told_its_prefix(write):
    with pytest.raises(ConfigError, match=r"transformers config\. Write source\.learning_rate"):
        lingsched.load(write(TRAINER), ["learning_rate=2"])


def test_a_plan_in_toml_is_told_how_to_load(tmp_path):
    path = tmp_path / "plan.toml"
    path.write_text('[schedules.learning_rate]\ncls = "Constant"\nvalue = 0.5\n')
    with pytest.raises(ConfigError, match="If it is a plan, add --from lingsched"):
        lingsched.load(path)
    assert lingsched.load(path, tool="lingsched").Instantiate()["learning_rate"](0) == 0.5
