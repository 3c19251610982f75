"""TensorBoard's event files, seen through a history."""

import os
import shutil

import pytest

from lingsched import ConfigError
from tests.dev_metric.support import dev, history_in, records_of, watch_reads
from tests.support import python


def test_event_files_are_read_whole_and_while_they_grow(tmp_path, tf):
    history = history_in(tmp_path, tfevent_file=True)
    writer = tf.summary.create_file_writer(str(tmp_path / "eval_dev"))
    with writer.as_default():
        for step in range(50):
            dtype = [tf.float32, tf.float64, tf.bfloat16, tf.half][step % 4]
            tf.summary.write("log_pplx", tf.constant(step / 2, dtype), step)
            tf.summary.write("other", tf.constant("text"), step)
        writer.flush()
        assert records_of(history) == [(step, step / 2) for step in range(50)]
        tf.summary.write("log_pplx", 7, 50)
    writer.close()
    (path,) = (tmp_path / "eval_dev").iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:-9])  # This cuts into the last record.
    assert len(records_of(history)) == 50
    with path.open("ab") as file:
        file.write(whole[-9:])
    assert records_of(history)[-1] == (50, 7)
    assert not history.Append(51, 1)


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
        os.utime(path, (0, 0))  # A file that was written just now is read twice.
    return history_in(tmp_path, tfevent_file=True)


@pytest.mark.parametrize("failing", [None, 1, 5])
def test_a_large_event_file_is_read_in_pieces_and_a_failed_read_loses_none(
    with_images, monkeypatch, failing
):
    sizes = watch_reads(monkeypatch, failing)
    if failing:
        with pytest.raises(TimeoutError):
            with_images.Read()
    assert records_of(with_images) == [(step, step / 2) for step in range(60)]
    assert max(sizes) < 6e6  # The largest event has 5e6 bytes.


def test_a_later_event_file_rolls_back_and_no_framework_is_needed(tmp_path, torch):
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    for suffix, steps in (("a", [10, 20, 30]), ("b", [20])):
        with SummaryWriter(tmp_path / suffix) as writer:
            for step in steps:
                writer.add_scalar("log_pplx", 1, step)
        (tmp_path / "eval_dev").mkdir(exist_ok=True)
        [written] = (tmp_path / suffix).iterdir()
        shutil.move(written, tmp_path / f"eval_dev/events.out.tfevents.{suffix}")
    code = """
import sys
sys.modules.update(tensorflow=None, jax=None, torch=None)
from lingsched import schedule
p = schedule.DevBased.Params().Set(window=10)
p.metric_history.Set(logdir=sys.argv[1], tfevent_file=True)
print(p.Instantiate()(0))
"""
    # Steps 10 and 20 are left, which make one drop.
    assert python(code, tmp_path) == "0.5\n"
    with pytest.warns(UserWarning, match="no metric 'loss' yet, only .*log_pplx"):
        history_in(tmp_path, tfevent_file=True, metric="loss").Read()


def watching(logdir, metric, written, count, window=10):
    """A schedule of `metric`, whose folder has `count` values of another tag, 10 steps apart."""
    writing = pytest.importorskip("torch.utils.tensorboard")
    with writing.SummaryWriter(logdir / "eval_dev") as writer:
        for step in range(10, 10 * count + 1, 10):
            writer.add_scalar(written, 2.0, step)
    p = dev(logdir, window=window)
    p.metric_history.Set(metric=metric, tfevent_file=True)
    return p.Instantiate()


@pytest.mark.parametrize(
    ("metric", "written"),
    [("eval_loss", "eval/loss"), ("log_pplx", "val_loss"), ("logpplx", "log_pplx")],
)
def test_a_tag_that_ten_evaluations_lack_is_refused(tmp_path, metric, written):
    with pytest.raises(ConfigError, match=f"no tag '{metric}'.*such as '{written}'"):
        watching(tmp_path, metric, written, count=10)(0)


@pytest.mark.parametrize(
    ("written", "count", "window"),
    [("train/loss", 500, 10), ("eval/loss", 9, 10), ("eval/loss", 50, 500), ("interval", 50, 10)],
)
def test_a_tag_that_may_still_come_is_waited_for(tmp_path, written, count, window):
    with pytest.warns(UserWarning, match="no metric 'eval/bleu' yet"):
        assert watching(tmp_path, "eval/bleu", written, count, window)(0) == 1
