"""Plots, in files and in notebooks."""

import numpy as np
import pytest

import lingsched
from lingsched import Run, analysis, schedule
from tests.support import CONFIGS, build

pytest.importorskip("matplotlib")


def points(figure, line=0):
    return figure.axes[0].lines[line].get_xydata().tolist()


def shipped(name):
    return lingsched.load(CONFIGS / f"{name}.yaml").Instantiate()


def test_a_short_warm_up_is_drawn_and_a_jump_is_vertical():
    phases = [{"start": 0, "to": 1, "length": 100}, {"until": "50%"}, {"start": 0.1}]
    s = schedule.Phases.Params().Set(phases=phases).Instantiate(run=Run(length=10**9))
    drawn = points(analysis.plot({"a": s}))
    assert [100, 1] in drawn
    assert [y for x, y in drawn if x == 5 * 10**8] == [1, 0.1]
    assert len(drawn) < 2000


def test_a_panel_for_each_schedule_and_an_axis_in_tokens():
    deepseek = shipped("deepseek_v3")
    figure = analysis.plot({"cycle": shipped("one_cycle"), "deepseek": deepseek}, log_y=True)
    assert [axes.get_ylabel() for axes in figure.axes] == ["learning_rate", "momentum"]
    last_x, _ = points(analysis.plot({"": deepseek}, x="tokens"))[-1]
    assert last_x == pytest.approx(14.8e12, rel=1e-5)  # The config's `run.length`.


def test_a_long_log_is_downsampled_without_losing_a_spike():
    steps = np.arange(500_000)
    log = analysis.Log(steps, np.where(steps == 123_457, 9.0, 0.0))
    logged = points(analysis.plot({"t5": shipped("t5")}, logs={"learning_rate": log}), line=-1)
    assert [123_457, 9] in logged
    assert len(logged) < 1000


def test_single_schedules_share_a_panel():
    short = build("Cosine", total_steps=1000)
    long = build("Cosine", total_steps=2000)
    [axes] = analysis.plot({"short": short, "long": long}).axes
    assert axes.get_ylabel() == "value"
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["short", "long"]


def test_a_notebook_shows_the_curve_and_the_fields_that_were_set(write):
    page = build("Cosine", total_steps=9, name="<script>")._repr_html_()
    assert page.startswith('<img src="data:image/png;base64,')
    assert "total_steps=9" in page
    assert "cyclical" not in page
    assert "<script>" not in page
    plan = lingsched.load(write("schedules:\n  <i>: {cls: Constant}\n")).Instantiate()
    assert "&lt;i&gt;" in plan._repr_html_()
