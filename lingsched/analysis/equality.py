"""Whether TensorFlow and JAX give the same numbers for a schedule."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lingsched.analysis.frameworks import values
from lingsched.curves import Callback, Curve, Ramp
from lingsched.errors import BackendError, MissingExtraError
from lingsched.plan import sampling
from lingsched.plan.sampling import StepArray, Values
from lingsched.schedule import BaseSchedule

TOLERANCE = 2e-5
"""The relative difference that is put down to float32's rounding."""

NEGLIGIBLE = 1e-12
"""Values up to this size are not compared, since float32 may have rounded them to 0."""


class Mode(NamedTuple):
    """One way to evaluate a schedule, as the arguments of `values`."""

    backend: str
    compiler: str | None = None
    one_by_one: bool = False


MODES = {
    "numpy": Mode("numpy"),
    "tf": Mode("tf"),
    "tf.function": Mode("tf", compiler="tf.function"),
    "tf XLA": Mode("tf", compiler="xla"),
    "jax": Mode("jax"),
    "jax.jit": Mode("jax", compiler="jit"),
}
"""The modes that `equality` compares."""


@dataclass(frozen=True)
class Equality:
    """The worst disagreement between any two modes of evaluation, which `equality` returns.

    The modes are `numpy`, `tf`, `tf.function`, `tf XLA`, `jax` and `jax.jit`. If fewer than two
    of them could run, `equal`, `difference` and `step` are None.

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
    """Checks that TensorFlow, JAX and NumPy agree on a schedule, as `lingsched check` does.

    It runs TensorFlow's `Value()` and JAX's `value()`, compiled and not, and NumPy in float64. It
    looks on and either side of every breakpoint, and across the run. Values up to 1e-12 are left
    aside. A framework that is not installed, or cannot run the schedule, is skipped.

    >>> from lingsched import schedule
    >>> result = equality(schedule.Cosine.Params().Set(total_steps=100).Instantiate())
    >>> result.equal is not False  # It is None where neither framework is installed.
    True

    Args:
        schedule: An instantiated schedule. One of 16 bits is compared in float32.
        total_steps: The run's length. By default, a little past the last breakpoint, or 100,000
            if there is none.

    Returns:
        The worst disagreement, and which modes took part.
    """
    schedule = comparable(schedule)
    steps = telling_steps(schedule.curve, total_steps)
    results, skipped = evaluate_in_modes(schedule, steps, MODES)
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


def comparable(schedule: BaseSchedule) -> BaseSchedule:
    """The schedule in at least 32 bits, and with the past of any dev metric in its curve."""
    if schedule.params.dtype in ("float16", "bfloat16"):
        # In 16 bits, a harmless difference can round to two neighbours 1e-3 or more apart.
        schedule = schedule.params.Copy().Set(dtype="float32").Instantiate(run=schedule.run)
    return schedule.Replayed()


def telling_steps(curve: Curve, total_steps: int | None) -> StepArray:
    """Steps across the run, and on and either side of every breakpoint, in order."""
    return np.union1d(
        sampling.sample(curve, sampling.horizon(curve, total_steps)),
        sampling.around(mark.step for mark in curve.breakpoints()),
    )


def evaluate_in_modes(
    schedule: BaseSchedule, steps: StepArray, modes: Mapping[str, Mode]
) -> tuple[dict[str, Values], dict[str, str]]:
    """The values from each mode that can run, and the reasons why the others cannot."""
    results = {}
    skipped = {}
    calls_python = any(isinstance(place.curve, Callback) for place in schedule.curve.walk())
    for name, mode in modes.items():
        if calls_python and mode.compiler == "xla":
            skipped[name] = "XLA cannot call a Python function"
            continue
        try:
            results[name] = values(schedule, steps, **mode._asdict())
        except (MissingExtraError, BackendError) as error:
            skipped[mode.backend] = str(error)
    return results, skipped


def _scale(curve: Curve, steps: StepArray, table: Values) -> Values:
    """The size against which each step's differences are measured, which is mostly its value.

    Where a ramp crosses zero, its value is far smaller than its rounding error. So all of such a
    ramp is measured against its larger end.
    """
    scale = np.nan_to_num(np.abs(table), posinf=0).max(axis=0)
    for place in curve.walk(steps[-1] + 1):
        if not isinstance(place.curve, Ramp):
            continue
        own_start, first_value = place.curve.start
        own_end, last_value = place.curve.end
        crosses_zero = first_value * last_value < 0
        if crosses_zero:
            start = max(place.start, own_start + place.offset)
            stop = min(place.stop, own_end + place.offset)
            inside = (steps >= start) & (steps < stop)
            scale[inside] = scale[inside].max(initial=0)
    return np.asarray(scale)


def relative_spread(curve: Curve, steps: StepArray, table: Values, negligible: float) -> Values:
    """How far apart the modes are at each step, relative to the value.

    Args:
        curve: What was evaluated.
        steps: Where, in order.
        table: A row of values for each mode, and a column for each step.
        negligible: Values up to this size count as equal.
    """
    scale = _scale(curve, steps, table)
    with np.errstate(all="ignore"):
        finite_spread = np.where(scale > negligible, np.ptp(table, axis=0) / scale, 0)
    # A NaN or an infinity is no disagreement if every mode has the same one.
    same_as_first_mode = (table == table[0]) | (np.isnan(table) & np.isnan(table[0]))
    other_spread = np.where(same_as_first_mode.all(axis=0), 0, np.inf)
    return np.where(np.isfinite(table).all(axis=0), finite_spread, other_spread)
