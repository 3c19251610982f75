"""Whatever happens to PyTorch's optimizer between updates, it ends on a plain loop's weights."""

import copy
import math
import pickle
import random
import warnings

import numpy as np
import pytest

import lingsched
from tests.adapters.drivers import plan_of
from tests.adapters.torch_support import (
    NO_WARNINGS,
    adapter,
    load_distributed,
    reloaded,
    save_distributed,
    torch,
)
from tests.cases import line, spec

pytestmark = NO_WARNINGS

MOST_NORM = 2
START = [1.0, -2.0, 0.5]
# Each evaluation at a new step halves the rate.
RATE = spec("Product", schedules=[line((0, 0.2), (50, 0)), spec("DevBased", window=0)])
DECAY = line((0, 0.1), (50, 0.6))
MOMENTUM = {"momentum": 0.5}

# A section, and the rule and the scale that it gives to the weights named `special`.
CASES = {
    "sgd": ({"name": "sgd", **MOMENTUM}, "sgd", 1),
    "adamw": ({"name": "adamw"}, "adamw", 1),
    "lamb": ({"name": "lamb"}, "lamb", 1),
    "scaled": ({"name": "adamw", "groups": [{"match": "special", "lr_scale": 3}]}, "adamw", 3),
    "mixed": (
        {"name": "sgd", **MOMENTUM, "groups": [{"match": "special", "name": "lamb"}]},
        "lamb",
        1,
    ),
}


class Reference:
    """The plan, in NumPy."""

    def __init__(self, case):
        self.section, self.special_rule, self.special_scale = CASES[case]
        self.weights = {}
        self.memory = {}
        self.step = 0
        self.evaluated = set()

    def add(self, name):
        self.weights[name] = np.array(START)
        self.memory[name] = (0, 0, 0)

    def update(self, gradients):
        norm = math.sqrt(sum((g**2).sum() for g in gradients.values()))
        for name, gradient in gradients.items():
            self.update_one(name, gradient * min(1, MOST_NORM / norm))
        self.step += 1

    def update_one(self, name, g):
        w = self.weights[name]
        is_special = "special" in name
        is_excluded = "bias" in name
        rule = self.special_rule if is_special else self.section["name"]
        rate = 0.2 * (1 - self.step / 50) * 0.5 ** len(self.evaluated)
        rate *= self.special_scale if is_special else 1
        decay = 0 if is_excluded else 0.1 + self.step / 100
        count, mean, square = self.memory[name]
        count += 1
        if rule == "sgd":
            direction = mean = 0.5 * mean + g + decay * w
        else:
            mean = 0.9 * mean + 0.1 * g
            square = 0.999 * square + 0.001 * g**2
            root = np.sqrt(square / (1 - 0.999**count)) + (1e-6 if rule == "lamb" else 1e-8)
            direction = mean / (1 - 0.9**count) / root + decay * w
        if rule == "lamb" and not is_excluded:
            direction = direction * np.linalg.norm(w) / np.linalg.norm(direction)
        self.weights[name] = w - rate * direction
        self.memory[name] = (count, mean, square)


class Training:
    """The plan in PyTorch. Its public methods that take no arguments are a run's events."""

    def __init__(self, case, stepping, fused, folder):
        self.section = CASES[case][0] | {"clip_norm": MOST_NORM, "exclude": "bias"}
        self.options = {"stepping": stepping} | ({"fused": True} if fused else {})
        self.is_manual = stepping == "manual"
        self.folder = folder
        self.saves = 0
        self.first = ["kernel", "bias", "special"]
        self.added = []
        self.scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        self._start()

    def _start(self):
        """As a new process would."""
        plan = plan_of(RATE, self.section, weight_decay=DECAY)
        weights = {name: torch.nn.Parameter(torch.tensor(START)) for name in self.first}
        self.optimizer, self.scheduler = adapter.optimizer(plan, weights, **self.options)
        for name in self.added:
            self._add_group(name)

    def _add_group(self, name):
        self.optimizer.add_param_group(
            {"params": [(name, torch.nn.Parameter(torch.tensor(START)))]}
        )

    @property
    def weights(self):
        return {
            name: weight
            for group in self.optimizer.param_groups
            for name, weight in zip(group["param_names"], group["params"], strict=True)
        }

    def add(self, name):
        self.added.append(name)
        self._add_group(name)

    def update(self, gradients):
        loss = sum((w * torch.tensor(gradients[name])).sum() for name, w in self.weights.items())
        self.scaler.scale(loss.float()).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def deepcopy(self):
        self.optimizer, self.scheduler = copy.deepcopy((self.optimizer, self.scheduler))

    def pickle(self):
        self.optimizer, self.scheduler = pickle.loads(
            pickle.dumps((self.optimizer, self.scheduler))
        )

    def optimizer_first(self):
        self._reload(["optimizer", "scheduler"])

    def scheduler_first(self):
        self._reload(["scheduler", "optimizer"])

    def least_state(self):
        self._reload(["optimizer", "scheduler"] if self.is_manual else ["optimizer"])

    def _reload(self, parts):
        weights = self.weights
        saved = reloaded({part: getattr(self, part).state_dict() for part in parts})
        self._start()
        for name, weight in self.weights.items():
            weight.data.copy_(weights[name])
        for part in parts:
            getattr(self, part).load_state_dict(saved[part])

    def distributed(self, flatten=False):
        # PyTorch makes state only for an optimizer that has none, so it cannot save one in which
        # some weights have it and others do not.
        if 0 < len(self.optimizer.state) < len(self.weights):
            return
        self.saves += 1
        folder = self.folder / str(self.saves)
        save_distributed(
            self.optimizer, folder, flatten, self.scheduler if self.is_manual else None
        )
        self._start()
        load_distributed(
            self.optimizer, folder, flatten, self.scheduler if self.is_manual else None
        )

    def flattened(self):
        self.distributed(flatten=True)


ROUTES = [
    "deepcopy",
    "pickle",
    "optimizer_first",
    "scheduler_first",
    "least_state",
    "distributed",
    "flattened",
]
EVENTS = [*["update"] * 8, "overflow", "overflow", "evaluation", "add", *ROUTES]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("stepping", [None, "manual", "auto"])
@pytest.mark.parametrize("case", CASES)
def test_any_sequence_ends_on_the_plain_loops_weights(tmp_path, case, stepping, seed):
    choices = random.Random(f"{case} {stepping} {seed}")
    numbers = np.random.default_rng(seed)
    ours = Training(case, stepping, fused=case != "lamb" and seed % 2, folder=tmp_path)
    reference = Reference(case)
    for name in ours.first:
        reference.add(name)

    events = [*choices.choices(EVENTS, k=30), "update"]
    for index, event in enumerate(events):
        gradients = {name: numbers.normal(size=3) for name in reference.weights}
        if event == "update":
            ours.update(gradients)
            reference.update(gradients)
            for _ in range(
                1 if ours.is_manual else choices.choice([0, 1, 3] if stepping else [1, 3])
            ):
                ours.scheduler.step()
        elif event == "overflow":
            ours.update(gradients | {"bias": np.full(3, np.inf)})
        elif event == "evaluation":
            ours.scheduler.observe(1.0)
            reference.evaluated.add(reference.step)
        elif event == "add":
            name = f"{choices.choice(ours.first)}_{index}"
            ours.add(name)
            reference.add(name)
        else:
            getattr(ours, event)()
    for name, weight in ours.weights.items():
        expected = reference.weights[name]
        np.testing.assert_allclose(
            weight.detach(), expected, rtol=0, atol=1e-5, err_msg=str(events)
        )


def editable_plan(peak, length, momentum):
    rate = {"cls": "Linear", "start": [0, peak], "limit": ["100%", 0]}
    config = {"run": {"length": length}, "schedules": {"learning_rate": rate}}
    return lingsched.from_dict(config | {"optimizer": {"name": "sgd", "momentum": momentum}})


@pytest.mark.parametrize("seed", range(60))
def test_default_arguments_give_a_plain_loops_weights_or_the_specified_error(seed):
    """The loop misses and repeats calls, skips updates, rolls back, and resumes with edits."""
    choices = random.Random(seed)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)

    def start(settings, value):
        weight = torch.nn.Parameter(torch.tensor(value))
        return weight, *adapter.optimizer(editable_plan(**settings).Instantiate(), {"w": weight})

    def train(gradient):
        scaler.scale((weight * torch.tensor(gradient).float()).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    settings = {"peak": 0.2, "length": 100, "momentum": 0.5}
    weight, optimizer, scheduler = start(settings, START)
    # The plain loop's state. `trained` has the settings of its last update.
    step, expected, velocity, trained = 0, np.array(START), np.zeros(3), settings
    updates_since_call = 0
    checkpoints = []
    for event in choices.choices(["update", "skip", "call", "save", "load"], [9, 2, 3, 2, 2], k=60):
        if event == "update":
            gradient = np.array([choices.gauss(0, 1) for _ in range(3)])
            train(gradient)
            velocity = settings["momentum"] * velocity + gradient
            expected = expected - settings["peak"] * (1 - step / settings["length"]) * velocity
            step, trained = step + 1, settings
            updates_since_call += 1
        elif event == "skip":
            train(np.full(3, np.inf))
        elif event == "call" and updates_since_call >= 5:
            with pytest.raises(lingsched.ConfigError, match='stepping="manual"'):
                scheduler.step()
        elif event == "call":
            scheduler.step()
            updates_since_call = 0
        elif event == "save":
            states = reloaded([optimizer.state_dict(), scheduler.state_dict()])
            checkpoints.append((states, weight.tolist(), step, expected, velocity, trained))
        elif checkpoints:
            states, values, *saved = choices.choice(checkpoints)
            saved_step, _, _, saved_settings = saved
            edit = choices.choice([{}, {}, {"peak": 0.1}, {"momentum": 0.25}, {"length": 200}])
            edited = saved_settings | edit
            new = start(edited, values)
            order = choices.choice([[0], [0, 1], [1, 0]])
            # Step 0 has the peak, whatever the length is.
            if edited["length"] != saved_settings["length"] and saved_step > 1:
                with pytest.raises(lingsched.ConfigError, match="lingsched branch"):
                    new[1 + order[0]].load_state_dict(states[order[0]])
                continue
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                for index in order:
                    new[1 + index].load_state_dict(copy.deepcopy(states[index]))
            if saved_step > 0:
                is_edit = edited != saved_settings and "length" not in edit
                assert len(caught) == is_edit, [str(warning.message) for warning in caught]
            weight, optimizer, scheduler = new
            step, expected, velocity, trained = saved
            settings, updates_since_call = edited, 0
        assert scheduler.last_epoch == step
        np.testing.assert_allclose(weight.detach(), expected, rtol=0, atol=1e-5)
