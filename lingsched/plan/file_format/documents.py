"""YAML and JSON as plain data, with the line that each value came from.

The data is built from the parser's events, not by the library's loader. So no tag can construct
an object, and the limits on nesting and aliases apply before the memory is spent.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from lingsched import limits
from lingsched.errors import ConfigError, brief, join
from lingsched.plan.file_format.unresolved import Unreadable

# ruamel.yaml is slow to import, so it is loaded only once there is a text to parse.
if TYPE_CHECKING:
    from ruamel.yaml.events import Event, NodeEvent, ScalarEvent
    from ruamel.yaml.scanner import Scanner

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_SPECIAL_FLOATS = {".inf": "inf", "+.inf": "inf", "-.inf": "-inf", ".nan": "nan"}
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?")
# Text this long stays text. No float needs so many digits, and `int` refuses a few thousand.
_TOO_LONG_FOR_A_NUMBER = 400

# One or two words, such as `cosine` or `2.5 epochs`, with no character that YAML reads as syntax.
_SIMPLE_TEXT = re.compile(r"\w[\w.%/+-]*( \w+)?")
_TOO_LONG_FOR_SIMPLE_TEXT = 80  # A writer might fold it over two lines.

_MERGE_KEY = "<<"
_NO_BREAK_SPACE = "\xa0"

# What follows the comma, if a comma inside brackets splits a number. `[1,5]` is an ordinary list,
# so there only a leading zero is suspect. In `{peak: 1,5}` the rest would be a key with no value.
_REST_OF_NUMBER_IN_LIST = re.compile(r"0\d+([eE][-+]?\d+)?")
_REST_OF_NUMBER_AS_KEY = re.compile(r"\d+([eE][-+]?\d+)?")


def parse(
    text: str, file: str, faults: list[ConfigError] | None = None
) -> tuple[Any, dict[str, str]]:
    """Reads a YAML or JSON text.

    Args:
        text: One document.
        file: What to call the text in messages.
        faults: If it is given, a tag or a key that is given twice is not refused. Its error is
            added to this list, and its value is `Unreadable`. Other tools' configs have both, and
            most often where they do not bear on the rate.

    Returns:
        The data, and the `file:line` of each value by its path. The empty path has `file` alone.

    Raises:
        ConfigError: The text is malformed, holds more than plain data, or is beyond the limits.
    """
    with parsing(text, file) as events:
        builder = _Builder(events, file, faults)
        return builder.document(), builder.sources


def build(
    events: Iterator[Any], file: str, line: int, faults: list[ConfigError]
) -> tuple[Any, dict[str, str]]:
    """As `parse`, for the `events` of one value in `file`. Its own source is the given `line`."""
    builder = _Builder(events, file, faults)
    builder.sources[""] = f"{file}:{line}"
    return builder.next_value(), builder.sources


@contextmanager
def parsing(text: str, file: str) -> Iterator[Iterator[Any]]:
    """Gives the parser's events for `text`. Its complaints become errors that name `file`."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    check_size(text, file)
    if text.lstrip().startswith("{"):
        # JSON may be indented with tabs, which YAML forbids. Inside a string they are escaped.
        text = text.replace("\t", " ")
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _shallow_scanner()
    try:
        yield yaml.parse(text)
    except ConfigError:  # It is also a ValueError, and already says what is wrong.
        raise
    # The last three escape from ruamel.yaml on a bad `%YAML` version or a bad `\U` escape.
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise _syntax_error(error, text, file) from None


def check_size(text: str, file: str) -> None:
    """Refuses a config that is beyond the limits, without the long wait for parsing it."""
    if len(text) > limits.CONFIG_BYTES:
        limit = f"{limits.CONFIG_BYTES // 2**20} MiB"
    elif text.count("\n") + text.count(",") > limits.PARTS:
        limit = f"{limits.PARTS:,} lines and commas"
    else:
        return
    fix = "Shorten it, as with a CycleSchedule for parts that repeat"
    raise ConfigError(f"is beyond the limit of {limit} for a config. {fix}", source=file)


def reads_bare(text: str) -> bool:
    """Whether `text` is sure to read back as itself without quotes, wherever it stands."""
    if len(text) >= _TOO_LONG_FOR_SIMPLE_TEXT or not _SIMPLE_TEXT.fullmatch(text):
        return False
    return _bare_value(text) == text


def _bare_value(text: str) -> str | int | float | bool | None:
    """What a scalar without quotes means: None, a boolean, a decimal number, or else text."""
    word = text.lower()
    if word in _WORDS:
        return _WORDS[word]
    if word in _SPECIAL_FLOATS:
        return float(_SPECIAL_FLOATS[word])
    if len(text) >= _TOO_LONG_FOR_A_NUMBER or not _NUMBER.fullmatch(text):
        return text
    digits = text.replace("_", "")
    if digits.lstrip("+-").isdigit():
        return int(digits)
    return float(digits)


def _syntax_error(error: Exception, text: str, file: str) -> ConfigError:
    """The parser's complaint on one line, with the fix if the mistake is a common one."""
    # Only some of the parser's errors have these attributes.
    context = getattr(error, "context", None)
    problem = getattr(error, "problem", None)
    mark = getattr(error, "problem_mark", None)

    cause = ", ".join(part for part in (context, problem) if part)
    if not cause:
        cause = str(error).partition("\n")[0]
    if "\\t" in cause:  # The parser quotes the character that it stopped at, as `repr` does.
        cause += ". Indent with spaces, not tabs"
    elif "`" in cause:
        cause += ". Remove the ``` lines of Markdown around it"
    elif _NO_BREAK_SPACE in text:
        cause += ". The file has no-break spaces: make them plain ones"
    source = f"{file}:{mark.line + 1}" if mark else file
    return ConfigError(f"is not valid YAML or JSON: {cause}", source=source)


@functools.cache
def _shallow_scanner() -> type[Scanner]:
    """A scanner that stops reading ahead once the brackets are too deep to be accepted.

    The usual one reads about 1,000 open brackets ahead, in quadratic time, before it hands over
    the first. That would delay the refusal of a text that is nested too deeply.
    """
    from ruamel.yaml.scanner import Scanner

    class ShallowScanner(Scanner):
        def need_more_tokens(self) -> bool:
            if self.tokens and self.flow_level > 2 * limits.NESTING:
                return False
            return super().need_more_tokens()

    return ShallowScanner


class _Anchored(NamedTuple):
    """A value that `&name` marks, and what each `*name` adds towards the limits."""

    value: Any
    size: int  # The values in it, itself included.
    height: int  # The levels of nesting below it.


class _Builder:
    """Turns the parser's events into lists, dicts and scalars.

    An alias shares its anchor's value, but counts as a copy, since what reads the data will
    visit it again.

    Attributes:
        sources: The `file:line` of each value so far, by its path.
    """

    def __init__(self, events: Iterator[Any], file: str, faults: list[ConfigError] | None) -> None:
        self._faults = faults
        self._events = events
        self._file = file
        self._anchors: dict[str, _Anchored] = {}
        self._value_count = 0
        self._deepest = 0  # The greatest depth so far inside the value that is being built.
        self.sources = {"": file}

    def document(self) -> Any:
        """The one document that is not empty, or None."""
        documents = []
        for event in self._events:
            if kind(event) == "DocumentStart":
                document = self.next_value()
                if document is not None:
                    documents.append(document)
        if len(documents) > 1:
            raise ConfigError("holds several YAML documents. Keep one", source=self._file)
        return documents[0] if documents else None

    def next_value(self) -> Any:
        """The value that the next event begins, as the root of all paths."""
        return self._value(next(self._events), path="", depth=0)

    def _value(self, event: Any, path: str, depth: int) -> Any:
        """The value that begins with `event`. It consumes the rest of that value's events."""
        # A value in a mapping already has the line of its key.
        self.sources.setdefault(path, self._source(event))
        event_kind = kind(event)
        if event_kind == "Alias":
            return self._alias(event, path, depth)
        if event.tag is not None:
            problem = f"has the YAML tag {event.tag}. A config holds plain data: remove it"
            self._raise_or_collect(ConfigError(problem, path, self._source(event)))

        # Measure this value apart from what came before it, in case it has an anchor.
        count_before = self._value_count
        deepest_before = self._deepest
        self._deepest = 0
        self._count_towards_limits(1, depth, event)
        if event_kind == "MappingStart":
            value: Any = self._mapping(path, depth + 1)
        elif event_kind == "SequenceStart":
            value = self._sequence(path, depth + 1)
        elif _is_bare_scalar(event):
            value = _bare_value(event.value)
        else:
            value = scalar_text(event)
        if event.tag is not None:
            value = Unreadable(f"it has the YAML tag {event.tag}")
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                value, size=self._value_count - count_before, height=self._deepest - depth
            )
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _alias(self, event: NodeEvent, path: str, depth: int) -> Any:
        # An anchor is known only once its value is complete, so nothing can contain itself.
        if event.anchor not in self._anchors:
            raise ConfigError(
                f"refers to *{event.anchor}, which is undefined or contains this very place. "
                "An alias must come after the whole of its anchor",
                path,
                self._source(event),
            )
        anchored = self._anchors[event.anchor]
        self._count_towards_limits(anchored.size, depth + anchored.height, event)
        return anchored.value

    def _sequence(self, path: str, depth: int) -> list[Any]:
        items: list[Any] = []
        previous = None
        for event in self._events:
            if kind(event) == "SequenceEnd":
                break
            self._refuse_split_number(previous, event, path, _REST_OF_NUMBER_IN_LIST)
            items.append(self._value(event, f"{path}[{len(items)}]", depth))
            previous = event
        return items

    def _mapping(self, path: str, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        value_event = None
        has_merge = False
        for key_event in self._events:
            if kind(key_event) == "MappingEnd":
                break
            source = self._source(key_event)
            if kind(key_event) != "Scalar":
                raise ConfigError("has a key that is not a name", path, source)
            self._refuse_split_number(value_event, key_event, path, _REST_OF_NUMBER_AS_KEY)
            key = scalar_text(key_event)
            key_path = join(path, key)
            if key in mapping:
                problem = f"is given twice, first at {self.sources[key_path]}. Keep one"
                self._raise_or_collect(ConfigError(problem, key_path, source))
            if is_merge_key(key_event):
                has_merge = True
            self.sources[key_path] = source
            value_event = next(self._events)
            value = self._value(value_event, key_path, depth)
            if key in mapping and is_merge_key(key_event):
                value = [*_as_list(value), *_as_list(mapping[key])]  # The later wins, as in PyYAML.
            elif key in mapping and mapping[key] != value:
                value = Unreadable("it is given twice, with two values")
            mapping[key] = value
        if has_merge:
            return self._merged(mapping, path)
        return mapping

    def _raise_or_collect(self, fault: ConfigError) -> None:
        if self._faults is None:
            raise fault
        self._faults.append(fault)

    def _merged(self, mapping: dict[str, Any], path: str) -> dict[str, Any]:
        """Replaces `<<` by what it names. The mapping's own keys win, and then the first named."""
        for other in _as_list(mapping.pop(_MERGE_KEY)):
            if not isinstance(other, dict):
                raise ConfigError(
                    "can merge only mappings with <<", path, self.sources[join(path, _MERGE_KEY)]
                )
            mapping = other | mapping
        return mapping

    def _count_towards_limits(self, values: int, depth: int, event: Event) -> None:
        self._value_count += values
        self._deepest = max(self._deepest, depth)
        if depth > limits.NESTING or self._value_count > limits.VALUES:
            raise ConfigError(
                f"goes beyond the limits of {limits.NESTING} levels of nesting and "
                f"{limits.VALUES:,} values, aliases included. Flatten or shorten it",
                source=self._source(event),
            )

    def _refuse_split_number(
        self, before: Any, after: Any, path: str, rest_of_number: re.Pattern[str]
    ) -> None:
        """Refuses `0,001` inside brackets, which YAML would read as two entries."""
        if not (_is_bare_scalar(before) and _is_bare_scalar(after)):
            return
        only_a_comma_between = before.end_mark.index + 1 == after.start_mark.index
        ends_in_a_digit = before.value[-1:].isdigit()
        if only_a_comma_between and ends_in_a_digit and rest_of_number.fullmatch(after.value):
            number = f"{before.value},{after.value}"
            raise ConfigError(
                f"has a comma inside the number {brief(number)}. "
                "Write a decimal comma as a point, and thousands as 10000 or 10_000",
                path,
                self._source(after),
            )

    def _source(self, event: Event) -> str:
        return f"{self._file}:{event.start_mark.line + 1}"


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def kind(event: Event | None) -> str:
    """`Scalar` for a `ScalarEvent`, and so on. It goes by name, as the classes are not imported."""
    return type(event).__name__.removesuffix("Event")


def is_merge_key(event: Any) -> bool:
    """Whether it is `<<`. In quotes, that is a key like any other."""
    return _is_bare_scalar(event) and event.value == _MERGE_KEY


def _is_bare_scalar(event: Any) -> bool:
    """Whether it is a scalar that is neither in quotes nor a block of text."""
    return kind(event) == "Scalar" and not event.style


def scalar_text(event: ScalarEvent) -> str:
    """A scalar as a string."""
    # JSON writes a character beyond 16 bits as two escapes, which the parser leaves apart.
    text: str = event.value
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
