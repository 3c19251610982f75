"""Chooses the plan to show for a log that no short plan gives."""

import math
from dataclasses import replace

import numpy as np

from lingsched.analysis.inferring import evidence, forms, guessing, roundest, solving
from lingsched.analysis.inferring.judging import ROWS_FOR_EACH_NUMBER, Candidate, Judge
from lingsched.analysis.inferring.last_ramp import LastRamp
from lingsched.analysis.inferring.roundest import Facts
from lingsched.analysis.inferring.search import NEAR
from lingsched.analysis.inferring.solving import Solver, Trial
from lingsched.plan.round_numbers import nearest

_DIGITS = 4
_MOST_JUDGED = 8


def nearest_miss(tried: list[Candidate], solvers: list[Solver], judge: Judge) -> Candidate:
    """The short plan that follows the log furthest, or else comes nearest to it."""
    tried = [*tried, *_before_the_sharpest_bend(solvers, judge.facts)]
    short = [miss for miss in tried if judge.is_short(miss.trial)]
    for trial, solver, score in sorted(short, key=_rank)[:_MOST_JUDGED]:
        trial = _tidied(trial, solver, judge.facts)
        if evidence.has_run_away(trial, solver.rows):
            continue
        found = judge.audit_readings(trial, solver.rows)
        if found and not found[0].matches:
            return Candidate(trial, solver, score)
    # The mean of the two middle rows could lie on the edge between two roundings.
    level = nearest(float(np.quantile(solvers[0].rows.rates, 0.5, method="lower")), _DIGITS)
    return Candidate(
        Trial(forms.WarmedDecay("constant"), {"peak": level}, ()), solvers[0], math.inf
    )


def _before_the_sharpest_bend(solvers: list[Solver], facts: Facts) -> list[Candidate]:
    """A spike or a resume spoils every fit to the whole log, so this fits what comes before."""
    for solver in solvers[:2]:
        stop = solver.rows.sharpest_bend()
        if stop < len(solver.rows) / 10 + ROWS_FOR_EACH_NUMBER:
            continue
        early = Solver(solver.rows[:stop])
        allowance = float(early.rows.slack.min())
        for trial in sorted(guessing.proposals(early, facts), key=roundest.least_cost):
            trial, misfit = solving.approach(trial, early.sample)
            settled = early.settle(trial) if misfit <= NEAR else None
            if settled is not None and not evidence.goes_negative(settled, early.rows, allowance):
                return [Candidate(settled, solver, 0)]
    return []


def _rows_followed(trial: Trial, solver: Solver) -> int:
    return int(np.argmin(np.append(solver.errors(trial) <= 1, False)))


def _rank(miss: Candidate) -> tuple[int, float]:
    listed = ROWS_FOR_EACH_NUMBER * len(miss.trial.numbers)
    return -max(_rows_followed(miss.trial, miss.solver) - listed, 0), nearest(miss.score, _DIGITS)


def _tidied(trial: Trial, solver: Solver, facts: Facts) -> Trial:
    """A miss with the roundest numbers for the rows that it does follow, or else with few."""
    followed = _rows_followed(trial, solver)
    if followed >= ROWS_FOR_EACH_NUMBER * len(trial.numbers):
        found = roundest.rounded(trial, Solver(solver.rows[:followed]), facts)
        if found is not None:
            return found
    ramp = LastRamp.of(trial)
    is_negative = evidence.goes_negative(trial, solver.rows)
    if is_negative and ramp is not None and ramp.is_open(0) and trial.numbers[ramp.final] < 0:
        trial = ramp.ending_at_level(0) if math.isfinite(ramp.step_of(0)) else trial
    numbers = {
        name: float(np.round(value)) if forms.counts_steps(name) else nearest(value, _DIGITS)
        for name, value in trial.numbers.items()
    }
    if is_negative:
        numbers |= {name: 0 for name in filter(forms.is_level, numbers) if numbers[name] < 0}
    return replace(trial, numbers=numbers)
