"""`infer`: the shortest plan that gives every row of a log."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lingsched.analysis.auditing import tolerance
from lingsched.analysis.auditing.inferring import (
    forms,
    guessing,
    open_points,
    phases,
    roundest,
    solving,
    writing,
)
from lingsched.analysis.auditing.inferring.roundest import Facts
from lingsched.analysis.auditing.inferring.rows import readings, steps_per_epoch
from lingsched.analysis.auditing.inferring.solving import Solver, Trial
from lingsched.analysis.auditing.verdict import Departure, audit, read_what_counts
from lingsched.errors import ConfigError
from lingsched.hyperparams import checking, plain
from lingsched.logs import Log
from lingsched.plan import Plan
from lingsched.run import Run

_ROWS_FOR_EACH_NUMBER = 3
"""With fewer, a plan would merely list the points."""

_NEAR = 4
"""The largest misfit of a first fit that is worth refining."""

_READINGS_WITH_PHASES = 3
"""Another numbering of the epochs would only move the phases."""

_DIGITS_OF_A_MISS = 4
_MISSES_WRITTEN = 8


@dataclass(frozen=True)
class Inference:
    """The shortest plan that gives every row of a log, which `inference` returns.

    Attributes:
        params: The plan's Params. If the log has no short plan, those of the one that came nearest.
        departure: None if the audit accepts the plan. Or else the first row that it does not give,
            with its `step` and the `logged` and `planned` values.
        left_open: A sentence on each thing that the log does not settle.
        remarks: The audit's, such as that the log numbers its updates from 1.
    """

    params: Plan.Params
    departure: Departure | None
    left_open: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


class NoPlanError(ConfigError):
    """No short plan gives every row of a log.

    Attributes:
        best: The Params of the plan that came nearest.
        departure: The first row that it does not give.
    """

    best: Plan.Params
    departure: Departure


def infer(log: Log, run: Run | None = None, *, schedule: str = "learning_rate") -> Plan.Params:
    """The shortest plan that gives every row of a log, as `lingsched infer` writes it.

    It has named schedules, and the roundest numbers that the rows permit. `audit` has accepted it.
    `inference` also says what the log leaves open.

    >>> import numpy as np
    >>> from lingsched import schedule
    >>> p = schedule.WarmupCosineDecay.Params().Set(peak=0.3, warmup=70, final=0.02, length=1000)
    >>> steps = np.arange(0, 450, 10)
    >>> plan = infer(Log(steps, p.Instantiate()(steps)))
    >>> plan.run.length, plan.schedules["learning_rate"].final
    (1000, 0.02)

    Args:
        log: What a run logged, as `read_log` gives it. The run may be under way.
        run: What is known of the run, such as its `length`. The plan keeps these facts.
        schedule: The plan's name for the schedule.

    Raises:
        NoPlanError: No short plan fits. It has the `best` one, and that plan's `departure`.
        ConfigError: The log has too few rows to show anything.
    """
    result = inference(log, run, schedule=schedule)
    if result.departure is None:
        return result.params
    error = NoPlanError(
        f"no short plan gives every row of the log. The best departs at step "
        f"{result.departure.step:,}: logged {result.departure.logged:.7g}, planned "
        f"{result.departure.planned:.7g}. Check the column, or give only the rows before that step"
    )
    error.best = result.params
    error.departure = result.departure
    raise error


def inference(log: Log, run: Run | None = None, *, schedule: str = "learning_rate") -> Inference:
    """`infer`, with what the log leaves open. If no short plan fits, it gives the best one.

    Args:
        log: What a run logged, as `read_log` gives it. The run may be under way.
        run: What is known of the run, such as its `length`. The plan keeps these facts.
        schedule: The plan's name for the schedule.

    Raises:
        ConfigError: The log has too few rows to show anything.
    """
    count = int(np.isfinite(log.rates).sum()) - log.ends_in_mid_line
    if count < _ROWS_FOR_EACH_NUMBER:
        raise ConfigError(
            f"the log has {max(count, 0)} whole row(s) with a finite rate, and even a constant "
            f"needs {_ROWS_FOR_EACH_NUMBER}. Wait for more, or log more often"
        )
    if run is None:
        run = Run() if log.epochs is None else log.epochs.run
    # The search passes through numbers that make no sense, and tells them by their errors.
    with np.errstate(all="ignore"):
        return _Search(log, run, schedule).result()


class _Candidate(NamedTuple):
    trial: Trial
    solver: Solver
    score: float
    """The cost of one that fits, or the misfit of one that does not. Lower is better."""


class _Search:
    """Tries the forms from the shortest on, until none can be shorter than the best so far."""

    def __init__(self, log: Log, run: Run, name: str) -> None:
        self._log = log
        self._run = run
        self._name = name
        self._facts = Facts(length=run.total_steps or log.stated_length, epoch=steps_per_epoch(run))
        slack = np.maximum(tolerance.slack(log), 1e-300)
        self._solvers = [Solver(rows) for rows in readings(log, slack)]
        self._most_numbers = len(self._solvers[0].rows) // _ROWS_FOR_EACH_NUMBER
        self._best: _Candidate | None = None
        self._misses: list[_Candidate] = []

    def result(self) -> Inference:
        proposed = [
            _Candidate(trial, solver, roundest.least_cost(trial))
            for solver in self._solvers
            for trial in guessing.proposals(solver, self._facts)
        ]
        for trial, solver, least_cost in sorted(proposed, key=lambda each: each.score):
            if self._best is None or least_cost < self._best.score:
                self._try(trial, solver)
        if self._best is None:
            self._try_phases()
        if self._best is None:
            self._miss_at_the_sharpest_bend()
            return self._nearest_miss()
        trial, solver, _ = self._best
        loose = open_points.loose_numbers(trial, solver, self._facts)
        facts = self._with_length(trial, loose)
        params = self._params(trial, facts)
        verdict = audit(params.Instantiate()[self._name], self._log)
        left_open = open_points.sentences(trial, solver, facts, loose)
        return Inference(params, verdict.departure, tuple(left_open), tuple(verdict.remarks))

    def _try_phases(self) -> None:
        proposal = None
        for solver in self._solvers[:_READINGS_WITH_PHASES]:
            # The numbering moves each boundary by a step, which a fit follows by itself.
            if proposal is None or solver.rows.convention != "step" or _has_jump(proposal):
                proposal = phases.proposal(solver.sample, self._facts)
            if proposal is not None:
                self._try(proposal, solver)

    def _try(self, trial: Trial, solver: Solver) -> None:
        if not all(map(math.isfinite, trial.numbers.values())):
            return
        self._misses.append(_Candidate(trial, solver, math.inf))
        trial, misfit = solving.approach(trial, solver.sample)
        self._misses.append(_Candidate(trial, solver, misfit))
        found = roundest.rounded(trial, solver, self._facts) if misfit <= _NEAR else None
        if found is None or len(roundest.written_numbers(found)) > self._most_numbers:
            return
        cost = roundest.cost(found, self._facts)
        if self._best is not None and cost >= self._best.score:
            return
        self._misses.append(_Candidate(found, solver, 0))
        judged = self._judged(found)
        if judged is not None and judged.departure is None:
            self._best = _Candidate(found, solver, cost)

    def _judged(self, trial: Trial) -> Inference | None:
        """The audit's word on a trial, or None if its numbers make no schedule."""
        try:
            params = self._params(trial, self._facts)
            schedule = params.Instantiate()[self._name]
        except ConfigError:
            return None
        # This is the audit without its search for the cause of a departure, which takes long.
        _, [reading, *_] = read_what_counts(schedule, self._log, factor=1)
        if reading.matches:
            return Inference(params, None)
        fit, row = reading.fit, reading.rows_explained
        [planned] = fit.expected(np.array([row]), reading.numbered_from)
        departure = Departure(int(fit.steps[row]), float(fit.rates[row]), float(planned))
        return Inference(params, departure)

    def _miss_at_the_sharpest_bend(self) -> None:
        """A spike or a resume spoils every fit to the whole log, so this fits what comes before."""
        for solver in self._solvers[:2]:
            stop = solver.rows.sharpest_bend()
            if stop < len(solver.rows) / 10 + _ROWS_FOR_EACH_NUMBER:
                continue
            early = Solver(solver.rows[:stop])
            for trial in sorted(guessing.proposals(early, self._facts), key=roundest.least_cost):
                trial, misfit = solving.approach(trial, early.sample)
                settled = early.settle(trial) if misfit <= _NEAR else None
                if settled is not None and not roundest.goes_negative(settled, early):
                    self._misses.append(_Candidate(settled, solver, 0))
                    return

    def _nearest_miss(self) -> Inference:
        """The short plan that follows the log furthest, or else comes nearest to it."""

        def rank(miss: _Candidate) -> tuple[int, float]:
            agreed = np.append(miss.solver.errors(miss.trial) <= 1, False)
            evidence = _ROWS_FOR_EACH_NUMBER * len(miss.trial.numbers)
            return -max(int(np.argmin(agreed)) - evidence, 0), miss.score

        short = [
            miss
            for miss in self._misses
            if len(roundest.written_numbers(miss.trial)) <= self._most_numbers
        ]
        for trial, solver, _ in sorted(short, key=rank)[:_MISSES_WRITTEN]:
            judged = self._judged(self._tidied(trial, solver))
            if judged is not None and judged.departure is not None:
                return judged
        level = float(f"{np.median(self._solvers[0].rows.rates):.{_DIGITS_OF_A_MISS}g}")
        judged = self._judged(Trial(forms.WarmedDecay("constant"), {"peak": level}, ()))
        assert judged is not None
        return judged

    def _tidied(self, trial: Trial, solver: Solver) -> Trial:
        """A miss with the roundest numbers for the rows that it does follow, or else with few."""
        followed = int(np.argmin(np.append(solver.errors(trial) <= 1, False)))
        if followed >= _ROWS_FOR_EACH_NUMBER * len(trial.numbers):
            found = roundest.rounded(trial, Solver(solver.rows[:followed]), self._facts)
            if found is not None:
                return found
        numbers = {
            name: round(value)
            if forms.counts_steps(name)
            else float(f"{value:.{_DIGITS_OF_A_MISS}g}")
            for name, value in trial.numbers.items()
        }
        return replace(trial, numbers=numbers)

    def _with_length(self, trial: Trial, loose: list[str]) -> Facts:
        """The facts, with the decay's end for the run's if the log fixes it and stays within it."""
        length = trial.numbers.get("length")
        if self._facts.length is not None or length is None or "length" in loose:
            return self._facts
        if length < self._solvers[-1].rows.steps[-1]:
            return self._facts
        return replace(self._facts, length=int(length))

    def _params(self, trial: Trial, facts: Facts) -> Plan.Params:
        run: dict[str, Any] = plain.to_plain(self._run.params)
        if self._run.total_steps is None and facts.length is not None:
            run["length"] = writing.amount(facts.length, facts)
        schedule = writing.schedule_config(trial, facts, self._solvers[-1].rows)
        config = {"run": run, "schedules": {self._name: schedule}}
        params: Plan.Params = checking.from_plain(config, Plan.Params)
        return params


def _has_jump(trial: Trial) -> bool:
    return len(forms.listed(trial.numbers, "start")) > 1
