"""The ways in which a run departs from its plan. Each explains every row of the log, or nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lingsched.analysis.auditing.fitting import Clock, Fit

Fault = dict[str, Any]
Explain = Callable[[Fit, int, int], list[Fault]]
"""Takes the fit, the first row that departs, and the lag (0 or 1) of the rows before it."""

_SEARCHED = 1_000_000
"""The most lags or restart steps that are tried."""


def lagging(steps: Any, lag: Any) -> Any:
    """The plan's steps for a run that trails it."""
    return steps - lag


def _fault(kind: str, step: Any, explanation: str, **facts: Any) -> Fault:
    return {"kind": kind, "from_step": int(step), **facts, "explanation": explanation}


def _frozen(fit: Fit, first: int, base: int) -> list[Fault]:
    rate, rest = float(fit.rates[first]), slice(first, None)
    if not fit.agrees(rest, rate).all():
        return []
    if first:
        # It must have stopped on a value that the plan took since the row before.
        between = fit.planned(
            np.linspace(fit.steps[first - 1] - base, fit.steps[first], 1000).round()
        )
        is_planned = between.min() - fit.slack[first] <= rate <= between.max() + fit.slack[first]
        is_shown = is_planned and (first < fit.rows - 1 or fit.agrees(first - 1, rate))
    else:
        is_shown = np.ptp(fit.planned(fit.steps)) > 0 and _factor(fit, 0, base) is None
    explanation = f"the rate stopped changing, at {rate:.6g}. Is the schedule still being stepped?"
    return [_fault("frozen", fit.steps[first], explanation, rate=rate)] if is_shown else []


def _factor(fit: Fit, start: int, base: int) -> float | None:
    """The roundest factor between the plan and the rows from `start` on."""
    rows = slice(start, None)
    planned = fit.planned(fit.steps[rows] - base)
    with np.errstate(all="ignore"):
        ends = np.sort([(fit.rates[rows] + s * fit.slack[rows]) / planned for s in (-1, 1)], axis=0)
    low, high = (
        ends[0][planned != 0].max(initial=-np.inf),
        ends[1][planned != 0].min(initial=np.inf),
    )
    if not -np.inf < low <= high < np.inf or low <= 0 <= high:
        return None
    middle = (low + high) / 2
    for digits in range(1, 17):
        for factor in (float(f"{middle:.{digits}g}"), 1 / float(f"{1 / middle:.{digits}g}")):
            if low <= factor <= high:
                return factor if fit.agrees(rows, factor * planned).all() else None
    return None


def _scale(fit: Fit, first: int, base: int, start: int = 0) -> list[Fault]:
    if fit.rows - first >= 2 + bool(start):
        for lag in (base, 1 - base):
            if factor := _factor(fit, start, lag):
                explanation = (
                    f"the rate is {factor:.6g} times the plan's. Was it scaled by the number of "
                    "replicas, or a multiplier taken for a rate?"
                )
                return [_fault("scale", fit.steps[first], explanation, factor=factor)]
    return []


def _late_scale(fit: Fit, first: int, base: int) -> list[Fault]:
    return _scale(fit, first, base, first)


def _restart(fit: Fit, first: int, base: int) -> list[Fault]:
    faults: list[Fault] = []
    row, origin = first, base
    while row < fit.rows and len(faults) < 1000:
        step = fit.steps[row]
        starts = np.arange(step, max(step - _SEARCHED, origin), -1)
        start = fit.whole(lagging, starts, row, row)
        start, stop = fit.longest(lagging, starts, row) if start is None else (start, fit.rows)
        if stop - row < 2:
            return []
        since = int(np.searchsorted(fit.steps, start))
        # Unless the log shows progress that was lost, or begins with the restart, it is a lag.
        had_moved = not fit.agrees(slice(0, since), fit.planned(0)).all()
        spacing = fit.steps[1] - fit.steps[0]
        begins_there = not since and 10 * spacing < start >= step - spacing
        if not (had_moved or begins_there) or fit.reach(lagging, start, since) < stop:
            return []
        explanation = "the schedule began again. Did a resume lose the scheduler's step?"
        faults.append(_fault("restart", start - base, explanation))
        row, origin = stop, start
    return faults if row == fit.rows else []


_FAST: list[Clock] = [
    *(lambda t, k, b=b: (t - b) * k for b in (0, 1, -1)),
    *(lambda t, k, b=b: (t + b) * k - 1 for b in (0, 1)),
]
_SLOW: list[Clock] = [
    *(lambda t, k, b=b: (t - b) // k for b in (0, 1, -1)),
    *(lambda t, k, b=b: (t - b) / k for b in (0, 1)),
    lambda t, k: t // k - 1,
]


def _pace(fit: Fit, first: int, base: int, ratios: Any = None) -> list[Fault]:
    ratios = np.arange(2, 20_000) if ratios is None else ratios
    found = [
        (ratio, clock in _FAST)
        for clock in _FAST + _SLOW
        if (ratio := fit.whole(clock, ratios, 0, first)) and fit.rows - first >= 2
    ]
    for ratio, is_fast in sorted(found)[:1]:
        cause = "once per batch or replica" if is_fast else "once per epoch, or accumulated twice"
        explanation = (
            f"the schedule runs {ratio:g} times too {'fast' if is_fast else 'slowly'}. "
            f"Is it stepped {cause}?"
        )
        return [
            _fault("pace", fit.steps[first], explanation, speed=ratio if is_fast else 1 / ratio)
        ]
    return []


def _odd_pace(fit: Fit, first: int, base: int) -> list[Fault]:
    return _pace(fit, first, base, np.arange(105, 1000) / 100) if fit.rows - first >= 8 else []


def _lag_fault(step: int, lag: int, cause: str) -> Fault:
    side = "trails" if lag > 0 else "leads"
    explanation = f"the run {side} the plan by {abs(lag):,} step{'s' * (abs(lag) > 1)}. {cause}"
    return _fault("lag", step, explanation.strip(), lag=lag)


def _constant_lag(fit: Fit, first: int, base: int) -> list[Fault]:
    sizes = np.arange(1, min(fit.steps[-1], _SEARCHED // 2) + 2)
    lag = fit.whole(lagging, np.stack([sizes, -sizes], axis=1).ravel(), 0, first)
    cause = "Were updates skipped, or is the rate logged at another moment?"
    return [] if lag is None or fit.rows < 3 else [_lag_fault(fit.steps[first], lag, cause)]


def _growing_lag(fit: Fit, first: int, base: int) -> list[Fault]:
    """Any slower curve is some growing lag, so this one must be small, and steady or exact."""
    found, row, lag, is_exact = [], first, base, True
    while row < fit.rows:
        step = fit.steps[row]
        lag, stop = fit.longest(lagging, np.arange(lag + 1, min(32 + step // 10, lag + 5000)), row)
        if lag is None:
            return []
        change = np.abs(np.diff(fit.planned(step - lag + np.arange(-1, 2)))).max()
        is_exact &= bool(change > 20 * fit.slack[row])
        found.append((step, lag))
        row = stop
    if not is_exact and 3 * len(found) > fit.rows - first:
        return []
    cause = "Does mixed precision skip updates?"
    return [_lag_fault(*pair, cause * (index == 0)) for index, pair in enumerate(found)]


SIMPLEST_FIRST: list[Explain] = [
    *(_frozen, _scale, _restart, _pace, _constant_lag),
    *(_odd_pace, _late_scale, _growing_lag),
]
