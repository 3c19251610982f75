"""`infer` on logs that show little: early in a run, coarsely rounded, short or noisy."""

import random

import numpy as np
import pytest

import lingsched
from lingsched import Run, analysis
from lingsched.analysis import Log


def read(tmp_path, steps, rates, style):
    path = tmp_path / "log.csv"
    rows = (f"{step},{rate:{style}}\n" for step, rate in zip(steps, rates, strict=True))
    path.write_text("step,lr\n" + "".join(rows))
    return analysis.read_log(path)


def config(params):
    return lingsched.to_dict(params)["schedules"]["learning_rate"]


def cosine(steps, peak, warmup, length):
    wave = (1 + np.cos(np.pi * (steps - warmup) / (length - warmup))) / 2
    return np.where(steps < warmup, peak * steps / warmup, peak * (0.1 + 0.9 * wave))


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
def test_an_early_cosine_has_an_open_end(tmp_path, peak, warmup, length, stop, spacing, style):
    steps = np.arange(0, stop, spacing)
    result = analysis.inference(read(tmp_path, steps, cosine(steps, peak, warmup, length), style))
    assert result.departure is None
    found = config(result.params)
    assert (found["cls"], found["peak"], found["warmup"]) == ("WarmupCosineDecay", peak, warmup)
    assert "start" not in found
    assert "the floor, the length" in " ".join(result.left_open)


def test_an_early_cosine_of_a_known_length(tmp_path):
    steps = np.arange(0, 20_000, 50)
    log = read(tmp_path, steps, cosine(steps, 3e-4, 2000, 100_000), ".4e")
    found = config(analysis.infer(log, Run(length=100_000)))
    assert found == {"cls": "WarmupCosineDecay", "peak": 3e-4, "warmup": 2000, "final": 3e-5}


@pytest.mark.parametrize("length", [None, 100_000])
@pytest.mark.parametrize(
    ("stop", "style"), [(5000, ".2e"), (8000, ".2e"), (10_000, ".2e"), (20_000, ".5f")]
)
def test_a_fall_of_a_few_rounding_units_is_smooth_and_shows_no_shape(tmp_path, stop, style, length):
    steps = np.arange(0, stop, 50)
    log = read(tmp_path, steps, cosine(steps, 3e-4, 2000, 100_000), style)
    result = analysis.inference(log, Run(length=length))
    assert result.departure is None
    rates = result.params.Instantiate()["learning_rate"](np.arange(stop))
    np.testing.assert_allclose(rates[:2001], 3e-4 * np.arange(2001) / 2000, rtol=1e-11)
    assert np.all(np.diff(rates[2000:]) < 0)
    assert "the shape is open" in " ".join(result.left_open)


def test_an_early_polynomial(tmp_path):
    steps = np.arange(0, 3120, 20)
    rates = np.minimum(1e-7 * steps, 2.5e-6 + 2.25e-5 * (1 - (steps - 250) / 7563) ** 2)
    _, fall = config(analysis.infer(read(tmp_path, steps, rates, ".3e")))["phases"]
    assert (fall["power"], fall["to"]) == (2, 2.5e-6)


def test_an_open_line_gets_an_end_that_is_round_in_both_numbers(tmp_path):
    steps = np.arange(10, 4500, 10)
    rates = np.minimum(1e-6 * steps, 5e-4 - 4.5e-4 * (steps - 500) / 9500)
    result = analysis.inference(read(tmp_path, steps, rates, ".6e"))
    assert config(result.params)["phases"][1] == {"to": 5e-5, "until": 10_000}
    assert "the length and the floor are open" in " ".join(result.left_open)


@pytest.mark.parametrize("style", [".2e", ".6e"])
def test_an_open_warmup_gets_a_round_peak(tmp_path, style):
    steps = np.arange(0, 572, 10)
    result = analysis.inference(read(tmp_path, steps, 6e-4 * steps / 715, style))
    assert config(result.params)["limit"] == [715, 6e-4]
    assert "ends in the warm-up" in " ".join(result.left_open)


@pytest.mark.parametrize("seed", range(3))
def test_noise_between_two_roundings_has_no_plan(seed):
    rates = [1e-4, 2e-4] * 15
    random.Random(seed).shuffle(rates)
    log = Log(np.arange(30), np.array(rates), np.full(30, 5e-5))
    assert analysis.inference(log).departure is not None


def test_no_rate_is_negative_if_the_log_has_none():
    steps = np.arange(100, 400, 10)
    plan = analysis.inference(Log(steps, 1e-6 * (steps - 50))).params
    assert plan.Instantiate()["learning_rate"](np.arange(1000)).min() >= 0


def test_a_log_that_is_only_too_short_is_told_so():
    rates = np.repeat([1e-3, 5e-4, 1e-4], [7, 3, 2])
    with pytest.raises(analysis.NoPlanError, match="every 3 rows: it needs 15, and the log has 12"):
        analysis.infer(Log(np.arange(12), rates))
