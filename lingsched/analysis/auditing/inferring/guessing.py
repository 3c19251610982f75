"""Proposes the forms that some rows may have, each with a first guess at its numbers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lingsched.analysis.auditing.inferring import forms, solving
from lingsched.analysis.auditing.inferring.forms import Join, WarmedDecay
from lingsched.analysis.auditing.inferring.roundest import Facts
from lingsched.analysis.auditing.inferring.rows import Rows
from lingsched.analysis.auditing.inferring.solving import Solver, Trial
from lingsched.analysis.sampling import Values

_STRETCHES = np.array([1, 1.01, 1.05, 1.15, 1.3, 1.6, 2, 2.5, 3.3, 5, 10, 30])
"""Guesses at a decay's length, as multiples of the part that the log shows."""

_POWERS = np.array([0.5, 0.9, 1.5, 2, 3])
_GROWTHS = np.array([1, 1.5, 2, 3, 4])
_JOINS: tuple[Join, ...] = ("follows", "plateau", "product", "spliced", "spliced_to_top")
_JOINS_OF_RESTARTS: tuple[Join, ...] = ("follows", "product", "spliced")
_MOST_DROPS = 10
_ROWS_THAT_TELL = 10
_LEAST_RESTART = 0.1
"""The share of the whole fall that a restart must climb in one row."""

_PROMISING = 30
"""The largest misfit, on the rows after the peak, of a shape that is tried on all the rows."""

_ROUND_PERIODS = np.unique(np.outer(10.0 ** np.arange(7), np.arange(1, 100)))


def proposals(solver: Solver, facts: Facts) -> Iterator[Trial]:
    """The forms with one decay that are worth a fit."""
    rows, sample = solver.rows, solver.sample
    first, last = rows.summit
    rises = rows.rises()
    leaps = rows.rates[rises] - rows.rates[rises - 1]
    restarts = rises[leaps > _LEAST_RESTART * (rows.rates[last] - rows.rates[last:].min())]
    # The highest row may still belong to the warm-up, which goes on until the last small rise.
    settled = int(rises[-1]) if len(rises) and rises[-1] < len(rows) / 2 else last
    tail = sample[sample.steps > rows.steps[settled]]
    warmups = _warmups(rows[:first])

    for warmup in warmups:
        yield from _stairs(rows, sample, warmup, facts)
    for held, holds_warmup in _holds(rows, settled, facts):
        plain = WarmedDecay("linear", held=held, holds_warmup=holds_warmup)
        if first > 0 and last == len(rows) - 1:
            yield from _only_rising(plain, rows, sample, warmups)
        if last == len(rows) - 1:
            continue
        if len(restarts) > 0:
            yield from _restarts(plain, rows, int(restarts[0]), sample, warmups)
            continue
        for decay, misfit in _likely_decays(plain, tail, rows.steps[settled], rows.rates[settled]):
            # A shape that misses can still be right if the warm-up goes on past the peak.
            joins = _JOINS if misfit <= _PROMISING else _JOINS[:3]
            if "rate" in decay.numbers:
                decay = _with_round_period(decay, tail, facts)
            for warmup in warmups:
                yield from _joined(decay, warmup, joins, rows, sample, tail)


def fit_decay(form: WarmedDecay, rows: Rows, begin: float, peak: float) -> tuple[Trial, float]:
    """Fits a decay with no warm-up, which leaves `peak` near the step `begin`. Gives its misfit."""
    form = replace(form, warmup=None, join="plateau")
    guesses = {"peak": peak, "begin": max(begin, 0.5)}
    guesses |= _decay_guesses(form.shape, rows, guesses["begin"], peak)
    fixed = ["every"] if form.shape == "geometric" else []
    return solving.approach(solving.best_guess(form, guesses, rows, fixed), rows)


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


def _likely_decays(
    plain: WarmedDecay, tail: Rows, begin: float, peak: float
) -> list[tuple[Trial, float]]:
    """The shapes that fit the rows after the peak, or else the one that comes nearest."""
    has_levelled = len(tail) - 1 not in tail.changes
    # Until it reaches a floor, `geometric` says the same as `exponential` with fewer numbers.
    shapes = [shape for shape in forms.DECAYS if shape != "exponential" or has_levelled]
    fits: list[tuple[Trial, float]] = []
    for shape in shapes:
        # A free power lets these imitate the other shapes, at the cost of a number.
        if shape in forms.POWERED and any(_gives(*each, tail) for each in fits):
            continue
        fits.append(fit_decay(replace(plain, shape=shape), tail, begin, peak))
    fits.sort(key=lambda each: each[1])
    return [each for each in fits if each[1] <= _PROMISING] or fits[:1]


def _gives(trial: Trial, misfit: float, rows: Rows) -> bool:
    """Whether a first fit leads to every row, and they are enough to tell."""
    return len(rows) >= _ROWS_THAT_TELL and misfit <= 1 and solving.fit(trial, rows)[1] <= 1


def _holds(rows: Rows, settled: int, facts: Facts) -> list[tuple[float, bool]]:
    """Each period for which values may be held, and whether those of the warm-up are."""
    if rows.convention == "first" and facts.epoch is not None and facts.epoch > 1:
        # A trainer that logs an epoch's first rate keeps it for the epoch.
        return [(float(facts.epoch), True)]
    if rows.convention != "step":
        return [(0, False), (float(facts.epoch or 0), False)]
    holds = [(0.0, False)]
    first, _ = rows.summit
    for part, holds_warmup in ((rows, True), (rows[settled:], False)):
        periods = part.periods().tolist()
        if periods and (holds_warmup or first > 0):
            holds.append((min(periods, key=facts.digits), holds_warmup))
    if facts.epoch is not None and facts.epoch > 1 and len(holds) == 1:
        holds.append((float(facts.epoch), False))
    return holds


def _warmups(rise: Rows) -> list[str | None]:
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


def _warmup_guesses(form: WarmedDecay, rows: Rows, peak: float) -> dict[str, Any]:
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


def _joined(
    decay: Trial, warmup: str | None, joins: tuple[Join, ...], rows: Rows, sample: Rows, tail: Rows
) -> Iterator[Trial]:
    """Each way for a warm-up to meet a decay that has been fitted to the rows after the peak."""
    assert isinstance(decay.form, WarmedDecay)
    shape = decay.form.shape
    first, last = rows.summit
    if warmup is not None and first == 0 and rows.steps[0] == 0:
        return
    for join in joins:
        if first == 0 and join not in ("follows", "plateau"):
            continue
        form = replace(decay.form, warmup=warmup, join=join)
        numbers: dict[str, Any] = dict(decay.numbers)
        counts_from_zero = join not in ("follows", "plateau") or (warmup, join) == (None, "follows")
        if counts_from_zero and shape == "inverse_sqrt":
            continue
        if join == "plateau" and first == 0 and warmup is not None:
            continue
        if join != "plateau":
            del numbers["begin"]
        if shape != "cosine" or counts_from_zero or last > first:
            numbers["peak"] = float(rows.rates[last])
        if join == "plateau" and shape != "cosine":
            numbers["begin"] = float(rows.steps[last])
        if counts_from_zero:
            # The decay's own numbers say little of its value at step 0, so that is fitted first.
            bare = Trial(replace(form, warmup=None), numbers, _free(numbers, shape))
            numbers = dict(solving.approach(bare, tail)[0].numbers)
        if warmup is not None:
            if join == "spliced_to_top":
                numbers["top"] = float(rows.rates[first])
            numbers |= _warmup_guesses(form, rows, numbers.get("top", numbers["peak"]))
        trial = solving.best_guess(form, numbers, sample)
        yield replace(trial, free=_free(trial.numbers, shape))


def _free(numbers: dict[str, Any], shape: str) -> tuple[str, ...]:
    return tuple(name for name in numbers if (name, shape) != ("every", "geometric"))


def _with_round_period(decay: Trial, tail: Rows, facts: Facts) -> Trial:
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


def _only_rising(
    plain: WarmedDecay, rows: Rows, sample: Rows, warmups: list[str | None]
) -> Iterator[Trial]:
    """A warm-up that is under way or held, which `_stairs` does not cover."""
    for warmup in warmups:
        form = replace(plain, shape="constant", warmup=warmup)
        peak = float(rows.rates[-1])
        yield solving.best_guess(form, {"peak": peak} | _warmup_guesses(form, rows, peak), sample)


def _stairs(rows: Rows, sample: Rows, warmup: str | None, facts: Facts) -> Iterator[Trial]:
    """A constant, or a few drops. Each boundary is the roundest step between its two rows."""
    first, _ = rows.summit
    after = rows if warmup is None else rows[first:]
    changes = after.changes
    if len(changes) > _MOST_DROPS or (warmup is not None and first == 0):
        return
    numbers: dict[str, Any] = {"peak": after.rates[0]}
    fixed = []
    levels = [float(after.rates[0])]
    for index, row in enumerate(changes):
        low, high = after.steps[row - 1], after.steps[row]
        numbers[f"boundary.{index}"] = facts.roundest_step(low, high)
        fixed.append(f"boundary.{index}")
        level = float(after.rates[row])
        # A rate that is too small for the log's decimals has likely dropped as the last one did.
        if level == 0 and index > 0 and levels[-1] ** 2 < after.slack[row] * levels[-2]:
            level = float(f"{levels[-1] ** 2 / levels[-2]:.2g}")
            fixed.append(f"value.{index}")
        numbers[f"value.{index}"] = level
        levels.append(level)
    form = WarmedDecay("steps" if len(changes) else "constant", warmup)
    if warmup is not None:
        numbers |= _warmup_guesses(form, rows, levels[0])
    yield solving.best_guess(form, numbers, sample, fixed)


def _restarts(
    plain: WarmedDecay, rows: Rows, restart: int, sample: Rows, warmups: list[str | None]
) -> Iterator[Trial]:
    """Cosine cycles, guessed from the first one and from the height of the second."""
    _, last = rows.summit
    if restart - last < 3:
        return
    cycle = rows[last + 1 : restart]
    cosine = replace(plain, shape="cosine")
    wave, _ = fit_decay(cosine, cycle[cycle.sample()], rows.steps[last], rows.rates[last])
    peak, final = wave.numbers["peak"], wave.numbers["final"]
    # The restart lies between two rows, and a coarse cycle does not say where.
    low, high = rows.steps[restart - 1] + 1, rows.steps[restart]
    fitted_end = np.clip(np.round(wave.numbers["length"]), low, high)
    ends = np.array([fitted_end, Facts().roundest_step(low - 1, high)])[:, None, None, None]
    height = (rows.rates[restart] - final) / (peak - final)
    for warmup in warmups:
        for join in _JOINS[:1] if warmup is None else _JOINS_OF_RESTARTS:
            form = replace(plain, shape="restarts", warmup=warmup, join=join)
            numbers: dict[str, Any] = {"peak": peak, "final": final}
            if warmup is not None:
                numbers |= _warmup_guesses(form, rows, peak)
                numbers["warmup"] = np.round(numbers["warmup"])
            numbers["period"] = ends - form.begin(numbers)
            numbers["growth"] = _GROWTHS[:, None, None]
            numbers["decay"] = np.array([1, height])[:, None]
            trial = solving.best_guess(form, numbers, sample)
            yield trial.pinned("growth", trial.numbers["growth"])
