"""Searches for the cheapest trial that matches a log, or else for the closest mismatch.

`Search` goes from the cheapest trial up, and skips those that cannot beat the best match so far.
If none matches, `find_lagged_plan` and then `closest_mismatch` choose the plan to report.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lingsched.analysis.auditing.diagnosis import is_only_a_lag
from lingsched.analysis.auditing.epochs import MeanFit
from lingsched.analysis.inferring import (
    fitting,
    forms,
    initial_guesses,
    phases,
    round_parameters,
    scoring,
)
from lingsched.analysis.inferring.fitting import Solver, Trial
from lingsched.analysis.inferring.round_parameters import LastRamp
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.scoring import RunFacts
from lingsched.analysis.inferring.to_plan import MIN_ROWS_PER_PARAMETER, Validator
from lingsched.plan.round_numbers import round_to_digits

_MAX_COARSE_FIT_ERROR = 4
"""The max fit error for a coarse fit to be refined."""

_MAX_PHASE_READINGS = 3
"""Later readings only renumber the epochs, which would just shift the phases."""

LAG_ADVICE = (
    "The run lags behind this plan, as when updates are skipped. "
    "Save it, and `lingsched audit` shows the lags. "
    "If the log has few rows, other parameter values may fit too."
)

_EXTRA_LAGS = (0, 2, 16, 128)
"""How many more steps a run may lag, beyond the updates that it skipped at its start."""

MIN_ROWS_FOR_LAG = 12
_MAX_INITIAL_LAG_GUESSES = 4
_MAX_RISING_FRACTION = 0.1
"""The max fraction of rows that may rise after the peak. Above it, the log is treated as noise."""

_MISMATCH_DIGITS = 4
_MAX_MISMATCHES_AUDITED = 8


class Candidate(NamedTuple):
    """A trial, with the solver that holds the rows under the trial's logging convention."""

    trial: Trial
    solver: Solver
    score: float
    """The cost of a match, or the fit error of a mismatch. Lower is better."""


class Search:
    """A search for the cheapest trial that matches its rows and passes the test `accepts`.

    Attributes:
        best: The cheapest match so far.
        attempts: Every trial that was tried, for `closest_mismatch`.
        min_parameter_count: The smallest parameter count among the trials that were rejected only
            because the log has too few rows.
    """

    def __init__(self, validator: Validator, accepts: Callable[[Trial, Rows], bool]) -> None:
        self._validator = validator
        self._accepts = accepts
        self.best: Candidate | None = None
        self.attempts: list[Candidate] = []
        self.min_parameter_count: int | None = None

    def try_decays(self, solvers: list[Solver]) -> None:
        """Tries the forms with one decay."""
        proposed = [
            Candidate(trial, solver, scoring.min_cost(trial))
            for solver in solvers
            for trial in initial_guesses.single_decay_trials(solver, self._validator.facts)
        ]
        smooth: list[Candidate] = []
        stairs: list[Candidate] = []
        for each in proposed:
            is_stairs = scoring.may_be_rounding_stairs(each.trial, each.solver.rows)
            (stairs if is_stairs else smooth).append(each)
        self._try_cheapest_first(smooth)
        if self.best is None:
            self._try_cheapest_first(stairs)

    def _try_cheapest_first(self, proposed: list[Candidate]) -> None:
        for trial, solver, min_cost in sorted(proposed, key=lambda each: each.score):
            if self.best is None or min_cost < self.best.score:
                self._try(trial, solver)

    def try_phases(self, solvers: list[Solver]) -> None:
        """Tries `Phases`."""
        proposal = None
        for solver in solvers[:_MAX_PHASE_READINGS]:
            # Renumbering shifts each boundary by a step, which the fit corrects except at jumps.
            if proposal is None or solver.rows.convention != "step" or _has_jump(proposal):
                proposal = phases.phased_trial(solver.sample, self._validator.facts)
            if proposal is not None:
                self._try(proposal, solver)

    def _try(self, trial: Trial, solver: Solver) -> None:
        if not all(map(math.isfinite, trial.parameters.values())):
            return
        facts = self._validator.facts
        self.attempts.append(Candidate(trial, solver, math.inf))
        trial, fit_error = fitting.coarse_fit(trial, solver.sample)
        self.attempts.append(Candidate(trial, solver, fit_error))
        if scoring.min_parameter_count(trial) >= (self.min_parameter_count or math.inf):
            return  # A trial with no more parameters has already been refused for too few rows.
        is_close = fit_error <= _MAX_COARSE_FIT_ERROR
        found = round_parameters.rounded(trial, solver, facts) if is_close else None
        if found is None or scoring.is_false_hold(found, solver.rows):
            return
        if not self._validator.has_enough_rows(found):
            # With one parameter per row, even noise can be matched.
            count = scoring.parameter_count(found, facts)
            is_fewer = count < (self.min_parameter_count or len(solver.rows))
            if is_fewer and self._accepts(found, solver.rows):
                self.min_parameter_count = count
            return
        cost = scoring.cost(found, solver.rows, facts)
        if self.best is not None and cost >= self.best.score:
            return
        self.attempts.append(Candidate(found, solver, 0))
        if self._accepts(found, solver.rows):
            self.best = Candidate(found, solver, cost)


def _has_jump(trial: Trial) -> bool:
    return len(forms.list_values(trial.parameters, "start")) > 1


def find_lagged_plan(validator: Validator) -> Candidate | None:
    """The shortest plan that matches every row apart from a lag, or None.

    A run lags behind its plan when mixed precision skips updates, for example.
    """
    if validator.facts.is_epoch_nominal:
        return None  # A lag is a number of steps.
    likeliest = validator.readings[0]
    row_count = len(likeliest)
    if row_count < MIN_ROWS_FOR_LAG or len(likeliest.rises()) > _MAX_RISING_FRACTION * row_count:
        return None
    search = Search(validator, functools.partial(_is_explained_by_lag, validator))
    # A lag subsumes the other step numbering, and an epoch's mean has no single step to shift.
    usable = [rows for rows in validator.readings if rows.widths is None]
    if likeliest.convention == "step":
        usable = [likeliest]
    starts = [(rows, first) for rows in usable for first in _initial_lags(rows)]
    # If even the initial lag is ambiguous, a wide range of extra lags would fit anything.
    is_ambiguous = len(starts) > len(usable)
    extra_lags = (0, 1) if is_ambiguous else _EXTRA_LAGS
    for extra in extra_lags:
        search.try_decays(
            [
                Solver(_with_lag_range(rows, first, first + extra))
                for rows, first in starts
                if first + extra > 0
            ]
        )
        if search.best is not None and not is_ambiguous:
            break
    return search.best


def _initial_lags(rows: Rows) -> list[float]:
    """Candidates for the number of updates skipped while the warm-up was at its first rate."""
    peak_row, _ = rows.peak_range
    if rows.convention != "step" or peak_row == 0:
        return [0]
    first_rise = int(rows.changes[0])
    if first_rise == 1 and (rows.rates[0] != 0 or rows.steps[0] == 0):
        return [0]
    low, high = rows.steps[first_rise - 1], rows.steps[first_rise]
    if peak_row - first_rise < 2:
        return [
            high - count for count in range(1, _MAX_INITIAL_LAG_GUESSES + 1) if high - count >= low
        ]
    slope = (rows.rates[peak_row - 1] - rows.rates[first_rise]) / (rows.steps[peak_row - 1] - high)
    return [np.clip(np.round(high - (rows.rates[first_rise] - rows.rates[0]) / slope), low, high)]


def _with_lag_range(rows: Rows, min_lag: float, max_lag: float) -> Rows:
    """The rows shifted by the middle of a range of lags, with tolerance for the whole range."""
    slopes = np.abs(np.diff(rows.rates)) / np.maximum(np.diff(rows.steps), 1)
    steepest = np.maximum(np.append(slopes, 0), np.append(0, slopes))
    steps = np.maximum(rows.steps - (min_lag + max_lag) / 2, 0)
    return replace(
        rows,
        steps=steps,
        tolerance=rows.tolerance + steepest * (max_lag - min_lag),
        has_uncertain_steps=True,
    )


def _is_explained_by_lag(validator: Validator, trial: Trial, rows: Rows) -> bool:
    found = validator.audit_readings(trial, rows)
    # These are the readings in which the audit looks for a lag.
    usable = found[:1] if rows.convention == "step" else found
    return any(
        is_only_a_lag(reading)
        for reading in usable
        if not reading.matches and not isinstance(reading.fit, MeanFit)
    )


def closest_mismatch(
    attempts: list[Candidate], solvers: list[Solver], validator: Validator
) -> Candidate:
    """The short plan that matches the most leading rows, or else has the smallest fit error."""
    attempts = [*attempts, *_fit_before_sharpest_bend(solvers, validator.facts)]
    eligible = [attempt for attempt in attempts if validator.has_enough_rows(attempt.trial)]
    for trial, solver, score in sorted(eligible, key=_mismatch_rank)[:_MAX_MISMATCHES_AUDITED]:
        trial = _round_mismatch(trial, solver, validator.facts)
        if scoring.has_diverged(trial, solver.rows):
            continue
        found = validator.audit_readings(trial, solver.rows)
        if found and not found[0].matches:
            return Candidate(trial, solver, score)
    # The mean of the two middle rows could fall on a rounding tie, so take the lower row.
    median = float(np.quantile(solvers[0].rows.rates, 0.5, method="lower"))
    constant = Trial(
        forms.WarmupDecay("constant"), {"peak": round_to_digits(median, _MISMATCH_DIGITS)}, ()
    )
    return Candidate(constant, solvers[0], math.inf)


def _fit_before_sharpest_bend(solvers: list[Solver], facts: RunFacts) -> list[Candidate]:
    """A spike or a resume spoils every fit to the whole log, so this fits the rows before it."""
    for solver in solvers[:2]:
        stop = solver.rows.sharpest_bend()
        if stop < len(solver.rows) / 10 + MIN_ROWS_PER_PARAMETER:
            continue
        early = Solver(solver.rows[:stop])
        tolerance = float(early.rows.tolerance.min())
        trials = initial_guesses.single_decay_trials(early, facts)
        for trial in sorted(trials, key=scoring.min_cost):
            trial, fit_error = fitting.coarse_fit(trial, early.sample)
            refined = early.refine(trial) if fit_error <= _MAX_COARSE_FIT_ERROR else None
            if refined and not scoring.has_negative_rate(refined, early.rows, tolerance):
                return [Candidate(refined, solver, 0)]
    return []


def _matching_prefix_length(trial: Trial, solver: Solver) -> int:
    return int(np.argmin(np.append(solver.residuals(trial) <= 1, False)))


def _mismatch_rank(attempt: Candidate) -> tuple[int, float]:
    min_rows = MIN_ROWS_PER_PARAMETER * len(attempt.trial.parameters)
    matched = _matching_prefix_length(attempt.trial, attempt.solver)
    return -max(matched - min_rows, 0), round_to_digits(attempt.score, _MISMATCH_DIGITS)


def _round_mismatch(trial: Trial, solver: Solver, facts: RunFacts) -> Trial:
    """Rounds a mismatching trial to suit the rows that it matches, or else to a few digits."""
    matched = _matching_prefix_length(trial, solver)
    if matched >= MIN_ROWS_PER_PARAMETER * len(trial.parameters):
        found = round_parameters.rounded(trial, Solver(solver.rows[:matched]), facts)
        if found is not None:
            return found
    ramp = LastRamp.of(trial)
    is_negative = scoring.has_negative_rate(trial, solver.rows)
    if (
        is_negative
        and ramp is not None
        and ramp.is_unfinished(0)
        and trial.parameters[ramp.final] < 0
    ):
        trial = ramp.ending_at_rate(0) if math.isfinite(ramp.step_at_rate(0)) else trial
    parameters = {}
    for name, value in trial.parameters.items():
        if forms.is_step_count(name):
            parameters[name] = float(np.round(value))
        else:
            parameters[name] = round_to_digits(value, _MISMATCH_DIGITS)
    if is_negative:
        parameters |= {
            name: 0 for name in filter(forms.is_learning_rate, parameters) if parameters[name] < 0
        }
    return replace(trial, parameters=parameters)
