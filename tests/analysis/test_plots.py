"""Pictures, in files and in notebooks."""

import numpy as np
import pytest

import lingsched
from lingsched import Run, analysis, schedule
from tests.support import CONFIGS, build

pytest.importorskip("matplotlib")


def points(figure, panel=0, line=0):
    return figure.axes[panel].lines[line].get_xydata().tolist()


def test_a_short_warm_up_is_drawn_and_a_jump_is_vertical():
    phases = [{"start": 0, "to": 1, "length": 100}, {"until": "50%"}, {"start": 0.1}]
    s = schedule.Phases.Params().Set(phases=phases).Instantiate(run=Run(length=10**9))
    drawn = points(analysis.plot({"a": s}))
    assert [100, 1] in drawn
    assert [y for x, y in drawn if x == 5 * 10**8] == [1, 0.1]
    assert len(drawn) < 2000


def test_a_panel_for_each_schedule_and_an_axis_in_tokens():
    cycle, deepseek = (
        lingsched.load(CONFIGS / f"{name}.yaml").Instantiate()
        for name in ("one_cycle", "deepseek_v3")
    )
    figure = analysis.plot({"cycle": cycle, "deepseek": deepseek}, log_y=True)
    assert [axes.get_ylabel() for axes in figure.axes] == ["learning_rate", "momentum"]
    assert points(analysis.plot({"": deepseek}, x="tokens"))[-1][0] == pytest.approx(14.8e12, 1e-5)


def test_a_long_log_is_thinned_without_losing_a_spike():
    plan, steps = lingsched.load(CONFIGS / "t5.yaml").Instantiate(), np.arange(500_000)
    log = analysis.Log(steps, np.where(steps == 123_457, 9.0, 0.0))
    logged = points(analysis.plot({"t5": plan}, logs={"learning_rate": log}), line=-1)
    assert [123_457, 9] in logged
    assert len(logged) < 1000


@pytest.mark.parametrize(
    ("suffix", "magic"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")]
)
def test_names_stay_text_in_every_format(cli, write, tmp_path, suffix, magic):
    config = write('schedules:\n  "$\\\\bad{ <b>$": {cls: Constant}\n', "_$x^$.yaml")
    assert cli("plot", config, CONFIGS / "t5.yaml", "-o", tmp_path / f"a.{suffix}")[0] == 0
    picture = (tmp_path / f"a.{suffix}").read_bytes()
    assert picture.startswith(magic)
    assert suffix != "SVG" or (b"<b>" not in picture and b"_$x^$" in picture)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["-o", "a.gif"], "must end in .png"), (["-o", "a.png", "--x", "tokens"], "run.batch_size")],
)
def test_refusals(cli, flags, message):
    code, _, err = cli("plot", CONFIGS / "t5.yaml", *flags)
    assert (code, message in err) == (2, True)


def test_a_notebook_shows_the_curve_and_the_fields_that_were_set(write):
    page = build("Cosine", total_steps=9, name="<script>")._repr_html_()
    assert page.startswith('<img src="data:image/png;base64,')
    assert ("total_steps=9" in page, "cyclical" in page, "<script>" in page) == (True, False, False)
    plan = lingsched.load(write("schedules:\n  <i>: {cls: Constant}\n")).Instantiate()
    assert "&lt;i&gt;" in plan._repr_html_()
