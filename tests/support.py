"""Builds schedules from plain specs, and evaluates them in every way that a user can."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from lingsched import py_utils, schedule
from lingsched_jax import schedules as jax_schedules

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
CONFIGS = ROOT / "configs"

# A mode is a framework and a way of calling it. "scalars" makes a call for each step, as does
# "python", and the others make one call with an array.
FLOAT64_MODES = ["python", "numpy"]
TF_MODES = ["tf-eager", "tf-scalars", "tf-function", "tf-xla", "tf-session"]
JAX_MODES = ["jax-eager", "jax-scalars", "jax-jit", "jax-vmap", "jax-scan", "jax-x64"]
MODES = [*FLOAT64_MODES, *TF_MODES, *JAX_MODES, "torch"]
ONE_MODE_EACH = [*FLOAT64_MODES, "tf-eager", "jax-eager", "torch"]
# The modes whose arithmetic can differ. Each of the others does the same sums as one of these.
KERNEL_MODES = [*FLOAT64_MODES, "tf-eager", "tf-xla", "jax-eager", "jax-jit", "jax-x64", "torch"]

# Eager JAX compiles anew for each shape, so arrays of steps are padded to a multiple of this.
_PADDING = 256
_TINY = 1e-12


def recorded(name):
    """The content of a JSON file in tests/data."""
    return json.loads((DATA / name).read_text())


def public(name):
    """The path of a file that others wrote, and is kept outside the repository. Skips without."""
    path = ROOT.parent / "shared" / "public" / name
    if not path.exists():
        pytest.skip(f"{name} is not beside the checkout")
    return path


def python(code, *args, **options):
    """Runs code in a new interpreter, and gives what it printed."""
    command = [sys.executable, "-c", code, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=ROOT, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def params(spec, module=schedule):
    """Params from `{"cls": name, field: value}`, without the library's own config reader.

    The class is looked up in `module`. One whose name has a prefix, such as `jax.Polynomial`, is
    looked up in `lingsched_jax.schedules`.
    """
    if isinstance(spec, list):
        return [params(item, module) for item in spec]
    if not (isinstance(spec, dict) and "cls" in spec):
        return spec
    prefix, _, name = spec["cls"].rpartition(".")
    cls = getattr(jax_schedules if prefix else module, name)
    fields = {key: params(value, module) for key, value in spec.items() if key != "cls"}
    return cls.Params().Set(**fields)


def build(cls, /, **fields):
    """An instantiated schedule of the class that has this name."""
    return params({"cls": cls, **fields}).Instantiate()


def x64(enabled=True):
    """A context in which JAX has 64-bit numbers, or has not."""
    jax = pytest.importorskip("jax")
    if hasattr(jax, "enable_x64"):
        return jax.enable_x64(enabled)
    return jax.experimental.enable_x64(enabled)  # Older releases have it here.


def fits(mode, steps):
    """The steps that a mode can hold: JAX's arrays have 32 bits unless it is told otherwise."""
    if mode.startswith("jax") and mode not in ("jax-x64", "jax-scalars"):
        return [step for step in steps if step < 2**31]
    return list(steps)


def evaluate(s, steps, mode, dtype=None):
    """The schedule's values in one of the `MODES`, as an array. `dtype` is that of the steps."""
    count = len(steps)
    steps = np.asarray(steps, dtype)
    if mode == "python":
        return np.array([s(step) for step in steps.tolist()])
    framework, _, how = mode.partition("-")
    if how != "scalars":
        steps = np.resize(steps, math.ceil(count / _PADDING) * _PADDING)
    if framework == "numpy":
        values = s(steps)
    elif framework == "torch":
        torch = pytest.importorskip("torch")
        values = s(torch.from_numpy(steps)).double().numpy()
    elif framework == "tf":
        values = _in_tensorflow(s, steps, how)
    else:
        values = _in_jax(s, steps, how)
    assert values.shape == steps.shape
    return np.asarray(values[:count], np.float64)


def _in_tensorflow(s, steps, how):
    tf = pytest.importorskip("tensorflow")

    def read(step):
        with py_utils.GlobalStepContext(step):
            return s.Value()

    if how == "session":
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            step = tf.compat.v1.placeholder(steps.dtype)
            value = read(step)
            session.run(tf.compat.v1.global_variables_initializer())
            return session.run(value, {step: steps})
    if how == "scalars":
        return np.array([read(tf.constant(step)).numpy() for step in steps])
    if how == "eager":
        return read(tf.constant(steps)).numpy()
    traced = tf.function(read, jit_compile=how == "xla")
    return traced(tf.constant(steps)).numpy()


def _in_jax(s, steps, how):
    jax = pytest.importorskip("jax")
    if how == "scalars":
        return np.array([s.value(step) for step in steps.tolist()])

    def scan(steps):
        _, values = jax.lax.scan(lambda carry, step: (carry, s.value(step)), None, steps)
        return values

    functions = {
        "eager": s.value,
        "jit": jax.jit(s.value),
        "x64": jax.jit(s.value),
        "vmap": jax.vmap(s.value),
        "scan": scan,
    }
    with x64(enabled=how == "x64"):
        return np.asarray(functions[how](jax.numpy.asarray(steps)))


def assert_close(actual, expected, steps, rtol):
    """Relative, with no absolute slack; values up to 1e-12 need only be as small."""
    actual = np.asarray(actual, float)
    expected = np.asarray(expected, float)
    is_near = np.abs(actual - expected) <= rtol * np.abs(expected)
    is_as_small = np.abs(actual) <= 2 * _TINY
    is_good = np.where(np.abs(expected) <= _TINY, is_as_small, is_near)
    bad = [(steps[i], actual[i], expected[i]) for i in np.flatnonzero(~is_good)[:5]]
    assert not bad, f"(step, actual, expected): {bad}"
