"""Reads MLflow's two forms: a file for each metric, and a long table with a row for each value."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from lingsched.errors import ConfigError, brief
from lingsched.logs import records
from lingsched.logs.builder import TableBuilder
from lingsched.logs.records import Block
from lingsched.logs.table import Table

# The time in milliseconds, the value and the step.
_METRIC_LINE = re.compile(r"\s*\d{13}[ \t]+\S+[ \t]+\d+(?!\S)")
_CELLS_WITH_A_DATASET = 5

_KEYS = ("key", "metric", "metric_key", "metric_name", "tag")
_RUNS = ("run_id", "run_uuid", "run id", "run")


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
        if len(row) in (3, _CELLS_WITH_A_DATASET) and _METRIC_LINE.match(line):
            builder.add_row(number, [("step", row[2]), (name, row[1])])
            open_cell = "step" if len(row) == 3 and not line.endswith("\n") else None
        elif row:
            problem = f"must hold a time, a value and a step, got {brief(line)}"
            builder.add_damaged(number, line, f"{problem}. Mend or remove it")
    table = builder.undamaged_table(open_cell=open_cell)
    if "metrics" in path.parts[-3:-1] or not len(table):
        return table
    # A copy can have any name, so that its name no longer says which metric it is.
    return replace(table, columns={**table.columns, "value": table.columns[name]})


def by_key(table: Table) -> Table:
    """Gives each key of a long table its own column. Any other table comes back as it is."""
    names = {name.lower(): name for name in table.columns}
    key_name = next((names[name] for name in _KEYS if name in names), None)
    if key_name is None or "value" not in names:
        return table
    keys, values = table.columns[key_name], table.columns[names["value"]]
    if not keys.written:
        return table
    key_in, run_in = keys.texts(), _runs(table, names)
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row in values.rows.tolist():
        if row not in key_in:
            raise ConfigError("is blank. Mend or remove the row", key_name, table.place(row))
        rows_of[key_in[row].strip()].append(row)

    kept = {name: each for name, each in table.columns.items() if each not in (keys, values)}
    added, unusable, open_cell = {}, {}, table.open_cell
    for key, rows in rows_of.items():
        name = f"{key} ({key_name})" if key in kept else key
        added[name] = values.at(np.isin(values.rows, rows))
        runs = sorted({run_in[row] for row in rows if row in run_in})
        if len(runs) > 1:
            unusable[name] = f"holds several runs: {brief(runs)}. Export one"
        if table.open_cell == names["value"] and rows[-1] == len(table) - 1:
            open_cell = name
    return replace(
        table, columns=kept | added, unusable=unusable, open_cell=open_cell, is_long=True
    )


def _runs(table: Table, names: dict[str, str]) -> dict[int, str]:
    """The run of each row, if a column says."""
    for name in _RUNS:
        if name in names:
            return table.columns[names[name]].texts()
    return {}
