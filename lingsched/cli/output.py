"""Prints results on stdout, as text, tables or JSON, and messages and progress on stderr."""

import contextlib
import dataclasses
import enum
import json
import math
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, TextIO, cast

WIDTH = 80

Alignment = Literal["left", "right"]

_TABLE_INDENT = "  "
_MIN_LAST_COLUMN_WIDTH = 16


class ExitCode(enum.IntEnum):
    """How a command ended."""

    OK = 0
    CHECK_FAILED = 1
    BAD_INPUT = 2
    INTERRUPTED = 130  # What a shell reports for Ctrl-C.


def escape(text: object) -> str:
    """Escapes control characters in text from a file, so that a terminal shows them."""
    return "".join(char if char.isprintable() else _escape_char(char) for char in str(text))


def _escape_char(char: str) -> str:
    return char.encode("unicode_escape").decode()


def print_text(text: str, indent: int = 0) -> None:
    """Prints a paragraph of the result, indented by that many spaces."""
    margin = " " * indent
    # Keep `--set` on one line with its value, so that both can be copied. `escape` leaves no NUL.
    text = re.sub(r"--set ('[^']*')?", lambda match: match[0].replace(" ", "\0"), escape(text))
    paragraph = textwrap.fill(
        text,
        WIDTH,
        initial_indent=margin,
        subsequent_indent=margin,
        break_on_hyphens=False,
        break_long_words=False,
    )
    print(paragraph.replace("\0", " "))


def describe_step(step: int, relative_to: int | None = None) -> str:
    """Returns `step 1,200` or, for a run whose length of `relative_to` is nominal, `1.2%`."""
    return f"step {step:,}" if relative_to is None else f"{round(100 * step / relative_to, 2):g}%"


def print_truncation_notice() -> None:
    """Prints the last line of a truncated list."""
    print_text("... --format json lists more", indent=2)


def print_note(text: str) -> None:
    """Prints a message on stderr, apart from the results."""
    print(f"lingsched: {escape(text)}", file=sys.stderr)


@contextlib.contextmanager
def progress(task: str) -> Iterator[Callable[[float], None]]:
    """Shows a progress bar on stderr, if that is a terminal, and erases it at the end.

    Yields:
        A function to call with the fraction of the task that is done, from 0 to 1.
    """
    if not sys.stderr.isatty():
        yield lambda fraction: None
        return
    # Imported here, so that a command that shows no bar starts sooner.
    from tqdm import tqdm
    from tqdm.contrib import DummyTqdmFile

    # The task comes last, since a narrow terminal cuts off the end of the line.
    layout = "{percentage:3.0f}%|{bar:20}| {desc}"
    with tqdm(desc=escape(task), total=1, bar_format=layout, file=sys.stderr, leave=False) as bar:

        def show(fraction: float) -> None:
            bar.n = fraction
            bar.refresh()

        # A warning in mid-task then gets a line of its own, above the bar.
        with contextlib.redirect_stderr(cast(TextIO, DummyTqdmFile(sys.stderr))):
            yield show


def print_table(
    rows: Iterable[Sequence[object]], align: Sequence[Alignment], headers: Sequence[str] = ()
) -> None:
    """Prints rows in columns. The last column wraps, to keep the table within `WIDTH`."""
    # Imported here, so that a command that prints no table starts sooner.
    from tabulate import tabulate

    cells = [[escape(cell) for cell in row] for row in rows]
    width = max(WIDTH - _start_of_last_column(cells, headers), _MIN_LAST_COLUMN_WIDTH)
    for row in cells:
        row[-1] = textwrap.fill(row[-1], width, break_long_words=False)
    text = tabulate(cells, headers, tablefmt="plain", disable_numparse=True, colalign=align)
    for line in text.splitlines():
        print(f"{_TABLE_INDENT}{line}".rstrip())


def _start_of_last_column(cells: Sequence[Sequence[str]], headers: Sequence[str]) -> int:
    """Returns the largest offset at which tabulate may put the last column."""
    rows = list(cells)
    padding = 2  # Between two columns.
    if headers:
        rows.append(headers)
        padding += 2  # A column is at least this much wider than its header.
    widths = [max(map(len, column)) + padding for column in zip(*rows, strict=True)]
    return len(_TABLE_INDENT) + sum(widths[:-1])


def print_json(data: object) -> None:
    """Prints strict JSON, in which a number that is not finite is `"nan"`, `"inf"` or `"-inf"`."""
    print(json.dumps(_jsonable(data), allow_nan=False))


def _jsonable(data: object) -> object:
    if isinstance(data, float):
        return data if math.isfinite(data) else str(data)
    if dataclasses.is_dataclass(data):
        return _jsonable(vars(data))
    if isinstance(data, dict):
        return {key: _jsonable(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_jsonable(item) for item in data]
    return data
