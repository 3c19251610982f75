"""`lingsched audit`: its report, groups' columns, converted configs and checkpoints."""

import json
import warnings

import numpy as np
import pytest

from tests.analysis.auditing.formulas import CONFIG, T, cosine, csv

GROUPS = r"""
  head_lr: {cls: Constant, value: 0.02}
optimizer:
  name: adamw
  groups:
    - {match: embed, lr_scale: 10}
    - {match: head, learning_rate: head_lr}
    - {match: 'blocks/(\d+)/', layer_decay: 0.5}
"""


def audited(cli, *args):
    code, out, err = cli("audit", *args, "--format", "json")
    assert code != 2, err
    result = json.loads(out)
    assert code == (0 if result["match"] else 1)
    return result


def test_it_says_what_was_left_out_and_how_much_is_covered(cli, write):
    steps = np.concatenate([T[:30], T[:40]])
    files = write(CONFIG), write(csv(steps, lr=cosine(steps)), "log.csv")
    code, out, _ = cli("audit", *files)
    assert code == 0
    assert "covers 39% of the run's 1,000 steps" in out
    assert "30 rows were left out: abandoned when the step went back from 290 to 0" in out
    result = audited(cli, *files)
    assert list(result["left_out"].values()) == [30]
    assert result["coverage"]["share"] == 0.391  # Updates 0 to 390.
    assert result["convention"] == "updates are numbered from 0"


def test_each_column_is_compared_with_its_group(cli, write):
    rates = [cosine(T), 10 * cosine(T), np.full(100, 0.02), cosine(T) / 8]
    columns = {f"lr/pg{index}": each for index, each in enumerate(rates)}
    result = audited(cli, write(CONFIG.rstrip() + GROUPS), write(csv(T, **columns), "log.csv"))
    assert result["match"]
    assert [column["against"] for column in result["columns"]] == [
        "learning_rate",
        "optimizer.groups[0] (embed)",
        "optimizer.groups[1] (head)",
        r"optimizer.groups[2] (blocks/(\d+)/), 3 below its highest layer",
    ]


def test_a_fault_in_one_group(cli, write):
    log = csv(T, **{"lr/pg0": cosine(T), "lr/pg1": 10 * cosine(np.minimum(T, 500))})
    result = audited(cli, write(CONFIG.rstrip() + GROUPS), write(log, "log.csv"))
    [finding] = result["findings"]
    assert (finding["kind"], finding["column"]) == ("frozen", "lr/pg1")
    assert result["columns"][1]["described"]


def test_a_group_that_the_plan_does_not_describe(cli, write):
    log = csv(T, **{"lr/pg0": cosine(T), "lr/pg1": 3 * cosine(T)})
    code, out, _ = cli("audit", write(CONFIG), write(log, "log.csv"))
    assert code == 1
    assert "lr/pg0, against learning_rate: the log matches" in out
    assert "describes no group with the rates of lr/pg1" in out


@pytest.mark.parametrize(
    ("warmup", "length", "override"),
    [(200, 1000, "source.warmup_steps=200"), (100, 1500, "run.length=1500")],
)
def test_the_overrides_for_a_converted_config_make_it_match(cli, write, warmup, length, override):
    arguments = {"learning_rate": 1e-3, "lr_scheduler_type": "linear"}
    config = write(json.dumps(arguments | {"warmup_steps": 100, "max_steps": 1000}), "args.json")
    log = write(csv(T, lr=np.interp(T, [0, warmup, length], [0, 1e-3, 0])), "log.csv")
    [finding] = audited(cli, config, log)["findings"]
    assert finding["overrides"] == [override]
    for [each] in [finding["overrides"], *finding["alternatives"]]:
        assert audited(cli, config, log, "--set", each)["match"]


@pytest.mark.parametrize("has_plan", [True, False])
def test_a_trainers_checkpoint(cli, tmp_path, has_plan):
    transformers = pytest.importorskip("transformers")
    from tests.adapters import hf_trainer

    common = {"save_strategy": "epoch", "eval_strategy": "no", "logging_steps": 1}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*pin_memory")
        if has_plan:
            rate = {"cls": "WarmupCosineDecay", "peak": 1, "warmup": 4}
            trainer, _ = hf_trainer.new_trainer(tmp_path, hf_trainer.plan_params(rate), **common)
        else:
            own = {"num_train_epochs": 2, "per_device_train_batch_size": 4, "warmup_steps": 4}
            args = transformers.TrainingArguments(
                str(tmp_path), use_cpu=True, report_to=[], disable_tqdm=True, **own, **common
            )
            data = hf_trainer.examples(30)
            trainer = transformers.Trainer(hf_trainer.Slope(), args, train_dataset=data)
        trainer.train()

    code, out, err = cli("audit", tmp_path)
    assert code == 0, out + err
    assert "16 rows" in out
    assert f"latest checkpoint, {tmp_path / 'checkpoint-16'}" in err
    assert ("training_args.bin" in err) is not has_plan
    halfway = audited(cli, tmp_path / "checkpoint-8")
    assert halfway["match"]
    assert halfway["coverage"]["share"] == 0.5

    [finding] = audited(cli, tmp_path, "--set", "run.length=40")["findings"]
    assert finding["overrides"] == ["run.length=16"]


def test_a_folder_that_is_not_a_checkpoint(cli, write, tmp_path):
    for path in (tmp_path, write(CONFIG), tmp_path / "missing"):
        code, _, err = cli("audit", path)
        assert code == 2
        assert "lingsched audit CONFIG LOG" in err
    write("{}", "trainer_state.json")
    code, _, err = cli("audit", tmp_path)
    assert code == 2
    assert "has neither lingsched.yaml nor training_args.bin" in err


def test_a_log_that_is_mostly_abandoned_cannot_tell(cli, write):
    files = write(CONFIG), write(csv(T, lr=3 * cosine(T)) + "0,0.0\n", "log.csv")
    code, out, _ = cli("audit", *files)
    assert code == 2
    assert out.startswith("learning_rate: CANNOT TELL whether the run followed the plan")
    assert json.loads(cli("audit", *files, "--format", "json")[1])["verdict"] == "cannot tell"


def test_it_shows_the_inferred_plan_if_no_fault_fits(cli, write):
    log = csv(T, lr=np.interp(T, [0, 100, 800, 1000], [0, 1e-3, 1e-3, 0]))
    code, out, _ = cli("audit", write(CONFIG), write(log, "log.csv"))
    assert code == 1
    assert "cls is WarmupStableDecay, not WarmupCosineDecay" in " ".join(out.split())
    assert "        decay: 200\n" in out


def test_columns_named_after_schedules_are_compared_with_those(cli, write):
    plan = write(
        "schedules: {learning_rate: {cls: Constant}, head_lr: {cls: Constant, value: 3}}\n"
        "optimizer:\n  name: sgd\n"
        "  groups: [{match: a, lr_scale: 9}, {match: b, learning_rate: head_lr}]"
    )
    for head_rate, expected in [(3, 0), (9, 1)]:
        rows = "".join(f"{step},1,{head_rate}\n" for step in range(5))
        code, out, _ = cli("audit", plan, write("step,learning_rate,head_lr\n" + rows, "log.csv"))
        assert code == expected, out


def test_a_folder_in_place_of_the_config_is_told_what_belongs_there(cli, write, tmp_path):
    code, _, err = cli("audit", tmp_path, write(csv(T, lr=cosine(T)), "log.csv"))
    assert (code, "is a folder. Give the plan's config" in err) == (2, True)


@pytest.mark.parametrize("first_row", [0, 1])
@pytest.mark.parametrize("first_epoch", [0, 1])
def test_a_finding_has_the_epoch_of_its_row(cli, write, first_epoch, first_row):
    drops = "{cls: PiecewiseConstant, boundaries: [30 epochs], values: [0.1, 0.01]}"
    config = write(f"run: {{length: 90 epochs}}\nschedules: {{learning_rate: {drops}}}")
    rates = [0.1] * 30 + [0.01] * 15 + [0.005] * 25
    rows = [f"{first_epoch + index},{rates[index]:.6f}\n" for index in range(first_row, 70)]
    _, out, _ = cli("audit", config, write("epoch,lr\n" + "".join(rows), "log.csv"))
    assert f"first at epoch {first_epoch + 45}: logged 0.005" in out
    assert f"scale from epoch {first_epoch + 45}:" in out
