"""The step context, and the table that takes a step of any framework."""

import asyncio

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


@pytest.mark.parametrize("kind", ["int", "float", "tensor"])
@pytest.mark.parametrize("place", ["body", "xla", "branch", "inner function"])
def test_a_traced_function_reads_the_step_of_each_calls_context(kind, place, tf):
    s = params(RAMP).Instantiate()
    functions = {
        "branch": lambda: tf.cond(tf.random.uniform([]) < 2, s.Value, lambda: 0.0),
        "inner function": lambda: tf.function(s.Value)(),
    }
    read = tf.function(functions.get(place, s.Value), jit_compile=place == "xla")
    make = {"int": int, "float": float, "tensor": tf.constant}[kind]
    for step in (0, 25, 50):
        with py_utils.GlobalStepContext(make(step)):
            assert float(read()) == step / 100


def test_a_traced_function_refuses_a_call_with_no_usable_step(tf):
    read = tf.function(params(RAMP).Instantiate().Value)
    with py_utils.GlobalStepContext(5):
        read()
    for step in (None, 2.5):
        with py_utils.GlobalStepContext(step), pytest.raises(ConfigError, match="was traced in"):
            read()


def test_a_constant_step_in_a_session_is_refused_only_inside_a_function(tf):
    s = params(RAMP).Instantiate()
    with tf.Graph().as_default(), py_utils.GlobalStepContext(25):
        value = tf.cond(tf.random.uniform([]) < 2, s.Value, lambda: 0.0)
        with tf.compat.v1.Session() as session:
            assert session.run(value) == 0.25
        with pytest.raises(ConfigError, match="would freeze the step"):
            tf.function(s.Value)()


def test_a_variable_from_outside_stays_live(tf):
    s = params(RAMP).Instantiate()
    step = tf.Variable(25, dtype=tf.int64)
    read = tf.function(lambda: s.Value())
    with py_utils.GlobalStepContext(step):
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


def test_a_constant_step_is_refused_in_a_function_inside_a_cond(tf):
    s = params(RAMP).Instantiate()
    # AutoGraph would wrap the error in one of its own.
    inner = tf.function(lambda: s.Value(), autograph=False)
    outer = tf.function(lambda take: tf.cond(take, inner, lambda: 0.0), autograph=False)
    with py_utils.GlobalStepContext(5), pytest.raises(ConfigError, match=r"inside tf\.cond"):
        outer(tf.constant(True))
