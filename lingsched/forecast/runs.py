"""Reads the runs to fit: audits their rates, and selects and averages their losses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lingsched._io import files
from lingsched.analysis.auditing.groups import audit_columns
from lingsched.analysis.explaining import explain
from lingsched.errors import ConfigError, error_source
from lingsched.forecast import rates
from lingsched.forecast.rates import Rates
from lingsched.logs import columns, losses
from lingsched.logs.formats import read_table
from lingsched.logs.losses import Losses
from lingsched.logs.reading import logs_in
from lingsched.logs.table import Table
from lingsched.plan import Plan
from lingsched.plan.sampling import StepArray, Values

_SKIPPED_FRACTION = 1 / 8
"""Early in a run the loss is not yet a power law, and would bend the fit."""

_MIN_POINTS = 10
_MAX_POINTS = 200
"""A longer log is averaged down to this count, which also smooths a training loss."""

_DIVERGENCE_RTOL = 0.02
_MEDIAN_WINDOW = 3


@dataclass(frozen=True)
class MeasuredRun:
    """A run that a law is fitted to.

    Attributes:
        log: The path of its log.
        column: The log's name for the loss.
        rates: Its plan and rates. `rates.length` is the number of updates that it ran.
        steps: The steps of the points that are fitted.
        losses: The loss at each, or the mean of the rows around it.
        departure: How the log departs from the plan. Empty if it matches, or has no rates.
        remarks: What was assumed or left out.
    """

    log: str
    column: str
    rates: Rates
    steps: StepArray
    losses: Values
    departure: str
    remarks: list[str]

    def noise(self) -> float:
        """Estimates the standard deviation of the points, as a fraction of the loss."""
        # For independent normal errors, the median absolute second difference is 1.65 sigma.
        return float(np.median(np.abs(np.diff(np.log(self.losses), n=2)))) / 1.65


class Columns(NamedTuple):
    """The names that the user gave for the plan's schedule and the log's columns."""

    schedule: str | None
    step: str | None
    rate: str | None
    loss: str | None


def read_runs(runs: Sequence[tuple[Plan, files.PathLike]], requested: Columns) -> list[MeasuredRun]:
    """Reads the validation loss if every run has enough of it, and otherwise the training loss."""
    keep = [name for name in requested if name]
    tables = [read_table(path, step_column=requested.step, keep=keep) for _, path in runs]
    plans = [plan for plan, _ in runs]
    has_validation = all(losses.names(table, validation=True) for table in tables)
    has_training = all(losses.names(table, validation=False) for table in tables)
    remarks = []
    if requested.loss is None and has_validation:
        try:
            return _read_tables(plans, tables, requested, validation=True)
        except _TooFewPointsError as error:
            if not has_training:
                raise
            remarks.append(
                f"{error.source} has too few evaluations, so the training loss is fitted"
            )
    measured = _read_tables(plans, tables, requested, validation=False)
    some_have_validation = any(losses.names(table, validation=True) for table in tables)
    if requested.loss is None and some_have_validation and not has_validation:
        remarks.append("not every run has a validation loss, so the training loss is fitted")
    measured[0].remarks.extend(remarks)
    return measured


class _TooFewPointsError(ConfigError):
    pass


def _read_tables(
    plans: list[Plan], tables: list[Table], requested: Columns, *, validation: bool
) -> list[MeasuredRun]:
    measured = []
    for plan, table in zip(plans, tables, strict=True):
        with error_source(table.source), _amend_set_advice():
            losses.refuse_diverged_training(table)
            names = _loss_names(table, requested.loss, validation=validation)
            logged = losses.read(table, names, plan.run, requested.step)
            measured.append(_read_run(plan, table, logged, requested))
    return measured


@contextmanager
def _amend_set_advice() -> Iterator[None]:
    """Amends the log readers' advice to use `--set`, which here changes only the candidates."""
    try:
        yield
    except ConfigError as error:
        if "--set" in error.problem:
            error.problem += ". For a fitted run, put that in its config: --set does not affect it"
        raise


def _loss_names(table: Table, requested: str | None, *, validation: bool) -> list[str]:
    if requested is not None:
        return losses.named(table, requested)
    names = losses.names(table, validation=validation)
    if names:
        return names
    if losses.names(table, validation=True):
        raise ConfigError(
            "has only a validation loss, and another run has none. One law cannot fit both kinds. "
            "Use logs of the same kind, or name the loss alike in each and pass --loss-column"
        )
    raise columns.missing(table.columns, None, "loss", "--loss-column")


def _read_run(plan: Plan, table: Table, logged: Losses, requested: Columns) -> MeasuredRun:
    name = rates.schedule_name(plan, requested.schedule)
    _require_known_drops(plan, name)
    run_rates = rates.evaluate(plan, name, _completed_steps(plan, logged))
    if run_rates.peak_step >= logged.steps[-1] - 1 and plan.total_steps is not None:
        raise ConfigError(
            f"ends at step {logged.steps[-1]:,} of {plan.total_steps:,}, in the warm-up. If its "
            "steps count something else, such as calls of a logger, name the updates "
            "with --step-column"
        )
    first = max(run_rates.peak_step + 1, int(run_rates.length * _SKIPPED_FRACTION))
    is_fitted = logged.steps >= first
    if is_fitted.sum() < _MIN_POINTS:
        raise _TooFewPointsError(
            f"has {is_fitted.sum()} point(s) from step {first:,} on, and a fit needs "
            f"{_MIN_POINTS}: the warm-up and the first eighth of a run do not count. "
            "Log it more often",
            logged.column,
        )
    steps, values = _downsample(logged.steps[is_fitted], logged.values[is_fitted])
    remarks = list(logged.remarks)
    unused = losses.partial_validation_names(table)
    if unused and requested.loss is None and not columns.is_evaluation(logged.column):
        remarks.append(f"to fit one of {', '.join(unused)} instead, give --loss-column")
    if len(steps) < is_fitted.sum():
        remarks.append(
            f"{is_fitted.sum():,} rows of {logged.column} are averaged to {len(steps)} points"
        )
    departure = _audit(plan, name, table, requested, remarks)
    run = MeasuredRun(table.source, logged.column, run_rates, steps, values, departure, remarks)
    _refuse_diverged(run)
    return run


def _require_known_drops(plan: Plan, name: str) -> None:
    for _, tracker in plan[name].Trackers():
        tracker.refresh()
        if tracker.state.last_step < 0:
            raise ConfigError(
                "has a DevBased with no records, so the rates of this run are not known. Give "
                "it the run's metric history, or write its drops as a PiecewiseConstant",
                f"schedules.{name}",
            )


def _completed_steps(plan: Plan, logged: Losses) -> int:
    """Returns how many updates ran. A log that stops within one interval of the end is complete."""
    last = max(int(logged.steps[-1]), 1)
    if plan.total_steps is None:
        return last
    if last > plan.total_steps:
        raise ConfigError(
            f"goes on to step {last:,}, and its plan ends at {plan.total_steps:,}. Is it the right "
            "plan? If the log counts batches or tokens, name the updates with --step-column"
        )
    interval = np.diff(logged.steps).max(initial=0)
    return plan.total_steps if plan.total_steps - last <= interval else last


def _downsample(steps: StepArray, values: Values) -> tuple[StepArray, Values]:
    if len(steps) <= _MAX_POINTS:
        return steps, values
    starts = np.linspace(0, len(steps), _MAX_POINTS, endpoint=False).astype(np.int64)
    sizes = np.diff(starts, append=len(steps))
    middles = np.rint(np.add.reduceat(steps, starts) / sizes).astype(np.int64)
    return middles, np.add.reduceat(values, starts) / sizes


def _audit(plan: Plan, name: str, table: Table, requested: Columns, remarks: list[str]) -> str:
    """Describes how the logged rates depart from the plan, or returns "". May add to `remarks`."""
    likely, by_epoch, _ = columns.rates(table.columns, "learning_rate")
    if requested.rate is None and not likely and not by_epoch:
        remarks.append("the log has no rates, so the run is assumed to have followed its plan")
        return ""
    logged_as = requested.schedule or "learning_rate"
    logs = logs_in(table, plan.run, logged_as, requested.step, requested.rate)
    for column in audit_columns(plan, name, logs, explain=explain):
        remarks += [f"the rates cannot be checked: {doubt}" for doubt in column.audit.doubts]
        if column.audit.findings:
            finding = column.audit.findings[0]
            return f"from step {finding['from_step']:,}, {finding['explanation'].rstrip('.')}"
    return ""


def _refuse_diverged(run: MeasuredRun) -> None:
    windows = np.lib.stride_tricks.sliding_window_view(run.losses, _MEDIAN_WINDOW)
    medians = np.median(windows, axis=1)
    best = int(medians.argmin())
    if medians[-1] > medians[best] * (1 + _DIVERGENCE_RTOL + 4 * run.noise()):
        raise ConfigError(
            f"rises from {medians[best]:.4g} near step {run.steps[best + 1]:,} to "
            f"{medians[-1]:.4g} at the end, so the run diverged or overfitted. "
            "The law fits neither: leave it out",
            run.column,
        )
