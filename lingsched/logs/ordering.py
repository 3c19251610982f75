"""Decides which rows count when a log's steps do not simply increase."""

import numpy as np
from numpy.typing import NDArray

from lingsched.logs.notes import ABANDONED, DAMAGED, Notes
from lingsched.logs.table import Floats

_Indexes = NDArray[np.intp]

_MAX_ROLLBACKS_LISTED = 5


def surviving(steps: Floats, noun: str, notes: Notes) -> _Indexes:
    """The indexes of the rows that no rollback abandoned, by step and then in the order written.

    >>> notes = Notes()
    >>> surviving(np.array([0, 10, 20, 30, 15, 25]), "step", notes).tolist(), dict(notes.left_out)
    ([0, 1, 4, 5], {'abandoned when the step went back from 30 to 15': 2})

    Args:
        steps: The step of each row, in the file's order.
        noun: What they are called in a remark.
        notes: Is told what was abandoned.
    """
    changes = np.diff(steps)
    falls = np.flatnonzero(changes < 0) + 1
    if not len(falls):
        return np.arange(len(steps))
    # A torn row may have the `10` of `1000`. The next row then goes on from the one before.
    inner = falls[falls < len(steps) - 1]
    cut = inner[(steps[inner + 1] > steps[inner - 1]) & (10 * steps[inner] <= steps[inner + 1])]
    if len(cut) == len(falls) and 4 * len(cut) < len(steps):
        notes.leave_out(len(cut), DAMAGED)
        return np.delete(np.arange(len(steps)), cut)
    if not (changes > 0).any():
        # The file is sorted the other way, so of two rows for a step the upper is the later.
        return np.arange(len(steps))[::-1]
    if _is_only_out_of_order(steps, falls):
        notes.remarks.append(f"the rows are not in order, and are taken by {noun}")
    elif not _is_repeated_by_processes(steps, falls):
        return _without_abandoned(steps, falls, noun, notes)
    return np.argsort(steps, kind="stable")


def _is_only_out_of_order(steps: Floats, falls: _Indexes) -> bool:
    """Whether it is shuffled, sorted as text, or joined from its parts in the wrong order."""
    distinct, counts = np.unique(steps, return_counts=True)
    if counts.min() != counts.max():
        return False
    # No run goes back at every fourth row.
    if len(falls) > 1 and 4 * len(falls) >= len(steps) and counts[0] == 1:
        return True
    if counts[0] > 1:
        return False
    starts, ends = steps[np.append(0, falls)], steps[np.append(falls, len(steps)) - 1]
    overlap = (np.sort(ends)[:-1] > np.sort(starts)[1:]).any()
    spacings = np.diff(distinct)
    if not overlap and spacings.max() <= np.median(spacings):
        return True
    as_text = steps.astype(np.int64).astype(str)
    return len(falls) > 1 and bool((as_text[:-1] < as_text[1:]).all())


def _is_repeated_by_processes(steps: Floats, falls: _Indexes) -> bool:
    """Whether every step comes equally often, from writers that trail each other a little."""
    distinct, counts = np.unique(steps, return_counts=True)
    if len(falls) < 2 or counts[0] < 2 or (np.diff(counts) > 0).any():
        return False
    ranks = np.searchsorted(distinct, steps)
    longest_trail = (np.maximum.accumulate(ranks) - ranks).max()
    complete = np.count_nonzero(counts == counts[0])
    # In a log that is growing, the slowest writer has yet to repeat the last steps.
    return bool(len(distinct) - complete <= longest_trail + 1 < complete)


def _without_abandoned(steps: Floats, falls: _Indexes, noun: str, notes: Notes) -> _Indexes:
    """A row is abandoned by the first later fall that goes to its step or below."""
    # The rows that still count are stretches of rising steps, and a fall cuts the latest short.
    stretches = [range(falls[0])]
    losses = []
    for start, end in zip(falls.tolist(), [*falls[1:].tolist(), len(steps)], strict=True):
        lost = 0
        while stretches and steps[stretches[-1][-1]] >= steps[start]:
            latest = stretches.pop()
            kept = latest[: np.searchsorted(steps[latest.start : latest.stop], steps[start])]
            lost += len(latest) - len(kept)
            if kept:
                stretches.append(kept)
        losses.append(lost)
        stretches.append(range(start, end))

    notes.rollbacks += steps[falls].astype(np.int64).tolist()
    for start, lost in zip(falls, losses[:_MAX_ROLLBACKS_LISTED], strict=False):
        went_back = f"the {noun} went back from {steps[start - 1]:,.10g} to {steps[start]:,.10g}"
        notes.leave_out(lost, f"{ABANDONED} when {went_back}")
        notes.remarks.append(
            f"{went_back}, as after a rollback or a restart, so the earlier rows from {noun} "
            f"{steps[start]:,.10g} on are abandoned"
        )
    further = losses[_MAX_ROLLBACKS_LISTED:]
    notes.leave_out(
        sum(further), f"{ABANDONED} when the {noun} went back {len(further):,} more times"
    )
    return np.concatenate([np.arange(each.start, each.stop) for each in stretches])
