"""Values that a config leaves to be filled in: `${...}`, `???`, or what its library cannot give."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from lingsched.errors import ConfigError, brief, is_within, join

_INTERPOLATION = re.compile(r"\$\{.")
_MISSING = "???"
_LAST_INDICES = re.compile(r"(\[\d+\])+$")


@dataclass(frozen=True)
class Unreadable:
    """Stands for a value that cannot be known without running something, or that is ambiguous."""

    cause: str


@dataclass(frozen=True)
class Gap:
    """A value that is yet to be filled in, and its path."""

    path: str
    value: str | Unreadable

    def explains(self, error: ConfigError) -> bool:
        """Whether `error` is a complaint about this value."""
        return error.path == self.path or brief(self.value) in error.problem

    def error(self, override_prefix: str = "") -> ConfigError:
        """The refusal. An override reaches the value by its path, after `override_prefix`."""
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
            whole = _LAST_INDICES.sub("", self.path)
            problem += f", here or with --set {override_prefix}{whole}=..."
        return ConfigError(problem, self.path)


def gaps(value: Any, path: str = "") -> Iterator[Gap]:
    """Each gap in the plain data `value`, which lies at `path`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from gaps(item, join(path, str(name)))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from gaps(item, f"{path}[{index}]")
    elif isinstance(value, Unreadable) or _is_placeholder(value):
        yield Gap(path, value)


def without_overridden(data: Any, overridden: Iterable[str]) -> Any:
    """`data` without the fields that have a gap, and that lie within a path in `overridden`."""
    fields = {_LAST_INDICES.sub("", gap.path) for gap in gaps(data)}
    dropped = {field for path in overridden for field in fields if is_within(field, path)}
    return _without(data, "", dropped) if dropped else data


def _without(value: Any, path: str, dropped: set[str]) -> Any:
    if isinstance(value, list):
        return [_without(item, f"{path}[{index}]", dropped) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        item_path = join(path, str(name))
        if item_path not in dropped:
            kept[name] = _without(item, item_path, dropped)
    return kept


def _is_placeholder(value: object) -> bool:
    return isinstance(value, str) and (value == _MISSING or bool(_INTERPOLATION.search(value)))
