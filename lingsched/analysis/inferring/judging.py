"""Turns a trial into a plan, and holds that against the log as the audit does."""

import sys
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lingsched.analysis.auditing import tolerance
from lingsched.analysis.auditing.readings import Reading
from lingsched.analysis.auditing.verdict import read_what_counts
from lingsched.analysis.inferring import roundest, writing
from lingsched.analysis.inferring.roundest import Facts
from lingsched.analysis.inferring.rows import Rows, readings, steps_per_epoch
from lingsched.analysis.inferring.solving import Solver, Trial
from lingsched.errors import ConfigError
from lingsched.hyperparams import checking, plain
from lingsched.logs import Log
from lingsched.plan import Plan
from lingsched.run import Run

ROWS_FOR_EACH_NUMBER = 3
"""With fewer, a plan would merely list the points."""


class Candidate(NamedTuple):
    """A trial, and the solver that has the rows as it reads them."""

    trial: Trial
    solver: Solver
    score: float
    """The cost of one that fits, or the misfit of one that does not. Lower is better."""


class Judge:
    """A log, and all that is known of its run.

    Attributes:
        log: The log.
        name: The plan's name for the schedule.
        readings: The log's rows under each convention.
        facts: What the run or the log says of the run's length, and of an epoch's.
    """

    def __init__(self, log: Log, run: Run, name: str) -> None:
        self.log = log
        self.name = name
        self._run = run
        self.readings = list(readings(log, np.maximum(tolerance.slack(log), sys.float_info.min)))
        self.facts = Facts(run.total_steps or log.stated_length, steps_per_epoch(run))
        if self.facts.length is None and log.epochs is None:
            before_last, last = self.readings[0].steps[-2:]
            end = self.facts.roundest_step(last - 1, 2 * last - before_last)
            self.facts = replace(self.facts, log_end=end)

    def is_short(self, trial: Trial) -> bool:
        """Whether the log has enough rows for each of a trial's numbers."""
        count = roundest.count_of_numbers(trial, self.facts)
        return ROWS_FOR_EACH_NUMBER * count <= len(self.readings[0])

    def params(self, trial: Trial, rows: Rows, facts: Facts | None = None) -> Plan.Params:
        """The plan of a trial that was fitted to these rows."""
        facts = facts or self.facts
        run: dict[str, Any] = plain.to_plain(self._run.params)
        if self._run.total_steps is None and facts.length is not None:
            run["length"] = writing.amount(facts.length, facts)
        schedule = writing.schedule_config(trial, facts, rows)
        config = {"run": run, "schedules": {self.name: schedule}}
        params: Plan.Params = checking.from_plain(config, Plan.Params)
        return params

    def audit_readings(self, trial: Trial, rows: Rows) -> list[Reading]:
        """The audit's readings, the best first. It is empty if the numbers make no schedule."""
        try:
            schedule = self.params(trial, rows).Instantiate()[self.name]
        except ConfigError:
            return []
        # This is the audit without its search for the cause of a departure, which takes long.
        _, found = read_what_counts(schedule, self.log, factor=1)
        return found

    def matches(self, trial: Trial, rows: Rows) -> bool:
        """Whether the audit accepts a trial."""
        return any(reading.matches for reading in self.audit_readings(trial, rows))
