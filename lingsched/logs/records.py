"""One row of a log whose rows name their own cells, as JSON and console output do."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

Progress = Callable[[float], None]
"""Is told now and then the share of a log that has been read, from 0 to 1."""

_Item = TypeVar("_Item")
_ITEMS_BETWEEN_REPORTS = 50_000


class Record(NamedTuple):
    """A row.

    Attributes:
        line: Where it is in the file, from 1.
        cells: Each value as the text that was written, by its name. Two names are facts of the
            run: `total_steps` is its length, and `steps_per_epoch` an epoch's.
    """

    line: int
    cells: dict[str, str]


def reporting(items: Sequence[_Item], progress: Progress) -> Iterator[_Item]:
    """The items, while `progress` is told how many have gone by."""
    for start in range(0, len(items), _ITEMS_BETWEEN_REPORTS):
        progress(start / len(items))
        yield from items[start : start + _ITEMS_BETWEEN_REPORTS]


def leave_out_last_line(place: str, problem: str) -> None:
    """Warns of a line that its writer has not finished. `problem` follows the word `it`."""
    warnings.warn(f"{place}: the last line is left out: it {problem}", stacklevel=3)
