"""Finds the counter in a line of console output, and turns a count within an epoch into a step."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lingsched.errors import ConfigError
from lingsched.logs.console.scanning import Line

# The names of counters, in the order of preference. A `_GLOBAL` one never restarts with an epoch.
# A `_BATCH` one always does, so it gives a step only in a line that also shows the epoch.
# Where batches are accumulated, `step` counts updates and `iter` batches.
_GLOBAL = r"global.?(?:steps?|iter(?:ation)?)|(?:num|total)_updates|g_?step"
_STEP = r"step|current_steps?"
_ITERATION = r"iter|iteration|itr"
_PLURAL = r"steps|iters|iterations|updates?|it"
_BATCH = r"batch|batch_idx|batches"
_COUNTER = re.compile(
    rf"(?:train(?:ing|er)?[/_])?(?:({_GLOBAL})|({_STEP})|({_ITERATION})|({_PLURAL})|({_BATCH}))",
    re.IGNORECASE,
)
_GLOBAL_RANK, _ITERATION_RANK, _BATCH_RANK = 1, 3, 5

IN_BRACKETS = "[batch/batches]"
"""The name of a counter that has none, as in `Epoch [1][50/7330]`."""

# fairseq writes its millionth update as `1e+06`.
_WHOLE = re.compile(r"\d{1,15}|\d(\.\d{1,9})?e\+0\d")

_HEADING = re.compile(r"[-=*#\[ ]{0,80}epoch:? ?(\d{1,9})( ?/ ?\d{1,9})?[-=*#\]: ]{0,80}", re.I)
_UNNAMED = re.compile(r"(?:^|[-|\]] ) {0,20}\[ {0,20}(\d{1,12}) ?/ {0,20}(\d{1,12})\]")
_KERAS_BAR = re.compile(r" {0,20}(\d{1,12})/(\d{1,12}) ")


class Counted(NamedTuple):
    """A line with a counter.

    Attributes:
        line: The line.
        done: What the counter shows.
        total: What it counts up to, if the line says.
        epoch: The line's epoch, if that is a whole number and the counter may start anew with it.
        is_batch: Whether the counter's name or form says that it starts anew with each epoch.
        name: The counter's name.
    """

    line: Line
    done: int
    total: int | None
    epoch: int | None
    is_batch: bool = False
    name: str = IN_BRACKETS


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


def keras_epoch_length(lines: Sequence[Line]) -> int | None:
    """The batches in an epoch, if Keras's bars show the rates and agree on it.

    The releases whose bars count examples show no rate in them, or else give the time per sample.
    """
    bars = (_KERAS_BAR.match(line.text) for line in lines if "/sample" not in line.text)
    lengths = {int(bar[2]) for bar in bars if bar}
    return lengths.pop() if len(lengths) == 1 else None


def counters_of(line: Line, wanted: str | None = None) -> list[Counted]:
    """The line's counters from the likeliest on, apart from a progress bar's.

    Args:
        line: The line.
        wanted: The user's name for the step, which comes first.
    """
    epoch = _epoch(line)
    ranked: list[tuple[float, Counted]] = []
    for name, text in line.cells.items():
        match = _COUNTER.fullmatch(name)
        rank = match.lastindex if match else None
        if name == "s" and line.text.startswith("s:"):
            rank = _GLOBAL_RANK  # llm.c.
        is_wanted = wanted is not None and name.lower() == wanted.lower()
        if not is_wanted and (rank is None or (rank == _BATCH_RANK and epoch is None)):
            continue
        if (done := _whole(text)) is not None:
            own_epoch = None if rank == _GLOBAL_RANK else epoch
            row = Counted(line, done, line.totals.get(name), own_epoch, rank == _BATCH_RANK, name)
            ranked.append((0 if is_wanted or rank is None else rank, row))
    if line.batch:
        ranked.append((_ITERATION_RANK + 0.5, Counted(line, *line.batch, epoch, is_batch=True)))
    return [row for _, row in sorted(ranked, key=lambda pair: pair[0])]


def unnamed_counter(line: Line) -> Counted | None:
    """The counter of a line such as `[10/400] loss 2.5`."""
    match = _UNNAMED.search(line.text)
    return Counted(line, int(match[1]), int(match[2]), _epoch(line), True) if match else None


def from_brackets(lines: Sequence[Line]) -> list[Counted]:
    """The unnamed counters, unless they only repeat the epoch.

    Raises:
        ConfigError: They go back, and no epoch says why.
    """
    rows = [row for line in lines if (row := unnamed_counter(line))]
    epochs = {row.epoch for row in rows}
    if 2 * len(rows) <= len(lines) or (None not in epochs and len(epochs) == len(rows)):
        return []
    for before, row in itertools.pairwise(rows):
        if row.epoch == before.epoch and row.done < before.done:
            raise ConfigError(
                f"has a count in brackets that goes back from {before.done:,} to {row.done:,} in "
                f"line {row.line.number:,}, so it may not be the step. Print `step N` by the rate"
            )
    return rows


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
