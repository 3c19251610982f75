"""Three laws for the loss at a step, all of the form `L0 + A * S^-a - B * gain`.

`S(t)` is the sum of the rates up to update t, and `d[k] = lr[k - 1] - lr[k]`. The power law is what
a constant rate would reach. The laws differ in the gain, which is what lowering the rate adds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lingsched.forecast.sums import History, Terms
from lingsched.plan.sampling import Values


class Number(NamedTuple):
    """A positive number in a law's gain, for rates in units of the peak."""

    name: str
    usual: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Law:
    """A formula for the gain, which takes a `History` and then a value for each of `numbers`."""

    name: str
    gain: Callable[..., Values]
    numbers: tuple[Number, ...] = ()


def _multi_power(history: History, c: float, b: float, g: float) -> Values:
    """`sum_k d[k] * (1 - (1 + C * lr[k]^-g * (S(t) - S(k - 1)))^-b)`, warm-up included."""

    def realised(terms: Terms) -> Values:
        progress = c * np.exp(-g * terms.log_rate) * terms.distance
        return history.sum(terms, 1 - (1 + progress) ** -b)

    return realised(history.falls) - realised(history.rises)


def _momentum(history: History, forgetting: float) -> Values:
    """`(1 - lam) * sum_k m[k]`, with `m[k] = lam * m[k - 1] + d[k]` after the warm-up."""
    return history.sum(history.falls, 1 - (1 - forgetting) ** history.falls.age)


def _convex(history: History) -> Values:
    """`-sum_k lr[k]^2 / (S(t) - S(k - 1))`, for k up to t."""
    # The bound divides by `S(t) - S(k)`, which is 0 at the end of a cooldown.
    squares = history.squares
    return -history.sum(squares, 1 / np.maximum(squares.distance, np.finfo(float).tiny))


MULTI_POWER = Law(
    "multi-power",
    _multi_power,
    (Number("C", 0.03, 1e-6, 100), Number("b", 0.5, 0.02, 3), Number("g", 0.5, 0.02, 2)),
)
"""Luo et al. 2025, arXiv:2503.12811."""

MOMENTUM = Law("momentum", _momentum, (Number("1 - lam", 0.005, 0.0005, 0.05),))
"""Tissue et al. 2024, arXiv:2408.11029."""

CONVEX = Law("convex", _convex)
"""A simplification of the bound of Schaipp et al. 2025, arXiv:2501.18965."""


@dataclass(frozen=True)
class FittedLaw:
    """A law with its numbers, for rates in units of the peak.

    Attributes:
        law: The formula.
        floor: `L0`.
        height: `A`, for an `S` that is counted in `unit`.
        exponent: `a`.
        depth: `B`.
        shape: The values of the law's own `numbers`.
        unit: A typical `S`, which keeps `height` and `exponent` apart while they are fitted.
    """

    law: Law
    floor: float
    height: float
    exponent: float
    depth: float
    shape: tuple[float, ...]
    unit: float

    def loss(self, history: History) -> Values:
        """The loss at each of the history's steps. It is infinite before any rate above 0."""
        with np.errstate(divide="ignore"):
            power_law = self.floor + self.height * (history.totals / self.unit) ** -self.exponent
        return np.asarray(power_law - self.depth * self.law.gain(history, *self.shape))
