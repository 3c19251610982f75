"""The lines of a history file."""

import warnings
from pathlib import Path

import pytest

from lingsched import ConfigError
from tests.dev_metric.support import empty_history, history_in, records_of


@pytest.fixture
def history(tmp_path):
    return empty_history(tmp_path)


def test_lines_use_lingvos_format_unless_it_loses_precision(tmp_path):
    history = history_in(tmp_path / "new", metric="acc/top1")
    assert history.Read() is None
    for record in [(1, 10), (2, 3e-7), (3, 1 / 3), (4, float("inf"))]:
        history.Append(*record)
    assert history.hist_file == f"{tmp_path}/new/eval_dev/acc/top1.history.txt"
    text = Path(history.hist_file).read_text()
    assert text == "1 10.000000\n2 3e-07\n3 0.3333333333333333\n4 inf\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.filterwarnings("error")
def test_common_encodings_and_separators(history, encoding):
    text = 'Step\tValue\r\n\r\n1\t2.5\r\n  2  2 \r\n# note\r\n3,1.5\r\n"4";"1"\r\n3e9 -1\r\n'
    Path(history.hist_file).write_bytes(text.encode(encoding))
    expected = [(1, 2.5), (2, 2), (3, 1.5), (4, 1), (3 * 10**9, -1)]
    assert records_of(history) == expected
    history.Append(4 * 10**9, 0)
    assert records_of(history) == [*expected, (4 * 10**9, 0)]


@pytest.mark.parametrize("garbage", [b"oops", b"5 1,5", b"-1 2", b"2.5 1", b"\xff\x00", b"1e99 1"])
def test_garbage_is_skipped_with_one_warning_that_names_the_line(history, garbage):
    Path(history.hist_file).write_bytes(b"1 2\n" + garbage + b"\n9 1\n")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert records_of(history) == [(1, 2), (9, 1)]
        history.Append(10, 1)
        assert len(records_of(history)) == 3
    assert len(caught) == 1
    assert "history.txt:2:" in str(caught[0].message)


@pytest.mark.parametrize("start", ["", "1 2.5\n"])
@pytest.mark.parametrize("line", ["{} 2.5 0.9", "step={} loss=2.5", "{} tensor(2.5)"])
@pytest.mark.filterwarnings("ignore:.*is skipped")
def test_ten_evaluations_in_another_format_are_refused(history, start, line):
    lines = [line.format(step) + "\n" for step in range(2, 12)]
    Path(history.hist_file).write_text(start + "".join(lines[:9]))
    assert records_of(history) == ([(1, 2.5)] if start else [])
    Path(history.hist_file).write_text(start + "".join(lines))
    with pytest.raises(ConfigError, match=r"history.txt: ends in 10 lines that are not records"):
        history.Read()
    history.Append(20, 1)
    assert records_of(history)[-1] == (20, 1)
