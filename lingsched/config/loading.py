"""`load`: finds out what kind of file it is given, and reads a plan from it."""

import re
from collections.abc import Iterable
from typing import Any

from lingsched import limits
from lingsched._io import files
from lingsched.config import documents
from lingsched.config import overrides as changes
from lingsched.config.lingvo_dump import Dump
from lingsched.config.overrides import Override, Sources
from lingsched.converters import config_files
from lingsched.errors import ConfigError, InvalidValueError, blaming, brief, is_within, under
from lingsched.hyperparams import checking, tree
from lingsched.plan import Origin, Plan

VERSION = 1

_CLASS_LINE = re.compile(r"^(?P<indent>[ \t]*)(\S+\.)?cls[ \t]*:[ \t]*type/", re.MULTILINE)
_SCHEDULES_KEY = re.compile(r"^schedules[ \t]*:[ \t]*(#.*)?$", re.MULTILINE)


def load(path: files.PathLike, overrides: Iterable[str] = ()) -> Plan.Params:
    """Reads a plan's Params from YAML, JSON or Lingvo's Params text, gzipped or not.

    It also reads a mead config, a serialised Keras schedule and transformers' training arguments.
    The content tells which it is. Nothing that the file names is imported or evaluated.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "plan.yaml")
    ...     _ = path.write_text("schedules: {learning_rate: {cls: Cosine, total_steps: 100}}")
    ...     p = load(path, ["schedules.learning_rate.initial_value=3e-4"])
    >>> p.Instantiate()["learning_rate"](0)
    0.0003

    Args:
        path: The file.
        overrides: Changes such as `schedules.learning_rate.peak=1e-4`, applied in order.

    Returns:
        The Params, which you may change further. Their `Instantiate()` gives the `Plan`.

    Raises:
        ConfigError: Names the file, the line and the field. Bounds are checked at `Instantiate`.
    """
    edits = changes.parse(overrides)
    file = str(path)
    content = files.read_text(path, limits.FILE_BYTES)
    if _is_params_text(content):
        plan, sources = _load_params_text(content, file, edits)
    else:
        plan, sources = _load_document(content, file, edits)
    with blaming(sources):
        tree.require_few_parts(plan)
        plan._origin = Origin(sources, as_loaded=plan.Copy())
    return plan


def _load_params_text(
    content: str, file: str, edits: list[Override]
) -> tuple[Plan.Params, Sources]:
    dump = Dump(content, file)
    plan = dump.plan()
    sources = changes.apply(plan, edits, dump.sources)
    with blaming(sources):
        dump.settle(plan)
    return plan, sources


def _load_document(content: str, file: str, edits: list[Override]) -> tuple[Plan.Params, Sources]:
    data, lines = documents.parse(content, file)
    read_foreign = config_files.reader_for(data)
    if read_foreign is None:
        with blaming(lines):
            plan = _from_document(data)
        return plan, changes.apply(plan, edits, lines)
    # Another tool's file may need facts of the run before it can be read. Its keys are not the
    # plan's fields, so a later error can name no more than the file.
    plan = Plan.Params()
    facts = [edit for edit in edits if is_within(edit.path, "run")]
    others = [edit for edit in edits if not is_within(edit.path, "run")]
    sources = changes.apply(plan, facts, {"": file})
    with blaming(lines):
        read_foreign(data, plan)
    return plan, changes.apply(plan, others, sources)


def _is_params_text(content: str) -> bool:
    # Nothing else may be this large, and the patterns would be slow to find that out.
    if len(content) > limits.CONFIG_BYTES:
        return "type/" in content
    class_line = _CLASS_LINE.search(content)
    if class_line is None:
        return False
    # A config may spell a class in Lingvo's way too, but indented under `schedules:`.
    return not (class_line["indent"] and _SCHEDULES_KEY.search(content))


def _from_document(data: Any) -> Plan.Params:
    if not isinstance(data, dict) or "cls" in data:
        found = "nothing" if data is None else brief(data)
        raise ConfigError(
            f"is not a config: it holds {found}. A config has `schedules:`, and under that "
            "a name such as `learning_rate:` with a `cls:` and its fields"
        )
    # A section with nothing under it is no section.
    fields = {key: value for key, value in data.items() if value is not None}
    with under("version"):
        version = checking.conform(fields.pop("version", VERSION), int, from_file=True)
        if version != VERSION:
            fix = "A newer lingsched wrote this file: upgrade" if version > VERSION else ""
            raise InvalidValueError(str(VERSION), version, fix)
    plan: Plan.Params = checking.from_plain(fields, Plan.Params)
    return plan
