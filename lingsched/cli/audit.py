"""`lingsched audit`."""

import argparse
import json
import os
import textwrap
import time
from collections.abc import Container, Sequence
from typing import Any

from lingsched import analysis
from lingsched.analysis.auditing.groups import ColumnAudit
from lingsched.analysis.auditing.stretches import StretchPlan, audit_stretches
from lingsched.analysis.explaining import explain
from lingsched.analysis.trainer_checkpoints import find_audit_inputs, recorded_stretches
from lingsched.cli import inputs, options, output
from lingsched.cli.following import FollowedLog
from lingsched.cli.log_file import LogFile
from lingsched.cli.output import ExitCode
from lingsched.config.loading import ConfigFile
from lingsched.errors import ConfigError
from lingsched.logs.log import describe_step
from lingsched.plan.file_format import saving
from lingsched.plan.file_format.loading import from_dict

SUMMARY = "Check that the rates a run logged match the config."

_MAX_FINDINGS_SHOWN = 12
_POLL_SECONDS = 0.5
# From the worst verdict to the best.
_EXIT_CODES = {
    "departs": ExitCode.CHECK_FAILED,
    "cannot tell": ExitCode.BAD_INPUT,
    "matches": ExitCode.OK,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument(
        "config",
        help=f"{options.CONFIG_HELP}; a PyTorch or Lightning checkpoint; or, with no log, "
        "a Trainer's checkpoint or output folder",
    )
    parser.add_argument(
        "log",
        nargs="?",
        help="event files or their folder, CSV, JSON Lines, trainer_state.json, console output",
    )
    parser.add_argument(
        "--follow",
        action="store_true",
        help="keep reading the log as it grows, until it departs or reaches the plan's end",
    )
    options.add_log_options(parser)
    options.add_config_options(parser)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    if args.log is None:
        config, log, remarks = find_audit_inputs(args.config)
    else:
        config, log, remarks = args.config, args.log, []
    for remark in remarks:
        output.print_note(remark)
    files = _config_files(config, args)
    if args.follow:
        plans, columns = _follow(files, FollowedLog(args.log or args.config, args), args)
    else:
        plans, logs = _load_plans(files, LogFile(log, args), args)
        columns = audit_stretches(plans, logs, explain=explain)
    return report(plans, columns, remarks, as_json=args.format == "json")


def _follow(
    files: dict[int, ConfigFile], log: FollowedLog, args: argparse.Namespace
) -> tuple[list[StretchPlan], list[ColumnAudit]]:
    """Waits until the log departs or reaches the plan's end, and returns its audit."""
    plans: list[StretchPlan] = []
    last_problem = None
    while True:
        start = time.monotonic()
        try:
            is_first = not plans
            if is_first:
                log.reopen()
            # A plan may take its length from the log, and then cannot be loaded before it.
            plans = plans or _load_plans(files, log, args)[0]
            if is_first and not (plans[-1].plan.total_steps or log.table.stated_length):
                output.print_note("the plan has no run.length, so only a departure ends the wait")
            if is_first or (log.poll() and _needs_whole_audit(log, plans)):
                _, columns = log.audit(plans, whole=True, explains=True)
                if _is_settled(columns):
                    return plans, columns
        except ConfigError as error:
            if not error.source.startswith(log.path):
                raise
            if error.problem != last_problem:
                output.print_note(f"waiting for the log: {error}")
            last_problem = error.problem
        # A log that is slow to read gets at most half of a core.
        time.sleep(max(_POLL_SECONDS, time.monotonic() - start))


def _needs_whole_audit(log: FollowedLog, plans: list[StretchPlan]) -> bool:
    try:
        _, columns = log.audit(plans, whole=False, explains=False)
    except ConfigError:
        return True  # An excerpt is not enough for every kind of log.
    return _is_settled(columns)


def _is_settled(columns: list[ColumnAudit]) -> bool:
    # One row on an unfinished line may be the `3.0` of `3.0e-05`.
    results = [each.audit for each in columns if each.audit.rows > each.log.ends_in_mid_line]
    return any(each.departure or (each.coverage and each.coverage.reaches_end) for each in results)


def report(
    plans: list[StretchPlan],
    columns: list[ColumnAudit],
    remarks: Sequence[str] = (),
    *,
    as_json: bool = False,
) -> ExitCode:
    """Prints the result of an audit, and returns its exit code. `remarks` go only into JSON."""
    if as_json:
        result = _to_json(columns)
        for remark in result["remarks"]:
            output.print_note(remark)
        output.print_json(result | {"remarks": [*result["remarks"], *remarks]})
    else:
        _print_columns(plans[0].name if len(plans) == 1 else None, columns)
    return _EXIT_CODES[_worst(columns).verdict]


def _worst(columns: list[ColumnAudit]) -> analysis.Audit:
    """Returns the result of the first column that departs, or else that cannot tell."""
    results = (column.audit for column in columns)
    return min(results, key=lambda result: list(_EXIT_CODES).index(result.verdict))


def _config_files(config: str, args: argparse.Namespace) -> dict[int, ConfigFile]:
    """Returns each plan that a checkpoint records, by its first step, or else the one config."""
    if os.path.isdir(config):
        raise ConfigError(
            "is a folder. Give the plan's config, or a checkpoint that is one file, and then the "
            "log. A Trainer's folder has its own log, so give it alone",
            source=config,
        )
    files = {}
    for stretch in recorded_stretches(config):
        source = f"{config} (the plan from step {stretch.start:,})"
        files[stretch.start] = ConfigFile(json.dumps(stretch.config).encode(), source, args.set)
    if not files:
        [files[0]] = inputs.config_files([config], args)
    return files


def _load_plans(
    files: dict[int, ConfigFile], log: LogFile, args: argparse.Namespace
) -> tuple[list[StretchPlan], list[analysis.Log]]:
    loaded, logs = log.with_plans(list(files.values()))
    plans = [
        StretchPlan(start, plan, file, inputs.logged_schedule(plan, args))
        for start, (plan, file) in zip(files, loaded, strict=True)
    ]
    return plans, logs


def _to_json(columns: list[ColumnAudit]) -> dict[str, Any]:
    """Returns the result of the worst column, with each column's under `columns`."""
    per_column = [
        {"column": each.column, "against": each.against, "described": each.is_described}
        | {"verdict": each.audit.verdict, **vars(each.audit)}
        for each in columns
    ]
    worst = _worst(columns)
    result = {"verdict": worst.verdict, **vars(worst), "columns": per_column}
    if len(columns) > 1:
        result["findings"] = [
            finding | {"column": column.column}
            for column in columns
            for finding in column.audit.findings
        ]
        result["remarks"] = _unique_remarks(columns) + [
            sentence for column in columns for sentence in _group_mismatches(column)
        ]
    return result


def _unique_remarks(columns: list[ColumnAudit], without: Container[str] = ()) -> list[str]:
    """Returns each remark once. One that does not hold for every column names those it does."""
    holders: dict[str, list[str]] = {}
    for column in columns:
        for remark in column.audit.remarks:
            holders.setdefault(remark, []).append(column.column)
    everyone = {column.column for column in columns}
    remarks = []
    for remark, names in holders.items():
        is_clear = everyone == set(names) or names[0] in remark
        if remark not in without:
            remarks.append(remark if is_clear else f"{', '.join(dict.fromkeys(names))}: {remark}")
    return remarks


def _group_mismatches(column: ColumnAudit) -> list[str]:
    """Returns a message if the log has a group that the plan lacks, or the other way round."""
    if column.is_stand_in:
        return [
            f"no column has the rate of {column.against}. Did the optimizer get the plan's "
            "groups? To check one column alone, give --rate-column"
        ]
    if not column.is_described:
        return [
            f"the plan describes no group with the rates of {column.column}. Add one to "
            "optimizer.groups, or choose another column with --rate-column"
        ]
    return []


def _print_columns(name: str | None, columns: list[ColumnAudit]) -> None:
    printed_with_results = {sentence for each in columns for sentence in each.audit.omissions()}
    for remark in _unique_remarks(columns, without=printed_with_results):
        output.print_note(remark)
    shown_plans: list[object] = []
    for column in columns:
        title = ", against ".join(dict.fromkeys([column.column, column.against]))
        title = name if name and len(columns) == 1 else title
        _print_audit(title, column.audit, column.log, shown_plans)
        for sentence in _group_mismatches(column):
            output.print_text(sentence, indent=2)


def _print_audit(
    title: str, result: analysis.Audit, log: analysis.Log, shown_plans: list[object]
) -> None:
    coverage = result.coverage
    assert coverage is not None
    first, last = f"step {coverage.first_step:,}", coverage.last_step
    if log.epochs is not None and log.epochs.is_nominal:
        first, last = f"epoch {log.epochs.numbers[0]:,}", log.epochs.numbers[-1]
    extent = f"{result.rows:,} rows, from {first} to {last:,}"
    if result.rows == 1:
        extent = f"1 row, at {first}"
    departure = result.departure
    if result.doubts:
        output.print_text(f"{title}: CANNOT TELL whether the run followed the plan ({extent})")
        for doubt in result.doubts:
            output.print_text(doubt, indent=2)
    elif departure is None:
        output.print_text(f"{title}: the log matches the plan ({extent})")
    else:
        output.print_text(f"{title}: the log DEPARTS from the plan ({extent})")
        values = f"logged {departure.logged:.7g}, planned {departure.planned:.7g}"
        place = describe_step(log, departure.step, result.first_epoch)
        output.print_text(f"first at {place}: {values}", indent=2)
    for finding in result.findings[:_MAX_FINDINGS_SHOWN]:
        place = describe_step(log, finding["from_step"], result.first_epoch)
        output.print_text(f"{finding['kind']} from {place}: {finding['explanation']}", indent=2)
        if "plan" in finding and finding["plan"] not in shown_plans:
            shown_plans.append(finding["plan"])
            print(textwrap.indent(saving.to_text(from_dict(finding["plan"])), "    "), end="")
    if len(result.findings) > _MAX_FINDINGS_SHOWN:
        output.print_truncation_notice()
    for sentence in [coverage.describe_extent(log), *result.omissions()]:
        output.print_text(sentence, indent=2)
