"""Finds a law's numbers, and says whether the runs can tell them apart."""

from collections.abc import Sequence

import numpy as np

from lingsched.errors import import_extra
from lingsched.forecast.laws import MULTI_POWER, FittedLaw, Law
from lingsched.forecast.sums import History
from lingsched.plan.sampling import Values

_HUBER_DELTA = 1e-3
"""A point whose loss is off by more than this share counts by its distance, and not its square."""

_USUAL_EXPONENT = 0.5
_EXPONENT_BOUNDS = (0.02, 3)

# Runs often fit about as well with a gain that comes absurdly slowly, and that law then predicts
# badly. So the gain's numbers are pulled towards their usual values, by as much as the law misses
# the runs at best: one that fits them exactly is left alone.
_STRONGEST_PULL = 1e-2
_PULL_PER_MISFIT = 25
_MOST_EVALUATIONS = 60


def fit_law(law: Law, histories: Sequence[History], losses: Values) -> FittedLaw:
    """The law that best gives `losses`, which are those of all the histories' steps in turn."""
    least_squares = import_extra("scipy.optimize", "forecast").least_squares
    unit = float(np.median(np.concatenate([history.totals for history in histories])))
    usual = np.log([number.usual for number in law.numbers])

    # SciPy sees the three linear numbers as they are, and the logarithms of the others.
    def with_numbers(x: Values) -> FittedLaw:
        floor, height, depth = x[:3].tolist()
        exponent, *shape = np.exp(x[3:]).tolist()
        return FittedLaw(law, floor, height, exponent, depth, tuple(shape), unit)

    def misses(x: Values) -> Values:
        fitted = with_numbers(x)
        predicted = np.concatenate([fitted.loss(history) for history in histories])
        return np.asarray(np.log(np.maximum(predicted / losses, 1e-9)))

    def residuals(x: Values, pull: float) -> Values:
        return np.concatenate([_huber(misses(x)), pull * (x[4:] - usual)])

    ranges = [_EXPONENT_BOUNDS, *((number.lowest, number.highest) for number in law.numbers)]
    lowest, highest = np.log(ranges).T
    bounds = ([0, 0, 0, *lowest], [np.inf, np.inf, np.inf, *highest])
    linear = np.linalg.lstsq(_usual_terms(law, histories, unit), losses, rcond=None)[0]
    x = np.concatenate([np.maximum(linear, 1e-3 * losses.min()), [np.log(_USUAL_EXPONENT)], usual])

    def solved(start: Values, pull: float) -> Values:
        result = least_squares(
            residuals,
            start,
            args=(pull,),
            bounds=bounds,
            x_scale="jac",
            max_nfev=_MOST_EVALUATIONS,
        )
        return np.asarray(result.x)

    cautious = solved(x, _STRONGEST_PULL)
    free = solved(cautious, pull=0)
    pull = _PULL_PER_MISFIT * float(np.sqrt(np.mean(misses(free) ** 2)))
    return with_numbers(cautious if pull >= _STRONGEST_PULL else solved(free, pull))


def _huber(misses: Values) -> Values:
    """Residuals whose squares are the Huber loss. SciPy's own would also weaken the pull."""
    sizes = np.abs(misses)
    beyond = np.sqrt(_HUBER_DELTA * (2 * np.maximum(sizes, _HUBER_DELTA) - _HUBER_DELTA))
    return np.asarray(np.sign(misses) * np.minimum(sizes, beyond))


def _usual_terms(law: Law, histories: Sequence[History], unit: float) -> Values:
    """The columns that `L0`, `A` and `B` multiply, if the other numbers have their usual values."""
    totals = np.concatenate([history.totals for history in histories])
    shape = [number.usual for number in law.numbers]
    gains = np.concatenate([law.gain(history, *shape) for history in histories])
    return np.column_stack([np.ones(len(totals)), (totals / unit) ** -_USUAL_EXPONENT, -gains])


def separation(histories: Sequence[History]) -> float:
    """The share of the gain's variation over the runs that no power law can imitate.

    Under a lone cosine the rate falls all the time, so its gain looks like more progress. Under a
    trapezoid the plateau shows the power law alone.
    """
    totals = np.concatenate([history.totals for history in histories])
    unit = float(np.median(totals))
    constant, power, gain = _usual_terms(MULTI_POWER, histories, unit).T
    # The third column is how the power law changes with its exponent.
    imitations = np.column_stack([constant, power, power * np.log(totals / unit)])
    imitated = imitations @ np.linalg.lstsq(imitations, gain, rcond=None)[0]
    return float(np.std(gain - imitated) / np.std(gain)) if np.std(gain) > 0 else 0.0
