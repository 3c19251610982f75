"""When `EarlyStop` says to stop."""

import shutil

import pytest

from lingsched import early_stop
from lingsched.dev_metric import MetricHistory
from tests.dev_metric.support import empty_history
from tests.support import public


def stopper(logdir, **fields):
    p = early_stop.EarlyStop.Params().Set(**fields)
    MetricHistory.SetLogdirInMetricHistories(p, logdir)
    return p.Instantiate()


@pytest.mark.parametrize(("min_steps", "expected"), [(0, [False, False, True]), (5, [False] * 3)])
def test_early_stop_waits_for_more_than_its_window(tmp_path, min_steps, expected):
    stop = stopper(tmp_path, window=2, min_steps=min_steps)
    assert stop.Stop() is False
    assert stop.best_step == 0
    assert stop.last_step == 0
    # Step 1 stays the best. Step 3 is exactly a window later, and step 4 is more.
    for step, stops in zip((1, 3, 4), expected, strict=True):
        assert stop.metric_history.Append(step, 1)
        assert stop.Stop() == stops
    assert not stopper(tmp_path, window=0).Stop()


@pytest.mark.parametrize(("tolerance", "best"), [(0, 42122), (0.1, 37553)])
def test_a_real_lingvo_history(tmp_path, tolerance, best):
    history = empty_history(tmp_path)
    shutil.copyfile(public("lingvo_history.txt"), history.hist_file)
    stop = stopper(history.params.logdir, window=1000, tolerance=tolerance)
    # The last step is 670 after the best for tolerance 0, and 5,239 after the best for 0.1.
    assert stop.Stop() == (tolerance > 0)
    assert stop.best_step == best
    assert stop.last_step == 42792
