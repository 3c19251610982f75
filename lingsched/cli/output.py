"""How results and messages are written."""

import contextlib
import dataclasses
import json
import math
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

WIDTH = 80


def plain(text: object) -> str:
    """Text from a file, with any control characters spelt out so that a terminal shows them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: str, indent: str = "") -> None:
    """Prints a paragraph of the result."""
    print(
        textwrap.fill(
            plain(text),
            WIDTH,
            initial_indent=indent,
            subsequent_indent=indent,
            break_on_hyphens=False,
        )
    )


def remark(text: str) -> None:
    """Prints a message, apart from the results."""
    print(f"lingsched: {plain(text)}", file=sys.stderr)


@contextlib.contextmanager
def progress(task: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that shows the share of a task that is done, on a terminal only."""
    is_shown = sys.stderr.isatty()

    def show(text: str) -> None:
        if is_shown:
            print(f"\r{text[-WIDTH + 1 :]:{WIDTH - 1}}\r", end="", file=sys.stderr, flush=True)

    try:
        yield lambda share: show(f"{plain(task)}: {share:.0%}")
    finally:
        show("")


def table(rows: Iterable[Sequence[object]], align: str, headers: Sequence[str] = ()) -> None:
    """Prints rows, aligned left or right by the `<` and `>` in `align`. The last column wraps."""
    from tabulate import tabulate

    cells = [[plain(cell) for cell in row] for row in rows]
    columns = list(zip(*cells, *([headers] if headers else []), strict=True))
    padding = 4 if headers else 2
    used = 2 + sum(max(map(len, column)) + padding for column in columns[:-1])
    for row in cells:
        row[-1] = "\n".join(textwrap.wrap(row[-1], max(WIDTH - used, 16)))
    sides = [{"<": "left", ">": "right"}[side] for side in align]
    text = tabulate(cells, headers, tablefmt="plain", disable_numparse=True, colalign=sides)
    print("\n".join(f"  {line}".rstrip() for line in text.splitlines()))


def print_json(data: Any) -> None:
    """Prints strict JSON, in which a number that is not finite is `"nan"`, `"inf"` or `"-inf"`."""
    print(json.dumps(_jsonable(data), allow_nan=False))


def _jsonable(data: Any) -> Any:
    if isinstance(data, float):
        return data if math.isfinite(data) else str(data)
    if dataclasses.is_dataclass(data):
        return _jsonable(vars(data))
    if isinstance(data, dict):
        return {key: _jsonable(value) for key, value in data.items()}
    return [_jsonable(item) for item in data] if isinstance(data, list | tuple) else data
