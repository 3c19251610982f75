"""`Branch`: the original's own run, a delay, and a dev metric."""

import pickle

import pytest

from lingsched import ConfigError, Run
from tests.cases import constant, cosine, line, spec
from tests.support import MODES, assert_close, evaluate, params

COOL = [{"to": 0, "length": 20}]
DOUBLED_AT_50 = [{"size": 4, "until": 50}, {"size": 8}]
PLATEAU = spec("DevBased", window=10)


def branch(original, run=None, **fields):
    return params(spec("Branch", schedule=original, **fields)).Instantiate(run=run)


def drop(schedule, at):
    """Two evaluations without progress, which halve the factor at step `at`."""
    schedule.Observe(at - 11, 1.0)
    schedule.Observe(at, 2.0)


def test_a_batch_size_change_at_the_branch_does_not_affect_earlier_steps():
    s = branch(cosine("400 examples"), Run(batch_size=DOUBLED_AT_50), at=50, phases=COOL)
    assert s([50, 60]).tolist() == pytest.approx([0.5, 0.25])


@pytest.mark.parametrize("more", [{}, {"original_length": "400 examples"}])
def test_a_batch_size_change_at_the_branch_does_not_shorten_the_original_run(more):
    original = spec("WarmupCosineDecay", peak=1)
    run = Run(length="400 examples", batch_size=DOUBLED_AT_50)
    assert branch(original, run, at=50, phases=COOL, **more)(50) == pytest.approx(0.5)


def test_a_batch_size_change_in_the_original_run_applies():
    # 400 examples take 50 + 25 steps, and the cosine is at a quarter after two thirds of them.
    run = Run(batch_size=DOUBLED_AT_50)
    planned = {"batch_size": DOUBLED_AT_50}
    s = branch(cosine("400 examples"), run, at=50, phases=COOL, original_run=planned)
    assert s(50) == pytest.approx(0.25)
    assert branch(cosine("400 examples"), run, at=49, phases=COOL)(25) == pytest.approx(0.75)


def test_original_run_and_original_length_conflict():
    with pytest.raises(ConfigError, match="original_run: has a length of its own"):
        branch(constant(1), at=5, phases=COOL, original_length=9, original_run={"length": 9})


@pytest.mark.parametrize("mode", MODES)
def test_a_delay_holds_the_value_and_then_resumes(mode):
    s = branch(line((0, 100), (100, 0)), at=40, delay=25)
    steps = [39, 40, 41, 65, 66, 124, 125, 500]
    assert_close(evaluate(s, steps, mode), [61, 60, 60, 60, 59, 1, 0, 0], steps, 1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_dev_metric_drops_also_scale_the_phases(mode):
    original = spec("Product", schedules=[line((0, 8), (100, 0)), PLATEAU])
    s = branch(original, at=50, phases=COOL)
    drop(s, at=30)
    steps = [25, 50, 60, 70]
    assert_close(evaluate(s, steps, mode), [3, 2, 1, 0], steps, 1e-6)


def test_a_rate_at_its_floor_does_not_jump():
    floored = spec("CombinedMaximum", schedules=[PLATEAU, constant(0.75)])
    s = branch(floored, at=50, phases=COOL)
    drop(s, at=30)
    assert s([49, 50, 60]).tolist() == [0.75, 0.75, 0.375]
    assert pickle.loads(pickle.dumps(s))(60) == 0.375


def test_a_warm_up_from_zero_is_lowered_too():
    original = spec("Product", schedules=[line((0, 8), (50, 0)), PLATEAU])
    s = branch(original, at=50, phases=[{"to": 6, "length": 10}])
    drop(s, at=30)
    assert s([50, 55, 60]).tolist() == [0, 1.5, 3]


def test_a_tensorflow_checkpoint_of_the_original_restores_the_plateau(tf, tmp_path):
    original = spec("Scaled", schedule=PLATEAU, factor=8)
    old = params(original).Instantiate()
    drop(old, at=30)
    path = tf.train.Checkpoint(lr=old.theta).save(str(tmp_path / "checkpoint"))
    new = branch(original, at=50, phases=COOL)
    tf.train.Checkpoint(lr=new.theta).restore(path).assert_consumed()
    assert float(new.Value(60)) == 2
