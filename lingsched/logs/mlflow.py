"""Reads MLflow's two forms: a file for each metric, and a long table with a row for each value."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from lingsched.errors import ConfigError, brief
from lingsched.logs import records
from lingsched.logs.records import Progress, Record
from lingsched.logs.table import Table, TextColumn

# The time in milliseconds, the value and the step.
_METRIC_LINE = re.compile(r"\s*\d{13}[ \t]+\S+[ \t]+\d+(?!\S)")
_CELLS_WITH_A_DATASET = 5

_KEYS = ("key", "metric", "metric_key", "metric_name", "tag")
_RUNS = ("run_id", "run_uuid", "run id", "run")


def is_metric_file(text: str) -> bool:
    """Whether the text begins as a file in a run's folder `metrics` does."""
    return bool(_METRIC_LINE.match(text))


def read_metric_file(source: str, text: str, progress: Progress) -> Table:
    """The columns `timestamp` and `step`, and the values under the file's own name."""
    path = PurePath(source)
    name = path.name if path.name not in ("timestamp", "step") else "value"
    lines = text.split("\n")
    found, open_cell = [], None
    for number, line in enumerate(records.reporting(lines, progress), start=1):
        row = line.split()
        if len(row) in (3, _CELLS_WITH_A_DATASET):
            found.append(Record(number, {"timestamp": row[0], name: row[1], "step": row[2]}))
            open_cell = "step" if number == len(lines) and len(row) == 3 else None
        elif row:
            problem = f"must hold a time, a value and a step, got {brief(line)}"
            if number < len(lines):
                raise ConfigError(f"{problem}. Mend or remove it", source=f"{source}:{number}")
            records.leave_out_last_line(f"{source}:{number}", problem)
    table = Table.from_records(source, found, open_cell=open_cell)
    if "metrics" in path.parts[-3:-1] or not found:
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
    if not isinstance(keys, TextColumn) or not isinstance(values, TextColumn):
        return table
    key_in = dict(zip(keys.rows.tolist(), keys.texts, strict=True))
    run_in = _runs(table, names)
    cells: dict[str, dict[int, str]] = defaultdict(dict)
    for row, text in zip(values.rows.tolist(), values.texts, strict=True):
        if row not in key_in:
            raise ConfigError("is blank. Mend or remove the row", key_name, table.place(row))
        cells[key_in[row].strip()][row] = text

    kept = {name: each for name, each in table.columns.items() if each not in (keys, values)}
    added, unusable, open_cell = {}, {}, table.open_cell
    for key, by_row in cells.items():
        name = f"{key} ({key_name})" if key in kept else key
        added[name] = TextColumn(np.fromiter(by_row, np.intp), list(by_row.values()))
        runs = sorted({run_in[row] for row in by_row if row in run_in})
        if len(runs) > 1:
            unusable[name] = f"holds several runs: {brief(runs)}. Export one"
        if table.open_cell == names["value"] and len(table) - 1 in by_row:
            open_cell = name
    return replace(
        table, columns=kept | added, unusable=unusable, open_cell=open_cell, is_long=True
    )


def _runs(table: Table, names: dict[str, str]) -> dict[int, str]:
    """The run of each row, if a column says."""
    for name in _RUNS:
        column = table.columns.get(names.get(name, ""))
        if name in names and isinstance(column, TextColumn):
            return dict(zip(column.rows.tolist(), column.texts, strict=True))
    return {}
