"""Input that exceeds each limit, and how long a process with 1 GB of memory takes to refuse it."""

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

# Runs the command line in 1 GB, and prints its exit code and the seconds that it took.
_CAPPED_MAIN = """
import json, os, resource, sys, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads reserves address space.
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
from lingsched.cli import main
start = time.perf_counter()
print(json.dumps([main(sys.argv[1:]), time.perf_counter() - start]))
"""
_TIMEOUT_SECONDS = 100
_MIB = 2**20
_GIB = 2**30
_TOO_MANY = limits.PARTS + 1

_PLAN = "schedules: {lr: {cls: Constant, value: 1}}\n"
_DEV_BASED_PLAN = (
    "schedules: {a: {cls: DevBased, metric_history: {logdir: ., jobname: ., metric: loss}}}"
)
# A line like this marks a file as Params text.
_CLASS_LINE = "cls : type/lingsched.schedule/Sum\n"


class Zeros(NamedTuple):
    """The content of a sparse file, which has this many bytes and takes no room on the disk."""

    size: int


class Runaway(NamedTuple):
    """An input that must be refused.

    Attributes:
        content: Creates the content of the file `input`, on demand since it may be large.
        refusal: Text that the error message must contain.
        command: The arguments of `lingsched`. Besides `input` there are `plan`, a valid config, and
            `dev_based`, a config whose metric history is `input`.
    """

    content: Callable[[], str | bytes | Zeros]
    refusal: str
    command: str = "show input"


class Outcome(NamedTuple):
    """A command's exit code, its seconds once Python has started, and its stderr."""

    code: int
    seconds: float
    message: str


def _doubling_aliases() -> str:
    """Each schedule is the sum of two of the one before, so the last has 2^30 parts."""
    lines = ["schedules:\n", "  s0: &s0 {cls: ConstantOne}\n"]
    for i in range(30):
        lines.append(f"  s{i + 1}: &s{i + 1} {{cls: Sum, schedules: [*s{i}, *s{i}]}}\n")
    return "".join(lines)


def _zipped_4_gib() -> bytes:
    # Members of a gzip file may follow each other, so only one needs compressing.
    return gzip.compress(b"1" * (16 * _MIB)) * 256


def _many_parts_in_text() -> str:
    return _CLASS_LINE + "".join(f"schedules[{i}].{_CLASS_LINE}" for i in range(_TOO_MANY))


RUNAWAYS = {
    "a file of 8 GiB": Runaway(lambda: Zeros(8 * _GIB), refusal="limit of 32 MiB"),
    "4 GiB, zipped": Runaway(_zipped_4_gib, refusal="limit of 32 MiB"),
    "a large config": Runaway(lambda: _PLAN + "#" * (16 * _MIB), refusal="limit of 2 MiB"),
    "many lines": Runaway(lambda: "a:1\n" * 8_000_000 + _CLASS_LINE, refusal="1,000,000 lines"),
    "nested brackets": Runaway(lambda: "schedules: " + "[" * 10**6, refusal="64 levels"),
    "nested lists": Runaway(lambda: "- " * 10**6, refusal="64 levels"),
    "a nested path": Runaway(
        lambda: _CLASS_LINE + "schedules[0]." * 10**5 + "a : 1",
        refusal="64 levels",
    ),
    "aliases that double": Runaway(_doubling_aliases, refusal="An alias counts as a copy"),
    "a config inside itself": Runaway(
        lambda: "schedules: {lr: &lr {cls: Scaled, schedule: *lr}}",
        refusal="is an alias of a mapping or list that contains it",
    ),
    "many phases": Runaway(
        lambda: "schedules:\n a:\n  cls: Phases\n  phases:\n" + "  - {length: 1}\n" * _TOO_MANY,
        refusal="100,000 lines and commas",
    ),
    "many parts in text": Runaway(_many_parts_in_text, refusal="100,000 entries"),
    "a long list in text": Runaway(
        lambda: _CLASS_LINE + "schedules : [" + "1," * 10**6 + "]",
        refusal="100,000 entr",
    ),
    "a fine batch ramp": Runaway(
        lambda: _PLAN + "run: {batch_size: 1B, batch_ramp: {start: 1, increment: 1, over: 1B}}",
        refusal="limit is 100,000",
    ),
    "many steps": Runaway(
        lambda: _PLAN,
        refusal="10,000,000 steps",
        command="values input --steps 0:1e18",
    ),
    "a line of 8 GiB in a log": Runaway(
        lambda: Zeros(8 * _GIB),
        refusal="limit of 64 MiB",
        command="audit plan input",
    ),
    "a line of 4 GiB in a log, zipped": Runaway(
        _zipped_4_gib,
        refusal="limit of 64 MiB",
        command="audit plan input",
    ),
    "a history of 8 GiB": Runaway(
        lambda: Zeros(8 * _GIB),
        refusal="limit of 256 MiB",
        command="show dev_based",
    ),
}


def refuse(runaway: Runaway, folder: Path) -> Outcome:
    """Writes the files into an empty folder, and runs the command there in a new process."""
    content = runaway.content()
    with open(folder / "input", "wb") as file:
        if isinstance(content, Zeros):
            file.truncate(content.size)
        elif isinstance(content, str):
            file.write(content.encode())
        else:
            file.write(content)
    (folder / "plan").write_text(_PLAN)
    (folder / "dev_based").write_text(_DEV_BASED_PLAN)
    (folder / "loss.history.txt").symlink_to("input")

    command = [sys.executable, "-c", _CAPPED_MAIN, *runaway.command.split()]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
    )
    if done.returncode != 0:
        # A crash, as from running out of memory, counts as the slowest possible refusal.
        return Outcome(done.returncode, _TIMEOUT_SECONDS, done.stderr)
    code, seconds = json.loads(done.stdout)
    return Outcome(code, seconds, done.stderr)


def refusals() -> Iterator[Row]:
    """Even the slowest refusal should come within a second."""
    seconds = {}
    for name, runaway in RUNAWAYS.items():
        with tempfile.TemporaryDirectory() as folder:
            seconds[name] = refuse(runaway, Path(folder)).seconds
    slowest = max(seconds, key=lambda name: seconds[name])
    work = f"The slowest refusal: {slowest}"
    yield Row(work, ours=seconds[slowest], against="a second", theirs=1, bar=1)


ALL = [refusals]
