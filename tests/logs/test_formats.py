"""What each tool's log says beyond its rows, and logs that are remote or growing."""

import gzip
import json

import pytest

from lingsched import ConfigError, Run
from lingsched.logs import read_log, read_logs
from tests.logs.test_reading import FORMATS, ROWS, rows_of

MLFLOW = "".join(f"1700000000000 {rate} {step}\n" for step, rate in ROWS)


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_mlflows_long_table_is_read_by_key(write):
    text = "run_id,key,value,step\n"
    text += "".join(f"a,loss,9,{step}\na,lr,{rate},{step}\n" for step, rate in ROWS)
    assert rows_of(write(text)) == ROWS
    with pytest.raises(ConfigError, match="no column for the learning_rate"):
        read_log(write(text.replace("lr", "accuracy")))
    with pytest.raises(ConfigError, match="holds several runs"):
        read_log(write(text + "b,lr,0.1,10\n"))


def test_a_long_tables_groups_are_not_one_renamed_column(write):
    logs = read_logs(write("key,value,step\nlr_a,1,1\nlr_a,2,2\nlr_b,3,1\nlr_b,4,2\n"))
    assert [log.rates.tolist() for log in logs] == [[1, 2], [3, 4]]


def test_mlflows_metric_file_is_named_for_its_metric(write, tmp_path):
    assert rows_of(write(MLFLOW, "lr")) == ROWS
    assert "does not name its values" in read_log(write(MLFLOW, "copy.txt")).remarks[0]
    (tmp_path / "metrics").mkdir()
    with pytest.raises(ConfigError, match="no column for the learning_rate"):
        read_log(write(MLFLOW, "metrics/loss"))


@pytest.mark.parametrize(
    ("more_rows", "state", "has_ended"),
    [
        ([], {}, False),
        ([{"step": 8, "train_runtime": 5}], {}, True),
        ([{"step": 8, "train_runtime": 5}, {"step": 9, "learning_rate": 0.1}], {}, False),
        ([], {"global_step": 24}, True),
        (
            [],
            {"stateful_callbacks": {"TrainerControl": {"args": {"should_training_stop": True}}}},
            True,
        ),
    ],
)
def test_a_trainer_says_its_length_and_whether_it_ended(write, more_rows, state, has_ended):
    history = [{"step": 8, "learning_rate": 0.1}, *more_rows]
    whole = {"global_step": 8, "max_steps": 24, "log_history": history, **state}
    log = read_log(write(json.dumps(whole)))
    assert log.stated_length == 24
    assert log.has_ended is has_ended


def test_a_running_total_is_no_length(write):
    assert read_log(write("step,total_steps,lr\n1,64,1\n2,128,1\n")).stated_length is None


def test_mmcv_counts_within_epochs_and_rounds_to_five_decimals(write):
    rows = [("train", 1, 50, 2e-4), ("val", 1, 7, 2e-4), ("train", 2, 50, 0.0)]
    names = ("mode", "epoch", "iter", "lr")
    path = write(json_lines({"seed": 1}, *(dict(zip(names, row, strict=True)) for row in rows)))
    log = read_log(path, Run(steps_per_epoch=70))
    assert log.steps.tolist() == [50, 120]
    assert log.rounding.tolist() == [5e-6, 5e-6]
    assert log.left_out == {"logged during validation": 1}
    with pytest.raises(ConfigError, match=r"--set run\.steps_per_epoch"):
        read_log(path)
    with pytest.raises(ConfigError, match=":2: has step 50 of an epoch, but an epoch has 30"):
        read_log(path, Run(steps_per_epoch=30))


def test_a_remote_log():
    memory = pytest.importorskip("fsspec").filesystem("memory")
    url = "memory://test_a_remote_log/log.csv.gz"
    memory.pipe_file(url, gzip.compress(FORMATS["tensorboard.csv"](ROWS).encode()))
    assert rows_of(url) == ROWS
    memory.rm(url)
    with pytest.raises(ConfigError, match="cannot be read: No such file"):
        read_log(url)


@pytest.mark.filterwarnings("ignore:.*the last line is left out")
@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("step,lr\n", "{0},{1:.4e}\n"),
        ("lr,note,step\n", "{1:.4e},\u2588,{0}\n"),
        ("", "1700000000000 {1} {0}\n"),
        ("", '{{"step": {0}, "lr": {1}}}\n'),
    ],
)
def test_a_log_that_is_cut_anywhere_in_its_last_line(write, header, form):
    rows = [(100, 1.5e-5), (110, 2.5e-5), (120, 3.0018e-5)]
    data = (header + "".join(form.format(*row) for row in rows)).encode()
    for end in range(data.rindex(b"\n", 0, -1) + 1, len(data) + 1):
        log = read_log(write(data[:end]))
        found = list(zip(log.steps.tolist(), log.rates.tolist(), strict=True))
        if log.ends_in_mid_line:
            assert end < len(data)
            assert found[:-1] == rows[:2]
        else:
            assert found in (rows, rows[:2])
