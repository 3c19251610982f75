"""The real `Trainer` applies a plan."""

import re
import runpy
import shlex
import sys
import warnings

import pytest

import lingsched
from lingsched import ConfigError
from tests.adapters.test_many_devices import in_two_processes, printed
from tests.adapters.torch_support import NO_WARNINGS, torch
from tests.support import ROOT, python

transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

from lingsched.adapters.transformers import attach  # noqa: E402
from tests.adapters.hf_trainer import RATE, RATES, examples, new_trainer, plan_params  # noqa: E402

pytestmark = NO_WARNINGS

IS_VERSION_4 = transformers.__version__.startswith("4.")
ONE = {"cls": "Constant"}
COSINE = {"cls": "WarmupCosineDecay", "peak": 1, "warmup": "25%"}
ACCUMULATING = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
SAVING = {"save_strategy": "steps", "save_steps": 1}


def logged_rates(trainer):
    return [row["learning_rate"] for row in trainer.state.log_history if "learning_rate" in row]


@pytest.mark.parametrize("arguments", [{}, ACCUMULATING], ids=["plain", "accumulating"])
def test_the_applied_and_the_logged_rates_are_the_plans(tmp_path, arguments):
    plan = plan_params(groups=[{"match": "embed", "lr_scale": 3}])
    trainer, moves = new_trainer(tmp_path, plan, **arguments)
    trainer.train()
    assert moves.head == pytest.approx(RATES)
    assert moves.embed == pytest.approx([3 * rate for rate in RATES])
    assert logged_rates(trainer) == RATES


@pytest.mark.parametrize("arguments", [{}, ACCUMULATING], ids=["plain", "accumulating"])
def test_a_resumed_run_ends_on_the_weights_of_an_unbroken_one(tmp_path, arguments):
    plan = plan_params(name="adamw", groups=[{"match": "embed", "name": "sgd", "momentum": 0.5}])
    whole, _ = new_trainer(tmp_path, plan, **SAVING, **arguments)
    whole.train()
    for stop in (1, 5, 6, 8, 13):
        resumed, moves = new_trainer(tmp_path, plan, eval_on_start=True, **arguments)
        resumed.train(resume_from_checkpoint=str(tmp_path / f"checkpoint-{stop}"))
        assert moves.head == pytest.approx(RATES[stop:])  # Adam moves by the rate.
        torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())


def test_each_checkpoint_holds_the_plan_with_the_trainers_facts(tmp_path, cli):
    falling = {"cls": "WarmupCosineDecay", "peak": 1, "warmup": "0.5 epochs"}
    trainer, _ = new_trainer(tmp_path, plan_params(falling), save_strategy="epoch", **ACCUMULATING)
    trainer.train()
    checkpoint = tmp_path / "checkpoint-16"
    saved = lingsched.load(checkpoint / "lingsched.yaml").Instantiate()
    assert saved.run == lingsched.Run(length=16, steps_per_epoch=8, batch_size=4)
    assert saved["learning_rate"]([2, 4, 10]).tolist() == pytest.approx([0.5, 1, 0.5])
    code, _, _ = cli("audit", checkpoint / "lingsched.yaml", checkpoint / "trainer_state.json")
    assert code == 0


@pytest.mark.parametrize(
    ("run", "section", "message"),
    [
        ({"length": 24}, {}, "run.length makes 24 updates, but the trainer has 16"),
        (
            {"batch_size": 8},
            {},
            "run.batch_size makes an update of 8 examples, but the trainer has 4",
        ),
        ({"batch_size": "32 tokens", "tokens_per_example": 4}, {}, "an update of 8 examples"),
        ({"batch_size": [{"size": 4, "until": 5}, {"size": 8}]}, {}, "has 4 throughout"),
        ({"steps_per_epoch": 7}, {}, "an epoch of 7 updates, but the trainer has 8"),
        ({"examples_per_epoch": 60}, {}, "an epoch of 15 updates, but the trainer has 8"),
        # The trainer rounds each epoch up.
        (
            {"examples_per_epoch": 30, "length": "2 epochs"},
            {},
            "15 updates, but the trainer has 16",
        ),
        ({}, {"accumulate": 4}, "optimizer.accumulate makes an update of 4 batches"),
    ],
)
def test_a_fact_that_the_trainer_contradicts_is_refused(tmp_path, run, section, message):
    trainer, moves = new_trainer(tmp_path, plan_params(run=run, **section))
    with pytest.raises(ConfigError, match=re.escape(message)):
        trainer.train()
    assert moves.head == []


def test_a_conflict_gives_the_whole_path_of_a_nested_plan(tmp_path, write):
    plan = "{run: {length: 9}, schedules: {learning_rate: {cls: Constant}}, optimizer: {name: sgd}}"
    trainer, _ = new_trainer(tmp_path, lingsched.load(write(f"job: {plan}"), key="job"))
    with pytest.raises(ConfigError, match=r"job\.run\.length makes 9 updates"):
        trainer.train()


def test_facts_that_agree_are_taken_from_an_instantiated_plan(tmp_path):
    run = {"length": "2 epochs", "steps_per_epoch": 8, "batch_size": 4}
    plan = plan_params(run=run, accumulate=2).Instantiate()
    trainer, moves = new_trainer(tmp_path, plan, **ACCUMULATING)
    trainer.train()
    assert moves.head == pytest.approx(RATES)


def test_a_stream_has_a_length_and_no_epochs(tmp_path):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(examples(100))

    stream = {"train_dataset": Stream()}
    trainer, moves = new_trainer(tmp_path, plan_params(), stream, max_steps=16)
    trainer.train()
    assert moves.head == pytest.approx(RATES)
    by_epochs = plan_params({"cls": "Cosine", "total_steps": "1 epoch"})
    with pytest.raises(ConfigError, match="examples_per_epoch"):
        new_trainer(tmp_path, by_epochs, stream, max_steps=16)[0].train()


# The gradient is (1, 1), and the trainer's own limit is 1.
@pytest.mark.parametrize(("clip_norm", "norm"), [(None, 1), (0.5, 0.5), (1.2, 1.2), (0, 2**0.5)])
def test_clipping_happens_once(tmp_path, clip_norm, norm):
    trainer, moves = new_trainer(tmp_path, plan_params(ONE, clip_norm=clip_norm), max_steps=1)
    trainer.train()
    assert moves.head == pytest.approx([norm / 2**0.5], rel=1e-5)


def test_the_best_models_metric_is_watched_the_right_way_up(tmp_path):
    scores = iter(range(100))  # It improves for ever, while the loss gets worse.
    scoring = {"compute_metrics": lambda _: {"score": next(scores)}}
    trainer, moves = new_trainer(tmp_path, plan_params(), scoring, metric_for_best_model="score")
    with pytest.raises(ConfigError, match=r"schedules\[1\].metric_history.minimize must be false"):
        trainer.train()
    plan = plan_params()
    plan.schedules["learning_rate"] = lingsched.schedule.DevBased.Params().Set(window=4)
    plan.schedules["learning_rate"].metric_history.minimize = False
    attach(trainer, plan)
    trainer.train()
    assert moves.head == pytest.approx([1] * 16)


def test_several_datasets_need_the_metric_named(tmp_path):
    datasets = {"eval_dataset": {"news": examples(2), "code": examples(2)}}
    with pytest.raises(ConfigError, match=r"metric_for_best_model must name .* eval_code_loss"):
        new_trainer(tmp_path, plan_params(), datasets)[0].train()
    trainer, moves = new_trainer(
        tmp_path, plan_params(), datasets, metric_for_best_model="code_loss"
    )
    trainer.train()
    assert moves.head == pytest.approx(RATES)


def test_a_second_train_starts_the_plan_again_and_ignores_other_evaluations(tmp_path):
    trainer, moves = new_trainer(tmp_path, plan_params())
    for _ in range(2):
        trainer.evaluate()
        trainer.train()
    assert moves.head == pytest.approx(RATES * 2)


def test_what_is_replaced_is_warned_of_and_what_cannot_work_is_refused(tmp_path):
    with pytest.warns(
        UserWarning, match="learning_rate=0.1, lr_scheduler_type=cosine, max_grad_no"
    ):
        new_trainer(
            tmp_path, plan_params(), learning_rate=0.1, lr_scheduler_type="cosine", max_grad_norm=5
        )
    with pytest.warns(UserWarning, match="adam_beta1=0, max_grad_norm=0"):
        new_trainer(tmp_path, plan_params(clip_norm=1), adam_beta1=0, max_grad_norm=0)
    trainer, _ = new_trainer(tmp_path, plan_params(), eval_strategy="no")
    with pytest.raises(ConfigError, match="the trainer never evaluates"):
        trainer.train()


def test_resuming_from_weights_alone_or_with_another_plan_warns(tmp_path):
    warmup = RATE["schedules"][0]
    new_trainer(tmp_path / "a", plan_params(warmup), save_only_model=True, **SAVING)[0].train()
    trainer, moves = new_trainer(tmp_path, plan_params(warmup))
    with pytest.warns(UserWarning, match="has no optimizer.* go on from step 2"):
        trainer.train(resume_from_checkpoint=str(tmp_path / "a" / "checkpoint-2"))
    assert moves.head[:3] == pytest.approx([0.5, 0.75, 1])

    new_trainer(tmp_path / "b", plan_params(warmup), **SAVING)[0].train()
    trainer, moves = new_trainer(tmp_path, plan_params(ONE))
    with pytest.warns(
        UserWarning, match="applies from step 2: .*cls LinearSchedule becomes Constant"
    ):
        trainer.train(resume_from_checkpoint=str(tmp_path / "b" / "checkpoint-2"))
    assert moves.head[0] == pytest.approx(1)


def test_a_checkpoint_from_before_its_epochs_evaluation_resumes_exactly(tmp_path):
    arguments = {"eval_strategy": "epoch", "num_train_epochs": 4}
    whole, moves = new_trainer(
        tmp_path, plan_params(), save_strategy="steps", save_steps=1, **arguments
    )
    whole.train()
    assert moves.head[16] == pytest.approx(0.5)
    resumed, later = new_trainer(tmp_path, plan_params(), **arguments)
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-16"))
    assert later.head == pytest.approx(moves.head[16:])


def test_the_plans_clipping_stays_out_of_shared_arguments(tmp_path):
    trainer, moves = new_trainer(tmp_path, plan_params(ONE, clip_norm=0.5), max_steps=1)
    trainer.train()
    assert trainer.args.max_grad_norm == 1
    attach(trainer, plan_params(ONE, clip_norm=None))
    trainer.args.max_grad_norm = 0.1
    trainer.train()
    assert moves.head == pytest.approx([0.5 / 2**0.5, 0.1 / 2**0.5], rel=1e-5)


def test_sgd_moves_16_bit_weights(tmp_path):
    trainer, _ = new_trainer(tmp_path, plan_params(ONE), max_steps=1)
    # PyTorch's fused SGD would move only what is left over from its vectors of elements.
    wide = trainer.model.wide = torch.nn.Parameter(torch.zeros(128, dtype=torch.bfloat16))
    trainer.model.register_forward_hook(lambda *io: {"loss": io[-1]["loss"] + wide.sum()})
    trainer.train()
    assert wide.tolist() == [-1] * 128


def test_a_callbacks_evaluation_on_other_data_is_ignored(tmp_path):
    class OnTrainingData(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step % 2 == 1:
                trainer.evaluate(examples(2), metric_key_prefix="eval_train")

    trainer, moves = new_trainer(tmp_path, plan_params())
    trainer.add_callback(OnTrainingData)
    trainer.train()
    assert moves.head == pytest.approx(RATES)


def test_replacing_a_subclasss_optimizer_warns(tmp_path):
    class Own(transformers.Trainer):
        def create_optimizer(self):
            raise AssertionError

    trainer, _ = new_trainer(tmp_path, plan_params())
    with pytest.warns(UserWarning, match="own optimizer or scheduler"):
        attach(Own(trainer.model, trainer.args, eval_dataset=examples(2)), plan_params())


def test_what_is_no_plan_is_refused(tmp_path):
    trainer, _ = new_trainer(tmp_path, plan_params())
    with pytest.raises(ConfigError, match="plan must be a plan, or a plan's Params"):
        attach(trainer, "plan.yaml")


@pytest.mark.skipif(IS_VERSION_4, reason="transformers 4 cannot resume on two CPU processes")
def test_two_processes_give_the_rates_of_one(tmp_path):
    worker = [sys.executable, "-m", "tests.adapters.hf_trainer"]
    runs, errors = printed(in_two_processes(worker, tmp_path), "rates ")
    assert runs == [[RATES, RATES[6:]]] * 2, errors


def test_importing_lingsched_loads_no_trainer():
    trainers = {"accelerate", "flax", "hydra", "lightning", "omegaconf", "torch", "transformers"}
    loaded = python("import sys, lingsched.adapters, lingsched.cli; print(*sys.modules)").split()
    assert not trainers.intersection(loaded)


def test_the_example_learns_and_passes_its_audit(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "argv", ["train_transformers", str(tmp_path)])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*pin_memory")
        trainer = runpy.run_module("examples.train_transformers")["trainer"]
    assert trainer.state.log_history[-2]["loss"] < 0.5  # It starts at log(32), which is 3.5.
    checkpoint = tmp_path / "checkpoint-64"
    code, out, _ = cli("audit", checkpoint / "lingsched.yaml", checkpoint / "trainer_state.json")
    assert code == 0, out


def test_a_first_batch_without_gradients_counts_as_an_update(tmp_path):
    data = {"train_dataset": [{"x": 0.0, "labels": 0}] * 30}
    rate = {"cls": "Linear", "start": [0, 0], "limit": [4, 1]}
    trainer, _ = new_trainer(tmp_path, plan_params(rate, name="adamw"), data, max_steps=16)
    trainer.train()
    assert logged_rates(trainer)[:4] == [0, 0.25, 0.5, 0.75]


@pytest.mark.parametrize("name", ["learning_rate", "weight_decay", "max_grad_norm"])
def test_an_argument_that_changes_after_attaching_is_refused(tmp_path, name):
    trainer, _ = new_trainer(tmp_path, plan_params(ONE), max_steps=2)
    trainer.train()
    setattr(trainer.args, name, 0.125)
    with pytest.raises(ConfigError, match=f"given {name}=0.125 since attach"):
        trainer.train()
    with pytest.warns(UserWarning, match=f"replaces the trainer's {name}=0.125\\. "):
        attach(trainer, plan_params(ONE))
    trainer.train()
    assert logged_rates(trainer) == [1, 1]


@pytest.mark.parametrize(
    "rate",
    [COSINE, {"cls": "WarmupStableDecay", "peak": 1, "warmup": "25%", "decay": "0.5 epochs"}],
    ids=["cosine", "in epochs"],
)
@pytest.mark.parametrize(
    "arguments",
    [
        {"num_train_epochs": 4},
        {"max_steps": 12},
        {"per_device_train_batch_size": 2},
        {"per_device_train_batch_size": 6},
        {"gradient_accumulation_steps": 2, "num_train_epochs": 3},
    ],
    ids=str,
)
def test_a_resume_that_moves_the_past_is_refused_and_its_command_resumes(
    tmp_path, monkeypatch, cli, rate, arguments
):
    if IS_VERSION_4 and "per_device_train_batch_size" in arguments:
        pytest.skip("transformers 4 resumes at the checkpoint's batch size")
    monkeypatch.chdir(tmp_path)
    first, old = new_trainer(tmp_path / "a run", plan_params(rate), **SAVING)
    first.train()
    checkpoint = str(tmp_path / "a run" / "checkpoint-6")
    trainer, moves = new_trainer(tmp_path, plan_params(rate), **arguments)
    with pytest.raises(ConfigError, match="6 steps already trained") as error:
        trainer.train(resume_from_checkpoint=checkpoint)
    assert moves.head == []
    [command] = re.findall(r"^  lingsched (.*)$", str(error.value), re.MULTILINE)
    code, _, errors = cli(*shlex.split(command))
    assert code == 0, errors
    trainer, moves = new_trainer(tmp_path, lingsched.load("branched.yaml"), **arguments)
    trainer.train(resume_from_checkpoint=checkpoint)
    assert moves.head[0] == pytest.approx(old.head[6])
    assert moves.head == sorted(moves.head, reverse=True)


def test_a_new_batch_size_that_moves_nothing_goes_on_silently(tmp_path):
    first, old = new_trainer(tmp_path, plan_params(COSINE), max_steps=16, **SAVING)
    first.train()
    trainer, moves = new_trainer(
        tmp_path, plan_params(COSINE), max_steps=16, per_device_train_batch_size=2
    )
    trainer.train(resume_from_checkpoint=str(tmp_path / "checkpoint-6"))
    assert moves.head == pytest.approx(old.head[6:])


def test_a_checkpoint_that_has_only_the_config_is_checked_too(tmp_path):
    new_trainer(tmp_path, plan_params(COSINE), save_only_model=True, **SAVING)[0].train()
    (tmp_path / "checkpoint-16" / "lingsched_state.json").unlink()  # As in 0.2.0.
    trainer, _ = new_trainer(tmp_path, plan_params(COSINE), num_train_epochs=4)
    with pytest.raises(ConfigError, match="--at 16 --warmup 1 --extend-to 32"):
        trainer.train(resume_from_checkpoint=True)


def test_a_checkpoint_without_an_optimizer_keeps_the_dev_based(tmp_path):
    new_trainer(tmp_path, plan_params(), save_only_model=True, **SAVING)[0].train()
    trainer, moves = new_trainer(tmp_path, plan_params())
    with pytest.warns(UserWarning, match="has no optimizer"):
        trainer.train(resume_from_checkpoint=str(tmp_path / "checkpoint-7"))
    assert moves.head == pytest.approx(RATES[7:])


def test_training_begins_by_saying_what_will_happen(tmp_path, caplog):
    new_trainer(tmp_path, plan_params(COSINE))[0].train()
    # The last of the cosine's 12 steps has sin(pi / 24) ** 2.
    said = (
        "learning_rate warms up from 0 to its peak of 1 at step 4, and ends at 0.01704 at step 15"
    )
    assert said in caplog.text
    trainer, _ = new_trainer(tmp_path, plan_params({"cls": "Transformer", "warmup_steps": 3000}))
    with pytest.warns(UserWarning, match="the warm-up ends at step 2,999, and the run at step 16"):
        trainer.train()


def test_every_schedule_is_logged_before_any_scale(tmp_path):
    groups = [{"match": "embed", "learning_rate": "slow"}, {"match": "head", "lr_scale": 3}]
    plan = plan_params(groups=groups)
    plan.schedules["slow"] = lingsched.schedule.Constant.Params().Set(value=0.5)
    trainer, _ = new_trainer(tmp_path, plan)
    trainer.train()
    assert logged_rates(trainer) == RATES
    assert [row["slow"] for row in trainer.state.log_history if "loss" in row] == [0.5] * 16


def test_freezing_changes_no_other_weights_rate(tmp_path):
    groups = [{"match": r"blocks/(\d)", "layer_decay": 0.5}, {"match": "embed"}]
    trainer, _ = new_trainer(tmp_path, plan_params(ONE, groups=groups), max_steps=1)
    model = trainer.model
    model.blocks = torch.nn.ParameterList(torch.zeros(()) for _ in range(3))
    model.blocks[2].requires_grad_(False)
    model.embed.requires_grad_(False)
    model.register_forward_hook(lambda *io: {"loss": io[-1]["loss"] + sum(model.blocks)})
    trainer.train()
    assert [weight.item() for weight in model.blocks] == [-0.25, -0.5, 0]


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs PyTorch 2.9")
@pytest.mark.parametrize("decay", [0.5, "decay"])
@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_muon_trains_a_conv1d_as_the_same_linear(tmp_path, shape, decay):
    groups = [{"match": "weight", "name": "muon", "weight_decay": decay}]
    plan = plan_params({"cls": "Constant", "value": 0.1}, groups=groups)
    if decay == "decay":
        plan.schedules["decay"] = lingsched.schedule.Constant.Params().Set(value=0.5)
    trainer, _ = new_trainer(tmp_path, plan, max_steps=2)
    fan_in, fan_out = shape
    linear = trainer.model.linear = torch.nn.Linear(fan_in, fan_out)
    conv = trainer.model.conv = transformers.pytorch_utils.Conv1D(fan_out, fan_in)
    torch.nn.init.ones_(linear.weight)
    torch.nn.init.ones_(conv.weight)
    gradient = torch.randn(shape)
    trainer.model.register_forward_hook(
        lambda *io: {"loss": io[-1]["loss"] + ((linear.weight.T + conv.weight) * gradient).sum()}
    )
    trainer.train()
    # Muon works in bfloat16. The wrong scale would be off by about 0.03.
    torch.testing.assert_close(conv.weight, linear.weight.T, rtol=0, atol=2e-3)


def test_a_checkpoint_that_records_no_plan_warns_of_another_rate(tmp_path):
    new_trainer(tmp_path, plan_params(ONE), **SAVING)[0].train()
    checkpoint = tmp_path / "checkpoint-2"
    for file in checkpoint.glob("lingsched*"):
        file.unlink()
    torch.save({"last_epoch": 2, "_last_lr": [0.25]}, checkpoint / "scheduler.pt")
    trainer, _ = new_trainer(tmp_path, plan_params(ONE))
    with pytest.warns(UserWarning, match="At step 2 the checkpoint's schedule gave 0.25"):
        trainer.train(resume_from_checkpoint=str(checkpoint))


@pytest.mark.skipif(IS_VERSION_4, reason="transformers 4 resumes at the checkpoint's batch size")
def test_the_command_for_a_larger_batch_finishes_the_warm_up_and_keeps_the_cosine(
    tmp_path, monkeypatch, cli
):
    monkeypatch.chdir(tmp_path)
    new_trainer(tmp_path, plan_params(COSINE), **SAVING)[0].train()
    trainer, _ = new_trainer(tmp_path, plan_params(COSINE), per_device_train_batch_size=8)
    with pytest.raises(ConfigError, match="would also stop at step 8"):
        trainer.train(resume_from_checkpoint="checkpoint-9")
    with pytest.raises(ConfigError, match="--at 2 --batch-size 8 --shorten-to 8") as error:
        trainer.train(resume_from_checkpoint="checkpoint-2")
    [command] = re.findall(r"^  lingsched (.*)$", str(error.value), re.MULTILINE)
    cli(*shlex.split(command))
    plan = lingsched.load("branched.yaml")
    trainer, moves = new_trainer(tmp_path, plan, per_device_train_batch_size=8)
    trainer.train(resume_from_checkpoint="checkpoint-2")
    assert moves.head == pytest.approx([0.5, 0.75, 1, 0.5 + 0.5**1.5, 0.5, 0.5 - 0.5**1.5])


def test_an_old_transformers_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.46.3")
    with pytest.raises(ConfigError, match=r"needs transformers 4\.57 or later, and 4\.46\.3 is"):
        new_trainer(tmp_path, plan_params())


def test_custom_is_the_class_that_optim_names(tmp_path):
    plan = plan_params(name="custom", groups=[{"match": "embed", "lr_scale": 3}])
    trainer, moves = new_trainer(tmp_path, plan, optim="adafactor", **SAVING)
    trainer.train()
    assert isinstance(trainer.optimizer.optimizer, transformers.Adafactor)
    # Under a constant gradient, Adafactor moves a weight by the rate.
    assert moves.head == pytest.approx(RATES)
    assert moves.embed == pytest.approx([3 * rate for rate in RATES])
    trainer, resumed = new_trainer(tmp_path, plan, optim="adafactor")
    trainer.train(resume_from_checkpoint=f"{tmp_path}/checkpoint-7")
    assert resumed.embed == pytest.approx(moves.embed[7:])


def test_custom_keeps_the_trainers_settings_that_the_plan_does_not_write(tmp_path):
    trainer, _ = new_trainer(tmp_path, plan_params(name="custom", beta1=0.5), adam_beta2=0.75)
    trainer.train()
    [group] = trainer.optimizer.param_groups
    assert (group["betas"], group["weight_decay"]) == ((0.5, 0.75), 0)
    assert type(group["lr"]) is float  # With a tensor of 0, schedule-free AdamW gives NaN.


def test_a_plan_with_no_optimizer_drives_the_rate_of_the_trainers_own(tmp_path):
    plan = plan_params().Set(optimizer=None)
    own = {"optim": "sgd", "max_grad_norm": 0.5}
    trainer, moves = new_trainer(tmp_path, plan, **own, **SAVING)
    trainer.train()
    assert type(trainer.optimizer.optimizer) is torch.optim.SGD
    # The trainer clips the two gradients of 1 to a norm of 0.5.
    assert moves.head == pytest.approx([rate * 0.5 / 2**0.5 for rate in RATES], rel=1e-5)
    logged = [row["learning_rate"] for row in trainer.state.log_history if "loss" in row]
    assert logged == RATES
    trainer, resumed = new_trainer(tmp_path, plan, **own)
    trainer.train(resume_from_checkpoint=f"{tmp_path}/checkpoint-7")
    assert resumed.head == pytest.approx(moves.head[7:])


def test_the_groups_of_a_users_optimizer_keep_their_ratio_to_the_trainers_rate(tmp_path):
    trainer, moves = new_trainer(tmp_path, plan_params(), max_grad_norm=0)
    model = trainer.model
    groups = [{"params": model.head}, {"params": model.embed, "lr": 4 * trainer.args.learning_rate}]
    own = torch.optim.SGD(groups, trainer.args.learning_rate)
    trainer = transformers.Trainer(
        model, trainer.args, None, examples(30), examples(2), optimizers=(own, None)
    )
    trainer.add_callback(moves)
    attach(trainer, plan_params().Set(optimizer=None))
    trainer.train()
    assert moves.embed == pytest.approx([4 * rate for rate in RATES])


def test_a_schedule_that_only_a_section_could_apply_is_refused(tmp_path):
    plan = plan_params().Set(optimizer=None)
    plan.schedules["weight_decay"] = ONE
    with pytest.raises(ConfigError, match="optimizer must be set"):
        new_trainer(tmp_path, plan)
