"""A log is read in one pass, whatever its size, and damage loses only the line that it is in."""

import gzip
import random
import tracemalloc

import pytest

from lingsched import ConfigError, limits
from lingsched._io import files
from lingsched.logs import read_log
from lingsched.logs.formats import read_table
from lingsched.logs.notes import DAMAGED
from tests.logs.test_reading import rows_of

# The header and the form of a row.
FORMATS = {
    "csv": ("step,loss,lr\n", "{},2.5,{:.4e}\n"),
    "quoted csv": ('"step","lr","note"\n', '"{}","{:.4e}","a, b"\n'),
    "json lines": ("", '{{"step": {}, "lr": {:.4e}, "loss": 2.5}}\n'),
    "mlflow": ("", "1700000000000 {1:.4e} {0}\n"),
    "console": ("", "step {} | loss 2.5 | lr {:.4e}\n"),
    "megatron": ("", " iteration {:5d}/  500 | learning rate: {:.4E} | lm loss: 2.5 |\n"),
}
ROWS = [(step, float(f"1.{step}5e-4")) for step in range(100, 200, 5)]


def lines_of(name):
    header, form = FORMATS[name]
    return header.encode(), [form.format(*row).encode() for row in ROWS]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(files, "_REQUEST_BYTES", 50)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "damage",
    [b"\xff", b"\0" * 50, b"[2025-03-01 12:00:00] resumed"],
    ids=["bad byte", "NULs", "torn"],
)
@pytest.mark.parametrize("index", [1, 10])
def test_damage_in_a_rate_loses_that_line_and_is_counted(write, name, damage, index):
    header, lines = lines_of(name)
    cut = lines[index].index(b"1.1") + 3
    rest = b"\n" if damage.startswith(b"[") else lines[index][cut:]
    lines[index] = lines[index][:cut] + damage + rest
    log = read_log(write(header + b"".join(lines), "lr"))
    assert list(zip(log.steps, log.rates, strict=True)) == ROWS[:index] + ROWS[index + 1 :]
    assert log.left_out == {DAMAGED: 1}


@pytest.mark.parametrize("name", FORMATS)
def test_a_row_that_is_torn_anywhere_and_followed_by_the_next_job_gives_no_wrong_row(write, name):
    header, lines = lines_of(name)
    for cut in range(1, len(lines[10]) - 1):
        text = header + b"".join([*lines[:10], lines[10][:cut], *lines[8:]])
        assert rows_of(write(text, "lr")) == ROWS, cut


@pytest.mark.parametrize("name", FORMATS)
def test_a_stray_sentence_is_no_row_and_no_rollback(write, name):
    header, lines = lines_of(name)
    lines.insert(12, b"sample: In step 3, set lr 0.1 and train\n")
    log = read_log(write(header + b"".join(lines), "lr"))
    assert (len(log.steps), sum(log.left_out.values()), log.rollbacks) == (len(ROWS), 1, ())


@pytest.mark.parametrize("name", ["json lines", "console"])
def test_a_log_that_was_truncated_under_its_writer_begins_with_nuls(write, name):
    assert rows_of(write(b"\0" * 4096 + b"".join(lines_of(name)[1])))[-19:] == ROWS[1:]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "save", [bytes, gzip.compress, lambda data: data.decode().encode("utf-16")]
)
def test_blocks_and_requests_may_end_anywhere(small_blocks, name, save):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    header, lines = lines_of(name)
    memory.pipe_file("memory://streamed/lr", save(header + b"".join(lines).replace(b"\n", b"\r\n")))
    table = read_table("memory://streamed/lr")
    assert rows_of("memory://streamed/lr") == ROWS
    assert table.places.tolist() == [bool(header) + 1 + index for index in range(len(ROWS))]
    memory.rm("memory://streamed/lr")


def test_a_cell_may_be_long_and_have_line_breaks(write, small_blocks):
    text = f'step,note,lr\n1,a,0.5\n2,{"x" * 200_000},0.25\n3,"{"a, b" * 300}",0.125\n'
    assert rows_of(write(text.replace(" b", "\nb"))) == [(1, 0.5), (2, 0.25), (3, 0.125)]


def test_a_header_that_changes_is_no_stray_line(write):
    with pytest.raises(ConfigError, match=":4: has another header"):
        read_log(write("step,lr,loss\n1,0.1,5\n2,0.1,5\nstep,loss,lr\n3,5,0.1\n"))


@pytest.mark.parametrize(
    ("name", "first_line"),
    [
        ("console", "[[4021,1],0]: A message from Open MPI"),
        ("console", '{"seed": 1}'),
        ("json lines", '{"config": "' + "x" * 300 + '"}'),
        ("json lines", '{"step": 95,'),
        ("json lines", "Starting"),
    ],
)
def test_the_first_line_does_not_decide_the_format(write, small_blocks, name, first_line):
    path = write(f"{first_line}\n".encode() + b"".join(lines_of(name)[1]))
    assert rows_of(path) == ROWS
    assert read_table(path).has_stray_rows == (name == "console")


def test_rows_that_first_appear_after_the_sample_are_read(write, small_blocks):
    lines = ["Loading a shard\n"] * 100
    lines += [f"step {step} | loss 2.5 | lr {rate}\n" for step, rate in ROWS[:15]]
    lines += [f"iter={step}, lr={rate}, speed=3\nval loss 3\n" for step, rate in ROWS[15:]]
    path = write("".join(lines))
    assert rows_of(path) == ROWS
    assert len(read_table(path).numbers("val_loss").rows) == 5


def test_names_that_differ_only_in_a_digit_are_told_apart(write):
    lines = [f"step {step} lr{group} 0.{group + 1}\n" for step in range(5) for group in (0, 1)]
    table = read_table(write("".join(lines)))
    assert table.numbers("lr0").values.tolist() == [0.1] * 5
    assert table.numbers("lr1").values.tolist() == [0.2] * 5


def test_a_row_that_lacks_one_value_is_a_row(write):
    form = "iteration {} | lr 0.1 | global batch size: 8 |{} number of skipped iterations: {} |\n"
    lines = [form.format(n, "" if n == 3 else " lm loss: 2 |", int(n == 3)) for n in range(1, 7)]
    table = read_table(write("".join(lines)))
    assert table.numbers("number of skipped iterations").values.tolist() == [0, 0, 1, 0, 0, 0]
    assert table.numbers("global batch size").values.tolist() == [8] * 6


def test_a_line_that_is_torn_after_its_validation_loss_keeps_only_that(write):
    lines = [f"step {step} | val_loss 3 | lr 0.125\n" for step in range(9)]
    lines[4] = "step 4 | val_loss 3 | lr 0.1[resumed]\n"
    table = read_table(write("".join(lines)))
    assert table.numbers("lr").values.tolist() == [0.125] * 8
    assert len(table.numbers("val_loss").rows) == 9


def test_a_bar_that_starts_anew_each_epoch_is_added_up(write):
    form = "\rEpoch {0}: 9%|#| {1}/2 [00:01<00:02, lr=0.{0}5]"
    text = "".join(form.format(epoch, count) for epoch in (0, 1) for count in (0, 1, 2))
    assert rows_of(write(text)) == [(1, 0.05), (2, 0.05), (3, 0.15), (4, 0.15)]


def test_a_name_may_have_a_unit(write):
    table = read_table(write("step:1 - train/lr(1e-3):0.02 - time(s):1.5\n"))
    assert table.numbers("train/lr(1e-3)").values.tolist() == [0.02]


def test_rows_with_a_rounded_step_are_counted(write):
    steps = ["400", "600", "800", "1K", "1K", "2K"]
    log = read_log(write("".join(f"step:{step} loss:2 lr:0.1\n" for step in steps)))
    assert log.steps.tolist() == [400, 600, 800]
    assert log.left_out == {"logged with a rounded step": 3}


@pytest.mark.parametrize(
    "text",
    [
        "step,eta\n1,0.5\n2,0.25\n",
        '{"step": 1, "eta": 0.5}\n{"step": 2, "eta": 0.25}\n',
        "step 1 eta 0.5\nstep 2 eta 0.25\n",
    ],
)
def test_a_column_that_is_not_kept_is_listed_and_can_be_asked_for(write, text):
    path = write(text)
    assert len(read_table(path).columns["eta"].rows) == 0
    with pytest.raises(ConfigError, match=r"it has .*'eta'"):
        read_log(path)
    assert rows_of(path, rate_column="eta") == [(1, 0.5), (2, 0.25)]


@pytest.mark.parametrize("name", FORMATS)
def test_the_rows_are_limited(write, monkeypatch, name):
    monkeypatch.setattr(limits, "LOG_ROWS", 10)
    header, lines = lines_of(name)
    with pytest.raises(ConfigError, match="limit of 10 rows"):
        read_log(write(header + b"".join(lines), "lr"))


def test_memory_does_not_grow_with_the_lines_between_rows(write):
    noise = random.Random(0).choices([b"-" * 999 + b"\n", b"Loaded shard 12\n"], k=2000)
    path = write(b"".join(line + b"".join(noise) for line in lines_of("console")[1]))
    tracemalloc.start()
    try:
        assert rows_of(path) == ROWS
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4
