"""What is asked of the user, and that it is asked only once. `conftest.py` follows each answer."""

import json
import os
import subprocess
import sys

import pytest

import lingsched
from lingsched import ConfigError
from tests.config.tools.support import plan, rate, read, refusal
from tests.support import ROOT

TRAINER = {"learning_rate": 1e-3, "max_steps": 1000, "per_device_train_batch_size": 1}
BY_EPOCHS = {"learning_rate": 1e-4, "num_train_epochs": 3, "per_device_train_batch_size": 1}
BY_EPOCHS |= {"gradient_accumulation_steps": 2}
SWIFT = BY_EPOCHS | {"model": "m", "dataset": "d", "tuner_type": "lora"}
FACTORY = BY_EPOCHS | {"model_name_or_path": "m", "stage": "sft", "finetuning_type": "lora"}
TRL = BY_EPOCHS | {"model_name_or_path": "m", "dataset_name": "d", "dataset_text_field": "text"}
AXOLOTL = {"base_model": "m", "sequence_len": 8, "learning_rate": 1e-4, "num_epochs": 3}
AXOLOTL |= {"gradient_accumulation_steps": 2}
FLAGS = "--learning_rate 1e-4 --per_device_train_batch_size 1 --gradient_accumulation_steps 2"


def flags_of(message):
    return message.rpartition("To go on, add ")[2]


def script(write, text):
    return write(f"#!/bin/bash\n{text}\n", "train.sh")


def test_one_command_line_has_everything_that_is_missing(cli, write, tmp_path):
    text = "python train.py --output_dir o --per_device_train_batch_size 4 --learning_rate $1 "
    path = script(write, text + "--warmup_ratio 0.1 --deepspeed 'my ds.json'")
    code, _, err = cli("values", path, "--steps", "50")
    assert code == 2
    command = err.splitlines()[-1].removeprefix("lingsched: that is: ")
    for value in ("null", "1000", "0.5"):  # The DeepSpeed file, the length and the rate.
        command = command.replace("=...", f"={value}", 1)
    define = f'lingsched() {{ "{sys.executable}" -m lingsched "$@"; }}; '
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(["sh", "-c", define + command], env=environment, capture_output=True)
    assert done.stdout.decode().split() == ["step,learning_rate", "50,0.25"], done.stderr


@pytest.mark.parametrize(
    "key", ["my lr", "lr.note", "lr=1", "lr's", 'lr "a"', "lr[0]x", "$(lr)", "lr\nb", "lr é", "-lr"]
)
def test_any_keys_name_can_be_pasted(key):
    message = refusal(TRAINER | {key: 1, "extra": {key: [{"lr": 1}]}})
    assert flags_of(message).count("--set") == 2


def test_a_refusal_behind_a_question_comes_first():
    config = AXOLOTL | {"lr_scheduler": "one_cycle", "lr_scheduler_kwargs": {"max_lr": 1}}
    assert "is set by axolotl itself" in refusal(config)


@pytest.mark.parametrize(
    ("config", "updates_in_an_epoch"),
    [
        # 165 examples on 8 devices are 20 or 21 on each, and two make an update.
        (TRL | {"nproc_per_node": 4, "nnodes": 2}, 11),
        (TRL | {"num_processes": 8}, 11),
        (TRL | {"num_processes": 32, "parallelism_config": {"tp_size": 2, "cp_size": 2}}, 11),
        (TRL | {"num_processes": 32, "deepspeed": {"tensor_parallel": {"autotp_size": 4}}}, 11),
        (FACTORY | {"ray_num_workers": 8}, 11),
        (BY_EPOCHS | {"use_cpu": True}, 83),
        (SWIFT | {"ENV": {"NPROC_PER_NODE": 4, "NNODES": "2"}}, 10),
        (SWIFT | {"global_world_size": 8, "rlhf_type": "dpo"}, 10),
        (SWIFT | {"global_world_size": 8, "deepspeed": "zero2"}, 10),
        (TRL | {"num_processes": 32, "parallelism_config_tp_size": 4}, 11),
        (SWIFT | {"global_world_size": 8, "rlhf_type": "kto"}, 11),
        (SWIFT | {"global_world_size": 32, "sequence_parallel_size": 4}, 11),
        (SWIFT | {"global_world_size": 32, "deepspeed_autotp_size": 4}, 10),
        # With no accumulation given, it aims at 16 examples in an update.
        (SWIFT | {"global_world_size": 4, "gradient_accumulation_steps": None}, 11),
    ],
)
def test_a_run_is_counted_as_its_tool_counts_it(config, updates_in_an_epoch):
    assert read(config, "run.examples_per_epoch=165").total_steps == 3 * updates_in_an_epoch


def test_axolotl_divides_its_processes_by_both_kinds_of_parallelism():
    config = AXOLOTL | {"context_parallel_size": 2, "tensor_parallel_size": 2}
    found = read(config, "run.examples_per_epoch=165", "source.world_size=32")
    assert found.total_steps == 31  # 495 examples, at 16 to an update.


@pytest.mark.parametrize(
    "config",
    [
        *(BY_EPOCHS, TRL, FACTORY, SWIFT, AXOLOTL),
        TRL | {"nproc_per_node": "gpu"},
        TRL | {"nproc_per_node": 8, "nnodes": "1:4"},
        TRL | {"num_gpus": 8, "hostfile": "hosts"},
    ],
)
def test_the_devices_are_asked_for_and_not_assumed(config):
    assert flags_of(refusal(config, "run.examples_per_epoch=165")) == "--set source.world_size=..."


@pytest.mark.parametrize(
    "config",
    [
        FACTORY | {"stage": "pt"},
        SWIFT | {"rlhf_type": "gkd"},
        SWIFT | {"rlhf_type": "kto", "sequence_parallel_size": 2},
        TRL | {"parallelism_config": {"sp_size": 2}},
    ],
)
def test_an_epoch_that_the_examples_do_not_determine_is_asked_for(config):
    assert "--set run.steps_per_epoch=..." in refusal(config, "run.examples_per_epoch=165")


@pytest.mark.parametrize(
    ("command", "tool", "updates_in_an_epoch"),
    [
        ("NPROC_PER_NODE=8 \\\nswift sft --model m", "ms-swift", 10),
        ("export NPROC_PER_NODE=${GPUS:-8}\n/venv/bin/swift sft", "ms-swift", 10),
        ("CUDA_VISIBLE_DEVICES=0,1,2,3 NNODES=2 llamafactory-cli train", "LLaMA-Factory", 11),
        ("CUDA_VISIBLE_DEVICES=0,1,2,3, NNODES=2 lmf train", "LLaMA-Factory", 11),
        ("env NPROC_PER_NODE=8 lmf train", "LLaMA-Factory", 11),
        ("trl sft --num_processes 8", "TRL", 11),
    ],
)
def test_a_tools_own_command_needs_no_from(write, command, tool, updates_in_an_epoch):
    found = plan(script(write, f"{command} {FLAGS}"), "run.examples_per_epoch=165")
    assert (found.conversion.tool, found.total_steps) == (tool, 3 * updates_in_an_epoch)


def test_a_tools_own_command_needs_no_shebang(write):
    assert plan(write("NPROC_PER_NODE=8 swift sft --max_steps 9", "train")).total_steps == 9


def test_quoted_text_is_no_command(write):
    with pytest.raises(ConfigError, match="no format that lingsched knows"):
        plan(script(write, './watch.sh "swift sft "'), "run.length=9")


@pytest.mark.parametrize(
    "command",
    [
        'llamafactory-cli train "$CONFIG"',
        'axolotl train "$1"',
        'lmf train "$@"',
        "swift sft $(cat a)",
    ],
)
def test_an_unknown_first_argument_may_be_the_config_file(write, command):
    with pytest.raises(ConfigError, match="may hold more of the arguments"):
        plan(script(write, command), "run.length=9")


@pytest.mark.parametrize(("subcommand", "peak"), [("sft", 2e-5), ("dpo", 1e-6), ("reward", 1e-4)])
def test_trls_subcommand_gives_its_default_rate(write, subcommand, peak):
    assert rate(script(write, f"trl {subcommand} --max_steps 9 --dataset_text_field t"))(0) == peak


@pytest.mark.parametrize(
    ("command", "asked"),
    [
        ("trl grpo --num_processes 4", "run.steps_per_epoch"),
        ("accelerate launch --config_file a.yaml --num_processes 8 -m trl sft", "run.batch_size"),
    ],
)
def test_what_a_command_hides_of_its_batches_is_asked_for(write, command, asked):
    with pytest.raises(ConfigError, match=f"--set {asked}="):
        plan(script(write, f"{command} {FLAGS}"), "run.examples_per_epoch=165")


def test_commands_of_two_tools_are_each_read_as_their_own(write):
    flags = "--learning_rate 1 --max_steps 4"
    path = script(write, f"swift sft {flags}\nllamafactory-cli train {flags}")
    with pytest.raises(ConfigError, match=r" add --set source\.command=2$"):
        plan(path)
    found = [rate(path, f"source.command={number}")(1) for number in (1, 2)]
    assert found == pytest.approx([(2 + 2**0.5) / 4, 0.75])


def test_a_missing_floor_is_asked_for_with_the_rest():
    config = BY_EPOCHS | {"lr_scheduler_type": "cosine_with_min_lr", "my_lr_mult": 3}
    assert flags_of(refusal(config)).count("--set") == 3


def test_dots_that_were_not_filled_in_are_named():
    assert "in place of the dots" in refusal(TRAINER, "run.length=...")


def test_a_whole_file_in_alphabetical_order_needs_no_weight_decay():
    config = FACTORY | {"max_steps": 9} | {f"option_{number}": 1 for number in range(50)}
    assert read(dict(sorted(config.items()))).total_steps == 9


def test_a_variable_that_is_not_exported_names_no_devices(write):
    with pytest.raises(ConfigError, match=r"--set source\.world_size"):
        plan(script(write, f"NPROC_PER_NODE=8\nswift sft {FLAGS}"), "run.examples_per_epoch=165")


def test_one_of_several_commands_is_chosen_by_its_number(write):
    path = script(write, "swift sft --max_steps 9 --learning_rate 1\nswift pt --max_steps 5")
    with pytest.raises(ConfigError, match=r"2 training commands.* add --set source\.command=2$"):
        plan(path)
    assert [rate(path, f"source.command={number}")(0) for number in (1, 2)] == [1, 1e-4]
    with pytest.raises(ConfigError, match="must be from 1 to 2"):
        plan(path, "source.command=3")


@pytest.mark.parametrize(
    "flags",
    [
        "--pretrained_model_name_or_path m --num_train_epochs 1 --lr_scheduler cosine",
        "--per_device_train_batch_size 1 --max_steps 9 --lr_decay_style cosine",
    ],
)
def test_a_script_of_another_program_is_not_sent_down_a_wrong_road(write, flags):
    with pytest.raises(ConfigError, match="does not read") as refused:
        plan(script(write, f"python train.py --learning_rate 1 {flags}"))
    assert "To go on" not in str(refused.value)


@pytest.mark.parametrize("ratio", [0.5, 0])
def test_a_warm_up_that_releases_resolve_differently_is_asked_for(ratio):
    config = TRAINER | {"warmup_steps": 100, "warmup_ratio": ratio}
    assert flags_of(refusal(config)) == "--set source.warmup_ratio=null"
    assert read(config | {"_n_gpu": 1})["learning_rate"](50) == pytest.approx(5e-4)
    assert "one step in 5" in refusal(TRAINER | {"warmup_ratio": 1.0})


def test_a_leading_zero_is_decimal_only_in_a_plan(write):
    text = "".join(f"{key}: {value}\n" for key, value in TRAINER.items())
    with pytest.raises(ConfigError, match="warmup_steps has a leading zero"):
        plan(write(text + "warmup_steps: 0500\nseed: 042"))
    own = lingsched.load(write("schedules: {lr: {cls: Cosine, total_steps: 0500}}"))
    assert (own.schedules["lr"].total_steps, type(own.schedules["lr"].total_steps)) == (500, int)


def test_a_block_of_text_may_begin_with_a_blank_line(write):
    text = "".join(f"{key}: {value}\n" for key, value in TRAINER.items())
    assert rate(write("template: |\n  \n    Hello\n" + text))(0) == 1e-3


def test_saved_arguments_that_are_cut_off_are_refused(write):
    transformers = pytest.importorskip("transformers")
    saved = transformers.TrainingArguments("out", max_steps=100, warmup_steps=10).to_dict()
    lines = [f"{key}: {json.dumps(value)}\n" for key, value in sorted(saved.items())]
    assert rate(write("".join(lines)))(5) == pytest.approx(2.5e-5)
    with pytest.raises(ConfigError, match="cut off after"):
        plan(write("".join(lines[:-8])))


@pytest.mark.parametrize("is_saved", [False, True])
def test_no_adapter_trains_with_a_plan_that_lost_its_optimizer(torch, tmp_path, is_saved):
    from lingsched.adapters import trainer_facts
    from lingsched.adapters.torch import Scheduler, optimizer

    found = read(SWIFT | {"max_steps": 10, "vit_lr": 1e-6})
    if is_saved:
        lingsched.save(found.params, tmp_path / "plan.yaml")
        found = plan(tmp_path / "plan.yaml")
    model = torch.nn.Linear(1, 1)
    for train in (
        lambda: optimizer(found, model.named_parameters()),
        lambda: Scheduler(torch.optim.AdamW(model.parameters()), found),
        lambda: trainer_facts.require_plan(found, needs_optimizer=False),
    ):
        with pytest.raises(ConfigError, match="vit_lr gives the vision tower another rate"):
            train()
    optimizer(
        found.params.Copy().Set(optimizer={"name": "adamw"}).Instantiate(), model.named_parameters()
    )
