"""The result of `infer` does not depend on the CPU's rounding errors."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from lingsched.analysis.inferring.fitting import denoise, first_min, truncated_svd
from tests.analysis.inferring.families import build, random_log, rounded_log

INFER_EACH = """
import json, sys
import numpy as np
import lingsched
from lingsched import analysis

for steps, rates in json.load(sys.stdin):
    result = analysis.inference(analysis.Log(np.array(steps), np.array(rates)))
    print(lingsched.to_dict(result.params), result.departure is None, result.left_open)
"""


def ill_conditioned_logs():
    """Logs that end early or are coarsely rounded, so that many plans fit each."""
    cosine = {"cls": "WarmupCosineDecay", "peak": 3e-4, "warmup": 2000, "final": 3e-5}
    steps = np.arange(0, 5000, 50)
    log = rounded_log(steps, build(cosine, 100_000)(steps), ".3g")
    yield log.steps.tolist(), log.rates.tolist()
    for name, seed, style, fraction in [
        ("line", 13, ".3g", 0.15),
        ("cosine", 13, ".5f", 0.1),
        ("bare cosine", 13, ".3g", 0.15),
        ("polynomial", 10, ".8f", 0.3),
        ("warmed restarts", 13, ".5f", 0.45),
        ("multiplied and held", 11, ".2g", 0.3),
        ("phases", 12, ".5f", 0.05),
    ]:
        _, _, log = random_log(name, seed, style)
        count = int(fraction * len(log.steps))
        yield log.steps[:count].tolist(), log.rates[:count].tolist()


@pytest.mark.slow
def test_every_blas_kernel_gives_the_same_result():
    logs = json.dumps(list(ill_conditioned_logs()))
    haswell, sandybridge, nehalem = (
        subprocess.check_output(
            [sys.executable, "-c", INFER_EACH],
            input=logs,
            env=os.environ | {"OPENBLAS_CORETYPE": cpu},
            text=True,
        ).splitlines()
        for cpu in ("Haswell", "Sandybridge", "Nehalem")
    )
    assert haswell == sandybridge == nehalem


def test_denoise_keeps_ten_digits_of_the_value_or_its_scale():
    assert denoise(1234.56789049) == 1234.56789
    assert denoise(1234.56789051) == 1234.567891
    assert denoise(1.23456e-11, scale=3e-4) == 1.23e-11
    assert str(denoise(-1e-20, scale=3e-4)) == "0.0"


def test_the_first_of_nearly_equal_values_wins():
    assert first_min(np.array([2, 1 + 9e-7, 1])) == 1
    assert first_min(np.array([2, 1 + 11e-7, 1])) == 2
    assert first_min(np.array([1e-20, 0]), atol=1e-9) == 0


def test_a_step_does_not_move_along_a_direction_that_affects_nothing():
    ones, noise = np.ones(4), 1e-15 * np.array([1, -1, 2, 0])
    u, s, vt = truncated_svd(np.column_stack([ones, ones + noise, noise[::-1]]))
    step = np.array([1, 2, 2, 3]) @ u / s @ vt
    np.testing.assert_allclose(step, [1, 1, 0], atol=1e-4)
