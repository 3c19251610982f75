"""`assert_equivalent`: compares a schedule across frameworks, and with a reference function."""

import contextlib
import math
import numbers
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from lingsched import limits
from lingsched.analysis import frameworks
from lingsched.analysis.frameworks import TOLERANCE
from lingsched.backends import FRAMEWORKS
from lingsched.errors import ConfigError, InvalidValueError, error_path, suggest
from lingsched.plan import Plan, sampling
from lingsched.plan.sampling import StepArray, Values
from lingsched.schedule import BaseSchedule
from lingsched.testing import references
from lingsched.testing.references import Function, Reference
from lingsched.testing.tolerance import Tolerance, default_atol, float32_error

_HORIZONS_COMPARED = 10
"""Without a run length, a reference may have a drop long after the schedule's last breakpoint."""


@dataclass(frozen=True)
class Compared:
    """What `assert_equivalent` compared, for one schedule.

    Attributes:
        steps: How many steps were compared.
        modes: The modes that ran, and then `reference` if there was one.
        skipped: The reason for each framework, or mode, that could not run.
    """

    steps: int
    modes: list[str]
    skipped: dict[str, str]


class _Failure(Exception):
    """One schedule's failure. The message is printed after the schedule's name."""


def assert_equivalent(
    schedule_or_plan: BaseSchedule | BaseSchedule.Params | Plan | Plan.Params,
    reference: Reference | Mapping[str, Reference] | None = None,
    *,
    steps: Iterable[int] | None = None,
    rtol: float = TOLERANCE,
    atol: float | None = None,
    require: str | Iterable[str] = (),
) -> dict[str, Compared]:
    """Asserts that a schedule has the same values in every framework, and in a function of yours.

    The modes are `python`, `numpy`, `tf`, `tf.function`, `tf XLA`, `jax`, `jax.jit` and `torch`.
    One that is not installed, or cannot run the schedule, is skipped. With neither a framework nor
    a reference to compare, the assertion fails.

    >>> from lingsched import schedule
    >>> ramp = schedule.Linear.Params().Set(start=(0, 0), limit=(100, 1))
    >>> assert_equivalent(ramp, lambda step: step / 100, steps=[50, 200])
    Traceback (most recent call last):
    AssertionError: LinearSchedule: at step 200, python gives 1 and the reference gives 2.
      They differ at 1 of 2 steps compared (rtol=2e-05, atol=1e-12).

    Args:
        schedule_or_plan: A schedule, a plan, or the Params of either. A 16-bit schedule is
            compared in float32.
        reference: A function that takes a step as an int and gives a number, as optax's and Keras's
            schedules do; a PyTorch `LambdaLR`; or a Lingvo schedule or its Params. For a plan, a
            dict of them by schedule name.
        steps: Where to compare. By default, every step of a run of up to 4,000. Of a longer run,
            a sample and the steps around each breakpoint. A reference that gives plain numbers is
            compared at every step of up to a million. A run with no length is compared for more
            than ten times as far as its last breakpoint.
        rtol: The difference allowed, relative to the value, by default 2e-5.
        atol: A difference that is allowed whatever the value. By default it is 1e-12 of the
            schedule's peak, and at most 1e-12. Against a reference that gives float32, it is
            4.8e-7 of the peak.
        require: The frameworks that must take part, among `tf`, `jax` and `torch`.

    Returns:
        What was compared and skipped, by each schedule's name. A single schedule is listed
        under the name of its class.

    Raises:
        AssertionError: Two values differ: it names the schedule, the step, the modes and both
            values. Or a mode or the reference raised, or too little could be compared.
        ConfigError: An argument is wrong.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line, and not this function.
    schedules = _parse_schedules(schedule_or_plan)
    functions = _parse_references(reference, list(schedules))
    chosen_steps = None if steps is None else _parse_steps(steps)
    required = _parse_required(require)
    _check_tolerance("rtol", rtol)
    if atol is not None:
        _check_tolerance("atol", atol)

    compared = {}
    messages = []
    cause = None
    for name, schedule in schedules.items():
        try:
            with _eager_mode():
                compared[name] = _compare(
                    schedule, functions.get(name), chosen_steps, rtol, atol, required
                )
        except _Failure as failure:
            messages.append(f"{name}: {failure}".replace("\n", "\n  "))
            cause = cause or failure.__cause__
    if messages:
        raise AssertionError("\n".join(messages)) from cause
    return compared


def _eager_mode() -> contextlib.AbstractContextManager[object]:
    """Leaves any TF1 graph, in which tensors have no values. Lingvo's tests mostly run in one."""
    tf = sys.modules.get("tensorflow")
    if tf is None or tf.executing_eagerly():
        return contextlib.nullcontext()
    eager: contextlib.AbstractContextManager[object] = tf.__internal__.eager_context.eager_mode()
    return eager


def _parse_schedules(subject: object) -> Mapping[str, BaseSchedule]:
    """Returns a plan's schedules by name, or a single schedule under the name of its class."""
    if isinstance(subject, Plan.Params | BaseSchedule.Params):
        subject = subject.Instantiate()
    if isinstance(subject, Plan):
        return subject
    if isinstance(subject, BaseSchedule):
        return {type(subject).__name__: subject}
    with error_path("schedule_or_plan"):
        raise InvalidValueError(
            "a schedule, a plan, or the Params of either", subject, "Read a config with load"
        )


def _parse_references(reference: object, names: list[str]) -> dict[str, Function]:
    """Returns the reference function of each schedule that has one."""
    if reference is None:
        return {}
    if not isinstance(reference, Mapping):
        if len(names) > 1:
            raise ConfigError(
                f"must say which of {', '.join(names)} it is for, as in {{{names[0]!r}: function}}",
                "reference",
            )
        return {names[0]: references.as_function(reference)}
    if not reference:
        raise ConfigError(
            "is empty. Give it a function for a schedule, or leave it out", "reference"
        )
    for name in reference:
        if name not in names:
            raise ConfigError(f"is not a schedule: {suggest(name, names)}", f"reference.{name}")
    return {name: references.as_function(function) for name, function in reference.items()}


def _parse_steps(given: Iterable[int]) -> StepArray:
    """Validates the steps, and returns them sorted and unique."""
    with error_path("steps"):
        if not isinstance(given, Iterable):
            raise InvalidValueError("a list or a range, such as range(1000)", given)
        listed = list(given)
        if not listed:
            raise InvalidValueError("at least one step", given)
        for step in listed:
            if not isinstance(step, int | np.integer) or not 0 <= step <= limits.LAST_STEP:
                raise InvalidValueError("whole numbers from 0 to 2**62", step)
    return np.unique(np.array(listed, np.int64))


def _check_tolerance(name: str, bound: float) -> None:
    """Refuses a tolerance under which everything would pass, or nothing."""
    if not isinstance(bound, numbers.Real) or not 0 <= bound < math.inf:
        with error_path(name):
            raise InvalidValueError("a finite number, 0 or more", bound)


def _parse_required(require: str | Iterable[str]) -> list[str]:
    """Returns the names of the backends that must take part."""
    names = [require] if isinstance(require, str) else list(require)
    for name in names:
        if name not in FRAMEWORKS:
            with error_path("require"):
                raise InvalidValueError(f"among {', '.join(FRAMEWORKS)}", name)
    return names


def _compare(
    schedule: BaseSchedule,
    function: Function | None,
    steps: StepArray | None,
    rtol: float,
    atol: float | None,
    required: list[str],
) -> Compared:
    total_steps = schedule.run.total_steps
    schedule = frameworks.prepare_for_comparison(schedule)
    if total_steps is None and function is not None:
        total_steps = min(
            _HORIZONS_COMPARED * sampling.horizon(schedule.curve, None), limits.LAST_STEP
        )
    are_steps_given = steps is not None
    if steps is None:
        steps = frameworks.comparison_steps(schedule.curve, total_steps)
        if total_steps is not None:
            # Libraries differ in what follows the last update, and no run reaches those steps.
            steps = steps[steps < total_steps]
    results, skipped = _evaluate(schedule, steps)
    _check_enough_modes(results, skipped, required, has_reference=function is not None)

    # The most precise mode that ran is the one to compare with the reference.
    mode, ours = next(iter(results.items()))
    if not np.isfinite(ours).any():
        raise _Failure(f"nothing was compared, since {mode} gives no finite value at any step.")
    tolerance = Tolerance(schedule.curve, rtol, default_atol(ours) if atol is None else atol)
    _compare_modes(steps, results, tolerance)
    if function is None:
        return Compared(len(steps), list(results), skipped)
    _compare_reference(function, steps, mode, ours, tolerance, has_default_atol=atol is None)
    is_sample = not are_steps_given and len(steps) != total_steps
    if is_sample and "numpy" in results and references.is_fast(function):
        assert total_steps is not None
        steps = sampling.Sample([schedule.curve], total_steps).steps
        ours = sampling.evaluate(schedule.curve, steps)
        _compare_reference(function, steps, "numpy", ours, tolerance, has_default_atol=atol is None)
    return Compared(len(steps), [*results, "reference"], skipped)


def _evaluate(schedule: BaseSchedule, steps: StepArray) -> tuple[dict[str, Values], dict[str, str]]:
    results: dict[str, Values] = {}
    skipped: dict[str, str] = {}
    for name, mode in frameworks.MODES.items():
        if mode.backend in skipped:
            continue
        try:
            values, reasons = frameworks.evaluate_in_modes(schedule, steps, [name])
        except Exception as error:
            # A user's raw code may work eagerly, and fail once it is compiled.
            raise _Failure(f"{name} raised {type(error).__name__}: {error}") from error
        results.update(values)
        skipped.update(reasons)
    return results, skipped


def _check_enough_modes(
    results: dict[str, Values], skipped: dict[str, str], required: list[str], *, has_reference: bool
) -> None:
    missing = [f"{name} is required, but: {skipped[name]}" for name in required if name in skipped]
    if missing:
        raise _Failure("\n".join(missing))
    # Python and NumPy share nearly all their code, so their agreement proves almost nothing.
    has_framework = any(name in results for name in FRAMEWORKS)
    if len(results) + has_reference >= 2 and (has_framework or has_reference):
        return
    lines = ["nothing was compared. Install a framework that can run it, or give a reference."]
    lines += [f"Skipped {name}: {reason}" for name, reason in skipped.items()]
    raise _Failure("\n".join(lines))


def _compare_modes(steps: StepArray, results: dict[str, Values], tolerance: Tolerance) -> None:
    mismatch = tolerance.describe_mismatch(steps, results)
    if mismatch is None:
        return
    if not replace(tolerance, rtol=TOLERANCE).exceeded(steps, *results.values()).any():
        mismatch += "\nThat is float32's rounding. For this rtol, set dtype to float64."
    raise _Failure(mismatch)


def _compare_reference(
    function: Function,
    steps: StepArray,
    mode: str,
    ours: Values,
    tolerance: Tolerance,
    *,
    has_default_atol: bool,
) -> None:
    try:
        theirs = references.evaluate(function, steps)
    except references.ReferenceCallError as error:
        # A formula that counts from 1 often divides by the step.
        hint = references.off_by_one_hint(function, steps, ours, tolerance)
        raise _Failure(f"{error}\n{hint}".rstrip()) from error.__cause__
    if theirs.in_float32 and has_default_atol:
        tolerance = replace(tolerance, atol=float32_error(ours))
    mismatch = tolerance.describe_mismatch(steps, {mode: ours, "the reference": theirs.values})
    if mismatch is None:
        return
    hint = references.off_by_one_hint(function, steps, ours, tolerance)
    hint = hint or references.rounding_or_scale_hint(steps, ours, theirs.values, tolerance)
    raise _Failure(f"{mismatch}\n{hint}".rstrip())
