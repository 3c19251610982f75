"""Picks the rows of a log out of what a training program printed."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lingsched.errors import ConfigError, brief
from lingsched.logs import columns
from lingsched.logs.builder import DAMAGED, TableBuilder
from lingsched.logs.console import counting, parsing, scanning, trainer, validation
from lingsched.logs.console.scanning import Lines
from lingsched.logs.records import Block
from lingsched.logs.table import Column, Floats, Mask, Table

RECURS = 3
"""A layout that is seen at this many places in the run is printed as the run goes on."""


@dataclass
class _Rows:
    """The lines that are rows, and their places in the run.

    Attributes:
        is_row: For each line.
        steps: The step of each line, or NaN. It is None if the rows have only epochs.
        counter: What the steps come from, unless they are a Trainer's.
        step_name: The name of the column of steps.
        length: The run's number of updates, if the rows show it.
        epoch_length: The batches in an epoch, if the rows are whole epochs and show it.
    """

    is_row: Mask
    steps: Floats | None = None
    counter: counting.Counter | None = None
    step_name: str = "step"
    length: int | None = None
    epoch_length: int | None = None


def read(blocks: Iterable[Block], builder: TableBuilder, step_column: str | None) -> Table:
    """The lines that are rows, with the step of each in the column `step`.

    Args:
        blocks: The output.
        builder: An empty one.
        step_column: The name of the counter to take, if the user gave one.

    Raises:
        ConfigError: It has no rows, or the steps of its rates cannot be known for certain.
    """
    is_step = step_column is not None and not columns.counts_epochs(step_column, "")
    wanted = step_column.lower() if step_column and is_step else None
    lines = scanning.scan(blocks, builder, wanted)
    epochs = _epochs(lines)
    remarks: list[str] = []
    loss_remarks: list[str] = []

    has_rate = lines.where(lambda layout: layout.rates)
    is_stray = _strays(lines, has_rate, epochs)
    is_candidate = _without_repeats(lines, has_rate & ~is_stray, remarks.append)
    rows = _rows_with_rates(lines, is_candidate, epochs, wanted, remarks.append)
    if rows is None:  # The caller may look for another value.
        rows = _rows_without_rates(lines, epochs, wanted, remarks.append)
    left_out = _left_out(lines, rows.is_row, is_candidate, is_stray)

    is_kept = rows.is_row.copy()
    added = {}
    if rows.steps is not None:
        if any(layout.evaluation for layout in lines.layouts):
            rows.steps = rows.steps.copy()
            found, at = validation.place(
                lines, is_kept, rows.steps, rows.counter, loss_remarks.append
            )
            is_kept[found], rows.steps[found] = True, at
        for name in {rows.step_name, wanted or rows.step_name}:
            added[name] = _column(rows.steps)
    if parsing.HEADING in lines.table.columns:
        added["epoch"] = _column(epochs)
    if rows.epoch_length:
        added["steps_per_epoch"] = _column(np.where(is_kept, rows.epoch_length, np.nan))
    # A name such as `time/step` would be a rival of the step that was chosen here.
    shown = {
        name: column
        for name, column in lines.table.columns.items()
        if not name.startswith(scanning.INTERNAL)
        and (name == "epoch" or not columns.is_counter(name))
    }
    last_cell = lines.layouts[lines.layout_of[-1]].last_cell if lines.is_open else None
    return replace(
        lines.table,
        columns=shown | added,
        left_out=left_out,
        remarks=tuple(remarks),
        loss_remarks=tuple(loss_remarks),
        open_cell=rows.step_name if rows.counter and last_cell == rows.counter.name else last_cell,
        stated_length=rows.length,
        has_stray_rows=True,
    ).select(is_kept)


def _column(numbers: Floats) -> Column:
    return Column(np.arange(len(numbers)), numbers).at(~np.isnan(numbers))


def _epochs(lines: Lines) -> Floats:
    """The epoch of each line. A line such as Keras's `Epoch 3/10` gives it to the rates below."""
    epochs = lines.numbers("epoch")
    if parsing.HEADING not in lines.table.columns:
        return epochs
    headings = lines.table.columns[parsing.HEADING]
    above = np.searchsorted(headings.rows, np.arange(len(epochs)), side="right")
    takes_it = np.isnan(epochs) & lines.where(lambda layout: layout.rates)
    return np.where(takes_it, np.append(np.nan, headings.values())[above], epochs)


def _strays(lines: Lines, has_rate: Mask, epochs: Floats) -> Mask:
    """Which lines have a rate, but are unlike those that recur: settings, prose and torn rows.

    A line with a rare layout counts if it has most of the usual names, as a row with no loss does.
    But a torn row has them all, and shows only by its ending, so that must be usual in any case.
    """
    places = np.nan_to_num(epochs)
    for name in {name for layout in lines.layouts for name in layout.counters}:
        places += np.nan_to_num(lines.counter(name)[0])
    layouts, places = lines.layout_of[has_rate], places[has_rate]
    recurs = _recurs(layouts, places, len(lines.layouts))
    if not recurs.any():
        return np.zeros(len(has_rate), bool)
    usual = set(lines.layouts[np.bincount(layouts[recurs[layouts]]).argmax()].names)
    is_alike = np.array(
        [3 * len(usual.intersection(x.names)) > 2 * len(usual) for x in lines.layouts]
    )

    indexes: dict[object, int] = {}
    keys = [
        (x.counters, x.rates, x.ending, sum(map(columns.is_counter, x.names)))
        for x in lines.layouts
    ]
    endings = np.array([indexes.setdefault(key, len(indexes)) for key in keys], np.intc)[layouts]
    # A run that is preempted often enough has rows that are torn alike, but they stand far apart.
    is_dense = np.bincount(endings, minlength=len(indexes)) >= len(endings) / 1000
    is_dense[endings[1:][endings[1:] == endings[:-1]]] = True
    has_usual_ending = (is_dense & _recurs(endings, places, len(indexes)))[endings]
    is_stray = has_rate.copy()
    is_stray[has_rate] = ~((recurs | is_alike)[layouts] & has_usual_ending)
    return is_stray


def _recurs(groups: NDArray[np.intc], places: Floats, count: int) -> Mask:
    """Which of `count` groups are seen at three places or more: a first, a last, and another."""
    first, last = np.full((2, count), np.nan)
    first[groups[::-1]], last[groups] = places[::-1], places
    is_other = (places != first[groups]) & (places != last[groups])
    return np.bincount(groups[is_other], minlength=count) > 0


def _without_repeats(lines: Lines, is_row: Mask, remark: counting.Remark) -> Mask:
    """Leaves out the lines in which a library repeats the rate that the trainer's rows show."""
    # DeepSpeed has a count and a timing of its own.
    is_echo = is_row & lines.where(lambda layout: layout.role == "deepspeed")
    is_counted = lines.where(lambda layout: layout.counters or layout.role == "trainer")
    if is_echo.any() and (is_row & is_counted & ~is_echo).any():
        remark(f"DeepSpeed's own lines are left out for the trainer's: {is_echo.sum():,}")
        is_row = is_row & ~is_echo
    return is_row


def _rows_with_rates(
    lines: Lines, is_row: Mask, epochs: Floats, wanted: str | None, remark: counting.Remark
) -> _Rows | None:
    """The rows of the most exact kind that has rates."""
    whole_epochs = scanning.whole(epochs)
    notes: list[str] = []
    counter = counting.named_counter(lines, is_row, whole_epochs, wanted, notes.append)
    counted = np.count_nonzero(is_row & ~np.isnan(counter.done)) if counter else 0
    if trainer.dicts(lines, "learning_rate").sum() > counted:
        return _trainer_rows(lines, remark)
    has_epoch = is_row & ~np.isnan(epochs)
    if counter is None and wanted is None:
        is_row = is_row.copy()
        counter = counting.unnamed_counter(lines, is_row, whole_epochs, notes.append)
    elif counter and counted < min(RECURS, int((has_epoch & np.isnan(counter.done)).sum())):
        counter = None
    if counter:
        for note in notes:
            remark(note)
        return _counted_rows(lines, is_row, counter, remark)
    if "inexact step" in lines.examples and is_row.any() and not has_epoch.any():
        number, text = lines.examples["inexact step"]
        raise ConfigError(
            f"has rounded steps or ranges of steps, as in line {number:,}: {brief(text)}. "
            "Print each step in full, or give the run's event files"
        )
    return _epoch_rows(lines, has_epoch) if has_epoch.any() else None


def _rows_without_rates(
    lines: Lines, epochs: Floats, wanted: str | None, remark: counting.Remark
) -> _Rows:
    is_row = lines.where(
        lambda x: not x.is_labelled and (x.rates or set(x.names) - {"epoch", parsing.HEADING})
    )
    counter = counting.named_counter(lines, is_row, scanning.whole(epochs), wanted, remark)
    if counter:
        return _counted_rows(lines, is_row, counter, remark)
    is_row &= lines.where(lambda layout: layout.rates or "epoch" in layout.names)
    if is_row.sum() < RECURS:
        raise ConfigError(
            "has no line with both a step and a rate, such as `step 10 lr 0.001`, and is no table "
            "with a header. Print those, or give the run's event files or trainer_state.json"
        )
    return _Rows(is_row)


def _counted_rows(
    lines: Lines, is_row: Mask, counter: counting.Counter, remark: counting.Remark
) -> _Rows:
    is_row = is_row & ~np.isnan(counter.done)
    own = counter.at(is_row)
    if not own.restarts_each_epoch():
        # Beside an epoch, a total is the run's only if the counter is seen to go on through them.
        is_of_run = np.ptp(own.epoch) != 0 and own.total[-2:][0] == own.total[-1] > 0
        return _Rows(
            is_row, counter.done, counter, length=int(own.total[-1]) if is_of_run else None
        )
    found = counting.across_epochs(
        own, lines.layouts[lines.layout_of[is_row.argmax()]].first_epoch, remark
    )
    if found is None:
        # As in mmcv's JSON, for which the run's own length of an epoch is used.
        return _Rows(is_row & ~np.isnan(counter.epoch), counter.done, counter, step_name="iter")
    all_steps = np.full(len(is_row), np.nan)
    all_steps[is_row] = found
    return _Rows(~np.isnan(all_steps), all_steps, counter)


def _trainer_rows(lines: Lines, remark: counting.Remark) -> _Rows:
    output = trainer.Output(lines)
    all_steps = np.full(len(lines.table), np.nan)
    all_steps[output.rows], origin = output.steps()
    remark(f"The Trainer's rows have no step, so the steps were taken from {origin}")
    is_row = ~np.isnan(all_steps)
    is_row[output.summary] = True
    return _Rows(is_row, all_steps, length=output.length)


def _epoch_rows(lines: Lines, is_row: Mask) -> _Rows:
    """The rows of whole epochs. Keras's bar shows a rate all along, and its last state counts."""
    done, total = lines.counter(parsing.KERAS_BAR)
    is_announced = is_row & lines.where(lambda layout: layout.role == "announcement")
    is_shown = is_row & ~is_announced & ~(done < total)
    # An announcement counts only if no bar shows the rate. The epoch under way has no bar yet.
    if is_announced.any() and is_shown.sum() < max(is_announced.sum() - 1, 1):
        return _Rows(is_announced)
    lengths = np.unique(total[is_shown & (total > 0)])
    return _Rows(is_shown, epoch_length=int(lengths[0]) if len(lengths) == 1 else None)


def _left_out(
    lines: Lines, is_row: Mask, is_candidate: Mask, is_stray: Mask
) -> dict[str, dict[str, int]]:
    """By the name of each rate, how many lines were lost that may have been rows, and why."""
    if not is_row.any():
        return {}
    usual = lines.layouts[np.bincount(lines.layout_of[is_row]).argmax()]
    counts = np.bincount(lines.layout_of, minlength=len(lines.layouts))
    # A row that is torn before its rate has the counter, and the first of the other names.
    is_torn = [
        not (layout.rates or layout.evaluation)
        and bool(usual.counters)
        and layout.counters[:1] == usual.counters[:1]
        and (
            layout.has_garbled_rate
            or (count < RECURS and layout.names == usual.names[: len(layout.names)])
        )
        for layout, count in zip(lines.layouts, counts, strict=True)
    ]
    is_inexact = lines.where(lambda layout: layout.role == "inexact step" and layout.rates)
    is_lost = np.array(is_torn)[lines.layout_of] | is_stray
    is_lost[: is_row.argmax()] = False  # Those above the first row announce settings.
    lacks_step = is_candidate & lines.where(
        lambda x: x.rates == usual.rates and x.role in ("", usual.role)
    )
    lacks_step[: is_row.argmax()] = False
    reasons = {
        "logged with a rounded step, such as `1K`": is_inexact,
        DAMAGED: is_lost & ~is_inexact,
        "logged without a step": lacks_step & lines.where(lambda x: x.counters != usual.counters),
    }
    lost = Counter({why: int(np.count_nonzero(mask & ~is_row)) for why, mask in reasons.items()})
    return {name: dict(+lost) for name in usual.rates}
