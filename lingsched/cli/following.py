"""Audits a log as it grows, for `audit --follow` and `record --plan`."""

import argparse
import contextlib
import warnings
from collections.abc import Iterator

from lingsched.analysis import trainer_checkpoints
from lingsched.analysis.auditing.groups import ColumnAudit
from lingsched.analysis.auditing.stretches import StretchPlan, audit_stretches
from lingsched.analysis.explaining import explain
from lingsched.cli.log_file import LogFile
from lingsched.logs import Log
from lingsched.logs.following import GrowingLog
from lingsched.logs.table import Table


class FollowedLog(LogFile):
    """A `LogFile` whose rows are the recent ones, or all of them. `start` is `GrowingLog`'s."""

    offers_record = False

    def __init__(self, path: str, args: argparse.Namespace, start: int = 0) -> None:
        super().__init__(path, args)
        self._given_path = path
        self._growing = GrowingLog(self.path, start)
        self._reads_whole = True

    def poll(self) -> bool:
        """Reads what has been added, and returns whether anything may have been."""
        self.reopen()
        return self._growing.poll()

    def reopen(self) -> None:
        """Forgets the rows that were read."""
        # Each checkpoint in a Trainer's output folder has a longer log.
        latest = trainer_checkpoints.find_log(self._given_path) or self._given_path
        if latest != self.path:
            self.path, self._growing = latest, GrowingLog(latest)
        self._table = None

    def audit(
        self, plans: list[StretchPlan], *, whole: bool, explains: bool
    ) -> tuple[list[Log], list[ColumnAudit]]:
        """Audits the whole log, or its recent rows, and searches for causes if it `explains`."""
        if whole != self._reads_whole:
            self._reads_whole, self._table = whole, None
        with _ignoring_warnings():
            logs = self.logs_for(plans[-1].plan)
            return logs, audit_stretches(plans, logs, explain=explain if explains else None)

    def _read(self) -> Table:
        read = self._growing.whole if self._reads_whole else self._growing.recent
        with _ignoring_warnings():
            return read(self._args.step_column, self._wanted)


@contextlib.contextmanager
def _ignoring_warnings() -> Iterator[None]:
    """The warnings are of unfinished lines and repeated steps, which a result also counts."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
