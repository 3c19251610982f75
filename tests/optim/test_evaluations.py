"""The value that an optimizer applies, which counts each record only from its own step."""

import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lingsched import ConfigError
from lingsched.dev_metric import distributed
from lingsched.optim.evaluations import check_unused, value_in_training
from tests.cases import line
from tests.dev_metric.support import FLAT, dev, evaluator
from tests.support import build

STEPS = [0, 19, 20, 29, 30, 40, 99]
# What the first four records of FLAT give at those steps.
FACTORS = [1, 1, 0.5, 0.5, 0.25, 0.125, 0.125]


def values(schedule):
    return [value_in_training(schedule, step) for step in STEPS]


def evaluated(logdir):
    schedule = dev(logdir, window=10).Instantiate()
    for record in FLAT[:4]:
        schedule.Observe(*record)
    return schedule


@pytest.mark.parametrize("has_file", [False, True])
def test_a_record_counts_from_its_step_while_a_call_gives_the_latest(tmp_path, has_file):
    schedule = evaluated(tmp_path if has_file else "")
    assert values(schedule) == FACTORS
    assert values(pickle.loads(pickle.dumps(schedule))) == FACTORS
    assert schedule(0) == 0.125


def test_a_part_counts_records_in_the_runs_steps():
    parts = [line((0, 2), (1, 2)), dev(window=10)]
    schedule = build("Piecewise", boundaries=[25], schedules=parts)
    for record in FLAT[:4]:
        schedule.Observe(*record)
    assert values(schedule) == [2, 2, 2, 0.5, 0.25, 0.125, 0.125]


def test_a_resumed_run_replaces_the_crashed_runs_records(tmp_path):
    saved = evaluated(tmp_path).SaveState(20)
    resumed = dev(tmp_path, window=10).Instantiate()
    resumed.RestoreState(saved)
    assert values(resumed) == FACTORS
    resumed.Observe(30, 0.1)
    assert values(resumed) == [1, 1, 0.5, 0.5, 0.5, 0.5, 0.5]


def test_later_records_do_not_act_early_once_the_file_is_gone(tmp_path):
    schedule = evaluated(tmp_path)
    saved = schedule.SaveState(25)
    shutil.rmtree(tmp_path / "eval_dev")
    assert values(schedule) == FACTORS
    resumed = dev(tmp_path, window=10).Instantiate()
    resumed.RestoreState(saved)
    assert value_in_training(resumed, 25) == 0.5
    resumed.Observe(30, 1.0)
    assert value_in_training(resumed, 30) == 0.25


@pytest.mark.parametrize("other_records", [[], FLAT, [(10, 1.0), (15, 1.0), (40, 1.0)]])
def test_every_rank_applies_the_drops_of_rank_0(tmp_path, monkeypatch, other_records):
    rows = [None, None]
    barrier = threading.Barrier(2, timeout=30)
    local = threading.local()

    def gather(numbers, strategy=None):
        rows[local.rank] = list(numbers)
        barrier.wait()
        by_rank = list(rows)
        barrier.wait()
        assert len(by_rank[0]) == len(by_rank[1])  # As TensorFlow and JAX require.
        return by_rank

    def run(rank):
        local.rank = rank
        append = evaluator(tmp_path / str(rank))
        for record in other_records if rank else FLAT[:4]:
            append(*record)
        schedule = dev(tmp_path / str(rank), window=10).Instantiate()
        schedule.Refresh()
        append(90, 1.0)  # No rank may see this before the next Refresh.
        first = values(schedule)
        schedule.Refresh()
        return first, values(schedule)

    monkeypatch.setattr(distributed, "gather", gather)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, [0, 1])) == [(FACTORS, [*FACTORS[:-1], 0.0625])] * 2


def test_another_runs_records_are_refused_in_memory_and_reported_in_a_file(tmp_path):
    with pytest.raises(ConfigError, match=r"schedules\.lr has a DevBased .* up to step 40"):
        check_unused({"lr": evaluated("")})
    with pytest.warns(UserWarning, match="already has records up to step 40"):
        check_unused({"lr": evaluated(tmp_path)})
