"""A real DeepXDE model trains with our schedules. It is skipped unless DeepXDE is installed."""

import importlib.util
import os

import pytest

from tests.support import python

TRAIN = """
import deepxde as dde, numpy as np
from lingsched.schedule import PiecewiseConstant
rate = PiecewiseConstant.Params().Set(boundaries=[3, 6], values=[0, 0.01, 0]).Instantiate()
if dde.backend.backend_name == "tensorflow":
    from lingsched.adapters.keras import LearningRate
    rate = LearningRate(rate)
def pde(x, y):
    if isinstance(y, tuple):  # On JAX, the network's output comes with the function that gave it.
        y = y[0]
    return y - 1
data = dde.data.PDE(dde.geometry.Interval(0, 1), pde, [], num_domain=16)
model = dde.Model(data, dde.nn.FNN([1, 8, 1], "tanh", "Glorot normal"))
model.compile("adam", lr=rate)
history, _ = model.train(iterations=9, display_every=1)
print("changes", *np.sign(np.diff(np.ravel(history.loss_train))).astype(int))
"""


@pytest.mark.skipif(not importlib.util.find_spec("deepxde"), reason="DeepXDE is not installed")
@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_the_loss_falls_exactly_while_the_rate_is_above_0(backend):
    printed = python(TRAIN, env={**os.environ, "DDE_BACKEND": backend})
    # The sign of each update's change to the loss. Only steps 3, 4 and 5 have a rate.
    assert "changes 0 0 0 -1 -1 -1 0 0 0" in printed
