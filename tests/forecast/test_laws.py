"""The fast sums against the direct ones, and fits that recover a known law."""

import numpy as np
import pytest

from lingsched import forecast
from lingsched.forecast import laws
from lingsched.forecast.sums import History
from tests.forecast import synthetic
from tests.forecast.synthetic import cosine, plan, trapezoid

STAIRS = {"cls": "PiecewiseConstant", "boundaries": [8000, 20_000], "values": [1, 0.3, 0]}
RESTARTS = {"cls": "CosineRestarts", "peak": 1, "period": 7000}
STEPS = np.array([1, 300, 501, 5000, 8000, 8001, 8100, 19_500, 20_010, 23_999, 24_000])
SHAPES = [cosine(1), trapezoid(peak=1), trapezoid(peak=1, shape="one_minus_sqrt"), STAIRS, RESTARTS]


@pytest.mark.parametrize("rate", SHAPES, ids=lambda rate: rate["cls"])
def test_the_fast_sums_match_the_direct_sums(rate):
    """A gain is at most 1, and is multiplied by about 0.2, so 1e-3 of it is 2e-4 of loss."""
    lr = synthetic.rates(plan(rate))
    history = History(lr, STEPS)
    for numbers in [(0.03, 0.5, 0.5), (0.001, 0.9, 0.3), (0.1, 0.15, 1)]:
        direct = [synthetic.gain(lr, t, *numbers) for t in STEPS]
        np.testing.assert_allclose(laws.gain(history, *numbers), direct, atol=1e-3)


def test_three_runs_recover_the_parameters_of_their_law(tmp_path):
    drop = [{"start": 0, "to": 3e-4, "length": 500}, {"until": 8000}, {"start": 5e-5}]
    rates = [cosine(), trapezoid(), {"cls": "Phases", "phases": drop}]
    runs = [synthetic.run(plan(rate), tmp_path, f"{n}.csv") for n, rate in enumerate(rates)]
    assert forecast.fit(runs).numbers == pytest.approx(synthetic.TRUE, rel=0.02)


@pytest.mark.parametrize("rate", [cosine(), trapezoid("40%"), trapezoid(shape="one_minus_sqrt")])
def test_one_trapezoid_predicts_a_run_three_times_as_long(law, rate):
    longer = plan(rate, length=72_000, batch_size=64)
    steps = np.array([10_000, 50_000, 65_000, 72_000])
    np.testing.assert_allclose(law.loss(longer, steps), synthetic.losses(longer, steps), atol=1e-3)


def test_the_answer_has_the_shape_of_the_steps(law):
    candidate = plan(cosine(), batch_size=64)
    assert law.loss(candidate.params, 24_000).shape == ()
    assert law.loss(candidate, []).shape == (0,)
    [[late, early], [_, again]] = law.loss(candidate, [[24_000, 5000], [9000, 24_000.0]])
    assert early > late == again


def test_a_run_without_a_warm_up_has_no_advantage(law):
    """The law penalizes the rise to the peak, so it must also penalize a sudden rise."""
    sudden = plan({**trapezoid(), "warmup": 0}, batch_size=64)
    with pytest.warns(UserWarning, match="its warm-up of 0 steps is unlike"):
        loss = law.loss(sudden, 24_000)
    assert loss == pytest.approx(law.loss(law.runs[0].rates.plan, 24_000), abs=0.005)
