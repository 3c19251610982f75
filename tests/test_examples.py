"""The scripts in examples/ learn, resume, and log what the plan says."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.adapters import drivers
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


def test_pretraining_on_two_shards_gives_the_weights_of_one_process(tmp_path):
    """`test_docs.py` runs the commands of docs/pretraining.md, except for this one."""
    torch = pytest.importorskip("torch")
    drivers.skip_without_muon("pytorch")
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    def train(steps, processes):
        folder = tmp_path / f"{steps}_on_{processes}"
        command = [sys.executable, "examples/pretrain.py", "examples/pretrain.yaml"]
        command += [f"--stop={steps}", f"--save={folder}", f"--init-method=file://{folder}.group"]
        shared = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        shared |= {"CUDA_VISIBLE_DEVICES": "", "WORLD_SIZE": str(processes)}
        started = [
            subprocess.Popen(command, cwd=ROOT, env=shared | {"RANK": str(rank)})
            for rank in range(processes)
        ]
        try:
            assert [process.wait(timeout=300) for process in started] == [0] * processes
        finally:
            for process in started:
                process.kill()
        dcp_to_torch_save(folder, tmp_path / "whole.pt")
        return torch.load(tmp_path / "whole.pt", weights_only=True)["model"]

    # The rate of step 0 is 0.
    initial, one, two = train(1, 1), train(12, 1), train(12, 2)
    for name in initial:
        # Muon iterates in bfloat16, which turns a gradient's last bit into a few percent.
        assert (two[name] - one[name]).norm() < 0.05 * (one[name] - initial[name]).norm(), name


def test_the_page_on_pretraining_shows_the_plan_that_it_runs():
    _, plan = (ROOT / "examples" / "pretrain.yaml").read_text().split("\n", 1)
    assert plan in (ROOT / "docs" / "pretraining.md").read_text()
