"""What one plan does to the weights, in Keras, optax and PyTorch."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.drivers import DRIVERS, plan_of, rates
from tests.cases import constant, cosine, line, spec
from tests.support import ROOT, python, recorded

SGD = {"name": "sgd"}
PLATEAU = spec("Product", schedules=[line((0, 0), (4, 1)), spec("DevBased", window=4)])
METRICS = {2: 1.0, 4: 1.1, 6: 1.2, 8: 1.3, 10: 1.4}
PLATEAU_RATES = [0, 0.25, 0.5, 0.75, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25]

either = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])


@pytest.fixture(params=list(DRIVERS))
def name(request):
    return request.param


@pytest.fixture
def train(name):
    return DRIVERS[name]


def after_one(train, rate, optimizer, weights, gradients):
    driver = train(plan_of(constant(rate), optimizer), weights)
    driver.step(gradients)
    return driver.weights()


@either
@pytest.mark.parametrize(
    ("rule", "index"), [*(("lars", i) for i in range(4)), *(("lamb", i) for i in range(9))]
)
def test_recorded_trajectories(train, rule, index, compiled):
    reference = recorded(f"{rule}.json")
    case = reference["cases"][index]
    hyper = {{"beta": "momentum", "eps": "epsilon"}.get(k, k): v for k, v in case["hyper"].items()}
    values = np.atleast_1d(hyper.pop("learning_rate")).tolist()
    rate = spec("PiecewiseConstant", boundaries=[*range(1, len(values))], values=values)
    driver = train(plan_of(rate, {"name": rule, **hyper}), reference["params"], compiled)
    for gradients, expected in zip(reference["grads"], case["trajectory"], strict=True):
        driver.step(gradients)
        for key, weight in driver.weights().items():
            np.testing.assert_allclose(weight, expected[key], rtol=0, atol=2e-6)


@pytest.mark.parametrize("rule", ["sgd", "lars", "lamb"])
def test_one_config_trains_to_the_same_weights(rule):
    """Softmax regression on digits, with each framework's gradient taken at its own weights."""
    images, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    section = {"name": rule, "weight_decay": 0.01, "exclude": ["bias"], "clip_norm": 0.5}
    rate = spec("WarmupCosineDecay", peak=0.02 if rule == "lamb" else 1, warmup=10, length=100)
    start = {"kernel": np.random.default_rng(0).normal(0, 0.1, (64, 10)), "bias": np.zeros(10)}
    ends = []
    for train in DRIVERS.values():
        driver = train(plan_of(rate, {**section, "accumulate": 2}), start, compiled=True)
        for batch in range(200):
            rows, w = np.arange(batch * 32, batch * 32 + 32) % len(labels), driver.weights()
            odds = np.exp(images[rows] / 16 @ w["kernel"] + w["bias"])
            error = (odds / odds.sum(1, keepdims=True) - np.eye(10)[labels[rows]]) / 32
            driver.step({"kernel": images[rows].T / 16 @ error, "bias": error.sum(0)})
        ends.append(np.vstack([driver.weights()[key] for key in start]))
    assert np.abs(ends[0][:-1] - start["kernel"]).max() > 0.02
    assert np.ptp(ends, axis=0).max() < 1e-4


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({"name": "sgd"}, 2 - 0.1 * 4),
        ({"name": "sgd", "momentum": 0.5, "nesterov": True}, 2 - 0.1 * 4 * 1.5),
        ({"name": "adam"}, 2 - 0.1),
        ({"name": "adamw"}, 2 - 0.1 - 0.1 * 0.5 * 2),
        ({"name": "rmsprop"}, 2 - 0.1 / math.sqrt(0.1)),
        ({"name": "adadelta"}, 2 - 0.1 * 4 * math.sqrt(1e-6 / (0.05 * 16 + 1e-6))),
    ],
    ids=lambda x: x["name"] if isinstance(x, dict) else "",
)
def test_the_frameworks_own_optimizers_get_the_same_defaults(train, section, expected):
    section = {**section, "weight_decay": 0.5, "exclude": "bias"}
    got = after_one(train, 0.1, section, {"w": [2.0], "bias": [2.0]}, {"w": [3.0], "bias": [0.0]})
    assert (got["w"].item(), got["bias"].item()) == (pytest.approx(expected, rel=2e-6), 2)


@either
def test_the_first_update_uses_step_0_and_nothing_recompiles(train, compiled):
    driver = train(plan_of(line((0, 0), (100, 100)), SGD), {"w": [0.0]}, compiled)
    first = rates(driver, range(2))
    before = driver.compilations
    assert first + rates(driver, range(2, 6)) == pytest.approx([0, 1, 2, 3, 4, 5], rel=1e-5)
    assert not compiled or driver.compilations == before


@pytest.mark.parametrize("rule", ["adamw", "lars", "lamb"])
def test_no_rule_recompiles_as_the_rate_changes(train, rule):
    driver, counts = train(plan_of(PLATEAU, {"name": rule}), {"w": [1.0]}, compiled=True), []
    for step in range(12):
        rates(driver, [step], METRICS)
        counts.append(driver.compilations)
    assert counts[1] == counts[-1]


@either
def test_accumulation_counts_updates(train, compiled):
    driver = train(plan_of(line((0, 1), (4, 0)), {**SGD, "accumulate": 2}), {"w": [0.0]}, compiled)
    assert rates(driver, range(8)) == [0, 1, 0, 0.75, 0, 0.5, 0, 0.25]
    assert driver.weights()["w"] == -2.5


@either
def test_a_warm_up_and_a_plateau_both_apply(train, compiled):
    driver = train(plan_of(PLATEAU, SGD), {"w": [0.0]}, compiled)
    assert rates(driver, range(12), METRICS) == PLATEAU_RATES


def test_stopping_at_any_step_and_resuming_in_a_new_process(train, name, tmp_path):
    driver = train(plan_of(PLATEAU, SGD), {"w": [0.0]}, compiled=True)
    for step in range(12):
        driver.save(tmp_path / str(step))
        rates(driver, [step], METRICS)
    code = f"""
import json, pathlib
from {__name__} import *
for stop in range(12):
    driver = DRIVERS[{name!r}](plan_of(PLATEAU, SGD), {{"w": [0.0]}})
    driver.load(pathlib.Path({str(tmp_path)!r}, str(stop)))
    print(json.dumps(rates(driver, range(stop, 12), METRICS)))
"""
    resumed = list(map(json.loads, python(code).splitlines()))
    assert resumed == [PLATEAU_RATES[stop:] for stop in range(12)]


def test_resuming_a_cosine(train, tmp_path):
    first, second = (train(plan_of(cosine(100, 1e-3), SGD), {"w": [0.0]}, True) for _ in range(2))
    for _ in range(45):
        first.step({"w": [0.0]})
    first.save(tmp_path / "saved")
    second.load(tmp_path / "saved")
    assert rates(second, [45]) == pytest.approx([5.782172e-4], rel=1e-6)


@pytest.mark.parametrize(
    ("rate", "section", "weight", "gradient", "expected"),
    [
        (0.1, {"name": "lamb"}, [0, 0], [1, -2], [-0.1, 0.1]),
        (
            *(0.1, {"name": "lamb", "weight_decay": 0.1, "epsilon": 1e-12}),
            *([3, 4], [1, -2], [2.546020, 4.209529]),
        ),
        (
            *(1, {"name": "lars", "weight_decay": 0.1, "trust_coefficient": 0.1, "momentum": 0}),
            *([3, 4], [4, -3], [2.609091, 4.236364]),
        ),
        (1, {"name": "sgd", "clip_norm": 1}, [0, 0], [3, 4], [-0.6, -0.8]),
    ],
    ids=["zero weights", "lamb decay", "lars decay", "clip"],
)
def test_worked_examples(train, rate, section, weight, gradient, expected):
    got = after_one(train, rate, section, {"w": weight}, {"w": gradient})["w"]
    np.testing.assert_allclose(got, expected, rtol=2e-6)


@pytest.mark.parametrize(("rule", "expected"), [("lars", [2.6, 4.3]), ("lamb", [2.9, 4.1])])
def test_an_excluded_weight_gets_neither_decay_nor_the_ratio(train, rule, expected):
    section = {"name": rule, "weight_decay": 0.1, "exclude": ["layer_norm", "embeding"]}
    weights = {"layer_norm_gamma": [3, 4], "kernel": [3, 4]}
    with pytest.warns(UserWarning, match="'embeding' matches no weight"):
        got = after_one(train, 0.1, section, weights, dict.fromkeys(weights, (4, -3)))
    np.testing.assert_allclose(got["layer_norm_gamma"], expected, rtol=1e-6)
    assert abs(got["kernel"] - expected).min() > 0.1


@pytest.mark.parametrize("rule", ["adam", "lamb"])
def test_bfloat16_weights_leave_beta2_alone(train, rule):
    driver = train(plan_of(line((0, 0.25), (9, 0)), {"name": rule}), {"w": [1.0]}, True, "bfloat16")
    assert rates(driver, [0]) == pytest.approx([0.25], rel=0.02)


def test_norms_of_float16_weights_do_not_overflow(train):
    section = {"name": "lars", "trust_coefficient": 0.5}
    driver = train(plan_of(constant(1), section), {"w": [512.0]}, dtype="float16")
    driver.step({"w": [1.0]})
    assert driver.weights()["w"] == 256


@pytest.mark.parametrize(
    ("section", "key", "expected"),
    [
        (SGD, "momentum", [1, 1.5]),
        ({"name": "lars", "exclude": "w"}, "momentum", [1, 1.5]),
        (SGD, "weight_decay", [1, 0.5]),
        ({**SGD, "exclude": "w"}, "weight_decay", [1, 1]),
        ({"name": "adam"}, "beta1", [1, 1 / 0.75]),
        ({"name": "lamb", "exclude": "w"}, "beta2", [1, math.sqrt(0.75)]),
    ],
)
def test_other_schedules_drive_their_values_or_are_refused(train, name, section, key, expected):
    plan = plan_of(constant(1), section, **{key: line((0, 1e-9), (1, 0.5))})
    if name == "keras":
        with pytest.raises(ConfigError, match=f"schedules.{key} cannot be followed"):
            train(plan, {"w": [0.0]})
    else:
        assert rates(train(plan, {"w": [0.0]}, True), range(2)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_on_another_backend(backend):
    pytest.importorskip("keras"), pytest.importorskip(backend)
    # Eager and compiled code are the same there, or compiled code is all that Keras trains with.
    chosen = "keras and not eager and not another_backend and not example"
    command = [sys.executable, "-m", "pytest", "-q", "-x", "tests/adapters", "-k", chosen]
    environment = {**os.environ, "KERAS_BACKEND": backend}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
