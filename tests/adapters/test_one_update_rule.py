"""Each optimizer name has one update rule, in Keras, optax and PyTorch."""

import random

import numpy as np
import pytest

from tests.adapters.drivers import DRIVERS, plan_of, skip_without_muon
from tests.cases import constant, line, spec

NAMES = ["sgd", "adam", "adamw", "adadelta", "rmsprop", "lars", "lamb"]
SHAPES = {"embed": (4, 3), "block0": (3, 3), "block1": (3, 2), "block1_bias": (3,), "head": (2, 3)}
UPDATES = 12


def random_settings(name, chance):
    """The fields of one optimizer."""
    fields = {"name": name}
    if name in ("sgd", "rmsprop", "lars"):
        fields["momentum"] = chance.choice([0, 0.5, 0.9, 0.9])
    if name in ("sgd", "lars"):
        fields["nesterov"] = fields["momentum"] > 0 and chance.random() < 0.5
    if name in ("adam", "adamw", "lamb"):
        fields |= {"beta1": chance.choice([0.5, 0.9]), "beta2": chance.choice([0.95, 0.999])}
    if name in ("adadelta", "rmsprop"):
        fields["rho"] = chance.choice([0.9, 0.99])
    if name not in ("sgd", "lars"):
        fields["epsilon"] = chance.choice([1e-8, 1e-6, 1e-3])
    if name == "lars":
        fields["trust_coefficient"] = 0.1
    return fields


def random_plan(name, chance, size):
    """The arguments of `plan_of`, for gradients of about this `size`."""
    peak = chance.choice([0.03, 0.3])
    rates = [
        spec("PiecewiseConstant", boundaries=[4, 8], values=[peak, peak / 10, peak / 2]),
        spec("WarmupCosineDecay", peak=peak, warmup=3, length=UPDATES),
        line((0, peak), (UPDATES, 0)),
    ]
    section = random_settings(name, chance) | {
        "weight_decay": chance.choice([0, 0.1]),
        "exclude": chance.choice([[], ["bias"]]),
        "clip_norm": chance.choice([None, 3 * size]),
        "accumulate": chance.choice([1, 2]),
    }
    if chance.random() < 0.6:
        other = random_settings(chance.choice(NAMES), chance)
        section["groups"] = [
            {"match": "embed", "learning_rate": "other", **other},
            {"ndim": 1, "weight_decay": 0, "lr_scale": 2},
            {"match": r"block(\d)", "layer_decay": 0.5},
        ]
        return chance.choice(rates), section, {"other": chance.choice(rates)}
    return chance.choice(rates), section, {}


@pytest.mark.parametrize("size", [1e-6, 1e-3, 1])
@pytest.mark.parametrize("name", NAMES)
def test_a_random_plan_trains_to_the_same_weights(name, size, seed=0):
    chance = random.Random(f"{name} {size} {seed}")
    numbers = np.random.default_rng(chance.randrange(2**32))

    def draw(scale):
        return {path: scale * numbers.normal(size=shape) for path, shape in SHAPES.items()}

    rate, section, schedules = random_plan(name, chance, size)
    # Weights as small as the gradients, or float32 could not resolve the steps of SGD.
    start = draw(size / 10)
    batches = [draw(size) for _ in range(UPDATES * section["accumulate"])]
    ends = {}
    for framework, new_driver in DRIVERS.items():
        plan = plan_of(rate, section, **schedules)
        driver = new_driver(plan, start, compiled=framework == "optax")
        for gradients in batches:
            driver.step(gradients)
        ends[framework] = driver.weights()
    for path in SHAPES:
        moved = np.linalg.norm(ends["optax"][path] - start[path])
        for one, other in [("keras", "optax"), ("keras", "pytorch"), ("optax", "pytorch")]:
            difference = np.linalg.norm(ends[one][path] - ends[other][path])
            assert difference < 1e-4 * moved, (one, other, path, section)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("framework", ["keras", "optax"])
def test_16_bit_weights_have_float32_moments(framework, dtype):
    """The square of this gradient is 0 in float16, and in bfloat16 a decay of 0.999 is 1."""
    skip_without_muon(framework)
    gradient = 2.0**-14
    sections = {
        "sgd": {"momentum": 0.999, "lr_scale": 1 / gradient},
        "adam": {},
        "adamw": {},
        "adadelta": {"rho": 0.999, "epsilon": 1e-12, "lr_scale": 1e5},
        "rmsprop": {"rho": 0.999, "momentum": 0.5},
        "muon": {},
    }
    groups = [{"match": f"{name}$", "name": name, **more} for name, more in sections.items()]
    start = {name: [[0.0]] for name in sections}
    ends = []
    for each in ("float32", dtype):
        plan = plan_of(constant(0.25), {"name": "sgd", "groups": groups})
        driver = DRIVERS[framework](plan, start, compiled=True, dtype=each)
        for _ in range(2):
            driver.step({name: [[gradient]] for name in sections})
        ends.append({name: weight.item() for name, weight in driver.weights().items()})
    assert ends[1] == pytest.approx(ends[0], rel=2**-7)  # Two roundings to bfloat16.
    if framework == "keras":
        state = driver.model.optimizer.variables
    else:
        state = driver.jax.tree.leaves(driver.state)
    assert {str(array.dtype) for array in state if len(array.shape)} == {"float32"}
