"""Reads CSV and its kin: a header, and then rows whose cells one character separates."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lingsched.errors import ConfigError
from lingsched.logs import cells, columns, records
from lingsched.logs.builder import TableBuilder
from lingsched.logs.records import Block
from lingsched.logs.table import Table

# A comment, unless it is a header as `numpy.savetxt` writes it; a blank row; Excel's hint.
_NO_ROW = re.compile(r'#(?!\s*step\b)|//|```|[\s,;|"]*$|sep=.$', re.IGNORECASE)
_DELIMITERS = "\t;,|"
_MAX_TITLE_LINES = 20
_ROWS_SAMPLED = 20
# One cell and the delimiter after it. The module `csv` will not do: its limit on a cell is global,
# it refuses NULs before Python 3.11, and it lets a torn row's open quote take in the rows below.
_CELL = r' *(?:"([^"]*(?:""[^"]*)*)" *|([^"{0}][^{0}]*|)){0}'
_MAX_BLOCKS_IN_ROW = 16


class Header(NamedTuple):
    """The line that names the columns.

    Attributes:
        number: The line's number.
        delimiter: What separates the cells. A space stands for any run of spaces.
        names: The cells.
        is_certain: Whether it names a step or an epoch, and a row below it fits.
    """

    number: int
    delimiter: str
    names: list[str]
    is_certain: bool


def find_header(sample: Block) -> Header | None:
    """The likeliest header below any titles: one that names a step, or that most lines fit."""
    filled = (each for each in records.lines([sample]) if not _NO_ROW.match(each[1]))
    top = list(itertools.islice(filled, _MAX_TITLE_LINES + 1 + _ROWS_SAMPLED))
    ranked = []
    for index, (number, line) in enumerate(top[: _MAX_TITLE_LINES + 1]):
        unquoted = re.sub(r'"[^"]*"', "", line)
        commonest = max(_DELIMITERS, key=unquoted.count)
        delimiter = commonest if commonest in unquoted else " "
        names = _names(_split(line.lstrip("#"), delimiter) or [])
        if not names or any(map(cells.bare_number, names)):
            continue
        below = top[index + 1 :][:_ROWS_SAMPLED]
        fits = [_fits(_split(row, delimiter), names, delimiter) for _, row in below]
        has_counter = any(map(columns.is_counter, names))
        is_certain = has_counter and any(fits[:2])
        is_usual = all(columns.is_counter(name) or columns.is_plain_rate(name) for name in names)
        is_named = is_usual or (has_counter and delimiter != " ")
        if is_certain or is_named or 2 * sum(fits) > len(fits):
            rank = is_certain, is_named, any(fits[:1]), -number
            ranked.append((rank, Header(number, delimiter, names, is_certain)))
    return max(ranked)[1] if ranked else None


def _fits(row: list[str] | None, names: list[str], delimiter: str) -> bool:
    if row is None or len(row) != len(names):
        return False
    # Two lines of prose may well have as many words.
    needed = len(row) // 2 + 1 if delimiter == " " else 1
    return sum(cells.bare_number(cell) is not None for cell in row) >= needed


def _names(row: list[str]) -> list[str]:
    return [cell.lstrip("#\ufeff").strip() for cell in row]


def _split(text: str, delimiter: str) -> list[str] | None:
    """The cells of a row, or None if a quote is left open."""
    text = text.strip() if delimiter == " " else text.rstrip("\n")
    if '"' not in text:
        return text.split(delimiter.strip(" ") or None)
    cell, row, position = re.compile(_CELL.format(re.escape(delimiter))), [], 0
    text += delimiter
    while position < len(text):
        if not (match := cell.match(text, position)):
            return None
        row.append(match[1].replace('""', '"') if match[1] else match[2] or "")
        position = match.end()
    return row


def read(blocks: Iterable[Block], header: Header, builder: TableBuilder) -> Table:
    """The table below the header. A header that comes again, as after a restart, is skipped."""
    # A spreadsheet may add columns with no name, and then leave their cells out.
    width = max((index + 1 for index, name in enumerate(header.names) if name), default=1)
    names = _distinct(header.names[:width])
    kept = builder.add_names(names)
    indexes = [names.index(name) for name in kept]
    separators = (header.delimiter * (width - 1) + "\n").encode()
    open_cell = None
    for block in _whole_rows(blocks, header):
        # The longest logs hold nothing but numbers, and take this fast path.
        expected = separators * block.text.count("\n")
        if block.text.endswith("\n") and (
            found := cells.parse_numbers(block.text.encode(), expected)
        ):
            builder.add_rectangle(block.first_line, names, *found)
            continue
        for number, text, row in _rows(block, header.delimiter, width):
            if row is None:
                builder.add_damaged(number, text, "has an open quote. Fix or remove the row")
            elif _is_header(row, header):
                if _names(row[:width]) != header.names[:width]:
                    problem = "has another header than the rows above. Split the file here"
                    raise ConfigError(problem, source=f"{builder.source}:{number}")
            elif len(row) < width or any(map(str.strip, row[width:])):
                problem = f"has {len(row)} cells, and the header {width}"
                hint = "Is there a comma in a number?" if len(row) > width else "Fix or remove it"
                builder.add_damaged(number, text, f"{problem}. {hint}")
            else:
                builder.add_row(number, kept, [row[index] for index in indexes])
                if not text.endswith("\n") and text.endswith(row[width - 1]):
                    open_cell = names[-1]
    return builder.undamaged_table(open_cell=open_cell)


def _is_header(row: list[str], header: Header) -> bool:
    """Whether the row has most of the header's names, and no number."""
    if not row or row[0][:1].isdigit():
        return False  # This settles it quickly for most rows.
    names = set(header.names) - {""}
    is_alike = 2 * len(names.intersection(_names(row))) > len(names)
    return is_alike and not any(map(cells.bare_number, row))


def _whole_rows(blocks: Iterable[Block], header: Header) -> Iterator[Block]:
    """The blocks below the header. Two are joined if a quoted cell may go on in the second."""
    blocks = iter(blocks)
    for first_line, text in blocks:
        if first_line <= header.number:
            above = header.number - first_line + 1
            below = text.split("\n", above)[above:]
            first_line, text = header.number + 1, "".join(below)
        is_open = '"' in text and text.count('"') % 2  # Searching is much faster than counting.
        for _, more in itertools.islice(blocks, _MAX_BLOCKS_IN_ROW if is_open else 0):
            text += more
            if text.count('"') % 2 == 0:
                break
        yield Block(first_line, text)


def _rows(block: Block, delimiter: str, width: int) -> Iterator[tuple[int, str, list[str] | None]]:
    """The number of each row's last line, its text and its cells."""
    lines = [line for _, line in records.lines([block])]
    start = 0
    while start < len(lines):
        end, text = start + 1, lines[start]
        if not _NO_ROW.match(text):
            row = _split(text, delimiter)
            if row is None:
                # A quoted cell may have line breaks. If that gives no whole row, it is torn.
                odd = (at for at in range(end, len(lines)) if lines[at].count('"') % 2)
                last = next(odd, start)
                whole = "".join(lines[start : last + 1])
                if len(joined := _split(whole, delimiter) or []) >= width:
                    end, text, row = last + 1, whole, joined
            yield block.first_line + end - 1, text, row
        start = end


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
