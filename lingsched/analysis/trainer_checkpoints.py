"""Finds the plans that a checkpoint records, and the log in one of transformers' `Trainer`."""

import os
import pickletools
import re
import zipfile
from typing import NamedTuple

from lingsched import limits
from lingsched._io import files, storage
from lingsched.errors import ConfigError, error_source
from lingsched.plan.file_format.saving import PLAN_FILE
from lingsched.plan.history import RECORD_FILE, CheckpointRecord, Stretch

_ARGUMENTS_FILE = "training_args.bin"
_STATE_FILE = "trainer_state.json"
_CHECKPOINT_NAME = re.compile(r"checkpoint-(\d+)$")


class AuditInputs(NamedTuple):
    """A config, a log, and notes on how they were chosen."""

    config: str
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
        return AuditInputs(os.path.join(folder, PLAN_FILE), log, remarks)
    if _contains(folder, RECORD_FILE):
        return AuditInputs(os.path.join(folder, RECORD_FILE), log, remarks)
    if not _contains(folder, _ARGUMENTS_FILE):
        raise ConfigError(
            f"has neither {PLAN_FILE} nor {_ARGUMENTS_FILE}, so its plan is not known. "
            f"Name one: lingsched audit CONFIG {log}",
            source=folder,
        )
    remarks.append(f"the checkpoint has no {PLAN_FILE}, so the plan is its {_ARGUMENTS_FILE}")
    return AuditInputs(os.path.join(folder, _ARGUMENTS_FILE), log, remarks)


def find_log(path: str) -> str | None:
    """Returns the log in a Trainer's checkpoint or output folder, or None for any other path."""
    path = os.path.expanduser(path)
    try:
        if not storage.store_for(path).is_folder(path):
            return None
    except OSError:  # Reading it as a log will say what is wrong.
        return None
    folder = path if _contains(path, _STATE_FILE) else _latest_checkpoint(path)
    return folder and os.path.join(folder, _STATE_FILE)


def recorded_stretches(path: str) -> list[Stretch]:
    """Returns the plans in a checkpoint's record, or nothing if `path` is to be read as a config.

    `path` may be a file from `torch.save`, a trainer's `RECORD_FILE`, or the `PLAN_FILE` beside it.
    """
    folder, name = os.path.split(os.path.expanduser(path))
    if name in (PLAN_FILE, RECORD_FILE) and _contains(folder or ".", RECORD_FILE):
        path = os.path.join(folder, RECORD_FILE)
        texts = [files.read_text(path, limits.FILE_BYTES)]
    else:
        texts = _records_in_zip(os.path.join(folder, name))
    with error_source(path):
        found = [list(CheckpointRecord.from_text(text).plans) for text in texts]
        stretches, *others = [plans for plans in found if plans] or [[]]
        if any(plans[-1].config != stretches[-1].config for plans in others):
            raise ConfigError("has optimizers with different plans. Give one's config instead")
        if name == PLAN_FILE and len(stretches) <= 1:
            return []
        for stretch in stretches:
            for schedule in (key for key, each in stretch.config["schedules"].items() if not each):
                raise ConfigError(
                    "holds Python code, which a checkpoint cannot record. Audit the run in Python, "
                    "with analysis.audit(schedule, logs.read_log(LOG))",
                    f"schedules.{schedule}",
                )
    return stretches


def _records_in_zip(path: str) -> list[str]:
    """Scans the opcodes of a `torch.save` file, so no code runs and no tensor is read."""
    if not os.path.isfile(path):
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            [member] = [each for each in archive.infolist() if each.filename.endswith("/data.pkl")]
            if member.compress_type != zipfile.ZIP_STORED:
                return []  # PyTorch never compresses it, and it could expand without limit.
            values = [value for _, value, _ in pickletools.genops(archive.read(member))]
    except Exception:  # It is no such file. Reading it as a config will say what is wrong.
        return []
    return [str(value) for value in values if CheckpointRecord.is_text(value)]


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
