"""Regression tests for the bugs in Lingvo's schedules.

Its bugs in Params are in tests/hyperparams, and those of its step context in test_py_utils.py.
"""

import math

import numpy as np
import pytest

from lingsched import ConfigError, py_utils
from tests.cases import CASES, constant, cosine, line, spec
from tests.support import KERNEL_MODES, build, evaluate, fits, params

every_mode = pytest.mark.parametrize("mode", KERNEL_MODES)
RAMP = line((0, 0), (100, 1))


def test_a_step_argument_reaches_nested_parts(tf):
    parts = [line((0, 0), (20_000, 2)), cosine(40_000, 2)]
    inner = spec("Piecewise", boundaries=[20_000], schedules=parts)
    for case in (inner, spec("Cycle", schedules=[inner], steps=[10**5])):
        s = params(case).Instantiate()
        with py_utils.GlobalStepContext(0):
            assert float(s.Value(40_000)) == pytest.approx(1)
        with py_utils.GlobalStepContext(40_000):
            assert float(s.Value()) == pytest.approx(1)


@every_mode
@pytest.mark.parametrize("boundary", [2**24 + 1, 10**8, 5 * 10**9])
def test_large_boundaries_are_exact(boundary, mode):
    steps = fits(mode, [2**31 - 1, boundary - 1, boundary])
    table = build("PiecewiseConstant", boundaries=[boundary], values=[1, 2])
    parts = build("Piecewise", boundaries=[boundary], schedules=[constant(1), constant(2)])
    expected = [1 if step < boundary else 2 for step in steps]
    for s in (table, parts):
        assert evaluate(s, steps, mode).tolist() == expected


@every_mode
@pytest.mark.parametrize(
    ("case", "step", "expected"),
    [
        (cosine(5e9), 10**9, 0.9045085),  # (1 + cos(pi / 5)) / 2
        (cosine(10**6), 10**6 - 10, 2.4674011e-10),  # sin(1e-5 * pi / 2)^2
        (spec("jax.PiecewiseConstant", boundaries=[10, 20], values=[0, 1, 2]), 2, 0),
        (spec("jax.PiecewiseConstant", boundaries=[10, 20], values=[-3, -1, 2]), 10, -1),
        (spec("LinearRampupCosine", total_steps=100), 0, 1),
        (spec("Annealing", init=5, lower_bound=0.1, factor=0.9), 0, 5),
        (spec("SqrtDecayToZero", warmup_steps=10, starting_lr=1, final_steps=100), 200, 0),
        (spec("SqrtDecayToZero", warmup_steps=10, starting_lr=1, final_steps=100), 3, 1),
        (spec("LinearRampupSqrtDecayByBatchSizeAndReplicas", batch_size=8), -1, 0),
        (spec("StepwiseExponential", decay=0.5, num_steps_per_decay=10), 10, 0.5),
    ],
)
def test_values_that_lingvo_gets_wrong(case, step, expected, mode):
    actual = evaluate(params(case).Instantiate(), [step], mode)[0]
    assert actual == pytest.approx(expected, rel=2e-6, abs=0)


@every_mode
@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_a_part_that_is_not_selected_does_not_leak(bad, mode):
    wild = spec("Scaled", schedule=RAMP, factor=bad)
    for s in (
        build("PiecewiseConstant", boundaries=[10], values=[0.5, bad]),
        build("Piecewise", boundaries=[10], schedules=[constant(0.5), wild]),
        build("Cycle", steps=[10, 10], schedules=[constant(0.5), line((0, 1), (20, bad))]),
    ):
        assert evaluate(s, [3, 15], mode)[0] == 0.5


def test_a_part_that_is_not_selected_does_not_leak_into_the_gradient(jax):
    wild = spec("Scaled", schedule=RAMP, factor=math.inf)
    s = build("Piecewise", boundaries=[50], schedules=[RAMP, wild])
    assert jax.grad(s.value)(3.0) == pytest.approx(0.01)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_every_schedule_gives_its_dtype(dtype, tf, jax, torch):
    for case in CASES:
        s = params(case).Set(dtype=dtype).Instantiate()
        assert s.Value(3).dtype == getattr(tf, dtype)
        assert s.Value(tf.constant([3])).dtype == getattr(tf, dtype)
        assert s.value(3).dtype == getattr(jax.numpy, dtype)
        assert s.value(jax.numpy.arange(256)).dtype == getattr(jax.numpy, dtype)
        assert s(torch.tensor(3)).dtype == getattr(torch, dtype)
        assert type(s(3)) is float


@pytest.mark.parametrize("mode", ["tf-eager", "tf-xla", "jax-jit", "torch"])
def test_bfloat16_rounds_the_result_and_not_the_step(mode):
    s = build("Linear", start=(100_000, 0), limit=(100_004, 1), dtype="bfloat16")
    assert evaluate(s, [100_001, 100_003], mode).tolist() == [0.25, 0.75]


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_results_have_the_shape_of_the_steps(shape, tf, jax, torch):
    steps = np.ones(shape, np.int32)
    for case in (
        constant(1),
        RAMP,
        spec("PiecewiseConstant", boundaries=[*range(9)], values=[0] * 10),
    ):
        s = params(case).Instantiate()
        assert s(steps).shape == shape
        assert tuple(s.Value(steps).shape) == shape
        assert s.value(steps).shape == shape
        assert tuple(s(tf.constant(steps)).shape) == shape
        assert s(jax.numpy.asarray(steps)).shape == shape
        assert tuple(s(torch.tensor(steps)).shape) == shape


def test_jax_takes_python_ints_of_any_size(jax):
    s = build("PiecewiseConstant", boundaries=[2**32 + 1], values=[1, 2])
    assert isinstance(s.value(3), jax.Array)
    assert s.value(2**32) == 1
    assert s.value(2**32 + 1) == 2
    assert s.value(np.int64(2**32 + 1)) == 2


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (cosine(10, cyclical="False"), "cyclical must be true or false, got 'False'"),
        (spec("Transformer", warmup_steps=-1), "warmup_steps must be at least 0, got -1"),
        (spec("CombinedMinimum", schedules=[]), "schedules must have at least one entry"),
        (
            spec("CombinedMinimum", schedules=[RAMP, cosine(-5)]),
            "schedules[1].total_steps must be above 0, got -5",
        ),
        (
            spec("Scaled", schedule=line((5, 1), (5, 2))),
            "schedule.limit[0] must be above start[0] (5), got 5",
        ),
        (
            spec("PiecewiseConstant", boundaries=[20, 10], values=[1, 2, 3]),
            "boundaries must be in increasing order",
        ),
        (
            spec("PiecewiseConstant", boundaries=[20], values=[1]),
            "values must have one more entry than boundaries",
        ),
        (
            spec("PiecewiseConstant", boundaries=[math.nan], values=[1, 2]),
            "boundaries[0] must be a number of steps",
        ),
        (spec("InverseSigmoid"), "k must be set"),
        (spec("Transformer", worker_replicas=math.inf), "worker_replicas must be finite"),
        (spec("Exponential", limit=(9, 0)), "limit[1] must be above 0"),
        (spec("Linear", start=(1, 2, 3)), "start must be a list of 2 values"),
        (spec("Polynomial", origin="end"), "origin must be one of start, limit"),
        (spec("Cycle", schedules=[RAMP], steps=[0]), "steps must add up to more than 0"),
        (spec("Scaled", schedule="fast"), "schedule must be a schedule, its Params, a number"),
        (spec("Constant", value="0.1"), "value must be a number"),
        (spec("Linear", dtype="int32"), "dtype must be float32"),
    ],
)
def test_bad_fields_are_rejected_by_path(case, message):
    with pytest.raises(ConfigError) as caught:
        params(case).Instantiate()
    assert str(caught.value).startswith(message)
