"""Finds the config files that another names, such as DeepSpeed's in a Trainer's arguments."""

import os
from dataclasses import replace
from pathlib import Path

from lingsched import limits
from lingsched._io import files
from lingsched.errors import ConfigError, join
from lingsched.plan.file_format import documents
from lingsched.plan.file_format.document import Document

_LONGEST_CHAIN = 8


def expand(document: Document, keys: tuple[str, ...], depth: int = 0) -> Document:
    """The document with the data of each file that one of `keys` names, if that file is found."""
    for key in keys:
        name = document.data.get(key)
        file = _find(name, document.lines.get("")) if isinstance(name, str) else None
        if file is None:
            continue
        if depth == _LONGEST_CHAIN:
            problem = f"leads through more than {_LONGEST_CHAIN} files. Does one name itself?"
            raise ConfigError(problem, key, document.lines.get(key, ""))
        data, lines = documents.parse(files.read_text(file, limits.CONFIG_BYTES), file, faults=[])
        if not isinstance(data, dict):
            problem = f"names {file}, which is no config: it has no keys"
            raise ConfigError(problem, key, document.lines.get(key, ""))
        inner = expand(Document(data, lines), keys, depth + 1)
        document = replace(
            document,
            data=document.data | {key: inner.data},
            lines={**document.lines, **{join(key, at): line for at, line in inner.lines.items()}},
            doubts={**document.doubts, key: f"{key} is the file {file}"},
        )
    return document


def _find(name: str, config: str | None) -> str | None:
    """A tool finds the file from where it is launched: most often a folder above the config."""
    folders: list[Path] = []
    if config is not None:
        folders += Path(os.path.abspath(os.path.expanduser(config))).parents
    for folder in [*folders, Path.cwd()]:
        # Unlike `Path.is_file`, this is false for a name that no file can have.
        if os.path.isfile(folder / name):
            return os.path.relpath(folder / name)
    return None
