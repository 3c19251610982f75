"""Picks the rows of a log out of what a training program printed."""

import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from lingsched.errors import ConfigError
from lingsched.logs.console import counting, scanning
from lingsched.logs.console.counting import Counted
from lingsched.logs.console.scanning import Line
from lingsched.logs.console.trainer import TrainerOutput
from lingsched.logs.records import Progress, Record

Remark = Callable[[str], None]

_FIRST_LINE = re.compile(r"^(?![ \t]*(?:$|#|//|```)).+", re.MULTILINE)
_JSON = re.compile(r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[{\]"]|\[\s*(?:[\d"]|$)|$))')
_TABLE_ROW = re.compile(r'^[ "]{0,40}[\d.]{1,40}[ "]{0,40}[,;\t| ][-+\d.e,;\t| "]{1,2000}$', re.M)
_CHARACTERS_SAMPLED = 4000

_ARGUMENTS = re.compile(r"\b(?:Namespace|\w{0,40}Arguments|\w{0,40}Config)\(")
_SETTING = re.compile(
    r"""\b(?:seed|(?:output|save|data|log|work)_(?:dir|path)|resume|(?:num_)?workers|optimizer
    |warm_?up_\w{1,20}|(?:num_|max_|train_)epochs|min_lr|lr_scheduler\w{0,9}|log_interval
    )["']?[ ]?[:=]""",
    re.VERBOSE,
)

# A kind of line that has this many different contents is printed as the run goes on.
_RECURS = 3


def is_console(text: str) -> bool:
    """Whether the text has lines that name a step or an epoch and a value, and is not JSON."""
    first = _FIRST_LINE.search(text)
    if first is None or _JSON.match(first[0][:_CHARACTERS_SAMPLED]):
        return False
    # A table's title may read like a row, and a long table must not be searched to its end.
    sample = text[:_CHARACTERS_SAMPLED]
    numeric_lines = len(_TABLE_ROW.findall(sample))
    if 2 * numeric_lines > sample.count("\n"):
        return False
    rows = filter(_is_evidence, counting.under_headings(scanning.lines(text)))
    needed = _RECURS if numeric_lines else 1
    return len(list(itertools.islice(rows, needed))) == needed


def _is_evidence(line: Line) -> bool:
    if not line.cells or line.text.startswith(("#", "//")):
        return False
    if line.bar or line.batch:
        return True
    has_place = counting.counter_of(line) or counting.epoch_name(line)
    return len(line.cells) > 1 and bool(has_place)


def _warn(remark: str) -> None:
    warnings.warn(remark, stacklevel=2)


def records(
    text: str, progress: Progress = lambda _: None, remark: Remark = _warn
) -> Iterator[Record]:
    r"""The lines that are rows, with the step of each as the cell `step`.

    >>> list(records("loading\n iteration 20/ 5000 | learning rate: 1.2E-04 |\n"))[0].cells
    {'iteration': '20', 'learning rate': '1.2E-04', 'step': '20', 'total_steps': '5000'}

    Args:
        text: The output.
        progress: Is told the share that has been read.
        remark: Is told what was assumed or skipped.

    Raises:
        ConfigError: It has rates, and their steps cannot be known for certain.
    """
    output = _Output()
    for line in counting.under_headings(scanning.lines(text, progress)):
        output.sort(line)
    return iter(sorted(output.records(remark), key=lambda record: record.line))


@dataclass
class _Output:
    """The lines that have numbers, by how they show their place in the run."""

    counted: list[Counted] = field(default_factory=list)
    trainer: TrainerOutput = field(default_factory=TrainerOutput)
    others: list[Line] = field(default_factory=list)

    def sort(self, line: Line) -> None:
        counted = counting.counter_of(line)
        if counted is None and self.trainer.see(line):
            return
        if not line.cells or _lists_settings(line):
            return
        if counted:
            self.counted.append(counted)
        elif line.rate_names or counting.epoch_name(line):
            self.others.append(line)

    def records(self, remark: Remark) -> list[Record]:
        """The rows of the most exact kind that has rates."""
        rated = _without_echoes([row for row in self.counted if row.line.rate_names], remark)
        rated = rated[_preamble([row.line for row in rated], remark) :]
        stepless = [line for line in self.others if line.rate_names]
        if self.trainer.lines and len(rated) < len(self.trainer.lines):
            return self._trainer_records(remark)
        if not rated and any(line.bar for line in stepless):
            remark("The steps are the counts of the progress bar that shows the rates")
            return _counted_records(counting.from_bars(stepless), remark)
        by_epoch = [line for line in stepless if counting.epoch_name(line)]
        if rated and (len(rated) >= _RECURS or len(by_epoch) <= len(rated)):
            _report_garbled(self.counted, rated[0].line, remark)
            return _counted_records(rated, remark) + _strays(stepless, rated[0].line)
        if by_epoch:
            return _as_they_are(by_epoch[_preamble(by_epoch, remark) :])
        # The caller may look for another value, or know another name for the step.
        rest = _as_they_are(_recurring(self.others))
        return rest + (_counted_records(self.counted, remark) if self.counted else [])

    def _trainer_records(self, remark: Remark) -> list[Record]:
        found = self.trainer.steps()
        if found is None:
            raise ConfigError(
                "is a Trainer's output, whose rows have no step, and its progress bar and epochs "
                "leave the steps uncertain. Give the trainer_state.json of a checkpoint, add a "
                "line such as `logging_steps=10` with the run's own setting, or capture the "
                "output with `python -u ... > train.log 2>&1`"
            )
        steps, origin = found
        remark(f"The Trainer's rows have no step, so the steps were taken from {origin}")
        total = self.trainer.total_steps
        rows = zip(self.trainer.lines, steps, strict=True)
        summary = [self.trainer.summary] if self.trainer.summary else []
        return [_record(line, step, total) for line, step in rows] + _as_they_are(summary)


def _counted_records(rows: Sequence[Counted], remark: Remark) -> list[Record]:
    if not counting.restarts_each_epoch(rows):
        # Beside an epoch, a total is the run's only if the counter is seen to go on through them.
        epochs = {row.epoch for row in rows}
        is_whole_run = epochs == {None} or len(epochs) > 1
        return [_record(row.line, row.done, row.total if is_whole_run else None) for row in rows]
    starts = counting.epoch_starts(rows, remark)
    made = []
    for row in rows:
        if row.epoch is None:
            made.append(Record(row.line.number, _without_step(row.line)))
        elif starts is None:
            # As in mmcv's JSON, for which the run's own length of an epoch is used.
            cells = {**_without_step(row.line), "epoch": str(row.epoch), "iter": str(row.done)}
            made.append(Record(row.line.number, cells))
        else:
            made.append(_record(row.line, starts[row.epoch] + row.done, None))
    return made


def _record(line: Line, step: int, total: int | None) -> Record:
    cells = {**_without_step(line), "step": str(step)}
    if total is not None:
        cells["total_steps"] = str(total)
    return Record(line.number, cells)


def _without_step(line: Line) -> dict[str, str]:
    """`Step` and `Epoch` would be second columns beside the `step` and `epoch` that are given."""
    cells = {name: text for name, text in line.cells.items() if name.lower() != "step"}
    if name := counting.epoch_name(line):
        cells["epoch"] = cells.pop(name)
    return cells


def _as_they_are(lines: Sequence[Line]) -> list[Record]:
    return [Record(line.number, line.cells) for line in lines]


def _strays(stepless: Sequence[Line], first_row: Line) -> list[Record]:
    """The rates without a step among the rows, so that they are counted as left out."""
    names = first_row.rate_names
    return [
        Record(line.number, cells)
        for line in stepless
        if line.number > first_row.number
        and (cells := {name: line.cells[name] for name in names if name in line.cells})
    ]


def _report_garbled(rows: Sequence[Counted], first_row: Line, remark: Remark) -> None:
    """Processes that share a console can print into each other's lines."""
    name = first_row.rate_names[0]
    assigned = re.compile(rf"\b{re.escape(name)}[\"']? ?[:=]")
    lines = [row.line for row in rows if assigned.search(row.line.text) and not row.line.rate_names]
    if lines:
        remark(
            f"Lines with a step and no number after `{name}` are left out: {len(lines):,}, "
            f"from line {lines[0].number:,} on"
        )


def _without_echoes(rows: list[Counted], remark: Remark) -> list[Counted]:
    """DeepSpeed prints the rate too, but with a count and a timing of its own."""
    own = [row for row in rows if not ("skipped" in row.line.cells and "mom=" in row.line.text)]
    if not own or len(own) == len(rows):
        return rows
    remark(f"DeepSpeed's own lines are left out for the trainer's: {len(rows) - len(own):,}")
    return own


def _lists_settings(line: Line) -> bool:
    if "(" in line.text and _ARGUMENTS.search(line.text):
        return True
    return len(line.cells) > 2 and len(set(_SETTING.findall(line.text))) > 2


def _recurring(lines: Sequence[Line]) -> list[Line]:
    """The lines whose names also stand in others, with other values."""
    contents: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    for line in lines:
        seen = contents[tuple(line.cells)]
        if len(seen) < _RECURS:
            seen.add(tuple(line.cells.values()))
    return [line for line in lines if len(contents[tuple(line.cells)]) >= _RECURS]


def _preamble(lines: Sequence[Line], remark: Remark) -> int:
    """How many lines at the top only announce settings, as `decay: step=30, lr=0.1` does."""
    recurring = _recurring(lines)
    if not recurring:
        return 0
    for count, line in enumerate(lines):
        if line is recurring[0] or "loss" in line.text.lower():
            if count:
                remark(
                    f"The rates above line {line.number:,} were taken for settings: their lines "
                    "have no loss, and are not like those that follow"
                )
            return count
    return 0
