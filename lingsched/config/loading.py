"""`load`: finds out what kind of file it is given, and reads a plan from it."""

import re
from collections.abc import Iterable
from typing import Any

from lingsched import limits
from lingsched._io import files
from lingsched.config import documents
from lingsched.config import overrides as changes
from lingsched.config.lingvo_dump import Dump
from lingsched.converters import config_files
from lingsched.errors import ConfigError, InvalidValueError, brief, under
from lingsched.hyperparams import checking
from lingsched.plan import Plan, blaming

VERSION = 1

_CLASS_LINE = re.compile(r"^[ \t]*(\S+\.)?cls[ \t]*:[ \t]*type/", re.MULTILINE)
_SCHEDULES_KEY = re.compile(r"^schedules[ \t]*:[ \t]*(#.*)?$", re.MULTILINE)


def load(path: files.PathLike, overrides: Iterable[str] = ()) -> Plan.Params:
    """Reads a plan's Params from YAML, JSON or Lingvo's Params text, gzipped or not.

    It also reads a mead config, a serialised Keras schedule and transformers' training arguments.
    Nothing that the file names is imported or evaluated.

    Args:
        path: The file.
        overrides: Changes such as `schedules.learning_rate.peak=1e-4`, applied in order.

    Raises:
        ConfigError: Names the file, the line and the field. Bounds are checked at `Instantiate`.
    """
    edits = changes.parse(overrides)
    content = files.read_text(path, limits.FILE_BYTES)
    if _is_params_text(content):
        dump = Dump(content, str(path))
        plan = dump.plan()
        changes.apply(plan, edits)
        with blaming(plan._note):
            dump.settle(plan)
        return plan
    data, sources = documents.parse(content, str(path))
    if read := config_files.reader_for(data):
        plan = Plan.Params()
        plan._note = {"": str(path)}
        changes.apply(plan, [edit for edit in edits if _is_about_the_run(edit)])
        with blaming(sources):
            read(data, plan)
        changes.apply(plan, [edit for edit in edits if not _is_about_the_run(edit)])
        return plan
    with blaming(sources):
        plan = _from_document(data)
    plan._note = sources
    changes.apply(plan, edits)
    return plan


def _is_about_the_run(edit: changes.Override) -> bool:
    return edit.path.partition(".")[0] == "run"


def _is_params_text(content: str) -> bool:
    """A config may spell a class in Lingvo's way too, but indented under `schedules:`."""
    if len(content) > limits.CONFIG_BYTES:
        return "type/" in content
    line = _CLASS_LINE.search(content)
    return bool(line and not (line[0][0].isspace() and _SCHEDULES_KEY.search(content)))


def _from_document(data: Any) -> Plan.Params:
    if not isinstance(data, dict) or "cls" in data:
        found = "nothing" if data is None else brief(data)
        raise ConfigError(
            f"is not a config: it holds {found}. A config has `schedules:`, and under that "
            "a name such as `learning_rate:` with a `cls:` and its fields"
        )
    fields = {key: value for key, value in data.items() if value is not None}
    with under("version"):
        version = checking.conform(fields.pop("version", VERSION), int, from_file=True)
        if version != VERSION:
            fix = "A newer lingsched wrote this file: upgrade" if version > VERSION else ""
            raise InvalidValueError(str(VERSION), version, fix)
    plan: Plan.Params = checking.from_plain(fields, Plan.Params)
    return plan
