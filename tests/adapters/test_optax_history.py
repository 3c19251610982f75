"""An optax optimizer whose `DevBased` reads a history file."""

import shutil

import numpy as np
import pytest

from lingsched import ConfigError, Plan
from tests.dev_metric.support import dev, evaluator
from tests.support import x64

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")
optimizers = pytest.importorskip("lingsched_jax.optimizers")

# In float32 this rounds up, so a restored best would lose to an equal metric.
LOSS = 2.2


class Training:
    """SGD on a constant gradient of 1. Each stalled evaluation halves the rate."""

    def __init__(self, logdir, state=None, compiles=True, accumulate=1):
        section = {"name": "sgd", "accumulate": accumulate}
        schedules = {"learning_rate": dev(logdir, window=2)}
        self.plan = Plan.Params().Set(schedules=schedules, optimizer=section).Instantiate()
        tx = optimizers.optimizer(self.plan)
        self.update = jax.jit(tx.update) if compiles else tx.update
        self.state = tx.init(np.zeros(())) if state is None else state
        self.accumulate = accumulate

    def rates(self, count):
        found = []
        for _ in range(count):
            for _ in range(self.accumulate):
                change, self.state = self.update(np.ones(()), self.state, np.zeros(()))
            found.append(-float(change))
        return found


def record(logdir, *steps, loss=LOSS):
    for step in steps:
        evaluator(logdir)(step, loss)


@pytest.mark.parametrize(("compiles", "accumulate"), [(False, 1), (True, 1), (True, 2)])
@pytest.mark.parametrize("has_x64", [False, True])
def test_a_record_acts_from_its_step_until_it_is_replaced(tmp_path, compiles, accumulate, has_x64):
    with x64(has_x64):
        run = Training(tmp_path, compiles=compiles, accumulate=accumulate)
        assert run.rates(3) == [1, 1, 1]
        record(tmp_path, 2, 4, 6, 8)
        assert run.rates(4) == [1, 0.5, 0.5, 0.25]
        record(tmp_path, 6, loss=1.0)
        assert run.rates(3) == [0.5, 0.5, 0.5]


def test_a_resumed_run_repeats_the_rates_with_or_without_the_file(tmp_path):
    record(tmp_path, 2, 4, 6, 8)
    first = Training(tmp_path)
    first.rates(5)
    saved = jax.tree.map(np.asarray, first.state)
    assert Training(tmp_path, saved).rates(4) == [0.5, 0.25, 0.25, 0.125]
    shutil.rmtree(tmp_path / "eval_dev")
    resumed = Training(tmp_path, saved)
    assert resumed.rates(1) == [0.5]
    record(tmp_path, 6, loss=3.0)
    assert resumed.rates(1) == [0.25]


def test_an_older_state_may_be_restored_into_the_same_optimizer(tmp_path):
    record(tmp_path, 2, 4, 6)
    run = Training(tmp_path)
    start = run.state
    for _ in range(2):
        run.state = start
        assert run.rates(7) == [1, 1, 1, 1, 0.5, 0.5, 0.25]


@pytest.mark.parametrize("is_written_too", [False, True])
def test_observe_counts_once_beside_a_file(tmp_path, is_written_too):
    run = Training(tmp_path)
    for step, rate in [(2, 1), (4, 1), (6, 0.5), (8, 0.25)]:
        assert run.rates(2) == [rate, rate]
        run.state = optimizers.observe(run.plan, run.state, LOSS)
        if is_written_too:
            record(tmp_path, step)


def test_the_state_has_the_same_layout_as_without_a_file(tmp_path):
    runs = [Training(tmp_path), Training("")]
    record(tmp_path, 0)
    for run in runs:
        run.rates(1)
    with_file, without = (jax.tree.map(lambda x: (x.shape, x.dtype), run.state) for run in runs)
    assert repr(with_file) == repr(without)


def test_several_processes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(ConfigError, match=r"logdir must be empty.*optimizers\.observe"):
        Training(tmp_path).rates(1)
