"""`BaseSchedule`: building one, and evaluating it at a step of any type."""

import pickle

import numpy as np
import pytest

from lingsched import ConfigError, py_utils, schedule
from tests.cases import constant, spec
from tests.schedule.subclasses import RAMP, Doubling, Raised, Wobble, after_100
from tests.support import build, evaluate, params, python


@pytest.mark.parametrize("mode", ["python", "numpy", "tf-xla", "jax-jit", "torch"])
def test_a_subclass_with_a_curve_runs_everywhere(mode):
    s = after_100(Wobble.Params().Set(rate=0.5))
    assert evaluate(s, [102], mode)[0] == pytest.approx(np.sin(1))


def test_params_know_the_subclass_that_they_came_from():
    for cls in (Doubling, Raised, Wobble, schedule.ConstantOne):
        p = cls.Params()
        assert p.cls is cls
        assert type(p.Instantiate()) is cls
        assert pickle.loads(pickle.dumps(p)) == p


def test_a_schedule_is_detached_from_its_params():
    p = params(constant(1))
    s = p.Instantiate()
    p.value = 2
    assert s(0) == 1
    assert s.params.value == 1
    assert s.params.Copy().Set(value=3).Instantiate()(0) == 3


def test_frozen_params_instantiate_and_direct_construction_checks():
    p = params(RAMP)
    p.Freeze()
    assert p.Instantiate()(50) == 0.5
    with pytest.raises(ConfigError, match="total_steps"):
        schedule.Cosine(schedule.Cosine.Params())


def test_numpy_numbers_and_arrays_are_fields_too():
    s = build("PiecewiseConstant", boundaries=np.array([10]), values=(np.float32(0.5), np.int64(2)))
    assert s(range(9, 11)).tolist() == [0.5, 2]


@pytest.mark.parametrize("step", ["10", None, True, [None], np.array(["1"]), 1j])
def test_an_invalid_step_type_is_rejected(step):
    with pytest.raises(TypeError, match=r"[Ss]tep"):
        params(RAMP).Instantiate()(step)


def test_value_falls_back_on_the_global_step_unless_it_is_hidden(tf):
    s = params(RAMP).Instantiate()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        session.run(py_utils.GetOrCreateGlobalStepVar().assign(25))
        assert session.run(s.Value()) == 0.25
        with py_utils.GlobalStepContext(None), pytest.raises(ConfigError, match="no step"):
            s.Value()


def test_piecewise_constant_keeps_the_values_dtype(tf):
    found = py_utils.PiecewiseConstant([0, 1, 2**40], [1, 2**40], [1, 2, 2**60 + 1], tf.int64)
    assert found.numpy().tolist() == [1, 2, 2**60 + 1]
    assert float(py_utils.PiecewiseConstant(3, [], [0.5], tf.float32)) == 0.5


def test_importing_and_calling_loads_no_framework_and_prints_nothing():
    code = """
import sys, lingsched, lingsched_jax.schedules
lingsched.load("configs/rnmt.yaml").Instantiate()["learning_rate"](5)
print(*{"tensorflow", "jax", "torch", "absl"} & set(sys.modules), end="")
"""
    assert python(code) == ""


@pytest.mark.parametrize("mode", ["numpy", "tf-eager", "jax-jit", "torch"])
def test_infinite_steps_and_integer_values_are_accepted_as_in_lingvo(mode):
    s = build("PiecewiseConstant", boundaries=[10, np.inf], values=[32, 64, 0], dtype="int32")
    assert evaluate(s, [0, 2**31 - 1], mode).tolist() == [32, 64]
    s = build("LinearRampupExponentialDecay", decay_start=1e20, decay_end=np.inf)
    assert evaluate(s, [2**31 - 1], mode).tolist() == [1]


# Any concrete step works with any entry point. Only another framework's tracer is rejected.
STEP_MAKERS = {
    "tensorflow": lambda tf: tf.constant,
    "jax": lambda jax: jax.numpy.asarray,
    "torch": lambda torch: torch.tensor,
    "numpy": lambda np: np.asarray,
}


@pytest.fixture(params=STEP_MAKERS)
def make_step(request):
    return STEP_MAKERS[request.param](pytest.importorskip(request.param))


@pytest.fixture(params=["plain", "with a dev metric"])
def ramp(request):
    """The ramp, alone or times a factor of 1, which takes another code path."""
    if request.param == "plain":
        return params(RAMP).Instantiate()
    return build("Product", schedules=[RAMP, spec("DevBased")])


@pytest.mark.parametrize(("step", "expected"), [(25, 0.25), (12.5, 0.125), ([0, 50], [0, 0.5])])
def test_a_concrete_step_of_any_framework(tf, jax, ramp, make_step, step, expected):
    with py_utils.GlobalStepContext(make_step(step)):
        in_context = ramp.Value()
    for value in (in_context, ramp.Value(make_step(step))):
        assert isinstance(value, tf.Tensor)
        assert value.numpy().tolist() == expected
    for state in (None, ramp.initial_state()):
        value = ramp.value(make_step(step), state)
        assert isinstance(value, jax.Array)
        assert value.tolist() == expected


def test_a_foreign_step_reaches_raw_code_and_explicit_state(tf, jax, make_step):
    assert float(build("Scaled", schedule=Doubling.Params(), factor=1).Value(make_step(25))) == 0.5
    s = build("DevBased", window=100)
    state = s.initial_state()
    for step in (100, 200):
        state = s.observe(state, make_step(step), 1.0)
    assert s.value(200, state) == 0.5


@pytest.mark.parametrize("step", [2**31, 2**32 + 25])
def test_a_step_beyond_32_bits_does_not_wrap_in_jax(tf, jax, ramp, step):
    for given in (step, [step], np.int64(step), np.array([step]), tf.constant(step, tf.int64)):
        assert ramp.value(given) == 1
        assert ramp.value(given, ramp.initial_state()) == 1


def test_explicit_state_rejects_a_step_that_overflows_int32(jax):
    s = build("DevBased")
    for step in (2**31, np.int64(2**32 + 25)):
        with pytest.raises(ConfigError, match="jax_enable_x64"):
            s.observe(s.initial_state(), step, 1.0)


def test_a_step_that_another_framework_traces_is_rejected(tf, jax):
    s = params(RAMP).Instantiate()
    with pytest.raises(ConfigError, match="jax step cannot give a tensorflow value"):
        jax.jit(s.Value)(3)
    with pytest.raises(ConfigError, match="tensorflow step cannot give a jax value"):
        tf.function(s.value, autograph=False)(tf.constant(3))
