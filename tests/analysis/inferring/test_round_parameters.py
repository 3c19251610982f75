"""`infer` picks round parameters when the log allows a range."""

import numpy as np
import pytest

from lingsched import analysis
from tests.analysis.inferring.families import (
    config_of,
    csv_log,
    rounded_log,
)


def test_coarse_rows_get_the_decay_that_ends_with_the_log():
    steps = np.arange(50, 40_001, 50)
    rates = 1e-6 + (2e-4 - 1e-6) * (1 - (steps - 1) / 40_000) ** 0.9
    found = config_of(analysis.infer(rounded_log(steps, rates, ".5f")))
    assert (found["power"], found["limit"]) == (0.9, [40_000, 1e-6])


def test_an_unfinished_line_gets_an_end_that_is_round_in_both_numbers(tmp_path):
    steps = np.arange(10, 4500, 10)
    rates = np.minimum(1e-6 * steps, 5e-4 - 4.5e-4 * (steps - 500) / 9500)
    result = analysis.inference(csv_log(tmp_path, steps, rates, ".6e"))
    assert config_of(result.params)["phases"][1] == {"to": 5e-5, "until": 10_000}
    assert "the length and the floor are ambiguous" in " ".join(result.left_open)


@pytest.mark.parametrize("style", [".2e", ".6e"])
def test_an_unfinished_warmup_gets_a_round_peak(tmp_path, style):
    steps = np.arange(0, 572, 10)
    result = analysis.inference(csv_log(tmp_path, steps, 6e-4 * steps / 715, style))
    assert config_of(result.params)["limit"] == [715, 6e-4]
    assert "ends in the warm-up" in " ".join(result.left_open)
