"""Short constructors for the Params that several converters return."""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from lingsched import curves, schedule
from lingsched.converters.tables import Params
from lingsched.hyperparams import required
from lingsched.schedule import checks


class Function(schedule.BaseSchedule):
    """A Python function of the step. Frameworks call back to it, so XLA cannot compile it."""

    class Params(schedule.BaseSchedule.Params):
        function: Callable[[Any], float] = required(doc="Maps a step to a number.")

    def Curve(self, p: Params) -> curves.Curve:
        return curves.Callback(p.function)


def constant(value: float) -> Params:
    """Returns `value` at every step."""
    return schedule.Constant.Params().Set(value=value)


def polynomial(
    initial: float, final: float, steps: float, power: float = 1, begin: float = 0
) -> Params:
    """Returns a ramp from `initial` to `final`. `power` applies to the remaining fraction."""
    endpoints = {"start": (begin, initial), "limit": (begin + steps, final)}
    if power == 1:
        return schedule.Linear.Params().Set(**endpoints)
    return schedule.Polynomial.Params().Set(**endpoints, power=power, origin="limit")


def cosine(initial: float, final: float, steps: float, power: float = 1) -> Params:
    """Returns a cosine decay that stays at `final` after `steps`."""
    if power == 1:
        return schedule.Cosine.Params().Set(
            initial_value=initial, final_value=final, total_steps=steps
        )
    points = [(0, initial), (steps, final)]
    return schedule.Interpolated.Params().Set(points=points, shape="cosine", power=power)


def periodic_cosine(initial: float, final: float, steps: float) -> Params:
    """Returns a cosine that reaches `final` after `steps`, climbs back, and repeats."""
    if 2 * steps % 1:  # The period is not a whole number of steps.
        return schedule.Triangular.Params().Set(low=initial, high=final, up=steps, shape="cosine")
    if steps % 1 == 0:
        steps = int(steps)
    return cosine(initial, final, steps).Set(cyclical=True, half_cycle=False)


def exponential(initial: float, rate: float, every: float = 1, **fields: Any) -> Params:
    """Returns `initial * rate^(step / every)`."""
    return schedule.ExponentialDecay.Params().Set(initial=initial, rate=rate, every=every, **fields)


def inverse_time(initial: float, rate: float, every: float = 1, **fields: Any) -> Params:
    """Returns `initial / (1 + rate * step / every)`."""
    return schedule.InverseTimeDecay.Params().Set(initial=initial, rate=rate, every=every, **fields)


def piecewise_constant(boundaries: Sequence[float], values: Sequence[float]) -> Params:
    """Returns a step function that has the new value on each boundary."""
    if not boundaries:
        return constant(values[0])
    return schedule.PiecewiseConstant.Params().Set(boundaries=list(boundaries), values=list(values))


def right_closed_piecewise_constant(boundaries: Sequence[float], values: Sequence[float]) -> Params:
    """Returns a step function that still has the old value on each boundary."""
    checks.require_sorted("boundaries", boundaries)
    checks.require_same_length("values", values, "boundaries", boundaries, extra=1)
    return piecewise_constant([math.floor(step) + 1 for step in boundaries], values)


def piecewise(boundaries: Sequence[float], schedules: Sequence[Params]) -> Params:
    """Returns one schedule after another, each counting steps from its own boundary."""
    if not boundaries:
        return schedules[0]
    return schedule.Piecewise.Params().Set(boundaries=list(boundaries), schedules=list(schedules))


def cumulative_products(initial: float, scales: Sequence[float]) -> list[float]:
    """Returns `initial`, and its running product with `scales`, without rounding noise."""
    return [round_float(value) for value in accumulate(scales, operator.mul, initial=initial)]


def round_float(value: float) -> float:
    """Rounds to 15 significant digits, so that 0.1 * 0.1 is saved as 0.01."""
    return float(f"{value:.15g}")
