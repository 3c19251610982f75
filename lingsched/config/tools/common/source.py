"""Typed access to another tool's config, which records every key that is read."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from lingsched.errors import ConfigError, InvalidValueError, brief, error_path, is_within, join
from lingsched.hyperparams import checking
from lingsched.plan.file_format import unresolved

KeyPath: TypeAlias = tuple[str, ...]
"""The names that lead to a key. Unlike a dotted path, it allows a name to contain a dot."""

_REQUIRED: Any = object()


def set_flag(path: str, value: str = "...") -> str:
    """Returns the command-line flag that sets a key of the tool's config, for a message."""
    return f"--set source.{path}={value}"


@dataclass
class ReadReport:
    """What a reader has looked up, assumed and left out so far.

    Attributes:
        looked_up: The keys that were looked up, whether or not the file has them.
        ignored: Glob patterns for the paths of keys that do not affect the learning rate.
        assumed: The defaults that were used, and other assumptions about what the file omits.
        left_out: The settings in the file that the plan does not express.
    """

    looked_up: set[KeyPath] = field(default_factory=set)
    ignored: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


class Source:
    """A config, or a section of one. Keys are paths such as `optimizer.lr`.

    A null key counts as absent. Each error has the key's full path, from which its line is found.
    When the reader has finished, a key that was neither looked up nor ignored is refused if its
    name suggests that it affects the learning rate.

    >>> source = Source({"optimizer": {"lr": "3e-4"}})
    >>> source.get("optimizer.lr", float), source.get("warmup_steps", int, default=200)
    (0.0003, 200)
    >>> source.report.assumed
    ['warmup_steps: 200']

    Args:
        data: The config as plain data.
        parser_assumptions: What the file's parser had to assume, by the path of the value. Each is
            reported if its value is read. The one for the empty path is always reported.
    """

    def __init__(
        self, data: dict[str, Any], parser_assumptions: Mapping[str, str] | None = None
    ) -> None:
        self.report = ReadReport()
        self._data = data
        self._parser_assumptions = parser_assumptions or {}
        self._prefix: KeyPath = ()
        if "" in self._parser_assumptions:
            self.assume(self._parser_assumptions[""])

    def section(self, key: str) -> "Source":
        """Returns a view of the section `key`, with the same records. It may be empty."""
        section = copy.copy(self)
        section._prefix = self._key_path(key)
        return section

    def path(self, key: str = "") -> str:
        """Returns the full dotted path of a key in this section."""
        return ".".join(self._key_path(key))

    def peek(self, key: str = "") -> Any:
        """Returns the raw value or None, without marking the key as read."""
        value: Any = self._data
        for name in self._key_path(key):
            if not isinstance(value, dict):
                return None
            value = value.get(name)
        return value

    def has(self, key: str) -> bool:
        """Whether the key has a value. This does not mark it as read."""
        return self.peek(key) is not None

    def find(self, key: str, hint: Any) -> Any:
        """Returns the value of a key, validated as the type `hint`, or None if it is absent.

        Reading a mapping or a list marks everything inside it as read.
        """
        self._require_sections(key)
        self.report.looked_up.add(self._key_path(key))
        value = self.peek(key)
        if value is None:
            return None
        _refuse_unresolved(value, self.path(key))
        for path, assumption in self._parser_assumptions.items():
            if is_within(self.path(key), path):
                self.assume(assumption)
        with error_path(self.path(key)):
            return checking.coerce(value, hint, from_file=True)

    def get(self, key: str, hint: Any, default: Any = _REQUIRED) -> Any:
        """Like `find`, but an absent key raises, or gets a `default`, which is reported."""
        value = self.find(key, hint)
        if value is not None:
            return value
        if default is _REQUIRED:
            raise self.missing(key)
        text = default if isinstance(default, str) else json.dumps(default)
        self.assume(f"{self.path(key)}: {text}")
        return default

    def ignore(self, *patterns: str) -> None:
        """Marks keys and their children as not affecting the learning rate. `*` is a wildcard."""
        self.report.ignored += [self.path(pattern) for pattern in patterns]

    def require_off(self, key: str, effect: str, *, off: Any = False) -> None:
        """Refuses a feature that a plan cannot express, unless the key is absent or equals `off`.

        Args:
            key: The key that enables the feature.
            effect: A phrase to follow `which`, such as `adds random noise to the rate`.
            off: The value that disables the feature.
        """
        is_switch = isinstance(off, bool) and isinstance(self.peek(key), str)
        value = self.find(key, bool if is_switch else Any)
        if value is not None and value != off:
            raise self.error(
                key,
                f"is {brief(value)}, which {effect}, and that is not converted. "
                f"For the plan without it, add {set_flag(self.path(key), 'null')}",
            )

    def assume(self, text: str) -> None:
        """Reports an assumption, as a short phrase such as `one device`."""
        if text not in self.report.assumed:
            self.report.assumed.append(text)

    def leave_out(self, sentence: str) -> None:
        """Warns of a setting that the plan does not express, such as a second learning rate."""
        if sentence not in self.report.left_out:
            self.report.left_out.append(sentence)

    def error(self, key: str, problem: str) -> ConfigError:
        """Returns an error whose message is the key's path followed by `problem`."""
        return ConfigError(problem, self.path(key))

    def missing(self, key: str, cause: str = "is not set") -> ConfigError:
        """Returns an error that asks for a key, and shows the flag that sets it."""
        return self.error(key, f"{cause}. Give it with {set_flag(self.path(key))}")

    def _key_path(self, key: str) -> KeyPath:
        return (*self._prefix, *key.split(".")) if key else self._prefix

    def _require_sections(self, key: str) -> None:
        """Refuses a scalar where a section is expected, since all its keys would seem absent."""
        value: Any = self._data
        path = ""
        for name in self._key_path(key)[:-1]:
            value = value.get(name)
            path = join(path, name)
            if value is None:
                return
            if not isinstance(value, dict):
                _refuse_unresolved(value, path)
                with error_path(path):
                    raise InvalidValueError("a section with keys under it", value)


def _refuse_unresolved(value: Any, path: str) -> None:
    """Raises if any part of the value at `path` is unresolved, such as a `${variable}`."""
    found = next(unresolved.find_all(value, path), None)
    if found is not None:
        raise found.error(override_prefix="source.")
