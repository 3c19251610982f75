"""A log as named columns, before anything is known of what they mean."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lingsched import limits
from lingsched.errors import ConfigError, brief
from lingsched.logs import cells, columns, digits
from lingsched.logs.digits import Digits
from lingsched.logs.records import Record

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


class Column(ABC):
    """The cells under one name. It stores no gaps, so many rare names cost no more than one.

    Attributes:
        rows: The rows that have a cell.
    """

    rows: Rows

    @abstractmethod
    def values(self) -> Floats:
        """The number in each cell, or NaN if it holds something else."""

    def digits(self) -> Digits | None:
        """How each number is written, or None if they were not stored as text."""
        return None

    def non_numbers(self) -> Mapping[int, str]:
        """The text of each cell that is no number, by its row."""
        return {}


class NumberColumn(Column):
    """Numbers that were stored in binary, and so have lost nothing to a format."""

    def __init__(self, rows: ArrayLike, values: ArrayLike) -> None:
        self.rows = np.asarray(rows, np.intp)
        self._values = np.asarray(values, np.float64)

    def values(self) -> Floats:
        """The numbers."""
        return self._values


class TextColumn(Column):
    """Cells as they were written. They are parsed when first asked for, since few ever are.

    Attributes:
        texts: The cell in each of `rows`.
    """

    def __init__(self, rows: Iterable[int], texts: Sequence[str]) -> None:
        is_filled = [not cells.is_gap(text) for text in texts]
        self.rows = np.fromiter(rows, np.intp)[np.array(is_filled, bool)]
        self.texts = [text for text, filled in zip(texts, is_filled, strict=True) if filled]

    def values(self) -> Floats:
        """The number in each cell, or NaN if it holds something else."""
        return self._values

    def digits(self) -> Digits:
        """How each number is written."""
        return digits.of_texts([text or "nan" for text in self._bare])

    def non_numbers(self) -> Mapping[int, str]:
        """The text of each cell that is no number, by its row."""
        indexes = (index for index, text in enumerate(self._bare) if text is None)
        return {int(self.rows[index]): self.texts[index] for index in indexes}

    @cached_property
    def _bare(self) -> list[str | None]:
        return [cells.bare_number(text) for text in self.texts]

    @cached_property
    def _values(self) -> Floats:
        return np.array([math.nan if text is None else float(text) for text in self._bare])


@dataclass(frozen=True)
class Table:
    """The rows of a log in the order of writing, and what its reader knows of them.

    >>> records = [Record(3, {"step": "1", "lr": "NaN"}), Record(4, {"step": "2", "lr": "NA"})]
    >>> table = Table.from_records("run.log", records)
    >>> table.numbers("lr").values.tolist(), table.place(0)
    ([nan], 'run.log:3')

    Attributes:
        source: The file or folder.
        places: The number of each row's line, or of its record.
        columns: By name.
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
    loss_remarks: tuple[str, ...] = ()

    @classmethod
    def from_records(cls, source: str, records: Iterable[Record], **facts: Any) -> "Table":
        """A table with a column for every name in any record. `facts` are other attributes."""
        places = []
        rows: dict[str, list[int]] = defaultdict(list)
        texts: dict[str, list[str]] = defaultdict(list)
        for row, record in enumerate(records):
            places.append(record.line)
            for name, text in record.cells.items():
                rows[name].append(row)
                texts[name].append(text)
        by_name = {name: TextColumn(rows[name], texts[name]) for name in rows}
        return cls(source, np.array(places, np.int64), by_name, **facts)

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
            by_name[name] = NumberColumn(count + indexes, values)
            places.append(indexes + 1)
            count += len(indexes)
        by_name["step"] = NumberColumn(np.arange(count), np.concatenate(all_steps))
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
            problem = f"must be a number, got {brief(text)}. Mend or remove the row"
            raise ConfigError(problem, name, self.place(row))
        return Numbers(column.rows, column.values())

    def values_at(self, name: str, rows: Rows) -> Floats:
        """A column's number in each of these rows, with NaN wherever it has none."""
        column = self.columns[name]
        if len(column.rows) == len(self):
            return column.values() if len(rows) == len(self) else column.values()[rows]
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
