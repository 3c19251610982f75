"""A new process."""

import functools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, interleaved

_FIRST_VALUE = (
    "from lingsched import schedule; p = schedule.WarmupCosineDecay.Params(); "
    "p.Set(peak=1e-3, warmup=2000, final=1e-4, length=100_000).Instantiate()(5)"
)


def new_process() -> Iterator[Row]:
    """From its start to its exit."""
    config = Path(__file__).parents[1] / "configs" / "llama2_7b.yaml"
    commands = (
        ["-c", _FIRST_VALUE],
        ["-m", "lingsched", "show", str(config)],
        ["-c", "import numpy"],
    )
    run = functools.partial(subprocess.run, check=True, capture_output=True)
    value, show, numpy = interleaved(
        *(functools.partial(run, [sys.executable, *c]) for c in commands)
    )
    yield Row("Import, build, first value", value, numpy, "`import numpy`", 2)
    yield Row("`lingsched show`", show, numpy, "`import numpy`", 6)


ALL = [new_process]
