"""Unresolved values in a config: `${...}`, `???`, or a value that the parser cannot determine."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from lingsched.errors import ConfigError, brief, is_within, join

_INTERPOLATION = re.compile(r"\$\{.")
_MISSING = "???"
_TRAILING_INDICES = re.compile(r"(\[\d+\])+$")


@dataclass(frozen=True)
class Unreadable:
    """Stands in for a value that is ambiguous, or cannot be determined without running code."""

    cause: str


@dataclass(frozen=True)
class UnresolvedValue:
    """A placeholder or an `Unreadable`, and its path."""

    path: str
    value: str | Unreadable

    def caused(self, error: ConfigError) -> bool:
        """Whether `error` is about this value."""
        return error.path == self.path or brief(self.value) in error.problem

    def error(self, override_prefix: str = "") -> ConfigError:
        """Returns the error for this value. It suggests an override of `override_prefix` + path."""
        if isinstance(self.value, Unreadable):
            problem = f"cannot be read ({self.value.cause}). Give it a value"
        elif self.value == _MISSING:
            problem = f"is {_MISSING}, which marks a missing value. Give it one"
        else:
            problem = (
                f"is the interpolation {brief(self.value)}, and lingsched evaluates nothing. "
                "Pass OmegaConf's or Hydra's own config object to lingsched.from_dict, "
                "or write the value out"
            )
        if self.path:
            # An override cannot add an entry to a list, so it has to give the whole list.
            list_path = _TRAILING_INDICES.sub("", self.path)
            problem += f", here or with --set {override_prefix}{list_path}=..."
        return ConfigError(problem, self.path)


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
