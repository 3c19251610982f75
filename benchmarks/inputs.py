"""How the cost of reading grows with the size of a file."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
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


def megatron_lines(rows: int) -> Iterator[str]:
    """What Megatron-LM prints for a run that follows its plan, with an evaluation now and then."""
    rng = np.random.default_rng(0)
    noise = rng.lognormal(0, 0.3, rows).tolist()
    rates = contenders.ours()(np.arange(rows)).tolist()
    for step, (rate, x) in enumerate(zip(rates, noise, strict=True), start=1):
        yield (
            f" [2025-01-02 03:04:{step % 60:02d}] iteration {step:8d}/{rows:8d} |"
            f" consumed samples: {512 * step:12d} |"
            f" elapsed time per iteration (ms): {900 * x:.1f} |"
            f" throughput per GPU (TFLOP/s/GPU): {120 / x:.1f} | learning rate: {rate:.6E} |"
            f" global batch size:   512 | lm loss: {2 + x:.6E} | loss scale: 1.0 |"
            f" grad norm: {x:.3f} | num zeros: 0.0 | number of skipped iterations:   0 |"
            " number of nan iterations:   0 |\n"
        )
        if step % 1000 == 0:
            yield f" validation loss at iteration {step} | lm loss value: {2 + x:.6E} |\n"


def _json_lines(rows: int) -> Iterator[str]:
    for step, rate in enumerate(contenders.ours()(np.arange(rows)).tolist()):
        loss = 2 + 1 / (1 + step)
        row = {"step": step, "epoch": step / 7000, "loss": loss, "grad_norm": loss / 3, "lr": rate}
        yield json.dumps(row) + "\n"


def _re_loop(path: Path) -> object:
    pattern = re.compile(r"iteration +(\d+)/.*learning rate: (\S+)")
    with open(path) as file:
        return [(int(m[1]), float(m[2])) for line in file if (m := pattern.search(line))]


def _json_loop(path: Path) -> object:
    with open(path) as file:
        return [(row["step"], row["lr"]) for row in map(json.loads, file)]


def streamed_logs() -> Iterator[Row]:
    """An audit should cost little more than the loop that one would write to get the numbers."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")
        for kind, lines, against, loop, bar in (
            ("JSON Lines", _json_lines, "a json.loads loop", _json_loop, 2),
            ("a console log", megatron_lines, "a re loop", _re_loop, 5),
        ):
            with open(path, "w") as file:
                file.writelines(lines(500_000))
            ours, theirs = interleaved(lambda: _audit(path), partial(loop, path), rounds=3)
            work = f"Read and audit {kind} of 5e5 rows"
            yield Row(work, ours=ours, against=against, theirs=theirs, bar=bar)
        peak, size = peak_bytes(lambda: _audit(path)), path.stat().st_size
        yield Row(f"{work}, memory", ours=peak, against="its size", theirs=size, bar=1, unit="B")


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


ALL = [unchanged_history, long_logs, streamed_logs, growth]
