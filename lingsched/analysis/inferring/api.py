"""The entry points `infer` and `inference`, and their result and error types."""

from dataclasses import dataclass, replace

import numpy as np

from lingsched.analysis.auditing.verdict import Departure, compare, departure_of
from lingsched.analysis.inferring import ambiguity
from lingsched.analysis.inferring.fitting import Solver
from lingsched.analysis.inferring.rows import delayed_by_one_epoch
from lingsched.analysis.inferring.search import (
    LAG_ADVICE,
    MIN_ROWS_FOR_LAG,
    Candidate,
    Search,
    closest_mismatch,
    find_lagged_plan,
)
from lingsched.analysis.inferring.to_plan import MIN_ROWS_PER_PARAMETER, Validator
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.logs.log import with_step_error
from lingsched.plan import Plan
from lingsched.run import Run

_MIN_STEPS_PER_EPOCH = 20
"""If an epoch's length is unknown, a last or mean rate may be misplaced by one of so many steps."""


@dataclass(frozen=True)
class Inference:
    """The shortest plan that matches every row of a log, which `inference` returns.

    Attributes:
        params: The plan's Params. If the log has no simple plan, those of the closest one.
        departure: None if the audit accepts the plan. Otherwise the first mismatching row,
            with its `step` and the `logged` and `planned` values.
        left_open: One sentence for each thing that the log does not determine. If the plan departs,
            a sentence reports that the run only lags behind it, or that the log is too short for
            a plan that does match.
        remarks: The audit's remarks, such as that the log numbers its updates from 1.
    """

    params: Plan.Params
    departure: Departure | None
    left_open: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


class NoPlanError(ConfigError):
    """No short plan matches every row of a log.

    Attributes:
        best: The Params of the closest plan.
        departure: The first row that it does not match.
    """

    best: Plan.Params
    departure: Departure


def infer(log: Log, run: Run | None = None, *, schedule: str = "learning_rate") -> Plan.Params:
    """The shortest plan that matches every row of a log, as `lingsched infer` writes it.

    It has named schedules, and the roundest numbers that match the rows. `audit` has accepted it.
    `inference` also reports what the log does not determine.

    >>> import numpy as np
    >>> from lingsched import schedule
    >>> p = schedule.WarmupCosineDecay.Params().Set(peak=0.3, warmup=70, final=0.02, length=1000)
    >>> steps = np.arange(0, 450, 10)
    >>> plan = infer(Log(steps, p.Instantiate()(steps)))
    >>> plan.run.length, plan.schedules["learning_rate"].final
    (1000, 0.02)

    Args:
        log: What a run logged, as `read_log` gives it. The run may be under way.
        run: What is known about the run, such as its `length`. The plan keeps these facts.
        schedule: The plan's name for the schedule.

    Raises:
        NoPlanError: No short plan fits. It has the `best` one, and that plan's `departure`.
        ConfigError: The log has too few rows to infer a plan from, or it has `doubts`.
    """
    result = inference(log, run, schedule=schedule)
    if result.departure is None:
        return result.params
    advice = " ".join(result.left_open).removesuffix(".")
    error = NoPlanError(
        f"no simple plan matches every row of the log. The best departs at step "
        f"{result.departure.step:,}: logged {result.departure.logged:.7g}, planned "
        f"{result.departure.planned:.7g}. "
        + (advice or "Check the column, or give only the rows before that step")
    )
    error.best = result.params
    error.departure = result.departure
    raise error


def inference(log: Log, run: Run | None = None, *, schedule: str = "learning_rate") -> Inference:
    """Like `infer`, but also reports ambiguities, and returns the closest plan if none matches.

    Args:
        log: What a run logged, as `read_log` gives it. The run may be under way.
        run: What is known about the run, such as its `length`. The plan keeps these facts.
        schedule: The plan's name for the schedule.

    Raises:
        ConfigError: The log has too few rows to infer a plan from, or it has `doubts`.
    """
    if log.doubts:
        raise ConfigError(f"no plan can be inferred: {'. '.join(log.doubts)}")
    count = int(np.isfinite(log.rates).sum()) - log.ends_in_mid_line
    if count < MIN_ROWS_PER_PARAMETER:
        raise ConfigError(
            f"the log has {max(count, 0)} complete row(s) with a finite rate, and even a constant "
            f"needs {MIN_ROWS_PER_PARAMETER}. Wait for more rows, or log more often"
        )
    if not log.rates.any():
        raise ConfigError("every rate in the log is 0. Log them with more digits, as by %.3e")
    run = run or Run()
    if log.epochs is not None and run == Run():
        run = log.epochs.run
    elif log.epochs is not None and not (
        run.params.steps_per_epoch or run.params.examples_per_epoch
    ):
        run = Run.from_params(
            run.params.Copy().Set(steps_per_epoch=log.epochs.run.params.steps_per_epoch)
        )
    # The search evaluates invalid parameters too, and rejects them by their residuals.
    with np.errstate(all="ignore"):
        validator = Validator(log, run, schedule)
        solvers = [Solver(rows) for rows in validator.readings]
        search = _search(validator, solvers)
        if search.best is None and validator.facts.is_epoch_nominal:
            error = run.step_at("1 epoch") / _MIN_STEPS_PER_EPOCH
            widened = Validator(with_step_error(log, error), run, schedule)
            # An epoch's first rate is in the right place, however long the epoch is.
            within = [Solver(rows) for rows in widened.readings if rows.convention != "first"]
            if (best := _search(widened, within).best) is not None:
                return _matched_inference(best, widened)
        if search.best is not None:
            return _matched_inference(search.best, validator)
        return _mismatched_inference(search, solvers, validator)


def _search(validator: Validator, solvers: list[Solver]) -> Search:
    delayed = (delayed_by_one_epoch(solver.rows) for solver in solvers)
    search = Search(validator, validator.matches)
    search.try_decays(solvers + [Solver(rows) for rows in delayed if rows is not None])
    if search.best is None:
        search.try_phases(solvers)
    return search


def _mismatched_inference(search: Search, solvers: list[Solver], validator: Validator) -> Inference:
    lagged = find_lagged_plan(validator)
    trial, solver, _ = lagged or closest_mismatch(search.attempts, solvers, validator)
    params = validator.params(trial, solver.rows)
    reading, *_ = validator.audit_readings(trial, solver.rows)
    left_open = [] if lagged is None else [LAG_ADVICE]
    row_count = len(validator.readings[0])
    if search.min_parameter_count is not None:
        left_open.append(_too_few_rows_message(search.min_parameter_count, row_count))
    elif row_count < MIN_ROWS_FOR_LAG:
        left_open.append(
            f"The log has only {row_count} rows, and a plan needs {MIN_ROWS_PER_PARAMETER} for "
            "each parameter. Wait for more rows, or log more often."
        )
    if validator.facts.is_epoch_nominal:
        left_open.append(
            f"An epoch's length is not known, so each is counted as {validator.facts.epoch} steps. "
            "If the rate changes within an epoch, set run.steps_per_epoch."
        )
    departure = None if reading.matches else departure_of(reading)
    return Inference(params, departure, tuple(left_open))


def _too_few_rows_message(count: int, rows: int) -> str:
    return (
        f"A plan with {count} parameters matches every row, but the limit is one parameter for "
        f"every {MIN_ROWS_PER_PARAMETER} rows: it needs {MIN_ROWS_PER_PARAMETER * count}, "
        f"and the log has {rows}. Wait for more rows, or log more often."
    )


def _matched_inference(best: Candidate, validator: Validator) -> Inference:
    trial, solver, _ = best
    facts = validator.facts
    ambiguous = ambiguity.ambiguous_parameters(trial, solver, facts)
    # Use the decay's end as the run's length, if it is unambiguous and the log does not pass it.
    length = trial.parameters.get("length", -1)
    last_step = validator.readings[-1].steps[-1] - solver.rows.delay
    if facts.length is None and "length" not in ambiguous and length >= last_step:
        facts = replace(facts, length=int(length))
    params = validator.params(trial, solver.rows, facts)
    verdict = compare(params.Instantiate()[validator.name], validator.log)
    ambiguous = ambiguity.with_cosine_length(trial, solver.rows, validator.facts, ambiguous)
    left_open = ambiguity.describe(trial, solver, facts, ambiguous)
    return Inference(params, verdict.departure, tuple(left_open), tuple(verdict.remarks))
