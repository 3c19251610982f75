"""The factor across reads, restarts and changes to the file."""

import os
from types import SimpleNamespace

import pytest

from lingsched import ConfigError
from lingsched.dev_metric import tracker
from tests.dev_metric.support import FLAT, dev, evaluator
from tests.support import python


@pytest.mark.parametrize("every", [1, 2, 3, 6])
def test_the_factor_does_not_depend_on_how_often_it_is_read(tmp_path, every):
    s = dev(tmp_path, window=10).Instantiate()
    append = evaluator(tmp_path)
    for count, record in enumerate(FLAT, 1):
        append(*record)
        if count % every == 0:
            factor = s(0)
    assert factor == 0.03125  # Five drops.


@pytest.mark.parametrize("saved_after", [0, 3, 6])
def test_the_factor_does_not_depend_on_which_checkpoint_is_restored(tmp_path, saved_after):
    s = dev(tmp_path, window=10).Instantiate()
    states = [s.SaveState()]
    for record in FLAT:
        s.Observe(*record)
        states.append(s.SaveState())
    resumed = dev(tmp_path, window=10).Instantiate()
    resumed.RestoreState(states[saved_after])
    assert resumed(0) == 0.03125  # Five drops.


def test_a_checkpoint_without_its_file_survives_further_restarts(tmp_path, tf):
    def restart(s, logdir):
        path = tf.train.Checkpoint(lr=s.theta).save(str(tmp_path / "ckpt"))
        resumed = dev(tmp_path / logdir, window=10).Instantiate()
        tf.train.Checkpoint(lr=resumed.theta).restore(path)
        return resumed

    s = dev(tmp_path / "old", window=10).Instantiate()
    for record in FLAT[:3]:
        s.Observe(*record)
    s = restart(s, "new")
    assert float(s.Value()) == 0.25
    for record, factor in zip(FLAT[3:], [0.125, 0.0625, 0.03125], strict=True):
        evaluator(tmp_path / "new")(*record)
        assert float(s.Value()) == factor
        s = restart(s, "new")
        assert float(tf.function(s.Value)()) == factor
    assert float(restart(s, "old").Value()) == 0.25


def test_replacing_the_file_changes_the_factor_and_deleting_it_does_not(tmp_path):
    s = dev(tmp_path, window=10).Instantiate()
    for record in FLAT[:3]:
        s.Observe(*record)
    path = tmp_path / "eval_dev" / "log_pplx.history.txt"
    path.write_text("100 1\n110 1\n")
    assert s(0) == 0.5
    os.remove(path)
    assert s(0) == 0.5


@pytest.mark.parametrize("is_read_in_between", [False, True])
def test_a_recreated_history_gives_the_same_factor_as_in_a_new_process(
    tmp_path, is_read_in_between
):
    s = dev(tmp_path, window=10).Instantiate()
    for record in FLAT[:3]:
        s.Observe(*record)
    os.remove(s._metric_history.hist_file)
    if is_read_in_between:
        assert s(0) == 0.25
    for record in FLAT[3:5]:
        evaluator(tmp_path)(*record)
    assert s(0) == 0.5  # The new file's best at step 40, and one drop at 50.
    assert dev(tmp_path, window=10).Instantiate()(0) == 0.5


FORK_DURING = """
import os, signal, sys, threading
from lingsched._io import lines
from tests.dev_metric.support import FLAT, dev, evaluator

logdir, action = sys.argv[1:]
s = dev(logdir, window=10).Instantiate()
append = evaluator(logdir)
append(*FLAT[0])
s(0)
append(*FLAT[1])

# The thread stops once it has taken new lines from the file, or has locked it to append.
name = {"read": "consume", "append": "_chunk_encoding"}[action]
original = getattr(lines, name)
has_stopped, may_continue = threading.Event(), threading.Event()
def stopping(*args):
    setattr(lines, name, original)
    result = original(*args)
    has_stopped.set()
    may_continue.wait()
    return result
setattr(lines, name, stopping)
if action == "read":
    threading.Thread(target=lambda: s(0)).start()
else:
    os.register_at_fork(before=may_continue.set)
    threading.Thread(target=lambda: append(*FLAT[1])).start()
has_stopped.wait()

if os.fork() == 0:
    signal.alarm(10)  # Ends a child that hangs.
    before = s(0)
    s.Observe(*FLAT[2])
    print(before, s(0), flush=True)
    os._exit(0)
os.wait()
may_continue.set()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("action", ["read", "append"])
def test_forking_while_another_thread_reads_or_appends(tmp_path, action):
    assert python(FORK_DURING, tmp_path, action) == "0.5 0.25\n"


def test_evaluating_the_restored_step_again_keeps_the_factor(tmp_path):
    old = dev(tmp_path / "lost", window=10).Instantiate()
    new = dev(tmp_path / "new", window=10).Instantiate()
    for step in (10, 20, 30, 40):
        old.Observe(step, 1.0)
    new.RestoreState(old.SaveState())
    new.Observe(40, 1.0)
    assert new(40) == 0.125  # The drops at 20, 30 and 40, and no other.
    new.Observe(50, 1.0)
    assert new(50) == 0.0625


def test_a_history_that_is_unreadable_from_the_start_is_refused(tmp_path):
    (tmp_path / "eval_dev" / "log_pplx.history.txt").mkdir(parents=True)
    with pytest.raises(ConfigError, match=r"history.txt cannot be read.*logdir"):
        dev(tmp_path).Instantiate()(0)


def test_a_short_outage_loses_no_record_and_a_long_one_is_an_error(tmp_path, monkeypatch):
    s = dev(tmp_path, window=10).Instantiate()
    for record in FLAT[:2]:
        s.Observe(*record)

    def time_out():
        raise TimeoutError

    def read_at(seconds):
        monkeypatch.setattr(tracker, "time", SimpleNamespace(monotonic=lambda: seconds))
        return s(0)

    with monkeypatch.context() as outage:
        outage.setattr(s._metric_history, "Read", time_out)
        evaluator(tmp_path)(*FLAT[2])
        with pytest.warns(UserWarning, match="cannot be read") as caught:
            assert [read_at(0), read_at(599)] == [0.5, 0.5]
        assert len(caught) == 1
    assert read_at(700) == 0.25
    monkeypatch.setattr(s._metric_history, "Read", time_out)
    with pytest.warns(UserWarning, match="cannot be read"):
        assert read_at(1000) == 0.25
    with pytest.raises(ConfigError, match="cannot be read"):
        read_at(1601)
