"""The Trainer's arguments."""

import json
import math
import random

import pytest

import lingsched
from lingsched import ConfigError
from tests.config.tools.support import exactly, plan, rate, rates, read, refusal

ARGUMENTS = {"learning_rate": 1e-3, "lr_scheduler_type": "linear", "max_steps": -1}


@pytest.mark.parametrize(
    ("more", "overrides"),
    [
        ({"max_steps": 100, "warmup_steps": 20, "warmup_ratio": 0.9, "_n_gpu": 1}, []),
        ({"warmup_steps": 0, "warmup_ratio": 0.195}, ["run.length=100"]),
        ({"warmup_steps": 0.2, "num_train_epochs": 2.0}, ["run.steps_per_epoch=50"]),
    ],
)
def test_training_arguments(write, more, overrides):
    """Each case is another way to say 100 steps, of which 20 are the warm-up."""
    s = rate(write(json.dumps(ARGUMENTS | more)), *overrides)
    assert s([10, 20, 60, 100]) == pytest.approx([5e-4, 1e-3, 5e-4, 0])


def test_training_arguments_without_a_length_ask_for_one(write):
    with pytest.raises(lingsched.ConfigError, match=r"--set run.length="):
        lingsched.load(write(json.dumps(ARGUMENTS)))


def test_convert_writes_a_short_config_and_never_overwrites_its_input(cli, write):
    more = {"max_steps": 100, "warmup_steps": 20, "optim": "adamw_torch", "max_grad_norm": 1.0}
    path = write(json.dumps(ARGUMENTS | more))
    _, out, _ = cli("convert", path)
    assert out == (
        "# From plan.yaml, read as a config of transformers, "
        "with the defaults of transformers 5.27.\n"
        "version: 1\n"
        "run:\n"
        "  length: 100\n"
        "schedules:\n"
        "  learning_rate:\n"
        "    cls: Phases\n"
        "    phases:\n"
        "      - {start: 0.0, to: 0.001, length: 20}\n"
        "      - {to: 0.0, length: 80}\n"
        "optimizer:\n"
        "  name: adamw\n"
        "  clip_norm: 1.0\n"
    )
    code, _, _ = cli("convert", path, "-o", path)
    assert code == 2


SHORT = {"lr_scheduler_type": "cosine", "max_steps": 100, "warmup_steps": 10, "output_dir": "x"}


def test_a_file_without_a_rate_has_the_trainers_default():
    found = read(SHORT)
    assert found.conversion.tool == "transformers"
    assert found["learning_rate"](10) == 5e-5
    assert "learning_rate: 5e-05" in found.conversion.assumed


@pytest.mark.parametrize(
    "config",
    [
        {"lr_scheduler_type": "cosine", "warmup_steps": 10},
        {"learning_rate": 1e-3, "warmup_ratio": 0.1, "no_cuda": True},
        {"learning_rate": 1e-3, "per_device_train_batch_size": 4, "my_own_key": 1},
    ],
)
def test_trainer_keys_identify_the_tool(config):
    assert read(config, "run.length=100").conversion.tool == "transformers"


@pytest.mark.parametrize(
    "config",
    [
        {"learning_rate": 2, "warmup_steps": 8000, "hidden_size": 512},
        {"learning_rate": 1e-3, "lr_scheduler_type": "cosine", "max_train_steps": 10},
        {"model": "m", "dataset": "d", "learning_rate": 1e-3, "num_train_epochs": 1},
        {"max_steps": 10, "num_train_epochs": 1, "logging_steps": 1, "log_history": []},
    ],
)
def test_key_names_shared_with_other_tools_do_not_identify_it(config):
    assert "in no format that lingsched knows" in refusal(config, "run.length=100")


@pytest.mark.parametrize("more", [{}, {"per_device_train_batch_size": 4}])
def test_an_unknown_schedule_key_is_named(more):
    config = {"learning_rate": 2, "warmup_steps": 8000, "decay_method": "noam"} | more
    assert "decay_method" in refusal(config, "run.length=100000")


@pytest.mark.parametrize(
    ("more", "overrides", "steps"),
    [
        ({}, ["run.batch_size=32"], 320),
        ({}, ["run.batch_size=32", "run.length=3 epochs"], 96),
        ({"per_device_train_batch_size": 32}, ["source.world_size=1"], 320),
        ({"gradient_accumulation_steps": 2}, ["source.world_size=2"], 320),
        ({"dataloader_drop_last": True}, ["run.batch_size=32"], 310),
    ],
)
def test_each_epoch_is_rounded_up(more, overrides, steps):
    config = {"learning_rate": 1e-3, "num_train_epochs": 10} | more
    assert read(config, "run.examples_per_epoch=1000", *overrides).run.total_steps == steps


@pytest.mark.parametrize("key", ["auto_find_batch_size", "packing"])
def test_steps_are_not_inferred_from_examples_if_batch_sizes_may_vary(key):
    config = {"learning_rate": 1e-3, "num_train_epochs": 2, key: True}
    message = refusal(config, "run.examples_per_epoch=1000")
    assert key in message
    assert "--set run.steps_per_epoch=" in message
    assert read(config, "run.steps_per_epoch=7").run.total_steps == 14


@pytest.mark.parametrize("optim", [None, "paged_adamw_32bit", "adamw_8bit", "adamw_torch_fused"])
def test_adamw_and_its_clipping_are_the_default(optim):
    optimizer = read(SHORT | {"optim": optim}).optimizer
    assert optimizer.name == "adamw"
    assert optimizer.clip_norm == 1.0


def test_sgd_takes_its_extra_arguments():
    more = {"optim": "sgd", "optim_args": "momentum=0.8, nesterov=True", "adam_beta1": 0.5}
    values = read(SHORT | more).optimizer.values
    assert values["momentum"] == 0.8
    assert values["nesterov"] is True


@pytest.mark.parametrize("more", [{"optim": "lion_8bit"}, {"adafactor": True}])
def test_an_unsupported_optimizer_is_left_out(write, more):
    with pytest.warns(UserWarning, match="The optimizer is left out"):
        assert plan(write(json.dumps(SHORT | more))).optimizer is None


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "bert", "t5"])
def test_the_same_weights_are_decayed_as_by_the_trainer(model_type):
    transformers = pytest.importorskip("transformers")
    torch = pytest.importorskip("torch")
    config = transformers.AutoConfig.for_model(model_type, num_hidden_layers=1)
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config)
    found = read(SHORT | {"weight_decay": 0.1})
    paths = [path for path, _ in model.named_parameters()]
    decayed = {path for path in paths if not found.optimizer.exclusion.covers(path)}
    assert decayed == set(transformers.Trainer.get_decay_parameter_names(None, model)) & set(paths)
    assert any("by name" in text for text in found.conversion.assumed)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"lr_scheduler_type": "reduce_lr_on_plateau"}, "lr_scheduler_type is reduce.*DevBased"),
        ({"lr_scheduler_type": "greedy"}, "lr_scheduler_type is greedy"),
        ({"lr_scheduler_type": "cosin"}, "lr_scheduler_type is 'cosin'.*cosine"),
        ({"lr_scheduler_type": "cosine_with_min_lr"}, "lr_scheduler_kwargs.min_lr or"),
        ({"lr_scheduler_kwargs": "{"}, "lr_scheduler_kwargs must be a mapping"),
        ({"lr_scheduler_kwargs": {"min_lr": 0}}, "lr_scheduler_kwargs.*min_lr"),
        ({"lr_scheduler_kwargs": {"num_warmup_steps": 5}}, "num_warmup_steps is set by"),
        ({"optim": "schedule_free_adamw"}, "optim is schedule_free_adamw"),
        ({"optim": "adagrad", "optim_args": "lr_decay=0.1"}, "optim_args has lr_decay"),
        ({"learning_rate": -1}, "learning_rate must be"),
        ({"warmup_steps": 1e300}, "warmup_steps must be"),
        ({"warmup_ratio": 3}, "warmup_ratio must be"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"deepspeed": '{"scheduler": {}}'}, "deepspeed is JSON inside a string"),
    ],
)
def test_refusals_name_the_key(more, message):
    with pytest.raises(lingsched.ConfigError, match=message):
        read(SHORT | more)


def test_a_warm_up_that_constant_ignores_is_reported():
    found = read(SHORT | {"lr_scheduler_type": "constant"})
    assert found["learning_rate"](0) == 5e-5
    assert any("constant_with_warmup" in text for text in found.conversion.assumed)


AUTO = dict.fromkeys(["warmup_min_lr", "warmup_max_lr", "warmup_num_steps"], "auto")
DEEPSPEED = {
    "scheduler": {"type": "WarmupLR", "params": AUTO},
    "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto", "weight_decay": 0.2}},
    "gradient_clipping": "auto",
}


@pytest.mark.parametrize("is_inline", [True, False])
def test_deepspeeds_scheduler_and_optimizer_win(write, is_inline):
    write(json.dumps(DEEPSPEED), "ds.json")
    more = {"deepspeed": DEEPSPEED if is_inline else "ds.json", "adam_beta2": 0.95}
    found = plan(write(json.dumps(SHORT | more)))
    # The warm-up is logarithmic, and no decay follows it.
    assert found["learning_rate"]([2, 99]).tolist() == exactly([5e-5 * math.log10(2), 5e-5])
    assert found.optimizer.values["beta2"] == 0.95
    assert found.optimizer.values["weight_decay"] == 0.2
    assert found.optimizer.clip_norm == 1.0


def test_a_mismatch_between_deepspeed_and_the_trainer_is_refused():
    scheduler = {"type": "WarmupLR", "params": AUTO | {"warmup_max_lr": 1e-3}}
    config = SHORT | {"learning_rate": 1e-4, "deepspeed": {"scheduler": scheduler}}
    assert "will not start" in refusal(config)


def test_deepspeed_without_a_scheduler_only_clips():
    found = read(SHORT | {"deepspeed": {"gradient_clipping": 0.5, "zero_optimization": {}}})
    assert found["learning_rate"]([10, 55]).tolist() == exactly([5e-5, 2.5e-5])
    assert found.optimizer.clip_norm == 0.5


def test_a_deepspeed_file_that_is_not_found_is_asked_for(write):
    path = write(json.dumps(SHORT | {"deepspeed": "absent.json"}))
    with pytest.raises(ConfigError, match=r"was not found.*--set source\.deepspeed=\.\.\.$"):
        rate(path)
    assert rate(path, "source.deepspeed=null")(10) == 5e-5


def random_kwargs(name, draw):
    shapes = ["linear", "cosine", "1-sqrt"]
    cycles = {"num_cycles": draw.choice([0.25, 0.7, 1, 1.5, 3])}
    floor = draw.choice([{"min_lr": 1e-6}, {"min_lr_rate": draw.random()}])
    required, optional = {
        "cosine": ({}, cycles),
        "cosine_with_restarts": ({}, {"num_cycles": draw.choice([1, 2, 4])}),
        "polynomial": ({}, {"lr_end": 1e-6, "power": draw.uniform(0.3, 3)}),
        "inverse_sqrt": ({}, {"timescale": draw.randint(1, 99)}),
        "constant": ({}, cycles),
        "cosine_with_min_lr": (floor, cycles),
        "cosine_warmup_with_min_lr": (floor, cycles | {"warmup_lr_rate": draw.random()}),
        "warmup_stable_decay": (
            {"num_decay_steps": draw.randint(0, 50), "num_stable_steps": draw.randint(0, 50)},
            {"warmup_type": draw.choice(shapes), "decay_type": draw.choice(shapes)}
            | {"min_lr_ratio": draw.random(), **cycles},
        ),
    }.get(name, ({}, {}))
    return required | {key: value for key, value in optional.items() if draw.random() < 0.5}


@pytest.mark.filterwarnings("ignore")
def test_random_arguments_give_the_real_schedulers_rates(tmp_path):
    transformers = pytest.importorskip("transformers")
    torch = pytest.importorskip("torch")
    names = {kind.value for kind in transformers.SchedulerType}
    draw = random.Random(0)
    for name in 25 * sorted(names - {"reduce_lr_on_plateau", "greedy"}):
        total = draw.randint(1, 120)
        arguments = transformers.TrainingArguments(
            str(tmp_path),
            learning_rate=draw.choice([5e-5, 3e-4, 0.1]),
            lr_scheduler_type=name,
            lr_scheduler_kwargs=random_kwargs(name, draw),
            max_steps=total,
            warmup_steps=draw.choice([0, 1, draw.randint(2, 30), draw.random() / 2]),
        )
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=arguments.learning_rate)
        warmup = arguments.get_warmup_steps(total)
        if name == "polynomial" and warmup == total:
            continue  # transformers divides by 0.
        real = transformers.get_scheduler(
            name, optimizer, warmup, total, arguments.lr_scheduler_kwargs
        )
        expected = []
        for _ in range(total):
            expected.append(optimizer.param_groups[0]["lr"])
            real.step()
        dump = json.loads(arguments.to_json_string())
        assert rates(dump, range(total)) == exactly(expected), (name, warmup, total)


@pytest.mark.parametrize(
    "more",
    [
        {"num_train_epochs": 2.5, "warmup_steps": 0.21},
        {"gradient_accumulation_steps": 3, "lr_scheduler_type": "cosine", "warmup_steps": 2},
        {"gradient_accumulation_steps": 7, "dataloader_drop_last": True},
        {"max_steps": 11, "lr_scheduler_type": "polynomial", "warmup_steps": 3},
    ],
)
def test_a_real_trainer_applies_the_plans_rates(tmp_path, more):
    transformers = pytest.importorskip("transformers")
    from tests.adapters.hf_trainer import Moves, Slope, examples

    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no"}
    plain = {"optim": "sgd", "max_grad_norm": 0, "learning_rate": 0.5}
    arguments = transformers.TrainingArguments(
        str(tmp_path), per_device_train_batch_size=4, **quiet, **plain, **more
    )
    found = read(json.loads(arguments.to_json_string()), "run.examples_per_epoch=30")
    moves = Moves()
    transformers.Trainer(Slope(), arguments, train_dataset=examples(30), callbacks=[moves]).train()
    planned = found["learning_rate"](range(found.run.total_steps)).tolist()
    assert planned == pytest.approx(moves.head, rel=1e-6)


def test_gradient_accumulation_in_accelerator_config():
    accelerator = {"gradient_accumulation_kwargs": {"num_steps": 8}}
    config = ARGUMENTS | {"max_steps": 10, "accelerator_config": accelerator}
    assert read(config).optimizer.accumulate == 8
    [sentence] = read(config | {"gradient_accumulation_steps": 2}).conversion.left_out
    assert "takes only one" in sentence
