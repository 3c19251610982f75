"""YAML and JSON as plain data, with the line that each value came from."""

import functools
import re
from typing import Any

from lingsched import limits
from lingsched.errors import ConfigError, brief, join

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_SPECIAL_FLOATS = {".inf": "inf", "+.inf": "inf", "-.inf": "-inf", ".nan": "nan"}
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?")


def parse(text: str, file: str) -> tuple[Any, dict[str, str]]:
    """The data in a YAML or JSON text, and `file:line` by path.

    It is built from the parser's events, so no tag can construct an object, and the limits on
    nesting and aliases apply before the memory is spent.
    """
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    check_size(text, file)
    if text.lstrip().startswith("{"):
        # JSON may be indented with tabs, which YAML forbids. Inside a string they are escaped.
        text = text.replace("\t", " ")
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _shallow_scanner()
    builder = _Builder(yaml.parse(text), file)
    try:
        return builder.document(), builder.sources
    except ConfigError:
        raise
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        parts = (getattr(error, name, None) for name in ("context", "problem"))
        cause = ", ".join(filter(None, parts)) or str(error).partition("\n")[0]
        if "\\t" in cause:
            cause += ". Indent with spaces, not tabs"
        elif "`" in cause:
            cause += ". Remove the ``` lines of Markdown around it"
        elif "\xa0" in text:
            cause += ". The file has no-break spaces: make them plain ones"
        source = f"{file}:{mark.line + 1}" if mark else file
        raise ConfigError(f"is not valid YAML or JSON: {cause}", source=source) from None


def check_size(text: str, file: str) -> None:
    """Refuses a config that is beyond the limits, without the long wait for parsing it."""
    if len(text) > limits.CONFIG_BYTES:
        limit = f"{limits.CONFIG_BYTES >> 20} MiB"
    elif text.count("\n") + text.count(",") > limits.PARTS:
        limit = f"{limits.PARTS:,} lines and commas"
    else:
        return
    fix = "Shorten it, as with a CycleSchedule for parts that repeat"
    raise ConfigError(f"is beyond the limit of {limit} for a config. {fix}", source=file)


@functools.cache
def _shallow_scanner() -> Any:
    """The usual one reads 1,000 open brackets ahead, in quadratic time, before it gives one."""
    from ruamel.yaml.scanner import Scanner

    class Shallow(Scanner):
        def need_more_tokens(self) -> bool:
            is_too_deep = self.tokens and self.flow_level > 2 * limits.NESTING
            return not is_too_deep and super().need_more_tokens()

    return Shallow


class _Builder:
    def __init__(self, events: Any, file: str) -> None:
        self._events, self._file = events, file
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._count = self._deepest = 0
        self.sources = {"": file}

    def document(self) -> Any:
        documents = [
            self._value(next(self._events), "", 0)
            for event in self._events
            if _kind(event) == "DocumentStart"
        ]
        documents = [document for document in documents if document is not None]
        if len(documents) > 1:
            raise ConfigError("holds several YAML documents. Keep one", source=self._file)
        return documents[0] if documents else None

    def _source(self, event: Any) -> str:
        return f"{self._file}:{event.start_mark.line + 1}"

    def _grow(self, count: int, depth: int, event: Any) -> None:
        self._count += count
        self._deepest = max(self._deepest, depth)
        if depth > limits.NESTING or self._count > limits.VALUES:
            raise ConfigError(
                f"goes beyond the limits of {limits.NESTING} levels of nesting and "
                f"{limits.VALUES:,} values, aliases included. Flatten or shorten it",
                source=self._source(event),
            )

    def _value(self, event: Any, path: str, depth: int) -> Any:
        self.sources.setdefault(path, self._source(event))
        if _kind(event) == "Alias":
            if event.anchor not in self._anchors:
                raise ConfigError(
                    f"refers to *{event.anchor}, which is undefined or contains this very place. "
                    "An alias must come after the whole of its anchor",
                    path,
                    self._source(event),
                )
            value, count, height = self._anchors[event.anchor]
            self._grow(count, depth + height, event)
            return value
        if event.tag is not None:
            problem = f"has the YAML tag {event.tag}. A config holds plain data: remove it"
            raise ConfigError(problem, path, self._source(event))
        count, deepest, self._deepest = self._count, self._deepest, 0
        self._grow(1, depth, event)
        if _kind(event) == "Scalar":
            value = _text(event) if event.style else _scalar(event.value)
        elif _kind(event) == "MappingStart":
            value = self._mapping(path, depth + 1)
        else:
            value = self._sequence(path, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - count, self._deepest - depth
        self._deepest = max(self._deepest, deepest)
        return value

    def _sequence(self, path: str, depth: int) -> list[Any]:
        items: list[Any] = []
        previous = None
        while _kind(event := next(self._events)) != "SequenceEnd":
            self._refuse_split_number(previous, event, path)
            items.append(self._value(event, f"{path}[{len(items)}]", depth))
            previous = event
        return items

    def _mapping(self, path: str, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        previous, merges = None, False
        while _kind(event := next(self._events)) != "MappingEnd":
            source = self._source(event)
            if _kind(event) != "Scalar":
                raise ConfigError("has a key that is not a name", path, source)
            self._refuse_split_number(previous, event, path, is_key=True)
            key = _text(event)
            inner, merges = join(path, key), merges or (key == "<<" and not event.style)
            if key in own:
                problem = f"is given twice, first at {self.sources[inner]}. Keep one"
                raise ConfigError(problem, inner, source)
            self.sources[inner] = source
            previous = next(self._events)
            own[key] = self._value(previous, inner, depth)
        merged = own.pop("<<") if merges else []
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise ConfigError("can merge only mappings with <<", path, self._file)
            own = other | own
        return own

    def _refuse_split_number(
        self, before: Any, after: Any, path: str, is_key: bool = False
    ) -> None:
        """Inside brackets, YAML would read `0,001` as two entries."""
        if _kind(before) == _kind(after) == "Scalar" and not (before.style or after.style):
            touching = before.end_mark.index + 1 == after.start_mark.index
            digits = r"\d+([eE][-+]?\d+)?" if is_key else r"0\d+([eE][-+]?\d+)?"
            if touching and before.value[-1:].isdigit() and re.fullmatch(digits, after.value):
                raise ConfigError(
                    f"has a comma inside the number {brief(f'{before.value},{after.value}')}. "
                    "Write a decimal comma as a point, and thousands as 10000 or 10_000",
                    path,
                    self._source(after),
                )


def _kind(event: Any) -> str:
    return type(event).__name__.removesuffix("Event")


def _text(event: Any) -> str:
    """Joins the two escapes in which JSON writes a character beyond 16 bits."""
    return str(event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def reads_bare(text: str) -> bool:
    """Whether `text` is sure to read back as itself without quotes, wherever it stands."""
    is_simple = len(text) < 80 and re.fullmatch(r"\w[\w.%/+-]*( \w+)?", text)
    return bool(is_simple) and _scalar(text) == text


def _scalar(text: str) -> Any:
    """YAML 1.2's core types. Dates and the like stay text."""
    word = text.lower()
    if word in _WORDS:
        return _WORDS[word]
    if word in _SPECIAL_FLOATS:
        return float(_SPECIAL_FLOATS[word])
    if len(text) < 400 and _NUMBER.fullmatch(text):
        digits = text.replace("_", "")
        return int(digits) if digits.lstrip("+-").isdigit() else float(digits)
    return text
