"""Picks the rows of a log out of what a training program printed."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lingsched.errors import ConfigError, brief
from lingsched.logs import columns
from lingsched.logs.builder import TableBuilder
from lingsched.logs.console import counting, parsing, scanning, trainer, validation
from lingsched.logs.console.scanning import Lines
from lingsched.logs.notes import DAMAGED
from lingsched.logs.records import Block
from lingsched.logs.table import Column, Floats, Mask, Table

_RECURS = 3  # A kind of line that is seen so often is printed as the run goes on.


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
    return _Rows(lines, wanted).table()


class _Rows:
    """Decides which lines are rows, and where in the run each is.

    Attributes:
        epochs: The epoch of each line, or NaN.
        is_row: Which lines are rows, as far as that is decided.
        steps: The step of each line, or NaN. It is None if the rows have only epochs.
        step_name: The name of the column of steps.
        counter: What the steps come from, if that is a counter.
        length: The run's number of updates, if the rows show it.
        added: The columns that are computed, and not printed in the rows.
    """

    def __init__(self, lines: Lines, wanted: str | None) -> None:
        self.lines, self.wanted = lines, wanted
        self.remarks: list[str] = []
        self.steps: Floats | None = None
        self.step_name = "step"
        self.counter: counting.Counter | None = None
        self.length: int | None = None
        self.added: dict[str, Floats] = {}
        has_rate = lines.where(lambda layout: layout.rates)
        self.epochs = lines.numbers("epoch")
        if headings := lines.table.columns.get(parsing.HEADING):
            # A line such as Keras's `Epoch 3/10` gives its epoch to the rates below it.
            above = np.searchsorted(headings.rows, np.arange(len(has_rate)), side="right")
            of_heading = np.append(np.nan, headings.values())[above]
            self.epochs = np.where(has_rate & np.isnan(self.epochs), of_heading, self.epochs)
            self.added["epoch"] = self.epochs

        self.is_stray = _strays(lines, has_rate, self.epochs)
        self.is_row = has_rate & ~self.is_stray
        # DeepSpeed prints the rate too, but with a count and a timing of its own.
        is_echo = self.is_row & lines.where(lambda layout: layout.role == "deepspeed")
        is_counted = lines.where(lambda layout: layout.counters or layout.role == "trainer")
        if is_echo.any() and (self.is_row & is_counted & ~is_echo).any():
            remark = f"DeepSpeed's own lines are left out for the trainer's: {is_echo.sum():,}"
            self.remarks.append(remark)
            self.is_row &= ~is_echo
        self._choose()

    def _choose(self) -> None:
        """Takes the most exact kind of line that has rates."""
        lines, notes = self.lines, list[str]()
        epochs, has_epoch = scanning.whole(self.epochs), self.is_row & ~np.isnan(self.epochs)
        counter = counting.named_counter(lines, self.is_row, epochs, self.wanted, notes.append)
        counted = np.count_nonzero(self.is_row & ~np.isnan(counter.done)) if counter else 0
        if trainer.dicts(lines, "learning_rate").sum() > counted:
            return self._take_trainers()
        if counter is None and self.wanted is None:
            counter = counting.unnamed_counter(lines, self.is_row, epochs, notes.append)
        elif counter and counted < min(_RECURS, int((has_epoch & np.isnan(counter.done)).sum())):
            counter = None
        if counter:
            self.remarks += notes
            return self._take_counted(counter)
        if has_epoch.any():
            return self._take_epochs(has_epoch)
        if "inexact step" in lines.examples and self.is_row.any():
            number, text = lines.examples["inexact step"]
            raise ConfigError(
                f"has rounded steps or ranges of steps, as in line {number:,}: {brief(text)}. "
                "Print each step in full, or give the run's event files"
            )

        # No rate has a place in the run, but the caller may look for another value.
        self.is_row = lines.where(lambda layout: layout.has_values and not layout.is_labelled)
        remark = self.remarks.append
        if counter := counting.named_counter(lines, self.is_row, epochs, self.wanted, remark):
            return self._take_counted(counter)
        self.is_row &= lines.where(lambda layout: layout.rates or "epoch" in layout.names)
        if self.is_row.sum() < _RECURS:
            raise ConfigError(
                "has no line with both a step and a rate, such as `step 10 lr 0.001`, and is no "
                "table with a header. Print those, or give the run's event files or "
                "trainer_state.json"
            )
        return None

    def _take_counted(self, counter: counting.Counter) -> None:
        self.counter, self.steps = counter, counter.done
        self.is_row &= ~np.isnan(counter.done)
        own = counter.at(self.is_row)
        if not own.restarts_each_epoch():
            # Beside an epoch, a total is the run's only if the counter goes on through epochs.
            if np.ptp(own.epoch) != 0 and own.total[-2:][0] == own.total[-1] > 0:
                self.length = int(own.total[-1])
            return
        first_epoch = self.lines.layouts[self.lines.layout_of[self.is_row.argmax()]].first_epoch
        found = counting.across_epochs(own, first_epoch, self.remarks.append)
        if found is None:
            self.step_name = "iter"  # As in mmcv's JSON, which takes the run's length of an epoch.
        else:
            self.steps = np.full(len(self.is_row), np.nan)
            self.steps[self.is_row] = found
        self.is_row &= ~np.isnan(counter.epoch)

    def _take_trainers(self) -> None:
        output = trainer.Output(self.lines)
        self.steps, self.length = np.full(len(self.is_row), np.nan), output.length
        self.steps[output.rows], origin = output.steps()
        self.remarks.append(
            f"The Trainer's rows have no step, so the steps were taken from {origin}"
        )
        self.is_row = ~np.isnan(self.steps)
        self.is_row[output.summary] = True

    def _take_epochs(self, has_epoch: Mask) -> None:
        """Keras's bar shows a rate all through an epoch, and its last state counts."""
        done, total = self.lines.counter(parsing.KERAS_BAR)
        is_announced = has_epoch & self.lines.where(lambda layout: layout.role == "announcement")
        self.is_row = has_epoch & ~is_announced & ~(done < total)
        # An announcement counts only if no bar shows the rate. The epoch under way has no bar yet.
        if is_announced.any() and self.is_row.sum() < max(is_announced.sum() - 1, 1):
            self.is_row = is_announced
        elif len(lengths := np.unique(total[self.is_row & (total > 0)])) == 1:
            self.added["steps_per_epoch"] = np.full(len(total), lengths[0])

    def table(self) -> Table:
        """The rows, and those of the evaluations between them."""
        lines, is_kept, loss_remarks = self.lines, self.is_row.copy(), list[str]()
        if self.steps is not None:
            steps = self.steps.copy()
            found, at = validation.place(lines, is_kept, steps, self.counter, loss_remarks.append)
            is_kept[found], steps[found] = True, at
            self.added |= {self.step_name: steps, self.wanted or self.step_name: steps}
        # A name such as `time/step` would be a rival of the step that was chosen here.
        by_name = {
            name: column
            for name, column in lines.table.columns.items()
            if name == "epoch" or not (name.startswith("[") or columns.is_counter(name))
        }
        # A line that counts only as an evaluation may have a rate that cannot be trusted.
        for name in by_name.keys() & {name for layout in lines.layouts for name in layout.rates}:
            by_name[name] = by_name[name].at(self.is_row[by_name[name].rows])
        for name, numbers in self.added.items():
            by_name[name] = Column(np.arange(len(numbers)), numbers).at(~np.isnan(numbers))
        open_cell = lines.layouts[lines.layout_of[-1]].last_cell if lines.is_open else None
        if self.counter and open_cell == self.counter.name:
            open_cell = self.step_name
        return replace(
            lines.table,
            columns=by_name,
            left_out=self._left_out(),
            remarks=tuple(self.remarks),
            loss_remarks=tuple(loss_remarks),
            open_cell=open_cell,
            stated_length=self.length,
            has_stray_rows=True,
        ).select(is_kept)

    def _left_out(self) -> dict[str, dict[str, int]]:
        """By the name of each rate, how many lines that may have been rows are lost, and why."""
        lines, first_row = self.lines, self.is_row.argmax()
        usual = lines.layouts[np.bincount(lines.layout_of[self.is_row], minlength=1).argmax()]
        is_rare = (np.bincount(lines.layout_of) < _RECURS)[lines.layout_of]
        # A row that is torn before its rate has the counter, and the first of the other names.
        is_torn = is_rare & lines.where(lambda x: x.names == usual.names[: len(x.names)])
        is_torn |= lines.where(lambda layout: layout.has_garbled_rate)
        is_torn &= lines.where(lambda x: x.counters and x.counters[:1] == usual.counters[:1])
        is_torn &= lines.where(lambda layout: not layout.rates and not layout.evaluation)
        has_rate = lines.where(lambda x: x.rates == usual.rates and x.role in ("", usual.role))
        reasons = {
            "logged with a rounded step": lines.where(
                lambda x: x.rates and x.role == "inexact step"
            ),
            "logged without a step": has_rate & lines.where(lambda x: x.counters != usual.counters),
            DAMAGED: is_torn | self.is_stray,
        }
        is_uncounted, counts = ~self.is_row, {}
        is_uncounted[:first_row] = False  # The lines above the first row announce settings.
        for reason, is_lost in reasons.items():
            if count := int(np.count_nonzero(is_lost & is_uncounted)):
                counts[reason] = count
            is_uncounted &= ~is_lost
        return dict.fromkeys(usual.rates, counts)


def _strays(lines: Lines, has_rate: Mask, epochs: Floats) -> Mask:
    """Which lines have a rate, but are unlike those that recur: settings, prose and torn rows.

    A line with a rare layout counts if it has most of the usual names, as a row with no loss does.
    But a torn row has them all, and shows only by its ending, so that must be usual in any case.
    """
    places = np.nan_to_num(epochs)
    for name in {name for layout in lines.layouts for name in layout.counters}:
        places += np.nan_to_num(lines.counter(name)[0])
    layouts, places, count = lines.layout_of[has_rate], places[has_rate], len(lines.layouts)
    recurs = _recurs(layouts, places, count)
    if not recurs.any():
        return np.zeros(len(has_rate), bool)
    usual = set(lines.layouts[np.bincount(layouts[recurs[layouts]]).argmax()].names)
    shared = np.array([len(usual.intersection(layout.names)) for layout in lines.layouts])
    has_usual_names = (recurs | (3 * shared > 2 * len(usual)))[layouts]

    indexes: dict[object, int] = {}
    of_layouts = [indexes.setdefault((x.rates, x.ending), len(indexes)) for x in lines.layouts]
    endings = np.array(of_layouts, np.intc)[layouts]
    # A run that is preempted often enough has rows that are torn alike, but they stand far apart.
    is_dense = np.bincount(endings, minlength=count) >= len(endings) / 1000
    is_dense[endings[1:][endings[1:] == endings[:-1]]] = True
    is_stray = has_rate.copy()
    is_stray[has_rate] = ~(has_usual_names & (is_dense & _recurs(endings, places, count))[endings])
    return is_stray


def _recurs(groups: NDArray[np.intc], places: Floats, count: int) -> Mask:
    """Which of `count` groups are seen at three places or more: a first, a last, and another."""
    first, last = np.full((2, count), np.nan)
    first[groups[::-1]], last[groups] = places[::-1], places
    is_other = (places != first[groups]) & (places != last[groups])
    return np.bincount(groups[is_other], minlength=count) > 0
