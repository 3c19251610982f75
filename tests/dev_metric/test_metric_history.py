"""Which histories get a record."""

import errno
import gc
from pathlib import Path

import pytest

from lingsched import ConfigError
from lingsched.dev_metric import MetricHistory
from tests.cases import spec
from tests.dev_metric.support import (
    dev,
    history_in,
    records_of,
)
from tests.support import params


def test_each_file_gets_a_record_once_and_nested_histories_get_the_logdir(tmp_path):
    gc.collect()  # Histories that earlier tests left behind would get the records too.
    parts = [dev(window=10), dev(window=20)]
    for part in parts:
        part.metric_history.jobname = "shared_job"
    p = params(spec("CombinedMinimum", schedules=parts))
    MetricHistory.SetLogdirInMetricHistories(p, tmp_path / "a")
    s = p.Instantiate()
    other = history_in(tmp_path / "b", jobname="shared_job")
    assert MetricHistory.ConditionalAppend("shared_job", "log_pplx", 1, 10)
    assert not MetricHistory.ConditionalAppend("shared_job", "bleu", 1, 10)
    s.Observe(11, 10)
    assert Path(s.schedules[1]._metric_history.hist_file).read_text().count("\n") == 2
    assert records_of(other) == [(1, 10)]
    assert s(0) == 0.5  # Only the window of 10 has passed.


def test_append_needs_a_logdir_or_a_listener():
    with pytest.raises(ConfigError, match="logdir must be set"):
        history_in("").Append(1, 1)


@pytest.mark.parametrize("name", ["logdir", "jobname", "metric"])
@pytest.mark.parametrize("text", ["a\0", "\ud800"])
def test_invalid_path_characters_are_rejected(name, text):
    with pytest.raises(ConfigError, match=f"{name} must be valid in a file path"):
        MetricHistory(MetricHistory.Params().Set(**{name: text}))


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_gets_its_records(tmp_path, monkeypatch, code):
    def flock(*args):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    history = history_in(tmp_path)
    history.Append(1, 2.5)
    assert records_of(history) == [(1, 2.5)]
