"""Appends and incrementally reads the `(step, metric)` records of an evaluation job."""

import re
import warnings
from array import array
from bisect import bisect_left
from collections import defaultdict, deque

from lingsched import limits
from lingsched._io import event_files, lines, storage
from lingsched._io.tail import Tail
from lingsched.errors import ConfigError, brief, closest

MetricRecord = tuple[int, float]
"""A step, and the metric at that step."""

_StepsByTag = dict[str, deque[int]]

# Checkpoints store steps as float64, which represents every integer up to this one.
_MAX_STEP = 2**53
_MAX_WARNINGS_PER_FILE = 20
# After this many evaluations in a row that gave no record, it is clear that none will.
_MAX_MISSED_EVALUATIONS = 10
# No record is this long, so such a line is skipped without being parsed.
_MAX_LINE_LENGTH = 1000

# Two cells, either of which may be quoted, with white space, a comma or a semicolon between them.
_CELL = r'"?([^\s,;"]+)"?'
_RECORD = re.compile(rf"{_CELL}(?:\s*[,;]\s*|\s+){_CELL}[,;\s]*")
_HEADER = re.compile(r'"?[A-Za-z_]')
_RECORD_FORMAT = "A record is a whole step and a metric with a decimal point, such as: 1000 2.5"
_EVALUATION_TAG = re.compile(r"(?<![a-z])(e?val|valid|validation|evaluation|dev|test)(?![a-z])")


class Records:
    """Records in order of their steps.

    Attributes:
        steps: The steps, which increase.
        metrics: The metric at each of them.
        rewrites: A counter of the changes other than appending.
    """

    def __init__(self) -> None:
        self.steps = array("q")
        self.metrics = array("d")
        self.rewrites = 0

    def add(self, step: int, metric: float) -> None:
        """Adds the next record of the file.

        A step that does not advance means that the run was rolled back. Its record replaces those
        from that step on.
        """
        if self.steps and step <= self.steps[-1]:
            self.truncate(keep=bisect_left(self.steps, step))
        self.steps.append(step)
        self.metrics.append(metric)

    def truncate(self, keep: int = 0) -> None:
        """Drops all but the first `keep` records."""
        del self.steps[keep:]
        del self.metrics[keep:]
        self.rewrites += 1


def is_step(number: float) -> bool:
    """Returns whether a number is valid as the step of a record."""
    return 0 <= number <= _MAX_STEP and number % 1 == 0


def append(path: str, step: int, metric: float) -> None:
    """Adds a record to a file, in Lingvo's `1 10.000000` format unless that loses precision."""
    text = f"{metric:f}"
    if float(text) != metric:
        text = repr(metric)
    lines.append(path, f"{step} {text}")


def parse_line(line: str) -> MetricRecord | None:
    """Parses a line. Returns None if it is not a record."""
    if len(line) >= _MAX_LINE_LENGTH:
        return None
    cells = _RECORD.fullmatch(line)
    if cells is None:
        return None
    try:
        step = float(cells[1])  # Not `int`, since a step may be written as 3e9.
        metric = float(cells[2])
    except ValueError:
        return None
    if not is_step(step):
        return None
    return int(step), metric


class TextReader:
    """Tails a file of `step metric` lines. An unterminated last line is ignored."""

    def __init__(self, path: str) -> None:
        self._tail = Tail(path, limits.LOG_BYTES)
        self._records = Records()
        self._line_number = 0
        self._missed = 0  # The lines since the last record that have a number, but are no record.
        # Kept when the file is read again, so that each bad line warns once.
        self._warned_lines: set[tuple[int, str]] = set()

    def read(self) -> Records:
        """Returns all records. Raises `FileNotFoundError` if there is no file."""
        restarted, data = self._tail.poll()
        if restarted:
            self._records.truncate()
            self._line_number = 0
            self._missed = 0
        if data:
            for line in lines.consume(self._tail, data):
                self._add_line(line.strip())
        if self._missed >= _MAX_MISSED_EVALUATIONS:
            raise ConfigError(
                f"ends in {self._missed} lines that are not records. {_RECORD_FORMAT}. Correct "
                "them, or begin each with #",
                source=self._tail.path,
            )
        return self._records

    def _add_line(self, line: str) -> None:
        self._line_number += 1
        record = parse_line(line)
        if record is not None:
            self._records.add(*record)
            self._missed = 0
            return
        is_blank = not line.strip(",;")  # A spreadsheet writes an empty row as its separators.
        if is_blank or line.startswith("#") or line.endswith(lines.UNFINISHED_MARK):
            return
        if any(character.isdigit() for character in line):
            self._missed += 1
        is_header = not self._records.steps and _HEADER.match(line)
        if not is_header:
            self._warn_invalid_line(line)

    def _warn_invalid_line(self, line: str) -> None:
        key = (self._line_number, line)
        if key in self._warned_lines or len(self._warned_lines) >= _MAX_WARNINGS_PER_FILE:
            return
        self._warned_lines.add(key)
        warnings.warn(
            f"{self._tail.path}:{self._line_number}: {brief(line)} is skipped. {_RECORD_FORMAT}",
            stacklevel=2,
        )


class _TagReader:
    """Tails one tag in one event file.

    Attributes:
        found: The tag's records so far, in the order in which they were written.
    """

    def __init__(self, path: str, tag: str) -> None:
        self._file = event_files.EventFile(path)
        self._tag = tag
        self.found: list[MetricRecord] = []

    def poll(self, latest_steps: _StepsByTag) -> tuple[bool, list[MetricRecord]]:
        """Returns whether the file was reread, and the new records. Updates `latest_steps`."""
        restarted, points = self._file.poll()
        if restarted:
            self.found.clear()
        old_count = len(self.found)
        for tag, step, value in points:
            if step not in latest_steps[tag]:
                latest_steps[tag].append(step)
            if tag == self._tag and is_step(step):
                self.found.append((step, value))
        return restarted, self.found[old_count:]


class EventReader:
    """Tails one tag across all the event files in a folder, oldest first.

    Args:
        folder: A path or URL.
        tag: The metric.
        window: Up to this step the tag may be missing, since it may be written less often.
    """

    def __init__(self, folder: str, tag: str, window: float) -> None:
        self._window = window
        self._folder = folder
        self._tag = tag
        self._records = Records()
        self._files: dict[str, _TagReader] = {}
        self._latest_steps: _StepsByTag = defaultdict(lambda: deque(maxlen=_MAX_MISSED_EVALUATIONS))
        self._has_warned = False
        self._last_read_failed = False

    def read(self) -> Records:
        """Returns all records. Raises `FileNotFoundError` if there is no event file."""
        # An event file's name begins with the time at which it was made.
        paths = sorted(storage.store_for(self._folder).glob(self._folder, event_files.PATTERN))
        if not paths:
            raise FileNotFoundError(self._folder)
        # A read that failed partway has consumed records without adding them here.
        must_rebuild = self._last_read_failed or paths != list(self._files)
        self._last_read_failed = True  # Until it has succeeded.
        self._files = {path: self._files.get(path) or _TagReader(path, self._tag) for path in paths}
        new: list[MetricRecord] = []
        for path, file in self._files.items():
            restarted, new = file.poll(self._latest_steps)
            # Only new records in the last file can be appended.
            if restarted or (new and path != paths[-1]):
                must_rebuild = True
        if must_rebuild:
            self._records.truncate()
            new = [record for file in self._files.values() for record in file.found]
        for record in new:
            self._records.add(*record)
        self._last_read_failed = False
        if self._latest_steps and not self._records.steps:
            self._report_missing_tag()
        return self._records

    def _report_missing_tag(self) -> None:
        """Raises if evaluations keep coming without the tag. Warns if it may still come."""
        for tag, steps in self._latest_steps.items():
            if len(steps) < _MAX_MISSED_EVALUATIONS or steps[-1] <= self._window:
                continue
            # A trainer may write to the same folder, long before the first evaluation.
            if _EVALUATION_TAG.search(tag.lower()) or closest(self._tag, [tag], similarity=0.8):
                likely = closest(self._tag, self._latest_steps) or tag
                raise ConfigError(
                    f"has evaluations up to step {steps[-1]:,}, but no tag {self._tag!r}. Set "
                    f"metric_history.metric to one of its tags, such as {likely!r}",
                    source=self._folder,
                )
        if not self._has_warned:
            self._has_warned = True
            others = brief(sorted(self._latest_steps))
            message = f"{self._folder} has no metric {self._tag!r} yet, only {others}"
            warnings.warn(message, stacklevel=2)
