"""How the cost of reading grows with the size of a file."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import lingsched
from benchmarks import contenders
from benchmarks.timing import Row, interleaved, peak
from lingsched import analysis, schedule

_LINEAR = 15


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


def _dump(count: int) -> str:
    own = "task.train.learning_rate : 1.0\ntask.train.lr_schedule.cls : type/lingvo.core.schedule/"
    others = "".join(f"task.layers[{i}].dims : [{i}, 512]\n" for i in range(count))
    return f"{own}ConstantOne\n{others}"


def _config(count: int) -> str:
    phases = "".join(f"    - {{start: 1, to: 0, length: {i + 1}k}}\n" for i in range(count))
    return f"schedules:\n  learning_rate:\n    cls: Phases\n    phases:\n{phases}"


def _log(count: int) -> str:
    """It trails its plan by 3 steps, so that an audit tries most kinds of fault."""
    rates = contenders.ours()(np.maximum(np.arange(count) - 3, 0)).tolist()
    return "step,lr\n" + "".join(f"{step},{rate:.8g}\n" for step, rate in enumerate(rates))


def growth() -> Iterator[Row]:
    """Ten times the input should cost about ten times the time."""

    def load(path: Path) -> object:
        return lingsched.load(path).Instantiate()

    def audit(path: Path) -> object:
        return analysis.audit(contenders.ours(), analysis.read_log(path))

    kinds = [
        ("Load a dump of 1e5 lines", _dump, 100_000, load),
        ("Load a config of 5e3 phases", _config, 5000, load),
        ("Audit a log of 1e6 rows", _log, 10**6, audit),
    ]
    with tempfile.TemporaryDirectory() as name:
        paths = Path(name, "large"), Path(name, "small")
        for work, text, count, read in kinds:
            for path, size in zip(paths, (count, count // 10), strict=True):
                path.write_text(text(size))
            calls = [functools.partial(read, path) for path in paths]
            large, small = interleaved(*calls, rounds=3)
            yield Row(work, large, small, "a tenth of it", _LINEAR)
        yield Row(f"{work}, memory", peak(calls[0]), peak(calls[1]), "a tenth of it", _LINEAR, "B")
        both = (_with_history(Path(name), n) for n in (10**6, 10**5))
        large, small = interleaved(*(functools.partial(_first_value, p) for p in both), rounds=3)
        yield Row("Read a history of 1e6 lines", large, small, "a tenth of it", _LINEAR)


def _first_value(p: schedule.BaseSchedule.Params) -> object:
    return p.Instantiate()(0)


ALL = [unchanged_history, growth]
