"""A plain NumPy training loop to hold optax's results against, and plans to train with."""

from dataclasses import dataclass

import numpy as np

from lingsched import Plan
from tests.cases import line
from tests.support import params

FALLING = line((0, 0.1), (100, 0))


def falling(step):
    return 0.1 * (1 - step / 100)


def plan(section, **schedules):
    """A plan with this optimizer section. Its rate is `FALLING`, unless schedules are given."""
    specs = schedules or {"learning_rate": FALLING}
    built = {name: params(spec) for name, spec in specs.items()}
    return Plan.Params().Set(schedules=built, optimizer=section).Instantiate()


def random_arrays(rng, shapes):
    return {path: rng.normal(size=shape).astype("float32") for path, shape in shapes.items()}


@dataclass
class Recipe:
    """How one weight is trained. `rate` and `momentum` are numbers, or functions of the `Loop`."""

    name: str
    rate: object
    decay: float = 0.0
    momentum: object = 0.0
    nesterov: bool = False
    trusts: bool = True


class Loop:
    """Trains in float64. `factor` is that of a DevBased whose window is 0."""

    def __init__(self, weights, recipes, clip_norm=None, accumulate=1):
        self.weights = {path: np.array(weight, float) for path, weight in weights.items()}
        self.recipes = recipes
        self.clip_norm = clip_norm
        self.accumulate = accumulate
        self.means = dict.fromkeys(weights, 0.0)
        self.variances = dict.fromkeys(weights, 0.0)
        self.batches = []
        self.step = 0
        self.factor = 1.0
        self.last_evaluated = -1

    def evaluate(self):
        if self.step > self.last_evaluated:
            self.factor = max(self.factor * 0.5, 0.01)
            self.last_evaluated = self.step

    def batch(self, gradients):
        self.batches.append(gradients)
        if len(self.batches) < self.accumulate:
            return
        mean = {
            path: np.mean([batch[path] for batch in self.batches], axis=0, dtype=float)
            for path in self.weights
        }
        norm = np.sqrt(sum(np.sum(gradient**2) for gradient in mean.values()))
        shrink = min(1, self.clip_norm / norm) if self.clip_norm else 1
        for path, gradient in mean.items():
            self.weights[path] = self.weights[path] - self._change(path, gradient * shrink)
        self.batches = []
        self.step += 1

    def _change(self, path, gradient):
        recipe = self.recipes[path]
        weight = self.weights[path]
        rate = self._now(recipe.rate)
        momentum = self._now(recipe.momentum)
        if recipe.name == "sgd":
            self.means[path] = momentum * self.means[path] + gradient + recipe.decay * weight
            return rate * self.means[path]
        if recipe.name == "lars":
            size = np.linalg.norm(weight)
            ratio = 0.001 * size / (np.linalg.norm(gradient) + recipe.decay * size)
            step = rate * (ratio if recipe.trusts else 1) * (gradient + recipe.decay * weight)
            self.means[path] = momentum * self.means[path] + step
            return self.means[path]
        if recipe.name == "muon":
            direction = momentum * self.means[path] + (1 - momentum) * gradient
            self.means[path] = direction
            if recipe.nesterov:
                direction = (1 - momentum) * gradient + momentum * direction
            fan_in, fan_out = weight.shape
            shape_scale = np.sqrt(max(1, fan_out / fan_in))
            return rate * (shape_scale * orthogonalised(direction) + recipe.decay * weight)
        self.means[path] = 0.9 * self.means[path] + 0.1 * gradient
        self.variances[path] = 0.999 * self.variances[path] + 0.001 * gradient**2
        mean = self.means[path] / (1 - 0.9 ** (self.step + 1))
        variance = self.variances[path] / (1 - 0.999 ** (self.step + 1))
        epsilon = {"adamw": 1e-8, "lamb": 1e-6}[recipe.name]
        direction = mean / (np.sqrt(variance) + epsilon) + recipe.decay * weight
        if recipe.name == "lamb" and recipe.trusts:
            rate = rate * np.linalg.norm(weight) / np.linalg.norm(direction)
        return rate * direction

    def _now(self, value):
        return value(self) if callable(value) else value


def orthogonalised(matrix):
    """Five Newton-Schulz steps, which act on each singular value alone."""
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left @ np.diag(values) @ right


def assert_moved_alike(start, actual, expected):
    """Compares the changes of the weights, since a weight's own size would hide a wrong rate."""
    for path, weight in start.items():
        error = np.linalg.norm(np.asarray(actual[path], float) - expected[path])
        assert error <= 1e-4 * np.linalg.norm(expected[path] - weight), path
