"""`lingsched audit`."""

import argparse

from lingsched import analysis
from lingsched.cli import inputs, options, output
from lingsched.cli.output import ExitCode

SUMMARY = "Check that the rates a run logged are the config's."

_FINDINGS_SHOWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("config", help=options.CONFIG_HELP)
    parser.add_argument(
        "log", help="event files or their folder, CSV, JSON Lines, trainer_state.json"
    )
    options.add_log_options(parser)
    options.add_reading(parser)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    # Where a history has no records, the audit takes the drops from the log, and says so itself.
    plan = inputs.load_plan(args.config, args, remark_on_histories=False)
    name, log = inputs.load_log(args.log, plan, args)
    result = analysis.audit(plan[name], log)
    for remark in result.remarks:
        output.remark(remark)
    if plan.total_steps is not None and log.steps[-1] > plan.total_steps:
        output.remark(f"the log goes on past the run's {plan.total_steps:,} steps")
    if args.format == "json":
        output.print_json(result)
    else:
        _print(name, log, result)
    return ExitCode.OK if result.match else ExitCode.FOUND_SOMETHING


def _print(name: str, log: analysis.Log, result: analysis.Audit) -> None:
    extent = f"{result.rows:,} rows, from step {log.steps[0]:,} to {log.steps[-1]:,}"
    departure = result.departure
    if departure is None:
        output.say(f"{name}: the log matches the plan ({extent})")
        return
    output.say(f"{name}: the log DEPARTS from the plan ({extent})")
    values = f"logged {departure.logged:.7g}, planned {departure.planned:.7g}"
    output.say(f"first at step {departure.step:,}: {values}", indent=2)
    for finding in result.findings[:_FINDINGS_SHOWN]:
        title = f"{finding['kind']} from step {finding['from_step']:,}"
        output.say(f"{title}: {finding['explanation']}", indent=2)
    if len(result.findings) > _FINDINGS_SHOWN:
        output.say_list_is_cut_short()
