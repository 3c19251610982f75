"""Guesses at the warm-up, from the rows before the peak."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lingsched.analysis.inferring.forms import WarmedDecay
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.solving import Trial
from lingsched.plan.round_numbers import neighbours
from lingsched.plan.sampling import Values

_PEAKS_TRIED = 5


def kinds(rise: Rows) -> list[str | None]:
    """The kinds of warm-up that the rows before the peak may show."""
    if len(rise) == 0:
        # A warm-up may be over before the first row, and yet show in the decay.
        return [None, "linear"]
    if len(rise) < 4:
        return ["linear", "logarithmic"]
    rise = rise[rise.sample()]
    straight = abs(np.corrcoef(rise.steps, rise.rates)[0, 1])
    bent = abs(np.corrcoef(np.log1p(rise.steps), rise.rates)[0, 1])
    return ["linear", "logarithmic"] if bent > straight else ["linear"]


def guesses(form: WarmedDecay, rows: Rows, peak: float) -> dict[str, Any]:
    """Lengths near the first highest row, and that at which the rise would reach `peak`."""
    first, _ = rows.summit
    at = rows.steps[first]
    if first == 0:
        return {"start": 0, "warmup": np.maximum(at * np.array([0.1, 0.5, 1]), 1)}
    steps: Values = rows.steps[[0, first - 1]]
    rates: Values = rows.rates[[0, first - 1]]
    if form.holds_warmup:
        steps = steps // form.held * form.held
    if form.warmup == "logarithmic":
        steps = np.log1p(steps)
    start = 0.0 if steps[0] > 0 else rates[0]
    if steps[1] > steps[0]:
        start = rates[0] - steps[0] * (rates[1] - rates[0]) / (steps[1] - steps[0])
    reached = steps[1] * (peak - start) / (rates[1] - start)
    if form.warmup == "logarithmic":
        reached = np.expm1(reached)
    before, after = rows.steps[first - 1], rows.steps[min(first + 1, len(rows) - 1)]
    last_rise = rows.steps[rows.rises().max(initial=first)]
    lengths = np.array([reached, at, (before + at + 1) / 2, (at + after + 1) / 2, last_rise])
    start = start / peak if form.join == "product" else start
    return {"start": start, "warmup": np.maximum(np.nan_to_num(lengths, nan=at, posinf=at), 1)}


def open_ends(trial: Trial, last_step: float) -> Iterator[list[Trial]]:
    """A line that is still rising: with each peak of one digit, and then with the least peak."""
    form, numbers = trial.form, trial.numbers
    if form != WarmedDecay("constant", "linear") or not numbers["warmup"] >= last_step - 1:
        return
    start, peak = numbers["start"], numbers["peak"]
    if not 0 < peak > start:
        return
    ends = []
    level = peak
    for _ in range(_PEAKS_TRIED):
        level = max(neighbours(level * (1 + 1e-9), 1), default=level)
        end = {"warmup": numbers["warmup"] * (level - start) / (peak - start)}
        ends.append(replace(trial, numbers=numbers | end).pinned("peak", level))
    yield [trial, *ends]
    yield [trial.pinned("warmup", math.ceil(last_step))]
