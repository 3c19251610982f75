"""Reads a log as it grows, at a cost for each poll that does not depend on its size."""

import os
from collections.abc import Collection

from lingsched._io import files, lines
from lingsched._io.tail import Tail
from lingsched.errors import error_source
from lingsched.logs import dialects, events, formats, mlflow, wandb_runs
from lingsched.logs.table import Table

_CHUNK_BYTES = 4 * 2**20
_CONTEXT_CHARACTERS = 2**15
_CONTEXT_POINTS = 200


class GrowingLog:
    """Gives a log's new rows as a table, together with enough old ones to read them by.

    How a row is read depends on others: the header, the usual layout, the longest number. So the
    new text is parsed after the first lines of the log and the latest ones before it. Such an
    excerpt can mislead, so a caller confirms a departure with `whole`.

    Args:
        path: A log that `read_table` takes. It need not exist yet.
        start: The number of bytes to ignore at the beginning of a text log.
    """

    def __init__(self, path: str, start: int = 0) -> None:
        self.path = os.path.expanduser(path)
        self._start = start
        self._tail = Tail(self.path, start=start)
        self._events = events.EventLog(self.path)
        self._excerpt = ""
        self._last_data = b""

    def poll(self) -> bool:
        """Reads what has been added, and returns whether anything may have been."""
        with files.reading(self.path):
            if mlflow.is_database(self.path) or wandb_runs.is_run(self.path):
                return True  # These can only be read whole.
            if events.is_events(self.path):
                return self._events.poll()
            return self._poll_text()

    def _poll_text(self) -> bool:
        is_rewritten, data = self._tail.poll(_CHUNK_BYTES)
        data = data or self._tail.read_more(1, _CHUNK_BYTES)
        # A progress bar ends its lines with CR.
        new = lines.consume(self._tail, data) or lines.consume(self._tail, data, end="\r")
        if is_rewritten:
            self._excerpt = ""
        head_end = self._excerpt.find("\n", _CONTEXT_CHARACTERS) + 1
        latest_start = self._excerpt.rfind("\n", 0, -_CONTEXT_CHARACTERS) + 1
        if new and 0 < head_end < latest_start:
            self._excerpt = self._excerpt[:head_end] + self._excerpt[latest_start:]
        self._excerpt += "".join(line.removesuffix("\r").replace("\r", "\n") + "\n" for line in new)
        # An unfinished line is returned at each poll, whether or not it has grown.
        has_grown, self._last_data = data != self._last_data, data
        return bool(new or (data and (is_rewritten or has_grown)))

    def recent(self, step_column: str | None, keep: Collection[str]) -> Table:
        """The rows of the last poll, and some earlier ones. The arguments are `read_table`'s."""
        with error_source(self.path):
            if self._events.has_files:
                return dialects.apply(self._events.table(_CONTEXT_POINTS))
            return formats.read_text(self.path, [self._excerpt], step_column, keep)

    def whole(self, step_column: str | None, keep: Collection[str]) -> Table:
        """All the rows. Later polls go on from the end."""
        while self.poll() and len(self._last_data) == _CHUNK_BYTES:
            pass
        if not self._start:
            return formats.read_table(self.path, step_column=step_column, keep=keep)
        with error_source(self.path):
            texts = files.stream_text(self.path, lambda _: None, self._start)
            return formats.read_text(self.path, texts, step_column, keep)
