"""Evaluates a schedule in each framework, through its own entry point, and compares the values."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from lingsched.backends import FRAMEWORKS, Array
from lingsched.curves import Callback, Curve, Opaque, Ramp
from lingsched.errors import BackendError, InvalidValueError, MissingExtraError, import_extra
from lingsched.plan import sampling
from lingsched.plan.sampling import StepArray, Values
from lingsched.py_utils import GlobalStepContext
from lingsched.schedule import BaseSchedule

TOLERANCE = 2e-5
"""The relative difference that is attributed to float32 rounding."""

NEGLIGIBLE = 1e-12
"""Values up to this magnitude are not compared, since float32 may have rounded them to 0."""


class Mode(NamedTuple):
    """One way to evaluate a schedule, as arguments of `values`."""

    backend: str
    compiler: str | None = None


MODES = {
    "python": Mode("python"),
    "numpy": Mode("numpy"),
    "tf": Mode("tf"),
    "tf.function": Mode("tf", compiler="tf.function"),
    "tf XLA": Mode("tf", compiler="xla"),
    "jax": Mode("jax"),
    "jax.jit": Mode("jax", compiler="jit"),
    "torch": Mode("torch"),
}
"""The modes of `equality` and `assert_equivalent`, the most precise first."""


def values(
    schedule: BaseSchedule,
    steps: Sequence[int] | StepArray,
    backend: str = "numpy",
    compiler: str | None = None,
    *,
    one_by_one: bool = False,
) -> Values:
    """Evaluates a schedule at many steps in one framework, as `lingsched values` does.

    A `DevBasedSchedule` gives the factor that applied at each step of its history, whereas
    calling it gives the current factor at every step.

    >>> from lingsched import schedule
    >>> ramp = schedule.Linear.Params().Set(start=(0, 0), limit=(100, 1)).Instantiate()
    >>> values(ramp, [0, 25, 500]).tolist()
    [0.0, 0.25, 1.0]

    Args:
        schedule: An instantiated schedule.
        steps: Integer steps, in any order.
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
    if backend == "tf":
        return _evaluate_in_tensorflow(framework, schedule, steps, compiler, one_by_one)
    return _evaluate_in_jax(framework, schedule, steps, compiler, one_by_one)


def _evaluate_in_tensorflow(
    tf: ModuleType, schedule: BaseSchedule, steps: StepArray, compiler: str | None, one_by_one: bool
) -> Values:
    def read(step: Array) -> Array:
        if one_by_one:
            return schedule(step)
        with GlobalStepContext(step):
            return schedule.Value()

    evaluate = read
    if compiler:
        # Raw code may branch with `if`, so for scalars AutoGraph stays on, as in a training step.
        evaluate = tf.function(read, autograph=one_by_one, jit_compile=compiler == "xla")
    # TensorFlow warns about retracing when it sees many functions with the same name and code.
    with _log_errors_only(tf.get_logger()):
        if one_by_one:
            return np.array([evaluate(tf.constant(step)).numpy() for step in steps], np.float64)
        return np.asarray(evaluate(tf.constant(steps)).numpy(), np.float64)


@contextlib.contextmanager
def _log_errors_only(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _evaluate_in_jax(
    jax: ModuleType,
    schedule: BaseSchedule,
    steps: StepArray,
    compiler: str | None,
    one_by_one: bool,
) -> Values:
    """Keeps the user's JAX settings, and enables x64 only for steps or results that need it."""

    def evaluate(subset: StepArray) -> Array:
        function = jax.jit(schedule.value) if compiler else schedule.value
        if one_by_one:
            return [float(function(jax.numpy.asarray(step))) for step in subset]
        return function(jax.numpy.asarray(subset))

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


@dataclass(frozen=True)
class Equality:
    """The worst disagreement between any two modes of evaluation, which `equality` returns.

    The modes are `numpy`, `tf`, `tf.function`, `tf XLA`, `jax`, `jax.jit` and `torch`. If fewer
    than two of them could run, `equal`, `difference` and `step` are None.

    Attributes:
        equal: Whether `difference` is at most 2e-5.
        difference: The worst disagreement, relative to the value.
        step: The step at which it occurs.
        between: The modes with the lowest and the highest value at that step, and those values.
        steps: How many steps were compared.
        compared: The modes that ran.
        skipped: The reason for each framework, or mode, that could not run.
    """

    equal: bool | None
    difference: float | None
    step: int | None
    between: dict[str, float]
    steps: int
    compared: list[str]
    skipped: dict[str, str]


def equality(schedule: BaseSchedule, total_steps: int | None = None) -> Equality:
    """Checks that the frameworks and NumPy agree on a schedule, as `lingsched check` does.

    It runs TensorFlow's `Value()` and JAX's `value()`, both eager and compiled, eager PyTorch, and
    NumPy in float64. It compares steps across the run, and around every breakpoint. Values up to
    1e-12 are ignored. A framework that is not installed, or cannot run the schedule, is skipped.

    >>> from lingsched import schedule
    >>> result = equality(schedule.Cosine.Params().Set(total_steps=100).Instantiate())
    >>> result.equal is not False  # It is None where no framework is installed.
    True

    Args:
        schedule: An instantiated schedule. One with a 16-bit `dtype` is compared in float32.
        total_steps: The run's length. By default, a little past the last breakpoint, or 100,000
            if there is none.

    Returns:
        The worst disagreement, and which modes took part.
    """
    schedule = prepare_for_comparison(schedule)
    steps = comparison_steps(schedule.curve, total_steps)
    # Python runs nearly the same code as NumPy, so the two alone must not count as a comparison.
    names = [name for name in MODES if name != "python"]
    results, skipped = evaluate_in_modes(schedule, steps, names)
    modes = list(results)
    if len(modes) < 2:
        return Equality(
            equal=None,
            difference=None,
            step=None,
            between={},
            steps=0,
            compared=modes,
            skipped=skipped,
        )
    table = np.stack(list(results.values()))  # A row for each mode, and a column for each step.
    spread = relative_spread(schedule.curve, steps, table, NEGLIGIBLE)
    worst = int(np.argmax(spread))
    difference = float(spread[worst])
    # Unlike `argmin` and `argmax`, a sort gives two modes even if all of them agree.
    order = np.argsort(table[:, worst], kind="stable")
    return Equality(
        equal=difference <= TOLERANCE,
        difference=difference,
        step=int(steps[worst]),
        between={modes[row]: float(table[row, worst]) for row in (order[0], order[-1])},
        steps=len(steps),
        compared=modes,
        skipped=skipped,
    )


def prepare_for_comparison(schedule: BaseSchedule) -> BaseSchedule:
    """Returns the schedule in at least 32 bits, with any dev metric's history replayed."""
    if schedule.params.dtype in ("float16", "bfloat16"):
        # In 16 bits, a harmless difference can round to two neighbours 1e-3 or more apart.
        schedule = schedule.params.Copy().Set(dtype="float32").Instantiate(run=schedule.run)
    return schedule.Replayed()


def comparison_steps(curve: Curve, total_steps: int | None) -> StepArray:
    """Returns sorted steps across the run, and at and on either side of every breakpoint."""
    return np.union1d(
        sampling.sample_steps(curve, sampling.horizon(curve, total_steps)),
        sampling.steps_around(mark.step for mark in curve.breakpoints()),
    )


def evaluate_in_modes(
    schedule: BaseSchedule, steps: StepArray, names: Iterable[str]
) -> tuple[dict[str, Values], dict[str, str]]:
    """Evaluates a schedule in those of the named `MODES` that can run it.

    Returns:
        The values by mode, and the reason for each skipped framework or mode.
    """
    results = {}
    skipped = {}
    calls_python = any(isinstance(node.curve, Callback) for node in schedule.curve.walk())
    # Raw code is written for the scalar step of a training loop, and may be wrong for an array.
    has_raw_code = any(isinstance(node, Opaque) for node in schedule.curve.externals)
    for name in names:
        backend, compiler = MODES[name]
        if calls_python and compiler == "xla":
            skipped[name] = "XLA cannot call a Python function"
            continue
        try:
            results[name] = values(schedule, steps, backend, compiler, one_by_one=has_raw_code)
        except (MissingExtraError, BackendError) as error:
            skipped[backend] = str(error)
    return results, skipped


def _error_scale(curve: Curve, steps: StepArray, table: Values) -> Values:
    """Returns the denominator of each step's relative error, which is usually its largest value.

    Where a ramp crosses zero, its value is far smaller than its rounding error. So all of such a
    ramp is measured against its larger end.
    """
    scale = np.nan_to_num(np.abs(table), posinf=0).max(axis=0)
    for placement in curve.walk(steps[-1] + 1):
        if not isinstance(placement.curve, Ramp):
            continue
        local_start, first_value = placement.curve.start
        local_end, last_value = placement.curve.end
        crosses_zero = first_value * last_value < 0
        if crosses_zero:
            start = max(placement.start, local_start + placement.offset)
            stop = min(placement.stop, local_end + placement.offset)
            inside = (steps >= start) & (steps < stop)
            scale[inside] = scale[inside].max(initial=0)
    return np.asarray(scale)


def relative_spread(curve: Curve, steps: StepArray, table: Values, negligible: float) -> Values:
    """Returns the range of the modes' values at each step, relative to the value.

    Args:
        curve: The curve that was evaluated.
        steps: The steps, sorted.
        table: A row of values for each mode, and a column for each step.
        negligible: Values up to this magnitude count as equal.
    """
    scale = _error_scale(curve, steps, table)
    with np.errstate(all="ignore"):
        finite_spread = np.where(scale > negligible, np.ptp(table, axis=0) / scale, 0)
    # A NaN or an infinity is not a mismatch if every mode has the same one.
    same_as_first_mode = (table == table[0]) | (np.isnan(table) & np.isnan(table[0]))
    non_finite_spread = np.where(same_as_first_mode.all(axis=0), 0, np.inf)
    return np.where(np.isfinite(table).all(axis=0), finite_spread, non_finite_spread)
