"""Fits one fault to a log's rows, from a given row on and for as many rows as it can.

Each function takes the log, the behaviour `base` to which it adds its fault, and the first `row`
that needs explaining. It returns segments that follow on one another, or none if it does not fit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lingsched import curves
from lingsched.analysis.auditing.epochs import MeanFit
from lingsched.analysis.auditing.fitting import Fit
from lingsched.analysis.auditing.segments import Behaviour, Pace, Segment
from lingsched.backends import Array, Backend
from lingsched.errors import ConfigError
from lingsched.plan import round_numbers, sampling
from lingsched.plan.sampling import Values
from lingsched.run import Run

Numbers = NDArray[Any]

WHOLE_RATIOS = np.arange(2, 20_000)
FRACTIONAL_RATIOS = np.arange(105, 1000) / 100
MAX_BATCHES_IN_AN_UPDATE = 64

_MAX_SHIFT = 1_000_000
_MAX_REFINEMENTS = 200
_MAX_SEGMENTS = 5000

# Mixed precision skips some updates at the start while it finds its loss scale, and few later.
MAX_UPDATES_SKIPPED_AT_ONCE = 32
_STEPS_PER_LATER_SKIP = 10
_MAX_SKIPS_BETWEEN_ROWS = 5000
# Some lag fits almost any one row, unless a step changes the rate by many times the row's slack.
_ROWS_PER_INEXACT_LAG = 3
_SLACKS_IN_AN_EXACT_STEP = 20
# A log is that of a resumed run if more than this many rows would fit before its first.
_ROWS_MISSING_BEFORE_A_RESUME = 10

# Runs differ in whether they log before or after they step the schedule.
_FAST_CLOCKS = [
    lambda update, ratio: update * ratio,
    lambda update, ratio: (update + 1) * ratio,
    lambda update, ratio: (update + 1) * ratio - 1,
    lambda update, ratio: update * ratio - 1,
]
_SLOW_CLOCKS = [
    lambda update, ratio: update // ratio,
    lambda update, ratio: (update + 1) // ratio,
    lambda update, ratio: update // ratio - 1,
    lambda update, ratio: update / ratio,
]


def frozen(fit: Fit, base: Behaviour, row: int) -> list[Segment]:
    """The rate stays at one value."""
    return no_new_fault(fit, replace(base, stuck_at=float(fit.rates[row])), row)


def no_new_fault(fit: Fit, base: Behaviour, row: int) -> list[Segment]:
    """No further fault: the run is back at `base`."""
    stop = base.first_mismatch(fit, row)
    return [Segment(row, stop, base)] if stop > row else []


def scale(fit: Fit, base: Behaviour, row: int) -> list[Segment]:
    """The rate is multiplied by a factor."""
    unscaled = replace(base, factor=1)

    def values(at: int, _: Numbers) -> Values:
        return unscaled.applied_to(fit).expected(np.array([at]), base.lag)

    # A factor that also suits the earlier rows, as where they are 0, is likelier to be the one.
    found = [
        _longest(fit, start, row, np.ones(1), values, lambda _: unscaled, fits_factor=True)
        for start in (0, row)
    ]
    return max(found, key=_reach)


def shift(fit: Fit, base: Behaviour, row: int, *, fits_factor: bool = False) -> list[Segment]:
    """The run jumps back or ahead in its schedule. If it restarts, it may do so again."""
    segments: list[Segment] = []
    horizon = sampling.horizon(base.curve, None)
    while row < fit.row_count and len(segments) < _MAX_SEGMENTS:
        step = int(fit.steps[row])
        # Back by as far as step 0, even if that is far, or a lag, or ahead until the schedule ends.
        reach = min(max(step, horizon), _MAX_SHIFT // 2)
        lags = sampling.union(
            np.arange(max(step - reach, 0), step + 1), base.lag + np.arange(-reach, reach + 1)
        )
        if isinstance(fit, MeanFit):  # Each mean is costly, so only whole epochs are tried.
            lags = sampling.union(step - np.append(0, fit.steps), fit.steps - fit.steps[0])
        found = _lag_among(fit, base, row, lags, fits_factor=fits_factor)
        if not found:
            break
        [segment] = found
        restart = _as_restart(fit, base, segment)
        if restart is None or segment.stop - row < 2:
            return segments or found
        segments.append(restart)
        base, row = restart.behaviour, restart.stop
    return segments


def _lag_among(
    fit: Fit, base: Behaviour, row: int, lags: Numbers, *, fits_factor: bool = False
) -> list[Segment]:
    base = replace(base, is_restart=False, factor=1 if fits_factor else base.factor)
    applied = base.applied_to(fit)
    return _longest(
        fit,
        row,
        row,
        lags - base.lag,
        lambda at, jumps: applied.expected(np.full(len(jumps), at), base.lag + jumps),
        lambda jump: replace(base, lag=base.lag + int(jump)),
        fits_factor=fits_factor,
    )


def _as_restart(fit: Fit, before: Behaviour, segment: Segment) -> Segment | None:
    """Returns the segment as a restart, if the log shows progress that was lost or begins there."""
    behaviour = segment.behaviour
    origin = behaviour.lag  # A schedule that began again at a logged step lags by that many steps.
    if not before.lag < origin <= fit.steps[segment.start] or fit.row_count < 2:
        return None
    first_row = int(np.searchsorted(fit.steps, origin))
    at_step_0 = before.applied_to(fit).planned(0)
    has_lost_progress = not fit.agrees(slice(first_row), at_step_0).all()
    spacing = fit.steps[1] - fit.steps[0]
    begins_there = _ROWS_MISSING_BEFORE_A_RESUME * spacing < origin >= fit.steps[0] - spacing
    if not has_lost_progress and not (first_row == 0 and begins_there):
        return None
    # The rows since the origin must fit too. The one at the origin may have been logged just
    # before the run stopped, with the rate that was to come next.
    first_resumed = int(np.searchsorted(fit.steps, origin, side="right"))
    if behaviour.first_mismatch(fit, first_resumed) < segment.stop:
        return None
    return segment._replace(behaviour=replace(behaviour, is_restart=True))


def skipped_updates(fit: Fit, base: Behaviour, row: int) -> list[Segment]:
    """The run falls further and further behind, as when mixed precision skips updates.

    Any slower curve can be told as some growing lag. So the lag must stay small, and either the
    log fixes it exactly, or it holds for several rows at a time.
    """
    segments: list[Segment] = []
    first_lag = base.lag
    while row < fit.row_count and len(segments) < _MAX_SEGMENTS:
        too_large = min(
            first_lag + MAX_UPDATES_SKIPPED_AT_ONCE + int(fit.steps[row]) // _STEPS_PER_LATER_SKIP,
            base.lag + _MAX_SKIPS_BETWEEN_ROWS,
        )
        found = _lag_among(fit, base, row, np.arange(base.lag + 1, too_large))
        if not found:
            # The first rows of another fault, such as a frozen rate, look like lags too.
            while segments and segments[-1].stop - segments[-1].start < _ROWS_PER_INEXACT_LAG:
                segments.pop()
            break
        segments += found
        _, row, base = found[0]
    rows = sum(segment.stop - segment.start for segment in segments)
    is_steady = rows >= _ROWS_PER_INEXACT_LAG * len(segments)
    return segments if is_steady or all(_is_exact(fit, each) for each in segments) else []


def _is_exact(fit: Fit, segment: Segment) -> bool:
    behaviour = segment.behaviour
    neighbours = fit.steps[segment.start] - behaviour.lag + np.array([-1, 0, 1])
    change_in_a_step = np.abs(np.diff(behaviour.applied_to(fit).planned(neighbours))).max()
    return bool(change_in_a_step > _SLACKS_IN_AN_EXACT_STEP * fit.slack[segment.start])


def pace(
    fit: Fit,
    base: Behaviour,
    row: int,
    ratios: Numbers,
    *,
    climbs: bool = False,
    fits_factor: bool = False,
) -> list[Segment]:
    """From its start, the schedule runs too fast or too slowly, by one of the `ratios`.

    With `climbs`, a final cosine rises again once it has ended, as in many libraries.
    """
    curve = _reflected(base.curve) if climbs else base.curve
    if curve is None:
        return []
    base = replace(base, curve=curve)
    applied = base.applied_to(fit)

    def by_clock(clock: Any, exponent: int) -> list[Segment]:
        def behaviour(ratio: float) -> Behaviour:
            return replace(base, pace=Pace(lambda update: clock(update, ratio), ratio**exponent))

        def values(at: int, candidates: Numbers) -> Values:
            return applied.planned(clock(max(fit.steps[at] - base.lag, 0), candidates))

        return _longest(fit, 0, row, ratios, values, behaviour, fits_factor=fits_factor)

    found = [by_clock(clock, 1) for clock in _FAST_CLOCKS]
    return max(found + [by_clock(clock, -1) for clock in _SLOW_CLOCKS], key=_reach)


def pace_after_skips(fit: Fit, base: Behaviour, row: int) -> list[Segment]:
    """Mixed precision skips the first updates of a schedule that has the wrong pace."""
    ratios = np.arange(2, MAX_BATCHES_IN_AN_UPDATE + 1)
    skips = range(1, MAX_UPDATES_SKIPPED_AT_ONCE + 1)
    found = (pace(fit, replace(base, lag=base.lag + count), row, ratios) for count in skips)
    return max(found, key=_reach)


def paced_by_examples(fit: Fit, base: Behaviour, row: int, run: Run) -> list[Segment]:
    """While the batch size ramps up, the schedule counts the examples over the final size."""
    steps = [0, *run.batch_changes()]
    try:
        examples = [float(run.consumed(step, "examples")) for step in steps]
        positions = np.array(examples) / run.batch_size_at(steps[-1])
    except ConfigError:
        return []  # The plan has no batch size.

    def clock(update: Array) -> Array:
        return np.interp(update, steps, positions) + np.maximum(update - steps[-1], 0)

    return no_new_fault(fit, replace(base, pace=Pace(clock, speed=None)), row)


@dataclass(frozen=True, eq=False)
class _Reflected(curves.Curve):
    """A curve that runs to and fro between `start` and `end`, once it has reached `end`."""

    curve: curves.Curve
    start: float
    end: float

    def evaluate(self, xp: Backend, step: Array) -> Array:
        length = self.end - self.start
        before_end = abs((step - self.start) % (2 * length) - length)
        return self.curve.evaluate(xp, xp.where(step > self.end, self.end - before_end, step))


def _reflected(curve: curves.Curve) -> curves.Curve | None:
    marks = list(curve.breakpoints(sampling.horizon(curve, None)))
    end = max((mark.step for mark in marks if mark.role is curves.Role.DECAY_END), default=0)
    start = max((mark.step for mark in marks if mark.step < end), default=0)
    if start >= end:
        return None
    # Of the usual decays, only a cosine has a formula that turns back by itself.
    steps = np.linspace(start, end, 5).round().astype(np.int64)
    values = sampling.evaluate(curve, steps)
    remaining = np.cos(np.pi / 2 * (steps - start) / (end - start)) ** 2
    fall = values[0] - values[-1]
    is_cosine = np.allclose(values - values[-1], fall * remaining, rtol=0, atol=0.02 * abs(fall))
    return _Reflected(curve, start, end) if is_cosine else None


def _reach(segments: list[Segment]) -> int:
    return segments[-1].stop if segments else 0


def _longest(
    fit: Fit,
    start: int,
    row: int,
    numbers: Numbers,
    values: Callable[[int, Numbers], Values],
    behaviour: Callable[[float], Behaviour],
    *,
    fits_factor: bool,
) -> list[Segment]:
    """Finds the roundest of a fault's `numbers` that reproduces the most rows from `start` on.

    A better number must fit the row at which the last one failed, so only those rows are ever
    evaluated for all the numbers.

    Args:
        fit: The log.
        start: The first row that must be reproduced.
        row: The first row of the segment.
        numbers: The candidates, such as lags or ratios.
        values: Gives the rate that a row would have under each of some candidates.
        behaviour: Gives the behaviour for one candidate.
        fits_factor: Whether the rates may also be multiplied by any one positive factor.
    """
    # For each candidate, the range of factors that suit the rows so far.
    low = np.full(len(numbers), 0.0 if fits_factor else 1.0)
    high = np.full(len(numbers), np.inf if fits_factor else 1.0)
    best: list[Segment] = []
    mismatch = row
    for _ in range(_MAX_REFINEMENTS):
        with np.errstate(all="ignore"):
            bounds = fit.rates[mismatch] + fit.slack[mismatch] * np.array([[-1], [1]])
            # Where the curve is 0, these are infinite, and either allow every factor or none.
            factors = bounds / values(mismatch, numbers)
        low, high = np.maximum(low, factors.min(axis=0)), np.minimum(high, factors.max(axis=0))
        fits = (low <= high) & np.isfinite(low)
        numbers, low, high = numbers[fits], low[fits], high[fits]
        if len(numbers) == 0:
            break
        index = _roundest_index(numbers)
        candidate = behaviour(numbers[index].item())
        if fits_factor:
            candidate = replace(candidate, factor=_roundest_between(low[index], high[index]))
        previous, mismatch = mismatch, candidate.first_mismatch(fit, start)
        # Rows that are all 0 would allow a factor of 0, but such a rate is frozen.
        if mismatch > max(row, _reach(best)) and low[index] > 0:
            best = [Segment(row, mismatch, candidate)]
        if mismatch in (previous, fit.row_count):
            break
    return best


def _roundest_index(numbers: Numbers) -> int:
    """Returns the index of the smallest among the numbers with the fewest significant digits."""
    sizes = np.abs(numbers)
    leading_place = 10 ** np.floor(np.log10(np.maximum(sizes, 1)))
    for digits in range(round_numbers.MAX_DIGITS):
        scaled = sizes / leading_place * 10**digits
        is_round = np.abs(scaled - scaled.round()) < 1e-9
        if is_round.any():
            return int(np.where(is_round, sizes, np.inf).argmin())
    return 0


def _roundest_between(low: float, high: float) -> float:
    """Returns the number in a range with the fewest digits, or whose inverse has, as 1/3's does."""
    if high == np.inf:
        return max(low, 1.0)
    middle = float(low + high) / 2
    for digits in range(1, round_numbers.MAX_DIGITS + 1):
        rounded = round_numbers.round_to_digits(middle, digits)
        rounded_inverse = round_numbers.round_to_digits(1 / middle, digits) if middle else 1
        for candidate in (rounded, 1 / rounded_inverse):
            if low <= candidate <= high:
                return candidate
    return middle
