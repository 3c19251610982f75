"""Every schedule, in every backend, mode and step dtype, against the 50-digit oracle."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings

from lingsched.hyperparams import registry
from tests import oracle
from tests.cases import CASES, cosine, line, spec, steps_for
from tests.support import FLOAT64_MODES, KERNEL_MODES, MODES, assert_close, evaluate, fits, params
from tests.trees import TREES

every_case = pytest.mark.parametrize(
    "index", range(len(CASES)), ids=[f"{i}-{case['cls']}" for i, case in enumerate(CASES)]
)


@functools.cache
def exact(index, step):
    """The oracle's value. Cases are passed by index, since a dict is not hashable."""
    return float(oracle.value(CASES[index], step))


def assert_exact(index, steps, mode, dtype=None):
    actual = evaluate(params(CASES[index]).Instantiate(), steps, mode, dtype)
    expected = [exact(index, step) for step in steps]
    assert_close(actual, expected, steps, rtol=1e-9 if mode in FLOAT64_MODES else 1e-5)


def test_every_registered_schedule_has_a_case():
    assert set(registry.builtin_schedules()) == {case["cls"] for case in CASES} | {"Paced"}


@pytest.mark.parametrize("mode", MODES)
@every_case
def test_values_are_exact_to_1e_5(index, mode):
    assert_exact(index, fits(mode, steps_for(CASES[index])), mode)


@pytest.mark.parametrize("mode", ["numpy", "tf-eager", "jax-eager", "jax-jit", "torch"])
@every_case
def test_the_steps_dtype_makes_no_difference(index, mode):
    # Each dtype represents every integer below its limit.
    limits = {np.int16: 2**15, np.int32: 2**31, np.uint32: 2**32, np.float32: 2**24}
    # jit recompiles for each case and dtype, which is slow, so it gets only one.
    dtypes = [np.uint32] if mode == "jax-jit" else list(limits)
    for dtype in dtypes:
        steps = [step for step in steps_for(CASES[index]) if step < limits[dtype]]
        assert_exact(index, steps, mode, dtype)


@pytest.mark.parametrize("mode", ["numpy", "tf-eager", "jax-eager", "torch"])
@every_case
def test_float64_is_honoured(index, mode):
    s = params(CASES[index]).Set(dtype="float64").Instantiate()
    steps = steps_for(CASES[index])
    actual = evaluate(s, steps, "jax-x64" if mode == "jax-eager" else mode)
    assert_close(actual, [exact(index, step) for step in steps], steps, 1e-9)


@every_case
def test_gradients_are_finite(index, jax):
    s = params(CASES[index]).Instantiate()
    # One shape for every case, since eager JAX compiles each operation once per shape.
    steps = np.resize(np.array(steps_for(CASES[index]), np.float32), 256)
    assert np.isfinite(jax.grad(lambda steps: s.value(steps).sum())(steps)).all()


def test_the_gradient_is_the_slope(jax):
    case = spec(
        "PiecewiseSchedule", boundaries=[10], schedules=[line((0, 0), (10, 2)), cosine(100)]
    )
    slope = jax.vmap(jax.grad(params(case).Instantiate().value))
    # Twice on the line, then halfway down the cosine, then after its end.
    expected = [0.2, 0.2, -np.pi / 200, 0]
    np.testing.assert_allclose(slope(np.array([0.0, 5, 60, 500])), expected, rtol=1e-6)


@pytest.mark.parametrize("mode", KERNEL_MODES)
@pytest.mark.parametrize("length", [100, 12_345, 10**6, 2**24 + 1, 10**8 + 7, 2 * 10**9, 5 * 10**9])
def test_linear_and_cosine_ramps_are_accurate_to_2e_6_up_to_their_last_step(length, mode):
    rng = np.random.default_rng(length)
    ends = [*range(40), *range(length - 40, length + 2)]
    steps = fits(mode, [*ends, *rng.integers(length, size=170).tolist()])
    ramps = [
        line((0, 3e-4), (length, 0)),
        line((0, 0), (length, 7)),
        cosine(length, 3, 0),
        cosine(length, 0, 3e-4),
        cosine(length, 3e-4, 3e-5),
    ]
    for case in ramps:
        actual = evaluate(params(case).Instantiate(), steps, mode)
        assert_close(actual, [float(oracle.value(case, t)) for t in steps], steps, 2e-6)


@pytest.mark.parametrize("mode", KERNEL_MODES)
def test_a_ramp_through_zero_is_accurate_against_its_larger_end(mode):
    case = line((0, -0.3), (10**6, 0.7))
    steps = [*range(299_990, 300_010), 10**5, 9 * 10**5]  # It crosses 0 at step 300,000.
    expected = [float(oracle.value(case, t)) for t in steps]
    actual = evaluate(params(case).Instantiate(), steps, mode)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6 * 0.7)


@pytest.mark.parametrize("mode", KERNEL_MODES)
@pytest.mark.parametrize("cls", ["LinearSchedule", "PolynomialSchedule", "ExponentialSchedule"])
def test_end_values_are_exact(cls, mode):
    more = {"power": 2.5} if cls == "PolynomialSchedule" else {}
    s = params(spec(cls, start=(77, 0.1), limit=(10**9 + 1, 0.003), **more)).Instantiate()
    dtype = np.float64 if mode in FLOAT64_MODES else np.float32
    expected = np.array([0.1, 0.1, 0.003, 0.003], dtype)
    assert evaluate(s, [0, 77, 10**9 + 1, 2 * 10**9], mode).tolist() == expected.tolist()


@pytest.mark.parametrize("mode", ["python", "numpy", "tf-eager", "jax-eager", "jax-jit", "torch"])
@settings(max_examples=40)
@given(case=TREES)
def test_random_trees(case, mode):
    steps = fits(mode, steps_for(case))
    actual = evaluate(params(case).Instantiate(), steps, mode)
    assert_close(actual, [float(oracle.value(case, t)) for t in steps], steps, 1e-5)
