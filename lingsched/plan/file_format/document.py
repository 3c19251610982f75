"""What the parser of each syntax gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from lingsched.errors import ConfigError

Syntax: TypeAlias = Literal["yaml", "toml", "script", "pickle"]
"""How a config is written. JSON, and a mapping in Python, count as YAML."""


@dataclass(frozen=True)
class Document:
    """The data of a plan, or of another tool's config, and where it came from.

    Attributes:
        data: Dicts, lists and scalars. A value that cannot be known is an `Unreadable`.
        lines: The `file:line` of each value, by its path in `data`. The empty path has the file.
        syntax: How it was written.
        key: Its path in a larger config, or nothing.
        faults: What is wrong with it as a plan, though another tool's config may have it.
        tool: The name of the tool that it is from, if more than its keys shows that.
        doubts: By path, what had to be assumed for a value, such as a shell variable's default.
            The empty path has what is assumed for the whole of it.
        variables: The variables of a script that the user may give values for.
        with_variables: Parses the script again with such values.
    """

    data: Any
    lines: Mapping[str, str]
    syntax: Syntax = "yaml"
    key: str = ""
    faults: Sequence[ConfigError] = ()
    tool: str | None = None
    doubts: Mapping[str, str] = field(default_factory=dict)
    variables: frozenset[str] = frozenset()
    with_variables: "Callable[[Mapping[str, str]], Document] | None" = None
