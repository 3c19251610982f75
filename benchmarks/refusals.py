"""Input beyond each limit, and how soon a process with 1 GB of memory refuses it."""

import gzip
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import Row
from lingsched import limits

_CAPPED = """
import json, os, resource, sys, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads reserves address space.
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
from lingsched.cli import main
start = time.perf_counter()
print(json.dumps([main(sys.argv[1:]), time.perf_counter() - start]))
"""
_PLAN = "schedules: {lr: {cls: Constant, value: 1}}\n"
_TEXT = "cls : type/lingsched.schedule/Sum\n"
_MANY = limits.PARTS + 1


class Runaway(NamedTuple):
    """A file, or the size of an empty one; the command that reads it; words from the refusal."""

    content: Callable[[], str | bytes | int]
    refusal: str
    command: str = "show input"


def _doubling() -> str:
    levels = (f"  s{i + 1}: &s{i + 1} {{cls: Sum, schedules: [*s{i}, *s{i}]}}\n" for i in range(30))
    return "schedules:\n  s0: &s0 {cls: ConstantOne}\n" + "".join(levels)


def _bomb() -> bytes:
    return gzip.compress(b"1" * 2**24) * 256


RUNAWAYS = {
    "a file of 8 GiB": Runaway(lambda: 2**33, "limit of 32 MiB"),
    "4 GiB, zipped": Runaway(_bomb, "limit of 32 MiB"),
    "a large config": Runaway(lambda: _PLAN + "#" * 2**24, "limit of 2 MiB"),
    "many lines": Runaway(lambda: "a:1\n" * 8_000_000 + _TEXT, "1,000,000 lines"),
    "nested brackets": Runaway(lambda: "schedules: " + "[" * 10**6, "64 levels"),
    "nested lists": Runaway(lambda: "- " * 10**6, "64 levels"),
    "a nested path": Runaway(lambda: _TEXT + "schedules[0]." * 10**5 + "a : 1", "64 levels"),
    "aliases that double": Runaway(_doubling, "aliases included"),
    "a config inside itself": Runaway(
        lambda: "schedules: {lr: &lr {cls: Scaled, schedule: *lr}}", "contains this very place"
    ),
    "many phases": Runaway(
        lambda: "schedules:\n a:\n  cls: Phases\n  phases:\n" + "  - {length: 1}\n" * _MANY,
        "100,000 lines and commas",
    ),
    "many parts in text": Runaway(
        lambda: _TEXT + "".join(f"schedules[{i}].{_TEXT}" for i in range(_MANY)), "100,000 entries"
    ),
    "a long list in text": Runaway(lambda: f"{_TEXT}schedules : [{'1,' * 10**6}]", "100,000 entr"),
    "a fine batch ramp": Runaway(
        lambda: _PLAN + "run: {batch_size: 1B, batch_ramp: {start: 1, increment: 1, over: 1B}}",
        "limit is 100,000",
    ),
    "many steps": Runaway(lambda: _PLAN, "10,000,000 steps", "values input --steps 0:1e18"),
    "a log of 8 GiB": Runaway(lambda: 2**33, "limit of 256 MiB", "audit plan input"),
    "a log of 4 GiB, zipped": Runaway(_bomb, "limit of 64 MiB", "audit plan input"),
    "a history of 8 GiB": Runaway(lambda: 2**33, "limit of 256 MiB", "show watching"),
}


def refuse(runaway: Runaway, folder: Path) -> tuple[int, float, str]:
    """The command's exit code, its seconds once Python has started, and its message."""
    with open(folder / "input", "wb") as file:
        content = runaway.content()
        if isinstance(content, int):
            file.truncate(content)
        else:
            file.write(content.encode() if isinstance(content, str) else content)
    (folder / "plan").write_text(_PLAN)
    (folder / "loss.history.txt").symlink_to("input")
    history = "{logdir: ., jobname: ., metric: loss}"
    (folder / "watching").write_text(
        f"schedules: {{a: {{cls: DevBased, metric_history: {history}}}}}"
    )
    command = [sys.executable, "-c", _CAPPED, *runaway.command.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=100)
    code, seconds = json.loads(done.stdout) if done.returncode == 0 else (done.returncode, 100)
    return code, seconds, done.stderr


def refusals() -> Iterator[Row]:
    """The slowest of them."""
    seconds = {}
    for name, runaway in RUNAWAYS.items():
        with tempfile.TemporaryDirectory() as folder:
            seconds[name] = refuse(runaway, Path(folder))[1]
    slowest = max(seconds, key=seconds.__getitem__)
    yield Row(f"The slowest refusal: {slowest}", seconds[slowest], 1, "a second", 1)


ALL = [refusals]
