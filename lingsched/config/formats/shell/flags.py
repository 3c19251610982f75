"""Reads the words of a command as `--flags` with their values."""

import re
from dataclasses import dataclass, field
from typing import Any

from lingsched.config.formats.shell import values
from lingsched.config.formats.shell.values import UNKNOWN, Value
from lingsched.config.tools import accounting, config_files
from lingsched.plan.file_format.unresolved import Unreadable

_FLAG = re.compile(r"--(?P<name>[A-Za-z][\w.-]{0,200})(?P<equals>=|$)", re.ASCII)
_SHORT_FLAG = re.compile(r"-(?!inf)[A-Za-z-]")
_NAME_OF_FLAGS = re.compile(r"args|opts|options|flags|params|extra|[@*]$", re.IGNORECASE)
_FLAG_IN_TEXT = re.compile(r"(?<![\w-])--([A-Za-z][\w.-]{0,200})", re.ASCII)
# No switch has such a name, so what follows it is its value.
_TAKES_A_VALUE = re.compile(r"save|load|nnodes|(?!overwrite).*(path|file|dir|port|addr|rank|node)")
_NAME_A_CONFIG = ("config", "config_file", "config_path", "cfg", "job.config_file")
_CONFIG_ENDINGS = (".yaml", ".yml", ".json", ".toml")
_WORDS = {"true": True, "false": False}
# torchrun's, which a trainer's reader would take for restarts of the schedule.
_OF_THE_LAUNCHER = {"max_restarts"}


@dataclass
class Flag:
    """One flag of a command, and the words that follow it."""

    key: str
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
        perhaps_values: Those that may too, but may as well be the value of the flag before them.
    """

    by_key: dict[str, Flag] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)
    perhaps_values: list[str] = field(default_factory=list)


def read(words: list[Value]) -> Flags:
    """The flags among a command's words."""
    flags = Flags()
    current: Flag | None = None
    for word in words:
        text = values.text_of(word)
        if match := _FLAG.match(text):
            key = match["name"].replace("-", "_")
            current = flags.by_key[key] = Flag(key, word)
            if match["equals"]:
                current.arguments.append(values.after_equals(word))
                current = None
        elif _may_be_flags(word, text, current):
            _add_unknown(flags, word, current)
        elif _SHORT_FLAG.match(text) or text.endswith(".py"):
            current = None
        # A blank or a backslash is what a space after the `\` of a line leaves behind.
        elif current is not None and (text.strip("\\ \t") or not current.arguments):
            current.arguments.append(word)
    for key in _OF_THE_LAUNCHER:
        flags.by_key.pop(key, None)
    if file := _config_file(words):
        cause = f"it is the file {values.text_of(file)[:80]}"
        flags.by_key[config_files.KEY] = Flag(config_files.KEY, values.uncertain(file, cause))
    return flags


def _may_be_flags(word: Value, text: str, current: Flag | None) -> bool:
    if text.startswith("--"):
        return UNKNOWN in text
    name = "".join(piece.name for piece in word)
    if not name or text.strip(UNKNOWN):
        return False
    if current is None or current.arguments or _NAME_OF_FLAGS.search(name):
        return True
    return any(piece.may_split for piece in word) and not _TAKES_A_VALUE.fullmatch(current.key)


def _add_unknown(flags: Flags, word: Value, current: Flag | None) -> None:
    names = [piece.name for piece in word if piece.name]
    if current is not None and not current.arguments and values.text_of(word):
        current.arguments.append(word)
        flags.perhaps_values += names
    else:
        flags.unknown += names
    # In `$(echo --lr 1)`, the flag is to be seen although its value is not.
    for piece in word:
        for name in _FLAG_IN_TEXT.findall(piece.made_of):
            key = name.replace("-", "_")
            if key in flags.by_key or accounting.may_bear_on_rate(key):
                flags.by_key[key] = Flag(key, word)


def _config_file(words: list[Value]) -> Value:
    """The word that names a file with more of the trainer's arguments, if there is one."""
    texts = [values.text_of(word) for word in words]
    # What comes before the program is the launcher's.
    start = next((i for i, text in enumerate(texts) if text.endswith(".py") or text == "-m"), 0)
    is_accelerates = not start and "accelerate" in texts
    follows_a_flag = False
    for index in range(start + 1, len(words)):
        text, before = texts[index], texts[index - 1]
        if match := _FLAG.match(text):
            key = match["name"].replace("-", "_")
            follows_a_flag = not match["equals"]
            if key in _NAME_A_CONFIG and not (key == "config_file" and is_accelerates):
                if match["equals"]:
                    return values.after_equals(words[index])
                if any(texts[index + 1 : index + 2]):
                    return words[index + 1]
        elif before == "-c" and start and UNKNOWN in text:
            return words[index]
        elif _SHORT_FLAG.match(text):
            follows_a_flag = False
        elif text.endswith(_CONFIG_ENDINGS) and "=" not in text and not follows_a_flag:
            return words[index]
    return ()


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text
