"""Reads another tool's config as a plan, with the user's overrides."""

import warnings

from lingsched.config import includes, source_edits
from lingsched.config.tools import accounting, reading
from lingsched.config.tools.source import Account, Source
from lingsched.config.tools.tool import Tool
from lingsched.errors import ConfigError, blaming, is_within, under
from lingsched.plan import Plan
from lingsched.plan.file_format import overrides as changes
from lingsched.plan.file_format import plans
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.overrides import Override


def read(tool: Tool, document: Document, edits: list[Override]) -> Plan.Params:
    """The Params that `tool` means by `document`.

    The edits apply in three rounds: those of `source` to the document, then those of `run` so that
    the reader has them, and the rest to the plan that it has made.
    """
    to_source, others = source_edits.split(edits)
    to_run = [edit for edit in others if is_within(edit.path, "run")]
    to_plan = [edit for edit in others if not is_within(edit.path, "run")]

    edited = _edited(document, to_source, tool)
    # Its keys are not the plan's fields, so a later error can name only the file and the section.
    place = ": ".join(part for part in (document.lines.get(""), document.key) if part)
    plan = Plan.Params()
    sources = changes.apply(plan, to_run, {"": place})
    source = Source(edited.data, edited.doubts)
    with under(document.key), blaming(edited.lines):
        conversion = reading.read(tool, source, plan)
    for edit in to_source:
        _require_effect(edit, document, source.account, tool)
    with plans.relative_to(document.key, to_plan):
        sources = changes.apply(plan, to_plan, sources)
    return plans.with_origin(plan, sources, conversion=conversion)


def _edited(document: Document, edits: list[Override], tool: Tool) -> Document:
    """The document after the edits, with the files that it names in the place of their names."""
    # An edit may change which file is named, or change a key inside that file.
    inner = [edit for edit in edits if edit.path.startswith(tuple(f"{k}." for k in tool.includes))]
    outer = [edit for edit in edits if edit not in inner]
    document = source_edits.apply(document, outer)
    document = includes.expand(document, tool.includes)
    return source_edits.apply(document, inner)


def _require_effect(edit: Override, document: Document, account: Account, tool: Tool) -> None:
    """Refuses an edit of a key that neither the file nor the tool has, and warns of an idle one."""
    steps = tuple(edit.path.split("."))
    removes_key = edit.value is None
    if removes_key or edit.path in tool.includes or accounting.was_read(steps, account):
        return
    if Source(document.data).has(edit.path):
        warnings.warn(f"{edit.source} changes nothing in the plan.", stacklevel=2)
        return
    likely = accounting.likely_meant(steps, account.asked, similarity=0.6)
    guess = "" if likely is None else f" Did you mean source.{likely}?"
    problem = f"is not in the file, and is no key of {tool.name} that this plan depends on.{guess}"
    raise ConfigError(problem, edit.path, edit.source)
