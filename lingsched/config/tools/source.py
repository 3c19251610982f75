"""Another tool's config as its reader sees it, with an account of each key that is read."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from lingsched.errors import ConfigError, InvalidValueError, brief, is_within, join, under
from lingsched.hyperparams import checking
from lingsched.plan.file_format import unresolved

Steps: TypeAlias = tuple[str, ...]
"""The names that lead to a key. Unlike a path in text, it is safe from a name with a dot."""

_REQUIRED: Any = object()


@dataclass
class Account:
    """What a reader has done with a config so far.

    Attributes:
        asked: The keys that it has looked up, whether the file has them or not.
        ignored: Patterns for the paths of keys that it knows not to bear on the rate.
        assumed: The defaults that it has taken, and whatever else the file does not say.
        left_out: What the file says and the plan does not.
    """

    asked: set[Steps] = field(default_factory=set)
    ignored: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


class Source:
    """A config, or a section of one. Keys are paths such as `optimizer.lr`.

    A key that is null counts as absent. Each error has the key's whole path, so it gets its line.
    Once the reader is done, a key that it has neither looked up nor ignored is refused if its name
    suggests that it bears on the rate.

    >>> source = Source({"optimizer": {"lr": "3e-4"}})
    >>> source.get("optimizer.lr", float), source.get("warmup_steps", int, default=200)
    (0.0003, 200)
    >>> source.account.assumed
    ['warmup_steps: 200']

    Args:
        data: The config as plain data.
        doubts: By path, what the file's parser had to assume for a value. It is reported if the
            value is read. That of the empty path is always reported.
    """

    def __init__(self, data: dict[str, Any], doubts: Mapping[str, str] | None = None) -> None:
        self.account = Account()
        self._data = data
        self._doubts = doubts or {}
        self._above: Steps = ()
        if "" in self._doubts:
            self.assume(self._doubts[""])

    def section(self, key: str) -> "Source":
        """The part under `key`, with the same account. If the file lacks it, it is empty."""
        section = copy.copy(self)
        section._above = self._steps(key)
        return section

    def path(self, key: str = "") -> str:
        """The whole path of a key of this section."""
        return ".".join(self._steps(key))

    def peek(self, key: str = "") -> Any:
        """A value as it is written, or None. That does not count as reading it."""
        value: Any = self._data
        for name in self._steps(key):
            if not isinstance(value, dict):
                return None
            value = value.get(name)
        return value

    def has(self, key: str) -> bool:
        """Whether the key has a value. That does not count as reading it."""
        return self.peek(key) is not None

    def find(self, key: str, hint: Any) -> Any:
        """The value of a key as the type `hint`, or None if it is absent. Nothing is reported.

        Reading a mapping or a list accounts for all that is inside it.
        """
        self._require_sections(key)
        self.account.asked.add(self._steps(key))
        value = self.peek(key)
        if value is None:
            return None
        _refuse_gap(value, self.path(key))
        for path, doubt in self._doubts.items():
            if is_within(self.path(key), path):
                self.assume(doubt)
        with under(self.path(key)):
            return checking.conform(value, hint, from_file=True)

    def get(self, key: str, hint: Any, default: Any = _REQUIRED) -> Any:
        """As `find`, but an absent key is asked for, or gets a `default` that is reported."""
        value = self.find(key, hint)
        if value is not None:
            return value
        if default is _REQUIRED:
            raise self.missing(key)
        written = default if isinstance(default, str) else json.dumps(default)
        self.assume(f"{self.path(key)}: {written}")
        return default

    def ignore(self, *patterns: str) -> None:
        """Declares keys, and all under them, to have no bearing on the rate. `*` is any text."""
        self.account.ignored += [self.path(pattern) for pattern in patterns]

    def require_off(self, key: str, effect: str, *, off: Any = False) -> None:
        """Refuses a feature that a plan cannot follow, unless the key is absent or is `off`.

        Args:
            key: What turns it on.
            effect: What it does, to follow the word `which`: `adds random noise to the rate`.
            off: The value that turns it off.
        """
        is_switch = isinstance(off, bool) and isinstance(self.peek(key), str)
        value = self.find(key, bool if is_switch else Any)
        if value is not None and value != off:
            raise self.error(
                key,
                f"is {brief(value)}, which {effect}, and that is not converted. "
                f"For the plan without it, add --set source.{self.path(key)}=null",
            )

    def assume(self, text: str) -> None:
        """Reports what the file does not say, as a short phrase such as `one device`."""
        if text not in self.account.assumed:
            self.account.assumed.append(text)

    def leave_out(self, sentence: str) -> None:
        """Warns of something that the file says and the plan does not, such as a second rate."""
        if sentence not in self.account.left_out:
            self.account.left_out.append(sentence)

    def error(self, key: str, problem: str) -> ConfigError:
        """The error whose sentence begins with the key, and goes on with `problem`."""
        return ConfigError(problem, self.path(key))

    def missing(self, key: str, cause: str = "is not set") -> ConfigError:
        """The error that asks for a key, with the flag that gives it."""
        return self.error(key, f"{cause}. Give it with --set source.{self.path(key)}=...")

    def _steps(self, key: str) -> Steps:
        return (*self._above, *key.split(".")) if key else self._above

    def _require_sections(self, key: str) -> None:
        """Refuses text or a gap in the place of a section, whose keys would all seem absent."""
        value: Any = self._data
        path = ""
        for name in self._steps(key)[:-1]:
            value = value.get(name)
            path = join(path, name)
            if value is None:
                return
            if not isinstance(value, dict):
                _refuse_gap(value, path)
                with under(path):
                    raise InvalidValueError("a section with keys under it", value)


def _refuse_gap(value: Any, path: str) -> None:
    """Raises if any part of the value at `path` is yet to be filled in."""
    gap = next(unresolved.gaps(value, path), None)
    if gap is not None:
        raise gap.error(override_prefix="source.")
