"""What release 0.2.0 was the first to store opens in every later one. See `data/README.md`.

`python -m tests.test_release_0_2 FOLDER` wrote the files, once.
"""

import pickle
import pkgutil
import sys
from pathlib import Path

import numpy as np
import pytest

import lingsched
from tests.adapters import drivers
from tests.support import DATA, recorded

STORED = DATA / "release_0_2"

LINE = {"cls": "Linear", "start": [0, 0], "limit": ["50%", 1]}
PLAN = {
    "run": {"length": 9, "batch_size": [{"size": 4, "until": 4}, {"size": 8}]},
    "schedules": {
        "learning_rate": {
            "cls": "Branch",
            "schedule": {"cls": "Product", "schedules": [LINE, {"cls": "DevBased", "window": 2}]},
            "original_run": {"length": 16, "batch_size": 4},
            "at": 4,
            "phases": [{"to": 0}],
        },
        "slow": {"cls": "Branch", "schedule": LINE, "original_length": 16, "at": 2, "delay": 3},
        "held": {"cls": "Held", "schedule": LINE, "every": 3},
        "paced": {"cls": "Paced", "schedule": LINE, "unit": "examples"},
        "spliced": {"cls": "Spliced", "boundaries": [3], "schedules": [{"cls": "Constant"}, LINE]},
        "log": {"cls": "Logarithmic", "start": [1, 0], "limit": [16, 1]},
    },
    "roles": {"held": "probability"},
    "optimizer": {
        "name": "sgd",
        "groups": [
            {"match": "matrix", "name": "muon", "learning_rate": "slow"},
            {"match": r"layer(\d)", "name": "adamw", "lr_scale": 0.1, "layer_decay": 0.5},
        ],
    },
}
WEIGHTS = {"w": [0.0], "matrix": [[1.0, 2.0], [3.0, 4.0]], "layer0": [1.0], "layer1": [1.0]}

# At the steps 2, 4 and 8. The line ends at step 8 in the original run, at step 5 in this one, and
# at 28 of this one's 56 examples.
VALUES = {
    "learning_rate": [2 / 8, 4 / 8, 4 / 8 / 5],
    "slow": [2 / 8, 2 / 8, 5 / 8],
    "held": [0, 3 / 5, 1],
    "paced": [8 / 28, 16 / 28, 1],
    "spliced": [1, 4 / 5, 1],
    "log": [1 / 4, 2 / 4, 3 / 4],
}
SAVED_AT = 5
# The loss never improves, so the factor halves at step 4, and again at step 6.
METRICS = {2: 1.0, 4: 1.0, 6: 1.0}
RATES_AFTER = [0.4 / 2, 0.3 / 4, 0.2 / 4]
CHECKPOINTS = {"keras": "keras", "optax": "optax.pickle", "pytorch": "pytorch.pt"}


def train(driver, steps):
    """Gives the rate of each update, from how far it moves `w`."""
    rates = []
    for step in steps:
        if step in METRICS:
            driver.observe(METRICS[step])
        random = np.random.default_rng(step)
        gradients = {name: random.normal(size=np.shape(w)) for name, w in WEIGHTS.items()}
        before = driver.weights()["w"]
        driver.step(gradients | {"w": [1.0]})
        rates.append((before - driver.weights()["w"]).item())
    return rates


class Auto(drivers.Torch):
    """With `stepping="auto"`, as under the trainers, the optimizer's own state has everything."""

    def __init__(self, plan, weights):
        super().__init__(plan, weights)
        from lingsched.adapters.torch import optimizer

        self.optimizer, self.scheduler = optimizer(plan, self._weights.items(), stepping="auto")
        self._step = self.optimizer.step

    def save(self, path):
        self.torch.save((self._weights, self.optimizer.state_dict()), path)

    def load(self, path):
        weights, optimizer = self.torch.load(path, weights_only=True)
        for name, w in self._weights.items():
            w.data.copy_(weights[name])
        self.optimizer.load_state_dict(optimizer)


DRIVERS = {file: drivers.DRIVERS[name] for name, file in CHECKPOINTS.items()}
DRIVERS["pytorch_auto.pt"] = Auto


def write(folder):
    params = lingsched.from_dict(PLAN)
    lingsched.save(params, folder / "plan.yaml")
    (folder / "plan.txt").write_text(params.ToText())
    (folder / "plan.pickle").write_bytes(pickle.dumps(params.Instantiate()))
    for file, driver_class in DRIVERS.items():
        driver = driver_class(params.Instantiate(), WEIGHTS)
        train(driver, range(SAVED_AT))
        driver.save(folder / file)


@pytest.mark.parametrize("name", ["plan.yaml", "plan.txt", "plan.pickle"])
def test_a_plan(name):
    if name == "plan.pickle":
        plan = pickle.loads((STORED / name).read_bytes())
    else:
        plan = lingsched.load(STORED / name).Instantiate()
    for schedule, values in VALUES.items():
        assert plan[schedule]([2, 4, 8]).tolist() == pytest.approx(values), schedule
    assert plan.params.roles == {"held": "probability"}
    assigned = plan.optimizer.assign(WEIGHTS)
    assert [weight.settings.name for weight in assigned] == ["sgd", "muon", "adamw", "adamw"]
    assert [weight.lr_scale for weight in assigned] == pytest.approx([1, 1, 0.05, 0.1])


@pytest.mark.parametrize("file", DRIVERS)
def test_a_checkpoint_with_groups_resumes(file):
    drivers.skip_without_muon(file)

    def fresh():
        return DRIVERS[file](lingsched.load(STORED / "plan.yaml").Instantiate(), WEIGHTS)

    resumed = fresh()
    resumed.load(STORED / file)
    assert train(resumed, range(SAVED_AT, 8)) == pytest.approx(RATES_AFTER, rel=1e-5)
    unbroken = fresh()
    train(unbroken, range(8))
    for name, weight in unbroken.weights().items():
        # Muon works in bfloat16, whose rounding differs from one processor to another.
        np.testing.assert_allclose(
            resumed.weights()[name], weight, atol=0.02 if name == "matrix" else 1e-5
        )


@pytest.mark.parametrize(("name", "defaults"), recorded("release_0_2/defaults.json").items())
def test_the_defaults_that_a_saved_config_omits_have_not_changed(name, defaults):
    params = pkgutil.resolve_name(name)()
    assert {field: repr(params.Get(field)) for field in defaults} == defaults


if __name__ == "__main__":
    write(Path(sys.argv[1]))
