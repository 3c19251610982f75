"""The shape of a larger YAML file, with no value read, so that only the plan in it is judged."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lingsched import limits
from lingsched.errors import ConfigError
from lingsched.plan.file_format import documents

# The plan has the usual limits to itself. These only bound the time that the rest can take.
_MOST_LEVELS = 2 * limits.NESTING
_MOST_KEYS_AND_VALUES = 2 * limits.VALUES


@dataclass(eq=False, repr=False)
class Part:
    """A scalar, a list or a mapping. An alias is the very `Part` of its anchor.

    Attributes:
        start: The parser's event for a scalar, or the first one of a list or a mapping.
        inside: A list's items, or a mapping's keys and values in turn.
        end: The last event of a list or a mapping.
    """

    start: Any
    inside: list["Part"] = field(default_factory=list)
    end: Any = None

    @property
    def line(self) -> int:
        """Where it begins, from 1."""
        return int(self.start.start_mark.line) + 1

    def entries(self) -> list["Entry"]:
        """A list's items, or a mapping's values, merged ones included. Keys may repeat."""
        if documents.kind(self.start) == "SequenceStart":
            return [Entry(index, item, item.line) for index, item in enumerate(self.inside)]
        found: list[Entry] = []
        taken: set[str | int] = set()
        for mapping in self._self_and_merged():
            own = [
                Entry(documents.scalar_text(key.start), value, key.line)
                for key, value in mapping._pairs()
                if documents.kind(key.start) == "Scalar" and not documents.is_merge_key(key.start)
            ]
            found += [entry for entry in own if entry.name not in taken]
            taken.update(entry.name for entry in own)
        return found

    def children(self) -> dict[str | int, "Part"]:
        """The values of `entries`, by name or index."""
        return {entry.name: entry.value for entry in self.entries()}

    def width(self) -> int:
        """How many parts `entries` has to look at."""
        if documents.kind(self.start) != "MappingStart":
            return len(self.inside)
        return sum(1 + len(mapping.inside) for mapping in self._self_and_merged())

    def events(self) -> Iterator[Any]:
        """Its events, with aliases written out. If it contains itself, they never end."""
        waiting: list[Any] = [self]
        while waiting:
            part = waiting.pop()
            if not isinstance(part, Part):
                yield part
                continue
            yield part.start
            if part.end is not None:
                waiting.append(part.end)
                waiting.extend(reversed(part.inside))

    def _pairs(self) -> list[tuple["Part", "Part"]]:
        if documents.kind(self.start) != "MappingStart":
            return []
        return list(zip(self.inside[::2], self.inside[1::2], strict=True))

    def _self_and_merged(self) -> Iterator["Part"]:
        """This mapping and those that `<<` brings in, in the order in which their keys win."""
        seen = set()
        waiting = [self]
        while waiting:
            part = waiting.pop()
            if part in seen:
                continue
            seen.add(part)
            if documents.kind(part.start) == "SequenceStart":
                waiting.extend(reversed(part.inside))
            else:
                yield part
                waiting += [v for key, v in part._pairs() if documents.is_merge_key(key.start)]


@dataclass(frozen=True)
class Entry:
    """A value in a mapping or a list, with its key or index, and the line of that."""

    name: str | int
    value: Part
    line: int


def parse(text: str, file: str) -> list[Part]:
    """The outermost part of each document in a YAML or JSON text, which messages call `file`."""
    stream = Part(start=None)
    open_parts = [stream]
    anchors: dict[str, Part] = {}
    count = 0
    with documents.parsing(text, file) as events:
        for event in events:
            kind = documents.kind(event)
            if kind in ("MappingEnd", "SequenceEnd"):
                open_parts.pop().end = event
            elif kind == "Alias":
                # An undefined alias stays as it is, and is refused only if the plan holds it.
                open_parts[-1].inside.append(anchors.get(event.anchor, Part(event)))
            elif kind in ("Scalar", "MappingStart", "SequenceStart"):
                part = Part(event)
                open_parts[-1].inside.append(part)
                if event.anchor:
                    anchors[event.anchor] = part
                if kind != "Scalar":
                    open_parts.append(part)
                count += 1
                if len(open_parts) > _MOST_LEVELS or count > _MOST_KEYS_AND_VALUES:
                    raise ConfigError(
                        f"goes beyond the limits of {_MOST_LEVELS} levels of nesting and "
                        f"{_MOST_KEYS_AND_VALUES:,} keys and values for a file around a plan. "
                        "Move the plan to a file of its own",
                        source=f"{file}:{part.line}",
                    )
    return stream.inside
