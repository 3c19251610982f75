"""Finds the plan and the log in a checkpoint of transformers' `Trainer`."""

import json
import os
import re
from typing import NamedTuple

from lingsched import limits
from lingsched._io import files, storage
from lingsched.errors import ConfigError
from lingsched.plan.file_format.saving import PLAN_FILE

_ARGUMENTS_FILE = "training_args.bin"
_STATE_FILE = "trainer_state.json"
_NUMBERED = re.compile(r"checkpoint-(\d+)$")


class Checkpoint(NamedTuple):
    """What to audit: a config with the overrides that it needs, a log, and how they were chosen."""

    config: str
    overrides: list[str]
    log: str
    remarks: list[str]


def find(folder: str) -> Checkpoint:
    """The checkpoint that is this folder, or else the latest one in it."""
    folder = os.path.expanduser(folder)
    remarks = []
    if not _holds(folder, _STATE_FILE) or not _holds(folder, PLAN_FILE, _ARGUMENTS_FILE):
        latest = _latest_in(folder)
        if latest is not None:
            folder = latest
            remarks.append(f"took the latest checkpoint, {folder}")
    if not _holds(folder, _STATE_FILE):
        raise ConfigError(
            f"is not a Trainer's checkpoint, nor a folder of them: it has no {_STATE_FILE}. "
            "For any other run, give a config and a log: lingsched audit CONFIG LOG",
            source=folder,
        )
    log = os.path.join(folder, _STATE_FILE)
    if _holds(folder, PLAN_FILE):
        remarks.append(f"the plan is the checkpoint's {PLAN_FILE}")
        return Checkpoint(os.path.join(folder, PLAN_FILE), [], log, remarks)
    if not _holds(folder, _ARGUMENTS_FILE):
        raise ConfigError(
            f"has neither {PLAN_FILE} nor {_ARGUMENTS_FILE}, so its plan is not known. "
            f"Name one: lingsched audit CONFIG {log}",
            source=folder,
        )
    remarks.append(f"the checkpoint has no {PLAN_FILE}, so the plan is its {_ARGUMENTS_FILE}")
    length = _max_steps(log)
    overrides = []
    if length is not None:
        overrides.append(f"run.length={length}")
        remarks.append(f"the run's length is max_steps in {_STATE_FILE}: {length:,}")
    return Checkpoint(os.path.join(folder, _ARGUMENTS_FILE), overrides, log, remarks)


def _listed(folder: str, pattern: str) -> list[str]:
    try:
        return storage.store_for(folder).glob(folder, pattern)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error}", source=folder) from None


def _holds(folder: str, *names: str) -> bool:
    """Whether the folder has any of these files."""
    return any(_listed(folder, name) for name in names)


def _latest_in(folder: str) -> str | None:
    """The checkpoint with the highest step. One that is still being written has no state yet."""
    matches = [_NUMBERED.search(path.rstrip("/")) for path in _listed(folder, "checkpoint-*")]
    numbered = [(int(match[1]), os.path.join(folder, match[0])) for match in matches if match]
    complete = (path for _, path in sorted(numbered, reverse=True) if _holds(path, _STATE_FILE))
    return next(complete, None)


def _max_steps(path: str) -> int | None:
    text = files.read_text(path, limits.LOG_BYTES)
    try:
        state = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"is not valid JSON, and may be cut off: {error}", source=path) from None
    steps = state.get("max_steps") if isinstance(state, dict) else None
    return steps if type(steps) is int and steps > 0 else None
