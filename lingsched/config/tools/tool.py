"""What the file for each tool provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from lingsched.config.tools.source import Source
from lingsched.plan import Plan
from lingsched.plan.file_format.document import Syntax

Keys: TypeAlias = frozenset[str]
"""The names in a config's top two levels, such as `optimizer` and `optimizer.lr`."""


@dataclass(frozen=True)
class Tool:
    """A program whose config can be read as a plan.

    Attributes:
        name: As its makers spell it. `--from` ignores the letter case and any hyphen.
        checked_against: The release or commit that the formulas and defaults are those of.
        recognises: Whether a config's keys are positive evidence that it is this tool's.
        read_rate: Fills in the plan's `learning_rate` and `run`. Facts of the run that the user has
            given are there already, and count as if the file had said so.
        read_optimizer: Gives the plan's `optimizer` section as plain data, or None if the file has
            no optimizer. If it raises a `ConfigError`, the section is left out with a warning.
        built_on: The name of a tool whose keys this one has too. If both recognise a file, it is
            this one's.
        includes: Top-level keys that may name another config file. If that file is found, its data
            takes the place of the name before anything is read.
        syntaxes: Those in which it is recognised. In any other, it takes `--from`.
    """

    name: str
    checked_against: str
    recognises: Callable[[Keys], bool]
    read_rate: Callable[[Source, Plan.Params], None]
    read_optimizer: Callable[[Source, Plan.Params], dict[str, Any] | None] | None = None
    built_on: str | None = None
    includes: tuple[str, ...] = ()
    syntaxes: tuple[Syntax, ...] = ("yaml",)


def keys_of(data: Mapping[Any, Any]) -> Keys:
    """What `Tool.recognises` is given for a config."""
    keys = {str(name) for name in data}
    for name, value in data.items():
        if isinstance(value, Mapping):
            keys.update(f"{name}.{inner}" for inner in value)
    return frozenset(keys)
