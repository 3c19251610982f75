"""Evaluates a schedule with a framework's own kernels, through its own entry point."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np

from lingsched.backends import FRAMEWORKS, Array
from lingsched.errors import InvalidValueError, import_extra
from lingsched.plan.sampling import StepArray, Values
from lingsched.py_utils import GlobalStepContext
from lingsched.schedule import BaseSchedule


def values(
    schedule: BaseSchedule,
    steps: Sequence[int] | StepArray,
    backend: str = "numpy",
    compiler: str | None = None,
    *,
    one_by_one: bool = False,
) -> Values:
    """Evaluates a schedule at many steps in one framework, as `lingsched values` does.

    A `DevBasedSchedule` gives the factor that its history had led to by each step, whereas
    calling it gives the current factor at every step.

    >>> from lingsched import schedule
    >>> ramp = schedule.Linear.Params().Set(start=(0, 0), limit=(100, 1)).Instantiate()
    >>> values(ramp, [0, 25, 500]).tolist()
    [0.0, 0.25, 1.0]

    Args:
        schedule: An instantiated schedule.
        steps: Whole steps, in any order.
        backend: `numpy` or `python`, which compute in float64; or `tf`, `jax` or `torch`, which
            round to the schedule's `dtype`.
        compiler: None for eager mode; `tf.function` or `xla` for TensorFlow; `jit` for JAX.
        one_by_one: Whether TensorFlow and JAX get a scalar for each step, as in training, and not
            one array. That is slower, but raw code in `Value` or `value` may need it.

    Returns:
        A NumPy array of float64, with a value for each step.

    Raises:
        ConfigError: If the backend is unknown, or cannot evaluate this schedule.
        ImportError: If the backend's framework is not installed.
    """
    schedule = schedule.Replayed()
    steps = np.asarray(steps, np.int64)
    if backend == "numpy":
        return np.asarray(schedule(steps))
    if backend == "python":
        return np.array([schedule(step) for step in steps.tolist()], np.float64)
    if backend not in FRAMEWORKS:
        raise InvalidValueError(f"one of python, numpy, {', '.join(FRAMEWORKS)}", backend)
    framework = import_extra(FRAMEWORKS[backend], backend)
    if backend == "torch":
        return np.asarray(schedule(framework.from_numpy(steps)).double().numpy())
    if backend == "tf" and one_by_one:
        return _in_tensorflow_one_by_one(framework, schedule, steps, compiler)
    if backend == "tf":
        return _in_tensorflow(framework, schedule, steps, compiler)
    return _in_jax(framework, schedule, steps, compiler, one_by_one)


def _in_tensorflow(
    tf: ModuleType, schedule: BaseSchedule, steps: StepArray, compiler: str | None
) -> Values:
    def read(step: Array) -> Array:
        with GlobalStepContext(step):
            return schedule.Value()

    evaluate = read
    if compiler:
        evaluate = tf.function(read, autograph=False, jit_compile=compiler == "xla")
    # TensorFlow warns of retracing when it meets many functions of one name and code.
    with _errors_only(tf.get_logger()):
        return np.asarray(evaluate(tf.constant(steps)).numpy(), np.float64)


def _in_tensorflow_one_by_one(
    tf: ModuleType, schedule: BaseSchedule, steps: StepArray, compiler: str | None
) -> Values:
    def read(step: Array) -> Array:
        return schedule(step)

    evaluate = read
    if compiler:
        # AutoGraph stays on, as in a training step, since raw code may branch with `if`.
        evaluate = tf.function(read, jit_compile=compiler == "xla")
    with _errors_only(tf.get_logger()):
        return np.array([evaluate(tf.constant(step)).numpy() for step in steps], np.float64)


@contextlib.contextmanager
def _errors_only(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _in_jax(
    jax: ModuleType,
    schedule: BaseSchedule,
    steps: StepArray,
    compiler: str | None,
    one_by_one: bool,
) -> Values:
    """Uses JAX as the user has set it up, and turns x64 on only for what 32 bits cannot hold."""

    def evaluate(some_steps: StepArray) -> Array:
        function = jax.jit(schedule.value) if compiler else schedule.value
        if one_by_one:
            return [float(function(jax.numpy.asarray(step))) for step in some_steps]
        return function(jax.numpy.asarray(some_steps))

    has_64_bit_result = schedule.params.dtype in ("float64", "int64")
    needs_x64 = (np.abs(steps) > np.iinfo(np.int32).max) | has_64_bit_result
    result = np.empty(steps.shape)
    if not needs_x64.all():
        result[~needs_x64] = evaluate(steps[~needs_x64])
    if needs_x64.any():
        # Older releases of JAX have this switch only in `jax.experimental`.
        enable_x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64
        with enable_x64(True):
            result[needs_x64] = evaluate(steps[needs_x64])
    return result
