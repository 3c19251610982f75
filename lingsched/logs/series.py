"""Gives any column of a table as one value for each step."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lingsched.errors import ConfigError
from lingsched.logs import columns, counters, epochs, ordering, records
from lingsched.logs.log import Epochs
from lingsched.logs.notes import DAMAGED, Notes
from lingsched.logs.table import Floats, Mask, Numbers, Rows, Table
from lingsched.run import Run

_ALIKE = 1e-6
_USUAL_GAPS_IN_A_SILENCE = 5


class Series(NamedTuple):
    """The rows of a column that count.

    Attributes:
        steps: They increase, and none occurs twice.
        values: The value at each. It may be NaN.
        rows: The table's row for each.
        step_name: The column that numbers them.
        epochs: What the rows are numbered by, if that is whole epochs.
        notes: What was left out or assumed.
    """

    steps: NDArray[np.int64]
    values: Floats
    rows: Rows
    step_name: str
    epochs: Epochs | None
    notes: Notes


def read(
    table: Table,
    names: Sequence[str],
    run: Run,
    step_column: str | None = None,
    what: str = "value",
) -> Series:
    """The values of a column by step, without gaps, repeats and abandoned rows.

    Args:
        table: The log.
        names: The column. If its name changes in mid-file, each of its names.
        run: Says how long an epoch is, for a log that counts them.
        step_column: The log's name for the step, if it is not a usual one.
        what: What a value is called in a message.

    Raises:
        ConfigError: A cell is bad, no row has a step, or the length of an epoch is not known.
    """
    notes = Notes()
    for name in names:
        notes.left_out.update(table.left_out.get(name, {}))
    found = _joined([table.numbers(name) for name in names])
    count = counters.choose(table, found.rows, names[0], step_column, notes)
    counts = _has_step(table, found.rows, count, notes)
    counts &= ~_is_gap(table, found, count.numbers, names, notes)
    if what == "rate":
        counts &= ~_is_cut_short(table, names, found, notes)
    counts[-1] &= not _has_cut_step(table, found.rows, count)
    steps = count.numbers
    if not counts.all():
        found, steps = found.at(counts), steps[counts]
    if not len(steps):
        raise ConfigError(f"has no rows with both a step and a {what}")
    _note_silences(table, found.rows, count.name, what, notes)

    is_by_epoch = count.is_epochs and bool((np.floor(steps) == steps).all())
    if count.is_epochs:
        run = epochs.with_epoch_length(table, run, notes)
        if not is_by_epoch:
            steps = epochs.of_fractions(table, count.name, found.rows, run, notes)
    elif (within := epochs.restarting_in(table, found.rows, steps)) is not None:
        steps = epochs.across_epochs(table, found.rows, within, steps, run, notes)

    if not (steps[1:] > steps[:-1]).all():
        noun = "epoch" if is_by_epoch else "step"
        kept = ordering.surviving(steps, noun, notes)
        several = f"{table.source} has several {what}s for {noun}"
        kept = kept[_is_last_of_step(steps[kept], found.values[kept], several, noun, notes)]
        found, steps = found.at(kept), steps[kept]

    by_epoch = None
    if is_by_epoch:
        by_epoch = Epochs(steps.astype(np.int64), run, table.is_rate_held)
        steps = epochs.ends(steps, run)
        if table.logs_last_update:
            steps = np.maximum(steps - 1, np.arange(len(steps)))
    return Series(steps.astype(np.int64), found.values, found.rows, count.name, by_epoch, notes)


def _joined(parts: list[Numbers]) -> Numbers:
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([part.rows for part in parts])
    return Numbers(rows, np.concatenate([part.values for part in parts])).at(np.argsort(rows))


def _has_step(table: Table, rows: Rows, count: counters.Count, notes: Notes) -> Mask:
    """Settings above the first step, and an epoch's summary, have none. Any other row must."""
    has_step = ~np.isnan(count.numbers)
    if has_step.all():
        return has_step
    is_excused = has_step | (np.arange(len(rows)) < has_step.argmax()) | table.has_stray_rows
    if table.epoch_names:
        is_excused |= ~np.isnan(table.values_at(table.epoch_names[0], rows))
    # The last line of a growing log may have come as far as the separator before its step.
    is_excused[-1] |= table.open_cell == count.name
    if not is_excused.all():
        raise counters.bad_step(table, count.name, rows[is_excused.argmin()], None)
    notes.leave_out(np.count_nonzero(~has_step), "logged without a step")
    return has_step


def _note_silences(table: Table, rows: Rows, step_name: str, what: str, notes: Notes) -> None:
    """Counts the rows that go on without the value for long. JavaScript writes a NaN as null."""
    if len(rows) == len(table) or len(rows) < 2:
        return
    gaps = np.diff(rows, append=len(table))
    is_long = gaps > _USUAL_GAPS_IN_A_SILENCE * np.median(gaps[:-1])
    silent = np.flatnonzero(np.repeat(is_long, gaps)) + rows[0]
    if table.has_stray_rows and "val_loss" in table.columns:
        silent = np.setdiff1d(silent, table.columns["val_loss"].rows)  # Such lines have no rate.
    steps = table.values_at(step_name, silent[~np.isin(silent, rows)])
    # An evaluation may fill many rows, but all at one step.
    steps = np.unique(steps[~np.isnan(steps)])
    if not table.is_long and len(steps) > _USUAL_GAPS_IN_A_SILENCE * np.count_nonzero(is_long):
        notes.leave_out(len(steps), f"logged without a {what}, from {step_name} {steps[0]:,.10g}")


def _has_cut_step(table: Table, rows: Rows, count: counters.Count) -> bool:
    """Whether the file ends in a step such as the 19 of 195, which would pass for a rollback."""
    if table.open_cell != count.name or rows[-1] != len(table) - 1 or len(rows) < 3:
        return False
    earlier, previous, last = count.numbers[-3:]
    if not (earlier <= previous and last < previous):
        return False
    records.leave_out_last_line(table.place(rows[-1]), "may end in the middle of its step")
    return True


def _is_cut_short(table: Table, names: Sequence[str], found: Numbers, notes: Notes) -> Mask:
    """Which rates a torn row has cut short: `1.76` between `1.75e-04` and `1.77e-04`."""
    is_cut = np.zeros(len(found.rows), bool)
    digits = table.columns[names[0]].digits()
    if digits is None or len(names) > 1 or table.is_record:
        return is_cut
    last = digits.last
    rows = 1 + np.flatnonzero((last[1:-1] > last[:-2]) & (last[1:-1] > last[2:]))
    before, own, after = (found.values[rows + offset] for offset in (-1, 0, 1))
    lacks_exponent = (own >= 1) & (own < 10) & (np.maximum(before, after) < 0.1)
    # Only a format of fixed width shows that a shorter number is not simply a round one.
    lacks_decimals = (last[rows - 1] == last[rows + 1]) & ~digits.has_exponent[rows - 1]
    lacks_decimals &= digits.is_padded.any()
    is_cut[rows] = (lacks_exponent & digits.has_exponent[rows - 1]) | lacks_decimals
    notes.leave_out(np.count_nonzero(is_cut), DAMAGED)
    return is_cut


def _is_gap(
    table: Table, found: Numbers, steps: Floats, names: Sequence[str], notes: Notes
) -> Mask:
    """Which NaNs only fill a cell, in a table that has other metrics in rows of their own."""
    is_nan = np.isnan(found.values)
    if not is_nan.any() or is_nan.all() or table.is_long:
        return np.zeros(len(is_nan), bool)
    is_evaluated: Mask = np.zeros(len(table), bool)
    is_apart: Mask = np.zeros(len(table), bool)
    has_value = np.zeros(len(table), bool)
    has_value[found.rows[~is_nan]] = True
    for name, column in table.columns.items():
        if name not in names:
            filled = column.rows[~np.isnan(column.values())]
            is_evaluated[filled] |= columns.is_evaluation(name)
            is_apart[filled] |= not has_value[filled].any()
    is_evaluated, is_apart = is_evaluated[found.rows], is_apart[found.rows]

    # Where every row holds an evaluation, as in a log by epochs, having one proves nothing.
    share_evaluated = is_evaluated[~is_nan].mean()
    is_gap = np.zeros(len(is_nan), bool)
    if share_evaluated == 0 or (share_evaluated < 0.5 and is_evaluated[is_nan].all()):
        is_gap = is_nan & is_evaluated
    # Lightning gives a step one row for its rate, and the next for its other metrics.
    is_same_step = steps[1:] == steps[:-1]
    is_gap[1:] |= is_same_step & is_nan[1:] & is_apart[1:] & ~is_nan[:-1]
    is_gap[:-1] |= is_same_step & is_nan[:-1] & is_apart[:-1] & ~is_nan[1:]
    if is_gap.any():
        notes.remarks.append(
            f"NaN is taken as a gap in the rows that hold other metrics: {is_gap.sum():,} of them"
        )
    return is_gap


def _is_last_of_step(steps: Floats, values: Floats, several: str, noun: str, notes: Notes) -> Mask:
    """Of several rows for one step the last counts. Others are reported if their value differs."""
    is_last = np.append(steps[:-1] != steps[1:], True)
    counting = values[is_last][np.cumsum(is_last) - is_last]
    differs = ~np.isclose(values, counting, rtol=_ALIKE, atol=0, equal_nan=True)
    notes.repeats += int(np.count_nonzero(~is_last & ~differs))
    if differs.any():
        # A row from just before or after an update lies between the neighbouring steps' values.
        own, index = values[is_last], (np.cumsum(is_last) - is_last)[differs]
        around = own.take([index - 1, index, index + 1], mode="clip")
        is_outside = (values[differs] < around.min(axis=0)) | (values[differs] > around.max(axis=0))
        notes.conflicts += int(np.count_nonzero(is_outside))
        notes.leave_out(np.count_nonzero(differs), f"replaced by a later row for the same {noun}")
        message = f"{several} {steps[differs.argmax()]:,.0f}: the last of each {noun} counts"
        warnings.warn(message, stacklevel=2)
    return is_last
