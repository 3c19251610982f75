"""A config that has been read once, and can be loaded many times."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lingsched.config import loading
from lingsched.plan import Plan
from lingsched.plan.file_format import keys, yaml_parser


class ConfigFile(NamedTuple):
    """A config's content and `load` arguments, so that it can be reloaded with more overrides."""

    content: bytes
    path: str
    overrides: Sequence[str] = ()
    key: str | None = None
    tool: str | None = None

    def load(self, more: Sequence[str] = ()) -> Plan.Params:
        """Returns the plan's Params, after applying `self.overrides` and then `more`."""
        changes = [*self.overrides, *more]
        return loading.load_content(self.content, self.path, changes, self.key, self.tool)

    def data(self) -> Any:
        """Returns the file's keys and values, or an empty dict if the plan is nested in it."""
        if self.key not in (None, keys.TOP):
            return {}
        document = loading.parse_or_decode(self.content, self.path)
        if isinstance(document, str):
            document = yaml_parser.parse(document, self.path)
        return document.data
