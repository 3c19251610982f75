"""Reads JSON and JSON Lines, with what `trainer_state.json` and mmcv's logs say beyond rows."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from lingsched import limits
from lingsched.errors import ConfigError, brief
from lingsched.logs import records
from lingsched.logs.records import Progress, Record
from lingsched.logs.table import Table

# Numbers stay text, since their digits show how they were rounded.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)

_COMMENT = re.compile(r"(?m)^(?:```|//|#).*")
_START = re.compile(r'\{\s*["}]|\[\s*(?:[\[{\]]|\Z)|\{\s*\Z')
_TENSORBOARD_NAMES = ("wall time", "step", "value")
_LONGEST_PREFIX = 200
_MMCV_DECIMALS = 5


class OtherTextError(ConfigError):
    """A line among JSON Lines was never meant as JSON, so the text may be console output."""


def looks_like_json(text: str) -> bool:
    """Whether it begins with an object or a list of rows, below any comments."""
    first = re.search(r"(?m)^(?!```|//|#)[ \t]*(?=\S)", text)
    return bool(first and _START.match(text, first.end()))


def read(source: str, text: str, progress: Progress) -> Table:
    """A row for each object. The values in a nested object have names such as `lr/backbone`."""
    if text.lstrip().startswith(("```", "//", "#")):
        text = _COMMENT.sub("", text)
    try:
        whole = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        first_line = text.lstrip().partition("\n")[0].rstrip()
        if not (first_line.startswith("{") and first_line.endswith("}")):
            raise OtherTextError(f"is not valid JSON, and may be cut off: {error}") from None
        return _table(source, _lines(source, text.split("\n"), progress), counts_lines=True)
    is_trainer_state = isinstance(whole, dict) and "log_history" in whole
    rows = whole["log_history"] if is_trainer_state else whole
    rows = rows if isinstance(rows, list) else [rows]
    table = _table(source, enumerate(records.reporting(rows, progress), 1), counts_lines=False)
    return _with_trainer_state(table, whole) if is_trainer_state else table


def _lines(source: str, lines: list[str], progress: Progress) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(records.reporting(lines, progress), start=1):
        if not line.strip() or _COMMENT.match(line):
            continue
        try:
            yield number, _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            place, problem = f"{source}:{number}", f"is not valid JSON: {error}"
            if number < len(lines):
                kind = ConfigError if line.lstrip().startswith('{"') else OtherTextError
                raise kind(f"{problem}. Mend or remove the line", source=place) from None
            records.leave_out_last_line(place, problem)


def _table(source: str, rows: Iterable[tuple[int, Any]], *, counts_lines: bool) -> Table:
    validated: Counter[str] = Counter()
    is_mmcv = False

    def training_records() -> Iterator[Record]:
        nonlocal is_mmcv
        for number, row in rows:
            cells = dict(_cells(_as_object(row, number)))
            if "mode" in cells and "iter" in cells and "epoch" in cells:
                is_mmcv = True
                # Here `iter` counts validation batches, and the rate is only repeated.
                if cells["mode"] == "val":
                    validated.update(cells.keys())
                    continue
            yield Record(number, cells)

    table = Table.from_records(source, training_records(), counts_lines=counts_lines)
    left_out = {name: {"logged during validation": count} for name, count in validated.items()}
    return replace(table, left_out=left_out, decimals=_MMCV_DECIMALS if is_mmcv else None)


def _as_object(row: Any, number: int) -> dict[str, Any]:
    if isinstance(row, list) and len(row) == len(_TENSORBOARD_NAMES):
        return dict(zip(_TENSORBOARD_NAMES, row, strict=True))
    if not isinstance(row, dict):
        raise OtherTextError(f"has {brief(row)} as record {number}, where an object belongs")
    return row


def _cells(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in row.items():
        if isinstance(value, str):
            yield prefix + key, value
        elif isinstance(value, dict) and len(prefix + key) < _LONGEST_PREFIX:
            yield from _cells(value, f"{prefix}{key}/")
        elif isinstance(value, list):
            yield prefix + key, f"[{', '.join(map(_text, value))}]"
        elif value is not None:
            yield prefix + key, _text(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else brief(value)


def _with_trainer_state(table: Table, state: dict[str, Any]) -> Table:
    length = _count(state.get("max_steps"))
    done = _count(state.get("global_step"))
    was_told_to_stop: Any = state
    for key in ("stateful_callbacks", "TrainerControl", "args", "should_training_stop"):
        was_told_to_stop = was_told_to_stop.get(key) if isinstance(was_told_to_stop, dict) else None
    is_through = length is not None and done is not None and done >= length
    return replace(table, stated_length=length, has_ended=is_through or was_told_to_stop is True)


def _count(value: Any) -> int | None:
    if not isinstance(value, str) or not re.fullmatch(r"[0-9]{1,19}(\.0*)?", value):
        return None
    count = int(value.partition(".")[0])
    return count if 0 < count < limits.LAST_STEP else None
