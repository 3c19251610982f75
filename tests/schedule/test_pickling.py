"""A pickle or a deep copy of a schedule is the same schedule."""

import copy
import pickle

import pytest

from lingsched import Run, cluster_factory, schedule
from tests.cases import CASES, cosine, line, spec
from tests.schedule.subclasses import Holder, Stretched
from tests.support import build, params


def pickled(value):
    return pickle.loads(pickle.dumps(value))


every_copy_method = pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy, copy.copy])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["cls"])
def test_schedules_pickle_and_copy(case):
    s = params(case).Instantiate()
    for copied in (pickle.loads(pickle.dumps(s)), copy.deepcopy(s)):
        assert copied([0, 50, 5000]).tolist() == s([0, 50, 5000]).tolist()


@every_copy_method
def test_a_copy_has_the_run_and_the_amounts(duplicate):
    run = Run(length="2 epochs", steps_per_epoch=500)
    p = params(spec("Scaled", schedule=cosine("50%"), factor=2))
    copied = duplicate(p.Instantiate(run))
    assert copied.run == run
    assert copied.schedule.run.total_steps == 1000
    assert copied.schedule.written == {"total_steps": "50%"}
    assert copied(250) == pytest.approx(1)


@every_copy_method
def test_a_lingvo_style_parent_keeps_the_run_for_its_child(duplicate):
    holder = Holder.Params().Set(inner=params(line((0, 0), ("10%", 1))))
    s = params(spec("Scaled", schedule=holder, factor=2)).Instantiate(Run(length=1000))
    assert duplicate(s)(25) == 0.5
    assert duplicate(s.schedule)(25) == 0.25
    assert duplicate(s.schedule).run.total_steps == 1000


@every_copy_method
def test_a_lingvo_style_parent_keeps_the_cluster_for_its_child(duplicate):
    scaled_by_splits = schedule.LinearRampupExponentialDecayScaledByNumSplit.Params()
    with cluster_factory.ForTestingWorker(mode="sync", gpus=4):
        s = build("Scaled", schedule=Holder.Params().Set(inner=scaled_by_splits), factor=1)
    assert duplicate(s)(5000) == 4


@every_copy_method
def test_a_constructor_derives_its_fields_once_and_gets_its_arguments_again(duplicate):
    s = Stretched.Params().Set(total_steps=100).Instantiate(times=3)
    assert duplicate(duplicate(s)).params.total_steps == 300


def dropped_at_200():
    s = build("Scaled", schedule=spec("DevBased", window=100), factor=1)
    s.Observe(100, 2.5)
    s.Observe(200, 2.6)
    return s


@every_copy_method
def test_a_copy_of_a_replayed_view_is_that_view(duplicate):
    s = dropped_at_200()
    view = s.Replayed()
    s.Observe(300, 2.7)
    assert duplicate(view)([0, 199, 200, 300]).tolist() == [1, 1, 0.5, 0.5]


@every_copy_method
def test_a_copy_keeps_the_drops_and_is_independent(duplicate):
    s = dropped_at_200()
    copied = duplicate(s)
    copied.Observe(300, 2.7)
    assert copied.Replayed()([0, 200, 300]).tolist() == [1, 0.5, 0.25]
    assert s.Replayed()([0, 200, 300]).tolist() == [1, 0.5, 0.5]
