"""`load` and `from_dict`: find out what they are given, and where in it the plan is."""

import re
from collections.abc import Iterable
from typing import Any

from lingsched import limits
from lingsched._io import files
from lingsched.config import nested, other_tools, source_edits
from lingsched.config.formats import choosing
from lingsched.config.tools import recognition
from lingsched.config.tools.tool import keys_of
from lingsched.errors import ConfigError, InvalidValueError, blaming, brief, under
from lingsched.plan import Plan
from lingsched.plan.file_format import documents, keys, mappings, outline, plans
from lingsched.plan.file_format import overrides as changes
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.lingvo_dump import Dump
from lingsched.plan.file_format.outline import Part
from lingsched.plan.file_format.overrides import Override

_CLASS_LINE = re.compile(r"^(?P<indent>[ \t]*)(\S+\.)?cls[ \t]*:[ \t]*type/", re.MULTILINE)
_NESTED_SCHEDULES_KEY = re.compile(r"^[ \t][ \t-]*schedules:", re.MULTILINE)
_SCHEDULES_KEY = re.compile(r"^schedules[ \t]*:[ \t]*(#.*)?$", re.MULTILINE)


class NotNestedError(ConfigError):
    """A key was given for a file that is itself a plan."""


def load(
    path: files.PathLike,
    overrides: Iterable[str] = (),
    key: str | None = None,
    tool: str | None = None,
) -> Plan.Params:
    """Reads a plan's Params from YAML, JSON or Lingvo's Params text, gzipped or not.

    It also reads the configs of other tools, such as transformers, DeepSpeed and Megatron-LM. The
    content tells which it is, and once it is instantiated, the plan's `conversion` says what was
    assumed. Nothing that the file names is imported or evaluated.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "plan.yaml")
    ...     _ = path.write_text("schedules: {learning_rate: {cls: Cosine, total_steps: 100}}")
    ...     p = load(path, ["schedules.learning_rate.initial_value=3e-4"])
    >>> p.Instantiate()["learning_rate"](0)
    0.0003

    Args:
        path: The file.
        overrides: Changes such as `schedules.learning_rate.peak=1e-4`, applied in order. Their
            paths start at the plan, also with a `key`. One that begins with `source.` changes or
            supplies a key of another tool's config, before that is converted.
        key: Where the plan is in a larger YAML or JSON file, such as `train.plan` or
            `runs[0]["v1.2"]`. The rest of the file need only be YAML. `.` is the top level.
        tool: Whose file it is, such as `"axolotl"`, if its keys leave a doubt.

    Returns:
        The Params, which you may change further. Their `Instantiate()` gives the `Plan`.

    Raises:
        ConfigError: Names the file, the line and the field. Bounds are checked at `Instantiate`.
    """
    return load_content(files.read_bytes(path, limits.FILE_BYTES), str(path), overrides, key, tool)


def from_dict(mapping: Any, overrides: Iterable[str] = (), tool: str | None = None) -> Plan.Params:
    """Reads a plan's Params from a mapping that holds what a config would.

    >>> cosine = {"cls": "Cosine", "initial_value": 3e-4, "total_steps": "100%"}
    >>> p = from_dict({"schedules": {"learning_rate": cosine}}, ["run.length=1000"])
    >>> p.Instantiate()["learning_rate"](0)
    0.0003

    Args:
        mapping: A dict or any other mapping, such as a `DictConfig` of OmegaConf or Hydra, or a
            `ConfigDict` of ml_collections. Its own library resolves any references in it.
        overrides: Changes such as `schedules.learning_rate.peak=1e-4`, applied in order.
        tool: Whose config it is, if it is another tool's and its keys leave a doubt.

    Returns:
        The Params. A change to them does not reach `mapping`, nor the reverse.

    Raises:
        ConfigError: Names the field, for a part of a `DictConfig` by its path from the root.
            Bounds are checked at `Instantiate`.
    """
    edits = changes.parse(overrides)
    tool = None if tool is None else recognition.proper_name(tool)
    if isinstance(mapping, Plan) or not mappings.is_mapping(mapping):
        with under("mapping"):
            fix = "`load` reads a file, and `to_dict` makes a mapping of Params"
            raise InvalidValueError("a mapping with the key `schedules`", mapping, fix)
    above = mappings.steps_to(mapping)
    key = keys.spell(above)
    with under(key):
        data = mappings.to_data(mapping)
        inner = [keys.spell((*above, *steps)) for steps in nested.plans_inside(data)]
        if inner and tool is None:
            listed = " or ".join(inner[: nested.PLACES_SHOWN])
            raise ConfigError(f"This mapping is no plan, but holds one. Pass its part {listed}")
    return _read(Document(data, lines={}, key=key), edits, tool)


def load_content(
    content: bytes,
    file: str,
    overrides: Iterable[str],
    key: str | None,
    tool: str | None = None,
) -> Plan.Params:
    """`load`, for the `content` that has been read from `file`."""
    edits = changes.parse(overrides)
    tool = None if tool is None else recognition.proper_name(tool)
    if key is not None and (not isinstance(key, str) or not key):
        with under("key"):
            raise InvalidValueError(f"a path such as train.plan, or {keys.TOP} for the top", key)
    is_nested = key is not None and key != keys.TOP
    parsed = choosing.parse_or_decode(content, file)
    if isinstance(parsed, Document):
        if is_nested:
            problem = "is neither YAML nor JSON, so it is read whole. Leave the key out"
            raise NotNestedError(problem, source=file)
        return _read(parsed, edits, tool)

    text = parsed
    if key is not None and is_nested:
        return _load_nested(text, file, edits, key, tool)
    if tool == recognition.LINGVO or (_is_params_text(text) and not _holds_a_plan(text, file)):
        return _load_params_text(text, file, edits)
    if key is None and tool is None:
        return _load_whole(text, file, edits)
    return _read(choosing.parse_yaml(text, file), edits, tool)


def _load_whole(text: str, file: str, edits: list[Override]) -> Plan.Params:
    """Reads YAML of which nothing is known, and says so if the plan is further in."""
    may_hold_a_plan = True
    try:
        document = choosing.parse_yaml(text, file)
        # Otherwise a trainer's config with a plan in it would give the trainer's own schedule.
        if nested.plans_inside(document.data):
            raise ConfigError("has no `schedules:` at its top level", source=file)
        may_hold_a_plan = bool(document.faults)
        return _read(document, edits, tool=None)
    except ConfigError as error:
        if not may_hold_a_plan:
            raise
        hint = nested.where_plans_are(_outline_if_any(text, file))
        if not hint:
            raise
        # Any other fault may lie in a section that is no business of ours.
        raise ConfigError(f"is not itself a plan. {hint}", source=file) from error


def _read(
    document: Document, edits: list[Override], tool: str | None, *, allows_placeholders: bool = True
) -> Plan.Params:
    """Reads a document as a config of the tool with this name, or of the one that it shows."""
    if _is_own(document, tool):
        source_edits.refuse(edits, "a plan")
        return plans.read(document, edits, allows_placeholders=allows_placeholders)
    if document.syntax == "script":
        # Before it is recognised, since a variable may hold the flags that show whose it is.
        document, edits = source_edits.for_script(document, edits)
    name = tool or document.tool
    with under(document.key), blaming(document.lines):
        if name == recognition.LINGVO:
            raise ConfigError("Is not Lingvo's Params text. Leave out --from")
        if name is None:
            reader = recognition.identify(document.data, document.syntax)
        else:
            reader = recognition.named(name)
    return other_tools.read(reader, document, edits)


def _is_own(document: Document, tool: str | None) -> bool:
    """Whether to read it as a plan. A plan is one whatever `tool` says, so `diff` can take both."""
    data = document.data
    if not isinstance(data, dict) or tool == recognition.OWN:
        return True
    if document.syntax != "yaml":
        return False
    if "schedules" in data:
        return True
    if tool is not None or recognition.is_known(keys_of(data)):
        return False
    return plans.is_meant_as_plan(data)


def _load_params_text(content: str, file: str, edits: list[Override]) -> Plan.Params:
    source_edits.refuse(edits, "Params text")
    dump = Dump(content, file)
    plan = dump.plan()
    sources = changes.apply(plan, edits, dump.sources)
    with blaming(sources):
        dump.settle(plan)
    return plans.with_origin(plan, sources)


def _load_nested(
    content: str, file: str, edits: list[Override], key: str, tool: str | None
) -> Plan.Params:
    roots: list[Part] = []
    try:
        roots = outline.parse(content, file)
        place = keys.find(roots, key, file)
    except ConfigError as error:
        hint = nested.where_plans_are(roots)
        is_plan = any(nested.is_plan(root) for root in roots)
        if is_plan or (_is_params_text(content) and not hint):
            problem = f"is itself a plan, and has no key {brief(key)}. Leave the key out"
            raise NotNestedError(problem, source=file) from None
        if hint and isinstance(error, keys.MissingKeyError):
            error.problem += f". {hint}"
        raise
    path = keys.spell(place.steps)
    if tool is None and not nested.is_meant_as_plan(place.part):
        hint = nested.where_plans_are(roots)
        if hint:
            raise ConfigError(f"is not a plan. {hint}", path, f"{file}:{place.line}")
    faults: list[ConfigError] = []
    with under(path):
        data, lines = documents.build(place.part.events(), file, place.line, faults)
    document = Document(data, lines, key=path, faults=faults)
    return _read(document, edits, tool, allows_placeholders=False)


def _holds_a_plan(content: str, file: str) -> bool:
    """Whether text that looks like Params text is a larger YAML file with a plan in it."""
    if not _NESTED_SCHEDULES_KEY.search(content[: limits.CONFIG_BYTES]):
        return False
    return bool(nested.where_plans_are(_outline_if_any(content, file)))


def _outline_if_any(content: str, file: str) -> list[Part]:
    try:
        return outline.parse(content, file)
    except ConfigError:
        return []


def _is_params_text(content: str) -> bool:
    # Nothing else may be this large, and the patterns would be slow to find that out.
    if len(content) > limits.CONFIG_BYTES:
        return "type/" in content
    class_line = _CLASS_LINE.search(content)
    if class_line is None:
        return False
    # A config may spell a class in Lingvo's way too, but indented under `schedules:`.
    return not (class_line["indent"] and _SCHEDULES_KEY.search(content))
