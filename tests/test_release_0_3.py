"""What release 0.3.0 was the first to store opens in every later one. See `data/README.md`.

`python -m tests.test_release_0_3 FOLDER` wrote the files, once.
"""

import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import lingsched
from lingsched import ConfigError, analysis
from tests.adapters import drivers
from tests.support import DATA

STORED = DATA / "release_0_3"

# Step t has the rate (8 - t) / 8, until the plan is edited to twice that at step 3.
LINE = {"cls": "Linear", "start": [0, 1], "limit": ["100%", 0]}
EDITED_AT, SAVED_AT, LENGTH = 3, 5, 8
PLAN = {
    "run": {"length": LENGTH},
    "schedules": {"learning_rate": LINE},
    "optimizer": {
        "name": "sgd",
        "momentum": 0.5,
        "groups": [{"ndim": 2, "lr_scale": 0.25}, {"match": "absent", "optional": True}],
    },
}
EDIT = ["schedules.learning_rate.start=[0, 2]"]
CUSTOM = PLAN | {"optimizer": PLAN["optimizer"] | {"name": "custom"}, "unconverted": ["a reason"]}
WEIGHTS = {"w": [0.0], "matrix": [[0.0]]}
GRADIENTS = {"w": [1.0], "matrix": [[1.0]]}
CHECKPOINTS = {"keras": "keras", "optax": "optax.pickle", "pytorch": "pytorch.pt"}

RECORDED_PROGRAM = """
import torch
a, b, c = (torch.ones(1, requires_grad=True) for _ in range(3))
first = torch.optim.AdamW([{"params": [a]}, {"params": [b]}], weight_decay=0.1)
second = torch.optim.SGD([c], lr=0.5, momentum=0.9)
for step in range(8):
    first.param_groups[0]["lr"], first.param_groups[1]["lr"] = (8 - step) / 8, (8 - step) / 32
    (a + b + c).backward()
    first.step()
    second.step()
"""


def plan(*overrides):
    return lingsched.load(STORED / "plan.yaml", overrides).Instantiate()


def train(driver, steps):
    for _ in range(steps):
        driver.step(GRADIENTS)
    return driver


def moved(rates):
    """How far SGD with a momentum of 0.5 moves a weight whose gradient is always 1."""
    return sum(rate * (2 - 0.5**step) for step, rate in enumerate(rates))


def new_trainer(folder, params):
    from tests.adapters import hf_trainer

    saving = {"save_strategy": "steps", "save_steps": 1, "eval_strategy": "no"}
    params = params.Copy().Set(optimizer={"name": "sgd", "clip_norm": 0})
    return hf_trainer.new_trainer(folder, params, max_steps=LENGTH, **saving)


def write_objects(folder):
    driver = train(drivers.Torch(plan(), WEIGHTS), SAVED_AT)
    parts = driver._weights, driver.optimizer, driver.scheduler
    driver.torch.save(parts, folder / "pytorch_objects.pt")


def write(folder):
    params = lingsched.from_dict(PLAN)
    lingsched.save(params, folder / "plan.yaml")
    custom = lingsched.from_dict(CUSTOM)
    lingsched.save(custom, folder / "custom.yaml")
    (folder / "custom.txt").write_text(custom.ToText())
    (folder / "custom.pickle").write_bytes(pickle.dumps(custom.Instantiate()))
    for name, file in CHECKPOINTS.items():
        train(drivers.DRIVERS[name](plan(), WEIGHTS), SAVED_AT).save(folder / file)
    write_objects(folder)

    with tempfile.TemporaryDirectory() as scratch:
        train(drivers.Torch(plan(), WEIGHTS), EDITED_AT).save(f"{scratch}/first.pt")
        edited = drivers.Torch(plan(*EDIT), WEIGHTS)
        edited.load(f"{scratch}/first.pt")
        train(edited, SAVED_AT - EDITED_AT).save(folder / "pytorch_edited.pt")

        new_trainer(scratch, params)[0].train()
        new_trainer(scratch, plan(*EDIT).params)[0].train(f"{scratch}/checkpoint-{EDITED_AT}")
        unneeded = shutil.ignore_patterns("rng_state*", "training_args.bin")
        shutil.copytree(f"{scratch}/checkpoint-{SAVED_AT}", folder / "trainer", ignore=unneeded)

    record = [sys.executable, "-m", "lingsched", "record", "-o", folder / "record.jsonl", "--"]
    subprocess.run([*record, sys.executable, "-c", RECORDED_PROGRAM], check=True)


@pytest.mark.parametrize("name", ["custom.yaml", "custom.txt", "custom.pickle"])
def test_a_plan(name):
    if name == "custom.pickle":
        found = pickle.loads((STORED / name).read_bytes())
    else:
        found = lingsched.load(STORED / name).Instantiate()
    assert (found.optimizer.name, list(found.params.unconverted)) == ("custom", ["a reason"])
    assigned = found.optimizer.assign(WEIGHTS, shapes=map(np.shape, WEIGHTS.values()))
    assert [weight.lr_scale for weight in assigned] == [1, 0.25]


@pytest.mark.parametrize(("framework", "file"), CHECKPOINTS.items())
def test_a_checkpoint_resumes_with_its_momentum(framework, file):
    resumed = drivers.DRIVERS[framework](plan(), WEIGHTS)
    resumed.load(STORED / file)
    weights = train(resumed, LENGTH - SAVED_AT).weights()
    distance = moved((8 - step) / 8 for step in range(LENGTH))
    assert [weights["w"].item(), weights["matrix"].item()] == pytest.approx(
        [-distance, -distance / 4]
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_optimizer_and_a_scheduler_that_were_pickled_whole(torch):
    weights, optimizer, scheduler = torch.load(STORED / "pytorch_objects.pt", weights_only=False)
    for _ in range(LENGTH - SAVED_AT):
        optimizer.zero_grad()
        sum(weight.sum() for weight in weights.values()).backward()
        optimizer.step()
        scheduler.step()
    distance = moved((8 - step) / 8 for step in range(LENGTH))
    assert [each.item() for each in weights.values()] == pytest.approx([-distance, -distance / 4])


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_pytorch_checkpoint_knows_its_plan():
    resumed = drivers.Torch(plan(*EDIT), WEIGHTS)
    resumed.load(STORED / "pytorch_edited.pt")
    rates = [(8 - step) / (8 if step < EDITED_AT else 4) for step in range(LENGTH)]
    assert train(resumed, LENGTH - SAVED_AT).weights()["w"] == pytest.approx(-moved(rates))

    longer = drivers.Torch(plan("run.length=16"), WEIGHTS)
    with pytest.raises(ConfigError, match="lingsched branch"):
        longer.load(STORED / "pytorch.pt")


def test_a_trainers_checkpoint_is_audited_against_both_of_its_plans(cli):
    code, out, _ = cli("audit", STORED / "trainer")
    assert (code, "matches" in out) == (0, True)


def test_a_trainers_checkpoint_resumes(tmp_path):
    pytest.importorskip("transformers")
    trainer, moves = new_trainer(tmp_path, plan(*EDIT).params)
    trainer.train(resume_from_checkpoint=str(STORED / "trainer"))
    assert moves.head == pytest.approx([3 / 4, 2 / 4, 1 / 4])


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (None, [(8 - step) / 8 for step in range(8)]),
        ("learning_rate/group1", [(8 - step) / 32 for step in range(8)]),
        ("learning_rate/optimizer1", [0.5] * 8),
        ("weight_decay", [0.1] * 8),
        ("momentum/optimizer1", [0.9] * 8),
    ],
)
def test_a_record(column, values):
    log = analysis.read_log(STORED / "record.jsonl", rate_column=column)
    assert (list(log.steps), list(log.rates)) == (list(range(8)), values)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
