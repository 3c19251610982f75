"""A log as named columns, before anything is known of what they mean."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lingsched import limits
from lingsched.errors import ConfigError, brief
from lingsched.logs import cells, columns, digits
from lingsched.logs.digits import Digits

Rows = NDArray[np.intp]
"""Indexes of a table's rows, in increasing order."""

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Numbers(NamedTuple):
    """The numbers of a column. A row with a gap is absent, and a row with NaN is present."""

    rows: Rows
    values: Floats

    def at(self, chosen: NDArray[Any] | slice) -> "Numbers":
        """Some of them."""
        return Numbers(self.rows[chosen], self.values[chosen])


class Column:
    """The numbers under one name. It stores no gaps, so many rare names cost no more than one.

    Attributes:
        rows: The rows that have a cell.
        written: By row, the text of each cell that is not a bare number, such as `0,5` or a word.
    """

    def __init__(self, rows: ArrayLike, values: ArrayLike, digits: Digits | None = None) -> None:
        self.rows: Rows = np.asarray(rows, np.intp)
        self.written: dict[int, str] = {}
        self._values = np.asarray(values, np.float64)
        self._digits = digits

    @classmethod
    def of_texts(cls, rows: ArrayLike, texts: Sequence[str]) -> "Column":
        """Parses the cells of these rows, and leaves out the gaps."""
        # Most columns hold only bare numbers, and those are parsed with no loop in Python.
        lines = "\n".join([*texts, ""]).encode(errors="replace")
        if found := cells.parse_numbers(lines, b"\n" * len(texts)):
            return cls(rows, *found)
        is_filled = [not cells.is_gap(text) for text in texts]
        if not all(is_filled):
            filled = list(itertools.compress(texts, is_filled))
            return cls.of_texts(np.asarray(rows)[is_filled], filled)
        bare = [cells.bare_number(text) or "nan" for text in texts]
        column = cls(rows, list(map(float, bare)), digits.of_texts(bare))
        triples = zip(column.rows.tolist(), texts, bare, strict=True)
        column.written = {row: text for row, text, number in triples if text != number}
        return column

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> "Column":
        """One column from parts that were parsed from text, and whose rows follow each other."""
        of_parts = zip(*(part._digits for part in parts if part._digits), strict=True)
        column = cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part._values for part in parts]),
            Digits(*map(np.concatenate, of_parts)),
        )
        column.written = {row: text for part in parts for row, text in part.written.items()}
        return column

    def compact(self, others: Iterable["Column"]) -> "Column":
        """Frees memory: shares the rows of any of `others`, and holds a constant only once."""
        alike = (each.rows for each in others if np.array_equal(each.rows, self.rows))
        self.rows = next(alike, self.rows)
        self._values = _once_if_constant(self._values)
        self._digits = self._digits and Digits(*map(_once_if_constant, self._digits))
        return self

    def values(self) -> Floats:
        """The number in each cell, or NaN if it holds something else."""
        return self._values

    def digits(self) -> Digits | None:
        """How each number is written, or None if they were stored in binary."""
        return self._digits

    def non_numbers(self) -> Mapping[int, str]:
        """The text of each cell that is no number, by its row."""
        nans = self.rows[np.isnan(self._values)].tolist() if self.written else []
        texts = {row: self.written[row] for row in nans if row in self.written}
        return {row: text for row, text in texts.items() if cells.bare_number(text) is None}

    def texts(self) -> dict[int, str]:
        """The text of each cell by its row. A bare number has its digits, in Python's spelling."""
        assert self._digits is not None
        found = zip(self.rows.tolist(), self._values, self._digits.last.tolist(), strict=True)
        return {row: self.written.get(row) or f"{x:.{max(-last, 0)}f}" for row, x, last in found}

    def at(self, is_chosen: Mask, rows: Rows | None = None) -> "Column":
        """Some of the cells. If `rows` are given, the chosen cells move to those."""
        old_rows, values = take(self.rows, is_chosen), take(self._values, is_chosen)
        written_as = self._digits and Digits(*(take(each, is_chosen) for each in self._digits))
        part = Column(old_rows if rows is None else rows, values, written_as)
        if self.written:
            moves = zip(old_rows.tolist(), part.rows.tolist(), strict=True)
            part.written = {new: self.written[old] for old, new in moves if old in self.written}
        return part


def take(array: NDArray[Any], is_chosen: Mask) -> NDArray[Any]:
    """Returns `array[is_chosen]`, with no copy if that is all of it, or a broadcast constant."""
    count = np.count_nonzero(is_chosen)
    return array[:count] if count == len(array) or array.strides == (0,) else array[is_chosen]


def _once_if_constant(array: NDArray[Any]) -> NDArray[Any]:
    if len(array) > 1 and (array == array[0]).all():
        return np.broadcast_to(array[0], len(array))
    return array


def add_compactly(by_name: dict[str, Column], name: str, column: Column) -> None:
    """Adds a column. Those with the same rows are mostly neighbours, so few are compared."""
    by_name[name] = column.compact(itertools.islice(reversed(by_name.values()), 4))


@dataclass(frozen=True)
class Table:
    """The rows of a log in the order of writing, and what its reader knows of them.

    >>> table = Table("run.log", np.array([3, 4]), {"lr": Column.of_texts([0, 1], ["NaN", "NA"])})
    >>> table.numbers("lr").values.tolist(), table.place(0)
    ([nan], 'run.log:3')

    Attributes:
        source: The file or folder.
        places: The number of each row's line, or of its record.
        columns: By name. One that the reader was not asked to keep is here, but has no cells.
        counts_lines: Whether `places` are lines, and not records.
        left_out: By column and then by reason, the number of cells that the reader dropped.
        unusable: By column, why it is refused if it is chosen, such as `holds several runs`.
        remarks: What the reader noticed or assumed.
        loss_remarks: Such remarks as concern only the losses.
        open_cell: The column whose cell in the last row ends the file, and so may be cut off.
        stated_length: The run's number of updates, if the log says.
        has_ended: Whether the log says that the run is over.
        is_long: Whether each row holds one metric, so that no row has two columns of values.
        has_stray_rows: Whether a value with no step is to be expected, as in console output.
        decimals: The number of decimals that the tool is known to round to.
        logs_last_update: Whether the tool is known to log each epoch's last rate.
        is_rate_held: As in `Epochs`.
        doubts: By column, why it may not mean what its name suggests.
        units: By column, what its numbers must be multiplied by.
        skip_column: The column that counts the updates that were skipped.
        skips_are_totals: Whether it counts from the run's start, and not from the row before.
        stated_batch_size: The examples in the last update, if the log says.
        is_record: As in `Log`.
        unknown_start_column: One that has a cell where the step counts from a process's start.
    """

    source: str
    places: NDArray[np.int64]
    columns: Mapping[str, Column]
    counts_lines: bool = True
    left_out: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    unusable: Mapping[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    open_cell: str | None = None
    stated_length: int | None = None
    has_ended: bool = False
    is_long: bool = False
    has_stray_rows: bool = False
    decimals: int | None = None
    logs_last_update: bool = False
    is_rate_held: bool = False
    doubts: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, float] = field(default_factory=dict)
    skip_column: str | None = None
    skips_are_totals: bool = True
    stated_batch_size: int | None = None
    loss_remarks: tuple[str, ...] = ()
    is_record: bool = False
    unknown_start_column: str | None = None

    @classmethod
    def from_series(
        cls, source: str, series: Mapping[str, tuple[ArrayLike, ArrayLike]], **facts: Any
    ) -> "Table":
        """A table of binary numbers, with a row for each point and the column `step`.

        Args:
            source: The file or folder.
            series: By name, the steps and the values, in the order of writing.
            **facts: Other attributes, such as `left_out`, `unusable` and `remarks`.
        """
        by_name: dict[str, Column] = {}
        all_steps: list[Floats] = [np.empty(0)]
        places: list[NDArray[np.int64]] = [np.empty(0, np.int64)]
        count = 0
        for name, (steps, values) in series.items():
            all_steps.append(np.asarray(steps, np.float64))
            indexes = np.arange(len(all_steps[-1]))
            by_name[name] = Column(count + indexes, values)
            places.append(indexes + 1)
            count += len(indexes)
        by_name["step"] = Column(np.arange(count), np.concatenate(all_steps))
        place_of_row = np.concatenate(places)
        return cls(source, place_of_row, by_name, counts_lines=False, is_long=True, **facts)

    @cached_property
    def step_names(self) -> list[list[str]]:
        """The columns with a step's name, in groups from the likeliest. No group is empty."""
        return [group for group in columns.steps(self.columns) if group]

    @cached_property
    def epoch_names(self) -> list[str]:
        """The columns that are named as epochs."""
        return columns.epochs(self.columns)

    def __len__(self) -> int:
        return len(self.places)

    def select(self, is_kept: Mask) -> "Table":
        """The table with only some of its rows."""
        if is_kept.all():
            return self
        new_rows = np.cumsum(is_kept) - 1
        kept: dict[str, Column] = {}
        for name, column in self.columns.items():
            is_chosen = is_kept[column.rows]
            add_compactly(kept, name, column.at(is_chosen, new_rows[column.rows[is_chosen]]))
        open_cell = self.open_cell if is_kept[-1] else None
        return replace(self, places=self.places[is_kept], columns=kept, open_cell=open_cell)

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        joint = ":" if self.counts_lines else ", record "
        return f"{self.source}{joint}{self.places[row]}"

    def numbers(self, name: str) -> Numbers:
        """The numbers in a column.

        Raises:
            ConfigError: A cell is neither a number nor a gap, or the column is unusable.
        """
        if name in self.unusable:
            raise ConfigError(self.unusable[name], source=self.source)
        column = self.columns[name]
        non_numbers = column.non_numbers()
        if non_numbers:
            row, text = next(iter(non_numbers.items()))
            problem = f"must be a number, got {brief(text)}. Fix or remove the row"
            raise ConfigError(problem, name, self.place(row))
        return Numbers(column.rows, column.values())

    def values_at(self, name: str, rows: Rows) -> Floats:
        """A column's number in each of these rows, with NaN wherever it has none."""
        column = self.columns[name]
        if len(column.rows) == len(self):
            return column.values() if len(rows) == len(self) else column.values()[rows]
        if rows is column.rows:
            return column.values()
        if not len(column.rows):
            return np.full(len(rows), np.nan)
        indexes = np.searchsorted(column.rows, rows).clip(max=len(column.rows) - 1)
        return np.where(column.rows[indexes] == rows, column.values()[indexes], np.nan)

    def last_number(self, name: str) -> float | None:
        """The number in a column's last cell, if there is such a column and such a number."""
        if name not in self.columns or not len(self.columns[name].rows):
            return None
        number = float(self.columns[name].values()[-1])
        return number if math.isfinite(number) else None

    def constant(self, name: str) -> int | None:
        """The count that a column states last, unless it changes from row to row as a counter."""
        number = self.last_number(name)
        if number is None or number % 1 or not 0 < number < limits.LAST_STEP:
            return None
        values = self.columns[name].values()
        return int(number) if values[-2:][0] == number else None
