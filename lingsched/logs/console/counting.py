"""Finds the counter in a line of console output, and turns a count within an epoch into a step."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lingsched.errors import ConfigError
from lingsched.logs.console.scanning import Line

# In the order of preference. The first are never reset, and the last are no steps without an epoch.
_GLOBAL = r"global.?(?:steps?|iter(?:ation)?)|(?:num|total)_updates|g_?step"
_PLAIN = r"step|iter|iteration|itr|current_steps?"
_PLURAL = r"steps|iters|iterations|updates?|it"
_BATCH = r"batch|batch_idx|batches"
_COUNTER = re.compile(
    rf"(?:train(?:ing|er)?[/_])?(?:({_GLOBAL})|({_PLAIN})|({_PLURAL})|({_BATCH}))", re.IGNORECASE
)
_GLOBAL_RANK, _BATCH_RANK = 1, 4

# fairseq writes its millionth update as `1e+06`.
_WHOLE = re.compile(r"\d{1,15}|\d(\.\d{1,9})?e\+0\d")

_HEADING = re.compile(r"[-=*#\[ ]{0,80}epoch:? ?(\d{1,9})( ?/ ?\d{1,9})?[-=*#\]: ]{0,80}", re.I)
_KERAS_BAR = re.compile(r" {0,20}(\d{1,12})/(\d{1,12}) ")


class Counted(NamedTuple):
    """A line with a counter.

    Attributes:
        line: The line.
        done: What the counter shows.
        total: What it counts up to, if the line says.
        epoch: The line's epoch, if that is a whole number and the counter may start anew with it.
        is_batch: Whether the counter's name or form says that it does.
    """

    line: Line
    done: int
    total: int | None
    epoch: int | None
    is_batch: bool = False


def epoch_name(line: Line) -> str | None:
    """The name of the cell that holds the line's epoch."""
    return next((name for name in ("epoch", "Epoch", "EPOCH") if name in line.cells), None)


def under_headings(lines: Iterator[Line]) -> Iterator[Line]:
    """Gives the epoch of a line such as Keras's `Epoch 3/10` to the rates below it."""
    epoch = None
    for line in lines:
        if heading := _HEADING.fullmatch(line.text):
            epoch = heading[1]
        elif epoch and line.rate_names and not epoch_name(line):
            bar = _KERAS_BAR.match(line.text)
            if bar is None or bar[1] == bar[2]:
                line.cells["epoch"] = epoch
        yield line


def counter_of(line: Line) -> Counted | None:
    """The line's best counter, apart from a progress bar's."""
    rank, name = _BATCH_RANK + 1, ""
    for candidate, text in line.cells.items():
        match = _COUNTER.fullmatch(candidate)
        if match and match.lastindex and match.lastindex < rank and _whole(text) is not None:
            rank, name = match.lastindex, candidate
    if not name and line.text.startswith("s:") and _whole(line.cells.get("s", "")) is not None:
        name, rank = "s", _GLOBAL_RANK  # llm.c.
    epoch = _epoch(line)
    if line.batch and rank != _GLOBAL_RANK:
        return Counted(line, *line.batch, epoch, is_batch=True)
    if not name or (rank == _BATCH_RANK and epoch is None):
        return None
    done = int(float(line.cells[name]))
    if rank == _GLOBAL_RANK:
        epoch = None
    return Counted(line, done, line.totals.get(name), epoch, is_batch=rank == _BATCH_RANK)


def _epoch(line: Line) -> int | None:
    return _whole(line.cells.get(epoch_name(line) or "", ""))


def _whole(text: str) -> int | None:
    if _WHOLE.fullmatch(text) and float(text).is_integer():
        return int(float(text))
    return None


def from_bars(lines: Sequence[Line]) -> list[Counted]:
    """The counters of progress bars that show a rate, as in `5/100 [00:01<00:19, lr=0.1]`.

    Raises:
        ConfigError: The bar is not drawn at every step, or starts anew and shows no epoch.
    """
    counted = [Counted(line, *line.bar, _epoch(line), True) for line in lines if line.bar]
    # A bar moves on before it is given the new rate, so its last state at each count is the one.
    runs = itertools.groupby(counted, lambda row: (row.epoch, row.done))
    latest = [list(states)[-1] for _, states in runs]
    for before, row in itertools.pairwise(latest):
        if row.epoch == before.epoch and row.done != before.done + 1:
            raise ConfigError(
                f"has its rates in a progress bar, which goes from {before.done:,} to {row.done:,} "
                f"in line {row.line.number:,}, so their steps are uncertain. Print the step beside "
                "the rate, or give the run's event files"
            )
    return latest


def restarts_each_epoch(rows: Sequence[Counted]) -> bool:
    """Whether the counters count within an epoch. Where the rows show that, the form is ignored."""
    restarts = goes_on = 0
    for before, row in itertools.pairwise(rows):
        if before.epoch is not None and row.epoch is not None and row.epoch > before.epoch:
            restarts += row.done <= before.done
            goes_on += row.done > before.done
    if restarts or goes_on:
        return restarts >= goes_on
    return all(row.is_batch and row.epoch is not None for row in rows)


def epoch_starts(rows: Sequence[Counted], remark: Callable[[str], None]) -> dict[int, int] | None:
    """The number of batches before each of the rows' epochs, or None if they give no length.

    Raises:
        ConfigError: The epochs differ in length, and not all of those are known.
    """
    lengths = {(row.epoch, row.total) for row in rows if row.epoch is not None and row.total}
    if not lengths:
        return None
    epochs = sorted({row.epoch for row in rows if row.epoch is not None})
    first = 0 if epochs[0] == 0 else rows[0].line.first_epoch

    if first is None:
        first = 1
    sizes = {size for _, size in lengths}
    how = f"epochs count from {first}, and each batch is one update"
    if len(sizes) == 1:
        [size] = sizes
        remark(f"Steps were worked out from epochs of {size:,} batches, taking it that {how}")
        return {epoch: (epoch - first) * size for epoch in epochs}
    in_order = sorted(lengths)
    if [epoch for epoch, _ in in_order] != epochs or epochs[-1] - first + 1 != len(epochs):
        raise ConfigError(
            f"counts batches within epochs of {min(sizes):,} to {max(sizes):,} batches, and does "
            "not give one length for each. If it holds several runs, keep the lines of one"
        )
    remark(f"Steps were worked out from the length of each epoch, taking it that {how}")
    starts = itertools.accumulate((size for _, size in in_order), initial=0)
    return dict(zip(epochs, starts, strict=False))
