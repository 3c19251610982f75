"""Reads JSON and JSON Lines, with what `trainer_state.json` says beyond rows."""

import functools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from lingsched import limits
from lingsched.errors import ConfigError, brief
from lingsched.logs import records
from lingsched.logs.builder import TableBuilder
from lingsched.logs.records import Block
from lingsched.logs.table import Table

# Numbers stay text, since their digits show how they were rounded.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)

_COMMENT = re.compile(r"(?m)^(?:```|//|#).*")
_START = re.compile(r'\s*(?:\{\s*(?:["}]|\Z)|\[\s*(?:[\[{\]]|\Z))')
_OBJECT_LINE = re.compile(r'(?m)^[ \t]*\{ ?".*\}[ \t]*$')
_TENSORBOARD_NAMES = ("wall time", "step", "value")
_LONGEST_PREFIX = 200


def is_document(sample: str) -> bool:
    """Whether it is one object or one list of rows, or the start of one, below any comments."""
    sample = _COMMENT.sub("", sample).strip()
    if not _START.match(sample):
        return False
    try:
        return _DECODER.raw_decode(sample)[1] == len(sample)
    except RecursionError:
        return True
    except json.JSONDecodeError as error:
        # It is cut off, unless only its first line is like JSON, or it is damaged JSON Lines.
        is_other_text = error.lineno == 1 and "\n" in sample
        return not is_other_text and (sample.startswith("[") or "\n{" not in sample)


def other_lines(sample: str) -> str | None:
    """The text around the objects, if at least half of the lines are objects, as in JSON Lines."""
    rest, count = _OBJECT_LINE.subn("", _COMMENT.sub("", sample))
    others = len(re.findall(r"\S.*", rest))
    return rest if count >= max(others, 1) else None


def read_document(blocks: Iterable[Block], builder: TableBuilder) -> Table:
    """A row for each object. The values in a nested object have names such as `lr/backbone`."""
    texts, size = [], 0
    for block in blocks:
        size += len(block.text)
        limits.check_limit(size, limits.LOG_BYTES, "bytes", "Write it as JSON Lines")
        texts.append(_COMMENT.sub("", block.text))
    try:
        whole = _DECODER.decode("".join(texts))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"is not valid JSON, and may be cut off: {error}") from None
    is_trainer_state = isinstance(whole, dict) and "log_history" in whole
    rows = whole["log_history"] if is_trainer_state else whole
    numbered = enumerate(rows if isinstance(rows, list) else [rows], 1)
    table = _table(((number, _as_row(row, number)) for number, row in numbered), builder)
    table = replace(table, counts_lines=False)
    return _with_trainer_state(table, whole) if is_trainer_state else table


def read_lines(blocks: Iterable[Block], builder: TableBuilder) -> Table:
    """A row for each line that is an object."""

    def rows() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in records.lines(blocks):
            text = line.strip("\ufeff \t\n")  # Files that were joined have a BOM on a later line.
            try:
                row, end = _DECODER.raw_decode(text)
            except (ValueError, RecursionError):
                row, end = None, 0
            # A bad byte in a number is no JSON, but one in a name would hide that cell.
            is_row = end == len(text) and isinstance(row, dict)
            if is_row and (text.isascii() or "\ufffd" not in "".join(row)):
                yield number, _flat(row) if text.count("{") > 1 else row
            elif text and not _COMMENT.match(text):
                builder.add_damaged(number, line, "is not a JSON object. Fix or remove the line")

    return _table(rows(), builder)


def _table(rows: Iterable[tuple[int, dict[str, Any]]], builder: TableBuilder) -> Table:
    kept_names = functools.lru_cache(maxsize=1024)(builder.add_names)
    for number, row in rows:
        names = kept_names(tuple(row))
        texts = [text if type(text := row[name]) is str else _text(text) for name in names]
        builder.add_row(number, names, texts)
    return builder.undamaged_table()


def _as_row(row: Any, number: int) -> dict[str, Any]:
    if isinstance(row, list) and len(row) == len(_TENSORBOARD_NAMES):
        return dict(zip(_TENSORBOARD_NAMES, row, strict=True))
    if not isinstance(row, dict):
        raise ConfigError(f"has {brief(row)} as record {number}, where an object belongs")
    return _flat(row)


def _flat(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in row.items():
        if isinstance(value, dict) and len(prefix + key) < _LONGEST_PREFIX:
            flat.update(_flat(value, f"{prefix}{key}/"))
        else:
            flat[prefix + key] = value
    return flat


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(each if isinstance(each, str) else brief(each) for each in value)}]"
    return "" if value is None else brief(value)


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
