"""Picks the rows of a log out of what a training program printed."""

import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lingsched.errors import ConfigError
from lingsched.logs import columns
from lingsched.logs.console import counting, rivals, scanning, sifting, validation
from lingsched.logs.console.counting import Counted
from lingsched.logs.console.scanning import Line
from lingsched.logs.console.sifting import Remark
from lingsched.logs.console.trainer import TrainerOutput, is_same_step
from lingsched.logs.records import Progress, Record

_FIRST_LINE = re.compile(r"^(?![ \t]*(?:$|#|//|```)).+", re.MULTILINE)
_JSON = re.compile(r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[{\]"]|\[\s*(?:[\d"]|$)|$))')
_TABLE_ROW = re.compile(r'^[ "]{0,40}[\d.]{1,40}[ "]{0,40}[,;\t| ][-+\d.e,;\t| "]{1,2000}$', re.M)
_CHARACTERS_SAMPLED = 4000

_ABBREVIATED = re.compile(r"\b(?:step|iter|iteration)s?[ :=]{1,20}[\d.]{1,20}[kmb]\b", re.I)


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
    needed = sifting.RECURS if numeric_lines else 1
    return len(list(itertools.islice(rows, needed))) == needed


def shows_rates(text: str) -> bool:
    """Whether a line near the top has a rate after its name, with or without a step."""
    lines = scanning.lines(text[: 25 * _CHARACTERS_SAMPLED])
    return any(line.rate_names and not line.text.startswith(("#", "//")) for line in lines)


def _is_evidence(line: Line) -> bool:
    if not line.cells or line.text.startswith(("#", "//")):
        return False
    if line.bar or line.batch:
        return True
    has_place = counting.counters_of(line) or counting.epoch_name(line)
    return len(line.cells) > 1 and bool(has_place)


def _warn(remark: str) -> None:
    warnings.warn(remark, stacklevel=2)


def records(
    text: str,
    progress: Progress = lambda _: None,
    remark: Remark = _warn,
    step_column: str | None = None,
    loss_remark: Remark | None = None,
) -> Iterator[Record]:
    r"""The lines that are rows, with the step of each as the cell `step`.

    >>> list(records("loading\n iteration 20/ 5000 | learning rate: 1.2E-04 |\n"))[0].cells
    {'iteration': '20', 'learning rate': '1.2E-04', 'step': '20', 'total_steps': '5000'}

    Args:
        text: The output.
        progress: Is told the share that has been read.
        remark: Is told what was assumed or skipped.
        step_column: The name of the counter to take, if the user gave one.
        loss_remark: Is told in place of `remark` what concerns only the losses.

    Raises:
        ConfigError: It has rates, and their steps cannot be known for certain.
    """
    is_step = step_column is not None and not columns.counts_epochs(step_column, "")
    output = _Output(step_column if is_step else None)
    for line in counting.under_headings(scanning.lines(text, progress)):
        output.sort(line)
    found = output.with_validation(output.records(remark), loss_remark or remark)
    return iter(sorted(found, key=lambda record: record.line))


@dataclass
class _Output:
    """The lines that have numbers, by how they show their place in the run."""

    wanted: str | None
    counted: list[list[Counted]] = field(default_factory=list)
    trainer: TrainerOutput = field(default_factory=TrainerOutput)
    others: list[Line] = field(default_factory=list)
    evaluations: list[validation.Evaluation] = field(default_factory=list)

    def sort(self, line: Line) -> None:
        validation.name_training_loss(line)
        if (found := validation.find(line)) and not sifting.lists_settings(line):
            self.evaluations.append(found)
        counted = counting.counters_of(line, self.wanted)
        if not counted and self.trainer.see(line):
            return
        if not line.cells or sifting.lists_settings(line):
            return
        if counted:
            self.counted.append(counted)
        elif line.rate_names or counting.epoch_name(line):
            self.others.append(line)

    def records(self, remark: Remark) -> list[Record]:
        """The rows of the most exact kind that has rates."""
        with_rates = [counters for counters in self.counted if counters[0].line.rate_names]
        rated = sifting.without_echoes(rivals.choose(with_rates, self.wanted, remark), remark)
        sifting.unify_fairseq_names(rated)
        rated = rated[sifting.preamble([row.line for row in rated], remark) :]
        stepless = [line for line in self.others if line.rate_names]
        if self.trainer.lines and len(rated) < len(self.trainer.lines):
            return self._trainer_records(remark)
        if not rated and any(line.bar for line in stepless):
            remark("The steps are the counts of the progress bar that shows the rates")
            return _counted_records(counting.from_bars(stepless), remark)
        if not rated and self.wanted is None and (unnamed := counting.from_brackets(stepless)):
            remark("The count in brackets has no name, and is taken to count updates, not epochs")
            strays = [line for line in stepless if not counting.unnamed_counter(line)]
            return _counted_records(unnamed, remark) + _strays(strays, unnamed[0].line)
        by_epoch = [line for line in stepless if counting.epoch_name(line)]
        if rated and (len(rated) >= sifting.RECURS or len(by_epoch) <= len(rated)):
            _report_garbled([counters[0] for counters in self.counted], rated[0].line, remark)
            return self._numbered(rated, remark) + _strays(stepless, rated[0].line)
        if by_epoch:
            return _epoch_records(sifting.announced_or_shown(by_epoch), remark)
        _refuse_abbreviated(stepless)
        # The caller may look for another value.
        rest = _as_they_are(sifting.recurring(self.others))
        counted = rivals.choose(self.counted, self.wanted, remark)
        return rest + (self._numbered(counted, remark) if counted else [])

    def with_validation(self, made: list[Record], remark: Remark) -> list[Record]:
        """The rows, and those of the evaluations between them."""
        if not self.evaluations:
            return made
        steps = {record.line: record.cells.get("step", "") for record in made}
        # A rate makes a line a row of training, whatever else it holds.
        apart = {each.line.number for each in self.evaluations if not each.line.rate_names}
        lines: list[tuple[Line, list[Counted]]] = [(each[0].line, each) for each in self.counted]
        lines += [(line, []) for line in (*self.trainer.lines, *self.others)]
        by_number = {
            line.number: validation.Row(line, int(steps[line.number]), counters)
            for line, counters in lines
            if steps.get(line.number, "").isdigit() and line.number not in apart
        }
        rows = [by_number[number] for number in sorted(by_number)]
        is_at_step_of = _is_at_trainers_step if self.trainer.lines else None
        return validation.merged(made, self.evaluations, rows, is_at_step_of, remark)

    def _numbered(self, rows: Sequence[Counted], remark: Remark) -> list[Record]:
        """The rows, with the step also under the name that the caller will look for."""
        made = _counted_records(rows, remark)
        if self.wanted is not None:
            for row, record in zip(rows, made, strict=True):
                if row.name.lower() == self.wanted.lower():
                    record.cells[row.name] = record.cells.get("step", str(row.done))
        return made

    def _trainer_records(self, remark: Remark) -> list[Record]:
        found = self.trainer.steps()
        if found is None:
            raise ConfigError(
                "is a Trainer's output, whose rows have no step, and its progress bar and epochs "
                "leave the steps uncertain. Give the trainer_state.json of a checkpoint, add a "
                "line `logging_steps=N` with the run's own setting, or capture the "
                "output with `python -u ... > train.log 2>&1`"
            )
        steps, origin = found
        remark(f"The Trainer's rows have no step, so the steps were taken from {origin}")
        total = self.trainer.total_steps
        rows = zip(self.trainer.lines, steps, strict=True)
        summary = [self.trainer.summary] if self.trainer.summary else []
        return [_record(line, step, total) for line, step in rows] + _as_they_are(summary)


def _is_at_trainers_step(line: Line, row: validation.Row) -> bool:
    return is_same_step(line, row.line, row.step)


def _epoch_records(lines: Sequence[Line], remark: Remark) -> list[Record]:
    lines = lines[sifting.preamble(lines, remark) :]
    length = counting.keras_epoch_length(lines)
    facts = {"steps_per_epoch": str(length)} if length else {}
    return [Record(line.number, {**facts, **line.cells}) for line in lines]


def _refuse_abbreviated(stepless: Sequence[Line]) -> None:
    for line in stepless:
        if step := _ABBREVIATED.search(line.text):
            raise ConfigError(
                f"has rounded steps, such as `{step[0]}` in line {line.number:,}. "
                "Print them in full, or give the run's event files"
            )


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
    """`Step`, `time/step` and `Epoch` would be rivals of the given `step` and `epoch`."""
    cells = {
        name: text for name, text in line.cells.items() if name.lower().rpartition("/")[2] != "step"
    }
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
