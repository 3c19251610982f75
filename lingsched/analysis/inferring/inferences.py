"""`infer`: the shortest plan that gives every row of a log."""

from dataclasses import dataclass, replace

import numpy as np

from lingsched.analysis.auditing.verdict import Departure, audit, departure_of
from lingsched.analysis.inferring import lags, misses, open_points
from lingsched.analysis.inferring.judging import ROWS_FOR_EACH_NUMBER, Candidate, Judge
from lingsched.analysis.inferring.rows import an_epoch_late
from lingsched.analysis.inferring.search import Search
from lingsched.analysis.inferring.solving import Solver
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.plan import Plan
from lingsched.run import Run


@dataclass(frozen=True)
class Inference:
    """The shortest plan that gives every row of a log, which `inference` returns.

    Attributes:
        params: The plan's Params. If the log has no short plan, those of the one that came nearest.
        departure: None if the audit accepts the plan. Or else the first row that it does not give,
            with its `step` and the `logged` and `planned` values.
        left_open: A sentence on each thing that the log does not settle. If the plan departs,
            a sentence says when the run only trails it, or when the log is too short for a plan
            that does fit.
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
    advice = " ".join(result.left_open).removesuffix(".")
    error = NoPlanError(
        f"no short plan gives every row of the log. The best departs at step "
        f"{result.departure.step:,}: logged {result.departure.logged:.7g}, planned "
        f"{result.departure.planned:.7g}. "
        + (advice or "Check the column, or give only the rows before that step")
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
    if count < ROWS_FOR_EACH_NUMBER:
        raise ConfigError(
            f"the log has {max(count, 0)} whole row(s) with a finite rate, and even a constant "
            f"needs {ROWS_FOR_EACH_NUMBER}. Wait for more, or log more often"
        )
    if run is None:
        run = Run() if log.epochs is None else log.epochs.run
    # The search passes through numbers that make no sense, and tells them by their errors.
    with np.errstate(all="ignore"):
        return _inference(Judge(log, run, schedule))


def _inference(judge: Judge) -> Inference:
    solvers = [Solver(rows) for rows in judge.readings]
    late = [Solver(rows) for rows in map(an_epoch_late, judge.readings) if rows is not None]
    search = Search(judge, judge.matches)
    search.try_decays(solvers + late)
    if search.best is None:
        search.try_phases(solvers)
    if search.best is not None:
        return _match(search.best, judge)
    lagging = lags.plan_that_is_trailed(judge)
    trial, solver, _ = lagging or misses.nearest_miss(search.misses, solvers, judge)
    params = judge.params(trial, solver.rows)
    reading, *_ = judge.audit_readings(trial, solver.rows)
    left_open = [] if lagging is None else [lags.ADVICE]
    if search.fewest_numbers is not None:
        left_open.append(_too_few_rows(search.fewest_numbers, len(judge.readings[0])))
    departure = None if reading.matches else departure_of(reading)
    return Inference(params, departure, tuple(left_open))


def _too_few_rows(numbers: int, rows: int) -> str:
    return (
        f"A plan of {numbers} numbers does give every row, but the limit is one number for every "
        f"{ROWS_FOR_EACH_NUMBER} rows: it needs {ROWS_FOR_EACH_NUMBER * numbers}, and the log has "
        f"{rows}. Wait for more, or log more often."
    )


def _match(best: Candidate, judge: Judge) -> Inference:
    trial, solver, _ = best
    facts = judge.facts
    loose = open_points.loose_numbers(trial, solver, facts)
    # The decay's end is taken for the run's, if the log fixes it and stays within it.
    length = trial.numbers.get("length", -1)
    is_fixed = "length" not in loose and length >= judge.readings[-1].steps[-1] - solver.rows.delay
    if facts.length is None and is_fixed:
        facts = replace(facts, length=int(length))
    params = judge.params(trial, solver.rows, facts)
    verdict = audit(params.Instantiate()[judge.name], judge.log)
    loose = open_points.with_paired_length(trial, solver.rows, judge.facts, loose)
    left_open = open_points.sentences(trial, solver, facts, loose)
    return Inference(params, verdict.departure, tuple(left_open), tuple(verdict.remarks))
