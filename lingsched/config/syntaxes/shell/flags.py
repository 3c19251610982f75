"""Reads the words of a command as `--flags` with their values."""

import re
from dataclasses import dataclass, field
from typing import Any

from lingsched.config.syntaxes.shell import values
from lingsched.config.syntaxes.shell.values import UNKNOWN, Value
from lingsched.converters.unresolved import Unreadable

_FLAG = re.compile(r"--(?P<name>[A-Za-z][\w.-]{0,200})(?P<equals>=|$)", re.ASCII)
_SHORT_FLAG = re.compile(r"-(?!inf)[A-Za-z-]")
_NAME_OF_FLAGS = re.compile(r"args|opts|options|flags|params|extra|[@*]$", re.IGNORECASE)
_WORDS = {"true": True, "false": False}
# torchrun's, which a trainer's reader would take for restarts of the schedule.
_OF_THE_LAUNCHER = {"max_restarts"}


@dataclass
class Flag:
    """One flag of a command, and the words that follow it."""

    word: Value
    arguments: list[Value] = field(default_factory=list)

    @property
    def line(self) -> int:
        """Where its value is written, which for a variable is where that is assigned."""
        pieces = [piece for word in (*self.arguments, self.word) for piece in word]
        return next((piece.line for piece in pieces if piece.line), 0)

    @property
    def doubt(self) -> str:
        """What was assumed for it."""
        return values.doubts_of(piece for word in (self.word, *self.arguments) for piece in word)

    @property
    def value(self) -> Any:
        """True for a switch, a scalar, a list of several, or an `Unreadable`."""
        cause = values.cause_of(piece for word in (self.word, *self.arguments) for piece in word)
        if cause:
            return Unreadable(cause)
        scalars = [_scalar(values.text_of(word)) for word in self.arguments]
        if not scalars:
            return True
        return scalars if len(scalars) > 1 else scalars[0]


@dataclass
class Flags:
    """What a command is given.

    Attributes:
        by_key: Each flag, under a name such as `min_lr`. Of two, the later wins, as in argparse.
        unknown: The variables and the like that may hold further flags.
    """

    by_key: dict[str, Flag] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)


def read(words: list[Value]) -> Flags:
    """The flags among a command's words."""
    flags = Flags()
    current: Flag | None = None
    for word in words:
        text = values.text_of(word)
        if match := _FLAG.match(text):
            key = match["name"].replace("-", "_")
            current = flags.by_key[key] = Flag(word)
            if match["equals"]:
                current.arguments.append(values.after_equals(word))
                current = None
        elif _may_be_flags(word, text, current):
            flags.unknown += [piece.name for piece in word if piece.name]
            if current is not None and not current.arguments and text:
                current.arguments.append(word)
        elif _SHORT_FLAG.match(text) or text.endswith(".py"):
            current = None
        # A blank or a backslash is what a space after the `\` of a line leaves behind.
        elif current is not None and (text.strip("\\ \t") or not current.arguments):
            current.arguments.append(word)
    for key in _OF_THE_LAUNCHER:
        flags.by_key.pop(key, None)
    return flags


def _may_be_flags(word: Value, text: str, current: Flag | None) -> bool:
    if text.startswith("--"):
        return UNKNOWN in text
    name = "".join(piece.name for piece in word)
    if not name or text.strip(UNKNOWN):
        return False
    # Only its name tells `--bf16 $EXTRA_ARGS` from `--save $FOLDER`.
    if current is not None and not current.arguments:
        return bool(_NAME_OF_FLAGS.search(name))
    return True


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text
