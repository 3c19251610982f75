"""Rates recorded from the real libraries, and what is refused."""

import re

import numpy as np
import pytest

import lingsched
from lingsched import ConfigError, analysis
from lingsched import converters as c
from tests.support import KERNEL_MODES, evaluate, recorded


def recorded_lambda(step):
    """The function of DeepXDE's `("lambda", fn)` in the recording, whose JSON has null for it."""
    return 1 / (1 + step / 10)


def convert(case):
    if "config" in case:
        return c.from_mead(**case["config"])
    if "decay" in case:
        decay = tuple(recorded_lambda if item is None else item for item in case["decay"])
        return c.from_deepxde(case["lr"], decay, case["backend"])
    converter = getattr(c, f"from_{case['library']}")
    if "lr" in case:
        return converter(case["name"], case["lr"], **case["kwargs"])
    return converter(case["name"], **case["kwargs"])


def float64_recording(case):
    """The recording of the same call of DeepXDE on its TensorFlow backend, which is in float64."""
    [twin] = [
        other
        for other in recorded("deepxde.json")["cases"]
        if other["backend"] == "tensorflow"
        and all(other[key] == case[key] for key in ("lr", "decay", "steps"))
    ]
    return twin


every_case = pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=f"{file}-{index}")
        for file in ("peers", "mead", "deepxde")
        for index, case in enumerate(recorded(f"{file}.json")["cases"])
    ],
)


@every_case
def test_values_match_before_and_after_saving(case, tmp_path):
    expected = case["values"]
    if case.get("dtype") == "float32":
        # Near a cosine's end this recording has lost digits, so the float64 one is the reference.
        # The two agree to within a few roundings of the initial rate in float32.
        expected = float64_recording(case)["values"]
        np.testing.assert_allclose(case["values"], expected, rtol=0, atol=case["lr"] * 2**-22)
    p = convert(case)
    np.testing.assert_allclose(p.Instantiate()(case["steps"]), expected, rtol=1e-6, atol=1e-12)

    path = tmp_path / "plan.yaml"
    if "lambda_factors" in case:
        with pytest.raises(ConfigError, match="A Python callable cannot be saved"):
            lingsched.save(p, path)
    else:
        lingsched.save(p, path)
        loaded = lingsched.load(path).Instantiate()["learning_rate"]
        np.testing.assert_allclose(loaded(case["steps"]), expected, rtol=1e-6, atol=1e-12)


@every_case
def test_tensorflow_and_jax_agree(case, tf, jax):
    result = analysis.equality(convert(case).Instantiate(), 1000)
    assert result.equal, result
    assert {"tf.function", "jax.jit"} <= set(result.compared)


# TensorFlow's XLA cannot compile a call to Python.
@pytest.mark.parametrize("mode", sorted({*KERNEL_MODES, "jax-vmap", "tf-session"} - {"tf-xla"}))
def test_a_python_function_runs_in_every_framework(mode):
    s = c.from_deepxde(2, ("lambda", lambda t: 1 if t < 5 else 0.25), "pytorch").Instantiate()
    assert evaluate(s, [4, 5], mode).tolist() == [2, 0.5]


def test_no_warm_up_and_no_decay():
    empty = {"init_value": 0, "end_value": 2, "transition_steps": 0}
    parts = [
        {"name": "linear_schedule", "kwargs": empty},
        {"name": "constant_schedule", "kwargs": {"value": 2}},
    ]
    for p in (
        c.from_optax("join_schedules", schedules=parts, boundaries=[0]),
        c.from_mead(lr_scheduler_type=["warmup_linear", "default"], warmup_steps=0, lr=2),
        c.from_transformers("constant_with_warmup", 2, num_warmup_steps=0),
        c.from_deepxde(2, None, "paddle"),
    ):
        assert p.Instantiate()([0, 9]).tolist() == [2, 2]


def test_optional_arguments_that_no_recording_has():
    paddle = c.from_deepxde(1, ("inverse time", 0.5), "paddle").Instantiate()
    squared = c.from_deepxde(1, ("cosine", 100, 0, 2), "jax").Instantiate()
    floored = c.from_deepxde(1, ("exponential", 1, 0.5, 0, False, 0.2), "jax").Instantiate()
    bounded = c.from_mead(lr_scheduler_type="piecewise", bounds=[1], values=[3, 4]).Instantiate()
    assert paddle(2) == pytest.approx(0.5)
    assert squared(50) == pytest.approx(0.25)
    assert floored(9) == pytest.approx(0.2)
    assert bounded(1) == pytest.approx(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: c.from_optax("cosine_decay"), "did you mean cosine_decay_schedule? Choose from"),
        (lambda: c.from_torch("StepLR", 1), "takes (lr, step_size, gamma=0.1): missing"),
        (lambda: c.from_torch("StepLR", 1, step_size=-3), "step_size must be above 0, got -3"),
        (lambda: c.from_keras("CosineDecay", initial_learning_rate="x", decay_steps=1), "a number"),
        (
            lambda: c.from_keras("PiecewiseConstantDecay", boundaries=[20, 10], values=[1, 2, 3]),
            "boundaries must be in increasing order, got [20, 10]",
        ),
        (
            lambda: c.from_mead(lr_scheduler_type="piecewise", boundaries=[1], values=[1]),
            "values must have one more entry than boundaries (1), got 1",
        ),
        (
            lambda: c.from_transformers("linear", 1, num_warmup_steps=1000, num_training_steps=78),
            "must be at least num_warmup_steps (1000), got 78",
        ),
        (
            lambda: c.from_deepxde(1, ("warmup_cosine", 1, 10, 10), "jax"),
            "decay_steps includes the warm-up",
        ),
        (
            lambda: c.from_deepxde(1, ("exponential", 100, 0.9), "pytorch"),
            "takes (lr, gamma): too many",
        ),
        (lambda: c.from_deepxde(1, ("step", 1, 1), "jax"), "no DeepXDE jax schedule"),
        (lambda: c.from_deepxde(1, None, "torch"), "did you mean pytorch"),
        (lambda: c.from_mead(lr_scheduler_type=["cosine", "clr"]), "must begin with a warm-up"),
        (
            lambda: c.from_torch("SequentialLR", 1, schedulers=["StepLR"], milestones=[]),
            'schedulers[0] must be a mapping {"name"',
        ),
    ],
)
def test_errors_say_what_is_expected(call, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        call()
