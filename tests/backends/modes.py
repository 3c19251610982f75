"""Runs a bare function of `(xp, step)` in each backend, eager and compiled."""

import numpy as np
import pytest

from lingsched import backends
from tests.support import x64

HOST = [("python", "float64"), ("numpy", "float64")]
FRAMEWORKS = [
    (mode, dtype)
    for mode in ("tf-eager", "tf-function", "tf-xla", "jax-eager", "jax-jit", "torch")
    for dtype in ("float32", "float64")
]
every_mode = pytest.mark.parametrize(("mode", "dtype"), HOST + FRAMEWORKS)

# Under 20 units in the last place. XLA's `sinh` needs 12 of them at 40.
RTOL = {"float32": 2e-6, "float64": 4e-15}


def run(function, steps, mode, dtype):
    """The values at `steps`, as a float64 array."""
    name, _, how = mode.partition("-")
    if name in backends.FRAMEWORKS:
        framework = pytest.importorskip(backends.FRAMEWORKS[name])
    xp = backends.get(name, dtype)

    def evaluate(step):
        return xp.run(function, step)

    steps = np.asarray(steps)
    if name == "python":
        values = [evaluate(step) for step in steps.tolist()]
    elif name == "numpy":
        values = evaluate(steps)
    elif name == "torch":
        values = evaluate(framework.from_numpy(steps))
    elif name == "tf":
        if how != "eager":
            evaluate = framework.function(evaluate, jit_compile=how == "xla", autograph=False)
        values = evaluate(framework.constant(steps))
    else:
        if how == "jit":
            evaluate = framework.jit(evaluate)
        with x64(dtype == "float64"):
            values = evaluate(framework.numpy.asarray(steps))
    return np.asarray(values).astype(np.float64)


def run_each(compute, mode, dtype):
    """The list of scalars that `compute(xp)` gives, from one trace of it."""

    def select(xp, index):
        value = xp.to_float(0)
        for position, result in enumerate(compute(xp)):
            value = xp.where(index == position, result, value)
        return value

    count = len(compute(backends.PYTHON))
    return run(select, range(count), mode, dtype)
