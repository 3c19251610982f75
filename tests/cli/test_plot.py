"""`lingsched plot`."""

import pytest

from tests.support import CONFIGS

pytest.importorskip("matplotlib")


@pytest.mark.parametrize(
    ("suffix", "magic"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")]
)
def test_names_stay_text_in_every_format(cli, write, tmp_path, suffix, magic):
    # matplotlib would read both names as formulas, and drop a label that begins with `_`.
    config = write('schedules:\n  "$\\\\bad{ <b>$": {cls: Constant}\n', "_$x^$.yaml")
    path = tmp_path / f"a.{suffix}"
    code, _, _ = cli("plot", config, CONFIGS / "t5.yaml", "-o", path)
    assert code == 0
    picture = path.read_bytes()
    assert picture.startswith(magic)
    if suffix == "SVG":
        assert b"<b>" not in picture
        assert b"_$x^$" in picture


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["-o", "a.gif"], "must end in .png"), (["-o", "a.png", "--x", "tokens"], "run.batch_size")],
)
def test_refusals(cli, flags, message):
    code, _, err = cli("plot", CONFIGS / "t5.yaml", *flags)
    assert code == 2
    assert message in err
