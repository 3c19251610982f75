"""Unresolved values in a config: `${...}`, `???`, or a value that the parser cannot determine."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lingsched.errors import UNKNOWN, ConfigError, brief, is_within, join

_INTERPOLATION = re.compile(r"\$\{.")
_MISSING = "???"
_TRAILING_INDICES = re.compile(r"(\[\d+\])+$")


@dataclass(frozen=True)
class Unreadable:
    """Stands in for a value that is ambiguous, or cannot be determined without running code.

    Attributes:
        cause: Why.
        answers: The overrides that settle it, if that is not one of the value itself.
    """

    cause: str
    answers: Mapping[str, str] | None = None


@dataclass(frozen=True)
class UnresolvedValue:
    """A placeholder or an `Unreadable`, and its path."""

    path: str
    value: str | Unreadable

    def caused(self, error: ConfigError) -> bool:
        """Whether `error` is about this value."""
        return error.path == self.path or brief(self.value) in error.problem

    @property
    def problem(self) -> str:
        """What is wrong with it, as a phrase to follow its path."""
        if isinstance(self.value, Unreadable):
            return f"cannot be read ({self.value.cause})"
        if self.value == _MISSING:
            return f"is {_MISSING}, which marks a missing value"
        return (
            f"is the interpolation {brief(self.value)}, and lingsched evaluates nothing, though "
            "lingsched.from_dict takes OmegaConf's or Hydra's own config object"
        )

    def error(self) -> ConfigError:
        """Returns the error for this value in a plan."""
        fix = "Give it a value"
        if self.path:
            # An override cannot add an entry to a list, so it has to give the whole list.
            fix += (
                f", here or with --set {shlex.quote(_TRAILING_INDICES.sub('', self.path) + '=...')}"
            )
        return ConfigError(f"{self.problem}. {fix}", self.path, answers={self.path: UNKNOWN})


def find_all(value: Any, path: str = "") -> Iterator[UnresolvedValue]:
    """Yields each unresolved value in the plain data `value`, whose own path is `path`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from find_all(item, join(path, str(name)))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from find_all(item, f"{path}[{index}]")
    elif isinstance(value, Unreadable) or _is_placeholder(value):
        yield UnresolvedValue(path, value)


def drop_overridden(data: Any, overridden: Iterable[str]) -> Any:
    """Returns `data` without the unresolved fields that an override of these paths will replace."""
    fields = {_TRAILING_INDICES.sub("", item.path) for item in find_all(data)}
    dropped = {field for path in overridden for field in fields if is_within(field, path)}
    return _drop_paths(data, "", dropped) if dropped else data


def _drop_paths(value: Any, path: str, dropped: set[str]) -> Any:
    if isinstance(value, list):
        return [_drop_paths(item, f"{path}[{index}]", dropped) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        item_path = join(path, str(name))
        if item_path not in dropped:
            kept[name] = _drop_paths(item, item_path, dropped)
    return kept


def _is_placeholder(value: object) -> bool:
    return isinstance(value, str) and (value == _MISSING or bool(_INTERPOLATION.search(value)))
