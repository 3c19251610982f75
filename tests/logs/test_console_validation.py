"""Validation losses in what training programs print."""

import pytest

from lingsched.logs import read_log
from lingsched.logs.formats import read_table

RATED = "step {0} | loss 2.{0} | lr 0.001"
UNRATED = "step {0} | loss 2.{0}"
TRAINING = [(10, 2.1), (20, 2.2), (30, 2.3)]
VALIDATION = [(10, 3.1), (20, 3.2), (30, 3.3)]


def write(tmp_path, *forms):
    path = tmp_path / "train.log"
    lines = [form.format(step, step // 10) for step in (10, 20, 30) for form in forms]
    path.write_text("\n".join(lines) + "\n")
    return path


def points(table, name):
    if name not in table.columns:
        return []
    rows, values = table.numbers(name)
    return list(zip(table.values_at("step", rows).tolist(), values.tolist(), strict=True))


@pytest.mark.parametrize(
    "forms",
    [
        *(
            (row, line)
            for row in (RATED, UNRATED)
            for line in (
                "step {0} | validation loss 3.{0}",
                "Validation | step {0} | loss 3.{0}",
                "[eval] step {0} | loss 3.{0}",
                "eval step {0} loss 3.{0}",
            )
        ),
        (RATED, "[eval] step {0} | loss 3.{0} | lr 0.001"),
        ("s:{0} trl:2.{0} lr:0.001", "s:{0} tel:3.{0}"),
        (
            " iteration {0}/ 30 | learning rate: 1E-03 | lm loss: 2.{0} |",
            " validation loss at iteration {0} | lm loss value: 3.{0} | lm loss PPL: 22.0 |",
        ),
        (
            "logging_steps=10\n{{'loss': 2.{0}, 'learning_rate': 0.001, 'epoch': {1}.0}}",
            "{{'eval_loss': 3.{0}, 'eval_runtime': 1.5, 'epoch': {1}.0}}",
        ),
    ],
)
def test_validation_lines_are_rows_of_their_own(tmp_path, forms):
    table = read_table(write(tmp_path, *forms))
    assert points(table, "val_loss") == VALIDATION
    assert points(table, "loss") == TRAINING
    assert not table.loss_remarks


@pytest.mark.parametrize("row", [RATED, UNRATED])
def test_a_line_with_no_step_takes_that_of_the_row_before(tmp_path, row):
    table = read_table(write(tmp_path, row, "val loss 3.{0}"))
    assert points(table, "val_loss") == VALIDATION
    assert "row before: 3, from line 2 on" in table.loss_remarks[0]
    assert not table.remarks


@pytest.mark.parametrize("row", [RATED, UNRATED])
@pytest.mark.parametrize(
    "line",
    [
        "[eval] step {1} | loss 3.{0}",
        "[eval] step {0}/500 | loss 3.{0}",
        "[eval] step {0} | aux loss 3.{0}",
        "val loss 3.{0}\nval loss 4.{0}",
    ],
)
def test_doubtful_lines_are_skipped_with_a_remark(tmp_path, row, line):
    table = read_table(write(tmp_path, row, line))
    assert points(table, "val_loss") == []
    assert points(table, "loss") == TRAINING
    assert "are skipped" in table.loss_remarks[0]


def test_another_metrics_name_is_no_label(tmp_path):
    table = read_table(write(tmp_path, "step {0} | val acc 0.5 | loss 2.{0} | lr 0.001"))
    assert points(table, "loss") == TRAINING


def test_evaluations_are_not_rows_that_lack_a_rate(tmp_path):
    path = write(tmp_path, RATED)
    path.write_text(path.read_text() + "".join(f"step {n} val loss 3\n" for n in range(40, 60)))
    log = read_log(path)
    assert (log.steps.tolist(), log.left_out) == ([10, 20, 30], {})
