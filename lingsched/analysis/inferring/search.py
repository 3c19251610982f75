"""Tries the forms from the shortest on, until none can be shorter than the best so far."""

import math
from collections.abc import Callable

from lingsched.analysis.inferring import evidence, forms, guessing, phases, roundest, solving
from lingsched.analysis.inferring.judging import Candidate, Judge
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.solving import Solver, Trial

NEAR = 4
"""The largest misfit of a first fit that is worth refining."""

_READINGS_WITH_PHASES = 3
"""Another numbering of the epochs would only move the phases."""


class Search:
    """A search for the shortest trial that fits its rows and passes the test `accepts`.

    Attributes:
        best: The shortest so far.
        misses: All that were tried.
        fewest_numbers: Those of the shortest trial that failed only by having too many for the log.
    """

    def __init__(self, judge: Judge, accepts: Callable[[Trial, Rows], bool]) -> None:
        self._judge = judge
        self._accepts = accepts
        self.best: Candidate | None = None
        self.misses: list[Candidate] = []
        self.fewest_numbers: int | None = None

    def try_decays(self, solvers: list[Solver]) -> None:
        """Tries the forms with one decay."""
        proposed = [
            Candidate(trial, solver, roundest.least_cost(trial))
            for solver in solvers
            for trial in guessing.proposals(solver, self._judge.facts)
        ]
        smooth: list[Candidate] = []
        doubtful: list[Candidate] = []
        for each in proposed:
            is_doubtful = evidence.has_doubtful_stairs(each.trial, each.solver.rows)
            (doubtful if is_doubtful else smooth).append(each)
        self._try_shortest_first(smooth)
        if self.best is None:
            self._try_shortest_first(doubtful)

    def _try_shortest_first(self, proposed: list[Candidate]) -> None:
        for trial, solver, least_cost in sorted(proposed, key=lambda each: each.score):
            if self.best is None or least_cost < self.best.score:
                self._try(trial, solver)

    def try_phases(self, solvers: list[Solver]) -> None:
        """Tries `Phases`."""
        proposal = None
        for solver in solvers[:_READINGS_WITH_PHASES]:
            # The numbering moves each boundary by a step, which a fit follows by itself.
            if proposal is None or solver.rows.convention != "step" or _has_jump(proposal):
                proposal = phases.proposal(solver.sample, self._judge.facts)
            if proposal is not None:
                self._try(proposal, solver)

    def _try(self, trial: Trial, solver: Solver) -> None:
        if not all(map(math.isfinite, trial.numbers.values())):
            return
        facts = self._judge.facts
        self.misses.append(Candidate(trial, solver, math.inf))
        trial, misfit = solving.approach(trial, solver.sample)
        self.misses.append(Candidate(trial, solver, misfit))
        found = roundest.rounded(trial, solver, facts) if misfit <= NEAR else None
        if found is None or _is_held_since_before_the_run(found):
            return
        if not self._judge.is_short(found):
            # With a number for each row, any noise has a plan.
            count = roundest.count_of_numbers(found, facts)
            is_fewer = count < (self.fewest_numbers or len(solver.rows))
            if is_fewer and self._accepts(found, solver.rows):
                self.fewest_numbers = count
            return
        cost = roundest.cost(found, solver.rows, facts)
        if self.best is not None and cost >= self.best.score:
            return
        self.misses.append(Candidate(found, solver, 0))
        if self._accepts(found, solver.rows):
            self.best = Candidate(found, solver, cost)


def _is_held_since_before_the_run(trial: Trial) -> bool:
    """Such a decay only imitates one that is not held, and was logged in mid-epoch."""
    is_held = isinstance(trial.form, forms.WarmedDecay) and trial.form.held > 0
    return is_held and trial.numbers.get("begin", 0) < 0


def _has_jump(trial: Trial) -> bool:
    return len(forms.listed(trial.numbers, "start")) > 1
