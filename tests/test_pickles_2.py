"""Pickles of the second form, which keeps a schedule's run, open in every release."""

import pickle

from tests.support import DATA
from tests.test_version_1 import RATES, going_on, plan


def stored(name):
    return pickle.loads((DATA / "pickles_2" / f"{name}.pickle").read_bytes())


def test_a_schedule():
    s = stored("schedule")
    assert s.run.total_steps == 16
    assert going_on(s) == RATES


def test_a_replayed_view():
    # The factor halved at step 4.
    assert stored("replayed")([2, 4]).tolist() == [2 / 8, 4 / 8 / 2]


def test_a_plan():
    loaded = stored("plan")
    assert loaded.optimizer.name == "sgd"
    assert going_on(loaded["learning_rate"]) == RATES


def test_params():
    assert stored("params") == plan().params
