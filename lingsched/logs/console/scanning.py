"""Reads the numbers in console output, in one pass.

Lines that differ only in their digits have their numbers at the same offsets. So each such shape
is parsed once, when it is first met, and from then on its numbers are simply cut out.
"""

import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lingsched.logs import columns
from lingsched.logs.builder import TableBuilder
from lingsched.logs.console import parsing
from lingsched.logs.records import Block
from lingsched.logs.table import Floats, Mask, Table

# Colours, and the backspaces with which Keras wipes its bar.
_CONTROLS = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]|\x08+")
_TO_SHAPE = str.maketrans("123456789", "000000000")
_MAX_CACHED_CHARACTERS = 2**23


class Layout(NamedTuple):
    """What lines of one kind have in common. The last four attributes are as in `parsing.Line`.

    Attributes:
        names: Those of the cells that are kept.
        has_values: Whether it has any cell but an epoch, kept or not.
        counters: The names of the counters.
        rates: The names of the cells that may hold a learning rate.
        ending: What shows a torn row: the character after the last rate, with `a` for a word's,
            and each counter's name as often as it occurs, since another row may be appended.
        has_garbled_rate: Whether a rate's name is followed by something other than a number.
        last_cell: The cell or the counter that ends the line, if one does.
    """

    names: tuple[str, ...]
    has_values: bool
    counters: tuple[str, ...]
    rates: tuple[str, ...]
    ending: tuple[str, ...]
    has_garbled_rate: bool
    last_cell: str | None
    role: str
    evaluation: str
    is_labelled: bool
    first_epoch: int | None


@dataclass
class Lines:
    """The lines that may matter, with a row for each.

    Attributes:
        table: Their cells, and their counters under names in brackets.
        layouts: The distinct layouts.
        layout_of: The index of each row's layout.
        examples: By role, the number and the text of the first line that has it.
        is_open: Whether the last row's line is unfinished.
    """

    table: Table
    layouts: list[Layout]
    layout_of: NDArray[np.intc]
    examples: dict[str, tuple[int, str]]
    is_open: bool

    def where(self, test: Callable[[Layout], object]) -> Mask:
        """Which rows have a layout that passes the test."""
        return np.array([bool(test(layout)) for layout in self.layouts], bool)[self.layout_of]

    def numbers(self, name: str) -> Floats:
        """A cell's number in each row, or NaN."""
        if name not in self.table.columns:
            return np.broadcast_to(np.nan, len(self.table))
        column = self.table.columns[name]
        numbers = np.full(len(self.table), np.nan)
        numbers[column.rows] = column.values()
        return numbers

    def counter(self, name: str) -> tuple[Floats, Floats]:
        """A counter's whole number and its total in each row, or NaN."""
        return whole(self.numbers(f"[{name}]")), self.numbers(f"[{name}] total")


def whole(numbers: Floats) -> Floats:
    """The numbers, with NaN for any that cannot be a count."""
    is_count = (np.floor(numbers) == numbers) & (numbers >= 0) & (numbers < 1e15)
    return numbers if (is_count | np.isnan(numbers)).all() else np.where(is_count, numbers, np.nan)


class _Cutter(NamedTuple):
    """Cuts the cells of one layout, which has this index, out of lines of one shape."""

    layout: int
    names: tuple[str, ...]
    cut: Callable[[str], Sequence[str]]


def scan(blocks: Iterable[Block], builder: TableBuilder, step_name: str | None) -> Lines:
    """Reads all the lines. `step_name` is the user's name for the step, in lower case."""
    layouts: dict[Layout, int] = {}
    layout_of = array("i")
    examples: dict[str, tuple[int, str]] = {}
    # By shape: the names that hold digits, with their offsets, and a cutter for each part.
    known: dict[str, tuple[list[tuple[str, int]], list[_Cutter]]] = {}

    def learn(number: int, line: str) -> tuple[list[tuple[str, int]], list[_Cutter]]:
        numbered_names, cutters = [], []
        for offset, text, found in parsing.parse(line, step_name):
            if layout := _layout(text, found, builder):
                examples.setdefault(layout.role, (number, text))
                index = layouts.setdefault(layout, len(layouts))
                cutters.append(_Cutter(index, *_cut_function(text, offset, found, layout)))
                places = [found.names[name] for name in layout.names if name in found.names]
                numbered_names += [
                    (text[at], offset + at.start) for at in places if re.search(r"\d", text[at])
                ]
        return numbered_names, cutters

    cached_characters, is_open = 0, False
    for first_line, block in blocks:
        text = _to_ascii(block)
        lines, shapes = text.split("\n"), text.translate(_TO_SHAPE).split("\n")
        for number, (line, shape) in enumerate(zip(lines, shapes, strict=True), first_line):
            entry = known.get(shape)
            # `lr0` and `lr1` have one shape.
            if entry is None or (entry[0] and not all(line.startswith(*at) for at in entry[0])):
                cached_characters += len(shape) + 100
                if cached_characters > _MAX_CACHED_CHARACTERS:
                    known, cached_characters = {}, 0
                entry = known[shape] = learn(number, line)
            for layout, names, cut in entry[1]:
                layout_of.append(layout)
                builder.add_row(number, names, cut(line))
            is_open = bool(entry[1])  # After a last line break comes an empty line.
    indexes = np.frombuffer(layout_of, np.intc)
    return Lines(builder.table(), list(layouts), indexes, examples, is_open)


def has_rows(sample: str, enough: int) -> bool:
    """Whether at least `enough` lines name a step or an epoch, and a value."""
    count = 0
    # One line of each shape decides for all of them, and a long table has few shapes.
    shapes = Counter(_to_ascii(sample).translate(_TO_SHAPE).split("\n"))
    for shape, repeats in shapes.items():
        for _, _, line in parsing.parse("" if shape.startswith(("#", "//")) else shape, None):
            if line.has_values and (line.counters or "epoch" in line.cells):
                count += repeats
        if count >= enough:
            return True
    return False


def _to_ascii(text: str) -> str:
    """The text without colours, with NUL for a bad byte and `?` for another character."""
    if "\x1b" in text or "\x08" in text:
        text = _CONTROLS.sub("", text)
    if text.isascii():
        return text
    # Text that went through a web page or a chat has other spaces, colons and minus signs.
    text = unicodedata.normalize("NFKC", text)
    for old, new in [("\u2212", "-"), ("\u03bc", "u"), ("\ufffd", "\0")]:
        text = text.replace(old, new)
    return text.encode("ascii", "replace").decode()


def _layout(text: str, line: parsing.Line, builder: TableBuilder) -> Layout | None:
    """The line's layout, or None if the line does not matter."""
    rates = tuple(name for name in line.cells if columns.RATE.search(name.lower()))
    places = line.cells.keys() & {"epoch", parsing.HEADING, "logging_steps"}
    if not (rates or places or line.counters or line.evaluation or line.role):
        return None
    follows = text[line.cells[rates[-1]].stop :].lstrip()[:1] if rates else ""
    ends = {at.stop: name for name, at in (line.cells | line.counters).items()}
    return Layout(
        builder.add_names(line.cells),
        line.has_values,
        tuple(line.counters),
        rates,
        ending=(
            re.sub(r"\w", "a", follows),
            *(name * text.lower().count(name) or name for name in line.counters),
        ),
        has_garbled_rate=not rates and bool(columns.RATE.search(text.lower())),
        last_cell=ends.get(len(text)),
        role=line.role,
        evaluation=line.evaluation,
        is_labelled=line.is_labelled,
        first_epoch=line.first_epoch,
    )


def _cut_function(
    text: str, offset: int, line: parsing.Line, layout: Layout
) -> tuple[tuple[str, ...], Callable[[str], Sequence[str]]]:
    """The names of a layout's columns, and a function that gives their cells in a whole line."""
    counts = {f"[{name}]": line.counters[name] for name in layout.counters}
    counts |= {f"[{name}] total": at for name, at in line.totals.items()}
    places = counts | {name: line.cells[name] for name in layout.names}
    slices = [slice(offset + at.start, offset + at.stop) for at in places.values()]
    # `itemgetter` is much faster, but gives a tuple only of two items or more.
    cut = itemgetter(*slices) if len(slices) > 1 else lambda line: [line[at] for at in slices]
    if not any("," in text[at] for at in counts.values()):
        return tuple(places), cut

    def without_separators(whole_line: str) -> list[str]:
        """In a counter, a comma separates thousands. In any other cell it is a decimal point."""
        found = cut(whole_line)
        return [*(cell.replace(",", "") for cell in found[: len(counts)]), *found[len(counts) :]]

    return tuple(places), without_separators
