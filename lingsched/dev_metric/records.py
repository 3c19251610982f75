"""The `(step, metric)` records of an evaluation job: appending them, and reading what is new."""

import codecs
import os
import re
import sys
import threading
import warnings
from array import array
from bisect import bisect_left
from typing import BinaryIO

from lingsched import limits
from lingsched._io import event_files, files, storage
from lingsched.errors import brief

_LARGEST_STEP = 2**53
_WARNINGS_A_FILE = 20
_RECORD = re.compile(r'"?([^\s,;"]+)"?(?:\s*[,;]\s*|\s+)"?([^\s,;"]+)"?[,;\s]*')
_appending = threading.Lock()


class Records:
    """Records in order of their steps. A step that does not advance replaces those from it on.

    Attributes:
        rewrites: Goes up whenever records change other than by being added at the end.
    """

    def __init__(self) -> None:
        self.steps, self.metrics, self.rewrites = array("q"), array("d"), 0

    def add(self, step: int, metric: float) -> None:
        """Takes the next record of the file."""
        if self.steps and step <= self.steps[-1]:
            self.cut(bisect_left(self.steps, step))
        self.steps.append(step)
        self.metrics.append(metric)

    def cut(self, keep: int = 0) -> None:
        """Drops all but the first `keep` records."""
        del self.steps[keep:], self.metrics[keep:]
        self.rewrites += 1


class TextReader:
    """Follows a file of `step metric` lines. A last line that has no end yet is not counted."""

    def __init__(self, path: str) -> None:
        self._tail, self._records = storage.Tail(path, limits.LOG_BYTES), Records()
        self._line, self._in_header = 0, True
        self._warned: set[tuple[int, str]] = set()

    def read(self) -> Records:
        """All records. Raises `FileNotFoundError` if there is no file."""
        restarted, data = self._tail.poll()
        if restarted:
            self._records.cut()
            self._line, self._in_header = 0, True
        if data:
            codec = _codec(self._tail.head or data)
            whole = data[: _whole_lines(data, codec)]
            self._tail.consume(whole)
            for line in whole.decode(codec, "replace").split("\n")[:-1]:
                self._take(line.strip("\ufeff").strip())
        return self._records

    def _take(self, line: str) -> None:
        self._line += 1
        if record := parse_line(line):
            self._records.add(*record)
            self._in_header = False
            return
        is_heading = self._in_header and re.match(r'"?[A-Za-z_]', line)
        if is_heading or not line.strip(",;") or line.startswith("#"):
            return
        if (self._line, line) not in self._warned and len(self._warned) < _WARNINGS_A_FILE:
            self._warned.add((self._line, line))
            warnings.warn(
                f"{self._tail.path}:{self._line}: {brief(line)} is skipped. A record is a whole "
                "step and a metric with a decimal point, such as: 1000 2.5",
                stacklevel=2,
            )


def parse_line(line: str) -> tuple[int, float] | None:
    """The record on a line, or None."""
    match = _RECORD.fullmatch(line) if len(line) < 1000 else None
    try:
        step, metric = (float(match[1]), float(match[2])) if match else (-1.0, 0.0)
    except ValueError:
        return None
    return (int(step), metric) if is_step(step) else None


def is_step(number: float) -> bool:
    """Whether a record may have this step."""
    return 0 <= number <= _LARGEST_STEP and number % 1 == 0


class EventReader:
    """Follows one tag through all the event files in a folder, oldest first."""

    def __init__(self, folder: str, tag: str) -> None:
        self._folder, self._tag, self._records = folder, tag, Records()
        self._files: dict[str, tuple[event_files.EventFile, list[tuple[int, float]]]] = {}
        self._other_tags: set[str] = set()
        self._warned = self._interrupted = False

    def read(self) -> Records:
        """All records. Raises `FileNotFoundError` if there is no event file."""
        paths = sorted(storage.store_for(self._folder).glob(self._folder, event_files.PATTERN))
        if not paths:
            raise FileNotFoundError(self._folder)
        rebuild, self._interrupted = self._interrupted or paths != list(self._files), True
        self._files = {p: self._files.get(p) or (event_files.EventFile(p), []) for p in paths}
        for path, (file, points) in self._files.items():
            restarted, found = file.poll()
            known = 0 if restarted else len(points)
            del points[known:]
            for tag, step, value in found:
                if tag == self._tag and is_step(step):
                    points.append((step, value))
                self._other_tags.add(tag)
            new = points[known:]
            rebuild = rebuild or restarted or bool(new and path != paths[-1])
        if rebuild:
            self._records.cut()
            new = [point for _, points in self._files.values() for point in points]
        for point in new:
            self._records.add(*point)
        self._interrupted = False
        if self._other_tags and not self._records.steps and not self._warned:
            self._warned = True
            found_tags = brief(sorted(self._other_tags))
            warnings.warn(
                f"{self._folder} has no metric {self._tag!r} yet, only {found_tags}", stacklevel=2
            )
        return self._records


def append(path: str, step: int, metric: float) -> None:
    """Adds a record, in Lingvo's `1 10.000000` form unless that would lose digits.

    In a local file it is whole or absent, and on the disk when this returns. A remote file is
    rewritten, and so must have a single writer.
    """
    text = f"{metric:f}"
    line = f"{step} {text if float(text) == metric else repr(metric)}\n"
    store = storage.store_for(path)
    with _appending:
        if store is storage.LOCAL:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            with open(path, "a+b") as file:
                _append_locally(file, path, line)
            return
        try:
            old = store.read(path)
        except FileNotFoundError:
            old = b""
        codec = _codec(old)
        store.write(path, old[: _without_cut_line(old, codec, path)] + line.encode(codec))


def _append_locally(file: BinaryIO, path: str, line: str) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX)
    file.seek(0)
    codec = _codec(file.read(2))
    newline = "\n".encode(codec)
    file.seek(max(0, file.seek(0, os.SEEK_END) - len(newline)))
    if file.read() not in (b"", newline):
        file.seek(0)
        file.truncate(_without_cut_line(file.read(), codec, path))
    file.write(line.encode(codec))
    file.flush()
    os.fsync(file.fileno())


def _without_cut_line(data: bytes, codec: str, path: str) -> int:
    """The length to keep. Ending a line that a crash cut off would turn it into a record."""
    keep = _whole_lines(data, codec)
    if keep < len(data):
        cut = brief(data[keep:].decode(codec, "replace"))
        warnings.warn(f"{path}: the unfinished last line {cut} is removed", stacklevel=2)
    return keep


def _whole_lines(data: bytes, codec: str) -> int:
    newline = "\n".encode(codec)
    return len(data) - len(data.rpartition(newline)[2])


def _codec(head: bytes) -> str:
    """The file's encoding, by a name that writes no BOM."""
    codec = files.encoding_of(head)
    if codec == "utf-16":
        return "utf-16-be" if head.startswith(codecs.BOM_UTF16_BE) else "utf-16-le"
    return codec.removesuffix("-sig")
