"""The law for the loss at a step, `L0 + A * P^-a - B * gain`, and its fit.

It is the multi-power law of Luo et al. 2025, arXiv:2503.12811, with three more fixed exponents.
The power law is the loss at a constant rate, and the gain is the further drop from lowering it.
Rates are in units of the peak. docs/forecast.md has the formula, and how it was chosen.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lingsched.errors import import_extra
from lingsched.forecast.sums import History, Terms
from lingsched.plan.sampling import Values

_HUBER_DELTA = 1e-3
"""Relative errors above this are penalized linearly, not quadratically."""

_TYPICAL_EXPONENT = 0.5
_EXPONENT_BOUNDS = (0.02, 3)
# Of `C`, `b` and `g`.
_TYPICAL_SHAPE = (0.03, 0.5, 0.5)
_SHAPE_BOUNDS = ((1e-6, 100), (0.02, 3), (0.02, 2))

# The same drop gains less, the later in a run it comes.
_FADING_EXPONENT = 0.1
_FADING_UNIT = 1e4

# Runs often fit about as well with an absurdly slow gain, and that law then predicts badly. So the
# gain's parameters are regularized towards their typical values, in proportion to the RMS error of
# the unregularized fit: a law that fits exactly is left alone.
_MAX_REGULARIZATION = 1e-2
_REGULARIZATION_PER_RMSE = 25
_RMSE_PER_MEDIAN_ERROR = 1.4826  # As for a normal distribution.
_MAX_EVALUATIONS = 60


def gain(history: History, c: float, b: float, g: float) -> Values:
    """Returns the gain at each of the history's steps. A warm-up counts as a negative drop."""

    def total(terms: Terms) -> Values:
        elapsed = c * np.exp(-g * terms.log_rate) * terms.distance
        return history.sum(terms, 1 - (1 + elapsed) ** -b)

    fading = (np.maximum(history.totals, np.finfo(float).tiny) / _FADING_UNIT) ** -_FADING_EXPONENT
    return np.asarray((total(history.decreases) - total(history.increases)) * fading)


@dataclass(frozen=True)
class FittedLaw:
    """The law with fitted parameters.

    Attributes:
        floor: `L0`.
        height: `A`, for `P` in multiples of `unit`.
        exponent: `a`.
        depth: `B`.
        shape: `C`, `b` and `g`.
        unit: A typical `P`. Dividing by it decorrelates `height` and `exponent` in the fit.
    """

    floor: float
    height: float
    exponent: float
    depth: float
    shape: tuple[float, ...]
    unit: float

    def loss(self, history: History) -> Values:
        """Returns the loss at each of the history's steps. It is infinite while `P` is 0."""
        with np.errstate(divide="ignore"):
            power_law = self.floor + self.height * (history.progress / self.unit) ** -self.exponent
        return np.asarray(power_law - self.depth * gain(history, *self.shape))


def fit_law(histories: Sequence[History], losses: Values) -> FittedLaw:
    """Fits the law to `losses`, the losses at the steps of all the histories, concatenated."""
    least_squares = import_extra("scipy.optimize", "forecast").least_squares
    unit = float(np.median(np.concatenate([history.progress for history in histories])))
    prior = np.log(_TYPICAL_SHAPE)

    # `x` holds the three linear parameters, and then the logarithms of the others.
    def unpack(x: Values) -> FittedLaw:
        floor, height, depth = x[:3].tolist()
        exponent, *shape = np.exp(x[3:]).tolist()
        return FittedLaw(floor, height, exponent, depth, tuple(shape), unit)

    def log_errors(x: Values) -> Values:
        fitted = unpack(x)
        predicted = np.concatenate([fitted.loss(history) for history in histories])
        return np.asarray(np.log(np.maximum(predicted / losses, 1e-9)))

    def residuals(x: Values, regularization: float) -> Values:
        return np.concatenate([_huber(log_errors(x)), regularization * (x[4:] - prior)])

    lower, upper = np.log([_EXPONENT_BOUNDS, *_SHAPE_BOUNDS]).T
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

    linear = np.linalg.lstsq(_design_matrix(histories, unit), losses, rcond=None)[0]
    linear = np.maximum(linear, 1e-3 * losses.min())  # SciPy must start inside the bounds.
    start = np.concatenate([linear, [np.log(_TYPICAL_EXPONENT)], prior])
    regularized = solve(start, _MAX_REGULARIZATION)
    unregularized = solve(regularized, 0)
    # Estimated from the median, so that one spike does not pass for a poor fit.
    rmse = _RMSE_PER_MEDIAN_ERROR * float(np.median(np.abs(log_errors(unregularized))))
    if _REGULARIZATION_PER_RMSE * rmse >= _MAX_REGULARIZATION:
        return unpack(regularized)
    return unpack(solve(unregularized, _REGULARIZATION_PER_RMSE * rmse))


def separation(histories: Sequence[History]) -> float:
    """Returns the fraction of the gain's standard deviation that no power law can explain.

    Under a single cosine the rate falls all the time, so its gain looks like the power law's
    progress. The plateau of a trapezoid shows the power law alone.
    """
    progress = np.concatenate([history.progress for history in histories])
    unit = float(np.median(progress))
    constant, power, gains = _design_matrix(histories, unit).T
    # The third column is the power law's derivative with respect to its exponent.
    basis = np.column_stack([constant, power, power * np.log(progress / unit)])
    explained = basis @ np.linalg.lstsq(basis, gains, rcond=None)[0]
    return float(np.std(gains - explained) / np.std(gains)) if np.std(gains) > 0 else 0.0


def _huber(errors: Values) -> Values:
    """Returns residuals whose squares are the Huber loss.

    SciPy's `loss="huber"` would also apply to the regularization term, and weaken it.
    """
    sizes = np.abs(errors)
    linear_part = np.sqrt(_HUBER_DELTA * (2 * np.maximum(sizes, _HUBER_DELTA) - _HUBER_DELTA))
    return np.asarray(np.sign(errors) * np.minimum(sizes, linear_part))


def _design_matrix(histories: Sequence[History], unit: float) -> Values:
    """Returns the columns that `L0`, `A` and `B` multiply, with typical values for the rest."""
    progress = np.concatenate([history.progress for history in histories])
    gains = np.concatenate([gain(history, *_TYPICAL_SHAPE) for history in histories])
    return np.column_stack([np.ones(len(gains)), (progress / unit) ** -_TYPICAL_EXPONENT, -gains])
