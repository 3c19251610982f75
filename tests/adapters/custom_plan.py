"""A plan for a custom optimizer, and the rate, decay and gradient that it gives each weight."""

import numpy as np

from tests.adapters.drivers import plan_of
from tests.cases import line, spec

SHAPES = {"block0": (3, 2), "block1": (2, 3), "block1_bias": (3,), "head": (2, 2), "norm": (2,)}
START = {
    path: np.sin(1 + np.arange(np.prod(shape))).reshape(shape) for path, shape in SHAPES.items()
}


def custom_plan(**fields):
    rate = spec("Product", schedules=[line((0, 0.1), (10, 0)), spec("DevBased", window=1)])
    groups = [
        {"match": r"block(\d)", "layer_decay": 0.5, "lr_scale": 2},
        {"match": "head", "learning_rate": "head_rate", "weight_decay": 0.3},
        {"ndim": 1, "weight_decay": 0},
    ]
    shared = {"weight_decay": 0.1, "exclude": "bias", "clip_norm": 1, "accumulate": 2}
    section = {"name": "custom", **shared, "groups": groups, **fields}
    return plan_of(rate, section, head_rate=line((0, 0.01), (10, 0.11)))


def batches():
    numbers = np.random.default_rng(0)
    return [{path: numbers.normal(size=shape) for path, shape in SHAPES.items()} for _ in range(8)]


def updates_by_hand():
    """By path, a weight's decay, and its rate and gradient in each of the four updates."""
    rates = np.array([0.1, 0.09, 0.04, 0.035])
    recipes = {
        "block0": (0.1, rates),
        "block1": (0.1, 2 * rates),
        "block1_bias": (0.0, 2 * rates),
        "head": (0.3, [0.01, 0.02, 0.03, 0.04]),
        "norm": (0.0, rates),
    }
    gradients = []
    for first, second in zip(batches()[::2], batches()[1::2], strict=True):
        mean = {path: (first[path] + second[path]) / 2 for path in SHAPES}
        norm = np.sqrt(sum(np.sum(gradient**2) for gradient in mean.values()))
        gradients.append({path: gradient / max(1, norm) for path, gradient in mean.items()})
    return {
        path: (decay, [(float(rate), g[path]) for rate, g in zip(own, gradients, strict=True)])
        for path, (decay, own) in recipes.items()
    }


def train(driver, positions):
    """Trains on some of the `batches`. The second evaluation halves the rate."""
    for position in positions:
        if position in (2, 4):
            driver.observe(1.0)
        driver.step(batches()[position])
    return driver.weights()
