"""Calls a user's own function of the step, and finds the usual reasons why it differs."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, SupportsFloat, TypeAlias, runtime_checkable

import numpy as np

from lingsched.errors import ConfigError, InvalidValueError, brief, under
from lingsched.plan.sampling import StepArray, Values
from lingsched.testing.tolerance import Tolerance, float32_rounding

Function: TypeAlias = Callable[[int], SupportsFloat]


@runtime_checkable
class LambdaLR(Protocol):
    """PyTorch's scheduler of that name, told by its look so as not to import PyTorch."""

    base_lrs: list[Any]
    lr_lambdas: list[Any]


Reference: TypeAlias = Function | LambdaLR


class CallError(Exception):
    """The reference gave no number at some step. Its own error, if any, is the cause."""


class Answers(NamedTuple):
    """A reference's value at each step, and whether it gave any of them in float32."""

    values: Values
    in_float32: bool


def as_function(reference: object) -> Function:
    """What a user has given as the reference for one schedule."""
    if isinstance(reference, LambdaLR):
        # `MultiplicativeLR` has the same attributes, and multiplies its factors up.
        if not any(cls.__name__ == "LambdaLR" for cls in type(reference).__mro__):
            raise ConfigError(
                f"is a {type(reference).__name__}, and no LambdaLR. Step it to list its rates, and "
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
        with under("reference"):
            raise InvalidValueError("a function of the step, or a LambdaLR", reference)
    return reference


def call(function: Function, steps: StepArray) -> Answers:
    """Calls the reference with each step in turn, as a plain int."""
    values = []
    dtypes = set()
    for step in steps.tolist():
        try:
            value = function(step)
        except Exception as error:
            raise CallError(
                f"at step {step:,}, the reference raised {error!r}.\n"
                "It is called with one int, counted from 0. `steps=` chooses which."
            ) from error
        values.append(_number(value, step))
        dtypes.add(getattr(value, "dtype", None))
    return Answers(np.array(values), any("float32" in str(dtype) for dtype in dtypes))


def _number(value: SupportsFloat, step: int) -> float:
    # `float` would parse text. For an array, each library raises an error of its own choice.
    if hasattr(value, "__float__"):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            return float(value)
    raise CallError(f"at step {step:,}, the reference gave {brief(value)}, not one number.")


def is_quick(function: Function) -> bool:
    """Whether it computes in plain numbers, so that a million calls take about a second."""
    return isinstance(function(0), int | float | np.number)


def one_step_off(function: Function, steps: StepArray, ours: Values, tolerance: Tolerance) -> str:
    """Says so if the reference is the schedule one step early or late. Otherwise it is empty."""
    for shift, argument in ((1, "step + 1"), (-1, "step - 1")):
        # The reference need not be defined outside the steps that were asked for.
        inside = (steps + shift >= 0) & (steps + shift <= steps[-1])
        if len(np.unique(ours[inside])) < 2:
            continue  # A constant is the same under any shift, which explains nothing.
        try:
            theirs = call(function, steps[inside] + shift).values
        except CallError:
            continue
        if not tolerance.exceeded(steps[inside], ours[inside], theirs).any():
            return (
                f"The reference is the same but one step off: schedule(step) equals "
                f"reference({argument}). Here the first update is step 0."
            )
    return ""


def other_similarity(steps: StepArray, ours: Values, theirs: Values, tolerance: Tolerance) -> str:
    """Says so if only rounding or a constant factor parts the two. Otherwise it is empty."""
    if not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return ""
    if np.abs(ours - theirs).max() <= float32_rounding(ours):
        return (
            "No gap is wider than float32's rounding of the peak. "
            f"If the reference computes in float32, pass atol={2 * float32_rounding(ours):.0e}."
        )
    top = np.argmax(np.abs(ours))
    if ours[top] == 0 or theirs[top] == 0 or len(np.unique(ours)) < 2:
        return ""
    factor = ours[top] / theirs[top]
    rescaled = Tolerance(tolerance.curve, tolerance.rtol, float32_rounding(ours))
    if rescaled.exceeded(steps, ours, factor * theirs).any():
        return ""
    return (
        f"The schedule is {factor:.6g} times the reference. If that is a factor, as for LambdaLR, "
        "multiply it by the base rate, or pass the LambdaLR itself."
    )
