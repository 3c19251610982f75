"""Reads TensorBoard's event files."""

import fnmatch
import os
from array import array
from collections import Counter, defaultdict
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
    with files.reading(path):
        return _is_event_file(path) or storage.store_for(path).is_folder(path)


def _is_event_file(path: str) -> bool:
    return fnmatch.fnmatch(os.path.basename(path), event_files.PATTERN)


class EventLog:
    """The scalars in an event file, or in all those under a folder, which may still be growing."""

    def __init__(self, path: str, progress: Progress = lambda _: None) -> None:
        self._path = path
        self._progress = progress
        self._runs: dict[str, _Run] = defaultdict(_Run)

    @property
    def has_files(self) -> bool:
        """Whether a poll has found an event file."""
        return bool(self._runs)

    def poll(self) -> bool:
        """Reads what has been added, and returns whether that has any scalar."""
        store, paths = storage.store_for(self._path), [self._path]
        with files.reading(self._path):
            if store.is_folder(self._path):
                # An event file's name begins with the time at which it was made.
                paths = sorted(filter(_is_event_file, store.list_files(self._path)))
        if not paths:
            raise ConfigError(
                "is a folder with no TensorBoard event files. Name the log itself, such as a text "
                "file, mlflow.db or wandb/latest-run"
            )
        for run in self._runs.values():
            run.new_points.clear()
        for index, file in enumerate(paths):

            def tell(share: float, done: int = index) -> None:
                self._progress((done + share) / len(paths))

            with files.reading(file):
                self._runs[os.path.dirname(file)].read(file, tell)
        return any(run.new_points.total() for run in self._runs.values())

    def table(self, old_points: int | None = None) -> Table:
        """A column for each tag, with the last poll's points and at most so many earlier ones."""
        remarks = tuple(remark for run in self._runs.values() for remark in run.remarks())
        folders: dict[str, list[str]] = defaultdict(list)
        for folder, run in self._runs.items():
            for tag in run.points:
                folders[tag].append(folder)
        if not folders:
            raise ConfigError(". ".join(["has no scalars", *remarks[:3], "Is it the right file?"]))
        series, left_out, unusable = {}, {}, {}
        for tag, (folder, *others) in folders.items():
            series[tag], left_out[tag] = self._runs[folder].survivors(tag, old_points)
            if others:
                unusable[tag] = f"holds several runs: {brief(folders[tag])}. Name one"
        return Table.from_series(
            self._path, series, left_out=left_out, unusable=unusable, remarks=remarks
        )


class _Run:
    """The event files of one folder.

    Attributes:
        points: By tag, three numbers for each point: its step, its value, and how many restarts
            came before it.
        new_points: By tag, how many of them the last poll added.
        restarts: The step of each `SessionLog.START`.
    """

    def __init__(self) -> None:
        self.points: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self.new_points: Counter[str] = Counter()
        self.restarts: list[int] = []
        self._files: dict[str, event_files.EventFile] = {}
        self._damage: dict[str, list[int]] = defaultdict(list)
        self._lowest_ahead: NDArray[np.float64] = np.array([np.inf])

    def read(self, path: str, progress: Progress) -> None:
        """Adds what is new in a file, which must be later than those before it."""
        if path not in self._files:
            self._files[path] = event_files.EventFile(
                path, progress, on_restart=self.restarts.append, on_damage=self._damage[path].append
            )
        for tag, step, value in self._files[path].poll()[1]:
            self.points[tag].extend((step, value, len(self.restarts)))
            self.new_points[tag] += 1

    def remarks(self) -> Iterator[str]:
        """Says what is damaged or unfinished."""
        for path, file in self._files.items():
            name, damage = os.path.basename(path), self._damage[path]
            if damage:
                places = "1 place," if len(damage) == 1 else f"{len(damage):,} places, the first"
                yield (
                    f"{name} is damaged in {places} at byte {damage[0]:,}: the records there "
                    "fail their checksums and are left out"
                )
            if file.ends_in_mid_record:
                yield f"{name} ends in an unfinished record, which is left out"

    def survivors(
        self, tag: str, old_points: int | None
    ) -> tuple[tuple[ArrayLike, ArrayLike], dict[str, int]]:
        """The steps and the values that count, and the number of others by the reason.

        As in TensorBoard, a restart purges every earlier point at its step or beyond.
        """
        start = 0 if old_points is None else -3 * (old_points + self.new_points[tag])
        steps, values, restarts_before = np.array(self.points[tag][start:]).reshape(-1, 3).T
        if len(self._lowest_ahead) <= len(self.restarts):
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
