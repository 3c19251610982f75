"""The LARS and LAMB rules, on single arrays."""

import numpy as np
import pytest

from lingsched.optim import rules

WEIGHT = np.array([3.0, 4.0], "float32")
GRADIENT = np.array([1.0, -7.0], "float32")
COMPLEX_WEIGHT = np.array([1 + 2j, -2j, 4], "complex64")
COMPLEX_GRADIENTS = np.array([[3 + 4j, 1j, -2], [1 - 1j, 0.5, 2j]], "complex64")


def first_update(rule, ops, weight, gradient):
    zeros = [ops.zeros_like(weight) for _ in rule.moments]
    return rule.update(ops, weight, gradient, zeros, rate=1.0, number=1.0, excluded=False)


def lamb(**settings):
    return rules.Lamb(beta1=0.5, beta2=0.5, epsilon=0, **settings)


# At a rate of 1, the update's norm equals the weight's clamped norm. Unclamped, that is 5.
@pytest.mark.parametrize(
    ("bounds", "length"),
    [
        ({"upper_bound": 2.0}, 2),
        ({"upper_bound": 2}, 2),
        ({"upper_bound": 0.0}, 5),
        ({"lower_bound": 8.0}, 8),
        ({"lower_bound": 8.0, "upper_bound": 0.0}, 8),
        ({"lower_bound": 0.0, "upper_bound": 10.0}, 5),
    ],
    ids=str,
)
def test_bounds_may_be_traced(jax, bounds, length):
    def step(bounds):
        return first_update(lamb(**bounds), jax.numpy, WEIGHT, GRADIENT)[0]

    assert np.linalg.norm(step(bounds)) == pytest.approx(length, rel=1e-6)
    assert np.linalg.norm(jax.jit(step)(bounds)) == pytest.approx(length, rel=1e-6)


@pytest.mark.parametrize(
    ("gradient", "limit", "clipped"),
    [
        (GRADIENT, 2.0, [1, -2]),
        (GRADIENT, 0.0, [1, -7]),
        (np.array([3 + 4j, 0], "complex64"), 2.5, [1.5 + 2j, 0]),
        (np.array([3 + 4j, 0], "complex64"), 0.0, [3 + 4j, 0]),
    ],
)
def test_the_gradients_limit_may_be_traced(jax, gradient, limit, clipped):
    def mean(limit):
        weight = WEIGHT.astype(gradient.dtype)
        _, moments = first_update(lamb(clip_gradient=limit), jax.numpy, weight, gradient)
        return moments[0]

    np.testing.assert_allclose(2 * mean(limit), clipped, rtol=1e-6)
    np.testing.assert_allclose(2 * jax.jit(mean)(limit), clipped, rtol=1e-6)


@pytest.mark.parametrize("injected", [False, True], ids=["fixed", "injected"])
@pytest.mark.parametrize("name", ["lars", "lamb"])
def test_complex_weights_train_as_in_optax(jax, name, injected):
    optax = pytest.importorskip("optax")
    from lingsched_jax import optimizers

    def trained(tx):
        weight = jax.numpy.asarray(COMPLEX_WEIGHT)
        state = tx.init(weight)
        update = jax.jit(tx.update)
        for gradient in COMPLEX_GRADIENTS:
            change, state = update(gradient, state, weight)
            weight = weight + change
        return weight

    ours = getattr(optimizers, name)
    if injected:
        ours = optax.inject_hyperparams(ours)
    if name == "lars":
        # With no decay, which optax counts in the gradient's norm.
        settings = {"trust_coefficient": 0.5, "nesterov": True}
        inactive_bounds = {}
    else:
        settings = {"weight_decay": 0.1}
        inactive_bounds = {"upper_bound": 100.0, "clip_gradient": 100.0}
    expected = trained(getattr(optax, name)(0.1, **settings))
    np.testing.assert_allclose(
        trained(ours(0.1, **settings, **inactive_bounds)), expected, rtol=1e-5
    )


@pytest.mark.parametrize("excluded", [False, True])
@pytest.mark.parametrize(
    "rule",
    [rules.Lars(0.9, 0.1, 0.1, 0, nesterov=True), lamb(weight_decay=0.1, bias_correction=False)],
    ids=["lars", "lamb"],
)
def test_an_update_changes_none_of_its_arguments(torch, rule, excluded):
    weight, gradient, rate = torch.full([2], 2.0), torch.full([2], 2.0), torch.tensor(2.0)
    moments = [torch.full([2], 2.0) for _ in rule.moments]
    rule.update(torch, weight, gradient, moments, rate=rate, number=1.0, excluded=excluded)
    for argument in [weight, gradient, rate, *moments]:
        assert (argument == 2).all()
