"""Reads the rates that a run logged: a table, then its columns of rates, then their rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lingsched._io import files
from lingsched.errors import ConfigError, error_source, offering_record
from lingsched.logs import columns, rate_columns, rounding, series
from lingsched.logs.formats import read_table
from lingsched.logs.log import Log, select_rows, with_step_error
from lingsched.logs.notes import ABANDONED, PURGED
from lingsched.logs.records import Progress
from lingsched.logs.series import Series
from lingsched.logs.table import Table
from lingsched.run import Run

_FLOAT32_DRIFT = 1e-4
_MIN_CONFLICTS = 3  # A resume may repeat a step with another rate.


def read_log(
    path: files.PathLike,
    run: Run | None = None,
    *,
    schedule: str = "learning_rate",
    step_column: str | None = None,
    rate_column: str | None = None,
    progress: Progress = lambda _: None,
) -> Log:
    r"""Reads the values that a run logged for one schedule.

    A log is CSV or a like table, JSON or JSON Lines, console output, MLflow's metric file or
    SQLite store, a run of Weights & Biases, which needs `wandb`, or TensorBoard's event files,
    which need TensorFlow or the extra `logs`. Where the step goes back, the earlier rows from there
    on are abandoned. Of several rows for one step the last counts, with a warning if they differ.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "log.csv")
    ...     _ = path.write_text("step,loss,lr\n10,2.5,0.001\n20,2.1,0.002\n")
    ...     log = read_log(path)
    >>> log.steps.tolist(), log.rates.tolist()
    ([10, 20], [0.001, 0.002])

    Args:
        path: The file or its URL, or a folder with the event files of one run. Text may be gzipped.
        run: Needed for a log that counts epochs, to turn them into steps, unless the log shows how
            long one is. A row for a whole epoch then stands at its end.
        schedule: The name of the value to look for. The default also finds spellings such as `lr`.
        step_column: The log's name for the step, if it is not a usual one.
        rate_column: The log's name or tag for the value, if `schedule` does not find it.
        progress: Called now and then with the share that has been read, from 0 to 1.

    Returns:
        The rows, by increasing step, with what was left out or assumed.

    Raises:
        ConfigError: If the log cannot be read, has a bad row or no rows, or has no single column
            for the step or for the value. Columns with the same values count as one.
        ImportError: If it is event files or remote, and nothing that reads it is installed.
    """
    logs = read_logs(
        path,
        run,
        schedule=schedule,
        step_column=step_column,
        rate_column=rate_column,
        progress=progress,
    )
    with error_source(path):
        return only_log(logs, schedule)


def only_log(logs: list[Log], schedule: str) -> Log:
    """The one log that is the schedule's. Raises a `ConfigError` if there are several."""
    # A plan with groups logs several rates, each by the name of its schedule.
    own = [log for log in logs if columns.named([log.column], schedule)]
    if len(logs) > 1 and len(own) == 1:
        [log] = own
        others = ", ".join(other.column for other in logs if other is not log)
        return replace(log, remarks=(*log.remarks, f"the other rates are not read: {others}"))
    if len(logs) > 1:
        raise columns.several([log.column for log in logs], schedule, "--rate-column")
    return logs[0]


def read_logs(
    path: files.PathLike,
    run: Run | None = None,
    *,
    schedule: str = "learning_rate",
    step_column: str | None = None,
    rate_column: str | None = None,
    progress: Progress = lambda _: None,
) -> list[Log]:
    """As `read_log`, for a log that may have different rates for several groups of parameters.

    Args:
        path: The file or its URL, or a folder with the event files of one run.
        run: Needed for a log that counts epochs, unless it shows how long one is.
        schedule: The name of the values to look for.
        step_column: The log's name for the step, if it is not a usual one.
        rate_column: The one column to read, if `schedule` finds too many or none.
        progress: Called now and then with the share that has been read, from 0 to 1.

    Returns:
        A `Log` for each distinct column of rates, in the log's order. There is at least one.
    """
    with error_source(path), offering_record():
        table = read_table(path, progress, step_column, keep=[rate_column or schedule])
        return logs_in(table, run or Run(), schedule, step_column, rate_column)


def logs_in(
    table: Table,
    run: Run,
    schedule: str,
    step_column: str | None,
    rate_column: str | None,
    others: Sequence[str] = (),
) -> list[Log]:
    """`read_logs` for a table, and then a log for each column that is named after any `others`."""
    own = {name: other for other in others for name in columns.of_schedule(table.columns, other)}
    choice = rate_columns.choose(table, schedule, rate_column, step_column, taken=own)
    distinct: dict[tuple[bytes, bytes] | None, Log] = {}
    for names in choice.groups:
        log = _log(choice.table, names, run, step_column, is_named=rate_column is not None)
        key = None
        if len(choice.groups) > 1:
            key = log.steps.tobytes(), log.rates.tobytes()
        if key not in distinct:
            distinct[key] = replace(log, remarks=(*choice.remarks, *log.remarks))
        elif not all(map(columns.is_plain_rate, (distinct[key].column, names[0]))):
            # Two spellings of `lr` are one rate logged twice, and not two groups.
            equal = (*distinct[key].equal_columns, names[0])
            distinct[key] = replace(distinct[key], equal_columns=equal)
    logs = list(distinct.values())
    for name, other in own.items():
        if rate_columns.is_logged(table, name, step_column):
            log = _log(table, [name], run, step_column, is_named=True)
            logs.append(replace(log, schedule=other))
    return logs


def _log(
    table: Table, names: list[str], run: Run, step_column: str | None, *, is_named: bool
) -> Log:
    """The log of one column, which has each of `names` in turn. The user may have named it."""
    found = series.read(table, names, run, step_column, "rate")
    remarks = [*table.remarks, *found.notes.remarks]
    for name in names[1:]:
        place = table.place(table.columns[name].rows[0])
        remarks.append(f"{name} takes the place of {names[0]} at {place}")
    is_open = table.open_cell in names and bool(found.rows[-1] == len(table) - 1)
    bounds, possible, rounding_remarks = _rounding(table, names, found, is_open=is_open)
    unit = table.units.get(names[0], 1)
    marked = table.columns.get(table.unknown_start_column or "")
    is_start_unknown = marked is not None and bool(np.isin(found.rows, marked.rows).any())
    if is_start_unknown:
        remarks.append(f"the steps of {names[0]} count from the start of its process")
    if unit != 1:
        remarks.append(f"{names[0]} is multiplied by {unit:g}, as its name says")

    # To name a column is to say what it means.
    guessed = [] if is_named else list(names)
    if step_column is None:
        guessed.append(found.step_name)
    doubts = [table.doubts[name] for name in guessed if name in table.doubts]
    log = Log(
        steps=found.steps,
        rates=found.values * unit,
        rounding=bounds * unit,
        epochs=found.epochs,
        column=names[0],
        left_out=dict(found.notes.left_out),
        remarks=(*remarks, *rounding_remarks),
        rollbacks=() if found.epochs else tuple(found.notes.rollbacks),
        ends_in_mid_line=is_open,
        stated_length=table.stated_length,
        has_ended=table.has_ended,
        possible_rounding=possible * unit if (possible > bounds).any() else None,
        doubts=(*doubts, *_doubts_of_rows(found)),
        stated_batch_size=table.stated_batch_size,
        is_record=table.is_record,
        is_start_unknown=is_start_unknown,
    )
    if found.notes.step_error:
        log = with_step_error(log, found.notes.step_error)
    if table.skip_column is not None and not table.columns[table.skip_column].values().any():
        log = replace(log, skipped_updates=0)
    elif table.skip_column is not None and log.epochs is None:
        skips = series.read(table, [table.skip_column], run, step_column, "count")
        log = _without_skipped_updates(log, skips, table)
    return log


def _doubts_of_rows(found: Series) -> list[str]:
    """Doubts a log whose rows contradict each other, or were mostly left out."""
    if found.notes.conflicts >= _MIN_CONFLICTS:
        return [
            f"{found.notes.conflicts:,} rows have another rate than a later row for the same step, "
            "as from several processes or optimizers. Give the rows of each as a log of its own"
        ]
    left_out = found.notes.left_out
    kept = len(found.steps) + found.notes.repeats
    if left_out.total() <= kept:
        return []
    [(reason, _)] = left_out.most_common(1)
    fix = "Give a log with one complete row for each step"
    if reason.startswith((ABANDONED, PURGED)):
        fix = "Cut the log where its step goes back, and give each part alone"
    total = left_out.total() + kept
    return [
        f"{left_out.total():,} of the log's {total:,} rows were left out, most as {reason}. {fix}"
    ]


def _without_skipped_updates(log: Log, skips: Series, table: Table) -> Log:
    """Numbers the rows by real updates, as a schedule does."""
    counts = np.nan_to_num(skips.values).clip(0, skips.steps).astype(np.int64)
    if not table.skips_are_totals:
        # Megatron-LM counts its first iteration again in its second row.
        counts = np.minimum(counts, np.diff(skips.steps, prepend=0)).cumsum()
    log = replace(log, skipped_updates=int(counts[-1]))
    if not counts.any():
        return log
    steps = log.steps - np.append(0, counts)[np.searchsorted(skips.steps, log.steps, side="right")]
    # A row with no update since the previous row only repeats that row's rate.
    is_new = steps > np.maximum.accumulate(np.append(0, steps[:-1]))
    if not is_new.any():
        raise ConfigError(f"has no update that was not skipped, as {table.skip_column} shows")
    remark = (
        f"the steps do not count the {counts[-1]:,} skipped update(s) in {table.skip_column}, so "
        "they are up to that many below the log's own"
    )
    return select_rows(replace(log, steps=steps, remarks=(*log.remarks, remark)), is_new)


def _rounding(
    table: Table, names: list[str], found: Series, *, is_open: bool
) -> tuple[NDArray[np.float64], NDArray[np.float64], list[str]]:
    """Each name has its own format, since other code wrote it."""
    bounds, possible, remarks = np.zeros(len(found.rows)), np.zeros(len(found.rows)), []
    if table.is_record:
        # A rate in a float32 tensor drifts, since PyTorch's schedulers update it in place.
        with np.errstate(over="ignore"):
            if (found.values == found.values.astype(np.float32)).all():
                bounds = _FLOAT32_DRIFT * np.abs(found.values)
        return bounds, possible, []
    for name in names:
        column = table.columns[name]
        own: NDArray[np.bool_] | slice = slice(None)
        if len(names) > 1:
            own = np.isin(found.rows, column.rows)
        digits = column.digits()
        if digits is None:
            bounds[own], remark, possible[own] = rounding.of_binary(found.values[own])
        else:
            if is_open and name == table.open_cell and digits.last[-2:][0] != digits.last[-1]:
                # The `0.000` of `0.000125` is no format of its own.
                digits = digits._replace(is_padded=np.append(digits.is_padded[:-1], False))
            if not np.array_equal(found.rows[own], column.rows):
                digits = digits.at(np.searchsorted(column.rows, found.rows[own]))
            written = rounding.of_column(found.values[own], digits, table.decimals)
            bounds[own], remark, possible[own] = written
        if remark:
            remarks.append(f"{name} {remark}")
    return bounds, possible, remarks
