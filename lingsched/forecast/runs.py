"""Reads the runs to fit: audits their rates, and chooses and tidies their losses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lingsched._io import files
from lingsched.analysis.auditing.groups import audit_columns
from lingsched.errors import ConfigError, reading
from lingsched.forecast import rates
from lingsched.forecast.rates import Rates
from lingsched.logs import columns, losses
from lingsched.logs.formats import read_table
from lingsched.logs.losses import Losses
from lingsched.logs.reading import logs_in
from lingsched.logs.table import Table
from lingsched.plan import Plan
from lingsched.plan.sampling import StepArray, Values

_SHARE_SKIPPED = 1 / 8
"""Early in a run the loss is not yet a power law, and would bend the fit."""

_FEWEST_POINTS = 10
_MOST_POINTS = 200
"""A run with more is averaged down to these, which also calms a training loss."""

_RISE_OF_DIVERGENCE = 0.02
_POINTS_OF_A_LEVEL = 3


@dataclass(frozen=True)
class MeasuredRun:
    """A run that a law is fitted to.

    Attributes:
        log: The path of its log.
        column: The log's name for the loss.
        rates: Its plan and rates. `rates.length` is how far it got.
        steps: The steps of the points that are fitted.
        losses: The loss at each, or the mean of the rows around it.
        departure: How it departs from its plan. It is empty if it does not, or has no rates.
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
        """How far a point typically lies from a smooth curve, as a share of the loss."""
        # For independent normal errors, the median size of a second difference is 1.65 of theirs.
        return float(np.median(np.abs(np.diff(np.log(self.losses), n=2)))) / 1.65


class Columns(NamedTuple):
    """The names that the user has given, for a plan's schedule and for a log's columns."""

    schedule: str | None
    step: str | None
    rate: str | None
    loss: str | None


def read(runs: Sequence[tuple[Plan, files.PathLike]], wanted: Columns) -> list[MeasuredRun]:
    """The runs, all by their validation loss if each has enough of it, or else by training loss."""
    tables = [read_table(path, step_column=wanted.step) for _, path in runs]
    plans = [plan for plan, _ in runs]
    has_validation = all(losses.names(table, validation=True) for table in tables)
    has_training = all(losses.names(table, validation=False) for table in tables)
    remarks = []
    if wanted.loss is None and has_validation:
        try:
            return _read_all(plans, tables, wanted, validation=True)
        except _TooFewPointsError as error:
            if not has_training:
                raise
            remarks.append(
                f"{error.source} has too few evaluations, so the training loss is fitted"
            )
    measured = _read_all(plans, tables, wanted, validation=False)
    some_have_validation = any(losses.names(table, validation=True) for table in tables)
    if wanted.loss is None and some_have_validation and not has_validation:
        remarks.append("not every run has a validation loss, so the training loss is fitted")
    measured[0].remarks.extend(remarks)
    return measured


class _TooFewPointsError(ConfigError):
    pass


def _read_all(
    plans: list[Plan], tables: list[Table], wanted: Columns, *, validation: bool
) -> list[MeasuredRun]:
    measured = []
    for plan, table in zip(plans, tables, strict=True):
        with reading(table.source), _set_does_not_apply():
            losses.refuse_diverged_training(table)
            names = _loss_names(table, wanted.loss, validation=validation)
            found = losses.read(table, names, plan.run, wanted.step)
            measured.append(_measure(plan, table, found, wanted))
    return measured


@contextmanager
def _set_does_not_apply() -> Iterator[None]:
    """The readers of logs suggest `--set`, which here changes only the candidates."""
    try:
        yield
    except ConfigError as error:
        if "--set" in error.problem:
            error.problem += ". For a fitted run, write that in its config: --set does not reach it"
        raise


def _loss_names(table: Table, wanted: str | None, *, validation: bool) -> list[str]:
    if wanted is not None:
        return losses.named(table, wanted)
    names = losses.names(table, validation=validation)
    if names:
        return names
    if losses.names(table, validation=True):
        raise ConfigError(
            "has only a validation loss, and another run has none. One law cannot fit both kinds. "
            "Give logs of the same kind, or the same name to each one's loss and --loss-column"
        )
    raise columns.missing(table.columns, None, "loss", "--loss-column")


def _measure(plan: Plan, table: Table, found: Losses, wanted: Columns) -> MeasuredRun:
    name = rates.schedule_name(plan, wanted.schedule)
    _require_known_drops(plan, name)
    own_rates = rates.of_plan(plan, name, _length(plan, found))
    if own_rates.peak_step >= found.steps[-1] - 1 and plan.total_steps is not None:
        raise ConfigError(
            f"ends at step {found.steps[-1]:,} of {plan.total_steps:,}, in the warm-up. If its "
            "steps count something else, such as calls of a logger, name the updates "
            "with --step-column"
        )
    first = max(own_rates.peak_step + 1, int(own_rates.length * _SHARE_SKIPPED))
    is_late = found.steps >= first
    if is_late.sum() < _FEWEST_POINTS:
        raise _TooFewPointsError(
            f"has {is_late.sum()} point(s) from step {first:,} on, and a fit needs "
            f"{_FEWEST_POINTS}: the warm-up and the first eighth of a run do not count. "
            "Log it more often",
            found.column,
        )
    steps, values = _averaged(found.steps[is_late], found.values[is_late])
    remarks = list(found.remarks)
    passed_over = losses.partial_validation_names(table)
    if passed_over and wanted.loss is None and not columns.is_evaluation(found.column):
        remarks.append(f"to fit one of {', '.join(passed_over)} instead, give --loss-column")
    if len(steps) < is_late.sum():
        remarks.append(
            f"{is_late.sum():,} rows of {found.column} are averaged to {len(steps)} points"
        )
    departure = _audit(plan, name, table, wanted, remarks)
    run = MeasuredRun(table.source, found.column, own_rates, steps, values, departure, remarks)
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


def _length(plan: Plan, found: Losses) -> int:
    """How far the run got. A log that stops within one interval of the plan's end is complete."""
    last = max(int(found.steps[-1]), 1)
    if plan.total_steps is None:
        return last
    if last > plan.total_steps:
        raise ConfigError(
            f"goes on to step {last:,}, and its plan ends at {plan.total_steps:,}. Is it the right "
            "plan? If the log counts batches or tokens, name the updates with --step-column"
        )
    interval = np.diff(found.steps).max(initial=0)
    return plan.total_steps if plan.total_steps - last <= interval else last


def _averaged(steps: StepArray, values: Values) -> tuple[StepArray, Values]:
    if len(steps) <= _MOST_POINTS:
        return steps, values
    starts = np.linspace(0, len(steps), _MOST_POINTS, endpoint=False).astype(np.int64)
    sizes = np.diff(starts, append=len(steps))
    middles = np.rint(np.add.reduceat(steps, starts) / sizes).astype(np.int64)
    return middles, np.add.reduceat(values, starts) / sizes


def _audit(plan: Plan, name: str, table: Table, wanted: Columns, remarks: list[str]) -> str:
    """How the log's rates depart from the plan, or nothing. It adds to `remarks`."""
    likely, by_epoch, _ = columns.rates(table.columns, "learning_rate")
    if wanted.rate is None and not likely and not by_epoch:
        remarks.append("it has no rates, so it is taken on trust that the run followed its plan")
        return ""
    logged_as = wanted.schedule or "learning_rate"
    logs = logs_in(table, plan.run, logged_as, wanted.step, wanted.rate)
    for column in audit_columns(plan, name, logs):
        if not column.audit.match:
            finding = column.audit.findings[0]
            return f"from step {finding['from_step']:,}, {finding['explanation'].rstrip('.')}"
    return ""


def _refuse_diverged(run: MeasuredRun) -> None:
    windows = np.lib.stride_tricks.sliding_window_view(run.losses, _POINTS_OF_A_LEVEL)
    levels = np.median(windows, axis=1)
    best = int(levels.argmin())
    if levels[-1] > levels[best] * (1 + _RISE_OF_DIVERGENCE + 4 * run.noise()):
        raise ConfigError(
            f"rises from {levels[best]:.4g} near step {run.steps[best + 1]:,} to {levels[-1]:.4g} "
            "at the end, so the run diverged or overfitted. The law knows neither. Leave it out",
            run.column,
        )
