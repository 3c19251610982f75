"""The progress bar, which shows while a log is read."""

import re
import sys

import pytest

from tests.support import CONFIGS, python

T5 = CONFIGS / "t5.yaml"


def t5_log(rows):
    return "step,lr\n" + "".join(f"{step},{max(step, 1e4) ** -0.5}\n" for step in range(rows))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_on_a_terminal_only(cli, write, monkeypatch, is_terminal):
    log = write(t5_log(rows=100_000))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    code, out, err = cli("audit", T5, log)
    assert code == 0
    assert "matches the plan (100,000 rows" in out
    if is_terminal:
        assert re.search(r"\b[1-9]\d%", err)  # A percentage between the start and the end.
    else:
        assert err == ""


def test_a_warning_does_not_share_a_line_with_the_bar(cli, write, monkeypatch):
    cut_off = write(t5_log(rows=10) + "1")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, _, err = cli("audit", T5, cut_off)
    [line] = [line for line in err.splitlines() if "the last line is left out" in line]
    assert line.startswith("lingsched: warning:")


def test_tqdm_is_not_imported_where_no_bar_is_shown(write):
    code = """
import sys
from lingsched.cli import main
main(["audit", *sys.argv[1:]])
print("tqdm" in sys.modules)
"""
    out = python(code, T5, write(t5_log(rows=10)))
    assert "matches the plan" in out
    assert out.endswith("False\n")
