"""The pieces of the catalogue that several libraries' schedules come down to."""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, cast

from lingsched import curves, schedule
from lingsched.converters.tables import Params
from lingsched.hyperparams import required
from lingsched.schedule import checks


class Function(schedule.BaseSchedule):
    """A Python function of the step. Frameworks call back to it, so XLA cannot compile it."""

    class Params(schedule.BaseSchedule.Params):
        function: Callable[[Any], float] = required(doc="From a step to a number.")

    def Curve(self, p: Params) -> curves.Curve:
        return curves.Callback(p.function)


def constant(value: float) -> Params:
    """`value` for ever."""
    return schedule.Constant.Params().Set(value=value)


def polynomial(
    first: float, last: float, steps: float, power: float = 1, begin: float = 0
) -> Params:
    """From `first` to `last`, with `power` applied to the share of the way that is left."""
    ends = {"start": (begin, first), "limit": (begin + steps, last)}
    if power == 1:
        return schedule.Linear.Params().Set(**ends)
    return schedule.Polynomial.Params().Set(**ends, power=power, origin="limit")


def cosine(first: float, last: float, steps: float, power: float = 1) -> Params:
    """Half a wave, which then holds."""
    if power == 1:
        return schedule.Cosine.Params().Set(
            initial_value=first, final_value=last, total_steps=steps
        )
    points = [(0, first), (steps, last)]
    return schedule.Interpolated.Params().Set(points=points, shape="cosine", power=power)


def swinging(first: float, last: float, steps: float) -> Params:
    """A cosine that climbs back after its end."""
    if 2 * steps % 1:
        return schedule.Triangular.Params().Set(low=first, high=last, up=steps, shape="cosine")
    if steps % 1 == 0:
        steps = int(steps)
    return cosine(first, last, steps).Set(cyclical=True, half_cycle=False)


def exponential(initial: float, rate: float, every: float = 1, **more: Any) -> Params:
    """`initial * rate^(step / every)`."""
    return schedule.ExponentialDecay.Params().Set(initial=initial, rate=rate, every=every, **more)


def inverse_time(initial: float, rate: float, every: float = 1, **more: Any) -> Params:
    """`initial / (1 + rate * step / every)`."""
    return schedule.InverseTimeDecay.Params().Set(initial=initial, rate=rate, every=every, **more)


def table(boundaries: Sequence[float], values: Sequence[float]) -> Params:
    """Each value from its boundary on."""
    if not boundaries:
        return constant(values[0])
    return schedule.PiecewiseConstant.Params().Set(boundaries=list(boundaries), values=list(values))


def late_table(boundaries: Sequence[float], values: Sequence[float]) -> Params:
    """Each value from the step after its boundary on."""
    checks.in_order("boundaries", boundaries)
    checks.paired("values", values, "boundaries", boundaries, extra=1)
    return table([math.floor(step) + 1 for step in boundaries], values)


def compounded(first: float, scales: Sequence[float]) -> list[float]:
    """`first`, and its product with each further scale, without the dust of rounding."""
    return [tidy(value) for value in accumulate(scales, operator.mul, initial=first)]


def tidy(value: float) -> float:
    """A product as a person would write it: 0.01 for 0.1 * 0.1."""
    return float(f"{value:.15g}")


def chained(boundaries: Sequence[float], schedules: Sequence[Params]) -> Params:
    """One schedule after another, each counting from its own boundary."""
    if not boundaries:
        return schedules[0]
    return schedule.Piecewise.Params().Set(boundaries=list(boundaries), schedules=list(schedules))


def warmed(start: float, peak: float, steps: float, rest: Any) -> Params:
    """A straight warm-up, if it has any steps, and then `rest`: as one class if possible."""
    if not steps:
        return cast(Params, rest)
    line = polynomial(start, peak, steps)
    if rest == constant(peak):
        return line
    if rest.cls is schedule.Cosine and rest.initial_value == peak and not rest.cyclical:
        return schedule.WarmupCosineDecay.Params().Set(
            start=start,
            peak=peak,
            warmup=steps,
            final=rest.final_value,
            length=steps + rest.total_steps,
        )
    return chained([steps], [line, rest])
