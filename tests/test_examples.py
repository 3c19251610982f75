"""The scripts in examples/ learn, resume, and log what the plan says."""

import re
import subprocess
import sys

import numpy as np
import pytest

from tests.oracle import dev_factors
from tests.support import CONFIGS, ROOT

# What configs/digits.yaml says.
EPOCHS = 20
EPOCH_STEPS = 24
PEAK = 0.02
WARMUP_STEPS = 2 * EPOCH_STEPS
WINDOW_STEPS = 3 * EPOCH_STEPS
TOLERANCE = 0.01


@pytest.mark.parametrize("framework", ["keras", "jax", "torch"])
def test_an_example_resumes_as_if_it_had_never_stopped(framework, tmp_path, cli):
    pytest.importorskip("tensorflow" if framework == "keras" else framework)

    def train(*flags):
        """Runs the script, and gives the dev loss of each epoch that it trained."""
        command = [sys.executable, "-m", f"examples.train_{framework}", "--out", tmp_path, *flags]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr[-3000:]
        return [float(loss) for loss in re.findall(r"val_loss: (\S+)", done.stdout)]

    losses = train("--stop-after", "13") + train()
    assert len(losses) == EPOCHS
    assert losses[-1] < 0.2

    # The first epoch has a factor of 1, and each later one that after the epoch before it.
    evaluations = [(epoch * EPOCH_STEPS, loss) for epoch, loss in enumerate(losses, start=1)]
    factors = [1, *dev_factors(evaluations, WINDOW_STEPS, TOLERANCE)]
    assert factors[EPOCHS - 1] < 1
    expected = [
        (step, PEAK * min(1, step / WARMUP_STEPS) * factors[step // EPOCH_STEPS])
        for step in range(EPOCHS * EPOCH_STEPS)
    ]
    logged = np.loadtxt(tmp_path / "rates.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(logged, expected, rtol=1e-6)

    code, out, _ = cli("audit", CONFIGS / "digits.yaml", tmp_path / "rates.csv")
    assert code == 0, out
