"""Proposes the forms that some rows may have, each with a first guess at its numbers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lingsched.analysis.inferring import decays, forms, solving, warmups
from lingsched.analysis.inferring.forms import Join, WarmedDecay
from lingsched.analysis.inferring.roundest import Facts
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.solving import Solver, Trial
from lingsched.plan.round_numbers import nearest

_GROWTHS = np.array([1, 1.5, 2, 3, 4])
_UNSPLICED_JOINS: tuple[Join, ...] = ("follows", "plateau", "product")
_JOINS: tuple[Join, ...] = (*_UNSPLICED_JOINS, "spliced", "spliced_to_top")
_JOINS_OF_RESTARTS: tuple[Join, ...] = ("follows", "product", "spliced")
_LENGTHS_IN_WARMUPS = np.array([3, 10, 30, 100])
_MOST_DROPS = 10
_LEAST_RESTART = 0.1
"""The share of the whole fall that a restart must climb in one row."""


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
    warmup_kinds = warmups.kinds(rows[:first])

    for warmup in warmup_kinds:
        yield from _stairs(rows, sample, warmup, facts)
    for held, holds_warmup in _holds(rows, settled, facts):
        plain = WarmedDecay("linear", held=held, holds_warmup=holds_warmup)
        if first > 0 and last == len(rows) - 1:
            yield from _only_rising(plain, rows, sample, warmup_kinds)
        if last == len(rows) - 1 or len(tail) == 0:
            continue
        if len(restarts) > 0:
            yield from _restarts(plain, rows, int(restarts[0]), sample, warmup_kinds)
            continue
        if not held and rows.rates[-1] > rows.rates[last] / 2:
            yield from _early_cosines(rows, sample, warmup_kinds)
        for decay, misfit in decays.likely(plain, tail, rows.steps[settled], rows.rates[settled]):
            # A shape that misses can still be right if the warm-up goes on past the peak.
            joins = _JOINS if misfit <= decays.PROMISING else _UNSPLICED_JOINS
            if "rate" in decay.numbers:
                decay = decays.with_round_period(decay, tail, facts)
            for warmup in warmup_kinds:
                yield from _joined(decay, warmup, joins, rows, sample, tail)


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
            numbers |= warmups.guesses(form, rows, numbers.get("top", numbers["peak"]))
        trial = solving.best_guess(form, numbers, sample)
        yield replace(trial, free=_free(trial.numbers, shape))


def _early_cosines(rows: Rows, sample: Rows, warmup_kinds: list[str | None]) -> Iterator[Trial]:
    """A cosine that has not fallen far, guessed from the peak and the last row alone.

    The rows after the peak may be too few or too coarse for a fit of their own.
    """
    first, _ = rows.summit
    peak = float(rows.rates[first])
    if first == 0:
        warmup_kinds = [None]
    for warmup in warmup_kinds:
        form = WarmedDecay("cosine", warmup)
        begin = rows.steps[first] if warmup else 0
        done = np.arccos(2 * rows.rates[-1] / peak - 1) / np.pi
        numbers = {"peak": peak, "final": 0, "length": begin + (rows.steps[-1] - begin) / done}
        if warmup is not None:
            numbers |= warmups.guesses(form, rows, peak)
        # With both of these free, a fit would wander off along the curves that look alike.
        trial = solving.best_guess(form, numbers, sample, ["final"])
        trial, _ = solving.approach(trial, sample)
        yield replace(trial, free=tuple(trial.numbers))


def _free(numbers: dict[str, Any], shape: str) -> tuple[str, ...]:
    return tuple(name for name in numbers if (name, shape) != ("every", "geometric"))


def _only_rising(
    plain: WarmedDecay, rows: Rows, sample: Rows, warmup_kinds: list[str | None]
) -> Iterator[Trial]:
    """A warm-up that is under way or held, which `_stairs` does not cover."""
    peak = float(rows.rates[-1])
    for warmup in warmup_kinds:
        form = replace(plain, shape="constant", warmup=warmup)
        yield solving.best_guess(form, {"peak": peak} | warmups.guesses(form, rows, peak), sample)
    if plain.held:
        return
    # The rise bends if it multiplies a decay, of which it shows only how fast that begins.
    for shape in ("linear", "cosine"):
        form = WarmedDecay(shape, "linear", "product")
        rise = {"start": max(rows.rates[0] / peak, 0), "warmup": rows.steps[-1] + 1}
        left = forms.share_left(shape, 1 / _LENGTHS_IN_WARMUPS, power=None)
        fall = {"peak": peak / left, "final": 0, "length": rise["warmup"] * _LENGTHS_IN_WARMUPS}
        yield solving.best_guess(form, fall | rise, sample, ["final", "warmup"])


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
            level = nearest(levels[-1] ** 2 / levels[-2], 2)
            fixed.append(f"value.{index}")
        numbers[f"value.{index}"] = level
        levels.append(level)
    form = WarmedDecay("steps" if len(changes) else "constant", warmup)
    if warmup is not None:
        numbers |= warmups.guesses(form, rows, levels[0])
    yield solving.best_guess(form, numbers, sample, fixed)


def _restarts(
    plain: WarmedDecay, rows: Rows, restart: int, sample: Rows, warmup_kinds: list[str | None]
) -> Iterator[Trial]:
    """Cosine cycles, guessed from the first one and from the height of the second."""
    _, last = rows.summit
    if restart - last < 3:
        return
    cycle = rows[last + 1 : restart]
    cosine = replace(plain, shape="cosine")
    wave, _ = decays.fit(cosine, cycle[cycle.sample()], rows.steps[last], rows.rates[last])
    peak, final = wave.numbers["peak"], wave.numbers["final"]
    # The restart lies between two rows, and a coarse cycle does not say where.
    low, high = rows.steps[restart - 1] + 1, rows.steps[restart]
    fitted_end = np.clip(np.round(wave.numbers["length"]), low, high)
    ends = np.array([fitted_end, Facts().roundest_step(low - 1, high)])[:, None, None, None]
    height = (rows.rates[restart] - final) / (peak - final)
    for warmup in warmup_kinds:
        joins: tuple[Join, ...] = ("follows",) if warmup is None else _JOINS_OF_RESTARTS
        for join in joins:
            form = replace(plain, shape="restarts", warmup=warmup, join=join)
            numbers: dict[str, Any] = {"peak": peak, "final": final}
            if warmup is not None:
                numbers |= warmups.guesses(form, rows, peak)
                numbers["warmup"] = np.round(numbers["warmup"])
            numbers["period"] = ends - form.begin(numbers)
            numbers["growth"] = _GROWTHS[:, None, None]
            numbers["decay"] = np.array([1, height])[:, None]
            trial = solving.best_guess(form, numbers, sample)
            yield trial.pinned("growth", trial.numbers["growth"])
