"""Tells which kind of log a file is, and gives it to that kind's reader."""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator

from lingsched._io import files
from lingsched.errors import ConfigError, error_source
from lingsched.logs import (
    console,
    delimited,
    dialects,
    events,
    json_logs,
    mlflow,
    records,
    wandb_runs,
)
from lingsched.logs.builder import TableBuilder
from lingsched.logs.records import Block, Progress
from lingsched.logs.table import Table

_UNFINISHED_EXPONENT = re.compile(r"(?<![\w.])\d+([.,]\d*)?e[-+]?\Z", re.IGNORECASE)
# Fewer lines that read like rows of console output may be titles or stray sentences.
_MIN_CONSOLE_ROWS = 3


def read_table(
    path: files.PathLike,
    progress: Progress = lambda _: None,
    step_column: str | None = None,
    keep: Collection[str] = (),
) -> Table:
    r"""Reads a log in one pass, of whatever kind its content shows it to be.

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
        ConfigError: The file cannot be read, or most of its lines are no rows.
        ImportError: It is remote or holds events, and nothing that reads it is installed.
    """
    source = os.path.expanduser(path)
    with error_source(source):
        if mlflow.is_database(source):
            return dialects.apply(mlflow.read_database(source))
        if wandb_runs.is_run(source):
            return dialects.apply(wandb_runs.read(_builder(source, step_column, keep)))
        if events.is_events(source):
            log = events.EventLog(source, progress)
            log.poll()
            return dialects.apply(log.table())
        return read_text(source, files.stream_text(source, progress), step_column, keep)


def read_text(
    source: str, texts: Iterable[str], step_column: str | None, keep: Collection[str]
) -> Table:
    """As `read_table`, for the text of the file `source` in blocks of whole lines."""
    blocks = _blocks(source, texts)
    head = list(itertools.islice(blocks, 2))  # One long line may fill the first block.
    if not head:
        raise ConfigError("is empty")
    sample = Block(head[0].first_line, "".join(block.text for block in head))
    builder = _builder(source, step_column, keep)
    table = _read_format(sample, itertools.chain(head, blocks), builder, step_column)
    return dialects.apply(table, sample.text)


def _builder(source: str, step_column: str | None, keep: Collection[str]) -> TableBuilder:
    return TableBuilder(source, [*keep, step_column or "step"])


def _blocks(source: str, texts: Iterable[str]) -> Iterator[Block]:
    first_line = 1
    for text in texts:
        next_line = first_line + text.count("\n")
        if _UNFINISHED_EXPONENT.search(text[-100:]):
            records.leave_out_last_line(f"{source}:{next_line}", "ends in the middle of a number")
            text = text[: text.rfind("\n") + 1]
        if text and not text.isspace():
            yield Block(first_line, text)
        first_line = next_line


def _read_format(
    sample: Block, blocks: Iterator[Block], builder: TableBuilder, step_column: str | None
) -> Table:
    """The sample decides the format. Any text that has no other is console output."""
    if mlflow.is_metric_file(sample.text):
        return mlflow.read_metric_file(blocks, builder)
    if json_logs.is_document(sample.text):
        return json_logs.read_document(blocks, builder)
    others = json_logs.other_lines(sample.text)
    if others is not None and not console.has_rows(others, _MIN_CONSOLE_ROWS):
        return json_logs.read_lines(blocks, builder)
    header = delimited.find_header(sample)
    if header is None or (
        not header.is_certain and console.has_rows(sample.text, _MIN_CONSOLE_ROWS)
    ):
        return console.read(blocks, builder, step_column)
    return delimited.read(blocks, header, builder)
