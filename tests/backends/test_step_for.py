"""A concrete step can be passed to another framework. A traced step cannot."""

import numpy as np
import pytest

from lingsched.backends import step_for
from lingsched.errors import BackendError

# float32 cannot represent it.
LATE = 2**24 + 1


def assert_on_host(step, expected):
    assert type(step) is np.ndarray
    assert step.tolist() == expected
    assert step.dtype.kind == np.asarray(expected).dtype.kind


@pytest.mark.parametrize("step", [5, 2.5, [1, 2], np.arange(3)])
def test_a_python_or_numpy_step_is_unchanged(step):
    assert step_for("tf", step) is step


def test_a_step_of_the_same_framework_is_unchanged(jax):
    step = jax.numpy.asarray(5)
    assert step_for("jax", step) is step
    assert jax.jit(lambda traced: step_for("jax", traced))(step) == 5


@pytest.mark.parametrize("step", ["ten", None, True])
def test_an_invalid_step_type_is_rejected(step):
    with pytest.raises(BackendError, match="A step is a number"):
        step_for("tf", step)


def test_eager_tensorflow(tf):
    assert_on_host(step_for("jax", tf.constant(LATE)), LATE)
    assert_on_host(step_for("jax", tf.constant([[1, 2**40]], tf.int64)), [[1, 2**40]])
    assert_on_host(step_for("jax", tf.Variable(LATE)), LATE)
    assert_on_host(step_for("jax", tf.constant([2.5], tf.bfloat16)), [2.5])


def test_an_eager_tensor_keeps_its_value_inside_a_trace(tf):
    step = tf.constant(LATE)
    found = []
    tf.function(lambda: found.append(step_for("jax", step)), autograph=False)()
    assert_on_host(found[0], LATE)


def test_a_traced_tensorflow_step_is_rejected(tf):
    message = "A traced tensorflow step cannot give a jax value"
    with pytest.raises(BackendError, match=message):
        tf.function(lambda step: step_for("jax", step), autograph=False)(tf.constant(5))
    # Its value now would be frozen into the graph.
    variable = tf.Variable(5)
    with pytest.raises(BackendError, match=message):
        tf.function(lambda: step_for("jax", variable), autograph=False)()
    with tf.Graph().as_default(), pytest.raises(BackendError, match=message):
        step_for("jax", tf.compat.v1.placeholder(tf.int64))


def test_concrete_jax(jax):
    assert_on_host(step_for("tf", jax.numpy.asarray(LATE)), LATE)
    assert_on_host(step_for("tf", jax.numpy.asarray([2.5], "bfloat16")), [2.5])


def test_a_concrete_jax_array_keeps_its_value_inside_a_trace(jax):
    step = jax.numpy.asarray(LATE)
    found = []
    jax.jit(lambda: found.append(step_for("tf", step)))()
    assert_on_host(found[0], LATE)


@pytest.mark.parametrize("transform", ["jit", "vmap", "grad"])
def test_a_traced_jax_step_is_rejected(transform, jax):
    traced = getattr(jax, transform)(lambda step: step_for("tf", step))
    with pytest.raises(BackendError, match="A traced jax step cannot give a tensorflow value"):
        traced(jax.numpy.ones(2))


def test_concrete_torch(torch):
    assert_on_host(step_for("tf", torch.tensor(LATE)), LATE)
    assert_on_host(step_for("tf", torch.tensor([2.5], dtype=torch.bfloat16)), [2.5])
    assert_on_host(step_for("tf", torch.tensor(2.5, requires_grad=True)), 2.5)


def test_a_torch_step_with_no_value_is_rejected(torch):
    message = "A traced torch step cannot give a jax value"
    with pytest.raises(BackendError, match=message):
        torch.vmap(lambda step: step_for("jax", step))(torch.arange(2))
    with pytest.raises(BackendError, match=message):
        step_for("jax", torch.tensor(5, device="meta"))
