"""`load` and `from_dict`: detect the kind of config, locate the plan, and call the right reader.

`formats/` and `tools/` are imported inside functions, so that loading a plan imports neither.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from lingsched import limits
from lingsched._io import files
from lingsched.config import detection, plan_search, tool_names
from lingsched.errors import ConfigError, InvalidValueError, brief, error_path
from lingsched.plan import Plan
from lingsched.plan.file_format import lingvo_dump, mappings, nested_keys, yaml_parser
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.loading import from_document, is_plan, resembles_plan
from lingsched.plan.file_format.overrides import SOURCE_PREFIXES, Override
from lingsched.plan.file_format.overrides import parse as parse_overrides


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
    format is detected from the content, and the instantiated plan's `conversion` lists what was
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
        tool: The tool that the file belongs to, such as `"axolotl"`, if its keys are ambiguous.

    Returns:
        The Params, which you may change further. Their `Instantiate()` gives the `Plan`.

    Raises:
        ConfigError: Names the file, the line and the field. Bounds are checked at `Instantiate`.
    """
    return load_content(files.read_bytes(path, limits.FILE_BYTES), str(path), overrides, key, tool)


def from_dict(mapping: Any, overrides: Iterable[str] = (), tool: str | None = None) -> Plan.Params:
    """Reads a plan's Params from a mapping with the same structure as a config.

    >>> cosine = {"cls": "Cosine", "initial_value": 3e-4, "total_steps": "100%"}
    >>> p = from_dict({"schedules": {"learning_rate": cosine}}, ["run.length=1000"])
    >>> p.Instantiate()["learning_rate"](0)
    0.0003

    Args:
        mapping: A dict or any other mapping, such as a `DictConfig` of OmegaConf or Hydra, or a
            `ConfigDict` of ml_collections. Its own library resolves any references in it.
        overrides: Changes such as `schedules.learning_rate.peak=1e-4`, applied in order.
        tool: The tool that the config belongs to, if it is not a plan and its keys are ambiguous.

    Returns:
        The Params. They share no mutable state with `mapping`.

    Raises:
        ConfigError: Names the field. For a part of a `DictConfig`, the path starts at the root.
            Bounds are checked at `Instantiate`.
    """
    edits = parse_overrides(overrides)
    tool = None if tool is None else tool_names.canonical_name(tool)
    if isinstance(mapping, Plan) or not mappings.is_mapping(mapping):
        with error_path("mapping"):
            fix = "`load` reads a file, and `to_dict` makes a mapping of Params"
            raise InvalidValueError("a mapping with the key `schedules`", mapping, fix)
    prefix = mappings.path_from_root(mapping)
    key = nested_keys.format_key(prefix)
    with error_path(key):
        data = mappings.to_data(mapping)
        if tool is None and (paths := plan_search.find_plans(data)):
            shown = paths[: plan_search.MAX_KEYS_SHOWN]
            parts = " or ".join(nested_keys.format_key((*prefix, *path)) for path in shown)
            raise ConfigError(
                f"This mapping is not a plan, but contains one. Pass its part {parts}"
            )
    return _load_document(Document(data, sources={}, key=key), edits, tool)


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
        return load_content(self.content, self.path, changes, self.key, self.tool)

    def data(self) -> Any:
        """Returns the file's keys and values, or an empty dict if the plan is nested in it."""
        if self.key not in (None, nested_keys.TOP):
            return {}
        document = parse_or_decode(self.content, self.path)
        if isinstance(document, str):
            document = yaml_parser.parse(document, self.path)
        return document.data


def load_content(
    content: bytes,
    file: str,
    overrides: Iterable[str],
    key: str | None,
    tool: str | None = None,
) -> Plan.Params:
    """Like `load`, for `content` that has already been read from `file`."""
    edits = parse_overrides(overrides)
    tool = None if tool is None else tool_names.canonical_name(tool)
    if key is not None and (not isinstance(key, str) or not key):
        with error_path("key"):
            raise InvalidValueError(
                f"a path such as train.plan, or {nested_keys.TOP} for the top", key
            )
    is_nested = key is not None and key != nested_keys.TOP
    parsed = parse_or_decode(content, file)
    if isinstance(parsed, Document):
        if is_nested:
            problem = "is neither YAML nor JSON, so it is read whole. Leave the key out"
            raise NotNestedError(problem, source=file)
        return _load_document(parsed, edits, tool)

    text = parsed
    if key is not None and is_nested:
        return _load_nested(text, file, edits, key, tool)
    if tool == tool_names.LINGVO or _is_params_text(text, file):
        _reject_source_overrides(edits, "Params text")
        return lingvo_dump.load(text, file, edits)
    if key is None and tool is None:
        return _load_top_level(text, file, edits)
    return _load_document(yaml_parser.parse(text, file), edits, tool)


def parse_or_decode(content: bytes, file: str) -> Document | str:
    """Parses a pickle, TOML or a shell script. For any other file, returns the decoded text."""
    if detection.is_pickle(content):
        from lingsched.config.formats import pickles

        return pickles.parse(content, file)
    text = files.decode(content, file)
    is_toml = detection.is_toml(text)
    if is_toml or detection.may_be_toml(text):
        from lingsched.config.formats import toml

        document = toml.parse(text, file) if is_toml else toml.parse_if_it_has_tables(text, file)
        if document is not None:
            return document
    if detection.is_script(text):
        from lingsched.config.formats import scripts

        return scripts.parse(text, file)
    return text


def _is_params_text(text: str, file: str) -> bool:
    if not detection.is_params_text(text):
        return False
    # A larger YAML file with a plan in it may have `cls: type/...` lines too.
    return not (detection.may_have_nested_plan(text) and _key_hint(text, file))


def _load_top_level(text: str, file: str, edits: list[Override]) -> Plan.Params:
    """Loads YAML for which no key or tool was given. For a nested plan, the error has its key."""
    may_have_nested_plan = True
    try:
        document = yaml_parser.parse(text, file)
        # Otherwise a trainer's config with a plan in it would give the trainer's own schedule.
        if plan_search.find_plans(document.data):
            raise ConfigError("has no `schedules:` at its top level", source=file)
        may_have_nested_plan = bool(document.deferred_errors)
        return _load_document(document, edits, tool=None)
    except ConfigError as error:
        if not may_have_nested_plan:
            raise
        hint = _key_hint(text, file)
        if not hint:
            raise
        # The hint replaces the original error, which may be about a section outside the plan.
        raise ConfigError(f"is not itself a plan. {hint}", source=file) from error


def _key_hint(text: str, file: str) -> str:
    try:
        return plan_search.key_hint(yaml_parser.compose_outer_file(text, file))
    except ConfigError:
        return ""


def _load_nested(
    text: str, file: str, edits: list[Override], key: str, tool: str | None
) -> Plan.Params:
    roots: list[yaml_parser.YamlNode] = []
    try:
        roots = yaml_parser.compose_outer_file(text, file)
        location = nested_keys.find(roots, key, file)
    except ConfigError as error:
        hint = plan_search.key_hint(roots)
        root_is_plan = any(is_plan(plan_search.outline(root)) for root in roots)
        if root_is_plan or (detection.is_params_text(text) and not hint):
            problem = f"is itself a plan, and has no key {brief(key)}. Leave the key out"
            raise NotNestedError(problem, source=file) from None
        if hint and isinstance(error, nested_keys.MissingKeyError):
            error.problem += f". {hint}"
        raise
    path = nested_keys.format_key(location.segments)
    if tool is None and not plan_search.is_loadable(plan_search.outline(location.node)):
        hint = plan_search.key_hint(roots)
        if hint:
            raise ConfigError(f"is not a plan. {hint}", path, f"{file}:{location.line}")
    with error_path(path):
        document = yaml_parser.to_document(location.node, file, path, location.line)
    return _load_document(document, edits, tool, allow_placeholders=False)


def _load_document(
    document: Document, edits: list[Override], tool: str | None, *, allow_placeholders: bool = True
) -> Plan.Params:
    """Loads a document as a plan, or as a config of `tool`, which is detected if it is None."""
    if _should_load_as_plan(document, tool):
        _reject_source_overrides(edits, "a plan")
        return from_document(document, edits, allow_placeholders=allow_placeholders)
    from lingsched.config import other_tools

    return other_tools.load(document, edits, tool)


def _should_load_as_plan(document: Document, tool: str | None) -> bool:
    data = document.data
    if not isinstance(data, dict) or tool == tool_names.LINGSCHED:
        return True
    if document.syntax != "yaml":
        return False
    # Whatever `tool` says, so that `diff --from` can compare a plan with another tool's config.
    if "schedules" in data:
        return True
    return tool is None and not plan_search.is_from_known_tool(data) and resembles_plan(data)


def _reject_source_overrides(edits: list[Override], kind: str) -> None:
    """Raises for a `source.` override, which applies only to another tool's config."""
    for edit in edits:
        if edit.path.startswith(SOURCE_PREFIXES):
            problem = f"This is {kind}, so there is no source to change. Leave out `source.`"
            raise ConfigError(problem, source=edit.source)
