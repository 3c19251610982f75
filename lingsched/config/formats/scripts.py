"""A launch script as a config: each flag of the command that trains is a key."""

import re
from collections.abc import Mapping
from typing import Any

from lingsched import limits
from lingsched.config.formats.shell import flags
from lingsched.config.formats.shell.flags import Flags
from lingsched.config.formats.shell.tracing import Trace
from lingsched.config.formats.shell.values import Budget, Code, Piece
from lingsched.config.tools import accounting
from lingsched.errors import ConfigError
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.unresolved import Unreadable

_SHEBANG = re.compile(r"\s*#[ !]{1,3}/.{0,80}\b(ba|da|z|k)?sh\b")
_FIRST_LINE = re.compile(r"^[ \t]*([^\s#].{0,200})", re.MULTILINE)
# How YAML, Params text, TOML and JSON begin, and no script does.
_DATA = re.compile(r"""[^\s$]+[ \t]*:(\s|$)|[\w."'-]+[ \t]+=|\[\S+\]\s*(#|$)|---|- |\{\s*["']""")
# Further ways in which they may begin, as a script may too.
_PERHAPS_DATA = re.compile(r"""[-\[{"'%?&!|>]|[^="'$]+:(\s|$)""")
_SHELL_LINE = re.compile(
    r"^[ \t]*(\w+=[^\s\"'\[{]*[ \t]+){0,9}(\w+\+?=[($`]|[\w./-]*"
    r"\b(export|source|python[\d.]*|torchrun|deepspeed|accelerate|[sm]\w*run|bash|sbatch)"
    r"[ \t]+[^\s=:])"
    r"|^[ \t]*--\w.*\\$",
    re.MULTILINE,
)
_LONG_STRING = re.compile("\"\"\"|'''")
_LINES_SEARCHED = 2000


def is_script(text: str) -> bool:
    r"""Whether text is evidently a shell script.

    >>> is_script("LR=1e-4\ntorchrun train.py --lr $LR"), is_script("LR=1e-4")
    (True, False)
    """
    first_line = _FIRST_LINE.search(text, 0, limits.CONFIG_BYTES)
    if first_line is None or _DATA.match(first_line[1]):
        return False
    if _SHEBANG.match(text):
        return True
    if _PERHAPS_DATA.match(first_line[1]):
        return False
    # `a=1` begins TOML too, which may hold a whole script in a long string.
    start = _LONG_STRING.split(text[: limits.CONFIG_BYTES], maxsplit=1)[0]
    lines = start.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED]
    return any(_SHELL_LINE.match(line[:200]) for line in lines)


def parse(text: str, file: str, variables: Mapping[str, str] | None = None) -> Document:
    r"""The flags that a script trains with. Nothing in it is run, and no other file is opened.

    >>> parse("LR=1e-4\npython train.py --min-lr $LR --bf16 --betas 0.9 0.95", "train.sh").data
    {'min_lr': 0.0001, 'bf16': True, 'betas': [0.9, 0.95]}

    Args:
        text: The script.
        file: Its name, for errors.
        variables: Values for its variables, which hold whatever it assigns to them.

    Raises:
        ConfigError: Its syntax is broken, or it is beyond the limits.
    """
    if len(text) > limits.CONFIG_BYTES or text.count("\n") > limits.PARTS:
        raise ConfigError(
            f"is a script of more than {limits.CONFIG_BYTES:,} characters or {limits.PARTS:,} "
            "lines. Keep only the command that trains",
            source=file,
        )
    code = Code(Piece(line + "\n", number) for number, line in enumerate(text.split("\n"), 1))
    trace = Trace(code, variables or {}, Budget(file))
    launches = _launches([flags.read(words) for words in trace.commands])

    data: dict[str, Any] = {}
    lines = {"": file}
    doubts = {}
    keys = dict.fromkeys(key for launch in launches for key in launch.by_key)
    # `--optimizer` comes first, or it would take the place of the section of `--optimizer.lr`.
    for key in sorted(keys, key=lambda key: key.count(".")):
        flag = next(launch.by_key[key] for launch in launches if key in launch.by_key)
        _put(data, key, _agreed_value(key, launches))
        lines[key] = f"{file}:{flag.line}"
        if flag.doubt:
            doubts[key] = flag.doubt
    assumed = list(dict.fromkeys(trace.doubts))
    if unseen := _unseen(launches, trace):
        assumed.append(f"no flag is added or changed by {accounting.listed(unseen)}")
    if assumed:
        doubts[""] = "; ".join(assumed)
    return Document(
        data,
        lines,
        syntax="script",
        doubts=doubts,
        # In lower case, a name is taken for a flag's.
        variables=frozenset(name for name in trace.variables.used if name.isupper()),
        with_variables=lambda given: parse(text, file, given),
    )


def _launches(commands: list[Flags]) -> list[Flags]:
    """The commands with a flag about the rate, or else the one with the most flags."""
    keys = {key for command in commands for key in command.by_key}
    about_the_rate = set(filter(accounting.may_bear_on_rate, keys))
    found = [command for command in commands if not about_the_rate.isdisjoint(command.by_key)]
    return found or [max(commands, key=lambda command: len(command.by_key), default=Flags())]


def _agreed_value(key: str, launches: list[Flags]) -> Any:
    """The value of a flag, if it does not matter which of the commands is meant."""
    first = launches[0].by_key.get(key)
    value = None if first is None else first.value
    for launch in launches:
        other = launch.by_key.get(key)
        if other is None or (other is not first and other.value != value):
            return Unreadable(f"the script has {len(launches)} commands that train, which differ")
    return value


def _put(data: dict[str, Any], key: str, value: Any) -> None:
    """Sets a key. `--optimizer.lr` is `lr` in a section, unless `--optimizer` has a value."""
    *sections, name = key.split(".", limits.NESTING - 1)
    holder = data
    for section in sections:
        holder = holder.setdefault(section, {})
        if not isinstance(holder, dict):
            data[key] = value
            return
    holder[name] = value


def _unseen(launches: list[Flags], trace: Trace) -> list[str]:
    """What may give the commands more flags than the script shows."""
    unknown = [name for launch in launches for name in launch.unknown]
    unfollowed = [f"`{command}`" for command in trace.unfollowed]
    # These come last, since only the first few are shown.
    perhaps_values = [name for launch in launches for name in launch.perhaps_values]
    return list(dict.fromkeys(unknown + unfollowed + perhaps_values))
