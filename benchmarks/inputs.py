"""How the cost of reading grows with the size of a file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, interleaved
from lingsched import schedule


def _with_history(folder: Path, lines: int) -> schedule.BaseSchedule.Params:
    p = schedule.DevBased.Params()
    p.metric_history.logdir = folder / str(lines)
    path = folder / str(lines) / "eval_dev" / "log_pplx.history.txt"
    path.parent.mkdir(parents=True)
    path.write_text("".join(f"{step} {1 + step % 7:f}\n" for step in range(lines)))
    return p


def unchanged_history() -> Iterator[Row]:
    """A call should not pay for lines that it has read before."""
    with tempfile.TemporaryDirectory() as folder:
        long, short = (_with_history(Path(folder), n).Instantiate() for n in (10**6, 10**3))
        ours, theirs = interleaved(lambda: long(0), lambda: short(0))
    yield Row("A call with an unchanged history of 1e6 lines", ours, theirs, "1e3 lines", 2)
