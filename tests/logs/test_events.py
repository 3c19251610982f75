"""Damage and restarts in event files that TensorBoard's own writer made."""

import io

import pytest

from lingsched import ConfigError
from lingsched._io import event_files
from lingsched.logs import read_log

protos = pytest.importorskip("tensorboard.compat.proto.event_pb2")
record_writer = pytest.importorskip("tensorboard.summary.writer.record_writer")


def record(event):
    stream = io.BytesIO()
    record_writer.RecordWriter(stream).write(event.SerializeToString())
    return stream.getvalue()


def rates(steps, value=0.5):
    summary = {"value": [{"tag": "lr", "simple_value": value}]}
    return b"".join(record(protos.Event(step=step, summary=summary)) for step in steps)


def restart(step):
    return record(protos.Event(step=step, session_log={"status": "START"}))


def folder_of(tmp_path, *contents):
    for index, content in enumerate(contents):
        (tmp_path / f"events.out.tfevents.{index}").write_bytes(content)
    return tmp_path


def test_any_flipped_bit_loses_its_record_and_no_other(tmp_path):
    before, middle, after = rates([1]), rates([2]), rates([3])
    for bit in range(8 * len(middle)):
        flipped = bytearray(middle)
        flipped[bit // 8] ^= 1 << bit % 8
        [path] = folder_of(tmp_path, before + flipped + after).iterdir()
        damage = []
        points = list(event_files.EventFile(str(path), on_damage=damage.append).poll()[1])
        assert points == [("lr", 1, 0.5), ("lr", 3, 0.5)]
        assert damage == [len(before)]


@pytest.mark.parametrize(
    "junk", [rates([3])[:20], b"\xff" * 7, bytes(5 * 2**20)], ids=["cut", "short", "zeros"]
)
def test_reading_goes_on_after_damage_and_says_so(tmp_path, junk):
    log = read_log(folder_of(tmp_path, rates([1, 2]) + junk + rates([4, 5])))
    assert log.steps.tolist() == [1, 2, 4, 5]
    assert f"damaged in 1 place, at byte {len(rates([1, 2]))}" in " ".join(log.remarks)


def test_a_reader_that_follows_a_file_warns_of_damage(tmp_path):
    [path] = folder_of(tmp_path, b"junk" + rates([1])).iterdir()
    with pytest.warns(UserWarning, match="a damaged record is skipped, at byte 0"):
        assert list(event_files.EventFile(str(path)).poll()[1]) == [("lr", 1, 0.5)]


def test_an_unfinished_record_is_no_damage(tmp_path):
    log = read_log(folder_of(tmp_path, rates([1, 2, 3])[:-3]))
    assert log.steps.tolist() == [1, 2]
    assert "unfinished record" in " ".join(log.remarks)


def test_a_file_of_other_bytes_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"has no scalars.*damaged"):
        read_log(folder_of(tmp_path, b"step,lr\n1,0.1\n2,0.1\n"))


def test_a_restart_purges_the_rows_from_its_step_on(tmp_path):
    first = restart(0) + rates([10, 20, 30, 40])
    log = read_log(folder_of(tmp_path, first, restart(30) + rates([45], 0.25)))
    assert log.steps.tolist() == [10, 20, 45]
    assert log.left_out == {"purged when the run was restarted at step 30": 2}


def test_a_restart_leaves_other_runs_alone(tmp_path):
    (tmp_path / "later").mkdir()
    folder_of(tmp_path / "later", restart(0))
    assert read_log(folder_of(tmp_path, rates([1, 2]))).steps.tolist() == [1, 2]


def test_pytorchs_purge_step_is_honoured(tmp_path, torch):
    from torch.utils.tensorboard import SummaryWriter

    for name, purge_step, steps in (("a", None, [1, 2, 3, 4]), ("b", 3, [5])):
        with SummaryWriter(tmp_path / name, purge_step=purge_step) as writer:
            for step in steps:
                writer.add_scalar("lr", 0.5, step)
        [written] = (tmp_path / name).iterdir()
        written.rename(tmp_path / f"events.out.tfevents.{name}")
    assert read_log(tmp_path).steps.tolist() == [1, 2, 5]
