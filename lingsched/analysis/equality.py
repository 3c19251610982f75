"""Whether TensorFlow and JAX give the same numbers for a schedule."""

from dataclasses import dataclass

import numpy as np

from lingsched.analysis import sampling
from lingsched.analysis.frameworks import values
from lingsched.analysis.sampling import Steps, Values
from lingsched.curves import Callback, Curve, Ramp
from lingsched.errors import BackendError, MissingExtraError
from lingsched.schedule import BaseSchedule

TOLERANCE = 2e-5
NEGLIGIBLE = 1e-12

_MODES = {
    "numpy": ("numpy", None),
    "tf": ("tf", None),
    "tf.function": ("tf", "tf.function"),
    "tf XLA": ("tf", "xla"),
    "jax": ("jax", None),
    "jax.jit": ("jax", "jit"),
}


@dataclass(frozen=True)
class Equality:
    """The worst disagreement between any two ways of evaluating a schedule.

    Attributes:
        equal: Whether `difference` is within the tolerance; None if there was nothing to compare.
        difference: Relative to the value.
        step: Where it is.
        between: The two modes, with their values there.
        steps: How many steps were compared.
        compared: The modes that ran.
        skipped: Why each framework that did not run could not.
    """

    equal: bool | None
    difference: float | None
    step: int | None
    between: dict[str, float]
    steps: int
    compared: list[str]
    skipped: dict[str, str]


def equality(schedule: BaseSchedule, total_steps: int | None = None) -> Equality:
    """Compares `Value()` and `value()`, compiled and not, with each other and with float64.

    It looks on and either side of every breakpoint, and across the run. Values below 1e-12 are
    left aside, and a ramp through zero is measured against its larger end.
    """
    if schedule.params.dtype in ("float16", "bfloat16"):
        # Rounding to so few digits turns a harmless difference into a whole unit.
        schedule = schedule.params.Copy().Set(dtype="float32").Instantiate()
    schedule = schedule.Replayed()
    curve = schedule.curve
    steps = np.union1d(
        sampling.sample(curve, sampling.horizon(curve, total_steps)),
        sampling.around(mark.step for mark in curve.breakpoints()),
    )
    results, skipped = {}, {}
    calls_python = any(isinstance(place.curve, Callback) for place in curve.walk())
    for mode, (backend, compiler) in _MODES.items():
        if calls_python and compiler == "xla":
            skipped[mode] = "XLA cannot call a Python function"
            continue
        try:
            results[mode] = values(schedule, steps, backend, compiler)
        except (MissingExtraError, BackendError) as error:
            skipped[backend] = str(error)
    modes = list(results)
    if len(modes) < 2:
        return Equality(None, None, None, {}, 0, modes, skipped)
    table = np.stack(list(results.values()))
    spread = _spread(table, _scale(curve, steps, table))
    worst = int(np.argmax(spread))
    order = np.argsort(table[:, worst], kind="stable")
    between = {modes[i]: float(table[i, worst]) for i in (order[0], order[-1])}
    difference = float(spread[worst])
    step = int(steps[worst])
    return Equality(difference <= TOLERANCE, difference, step, between, len(steps), modes, skipped)


def _scale(curve: Curve, steps: Steps, table: Values) -> Values:
    scale = np.nan_to_num(np.abs(table), posinf=0).max(axis=0)
    for place in curve.walk(steps[-1] + 1):
        ramp = place.curve
        if isinstance(ramp, Ramp) and ramp.start[1] * ramp.end[1] < 0:
            start = max(place.start, ramp.start[0] + place.offset)
            stop = min(place.stop, ramp.end[0] + place.offset)
            inside = (steps >= start) & (steps < stop)
            scale[inside] = scale[inside].max(initial=0)
    return np.asarray(scale)


def _spread(table: Values, scale: Values) -> Values:
    """The range of each column over its scale. A NaN or inf must be there in every mode."""
    with np.errstate(all="ignore"):
        spread = np.where(scale > NEGLIGIBLE, np.ptp(table, axis=0) / scale, 0)
    alike = ((table == table[0]) | (np.isnan(table) & np.isnan(table[0]))).all(axis=0)
    return np.where(np.isfinite(table).all(axis=0), spread, np.where(alike, 0, np.inf))
