"""Reads the rates that a run logged: event files, CSV, JSON Lines and `trainer_state.json`."""

import csv
import itertools
import json
import math
import re
import warnings
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lingsched import limits
from lingsched._io import event_files, files
from lingsched.errors import ConfigError, brief, reading
from lingsched.logs import columns
from lingsched.logs.log import Log
from lingsched.run import Run

Progress = Callable[[float], None]
_Row = tuple[int, Any, Any]
"""The number of a line or a record, and the step and the rate in it."""

_COMMENT = r"#(?!\s*step\b)"
_NO_ROW = re.compile(rf'[\s,;|"]*$|{_COMMENT}|sep=.$', re.IGNORECASE)


def read_log(
    path: files.PathLike,
    run: Run | None = None,
    *,
    schedule: str = "learning_rate",
    step_column: str | None = None,
    rate_column: str | None = None,
    progress: Progress = lambda _: None,
) -> Log:
    r"""Reads the values that a run logged for one schedule.

    A log is CSV or a like table, JSON Lines, transformers' `trainer_state.json`, or TensorBoard's
    event files, which need TensorFlow or the extra `logs`. Of several rows for one step the last
    counts, with a warning if their values differ.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "log.csv")
    ...     _ = path.write_text("step,loss,lr\n10,2.5,0.001\n20,2.1,0.002\n")
    ...     log = read_log(path)
    >>> log.steps.tolist(), log.rates.tolist()
    ([10, 20], [0.001, 0.002])

    Args:
        path: The file, or a folder with the event files of one run. Text may be gzipped.
        run: Needed for a log that counts epochs, to turn them into steps. Each row then stands at
            the end of its epoch.
        schedule: The name of the value to look for. The default also finds spellings such as `lr`.
        step_column: The log's name for the step, if it is not a usual one.
        rate_column: The log's name or tag for the value, if `schedule` does not find it.
        progress: Called now and then with the share that has been read, from 0 to 1.

    Returns:
        The rows, by increasing step.

    Raises:
        ConfigError: If the log cannot be read, has a bad row or no rows, or has no single column
            for the step or for the value.
        ImportError: If it is event files, and nothing that decodes them is installed.
    """
    reader = _Reader(str(path), schedule, step_column, rate_column, progress)
    with reading(path):
        steps, rates = (np.array(numbers) for numbers in reader.numbers())
        if not len(steps):
            raise ConfigError("has no rows with both a step and a rate")
        if columns.counts_epochs(*reader.names):
            steps = _ends_of_epochs(steps, run or Run())
    order = np.argsort(steps, kind="stable")
    steps, rates = steps[order].astype(np.int64), rates[order]
    is_last = np.append(steps[:-1] != steps[1:], True)
    for index in np.flatnonzero(~is_last[:-1] & ~np.isclose(rates[:-1], rates[1:], 1e-6, 0))[:1]:
        message = f"{path} has several rates for step {steps[index]:,}, as after a rollback"
        warnings.warn(f"{message}: the last of each step counts", stacklevel=2)
    return Log(steps[is_last], rates[is_last])


def _ends_of_epochs(epochs: NDArray[np.float64], run: Run) -> NDArray[np.float64]:
    """Keras numbers epochs from 0. Epochs from 1, or with fractions, are amounts already."""
    ahead = epochs.min() != 1 and not (epochs % 1).any()
    return np.array([run.step_at(f"{epoch + ahead:.12f} epochs") for epoch in epochs], float)


def _delimiter(header: str) -> str:
    bare = re.sub(r'".*?"', "", header)
    return max("\t;,|", key=bare.count) if re.search("[\t;,|]", bare) else " "


@dataclass
class _Reader:
    path: str
    schedule: str
    step_column: str | None
    rate_column: str | None
    progress: Progress
    names: tuple[str, str] = ("", "")
    _before_number = ":"
    _nan_is_blank = False

    def numbers(self) -> tuple[Any, Any]:
        steps, rates, has_commas = array("d"), array("d"), False
        is_events = Path(self.path).is_dir() or Path(self.path).match(event_files.PATTERN)
        for line, step, rate in self._events() if is_events else self._text():
            if rate is None or rate == "":
                continue
            try:
                pair = float(step), float(rate)
            except (TypeError, ValueError, OverflowError):
                with reading(self._place(line)):
                    pair, has_commas = self._unusual(step, rate), True
            is_whole = pair[0] % 1 == 0 or columns.counts_epochs(*self.names)
            if not (is_whole and 0 <= pair[0] < 2**53) or (has_commas and "." in str(step)):
                raise self._bad_step(step, self._place(line))
            if not math.isnan(pair[1]) or not self._nan_is_blank:
                steps.append(pair[0])
                rates.append(pair[1])
        return steps, rates

    def _place(self, number: int) -> str:
        return f"{self.path}{self._before_number}{number}"

    def _unusual(self, step: Any, rate: Any) -> tuple[float, float]:
        """A rate may have a decimal comma, or be the list that `get_last_lr` gives."""
        if isinstance(rate, list) and len(set(map(str, rate))) == 1:
            rate = rate[0]
        try:
            number = float(step)
        except (TypeError, ValueError, OverflowError):
            raise self._bad_step(step) from None
        try:
            return number, float(str(rate).strip("[] ").replace(",", ".").replace("\u2212", "-"))
        except ValueError:
            problem = f"must be a number, got {brief(rate)}. Mend or remove the row"
            raise ConfigError(problem, self.names[1]) from None

    def _bad_step(self, step: Any, source: str = "") -> ConfigError:
        problem = f"must be a whole number of steps with no separators, got {brief(step)}"
        return ConfigError(problem, self.names[0], source)

    def _choose(self, names: list[str]) -> tuple[str, str]:
        rate = columns.rate_column(names, self.rate_column, self.schedule)
        self.names = columns.step_column(names, self.step_column), rate
        return self.names

    def _told(self, items: list[Any]) -> Iterator[Any]:
        for start in range(0, len(items), 50_000):
            self.progress(start / len(items))
            yield from items[start : start + 50_000]

    def _text(self) -> Iterable[_Row]:
        text = files.read_text(self.path, limits.LOG_BYTES)
        if not text.strip():
            raise ConfigError("is empty")
        if text.startswith(("```", "//", "#")):
            text = re.sub(rf"(?im)^(```|//|{_COMMENT}).*", "", text)
        if not re.match(r"\s*[\[{]", text):
            return self._table(text.split("\n"))
        try:
            whole = json.loads(text)
        except (ValueError, RecursionError) as error:
            if not re.match(r"\s*\{.*\}[ \t]*\n", text):
                raise ConfigError(f"is not valid JSON, and may be cut off: {error}") from None
            return self._records(self._json_lines(text.split("\n")))
        self._before_number = ", record "
        rows = whole.get("log_history", [whole]) if isinstance(whole, dict) else whole
        return self._records(enumerate(self._told(rows if isinstance(rows, list) else [rows]), 1))

    def _json_lines(self, lines: list[str]) -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(self._told(lines), start=1):
            try:
                if line.strip():
                    yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                self._cut_off_or_raise(f"is not valid JSON: {error}", number, lines)

    def _records(self, records: Iterable[tuple[int, Any]]) -> Iterator[_Row]:
        """Takes the names from the first record that has a rate, since others hold evaluations."""
        seen: dict[str, None] = {}
        for number, record in records:
            if isinstance(record, list) and len(record) == 3:  # TensorBoard's export.
                record = dict(zip(("wall time", "step", "value"), record, strict=True))
            if not isinstance(record, dict):
                raise ConfigError(
                    f"has {brief(record)} as record {number}, where an object belongs"
                )
            if not self.names[1] and record.keys() - seen.keys():
                seen |= dict.fromkeys(record)
                if columns.has_rate(list(record), self.rate_column, self.schedule):
                    self._choose(list(record))
            if self.names[1]:
                step, rate = self.names
                if rate not in record and record.keys() - seen.keys():
                    record = {name.lower(): value for name, value in record.items()}
                    step, rate = step.lower(), rate.lower()
                yield number, record.get(step), record.get(rate)
        if not self.names[1] and seen:
            self._choose(list(seen))

    def _header_at(self, lines: list[str]) -> int:
        """The index of the first line that names a step and a rate, below any titles."""
        filled = (index for index, line in enumerate(lines) if not _NO_ROW.match(line))
        heads = list(itertools.islice(filled, 20))
        for index in itertools.takewhile(lambda i: not re.match(r'"?\d+\b', lines[i]), heads):
            names = [cell.strip('"# ') for cell in lines[index].split(_delimiter(lines[index]))]
            has_rate = columns.has_rate(names, self.rate_column, self.schedule)
            if has_rate and columns.has_step(names, self.step_column):
                return index
        return heads[0] if heads else 0

    def _table(self, lines: list[str]) -> Iterator[_Row]:
        top = self._header_at(lines)
        lines[:top], delimiter = [""] * top, _delimiter(lines[top])
        rows = csv.reader(self._told(lines), delimiter=delimiter, skipinitialspace=True)
        header: list[str] = []
        try:
            for row in rows:
                if not row or _NO_ROW.match(lines[rows.line_num - 1]):
                    continue
                if not header:
                    header, names = row, [name.lstrip("#").strip() for name in row]
                    step, rate = map(names.index, self._choose(names))
                    width = max(index for index, name in enumerate(names) if name) + 1
                    # Tables that join several metrics mark the gaps so.
                    self._nan_is_blank = len(header) > 3
                elif len(row) < width or any(row[len(header) :]):
                    problem = f"has {len(row)} cells, and the header {len(header)}"
                    hint = ". Is there a comma in a number?" if len(row) > width else ""
                    self._cut_off_or_raise(problem + hint, rows.line_num, lines)
                elif row[step] != header[step]:
                    yield rows.line_num, row[step], row[rate].strip()
        except csv.Error as error:
            raise ConfigError(f"is not CSV: {error}", source=self._place(rows.line_num)) from None

    def _cut_off_or_raise(self, problem: str, number: int, lines: list[str]) -> None:
        if number < len(lines):
            raise ConfigError(problem, source=self._place(number)) from None
        message = f"{self._place(number)}: the last line is left out: it {problem}"
        warnings.warn(message, stacklevel=2)

    def _events(self) -> Iterator[_Row]:
        top = Path(self.path)
        paths = sorted(top.rglob(event_files.PATTERN)) if top.is_dir() else [top]
        if not paths:
            raise ConfigError("is a folder with no TensorBoard event files. Name the log itself")
        points: dict[str, dict[Path, Any]] = defaultdict(lambda: defaultdict(lambda: array("d")))
        for index, path in enumerate(paths):

            def tell(share: float, done: int = index) -> None:
                self.progress((done + share) / len(paths))

            try:
                folder = path.parent
                for tag, step, value in event_files.EventFile(str(path), tell).poll()[1]:
                    points[tag][folder].extend((step, value))
            except OSError as error:
                raise ConfigError(f"cannot be read: {error.strerror}", source=str(path)) from None
        tag = columns.rate_column(list(points), self.rate_column, self.schedule)
        if len(points[tag]) > 1:
            raise ConfigError(f"holds several runs: {brief([*map(str, points[tag])])}. Name one")
        self.names, [numbers] = ("step", tag), points[tag].values()
        self._before_number = ", record "
        yield from zip(itertools.count(1), numbers[::2], numbers[1::2], strict=False)
