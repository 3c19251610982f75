"""On seeded runs with up to three other settings, no fault is invented to explain them."""

import numpy as np
import pytest

from lingsched import from_dict
from lingsched.analysis import Log, audit
from tests.analysis.auditing.formulas import cosine, plan_of

LENGTH = 10_000
OTHER_VALUES = {
    "peak": [1e-4, 2.5e-4, 6e-4],
    "warmup": [100, 800, 2000],
    "final": [1e-5, 6e-5],
    "decay": [500, 1500, 3000],
    "gamma": [0.2, 0.3, 0.5],
    "boundaries": [[3500, 6200, 9000], [2000, 5500, 7000], [5000, 9000]],
}


def cosine_run(steps, peak, warmup, final):
    fields = {"cls": "WarmupCosineDecay", "peak": peak, "warmup": warmup, "final": final}
    return fields, cosine(steps, peak, warmup, LENGTH, final)


def trapezoid_run(steps, peak, warmup, final, decay):
    fields = {"cls": "WarmupStableDecay", "peak": peak, "warmup": warmup, "final": final}
    rates = np.interp(steps, [0, warmup, LENGTH - decay, LENGTH], [0, peak, peak, final])
    return fields | {"decay": decay}, rates


def step_run(steps, peak, gamma, boundaries):
    values = [float(f"{peak * gamma**drops:.12g}") for drops in range(len(boundaries) + 1)]
    rates = np.array(values)[np.searchsorted(boundaries, steps, side="right")]
    return {"cls": "PiecewiseConstant", "boundaries": boundaries, "values": values}, rates


RUNS = [
    (cosine_run, {"peak": 3e-4, "warmup": 500, "final": 3e-5}),
    (trapezoid_run, {"peak": 3e-4, "warmup": 500, "final": 0, "decay": 2000}),
    (step_run, {"peak": 3e-4, "gamma": 0.1, "boundaries": [3000, 6000, 8000]}),
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(36))
def test_the_explanation_is_the_plan_that_the_run_had(seed):
    rng = np.random.default_rng(seed)
    run, planned = RUNS[seed % 3]
    changed = {
        name: OTHER_VALUES[name][rng.integers(len(OTHER_VALUES[name]))]
        for name in rng.permutation(list(planned))[: rng.integers(1, 4)].tolist()
    }
    every_step, steps = np.arange(LENGTH), np.arange(0, LENGTH, rng.choice([10, 50, 100]))
    fields = {"run": {"length": LENGTH}} | run(steps, **planned)[0]
    _, true_rates = run(every_step, **planned | changed)
    digits = rng.choice([4, 7, 17])
    log = Log(steps, np.array([float(f"{rate:.{digits}g}") for rate in true_rates[steps]]))

    plan = plan_of(**fields)
    found = audit(plan["learning_rate"], log, plan=plan).findings
    kinds = {finding["kind"] for finding in found}
    if kinds == {"field"}:
        explained = plan_of(found[-1]["overrides"], **fields)["learning_rate"](every_step)
    elif kinds == {"scale"} and len(found) == 1:
        explained = found[0]["factor"] * plan["learning_rate"](every_step)
    else:
        assert kinds == {"unexplained"}, (changed, found)
        explained = from_dict(found[0]["plan"]).Instantiate()["learning_rate"](every_step)
    # Between the rows too, which only the run's own numbers give.
    assert explained == pytest.approx(true_rates, rel=1e-9, abs=1e-15), (changed, found)
