"""The log that a command names. It is read once, and supplies what a plan leaves out of its run."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TypeVar

from lingsched.analysis import trainer_checkpoints
from lingsched.cli import inputs, output
from lingsched.config.loading import ConfigFile
from lingsched.errors import ConfigError, error_source, offering_record
from lingsched.logs import Log, columns
from lingsched.logs.formats import read_table
from lingsched.logs.reading import logs_in
from lingsched.logs.table import Table
from lingsched.plan import Plan
from lingsched.plan.stretching import STRETCH, has_same_shape
from lingsched.run import Run

NOMINAL_EPOCH = 1000
"""The steps that stand for an epoch of unknown length, when the plan and the log count epochs."""

_Result = TypeVar("_Result")


class LogFile:
    """A log, or a Trainer's folder that has one, with the command's options for reading it."""

    offers_record = True

    def __init__(self, path: str, args: argparse.Namespace) -> None:
        self.path = trainer_checkpoints.find_log(path) or path
        if self.path != path:
            output.print_note(f"the log is {self.path}")
        self._args = args
        self._wanted = {name for name in (args.schedule, args.rate_column) if name}
        self._table: Table | None = None
        self._epoch_error: ConfigError | None = None

    @property
    def has_nominal_epochs(self) -> bool:
        """Whether `NOMINAL_EPOCH` stands in for the length of an epoch."""
        return self._epoch_error is not None

    @property
    def table(self) -> Table:
        """The rows, which are read on first use, when the columns that are wanted are known."""
        if self._table is None:
            self._table = self._read()
        return self._table

    def _read(self) -> Table:
        with output.progress(f"reading {self.path}") as progress:
            return read_table(self.path, progress, self._args.step_column, self._wanted)

    def logs(self, run: Run, schedule: str, others: Sequence[str] = ()) -> list[Log]:
        """A log for each column of the schedule, and then for each named after any `others`."""
        self._wanted |= {schedule, *others}
        args = self._args
        with error_source(self.path), offering_record() if self.offers_record else nullcontext():
            logs = logs_in(self.table, run, schedule, args.step_column, args.rate_column, others)
        if self._epoch_error is None:
            return logs
        if not all(log.epochs for log in logs):
            raise self._epoch_error
        return [
            replace(log, epochs=replace(log.epochs, is_nominal=True)) for log in logs if log.epochs
        ]

    def logs_for(self, plan: Plan) -> list[Log]:
        """The logs of the plan's logged schedule, and of its others unless an option names one."""
        name = own_name = inputs.logged_schedule(plan, self._args)
        others = []
        if not self._args.schedule and not self._args.rate_column:
            others = [each for each in plan if each != name or not columns.RATE.search(each)]
        # A log calls the optimizer's rate `lr` or the like, whatever the plan calls it.
        if plan.optimizer and name == plan.optimizer.schedule_names.get("learning_rate"):
            name = "learning_rate"
        others = [each for each in others if each != name]
        logs = self.logs(plan.run, name, others)
        found = {log.schedule for log in logs}
        unchecked = [each for each in others if each not in found and not columns.RATE.search(each)]
        if unchecked := [each for each in unchecked if each != own_name]:
            remark = f"not checked, since no column has the name: {', '.join(unchecked)}"
            logs[0] = replace(logs[0], remarks=(*logs[0].remarks, remark))
        return logs

    def with_plans(
        self, files: list[ConfigFile]
    ) -> tuple[list[tuple[Plan, ConfigFile]], list[Log]]:
        """Each file's plan with the file as it was completed, and the logs of the last plan."""

        def load(facts: list[str]) -> tuple[list[tuple[Plan, ConfigFile]], list[Log]]:
            plans = []
            for file in files:
                completed = file._replace(overrides=[*facts, *file.overrides])
                params = completed.load()
                self._wanted.update(params.schedules)
                # Without records of a metric, the audit infers the drops from the log, and says so.
                plans.append((inputs.instantiate(params, report_empty_histories=False), completed))
            plan, file = plans[-1]
            logs = self.logs_for(plan)
            if self._epoch_error is not None and (
                len(files) > 1 or _depends_on_epoch_length(plan, file, logs[0])
            ):
                raise self._epoch_error
            inputs.report_conversion(file.path, plan.params)
            return plans, logs

        return self.supplying_facts(load)

    def supplying_facts(self, attempt: Callable[[list[str]], _Result]) -> _Result:
        """Calls `attempt` with overrides, and adds one for each fact of the run that it lacks."""
        facts: dict[str, int] = {}
        while True:
            try:
                return attempt([f"run.{name}={value}" for name, value in facts.items()])
            except ConfigError as error:
                if self._epoch_error is not None:
                    raise self._epoch_error from None
                lacking = inputs.missing_facts(error) - facts.keys()
                lacks_length, lacks_epoch = "length" in lacking, "steps_per_epoch" in lacking
                if lacks_length and (length := self.table.stated_length):
                    facts["length"] = length
                    output.print_note(f"the run's length is taken from the log: {length:,} steps")
                elif lacks_epoch and (length := self.table.constant("steps_per_epoch")):
                    facts["steps_per_epoch"] = length
                    output.print_note(f"an epoch's length is taken from the log: {length:,} steps")
                elif lacks_epoch:
                    facts["steps_per_epoch"] = NOMINAL_EPOCH
                    self._epoch_error = error
                else:
                    raise


def _depends_on_epoch_length(plan: Plan, file: ConfigFile, log: Log) -> bool:
    """Whether the plan counts steps anywhere, which shows when its epochs are made far longer."""
    longer = file.load([f"run.steps_per_epoch={STRETCH * NOMINAL_EPOCH}"]).Instantiate()
    return not has_same_shape(plan, longer, int(log.steps[-1]))
