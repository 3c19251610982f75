"""Builds schedules from plain specs, and evaluates them in every way that a user can."""

import json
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


def recorded(name):
    return json.loads((DATA / name).read_text())


def public(name):
    """A file that others wrote, which is kept outside the repository."""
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
    """Params from `{"cls": name, field: value}`, without the library's own config reader."""
    if isinstance(spec, list):
        return [params(item, module) for item in spec]
    if not (isinstance(spec, dict) and "cls" in spec):
        return spec
    prefix, _, name = spec["cls"].rpartition(".")
    fields = {key: params(value, module) for key, value in spec.items() if key != "cls"}
    return getattr(jax_schedules if prefix else module, name).Params().Set(**fields)


def build(cls, /, **fields):
    return params({"cls": cls, **fields}).Instantiate()


def _tensorflow(s, steps, how):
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
    run = read if how == "eager" else tf.function(read, jit_compile=how == "xla")
    return run(tf.constant(steps)).numpy()


def x64(enabled=True):
    jax = pytest.importorskip("jax")
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(enabled)


def _jax(s, steps, how):
    jax = pytest.importorskip("jax")
    run = {
        "eager": s.value,
        "jit": jax.jit(s.value),
        "x64": jax.jit(s.value),
        "vmap": jax.vmap(s.value),
        "scan": lambda steps: jax.lax.scan(lambda _, step: (None, s.value(step)), None, steps)[1],
    }
    if how == "scalars":
        return np.array([s.value(step) for step in steps.tolist()])
    with x64(how == "x64"):
        return np.asarray(run[how](jax.numpy.asarray(steps)))


FLOAT64_MODES = ["python", "numpy"]
MODES = [
    *FLOAT64_MODES,
    *(f"tf-{how}" for how in ("eager", "scalars", "function", "xla", "session")),
    *(f"jax-{how}" for how in ("eager", "scalars", "jit", "vmap", "scan", "x64")),
    "torch",
]
ONE_MODE_EACH = [*FLOAT64_MODES, "tf-eager", "jax-eager", "torch"]
KERNEL_MODES = [*FLOAT64_MODES, "tf-eager", "tf-xla", "jax-eager", "jax-jit", "jax-x64", "torch"]


def fits(mode, steps):
    """The steps that a mode can hold: JAX has 32 bits unless it is told otherwise."""
    narrow = mode.startswith("jax") and mode not in ("jax-x64", "jax-scalars")
    return [step for step in steps if not narrow or step < 2**31]


def evaluate(s, steps, mode, dtype=None):
    count = len(steps)
    steps = np.asarray(steps, dtype)
    if mode == "python":
        return np.array([s(step) for step in steps.tolist()])
    if not mode.endswith("scalars"):
        steps = np.resize(steps, -(-count // 256) * 256)  # Eager JAX compiles once a shape.
    framework, _, how = mode.partition("-")
    if framework == "numpy":
        values = s(steps)
    elif framework == "torch":
        values = s(pytest.importorskip("torch").from_numpy(steps)).double().numpy()
    else:
        values = (_tensorflow if framework == "tf" else _jax)(s, steps, how)
    assert values.shape == steps.shape
    return np.asarray(values[:count], np.float64)


def assert_close(actual, expected, steps, rtol):
    """Relative, with no absolute slack; values up to 1e-12 need only be as small."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    tiny = np.abs(expected) <= 1e-12
    good = np.where(
        tiny, np.abs(actual) <= 2e-12, np.abs(actual - expected) <= rtol * abs(expected)
    )
    bad = [(steps[i], actual[i], expected[i]) for i in np.flatnonzero(~good)[:5]]
    assert not bad, f"(step, actual, expected): {bad}"
