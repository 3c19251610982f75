"""Reads TensorBoard's event files."""

from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any

from lingsched._io import event_files
from lingsched.errors import ConfigError, brief
from lingsched.logs.records import Progress
from lingsched.logs.table import Table


def is_events(path: str) -> bool:
    """Whether the path is an event file, or a folder that may hold some."""
    return Path(path).is_dir() or Path(path).match(event_files.PATTERN)


def read(path: str, progress: Progress) -> Table:
    """The scalars in an event file, or in all those under a folder, with a column for each tag."""
    top = Path(path)
    paths = sorted(top.rglob(event_files.PATTERN)) if top.is_dir() else [top]
    if not paths:
        raise ConfigError("is a folder with no TensorBoard event files. Name the log itself")
    points: dict[str, dict[Path, Any]] = defaultdict(lambda: defaultdict(lambda: array("d")))
    for index, file in enumerate(paths):

        def tell(share: float, done: int = index) -> None:
            progress((done + share) / len(paths))

        folder = file.parent
        try:
            for tag, step, value in event_files.EventFile(str(file), tell).poll()[1]:
                points[tag][folder].extend((step, value))
        except OSError as error:
            raise ConfigError(f"cannot be read: {error.strerror}", source=str(file)) from None
    series, unusable = {}, {}
    for tag, by_folder in points.items():
        numbers, *others = by_folder.values()
        series[tag] = numbers[::2], numbers[1::2]
        if others:
            unusable[tag] = f"holds several runs: {brief([*map(str, by_folder)])}. Name one"
    return Table.from_series(path, series, unusable=unusable)
