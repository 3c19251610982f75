"""How the cost of reading grows with the size of a file."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import lingsched
from benchmarks import contenders
from benchmarks.timing import Row, interleaved, peak_bytes
from lingsched import analysis, schedule

# Ten times the input may cost this many times as much. Quadratic growth would give 100.
_LINEAR_GROWTH = 15


def _with_history(folder: Path, lines: int) -> schedule.BaseSchedule.Params:
    """A `DevBased` that watches a new history file of this many lines."""
    logdir = folder / str(lines)
    path = logdir / "eval_dev" / "log_pplx.history.txt"  # Where it looks by default.
    path.parent.mkdir(parents=True)
    path.write_text("".join(f"{step} {1 + step % 7:f}\n" for step in range(lines)))
    p = schedule.DevBased.Params()
    p.metric_history.logdir = logdir
    return p


def unchanged_history() -> Iterator[Row]:
    """A call should not pay for lines that it has read before."""
    with tempfile.TemporaryDirectory() as folder:
        long = _with_history(Path(folder), lines=10**6).Instantiate()
        short = _with_history(Path(folder), lines=10**3).Instantiate()
        long_seconds, short_seconds = interleaved(lambda: long(0), lambda: short(0))
    yield Row(
        "A call with an unchanged history of 1e6 lines",
        ours=long_seconds,
        against="1e3 lines",
        theirs=short_seconds,
        bar=2,
    )


def _dump(lines: int) -> str:
    """Lingvo's Params text, with one schedule among many lines about other things."""
    rate = (
        "task.train.learning_rate : 1.0\n"
        "task.train.lr_schedule.cls : type/lingvo.core.schedule/ConstantOne\n"
    )
    return rate + "".join(f"task.layers[{i}].dims : [{i}, 512]\n" for i in range(lines))


def _config(phases: int) -> str:
    lines = "".join(f"    - {{start: 1, to: 0, length: {i + 1}k}}\n" for i in range(phases))
    return f"schedules:\n  learning_rate:\n    cls: Phases\n    phases:\n{lines}"


def _log(rows: int, lag: int = 3) -> str:
    """A log that trails its plan by `lag` steps. With 3, an audit tries most kinds of fault."""
    late_steps = np.maximum(np.arange(rows) - lag, 0)
    rates = contenders.ours()(late_steps).tolist()
    return "step,lr\n" + "".join(f"{step},{rate:.8g}\n" for step, rate in enumerate(rates))


def _load(path: Path) -> object:
    return lingsched.load(path).Instantiate()


def _audit(path: Path) -> object:
    return analysis.audit(contenders.ours(), analysis.read_log(path))


def long_logs() -> Iterator[Row]:
    """An audit should cost little more than reading the numbers."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for outcome, lag, bar in (("matches", 0, 3), ("lags", 3, 5)):
            path.write_text(_log(rows=10**6, lag=lag))
            ours, theirs = interleaved(
                lambda: _audit(path),
                lambda: np.loadtxt(path, delimiter=",", skiprows=1),
                rounds=5,
            )
            work = f"Read and audit a CSV of 1e6 rows that {outcome}"
            yield Row(work, ours=ours, against="numpy.loadtxt", theirs=theirs, bar=bar)


def _growth_in_time(work: str, large: Callable[[], object], small: Callable[[], object]) -> Row:
    # Turns of like length, since a machine's speed can change within one.
    ours, ten_small = interleaved(large, lambda: [small() for _ in range(10)], rounds=3)
    theirs = ten_small / 10
    return Row(work, ours=ours, against="a tenth of it", theirs=theirs, bar=_LINEAR_GROWTH)


def growth() -> Iterator[Row]:
    """Ten times the input should cost about ten times the time."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        large = folder / "large"
        small = folder / "small"

        large.write_text(_dump(lines=10**5))
        small.write_text(_dump(lines=10**4))
        work = "Load a dump of 1e5 lines"
        yield _growth_in_time(work, lambda: _load(large), lambda: _load(small))

        large.write_text(_config(phases=5000))
        small.write_text(_config(phases=500))
        work = "Load a config of 5e3 phases"
        yield _growth_in_time(work, lambda: _load(large), lambda: _load(small))

        large.write_text(_log(rows=10**6))
        small.write_text(_log(rows=10**5))
        work = "Audit a log of 1e6 rows"
        yield _growth_in_time(work, lambda: _audit(large), lambda: _audit(small))
        yield Row(
            f"{work}, memory",
            ours=peak_bytes(lambda: _audit(large)),
            against="a tenth of it",
            theirs=peak_bytes(lambda: _audit(small)),
            bar=_LINEAR_GROWTH,
            unit="B",
        )

        long = _with_history(folder, lines=10**6)
        short = _with_history(folder, lines=10**5)
        work = "Read a history of 1e6 lines"
        yield _growth_in_time(work, lambda: long.Instantiate()(0), lambda: short.Instantiate()(0))


ALL = [unchanged_history, long_logs, growth]
