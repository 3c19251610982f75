"""Any concrete step works with any entry point. Only another framework's tracer is refused."""

import numpy as np
import pytest

from lingsched import ConfigError, py_utils
from tests.cases import spec
from tests.schedule.subclasses import RAMP, Doubling
from tests.support import build, params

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
    """The ramp, alone or times a factor of 1, which takes another way through the code."""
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


def test_explicit_state_refuses_a_step_that_it_cannot_hold(jax):
    s = build("DevBased")
    for step in (2**31, np.int64(2**32 + 25)):
        with pytest.raises(ConfigError, match="jax_enable_x64"):
            s.observe(s.initial_state(), step, 1.0)


def test_a_step_that_another_framework_traces_is_refused(tf, jax):
    s = params(RAMP).Instantiate()
    with pytest.raises(ConfigError, match="jax step cannot give a tensorflow value"):
        jax.jit(s.Value)(3)
    with pytest.raises(ConfigError, match="tensorflow step cannot give a jax value"):
        tf.function(s.value, autograph=False)(tf.constant(3))
