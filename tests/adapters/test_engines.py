"""Real DeepSpeed and FSDP2, on two processes, give the weights of one plain loop or refuse."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from lingsched.adapters import versions
from tests.support import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

REFUSALS = {
    "straight-unclipped": "gradient_clipping is 1. Call lingsched.adapters.deepspeed.initialize",
    "straight-scheduler": 'its own "scheduler"',
    "lamb": "LAMB needs each whole weight, which DeepSpeed flattens",
    "lars": "LARS needs each whole weight",
    "muon": "Muon needs each whole weight",
    "adafactor": "Adafactor needs each whole weight",
    "scheduler": 'its own "scheduler"',
    "batch": "an update of 16 examples, but the trainer has 8",
    "accumulate": "an update of 4 batches, but the trainer has 2",
    "trainer-optimizer": 'its own "optimizer"',
    "lightning-scheduler": 'its own "scheduler"',
    "overflow-0": "unscales float16 gradients",
    "pipeline-0": "clips a float32 pipeline",
    "lightning-uneven": "Set limit_train_batches=22",
}
# The schedule's step, and after an overflow Adam's own count too.
STEPS = {"bfloat16-0": [1, 1], "overflow-2": [3, 3], "overflow-3": [3, 3], "own-optimizer": 12}


def outcomes_of_both_processes(folder):
    logs = [folder / f"log-{rank}.txt" for rank in "01"]
    workers = []
    for rank, log in enumerate(logs):
        with log.open("w") as file:
            command = [sys.executable, "-m", "tests.adapters.engines", str(rank), str(folder)]
            workers.append(subprocess.Popen(command, cwd=ROOT, stdout=file, stderr=file))
    try:
        codes = [worker.wait(timeout=900) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()  # One would wait for ever if the other had failed.
    assert codes == [0, 0], [log.read_text()[-3000:] for log in logs]
    return [json.loads((folder / f"outcomes-{rank}.json").read_text()) for rank in "01"]


# One test, since starting the processes takes longer than a dozen cases do.
def test_every_engine_and_trainer(torch, tmp_path):
    for package in ("accelerate", "lightning", "transformers"):
        pytest.importorskip(package)
    if not Path(sys.prefix, "tools", "deepspeed").exists():
        pytest.skip("DeepSpeed is not where `make test` installs it")
    from tests.adapters.engines import OTHERS, RIGHT

    assert OTHERS.keys() == REFUSALS.keys() | STEPS.keys()
    # In PyTorch 2.6, FSDP2 needs a GPU, and there is no Muon.
    has_fsdp2 = hasattr(torch.cpu.Stream, "record_event")
    right = [name for name in RIGHT if has_fsdp2 or "fsdp2" not in name]
    refusals = REFUSALS if hasattr(torch.optim, "Muon") else REFUSALS | {"muon": "Upgrade it"}
    for outcomes in outcomes_of_both_processes(tmp_path):
        wrong = {
            name: outcomes[name]
            for name in right
            if isinstance(outcomes[name], str) or not outcomes[name] < 1e-5
        }
        assert wrong == {}
        assert {name: outcomes[name] for name in STEPS} == STEPS
        for name, cause in refusals.items():
            assert outcomes[name].startswith("refused: "), outcomes[name]
            assert cause in outcomes[name]


def test_the_extras_declare_the_versions_that_the_adapters_require():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for name in ("accelerate", "deepspeed", "lightning", "transformers"):
        assert f"{name}>={versions.OLDEST[name]}" in project["optional-dependencies"][name]
