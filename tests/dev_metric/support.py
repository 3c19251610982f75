"""Histories, and schedules that watch them."""

from pathlib import Path

import pytest

from lingsched import schedule
from lingsched._io import storage
from lingsched.dev_metric import MetricHistory

# Under RULE the best records are those of steps 1, 2 and 10. The factor halves at steps 5 and 9,
# and reaches its floor at step 13.
RULE = {"tolerance": 1, "window": 2, "decay": 0.5, "min_factor": 0.2}
RECORDS = [(1, 10), (2, 5), (5, 4), (6, 4), (9, 4), (10, 3.9), (13, 3)]
FACTORS = [1, 1, 0.5, 0.5, 0.25, 0.25, 0.2]

# With a window of 10, each of these but the first halves the factor.
FLAT = [(step, 1.0) for step in (10, 20, 30, 40, 50, 60)]


def dev(logdir="", minimize=True, **fields):
    """The Params of a `DevBasedSchedule`."""
    p = schedule.DevBased.Params().Set(**fields)
    p.metric_history.Set(logdir=str(logdir), minimize=minimize)
    return p


def history_in(logdir, **fields):
    return MetricHistory(MetricHistory.Params().Set(logdir=logdir, **fields))


def empty_history(logdir):
    """A history whose folder exists, so that a test can write its file."""
    history = history_in(logdir)
    Path(history.hist_file).parent.mkdir()
    return history


def records_of(history):
    found = history.Read()
    return list(zip(found.steps, found.metrics, strict=True))


def evaluator(logdir):
    """Appends as another process would, without telling the schedule."""
    return history_in(logdir).Append


def reader(s, mode):
    """A function of no arguments that gives the schedule's value, computed in that mode."""
    if mode == "python":
        return lambda: s(0)
    if mode == "torch":
        torch = pytest.importorskip("torch")
        return lambda: s(torch.tensor(0))
    if mode.startswith("tf"):
        tf = pytest.importorskip("tensorflow")
        if mode == "tf-eager":
            return s.Value
        return tf.function(s.Value, jit_compile=mode == "tf-xla")
    jax = pytest.importorskip("jax")
    if mode == "jax-jit-constant":
        return jax.jit(lambda: s.value(0))
    value = jax.jit(s.value) if mode == "jax-jit" else s.value
    return lambda: value(0)


def watch_reads(monkeypatch, failing=None):
    """A list that gets the size of each read from the disk. Read number `failing` times out."""
    sizes = []
    read = storage.LOCAL.read

    def watched(*args):
        data = read(*args)
        sizes.append(len(data))
        if len(sizes) == failing:
            raise TimeoutError
        return data

    monkeypatch.setattr(storage.LOCAL, "read", watched)
    return sizes
