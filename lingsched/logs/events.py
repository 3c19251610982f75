"""Reads TensorBoard's event files."""

import contextlib
import fnmatch
import os
from array import array
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lingsched._io import event_files, files, storage
from lingsched.errors import ConfigError, brief
from lingsched.logs.notes import PURGED
from lingsched.logs.records import Progress
from lingsched.logs.table import Table


def is_events(path: str) -> bool:
    """Whether the path is an event file, or a folder that may hold some."""
    with _reading(path):
        return _is_event_file(path) or storage.store_for(path).is_folder(path)


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot be read: {files.describe_error(error)}", source=path) from None


def _is_event_file(path: str) -> bool:
    return fnmatch.fnmatch(os.path.basename(path), event_files.PATTERN)


def read(path: str, progress: Progress) -> Table:
    """The scalars in an event file, or in all those under a folder, with a column for each tag."""
    store, paths = storage.store_for(path), [path]
    with _reading(path):
        if store.is_folder(path):
            # An event file's name begins with the time at which it was made.
            paths = sorted(filter(_is_event_file, store.list_files(path)))
    if not paths:
        raise ConfigError("is a folder with no TensorBoard event files. Name the log itself")
    runs: dict[str, _Run] = defaultdict(_Run)
    for index, file in enumerate(paths):

        def tell(share: float, done: int = index) -> None:
            progress((done + share) / len(paths))

        with _reading(file):
            runs[os.path.dirname(file)].read(file, tell)
    remarks = tuple(remark for run in runs.values() for remark in run.remarks)
    folders: dict[str, list[str]] = defaultdict(list)
    for folder, run in runs.items():
        for tag in run.points:
            folders[tag].append(folder)
    if not folders:
        raise ConfigError(". ".join(["has no scalars", *remarks[:3], "Is it the right file?"]))
    series, left_out, unusable = {}, {}, {}
    for tag, (folder, *others) in folders.items():
        series[tag], left_out[tag] = runs[folder].survivors(tag)
        if others:
            unusable[tag] = f"holds several runs: {brief(folders[tag])}. Name one"
    return Table.from_series(path, series, left_out=left_out, unusable=unusable, remarks=remarks)


class _Run:
    """The event files of one folder.

    Attributes:
        points: By tag, three numbers for each point: its step, its value, and how many restarts
            came before it.
        restarts: The step of each `SessionLog.START`.
        remarks: What was damaged or unfinished.
    """

    def __init__(self) -> None:
        self.points: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self.restarts: list[int] = []
        self.remarks: list[str] = []
        self._lowest_ahead: NDArray[np.float64] | None = None

    def read(self, path: str, progress: Progress) -> None:
        """Adds a file, which must be later than those before it."""
        name = os.path.basename(path)
        damage: list[int] = []
        file = event_files.EventFile(
            path, progress, on_restart=self.restarts.append, on_damage=damage.append
        )
        for tag, step, value in file.poll()[1]:
            self.points[tag].extend((step, value, len(self.restarts)))
        if damage:
            places = "1 place," if len(damage) == 1 else f"{len(damage):,} places, the first"
            self.remarks.append(
                f"{name} is damaged in {places} at byte {damage[0]:,}: the records there "
                "fail their checksums and are left out"
            )
        if file.ends_in_mid_record:
            self.remarks.append(f"{name} ends in an unfinished record, which is left out")

    def survivors(self, tag: str) -> tuple[tuple[ArrayLike, ArrayLike], dict[str, int]]:
        """The steps and the values that count, and the number of others by the reason.

        As in TensorBoard, a restart purges every earlier point at its step or beyond.
        """
        steps, values, restarts_before = np.array(self.points[tag]).reshape(-1, 3).T
        if self._lowest_ahead is None:
            backwards = np.array([np.inf, *reversed(self.restarts)])
            self._lowest_ahead = np.minimum.accumulate(backwards)[::-1]
        bounds = self._lowest_ahead[restarts_before.astype(np.intp)]
        is_kept = steps < bounds
        purged_at, counts = np.unique(bounds[~is_kept], return_counts=True)
        left_out = {
            f"{PURGED} when the run was restarted at step {int(step):,}": int(count)
            for step, count in zip(purged_at, counts, strict=True)
        }
        return (steps[is_kept], values[is_kept]), left_out
