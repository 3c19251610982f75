"""`load` and `from_dict`: find out what they are given, and where in it the plan is."""

import re
from collections.abc import Iterable
from typing import Any

from lingsched import limits
from lingsched._io import files
from lingsched.config import documents, keys, mappings, nested, outline, plans
from lingsched.config import overrides as changes
from lingsched.config.lingvo_dump import Dump
from lingsched.config.outline import Part
from lingsched.config.overrides import Override
from lingsched.errors import ConfigError, InvalidValueError, blaming, brief, under
from lingsched.plan import Plan

_CLASS_LINE = re.compile(r"^(?P<indent>[ \t]*)(\S+\.)?cls[ \t]*:[ \t]*type/", re.MULTILINE)
_NESTED_SCHEDULES_KEY = re.compile(r"^[ \t][ \t-]*schedules:", re.MULTILINE)
_SCHEDULES_KEY = re.compile(r"^schedules[ \t]*:[ \t]*(#.*)?$", re.MULTILINE)


class NotNestedError(ConfigError):
    """A key was given for a file that is itself a plan."""


def load(
    path: files.PathLike, overrides: Iterable[str] = (), key: str | None = None
) -> Plan.Params:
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
        overrides: Changes such as `schedules.learning_rate.peak=1e-4`, applied in order. Their
            paths start at the plan, also with a `key`.
        key: Where the plan is in a larger YAML or JSON file, such as `train.plan` or
            `runs[0]["v1.2"]`. The rest of the file need only be YAML. `.` is the top level.

    Returns:
        The Params, which you may change further. Their `Instantiate()` gives the `Plan`.

    Raises:
        ConfigError: Names the file, the line and the field. Bounds are checked at `Instantiate`.
    """
    return load_text(files.read_text(path, limits.FILE_BYTES), str(path), overrides, key)


def from_dict(mapping: Any, overrides: Iterable[str] = ()) -> Plan.Params:
    """Reads a plan's Params from a mapping that holds what a config would.

    >>> cosine = {"cls": "Cosine", "initial_value": 3e-4, "total_steps": "100%"}
    >>> p = from_dict({"schedules": {"learning_rate": cosine}}, ["run.length=1000"])
    >>> p.Instantiate()["learning_rate"](0)
    0.0003

    Args:
        mapping: A dict or any other mapping, such as a `DictConfig` of OmegaConf or Hydra, or a
            `ConfigDict` of ml_collections. Its own library resolves any references in it.
        overrides: Changes such as `schedules.learning_rate.peak=1e-4`, applied in order.

    Returns:
        The Params. A change to them does not reach `mapping`, nor the reverse.

    Raises:
        ConfigError: Names the field, for a part of a `DictConfig` by its path from the root.
            Bounds are checked at `Instantiate`.
    """
    edits = changes.parse(overrides)
    if isinstance(mapping, Plan) or not mappings.is_mapping(mapping):
        with under("mapping"):
            fix = "`load` reads a file, and `to_dict` makes a mapping of Params"
            raise InvalidValueError("a mapping with the key `schedules`", mapping, fix)
    above = mappings.steps_to(mapping)
    key = keys.spell(above)
    with under(key):
        data = mappings.to_data(mapping)
        inner = [keys.spell((*above, *steps)) for steps in nested.plans_inside(data)]
        if inner:
            listed = " or ".join(inner[: nested.PLACES_SHOWN])
            raise ConfigError(f"This mapping is no plan, but holds one. Pass its part {listed}")
    return plans.read(plans.Section(data, lines={}, key=key), edits)


def load_text(content: str, file: str, overrides: Iterable[str], key: str | None) -> Plan.Params:
    """`load`, for the `content` that has been read from `file`."""
    edits = changes.parse(overrides)
    if key is not None and (not isinstance(key, str) or not key):
        with under("key"):
            raise InvalidValueError(f"a path such as train.plan, or {keys.TOP} for the top", key)
    if key is not None and key != keys.TOP:
        return _load_nested(content, file, edits, key)
    if _is_params_text(content) and not _holds_a_plan(content, file):
        return _load_params_text(content, file, edits)
    try:
        data, lines = documents.parse(content, file)
        # With a `train:` section, a larger config would pass for mead's, and give mead's defaults.
        if key is None and nested.plans_inside(data):
            raise ConfigError("has no `schedules:` at its top level", source=file)
        return plans.read(plans.Section(data, lines), edits)
    except ConfigError as error:
        hint = nested.where_plans_are(_outline_if_any(content, file)) if key is None else ""
        if not hint:
            raise
        # Any other fault may lie in a section that is no business of ours.
        raise ConfigError(f"is not itself a plan. {hint}", source=file) from error


def _load_params_text(content: str, file: str, edits: list[Override]) -> Plan.Params:
    dump = Dump(content, file)
    plan = dump.plan()
    sources = changes.apply(plan, edits, dump.sources)
    with blaming(sources):
        dump.settle(plan)
    return plans.with_origin(plan, sources)


def _load_nested(content: str, file: str, edits: list[Override], key: str) -> Plan.Params:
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
    if not nested.is_meant_as_plan(place.part):
        hint = nested.where_plans_are(roots)
        if hint:
            raise ConfigError(f"is not a plan. {hint}", path, f"{file}:{place.line}")
    with under(path):
        data, lines = documents.build(place.part.events(), file, place.line)
    return plans.read(plans.Section(data, lines, key=path, allows_placeholders=False), edits)


def _holds_a_plan(content: str, file: str) -> bool:
    """Whether text that looks like Params text is a larger YAML file with a plan in it."""
    return bool(_NESTED_SCHEDULES_KEY.search(content[: limits.CONFIG_BYTES])) and bool(
        nested.where_plans_are(_outline_if_any(content, file))
    )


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
