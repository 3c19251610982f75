"""A plan's groups, and Muon, have one meaning in Keras, optax and PyTorch."""

import math
import pkgutil

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.drivers import DRIVERS, plan_of, skip_without_muon
from tests.cases import constant, line

each_framework = pytest.mark.parametrize("framework", DRIVERS)

GROUPS = [
    {"match": "embed", "lr_scale": 10, "weight_decay": 0},
    {"match": "head", "learning_rate": "head_lr"},
    {"match": r"block_(\d+)", "layer_decay": 0.5},
]
NAMES = ["embed", "block_0", "block_1_bias", "block_2", "head", "rest"]


@each_framework
def test_each_weight_moves_by_its_groups_rate_and_decay(framework):
    section = {"name": "sgd", "weight_decay": 1, "exclude": "bias", "groups": GROUPS}
    plan = plan_of(constant(0.01), section, head_lr=constant(0.2))
    driver = DRIVERS[framework](plan, dict.fromkeys(NAMES, (1.0,)))
    driver.step(dict.fromkeys(NAMES, (1.0,)))
    moved = [1 - weight.item() for weight in driver.weights().values()]
    # The decay adds 1 to a gradient of 1.
    expected = dict(zip(NAMES, [0.1, 0.0025 * 2, 0.005, 0.01 * 2, 0.2 * 2, 0.01 * 2], strict=True))
    assert dict(zip(driver.weights(), moved, strict=True)) == pytest.approx(expected, rel=1e-4)


@each_framework
def test_a_group_selects_by_ndim(framework):
    groups = [{"match": "embed", "ndim": 2, "lr_scale": 3}, {"ndim": 1, "weight_decay": 0}]
    plan = plan_of(constant(0.1), {"name": "sgd", "weight_decay": 1, "groups": groups})
    ones = {"embed": [[1.0]], "embed_norm": [1.0], "kernel": [[1.0]], "filter": [[[1.0]]]}
    driver = DRIVERS[framework](plan, ones, compiled=True)
    driver.step(ones)
    moved = [1 - weight.item() for _, weight in sorted(driver.weights().items())]
    assert moved == pytest.approx([0.6, 0.1, 0.2, 0.2], rel=1e-5)


@each_framework
def test_clipping_is_by_one_norm_over_all_optimizers(framework):
    lars = {"match": "b", "name": "lars", "momentum": 0, "exclude": "b"}  # That is plain SGD.
    plan = plan_of(constant(1), {"name": "sgd", "clip_norm": 1, "groups": [lars]})
    driver = DRIVERS[framework](plan, {"w": [0.0], "b": [0.0]})
    driver.step({"w": [3.0], "b": [4.0]})
    weights = driver.weights()
    assert [weights["w"].item(), weights["b"].item()] == pytest.approx([-0.6, -0.8], rel=1e-5)


@pytest.mark.parametrize(("rule", "other"), [("sgd", "lamb"), ("lars", "sgd"), ("lamb", "lars")])
def test_one_plan_with_groups_trains_to_the_same_weights(rule, other):
    section = {
        "name": rule,
        "weight_decay": 0.1,
        "exclude": "bias",
        "clip_norm": 3,
        "accumulate": 2,
        "groups": [*GROUPS, {"match": "rest", "name": other, "lr_scale": 0.5}],
    }
    numbers = np.random.default_rng(0)
    start = {name: numbers.normal(size=(2, 3)) for name in [*NAMES, "last"]}
    ends = []
    for new_driver in DRIVERS.values():
        plan = plan_of(line((0, 0.05), (40, 0)), section, head_lr=line((0, 0), (30, 0.1)))
        driver = new_driver(plan, start, compiled=True)
        for batch in range(60):
            driver.step({name: w + np.sin(batch + w) for name, w in driver.weights().items()})
        ends.append(driver.weights())
    for name in start:
        assert np.abs(ends[0][name] - start[name]).max() > 1e-4  # It did train.
        assert np.ptp([end[name] for end in ends], axis=0).max() < 1e-5


def muon_by_its_singular_values(weight, gradients, rate, decay, nesterov):
    """Muon on a matrix of shape (in, out). Newton-Schulz is a polynomial of each singular value."""
    buffer = 0
    fan_in, fan_out = weight.shape
    for gradient in gradients:
        buffer = 0.95 * buffer + 0.05 * gradient
        direction = 0.05 * gradient + 0.95 * buffer if nesterov else buffer
        u, s, vt = np.linalg.svd(direction / np.linalg.norm(direction), full_matrices=False)
        for _ in range(5):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        scale = math.sqrt(max(1, fan_out / fan_in))
        weight = weight - rate * (scale * (u * s) @ vt + decay * weight)
    return weight


@each_framework
@pytest.mark.parametrize("shape", [(4, 16), (16, 4)])
@pytest.mark.parametrize("nesterov", [None, False])
def test_muon_has_one_meaning(framework, shape, nesterov):
    skip_without_muon(framework)
    numbers = np.random.default_rng(1)
    start, *gradients = numbers.normal(size=(5, *shape))
    expected = muon_by_its_singular_values(start, gradients, 0.1, 0.5, nesterov is None)
    # PyTorch holds a layer's matrix as (out, in), and orthogonalises it in bfloat16.
    as_held = np.transpose if framework == "pytorch" else np.asarray
    tolerance = 2e-2 if framework == "pytorch" else 1e-4
    section = {"name": "muon", "weight_decay": 0.5, "nesterov": nesterov}
    driver = DRIVERS[framework](plan_of(constant(0.1), section), {"embedding": as_held(start)})
    for gradient in gradients:
        driver.step({"embedding": as_held(gradient)})
    error = as_held(driver.weights()["embedding"]) - expected
    assert np.linalg.norm(error) < tolerance * np.linalg.norm(expected - start)


@each_framework
@pytest.mark.parametrize("shape", [(3,), (2, 2, 2)])
def test_muon_refuses_what_is_no_matrix_by_name(framework, shape):
    skip_without_muon(framework)
    plan = plan_of(constant(1), {"name": "adamw", "groups": [{"match": "odd", "name": "muon"}]})
    with pytest.raises(ConfigError, match=r"muon trains only matrices, but the weight \S*odd_one"):
        DRIVERS[framework](plan, {"w": np.ones(2), "odd_one": np.ones(shape)})


@each_framework
def test_a_group_that_matches_nothing_is_an_error_unless_it_is_optional(framework):
    def new_driver(**more):
        groups = [{"match": "embeding", "lr_scale": 2, **more}]
        plan = plan_of(constant(1), {"name": "sgd", "groups": groups})
        return DRIVERS[framework](plan, {"embedding": [0.0]})

    with pytest.raises(ConfigError, match=r"groups\[0\].match is 'embeding', which matches no"):
        new_driver()
    driver = new_driver(optional=True)
    driver.step({"embedding": [1.0]})
    assert driver.weights()["embedding"] == -1


@pytest.mark.parametrize(
    ("framework", "constructor"),
    [
        ("keras", "lingsched.adapters.keras:LAMB"),
        ("optax", "lingsched_jax.optimizers:lamb"),
        ("torch", "lingsched.adapters.torch:LAMB"),
    ],
)
def test_the_lamb_constructors_reject_crossed_bounds(framework, constructor):
    library = pytest.importorskip(framework)
    first = [library.ones(1)] if framework == "torch" else 0.1  # The weights, or the rate.
    with pytest.raises(ConfigError, match=r"lower_bound must be at most upper_bound \(1\), got 10"):
        pkgutil.resolve_name(constructor)(first, lower_bound=10, upper_bound=1)
