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
from lingsched.hyperparams import checking, tree
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule


def save(params: Plan.Params | BaseSchedule.Params, path: files.PathLike) -> None:
    """Writes a plan's Params, or one schedule's as a plan's `learning_rate`.

    Fields at their defaults are left out. The file is JSON if its name ends in `.json`, and else
    YAML; a further `.gz` compresses it. It is written whole or not at all.
    """
    name = Path(path).name.lower()
    text = to_text(params, as_json=name.removesuffix(".gz").endswith(".json"))
    documents.check_size(text, str(path))
    data = gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()
    with files.replacing(path) as scratch:
        scratch.write_bytes(data)


def to_text(params: Plan.Params | BaseSchedule.Params, *, as_json: bool = False) -> str:
    """What `save` writes."""
    if isinstance(params, BaseSchedule.Params):
        params = Plan.Params().Set(schedules={"learning_rate": params})
    if not isinstance(params, Plan.Params):
        raise InvalidValueError("the Params of a plan or a schedule", params, "Save its .params")
    data = {"version": VERSION, **checking.to_plain(tree.clone(params))}
    checking.from_plain({k: v for k, v in data.items() if k != "version"}, Plan.Params)
    return json.dumps(data, indent=2) + "\n" if as_json else _yaml(data)


def _yaml(data: dict[str, Any]) -> str:
    from ruamel.yaml import YAML
    from ruamel.yaml.comments import CommentedMap, CommentedSeq
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    yaml, stream = YAML(), io.StringIO()
    yaml.width = 100
    yaml.indent(mapping=2, sequence=4, offset=2)

    def styled(value: Any, in_list: bool = False) -> Any:
        """Puts lists of numbers, and short mappings in a list, on one line."""
        if isinstance(value, str) and not documents.reads_bare(value):
            yaml.width = 2**30  # ruamel.yaml can add a space where it folds quoted text.
            return DoubleQuotedScalarString(value)
        if isinstance(value, dict):
            node: Any = CommentedMap((styled(key), styled(item)) for key, item in value.items())
            inline = in_list and len(str(value)) < 90
        elif isinstance(value, list):
            node = CommentedSeq(styled(item, in_list=True) for item in value)
            inline = not any(isinstance(item, dict) for item in value)
        else:
            return value
        if inline:
            node.fa.set_flow_style()
        return node

    yaml.dump(styled(data), stream)
    return stream.getvalue()
