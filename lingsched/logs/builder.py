"""Collects the rows of a log as it is streamed, and keeps only the columns that are needed."""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from lingsched import limits
from lingsched.errors import ConfigError
from lingsched.logs import cells, columns, records
from lingsched.logs.digits import Digits
from lingsched.logs.notes import DAMAGED
from lingsched.logs.table import Column, Floats, Table, add_compactly

# It errs on the side of keeping: which of these columns are used is decided later.
_NEEDED = (
    r"step|iter|update|epoch|batch|lr|learning.?rate|loss(?!.scale)|skip|smooth|eval|val|test|dev"
    r"|run|key|metric|tag|mode|split|phase|stage|record|\bwd$"
)
_ROWS_PARSED_AT_ONCE = 5000
_MAX_NAMES_LISTED = 1000


class TableBuilder:
    """Takes a log's rows one by one, or many at a time by column.

    Args:
        source: The file.
        keep: The names that are needed besides steps, epochs, rates, losses and facts of the run.
    """

    def __init__(self, source: str, keep: Collection[str] = ()) -> None:
        self.source = source
        # `lr[1]` is an entry of the list in `lr`, and a log may put a prefix before any name.
        wanted = [re.escape(name.strip().partition("[")[0]).replace("_", ".") for name in keep]
        self._kept = re.compile("|".join([_NEEDED, *wanted]), re.IGNORECASE)
        self._places = array("q")
        self._parts: dict[str, list[Column]] = {}
        # For each run of rows that have the same names: its first row, the names, and the cells.
        # One flat list for a run costs the garbage collector far less than a list for each row.
        self._unparsed: list[tuple[int, tuple[str, ...], list[str]]] = []
        self._damaged_lines = 0
        self._first_damage: ConfigError | None = None

    def __len__(self) -> int:
        return len(self._places)

    def add_names(self, names: Collection[str]) -> tuple[str, ...]:
        """Notes the names of some columns, so that an error can list them. Returns those kept."""
        for name in names:
            if self._kept.search(name) or len(self._parts) < _MAX_NAMES_LISTED:
                self._parts.setdefault(name, [])
        return tuple(filter(self._kept.search, names))

    def add_row(self, place: int, names: tuple[str, ...], texts: Iterable[str]) -> None:
        """Adds one row, with the text of the cell under each name."""
        row = len(self._places)
        if row % _ROWS_PARSED_AT_ONCE == 0:
            self._parse()
        if not self._unparsed or self._unparsed[-1][1] != names:
            self._unparsed.append((row, names, []))
        self._unparsed[-1][2].extend(texts)
        self._places.append(place)

    def add_rectangle(self, first: int, names: list[str], values: Floats, digits: Digits) -> None:
        """Adds consecutive lines from the line `first`. Each has a number for every name."""
        self._parse()
        offsets = np.arange(len(values) // len(names), dtype=np.int64)
        rows = len(self) + offsets
        self._places.frombytes((first + offsets).tobytes())
        for index, name in enumerate(names):
            if self._kept.search(name):
                chosen = offsets * len(names) + index
                self._parts[name].append(Column(rows, values[chosen], digits.at(chosen)))

    def add_damaged(self, number: int, line: str, problem: str) -> None:
        """Leaves out a line that is no row. `problem` follows the word `it`."""
        place = f"{self.source}:{number}"
        if not line.endswith("\n"):
            records.leave_out_last_line(place, problem.partition(". ")[0])
            return
        self._damaged_lines += 1
        self._first_damage = self._first_damage or ConfigError(problem, source=place)

    def _parse(self) -> None:
        fix = "Log less often, or keep every tenth line"
        limits.check_limit(len(self), limits.LOG_ROWS, "rows", fix)
        rows: dict[str, list[int]] = defaultdict(list)
        texts: dict[str, list[str]] = defaultdict(list)
        for first, names, found in self._unparsed:
            for index, name in enumerate(names):
                rows[name] += range(first, first + len(found) // len(names))
                texts[name] += found[index :: len(names)]
        parts: dict[str, Column] = {}
        for name in rows:
            add_compactly(parts, name, Column.of_texts(rows[name], texts[name]))
            self._parts.setdefault(name, []).append(parts[name])
        self._unparsed.clear()

    def table(self, **facts: Any) -> Table:
        """The rows as they were added. `facts` are other attributes of the table."""
        self._parse()
        by_name: dict[str, Column] = {}
        for name in list(self._parts):
            column = Column.joined(self._parts.pop(name) or [Column.of_texts([], [])])
            add_compactly(by_name, name, column)
        return Table(self.source, np.frombuffer(self._places, np.int64), by_name, **facts)

    def undamaged_table(self, **facts: Any) -> Table:
        """As `table`, without the lines that have a word where the others have a number.

        Raises:
            ConfigError: Damaged lines are no minority, so the log may have been misread.
        """
        table = self.table(**facts)
        if self._first_damage and self._damaged_lines >= len(table):
            raise self._first_damage
        is_intact = np.ones(len(table), bool)
        counts = dict.fromkeys(table.columns, self._damaged_lines)
        by_name = dict(table.columns)
        for name, column in table.columns.items():
            words = [row for row, text in column.non_numbers().items() if not cells.is_list(text)]
            if not words or 2 * len(words) >= len(column.rows):
                continue
            if columns.is_counter(name):
                is_intact[words] = False  # No cell of the row has a place.
            else:
                by_name[name] = column.at(~np.isin(column.rows, words))
                counts[name] += len(words)
        left_out = {name: dict(table.left_out.get(name, {})) for name in by_name}
        for name, column in by_name.items():
            if count := counts[name] + np.count_nonzero(~is_intact[column.rows]):
                left_out[name][DAMAGED] = int(count)
        return replace(table, columns=by_name, left_out=left_out).select(is_intact)
