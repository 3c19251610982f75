"""Finds the lines that give a validation loss, and places them among the rows of training."""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lingsched.logs import columns
from lingsched.logs.console import counting
from lingsched.logs.console.counting import Counted
from lingsched.logs.console.scanning import Line
from lingsched.logs.console.sifting import Remark
from lingsched.logs.records import Record

_NAME = "val_loss"

_WORD = r"(?:val|valid|validation|eval|evaluation)"
_OWN_NAME = re.compile(rf"{_WORD}[ _/.-]loss|loss[_/]{_WORD}", re.I)
_PREFIX = re.compile(rf"^{_WORD}[ _/]", re.I)
_LABEL = re.compile(rf"(?<![\w/.=-])(?:train|training|test|({_WORD}))(?![\w/.=-])", re.I)
_PLAIN_LOSS = re.compile(r"(?<![\w/.-])(?:([a-z]{1,40}) )?loss\b", re.I)
# Any other word before `loss`, as in `aux loss`, names a part of it.
_WHOLE = re.compile(rf"{_WORD}|lm|total|mean|avg|average", re.I)
_MEGATRON = re.compile(r"validation loss at ([^|]{1,80})\| lm loss value:")
_RECALLED = re.compile(r"\b(?:best|lowest|previous)\b", re.I)


class Evaluation(NamedTuple):
    """A line with a validation loss.

    Attributes:
        line: The line.
        name: The cell that holds the loss.
        is_whole: Whether it is the usual evaluation's whole loss, and not a part or a batch's.
    """

    line: Line
    name: str
    is_whole: bool


def find(line: Line) -> Evaluation | None:
    """The line's validation loss, if its name or a label before it says that it is one."""
    if "tel" in line.cells and line.text.startswith("s:"):
        return Evaluation(line, "tel", True)  # llm.c.
    text = line.text.lower()
    if "val" not in text or "loss" not in text or _RECALLED.search(text, 0, text.index("loss")):
        return None
    if (megatron := _MEGATRON.search(text)) and "value" in line.cells:
        # A run ends with evaluations of another size, `on validation set` and `on test set`.
        return Evaluation(line, "value", bool(re.fullmatch(r"iteration \d+ ", megatron[1])))
    is_of_batch = bool(line.bar or line.batch or counting.unnamed_counter(line))
    if name := next(filter(_OWN_NAME.fullmatch, line.cells), None):
        return Evaluation(line, name, not is_of_batch)
    name = next((name for name in line.cells if name.lower() == "loss"), None)
    plain = _PLAIN_LOSS.search(line.text)
    if name is None or plain is None or not _is_labelled(line, plain.end()):
        return None
    return Evaluation(line, name, not is_of_batch and bool(_WHOLE.fullmatch(plain[1] or "mean")))


def _is_labelled(line: Line, end: int) -> bool:
    """Whether the last label before `end` is an evaluation's. The `val` of `val acc` is none."""
    metrics = tuple(name for name in line.cells if not columns.is_counter(_PREFIX.sub("", name)))
    labels = _LABEL.finditer(line.text, 0, end)
    own = [label for label in labels if not line.text.startswith(metrics, label.start())]
    return bool(own and own[-1][1])


def name_training_loss(line: Line) -> None:
    """Gives llm.c's `trl` the usual name too."""
    if "trl" in line.cells and line.text.startswith("s:"):
        line.cells.setdefault("loss", line.cells["trl"])


class Row(NamedTuple):
    """A row of training: its line, its step, and its counters as they were printed."""

    line: Line
    step: int
    counters: Sequence[Counted]


def merged(
    records: Sequence[Record],
    evaluations: Sequence[Evaluation],
    rows: Sequence[Row],
    is_at_step_of: Callable[[Line, Row], bool] | None,
    remark: Remark,
) -> list[Record]:
    """The records, with a cell `val_loss` for each evaluation whose place is known.

    Args:
        records: The rows that were found without regard to evaluations. Some may be evaluations.
        evaluations: In the order of writing.
        rows: The rows of training, in that order.
        is_at_step_of: For a tool that allows it, tells if a line with no step is at a row's.
        remark: Is told what was assumed or skipped.
    """
    by_line = {record.line: record for record in records}
    unplaced, skipped = [], []
    for found in evaluations:
        record = by_line.get(found.line.number)
        if record is None or record.cells.get(found.name) != found.line.cells[found.name]:
            unplaced.append(found)
        elif columns.is_evaluation(found.name):
            if found.is_whole:
                record.cells.setdefault(_NAME, record.cells[found.name])
        else:
            loss = record.cells.pop(found.name)  # It would pass for the training loss.
            if rows and not found.line.rate_names:
                unplaced.append(found)
            elif found.is_whole:
                record.cells[_NAME] = loss
            else:
                skipped.append(found)

    placed = _placed([found for found in unplaced if found.is_whole], rows, is_at_step_of)
    added = [
        Record(found.line.number, {"step": str(step), _NAME: found.line.cells[found.name]})
        for found, step in placed
    ]
    borrowed = [found for found, _ in placed if not _counters(found.line)]
    if borrowed and is_at_step_of is None:
        remark(f"Validation lines with no step take that of the row before: {_tally(borrowed)}")
    taken = {record.line for record in added}
    skipped += [found for found in unplaced if found.line.number not in taken]
    if skipped:
        remark(
            "Validation lines are skipped where the step is uncertain, or the loss may be a part's "
            f"or a batch's: {_tally(skipped)}. Print each as `step N val_loss X`"
        )
    return [*records, *added]


def _tally(evaluations: Sequence[Evaluation]) -> str:
    return f"{len(evaluations):,}, from line {min(each.line.number for each in evaluations):,} on"


def _placed(
    evaluations: Sequence[Evaluation],
    rows: Sequence[Row],
    is_at_step_of: Callable[[Line, Row], bool] | None,
) -> list[tuple[Evaluation, int]]:
    """Those that can be placed, with their steps. All between two rows stand or fall together."""
    numbers = [row.line.number for row in rows]
    between: dict[int, list[Evaluation]] = defaultdict(list)
    for found in evaluations:
        between[bisect.bisect_right(numbers, found.line.number)].append(found)
    placed = []
    misfits = 0
    for index, group in between.items():
        before = rows[index - 1] if index else None
        after = rows[index] if index < len(rows) else None
        steps = [_step(found.line, before, after, is_at_step_of) for found in group]
        # Two losses for one step are those of batches, or of several sets of data.
        losses = {found.line.cells[found.name] for found in group}
        if None in steps or len(losses) > len(set(steps)):
            misfits += len(group) if _counters(group[0].line) else 0
        else:
            placed += [(each, at) for each, at in zip(group, steps, strict=True) if at is not None]
    # A count of evaluations or of their batches fits now and then by chance.
    if misfits > len(placed):
        return [(found, step) for found, step in placed if not _counters(found.line)]
    return placed


def _counters(line: Line) -> list[Counted]:
    """The scanner takes the label in `eval step 50` for a part of the counter's name."""
    cells = {_PREFIX.sub("", name): text for name, text in line.cells.items()}
    totals = {_PREFIX.sub("", name): total for name, total in line.totals.items()}
    return counting.counters_of(line._replace(cells=cells, totals=totals))


def _step(
    line: Line,
    before: Row | None,
    after: Row | None,
    is_at_step_of: Callable[[Line, Row], bool] | None,
) -> int | None:
    counters = _counters(line)
    if not counters:
        if before is None or (is_at_step_of and not is_at_step_of(line, before)):
            return None
        return before.step
    near = before or after
    if near is None:
        return None
    pairs = [(a, b) for a in counters for b in near.counters if a.name.lower() == b.name.lower()]
    pairs = [(own, other) for own, other in pairs if own.total in (None, other.total)]
    for own, other in pairs:
        if other.done == near.step:
            is_late_enough = before is None or before.step <= own.done
            goes_back = before is not None and after is not None and after.step < before.step
            is_early_enough = after is None or goes_back or own.done <= after.step
            return own.done if is_late_enough and is_early_enough else None
    # The counter is not the step, as when it starts anew with each epoch.
    is_same = any(own.done == other.done and own.epoch == other.epoch for own, other in pairs)
    return near.step if is_same else None
