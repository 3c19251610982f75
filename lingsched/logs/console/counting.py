"""Chooses the counter of console output, and turns a count within an epoch into a step."""

import shlex
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lingsched.errors import ConfigError
from lingsched.logs.console import parsing
from lingsched.logs.console.scanning import Lines
from lingsched.logs.table import Floats, Mask, take

Remark = Callable[[str], None]


class Counter(NamedTuple):
    """A counter's numbers in some lines, with NaN where a line has none.

    Attributes:
        name: The counter's name.
        done: What the counter shows.
        total: What it counts up to.
        epoch: The line's epoch, if that is a whole number and the counter may restart with it.
        is_batch: Whether the counter's name or form says that it restarts with each epoch.
    """

    name: str
    done: Floats
    total: Floats
    epoch: Floats
    is_batch: bool

    def at(self, is_chosen: Mask) -> "Counter":
        """The numbers in some of the lines."""
        done, total, epoch = (take(each, is_chosen) for each in (self.done, self.total, self.epoch))
        return self._replace(done=done, total=total, epoch=epoch)

    def moves(self) -> Floats:
        """How far the counter moves from each line to the next, within the epochs."""
        moves: Floats = np.diff(self.done)[np.nan_to_num(np.diff(self.epoch)) == 0]
        return moves

    def restarts_each_epoch(self) -> bool:
        """Whether it counts within an epoch. Where the lines show that, the form is ignored."""
        restarts = np.diff(self.done)[np.diff(self.epoch) > 0] <= 0
        if len(restarts):
            return bool(restarts.mean() >= 0.5)
        return self.is_batch and not np.isnan(self.epoch).any()


def named_counter(
    lines: Lines, is_row: Mask, epochs: Floats, wanted: str | None, remark: Remark
) -> Counter | None:
    """The counter that most likely counts updates in these rows, with its numbers in all lines."""
    ranked = []
    for name in {name for layout in lines.layouts for name in layout.counters}:
        match = parsing.COUNTER.fullmatch(name)
        if match is None and name != wanted:
            continue
        kind = match and match.lastgroup
        is_batch = kind == "batch" or name == parsing.IN_EPOCH
        done, total = lines.counter(name)
        if is_batch and name != wanted:
            done = np.where(np.isnan(epochs), np.nan, done)
        if not np.isnan(done[is_row]).all():
            own_epochs = np.broadcast_to(np.nan, len(epochs)) if kind == "global" else epochs
            rank = match.lastindex if match and name != wanted else 0
            ranked.append((rank, Counter(name, done, total, own_epochs, is_batch)))
    if not ranked:
        return None
    chosen, *others = [counter for _, counter in sorted(ranked)]
    for other in others:
        has_chosen = ~np.isnan(chosen.done)
        has_both = is_row & has_chosen & ~np.isnan(other.done)
        first, second = chosen.at(has_both), other.at(has_both)
        # fairseq's `update` is an amount of epochs, which is whole now and then.
        share_rows = 2 * has_both.sum() > (is_row & has_chosen).sum()
        is_swapped = share_rows and chosen.name != wanted and _is_better(second, first)
        if is_swapped:
            chosen, other = other, chosen
        if not share_rows or np.array_equal(first.done, second.done):
            # It is one counter by two names, as when a run is resumed by other code.
            lacks = np.isnan(chosen.done)
            done, total = np.where(lacks, other[1:3], chosen[1:3])
            chosen = chosen._replace(done=done, total=total)
        elif wanted is None and (is_swapped or np.ptp(second.done) > 0):
            remark(
                f"`{chosen.name}` and `{other.name}` differ, and `{chosen.name}` is taken to "
                f"count updates. If not, give --step-column {shlex.quote(other.name)}"
            )
    return chosen


def _is_better(other: Counter, usual: Counter) -> bool:
    """Whether `other` places a line in the run better than the counter with the likelier name."""
    moves = usual.moves()
    if len(moves) > 1 and np.ptp(usual.done) == 0:  # A setting, as the 30 of `decay step 30`.
        return bool(other.moves().any())
    if not np.array_equal(moves, other._replace(epoch=usual.epoch).moves()):
        return False
    if usual.restarts_each_epoch():
        has_only_total = np.isnan(usual.total[0]) and not np.isnan(other.total[0])
        return bool(has_only_total or not other.restarts_each_epoch())
    is_in_one_epoch = np.ptp(usual.epoch) == 0
    return bool(is_in_one_epoch and other.is_batch and abs(usual.done[0] - other.done[0]) <= 1)


def unnamed_counter(lines: Lines, is_row: Mask, epochs: Floats, remark: Remark) -> Counter | None:
    """The count of a progress bar that shows the rates, or of a line such as `[10/400] lr 0.1`.

    A bar's earlier states at each count are taken out of `is_row`.

    Raises:
        ConfigError: Within an epoch, the count goes back, or a bar is not drawn at every step.
    """
    has_bar = not np.isnan(lines.counter(parsing.BAR)[0][is_row]).all()
    name = parsing.BAR if has_bar else parsing.UNNAMED
    counter = Counter(name, *lines.counter(name), epochs, is_batch=True)
    rows = np.flatnonzero(is_row & ~np.isnan(counter.done))
    moves = np.diff(counter.done[rows])
    is_same_epoch = np.nan_to_num(np.diff(epochs[rows])) == 0
    if has_bar:
        remark("The steps are the counts of the progress bar that shows the rates")
        # A bar moves on before it is given the new rate, so its last state at each count is used.
        is_row[rows[:-1][is_same_epoch & (moves == 0)]] = False
        is_row &= counter.done != 0  # It would stand at the end of the epoch before.
        is_odd = (moves < 0) | (moves > 1)
    elif 2 * len(rows) > is_row.sum() and (is_same_epoch.any() or np.isnan(epochs[rows]).any()):
        remark("The count in brackets has no name, and is taken to count updates, not epochs")
        is_odd = moves < 0
    else:
        return None  # There is none, or it only repeats the epoch.
    for index in np.flatnonzero(is_same_epoch & is_odd)[:1]:
        before, after = counter.done[rows[index : index + 2]]
        raise ConfigError(
            f"has its rates beside a count that goes from {before:,.0f} to {after:,.0f} in line "
            f"{lines.table.places[rows[index + 1]]:,}, so their steps are uncertain. Print the "
            "step beside the rate, as `step N`, or give the run's event files"
        )
    return counter


def across_epochs(counter: Counter, first_epoch: int | None, remark: Remark) -> Floats | None:
    """The step of each line of a count within epochs, or None if no line gives their length.

    Raises:
        ConfigError: The epochs differ in length, and not all of those are known.
    """
    has_length = (counter.total > 0) & ~np.isnan(counter.epoch)
    if not has_length.any():
        return None
    first = 0 if first_epoch == 0 or np.nanmin(counter.epoch) == 0 else 1
    how = f"epochs count from {first}, and each batch is one update"
    sizes = np.unique(counter.total[has_length])
    if len(sizes) == 1:
        remark(f"Steps were computed from epochs of {sizes[0]:,.0f} batches, assuming that {how}")
        steps: Floats = (counter.epoch - first) * sizes[0] + counter.done
        return steps
    epochs, lengths = np.unique([counter.epoch[has_length], counter.total[has_length]], axis=1)
    if (
        not np.array_equal(epochs, first + np.arange(len(epochs)))
        or np.nanmax(counter.epoch) > epochs[-1]
    ):
        raise ConfigError(
            f"counts batches within epochs of {sizes[0]:,.0f} to {sizes[-1]:,.0f} batches, and "
            "does not give one length for each. If it holds several runs, keep the lines of one"
        )
    remark(f"Steps were computed from the length of each epoch, assuming that {how}")
    starts: Floats = np.interp(counter.epoch, epochs, np.cumsum(lengths) - lengths)
    return starts + counter.done
