"""Parses TOML to plain data, recording the line that each key came from."""

import datetime
import re
import sys
from itertools import accumulate
from typing import Any

from lingsched.config.detection import TOML_ASSIGNMENT, TOML_HEADER
from lingsched.errors import ConfigError, join
from lingsched.limits import Budget, check_config_size, check_depth
from lingsched.plan.file_format import mappings
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.unresolved import Unreadable

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Each closing quote is optional, so that an unclosed string cannot make the search quadratic.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]+|\\[\s\S]|"(?!""))*"{0,5}'
    r"|'''(?:[^']+|'(?!''))*'{0,5}"
    r'|"(?:[^"\\\n]+|\\.)*"?'
    r"|'[^'\n]*'?"
    r"|#.*"
)
_ERROR_POSITION = re.compile(r" \(at (line (?P<line>\d+), column \d+|end of document)\)$")


def parse(text: str, file: str) -> Document:
    r"""Parses TOML. Errors call the text `file`.

    >>> parse("[optimizer]\nlr = 3e-4", "job.toml").data
    {'optimizer': {'lr': 0.0003}}

    Raises:
        ConfigError: The text is malformed or exceeds the limits.
    """
    check_config_size(text, file)
    skeleton = _STRING_OR_COMMENT.sub(_blank_out, text)
    _check_limits(skeleton, file)
    try:
        parsed = tomllib.loads(text)
    except ValueError as error:  # Not only TOMLDecodeError: `int` rejects thousands of digits.
        raise _syntax_error(error, text, file) from None
    data = mappings.to_data(parsed, Budget(file), _to_plain_scalar)
    return Document(data, _key_sources(skeleton, file), syntax="toml")


def parse_if_it_has_tables(text: str, file: str) -> Document | None:
    """Parses text that may also be a shell script. Returns None unless it is TOML with a table."""
    try:
        document = parse(text, file)
    except ConfigError:
        return None
    if any(isinstance(value, dict) for value in document.data.values()):
        return document
    return None


def _blank_out(match: re.Match[str]) -> str:
    """Removes a comment, or empties a string while keeping its line breaks."""
    if match[0].startswith("#"):
        return ""
    return '""' + "\n" * match[0].count("\n")


def _check_limits(skeleton: str, file: str) -> None:
    """Checks the limits before parsing, since tomllib is recursive, and quadratic in a key."""
    Budget(file).spend(values=sum(skeleton.count(mark) for mark in ".[{"))
    key_depth = max(part.count(".") for part in re.split(r"[\n=,]", skeleton))
    brackets = (1 if bracket[0] in "[{" else -1 for bracket in re.finditer(r"[][{}]", skeleton))
    check_depth(max(key_depth, max(accumulate(brackets), default=0)), source=file)


def _syntax_error(error: ValueError, text: str, file: str) -> ConfigError:
    cause = str(error)
    position = _ERROR_POSITION.search(cause)
    if position is None:
        return ConfigError("is not valid TOML: a number has too many digits", source=file)
    line = position["line"] or text.rstrip().count("\n") + 1
    problem = f"looks like TOML, but is not valid TOML: {cause[: position.start()]}"
    if "\xa0" in text:
        problem += ". The file has no-break spaces: replace them with plain ones"
    return ConfigError(problem, source=f"{file}:{line}")


def _to_plain_scalar(value: Any) -> Any:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    # In hexadecimal, a number can be too long for Python to print in a message.
    if isinstance(value, int) and value.bit_length() > 64:
        return Unreadable("TOML's integers have at most 64 bits")
    return value


def _key_sources(skeleton: str, file: str) -> dict[str, str]:
    """Returns `file:line` for each key that starts a line. Errors on others use the parent's."""
    sources = {"": file}
    table = ""
    for number, line in enumerate(skeleton.split("\n"), start=1):
        header = TOML_HEADER.match(line.strip())
        match = header or TOML_ASSIGNMENT.match(line.strip())
        if match is None:
            continue
        path = re.sub(r"[ \t]", "", match["key"])
        if header:
            # Each key repeats its table's name, so a huge one would fill the memory.
            table = path = path[:200]
        else:
            path = join(table, path)
        sources.setdefault(path, f"{file}:{number}")
    return sources
