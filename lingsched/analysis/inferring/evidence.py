"""Refuses or doubts a plan that fits only through the log's rounding."""

import numpy as np

from lingsched.analysis.inferring import forms
from lingsched.analysis.inferring.forms import WarmedDecay
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.solving import Trial

_MOST_STEPS = 1e10


def sits_on_an_edge(trial: Trial, rows: Rows) -> bool:
    """Whether the log moves by a unit of its rounding where the plan does not move that way.

    0.00015 is within the rounding of both 0.0001 and 0.0002, but is written as only one of them.
    """
    ticks = rows.ticks
    if rows.is_blurred or len(ticks) == 0:
        return False
    pairs = rows[np.concatenate([ticks - 1, ticks])]
    before, after = forms.predict(trial.form, trial.numbers, pairs).reshape(2, -1)
    return bool(
        np.any(np.sign(after - before) != np.sign(rows.rates[ticks] - rows.rates[ticks - 1]))
    )


def has_doubtful_stairs(trial: Trial, rows: Rows) -> bool:
    """Whether it holds or drops, though rounding would give a smooth curve the log's stairs."""
    form = trial.form
    # Each row of a log of first rates is taken to hold, whatever its value.
    is_held = isinstance(form, WarmedDecay) and form.held > 0 and rows.convention != "first"
    if not isinstance(form, WarmedDecay) or not (is_held or form.shape == "steps"):
        return False
    first = 0 if form.holds_warmup or form.warmup is None else rows.summit[0]
    return not np.any(rows.leaps > first)


def has_run_away(trial: Trial, rows: Rows) -> bool:
    """Whether a fit has pushed a step further than any run goes, to make a curve flat."""
    steps = [abs(value) for name, value in trial.numbers.items() if forms.counts_steps(name)]
    return bool(max(steps, default=0) > max(_MOST_STEPS, 100 * rows.steps[-1]))


def goes_negative(trial: Trial, rows: Rows, allowance: float = 0) -> bool:
    """Whether it has a rate below 0, of which the log shows none."""
    levels = [value for name, value in trial.numbers.items() if forms.is_level(name)]
    return bool(min(levels) < -allowance and rows.rates.min() >= 0)
