"""TOML as plain data, with the line that each key came from."""

import datetime
import re
import sys
from typing import Any

from lingsched import limits
from lingsched.errors import ConfigError, join
from lingsched.plan.file_format import documents
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.unresolved import Unreadable

_NAME = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')"""
_KEY = rf"{_NAME}(?:[ \t]*\.[ \t]*{_NAME})*"
_HEADER = re.compile(rf"\[\[?[ \t]*(?P<key>{_KEY})[ \t]*\]\]?[ \t]*(#.*)?$")
_ASSIGNMENT = re.compile(rf"(?P<key>{_KEY})(?P<space>[ \t]*)=")
_STATEMENT = re.compile(r"^[ \t]*([^\s#].*)", re.MULTILINE)
# Each closing quote is optional, so that an open string cannot make the search quadratic.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]+|\\[\s\S]|"(?!""))*"{0,5}'
    r"|'''(?:[^']+|'(?!''))*'{0,5}"
    r'|"(?:[^"\\\n]+|\\.)*"?'
    r"|'[^'\n]*'?"
    r"|#.*"
)
_PLACE = re.compile(r" \(at (line (?P<line>\d+), column \d+|end of document)\)$")


def parse_if_toml(text: str, file: str) -> Document | None:
    r"""The document in `text`, or None if that does not begin as TOML does.

    >>> parse_if_toml("[optimizer]\nlr = 3e-4", "job.toml").data
    {'optimizer': {'lr': 0.0003}}
    >>> parse_if_toml("LR=3e-4\npython train.py", "job.sh") is None
    True

    Raises:
        ConfigError: It begins as TOML, but is malformed or beyond the limits.
    """
    if text.startswith("#!"):
        return None
    has_header = False
    for statement in _STATEMENT.finditer(text, 0, limits.CONFIG_BYTES):
        # A header alone proves nothing: `[a]` is also a list in YAML.
        if _HEADER.match(statement[1]):
            has_header = True
            continue
        assignment = _ASSIGNMENT.match(statement[1])
        if assignment is None:
            return _parse_if_header_is_open(text, file, statement, has_header=has_header)
        # A shell allows no space before the sign.
        if has_header or assignment["space"]:
            return _parse(text, file)
        return _parse_if_it_has_tables(text, file)
    return None


def _parse_if_header_is_open(
    text: str, file: str, statement: re.Match[str], *, has_header: bool
) -> Document | None:
    """For a fault before the first key. The assignment after it shows that TOML was meant."""
    if not has_header and not re.match(r"\[\w", statement[1]):
        return None
    following = _STATEMENT.search(text, statement.end(), limits.CONFIG_BYTES)
    assignment = _ASSIGNMENT.match(following[1]) if following else None
    if assignment is None or not assignment["space"]:
        return None
    return _parse(text, file)


def _parse_if_it_has_tables(text: str, file: str) -> Document | None:
    """For text that begins as `lr=3e-4`, which a shell script may do too."""
    try:
        document = _parse(text, file)
    except ConfigError:
        return None
    if any(isinstance(value, dict) for value in document.data.values()):
        return document
    return None


def _parse(text: str, file: str) -> Document:
    # Here, to keep `import lingsched` quick.
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    documents.check_size(text, file)
    outline = _STRING_OR_COMMENT.sub(_emptied, text)
    _check_outline(outline, file)
    try:
        data = tomllib.loads(text)
    except ValueError as error:  # Not only TOMLDecodeError: `int` refuses thousands of digits.
        raise _syntax_error(error, text, file) from None
    return Document(_Copier(file).plain(data, depth=0), _lines(outline, file), syntax="toml")


def _emptied(found: re.Match[str]) -> str:
    """Nothing for a comment, and for a string an empty one that spans as many lines."""
    if found[0].startswith("#"):
        return ""
    return '""' + "\n" * found[0].count("\n")


def _check_outline(outline: str, file: str) -> None:
    """Applies the limits beforehand, since the parser recurses, and is quadratic in a key."""
    if sum(outline.count(mark) for mark in ".[{") > limits.VALUES:
        raise _beyond_limits(file)
    if any(part.count(".") > limits.NESTING for part in re.split(r"[\n=,]", outline)):
        raise _beyond_limits(file)
    depth = 0
    for bracket in re.finditer(r"[][{}]", outline):
        depth += 1 if bracket[0] in "[{" else -1
        if depth > limits.NESTING:
            raise _beyond_limits(file)


def _beyond_limits(file: str) -> ConfigError:
    return ConfigError(
        f"goes beyond the limits of {limits.NESTING} levels of nesting and "
        f"{limits.VALUES:,} values. Flatten or shorten it",
        source=file,
    )


def _syntax_error(error: ValueError, text: str, file: str) -> ConfigError:
    cause = str(error)
    place = _PLACE.search(cause)
    if place is None:
        return ConfigError("is not valid TOML: a number has too many digits", source=file)
    line = place["line"] or text.rstrip().count("\n") + 1
    problem = f"begins as TOML does, but is not valid TOML: {cause[: place.start()]}"
    if "\xa0" in text:
        problem += ". The file has no-break spaces: make them plain ones"
    return ConfigError(problem, source=f"{file}:{line}")


class _Copier:
    """Copies what the parser gave as plain data, and counts it towards the limits."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._value_count = 0

    def plain(self, value: Any, depth: int) -> Any:
        self._value_count += 1
        if depth > limits.NESTING or self._value_count > limits.VALUES:
            raise _beyond_limits(self._file)
        if isinstance(value, dict):
            return {name: self.plain(item, depth + 1) for name, item in value.items()}
        if isinstance(value, list):
            return [self.plain(item, depth + 1) for item in value]
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        # In hexadecimal, a number can be too long for Python to print in a message.
        if isinstance(value, int) and value.bit_length() > 64:
            return Unreadable("TOML's integers have at most 64 bits")
        return value


def _lines(outline: str, file: str) -> dict[str, str]:
    """The line of each key that begins one. Any other gets that of the table around it."""
    lines = {"": file}
    table = ""
    for number, line in enumerate(outline.split("\n"), start=1):
        header = _HEADER.match(line.strip())
        found = header or _ASSIGNMENT.match(line.strip())
        if found is None:
            continue
        path = re.sub(r"[ \t]", "", found["key"])
        if header:
            # Each key repeats its table's name, so a huge one would fill the memory.
            table = path = path[:200]
        else:
            path = join(table, path)
        lines.setdefault(path, f"{file}:{number}")
    return lines
