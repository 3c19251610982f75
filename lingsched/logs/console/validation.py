"""Places the lines that give a validation loss among the rows of training."""

import numpy as np

from lingsched.logs.console import parsing, trainer
from lingsched.logs.console.counting import Counter, Remark
from lingsched.logs.console.scanning import Lines
from lingsched.logs.table import Floats, Mask, Rows


def place(
    lines: Lines, is_row: Mask, steps: Floats, counter: Counter | None, remark: Remark
) -> tuple[Rows, Floats]:
    """The validation lines that are no rows themselves and whose step is known, and their steps.

    Args:
        lines: All the lines.
        is_row: Which of them are rows of training.
        steps: The step of each line that is a row.
        counter: What numbers the rows. It is None for a Trainer's dicts, and for whole epochs.
        remark: Is told what was assumed or skipped.
    """
    found = np.flatnonzero(lines.where(lambda layout: layout.evaluation == "whole") & ~is_row)
    rows = np.flatnonzero(is_row & ~np.isnan(steps))
    at = np.full(len(found), np.nan)
    if len(found) and len(rows):
        gaps = np.searchsorted(rows, found)  # The index of the row after each.
        near = rows[np.maximum(gaps - 1, 0)]
        before = np.where(gaps > 0, steps[near], np.nan)
        after = np.where(gaps < len(rows), steps[rows.take(gaps, mode="clip")], np.nan)
        has_counter = lines.where(lambda layout: layout.counters)[found]
        if counter is None:
            at[:] = np.where(trainer.is_same_step(lines, found, near, before), before, np.nan)
        else:
            own = counter.done[found]
            is_between = ~(own < before) & (~(own > after) | (after < before))
            # A count that restarts with each epoch is no step, but it may be the row's own.
            is_same = (own == counter.done[near]) & (counter.epoch[found] == counter.epoch[near])
            at[is_same] = steps[near[is_same]]
            at = np.where((counter.done[near] == steps[near]) & is_between, own, at)
            at[(counter.total[found] > 0) & (counter.total[found] != counter.total[near])] = np.nan
            at = np.where(has_counter, at, before)

        # All between two rows stand or fall together. Two losses for one step are those of
        # batches, or of several sets of data.
        is_bad = np.isnan(at)
        losses = lines.numbers(parsing.VAL_LOSS)[found]
        differs = (losses[1:] < losses[:-1]) | (losses[1:] > losses[:-1])  # A NaN does not.
        is_bad[1:] |= (np.diff(gaps) == 0) & (np.diff(at) == 0) & differs
        is_bad = np.isin(gaps, gaps[is_bad])
        # A count of evaluations or of their batches fits now and then by chance.
        if np.count_nonzero(is_bad & has_counter) > np.count_nonzero(~is_bad):
            is_bad |= has_counter
        at[is_bad] = np.nan
        if counter is not None and len(borrowed := found[~is_bad & ~has_counter]):
            remark(
                "Validation lines with no step take that of the row before: "
                + _tally(lines, borrowed)
            )

    partial = np.flatnonzero(lines.where(lambda layout: layout.evaluation == "partial"))
    if len(skipped := np.append(found[np.isnan(at)], partial)):
        remark(
            "Validation lines are skipped where the step is uncertain, or the loss may be a part's "
            f"or a batch's: {_tally(lines, skipped)}. Print each as `step N val_loss X`"
        )
    return found[~np.isnan(at)], at[~np.isnan(at)]


def _tally(lines: Lines, rows: Rows) -> str:
    return f"{len(rows):,}, from line {lines.table.places[rows.min()]:,} on"
