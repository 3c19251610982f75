"""`save` and `to_dict`: a plan as a short config."""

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
from lingsched.plan import Plan
from lingsched.plan.file_format import documents
from lingsched.plan.file_format.plans import VERSION
from lingsched.schedule import BaseSchedule

PLAN_FILE = "lingsched.yaml"
"""The name under which a trainer's checkpoint has its plan."""

_LINE_WIDTH = 100
_NEVER_FOLD = 2**30
# A mapping in a list goes on one line if it is shorter than this, which leaves room to indent it.
_SHORT_MAPPING = 90


def save(params: Plan.Params | BaseSchedule.Params, path: files.PathLike) -> None:
    """Writes Params as a config that `load` reads back. Fields at their defaults are left out.

    The file is written whole or not at all, and missing folders are made.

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
            and else YAML. A further `.gz` compresses it.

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
    """What `save` writes to `path`. `prefers_json` counts only if the name has no known suffix."""
    name = Path(path).name.lower()
    unzipped = name.removesuffix(".gz")
    is_named_yaml = unzipped.endswith((".yaml", ".yml"))
    as_json = unzipped.endswith(".json") or (prefers_json and not is_named_yaml)
    text = to_text(params, as_json=as_json, comments=comments)
    documents.check_size(text, str(path))
    if name.endswith(".gz"):
        return gzip.compress(text.encode())
    return text.encode()


def to_dict(params: Plan.Params | BaseSchedule.Params) -> dict[str, Any]:
    """What `save` would write, as plain JSON values that `from_dict` reads back to equal Params.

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
    fields = _fields(params)
    strict = _with_finite_numbers(fields)
    # A field with no declared type would read the text back as text, so it keeps its float.
    if strict != fields and _read_alike(strict, fields):
        fields = strict
    return {"version": VERSION, **fields}


def to_text(
    params: Plan.Params | BaseSchedule.Params,
    *,
    as_json: bool = False,
    comments: Sequence[str] = (),
) -> str:
    """What `save` writes. JSON has no place for the `comments`."""
    document = {"version": VERSION, **_fields(params)}
    if as_json:
        return json.dumps(document, indent=2) + "\n"
    return "".join(f"# {line}\n" for line in comments) + _yaml(document)


def _fields(params: Plan.Params | BaseSchedule.Params) -> dict[str, Any]:
    if isinstance(params, BaseSchedule.Params):
        params = Plan.Params().Set(schedules={"learning_rate": params})
    if not isinstance(params, Plan.Params):
        raise InvalidValueError("the Params of a plan or a schedule", params, "Save its .params")
    tree.require_few_parts(params)
    fields: dict[str, Any] = plain.to_plain(tree.clone(params))
    # Only for its errors: what could not be loaded is not saved.
    checking.from_plain(fields, Plan.Params)
    return fields


def _with_finite_numbers(value: Any) -> Any:
    """Plain data with text in the place of each infinity and NaN."""
    if isinstance(value, dict):
        return {key: _with_finite_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_finite_numbers(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def _read_alike(one: dict[str, Any], other: dict[str, Any]) -> bool:
    try:
        return bool(
            checking.from_plain(one, Plan.Params) == checking.from_plain(other, Plan.Params)
        )
    except ConfigError:
        return False


def _yaml(document: dict[str, Any]) -> str:
    # Here, to keep `import lingsched` quick.
    from ruamel.yaml import YAML
    from ruamel.yaml.comments import CommentedMap, CommentedSeq
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    yaml = YAML()
    yaml.width = _LINE_WIDTH
    yaml.indent(mapping=2, sequence=4, offset=2)

    def styled(value: object, in_list: bool = False) -> object:
        """Quotes text that needs it. Puts plain lists, and short mappings in lists, on one line."""
        if isinstance(value, str) and not documents.reads_bare(value):
            yaml.width = _NEVER_FOLD  # ruamel.yaml can add a space where it folds quoted text.
            return DoubleQuotedScalarString(value)
        if isinstance(value, dict):
            mapping = CommentedMap((styled(key), styled(item)) for key, item in value.items())
            if in_list and len(str(value)) < _SHORT_MAPPING:
                mapping.fa.set_flow_style()
            return mapping
        if isinstance(value, list):
            sequence = CommentedSeq(styled(item, in_list=True) for item in value)
            if not any(isinstance(item, dict) for item in value):
                sequence.fa.set_flow_style()
            return sequence
        return value

    stream = io.StringIO()
    yaml.dump(styled(document), stream)
    return stream.getvalue()
