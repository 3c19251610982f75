"""Finds the node at a key, such as `experiments[0].plan`, in a larger YAML or JSON file."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lingsched.errors import ConfigError, brief, guess, join
from lingsched.plan.file_format import yaml_parser
from lingsched.plan.file_format.yaml_parser import YamlNode, line_of

TOP = "."
"""The key of the file's top level."""

_PLAIN_NAME = re.compile(r"[^.\[\]]+")
_MAX_NAMES_SHOWN = 20


class Location(NamedTuple):
    """A node, with the names and indices that lead to it, and the line of its key."""

    segments: tuple[str | int, ...]
    node: YamlNode
    line: int


class MissingKeyError(ConfigError):
    """The file has nothing at the key."""


def format_key(segments: Iterable[str | int]) -> str:
    """Joins segments into a key. A name with a dot goes in brackets: `runs["v1.2"].plan`."""
    key = ""
    for segment in segments:
        is_plain = isinstance(segment, str) and _PLAIN_NAME.fullmatch(segment)
        key = join(key, str(segment) if is_plain else _bracketed(segment))
    return key


def find(roots: list[YamlNode], key: str, file: str) -> Location:
    """Returns the location of `key` in `file`, whose documents are `roots`.

    A dot may separate two names or be part of one, so the key is matched against the names in the
    file. More than one match is an error.
    """
    budget = yaml_parser.outer_file_budget(file)
    dotted_key = key if key.startswith((".", "[")) else "." + key
    stack = [(Location((), root, line_of(root)), dotted_key) for root in roots]
    found: list[Location] = []
    dead_ends = []
    while stack and len(found) < 2:
        location, rest = stack.pop()
        if not rest:
            found.append(location)
            continue
        entries = yaml_parser.entries(location.node, budget)
        names = [entry.name for entry in entries if entry.name is not None]
        dead_ends.append((location, rest, names))
        for name, key_node, value in entries:
            if name is not None and (after := _strip_segment(rest, name)) is not None:
                child = Location((*location.segments, name), value, line_of(key_node))
                stack.append((child, after))
    if len(found) > 1:
        raise _ambiguous_key_error(found[1], found[0], key, file)
    if found:
        return found[0]
    if not dead_ends:
        raise MissingKeyError(f"has no key {brief(key)}: it is empty", source=file)
    location, rest, names = min(dead_ends, key=lambda dead_end: len(dead_end[1]))
    raise _missing_key_error(location, rest, names, key, file)


def _bracketed(segment: str | int) -> str:
    return f"[{segment}]" if isinstance(segment, int) else f'["{segment}"]'


def _strip_segment(rest: str, name: str | int) -> str | None:
    """Removes the segment `name` from the start of `rest`, or returns None if it is not there."""
    for prefix in (f".{name}", f"[{name}]", f'["{name}"]', f"['{name}']"):
        after = rest.removeprefix(prefix)
        if after != rest and after[:1] in ("", ".", "["):
            return after
    return None


def _ambiguous_key_error(first: Location, second: Location, key: str, file: str) -> ConfigError:
    if first.segments == second.segments:
        problem = f"is given twice, first at {file}:{first.line}. Keep one"
        return ConfigError(problem, format_key(first.segments), f"{file}:{second.line}")
    one, other = ("".join(map(_bracketed, location.segments)) for location in (first, second))
    return ConfigError(f"has two matches for the key {key}. Write {one} or {other}", source=file)


def _missing_key_error(
    location: Location, rest: str, names: list[str | int], key: str, file: str
) -> MissingKeyError:
    """Returns the error for a key that matches up to `location`, whose children are `names`."""
    parent = format_key(location.segments) or "the top level"
    if not names:
        cause = f"{parent} has nothing under it"
    elif isinstance(names[0], int):
        cause = f"{parent} is a list, with the indices [0] to [{names[-1]}]"
    else:
        known = sorted(set(map(str, names)))
        wanted = re.split(r"[.\[\]]", rest.lstrip(".["))[0].strip("'\"")
        listed = ", ".join(known[:_MAX_NAMES_SHOWN])
        if len(known) > _MAX_NAMES_SHOWN:
            listed += f" and {len(known) - _MAX_NAMES_SHOWN:,} more"
        cause = f"{guess(wanted, known)}The keys of {parent} are: {listed}"
    source = f"{file}:{location.line}" if location.segments else file
    return MissingKeyError(f"has no key {brief(key)}: {cause}", source=source)
