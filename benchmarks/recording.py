"""What recording adds to an update, and whether following a log slows as the log grows."""

import argparse
import itertools
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.timing import Row, interleaved
from lingsched._recording.hook import sitecustomize
from lingsched.analysis.auditing.stretches import StretchPlan
from lingsched.cli import options
from lingsched.cli.following import FollowedLog
from lingsched.config.loading import ConfigFile
from lingsched.logs import read_log

_ROWS_IN_A_POLL = 10
_CONFIG = b"schedules: {learning_rate: {cls: Linear, start: [0, 1], limit: [2000000, 0]}}"


def recorded_update() -> Iterator[Row]:
    """The same class of optimizer twice, with and without the hook's wrapper around its `step`."""
    import torch

    def updater(wrap: Callable[..., object]) -> Callable[[], object]:
        step = torch.optim.Adam.step  # PyTorch adds its hooks once the class has had an instance.
        plain_step = step.__wrapped__ if hasattr(step, "hooked") else step
        cls = type("AdamW", (torch.optim.AdamW,), {"step": wrap(lambda self: plain_step(self))})
        layer = torch.nn.Linear(16, 16)
        layer(torch.ones(16)).sum().backward()
        optimizer, steps = cls(layer.parameters()), itertools.count(3)

        def update() -> None:
            optimizer.param_groups[0]["lr"] = 1e-3 / next(steps)
            optimizer.step()

        return update

    sitecustomize.torch = torch
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.jsonl")
        recorder = sitecustomize.Recorder(str(path))
        ours, theirs = interleaved(updater(recorder.observe), updater(lambda step: step))
        assert read_log(path).rates[-1] < 1e-6
    yield Row("A recorded AdamW update", ours, against="not recorded", theirs=theirs, bar=1.25)


def _poller(path: Path, rows: int) -> Callable[[], object]:
    """Returns a function that appends some rows to a record of so many, and audits them."""
    steps = itertools.count()

    def append(count: int) -> None:
        with open(path, "a") as file:
            for step in itertools.islice(steps, count):
                row = {"lingsched_record": 1, "step": step, "learning_rate": 1 - step / 2e6}
                file.write(json.dumps(row) + "\n")

    parser = argparse.ArgumentParser()
    options.add_log_options(parser)
    file = ConfigFile(_CONFIG, "plan.yaml")
    plans = [StretchPlan(0, file.load().Instantiate(), file, "learning_rate")]
    log = FollowedLog(str(path), parser.parse_args([]))
    append(rows)
    while log.poll():
        pass

    def poll() -> None:
        append(_ROWS_IN_A_POLL)
        assert log.poll()
        _, [column] = log.audit(plans, whole=False, explains=False)
        assert column.audit.match

    return poll


def following() -> Iterator[Row]:
    """A poll should cost the same however long the log is."""
    with tempfile.TemporaryDirectory() as folder:
        long, short = (_poller(Path(folder, str(rows)), rows) for rows in (10**6, 10**3))
        ours, theirs = interleaved(long, short)
    yield Row("A poll of a log of 1e6 rows", ours, against="1e3 rows", theirs=theirs, bar=1.2)


ALL = [recorded_update, following]
