"""Reads MLflow's two stores: a file for each metric, and a SQLite database."""

import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path, PurePath

from lingsched.errors import ConfigError, brief
from lingsched.logs import records
from lingsched.logs.builder import TableBuilder
from lingsched.logs.records import Block
from lingsched.logs.table import Table

# The time in milliseconds, the value and the step.
_METRIC_LINE = re.compile(r"\s*\d{13}[ \t]+\S+[ \t]+\d+(?!\S)")
_CELL_COUNTS = range(3, 7)  # A model's file adds the run, and any file may add a dataset's two.

_SQLITE_MAGIC = b"SQLite format 3\0"


def is_metric_file(text: str) -> bool:
    """Whether the text begins as a file in a run's folder `metrics` does."""
    return bool(_METRIC_LINE.match(text))


def read_metric_file(blocks: Iterable[Block], builder: TableBuilder) -> Table:
    """The column `step`, and the values under the file's own name."""
    path = PurePath(builder.source)
    name = path.name if path.name != "step" else "value"
    open_cell = None
    for number, line in records.lines(blocks):
        row = line.split()
        if len(row) in _CELL_COUNTS and _METRIC_LINE.match(line):
            builder.add_row(number, ("step", name), (row[2], row[1]))
            open_cell = "step" if len(row) == 3 and not line.endswith("\n") else None
        elif row:
            problem = f"must hold a time, a value and a step, got {brief(line)}"
            builder.add_damaged(number, line, f"{problem}. Fix or remove it")
    table = builder.undamaged_table(open_cell=open_cell)
    if "metrics" in path.parts[-3:-1] or not len(table):
        return table
    # A copy can have any name, so that its name no longer says which metric it is.
    return replace(table, columns={**table.columns, "value": table.columns[name]})


def is_database(source: str) -> bool:
    """Whether it is a local SQLite file, with or without `#RUN` after its name."""
    path, _ = split_run(source)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def split_run(source: str) -> tuple[str, str]:
    """The path and the run in `mlflow.db#RUN`. The run is empty if `source` names none."""
    source = source.removeprefix("sqlite:///")  # As in MLflow's tracking URI.
    path, _, run = source.partition("#")
    return (source, "") if os.path.exists(source) else (path, run)


def read_database(source: str) -> Table:
    """The metrics of the store's only run, or of the one that follows `#` in `source`."""
    path, wanted = split_run(source)
    steps, values = defaultdict(list), defaultdict(list)
    query = (
        "SELECT key, step, value, is_nan FROM metrics WHERE run_uuid = ? ORDER BY timestamp, step"
    )
    try:
        with closing(
            sqlite3.connect(f"{Path(path).resolve().as_uri()}?mode=ro", uri=True)
        ) as store:
            for key, step, value, is_nan in store.execute(query, [_run_id(store, path, wanted)]):
                steps[key].append(int(step))
                values[key].append(float("nan" if is_nan else value))
    except ConfigError:
        raise
    except (sqlite3.Error, TypeError, ValueError) as error:
        raise ConfigError(f"cannot be read as MLflow's SQLite store: {error}") from None
    return Table.from_series(source, {key: (steps[key], values[key]) for key in steps})


def _run_id(store: sqlite3.Connection, path: str, wanted: str) -> str:
    """The run whose name or id is `wanted`, or the only one with metrics."""
    latest_first = "SELECT run_uuid FROM metrics GROUP BY run_uuid ORDER BY max(timestamp) DESC"
    names = {run: run for (run,) in store.execute(latest_first)}
    if store.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone():
        active = dict(
            store.execute("SELECT run_uuid, name FROM runs WHERE lifecycle_stage = 'active'")
        )
        names = {run: active[run] or run for run in names if run in active}
    found = [run for run, name in names.items() if wanted in ("", run, name)]
    if len(found) == 1:
        return str(found[0])
    if not names:
        raise ConfigError("is an MLflow store in which no run has logged a metric")
    problem = "several runs" if found else f"no run {brief(wanted)}"
    listed = brief([f"{names[run]} ({run})" for run in found or names])
    raise ConfigError(
        f"is an MLflow store with {problem}. Give a run's name or id, as in '{path}#RUN'. "
        f"From the latest, they are {listed}"
    )
