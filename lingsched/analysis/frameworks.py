"""Evaluates a schedule with a framework's own kernels, through its own entry point."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from lingsched.analysis.sampling import Steps, Values
from lingsched.backends import FRAMEWORKS
from lingsched.errors import InvalidValueError, import_extra
from lingsched.py_utils import GlobalStepContext
from lingsched.schedule import BaseSchedule


def values(
    schedule: BaseSchedule,
    steps: Sequence[int] | Steps,
    backend: str = "numpy",
    compiler: str | None = None,
) -> Values:
    """The schedule at `steps`, as float64, with any history replayed.

    Args:
        schedule: What to evaluate.
        steps: Whole steps.
        backend: `numpy`, `tf`, `jax` or `torch`.
        compiler: None for eager mode; `tf.function` or `xla` for TensorFlow; `jit` for JAX.
    """
    schedule, steps = schedule.Replayed(), np.asarray(steps, np.int64)
    if backend == "numpy":
        return np.asarray(schedule(steps))
    if backend not in FRAMEWORKS:
        raise InvalidValueError(f"one of numpy, {', '.join(FRAMEWORKS)}", backend)
    framework = import_extra(FRAMEWORKS[backend], backend)
    if backend == "torch":
        return np.asarray(schedule(framework.from_numpy(steps)).double().numpy())
    run = _in_tensorflow if backend == "tf" else _in_jax
    return run(framework, schedule, steps, compiler)


def _in_tensorflow(tf: Any, schedule: BaseSchedule, steps: Steps, compiler: str | None) -> Values:
    def read(step: Any) -> Any:
        with GlobalStepContext(step):
            return schedule.Value()

    run = tf.function(read, autograph=False, jit_compile=compiler == "xla") if compiler else read
    # TensorFlow warns of retracing when it meets many functions of one name and code.
    with _quietly(tf.get_logger()):
        return np.asarray(run(tf.constant(steps)).numpy(), np.float64)


@contextlib.contextmanager
def _quietly(logger: Any) -> Any:
    level = logger.level
    logger.setLevel("ERROR")
    try:
        yield
    finally:
        logger.setLevel(level)


def _in_jax(jax: Any, schedule: BaseSchedule, steps: Steps, compiler: str | None) -> Values:
    """Uses JAX as it is set up, and x64 only for what 32 bits cannot hold."""
    enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
    wide = (np.abs(steps) >= 2**31) | (schedule.params.dtype in ("float64", "int64"))
    result = np.empty(steps.shape)
    for chosen, mode in ((~wide, contextlib.nullcontext), (wide, lambda: enable_x64(True))):
        if chosen.any():
            with mode():
                run = jax.jit(schedule.value) if compiler else schedule.value
                result[chosen] = run(jax.numpy.asarray(steps[chosen]))
    return result
