"""Following a file as it changes, seen through a history."""

import os
from pathlib import Path

import pytest

from tests.dev_metric.support import empty_history, records_of, watch_reads


@pytest.fixture
def history(tmp_path):
    return empty_history(tmp_path)


@pytest.mark.parametrize("new", ["1 5\n", "1 7\n2 7\n", "1 7\n2 7\n3 7\n", ""])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_replaced_or_shortened_file_is_noticed(history, tmp_path, new, in_place):
    Path(history.hist_file).write_text("1 5\n2 5\n")
    assert len(records_of(history)) == 2
    target = Path(history.hist_file) if in_place else tmp_path / "next"
    target.write_text(new)
    os.replace(target, history.hist_file)
    assert records_of(history) == [tuple(map(int, line.split())) for line in new.splitlines()]


def test_reading_takes_only_what_is_new(history, monkeypatch):
    Path(history.hist_file).write_text("".join(f"{step} 1.000000\n" for step in range(100_000)))
    os.utime(history.hist_file, (0, 0))  # A file that was written just now is read twice.
    history.Read()
    sizes = watch_reads(monkeypatch)
    history.Read()
    assert sizes == []
    history.Append(100_000, 2)
    assert records_of(history)[-2:] == [(99_999, 1), (100_000, 2)]
    assert sum(sizes) < os.path.getsize(history.hist_file) / 20
