"""Three laws for the loss at a step, all of the form `L0 + A * S^-a - B * gain`, and their fit.

`S(t)` is the sum of the rates up to update t, and `d[k] = lr[k - 1] - lr[k]`. The power law is the
loss at a constant rate. The laws differ in the gain: the further drop from lowering the rate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lingsched.errors import import_extra
from lingsched.forecast.sums import History, Terms
from lingsched.plan.sampling import Values

_HUBER_DELTA = 1e-3
"""Relative errors above this are penalized linearly, not quadratically."""

_TYPICAL_EXPONENT = 0.5
_EXPONENT_BOUNDS = (0.02, 3)

# Runs often fit about as well with an absurdly slow gain, and that law then predicts badly. So the
# gain's parameters are regularized towards their typical values, in proportion to the RMS error of
# the unregularized fit: a law that fits exactly is left alone.
_MAX_REGULARIZATION = 1e-2
_REGULARIZATION_PER_RMSE = 25
_MAX_EVALUATIONS = 60


class Number(NamedTuple):
    """A positive parameter of a law's gain, for rates in units of the peak."""

    name: str
    typical: float
    min: float
    max: float


@dataclass(frozen=True)
class Law:
    """A formula for the gain, which takes a `History` and then a value for each of `numbers`."""

    name: str
    gain: Callable[..., Values]
    numbers: tuple[Number, ...] = ()


def _multi_power(history: History, c: float, b: float, g: float) -> Values:
    """`sum_k d[k] * (1 - (1 + C * lr[k]^-g * (S(t) - S(k - 1)))^-b)`, warm-up included."""

    def gain(terms: Terms) -> Values:
        progress = c * np.exp(-g * terms.log_rate) * terms.distance
        return history.sum(terms, 1 - (1 + progress) ** -b)

    return gain(history.decreases) - gain(history.increases)


def _momentum(history: History, forgetting: float) -> Values:
    """`(1 - lam) * sum_k m[k]`, with `m[k] = lam * m[k - 1] + d[k]` after the warm-up."""
    return history.sum(history.decreases, 1 - (1 - forgetting) ** history.decreases.age)


def _convex(history: History) -> Values:
    """`-sum_k lr[k]^2 / (S(t) - S(k - 1))`, for k up to t."""
    # The paper's bound divides by `S(t) - S(k)`, which is 0 at the end of a cooldown.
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
    """A law with fitted parameters, for rates in units of the peak.

    Attributes:
        law: The formula.
        floor: `L0`.
        height: `A`, for `S` in multiples of `unit`.
        exponent: `a`.
        depth: `B`.
        shape: The values of the gain's parameters, `law.numbers`.
        unit: A typical `S`. Dividing by it decorrelates `height` and `exponent` in the fit.
    """

    law: Law
    floor: float
    height: float
    exponent: float
    depth: float
    shape: tuple[float, ...]
    unit: float

    def loss(self, history: History) -> Values:
        """Returns the loss at each of the history's steps. It is infinite while `S` is 0."""
        with np.errstate(divide="ignore"):
            power_law = self.floor + self.height * (history.totals / self.unit) ** -self.exponent
        return np.asarray(power_law - self.depth * self.law.gain(history, *self.shape))


def fit_law(law: Law, histories: Sequence[History], losses: Values) -> FittedLaw:
    """Fits a law to `losses`, the losses at the steps of all the histories, concatenated."""
    least_squares = import_extra("scipy.optimize", "forecast").least_squares
    unit = float(np.median(np.concatenate([history.totals for history in histories])))
    prior = np.log([number.typical for number in law.numbers])

    # `x` holds the three linear parameters, and then the logarithms of the others.
    def unpack(x: Values) -> FittedLaw:
        floor, height, depth = x[:3].tolist()
        exponent, *shape = np.exp(x[3:]).tolist()
        return FittedLaw(law, floor, height, exponent, depth, tuple(shape), unit)

    def log_errors(x: Values) -> Values:
        fitted = unpack(x)
        predicted = np.concatenate([fitted.loss(history) for history in histories])
        return np.asarray(np.log(np.maximum(predicted / losses, 1e-9)))

    def residuals(x: Values, regularization: float) -> Values:
        return np.concatenate([_huber(log_errors(x)), regularization * (x[4:] - prior)])

    ranges = [_EXPONENT_BOUNDS, *((number.min, number.max) for number in law.numbers)]
    lower, upper = np.log(ranges).T
    bounds = ([0, 0, 0, *lower], [np.inf, np.inf, np.inf, *upper])

    def solve(start: Values, regularization: float) -> Values:
        result = least_squares(
            residuals,
            start,
            args=(regularization,),
            bounds=bounds,
            x_scale="jac",
            max_nfev=_MAX_EVALUATIONS,
        )
        return np.asarray(result.x)

    linear = np.linalg.lstsq(_design_matrix(law, histories, unit), losses, rcond=None)[0]
    linear = np.maximum(linear, 1e-3 * losses.min())  # SciPy must start inside the bounds.
    start = np.concatenate([linear, [np.log(_TYPICAL_EXPONENT)], prior])
    regularized = solve(start, _MAX_REGULARIZATION)
    unregularized = solve(regularized, 0)
    rmse = float(np.sqrt(np.mean(log_errors(unregularized) ** 2)))
    if _REGULARIZATION_PER_RMSE * rmse >= _MAX_REGULARIZATION:
        return unpack(regularized)
    return unpack(solve(unregularized, _REGULARIZATION_PER_RMSE * rmse))


def separation(histories: Sequence[History]) -> float:
    """Returns the fraction of the gain's standard deviation that no power law can explain.

    Under a single cosine the rate falls all the time, so its gain looks like the power law's
    progress. The plateau of a trapezoid shows the power law alone.
    """
    totals = np.concatenate([history.totals for history in histories])
    unit = float(np.median(totals))
    constant, power, gain = _design_matrix(MULTI_POWER, histories, unit).T
    # The third column is the power law's derivative with respect to its exponent.
    basis = np.column_stack([constant, power, power * np.log(totals / unit)])
    explained = basis @ np.linalg.lstsq(basis, gain, rcond=None)[0]
    return float(np.std(gain - explained) / np.std(gain)) if np.std(gain) > 0 else 0.0


def _huber(errors: Values) -> Values:
    """Returns residuals whose squares are the Huber loss.

    SciPy's `loss="huber"` would also apply to the regularization term, and weaken it.
    """
    sizes = np.abs(errors)
    linear_part = np.sqrt(_HUBER_DELTA * (2 * np.maximum(sizes, _HUBER_DELTA) - _HUBER_DELTA))
    return np.asarray(np.sign(errors) * np.minimum(sizes, linear_part))


def _design_matrix(law: Law, histories: Sequence[History], unit: float) -> Values:
    """Returns the columns that `L0`, `A` and `B` multiply, with typical values for the rest."""
    totals = np.concatenate([history.totals for history in histories])
    shape = [number.typical for number in law.numbers]
    gains = np.concatenate([law.gain(history, *shape) for history in histories])
    return np.column_stack([np.ones(len(totals)), (totals / unit) ** -_TYPICAL_EXPONENT, -gains])
