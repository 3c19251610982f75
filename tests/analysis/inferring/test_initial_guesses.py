"""`infer` finds a decay of which the log shows only the start."""

import numpy as np

from lingsched import Run, analysis
from tests.analysis.inferring.families import (
    COSINE,
    config_of,
    cosine_decay,
    csv_log,
    rounded_log,
    warmup_cosine,
)


def test_the_first_5_percent_of_a_cosine_at_4_digits():
    steps = np.arange(1, 50)
    rates = np.minimum(1.5e-4 * steps / 8, cosine_decay((steps - 8) / 792, 1.5e-4, 1e-5))
    result = analysis.inference(rounded_log(steps, rates, ".4g"))
    assert result.departure is None
    assert (config_of(result.params)["cls"], config_of(result.params)["warmup"]) == (
        COSINE["cls"],
        8,
    )
    assert "the length" in " ".join(result.left_open)


def test_the_first_third_of_a_cosine_after_a_plateau():
    steps = np.arange(4200)
    rates = np.minimum(4e-3 * steps / 1000, cosine_decay((steps - 3150) / 3150, 4e-3, 2e-4))
    plan = analysis.infer(rounded_log(steps, rates, ".5g"))
    assert (plan.run.length, config_of(plan)["decay"], config_of(plan)["final"]) == (
        6300,
        3150,
        2e-4,
    )


def test_an_early_cosine_of_a_known_length(tmp_path):
    steps = np.arange(0, 20_000, 50)
    log = csv_log(tmp_path, steps, warmup_cosine(steps, 3e-4, 2000, 100_000), ".4e")
    found = config_of(analysis.infer(log, Run(length=100_000)))
    assert found == {"cls": "WarmupCosineDecay", "peak": 3e-4, "warmup": 2000, "final": 3e-5}


def test_an_early_polynomial(tmp_path):
    steps = np.arange(0, 3120, 20)
    rates = np.minimum(1e-7 * steps, 2.5e-6 + 2.25e-5 * (1 - (steps - 250) / 7563) ** 2)
    _, fall = config_of(analysis.infer(csv_log(tmp_path, steps, rates, ".3e")))["phases"]
    assert (fall["power"], fall["to"]) == (2, 2.5e-6)
