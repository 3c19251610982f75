"""The time to find a plan for a log."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import lingsched
from benchmarks.timing import Row, interleaved
from lingsched import analysis

_ROWS = 10_000
_WARMUP = {"start": 0, "to": 3e-4, "length": "2%"}
_COSINE = {"cls": "WarmupCosineDecay", "peak": 3e-4, "warmup": "2%", "final": 3e-5}
_SCHEDULES: dict[str, dict[str, Any]] = {
    "a cosine": _COSINE,
    "a trapezoid": {"cls": "WarmupStableDecay", "peak": 3e-4, "warmup": "2%", "decay": "20%"},
    "an inverse root": {"cls": "Phases", "phases": [_WARMUP, {"shape": "inverse_sqrt"}]},
    "restarts": {"cls": "CosineRestarts", "peak": 3e-4, "period": "10%", "growth": 2},
    "a held cosine": {"cls": "Held", "schedule": _COSINE, "every": "1%"},
    "four phases": {
        "cls": "Phases",
        "phases": [
            _WARMUP,
            {"to": 1e-4, "length": "40%", "shape": "cosine"},
            {},
            {"to": 0, "length": "20%"},
        ],
    },
}


def _rates(schedule: dict[str, Any], count: int) -> Any:
    config = {"version": 1, "run": {"length": count}, "schedules": {"learning_rate": schedule}}
    return lingsched.from_dict(config).Instantiate()["learning_rate"](np.arange(count))


def _python(*args: str, code: int = 0) -> None:
    done = subprocess.run([sys.executable, *args], capture_output=True, check=False)
    assert done.returncode == code, done.stderr


def infer_command() -> Iterator[Row]:
    """The whole command in a new process, on a CSV of 7 digits."""
    logs = {name: _rates(schedule, _ROWS) for name, schedule in _SCHEDULES.items()}
    logs["noise"] = np.random.default_rng(0).uniform(0, 3e-4, _ROWS)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for name, rates in logs.items():
            lines = (f"{step},{rate:.7g}\n" for step, rate in enumerate(rates))
            path.write_text("step,lr\n" + "".join(lines))
            command = ("-m", "lingsched", "infer", str(path))
            ours, numpy = interleaved(
                functools.partial(_python, *command, code=int(name == "noise")),
                functools.partial(_python, "-c", "import numpy"),
                rounds=5,
            )
            work = f"`lingsched infer`, 1e4 rows of {name}"
            yield Row(work, ours=ours, against="`import numpy`", theirs=numpy, bar=10)


def infer_growth() -> Iterator[Row]:
    """Ten times the rows take about ten times as long, at most."""
    logs = [analysis.Log(np.arange(count), _rates(_COSINE, count)) for count in (10**6, 10**5)]
    large, small = interleaved(*(functools.partial(analysis.infer, log) for log in logs), rounds=3)
    yield Row("`infer`, 1e6 rows", ours=large, against="1e5 rows", theirs=small, bar=15)


ALL = [infer_command, infer_growth]
