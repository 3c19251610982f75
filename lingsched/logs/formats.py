"""Tells which kind of log a file is, and gives it to that kind's reader."""

import os
import re
from collections.abc import Collection
from dataclasses import replace

from lingsched import limits
from lingsched._io import files
from lingsched.errors import ConfigError, error_source
from lingsched.logs import columns, console, delimited, events, json_logs, mlflow, records
from lingsched.logs.records import Progress
from lingsched.logs.table import Table

_UNFINISHED_EXPONENT = re.compile(r"(?<![\w.])\d+([.,]\d*)?e[-+]?\Z", re.IGNORECASE)
_UNFINISHED_UTF_8 = re.compile(rb"([\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
_NO_ROWS = (
    "has no line with both a step and a rate, such as `step 10 lr 0.001`. "
    "Print those, or give the run's event files or trainer_state.json"
)


def read_table(
    path: files.PathLike,
    progress: Progress = lambda _: None,
    step_column: str | None = None,
    keep: Collection[str] = (),
) -> Table:
    r"""Reads all the columns of a log, of whatever kind its content shows it to be.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "log.csv")
    ...     _ = path.write_text("step,loss\n10,2.5\n20,\n30,2.1\n")
    ...     table = read_table(path)
    >>> list(table.columns), table.numbers("loss").rows.tolist()
    (['step', 'loss'], [0, 2])

    Args:
        path: A file, or a folder with the event files of one run. Either may be a URL.
        progress: Called now and then with the share that has been read, from 0 to 1.
        step_column: The user's name for the step. In console output it decides which lines count.
        keep: The columns that are needed besides steps, epochs, rates, losses and facts of the run.

    Raises:
        ConfigError: The file cannot be read, or has a line that its format does not allow.
        ImportError: It is remote or holds events, and nothing that reads it is installed.
    """
    source = os.path.expanduser(path)
    with error_source(source):
        if events.is_events(source):
            return events.read(source, progress)
        text = _without_unfinished_number(source, _read_text(source))
        if not text or text.isspace():
            raise ConfigError("is empty")
        return _with_facts_of_the_run(mlflow.by_key(_parse(source, text, progress, step_column)))


def _read_text(source: str) -> str:
    data = files.read_bytes(source, limits.LOG_BYTES)
    # A log that is growing can end inside a character, such as a block of a progress bar.
    unfinished = _UNFINISHED_UTF_8.search(data[-3:])
    if unfinished and b"\0" not in data[:4]:
        data = data[: -len(unfinished[0])]
    return files.decode(data, source)


def _without_unfinished_number(source: str, text: str) -> str:
    if not _UNFINISHED_EXPONENT.search(text[-100:]):
        return text
    line = text.count("\n") + 1
    records.leave_out_last_line(f"{source}:{line}", "ends in the middle of a number")
    return text[: text.rfind("\n") + 1]


def _parse(source: str, text: str, progress: Progress, step_column: str | None) -> Table:
    if mlflow.is_metric_file(text):
        return mlflow.read_metric_file(source, text, progress)
    if json_logs.looks_like_json(text):
        try:
            return json_logs.read(source, text, progress)
        except json_logs.OtherTextError:
            if not console.is_console(text):
                raise
    elif delimited.has_sure_header(text):
        return delimited.read(source, text, progress)
    elif not console.is_console(text):
        if delimited.has_any_header(text):
            return delimited.read(source, text, progress)
        if not console.shows_rates(text):
            return _read_unlikely_table(source, text, progress)
    return _read_console(source, text, progress, step_column)


def _read_unlikely_table(source: str, text: str, progress: Progress) -> Table:
    try:
        return delimited.read(source, text, progress)
    except ConfigError as error:
        raise ConfigError(f"is no table with a header, and {_NO_ROWS}") from error


def _read_console(source: str, text: str, progress: Progress, step_column: str | None) -> Table:
    remarks: list[str] = []
    loss_remarks: list[str] = []
    found = list(console.records(text, progress, remarks.append, step_column, loss_remarks.append))
    if not found:
        raise ConfigError(_NO_ROWS)
    open_cell = None
    if found[-1].line > text.count("\n"):
        last = found[-1].cells
        at_the_end = [name for name, cell in last.items() if cell and text.endswith(cell)]
        open_cell = max(at_the_end, key=lambda name: len(last[name]), default=None)
    return Table.from_records(
        source,
        found,
        remarks=tuple(remarks),
        loss_remarks=tuple(loss_remarks),
        open_cell=open_cell,
        has_stray_rows=True,
    )


def _with_facts_of_the_run(table: Table) -> Table:
    """Adds what transformers and its kin say in columns, whichever format they are saved in."""
    length = table.stated_length or table.constant("total_steps")
    has_ended = table.has_ended
    if length and table.last_number("current_steps") == length:
        has_ended = True
    if table.last_number("train_runtime") is not None:
        # A Trainer logs this when it stops. Any rate after it is of a run that was resumed.
        summary = table.columns["train_runtime"].rows[-1]
        rates = [column for name, column in table.columns.items() if columns.is_plain_rate(name)]
        has_ended |= all(column.rows.max(initial=0) <= summary for column in rates)
    return replace(table, stated_length=length, has_ended=has_ended)
