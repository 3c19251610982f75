"""Tells which kind of log a file is, and gives it to that kind's reader."""

import os

from lingsched import limits
from lingsched._io import files
from lingsched.errors import reading
from lingsched.logs import events
from lingsched.logs.records import Progress
from lingsched.logs.table import Table


def read_table(path: files.PathLike, progress: Progress = lambda _: None) -> Table:
    """Reads all the columns of a log."""
    source = os.fspath(path)
    with reading(source):
        if events.is_events(source):
            return events.read(source, progress)
        from lingsched.logs import console

        text = files.read_text(source, limits.LOG_BYTES)
        return Table.from_records(source, console.records(text, progress), has_stray_rows=True)
