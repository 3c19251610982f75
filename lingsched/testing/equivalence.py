"""`assert_equivalent`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from lingsched import limits
from lingsched.analysis.equality import (
    MODES,
    TOLERANCE,
    Mode,
    comparable,
    evaluate_in_modes,
    telling_steps,
)
from lingsched.backends import FRAMEWORKS
from lingsched.curves import Opaque
from lingsched.plan import Plan, sampling
from lingsched.plan.sampling import StepArray, Values
from lingsched.schedule import BaseSchedule
from lingsched.testing import arguments, references
from lingsched.testing.references import Function, Reference
from lingsched.testing.tolerance import Tolerance, default_atol, float32_rounding

# The most exact mode comes first, since the first that runs is set against a reference.
_MODES = {"python": Mode("python"), **MODES, "torch": Mode("torch")}

_HORIZONS = 10


@dataclass(frozen=True)
class Compared:
    """What `assert_equivalent` looked at, for one schedule.

    Attributes:
        steps: How many steps were compared.
        modes: The modes that ran, and then `reference` if there was one.
        skipped: The reason for each framework, or mode, that could not run.
    """

    steps: int
    modes: list[str]
    skipped: dict[str, str]


class _Failure(Exception):
    """Why one schedule fails, in words that follow its name."""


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
        schedule_or_plan: A schedule, a plan, or the Params of either. A schedule of 16 bits is
            compared in float32.
        reference: A function that takes a step as an int and gives a number, as optax's and Keras's
            schedules do, or a PyTorch `LambdaLR`. For a plan, a dict of them by schedule name.
        steps: Where to compare. By default, every step of a run of up to 4,000. Of a longer run,
            a sample and the steps around each breakpoint. A reference that gives plain numbers is
            compared at every step of up to a million. A run with no length is followed for more
            than ten times as far as its last breakpoint.
        rtol: The difference allowed, relative to the value, by default 2e-5.
        atol: A difference that is allowed whatever the value. By default it is 1e-12 of the
            schedule's peak, and at most 1e-12. Against a reference that gives float32, it is
            4.8e-7 of the peak.
        require: The frameworks that must take part, among `tf`, `jax` and `torch`.

    Returns:
        What was compared and skipped, by each schedule's name. A lone schedule has its class's.

    Raises:
        AssertionError: Two values differ: it names the schedule, the step, the modes and both
            values. Or a mode or the reference raised, or too little could be compared.
        ConfigError: An argument is wrong.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line, and not this function.
    schedules = arguments.schedules(schedule_or_plan)
    functions = arguments.references(reference, list(schedules))
    chosen_steps = None if steps is None else arguments.steps(steps)
    required = arguments.frameworks(require)
    arguments.check_bound("rtol", rtol)
    if atol is not None:
        arguments.check_bound("atol", atol)

    compared = {}
    messages = []
    cause = None
    for name, schedule in schedules.items():
        try:
            compared[name] = _compare(
                schedule, functions.get(name), chosen_steps, rtol, atol, required
            )
        except _Failure as failure:
            messages.append(f"{name}: {failure}".replace("\n", "\n  "))
            cause = cause or failure.__cause__
    if messages:
        raise AssertionError("\n".join(messages)) from cause
    return compared


def _compare(
    schedule: BaseSchedule,
    function: Function | None,
    steps: StepArray | None,
    rtol: float,
    atol: float | None,
    required: list[str],
) -> Compared:
    total_steps = schedule.run.total_steps
    schedule = comparable(schedule)
    if total_steps is None and function is not None:
        # The reference may have a drop that the schedule lacks, long after its last breakpoint.
        total_steps = min(_HORIZONS * sampling.horizon(schedule.curve, None), limits.LAST_STEP)
    are_steps_given = steps is not None
    if steps is None:
        steps = telling_steps(schedule.curve, total_steps)
        if total_steps is not None:
            # Libraries differ in what follows the last update, and no run gets there.
            steps = steps[steps < total_steps]
    results, skipped = _evaluate(schedule, steps)
    _check_coverage(results, skipped, required, has_reference=function is not None)

    mode, ours = next(iter(results.items()))
    if not np.isfinite(ours).any():
        raise _Failure(f"nothing was compared, since {mode} gives no finite value at any step.")
    tolerance = Tolerance(schedule.curve, rtol, default_atol(ours) if atol is None else atol)
    _compare_modes(steps, results, tolerance)
    if function is None:
        return Compared(len(steps), list(results), skipped)
    _compare_reference(function, steps, mode, ours, tolerance, may_widen=atol is None)
    is_sample = not are_steps_given and len(steps) != total_steps
    if is_sample and "numpy" in results and references.is_quick(function):
        assert total_steps is not None
        steps = sampling.Sample([schedule.curve], total_steps).steps
        ours = sampling.evaluate(schedule.curve, steps)
        _compare_reference(function, steps, "numpy", ours, tolerance, may_widen=atol is None)
    return Compared(len(steps), [*results, "reference"], skipped)


def _evaluate(schedule: BaseSchedule, steps: StepArray) -> tuple[dict[str, Values], dict[str, str]]:
    results: dict[str, Values] = {}
    skipped: dict[str, str] = {}
    # Raw code is written for the one step of a training loop, and may be wrong for an array.
    has_raw_code = any(isinstance(node, Opaque) for node in schedule.curve.externals)
    for name, mode in _MODES.items():
        if mode.backend in skipped:
            continue
        try:
            found, reasons = evaluate_in_modes(
                schedule, steps, {name: mode._replace(one_by_one=has_raw_code)}
            )
        except Exception as error:
            # A user's raw code may work eagerly, and fail once it is compiled.
            raise _Failure(f"{name} raised {type(error).__name__}: {error}") from error
        results.update(found)
        skipped.update(reasons)
    return results, skipped


def _check_coverage(
    results: dict[str, Values], skipped: dict[str, str], required: list[str], *, has_reference: bool
) -> None:
    missing = [f"{name} is required, but: {skipped[name]}" for name in required if name in skipped]
    if missing:
        raise _Failure("\n".join(missing))
    # Python and NumPy share nearly all their code, so that they agree shows next to nothing.
    has_framework = any(name in results for name in FRAMEWORKS)
    if len(results) + has_reference >= 2 and (has_framework or has_reference):
        return
    lines = ["nothing was compared. It takes a framework that can run it, or a reference."]
    lines += [f"Skipped {name}: {reason}" for name, reason in skipped.items()]
    raise _Failure("\n".join(lines))


def _compare_modes(steps: StepArray, results: dict[str, Values], tolerance: Tolerance) -> None:
    difference = tolerance.difference(steps, results)
    if difference is None:
        return
    if not replace(tolerance, rtol=TOLERANCE).exceeded(steps, *results.values()).any():
        difference += "\nThat is float32's rounding. For this rtol, set dtype to float64."
    raise _Failure(difference)


def _compare_reference(
    function: Function,
    steps: StepArray,
    mode: str,
    ours: Values,
    tolerance: Tolerance,
    *,
    may_widen: bool,
) -> None:
    try:
        theirs = references.call(function, steps)
    except references.CallError as error:
        # A formula that counts from 1 often divides by the step.
        similarity = references.one_step_off(function, steps, ours, tolerance)
        raise _Failure(f"{error}\n{similarity}".rstrip()) from error.__cause__
    if theirs.in_float32 and may_widen:
        tolerance = replace(tolerance, atol=float32_rounding(ours))
    difference = tolerance.difference(steps, {mode: ours, "the reference": theirs.values})
    if difference is None:
        return
    similarity = references.one_step_off(function, steps, ours, tolerance)
    similarity = similarity or references.other_similarity(steps, ours, theirs.values, tolerance)
    raise _Failure(f"{difference}\n{similarity}".rstrip())
