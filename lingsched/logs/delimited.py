"""Reads CSV and its kin: a header, and then rows whose cells one character separates."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lingsched.errors import ConfigError
from lingsched.logs import cells, columns, plain_numbers, records
from lingsched.logs.records import Progress
from lingsched.logs.table import Table, TextColumn

# A comment, unless it is a header as `numpy.savetxt` writes it; a blank row; Excel's hint.
_NO_ROW = re.compile(r'#(?!\s*step\b)|//|```|[\s,;|"]*$|sep=.$', re.IGNORECASE)
_DELIMITERS = "\t;,|"
_LINES_OF_TITLES = 20


class _Line(NamedTuple):
    """A line near the top, split as if it were the header."""

    number: int
    start: int
    text: str
    delimiter: str
    cells: list[str]

    @property
    def has_numbers(self) -> bool:
        return any(cells.bare_number(cell) for cell in self.cells)


def has_sure_header(text: str) -> bool:
    """Whether a line near the top names a step, and the next one is a row that fits it."""
    top = _top_lines(text)
    header = _sure_header(top)
    return header is not None and _fits(header, top[top.index(header) + 1])


def has_any_header(text: str) -> bool:
    """Whether a line near the top could be the header of a table, even of a damaged one."""
    top = _top_lines(text)
    for line, below in itertools.zip_longest(top, top[1:]):
        if line.has_numbers:
            continue
        if _names_step_and_more(line) or all(map(_is_usual_name, line.cells)):
            return True
        if below and _fits(line, below):
            return True
    return not top


def _fits(header: _Line, below: _Line) -> bool:
    row = _split(below.text, header.delimiter)
    numbers = sum(cells.bare_number(cell) is not None for cell in row)
    # Two lines of prose may well have as many words.
    needed = len(row) // 2 + 1 if header.delimiter == " " else 1
    return len(row) == len(header.cells) and numbers >= needed


def _is_usual_name(name: str) -> bool:
    return columns.is_counter(name) or columns.is_plain_rate(name)


def read(source: str, text: str, progress: Progress) -> Table:
    """The table below any titles. A header that comes again, as after a restart, is skipped."""
    top = _top_lines(text)
    if not top:
        raise ConfigError("has nothing but comments and blank rows")
    header = _sure_header(top) or _likely_header(top)
    below = header.start + len(header.text) + 1
    plain = None
    if header.cells and header.text.count('"') % 2 == 0:  # An open quote takes in the next line.
        plain = plain_numbers.read(text, below, header.delimiter, len(header.cells), progress)
    if plain is None:
        table = _read_cell_by_cell(source, text, header, progress)
    else:
        names = _distinct(header.cells)
        places = np.arange(header.number + 1, header.number + 1 + len(plain[0].rows))
        open_cell = None if text.endswith("\n") else names[-1]
        table = Table(source, places, dict(zip(names, plain, strict=True)), open_cell=open_cell)
    # Ultralytics reads the optimizer's rates after the epoch, but before it sets the next one's.
    is_ultralytics = "lr/pg0" in table.columns and "epoch" in table.columns
    return replace(table, logs_last_update=is_ultralytics)


def _top_lines(text: str) -> list[_Line]:
    def filled() -> Iterator[_Line]:
        for number, match in enumerate(re.finditer(r"(?m)^.*", text), start=1):
            if not _NO_ROW.match(match[0]):
                delimiter = _delimiter(match[0])
                split = [_name(cell) for cell in _split(match[0], delimiter)]
                yield _Line(number, match.start(), match[0], delimiter, split)

    return list(itertools.islice(filled(), _LINES_OF_TITLES + 1))


def _delimiter(line: str) -> str:
    unquoted = re.sub(r'"[^"]*"', "", line)
    commonest = max(_DELIMITERS, key=unquoted.count)
    return commonest if commonest in unquoted else " "


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.lstrip("#").strip()
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return [line]  # The reading of the rows reports it, if this line is among them.


def _name(cell: str) -> str:
    return cell.lstrip("#").strip()


def _sure_header(top: list[_Line]) -> _Line | None:
    for line, below in itertools.pairwise(top):
        if line.has_numbers or not any(map(columns.is_counter, line.cells)):
            continue
        row = _split(below.text, line.delimiter)
        if len(row) == len(line.cells) and any(cells.bare_number(cell) for cell in row):
            return line
    return None


def _likely_header(top: list[_Line]) -> _Line:
    """Of the lines above the numbers, one that names a step, or else the last."""
    above = list(itertools.takewhile(lambda line: not line.has_numbers, top)) or top[:1]
    named = [line for line in top if not line.has_numbers and _names_step_and_more(line)]
    if named:
        return named[0]
    return above[-1] if len(above) < len(top) else top[0]


def _names_step_and_more(line: _Line) -> bool:
    return line.delimiter != " " and any(map(columns.is_counter, line.cells))


def _distinct(names: list[str]) -> list[str]:
    """The names, with the second `lr` as `lr (2)`."""
    seen: Counter[str] = Counter()
    distinct: dict[str, None] = {}
    for name in names:
        numbered = name
        while numbered in distinct:
            seen[name] += 1
            numbered = f"{name} ({seen[name] + 1})"
        distinct[numbered] = None
    return list(distinct)


def _read_cell_by_cell(source: str, text: str, header: _Line, progress: Progress) -> Table:
    lines = text[header.start :].split("\n")
    last_line = header.number + len(lines) - 1
    rows = _rows(source, lines, header, progress)
    names = [_name(cell) for cell in next(rows)[1]]
    # A spreadsheet may add columns with no name, and then leave their cells out.
    width = max((index + 1 for index, name in enumerate(names) if name), default=1)
    places: list[int] = []
    all_cells: list[str] = []
    for number, row in rows:
        if len(row) < width or any(row[len(names) :]):
            problem = f"has {len(row)} cells, and the header {len(names)}"
            if number == last_line and len(row) < width:
                records.leave_out_last_line(f"{source}:{number}", problem)
                continue
            hint = "Is there a comma in a number?" if len(row) > width else "Mend or remove the row"
            if row[0].startswith("<<<<<<<"):
                problem, hint = "marks a merge conflict", "Keep the rows of one side"
            raise ConfigError(f"{problem}. {hint}", source=f"{source}:{number}")
        if _name(row[0]) != names[0] or [*map(_name, row[:width])] != names[:width]:
            places.append(number)
            all_cells += row[:width]
    distinct = _distinct(names[:width])
    by_name = {
        name: TextColumn(range(len(places)), all_cells[index::width])
        for index, name in enumerate(distinct)
    }
    is_open = places[-1:] == [last_line] and text.endswith(all_cells[-1])
    open_cell = distinct[-1] if is_open else None
    return Table(source, np.array(places, np.int64), by_name, open_cell=open_cell)


def _rows(
    source: str, lines: list[str], header: _Line, progress: Progress
) -> Iterator[tuple[int, list[str]]]:
    """The cells of the header and of each row, with the number of the line that it ends on."""
    if header.delimiter == " ":
        lines = [line.strip() for line in [lines[0].lstrip("#"), *lines[1:]]]
    reader = csv.reader(
        records.reporting(lines, progress), delimiter=header.delimiter, skipinitialspace=True
    )
    first = 0
    try:
        for row in reader:
            if first == 0 or not _NO_ROW.match(lines[first]):
                yield header.number + reader.line_num - 1, row
            first = reader.line_num
    except csv.Error as error:
        place = f"{source}:{header.number + first}"
        raise ConfigError(f"is not CSV: {error}. Mend or remove the row", source=place) from None
