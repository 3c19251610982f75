"""`lingsched audit`."""

import argparse
from typing import Any

from lingsched import analysis
from lingsched.analysis import trainer_checkpoints
from lingsched.analysis.auditing.groups import ColumnAudit, audit_columns
from lingsched.cli import inputs, options, output
from lingsched.cli.output import ExitCode

SUMMARY = "Check that the rates a run logged are the config's."

_FINDINGS_SHOWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument(
        "config",
        help=f"{options.CONFIG_HELP}; or, with no log, a Trainer's checkpoint or output folder",
    )
    parser.add_argument(
        "log",
        nargs="?",
        help="event files or their folder, CSV, JSON Lines, trainer_state.json, console output",
    )
    options.add_log_options(parser)
    options.add_reading(parser)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    if args.log is None:
        config, needed, log, remarks = trainer_checkpoints.find(args.config)
    else:
        config, needed, log, remarks = args.config, [], args.log, []
    for remark in remarks:
        output.remark(remark)
    [(params, file)] = inputs.load_with_files([config], args, [[*needed, *args.set]])
    # Where a history has no records, the audit takes the drops from the log, and says so itself.
    plan = inputs.build(params, remark_on_histories=False)
    name, logs = inputs.load_logs(log, plan, args)
    columns = audit_columns(plan, name, logs, file)

    if args.format == "json":
        result = _as_data(columns)
        for remark in result["remarks"]:
            output.remark(remark)
        output.print_json(result | {"remarks": result["remarks"] + remarks})
    else:
        _print(name, columns)
    matches = all(column.audit.match for column in columns)
    return ExitCode.OK if matches else ExitCode.FOUND_SOMETHING


def _as_data(columns: list[ColumnAudit]) -> dict[str, Any]:
    """One verdict for the whole log, by its first column that departs, and then each column's."""
    each = [
        {"column": column, "against": against, "described": is_described, **vars(audit)}
        for column, against, is_described, audit, _ in columns
    ]
    leading = min((column.audit for column in columns), key=lambda audit: audit.match)
    whole = vars(leading) | {"columns": each}
    if len(columns) > 1:
        whole["findings"] = [
            finding | {"column": column.column}
            for column in columns
            for finding in column.audit.findings
        ]
        whole["remarks"] = _remarks(columns) + [
            sentence for column in columns for sentence in _on_groups(column)
        ]
    return whole


def _remarks(columns: list[ColumnAudit]) -> list[str]:
    """Those of all columns, which mostly have the same."""
    return list(dict.fromkeys(remark for column in columns for remark in column.audit.remarks))


def _on_groups(column: ColumnAudit) -> list[str]:
    """A sentence if the log has a group that the plan lacks, or the other way round."""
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


def _print(name: str, columns: list[ColumnAudit]) -> None:
    in_results = {
        sentence
        for column in columns
        for sentence in column.audit.mostly_abandoned() + column.audit.omissions()
    }
    for remark in _remarks(columns):
        if remark not in in_results:
            output.remark(remark)
    for column in columns:
        title = name if len(columns) == 1 else f"{column.column}, against {column.against}"
        _print_audit(title, column.audit)
        for sentence in _on_groups(column):
            output.say(sentence, indent=2)


def _print_audit(title: str, result: analysis.Audit) -> None:
    coverage = result.coverage
    assert coverage is not None
    extent = f"{result.rows:,} rows, from step {coverage.first_step:,} to {coverage.last_step:,}"
    if result.rows == 1:
        extent = f"1 row, at step {coverage.first_step:,}"
    for sentence in result.mostly_abandoned():
        output.say(f"{title}: {sentence}")
    departure = result.departure
    if departure is None:
        output.say(f"{title}: the log matches the plan ({extent})")
    else:
        output.say(f"{title}: the log DEPARTS from the plan ({extent})")
        values = f"logged {departure.logged:.7g}, planned {departure.planned:.7g}"
        output.say(f"first at step {departure.step:,}: {values}", indent=2)
    for finding in result.findings[:_FINDINGS_SHOWN]:
        heading = f"{finding['kind']} from step {finding['from_step']:,}"
        output.say(f"{heading}: {finding['explanation']}", indent=2)
    if len(result.findings) > _FINDINGS_SHOWN:
        output.say_list_is_cut_short()
    for sentence in [coverage.describe_extent(), *result.omissions()]:
        output.say(sentence, indent=2)
