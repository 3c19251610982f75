"""Each tool's quirks, in one table. The readers know only formats, and the rest only meanings."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lingsched.errors import ConfigError, brief
from lingsched.logs import columns
from lingsched.logs.table import Column, Table

_HEAD_SIZE = 2**15

_Change = Callable[[Table, str], Table]
"""Returns the table as a tool means it, given the column by which the tool was recognized."""


class _Quirk(NamedTuple):
    """A change that applies to each column whose name matches, if the log's text has `mark`."""

    column: str
    change: _Change
    mark: str = ""


def _facts(**facts: Any) -> _Change:
    return lambda table, _: replace(table, **facts)


def _doubt(reason: str) -> _Change:
    return lambda table, name: replace(table, doubts={**table.doubts, name: f"{name} {reason}"})


def _ignore(table: Table, name: str) -> Table:
    return replace(table, columns={key: c for key, c in table.columns.items() if key != name})


def _split_by_key(table: Table, key_name: str) -> Table:
    """Gives each key of a long table, which has a row for each value, its own column."""
    by_lower_case = {name.lower(): column for name, column in table.columns.items()}
    keys, values = table.columns[key_name], by_lower_case.get("value")
    if values is None or not keys.written:
        return table
    key_in = keys.texts()
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row in values.rows.tolist():
        if row not in key_in:
            raise ConfigError("is blank. Fix or remove the row", key_name, table.place(row))
        rows_of[key_in[row].strip()].append(row)

    kept = {name: each for name, each in table.columns.items() if each not in (keys, values)}
    added, open_cell = {}, table.open_cell
    for key, rows in rows_of.items():
        name = f"{key} ({key_name})" if key in kept else key
        added[name] = values.at(np.isin(values.rows, rows))
        if (table.open_cell or "").lower() == "value" and rows[-1] == len(table) - 1:
            open_cell = name
    return replace(table, columns=kept | added, open_cell=open_cell, is_long=True)


def _refuse_several_runs(table: Table, run_name: str) -> Table:
    if not table.is_long or table.columns[run_name].digits() is None:
        return table
    run_in, unusable = table.columns[run_name].texts(), dict(table.unusable)
    for name, column in table.columns.items():
        runs = sorted({run_in[row] for row in column.rows.tolist() if row in run_in})
        if len(runs) > 1:
            unusable[name] = f"holds several runs: {brief(runs)}. Export one"
    return replace(table, unusable=unusable)


def _split_step_and_length(table: Table, name: str) -> Table:
    """Reads `10/300` as the step and the run's length."""
    parts = {row: text.partition("/") for row, text in table.columns[name].written.items()}
    if not parts:
        return table
    steps = Column.of_texts(list(parts), [part[0] for part in parts.values()])
    lengths = Column.of_texts(list(parts), [part[2] for part in parts.values()])
    return replace(table, columns={**table.columns, "global_step": steps, "total_steps": lengths})


def _length(table: Table, name: str) -> Table:
    length = table.stated_length or table.constant(name)
    is_at_end = length is not None and table.last_number("current_steps") == length
    return replace(table, stated_length=length, has_ended=table.has_ended or is_at_end)


def _final_summary(table: Table, name: str) -> Table:
    """Marks the run as ended, unless a later rate shows that it was resumed."""
    summary = table.columns[name].rows[-1]
    rates = [column for key, column in table.columns.items() if columns.is_plain_rate(key)]
    is_last = all(column.rows.max(initial=0) <= summary for column in rates)
    return replace(table, has_ended=table.has_ended or is_last)


def _mmcv(table: Table, mode_name: str) -> Table:
    """Leaves out the rows in which `iter` counts validation batches. mmcv keeps five decimals."""
    if "iter" not in table.columns or "epoch" not in table.columns:
        return table
    validation = [row for row, mode in table.columns[mode_name].written.items() if mode == "val"]
    is_training = ~np.isin(np.arange(len(table)), validation)
    left_out = {name: dict(table.left_out.get(name, {})) for name in table.columns}
    for name, column in table.columns.items():
        if count := np.count_nonzero(~is_training[column.rows]):
            left_out[name]["logged during validation"] = int(count)
    return replace(table, left_out=left_out, decimals=5).select(is_training)


def _warmup_logged_ahead(table: Table, name: str) -> Table:
    """Moves the rows of epoch 0 on by one update, but not into epoch 1, whose rate is set later."""
    if "epoch" not in table.columns:
        return table
    column = table.columns[name]
    steps, epochs = column.values(), table.values_at("epoch", column.rows)
    last_step = steps[epochs > 0].min(initial=np.inf) - 1
    moved = Column(column.rows, steps + ((epochs == 0) & (steps < last_step)))
    return replace(table, columns={**table.columns, name: moved})


def _skipped_updates(*, is_total: bool) -> _Change:
    return lambda table, name: replace(table, skip_column=name, skips_are_totals=is_total)


def _batch_size(table: Table, name: str) -> Table:
    size = table.last_number(name)
    return replace(table, stated_batch_size=int(size) if size and size >= 1 else None)


def _record(table: Table, _: str) -> Table:
    """Checks the version. As in a long table, one optimizer's rows are no gaps in another's."""
    versions = table.columns["lingsched_record"].values()
    if (versions != 1).any():
        problem = "is a record in a newer format. Upgrade lingsched"
        raise ConfigError(problem, source=table.place(int((versions != 1).argmax())))
    return replace(table, is_record=True, is_long=True)


def _unit_in_name(table: Table, name: str) -> Table:
    return replace(table, units={**table.units, name: float(name[name.rindex("(") + 1 : -1])})


def _counts_calls(table: Table, name: str) -> Table:
    """Weights & Biases' step counts calls, unless its gaps show that the caller passed `step=`."""
    gaps = np.diff(table.columns[name].values())
    return table if len(gaps) and np.median(gaps) > 1 else _COUNTS_CALLS(table, name)


_HOLDS_RATE = _facts(is_rate_held=True)
_COUNTS_CALLS = _doubt(
    "counts the calls of Weights & Biases' `log`, which need not be updates. Export the run with "
    "its global step. If it logged once for each update, or passed `step=`, say so with "
    "--step-column"
)
_IS_SMOOTHED = _doubt(
    "is smoothed: PaddleOCR logs the median of the latest rates. Train with "
    "Global.log_smooth_window=1, and then name the column with --rate-column"
)
_IS_A_MULTIPLIER = _doubt(
    "is a multiplier of the learning rate, and not the rate. Log the optimizer's own rate. "
    "To take the column as it is, name it with --rate-column"
)

# In the order in which they apply, since some make the columns that later ones look for.
_DIALECTS = {
    "MLflow's long table": [
        _Quirk("(?i)key|metric|metric_key|metric_name|tag", _split_by_key),
        _Quirk("(?i)run([ _]id|_uuid)?", _refuse_several_runs),
    ],
    "Weights & Biases": [
        _Quirk(".*__(MIN|MAX)", _ignore),  # The range of each metric in an export.
        _Quirk("_step", _counts_calls, mark=r"\A\Z"),  # A run's own file.
        _Quirk("_step", _COUNTS_CALLS, mark="."),  # An export may have only a sample of the rows.
        _Quirk("Step", _COUNTS_CALLS, mark=r"\A.*[^,\n] - [^,\n]"),  # A header `RUN - METRIC`.
    ],
    "mmcv's JSON": [_Quirk("mode", _mmcv, mark=r"\A\s*[\[{]")],
    "ms-swift": [_Quirk("global_step/max_steps", _split_step_and_length)],
    "transformers and LLaMA-Factory": [
        _Quirk("total_steps", _length),
        _Quirk("train_runtime", _final_summary),
    ],
    "lingsched's `attach`": [_Quirk("(.*/)?skipped_updates", _skipped_updates(is_total=True))],
    "lingsched's `record`": [
        _Quirk("lingsched_record", _record),
        _Quirk("steps_from", lambda table, name: replace(table, unknown_start_column=name)),
    ],
    "Megatron-LM": [
        _Quirk(".* vs (samples|tokens)", _ignore),  # Each value again, at another kind of step.
        _Quirk("number of skipped iterations", _skipped_updates(is_total=False)),
        _Quirk("global batch size", _batch_size),
    ],
    "verl": [_Quirk(r".*\(1e-\d\)", _unit_in_name)],
    "nanoGPT's speedruns": [
        _Quirk(r"(?i)(.*/)?lr_?(m|mul|mult|multiplier|scale|factor)", _IS_A_MULTIPLIER)
    ],
    "PaddleOCR": [_Quirk("lr", _IS_SMOOTHED, mark=r"ppocr INFO: epoch|log_smooth_window :")],
    # It reads the optimizer's rates after the epoch, but before it sets the next one's.
    "Ultralytics": [_Quirk("lr/pg0", _facts(logs_last_update=True))],
    # It steps the warm-up, which ends within epoch 0, before it logs the rate.
    "torchvision's detection loop": [
        _Quirk("step", _warmup_logged_ahead, mark=r"Epoch: \[0\]  .* (loss_obj|bbox_regression)")
    ],
    # Its event files, its console output and its CSVLogger, which sorts the columns.
    "Keras": [
        _Quirk("epoch_(lr|learning_rate)", _HOLDS_RATE),
        _Quirk("lr|learning_rate", _HOLDS_RATE, mark=r"(?m)^Epoch \d+/\d+\s+.*s/step"),
        _Quirk("lr|learning_rate", _HOLDS_RATE, mark=r"\Aepoch,.*(_rate,loss|loss,lr).*,val_"),
    ],
}


def apply(table: Table, head: str = "") -> Table:
    """Returns the table as its tool means it. `head` is the beginning of the log's text."""
    for quirks in _DIALECTS.values():
        for quirk in quirks:
            for name in filter(re.compile(quirk.column).fullmatch, list(table.columns)):
                has_cells = name in table.columns and len(table.columns[name].rows) > 0
                if has_cells and re.search(quirk.mark, head[:_HEAD_SIZE]):
                    table = quirk.change(table, name)
    return table
