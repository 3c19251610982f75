"""The builder of a warm-up and a decay, against the formulas written out step by step."""

import itertools
import math

import pytest

from lingsched.converters.warmup import Warmup, WarmupDecay

START, PEAK, FINAL = 0.25, 2.0, 0.5
# Each maps the elapsed fraction to the fraction of the way that has been covered.
PROGRESS = {
    "linear": lambda r: r,
    "quadratic": lambda r: r**2,
    "cosine": lambda r: (1 - math.cos(math.pi * r)) / 2,
}


def expected_value(step, warmup, decay_start, decay_end, shape):
    if step < warmup.steps:
        return START + (PEAK - START) * PROGRESS[warmup.shape](step / warmup.steps)
    if step < decay_start:
        return PEAK
    if step >= decay_end:
        return FINAL
    elapsed = (step - decay_start) / (decay_end - decay_start)
    return PEAK + (FINAL - PEAK) * PROGRESS[shape](elapsed)


@pytest.mark.parametrize("shape", ["linear", "cosine"])
@pytest.mark.parametrize("warmup_shape", PROGRESS)
def test_empty_fractional_and_overlapping_parts(warmup_shape, shape):
    lengths = [0, 0.5, 1, 3, 3.5, 4, 8]
    for steps, decay_start, decay_end in itertools.product(lengths, [-2, *lengths], lengths):
        warmup = Warmup(START, PEAK, steps, warmup_shape)
        curve = WarmupDecay(warmup, FINAL, decay_start, decay_end, shape)
        expected = [expected_value(t, warmup, decay_start, decay_end, shape) for t in range(10)]
        actual = curve.params().Instantiate()(range(10)).tolist()
        assert actual == pytest.approx(expected, rel=1e-12), curve


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"decay_start": 10, "shape": "cosine"}, "WarmupCosineDecay"),
        ({"decay_start": 80}, "WarmupStableDecay"),
        ({"decay_start": 10}, "Interpolated"),
        ({"decay_start": 10, "ends_with_run": True}, "Phases"),
    ],
)
def test_a_usual_curve_is_one_named_schedule(fields, name):
    curve = WarmupDecay(Warmup(START, PEAK, 10), FINAL, decay_end=100, **fields)
    assert curve.params().cls.__name__ == name
