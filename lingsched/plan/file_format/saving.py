"""Writes a plan as YAML, JSON or a dict, omitting the fields that have their default."""

import gzip
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lingsched._io import files
from lingsched.errors import ConfigError, InvalidValueError
from lingsched.hyperparams import checking, plain, tree
from lingsched.limits import check_config_size
from lingsched.plan import Plan
from lingsched.plan.file_format import yaml_parser
from lingsched.plan.file_format.loading import VERSION
from lingsched.schedule import BaseSchedule

PLAN_FILE = "lingsched.yaml"
"""The file name of the plan in a trainer's checkpoint."""

_LINE_WIDTH = 100
_NEVER_FOLD = 2**30
# A mapping in a list goes on one line if it is shorter than this, which leaves room to indent it.
_MAX_INLINE_MAPPING = 90


def save(params: Plan.Params | BaseSchedule.Params, path: files.PathLike) -> None:
    """Writes Params as a config that `load` reads back. Fields at their defaults are left out.

    The file is written atomically, and missing folders are created.

    >>> import pathlib, tempfile
    >>> from lingsched import schedule
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "plan.yaml")
    ...     save(schedule.Constant.Params().Set(value=0.5), path)
    ...     print(path.read_text(), end="")
    version: 1
    schedules:
      learning_rate:
        cls: Constant
        value: 0.5

    Args:
        params: A plan's Params, or one schedule's, which become a plan's `learning_rate`.
        path: A local file, where `~` is the home folder. It is JSON if its name ends in `.json`,
            and otherwise YAML. An added `.gz` compresses it.

    Raises:
        ConfigError: A field holds something that a config cannot, such as a function; the config
            would be too large to load; or the file cannot be written.
    """
    data = to_file_content(params, path)
    with files.replacing(path) as scratch:
        scratch.write_bytes(data)


def to_file_content(
    params: Plan.Params | BaseSchedule.Params,
    path: files.PathLike,
    comments: Sequence[str] = (),
    *,
    prefers_json: bool = False,
) -> bytes:
    """Returns the bytes that `save` writes. A known suffix of `path` overrides `prefers_json`."""
    name = Path(path).name.lower()
    unzipped = name.removesuffix(".gz")
    is_named_yaml = unzipped.endswith((".yaml", ".yml"))
    as_json = unzipped.endswith(".json") or (prefers_json and not is_named_yaml)
    text = to_text(params, as_json=as_json, comments=comments)
    check_config_size(text, str(path))
    if name.endswith(".gz"):
        return gzip.compress(text.encode())
    return text.encode()


def to_dict(params: Plan.Params | BaseSchedule.Params) -> dict[str, Any]:
    """Returns what `save` would write, as JSON values that `from_dict` reads back unchanged.

    >>> from lingsched import schedule
    >>> to_dict(schedule.Constant.Params().Set(value=0.5))
    {'version': 1, 'schedules': {'learning_rate': {'cls': 'Constant', 'value': 0.5}}}

    Args:
        params: A plan's Params, or one schedule's, which become a plan's `learning_rate`.

    Returns:
        New dicts and lists, which share nothing with `params`. JSON has no infinity, so a field
        that is declared as a number has the text `inf` for it.

    Raises:
        ConfigError: A field holds something that a config cannot, such as a function.
    """
    fields = _to_fields(params)
    strict = _stringify_non_finite(fields)
    # An untyped field would read the string back as a string, so it keeps its float.
    if strict != fields and _load_equal(strict, fields):
        fields = strict
    return {"version": VERSION, **fields}


def to_text(
    params: Plan.Params | BaseSchedule.Params,
    *,
    as_json: bool = False,
    comments: Sequence[str] = (),
) -> str:
    """Returns the text that `save` writes. In JSON, the `comments` are dropped."""
    document = {"version": VERSION, **_to_fields(params)}
    if as_json:
        return json.dumps(document, indent=2) + "\n"
    return "".join(f"# {line}\n" for line in comments) + _dump_yaml(document)


def _to_fields(params: Plan.Params | BaseSchedule.Params) -> dict[str, Any]:
    if isinstance(params, BaseSchedule.Params):
        params = Plan.Params().Set(schedules={"learning_rate": params})
    if not isinstance(params, Plan.Params):
        raise InvalidValueError("the Params of a plan or a schedule", params, "Save its .params")
    tree.check_part_count(params)
    fields: dict[str, Any] = plain.to_plain(tree.clone(params, thaw=True))
    # Validates only: a plan that could not be loaded must not be saved.
    checking.from_plain(fields, Plan.Params)
    return fields


def _stringify_non_finite(value: Any) -> Any:
    """Replaces each infinity and NaN in plain data with a string."""
    if isinstance(value, dict):
        return {key: _stringify_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_stringify_non_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def _load_equal(one: dict[str, Any], other: dict[str, Any]) -> bool:
    try:
        return bool(
            checking.from_plain(one, Plan.Params) == checking.from_plain(other, Plan.Params)
        )
    except ConfigError:
        return False


def _dump_yaml(document: dict[str, Any]) -> str:
    # Imported here to keep `import lingsched` quick.
    from ruamel.yaml import YAML
    from ruamel.yaml.comments import CommentedMap, CommentedSeq
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    yaml = YAML()
    yaml.width = _LINE_WIDTH
    yaml.indent(mapping=2, sequence=4, offset=2)

    def with_style(value: object, in_list: bool = False) -> object:
        """Quotes text that needs it. Puts plain lists, and short mappings in lists, on one line."""
        if isinstance(value, str) and yaml_parser.needs_quotes(value):
            yaml.width = _NEVER_FOLD  # ruamel.yaml can add a space where it folds quoted text.
            return DoubleQuotedScalarString(value)
        if isinstance(value, dict):
            mapping = CommentedMap(
                (with_style(key), with_style(item)) for key, item in value.items()
            )
            if in_list and len(str(value)) < _MAX_INLINE_MAPPING:
                mapping.fa.set_flow_style()
            return mapping
        if isinstance(value, list):
            sequence = CommentedSeq(with_style(item, in_list=True) for item in value)
            if not any(isinstance(item, dict) for item in value):
                sequence.fa.set_flow_style()
            return sequence
        return value

    stream = io.StringIO()
    yaml.dump(with_style(document), stream)
    return stream.getvalue()
