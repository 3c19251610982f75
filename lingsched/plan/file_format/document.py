"""The result of parsing a config, whatever its syntax."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from lingsched.errors import ConfigError

Syntax: TypeAlias = Literal["yaml", "toml", "script", "pickle"]
"""A config's syntax. JSON and Python mappings count as YAML."""


@dataclass(frozen=True)
class Document:
    """The data of a plan, or of another tool's config, and where it came from.

    Attributes:
        data: Dicts, lists and scalars. A value that cannot be determined is an `Unreadable`.
        sources: The `file:line` of each value, by its path in `data`. The empty path has the file.
        syntax: The syntax that it was parsed from.
        key: Its path in a larger config, or the empty string.
        deferred_errors: Errors to raise if it is a plan. Another tool's config may have them.
        tool: The name of the tool that wrote it, if something other than its keys shows that.
        assumptions: By path, what the parser assumed for a value, such as a shell variable's
            default. The empty path has the assumptions about the whole file.
        variables: The variables of a script that the user may override.
        with_variables: Parses the script again with such overrides.
    """

    data: Any
    sources: Mapping[str, str]
    syntax: Syntax = "yaml"
    key: str = ""
    deferred_errors: Sequence[ConfigError] = ()
    tool: str | None = None
    assumptions: Mapping[str, str] = field(default_factory=dict)
    variables: frozenset[str] = frozenset()
    with_variables: "Callable[[Mapping[str, str]], Document] | None" = None
