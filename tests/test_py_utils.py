"""The step context, and the table that takes a step of any framework."""

import asyncio
import warnings

import pytest

from lingsched import ConfigError, py_utils
from lingsched.errors import BackendError
from tests.cases import line
from tests.support import params

RAMP = line((0, 0), (100, 1))


def test_asyncio_tasks_keep_their_own_steps():
    async def read(step):
        with py_utils.GlobalStepContext(step):
            await asyncio.sleep(0)
            return py_utils.GetGlobalStep()

    async def both():
        return await asyncio.gather(read(1), read(2))

    assert asyncio.run(both()) == [1, 2]


def test_a_missing_step_says_how_to_give_one(tf):
    s = params(RAMP).Instantiate()
    with (
        tf.Graph().as_default(),
        pytest.raises(ConfigError, match=r"Value\(step\).*GlobalStepContext"),
    ):
        s.Value()


@pytest.mark.parametrize("kind", ["int", "tensor"])
def test_a_step_frozen_into_a_trace_warns_once(kind, tf):
    s = params(RAMP).Instantiate()
    step = 5 if kind == "int" else tf.constant(5)
    with py_utils.GlobalStepContext(step), pytest.warns(UserWarning, match="tf.Variable") as caught:
        tf.function(lambda: s.Value() + s.Value())()
    assert len([w for w in caught if "frozen" in str(w.message)]) == 1


def test_a_variable_from_outside_stays_live_and_is_not_warned_about(tf):
    s = params(RAMP).Instantiate()
    step = tf.Variable(25, dtype=tf.int64)
    read = tf.function(lambda: s.Value())
    with py_utils.GlobalStepContext(step), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*frozen")
        assert float(read()) == 0.25
        step.assign(50)
        assert float(read()) == 0.5
        assert float(s.Value()) == 0.5


def look_up(step):
    return py_utils.PiecewiseConstant(step, [10, 20], [1.0, 2.0, 3.0], "float32")


@pytest.mark.parametrize(("steps", "expected"), [(10, 2), ([9, 10, 20], [1, 2, 3]), (19.5, 2)])
def test_piecewise_constant_takes_a_concrete_step_of_any_framework(steps, expected, tf, jax, torch):
    for step in (steps, tf.constant(steps), jax.numpy.array(steps), torch.tensor(steps)):
        value = look_up(step)
        assert isinstance(value, tf.Tensor)
        assert value.numpy().tolist() == expected


def test_piecewise_constant_takes_a_torch_step_that_needs_a_gradient(tf, torch):
    assert float(look_up(torch.tensor(15.0, requires_grad=True))) == 2


def test_piecewise_constant_takes_tensorflows_own_traced_step(tf):
    assert float(tf.function(look_up)(tf.constant(15))) == 2


def test_piecewise_constant_rejects_a_step_that_jax_is_tracing(tf, jax):
    with pytest.raises(BackendError, match="A traced jax step cannot give a tensorflow value"):
        jax.jit(look_up)(15)
