"""Which columns and rows of a log count, and at which steps."""

import math

import pytest

from lingsched import ConfigError, Run
from lingsched.logs import read_log, read_logs


def table(steps, rate=lambda step: step + 1):
    return "step,lr\n" + "".join(f"{step},{rate(step)}\n" for step in steps)


@pytest.mark.parametrize(
    ("header", "row", "chosen"),
    [
        ("lr-AdamW-momentum,lr-AdamW,lr-AdamW-weight_decay", "0.9,1,0.1", ["lr-AdamW"]),
        ("lr/pg1,lr/pg2", "1,1.0", ["lr/pg1"]),
        ("lr/pg0,lr/pg1,lr/pg2", "1,2,2", ["lr/pg0", "lr/pg1"]),
        ("lr-A/decay,lr-A/no_weight_decay", "1,2", ["lr-A/decay", "lr-A/no_weight_decay"]),
        ("val_learning_rate,train_lr", "2,1", ["train_lr"]),
        ("base_lr,lr,min_lr", "2,1,3", ["lr"]),
        ("base_lr", "1", ["base_lr"]),
        ("lr_policy,lr", "cosine,1", ["lr"]),
        ("test-3 - lr,test-3 - lr__MIN", "1,2", ["test-3 - lr"]),
        ("lr", '"[1, 2, 1]"', ["lr[0]", "lr[1]"]),
        ("lr,lr", "1,2", ["lr", "lr (2)"]),
    ],
)
def test_columns_of_rates(write, header, row, chosen):
    path = write(f"step,{header}\n0,{row}\n")
    logs = read_logs(path)
    assert [log.column for log in logs] == chosen
    assert logs[0].rates.tolist() == [1]
    assert read_log(path, rate_column=chosen[-1]).rates.tolist() == logs[-1].rates.tolist()


def test_step_columns_must_agree(write):
    assert read_log(write("step,train/step,lr\n1,1,5\n")).steps.tolist() == [1]
    with pytest.raises(ConfigError, match="several columns that could be the step"):
        read_log(write("step,train/step,lr\n1,2,5\n"))


def test_keys_that_change_in_mid_file(write):
    text = '{"lr": 9, "lr_head": 8}\n{"step": 1, "lr": 1}\n'
    text += '{"global_step": 2, "learning_rate": 2}\n{"step": 3, "lr": 3}\n'
    log = read_log(write(text))
    assert log.steps.tolist() == log.rates.tolist() == [1, 2, 3]
    assert log.left_out == {"logged without a step": 1}
    assert any("learning_rate takes the place of lr" in remark for remark in log.remarks)


@pytest.mark.parametrize(
    ("steps", "kept", "abandoned"),
    [
        ([*range(0, 600, 10), *range(0, 400, 10)], range(0, 400, 10), {"590 to 0": 60}),
        ([0, 10, 20, 30, 40, 15, 25], [0, 10, 15, 25], {"40 to 15": 3}),
        ([50, 60, 70, 0, 10], [0, 10], {"70 to 0": 3}),
        ([*range(9), 7, 8, 9, 2, 3], range(4), {"8 to 7": 2, "9 to 2": 8}),
        ([0, 0, 1, 1, 2, 2, 1, 1], [0, 1], {"2 to 1": 4}),
    ],
)
def test_a_step_that_goes_back_abandons_rows(write, steps, kept, abandoned):
    log = read_log(write(table(steps)))
    assert log.steps.tolist() == list(kept)
    reasons = {f"abandoned when the step went back from {k}": n for k, n in abandoned.items()}
    assert log.left_out == reasons
    assert "went back" in log.remarks[0]


@pytest.mark.parametrize(
    "steps",
    [
        range(30, -1, -1),
        [3, 3, 2, 2, 1, 1],
        [1, 1, 1, 2, 2, 2],
        [1, 2, 1, 3, 2, 4, 3, 5, 4, 6],
        [0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5],
        [40, 50, 60, 10, 20, 30],
        sorted(range(120), key=str),
        [step * 37 % 101 for step in range(101)],
    ],
)
def test_another_order_or_repeats_lose_nothing(write, steps):
    log = read_log(write(table(steps)))
    assert log.steps.tolist() == sorted(set(steps))
    assert (log.rates == log.steps + 1).all()
    assert log.left_out == {}


@pytest.mark.parametrize(
    ("text", "nan_steps", "rows"),
    [
        ("step,lr,loss,time\n1,1,1,1\n2,nan,1,1\n3,nan,1,1\n", [2, 3], 3),
        ("step,lr,val_loss\n1,1,NaN\n2,NaN,5\n3,1,NaN\n4,NaN,5\n", [], 2),
        ("step,lr,val_loss\n1,1,\n2,NaN,5\n3,NaN,\n", [3], 2),
        ("step,lr,val_loss\n1,1,5\n2,1,5\n3,NaN,5\n", [3], 3),
        ("step,lr,loss\n1,1,NaN\n1,NaN,5\n2,NaN,NaN\n2,NaN,5\n", [2], 2),
        ('{"step": 1, "lr": 1}\n{"step": 2, "lr": NaN}\n{"step": 3, "lr": null}\n', [2], 2),
    ],
)
def test_nan_is_a_fault_unless_it_evidently_marks_a_gap(write, text, nan_steps, rows):
    log = read_log(write(text))
    pairs = zip(log.steps, log.rates, strict=True)
    assert [step for step, rate in pairs if math.isnan(rate)] == nan_steps
    assert len(log.steps) == rows


@pytest.mark.parametrize(
    ("epochs", "steps"),
    [([0, 1, 2], [10, 20, 30]), ([1, 2, 3], [10, 20, 30]), ([2, 4, 6], [20, 40, 60])],
)
def test_whole_epochs_keep_their_numbers(write, epochs, steps):
    log = read_log(write(table(epochs).replace("step", "epoch")), Run(steps_per_epoch=10))
    assert log.epochs.numbers.tolist() == epochs
    assert log.steps.tolist() == steps


@pytest.mark.parametrize("decimals", [2, 15])
def test_fractional_epochs_become_steps(write, decimals):
    steps = list(range(10, 2000, 10))
    text = "epoch,lr\n" + "".join(f"{round(step / 733, decimals)},1\n" for step in steps)
    log = read_log(write(text), Run(steps_per_epoch=733))
    assert log.steps.tolist() == steps
    assert log.epochs is None


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("epoch,step,lr\n0,0,1\n0,1,1\n0,2,1\n1,0,1\n1,1,1\n", [0, 1, 2, 3, 4]),
        ("epoch,steps_per_epoch,lr\n0,7,1\n1,7,1\n", [7, 14]),
        ('{"epoch": 0.25, "lr": 1}\n{"epoch": 0.5, "step": 20, "eval_loss": 1}\n', [10]),
    ],
)
def test_a_log_can_show_how_long_an_epoch_is(write, text, steps):
    log = read_log(write(text))
    assert log.steps.tolist() == steps
    assert "as the log shows" in log.remarks[0]


def test_steps_that_restart_in_each_epoch_may_be_sorted_the_other_way(write):
    path = write("epoch,iter,lr\n2,8,4\n2,4,3\n1,8,2\n1,4,1\n")
    assert read_log(path, Run(steps_per_epoch=10)).steps.tolist() == [4, 8, 14, 18]
