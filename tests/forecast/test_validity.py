"""Each refusal, a similar case that is accepted, and the effect of `force`."""

import re

import numpy as np
import pytest

from lingsched import ConfigError, forecast
from tests.forecast import synthetic
from tests.forecast.synthetic import PEAK, cosine, plan, trapezoid


def candidate(rate=None, batch_size=64, **more):
    return plan(rate or trapezoid(), batch_size=batch_size, **more)


def with_bump(fraction):
    phases = [
        {"start": 0, "to": PEAK, "length": 500},
        {"to": PEAK / 2, "until": 12_000},
        {"to": PEAK * (0.5 + fraction), "length": 500},
        {"to": 0},
    ]
    return candidate({"cls": "Phases", "phases": phases})


def staged(until):
    return candidate(batch_size=[{"size": 64, "until": until}, {"size": 128}])


def lowered_by(factor):
    return candidate({"cls": "Product", "schedules": [trapezoid(), factor]})


CANDIDATES = {
    "peak": (
        candidate(trapezoid(peak=1.1 * PEAK)),
        "a peak of 0.00033 instead of the 0.0003 of the fitted runs.* Fit a run that has",
        candidate(trapezoid(peak=1.01 * PEAK)),
    ),
    "batch": (
        candidate(batch_size=128),
        "a batch of 128 examples at step 0 instead of the 64",
        candidate(batch_size="64 examples"),
    ),
    "later batch": (staged(20_000), "a batch of 128 examples at step 20,000", staged(24_000)),
    "optimizer": (
        candidate(optimizer={"name": "adamw", "weight_decay": 0.1}),
        r"other optimizer settings \(weight_decay\)",
        candidate(optimizer={"name": "adamw", "beta1": 0.9}),
    ),
    "warm-up again": (with_bump(0.1), "warms up again at step 12,05", with_bump(0.005)),
    "too long": (
        candidate(length=96_001),
        "more than 4 times the 24,000 .* Add a run of 24,001 steps",
        candidate(length=96_000),
    ),
    "too short": (
        candidate(length=3000),
        "before the first fitted point at 3,200",
        candidate(length=3200),
    ),
    "dev metric": (lowered_by({"cls": "DevBased"}), "a DevBased", lowered_by({"cls": "Constant"})),
}


@pytest.mark.parametrize("case", CANDIDATES)
def test_a_candidate_outside_the_range_of_validity(law, case):
    refused, message, near_miss = CANDIDATES[case]
    with pytest.raises(ConfigError, match=message):
        law.loss(refused, refused.total_steps)
    with pytest.raises(ConfigError, match=f"^mine.*{message}"):
        law.compare({"mine": refused})
    with pytest.warns(UserWarning, match=f"is forced.*{message}"):
        law.loss(refused, refused.total_steps, force=True)
    outcomes = law.compare({"refused": refused, "near miss": near_miss}, force=True)
    assert {each.name: len(each.overruled) for each in outcomes} == {"refused": 1, "near miss": 0}


def floor_at(fraction):
    return plan(trapezoid(final=fraction * PEAK))


RUNS = {
    "no decay": ([floor_at(0.25)], "no fitted run has decayed.* 25% .*Add a run", [floor_at(0.15)]),
    "a lone cosine": (
        [plan(cosine())],
        "cannot separate the law's terms.*Add a run that holds its peak",
        [plan(cosine()), plan(trapezoid(decay=0, final=PEAK))],
    ),
    "a cosine after a long warm-up": (
        [plan({**cosine(), "warmup": "10%"})],
        "cannot separate",
        [plan(trapezoid(warmup="10%"))],
    ),
    "a short plateau": ([plan(trapezoid("90%"))], "cannot separate", [plan(trapezoid("50%"))]),
    "two peaks": (
        [plan(trapezoid()), plan(trapezoid(peak=2 * PEAK))],
        "1.csv has a peak of 0.0006",
        [plan(trapezoid()), plan(trapezoid("40%"))],
    ),
    "warm-up again": (
        [candidate(), with_bump(0.1)],
        "1.csv warms up again",
        [candidate(), with_bump(0.005)],
    ),
}


@pytest.mark.parametrize("case", RUNS)
def test_runs_that_cannot_support_a_fit(case, tmp_path):
    def logged(plans):
        return [synthetic.run(each, tmp_path, f"{n}.csv") for n, each in enumerate(plans)]

    refused, message, near_miss = RUNS[case]
    with pytest.raises(ConfigError, match=message):
        forecast.fit(logged(refused))
    [outcome] = forecast.fit(logged(refused), force=True).compare({"first": refused[0]})
    assert re.search(message, outcome.overruled[0])
    assert forecast.fit(logged(near_miss)).overruled == []


def test_a_run_counts_only_as_far_as_its_log_goes(tmp_path):
    with pytest.raises(ConfigError, match="no fitted run has decayed"):
        forecast.fit([synthetic.run(plan(trapezoid()), tmp_path, until=19_000)])
    begun = synthetic.run(plan(trapezoid(), length=240_000), tmp_path, "long.csv", until=48_000)
    law = forecast.fit([synthetic.run(plan(trapezoid()), tmp_path), begun])
    with pytest.raises(ConfigError, match="4 times the 48,000"):
        law.loss(begun[0], 240_000)


def test_the_last_evaluation_may_be_some_way_before_the_end(tmp_path):
    steep = plan(trapezoid(decay=2000, final=PEAK / 10))
    assert forecast.fit([synthetic.run(steep, tmp_path, until=23_600)]).overruled == []
    steeper = plan(trapezoid(decay=500, final=PEAK / 10))
    with pytest.raises(ConfigError, match="Add an evaluation at the last step"):
        forecast.fit([synthetic.run(steeper, tmp_path, until=23_600)])


def test_a_rank_counts_only_the_plans_that_are_clearly_better(law):
    lengths = [24_000, 23_000, 22_000]
    plans = {str(length): candidate(length=length) for length in lengths}
    first, second, third = (
        synthetic.losses(each, [each.total_steps])[0] for each in plans.values()
    )
    assert max(second - first, third - second) < 0.01 < third - first
    ranks = [(outcome.rank, outcome.ties) for outcome in law.compare(plans)]
    assert ranks == [(1, ["23000"]), (1, ["24000", "22000"]), (2, ["23000"])]


def test_a_run_that_did_not_follow_its_plan(tmp_path):
    _, log = synthetic.run(plan(trapezoid("40%")), tmp_path)
    with pytest.raises(ConfigError, match=r"run\.csv did not follow its plan \(from step .*decay"):
        forecast.fit([(plan(trapezoid("20%")), log)])


def test_runs_of_two_models(tmp_path):
    same = plan(trapezoid())
    steps = np.arange(400, 24_001, 400)
    larger = synthetic.write_log(
        tmp_path / "b.csv", steps, val_loss=synthetic.losses(same, steps) - 0.2
    )
    with pytest.raises(ConfigError, match=r"the law misses .* more than noise"):
        forecast.fit([synthetic.run(same, tmp_path), (same, larger)])


def test_it_warns_of_steps_that_are_too_early(law):
    with pytest.warns(UserWarning, match="does not hold before step 1,600"):
        law.loss(candidate(), [0, 24_000])


@pytest.mark.parametrize("steps", [[-1], [24_001], [1.5], ["end"], [np.nan]])
def test_steps_must_be_in_the_run(law, steps):
    with pytest.raises(ConfigError, match="steps must be whole numbers from 0 to the run's length"):
        law.loss(candidate(), steps)


@pytest.mark.parametrize("runs", [[], (plan(trapezoid()), "log.csv")])
def test_runs_must_be_pairs(runs):
    with pytest.raises(ConfigError, match="one or more pairs"):
        forecast.fit(runs)
