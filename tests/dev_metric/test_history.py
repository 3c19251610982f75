import gc
import os
import random
import shutil
import signal
import time
import warnings
from pathlib import Path

import pytest

from lingsched import ConfigError, early_stop
from lingsched._io import storage
from lingsched.early_stop import MetricHistory
from tests.cases import spec
from tests.schedule.test_dev_based import dev
from tests.support import params, public, python


def history(logdir, **fields):
    return MetricHistory(MetricHistory.Params().Set(logdir=logdir, **fields))


def records(h):
    found = h.Read()
    return list(zip(found.steps, found.metrics, strict=True))


@pytest.fixture
def h(tmp_path):
    (tmp_path / "eval_dev").mkdir()
    return history(tmp_path)


def test_lines_are_lingvos_wherever_that_loses_nothing(tmp_path):
    h = history(tmp_path / "new", metric="acc/top1")
    assert h.Read() is None
    for record in [(1, 10), (2, 3e-7), (3, 1 / 3), (4, float("inf"))]:
        h.Append(*record)
    assert h.hist_file == f"{tmp_path}/new/eval_dev/acc/top1.history.txt"
    assert Path(h.hist_file).read_text() == "1 10.000000\n2 3e-07\n3 0.3333333333333333\n4 inf\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.filterwarnings("error")
def test_files_as_people_save_them(h, encoding):
    text = 'Step\tValue\r\n\r\n1\t2.5\r\n  2  2 \r\n# note\r\n3,1.5\r\n"4";"1"\r\n3e9 -1\r\n'
    Path(h.hist_file).write_bytes(text.encode(encoding))
    expected = [(1, 2.5), (2, 2), (3, 1.5), (4, 1), (3 * 10**9, -1)]
    assert records(h) == expected
    h.Append(4 * 10**9, 0)
    assert records(h) == [*expected, (4 * 10**9, 0)]


@pytest.mark.parametrize("cut", ["30", "30 1"])
def test_a_line_cut_off_by_a_crash_never_counts(h, cut):
    Path(h.hist_file).write_text(f"20 13\n{cut}")
    assert records(h) == [(20, 13)]
    with pytest.warns(UserWarning, match="unfinished"):
        h.Append(40, 12)
    assert records(h) == records(history(h.params.logdir)) == [(20, 13), (40, 12)]


def test_a_line_counts_once_its_writer_finishes_it(h):
    with open(h.hist_file, "w", buffering=1) as file:
        print("30 1", end="", file=file, flush=True)
        assert records(h) == []
        print("2.5", file=file)
    assert records(h) == [(30, 12.5)]


@pytest.mark.parametrize("garbage", [b"oops", b"5 1,5", b"-1 2", b"2.5 1", b"\xff\x00", b"1e99 1"])
def test_garbage_is_skipped_with_one_warning_that_names_the_line(h, garbage):
    Path(h.hist_file).write_bytes(b"1 2\n" + garbage + b"\n9 1\n")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert records(h) == [(1, 2), (9, 1)]
        h.Append(10, 1)
        assert len(records(h)) == 3
    assert ["history.txt:2:" in str(w.message) for w in caught] == [True]


@pytest.mark.parametrize("new", ["1 5\n", "1 7\n2 7\n", "1 7\n2 7\n3 7\n", ""])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_replaced_or_shortened_file_is_noticed(h, tmp_path, new, in_place):
    Path(h.hist_file).write_text("1 5\n2 5\n")
    assert len(records(h)) == 2
    target = Path(h.hist_file) if in_place else tmp_path / "next"
    target.write_text(new)
    os.replace(target, h.hist_file)
    assert records(h) == [tuple(map(int, line.split())) for line in new.splitlines()]


def test_reading_takes_only_what_is_new(h, monkeypatch):
    Path(h.hist_file).write_text("".join(f"{step} 1.000000\n" for step in range(100_000)))
    os.utime(h.hist_file, (0, 0))
    h.Read()
    sizes, read = [], storage.LOCAL.read
    monkeypatch.setattr(
        storage.LOCAL, "read", lambda *a: sizes.append(len(data := read(*a))) or data
    )
    h.Read()
    assert sizes == []
    h.Append(100_000, 2)
    assert records(h)[-2:] == [(99_999, 1), (100_000, 2)]
    assert sum(sizes) < os.path.getsize(h.hist_file) / 20


@pytest.mark.parametrize(("scheme", "package"), [("memory", "fsspec"), ("ram", "tensorflow")])
def test_remote_paths(scheme, package, tmp_path):
    pytest.importorskip(package)
    logdir = f"{scheme}://{tmp_path.name}"
    s, writer = dev(logdir, window=10).Instantiate(), history(logdir)
    assert s(0) == 1
    assert [writer.Append(step, 1) and s(0) for step in (10, 20, 30, 20)] == [1, 0.5, 0.25, 0.5]
    assert storage.store_for(logdir).read(writer.hist_file).count(b"\n") == 4


def test_each_file_gets_a_record_once_and_nested_histories_get_the_logdir(tmp_path):
    gc.collect()
    parts = [dev(window=10), dev(window=20)]
    for part in parts:
        part.metric_history.jobname = "shared_job"
    p = params(spec("CombinedMinimum", schedules=parts))
    MetricHistory.SetLogdirInMetricHistories(p, tmp_path / "a")
    s, other = p.Instantiate(), history(tmp_path / "b", jobname="shared_job")
    assert MetricHistory.ConditionalAppend("shared_job", "log_pplx", 1, 10)
    assert not MetricHistory.ConditionalAppend("shared_job", "bleu", 1, 10)
    s.Observe(11, 10)
    assert Path(s.schedules[1]._metric_history.hist_file).read_text().count("\n") == 2
    assert (records(other), s(0)) == ([(1, 10)], 0.5)


def test_a_record_with_nowhere_to_go_is_refused():
    with pytest.raises(ConfigError, match="logdir must be set"):
        history("").Append(1, 1)


@pytest.mark.parametrize("name", ["logdir", "jobname", "metric"])
@pytest.mark.parametrize("text", ["a\0", "\ud800"])
def test_what_no_path_can_hold_is_refused(name, text):
    with pytest.raises(ConfigError, match=f"{name} must be text that a path can hold"):
        MetricHistory(MetricHistory.Params().Set(**{name: text}))


def test_event_files_are_read_whole_and_while_they_grow(tmp_path, tf):
    h = history(tmp_path, tfevent_file=True)
    writer = tf.summary.create_file_writer(str(tmp_path / "eval_dev"))
    with writer.as_default():
        for step in range(50):
            tf.summary.write(
                "log_pplx",
                tf.constant(step / 2, [tf.float32, tf.float64, tf.bfloat16, tf.half][step % 4]),
                step,
            )
            tf.summary.write("other", tf.constant("text"), step)
        writer.flush()
        assert records(h) == [(step, step / 2) for step in range(50)]
        tf.summary.write("log_pplx", 7, 50)
    writer.close()
    (path,) = (tmp_path / "eval_dev").iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:-9])
    assert len(records(h)) == 50
    with path.open("ab") as file:
        file.write(whole[-9:])
    assert records(h)[-1] == (50, 7)
    assert not h.Append(51, 1)


@pytest.fixture
def with_images(tmp_path, tf):
    """60 MB of events, some of them larger than the piece that is read at once."""
    writer = tf.summary.create_file_writer(str(tmp_path / "eval_dev"))
    with writer.as_default():
        for step in range(60):
            tf.summary.write("image", tf.zeros(5_000_000 if step == 7 else 950_000, "uint8"), step)
            tf.summary.write("log_pplx", step / 2, step)
    writer.close()
    for path in (tmp_path / "eval_dev").iterdir():
        os.utime(path, (0, 0))
    return history(tmp_path, tfevent_file=True)


@pytest.mark.parametrize("failing", [None, 1, 5])
def test_a_large_event_file_is_read_in_pieces_and_a_failed_read_loses_none(
    with_images, monkeypatch, failing
):
    read, sizes = storage.LOCAL.read, []

    def watched(*args):
        sizes.append(len(data := read(*args)))
        if len(sizes) == failing:
            raise TimeoutError
        return data

    monkeypatch.setattr(storage.LOCAL, "read", watched)
    if failing:
        with pytest.raises(TimeoutError):
            with_images.Read()
    assert records(with_images) == [(step, step / 2) for step in range(60)]
    assert max(sizes) < 6e6


def test_a_later_event_file_rolls_back_and_no_framework_is_needed(tmp_path, torch):
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    for suffix, steps in (("a", [10, 20, 30]), ("b", [20])):
        with SummaryWriter(tmp_path / suffix) as writer:
            for step in steps:
                writer.add_scalar("log_pplx", 1, step)
        (tmp_path / "eval_dev").mkdir(exist_ok=True)
        shutil.move(
            next((tmp_path / suffix).iterdir()), tmp_path / f"eval_dev/events.out.tfevents.{suffix}"
        )
    code = """
import sys
sys.modules.update(tensorflow=None, jax=None, torch=None)
from lingsched import schedule
p = schedule.DevBased.Params().Set(window=10)
p.metric_history.Set(logdir=sys.argv[1], tfevent_file=True)
print(p.Instantiate()(0))
"""
    assert python(code, tmp_path) == "0.5\n"
    with pytest.warns(UserWarning, match="no metric 'loss' yet, only .*log_pplx"):
        history(tmp_path, tfevent_file=True, metric="loss").Read()


def in_a_clean_process(function, *args):
    """Forking is cheap, but not safe in a process that has loaded the frameworks."""
    code = f"import sys; from {__name__} import {function.__name__} as f; f(*sys.argv[1:])"
    return python(code, *args)


def kill_writers(logdir):
    h, rng, acknowledged = history(logdir), random.Random(0), set()
    for first in range(0, 200 * 10**6, 10**6):
        receive, send = os.pipe()
        if (child := os.fork()) == 0:
            for step in range(first, first + 10**4):
                h.Append(step, step / 7)
                os.write(send, f"{step}\n".encode())
            os._exit(0)
        os.close(send)
        with os.fdopen(receive) as pipe:
            acknowledged.add(int(pipe.readline()))
            time.sleep(rng.uniform(0, 0.005))
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            acknowledged.update(map(int, pipe))
        found = dict(records(h))
        assert acknowledged <= found.keys()
        assert all(metric == step / 7 for step, metric in found.items())
    print(len(acknowledged))


def test_a_writer_killed_200_times_loses_nothing_that_it_acknowledged(tmp_path):
    assert int(in_a_clean_process(kill_writers, tmp_path)) >= 200


def write_side_by_side(logdir):
    child = os.fork()
    for step in range(bool(child), 600, 2):
        history(logdir).Append(step, step / 7)
    os.waitpid(child, 0) if child else os._exit(0)


def test_two_writers_never_mix_their_lines(h):
    in_a_clean_process(write_side_by_side, h.params.logdir)
    lines = [line.split() for line in Path(h.hist_file).read_text().splitlines()]
    assert sorted((int(s), float(m)) for s, m in lines) == [(s, s / 7) for s in range(600)]


def stopper(logdir, **fields):
    p = early_stop.EarlyStop.Params().Set(**fields)
    MetricHistory.SetLogdirInMetricHistories(p, logdir)
    return p.Instantiate()


@pytest.mark.parametrize(("min_steps", "expected"), [(0, [False, False, True]), (5, [False] * 3)])
def test_early_stop_waits_for_more_than_its_window(tmp_path, min_steps, expected):
    stop = stopper(tmp_path, window=2, min_steps=min_steps)
    assert (stop.Stop(), stop.best_step, stop.last_step) == (False, 0, 0)
    assert [stop.metric_history.Append(step, 1) and stop.Stop() for step in (1, 3, 4)] == expected
    assert not stopper(tmp_path, window=0).Stop()


@pytest.mark.parametrize(("tolerance", "best"), [(0, 42122), (0.1, 37553)])
def test_a_real_lingvo_history(h, tolerance, best):
    shutil.copyfile(public("lingvo_history.txt"), h.hist_file)
    stop = stopper(h.params.logdir, window=1000, tolerance=tolerance)
    assert (stop.Stop(), stop.best_step, stop.last_step) == (tolerance > 0, best, 42792)
