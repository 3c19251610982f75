"""Finds the shapes of decay that the rows after a peak may have."""

from dataclasses import replace
from typing import Any

import numpy as np

from lingsched.analysis.inferring import forms, solving
from lingsched.analysis.inferring.forms import WarmedDecay
from lingsched.analysis.inferring.numerics import first_min
from lingsched.analysis.inferring.roundest import Facts
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.solving import Trial

_STRETCHES = np.array([1, 1.01, 1.05, 1.15, 1.3, 1.6, 2, 2.5, 3.3, 5, 10, 30])
"""Guesses at a decay's length, as multiples of the part that the log shows."""

_POWERS = np.array([0.5, 0.9, 1.5, 2, 3])
PROMISING = 30
"""The largest misfit, on the rows after the peak, of a shape that is tried on all the rows."""

_ROUND_PERIODS = np.unique(np.outer(10.0 ** np.arange(7), np.arange(1, 100)))


def likely(plain: WarmedDecay, tail: Rows, begin: float, peak: float) -> list[tuple[Trial, float]]:
    """The shapes that fit the rows after the peak, in `DECAYS` order, or else the nearest."""
    has_levelled = len(tail) - 1 not in tail.changes
    # Until it reaches a floor, `geometric` says the same as `exponential` with fewer numbers.
    shapes = [shape for shape in forms.DECAYS if shape != "exponential" or has_levelled]
    fits = [fit(replace(plain, shape=shape), tail, begin, peak) for shape in shapes]
    closest = fits[first_min(np.array([misfit for _, misfit in fits]))]
    return [each for each in fits if each[1] <= PROMISING] or [closest]


def fit(form: WarmedDecay, rows: Rows, begin: float, peak: float) -> tuple[Trial, float]:
    """Fits a decay with no warm-up, which leaves `peak` near the step `begin`. Gives its misfit."""
    form = replace(form, warmup=None, join="plateau")
    guesses = {"peak": peak, "begin": max(begin, 0.5)}
    guesses |= _decay_guesses(form.shape, rows, guesses["begin"], peak)
    fixed = ["every"] if form.shape == "geometric" else []
    return solving.approach(solving.best_guess(form, guesses, rows, fixed), rows)


def with_round_period(decay: Trial, tail: Rows, facts: Facts) -> Trial:
    """Any period has a rate that gives the same curve. This takes the pair with fewest digits."""
    decay, _ = solving.fit(decay, tail)
    assert isinstance(decay.form, WarmedDecay)
    log_rate = np.log(decay.numbers["rate"]) / decay.numbers["every"]
    periods = np.append(_ROUND_PERIODS, float(facts.epoch or 1))
    if decay.form.held:
        periods = np.array([decay.form.held])
    doubt = np.min(tail.slack / np.abs(tail.rates) / (tail.steps - tail.steps[0]))
    rates = np.exp(log_rate * periods)
    costs = np.full(len(periods), 20.0)
    for places in range(9, 0, -1):
        costs[np.abs(np.log(rates.round(places)) / periods - log_rate) <= doubt] = places
    near_best = np.flatnonzero(costs <= costs.min() + 1)
    best = min(near_best, key=lambda index: costs[index] + facts.digits(periods[index]))
    pair = {"every": float(periods[best]), "rate": float(rates[best])}
    return replace(decay, numbers=decay.numbers | pair)


def _decay_guesses(shape: str, rows: Rows, begin: float, peak: float) -> dict[str, Any]:
    """Curves from the peak through the row at which the rate last changes."""
    changes = rows.changes
    end = int(changes[-1]) if len(changes) else len(rows) - 1
    span = max(rows.steps[end] - begin, 1)
    ratio = np.divide(rows.rates[end], peak)
    if shape == "geometric":
        # The rate is best kept far from 0, and the last rows may have been rounded to that.
        row = np.count_nonzero(rows.rates > peak / 10) - 1
        return {"rate": np.divide(rows.rates[row], peak), "every": max(rows.steps[row] - begin, 1)}
    if shape == "inverse_time":
        powers = np.array([0.5, 0.75, 1, 2])
        return {"every": span / (ratio ** (-1 / powers) - 1), "power": powers}
    if shape == "exponential":
        return {"final": rows.rates[end], "length": begin + span}
    if shape not in forms.RAMPS:
        return {}
    power = _POWERS[:, None] if shape == "polynomial" else None
    gone = 1 - forms.share_left(shape, 1 / _STRETCHES, power)
    guesses = {"final": peak - (peak - rows.rates[end]) / gone, "length": begin + span * _STRETCHES}
    return guesses if power is None else guesses | {"power": power}
