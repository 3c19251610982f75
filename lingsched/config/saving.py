"""`save`: writes a plan as a short config."""

import gzip
import io
import json
from pathlib import Path
from typing import Any

from lingsched._io import files
from lingsched.config import documents
from lingsched.config.loading import VERSION
from lingsched.errors import InvalidValueError
from lingsched.hyperparams import checking, plain, tree
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule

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
        path: A local file. It is JSON if its name ends in `.json`, and else YAML. A further `.gz`
            compresses it.

    Raises:
        ConfigError: A field holds something that a config cannot, such as a function; the config
            would be too large to load; or the file cannot be written.
    """
    name = Path(path).name.lower()
    text = to_text(params, as_json=name.removesuffix(".gz").endswith(".json"))
    documents.check_size(text, str(path))
    data = text.encode()
    if name.endswith(".gz"):
        data = gzip.compress(data)
    with files.replacing(path) as scratch:
        scratch.write_bytes(data)


def to_text(params: Plan.Params | BaseSchedule.Params, *, as_json: bool = False) -> str:
    """What `save` writes."""
    if isinstance(params, BaseSchedule.Params):
        params = Plan.Params().Set(schedules={"learning_rate": params})
    if not isinstance(params, Plan.Params):
        raise InvalidValueError("the Params of a plan or a schedule", params, "Save its .params")
    fields = plain.to_plain(tree.clone(params))
    # Only for its errors: what could not be loaded is not saved.
    checking.from_plain(fields, Plan.Params)
    document = {"version": VERSION, **fields}
    if as_json:
        return json.dumps(document, indent=2) + "\n"
    return _yaml(document)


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
