"""The scripts in examples/ learn, resume, and log what the plan says."""

import re
import subprocess
import sys

import numpy as np
import pytest

from tests.oracle import dev_factors
from tests.support import ROOT


@pytest.mark.parametrize("framework", ["keras", "jax", "torch"])
def test_an_example_resumes_as_if_it_had_never_stopped(framework, tmp_path, cli):
    pytest.importorskip("tensorflow" if framework == "keras" else framework)

    def train(*more):
        command = [sys.executable, "-m", f"examples.train_{framework}", "--out", tmp_path, *more]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr[-3000:]
        return [float(loss) for loss in re.findall(r"val_loss: (\S+)", done.stdout)]

    losses = train("--stop-after", "13") + train()
    assert len(losses) == 20
    assert losses[-1] < 0.2

    factors = [1, *dev_factors([(24 * (i + 1), x) for i, x in enumerate(losses)], 72, 0.01)]
    expected = [(t, 0.02 * min(1, t / 48) * factors[t // 24]) for t in range(480)]
    logged = np.loadtxt(tmp_path / "rates.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(logged, expected, rtol=1e-6)
    assert factors[19] < 1
    assert cli("audit", ROOT / "configs" / "digits.yaml", tmp_path / "rates.csv")[0] == 0
