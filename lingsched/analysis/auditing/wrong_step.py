"""Each `Explanation` in which the run reads the right curve at the wrong step."""

import numpy as np

from lingsched.analysis.auditing import overrun
from lingsched.analysis.auditing.faults import Fault, fault
from lingsched.analysis.auditing.fitting import Clock, Fit, Numbers, lagging

_MOST_CANDIDATES = 1_000_000
"""The most lags, or steps of a restart, that are tried."""

_USUAL_LAG = 1000
_MOST_RESTARTS = 1000
_MOST_LAGS = 5000
_ROWS_MISSING_BEFORE_A_RESUME = 10
"""A log is that of a resumed run if more than this many rows would fit before its first."""

# Some number fits almost any single row, so each fault needs several. A finer search needs more.
_ROWS_FOR_A_RESTART = 2
_ROWS_FOR_A_WHOLE_PACE = 2
_ROWS_FOR_A_FRACTIONAL_PACE = 8
_ROWS_FOR_A_CONSTANT_LAG = 3
_ROWS_FOR_EACH_INEXACT_LAG = 3

# Mixed precision skips some updates at the start while it finds its loss scale, and few later.
_SKIPS_AT_THE_START = 32
_STEPS_PER_LATER_SKIP = 10
_MOST_SKIPS_BETWEEN_ROWS = 5000

_SLACKS_IN_AN_EXACT_STEP = 20
"""A row fixes its lag exactly if one step changes the rate by this many times the row's slack."""

# Runs differ in how they number their updates, and in whether they log before or after a step.
_FAST_CLOCKS: list[Clock] = [
    lambda step, ratio: step * ratio,
    lambda step, ratio: (step - 1) * ratio,
    lambda step, ratio: (step + 1) * ratio,
    lambda step, ratio: step * ratio - 1,
    lambda step, ratio: (step + 1) * ratio - 1,
]
_SLOW_CLOCKS: list[Clock] = [
    lambda step, ratio: step // ratio,
    lambda step, ratio: (step - 1) // ratio,
    lambda step, ratio: (step + 1) // ratio,
    lambda step, ratio: step // ratio - 1,
    lambda step, ratio: step / ratio,
    lambda step, ratio: (step - 1) / ratio,
]


def restarts(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    """The schedule goes back to its step 0, once or several times."""
    explanation = "the schedule began again. Did a resume lose the scheduler's step?"
    faults: list[Fault] = []
    row = departure
    last_origin: float = numbered_from
    while row < fit.row_count:
        if len(faults) == _MOST_RESTARTS:
            return []
        # A schedule that began again at the logged step `origin` lags by just that many steps.
        step = int(fit.steps[row])
        origins = np.arange(step, max(step - _MOST_CANDIDATES, last_origin), -1)
        origin = fit.explain_all(lagging, origins, start=row, screen_from=row)
        stop = fit.row_count
        if origin is None:
            origin, stop = fit.explain_most(lagging, origins, row)
        if origin is None or stop - row < _ROWS_FOR_A_RESTART:
            return []
        if not _is_restart(fit, origin, row, stop):
            return []
        faults.append(fault("restart", origin - numbered_from, explanation))
        row = stop
        last_origin = origin
    return faults


def _is_restart(fit: Fit, origin: float, row: int, stop: int) -> bool:
    """Whether a lag of `origin`, which explains the rows from `row` until `stop`, is a restart.

    It is a plain lag, unless the log shows progress that was lost, or begins with the restart.
    """
    first_row_after = int(np.searchsorted(fit.steps, origin))
    lost_progress = not fit.agrees(slice(0, first_row_after), fit.planned(0)).all()
    spacing = fit.steps[1] - fit.steps[0]
    log_begins_there = (
        first_row_after == 0
        and origin > _ROWS_MISSING_BEFORE_A_RESUME * spacing
        and origin >= fit.steps[row] - spacing
    )
    if not lost_progress and not log_begins_there:
        return False
    # Any rows between the restart and `row` must fit it too. The row at the restart's own step may
    # have been logged just before the run stopped, with the rate that was to come next.
    first_row_resumed = int(np.searchsorted(fit.steps, origin, side="right"))
    return fit.first_unexplained(lagging, origin, first_row_resumed) >= stop


def whole_pace(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    """The schedule runs a whole number of times too fast or too slowly, from its start."""
    if fit.row_count - departure < _ROWS_FOR_A_WHOLE_PACE:
        return []
    return _pace(fit, departure, ratios=np.arange(2, 20_000))


def climbing_pace(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    """`whole_pace`, in a run that outlasts its schedule, as many libraries' cosines then climb.

    A clock that gains a whole swing between two rows looks like a lag, so that is tried first.
    """
    climbing = overrun.continued(fit)
    return [] if climbing is None else whole_pace(climbing, departure, numbered_from)


def fractional_pace(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    """The schedule runs from 1.05 to 9.99 times too fast or too slowly, from its start."""
    if fit.row_count - departure < _ROWS_FOR_A_FRACTIONAL_PACE:
        return []
    # In a short log, a slightly slow clock that rounds down is just one skipped update.
    if fit.first_unexplained(lagging, numbered_from + 1, departure) == fit.row_count:
        return []
    ratios = np.arange(105, 1000) / 100
    faults = _pace(fit, departure, ratios)
    climbing = None if faults else overrun.continued(fit)
    return faults if climbing is None else _pace(climbing, departure, ratios)


def _pace(fit: Fit, departure: int, ratios: Numbers) -> list[Fault]:
    found = _paces(fit, departure, ratios)
    if not found:
        return []
    ratio, is_fast = min(found)
    return [_pace_fault(fit.steps[departure], ratio, is_fast=is_fast)]


def _paces(fit: Fit, departure: int, ratios: Numbers) -> list[tuple[float, bool]]:
    """Each ratio that explains the log under some clock, and whether that clock is fast."""
    found = []
    for clock in _FAST_CLOCKS + _SLOW_CLOCKS:
        ratio = fit.explain_all(clock, ratios, start=0, screen_from=departure)
        if ratio is not None:
            is_fast = clock in _FAST_CLOCKS
            found.append((ratio, is_fast))
    return found


def _pace_fault(from_step: int, ratio: float, *, is_fast: bool) -> Fault:
    if is_fast:
        speed = ratio
        symptom = "too fast. Is it stepped once per batch or replica?"
    else:
        speed = 1 / ratio
        symptom = "too slowly. Is it stepped once per epoch, or accumulated twice?"
    explanation = f"the schedule runs {ratio:g} times {symptom}"
    return fault("pace", from_step, explanation, speed=speed)


def constant_lag(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    """The whole log trails or leads the plan by one number of steps."""
    if fit.row_count < _ROWS_FOR_A_CONSTANT_LAG:
        return []
    largest = min(int(fit.steps[-1]), _MOST_CANDIDATES // 2) + 1
    lag = _lag_among(fit, departure, sizes=np.arange(1, min(largest, _USUAL_LAG) + 1))
    if lag is None:
        lag = _lag_among(fit, departure, sizes=np.arange(_USUAL_LAG + 1, largest + 1))
    if lag is None:
        return []
    question = "Were updates skipped, or is the rate logged at another moment?"
    return [fault("lag", fit.steps[departure], f"{_describe_lag(lag)} {question}", lag=lag)]


def _lag_among(fit: Fit, departure: int, sizes: Numbers) -> float | None:
    # In the order 1, -1, 2, -2 and so on, so that the smallest lag that fits is the one found.
    lags = np.stack([sizes, -sizes], axis=1).ravel()
    return fit.explain_all(lagging, lags, start=0, screen_from=departure)


def growing_lag(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    """The run falls further and further behind, as when mixed precision skips updates.

    Any slower curve can be told as some growing lag. So the lag must stay small, and either the
    log fixes it exactly, or it holds for several rows at a time.
    """
    faults, all_exact = _lags(fit, departure, numbered_from)
    is_steady = fit.row_count - departure >= _ROWS_FOR_EACH_INEXACT_LAG * len(faults)
    return faults if all_exact or is_steady else []


def exact_growing_lag(fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
    """A growing lag of which the log fixes each step, which makes it certain."""
    faults, all_exact = _lags(fit, departure, numbered_from)
    return faults if all_exact else []


def _lags(fit: Fit, departure: int, numbered_from: int) -> tuple[list[Fault], bool]:
    """The lags that explain the log, if any do, and whether it fixes them all exactly."""
    faults: list[Fault] = []
    all_exact = True
    row = departure
    last_lag: float = numbered_from
    while row < fit.row_count:
        step = int(fit.steps[row])
        too_large = min(
            _SKIPS_AT_THE_START + step // _STEPS_PER_LATER_SKIP,
            last_lag + _MOST_SKIPS_BETWEEN_ROWS,
        )
        lag, stop = fit.explain_most(lagging, np.arange(last_lag + 1, too_large), row)
        if lag is None or len(faults) == _MOST_LAGS:
            return [], False
        if not _fixes_lag_exactly(fit, row, lag):
            all_exact = False
        explanation = _describe_lag(lag)
        if not faults:
            explanation += " Does mixed precision skip updates?"
        faults.append(fault("lag", step, explanation, lag=lag))
        row = stop
        last_lag = lag
    return faults, all_exact


def _fixes_lag_exactly(fit: Fit, row: int, lag: float) -> bool:
    neighbours = fit.steps[row] - lag + np.array([-1, 0, 1])
    change_in_a_step = np.abs(np.diff(fit.planned(neighbours))).max()
    return bool(change_in_a_step > _SLACKS_IN_AN_EXACT_STEP * fit.slack[row])


def _describe_lag(lag: float) -> str:
    side = "trails" if lag > 0 else "leads"
    unit = "step" if abs(lag) == 1 else "steps"
    return f"the run {side} the plan by {abs(lag):,} {unit}."
