"""Evaluates a user's reference function, and diagnoses the usual causes of a mismatch."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, SupportsFloat, TypeAlias, runtime_checkable

import numpy as np

from lingsched.errors import ConfigError, InvalidValueError, brief, error_path
from lingsched.plan.sampling import StepArray, Values
from lingsched.py_utils import is_lingvo_instance
from lingsched.testing.tolerance import Tolerance, float32_error

Function: TypeAlias = Callable[[int], SupportsFloat]


@runtime_checkable
class LambdaLR(Protocol):
    """PyTorch's scheduler of that name, recognised by its attributes, without importing PyTorch."""

    base_lrs: list[Any]
    lr_lambdas: list[Any]


class LingvoParams(Protocol):
    """The Params of one of real Lingvo's schedules."""

    def Instantiate(self) -> Any: ...


Reference: TypeAlias = Function | LambdaLR | LingvoParams


class ReferenceCallError(Exception):
    """The reference did not return a number. Any exception that it raised is the `__cause__`."""


class ReferenceValues(NamedTuple):
    """A reference's value at each step, and whether it returned any of them in float32."""

    values: Values
    in_float32: bool


def as_function(reference: object) -> Function:
    """Validates the reference for one schedule, and returns it as a function of the step."""
    is_params = is_lingvo_instance(reference, "hyperparams", "InstantiableParams")
    if is_params or is_lingvo_instance(reference, "schedule", "BaseSchedule"):
        from lingsched.adapters import lingvo

        return lingvo.as_function(reference)
    if isinstance(reference, LambdaLR):
        # `MultiplicativeLR` has the same attributes, but its factors are cumulative.
        if not any(cls.__name__ == "LambdaLR" for cls in type(reference).__mro__):
            raise ConfigError(
                f"is a {type(reference).__name__}, not a LambdaLR. Step it to list its rates, and "
                "pass `rates.__getitem__` with `steps=range(len(rates))`",
                "reference",
            )
        groups = list(zip(reference.base_lrs, reference.lr_lambdas, strict=True))
        if any(group != groups[0] for group in groups):
            raise ConfigError(
                "is a LambdaLR whose groups differ. Choose one, as in "
                "`lambda step: scheduler.base_lrs[0] * scheduler.lr_lambdas[0](step)`",
                "reference",
            )
        base_rate, factor = groups[0]
        return lambda step: base_rate * factor(step)
    if not callable(reference):
        with error_path("reference"):
            raise InvalidValueError("a function of the step, or a LambdaLR", reference)
    return reference


def evaluate(function: Function, steps: StepArray) -> ReferenceValues:
    """Calls the reference with each step in turn, as a plain int."""
    values = []
    dtypes = set()
    for step in steps.tolist():
        try:
            value = function(step)
        except Exception as error:
            raise ReferenceCallError(
                f"at step {step:,}, the reference raised {error!r}.\n"
                "It is called with one int, counted from 0. `steps=` chooses which."
            ) from error
        values.append(_to_float(value, step))
        dtypes.add(getattr(value, "dtype", None))
    return ReferenceValues(np.array(values), any("float32" in str(dtype) for dtype in dtypes))


def _to_float(value: SupportsFloat, step: int) -> float:
    # `float` would parse text. For an array, each library raises a different error.
    if hasattr(value, "__float__"):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            return float(value)
    raise ReferenceCallError(
        f"at step {step:,}, the reference gave {brief(value)}, not one number."
    )


def is_fast(function: Function) -> bool:
    """Returns whether the function returns plain numbers, so a million calls take about 1 s."""
    return isinstance(function(0), int | float | np.number)


def off_by_one_hint(
    function: Function, steps: StepArray, ours: Values, tolerance: Tolerance
) -> str:
    """Returns a hint if the reference is the schedule shifted by one step, or else `""`."""
    for shift, argument in ((1, "step + 1"), (-1, "step - 1")):
        # The reference need not be defined outside the steps that were asked for.
        inside = (steps + shift >= 0) & (steps + shift <= steps[-1])
        if len(np.unique(ours[inside])) < 2:
            continue  # A constant is the same under any shift, which explains nothing.
        try:
            theirs = evaluate(function, steps[inside] + shift).values
        except ReferenceCallError:
            continue
        if not tolerance.exceeded(steps[inside], ours[inside], theirs).any():
            return (
                f"The reference is the same but one step off: schedule(step) equals "
                f"reference({argument}). Here the first update is step 0."
            )
    return ""


def rounding_or_scale_hint(
    steps: StepArray, ours: Values, theirs: Values, tolerance: Tolerance
) -> str:
    """Returns a hint if the two differ only by rounding or a constant factor, or else `""`."""
    if not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return ""
    if np.abs(ours - theirs).max() <= float32_error(ours):
        return (
            "No gap is larger than float32's rounding of the peak. "
            f"If the reference computes in float32, pass atol={2 * float32_error(ours):.0e}."
        )
    peak = np.argmax(np.abs(ours))
    if ours[peak] == 0 or theirs[peak] == 0 or len(np.unique(ours)) < 2:
        return ""
    factor = ours[peak] / theirs[peak]
    rescaled = Tolerance(tolerance.curve, tolerance.rtol, float32_error(ours))
    if rescaled.exceeded(steps, ours, factor * theirs).any():
        return ""
    return (
        f"The schedule is {factor:.6g} times the reference. If that is a factor, as for LambdaLR, "
        "multiply it by the base rate, or pass the LambdaLR itself."
    )
