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
_CHECKPOINT_NAME = re.compile(r"checkpoint-(\d+)$")


class AuditInputs(NamedTuple):
    """A config with the overrides that it needs, a log, and notes on how they were chosen."""

    config: str
    overrides: list[str]
    log: str
    remarks: list[str]


def find_audit_inputs(folder: str) -> AuditInputs:
    """Finds the config and log in a checkpoint folder, or else in the latest checkpoint inside."""
    folder = os.path.expanduser(folder)
    remarks = []
    if not _contains(folder, _STATE_FILE) or not _contains(folder, PLAN_FILE, _ARGUMENTS_FILE):
        latest = _latest_checkpoint(folder)
        if latest is not None:
            folder = latest
            remarks.append(f"using the latest checkpoint, {folder}")
    if not _contains(folder, _STATE_FILE):
        raise ConfigError(
            f"is not a Trainer's checkpoint, nor a folder of them: it has no {_STATE_FILE}. "
            "For any other run, give a config and a log: lingsched audit CONFIG LOG",
            source=folder,
        )
    log = os.path.join(folder, _STATE_FILE)
    if _contains(folder, PLAN_FILE):
        remarks.append(f"the plan is the checkpoint's {PLAN_FILE}")
        return AuditInputs(os.path.join(folder, PLAN_FILE), [], log, remarks)
    if not _contains(folder, _ARGUMENTS_FILE):
        raise ConfigError(
            f"has neither {PLAN_FILE} nor {_ARGUMENTS_FILE}, so its plan is not known. "
            f"Name one: lingsched audit CONFIG {log}",
            source=folder,
        )
    remarks.append(f"the checkpoint has no {PLAN_FILE}, so the plan is its {_ARGUMENTS_FILE}")
    length = _read_max_steps(log)
    overrides = []
    if length is not None:
        overrides.append(f"run.length={length}")
        remarks.append(f"the run's length is max_steps in {_STATE_FILE}: {length:,}")
    return AuditInputs(os.path.join(folder, _ARGUMENTS_FILE), overrides, log, remarks)


def _glob(folder: str, pattern: str) -> list[str]:
    try:
        return storage.store_for(folder).glob(folder, pattern)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error}", source=folder) from None


def _contains(folder: str, *names: str) -> bool:
    """Returns whether the folder contains any of these files."""
    return any(_glob(folder, name) for name in names)


def _latest_checkpoint(folder: str) -> str | None:
    """Returns the latest complete checkpoint. One that is still being written has no state file."""
    matches = [_CHECKPOINT_NAME.search(path.rstrip("/")) for path in _glob(folder, "checkpoint-*")]
    numbered = [(int(match[1]), os.path.join(folder, match[0])) for match in matches if match]
    complete = (path for _, path in sorted(numbered, reverse=True) if _contains(path, _STATE_FILE))
    return next(complete, None)


def _read_max_steps(path: str) -> int | None:
    text = files.read_text(path, limits.LOG_BYTES)
    try:
        state = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"is not valid JSON, and may be cut off: {error}", source=path) from None
    steps = state.get("max_steps") if isinstance(state, dict) else None
    return steps if type(steps) is int and steps > 0 else None
