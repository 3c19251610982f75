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
# A warm-up of 4 steps, times a factor that halves after 4 steps with no new best. The first of the
# metrics is the best, at step 2, so the factor halves at steps 6 and 10.
PLATEAU = spec("Product", schedules=[line((0, 0), (4, 1)), spec("DevBased", window=4)])
METRICS = {2: 1.0, 4: 1.1, 6: 1.2, 8: 1.3, 10: 1.4}
PLATEAU_RATES = [0, 0.25, 0.5, 0.75, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25]

# Each case in tests/data/lars.json and lamb.json.
TRAJECTORIES = [("lars", index) for index in range(4)] + [("lamb", index) for index in range(9)]
FIELD_FOR_FLAX_NAME = {"beta": "momentum", "eps": "epsilon"}

eager_and_compiled = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])


@pytest.fixture(params=list(DRIVERS))
def framework(request):
    return request.param


@pytest.fixture
def new_driver(framework):
    return DRIVERS[framework]


def after_one_update(new_driver, rate, optimizer, weights, gradients):
    driver = new_driver(plan_of(constant(rate), optimizer), weights)
    driver.step(gradients)
    return driver.weights()


@eager_and_compiled
@pytest.mark.parametrize(("rule", "index"), TRAJECTORIES)
def test_recorded_trajectories(new_driver, rule, index, compiled):
    reference = recorded(f"{rule}.json")
    case = reference["cases"][index]
    fields = {FIELD_FOR_FLAX_NAME.get(key, key): value for key, value in case["hyper"].items()}
    # The recorded rate is one number, or a list with one for each step.
    values = np.atleast_1d(fields.pop("learning_rate")).tolist()
    rate = spec("PiecewiseConstant", boundaries=list(range(1, len(values))), values=values)
    driver = new_driver(plan_of(rate, {"name": rule, **fields}), reference["params"], compiled)
    for gradients, expected in zip(reference["grads"], case["trajectory"], strict=True):
        driver.step(gradients)
        for key, weight in driver.weights().items():
            np.testing.assert_allclose(weight, expected[key], rtol=0, atol=2e-6)


def softmax_gradients(weights, images, labels):
    """The gradients of a linear classifier's mean cross-entropy."""
    odds = np.exp(images @ weights["kernel"] + weights["bias"])
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    one_hot = np.eye(10)[labels]
    error = (probabilities - one_hot) / len(labels)
    return {"kernel": images.T @ error, "bias": error.sum(axis=0)}


@pytest.mark.parametrize(
    ("rule", "peak"), [("sgd", 1), ("lars", 1), ("lamb", 0.02)], ids=["sgd", "lars", "lamb"]
)
def test_one_config_trains_to_the_same_weights(rule, peak):
    """Softmax regression on digits, with each framework's gradient taken at its own weights."""
    pixels, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    images = pixels / 16
    batch_size = 32
    section = {
        "name": rule,
        "weight_decay": 0.01,
        "exclude": ["bias"],
        "clip_norm": 0.5,
        "accumulate": 2,
    }
    rate = spec("WarmupCosineDecay", peak=peak, warmup=10, length=100)
    start = {"kernel": np.random.default_rng(0).normal(0, 0.1, (64, 10)), "bias": np.zeros(10)}
    ends = []
    for new_driver in DRIVERS.values():
        driver = new_driver(plan_of(rate, section), start, compiled=True)
        for batch in range(200):
            rows = (batch * batch_size + np.arange(batch_size)) % len(labels)
            driver.step(softmax_gradients(driver.weights(), images[rows], labels[rows]))
        ends.append(driver.weights())
    assert np.abs(ends[0]["kernel"] - start["kernel"]).max() > 0.02  # It did train.
    for key in start:
        spread = np.ptp([end[key] for end in ends], axis=0)
        assert spread.max() < 1e-4


# The weight is 2, its gradient 3 and the rate 0.1. A decay of 0.5 makes the gradient 4, but in
# adamw. Adam's first step is the rate itself. A mean square starts at (1 - rho) * 4^2.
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
    ids=["sgd", "nesterov", "adam", "adamw", "rmsprop", "adadelta"],
)
def test_the_frameworks_own_optimizers_get_the_same_defaults(new_driver, section, expected):
    section = {**section, "weight_decay": 0.5, "exclude": "bias"}
    weights = {"w": [2.0], "bias": [2.0]}
    got = after_one_update(new_driver, 0.1, section, weights, gradients={"w": [3.0], "bias": [0.0]})
    assert got["w"].item() == pytest.approx(expected, rel=2e-6)
    assert got["bias"].item() == 2


@eager_and_compiled
def test_the_first_update_uses_step_0_and_nothing_recompiles(new_driver, compiled):
    driver = new_driver(plan_of(line((0, 0), (100, 100)), SGD), {"w": [0.0]}, compiled)
    first = rates(driver, range(2))
    before = driver.compilations
    later = rates(driver, range(2, 6))
    assert first + later == pytest.approx([0, 1, 2, 3, 4, 5], rel=1e-5)
    if compiled:
        assert driver.compilations == before


@pytest.mark.parametrize("rule", ["adamw", "lars", "lamb"])
def test_no_rule_recompiles_as_the_rate_changes(new_driver, rule):
    driver = new_driver(plan_of(PLATEAU, {"name": rule}), {"w": [1.0]}, compiled=True)
    counts = []
    for step in range(12):
        rates(driver, [step], METRICS)
        counts.append(driver.compilations)
    # The second step may compile again, since the first can create the optimizer's state.
    assert counts[1] == counts[-1]


@eager_and_compiled
def test_accumulation_counts_updates(new_driver, compiled):
    plan = plan_of(line((0, 1), (4, 0)), {**SGD, "accumulate": 2})
    driver = new_driver(plan, {"w": [0.0]}, compiled)
    assert rates(driver, range(8)) == [0, 1, 0, 0.75, 0, 0.5, 0, 0.25]
    assert driver.weights()["w"] == -2.5


@eager_and_compiled
def test_a_warm_up_and_a_plateau_both_apply(new_driver, compiled):
    driver = new_driver(plan_of(PLATEAU, SGD), {"w": [0.0]}, compiled)
    assert rates(driver, range(12), METRICS) == PLATEAU_RATES


def test_stopping_at_any_step_and_resuming_in_a_new_process(new_driver, framework, tmp_path):
    driver = new_driver(plan_of(PLATEAU, SGD), {"w": [0.0]}, compiled=True)
    for step in range(12):
        driver.save(tmp_path / str(step))
        rates(driver, [step], METRICS)
    code = f"""
import json, pathlib
from {__name__} import *
for stop in range(12):
    driver = DRIVERS[{framework!r}](plan_of(PLATEAU, SGD), {{"w": [0.0]}})
    driver.load(pathlib.Path({str(tmp_path)!r}, str(stop)))
    print(json.dumps(rates(driver, range(stop, 12), METRICS)))
"""
    resumed = [json.loads(printed) for printed in python(code).splitlines()]
    assert resumed == [PLATEAU_RATES[stop:] for stop in range(12)]


def test_resuming_a_cosine(new_driver, tmp_path):
    first = new_driver(plan_of(cosine(100, 1e-3), SGD), {"w": [0.0]}, compiled=True)
    second = new_driver(plan_of(cosine(100, 1e-3), SGD), {"w": [0.0]}, compiled=True)
    for _ in range(45):
        first.step({"w": [0.0]})
    first.save(tmp_path / "saved")
    second.load(tmp_path / "saved")
    # 1e-3 * (1 + cos(0.45 * pi)) / 2
    assert rates(second, [45]) == pytest.approx([5.782172e-4], rel=1e-6)


@pytest.mark.parametrize(
    ("rate", "section", "weight", "gradient", "expected"),
    [
        # The ratio is 1, and Adam's first direction is the gradient's sign.
        (0.1, {"name": "lamb"}, [0, 0], [1, -2], [-0.1, 0.1]),
        # u = (1, -1) + 0.1 * (3, 4), and the step is 0.1 * 5 / |u| * u.
        (
            0.1,
            {"name": "lamb", "weight_decay": 0.1, "epsilon": 1e-12},
            [3, 4],
            [1, -2],
            [2.546020, 4.209529],
        ),
        # The step is 0.1 * 5 / (5 + 0.1 * 5), times (4, -3) + 0.1 * (3, 4).
        (
            1,
            {"name": "lars", "weight_decay": 0.1, "trust_coefficient": 0.1, "momentum": 0},
            [3, 4],
            [4, -3],
            [2.609091, 4.236364],
        ),
        # The gradient's norm is 5.
        (1, {"name": "sgd", "clip_norm": 1}, [0, 0], [3, 4], [-0.6, -0.8]),
    ],
    ids=["zero weights", "lamb decay", "lars decay", "clip"],
)
def test_worked_examples(new_driver, rate, section, weight, gradient, expected):
    got = after_one_update(new_driver, rate, section, {"w": weight}, {"w": gradient})["w"]
    np.testing.assert_allclose(got, expected, rtol=2e-6)


# What is left of lars is 0.1 times the gradient, and of lamb 0.1 times its sign.
@pytest.mark.parametrize(("rule", "expected"), [("lars", [2.6, 4.3]), ("lamb", [2.9, 4.1])])
def test_an_excluded_weight_gets_neither_decay_nor_the_ratio(new_driver, rule, expected):
    section = {"name": rule, "weight_decay": 0.1, "exclude": ["layer_norm", "embeding"]}
    weights = {"layer_norm_gamma": [3, 4], "kernel": [3, 4]}
    gradients = {"layer_norm_gamma": [4, -3], "kernel": [4, -3]}
    with pytest.warns(UserWarning, match="'embeding' matches no weight"):
        got = after_one_update(new_driver, 0.1, section, weights, gradients)
    np.testing.assert_allclose(got["layer_norm_gamma"], expected, rtol=1e-6)
    assert abs(got["kernel"] - expected).min() > 0.1


@pytest.mark.parametrize("rule", ["adam", "lamb"])
def test_bfloat16_weights_leave_beta2_alone(new_driver, rule):
    """In bfloat16, 0.999 would round to 1, and the weight would not move."""
    plan = plan_of(line((0, 0.25), (9, 0)), {"name": rule})
    driver = new_driver(plan, {"w": [1.0]}, compiled=True, dtype="bfloat16")
    assert rates(driver, [0]) == pytest.approx([0.25], rel=0.02)


def test_norms_of_float16_weights_do_not_overflow(new_driver):
    """The square of 512 is beyond float16. The step is half of the weight's norm."""
    section = {"name": "lars", "trust_coefficient": 0.5}
    driver = new_driver(plan_of(constant(1), section), {"w": [512.0]}, dtype="float16")
    driver.step({"w": [1.0]})
    assert driver.weights()["w"] == 256


# The value is all but 0 in the first update, which moves the weight to -1, and 0.5 in the second.
# Excluding the weight turns off its trust ratio and its decay.
@pytest.mark.parametrize(
    ("section", "key", "expected"),
    [
        (SGD, "momentum", [1, 1.5]),
        ({"name": "lars", "exclude": "w"}, "momentum", [1, 1.5]),
        (SGD, "weight_decay", [1, 0.5]),
        ({**SGD, "exclude": "w"}, "weight_decay", [1, 1]),
        # A moment of 1 is divided by its bias, which is 1 - 0.5^2.
        ({"name": "adam"}, "beta1", [1, 1 / 0.75]),
        ({"name": "lamb", "exclude": "w"}, "beta2", [1, math.sqrt(0.75)]),
    ],
)
def test_other_schedules_drive_their_values_or_are_refused(
    new_driver, framework, section, key, expected
):
    plan = plan_of(constant(1), section, **{key: line((0, 1e-9), (1, 0.5))})
    if framework == "keras":
        with pytest.raises(ConfigError, match=f"schedules.{key} cannot be followed"):
            new_driver(plan, {"w": [0.0]})
    else:
        driver = new_driver(plan, {"w": [0.0]}, compiled=True)
        assert rates(driver, range(2)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_on_another_backend(backend):
    """Keras chooses its backend once in a process, so its tests run again in a new one."""
    pytest.importorskip("keras")
    pytest.importorskip(backend)
    # The eager cases are left out: on PyTorch they are the same as the compiled ones, and on JAX
    # Keras trains with compiled code.
    chosen = "keras and not eager and not another_backend and not example"
    command = [sys.executable, "-m", "pytest", "-q", "-x", "tests/adapters", "-k", chosen]
    environment = {**os.environ, "KERAS_BACKEND": backend}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
