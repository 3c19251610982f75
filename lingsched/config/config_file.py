"""A config that has been read once, and can be loaded many times."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lingsched.config import loading
from lingsched.config.formats import choosing
from lingsched.plan import Plan
from lingsched.plan.file_format import keys


class ConfigFile(NamedTuple):
    """What a plan was loaded from, so that it can be loaded again with more overrides."""

    content: bytes
    path: str
    overrides: Sequence[str] = ()
    key: str | None = None
    tool: str | None = None

    def load(self, more: Sequence[str] = ()) -> Plan.Params:
        """The plan's Params, after its own overrides and then these."""
        changes = [*self.overrides, *more]
        return loading.load_content(self.content, self.path, changes, self.key, self.tool)

    def data(self) -> Any:
        """The keys and values that are written in the file, if the plan is the whole of it."""
        if self.key not in (None, keys.TOP):
            return {}
        document = choosing.parse_or_decode(self.content, self.path)
        if isinstance(document, str):
            document = choosing.parse_yaml(document, self.path)
        return document.data
