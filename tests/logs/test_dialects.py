"""What each tool means by its columns, and the logs that cannot settle anything."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from lingsched import ConfigError, Run, analysis
from lingsched.logs import read_log
from lingsched.schedule import LinearSchedule, PiecewiseConstantSchedule, Product
from tests.logs.test_reading import ROWS, rows_of


def rows(form, header=""):
    return header + "".join(form.format(step=step, rate=rate) + "\n" for step, rate in ROWS)


WANDB_HEADER = '"Step","a-1 - lr","a-1 - lr__MIN","a-1 - lr__MAX"\n'


@pytest.mark.parametrize(
    ("text", "doubt", "option"),
    [
        (rows("step:{step} lr_mul:{rate}"), "is a multiplier", {"rate_column": "lr_mul"}),
        (rows("step {step} | lrm: {rate}"), "is a multiplier", {"rate_column": "lrm"}),
        (
            rows("ppocr INFO: epoch: [1/9], global_step: {step}, lr: {rate}"),
            "is smoothed",
            {"rate_column": "lr"},
        ),
        (rows('{{"_step": {step}, "lr": {rate}}}'), "counts the calls", {"step_column": "_step"}),
        (rows("{step},{rate},1,1", WANDB_HEADER), "counts the calls", {"step_column": "Step"}),
    ],
)
def test_a_doubt_about_a_column_stands_until_the_column_is_named(write, text, doubt, option):
    log = read_log(write(text))
    [sentence] = log.doubts
    assert doubt in sentence
    with pytest.raises(ConfigError, match=doubt):
        analysis.infer(log)
    assert read_log(write(text), **option).doubts == ()


@pytest.mark.parametrize(
    "text",
    [
        rows("step:{step} lr:{rate} lr_mul:1"),
        rows('{{"_step": 1, "global_step": {step}, "lr": {rate}}}'),
        rows("1.7e9,{step},{rate}", "Wall time,Step,Value\n"),
        rows("{step},9,{rate}", "train/global_step,lr-3e-4 - train/loss,lr-3e-4 - train/lr\n"),
    ],
)
def test_a_real_step_and_rate_leave_no_doubt(write, text):
    assert rows_of(write(text)) == ROWS
    assert read_log(write(text)).doubts == ()


@pytest.mark.parametrize(
    ("steps", "doubt"),
    [
        ([*range(10), *range(9)], "10 of the log's 19 rows were left out"),
        ([*range(10), *range(10)], None),
        (sorted([*range(10)] * 8) + sorted([*range(7, 12)] * 8), None),
    ],
)
def test_a_log_is_in_doubt_if_most_rows_are_left_out(write, steps, doubt):
    log = read_log(write("step,lr\n" + "".join(f"{step},0.5\n" for step in steps)))
    assert [sentence.partition(",")[0] for sentence in log.doubts] == ([doubt] if doubt else [])


def test_ms_swift_has_the_step_and_the_length_in_one_cell(write):
    path = write(rows('{{"learning_rate": {rate}, "global_step/max_steps": "{step}/300"}}'))
    assert rows_of(path) == ROWS
    assert read_log(path).stated_length == 300


def test_verl_has_the_unit_in_the_name(write):
    log = read_log(write(rows("step:{step} - train/lr(1e-3):{rate:.3f}")))
    assert log.rates.tolist() == pytest.approx([5e-4, 2.5e-4, 1.25e-4], rel=1e-12)
    assert log.rounding.tolist() == pytest.approx([5e-7] * 3, rel=1e-12)


def test_megatron_counts_the_skipped_updates_since_the_last_row(write):
    # The run is rolled back from 30 to 20, and its second row counts iteration 1 again.
    skips = [(1, 1), (10, 10), (20, 3), (30, 5), (20, 3), (30, 1), (40, 0)]
    form = " iteration {}/ 99 | learning rate: 1.0E-04 | global batch size: {} |"
    form += " number of skipped iterations: {} |\n"
    log = read_log(write("".join(form.format(step, 2 * step, count) for step, count in skips)))
    assert log.steps.tolist() == [7, 16, 26]
    assert (log.skipped_updates, log.stated_batch_size, log.stated_length) == (14, 80, 99)


def test_our_own_count_of_skipped_updates_is_a_total(write):
    log = read_log(write("step,lr,skipped_updates\n10,1,2\n20,1,2\n30,1,3\n"))
    assert (log.steps.tolist(), log.skipped_updates) == ([8, 18, 27], 3)


@pytest.mark.parametrize(
    ("text", "is_held"),
    [
        (rows("Epoch {step}/99\n5/5 [====] - 1s 2ms/step - loss: 1.5 - lr: {rate}"), True),
        (rows("{step},{rate},1,1", "epoch,learning_rate,loss,val_loss\n"), True),
        (rows('{{"train_lr": {rate}, "epoch": {step}}}'), False),
    ],
)
def test_keras_holds_its_rate_for_each_epoch(write, text, is_held):
    assert read_log(write(text), Run(steps_per_epoch=5)).epochs.is_rate_held is is_held


@pytest.mark.parametrize("more", [" run", " data digest", " run data digest"])
def test_mlflows_metric_file_may_name_a_run_and_a_dataset(write, more):
    assert rows_of(write(rows("1700000000000 {rate} {step}" + more), "lr")) == ROWS


def mlflow_store(path, runs):
    """The columns that are read of MLflow 3.19's tables. A run is a name, a stage and rows."""
    with closing(sqlite3.connect(path)) as store, store:
        store.execute("CREATE TABLE runs (run_uuid, name, lifecycle_stage)")
        store.execute("CREATE TABLE metrics (key, value, timestamp, run_uuid, step, is_nan)")
        for index, (name, stage, points) in enumerate(runs):
            store.execute("INSERT INTO runs VALUES (?, ?, ?)", (f"id{index}", name, stage))
            for step, rate in points:
                row = ("lr", rate or 0, 100 * index + step, f"id{index}", step, rate is None)
                store.execute("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, ?)", row)
    return path


def test_mlflows_store_is_read_and_not_changed(tmp_path):
    runs = [("a", "active", ROWS[::-1]), ("b", "deleted", ROWS[:1]), ("c", "active", [])]
    path = mlflow_store(tmp_path / "ml flow?.db", runs)
    before = path.read_bytes()
    assert rows_of(path) == rows_of(f"sqlite:///{path}") == ROWS
    assert path.read_bytes() == before


def test_one_of_mlflows_runs_is_chosen_by_its_name_or_id(cli, tmp_path):
    path = mlflow_store(
        tmp_path / "mlflow.db", [("a", "active", ROWS), ("b", "active", [(1, None)])]
    )
    with pytest.raises(ConfigError, match=r"mlflow\.db#RUN.*'b \(id1\)', 'a \(id0\)'"):
        read_log(path)
    with pytest.raises(ConfigError, match="no run 'c'"):
        read_log(f"{path}#c")
    assert rows_of(f"{path}#a") == rows_of(f"{path}#id0") == ROWS
    assert str(rows_of(f"{path}#b")) == "[(1, nan)]"
    assert "would be lost" in cli("infer", f"{path}#a", "-o", path)[2]


def test_another_database_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as store:
        store.execute("CREATE TABLE other (x)")
    with pytest.raises(ConfigError, match="cannot be read as MLflow's SQLite store"):
        read_log(tmp_path / "other.db")


@pytest.fixture
def wandb_run(tmp_path, monkeypatch):
    """Makes a run's folder, and a command `wandb` that runs some Python code."""

    def make(code):
        program = tmp_path / "wandb"
        program.write_text(f"#!{sys.executable}\nimport os, sys\n{code}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        (tmp_path / "run").mkdir()
        (tmp_path / "run" / "run-abc.wandb").write_bytes(b":W&B\xe1\xbe\0")
        return tmp_path / "run"

    return make


def test_a_run_of_weights_and_biases_is_read_offline_and_page_by_page(wandb_run):
    # As wandb 0.32 answers.
    history = [{"_step": 0, "train/global_step": step, "train/lr": rate} for step, rate in ROWS]
    first = json.dumps({"rows": history[:2], "has_more": True, "next_cursor": "c"})
    second = json.dumps({"rows": history[2:], "has_more": False})
    folder = wandb_run(
        f"assert os.environ['WANDB_MODE'] == 'offline'\n"
        f"print({second!r} if 'c' in sys.argv else {first!r})"
    )
    assert rows_of(folder) == rows_of(folder / "run-abc.wandb") == ROWS


@pytest.mark.parametrize(
    ("name", "steps", "has_doubt"),
    [("_step", [0, 1, 2], True), ("_step", [0, 50, 100], False), ("train.step", [0, 1, 2], False)],
)
def test_a_run_needs_no_flag_if_it_gave_its_own_steps(wandb_run, name, steps, has_doubt):
    history = [{"_step": index, name: step, "train.lr": 0.1} for index, step in enumerate(steps)]
    log = read_log(wandb_run(f"print({json.dumps({'rows': history})!r})"))
    assert (log.steps.tolist(), bool(log.doubts)) == (steps, has_doubt)


def test_an_old_wandb_gets_advice_on_how_to_export(wandb_run):
    with pytest.raises(ConfigError, match=r"Weights & Biases.*scan_history"):
        read_log(wandb_run("sys.exit('No such command')"))


def detection_log(interval, loss, lead):
    """Three epochs of 21 batches, with a warm-up of 20 updates and a drop after each epoch."""
    lines = []
    for epoch in range(3):
        for batch in range(0, 21, interval):
            warmup = min(0.001 + 0.999 * (21 * epoch + batch + lead) / 20, 1)
            rate = 0.02 * warmup * 0.1**epoch
            lines.append(f"Epoch: [{epoch}]  [{batch:2}/21]  lr: {rate:.6f}  {loss}: 0.5 (0.6)\n")
    return "".join(lines)


@pytest.mark.parametrize("interval", [1, 5])
@pytest.mark.parametrize(
    ("loss", "lead"), [("loss_objectness", 1), ("bbox_regression", 1), ("loss", 0)]
)
def test_torchvisions_detection_loop_logs_its_warmup_one_update_ahead(write, interval, loss, lead):
    def plan(warmup):
        ramp = LinearSchedule.Params().Set(start=(0, 0.001), limit=(warmup, 1))
        drops = PiecewiseConstantSchedule.Params().Set(
            boundaries=[21, 42], values=[0.02, 0.002, 0.0002]
        )
        return Product(schedules=[ramp, drops])

    text = detection_log(interval, loss, lead)
    assert analysis.audit(plan(20), read_log(write(text))).match
    assert analysis.audit(plan(19), read_log(write(text))).verdict == "departs"
    under_way = "".join(text.splitlines(keepends=True)[:4])
    assert analysis.audit(plan(20), read_log(write(under_way))).match
