"""Finds the step, or else the epoch, of the rows that hold some column's values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lingsched.errors import ConfigError, brief
from lingsched.logs import columns
from lingsched.logs.notes import Notes
from lingsched.logs.table import Rows, Table

LARGEST = 2**53
"""From here on a float64 cannot hold every step."""


class Count(NamedTuple):
    """What numbers some rows.

    Attributes:
        name: The column.
        numbers: Its number in each row, or NaN where it has none.
        is_epochs: Whether they are epochs.
    """

    name: str
    numbers: NDArray[np.float64]
    is_epochs: bool


def candidates(table: Table, wanted: str | None) -> list[list[str]]:
    """The columns that may number the rows, in groups from the most likely. Epochs come last."""
    if wanted is not None:
        return [columns.named(table.columns, wanted)]
    return [*table.step_names, table.epoch_names]


def choose(table: Table, rows: Rows, value_name: str, wanted: str | None, notes: Notes) -> Count:
    """The likeliest numbering that these rows have.

    Args:
        table: The log.
        rows: Those that hold the values.
        value_name: The column of the values.
        wanted: The column that the user named, if any.
        notes: Is told if the step's name changes.

    Raises:
        ConfigError: There is no such column, or there are several, or one has a bad cell.
    """
    groups = candidates(table, wanted)
    chosen: Count | None = None
    for group in groups:
        for name in group:
            is_epochs = columns.counts_epochs(name, value_name)
            if chosen and chosen.name not in group and not np.isnan(chosen.numbers).any():
                return chosen
            if chosen and chosen.is_epochs != is_epochs:
                continue
            count = Count(name, table.values_at(name, rows), is_epochs)
            is_present = ~np.isnan(count.numbers)
            if chosen is None:
                _check(table, rows, count, value_name)
                chosen = count if is_present.any() else None
                continue
            shared = is_present & ~np.isnan(chosen.numbers)
            if chosen.name in group and (count.numbers != chosen.numbers)[shared].any():
                raise columns.several([chosen.name, name], "step", "--step-column")
            if is_present.any() and not shared.any():
                _check(table, rows, count, value_name)
                notes.remarks.append(f"rows that have no {chosen.name} are numbered by {name}")
                chosen = chosen._replace(numbers=np.fmax(chosen.numbers, count.numbers))
    if chosen is not None:
        return chosen
    if any(groups):
        raise ConfigError("has no rows with both a step and a rate")
    raise columns.missing(table.columns, wanted, "step", "--step-column")


def bad_step(table: Table, name: str, row: int, written: object) -> ConfigError:
    """The error for a cell that is no step."""
    problem = f"must be a whole number of steps with no separators, got {brief(written)}"
    return ConfigError(f"{problem}. Fix or remove the row", name, table.place(row))


def _check(table: Table, rows: Rows, count: Count, value_name: str) -> None:
    name, numbers = count.name, count.numbers
    words = table.columns[name].non_numbers()
    if words:
        bad_rows = np.intersect1d(list(words), rows)
        if len(bad_rows) > 0:
            raise bad_step(table, name, bad_rows[0], words[bad_rows[0]])
    is_bad = (numbers < 0) | (numbers >= LARGEST)
    if not count.is_epochs:
        is_bad |= np.floor(numbers) < numbers
        _check_separators(table, name, value_name)
    if is_bad.any():
        index = is_bad.argmax()
        raise bad_step(table, name, rows[index], float(numbers[index]))


def _check_separators(table: Table, name: str, value_name: str) -> None:
    """`1,000` would read as step 1, and so would `1.000` where a point separates thousands."""
    column, values = table.columns[name], table.columns[value_name]
    digits = column.digits()
    if digits is None:
        return
    has_three_decimals = (digits.last == -3) & ~digits.has_exponent & (column.values() < 1000)
    for index in np.flatnonzero(has_three_decimals & (column.values() >= 1))[:1]:
        row = column.rows[index]
        has_commas = any("," in text for text in values.written.values())
        if row in column.written or has_commas or (digits.last == 0).any():
            raise bad_step(table, name, row, column.texts()[row])
