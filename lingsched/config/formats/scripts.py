"""Reads a launch script as a config: each flag of the training command becomes a key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lingsched import limits
from lingsched.config import tool_names
from lingsched.config.formats.shell import values
from lingsched.config.formats.shell.interpreter import Interpreter
from lingsched.config.formats.shell.values import UNKNOWN, Code, Piece, Value
from lingsched.config.tools.common import unread_keys
from lingsched.errors import ConfigError
from lingsched.hyperparams import literals
from lingsched.limits import Budget, check_limit
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.unresolved import Unreadable

_FLAG = re.compile(r"--(?P<name>[A-Za-z][\w.-]{0,200})(?P<equals>=|$)", re.ASCII)
_SHORT_FLAG = re.compile(r"-(?!inf)[A-Za-z-]")
_FLAG_LIST_VARIABLE = re.compile(r"args|opts|options|flags|params|extra|[@*]$", re.IGNORECASE)
_FLAG_IN_TEXT = re.compile(r"(?<![\w-])--([A-Za-z][\w.-]{0,200})", re.ASCII)
# No boolean flag has such a name, so the word after it is its value.
_TAKES_A_VALUE = re.compile(r"save|load|nnodes|(?!overwrite).*(path|file|dir|port|addr|rank|node)")
_CONFIG_FLAGS = ("config", "config_file", "config_path", "cfg", "job.config_file")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
# Flags of torchrun that a trainer's reader would mistake for restarts of the schedule.
_LAUNCHER_FLAGS = {"max_restarts"}
# A tool's own command takes its number of processes from these variables.
_ENVIRONMENT = ("NPROC_PER_NODE", "NNODES", "CUDA_VISIBLE_DEVICES")
_CHOICE = "command"
"""The override of `source.` that chooses one of several training commands, counted from 1."""


@dataclass
class _Flag:
    """One flag of a command, and the words that follow it."""

    key: str
    word: Value
    arguments: list[Value] = field(default_factory=list)

    @property
    def line(self) -> int:
        """The line of its value. For a variable, that is the line of the assignment."""
        pieces = [piece for word in (*self.arguments, self.word) for piece in word]
        return next((piece.line for piece in pieces if piece.line), 0)

    @property
    def assumption(self) -> str:
        """What was assumed for its value, or the empty string."""
        return values.join_assumptions(
            piece for word in (self.word, *self.arguments) for piece in word
        )

    @property
    def value(self) -> Any:
        """A scalar, a list of scalars, True if it has no arguments, or an `Unreadable`."""
        cause = values.first_cause(piece for word in (self.word, *self.arguments) for piece in word)
        if cause:
            return Unreadable(cause)
        scalars = [literals.parse_scalar(values.to_text(word)) for word in self.arguments]
        if not scalars:
            return True
        return scalars if len(scalars) > 1 else scalars[0]


@dataclass
class _CommandFlags:
    """The flags of one command.

    Attributes:
        by_key: Each flag, under a name such as `min_lr`. The last one wins, as in argparse.
        unknown: The unknown expansions that may contain more flags.
        ambiguous: Unknown expansions that may be either more flags or the preceding flag's value.
        tool: The tool whose own command it is, if any.
    """

    by_key: dict[str, _Flag] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)
    ambiguous: list[str] = field(default_factory=list)
    tool: str | None = None


def parse(text: str, file: str, variables: Mapping[str, str] | None = None) -> Document:
    r"""Returns the flags of a script's training command, without running it or opening any file.

    >>> parse("LR=1e-4\npython train.py --min-lr $LR --bf16 --betas 0.9 0.95", "train.sh").data
    {'min_lr': 0.0001, 'bf16': True, 'betas': [0.9, 0.95]}

    Args:
        text: The script.
        file: Its name, for errors.
        variables: Values for its variables, which take precedence over its own assignments.

    Raises:
        ConfigError: The script is malformed or exceeds the limits.
    """
    fix = "Keep only the training command"
    check_limit(len(text), limits.CONFIG_BYTES, "bytes", fix, file)
    check_limit(text.count("\n"), limits.PARTS, "lines", fix, file)
    budget = Budget(file, fix, max_characters=2 * limits.CONFIG_BYTES)
    code = Code(Piece(line + "\n", number) for number, line in enumerate(text.split("\n"), 1))
    variables = dict(variables or {})
    choice = variables.pop(_CHOICE, None)
    interpreter = Interpreter(code, variables, budget, _ENVIRONMENT)
    commands = _training_commands(
        list(map(_parse_flags, interpreter.commands, interpreter.environments))
    )
    names = {name for name in interpreter.variables.used if name.isupper()}
    if len(commands) > 1:
        names.add(_CHOICE)
    if choice is not None:
        if choice not in map(str, range(1, len(commands) + 1)):
            raise ConfigError(f"must be from 1 to {len(commands)}", f"source.{_CHOICE}", file)
        commands = [commands[int(choice) - 1]]

    data: dict[str, Any] = {}
    sources = {"": file}
    assumptions = {}
    keys = dict.fromkeys(key for command in commands for key in command.by_key)
    # `--optimizer` comes first, or it would overwrite the section that contains `--optimizer.lr`.
    for key in sorted(keys, key=lambda key: key.count(".")):
        flag = next(command.by_key[key] for command in commands if key in command.by_key)
        _set_nested(data, key, _common_value(key, commands))
        sources[key] = f"{file}:{flag.line}"
        if flag.assumption:
            assumptions[key] = flag.assumption
    if len({command.tool for command in commands}) > 1:
        data[unread_keys.CONFIG_FILE_KEY] = _needs_a_choice(commands)
    assumed = list(dict.fromkeys(interpreter.assumptions))
    if hidden := _hidden_flag_sources(commands, interpreter):
        assumed.append(f"no flag is added or changed by {unread_keys.format_list(hidden)}")
    if assumed:
        assumptions[""] = "; ".join(assumed)
    return Document(
        data,
        sources,
        syntax="script",
        tool=next((command.tool for command in commands if command.tool), None),
        assumptions=assumptions,
        # An override with a lower-case name refers to a flag, not a variable.
        variables=frozenset(names),
        with_variables=lambda given: parse(text, file, given),
    )


def _training_commands(commands: list[_CommandFlags]) -> list[_CommandFlags]:
    """Returns the commands that train, by their name or flags, or else that with most flags."""
    keys = {key for command in commands for key in command.by_key}
    rate_keys = set(filter(unread_keys.may_affect_lr, keys))
    found = [each for each in commands if each.tool or not rate_keys.isdisjoint(each.by_key)]
    return found or [
        max(commands, key=lambda command: len(command.by_key), default=_CommandFlags())
    ]


def _common_value(key: str, commands: list[_CommandFlags]) -> Any:
    """Returns a flag's value if all the commands agree on it, and otherwise an `Unreadable`."""
    first = commands[0].by_key.get(key)
    value = None if first is None else first.value
    for command in commands:
        other = command.by_key.get(key)
        if other is None or (other is not first and other.value != value):
            return _needs_a_choice(commands)
    return value


def _needs_a_choice(commands: list[_CommandFlags]) -> Unreadable:
    cause = f"the script has {len(commands)} training commands, which differ"
    return Unreadable(cause, {f"source.{_CHOICE}": str(len(commands))})


def _set_nested(data: dict[str, Any], key: str, value: Any) -> None:
    """Sets a key. `--optimizer.lr` is `lr` in a section, unless `--optimizer` has a value."""
    *sections, name = key.split(".", limits.NESTING - 1)
    section_data = data
    for section in sections:
        section_data = section_data.setdefault(section, {})
        if not isinstance(section_data, dict):
            data[key] = value
            return
    section_data[name] = value


def _hidden_flag_sources(commands: list[_CommandFlags], interpreter: Interpreter) -> list[str]:
    """Returns the expansions and commands that may add flags that the script does not show."""
    unknown = [name for command in commands for name in command.unknown]
    opaque_commands = [f"`{command}`" for command in interpreter.opaque_commands]
    # These come last, since only the first few are shown.
    ambiguous = [name for command in commands for name in command.ambiguous]
    return list(dict.fromkeys(unknown + opaque_commands + ambiguous))


def _parse_flags(words: list[Value], environment: Mapping[str, Value]) -> _CommandFlags:
    """Groups a command's words into `--flags` and their values."""
    tool, end = _find_own_command(words)
    flags = _CommandFlags(tool=tool)
    file = _find_config_file(words)
    if tool:
        facts = {f"ENV.{name}": value for name, value in environment.items()}
        for key, value in (facts | {"subcommand": words[end - 1]}).items():
            flags.by_key[key] = _Flag(key, value, [value])
        # Each of these commands takes a config file as its first argument.
        for first in words[end : end + 1]:
            if UNKNOWN in (text := values.to_text(first)) and not text.startswith("-"):
                file = first
    current: _Flag | None = None
    for word in words:
        text = values.to_text(word)
        if match := _FLAG.match(text):
            key = match["name"].replace("-", "_")
            current = flags.by_key[key] = _Flag(key, word)
            if match["equals"]:
                current.arguments.append(values.after_equals(word))
                current = None
        elif _may_be_flags(word, text, current):
            _add_unknown(flags, word, current)
        elif _SHORT_FLAG.match(text) or text.endswith(".py"):
            current = None
        # A stray space after a line's final `\` leaves a blank word or a backslash behind.
        elif current is not None and (text.strip("\\ \t") or not current.arguments):
            current.arguments.append(word)
    for key in _LAUNCHER_FLAGS:
        flags.by_key.pop(key, None)
    if file:
        cause = f"it is the file {values.to_text(file)[:80]}"
        flags.by_key[unread_keys.CONFIG_FILE_KEY] = _Flag(
            unread_keys.CONFIG_FILE_KEY, values.mark_uncertain(file, cause)
        )
    return flags


def _find_own_command(words: list[Value]) -> tuple[str | None, int]:
    """Returns the tool whose own command the words run, and the index of the word after it."""
    for end, word in enumerate(words, 1):
        name = values.to_text(word).rpartition("/")[2]
        before = values.to_text(words[end - 2]).rpartition("/")[2] if end > 1 else ""
        if name == "axolotl.cli.train":
            return "axolotl", end
        tool, subcommands = tool_names.OWN_COMMANDS.get(before, (None, ()))
        if name in subcommands:
            return tool, end
    return None, 0


def _may_be_flags(word: Value, text: str, current: _Flag | None) -> bool:
    if text.startswith("--"):
        return UNKNOWN in text
    name = "".join(piece.name for piece in word)
    if not name or text.strip(UNKNOWN):
        return False
    if current is None or current.arguments or _FLAG_LIST_VARIABLE.search(name):
        return True
    return any(piece.may_split for piece in word) and not _TAKES_A_VALUE.fullmatch(current.key)


def _add_unknown(flags: _CommandFlags, word: Value, current: _Flag | None) -> None:
    names = [piece.name for piece in word if piece.name]
    if current is not None and not current.arguments and values.to_text(word):
        current.arguments.append(word)
        flags.ambiguous += names
    else:
        flags.unknown += names
    # In `$(echo --lr 1)`, the flag is visible, although its final value is unknown.
    for piece in word:
        for name in _FLAG_IN_TEXT.findall(piece.derived_from):
            key = name.replace("-", "_")
            if key in flags.by_key or unread_keys.may_affect_lr(key):
                flags.by_key[key] = _Flag(key, word)


def _find_config_file(words: list[Value]) -> Value:
    """Returns the word that names a config file with more of the trainer's arguments, if any."""
    texts = [values.to_text(word) for word in words]
    # The words before the program belong to the launcher.
    start = next((i for i, text in enumerate(texts) if text.endswith(".py") or text == "-m"), 0)
    is_accelerate_launch = not start and "accelerate" in texts
    follows_a_flag = False
    for index in range(start + 1, len(words)):
        text, before = texts[index], texts[index - 1]
        if match := _FLAG.match(text):
            key = match["name"].replace("-", "_")
            follows_a_flag = not match["equals"]
            if key in _CONFIG_FLAGS and not (key == "config_file" and is_accelerate_launch):
                if match["equals"]:
                    return values.after_equals(words[index])
                if any(texts[index + 1 : index + 2]):
                    return words[index + 1]
        elif before == "-c" and start and UNKNOWN in text:
            return words[index]
        elif _SHORT_FLAG.match(text):
            follows_a_flag = False
        elif text.endswith(_CONFIG_SUFFIXES) and "=" not in text and not follows_a_flag:
            return words[index]
    return ()
