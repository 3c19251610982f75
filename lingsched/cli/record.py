"""`lingsched record`."""

import argparse
import contextlib
import math
import os
import sys

from lingsched._recording.command import Command, prepare_record
from lingsched.analysis.auditing.certainty import is_certainly_wrong
from lingsched.analysis.auditing.stretches import StretchPlan
from lingsched.cli import audit, inputs, options, output
from lingsched.cli.following import FollowedLog
from lingsched.cli.output import ExitCode
from lingsched.errors import ConfigError

SUMMARY = "Run a PyTorch program, and record the rates that its optimizer applies."

_POLL_SECONDS = 0.2
_ROWS_FOR_A_CAUSE = 16

_NO_UPDATE = "the command made no update that could be recorded"
_WHAT_IS_RECORDED = (
    "The process of rank 0 must call a PyTorch optimizer's step() on this machine, with the "
    "PYTHONPATH that it was given, and not inside torch.compile(fullgraph=True). If a script "
    "replaces PYTHONPATH, or starts a container or a job, put `lingsched record` inside that script"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.usage = "%(prog)s -o FILE [--plan CONFIG [--stop]] [options] -- COMMAND..."
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the JSON Lines file to append to"
    )
    parser.add_argument(
        "--plan", metavar="CONFIG", help=f"audit the run as it goes, against {options.CONFIG_HELP}"
    )
    parser.add_argument(
        "--stop", action="store_true", help="send SIGTERM once the run has certainly left the plan"
    )
    options.add_log_options(parser, has_steps=False)
    options.add_config_options(parser)
    options.add_set(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as python train.py")


def run(args: argparse.Namespace) -> int:
    """Runs the command."""
    words = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not words:
        raise ConfigError("give a command to record, as in: -- python train.py")
    for_plan = args.stop, args.set, args.key, args.tools, args.schedule, args.rate_column
    if args.plan is None and any(for_plan):
        raise ConfigError("is needed by any option but -o. Give it, or remove those", "--plan")
    if args.stop and sys.platform == "win32":
        raise ConfigError("needs process groups, which Windows lacks. Remove it", "--stop")
    planned = None if args.plan is None else _load_plan(args)
    path = os.path.expanduser(args.output)
    size = prepare_record(path)
    if size and args.stop:
        output.print_note(
            f"{args.output} has rows already, so a new optimizer may be resuming that run, and is "
            "stopped only if no starting step explains its rates. For a new run, use a new file"
        )

    command = Command(words, path, is_stoppable=args.stop)
    monitor = planned and _Monitor(FollowedLog(path, args, size), planned, command, args.stop)
    with command.forwarding_signals():
        while monitor and not command.has_ended(_POLL_SECONDS):
            monitor.check()
        code = command.wait()
    if os.path.exists(path) and os.path.getsize(path) == size:
        output.print_note(_NO_UPDATE if code else f"{_NO_UPDATE}. {_WHAT_IS_RECORDED}")
        return code
    result = monitor.report_whole_run() if monitor else ExitCode.OK
    return ExitCode.CHECK_FAILED if command.is_terminated else code or result


def _load_plan(args: argparse.Namespace) -> StretchPlan:
    [file] = inputs.config_files([args.plan], args)
    params = file.load()
    inputs.report_conversion(file.path, params)
    plan = inputs.instantiate(params, report_empty_histories=False)
    return StretchPlan(0, plan, file, inputs.logged_schedule(plan, args))


class _Monitor:
    """Audits this invocation's rows as they come, says each thing once, and may stop the run."""

    def __init__(
        self, log: FollowedLog, planned: StretchPlan, command: Command, may_stop: bool
    ) -> None:
        self._log, self._plans, self._command, self._may_stop = log, [planned], command, may_stop
        self._first_wrong_step = math.inf
        self._rows_for_a_cause = _ROWS_FOR_A_CAUSE
        self._reported: set[str] = set()

    def check(self) -> None:
        """Audits the new rows."""
        try:
            if not self._command.is_terminated and self._log.poll():
                self._check_recent_rows()
        except Exception as error:  # Whatever it is, the run must not lose its parent.
            self._report("error", f"the run is not being checked: {error}")

    def _check_recent_rows(self) -> None:
        logs, columns = self._log.audit(self._plans, whole=False, explains=False)
        departing = [
            (each.column, each.audit.departure) for each in columns if each.audit.departure
        ]
        if not departing:
            result = columns[0].audit
            if result.doubts and result.rows >= _ROWS_FOR_A_CAUSE:
                self._report("doubt", f"cannot tell so far: {result.doubts[0]}")
            return
        [planned] = self._plans
        if self._may_stop and is_certainly_wrong(planned.plan, planned.name, logs):
            self._command.terminate()
        column, departure = min(departing, key=lambda pair: pair[1].step)
        self._first_wrong_step = min(self._first_wrong_step, departure.step)
        self._report(
            "departure",
            f"{column} DEPARTS from the plan at step {departure.step:,}: "
            f"applied {departure.logged:.7g}, planned {departure.planned:.7g}",
        )
        if self._command.is_terminated:
            output.print_note("stopping the run: sent SIGTERM, and waiting for it to end")
        elif "cause" not in self._reported and (
            logs[0].steps[-1] - self._first_wrong_step >= self._rows_for_a_cause
        ):
            self._report_cause()

    def _report_cause(self) -> None:
        _, columns = self._log.audit(self._plans, whole=False, explains=True)
        findings = [finding for column in columns for finding in column.audit.findings]
        causes = [each["explanation"] for each in findings if each["kind"] != "unexplained"]
        self._rows_for_a_cause *= 4
        for cause in causes[:1]:
            self._report("cause", f"likely cause: {cause}")
        if self._may_stop:
            self._report(
                "uncertain",
                "not stopping the run for now: its rates may still be the plan's, from a nearby or "
                "unknown step, for another group, or after a DevBased's drop",
            )

    def _report(self, topic: str, message: str) -> None:
        if topic not in self._reported:
            self._reported.add(topic)
            output.print_note(message)

    def report_whole_run(self) -> ExitCode:
        """Prints the audit of all this invocation's rows. One that cannot tell is no failure."""
        try:
            self._log.poll()
            _, columns = self._log.audit(self._plans, whole=True, explains=True)
        except ConfigError as error:
            output.print_note(f"the run was not checked: {error}")
            return ExitCode.BAD_INPUT
        with contextlib.redirect_stdout(sys.stderr):  # stdout is the command's own.
            result = audit.report(self._plans, columns)
        return result if result == ExitCode.CHECK_FAILED else ExitCode.OK
