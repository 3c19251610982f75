"""The facts of the run that `audit` and `infer` take from a log, or do without."""

import argparse
import json
import math

import pytest

from lingsched import load
from lingsched.cli import log_file, options


def by_epoch(rates, name="lr"):
    return f"epoch,{name}\n" + "".join(f"{epoch},{rate!r}\n" for epoch, rate in enumerate(rates))


def warmup_cosine(step, warmup, length):
    progress = (step - warmup) / (length - warmup)
    return 2e-3 * (step / warmup if step < warmup else (1 + math.cos(math.pi * progress)) / 2)


def epochs_of(steps):
    """The rates in each of 40 epochs of so many steps, with a warm-up of 5."""
    rates = [warmup_cosine(step, 5 * steps, 40 * steps) for step in range(40 * steps)]
    return [rates[start : start + steps] for start in range(0, len(rates), steps)]


HALVED = by_epoch([1e-3 / 2 ** (epoch // 8) for epoch in range(24)])
COSINE = "{cls: WarmupCosineDecay, peak: 2e-3, warmup: 5 epochs}"


def plan(schedule, run="{}"):
    return f"run: {run}\nschedules:\n  learning_rate: {schedule}\n"


def test_a_log_by_epochs_gets_a_plan_for_epochs_of_any_length(cli, write, tmp_path):
    log, inferred = write(HALVED, "log.csv"), tmp_path / "inferred.yaml"
    assert cli("infer", log, "-o", inferred)[0] == 0
    assert "steps_per_epoch" not in inferred.read_text()
    rate = load(inferred, ["run.steps_per_epoch=7"]).Instantiate()["learning_rate"]
    assert rate([0, 55, 56, 111, 112]).tolist() == pytest.approx([1e-3, 1e-3, 5e-4, 5e-4, 2.5e-4])
    assert cli("audit", inferred, log)[0] == 0


def test_mean_rates_give_the_plan_whatever_an_epochs_length(cli, write):
    log = write(by_epoch([sum(rates) / 37 for rates in epochs_of(37)]), "log.csv")
    code, out, _ = cli("infer", log, "--format", "json")
    assert code == 0
    assert json.loads(out)["run"] == {"length": "40 epochs"}
    expected = {"cls": "WarmupCosineDecay", "peak": 2e-3, "warmup": "5 epochs"}
    assert json.loads(out)["schedules"]["learning_rate"] == expected


@pytest.mark.parametrize("steps", [1, 2, 3, 4, 50])
def test_a_plan_in_epochs_matches_whatever_an_epochs_length(cli, write, steps):
    config = write(plan(COSINE, "{length: 40 epochs}"))
    last_rates = [rates[-1] for rates in epochs_of(steps)]
    assert cli("audit", config, write(by_epoch(last_rates), "log.csv"))[0] == 0


def test_a_plan_in_epochs_departs_from_a_run_with_another_warm_up(cli, write):
    config = write(plan(COSINE.replace("5 epochs", "7 epochs"), "{length: 40 epochs}"))
    log = write(by_epoch([rates[-1] for rates in epochs_of(50)]), "log.csv")
    assert cli("audit", config, log)[0] == 1


def test_a_held_plan_in_epochs_is_compared_exactly(cli, write):
    drops = (
        "{cls: PiecewiseConstant, boundaries: [8 epochs, 16 epochs], values: [1e-3, 5e-4, 2.5e-4]}"
    )
    log = write(HALVED.replace("\n8,0.0005", "\n8,0.00055"), "log.csv")
    assert cli("audit", write(plan(drops)), log)[0] == 1


@pytest.mark.parametrize(
    ("config", "log"),
    [
        (plan(COSINE.replace("5 epochs", "500"), "{length: 40 epochs}"), HALVED),
        (plan("{cls: Constant, value: 1e-3}", "{length: 5000}"), HALVED),
        (plan("{cls: DevBased, window: 500}"), HALVED),
        (plan(COSINE, "{length: 40 epochs}"), "step,lr\n1,0.1\n2,0.1\n"),
        (plan(COSINE, "{length: 40 epochs}"), "epoch,iter,lr\n1,5,1\n1,9,1\n2,5,1\n2,9,1\n"),
    ],
)
def test_an_epochs_length_is_asked_for_if_anything_counts_steps(cli, write, config, log):
    code, _, err = cli("audit", write(config), write(log, "log.csv"))
    assert code == 2
    assert "run.steps_per_epoch" in err


def test_infer_asks_for_one_of_several_rates_and_not_for_an_epochs_length(cli, write):
    log = write("epoch,lr/a,lr/b\n0,1,2\n1,1,2\n2,1,2\n", "log.csv")
    assert "--rate-column" in cli("infer", log)[2]


def test_kerass_rate_is_held_for_each_epoch(cli, write, tmp_path):
    form = "Epoch {}/10\n500/500 [====] - 1s 2ms/step - loss: 1.5 - lr: {:.4f}\n"
    log = write("".join(form.format(n + 1, 1e-3 * 10 ** (n / 10)) for n in range(10)), "train.log")
    assert cli("infer", log, "-o", tmp_path / "plan.yaml")[0] == 0
    rate = load(tmp_path / "plan.yaml").Instantiate()["learning_rate"]
    assert rate([0, 499, 4500, 4999]).tolist() == pytest.approx([1e-3, 1e-3, 7.9e-3, 7.9e-3])


def trainer_state(last_step, every=10):
    steps = range(every, last_step + 1, every)
    history = [{"step": n, "learning_rate": 5e-5 * (1 - n / 200)} for n in steps]
    return json.dumps({"global_step": last_step, "max_steps": 200, "log_history": history})


LINE = "{cls: Linear, start: [0, 5e-5], limit: [100%, 0]}"
TRAINING_ARGUMENTS = "learning_rate: 5e-5\nlr_scheduler_type: linear\nnum_train_epochs: 3\n"


@pytest.mark.parametrize("config", [plan(LINE), TRAINING_ARGUMENTS])
def test_a_missing_length_is_taken_from_the_log_which_is_read_once(cli, write, monkeypatch, config):
    reads = []
    read_table = log_file.read_table
    monkeypatch.setattr(log_file, "read_table", lambda *a: reads.append(a) or read_table(*a))
    code, _, err = cli("audit", write(config), write(trainer_state(150), "state.json"))
    assert (code, len(reads)) == (0, 1)
    assert "the run's length is taken from the log: 200 steps" in err


def test_the_plans_own_length_is_not_replaced(cli, write):
    config = write(plan(LINE, "{length: 300}"))
    assert cli("audit", config, write(trainer_state(150), "state.json"))[0] == 1


@pytest.mark.parametrize("folder", [".", "checkpoint-100"])
def test_infer_takes_a_trainers_folder(cli, write, tmp_path, folder):
    for step in (20, 100):
        (tmp_path / f"checkpoint-{step}").mkdir()
        write(trainer_state(step), f"checkpoint-{step}/trainer_state.json")
    code, out, err = cli("infer", tmp_path / folder, "--format", "json")
    assert code == 0
    assert "checkpoint-100/trainer_state.json" in err
    assert json.loads(out)["schedules"]["learning_rate"]["limit"] == [200, 0]


def test_infer_says_that_the_rows_are_too_few(cli, write):
    code, out, _ = cli("infer", write("step,lr\n1,0.3\n2,0.7\n3,0.6\n4,0.1\n5,0.4\n", "log.csv"))
    assert code == 1
    assert "only 5 rows" in out


def test_each_column_that_is_named_after_a_schedule_has_a_log(write):
    config = plan("{cls: Constant}") + "  head_lr: {cls: Constant}\n  ema: {cls: Constant}\n"
    path = write("step,lr,train/ema,head_lr,other\n0,1,2,3,4\n1,1,2,3,4\n", "log.csv")
    parser = argparse.ArgumentParser()
    options.add_log_options(parser)
    loaded = load(write(config)).Instantiate()
    logs = log_file.LogFile(str(path), parser.parse_args([])).logs_for(loaded)
    assert [(log.schedule, log.rates[0]) for log in logs] == [(None, 1), ("head_lr", 3), ("ema", 2)]
    [log] = log_file.LogFile(str(path), parser.parse_args(["--schedule", "ema"])).logs_for(loaded)
    assert (log.schedule, log.column) == (None, "train/ema")
