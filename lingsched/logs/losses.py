"""Finds the loss in a log."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lingsched.errors import ConfigError
from lingsched.logs import columns, series
from lingsched.logs.table import Table
from lingsched.run import Run

_LOSS = re.compile(r"loss(?![a-z])")
# Numbers about the loss, such as fp16's `loss_scale`.
_NOT_A_LOSS = re.compile(
    r"loss.?(scale|weight|coef|factor|ppl)|(?<![a-z])(best|min|max|std)(?![a-z])"
)
# The name of the whole loss has no other words. `aux_loss` is only a part of it.
_PLAIN_WORDS = re.compile(
    r"loss|train(ing)?|val(id(ation)?)?|eval(uation)?|dev|test|lm|value|step|epoch|batch"
    r"|language|cross|entropy|nll|ce|[\W_]"
)
_LABELS = {"mode", "split", "phase", "stage"}
_TEST_SPLIT = re.compile(r"(?<![a-z])test(?![a-z])")


@dataclass(frozen=True)
class Losses:
    """One column of losses.

    Attributes:
        column: Its name in the log.
        steps: They increase.
        values: The loss at each. All are finite and above 0.
        remarks: What was assumed or left out.
    """

    column: str
    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    remarks: list[str]


def names(table: Table, *, validation: bool) -> list[str]:
    """The likeliest names for the whole validation loss, or training loss. There may be none."""
    plain = [name for name in _of_kind(table, validation=validation) if _is_plain(name)]
    plain = [name for name in plain if not _TEST_SPLIT.search(columns.metric(name))] or plain
    # Beside its `loss`, a Trainer logs one `train_loss`, and Lightning a mean for each epoch.
    most_rows = max((len(table.columns[name].rows) for name in plain), default=0)
    return [name for name in plain if len(table.columns[name].rows) == most_rows]


def partial_validation_names(table: Table) -> list[str]:
    """Names such as `eval_wiki_loss` or `val/aux_loss`, which only the user can judge."""
    return [name for name in _of_kind(table, validation=True) if not _is_plain(name)]


def _of_kind(table: Table, *, validation: bool) -> list[str]:
    found = []
    for name, column in table.columns.items():
        metric = columns.metric(name)
        is_loss = _LOSS.search(metric) and not _NOT_A_LOSS.search(metric)
        has_numbers = len(column.rows) > len(column.non_numbers())
        if is_loss and has_numbers and columns.is_evaluation(name) == validation:
            found.append(name)
    return found


def _is_plain(name: str) -> bool:
    return not _PLAIN_WORDS.sub("", columns.metric(name))


def refuse_diverged_training(table: Table) -> None:
    """Raises if the training loss ends in NaNs, though the evaluations may simply have stopped."""
    for name in names(table, validation=False):
        found = table.numbers(name)
        finite = np.flatnonzero(np.isfinite(found.values))
        if len(finite) < 2:
            continue
        # NaNs that only fill the rows of evaluations come in stretches of their usual length.
        if len(found.values) - 1 - finite[-1] > np.diff(finite).max():
            place = table.place(found.rows[finite[-1] + 1])
            problem = "is not finite from here to the end, so the run diverged. Leave it out"
            raise ConfigError(problem, name, place)


def named(table: Table, wanted: str) -> list[str]:
    """The column that the user has asked for."""
    found = columns.named(table.columns, wanted)
    if not found:
        raise columns.missing(table.columns, wanted, "loss", "--loss-column")
    return found


def read(table: Table, candidates: list[str], run: Run, step_column: str | None) -> Losses:
    """The losses in the one column of `candidates`, or in several that are all the same.

    Raises:
        ConfigError: The columns differ, or a loss is NaN, infinite, or not above 0.
    """
    name, *others = candidates
    _refuse_mixed(table, name)
    found = series.read(table, [name], run, step_column, "loss value")
    for other in others:
        twin = series.read(table, [other], run, step_column, "loss value")
        if not np.array_equal(found.values, twin.values, equal_nan=True):
            raise columns.several(candidates, "loss", "--loss-column")
    remarks = [*table.remarks, *table.loss_remarks, *found.notes.remarks]
    remarks += [
        f"{count:,} row(s) were left out: {why}" for why, count in found.notes.left_out.items()
    ]
    counts: NDArray[np.bool_] = np.ones(len(found.steps), bool)
    if columns.is_evaluation(name) and _nans_fill_gaps(found.values):
        counts = ~np.isnan(found.values)
        remarks.append(f"NaN in {name} is taken as a row with no evaluation")
    is_bad = counts & ~((found.values > 0) & np.isfinite(found.values))
    if is_bad.any():
        index = int(is_bad.argmax())
        raise ConfigError(
            _fault(found.values[index], found.steps[index]), name, table.place(found.rows[index])
        )
    return Losses(name, found.steps[counts], found.values[counts], remarks)


def _refuse_mixed(table: Table, name: str) -> None:
    """Some loggers have one name for both losses, and tell them apart by a word in the row."""
    rows = set(table.columns[name].rows.tolist())
    for label in _LABELS.intersection(table.columns):
        words = table.columns[label].non_numbers()
        if len({columns.is_evaluation(word) for row, word in words.items() if row in rows}) > 1:
            problem = f"holds both training and validation losses, as {label} says. Keep one kind"
            raise ConfigError(problem, name)


def _fault(value: float, step: int) -> str:
    if np.isfinite(value):
        return f"is {value:g} at step {step:,}, and must be above 0. Is it the right column?"
    return (
        f"is {value} at step {step:,}. If the run diverged, leave it out. "
        "If it recovered, remove those rows"
    )


def _nans_fill_gaps(values: NDArray[np.float64]) -> bool:
    """Whether the numbers come at regular intervals between NaNs, all the way to the end."""
    numbers = np.flatnonzero(~np.isnan(values))
    if len(numbers) < 3:
        return False
    usual = np.median(np.diff(numbers))
    longest = np.diff(numbers, append=len(values) - 1).max()
    return bool(usual > 1 and longest < 2 * usual)
