"""Typed access to another tool's config, which records every key that is read."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from lingsched.config.tools.common.questions import Question, override_path
from lingsched.errors import UNKNOWN, ConfigError, InvalidValueError, brief, error_path, is_within
from lingsched.hyperparams import checking
from lingsched.plan.file_format import unresolved
from lingsched.plan.file_format.yaml_parser import LeadingZeroInt

KeyPath: TypeAlias = tuple[str, ...]
"""The names that lead to a key. Unlike a dotted path, it allows a name to contain a dot."""

_REQUIRED: Any = object()


@dataclass
class ReadReport:
    """What a reader has looked up, assumed and left out so far.

    Attributes:
        looked_up: The keys that were looked up, whether or not the file has them.
        ignored: Glob patterns for the paths of keys that do not affect the learning rate.
        assumed: The defaults that were used, and other assumptions about what the file omits.
        left_out: Why the optimizer cannot be converted, in a sentence for each cause.
    """

    looked_up: set[KeyPath] = field(default_factory=set)
    ignored: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def leave_out(self, error: ConfigError) -> None:
        """Notes why the optimizer is left out, in words that also hold in a converted plan."""
        sentence = str(error).replace(
            ". To go on, add ", ". To settle it, read the tool's config with "
        )
        if sentence not in self.left_out:
            self.left_out.append(sentence)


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
        _refuse_unresolved(value, self._key_path(key))
        if isinstance(value, LeadingZeroInt):
            raise self.missing(key, "has a leading zero, so a YAML parser may read it as octal")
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
            problem = f"is {brief(value)}, which {effect}, and that is not converted"
            raise self.ask(key, f"{problem}. null gives the plan without it", "null")

    def assume(self, text: str) -> None:
        """Reports an assumption, as a short phrase such as `one device`."""
        if text not in self.report.assumed:
            self.report.assumed.append(text)

    def leave_out(self, key: str, effect: str, off: str = "null") -> None:
        """Leaves out the whole optimizer, since a plan cannot express one of its settings.

        Args:
            key: The key of that setting.
            effect: A phrase to follow its name, such as `gives some weights another rate`.
            off: The value that disables it.
        """
        self.report.leave_out(self.ask(key, f"{effect}, which is not converted", off))

    def error(self, key: str, problem: str) -> ConfigError:
        """Returns an error whose message is the key's path followed by `problem`."""
        return ConfigError(problem, self.path(key))

    def ask(self, key: str, problem: str, value: str, of: str | None = None) -> Question:
        """Like `error`, for one that a `value` for the key, or for the key `of`, settles."""
        return Question(problem, self.path(key), {override_path(self._key_path(of or key)): value})

    def missing(self, key: str, cause: str = "is not set") -> Question:
        """Returns an error that asks for a key's value."""
        return self.ask(key, cause, UNKNOWN)

    def _key_path(self, key: str) -> KeyPath:
        return (*self._prefix, *key.split(".")) if key else self._prefix

    def _require_sections(self, key: str) -> None:
        """Refuses a scalar where a section is expected, since all its keys would seem absent."""
        value: Any = self._data
        path: KeyPath = ()
        for name in self._key_path(key)[:-1]:
            value = value.get(name)
            path += (name,)
            if value is None:
                return
            if not isinstance(value, dict):
                _refuse_unresolved(value, path)
                with error_path(".".join(path)):
                    raise InvalidValueError("a section with keys under it", value)


def _refuse_unresolved(value: Any, key: KeyPath) -> None:
    """Raises if any part of the value of a key is unresolved, such as a `${variable}`."""
    if isinstance(value, dict):
        for name, item in value.items():
            _refuse_unresolved(item, (*key, str(name)))
        return
    # An override cannot add an entry to a list, so it has to give the whole list.
    for found in unresolved.find_all(value, ".".join(key)):
        if isinstance(found.value, unresolved.Unreadable) and found.value.answers:
            raise Question(f"{found.value.cause}. Choose one", answers=found.value.answers)
        raise Question(found.problem, found.path, {override_path(key): UNKNOWN})
