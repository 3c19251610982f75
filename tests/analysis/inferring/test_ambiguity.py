"""`inference` reports what a log does not determine."""

import numpy as np
import pytest

from lingsched import Run, analysis
from lingsched.analysis import Log
from tests.analysis.inferring.families import (
    build,
    config_of,
    cosine_decay,
    csv_log,
    rounded_log,
    warmup_cosine,
)


def test_a_line_has_an_ambiguous_end_unless_the_log_states_the_length():
    line = build({"cls": "Linear", "start": [0, 1e-3], "limit": [9000, 1e-4]}, 9000)
    steps = np.arange(0, 4000, 10)
    exact = np.zeros(len(steps))
    [sentence] = analysis.inference(Log(steps, line(steps), exact)).left_open
    assert "slope" in sentence
    result = analysis.inference(Log(steps, line(steps), exact, stated_length=9000))
    assert result.left_open == ()
    assert config_of(result.params)["limit"] == [9000, 1e-4]


@pytest.mark.parametrize(("stop", "words"), [(600, "cooldown"), (80, "ends in the warm-up")])
def test_a_plateau_or_a_warmup_does_not_determine_the_rest(stop, words):
    steps = np.arange(0, stop, 2)
    log = Log(steps, 1e-3 * np.minimum(steps / 100, 1))
    assert words in " ".join(analysis.inference(log).left_open)


@pytest.mark.parametrize(
    ("peak", "warmup", "length", "stop", "spacing", "style"),
    [
        (3e-4, 2000, 100_000, 20_000, 50, ".4e"),
        (3e-4, 2000, 100_000, 10_000, 50, ".6e"),
        (6e-4, 715, 19_073, 1907, 10, ".2e"),
        (1e-3, 100, 5000, 1500, 10, ".5f"),
    ],
)
@pytest.mark.slow
def test_an_early_cosine_has_an_ambiguous_end(tmp_path, peak, warmup, length, stop, spacing, style):
    steps = np.arange(0, stop, spacing)
    result = analysis.inference(
        csv_log(tmp_path, steps, warmup_cosine(steps, peak, warmup, length), style)
    )
    assert result.departure is None
    found = config_of(result.params)
    assert (found["cls"], found["peak"], found["warmup"]) == ("WarmupCosineDecay", peak, warmup)
    assert "start" not in found
    assert "the floor, the length" in " ".join(result.left_open)


@pytest.mark.parametrize("length", [None, 100_000])
@pytest.mark.parametrize(
    ("stop", "style"), [(5000, ".2e"), (8000, ".2e"), (10_000, ".2e"), (20_000, ".5f")]
)
def test_a_fall_of_a_few_rounding_units_is_smooth_and_shows_no_shape(tmp_path, stop, style, length):
    steps = np.arange(0, stop, 50)
    log = csv_log(tmp_path, steps, warmup_cosine(steps, 3e-4, 2000, 100_000), style)
    result = analysis.inference(log, Run(length=length))
    assert result.departure is None
    rates = result.params.Instantiate()["learning_rate"](np.arange(stop))
    np.testing.assert_allclose(rates[:2001], 3e-4 * np.arange(2001) / 2000, rtol=1e-11)
    assert np.all(np.diff(rates[2000:]) < 0)
    assert "the shape is ambiguous" in " ".join(result.left_open)


def test_a_floor_is_ambiguous_although_a_free_fit_would_start_below_zero():
    # Megatron-LM's first rows after 19 skipped updates: one in the warm-up, and a flat top.
    steps = np.array([2, *range(11, 182, 10)])
    rates = np.minimum(1.5e-4 * steps / 8, cosine_decay((steps - 8) / 792, 1.5e-4, 1e-5))
    rounding = np.where(rates < 1e-4, 5e-9, 5e-8)
    log = Log(steps, rounded_log(steps, rates, ".3e").rates, rounding, stated_length=1000)
    assert "the floor" in " ".join(analysis.inference(log).left_open)
