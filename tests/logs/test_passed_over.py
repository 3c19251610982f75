"""No column of rates, and no stretch of rows, is passed over in silence."""

import warnings

import pytest

from lingsched import ConfigError
from lingsched.logs import read_log, read_logs


def columns_of(write, header):
    count = header.count(",")
    rows = [",".join(map(str, [step, *range(1, count + 1)])) for step in range(3)]
    return read_logs(write("\n".join([header, *rows, ""]), "log.csv"))


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("step,learning_rate,learning_rate_head", ["learning_rate", "learning_rate_head"]),
        ("step,lr/no_decay,lr/weight_decay", ["lr/no_decay", "lr/weight_decay"]),
        ("step,lr-AdamW,lr-AdamW-weight_decay", ["lr-AdamW"]),
        ("step,learning-rate,learning-rate vs samples", ["learning-rate"]),
        ("step,test-run/lr", ["test-run/lr"]),
        ("step,learning_rate,val_learning_rate", ["learning_rate"]),
    ],
)
def test_the_columns_that_are_rates(write, header, expected):
    assert [log.column for log in columns_of(write, header)] == expected


def test_a_column_that_may_be_a_decay_or_a_group_is_named(write):
    [log] = columns_of(write, "step,lr,lr/wd")
    assert "lr/wd" in log.remarks[0]


@pytest.mark.parametrize("resumes_at", [80, 100])
def test_rows_that_go_on_without_a_rate_are_counted(write, resumes_at):
    rates = ["null" if 30 <= step < resumes_at else 0.5 for step in range(100)]
    lines = [f'{{"step": {step}, "loss": 1, "lr": {rate}}}\n' for step, rate in enumerate(rates)]
    log = read_log(write("".join(lines), "log.jsonl"))
    assert log.left_out == {"logged without a rate, from step 30": resumes_at - 30}


def test_a_rate_that_is_logged_less_often_than_the_loss_leaves_nothing_out(write):
    rows = [f"{step},1,{'' if step % 20 else 0.5}\n" for step in range(100)]
    assert read_log(write("step,loss,lr\n" + "".join(rows), "log.csv")).left_out == {}


def test_a_metric_file_whose_only_line_is_unfinished_is_refused(write):
    path = write("1700000000000 1e-3 01700000000001 5e-05 5 0.1 10", "learning_rate")
    with pytest.raises(ConfigError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        read_log(path)
