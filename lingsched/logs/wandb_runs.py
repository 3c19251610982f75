"""Reads a local run of Weights & Biases, whose binary format only `wandb` itself can read."""

import glob
import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from typing import Any

from lingsched.errors import ConfigError
from lingsched.logs.builder import TableBuilder
from lingsched.logs.table import Table

_ADVICE = (
    "Install wandb 0.32 or later. Or upload the run with `wandb sync`, and export it with "
    "`pandas.DataFrame(wandb.Api().run('ENTITY/PROJECT/ID').scan_history()).to_csv('log.csv')`"
)


def is_run(source: str) -> bool:
    """Whether it is a file `run-ID.wandb`, or the folder of one."""
    return source.endswith(".wandb") or bool(glob.glob("run-*.wandb", root_dir=source))


def read(builder: TableBuilder) -> Table:
    """The run's history, with a row for each call of `log`."""
    history = _query(builder.source)
    while True:
        for row in history["rows"]:
            # It joins the keys of a nested dict by dots.
            cells = {name.replace(".", "/"): str(value) for name, value in row.items()}
            names = builder.add_names(cells)
            builder.add_row(len(builder) + 1, names, [cells[name] for name in names])
        if not history.get("has_more"):
            break
        history = _query(builder.source, "--after", history["next_cursor"])
    if not len(builder):
        raise ConfigError("is a run of Weights & Biases that has logged nothing")
    return builder.table(counts_lines=False)


def _query(source: str, *options: str) -> dict[str, Any]:
    """The answer of `wandb leet history`. The library's Python API reads only uploaded runs."""
    problem = "is a run of Weights & Biases, which only the command `wandb leet history` reads"
    program = shutil.which("wandb") or shutil.which("wandb", path=sysconfig.get_path("scripts"))
    if program is None:
        raise ConfigError(f"{problem}. {_ADVICE}")
    command = [program, "leet", "history", "--keys", "*", "--limit", "100000", *options]
    # The command leaves a debug log in its folder, and sends telemetry unless it is offline.
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [*command, os.path.abspath(source)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=folder,
            env={**os.environ, "WANDB_MODE": "offline", "WANDB_DIR": folder},
            check=False,
        )
    try:
        answer = json.loads(done.stdout)
    except ValueError:
        raise ConfigError(f"{problem}, and it failed. {_ADVICE}") from None
    if "rows" not in answer:
        raise ConfigError(f"{problem}, and it failed: {answer.get('message')}. {_ADVICE}")
    return dict(answer)
