"""OLMo's schedulers, as functions of its `global_step`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from lingsched import schedule
from lingsched.config.tools.trapezoid import Trapezoid, line
from lingsched.converters import parts
from lingsched.converters.tables import Params


def _constant(cosine: Trapezoid, first: float) -> Params:
    return parts.constant(cosine.peak)


def _constant_with_warmup(cosine: Trapezoid, first: float) -> Params:
    return replace(cosine, final=cosine.peak).from_step(first).params()


def _cosine(cosine: Trapezoid, first: float) -> Params:
    return cosine.from_step(first).params()


def _linear(cosine: Trapezoid, first: float) -> Params:
    return replace(cosine, shape="linear").from_step(first).params()


def _inverse_sqrt(cosine: Trapezoid, first: float) -> Params:
    if not cosine.warmup:
        return parts.constant(0.0)  # The rate is a multiple of the root of the warm-up's length.
    rest = cosine.from_step(first)
    decay = schedule.SqrtDecay.Params().Set(
        warmup_steps=max(cosine.warmup, 1),
        multiplier=cosine.peak * math.sqrt(cosine.warmup),
        offset=-first - math.ceil(rest.warmup),
    )
    return rest.warm_up_before(decay)


def _greater(cosine: Trapezoid, first: float) -> Params:
    both = [_cosine(cosine, first), _inverse_sqrt(cosine, first)]
    return schedule.CombinedMaximum.Params().Set(schedules=both)


def _cosine_in_envelope(cosine: Trapezoid, first: float) -> Params:
    rest = cosine.from_step(first)
    after_warm_up = rest.from_step(math.ceil(rest.warmup))
    wave = replace(after_warm_up, peak=parts.tidy(cosine.peak - cosine.final), final=0.0)
    envelope = replace(after_warm_up, peak=1.0, final=0.0, shape="linear")
    product = schedule.Product.Params().Set(schedules=[wave.params(), envelope.params()])
    total = schedule.Sum.Params().Set(schedules=[product, parts.constant(cosine.final)])
    return rest.warm_up_before(total)


ROWS: dict[str, Callable[[Trapezoid, float], Params]] = {
    "cosine_with_warmup": _cosine,
    "linear_with_warmup": _linear,
    "inverse_sqrt_with_warmup": _inverse_sqrt,
    "max_scheduler": _greater,
    "constant": _constant,
    "cosine_linear_envelope": _cosine_in_envelope,
    "constant_with_warmup": _constant_with_warmup,
}
WITHOUT_AN_END = ("inverse_sqrt_with_warmup", "constant", "constant_with_warmup")
"""The schedulers that take neither `t_max` nor `alpha_f`."""


@dataclass(frozen=True)
class Scheduler:
    """One of `ROWS`, and its settings as the curve that `cosine_with_warmup` would make of them."""

    name: str
    cosine: Trapezoid

    def from_update(self, update: float) -> Params:
        """The rates from this update on, which is their step 0."""
        # OLMo counts a batch before it sets the rate for it.
        return ROWS[self.name](self.cosine, update + 1)

    def warmed_up_again(self, update: int, begin: float, end: float) -> Params:
        """The rates of a run whose optimizer is reset before `update`.

        Args:
            update: The first one after the reset.
            begin: The `global_step` at which the new warm-up is at 0.
            end: The `global_step` at which it meets the scheduler's own curve.
        """
        steps = end - update - 1
        if steps <= 0:
            return self.from_update(0)
        target = self.from_update(end - 1).Instantiate()(0)
        first = target * (update + 1 - begin) / (end - begin)
        boundaries = [update + math.ceil(steps)]
        pieces = [line(first, target, steps), self.from_update(boundaries[0])]
        if update:
            return parts.chained([update, *boundaries], [self.from_update(0), *pieces])
        return parts.chained(boundaries, pieces)
