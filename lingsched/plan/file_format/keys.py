"""Keys such as `experiments[0].plan`, which lead to a plan in a larger file."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lingsched.errors import ConfigError, brief, guess, join
from lingsched.plan.file_format.outline import Entry, Part

TOP = "."
"""The key of the file itself."""

_PLAIN_NAME = re.compile(r"[^.\[\]]+")
_NAMES_SHOWN = 20


class Place(NamedTuple):
    """A part of a file, with the names and indices that lead to it, and the line of the last."""

    steps: tuple[str | int, ...]
    part: Part
    line: int


class MissingKeyError(ConfigError):
    """The file has nothing at the key."""


def spell(steps: Iterable[str | int]) -> str:
    """The key that takes these steps. A name with a dot goes in brackets: `runs["v1.2"].plan`."""
    key = ""
    for step in steps:
        is_plain = isinstance(step, str) and _PLAIN_NAME.fullmatch(step)
        key = join(key, str(step) if is_plain else _bracketed(step))
    return key


def find(roots: list[Part], key: str, file: str) -> Place:
    """The one place in the documents `roots` of `file` that `key` leads to.

    A dot may part two names or lie inside one, so the key is held against the names that the file
    has. It is refused if that gives it two meanings.
    """
    whole = key if key.startswith((".", "[")) else "." + key
    waiting = [(Place((), root, root.line), whole) for root in roots]
    found: list[Place] = []
    dead_ends = []
    while waiting and len(found) < 2:
        place, rest = waiting.pop()
        if not rest:
            found.append(place)
            continue
        dead_ends.append((place, rest))
        for entry in place.part.entries():
            after = _after(entry, rest)
            if after is not None:
                waiting.append((Place((*place.steps, entry.name), entry.value, entry.line), after))
    if len(found) > 1:
        raise _ambiguous(found[1], found[0], key, file)
    if found:
        return found[0]
    if not dead_ends:
        raise MissingKeyError(f"has no key {brief(key)}: it is empty", source=file)
    place, rest = min(dead_ends, key=lambda dead_end: len(dead_end[1]))
    raise _missing(place, rest, key, file)


def _bracketed(step: str | int) -> str:
    return f"[{step}]" if isinstance(step, int) else f'["{step}"]'


def _after(entry: Entry, rest: str) -> str | None:
    """What is left of a key once it has led into `entry`, or None if it leads elsewhere."""
    name = entry.name
    for spelling in (f".{name}", f"[{name}]", f'["{name}"]', f"['{name}']"):
        after = rest.removeprefix(spelling)
        if after != rest and after[:1] in ("", ".", "["):
            return after
    return None


def _ambiguous(first: Place, second: Place, key: str, file: str) -> ConfigError:
    if first.steps == second.steps:
        problem = f"is given twice, first at {file}:{first.line}. Keep one"
        return ConfigError(problem, spell(first.steps), f"{file}:{second.line}")
    one, other = ("".join(map(_bracketed, place.steps)) for place in (first, second))
    return ConfigError(f"has two places for the key {key}. Write {one} or {other}", source=file)


def _missing(place: Place, rest: str, key: str, file: str) -> MissingKeyError:
    """The error for a key that leads as far as `place`, with `rest` left over."""
    holder = spell(place.steps) or "the top level"
    names = list(place.part.children())
    if not names:
        cause = f"{holder} has nothing under it"
    elif isinstance(names[0], int):
        cause = f"{holder} is a list, with the indices [0] to [{names[-1]}]"
    else:
        known = sorted(map(str, names))
        wanted = re.split(r"[.\[\]]", rest.lstrip(".["))[0].strip("'\"")
        listed = ", ".join(known[:_NAMES_SHOWN])
        if len(known) > _NAMES_SHOWN:
            listed += f" and {len(known) - _NAMES_SHOWN:,} more"
        cause = f"{guess(wanted, known)}The keys of {holder} are: {listed}"
    source = f"{file}:{place.line}" if place.steps else file
    return MissingKeyError(f"has no key {brief(key)}: {cause}", source=source)
